"""A paired test with crossed random effects: both seeds and examples are samples.

With D[s, i] the difference between two arms for seed s on example i,

    a = var(seed means) / S      r = residual mean square / (S n)      e = max(0, var(example means) / n - r)

and the mean difference has variance max(a, r) + e. The degrees of freedom are Satterthwaite's from twenty
seeds on, and fewer below that. Everything broadcasts over leading axes, so the simulation runs this code.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from harness.metrics import Array

LEVEL = 0.05
MANY_SEEDS = 40
"""More seeds than this do not agree by luck, so Student's tail needs no correction."""


@dataclass(frozen=True)
class ExampleNoise:
    """What the choice of examples adds to the variance of one task's difference."""

    residual: Array
    """The part that differs from seed to seed: r in the module's docstring."""
    persistent: Array
    """The part that all seeds share, and that more seeds cannot shrink: e in the module's docstring."""
    examples: Array | float
    """How many independent examples, or clusters of examples, the noise was measured on."""


def example_noise(differences: Array) -> ExampleNoise:
    """Split the noise in differences of shape (..., seeds, examples) into r and e. A seed's shift changes neither.

    With one seed, all the noise counts as e.
    """
    seeds, examples = differences.shape[-2:]
    centred = differences - differences.mean(-1, keepdims=True)
    means = centred.mean(-2)
    freedom = max(examples - 1, 1)
    squares = ((centred - means[..., None, :]) ** 2).sum((-2, -1))
    residual = squares / (max(seeds - 1, 1) * freedom) / (seeds * examples)
    persistent = np.maximum(0, (means**2).sum(-1) / freedom / examples - residual)
    return ExampleNoise(residual, persistent, examples)


@dataclass(frozen=True)
class Noise:
    """A source of variance beside the seeds and the examples. More seeds do not shrink it."""

    name: str
    variance: float
    freedom: float
    """The degrees of freedom of `variance`."""


@dataclass(frozen=True)
class Check:
    """A second test that a verdict must also pass, which removes an advantage that one side may have had.

    For example, the second test ranks lost runs last, where the first test left them out.
    """

    estimate: "Estimate"
    sign: int
    """The sign of the differences that are in doubt. Such a difference counts only if `estimate` shows it too."""
    reason: str
    """Why there is no verdict if only the first test decides."""
    covers_margin: bool = True
    """Whether a difference within the margin is in doubt too."""


