"""Open Optuna's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import ResourceError
from harness.store.client import shown
from harness.store.folder import create_database


def open_storage(root: Path, url: str | None) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or create_database(
        root / "optuna.db", lambda draft: optuna.storages.RDBStorage(draft).engine.dispose()
    )
    # A study outlasts a database server's idle connections.
    return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})


@contextmanager
def database_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise ResourceError(
            f"Optuna's database failed: {shown(str(error.__cause__ or error).splitlines()[0])}. Finished "
            "results are kept. Check --optuna and the disk, and run the same command to continue."
        ) from None
