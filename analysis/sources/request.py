"""What the user asks of runs that were made elsewhere, and the question that comes back where that is not enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.errors import InputError
from harness.metrics import Direction
from harness.records import Aggregate

NO_STEP = "none"
"""The value of `--step` which says that each row is a run."""
NO_FOLD = "none"
"""The value of `--fold` which says that the runs are no folds."""
CHOICES = {
    "aggregate": ("mean", "median", "iqm"),
    "direction": ("maximize", "minimize"),
    "result": ("last", "best"),
    "repeated": ("runs", "last", "mean"),
    "units": ("mixed", "same"),
}


@dataclass(frozen=True)
class Request:
    """How the user wants a table of runs to be read and compared. The fields are the flags of `analysis.runs`."""

    arm: Sequence[str] = ()
    seed: str | None = None
    metric: Sequence[str] = ()
    direction: Direction | None = None
    across: str | None = None
    baseline: str | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    margin: float | None = None
    step: str | None = None
    result: Literal["last", "best"] | None = None
    """Which point of its curve scores a run. None takes the result that the tool states, or else the last point."""
    arm_columns: Sequence[str] = ()
    repeated: Literal["runs", "last", "mean"] | None = None
    units: Literal["mixed", "same"] | None = None
    example: Sequence[str] = ()
    cluster: str | None = None
    fold: str | None = None
    aggregate: Aggregate = "mean"
    reach: float | None = None
    keep_unfinished: bool = False

    def __post_init__(self) -> None:
        if self.margin is not None and not 0 < self.margin < math.inf:
            raise InputError(f"--margin {self.margin:g}: it must be a number above 0.")
        if self.reach is not None and not math.isfinite(self.reach):
            raise InputError(f"--reach {self.reach:g}: it must be a finite number.")
        if self.reach is not None and self.result:
            raise InputError("--reach and --result each say how a curve is scored. Keep one.")
        for flag, choices in CHOICES.items():
            if getattr(self, flag) not in (None, *choices):
                raise InputError(f"--{flag} {getattr(self, flag)}: it must be {' or '.join(choices)}.")

    @property
    def run_columns(self) -> list[str]:
        """The columns that the user has named to tell runs apart."""
        fold = None if self.fold == NO_FOLD else self.fold
        return [*self.arm, *filter(None, (self.seed, self.across, fold))]


class TwoReadings(InputError):
    """A source can be read in several ways that give different results, so the user must choose.

    Args:
        question: What is in doubt, as a sentence.
        readings: What each reading means, by the flags that choose the reading.
    """

    def __init__(self, question: str, readings: Mapping[str, str]) -> None:
        width = max(map(len, readings))
        lines = [f"  {flags:{width}}  {meaning}" for flags, meaning in readings.items()]
        super().__init__("\n".join([f"{question} Add one of these:", *lines]))
        self.question, self.readings = question, readings
