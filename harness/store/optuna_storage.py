"""Open Optuna's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from filelock import FileLock
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import ResourceError
from harness.store.client import without_password
from harness.store.folder import create_database

BUSY_SECONDS = 120
"""How long to wait for an SQLite file that another driver is writing."""


def _create_tables(url: str) -> None:
    optuna.storages.RDBStorage(url).engine.dispose()


def open_storage(root: Path, url: str | None) -> optuna.storages.RDBStorage:
    """Open the database at `url`. With no URL, open the store's own SQLite file, which is created if need be."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or create_database(root / "optuna.db", _create_tables)
    # A database server closes idle connections during a long study, so each connection is tested before use.
    settings: dict[str, object] = {"pool_pre_ping": True}
    if url.startswith("sqlite"):
        settings["connect_args"] = {"timeout": BUSY_SECONDS}
    # Opening an empty database creates its tables, which two drivers must not do at once.
    with FileLock(root / "optuna.lock"):
        return optuna.storages.RDBStorage(url, engine_kwargs=settings)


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
