"""Measure a difference between arms, paired repeat by repeat and example by example."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Self

import numpy as np

from analysis.arms import Answers, ArmResults, ExampleSet, seeds_of
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.stats.estimators import MEAN, ArmSample, ContrastSample, Estimator
from analysis.stats.significance import Estimate, ExampleNoise, estimate, example_noise
from harness.metrics import ENTRIES, Array, metric_title, needs_positive_class
from harness.records import Repeat

NO_PREDICTIONS = "the metric cannot be recomputed from stored predictions"
UNPAIRED = "the runs have too few seeds in common, so Welch's test is used"
RESAMPLED = "each seed was scored on examples of its own"


@dataclass(frozen=True)
class Difference:
    """A contrast's value in the measure's own units, over the repeats that all arms have finished."""

    value: float
    by_repeat: dict[Repeat, float]
    """The contrast's value in each repeat. Empty if the runs are not paired."""
    test: Estimate | None
    """The value's uncertainty. None where no valid test exists, as with a single run."""
    seeds_only: str = ""
    """Why the test leaves out the noise of the examples. Empty if that noise is counted."""
    bounds: tuple[float, float] | None = None
    """The interval that a verdict rests on, where that is not the 95% interval."""

    @property
    def seeds(self) -> int:
        """How many seeds the paired repeats come from."""
        return len(seeds_of(self.by_repeat))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval that tables show. None without a test."""
        if self.test is None:
            return None
        if self.bounds:
            return self.bounds
        radius = float(self.test.radius())
        return self.value - radius, self.value + radius


Terms = Sequence[tuple[float, ArmResults]]
"""The arms of a contrast, each after its weight."""
AnswersByExamples = dict[ExampleSet, list[tuple[float, Answers]]]
"""For one repeat, each arm's weight and answers, grouped by the examples that the arm was scored on."""


