"""A paired test with crossed random effects: both seeds and examples are samples.

With D[s, i] the difference between two arms for seed s on example i,

    a = var(seed means) / S      r = residual mean square / (S n)      e = max(0, var(example means) / n - r)

and the mean difference has variance max(a, r) + e. The degrees of freedom are Satterthwaite's from five
seeds on, and fewer below that. Everything broadcasts over leading axes, so the simulation runs this code.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from harness.metrics import Array

LEVEL = 0.05
MOST_SEEDS = 100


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

    @property
    def error(self) -> Array:
        return np.sqrt(self.seed_variance + self.example_variance)

    @property
    def freedom(self) -> Array:
        share = _ratio(self.seed_variance, self.seed_variance + self.example_variance, 1)
        # Satterthwaite squares the share. But a few seeds often agree by luck, which would shrink the
        # variance and raise the freedom at once: up to 13% false positives at two seeds.
        exponent = min(2, (self.seeds - 1) / 2)
        return 1 / (share**exponent / (self.seeds - 1) + (1 - share) ** 2 / self.example_freedom)

    @property
    def margin(self) -> Array:
        """Half the width of the 95% interval."""
        return stdtrit(self.freedom, 1 - LEVEL / 2) * self.error

    @property
    def p_value(self) -> Array:
        size = np.abs(self.difference)
        return 2 * stdtr(self.freedom, -_ratio(size, self.error, np.where(size > 0, np.inf, 0)))


def _ratio(top: Array, bottom: Array, otherwise: Array | float) -> Array:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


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
    return Estimate(by_seed.mean(-1), seed_variance, persistent, _ratio(persistent**2, uncertainty, 1), seeds)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def seeds_to_decide(found: Estimate, level: float) -> float:
    """How many seeds in all would make this difference significant, if it and the noise stayed as they are.

    Infinite if the examples alone are too noisy for it; `MOST_SEEDS + 1` if it takes more than that many.
    """
    if replace(found, seed_variance=np.zeros(())).p_value >= level:
        return np.inf
    for seeds in range(found.seeds + 1, MOST_SEEDS + 1):
        more = replace(found, seeds=seeds, seed_variance=found.seed_variance * found.seeds / seeds)
        if more.p_value < level:
            return seeds
    return MOST_SEEDS + 1
