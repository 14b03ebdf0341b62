"""Estimators: how an arm's runs become one score, and how a difference between scores is tested."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from analysis.stats.significance import Estimate, ExampleNoise, estimate, welch
from harness.metrics import Array


@dataclass(frozen=True)
class ArmSample:
    """One arm's part in a contrast."""

    weight: float
    """The arm's weight in the contrast, such as 1 for an arm and -1 for its reference."""
    values: Array
    """The metric's value in each run."""
    folds: Sequence[int] = ()
    """Each run's fold, in the order of `values`. Empty without cross-validation."""


@dataclass(frozen=True)
class ContrastSample:
    """The numbers that a contrast is estimated from."""

    arms: Sequence[ArmSample]
    is_paired: bool
    """Whether all arms hold the same repeats in the same order. Otherwise the runs are independent."""
    example_noise: Sequence[tuple[float, ExampleNoise]] = ()
    """Each task's weight in the metric, and the noise that the task's examples add to the mean difference.
    Empty where that noise is unknown."""

    def paired_differences(self) -> list[float]:
        """The weighted sum of the arms' values in each repeat. Only for a paired sample."""
        weighted = [(arm.weight * arm.values).tolist() for arm in self.arms]
        return [math.fsum(terms) for terms in zip(*weighted, strict=True)]


class Estimator(ABC):
    """A way to score arms and to test contrasts. A subclass must define `name`, `score` and `test`.

    Example:
        The median, with a bootstrap that resamples each arm by itself:

        >>> class Median(Estimator):
        ...     name = "median"
        ...
        ...     def score(self, values):
        ...         return float(np.median(list(values)))
        ...
        ...     def test(self, sample):
        ...         rng, draws = np.random.default_rng(0), np.zeros(1000)
        ...         for arm in sample.arms:
        ...             draws += arm.weight * np.median(rng.choice(arm.values, (1000, len(arm.values))), axis=1)
        ...         runs = min(len(arm.values) for arm in sample.arms)
        ...         return Estimate.from_seeds(self.difference(sample), draws.var(), runs)
        >>> arms = [ArmSample(1, np.array([4.0, 5.0, 90.0])), ArmSample(-1, np.array([1.0, 2.0, 3.0]))]
        >>> float(Median().test(ContrastSample(arms, is_paired=False)).difference)
        3.0
    """

    name: str
    """What captions call an arm's score, such as "mean"."""
    allows_for_folds = False
    """Whether `test` is valid for folds, whose training sets overlap. If not, a study with folds gets no test."""

    @abstractmethod
    def score(self, values: Collection[float]) -> float:
        """The score that tables show for an arm, and by which arms are ranked.

        Args:
            values: The metric's value in each of the arm's runs. There is at least one.
        """

    def difference(self, sample: ContrastSample) -> float:
        """A contrast's value: by default the weighted sum of the arms' scores. Every arm has at least one run."""
        return math.fsum(arm.weight * self.score(arm.values) for arm in sample.arms)

    @abstractmethod
    def test(self, sample: ContrastSample) -> Estimate:
        """Estimate how uncertain a contrast's value is.

        Args:
            sample: Each arm's weight and values. Every arm has at least two runs.

        Returns:
            The value with its variance. Intervals, verdicts and forecasts of the seeds needed all follow from this.
        """


class Mean(Estimator):
    """The mean. Paired runs get the test over seeds and examples, and unpaired runs get Welch's test."""

    name = "mean"

    def score(self, values: Collection[float]) -> float:
        return fmean(values)

    def difference(self, sample: ContrastSample) -> float:
        if sample.is_paired:
            # Subtracting first loses no digits where the arms are close.
            return fmean(sample.paired_differences())
        return math.fsum(arm.weight * arm.values.mean() for arm in sample.arms)

    def test(self, sample: ContrastSample) -> Estimate:
        if sample.is_paired:
            return estimate(np.array(sample.paired_differences()), sample.example_noise)
        return welch([(arm.weight, arm.values) for arm in sample.arms])


MEAN = Mean()
