"""Open Optuna's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import ResourceError
from harness.store.client import without_password
from harness.store.folder import create_database


def _create_tables(url: str) -> None:
    optuna.storages.RDBStorage(url).engine.dispose()


def open_storage(root: Path, url: str | None) -> optuna.storages.RDBStorage:
    """Open the database at `url`. With no URL, open the store's own SQLite file, which is created if need be."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or create_database(root / "optuna.db", _create_tables)
    # A database server closes idle connections during a long study, so each connection is tested before use.
    return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})


@contextmanager
def database_errors() -> Iterator[None]:
    """A context that turns a failure of Optuna's database into a `ResourceError`."""
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ResourceError(
            f"Optuna's database failed: {without_password(cause)}. Finished "
            "results are kept. Check --optuna and the disk, and run the same command to continue."
        ) from None