@dataclass(frozen=True)
class Estimate:
    """An estimated difference, with the variance that more seeds would shrink and the variance that would stay."""

    difference: Array
    seed_variance: Array
    example_variance: Array
    example_freedom: Array
    """The degrees of freedom of `example_variance`."""
    seeds: int
    groups: float = 1.0
    """The seeds' degrees of freedom, as a multiple of `seeds - 1`: 1 for a paired test, and more for Welch's."""
    other_noise: tuple[Noise, ...] = ()
    """Further sources of variance, independent of the seeds, the examples and each other."""
    level_share: float = 1.0
    """The factor by which this estimate's significance level is cut. Under 1 if it may be retested on more points."""
    checks: tuple[Check, ...] = ()
    is_on_ranks: bool = False
    """Whether the difference is one of ranks, which has a sign but no size in the metric's units."""
    example_step: float = 0.0
    """How far one example moves the difference, where each example is simply right or wrong. Otherwise 0."""
    run_step: float = 0.0
    """How far the difference moves if one run's metric moves by its least step. 0 if the metric has no such step."""

    @classmethod
    def from_examples(
        cls, difference: float, variance: Array | float, freedom: Array | float, seeds: int = 1
    ) -> Self:
        """An estimate whose variance all comes from the choice of examples, and none from the seeds."""
        return cls(np.asarray(difference), np.zeros(()), np.asarray(variance), np.asarray(freedom), seeds)

    @classmethod
    def from_seeds(cls, difference: float, variance: float, seeds: int, groups: float = 1.0) -> Self:
        """An estimate whose variance all comes from the seeds, and none from the choice of examples."""
        return cls(np.asarray(difference), np.asarray(variance), np.zeros(()), np.ones(()), seeds, groups)

    @property
    def _seed_freedom(self) -> float:
        return self.groups * max(self.seeds - 1, 1)

    @cached_property
    def lasting_variance(self) -> Array:
        """The variance that no number of seeds would remove."""
        return self.example_variance + sum(noise.variance for noise in self.other_noise)

    @cached_property
    def _lasting_freedom(self) -> Array:
        """The degrees of freedom of `lasting_variance`, by Satterthwaite's formula."""
        if not self.other_noise:
            return self.example_freedom
        uncertainty = self.example_variance**2 / self.example_freedom
        uncertainty = uncertainty + sum(noise.variance**2 / noise.freedom for noise in self.other_noise)
        return _ratio(self.lasting_variance**2, uncertainty)

    @cached_property
    def error(self) -> Array:
        """The standard error of the difference."""
        return np.sqrt(self.seed_variance + self.lasting_variance)

    @cached_property
    def _seed_share(self) -> Array:
        return _ratio(self.seed_variance, self.seed_variance + self.lasting_variance)

    @cached_property
    def freedom(self) -> Array:
        """The degrees of freedom of `error`."""
        share = self._seed_share
        # Satterthwaite squares the share. But a few seeds often agree by luck, which would shrink the
        # variance and raise the freedom at once: up to 13% false positives at two seeds.
        exponent = min(max(self.seeds - 1, 1) / 2, max(1, (self.seeds + 4) / 12), 2)
        return 1 / (share**exponent / self._seed_freedom + (1 - share) ** 2 / self._lasting_freedom)

    def _banerjee(self, level: float) -> Array:
        """A critical value that keeps to the level whatever the true variances are (Banerjee 1961)."""
        seeds, examples = (
            stdtrit(freedom, level / 2) ** 2 for freedom in (self._seed_freedom, self._lasting_freedom)
        )
        return np.sqrt(self._seed_share * seeds + (1 - self._seed_share) * examples)

    @cached_property
    def _slack(self) -> Array:
        """How far Banerjee's critical value lies above Student's at 5%."""
        return np.maximum(self._banerjee(LEVEL) + stdtrit(self.freedom, LEVEL / 2), 0)

    def critical(self, level: float) -> Array:
        """How many standard errors make a difference significant at a two-sided level.

        Student's t is right at 5%, but its tail is too light for the levels that corrections ask for, when a few
        seeds agree by luck. So past 5% the value grows at least as fast as Banerjee's.
        """
        student = -stdtrit(self.freedom, level / 2)
        if level >= LEVEL or self.seeds > MANY_SEEDS:
            return student
        return np.maximum(student, self._banerjee(level) - self._slack)

    def radius(self, level: float = LEVEL) -> Array:
        """Half the width of the interval at this level."""
        return self.critical(level * self.level_share) * self.error

    @property
    def p_value(self) -> float:
        """The two-sided level at which the difference is just significant. Only for a single estimate."""
        return min(self._p_value_at_whole_level() / self.level_share, 1.0)

    def _p_value_at_whole_level(self) -> float:
        size = abs(float(self.difference))
        ratio = math.inf if size else 0.0
        if self.error > 0:
            ratio = size / float(self.error)
        student = float(2 * stdtr(self.freedom, -ratio))
        if not 0 < student < LEVEL or self.critical(student) <= ratio * (1 + 1e-9):
            return student
        log_level = brentq(
            lambda log: self.critical(math.exp(log)) - ratio, math.log(student), math.log(LEVEL)
        )
        return math.exp(log_level)

    def with_seeds(self, seeds: int) -> "Estimate":
        """The estimate that this many seeds would give, if the difference and the noise stayed the same."""
        checks = tuple(
            replace(
                check, estimate=check.estimate.with_seeds(round(check.estimate.seeds * seeds / self.seeds))
            )
            for check in self.checks
        )
        seed_variance, run_step = self.seed_variance * self.seeds / seeds, self.run_step * self.seeds / seeds
        return replace(self, seeds=seeds, seed_variance=seed_variance, run_step=run_step, checks=checks)

    def with_endless_seeds(self) -> "Estimate":
        """The estimate with only the variance that no number of seeds would remove."""
        checks = tuple(replace(check, estimate=check.estimate.with_endless_seeds()) for check in self.checks)
        return replace(self, seed_variance=np.zeros(()), run_step=0.0, checks=checks)

    def with_examples(self, factor: float) -> "Estimate":
        """The estimate that `factor` times as many examples would give, if the difference and noise stayed the same."""
        return replace(
            self,
            example_variance=self.example_variance / factor,
            example_freedom=(self.example_freedom + 1) * factor - 1,
            example_step=self.example_step / factor,
        )

    def if_as_large_as(self, size: float) -> "Estimate":
        """The estimate with its examples' variance raised to the least that a true difference of `size` would have.

        Arms that differ by that much disagree on some examples, however few the sample happens to hold.
        """
        least = size * self.example_step
        if least <= 0:
            return self
        return replace(self, example_variance=np.maximum(self.example_variance, least))

    def with_seed_noise_only(self) -> "Estimate":
        """The estimate with only the variance that more seeds would remove."""
        return replace(self, example_variance=np.zeros(()), other_noise=(), level_share=1.0)


