"""Decide a family of comparisons, at one look or at several, with 5% as the chance of any wrong verdict.

A comparison is different if its interval excludes 0, and within the margin if one-sided tests rule out both of
the margin's ends. The 5% is shared among the comparisons as in Holm's procedure, and among the looks as in a
group sequential design (Lan and DeMets 1983).
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from analysis.stats.significance import LEVEL, Check, Estimate
from harness.metrics import Array

Name = TypeVar("Name", bound=Hashable)
MOST_SEEDS = 100
"""The largest number of seeds that a forecast of the seeds needed considers."""
MOST_EXAMPLES = 1000
"""The largest multiple of the examples that a forecast of the examples needed considers."""
SPENDING = {3: 1, 5: 2, 7: 3, 10: 3, 15: 3, 20: 3, 30: 2, 40: 1.5} | {
    seeds: 0.75 / 2**place for place, seeds in enumerate((60, 100, 150, 200, 300, 500, 1000))
}
"""How many twentieths of the error rate each planned look may spend, by the look's number of seeds."""
GRID = 120
"""The number of cells on which the density of the running sum is followed."""


@dataclass(frozen=True)
class Look:
    """A point at which the comparisons that are still open are tested."""

    seeds: int
    first: int = 0
    """The number of seeds at the study's first look. 0 for the only look of a study with fixed seeds."""

    @property
    def is_sequential(self) -> bool:
        """Whether the look is one of several, in a study that adds seeds."""
        return self.first > 0

    def level(self, comparisons: int) -> float:
        """The two-sided significance level of one comparison at this look, when `comparisons` share the error rate."""
        level = LEVEL / comparisons
        if not self.is_sequential:
            return level
        halvings = math.ceil(math.log2(comparisons))
        return level * _nominal_shares(self.first, halvings)[self.seeds]


def planned_looks(seeds: int, most: float = math.inf) -> list[Look]:
    """The looks of a study that adds seeds.

    Args:
        seeds: How many seeds the study starts with. The first look needs at least two.
        most: The most seeds that a look may have. This only cuts the list short, and changes no look's level.

    Example:
        >>> [look.seeds for look in planned_looks(3, most=12)]
        [3, 5, 7, 10]
    """
    first = max(seeds, 2)
    counts = [first, *(count for count in SPENDING if count > first)]
    return [Look(count, first) for count in counts if count <= most]


@cache
def _nominal_shares(first: int, halvings: int) -> dict[int, float]:
    """Each look's significance level as a share of the total error rate, by the look's number of seeds.

    `first` is the number of seeds at the first look. The total is 5% / 2^`halvings`, and a larger total allows at
    least the same shares.

    A mean that did not cross at one look is less likely to cross at the next, so the shares add up to more than
    1. They come from following the density of the running sum from look to look (Armitage et al. 1969).
    """
    total, shares, before = LEVEL / 2**halvings, {}, 0
    sums, mass = np.zeros(1), np.ones(1)
    for look in planned_looks(first):
        spent = sum(share for seeds, share in SPENDING.items() if before < seeds <= look.seeds) / 20
        # A first look at two seeds, which can hardly decide, takes what the last looks leave.
        spent = spent or 1 - sum(SPENDING.values()) / 20
        spread = math.sqrt(look.seeds - before)

        def excess(
            bound: float, sums: Array = sums, mass: Array = mass, spread: float = spread, spent: float = spent
        ) -> float:
            return 2 * mass @ ndtr((sums - bound) / spread) - total * spent

        bound = brentq(excess, 0, 12 * math.sqrt(look.seeds))
        shares[look.seeds] = 2 * float(ndtr(-bound / math.sqrt(look.seeds))) / total
        edges = np.linspace(-bound, bound, GRID + 1)
        mass = np.diff(ndtr((edges[:, None] - sums) / spread), axis=0) @ mass
        sums, before = (edges[1:] + edges[:-1]) / 2, look.seeds
    return shares


