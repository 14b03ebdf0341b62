"""Which checkpoint files are kept, and which go first when space is short.

An empty marker beside a file says why it is kept: as a `model`, for predictions, or as a `branch` point that
a later trial could start from. A file with no marker belongs to an unfinished trial.
"""

import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.files import TEMPORARY_SUFFIX
from harness.training.ledger import MIDWAY, STATE, WEIGHTS, Ledger
from harness.training.selection import selected_epoch
from harness.training.trial import Trial

KINDS = ("branch", "model", "unfinished")
GB = 1e9


@dataclass(frozen=True)
class Kept:
    path: Path
    kind: str
    size: int
    modified: float


def _marker(path: Path, kind: str) -> Path:
    return path.with_suffix(f".{kind}")


def _kind(path: Path) -> str:
    return next((kind for kind in ("model", "branch") if _marker(path, kind).exists()), "unfinished")


def mark(path: Path, kind: str) -> None:
    with suppress(OSError):
        if path.exists() and not _marker(path, kind).exists():
            _marker(path, kind).touch()


def mark_branches(ledger: Ledger, trial: Trial, every_early_epoch: bool) -> None:
    """Each stage's end. A search also varies how long the early stages are, so any epoch of theirs may be one."""
    history, stages = ledger.history(trial), [epoch.stage for epoch in trial.epochs]
    for number, stage in enumerate(stages[: len(history)], 1):
        if stages[number : number + 1] != [stage] or (every_early_epoch and stage != stages[-1]):
            best = trial.states[selected_epoch(trial, history[:number])]
            for state, name in (
                (trial.states[number], WEIGHTS),
                (trial.states[number], STATE),
                (best, WEIGHTS),
            ):
                mark(ledger.checkpoint(state, name), "branch")


def drop_passed(ledger: Ledger, states: Iterable[str], needed: Collection[Path]) -> None:
    """Delete what a trial has left behind at these states, unless it is marked or needed."""
    for state in states:
        for path in (ledger.checkpoint(state, name) for name in (WEIGHTS, STATE, MIDWAY)):
            if path.exists() and path not in needed and _kind(path) == "unfinished":
                remove(path)


def remove(path: Path) -> None:
    for item in (path, _marker(path, "model"), _marker(path, "branch")):
        item.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def inventory(ledger: Ledger) -> list[Kept]:
    """In the order of eviction: branch points, then models, then unfinished work; the oldest first."""
    found = []
    for path in ledger.checkpoints.glob("*/**/*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path.suffix not in (".model", ".branch") and not path.name.startswith("."):
                found.append(Kept(path, _kind(path), path.stat().st_size, path.stat().st_mtime))
    return sorted(found, key=lambda kept: (KINDS.index(kept.kind), kept.modified))


def evict(ledger: Ledger, kinds: Collection[str], excess: float, needed: Collection[Path] = ()) -> list[Kept]:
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
        for path in ledger.root.glob(pattern):
            with suppress(OSError):
                path.unlink()


def free_bytes(ledger: Ledger) -> int:
    return shutil.disk_usage(ledger.root).free
