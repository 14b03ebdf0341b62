"""Compare a rerun's score with the stored score and with the arm's seed noise, and put the findings into words."""

import math
from dataclasses import dataclass
from statistics import stdev
from typing import Any, Literal

from harness.records import Repeat
from harness.wording import count, first_few

CONFIDENCE = 0.95
ENOUGH_SEEDS = 4
"""The fewest seeds for which a difference within `noise_bound` is enough to count as noise.

With fewer seeds the bound is over six standard deviations wide, so a plainly stale score would lie within it.
"""

Status = Literal["exact", "within noise", "unclear", "different", "failed", "unfinished", "not stored"]
PASSING: tuple[Status, ...] = ("exact", "within noise", "not stored")
"""The statuses that leave the command's exit code at 0."""


@dataclass(frozen=True)
class Rerun:
    """What `--verify` found for one arm. Scores are in the metric's own units and sign."""

    arm: str
    status: Status
    reason: str
    """Why the arm has this status, as a clause."""
    key: str = ""
    """The key of the stored trial. Empty for an arm that has no finished trial."""
    seed: int | None = None
    fold: int | None = None
    metric: str = ""
    split: str = ""
    stored: float | None = None
    rerun: float | None = None
    """The new score. None if the trial gave no score on the stored metric."""
    seeds: int = 0
    """How many finished repeats the arm has."""
    bound: float | None = None
    """The arm's `noise_bound`."""
    stored_hardware: str = ""
    rerun_hardware: str = ""
    details: str = ""
    """A failed trial's traceback, or the end of the trial's output."""

    @property
    def difference(self) -> float | None:
        """The new score less the stored score. None unless both exist."""
        if self.stored is None or self.rerun is None:
            return None
        return self.rerun - self.stored


def noise_bound(scores: list[float]) -> float | None:
    """The half-width of the prediction interval for the difference of two runs, given the scores of an arm's seeds.

    Each run is one draw, so the difference has twice the variance of a score. One score gives no bound, and so None.

    Example:
        >>> round(noise_bound([1.0, 2.0, 3.0]), 2)
        6.08
    """
    from scipy.special import stdtrit

    if len(scores) < 2:
        return None
    quantile = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE) / 2))
    return quantile * math.sqrt(2) * stdev(scores)


def classify(difference: float, scores: list[float]) -> tuple[Status, str]:
    """The status of a rerun that is `difference` away from the stored score, and the reason as a clause.

    Args:
        difference: The new score less the stored score.
        scores: The stored scores of all the arm's finished seeds.
    """
    if difference == 0:
        return "exact", ""
    bound = noise_bound(scores)
    seeds = count(len(scores), "seed")
    if bound is None:
        return "unclear", "one seed is too few to measure seed noise"
    if bound == 0:
        return "unclear", f"the arm's {seeds} have zero spread, so there is no seed noise to compare with"
    interval = f"the {CONFIDENCE:.0%} bound of ±{bound:.3g} from {seeds}"
    if abs(difference) > bound:
        return "different", f"the difference is beyond {interval}"
    if len(scores) >= ENOUGH_SEEDS:
        return "within noise", f"the difference is within {interval}"
    deviation = stdev(scores)
    if abs(difference) <= deviation:
        return "within noise", (
            f"the difference is within one standard deviation, ±{deviation:.3g} ({interval} is too wide to go by)"
        )
    return "unclear", f"there are too few seeds, and {interval} would let a stale score pass"


HEADLINES: dict[Status, str] = {
    "exact": "came back exactly",
    "within noise": "came back within seed noise",
    "unclear": "CHANGED, and whether that is noise cannot be told",
    "different": "DID NOT COME BACK",
    "failed": "FAILED",
    "unfinished": "NOT VERIFIED",
    "not stored": "not trained",
}


@dataclass(frozen=True)
class Verified:
    """What `--verify` found for one study."""

    name: str
    reruns: list[Rerun]
    can_watch: bool
    """Whether the study runs a user's code, and so has the key `watch`."""

    @property
    def exit_code(self) -> int:
        return int(any(rerun.status not in PASSING for rerun in self.reruns))

    @property
    def warnings(self) -> list[str]:
        """Warnings about patterns across the arms, such as every score moving in the same direction."""
        # Arms that resolve to one trial count once.
        trials = {rerun.key: rerun for rerun in self.reruns if rerun.difference is not None}.values()
        moved = [rerun for rerun in trials if rerun.difference]
        went_up = {(rerun.difference or 0) > 0 for rerun in moved}
        warnings = []
        if len(moved) == len(trials) > 1 and len(went_up) == 1:
            warnings.append(
                f"Every arm moved in the same direction, as after a change that all share. Independent noise does "
                f"that to {len(moved)} arms 1 time in {2 ** (len(moved) - 1):,}."
            )
        if 0 < len(moved) < len(trials):
            warnings.append(
                f"The other arms came back exactly, so the training seems to be repeatable, and the change in "
                f"{first_few(rerun.arm for rerun in moved)} is probably not noise."
            )
        machines = {(rerun.stored_hardware, rerun.rerun_hardware) for rerun in moved}
        for before, after in sorted(machines):
            if before and before != after:
                warnings.append(
                    f"A stored trial ran on {before}, and its rerun on {after}. That alone can move a score. "
                    "Use the same machine, and the same --threads."
                )
        return warnings

    @property
    def next_steps(self) -> list[str]:
        """Sentences that say what to do about the findings. Empty if all is well."""
        statuses = {rerun.status for rerun in self.reruns}
        steps = []
        if statuses & {"different", "unclear", "failed"} or self.warnings:
            steps.append(
                "Look for a change that the harness cannot see, such as a package that was upgraded."
            )
            if self.can_watch:
                steps.append("If your code reads a file unseen, list the file under 'watch' in the study.")
            steps.append("To replace the stored results, run the study with --retrain.")
        if any(rerun.status == "unclear" and rerun.seeds < ENOUGH_SEEDS for rerun in self.reruns):
            steps.append(f"If the training is not repeatable, {ENOUGH_SEEDS} seeds can measure its noise.")
        return steps

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints for the study."""
        arms = [vars(rerun) | {"difference": rerun.difference} for rerun in self.reruns]
        return {"name": self.name, "arms": arms, "warnings": self.warnings, "next_steps": self.next_steps}

    def lines(self) -> list[str]:
        """The lines that `--verify` prints for the study."""
        lines = [f"{self.name}:"]
        for rerun in self.reruns:
            lines += _rerun_lines(rerun)
        lines += [f"warning: {warning}" for warning in self.warnings]
        return lines + self.next_steps


def _rerun_lines(rerun: Rerun) -> list[str]:
    heading = f"  {rerun.arm}"
    if rerun.seed is not None:
        heading += f", {Repeat(rerun.seed, rerun.fold).label}"
    heading += f": {HEADLINES[rerun.status]}"
    if rerun.reason:
        heading += f": {rerun.reason}"
    lines = [f"{heading}."]
    if rerun.stored is not None:
        scores = f"    {rerun.metric} ({rerun.split}): stored {rerun.stored:.6g}"
        if rerun.difference is not None:
            scores += f", rerun {rerun.rerun:.6g}, difference {rerun.difference:+.3g}"
        lines.append(scores)
    return lines + [f"    {line}" for line in rerun.details.splitlines()]
