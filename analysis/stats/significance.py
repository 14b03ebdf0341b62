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
"""More than these do not agree by luck, so Student's tail needs no mending."""


@dataclass(frozen=True)
class ExampleNoise:
    """What the choice of examples adds to the variance of one task's difference."""

    residual: Array
    persistent: Array
    examples: int


def example_noise(differences: Array) -> ExampleNoise:
    """Split differences of shape (..., seeds, examples) into r and e. A shift per seed changes neither."""
    seeds, examples = differences.shape[-2:]
    centred = differences - differences.mean(-1, keepdims=True)
    means = centred.mean(-2)
    freedom = max(examples - 1, 1)
    squares = ((centred - means[..., None, :]) ** 2).sum((-2, -1))
    residual = squares / ((seeds - 1) * freedom) / (seeds * examples)
    persistent = np.maximum(0, (means**2).sum(-1) / freedom / examples - residual)
    return ExampleNoise(residual, persistent, examples)


@dataclass(frozen=True)
class Estimate:
    """A mean difference, with the variance that more seeds would shrink and the variance that would stay."""

    difference: Array
    seed_variance: Array
    example_variance: Array
    example_freedom: Array
    seeds: int
    groups: float = 1.0
    """The seeds' degrees of freedom, as a multiple of `seeds - 1`. It is not 1 only for Welch's test."""

    @classmethod
    def from_seeds(cls, difference: float, variance: float, seeds: int, groups: float = 1.0) -> Self:
        """An estimate whose variance all comes from the seeds, and none from the choice of examples."""
        return cls(np.asarray(difference), np.asarray(variance), np.zeros(()), np.ones(()), seeds, groups)

    @property
    def _seed_freedom(self) -> float:
        return self.groups * (self.seeds - 1)

    @cached_property
    def error(self) -> Array:
        return np.sqrt(self.seed_variance + self.example_variance)

    @cached_property
    def _seed_share(self) -> Array:
        return _ratio(self.seed_variance, self.seed_variance + self.example_variance)

    @cached_property
    def freedom(self) -> Array:
        share = self._seed_share
        # Satterthwaite squares the share. But a few seeds often agree by luck, which would shrink the
        # variance and raise the freedom at once: up to 13% false positives at two seeds.
        exponent = min((self.seeds - 1) / 2, max(1, (self.seeds + 4) / 12), 2)
        return 1 / (share**exponent / self._seed_freedom + (1 - share) ** 2 / self.example_freedom)

    def _banerjee(self, level: float) -> Array:
        """A critical value that holds its level whatever the true variances are (Banerjee 1961)."""
        seeds, examples = (
            stdtrit(freedom, level / 2) ** 2 for freedom in (self._seed_freedom, self.example_freedom)
        )
        return np.sqrt(self._seed_share * seeds + (1 - self._seed_share) * examples)

    @cached_property
    def _slack(self) -> Array:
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
        return self.critical(level) * self.error

    @property
    def p_value(self) -> float:
        """The level at which a single estimate is just significant."""
        size = abs(float(self.difference))
        ratio = size / float(self.error) if self.error > 0 else math.inf if size else 0.0
        student = float(2 * stdtr(self.freedom, -ratio))
        if not 0 < student < LEVEL or self.critical(student) <= ratio * (1 + 1e-9):
            return student
        return math.exp(
            brentq(lambda log: self.critical(math.exp(log)) - ratio, math.log(student), math.log(LEVEL))
        )

    def with_seeds(self, seeds: int) -> "Estimate":
        """As it would be with this many seeds, if the difference and the noise stayed as they are."""
        return replace(self, seeds=seeds, seed_variance=self.seed_variance * self.seeds / seeds)


def _ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, where a `bottom` of 0 comes with a `top` of 0 and gives 1."""
    return (top + (bottom == 0)) / (bottom + (bottom == 0))


def estimate(by_seed: Array, tasks: Iterable[tuple[float, ExampleNoise]] = ()) -> Estimate:
    """Test differences of shape (..., seeds), given each task's weight in them and its example noise.

    With no tasks, this is the paired t test over seeds.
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
    """Welch's test of a weighted sum of the means of independent samples, each of two or more runs."""
    parts = np.array([weight**2 * values.var(ddof=1) / len(values) for weight, values in samples])
    counts = np.array([len(values) for _, values in samples])
    fewest = int(counts.min())
    freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum() if (parts**2).any() else fewest - 1
    mean = math.fsum(weight * values.mean() for weight, values in samples)
    return Estimate.from_seeds(mean, parts.sum(), fewest, freedom / (fewest - 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
