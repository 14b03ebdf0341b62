"""The flags of `harness.study`, which say how to run a study. No flag enters a content key."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError

STORE = Path("mlruns")
DISK_BUDGET_GB = 20.0
CHECKPOINT_MINUTES = 5.0
DETACHED_SINCE = "HARNESS_DETACHED_SINCE"
"""The variable that tells a detached driver when its command was typed, on the clock of `time.time`."""


@dataclass(frozen=True)
class Budget:
    """The time that `--budget` gives a command.

    To finish its reports, the command may overrun the budget by a tenth, or by 10 s if that is more.
    """

    seconds: float = math.inf
    began: float = 0.0
    """When the command began, on the clock of `time.monotonic`."""

    @classmethod
    def starting(cls, text: str | float | None, began: float) -> "Budget":
        """The budget for a duration such as `30m`, counted from the moment `began`. None means no limit."""
        from harness.spec.settings import parse_duration

        if text is None:
            return cls()
        try:
            return cls(parse_duration(text), began)
        except ValueError as error:
            raise InputError(f"--budget {text}: {error}.") from None

    @property
    def left(self) -> float:
        """The seconds that are left for training. Negative once the budget is spent."""
        return self.began + self.seconds - time.monotonic()

    def deadline(self, spare: float) -> float:
        """The moment `spare` seconds before the budget's allowed overrun ends, on the clock of `time.monotonic`."""
        allowed_overrun = max(self.seconds / 10, 10)
        return self.began + self.seconds + allowed_overrun - spare


@dataclass(frozen=True)
class Options:
    """How to run a command's studies. `python -m harness.study --help` describes each field's flag."""

    profile: str | None = None
    data: Path | None = None
    store: Path = STORE
    out: Path = Path("reports")
    workers: int | None = None
    threads: int | None = None
    ray: str | None = None
    slurm: str | None = None
    """The options of `sbatch` for each trial's job, as a shell would split them."""
    is_detached: bool = False
    """Whether the driver is itself a Slurm job. When a signal stops such a driver, its jobs go on."""
    optuna: str | None = None
    retrain: bool = False
    budget: Budget = Budget()
    accept_changes: bool = False
    dry_run: bool = False
    """Whether the command stores no results, as with `--dry-run`, `--prefetch` and `--verify`."""
    figures: bool = True
    disk_budget_gb: float = DISK_BUDGET_GB
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    cuda_graphs: bool = True
    flags: tuple[str, ...] = ()
    """The given flags that change a study's settings, such as `--set`. The command in a report repeats them."""
    cluster_flags: tuple[str, ...] = ()
    """The given flags that put the trials on Slurm. The command that `harness.status` suggests repeats them."""