def _ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, with 0 / 0 as 1. `top` must be 0 wherever `bottom` is."""
    return (top + (bottom == 0)) / (bottom + (bottom == 0))


def total_noise(tasks: Iterable[tuple[float, ExampleNoise]]) -> ExampleNoise:
    """The noise of a weighted sum of tasks, each given as its weight and its examples' noise."""
    residual = persistent = uncertainty = np.zeros(())
    for weight, noise in tasks:
        residual = residual + weight**2 * noise.residual
        persistent = persistent + weight**2 * noise.persistent
        uncertainty = uncertainty + (weight**2 * noise.persistent) ** 2 / np.maximum(noise.examples - 1, 1)
    return ExampleNoise(residual, persistent, _ratio(persistent**2, uncertainty) + 1)


def estimate(
    by_seed: Array, tasks: Iterable[tuple[float, ExampleNoise]] = (), least: float = 0.0
) -> Estimate:
    """The paired test of a mean difference.

    Args:
        by_seed: The differences, of shape (..., seeds).
        tasks: Each task's weight in the differences, and the noise of the task's examples. With no tasks, this is
            the paired t test over seeds.
        least: The least that the variance of one seed's difference can be.
    """
    seeds, noise = by_seed.shape[-1], total_noise(tasks)
    seed_variance = np.maximum(np.maximum(by_seed.var(-1, ddof=1), least) / seeds, noise.residual)
    return Estimate(by_seed.mean(-1), seed_variance, noise.persistent, np.asarray(noise.examples - 1), seeds)


def welch(samples: Sequence[tuple[float, Array]], least: float = 0.0) -> Estimate:
    """Welch's test of a weighted sum of the means of independent samples.

    Args:
        samples: Each sample's weight and values. A sample of one value counts as fixed, and some sample has more.
        least: The least that the variance of one value can be.
    """
    varying = [(weight, values) for weight, values in samples if len(values) > 1]
    parts = [weight**2 * max(values.var(ddof=1), least) / len(values) for weight, values in varying]
    counts = [len(values) for _, values in varying]
    mean = math.fsum(weight * values.mean() for weight, values in samples)
    return independent_sum(mean, parts, [count - 1 for count in counts], min(counts))


def independent_sum(
    value: float, variances: Sequence[float], freedoms: Sequence[int], seeds: int
) -> Estimate:
    """The estimate of a sum of independent parts, given each part's variance and degrees of freedom."""
    parts, freedom = np.array(variances), float(min(freedoms))
    if (parts**2).any():
        freedom = parts.sum() ** 2 / (parts**2 / freedoms).sum()
    return Estimate.from_seeds(value, parts.sum(), seeds, freedom / (seeds - 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p values after Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
