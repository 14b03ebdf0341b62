"""Decide whether one change clears a bar, with few seeds, and so that asking again and again passes no lucky change.

Every attempt meets the same stored runs of the reference, which may have been unlucky. So a change that looks better
is tested a second time, on seeds that neither side has used. Each test passes at most 1 in 40 changes that do nothing,
and both pass at most 1 in 1,600.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from analysis.stats.decisions import Decision, Look
from analysis.stats.significance import LEVEL, Estimate

Stage = Literal["screening", "confirmation"]
Outcome = Literal["pass", "fail", "hopeless", "open"]
CONFIRMED_LEVEL = LEVEL**2 / 2
"""The two-sided significance level of the screening and the confirmation together.

Fresh seeds are scored on the same examples, so each stage tests the examples' noise at this stricter level.
"""
OPTIMISM = 0.2
"""A change is hopeless if it would not pass even from the better end of the interval at this level."""
LOOKS_FOR_A_FAIL = 2
"""A hopeless change gets this many more looks, if those would turn the answer from undecided into a fail."""


@dataclass(frozen=True)
class Bar:
    """What a change must show. Differences are gains: positive where the change is better."""

    require: Literal["better", "not-worse"]
    margin: float | None = None

    @property
    def height(self) -> float:
        """The least gain that is acceptable: minus the margin for `not-worse`, and otherwise the margin or 0."""
        if self.require == "not-worse":
            assert self.margin
            return -self.margin
        return self.margin or 0.0

    def is_missed(self, gain: Estimate, look: Look) -> bool:
        """Whether a gain as large as `height` is ruled out."""
        if self.height >= 0 and gain.difference < 0 and _differs(gain, look):
            return True
        return bool(self.height) and _lies_beyond(gain, look, self.height, side=-1)

    def is_cleared(self, gain: Estimate, look: Look) -> bool:
        """Whether the change is shown to be better or, for `not-worse`, to lose less than the margin."""
        is_better = gain.difference > 0 and _differs(gain, look)
        if self.require == "better":
            return bool(is_better and gain.difference > gain.with_endless_seeds().radius(CONFIRMED_LEVEL))
        return bool(is_better) or _lies_beyond(gain, look, self.height, side=1)


def _differs(gain: Estimate, look: Look) -> bool:
    return Decision(gain, look, sharing=1, margin=None).different


def _lies_beyond(gain: Estimate, look: Look, bound: float, side: int) -> bool:
    """Whether a one-sided test shows that the gain lies above `bound`, if `side` is 1, or below it, if `side` is -1."""
    if gain.is_on_ranks:
        return bool(side * bound <= 0 < side * gain.difference) and _differs(gain, look)
    radius = gain.if_as_large_as(abs(bound)).radius(2 * look.level(1))
    checks = (check.estimate for check in gain.checks if check.sign == side)
    return bool(side * (gain.difference - bound) > radius) and all(
        _lies_beyond(check, look, bound, side) for check in checks
    )


def as_gain(difference: Estimate, sign: int) -> Estimate:
    """A difference, turned so that more is better. `sign` is 1 for a metric that is maximised, and else -1."""
    checks = tuple(
        replace(check, estimate=as_gain(check.estimate, sign), sign=sign * check.sign)
        for check in difference.checks
    )
    return replace(difference, difference=sign * difference.difference, checks=checks)


@dataclass(frozen=True)
class Finding:
    """The estimated gain and the outcome at one look of a gate's screening or confirmation."""

    stage: Stage
    look: Look
    gain: Estimate
    outcome: Outcome

    def level(self, bar: Bar) -> float:
        """The two-sided level of the test on which the outcome rests. A margin is tested from one side."""
        if bar.require == "not-worse" or (bar.margin and self.outcome == "fail"):
            return 2 * self.look.level(1)
        return self.look.level(1)

    def interval(self, bar: Bar) -> tuple[float, float]:
        """The gain's interval, at the outcome's `level`."""
        centre, radius = float(self.gain.difference), float(self.gain.radius(self.level(bar)))
        return centre - radius, centre + radius


def _outcome(gain: Estimate, look: Look, later: Sequence[Look], bar: Bar) -> Outcome:
    if bar.is_missed(gain, look):
        return "fail"
    if bar.is_cleared(gain, look):
        return "pass"
    if not later:
        return "open"
    hoped_for = _shifted(gain, float(gain.with_seed_noise_only().radius(OPTIMISM)))
    if any(bar.is_cleared(hoped_for.with_seeds(other.seeds), other) for other in reversed(later)):
        return "open"
    if any(bar.is_missed(gain.with_seeds(other.seeds), other) for other in later[:LOOKS_FOR_A_FAIL]):
        return "open"
    return "hopeless"


def _shifted(gain: Estimate, amount: float) -> Estimate:
    """The gain raised by `amount`, with the same noise. Its checks are dropped, since they cannot be forecast."""
    return replace(gain, difference=np.asarray(gain.difference + amount), checks=())


def follow_gate(
    gain_at: Callable[[Stage, int], Estimate | None], looks: Sequence[Look], bar: Bar
) -> list[Finding]:
    """Test a change look by look, until the answer is known or the seeds run out.

    Args:
        gain_at: Gives the estimated gain on so many first seeds of a stage, or None to stop there.
        looks: The looks of either stage, in order.
        bar: What the change must show.

    Returns:
        The finding of each look that was taken. The last finding holds the answer, unless `gain_at` gave None.
    """
    findings = _follow_stage("screening", gain_at, looks, bar)
    has_passed = bool(findings) and findings[-1].outcome == "pass"
    if has_passed and bar.require == "better" and findings[-1].look.is_sequential:
        findings += _follow_stage("confirmation", gain_at, looks, bar)
    return findings


def _follow_stage(
    stage: Stage, gain_at: Callable[[Stage, int], Estimate | None], looks: Sequence[Look], bar: Bar
) -> list[Finding]:
    findings = []
    for place, look in enumerate(looks, 1):
        gain = gain_at(stage, look.seeds)
        if gain is None:
            break
        findings.append(Finding(stage, look, gain, _outcome(gain, look, looks[place:], bar)))
        if findings[-1].outcome != "open":
            break
    return findings