@dataclass
class Contrast:
    """A weighted sum of arms, such as an arm minus its reference, or a factor's effect."""

    terms: Terms
    split: str
    estimator: Estimator = MEAN
    seeds: Collection[int] | None = None
    """The seeds to use, each with all its folds. None uses all seeds."""
    _noise: dict[Measure, list[ExampleNoise]] = field(default_factory=dict)

    @classmethod
    def between(cls, arm: ArmResults, reference: ArmResults, split: str) -> Self:
        """The mean of `arm - reference`."""
        return cls([(1.0, arm), (-1.0, reference)], split)

    def on_seeds(self, seeds: Iterable[int]) -> "Contrast":
        """The same contrast, limited to these seeds."""
        return Contrast(self.terms, self.split, self.estimator, frozenset(seeds))

    @property
    def arms(self) -> list[ArmResults]:
        return [arm for _, arm in self.terms]

    @cached_property
    def is_blocked_by_folds(self) -> bool:
        """Whether the runs are folds, and the estimator has no test that is valid for folds."""
        if self.estimator.allows_for_folds:
            return False
        return any(repeat.fold is not None for arm in self.arms for repeat in arm.runs)

    def parts(self, measure: Measure) -> dict[Measure, float]:
        """The task metrics that make up a measure, each with its weight. Only the total has several."""
        if measure == TOTAL:
            return scored_weights(self.arms[0].tasks)
        return {measure: 1.0}

    def _shared_repeats(self, by_arm: Sequence[Collection[Repeat]]) -> list[Repeat]:
        """The repeats of the contrast's seeds that every arm has."""
        shared = [repeat for repeat in by_arm[0] if all(repeat in repeats for repeats in by_arm)]
        if self.seeds is None:
            return shared
        return [repeat for repeat in shared if repeat.seed in self.seeds]

    def _paired_repeats(self, measure: Measure) -> list[Repeat]:
        return self._shared_repeats([arm.values(measure, self.split) for arm in self.arms])

    def by_repeat(self, measure: Measure) -> dict[Repeat, float]:
        """The contrast's value in each repeat in which every arm has the measure."""
        weighted = [(weight, arm.values(measure, self.split)) for weight, arm in self.terms]
        return {
            repeat: math.fsum(weight * values[repeat] for weight, values in weighted)
            for repeat in self._paired_repeats(measure)
        }

    def _answers(self, task: str) -> list[AnswersByExamples]:
        """The arms' answers on a task, for each repeat in which every arm has answers."""
        by_arm = [arm.answers(self.split, task) for arm in self.arms]
        grouped = []
        for repeat in self._shared_repeats(by_arm):
            groups: AnswersByExamples = defaultdict(list)
            for (weight, _), answers in zip(self.terms, by_arm, strict=True):
                groups[answers[repeat].examples].append((weight, answers[repeat]))
            grouped.append(groups)
        return grouped

    def obstacle(self, measure: Measure) -> str:
        """Why the arms cannot be compared on this measure, or "" if nothing stands in the way."""
        if not self._has_values(measure):
            return f"no seed has a {self.split} result for both it and its reference"
        if measure == TOTAL and not self._same_total():
            return "its total is made of other tasks, metrics or weights than its reference's"
        for part in self.parts(measure):
            if not self._same_examples(part.task):
                return f"it was scored on other {task_label(part.task)} examples than its reference"
            positives = {arm.tasks[part.task].positive for arm in self.arms if part.task in arm.tasks}
            if needs_positive_class(part.metric) and len(positives) > 1:
                return f"its {metric_title(part.metric)} is of another class than its reference's"
        return ""

    def _has_values(self, measure: Measure) -> bool:
        return bool(self._paired_repeats(measure))

    def _same_total(self) -> bool:
        """Whether every arm's total has the same parts with the same weights."""
        first, *others = (scored_weights(arm.tasks) for arm in self.arms)
        return all(
            first.keys() == other.keys() and all(np.isclose(first[part], other[part]) for part in first)
            for other in others
        )

    def _same_examples(self, task: str) -> bool:
        """Whether both sides were scored on the same examples, so that the weights cancel within each set."""
        if grouped := self._answers(task):
            return all(
                abs(sum(weight for weight, _ in group)) < 1e-9
                for groups in grouped
                for group in groups.values()
            )
        # Without predictions, only the data's hashes can tell. An arm with no hash gets the benefit of the doubt.
        weights: dict[str, float] = defaultdict(float)
        for weight, arm in self.terms:
            if task not in arm.tasks or self.split not in arm.tasks[task].hashes:
                return True
            weights[arm.tasks[task].hashes[self.split]] += weight
        return all(abs(weight) < 1e-9 for weight in weights.values())

    def _why_seeds_only(self, measure: Measure) -> str:
        """Why the noise of the examples cannot be counted, or "" if that noise is known."""
        for part in self.parts(measure):
            grouped = self._answers(part.task)
            computed = {arm.computed(part) for arm in self.arms}
            if None in computed or len(computed) > 1 or len(grouped) != len(self._paired_repeats(measure)):
                return NO_PREDICTIONS
            if any(groups.keys() != grouped[0].keys() for groups in grouped):
                return RESAMPLED
        return ""

    def influences(self, part: Measure) -> list[Array]:
        """Each example's influence on the contrast: an array of shape (repeats, examples) for each set of examples."""
        metric, factor = self.arms[0].computed(part) or (part.metric, 1.0)
        influence, grouped = ENTRIES[metric].influence, self._answers(part.task)
        arrays = []
        for examples in grouped[0]:
            by_repeat = [
                sum(weight * influence(*answers.inputs(metric)) for weight, answers in groups[examples])
                for groups in grouped
            ]
            arrays.append(factor * np.stack(by_repeat))
        return arrays

    def _example_noise(self, measure: Measure) -> list[tuple[float, ExampleNoise]]:
        """For each set of examples, the weight of the set's task in the measure, and the noise that the set adds."""
        noise = []
        for part, weight in self.parts(measure).items():
            if part not in self._noise:
                self._noise[part] = list(map(example_noise, self.influences(part)))
            noise += [(weight, item) for item in self._noise[part]]
        return noise

    def _can_test(self, sample: ContrastSample) -> bool:
        return all(len(arm.values) > 1 for arm in sample.arms) and not self.is_blocked_by_folds

    def difference(self, measure: Measure) -> Difference:
        """The contrast's value and uncertainty on a measure that has no `obstacle`."""
        by_repeat, seeds_only = self.by_repeat(measure), self._why_seeds_only(measure)
        arms = [_arm_sample(weight, arm.values(measure, self.split), by_repeat) for weight, arm in self.terms]
        sample = ContrastSample(arms, is_paired=True)
        test = None
        if self._can_test(sample):
            if not seeds_only:
                sample = replace(sample, example_noise=self._example_noise(measure))
            test = self.estimator.test(sample)
        return Difference(self.estimator.difference(sample), by_repeat, test, seeds_only)

    def is_zero(self, measure: Measure) -> bool:
        """Whether the contrast is 0 in every repeat and, where predictions show that, on every example."""
        if any(self.by_repeat(measure).values()):
            return False
        if self._why_seeds_only(measure):
            return True
        return not any(array.any() for part in self.parts(measure) for array in self.influences(part))


