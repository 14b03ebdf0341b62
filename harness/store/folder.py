"""The store's folder: its format version, its lock and its SQLite files."""

import fcntl
import json
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from harness.errors import InputError, ResourceError
from harness.files import write_text

FORMAT = 1
LOCK_SECONDS = 5
"""A driver that was just told to stop needs a moment to save."""


def store_id(root: Path) -> str | None:
    """None if there is no store here yet."""
    path = root / "format.json"
    if not path.is_file():
        return None
    try:
        marker = json.loads(path.read_bytes())
        version, identity = int(marker["format"]), marker["id"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a store's format file. Name another folder with --store.") from None
    if version > FORMAT:
        raise InputError(
            f"The store {root} has format {version}, and this release reads up to {FORMAT}. Upgrade."
        )
    return identity


def create_store(root: Path) -> str:
    """Make the store if need be, and return its id, which stays with it when it is moved."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "create.lock"):
            if store_id(root) is None:
                write_text(root / "format.json", json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}))
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"--store {root}: cannot write a store there ({error.strerror}).") from None
    return str(store_id(root))


@contextmanager
def sole_driver(root: Path) -> Iterator[None]:
    """Hold the store. The system drops the lock when its holder dies, so none is ever stale."""
    lock, holder = FileLock(root / "driver.lock"), root / "driver.txt"
    try:
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        raise ResourceError(
            f"The store {root} is in use by {who}. Wait for it, or use another --store. To run studies side "
            "by side and share their work, name them all in one command."
        ) from None
    try:
        with suppress(OSError):
            holder.write_text(this_driver())
        yield
    finally:
        lock.release()


def this_driver() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def current_driver(root: Path) -> str:
    """Who holds the store, if anyone does. Unlike taking the lock, asking creates no file."""
    with suppress(OSError), (root / "driver.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return (root / "driver.txt").read_text()
    return ""


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(path.resolve().as_posix(), safe='/: ')}"


def create_database(path: Path, initialise: Callable[[str], None]) -> str:
    """Return a database's URL, building it under another name first: a half-built one never opens."""
    if not path.exists():
        with FileLock(path.parent / "create.lock"):
            if not path.exists():
                for leftover in path.parent.glob(f".{path.name}.*"):
                    leftover.unlink()
                draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
                initialise(sqlite_url(draft))
                draft.rename(path)
    return sqlite_url(path)
