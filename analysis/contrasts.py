"""Measure a difference between arms, paired seed by seed and example by example."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Self

import numpy as np

from analysis.arms import Answers, ArmResults, ExampleSet
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.stats.estimators import MEAN, ArmSample, ContrastSample, Estimator
from analysis.stats.significance import Estimate, ExampleNoise, estimate, example_noise
from harness.metrics import ENTRIES, Array, metric_title, needs_positive_class

NO_PREDICTIONS = "the metric cannot be recomputed from stored predictions"
UNPAIRED = "the runs have too few seeds in common, so Welch's test is used"
RESAMPLED = "each seed was scored on examples of its own"


@dataclass(frozen=True)
class Difference:
    """A contrast's value in the measure's own units, over the seeds that all its arms have finished."""

    value: float
    by_seed: dict[int, float]
    """Empty if the runs are not paired."""
    test: Estimate | None
    """None with one seed."""
    seeds_only: str = ""
    """Why the noise of the examples is not counted, if it is not."""
    bounds: tuple[float, float] | None = None
    """The interval that a verdict rests on, where that is not the 95% one."""

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.test is None:
            return None
        return self.bounds or (self.value - float(self.test.radius()), self.value + float(self.test.radius()))


Terms = Sequence[tuple[float, ArmResults]]


@dataclass
class Contrast:
    """A weighted sum of arms, such as an arm minus its reference, or a factor's effect."""

    terms: Terms
    split: str
    estimator: Estimator = MEAN
    seeds: Collection[int] | None = None
    """The seeds to use, if not all."""
    _noise: dict[Measure, list[ExampleNoise]] = field(default_factory=dict)

    @classmethod
    def between(cls, arm: ArmResults, reference: ArmResults, split: str, estimator: Estimator = MEAN) -> Self:
        """The contrast `arm - reference`."""
        return cls([(1.0, arm), (-1.0, reference)], split, estimator)

    def on(self, seeds: Iterable[int]) -> "Contrast":
        return Contrast(self.terms, self.split, self.estimator, frozenset(seeds))

    @property
    def arms(self) -> list[ArmResults]:
        return [arm for _, arm in self.terms]

    def weights(self, measure: Measure) -> dict[Measure, float]:
        return scored_weights(self.arms[0].tasks) if measure == TOTAL else {measure: 1.0}

    def _shared(self, by_seed: Sequence[Collection[int]]) -> list[int]:
        wanted = by_seed if self.seeds is None else [*by_seed, self.seeds]
        return [seed for seed in by_seed[0] if all(seed in seeds for seeds in wanted)]

    def by_seed(self, measure: Measure) -> dict[int, float]:
        values = [arm.values(measure, self.split) for arm in self.arms]
        return {
            seed: math.fsum(
                weight * found[seed] for (weight, _), found in zip(self.terms, values, strict=True)
            )
            for seed in self._shared(values)
        }

    def _answers(self, task: str) -> list[dict[ExampleSet, list[tuple[float, Answers]]]]:
        """For each seed, the arms' weights and answers by the examples that they were scored on."""
        answers = [arm.answers(self.split, task) for arm in self.arms]
        grouped: list[dict[ExampleSet, list[tuple[float, Answers]]]] = []
        for seed in self._shared(answers):
            grouped.append(defaultdict(list))
            for (weight, _), found in zip(self.terms, answers, strict=True):
                grouped[-1][found[seed].examples].append((weight, found[seed]))
        return grouped

    def obstacle(self, measure: Measure) -> str:
        """Why the arms cannot be paired on this measure, if they cannot."""
        if not self._has(measure):
            return f"no seed has a {self.split} result for both it and its reference"
        if measure == TOTAL and not self._same_total():
            return "its total is made of other tasks, metrics or weights than its reference's"
        for part in self.weights(measure):
            if not self._same_examples(part.task):
                return f"it was scored on other {task_label(part.task)} examples than its reference"
            positives = {arm.tasks[part.task].positive for arm in self.arms if part.task in arm.tasks}
            if needs_positive_class(part.metric) and len(positives) > 1:
                return f"its {metric_title(part.metric)} is of another class than its reference's"
        return ""

    def _has(self, measure: Measure) -> bool:
        return bool(self.by_seed(measure))

    def _same_total(self) -> bool:
        first, *others = (scored_weights(arm.tasks) for arm in self.arms)
        return all(
            first.keys() == other.keys() and all(np.isclose(first[m], other[m]) for m in first)
            for other in others
        )

    def _same_examples(self, task: str) -> bool:
        """Whether every set of examples has as much weight for it as against it."""
        if grouped := self._answers(task):
            return all(
                abs(sum(weight for weight, _ in group)) < 1e-9
                for groups in grouped
                for group in groups.values()
            )
        weights: dict[str | None, float] = defaultdict(float)
        for weight, arm in self.terms:
            weights[arm.tasks[task].hashes.get(self.split) if task in arm.tasks else None] += weight
        return None in weights or all(abs(weight) < 1e-9 for weight in weights.values())

    def _seeds_only(self, measure: Measure) -> str:
        for part in self.weights(measure):
            grouped, computed = self._answers(part.task), {arm.computed(part) for arm in self.arms}
            if None in computed or len(computed) > 1 or len(grouped) != len(self.by_seed(measure)):
                return NO_PREDICTIONS
            if any(groups.keys() != grouped[0].keys() for groups in grouped):
                return RESAMPLED
        return ""

    def influences(self, part: Measure) -> list[Array]:
        """For each set of examples, their part in the contrast, by seed and example."""
        metric, factor = self.arms[0].computed(part) or (part.metric, 1.0)
        influence, grouped = ENTRIES[metric].influence, self._answers(part.task)
        return [
            factor
            * np.stack(
                [
                    sum(weight * influence(*found.inputs(metric)) for weight, found in groups[examples])
                    for groups in grouped
                ]
            )
            for examples in grouped[0]
        ]

    def _example_noise(self, measure: Measure) -> list[tuple[float, ExampleNoise]]:
        """For each set of examples, the weight of the set's task in the measure, and the noise that the set adds."""
        noise = []
        for part, weight in self.weights(measure).items():
            if part not in self._noise:
                self._noise[part] = list(map(example_noise, self.influences(part)))
            noise += [(weight, item) for item in self._noise[part]]
        return noise

    def _arm_samples(self, measure: Measure, seeds: Collection[int] | None = None) -> list[ArmSample]:
        samples = []
        for weight, arm in self.terms:
            values = arm.values(measure, self.split)
            samples.append(ArmSample(weight, np.array([values[seed] for seed in seeds or values])))
        return samples

    def difference(self, measure: Measure) -> Difference:
        by_seed, seeds_only = self.by_seed(measure), self._seeds_only(measure)
        sample = ContrastSample(self._arm_samples(measure, by_seed), is_paired=True)
        test = None
        if len(by_seed) > 1:
            if not seeds_only:
                sample = replace(sample, example_noise=self._example_noise(measure))
            test = self.estimator.test(sample)
        return Difference(self.estimator.difference(sample), by_seed, test, seeds_only)

    def identical(self, measure: Measure) -> bool:
        """Whether it is 0 on every seed and, where that is known, on every example."""
        if any(self.by_seed(measure).values()):
            return False
        parts = {} if self._seeds_only(measure) else self.weights(measure)
        return not any(found.any() for part in parts for found in self.influences(part))


