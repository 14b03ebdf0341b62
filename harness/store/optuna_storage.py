"""Open Optuna's database. Importing this module does not import Optuna."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from harness.errors import HarnessError, ResourceError
from harness.store.client import without_password
from harness.store.folder import create_database, sqlite_url

if TYPE_CHECKING:
    import optuna

BUSY_SECONDS = 120
"""How long to wait for an SQLite file that another driver is writing."""


def open_storage(root: Path, url: str | None) -> "optuna.storages.RDBStorage":
    """Open the database at `url`. With no URL, open the store's own SQLite file, which is created if need be."""
    import optuna

    def create_tables(draft: Path) -> None:
        optuna.storages.RDBStorage(sqlite_url(draft)).engine.dispose()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or create_database(root / "optuna.db", create_tables)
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
    except HarnessError:
        raise
    except Exception as error:
        from optuna.exceptions import StorageInternalError
        from sqlalchemy.exc import SQLAlchemyError

        if not isinstance(error, SQLAlchemyError | StorageInternalError):
            raise
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ResourceError(
            f"Optuna's database failed: {without_password(cause)}. Finished "
            "results are kept. Check --optuna and the disk, and run the same command to continue."
        ) from None
