"""Which checkpoints are kept, and which go first when space is short.

A checkpoint is a file of weights, or the folder in which a user's code saves its own. An empty marker file beside the
checkpoint says why it is kept: as a finished trial's `model`, or as a `branch` point that a later trial could start
from. A checkpoint without a marker belongs to an `unfinished` trial.
"""

import math
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from harness.errors import ResourceError
from harness.files import files_under, matches
from harness.store.ledger import Ledger

KINDS = ("branch", "model", "unfinished")
"""The kinds of checkpoint, in the order in which they are deleted."""
GB = 1e9
RECOUNT_SECONDS = 30
"""How long a count of the checkpoints is trusted, since other drivers may be adding to them."""


@dataclass(frozen=True)
class CheckpointFile:
    """One checkpoint on disk: a file or a folder."""

    path: Path
    kind: str
    size: int
    """The size in bytes."""
    modified: float


def _marker(path: Path, kind: str) -> Path:
    return path.with_suffix(f".{kind}")


def _kind(path: Path) -> str:
    for kind in ("model", "branch"):
        if _marker(path, kind).exists():
            return kind
    return "unfinished"


def mark(paths: Iterable[Path], kind: str) -> None:
    """Mark the checkpoints at `paths` with a `kind`, `model` or `branch`. A path that does not exist is skipped."""
    for path in paths:
        with suppress(OSError):
            if path.exists() and not _marker(path, kind).exists():
                _marker(path, kind).touch()


def touch(paths: Iterable[Path]) -> None:
    """Make the checkpoints at `paths` the newest of their kind, and so the last to be evicted."""
    for path in paths:
        with suppress(OSError):
            os.utime(path)


def drop_unmarked(ledger: Ledger, epoch_keys: Iterable[str], needed: Collection[Path]) -> None:
    """Delete the checkpoints under `epoch_keys`, except for marked checkpoints and the paths in `needed`."""
    for key in epoch_keys:
        for path in matches(ledger.checkpoints / key, "*"):
            if _is_checkpoint(path) and path not in needed and _kind(path) == "unfinished":
                remove(path)


def _is_checkpoint(path: Path) -> bool:
    """Whether a path under `checkpoints` is a checkpoint, and not a marker or a temporary file."""
    return path.suffix not in (".model", ".branch") and not path.name.startswith(".")


def remove(path: Path) -> None:
    """Delete a checkpoint with any markers, and then the key's folder if nothing else is in there."""
    shutil.rmtree(path, ignore_errors=True)
    for item in (path, _marker(path, "model"), _marker(path, "branch")):
        item.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def size_of(path: Path) -> int:
    """The size in bytes of a file, or of all the files in a folder."""
    files = files_under(path) if path.is_dir() else [path]
    size = 0
    for file in files:
        with suppress(FileNotFoundError):
            size += file.lstat().st_size
    return size


def inventory(ledger: Ledger) -> list[CheckpointFile]:
    """All checkpoints in the order of eviction: branch points, models, unfinished work, each with the oldest first."""
    found = []
    for path in matches(ledger.checkpoints, "*/*"):
        with suppress(FileNotFoundError):
            if _is_checkpoint(path):
                found.append(CheckpointFile(path, _kind(path), size_of(path), path.stat().st_mtime))
    return sorted(found, key=lambda file: (KINDS.index(file.kind), file.modified))


def evict(
    ledger: Ledger, kinds: Collection[str], excess: float, needed: Collection[Path] = ()
) -> list[CheckpointFile]:
    """Delete checkpoints in the order of `inventory`, until enough space is freed or none is left to delete.

    Args:
        ledger: The store's files.
        kinds: The kinds of checkpoint that may be deleted.
        excess: How many bytes to free.
        needed: Checkpoints that must stay.

    Returns:
        The deleted checkpoints.
    """
    deleted = []
    for file in inventory(ledger):
        if excess > 0 and file.kind in kinds and file.path not in needed:
            remove(file.path)
            excess -= file.size
            deleted.append(file)
    return deleted


def free_bytes(ledger: Ledger) -> int:
    """The free space on the disk that holds the store."""
    return shutil.disk_usage(ledger.root).free


@dataclass
class DiskBudget:
    """Keeps the checkpoints within `--disk-budget`, and within the disk, while trials run."""

    ledger: Ledger
    gigabytes: float
    needed: Callable[[], AbstractContextManager[set[Path]]]
    """Opens a context that yields the checkpoints which any driver's unfinished trials need.

    No driver can declare a new need until the context ends.
    """
    say: Callable[[str], None]
    _size_bound: float = math.inf
    """An upper bound on the checkpoints' size, which spares a look at every file after every trial."""
    _counted_at: float = 0.0

    def enforce(self, keys: Iterable[str]) -> None:
        """Delete branch points, and then models, until the rest fit the budget. Call this when a trial has finished.

        Checkpoints that unfinished trials need do not count toward the budget, or they would push out models.

        Args:
            keys: The result key and the epoch keys under which the trial may have written checkpoints.
        """
        budget = self.gigabytes * GB
        self._size_bound += sum(size_of(self.ledger.checkpoints / key) for key in keys)
        if self._size_bound <= budget and time.monotonic() - self._counted_at < RECOUNT_SECONDS:
            return
        files = inventory(self.ledger)
        self._counted_at = time.monotonic()
        self._size_bound = sum(file.size for file in files)
        if self._size_bound <= budget:
            return
        with self.needed() as needed:
            # Another driver may have made room since the count.
            spare = (file for file in files if file.kind != "unfinished" and file.path not in needed)
            size = sum(file.size for file in spare if file.path.exists())
            deleted = evict(self.ledger, ["branch", "model"], size - budget, needed)
        models = sum(file.kind == "model" for file in deleted)
        if models:
            self.say(
                f"Deleted the weights of {models} finished trial(s), whose results stay, to keep within "
                f"--disk-budget {self.gigabytes:g} (GB)."
            )

    def make_room(self, size: int, label: str) -> None:
        """Delete branch points until `size` bytes are free for the trial called `label`. Raises if that fails."""
        missing = size - free_bytes(self.ledger)
        if missing > 0:
            self._evict_branches(missing)
        free = free_bytes(self.ledger)
        if free < size:
            raise _no_room(
                f"{label} needs up to {decimal(size)} for its checkpoints, and the disk that holds "
                f"{self.ledger.root} has {decimal(free)} free."
            )

    def recover_from_full_disk(self, reason: str) -> None:
        """Delete every spare branch point, after a worker found the disk full. Raises if there is none."""
        if not self._evict_branches(math.inf):
            raise _no_room(f"Could not write to the store {self.ledger.root}: {reason}.")
        self.say("The disk was full, so the spare branch points were deleted.")

    def _evict_branches(self, size: float) -> list[CheckpointFile]:
        with self.needed() as needed:
            return evict(self.ledger, ["branch"], size, needed)


def _no_room(cause: str) -> ResourceError:
    return ResourceError(
        f"{cause} Finished results are kept. Free some space (see python -m harness.disk) or move the "
        "store, and run the same command to continue."
    )
