"""Compare each arm with its reference, and give verdicts that are corrected across arms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from analysis.arms import Arm
from analysis.measures import Measure
from analysis.pairing import Difference, Pair
from analysis.significance import (
    LEVEL,
    holm,
    seeds_to_decide,
)

BETTER, WORSE, UNDECIDED = "better", "worse", "not distinguishable"
IDENTICAL, NO_VERDICT = "identical", "no verdict"
ONE_SEED = "one seed cannot show how much seeds vary; run at least two (--seeds 3)"


@dataclass(frozen=True)
class Comparison:
    arm: Arm
    reference: Arm
    measure: Measure
    differences: dict[Measure, Difference] = field(default_factory=dict)
    """For each measure on which the two can be paired."""
    verdict: str = NO_VERDICT
    reason: str = ""
    """Why there is no verdict."""
    p_holm: float | None = None
    seeds_needed: float | None = None

    @property
    def main(self) -> Difference | None:
        return self.differences.get(self.measure)


def best(arms: Sequence[Arm], measure: Measure) -> Arm:
    """The arm with the best mean on dev; the first, if none has finished."""

    def merit(arm: Arm) -> float:
        values = arm.values(measure, "dev")
        return measure.sign(arm.tasks) * fmean(values.values()) if values else -np.inf

    return max(arms, key=merit)


def compare_all(pairs: Sequence[tuple[Arm, Arm]], measure: Measure, split: str) -> dict[str, Comparison]:
    """Compare (arm, reference) pairs as one family, by the arm's name."""
    found = {arm.name: _compare(arm, reference, measure, split) for arm, reference in pairs}
    tests = {
        name: c.main.test
        for name, c in found.items()
        if c.main and c.main.test and c.verdict == NO_VERDICT and not c.reason
    }
    adjusted = holm([float(test.p_value) for test in tests.values()])
    undecided = sum(p >= LEVEL for p in adjusted)
    for (name, test), p in zip(tests.items(), adjusted, strict=True):
        if p < LEVEL:
            gain = test.difference * measure.sign(found[name].arm.tasks) > 0
            found[name] = replace(found[name], verdict=BETTER if gain else WORSE, p_holm=p)
        else:
            # Holm's procedure stopped at this level, so it is the one that a p-value has to get under.
            needed = seeds_to_decide(test, LEVEL / undecided)
            found[name] = replace(found[name], verdict=UNDECIDED, p_holm=p, seeds_needed=needed)
    return found


def _compare(arm: Arm, reference: Arm, measure: Measure, split: str) -> Comparison:
    pair = Pair(arm, reference, split)
    shared = [m for m in arm.measures if m.task in reference.tasks and not pair.obstacle(m)]
    reason = pair.obstacle(measure)
    differences = {m: pair.difference(m) for m in dict.fromkeys(shared if reason else [measure, *shared])}
    comparison = Comparison(arm, reference, measure, differences, reason=reason)
    if (main := comparison.main) is None:
        return comparison
    if pair.identical(measure):
        return replace(comparison, verdict=IDENTICAL)
    if main.test is None:
        return replace(comparison, reason=ONE_SEED)
    if main.seeds_only and main.test.seeds == 2 and main.test.error <= 1e-9 * abs(main.mean):
        # Two counts tie by chance far too often for a spread of zero to be believed.
        return replace(comparison, reason="two equal differences cannot show how much seeds vary; run more")
    return comparison
