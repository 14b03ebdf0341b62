"""Estimators: how an arm's runs become one score, and how a difference between scores is tested."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.special import bdtr, ndtri

from analysis.stats.folds import corrected_test, with_overlap
from analysis.stats.resolution import ROUNDING_VARIANCE, resolution
from analysis.stats.significance import Estimate, ExampleNoise, estimate, independent_sum, total_noise, welch
from harness.metrics import Array


@dataclass(frozen=True)
class ArmSample:
    """One arm's part in a contrast."""

    weight: float
    """The arm's weight in the contrast, such as 1 for an arm and -1 for its reference."""
    values: Array
    """The metric's value in each run. Where failures are ranked, a failed run has the worst value, an infinity."""
    folds: Sequence[int] = ()
    """Each run's fold, in the order of `values`. Empty without cross-validation."""
    seeds: Sequence[int] = ()
    """Each run's seed, in the order of `values`. Needed only with cross-validation."""


@dataclass(frozen=True)
class ContrastSample:
    """The numbers that a contrast is estimated from."""

    arms: Sequence[ArmSample]
    is_paired: bool
    """Whether all arms hold the same repeats in the same order. Otherwise the runs are independent."""
    example_noise: Sequence[tuple[float, ExampleNoise]] = ()
    """Each task's weight in the metric, and the noise that the task's examples add to the mean difference.
    Empty where that noise is unknown. With folds, the noise that one fold's examples add to one run's difference."""
    fold_count: int = 0
    """How many folds the data is split into. 0 without cross-validation."""

    @cached_property
    def step(self) -> float:
        """The smallest amount by which the metric can change, such as 0.01 for an accuracy on 100 examples.

        0 if the values show no such step, if the examples' noise is known, or if all paired differences are 0.
        """
        values = np.concatenate([arm.values for arm in self.arms])
        if self.example_noise or (
            self.is_paired and np.isfinite(values).all() and not any(self.paired_differences())
        ):
            return 0.0
        return resolution(values[np.isfinite(values)])

    @property
    def least_variance(self) -> float:
        """The least that one run's variance can be: that of rounding to the metric's step."""
        return self.step**2 * ROUNDING_VARIANCE

    @property
    def least_paired_variance(self) -> float:
        """The least that the variance of one repeat's difference can be."""
        return self.least_variance * sum(arm.weight**2 for arm in self.arms)

    def paired_differences(self) -> list[float]:
        """The weighted sum of the arms' values in each repeat. Only for a paired sample."""
        weighted = [(arm.weight * arm.values).tolist() for arm in self.arms]
        return [math.fsum(terms) for terms in zip(*weighted, strict=True)]


class Estimator(ABC):
    """A way to score arms and to test contrasts. A subclass must define `name`, `score` and `test`.

    Example:
        The median, with a bootstrap that resamples each arm by itself:

        >>> class Resampled(Estimator):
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
        >>> float(Resampled().test(ContrastSample(arms, is_paired=False)).difference)
        3.0
    """

    name: str
    """What captions call an arm's score, such as "mean"."""
    unpaired_test = "an unpaired test"
    """What notes call the test of runs that are not paired."""
    allows_for_folds = False
    """Whether `test` is valid for folds, whose training sets overlap. If not, a study with folds gets no test."""
    ranks_failures = False
    """Whether a failed run counts as the worst run, or is left out. If it counts, `score` gets it as an infinity."""

    @abstractmethod
    def score(self, values: Collection[float]) -> float:
        """The score that tables show for an arm, and by which arms are ranked.

        Args:
            values: The metric's value in each of the arm's runs. There is at least one.
        """

    def difference(self, sample: ContrastSample) -> float:
        """A contrast's value: by default the weighted sum of the arms' scores. Every arm has at least one run."""
        return math.fsum(arm.weight * self.score(arm.values) for arm in sample.arms)

    def is_bounded(self, values: Array) -> bool:
        """Whether an arm's failures are few enough for `test`. If not, the arms are compared by ranks alone."""
        return bool(np.isfinite(values).all())

    @abstractmethod
    def test(self, sample: ContrastSample) -> Estimate:
        """Estimate how uncertain a contrast's value is.

        Args:
            sample: Each arm's weight and values. Every arm has at least two runs.

        Returns:
            The value with its variance. Intervals, verdicts and forecasts of the seeds needed all follow from this.
        """


def are_two_equal(differences: Sequence[float]) -> bool:
    """Whether there are just two differences, and both are the same but for the last bits."""
    return len(differences) == 2 and math.isclose(*differences, rel_tol=2e-9)


