"""The test for cross-validation, whose runs share training examples (Nadeau and Bengio 2003).

With J runs on k folds, whose differences have the variance s², the mean difference has the variance

    s² (1 / J + 1 / (k - 1))

where independent runs would have only the first term. More seeds shrink that term, and never the second.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtrit

from analysis.stats.significance import LEVEL, Estimate, ExampleNoise
from harness.metrics import Array

ENDLESS = 10_000
"""A number of seeds that stands for no limit."""


@dataclass(frozen=True)
class FoldEstimate(Estimate):
    """An estimate over folds, whose `seed_variance` and `example_variance` both come from the spread between runs.

    `example_freedom` holds that spread's degrees of freedom.
    """

    @cached_property
    def freedom(self) -> Array:
        spread = self.seed_variance + self.example_variance
        uncertainty = spread**2 / self.example_freedom
        uncertainty = uncertainty + sum(noise.variance**2 / noise.freedom for noise in self.other_noise)
        if not uncertainty:
            return self.example_freedom
        return self.error**4 / uncertainty

    def critical(self, level: float) -> Array:
        return -stdtrit(self.freedom, level / 2)

    def with_seeds(self, seeds: int) -> Estimate:
        freedom = (self.example_freedom + 1) * seeds / self.seeds - 1
        return replace(super().with_seeds(seeds), example_freedom=freedom)

    def with_endless_seeds(self) -> Estimate:
        return self.with_seeds(ENDLESS)


def with_overlap(independent: Estimate, runs: int, folds: int, seeds: int) -> Estimate:
    """Widen an estimate that took the runs as independent, to allow for the overlap of the folds' training sets.

    `runs`, `folds` and `seeds` are how many runs each arm has, and how many folds and seeds those runs come from.
    """
    variance = independent.error**2
    overlap = variance * runs / (folds - 1)
    return FoldEstimate(
        independent.difference,
        variance,
        overlap,
        independent.freedom,
        seeds,
        is_on_ranks=independent.is_on_ranks,
    )


def corrected_test(
    differences: Array,
    seeds: Sequence[int],
    folds: Sequence[int],
    count: int,
    noise: ExampleNoise | None = None,
) -> Estimate:
    """The corrected test of a mean difference over folds.

    Args:
        differences: The difference in each run. There are at least two.
        seeds: Each run's seed.
        folds: Each run's fold.
        count: How many folds the data is split into.
        noise: What one fold's examples add to one run's difference, where the runs gave their predictions.

    Example:
        >>> test = corrected_test(np.array([0.01, 0.03, 0.02, 0.0, 0.04]), [0] * 5, range(5), 5)
        >>> round(float(test.radius()), 4)
        0.0294
    """
    seed_count = len(set(seeds))
    candidates = [with_overlap(_independent(differences, noise), len(differences), count, seed_count)]
    if _differ_by(folds, differences):
        # The seeds share one split, so they repeat each other's evidence. Only the folds count as runs.
        means = _means_by(folds, differences)
        shared = with_overlap(_independent(means, noise), len(means), count, seed_count)
        candidates.append(Estimate.from_examples(0, shared.error**2, shared.freedom, seed_count))
    if _differ_by(seeds, differences, LEVEL / 5):
        # A seed's luck reaches all its folds.
        candidates.append(_independent(_means_by(seeds, differences), None))
    widest = max(candidates, key=lambda candidate: float(candidate.radius()))
    return replace(widest, difference=differences.mean())


def _independent(differences: Array, noise: ExampleNoise | None) -> Estimate:
    """The t test of independent runs' differences.

    `noise` is what one fold's examples add to a run's difference, if that is known. It is a lower bound on the runs'
    variance, and adds degrees of freedom, since it is measured on many examples.
    """
    runs, spread = len(differences), float(differences.var(ddof=1))
    freedom = runs - 1.0
    if noise is not None and noise.persistent > 0:
        known = float(noise.persistent)
        excess = max(spread - known, 0)
        spread = known + excess
        # The runs' own luck shows only in their spread, and so keeps that spread's few degrees of freedom.
        share = excess / spread
        freedom = 1 / (share / freedom + (1 - share) / max(noise.examples - 1, freedom))
    return Estimate.from_seeds(differences.mean(), spread / runs, runs, freedom / (runs - 1))


def _means_by(groups: Sequence[int], values: Array) -> Array:
    _, codes = np.unique(groups, return_inverse=True)
    return np.bincount(codes, weights=values) / np.bincount(codes)


def _differ_by(groups: Sequence[int], values: Array, level: float = LEVEL) -> bool:
    """Whether the groups' means differ by more than chance, in a one-way analysis of variance."""
    means = _means_by(groups, values)
    freedom_between, freedom_within = len(means) - 1, len(values) - len(means)
    if not freedom_between or not freedom_within:
        return False
    fitted = means[np.unique(groups, return_inverse=True)[1]]
    between = ((fitted - values.mean()) ** 2).sum() / freedom_between
    within = ((values - fitted) ** 2).sum() / freedom_within
    if not within:
        return bool(between)
    return bool(fdtrc(freedom_between, freedom_within, between / within) < level)
