"""Become one of a store's drivers."""

import fcntl
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from harness.errors import ResourceError
from harness.files import NO_ROOM
from harness.store.drivers import Driver, LiveDriver, exclusive, live_drivers
from harness.store.folder import RELEASED_LOCK, create_store, released_driver
from harness.store.migration import migrate
from harness.store.presence import SILENT_SECONDS

PATIENCE_SECONDS = 5
"""How long to wait for a driver that is in the way, since one that was just told to stop needs a moment to save."""
RETRY_SECONDS = 0.1


@contextmanager
def join_store(
    store: Path, studies: Collection[str] = (), say: Callable[[str], None] = print
) -> Iterator[Driver]:
    """A context in which this command is one of a store's drivers. The store is created or migrated if need be.

    Args:
        store: The store's folder.
        studies: The names of the studies whose records and reports the command writes.
        say: Prints a line for the user.

    Raises:
        ResourceError: Another command is running one of the studies, or an earlier release is using the store.
    """
    create_store(store)
    root = store.resolve()
    with keeping_out_releases(root):
        with FileLock(root / "migration.lock"):
            migrate(root)
        with closing(_admitted(root, studies, say)) as driver:
            yield driver


@contextmanager
def keeping_out_releases(root: Path) -> Iterator[None]:
    """A context in which no earlier release of the harness can run studies on a store.

    An earlier release needs an exclusive lock on `RELEASED_LOCK`, and this context holds a shared lock on that file.
    """
    with (root / RELEASED_LOCK).open("a+b") as file:
        _share_lock(file, root)
        yield


def _share_lock(file: IO[bytes], store: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        if time.monotonic() >= deadline:
            raise ResourceError(
                f"The store {store} is in use by {released_driver(store) or 'another process'}, which runs an "
                "earlier release and cannot share it. Wait for it, or use another --store."
            )
        time.sleep(RETRY_SECONDS)


def _admitted(root: Path, studies: Collection[str], say: Callable[[str], None]) -> Driver:
    """Create a driver as soon as no other driver runs any of `studies`. Raises `ResourceError` if the wait fails.

    A driver on another machine that may have died is waited for, until it sends a heartbeat or counts as dead.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    first_seen: LiveDriver | None = None
    has_said = False
    while True:
        with exclusive(root):
            rival = driver_of(root, studies)
            if rival is None:
                return _new_driver(root, studies)
        first_seen = first_seen or rival
        if time.monotonic() >= deadline:
            if rival.sighting.is_certain or rival.sighting.heard_at != first_seen.sighting.heard_at:
                raise already_running(rival, studies)
            if not has_said:
                has_said = True
                say(
                    f"Waiting up to {SILENT_SECONDS} s for a sign of life from {rival.name}, which ran this study."
                )
        time.sleep(RETRY_SECONDS)


def _new_driver(root: Path, studies: Collection[str]) -> Driver:
    try:
        return Driver(root, studies)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise ResourceError(
            f"Could not write to the store {root}: {error.strerror}. Finished results are kept. Free some space "
            "(see python -m harness.disk), and run the same command."
        ) from None


def driver_of(root: Path, studies: Collection[str]) -> LiveDriver | None:
    """A live driver that runs one of the studies with these names."""
    return next((driver for driver in live_drivers(root) if set(studies) & set(driver.studies)), None)


def already_running(rival: LiveDriver, studies: Collection[str]) -> ResourceError:
    """The error for a command that wants to run a study that another driver is running."""
    name = min(set(studies) & set(rival.studies))
    return ResourceError(
        f"A study named '{name}' is already running on this store, in {rival.name}. Follow it with python -m "
        "harness.status, or stop it first. If this is another study, give its file another name."
    )
