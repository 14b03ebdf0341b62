"""A file that shows other processes, on any machine that shares the disk, that a process is alive.

The process holds a lock on the file, which the operating system drops when the process dies. Some network disks do
not show one machine's locks to another, so the process also touches the file as a heartbeat.
"""

import fcntl
import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

HEARTBEAT_SECONDS = 10
SILENT_SECONDS = 120
"""A process on another machine, whose lock does not show here, counts as dead after this long without a heartbeat."""


class Presence:
    """Shows that this process is alive, until `close` is called or the process dies.

    Args:
        path: The file to create. A file that is there already is replaced.
        **about: What others may read about the process, as JSON values.
    """

    def __init__(self, path: Path, **about: Any) -> None:
        self.path = path
        # The file gets its name only once it is locked and whole.
        draft = path.with_name(f"{path.name}.draft")
        self._file = draft.open("wb", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(json.dumps({"host": socket.gethostname(), **about}).encode())
            os.fsync(self._file.fileno())
            draft.replace(path)
        except OSError:
            self._file.close()
            raise
        self._closed = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self.path)

    def close(self) -> None:
        self._closed.set()
        self.path.unlink(missing_ok=True)
        self._file.close()


class Sighting(NamedTuple):
    """A process that counts as alive."""

    about: dict[str, Any]
    heard_at: float
    """The time of the last heartbeat."""
    is_certain: bool
    """Whether the process's lock shows here. Otherwise the process may have died since its last heartbeat."""


def sight(path: Path) -> Sighting | None:
    """The process that a `Presence` at this path stands for. None if there is no such file, or the process is dead."""
    try:
        with path.open("rb") as file:
            about = json.load(file)
            heard_at = os.fstat(file.fileno()).st_mtime
            is_locked = holds_lock(file.fileno())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    is_elsewhere = about["host"] != socket.gethostname()
    if is_locked or (is_elsewhere and time.time() - heard_at < SILENT_SECONDS):
        return Sighting(about, heard_at, is_locked)
    return None


def holds_lock(descriptor: int) -> bool:
    """Whether someone else has an exclusive lock on an open file."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False
