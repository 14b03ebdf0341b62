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
    examples: int


def example_noise(differences: Array) -> ExampleNoise:
    """Split the noise in differences of shape (..., seeds, examples) into r and e. A seed's shift changes neither."""
    seeds, examples = differences.shape[-2:]
    centred = differences - differences.mean(-1, keepdims=True)
    means = centred.mean(-2)
    freedom = max(examples - 1, 1)
    squares = ((centred - means[..., None, :]) ** 2).sum((-2, -1))
    residual = squares / ((seeds - 1) * freedom) / (seeds * examples)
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
    """The share of any level that this estimate may spend. Under 1 if other estimates may take its place later."""

    @classmethod
    def from_seeds(cls, difference: float, variance: float, seeds: int, groups: float = 1.0) -> Self:
        """An estimate whose variance all comes from the seeds, and none from the choice of examples."""
        return cls(np.asarray(difference), np.asarray(variance), np.zeros(()), np.ones(()), seeds, groups)

    @property
    def _seed_freedom(self) -> float:
        return self.groups * (self.seeds - 1)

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
        exponent = min((self.seeds - 1) / 2, max(1, (self.seeds + 4) / 12), 2)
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
        return replace(self, seeds=seeds, seed_variance=self.seed_variance * self.seeds / seeds)

    def with_endless_seeds(self) -> "Estimate":
        """The estimate with only the variance that no number of seeds would remove."""
        return replace(self, seed_variance=np.zeros(()))

    def with_seed_noise_only(self) -> "Estimate":
        """The estimate with only the variance that more seeds would remove."""
        return replace(self, example_variance=np.zeros(()), other_noise=(), level_share=1.0)


def _ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, where a `bottom` of 0 comes with a `top` of 0 and gives 1."""
    return (top + (bottom == 0)) / (bottom + (bottom == 0))


def estimate(by_seed: Array, tasks: Iterable[tuple[float, ExampleNoise]] = ()) -> Estimate:
    """The paired test of a mean difference.

    Args:
        by_seed: The differences, of shape (..., seeds).
        tasks: Each task's weight in the differences, and the noise of the task's examples. With no tasks, this is
            the paired t test over seeds.
    """
    seeds = by_seed.shape[-1]
    residual = persistent = uncertainty = np.zeros(by_seed.shape[:-1])
    for weight, noise in tasks:
        residual = residual + weight**2 * noise.residual
        persistent = persistent + weight**2 * noise.persistent
        uncertainty = uncertainty + (weight**2 * noise.persistent) ** 2 / max(noise.examples - 1, 1)
    seed_variance = np.maximum(by_seed.var(-1, ddof=1) / seeds, residual)
    return Estimate(by_seed.mean(-1), seed_variance, persistent, _ratio(persistent**2, uncertainty), seeds)


def welch(samples: Sequence[tuple[float, Array]]) -> Estimate:
    """Welch's test of a weighted sum of the means of independent samples, each a (weight, two or more values)."""
    parts = np.array([weight**2 * values.var(ddof=1) / len(values) for weight, values in samples])
    counts = np.array([len(values) for _, values in samples])
    fewest = int(counts.min())
    freedom = fewest - 1
    if (parts**2).any():
        freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum()
    mean = math.fsum(weight * values.mean() for weight, values in samples)
    return Estimate.from_seeds(mean, parts.sum(), fewest, freedom / (fewest - 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p values after Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
