"""The command's flags. They say how to run a study, and none of them enters a content key."""

from dataclasses import dataclass
from pathlib import Path

STORE = Path("mlruns")
DISK_BUDGET_GB = 20.0
CHECKPOINT_MINUTES = 5.0


@dataclass(frozen=True)
class Options:
    profile: str | None = None
    data: Path | None = None
    store: Path = STORE
    out: Path = Path("reports")
    workers: int | None = None
    threads: int | None = None
    ray: str | None = None
    optuna: str | None = None
    retrain: bool = False
    accept_changes: bool = False
    dry_run: bool = False
    figures: bool = True
    disk_budget_gb: float = DISK_BUDGET_GB
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    flags: tuple[str, ...] = ()
    """The `--seeds` and `--set` flags given, for the command that reproduces a study."""
