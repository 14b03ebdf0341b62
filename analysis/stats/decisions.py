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

from analysis.stats.significance import LEVEL, Estimate
from harness.metrics import Array

Name = TypeVar("Name", bound=Hashable)
MOST_SEEDS = 100
"""As far as forecasts of the seeds needed go."""
SPENDING = {3: 1, 5: 2, 7: 3, 10: 3, 15: 3, 20: 3, 30: 2, 40: 1.5} | {
    seeds: 0.75 / 2**place for place, seeds in enumerate((60, 100, 150, 200, 300, 500, 1000))
}
"""The planned looks, by their number of seeds, and the twentieths of the error rate that each may spend."""
GRID = 120


@dataclass(frozen=True)
class Look:
    """A point at which the comparisons that are still open are tested."""

    seeds: int
    first: int = 0
    """The seeds at the first look of its design. 0 for the only look of a study with fixed seeds."""

    @property
    def is_sequential(self) -> bool:
        """Whether the look is one of several, in a study that adds seeds."""
        return self.first > 0

    def level(self, comparisons: int) -> float:
        """The two-sided level for each comparison, while this many share the error rate."""
        level = LEVEL / comparisons
        return (
            level * _nominal_shares(self.first, math.ceil(math.log2(comparisons)))[self.seeds]
            if self.first
            else level
        )


def planned_looks(seeds: int, most: float = math.inf) -> list[Look]:
    """The looks of a study that starts with `seeds`, up to `most`. Neither they nor their levels depend on that."""
    first = max(seeds, 2)
    return [
        Look(count, first)
        for count in (first, *(count for count in SPENDING if count > first))
        if count <= most
    ]


@cache
def _nominal_shares(first: int, halvings: int) -> dict[int, float]:
    """Each look's level, as a share of a total of 5% / 2^halvings. A larger total allows at least these shares.

    A mean that did not cross at one look is less likely to cross at the next, so the shares add up to more than
    1. They come from following the density of the running sum from look to look (Armitage et al. 1969).
    """
    total, shares, before = LEVEL / 2**halvings, {}, 0
    sums, mass = np.zeros(1), np.ones(1)
    for look in planned_looks(first):
        spent = sum(share for seeds, share in SPENDING.items() if before < seeds <= look.seeds) / 20
        # A first look at two seeds, which can hardly decide, takes what the last looks leave.
        spent, spread = spent or 1 - sum(SPENDING.values()) / 20, math.sqrt(look.seeds - before)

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
    """Whether it was given up, because the examples' noise alone would keep it open."""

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
    def different(self) -> bool:
        return self._size > self._radius

    @cached_property
    def within(self) -> bool:
        """Whether the difference is shown to be smaller than the margin."""
        if self.margin is None or self._size >= self.margin:
            return False
        return bool(self._size + self.estimate.radius(2 * self.level) < self.margin)

    @property
    def decided(self) -> bool:
        return self.different or self.within

    @property
    def is_closed(self) -> bool:
        """Whether later looks skip the comparison, because it is decided or futile."""
        return self.decided or self.futile

    @property
    def settled(self) -> bool:
        """Whether it is shown to lie neither at 0 nor at the margin, so that its share can pass to the others."""
        return self.different and (
            self.margin is None or self.within or self._size - self._radius > self.margin
        )

    def interval(self, level: float) -> tuple[float, float]:
        """An end that would hide that it is within the margin is the one-sided bound, which showed that."""
        mean, radius = float(self.estimate.difference), float(self.estimate.radius(level))
        low, high = mean - radius, mean + radius
        if not (self.within and self.margin):
            return low, high
        bound = float(self.estimate.radius(2 * self.level))
        return low if low > -self.margin else mean - bound, high if high < self.margin else mean + bound

    def seeds_needed(self) -> float:
        """How many seeds in all would decide it at this level, if the difference and the noise stayed as they are.

        Infinite if the examples alone are too noisy for it; `MOST_SEEDS + 1` if it takes more than that many.
        """
        if not replace(self, estimate=replace(self.estimate, seed_variance=np.zeros(()))).decided:
            return math.inf
        counts = range(self.estimate.seeds + 1, MOST_SEEDS + 1)
        return next(
            (n for n in counts if replace(self, estimate=self.estimate.with_seeds(n)).decided), MOST_SEEDS + 1
        )

    def look_needed(self) -> int | None:
        """The same for added seeds: the first planned look that would decide it."""
        for look in planned_looks(self.look.first or self.look.seeds, MOST_SEEDS):
            if (
                look.seeds > self.look.seeds
                and replace(self, estimate=self.estimate.with_seeds(look.seeds), look=look).decided
            ):
                return look.seeds
        return None

    def is_futile(self) -> bool:
        """Whether no number of seeds would decide it, wherever within its 80% seeds-only interval the mean settled."""
        later = [look for look in planned_looks(self.look.first) if look.seeds > self.look.seeds]
        if not later or not self.estimate.example_variance > 0:
            return False
        best = max(later, key=lambda look: look.level(self.sharing))
        drift = float(replace(self.estimate, example_variance=np.zeros(())).radius(0.2))
        limit = replace(self.estimate, seed_variance=np.zeros(()))
        if self._radius > 2 * limit.radius(best.level(self.sharing)):
            return False  # More seeds would still narrow its interval by half.
        ends = (np.asarray(size) for size in (max(self._size - drift, 0), self._size + drift))
        return not any(
            replace(self, estimate=replace(limit, difference=end), look=best).decided for end in ends
        )


def decide(
    tests: Mapping[Name, Callable[[int], Estimate | None]], looks: Sequence[Look], margin: float | None
) -> dict[Name, Decision]:
    """Each comparison's last decision. Its test gives the estimate on its first so many seeds, if it has them.

    A comparison that is decided keeps that verdict, and is not tested on later seeds.
    """
    decisions: dict[Name, Decision] = {}
    unsettled = dict.fromkeys(tests)
    for look in looks:
        fresh = []
        for name, test in tests.items():
            closed = name in decisions and (decisions[name].decided or decisions[name].futile)
            if not closed and (found := test(look.seeds)) is not None:
                decisions[name] = Decision(found, look, len(unsettled), margin)
                fresh.append(name)
        _step_down(decisions, unsettled)
        for name in fresh:
            if look.first and not decisions[name].decided and decisions[name].is_futile():
                decisions[name] = replace(decisions[name], futile=True)
    return decisions


def _step_down(decisions: dict[Name, Decision], unsettled: dict[Name, None]) -> None:
    """Pass the share of each settled comparison on to the others, until that settles no more."""
    while unsettled:
        sharing = len(unsettled)
        for name in [name for name in unsettled if name in decisions]:
            now = (
                decisions[name]
                if decisions[name].sharing == sharing
                else replace(decisions[name], sharing=sharing)
            )
            # On the same seeds, a higher level can only add to what is shown.
            if (now.different, now.within) != (
                decisions[name].different,
                decisions[name].within,
            ) or not now.decided:
                decisions[name] = now
            if now.settled:
                del unsettled[name]
        if len(unsettled) == sharing:
            return


def rarest_failure(seeds: int) -> float:
    """The rate of failures that this many clean runs rule out, with 95% confidence."""
    return 1 - LEVEL ** (1 / seeds)