@dataclass(frozen=True)
class Decision:
    """What one estimate shows at one look."""

    estimate: Estimate
    look: Look
    sharing: int
    """How many comparisons shared the error rate."""
    margin: float | None
    futile: bool = False
    """Whether the comparison was given up, because the noise that seeds do not shrink would keep it open."""

    @cached_property
    def level(self) -> float:
        return self.look.level(self.sharing)

    @cached_property
    def _radius(self) -> float:
        return float(self.estimate.radius(self.level))

    @property
    def _size(self) -> float:
        return abs(float(self.estimate.difference))

    @property
    def _excludes_zero(self) -> bool:
        return self._size > self._radius

    @cached_property
    def _excludes_margin(self) -> bool:
        if self.margin is None or self._size >= self.margin or self.estimate.is_on_ranks:
            return False
        size = self._size + self.estimate.run_step / 2  # A correction for continuity.
        return bool(size + self.estimate.if_as_large_as(self.margin).radius(2 * self.level) < self.margin)

    @property
    def _checks_of_sign(self) -> list[Check]:
        """The checks that a difference of the estimated sign must pass."""
        return [check for check in self.estimate.checks if check.sign * self.estimate.difference > 0]

    def _shows_sign(self, check: Check) -> bool:
        return bool(check.sign * check.estimate.difference > check.estimate.radius(self.level))

    def _shows_within(self, check: Check) -> bool:
        return not check.covers_margin or replace(self, estimate=check.estimate).within

    @property
    def different(self) -> bool:
        """Whether the interval excludes 0, and any checks agree."""
        return self._excludes_zero and all(map(self._shows_sign, self._checks_of_sign))

    @cached_property
    def within(self) -> bool:
        """Whether the difference is shown to be smaller than the margin, and any checks agree."""
        return self._excludes_margin and all(map(self._shows_within, self.estimate.checks))

    @property
    def objection(self) -> str:
        """Why a second test, or `Check`, keeps open a comparison that the first test would decide. Otherwise ""."""
        if self.decided:
            return ""
        if self._excludes_zero:
            return next(check.reason for check in self._checks_of_sign if not self._shows_sign(check))
        if self._excludes_margin:
            return next(check.reason for check in self.estimate.checks if not self._shows_within(check))
        return ""

    @property
    def p_value(self) -> float:
        """The uncorrected level at which the difference is just significant, and any checks agree."""
        checks = self._checks_of_sign
        if any(check.sign * check.estimate.difference <= 0 for check in checks):
            return 1.0
        return max([self.estimate.p_value, *(check.estimate.p_value for check in checks)])

    @property
    def decided(self) -> bool:
        """Whether the difference is shown to be other than 0, or smaller than the margin."""
        return self.different or self.within

    @property
    def is_closed(self) -> bool:
        """Whether the comparison is decided or futile, so that later looks skip the comparison."""
        return self.decided or self.futile

    @property
    def settled(self) -> bool:
        """Whether the difference is shown to lie neither at 0 nor at the margin.

        A settled comparison passes its share of the error rate on to the others.
        """
        if not self.different:
            return False
        if self.margin is None or self.within or self.estimate.is_on_ranks:
            return True
        return self._size - self._radius > self.margin

    def interval(self, level: float) -> tuple[float, float]:
        """The interval to show at a two-sided level.

        If the difference is within the margin but an end of the interval is not, that end is replaced by the
        one-sided bound on which the verdict rests.
        """
        centre, radius = float(self.estimate.difference), float(self.estimate.radius(level))
        low, high = centre - radius, centre + radius
        if self.within and self.margin:
            one_sided = float(self.estimate.radius(2 * self.level))
            if low <= -self.margin:
                low = centre - one_sided
            if high >= self.margin:
                high = centre + one_sided
        return low, high

    def seeds_needed(self) -> float:
        """How many seeds in all would decide the comparison at this level, if the difference and noise held.

        Infinite if no number of seeds would, and `MOST_SEEDS + 1` if more than `MOST_SEEDS` are needed.
        """
        if not replace(self, estimate=self.estimate.with_endless_seeds()).decided:
            return math.inf
        for seeds in range(self.estimate.seeds + 1, MOST_SEEDS + 1):
            if replace(self, estimate=self.estimate.with_seeds(seeds)).decided:
                return seeds
        return MOST_SEEDS + 1

    def examples_needed(self) -> float:
        """How many times as many examples would decide the comparison, if the difference and noise held.

        Infinite if `MOST_EXAMPLES` times as many would not.
        """

        def decides(factor: float) -> bool:
            return replace(self, estimate=self.estimate.with_examples(factor)).decided

        low, high = 1.0, float(MOST_EXAMPLES)
        if not decides(high):
            return math.inf
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            if decides(middle):
                high = middle
            else:
                low = middle
        return high

    def look_needed(self) -> int | None:
        """The seeds at the first later look that would decide the comparison. None if no look to `MOST_SEEDS` would."""
        for look in planned_looks(self.look.first or self.look.seeds, MOST_SEEDS):
            if look.seeds <= self.look.seeds:
                continue
            if replace(self, estimate=self.estimate.with_seeds(look.seeds), look=look).decided:
                return look.seeds
        return None

    def is_futile(self) -> bool:
        """Whether no number of seeds would decide the comparison.

        The answer is yes only if that holds for every true difference in the 80% interval that counts only seeds.
        """
        later = [look for look in planned_looks(self.look.first) if look.seeds > self.look.seeds]
        if self._excludes_zero and any(
            check.sign * check.estimate.difference <= 0 for check in self._checks_of_sign
        ):
            return True  # The check points the other way, so more seeds would only feed the first test.
        if not later or not self.estimate.lasting_variance > 0:
            return False
        most_lenient = max(later, key=lambda look: look.level(self.sharing))
        limit = self.estimate.with_endless_seeds()
        if self._radius > 2 * limit.radius(most_lenient.level(self.sharing)):
            return False  # More seeds would still narrow the interval by half.
        drift = float(self.estimate.with_seed_noise_only().radius(0.2))
        for size in (max(self._size - drift, 0), self._size + drift):
            settled_there = replace(limit, difference=np.asarray(size))
            if replace(self, estimate=settled_there, look=most_lenient).decided:
                return False
        return True


