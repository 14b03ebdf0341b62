"""The search's luck: how far a tuned arm's chosen point may fall short of the best point in the arm's space.

A shortfall cannot be seen. But where the next best points come close to the best one, little is left to gain, and
where they trail, much may be. With g the gaps from the best point to its rivals, d settings, and s the noise of a run,

    luck = (0.13 + 0.03 d^2) mean(g^2) + 0.3 s^2

estimates the mean square of the shortfall. It is added to a difference's variance, where more seeds do not shrink it.
The factor grows with d, because in more dimensions the best few points lie nearer to each other than to the optimum.
The last term is for a point that won by the noise of its one run. The constants are fitted to simulations of the
search that `tune` runs (`benchmarks/tuning`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from analysis.stats.decisions import Decision
from analysis.stats.significance import Estimate, Noise
from harness.metrics import Array

Source = Literal["seeds", "examples", "search"]
LUCK: Source = "search"
RIVALS = 4
"""The least number of runners-up whose gaps to the best point estimate the luck. A large search uses a sixth of all."""
FEWEST_POINTS = 3
"""With fewer complete points, the luck is unknown."""
CLOSE_SDS = 4
"""A point within this many seed standard deviations of the best point may be the better one."""
WORTH_POINTS = 0.8
"""Where no seeds can be added, points are added only if the interval without luck is under this share of its width."""


@dataclass(frozen=True)
class SearchSample:
    """The numbers from one tuned arm's search that the search's luck is estimated from."""

    weight: float
    """The arm's weight in the contrast."""
    top: Sequence[float]
    """The metric at the chosen point, and then at up to `rivals` next best points, by dev score."""
    settings: int
    """How many settings the chosen point has."""
    is_exhaustive: bool = False
    """Whether every point of the space was tried."""
    level_share: float = 1.0
    """The share of the error rate that this number of points may spend."""

    def luck(self, seed_variance: float) -> Noise:
        """The mean square of the arm's shortfall, given the variance of one run."""
        gaps = np.array(self.top[1:]) - self.top[0]
        if self.is_exhaustive:
            # No point was missed, but the noise of single runs may have put the wrong point first.
            has_rival = (abs(gaps) < CLOSE_SDS * math.sqrt(seed_variance)).any()
            return Noise(LUCK, seed_variance * bool(has_rival), 2 * RIVALS)
        # The mean square of the first k gaps grows about as k does.
        mean_square = float(np.mean(np.minimum(abs(gaps), 1e60) ** 2)) * max(RIVALS / len(gaps), 1)
        variance = (0.13 + 0.03 * self.settings**2) * mean_square + 0.3 * seed_variance
        return Noise(LUCK, variance, len(gaps) + 1)


def rivals(points: int) -> int:
    """How many runners-up are used to estimate the luck of a search that has `points` complete points."""
    return max(RIVALS, points // 6)


def _luck_of_side(searches: Sequence[SearchSample], seed_variance: float) -> Noise:
    """The noise from all the arms on one side of a contrast.

    The arms' shortfalls do not average out: a method that is hard to tune is so on every data set.
    """
    lucks = [search.luck(seed_variance) for search in searches]
    spread = sum(
        abs(search.weight) * math.sqrt(luck.variance) for search, luck in zip(searches, lucks, strict=True)
    )
    return Noise(LUCK, spread**2, min(luck.freedom for luck in lucks))


def with_luck(estimate: Estimate, searches: Sequence[SearchSample]) -> Estimate:
    """Add the luck of the tuned arms' searches to an estimate's variance.

    The estimate is then about the best points in the arms' spaces, and not only about the points that were chosen.

    Example:
        >>> fresh = Estimate.from_seeds(difference=0.01, variance=0.001**2, seeds=10)
        >>> search = SearchSample(weight=1, top=[0.80, 0.79, 0.79, 0.78, 0.77], settings=3)
        >>> bool(fresh.radius() < 0.01 < with_luck(fresh, [search]).radius())
        True
    """
    one_run = float(estimate.seed_variance) * estimate.seeds / sum(search.weight**2 for search in searches)
    sides = [[search for search in searches if sign * search.weight > 0] for sign in (1, -1)]
    luck = [_luck_of_side(side, one_run) for side in sides if side and not estimate.is_on_ranks]
    return replace(
        estimate,
        other_noise=(*estimate.other_noise, *luck),
        level_share=min(search.level_share for search in searches),
        checks=tuple(
            replace(check, estimate=with_luck(check.estimate, searches)) for check in estimate.checks
        ),
    )


def point_looks(trials: int, max_trials: int | None) -> dict[int, float]:
    """The number of points at each look, with the share of the error rate that the look may spend.

    Each look spends half of what is left, whatever `max_trials` is.

    Example:
        >>> point_looks(16, None), point_looks(16, 48)
        ({16: 1.0}, {16: 0.5, 32: 0.25, 48: 0.125})
    """
    if max_trials is None:
        return {trials: 1.0}
    counts = [trials]
    while counts[-1] < max_trials:
        counts.append(min(2 * counts[-1], max_trials))
    return {count: 0.5**place for place, count in enumerate(counts, 1)}


def _radius_without(decision: Decision) -> dict[Source, float]:
    """For each source of noise, the radius that the decision's interval would have without that source."""
    estimate = decision.estimate
    other_noise = tuple(noise for noise in estimate.other_noise if noise.name != LUCK)
    without: dict[Source, Estimate] = {
        "seeds": estimate.with_endless_seeds(),
        "examples": replace(estimate, example_variance=np.zeros(())),
        "search": replace(estimate, other_noise=other_noise),
    }
    return {source: float(rest.radius(decision.level)) for source, rest in without.items()}


def largest_noise(decision: Decision) -> Source:
    """The source of noise without which a decision's interval would be narrowest."""
    radii = _radius_without(decision)
    return min(radii, key=radii.__getitem__)


def wants_points(decision: Decision, can_add_seeds: bool) -> bool:
    """Whether an open comparison's next trials should be points, and not seeds."""
    if decision.decided:
        return False
    radii = _radius_without(decision)
    if can_add_seeds and not decision.futile:
        return radii[LUCK] < radii["seeds"]
    return radii[LUCK] < WORTH_POINTS * float(decision.estimate.radius(decision.level))


def expected_best(scores: Sequence[float]) -> Array:
    """The highest score to expect from 1, 2, ... random points, given the scores of some random points.

    This is the mean of the maximum over all subsets of each size, which has no bias for independent points.

    Example:
        >>> expected_best([1.0, 2.0, 6.0]).round(2).tolist()
        [3.0, 4.67, 6.0]
    """
    count = len(scores)
    drawn, lowest = np.arange(count)[:, None], np.arange(count + 1)
    # The chance that a subset lies within the lowest scores, by the subset's size and by the number of those scores.
    within = np.cumprod(np.maximum(lowest - drawn, 0) / (count - drawn), axis=0)
    return np.diff(within) @ np.sort(scores)