class Mean(Estimator):
    """The mean. Paired runs get the test over seeds and examples, and unpaired runs get Welch's test."""

    name = "mean"
    unpaired_test = "Welch's test"
    allows_for_folds = True

    def score(self, values: Collection[float]) -> float:
        return fmean(values)

    def difference(self, sample: ContrastSample) -> float:
        if sample.is_paired:
            # Subtracting first loses no digits where the arms are close.
            return fmean(sample.paired_differences())
        return math.fsum(arm.weight * arm.values.mean() for arm in sample.arms)

    def test(self, sample: ContrastSample) -> Estimate:
        if not sample.is_paired:
            arms = [(arm.weight, arm.values) for arm in sample.arms]
            return _with_shared_noise(welch(arms, sample.least_variance), sample)
        differences = np.array(sample.paired_differences())
        if not sample.fold_count:
            # Two equal differences get no verdict, so their spread is reported as it is.
            least = 0.0 if are_two_equal(differences.tolist()) else sample.least_paired_variance
            test = estimate(differences, sample.example_noise, least)
            least_weight = min(abs(arm.weight) for arm in sample.arms)
            return replace(test, run_step=least_weight * sample.step / len(differences))
        noise = total_noise(sample.example_noise)
        if not sample.example_noise:
            # The metric's step is then all that is known of the least spread, and it adds no freedom.
            noise = ExampleNoise(np.zeros(()), np.asarray(sample.least_paired_variance), examples=0)
        first = sample.arms[0]
        return corrected_test(differences, first.seeds, first.folds, sample.fold_count, noise)


class Median(Estimator):
    """The median, with a standard error from each arm's order statistics (Price and Bonett 2002)."""

    name = "median"
    allows_for_folds = ranks_failures = True

    def score(self, values: Collection[float]) -> float:
        return float(np.median(list(values)))

    def difference(self, sample: ContrastSample) -> float:
        return _sum_of_scores(self, sample)

    @staticmethod
    def _depth(runs: int) -> int:
        """How many runs lie outside the order statistics that give the error, on each side."""
        return max(round((runs + 1) / 2 - math.sqrt(runs)), 1) - 1

    def is_bounded(self, values: Array) -> bool:
        return int(np.isinf(values).sum()) <= self._depth(len(values))

    def test(self, sample: ContrastSample) -> Estimate:
        # A median stays on the metric's steps, however many runs there are.
        least, variances = sample.least_variance, []
        for arm in sample.arms:
            runs, ordered = len(arm.values), np.sort(arm.values)
            depth = self._depth(runs)
            deviations = -2 * ndtri(bdtr(depth, runs, 0.5))
            variance = ((ordered[-1 - depth] - ordered[depth]) / deviations) ** 2
            variances.append(arm.weight**2 * max(variance, 3 * least))
        counts = [len(arm.values) for arm in sample.arms]
        freedoms = [count - 1 for count in counts]
        test = independent_sum(self.difference(sample), variances, freedoms, min(counts))
        return _with_shared_noise(test, sample)


class InterquartileMean(Estimator):
    """The mean of the middle half of the runs (Agarwal et al. 2021), with Yuen's (1974) test."""

    name = "IQM"
    allows_for_folds = ranks_failures = True

    def score(self, values: Collection[float]) -> float:
        cut = len(values) // 4
        return fmean(sorted(values)[cut : len(values) - cut])

    def difference(self, sample: ContrastSample) -> float:
        return _sum_of_scores(self, sample)

    def is_bounded(self, values: Array) -> bool:
        return int(np.isinf(values).sum()) <= len(values) // 4

    def test(self, sample: ContrastSample) -> Estimate:
        weighted = [arm.weight * _winsorized(arm.values) for arm in sample.arms]
        least = sample.least_variance
        floors = [arm.weight**2 * least for arm in sample.arms]
        if sample.is_paired:
            weighted, floors = [np.sum(weighted, axis=0)], [sum(floors)]
        variances, freedoms = [], []
        for values, floor in zip(weighted, floors, strict=True):
            runs = len(values)
            kept = runs - 2 * (runs // 4)
            variances.append(max(values.var(ddof=1), floor) * (runs - 1) / (kept * (kept - 1)))
            freedoms.append(kept - 1)
        test = independent_sum(self.difference(sample), variances, freedoms, min(map(len, weighted)))
        return _with_shared_noise(test, sample)


def _winsorized(values: Array) -> Array:
    """The values, with the lowest and the highest quarter moved to the nearest value of the middle half."""
    ordered, cut = np.sort(values), len(values) // 4
    return np.clip(values, ordered[cut], ordered[-1 - cut])


def _sum_of_scores(estimator: Estimator, sample: ContrastSample) -> float:
    """A contrast's value, which is infinite if failures make up one side's score, and NaN if they make up both."""
    return sum(arm.weight * estimator.score(arm.values.tolist()) for arm in sample.arms)


def _with_shared_noise(test: Estimate, sample: ContrastSample) -> Estimate:
    """Add to a test the noise that all runs share, and that the spread between the runs therefore cannot show.

    With folds, that noise comes from the overlap of the training sets. Otherwise it comes from the scored examples.
    """
    if sample.fold_count:
        smallest = min(sample.arms, key=lambda arm: len(arm.values))
        seeds = len(set(smallest.seeds))
        test = with_overlap(test, len(smallest.values), sample.fold_count, seeds)
        # Seeds may share one split and repeat each other, so they add no degrees of freedom.
        freedom = np.clip(sample.fold_count - 1, test.example_freedom / seeds, test.example_freedom)
        return replace(test, example_freedom=freedom)
    if not sample.example_noise:
        return test
    noise = total_noise(sample.example_noise)
    return replace(
        test,
        seed_variance=np.maximum(test.seed_variance, noise.residual),
        example_variance=noise.persistent,
        example_freedom=np.asarray(noise.examples - 1),
    )


MEAN = Mean()
ESTIMATORS = {"mean": MEAN, "median": Median(), "iqm": InterquartileMean()}
"""The estimator for each value of `aggregate`."""