def decide(
    tests: Mapping[Name, Callable[[int], Estimate | None]], looks: Sequence[Look], margin: float | None
) -> dict[Name, Decision]:
    """Test a family of comparisons look by look. A comparison that is decided is not tested on later seeds.

    Args:
        tests: For each comparison, a function from a number of seeds to the estimate on that many first seeds.
            The function returns None if those seeds give no estimate.
        looks: The looks, in order.
        margin: The size under which a difference does not matter, if there is one.

    Returns:
        The last decision of each comparison that had an estimate at any look.
    """
    decisions: dict[Name, Decision] = {}
    unsettled = dict.fromkeys(tests)
    for look in looks:
        tested = []
        for name, test in tests.items():
            if name in decisions and decisions[name].is_closed:
                continue
            estimate = test(look.seeds)
            if estimate is not None:
                decisions[name] = Decision(estimate, look, len(unsettled), margin)
                tested.append(name)
        _step_down(decisions, unsettled)
        for name in tested:
            if look.is_sequential and not decisions[name].decided and decisions[name].is_futile():
                decisions[name] = replace(decisions[name], futile=True)
    return decisions


def _step_down(decisions: dict[Name, Decision], unsettled: dict[Name, None]) -> None:
    """Pass the share of each settled comparison on to the others, until that settles no more. Changes both dicts."""
    while unsettled:
        sharing = len(unsettled)
        for name in [name for name in unsettled if name in decisions]:
            old = new = decisions[name]
            if old.sharing != sharing:
                new = replace(old, sharing=sharing)
            # On the same seeds, a higher level can only add to what is shown.
            shows_more = (new.different, new.within) != (old.different, old.within)
            if shows_more or not new.decided:
                decisions[name] = new
            if new.settled:
                del unsettled[name]
        if len(unsettled) == sharing:
            return


def rarest_failure(seeds: int) -> float:
    """The lowest failure rate that `seeds` runs without a failure rule out, with 95% confidence: 26% for 10 runs."""
    return 1 - LEVEL ** (1 / seeds)
