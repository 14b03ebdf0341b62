"""Atomic writes, content hashes, and where the packaged studies lie."""

import errno
import glob
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKAGED = Path(__file__).resolve().parents[1] / "studies"
"""The folder of the packaged studies. It is found by path, since a user's own `studies` folder or
module would shadow an import."""
TEMPORARY_SUFFIX = ".tmp"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The error numbers of a write that found no room: a full disk, a quota, or a limit on a file's size."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Write a file so that readers see the old content or the whole new content, and never a part.

    Args:
        path: The file to write. Missing parent folders are created.

    Yields:
        A temporary path to write to. The temporary file replaces `path` unless the block raises.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a file atomically, as UTF-8 and with line ends as given."""
    write_bytes(path, text.encode())


def digest(*parts: object) -> str:
    """A 96-bit hash of the JSON of `parts`, as 24 hexadecimal digits. The order of a mapping's keys does not matter.

    Example:
        >>> digest({"lr": 0.1, "epochs": 3}) == digest({"epochs": 3, "lr": 0.1})
        True
    """
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def digest_file(path: Path) -> str:
    """A 96-bit hash of a file's bytes, as 24 hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def matches(folder: Path, pattern: str) -> list[Path]:
    """The paths in a folder that match a glob pattern, hidden files included.

    `Path.glob` will not do: in Python 3.11 it raises if another process deletes a subfolder meanwhile.
    """
    return [folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True)]  # noqa: PTH207


def names_in(folder: Path) -> list[str]:
    """The names of a folder's entries. A folder that does not exist has none."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def oldest_matches_first(folder: Path, pattern: str) -> list[Path]:
    """The paths that `matches` gives, by their time of change. A path that is deleted meanwhile is left out."""
    changed_at = {}
    for path in matches(folder, pattern):
        with suppress(FileNotFoundError):
            changed_at[path] = path.stat().st_mtime_ns
    return sorted(changed_at, key=changed_at.__getitem__)


def files_under(folder: Path) -> list[Path]:
    """The files in a folder at any depth, sorted within each subfolder. A subfolder that vanishes is skipped."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names)]
