"""The command's flags. They say how to run a study, and none of them enters a content key."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError

STORE = Path("mlruns")
DISK_BUDGET_GB = 20.0
CHECKPOINT_MINUTES = 5.0


@dataclass(frozen=True)
class Budget:
    """`--budget`, as moments on the clock of `time.monotonic`. It may be overrun by a tenth, or by 10 s."""

    seconds: float = math.inf
    began: float = 0.0

    @classmethod
    def starting(cls, text: str | float | None, began: float) -> "Budget":
        from harness.spec.settings import parse_duration

        try:
            return cls() if text is None else cls(parse_duration(text), began)
        except ValueError as error:
            raise InputError(f"--budget {text}: {error}.") from None

    @property
    def left(self) -> float:
        """Seconds for training."""
        return self.began + self.seconds - time.monotonic()

    def overrun(self, spare: float) -> float:
        """The moment that is this many seconds before the command must have ended."""
        return self.began + self.seconds + max(self.seconds / 10, 10) - spare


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
    budget: Budget = Budget()
    accept_changes: bool = False
    dry_run: bool = False
    figures: bool = True
    disk_budget_gb: float = DISK_BUDGET_GB
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    cuda_graphs: bool = True
    flags: tuple[str, ...] = ()
    """The flags given that change a study's keys, for the command that reproduces a study."""