class Unpaired(Contrast):
    """A contrast between runs that were not made on the same seeds."""

    def _has_values(self, measure: Measure) -> bool:
        return all(arm.values(measure, self.split) for arm in self.arms)

    def difference(self, measure: Measure) -> Difference:
        weighted = [(weight, arm.values(measure, self.split)) for weight, arm in self.terms]
        arms = [_arm_sample(weight, values, values.keys()) for weight, values in weighted]
        sample = ContrastSample(arms, is_paired=False)
        test = self.estimator.test(sample) if self._can_test(sample) else None
        return Difference(self.estimator.difference(sample), {}, test, UNPAIRED)

    def is_zero(self, measure: Measure) -> bool:
        return False


def _arm_sample(weight: float, values: dict[Repeat, float], repeats: Collection[Repeat]) -> ArmSample:
    folds = [repeat.fold for repeat in repeats if repeat.fold is not None]
    return ArmSample(weight, np.array([values[repeat] for repeat in repeats]), folds)


def paired_if_possible(terms: Terms, split: str, estimator: Estimator) -> Contrast:
    """A paired contrast if pairing keeps at least half of the smallest arm's runs, and otherwise an unpaired one.

    Pairing leaves out the runs that have no partner. It must also keep two runs, if every arm has two.
    """
    repeats = [set(arm.runs) for _, arm in terms]
    fewest, shared = min(map(len, repeats)), len(set.intersection(*repeats))
    if shared >= max(min(fewest, 2), fewest / 2):
        return Contrast(terms, split, estimator)
    return Unpaired(terms, split, estimator)


def on_examples_alone(arm: ArmResults, reference: ArmResults | None, measure: Measure) -> Difference:
    """A fixed model's dev value, with an interval that counts only the choice of examples.

    Args:
        arm: An arm with one run, and predictions.
        reference: Another such arm, whose value is subtracted. None gives the arm's own value.
        measure: A task's metric, or the total.
    """
    contrast = Contrast.between(arm, reference, "dev") if reference else Contrast([(1.0, arm)], "dev")
    by_repeat = contrast.by_repeat(measure)
    # A fixed model is one that does the same on a second seed.
    noise = [
        (weight, example_noise(influences.repeat(2, 0)))
        for part, weight in contrast.parts(measure).items()
        for influences in contrast.influences(part)
    ]
    test = estimate(np.repeat(list(by_repeat.values()), 2), noise)
    return Difference(fmean(by_repeat.values()), by_repeat, test)