class Unpaired(Contrast):
    """A contrast between runs that were not made on the same seeds."""

    def _has(self, measure: Measure) -> bool:
        return all(arm.values(measure, self.split) for arm in self.arms)

    def difference(self, measure: Measure) -> Difference:
        sample = ContrastSample(self._arm_samples(measure), is_paired=False)
        test = None
        if all(len(arm.values) > 1 for arm in sample.arms):
            test = self.estimator.test(sample)
        return Difference(self.estimator.difference(sample), {}, test, UNPAIRED)

    def identical(self, measure: Measure) -> bool:
        return False


def paired_if_possible(terms: Terms, split: str, estimator: Estimator) -> Contrast:
    """Pairing leaves out the runs that have no partner, so it must keep at least half of the smallest arm's."""
    seeds = [set(arm.runs) for _, arm in terms]
    fewest, shared = min(map(len, seeds)), len(set.intersection(*seeds))
    return (Contrast if shared >= max(min(fewest, 2), fewest / 2) else Unpaired)(terms, split, estimator)


def on_examples_alone(arm: ArmResults, reference: ArmResults | None, measure: Measure) -> Difference:
    """A fixed model's dev value, less another's if one is given. Its only noise is the choice of examples."""
    terms = Contrast.between(arm, reference, "dev") if reference else Contrast([(1.0, arm)], "dev")
    by_seed = terms.by_seed(measure)
    # A fixed model is one that does the same on a second seed.
    noise = [
        (weight, example_noise(found.repeat(2, 0)))
        for part, weight in terms.weights(measure).items()
        for found in terms.influences(part)
    ]
    return Difference(fmean(by_seed.values()), by_seed, estimate(np.repeat(list(by_seed.values()), 2), noise))
