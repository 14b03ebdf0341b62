"""Second tests of a difference, where lost runs or a longer curve to pick from may flatter one side."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from analysis.arms import ArmResults
from analysis.contrasts import Contrast, Difference
from analysis.measures import Measure
from analysis.stats.ranks import rank_test
from analysis.stats.significance import Check, Estimate
from harness.records import Repeat

SURVIVORS = "it would rest on the runs that survived, and does not hold with the lost runs ranked last"
FEW_LOSSES = "it would rest on how few runs happened to be lost, and a test by ranks does not confirm it"
PICKS = (
    "picking the best of more points could give it alone: it does not hold with equal numbers to pick from"
)
MANY_MORE_PICKS = 1.5
"""An arm is checked if it picked its best from at least this many times as many curve points as another arm.

Below that ratio, the advantage of having more points is slight.
"""


def with_checks(contrast: Contrast, measure: Measure, difference: Difference) -> Difference:
    """Attach to a difference's test the second tests that a verdict must also pass, for lost runs and curve length."""
    if difference.test is None or difference.test.is_on_ranks:
        return difference
    checks = (*_lost_run_checks(contrast, measure, difference), *_pick_checks(contrast, measure, difference))
    return replace(difference, test=replace(difference.test, checks=checks))


def _lost_run_checks(contrast: Contrast, measure: Measure, difference: Difference) -> Iterator[Check]:
    """Yield a test by ranks for each side of the contrast that lost runs.

    There is none if the runs are paired and all arms lost the same repeats, since that favours neither side.
    """
    lost = [contrast.own_repeats(arm.lost(measure, contrast.split)) for arm in contrast.arms]
    if not any(lost) or (difference.by_repeat and all(repeats == lost[0] for repeats in lost)):
        return
    tests = [contrast.ranked(measure)]
    if difference.by_repeat:
        tests.append(_within_repeats(contrast, measure))
    better = contrast.sign(measure)
    sides = {
        int(math.copysign(1, weight * better))
        for (weight, _), own in zip(contrast.terms, lost, strict=True)
        if own
    }
    for sign in sorted(sides):
        strongest = max(tests, key=lambda test: _strength(test, sign))
        if contrast.estimator.ranks_failures:
            # The interval has counted the lost runs, but not the chance that one or two more might have been lost.
            yield Check(strongest, sign, FEW_LOSSES, covers_margin=False)
        else:
            yield Check(strongest, sign, SURVIVORS)


def _strength(test: Estimate, sign: int) -> float:
    return sign * float(test.difference) / (float(test.radius()) or 1)


def _within_repeats(contrast: Contrast, measure: Measure) -> Estimate:
    """The test by ranks that compares only the runs of one repeat. For two arms, this is the sign test."""
    outcomes = [contrast.outcomes(arm, measure) for arm in contrast.arms]
    repeats = [repeat for repeat in outcomes[0] if all(repeat in own for own in outcomes)]
    blocks = defaultdict(list)
    for (weight, arm), own in zip(contrast.terms, outcomes, strict=True):
        for repeat in repeats:
            blocks[arm.info.dataset, repeat].append((weight, np.array([own[repeat]])))
    return rank_test(list(blocks.values()), len({repeat.seed for repeat in repeats}))


def picked_curves(arm: ArmResults, measure: Measure) -> dict[Repeat, list[float]]:
    """For each run whose dev score is the best point of a curve, the values that the point was picked from."""
    if arm.info.select != "best":
        return {}
    best_of = max if measure.sign(arm.tasks) > 0 else min
    curves = {}
    for repeat, reported in arm.values(measure, "dev").items():
        result = arm.runs[repeat].result
        points = (measure.value(epoch.metrics, "dev") for epoch in (result.epochs if result else ()))
        curve = [value for value in points if value is not None]
        if arm.info.picks > 1:
            curve = curve[-arm.info.picks :]
        if curve and math.isclose(best_of(curve), reported, rel_tol=1e-6):
            curves[repeat] = curve
    return curves


def picks(arm: ArmResults, measure: Measure) -> int:
    """How many points an arm's typical run picked its dev score from."""
    if arm.info.select != "best":
        return 1
    if arm.info.picks > 1 or any(task.hashes for task in arm.tasks.values()):
        return max(arm.info.picks, 1)  # The trainer knew before the runs.
    return round(median(list(map(len, picked_curves(arm, measure).values())) or [1]))


def _pick_checks(contrast: Contrast, measure: Measure, difference: Difference) -> Iterator[Check]:
    """Yield a second test in which all arms pick their best dev score from equally many points of their curves.

    There is none unless some arm had at least `MANY_MORE_PICKS` times as many points as another arm.
    """
    if contrast.split != "dev" or any(arm.info.members for arm in contrast.arms):
        return
    counts = {arm: picks(arm, measure) for arm in contrast.arms}
    fair = {}
    for arm, count in counts.items():
        fewest = min(counts[other] for other in counts if other.info.dataset == arm.info.dataset)
        if count >= MANY_MORE_PICKS * fewest:
            fair[arm] = _with_fewer_picks(picked_curves(arm, measure), fewest, contrast.sign(measure))
    if not any(fair.values()):
        return
    second = contrast.difference(measure, replaced=fair)
    flattery = difference.value - second.value
    if second.test is not None and flattery:
        yield Check(second.test, int(math.copysign(1, flattery)), PICKS)


def _with_fewer_picks(curves: dict[Repeat, list[float]], count: int, sign: int) -> dict[Repeat, float]:
    """Each run's best of only `count` points, none of them chosen for its own luck.

    The points are the last ones, or else the neighbours of the best. The first suits a curve that still rises, and the
    second suits one that overfits, so the arm gets whichever is kinder over all its runs.
    """
    if not curves:
        return {}
    at_the_end, near_the_best = {}, {}
    for repeat, curve in curves.items():
        merits = sign * np.array(curve)
        by_distance = np.argsort(np.abs(np.arange(len(curve)) - merits.argmax()), kind="stable")
        neighbours = by_distance[1 : count + 1] if len(curve) > count else by_distance
        at_the_end[repeat] = sign * float(merits[-count:].max())
        near_the_best[repeat] = sign * float(merits[neighbours].max())
    return max(at_the_end, near_the_best, key=lambda values: sign * fmean(values.values()))
