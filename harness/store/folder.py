"""A store's folder: the format version, the lock of earlier releases, and the SQLite files."""

import fcntl
import json
import os
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock

from harness.errors import InputError
from harness.files import matches, write_text

FORMAT = 2
"""The version of the store's layout that this release writes."""
RELEASED_LOCK = "driver.lock"
"""The file that an earlier release locks, in order to be a store's only driver."""


class _Marker(NamedTuple):
    """The content of `format.json`."""

    format: int
    id: str


def _read_marker(root: Path) -> _Marker | None:
    """A store's `format.json`, or None if there is none. Raises if the file is foreign or from a later release."""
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
    """Declare, in one atomic write, that a folder is a store of the current format. A store's id is kept."""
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


def this_driver() -> str:
    """The name of this process in messages and records, such as `process 4711 on node3`."""
    return f"process {os.getpid()} on {socket.gethostname()}"


def released_driver(root: Path) -> str:
    """The name of the process that has locked a store under an earlier release of the harness.

    Empty if there is no such process. The check creates no file.
    """
    with suppress(OSError), (root / RELEASED_LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return (root / "driver.txt").read_text()
    return ""


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(path.resolve().as_posix(), safe='/: ')}"


def create_database(path: Path, initialise: Callable[[Path], None]) -> str:
    """Create an SQLite database unless the file exists, and return the database's URL.

    The database is built under another name and then renamed, so that a half-built database is never opened.

    Args:
        path: The database's file.
        initialise: Creates the tables, given the path of a database that does not exist yet.
    """
    if path.exists():
        return sqlite_url(path)
    with FileLock(path.parent / "create.lock"):
        # Another process may have built the database while this one waited for the lock.
        if not path.exists():
            for leftover in matches(path.parent, f".{path.name}.*"):
                leftover.unlink(missing_ok=True)
            draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
            initialise(draft)
            draft.rename(path)
    return sqlite_url(path)
