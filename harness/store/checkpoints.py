"""Which checkpoint files are kept, and which go first when space is short.

An empty marker beside a file, or beside the folder of a user's code, says why it is kept: as a `model`, or as a
`branch` point that a later trial could start from. One with no marker belongs to an unfinished trial.
"""

import math
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from harness.errors import ResourceError
from harness.files import TEMPORARY_SUFFIX, files_under, matches
from harness.store.ledger import Ledger

KINDS = ("branch", "model", "unfinished")
GB = 1e9


@dataclass(frozen=True)
class CheckpointFile:
    path: Path
    kind: str
    size: int
    modified: float


def _marker(path: Path, kind: str) -> Path:
    return path.with_suffix(f".{kind}")


def _kind(path: Path) -> str:
    return next((kind for kind in ("model", "branch") if _marker(path, kind).exists()), "unfinished")


def mark(paths: Iterable[Path], kind: str) -> None:
    for path in paths:
        with suppress(OSError):
            if path.exists() and not _marker(path, kind).exists():
                _marker(path, kind).touch()


def drop_passed(ledger: Ledger, epoch_keys: Iterable[str], needed: Collection[Path]) -> None:
    """Delete the checkpoints of these epochs, unless they are marked or needed."""
    for key in epoch_keys:
        for path in matches(ledger.checkpoints / key, "*"):
            if _is_checkpoint(path) and path not in needed and _kind(path) == "unfinished":
                remove(path)


def _is_checkpoint(path: Path) -> bool:
    return path.suffix not in (".model", ".branch") and not path.name.startswith(".")


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    for item in (path, _marker(path, "model"), _marker(path, "branch")):
        item.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def size_of(path: Path) -> int:
    """The bytes in a file, or in all of a folder."""
    size = 0
    for item in files_under(path) if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            size += item.lstat().st_size
    return size


def inventory(ledger: Ledger) -> list[CheckpointFile]:
    """In the order of eviction: branch points, then models, then unfinished work; the oldest first."""
    found = []
    for path in matches(ledger.checkpoints, "*/*"):
        with suppress(FileNotFoundError):
            if _is_checkpoint(path):
                found.append(CheckpointFile(path, _kind(path), size_of(path), path.stat().st_mtime))
    return sorted(found, key=lambda kept: (KINDS.index(kept.kind), kept.modified))


def evict(
    ledger: Ledger, kinds: Collection[str], excess: float, needed: Collection[Path] = ()
) -> list[CheckpointFile]:
    """Delete files of these kinds until `excess` bytes are free, or none is left."""
    gone = []
    for kept in inventory(ledger):
        if excess > 0 and kept.kind in kinds and kept.path not in needed:
            remove(kept.path)
            excess -= kept.size
            gone.append(kept)
    return gone


def sweep(ledger: Ledger) -> None:
    """Clear what a killed driver's workers were in the middle of. Deleting their leases stops any straggler."""
    shutil.rmtree(ledger.root / "jobs", ignore_errors=True)
    for pattern in ("checkpoints/*/.*", f"cache/results/*/.*{TEMPORARY_SUFFIX}"):
        for path in matches(ledger.root, pattern):
            with suppress(OSError):
                path.unlink()


def free_bytes(ledger: Ledger) -> int:
    return shutil.disk_usage(ledger.root).free


@dataclass
class DiskBudget:
    """Keeps the checkpoints within `--disk-budget`, and within the disk, while trials run."""

    ledger: Ledger
    gigabytes: float
    needed: Callable[[], set[Path]]
    """The files that this command's unfinished trials need. They are never deleted."""
    say: Callable[[str], None]
    _at_most: float = math.inf
    """An upper bound on the checkpoints' size, which spares a look at every file after every trial."""

    def enforce(self, keys: Iterable[str]) -> None:
        """Call when a trial has written under these keys. Needed files do not count, or they would push out models."""
        budget = self.gigabytes * GB
        self._at_most += sum(size_of(self.ledger.checkpoints / key) for key in keys)
        if self._at_most <= budget:
            return
        files = inventory(self.ledger)
        self._at_most = sum(kept.size for kept in files)
        if self._at_most <= budget:
            return
        needed = self.needed()
        size = sum(kept.size for kept in files if kept.kind != "unfinished" and kept.path not in needed)
        gone = evict(self.ledger, ["branch", "model"], size - budget, needed)
        if models := sum(kept.kind == "model" for kept in gone):
            self.say(
                f"Deleted the weights of {models} finished trial(s), whose results stay, to keep within "
                f"--disk-budget {self.gigabytes:g} (GB)."
            )

    def make_room(self, size: int, label: str) -> None:
        """Free this many bytes for a trial that is about to start, or raise."""
        if (short := size - free_bytes(self.ledger)) > 0:
            evict(self.ledger, ["branch"], short, self.needed())
        if (free := free_bytes(self.ledger)) < size:
            raise _no_room(
                f"{label} needs up to {decimal(size)} for its checkpoints, and the disk that holds "
                f"{self.ledger.root} has {decimal(free)} free."
            )

    def recover_from_full_disk(self, reason: str) -> None:
        """Delete every spare branch point, after a worker found the disk full. Raises if there is none."""
        if not evict(self.ledger, ["branch"], float("inf"), self.needed()):
            raise _no_room(f"Could not write to the store {self.ledger.root}: {reason}.")
        self.say("The disk was full, so the spare branch points were deleted.")


def _no_room(cause: str) -> ResourceError:
    return ResourceError(
        f"{cause} Finished results are kept. Free some space (see python -m harness.disk) or move the "
        "store, and run the same command to continue."
    )
