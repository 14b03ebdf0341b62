"""The store's folder: its format version, its lock and its SQLite files."""

import fcntl
import json
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock, Timeout

from harness.errors import InputError, ResourceError
from harness.files import matches, write_text

FORMAT = 2
LOCK_SECONDS = 5
"""A driver that was just told to stop needs a moment to save."""


class _Marker(NamedTuple):
    """The content of `format.json`."""

    format: int
    id: str


def _read_marker(root: Path) -> _Marker | None:
    path = root / "format.json"
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        marker = _Marker(int(content["format"]), content["id"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a store's format file. Name another folder with --store.") from None
    if marker.format > FORMAT:
        raise InputError(
            f"The store {root} has format {marker.format}, and this release reads up to {FORMAT}. Upgrade."
        )
    return marker


def store_id(root: Path) -> str | None:
    """The id that stays with a store when the store is moved. None if the folder holds no store."""
    marker = _read_marker(root)
    return marker.id if marker else None


def store_format(root: Path) -> int | None:
    """A store's format version. None if the folder holds no store."""
    marker = _read_marker(root)
    return marker.format if marker else None


def mark_format(root: Path) -> None:
    """Declare, in one atomic write, that a folder is a store of today's format. A store keeps its id."""
    marker = _Marker(FORMAT, store_id(root) or uuid.uuid4().hex)
    write_text(root / "format.json", json.dumps(marker._asdict()))


def create_store(root: Path) -> str:
    """Make a store in a folder, unless the folder holds one already, and return the store's id."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "create.lock"):
            if store_id(root) is None:
                mark_format(root)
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
                for leftover in matches(path.parent, f".{path.name}.*"):
                    leftover.unlink(missing_ok=True)
                draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
                initialise(sqlite_url(draft))
                draft.rename(path)
    return sqlite_url(path)
