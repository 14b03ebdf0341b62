"""Measure a difference between arms, paired repeat by repeat and example by example."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import ClassVar, Self, TypeVar

import numpy as np

from analysis.arms import Answers, ArmResults, ExampleSet, counted, seeds_of
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.stats.clusters import clustered_noise
from analysis.stats.estimators import MEAN, ArmSample, ContrastSample, Estimator
from analysis.stats.folds import with_overlap
from analysis.stats.ranks import rank_test
from analysis.stats.significance import Estimate, ExampleNoise, Noise, estimate, example_noise, total_noise
from harness.metrics import ENTRIES, EXAMPLE_MEAN, Array, metric_title, needs_positive_class
from harness.records import ONLY_TASK, Repeat, TaskInfo
from harness.wording import count, quote

Value = TypeVar("Value")
NO_PREDICTIONS = "the metric cannot be recomputed from stored predictions"
UNPAIRED = "the runs have too few seeds in common, so Welch's test is used"
RESAMPLED = "each seed was scored on examples of its own"
LARGEST_TESTED = 1e50
"""A test takes fourth powers of scores, which would overflow for far larger scores than this."""
ONE_CLUSTER = "all the examples are in one cluster, which cannot show how much clusters vary"


@dataclass(frozen=True)
class Difference:
    """A contrast's value in the measure's own units, over the repeats that all arms have finished."""

    value: float
    """Infinite or NaN where lost runs, ranked last, make up an arm's score."""
    by_repeat: dict[Repeat, float]
    """The contrast's value in each repeat. Empty if the runs are not paired."""
    test: Estimate | None
    """The value's uncertainty. None where no valid test exists, as with a single run."""
    seeds_only: str = ""
    """Why the test leaves out the noise of the examples. Empty if that noise is counted."""
    bounds: tuple[float, float] | None = None
    """The interval that a verdict rests on, where that is not the 95% interval."""
    examples_only: bool = False
    """Whether the arms' runs cannot vary, so that the test counts only the noise of the examples."""

    @property
    def seeds(self) -> int:
        """How many seeds the paired repeats come from."""
        return len(seeds_of(self.by_repeat))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval that tables show. None without a test, or with only a test by ranks."""
        if self.test is None or self.test.is_on_ranks:
            return None
        if self.bounds:
            return self.bounds
        radius = float(self.test.radius())
        return self.value - radius, self.value + radius


Terms = Sequence[tuple[float, ArmResults]]
"""The arms of a contrast, as (weight, arm) pairs."""
AnswersByExamples = dict[ExampleSet, list[tuple[float, Answers]]]
"""For one repeat, each arm's weight and answers, grouped by the examples that the arm was scored on."""
Replacements = Mapping[ArmResults, dict[Repeat, float]]


@dataclass
class Contrast:
    """A weighted sum of arms, such as an arm minus its reference, or a factor's effect."""

    is_paired: ClassVar[bool] = True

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
        return type(self)(self.terms, self.split, self.estimator, frozenset(seeds))

    @property
    def arms(self) -> list[ArmResults]:
        return [arm for _, arm in self.terms]

    @cached_property
    def is_blocked_by_folds(self) -> bool:
        """Whether the runs are folds, and the estimator has no test that is valid for folds."""
        return self.fold_count == 1 or (self.fold_count > 1 and not self.estimator.allows_for_folds)

    @cached_property
    def fold_count(self) -> int:
        """How many folds the data is split into, or the fewest if data sets differ. 0 without cross-validation."""
        return min(arm.fold_count for arm in self.arms)

    @cached_property
    def tasks(self) -> dict[str, TaskInfo]:
        """The tasks of the first arm that has any result."""
        return next((arm.tasks for arm in self.arms if arm.tasks), {})

    def sign(self, measure: Measure) -> int:
        """1 if higher is better, else -1."""
        return measure.sign(self.tasks)

    def own_repeats(self, repeats: Iterable[Repeat]) -> set[Repeat]:
        """Keep only the repeats whose seed the contrast uses."""
        return {repeat for repeat in repeats if self.seeds is None or repeat.seed in self.seeds}

    def _own(self, by_repeat: Mapping[Repeat, Value]) -> dict[Repeat, Value]:
        kept = self.own_repeats(by_repeat)
        return {repeat: value for repeat, value in by_repeat.items() if repeat in kept}

    def outcomes(self, arm: ArmResults, measure: Measure) -> dict[Repeat, float]:
        """An arm's value in each repeat that the contrast uses. A lost run has the worst value, an infinity."""
        return self._own(arm.outcomes(measure, self.split, self.sign(measure)))

    def _counted(self, arm: ArmResults, measure: Measure) -> dict[Repeat, float]:
        """The values that make up an arm's score under the contrast's estimator, by repeat."""
        return counted(arm, measure, self.split, self.estimator, self.tasks)

    def parts(self, measure: Measure) -> dict[Measure, float]:
        """The task metrics that make up a measure, each with its weight. Only the total has several."""
        if measure == TOTAL:
            return scored_weights(self.tasks)
        return {measure: 1.0}

    def _shared_repeats(self, by_arm: Sequence[Collection[Repeat]]) -> list[Repeat]:
        """The repeats of the contrast's seeds that every arm has."""
        shared = [repeat for repeat in by_arm[0] if all(repeat in repeats for repeats in by_arm)]
        if self.seeds is None:
            return shared
        return [repeat for repeat in shared if repeat.seed in self.seeds]

    def _paired_repeats(self, measure: Measure) -> list[Repeat]:
        return self._shared_repeats([self._counted(arm, measure) for arm in self.arms])

    def by_repeat(self, measure: Measure) -> dict[Repeat, float]:
        """The contrast's value in each repeat in which every arm has the measure. NaN if both sides lost the run."""
        weighted = [(weight, self._counted(arm, measure)) for weight, arm in self.terms]
        by_repeat = {}
        for repeat in self._paired_repeats(measure):
            terms = [weight * values[repeat] for weight, values in weighted]
            by_repeat[repeat] = math.fsum(terms) if all(map(math.isfinite, terms)) else sum(terms)
        return by_repeat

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
        if not self._has_values(measure) or not any(arm.values(measure, self.split) for arm in self.arms):
            if any(arm.missed for arm in self.arms):
                return "it and its reference have no runs to compare that both reached the target"
            return f"no seed has a {self.split} result for both it and its reference"
        if measure == TOTAL and not self._same_total():
            return "its total is made of other tasks, metrics or weights than its reference's"
        for part in self.parts(measure):
            if not self._same_examples(part.task):
                return self._other_examples(part.task)
            positives = {arm.tasks[part.task].positive for arm in self.arms if part.task in arm.tasks}
            if needs_positive_class(part.metric) and len(positives) > 1:
                return f"its {metric_title(part.metric)} is of another class than its reference's"
        return ""

    def _other_examples(self, task: str) -> str:
        """The reason for no verdict where the arms were scored on different examples."""
        whose = "" if task == ONLY_TASK else f"{task_label(task)} "
        reason = f"it was scored on other {whose}examples than its reference"
        sets = next((list(groups) for groups in self._answers(task) if len(groups) > 1), [])
        if task != ONLY_TASK or len(self.terms) > 2 or len(sets) != 2:
            return reason
        return f"{reason}: {_how_examples_differ(*sets)}"

    def _has_values(self, measure: Measure) -> bool:
        return bool(self._paired_repeats(measure))

    def _same_total(self) -> bool:
        """Whether every arm's total has the same parts with the same weights."""
        first, *others = (scored_weights(arm.tasks or self.tasks) for arm in self.arms)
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
        finished = self._shared_repeats([arm.values(measure, self.split) for arm in self.arms])
        for part in self.parts(measure):
            grouped = self._answers(part.task)
            if not (grouped and self._is_computed(part)) or len(grouped) != len(finished):
                return NO_PREDICTIONS
            if self.fold_count and self.has_one_cluster(measure):
                return ONE_CLUSTER
            if not self.fold_count and any(groups.keys() != grouped[0].keys() for groups in grouped):
                return RESAMPLED
        return ""

    def _is_computed(self, part: Measure) -> bool:
        """Whether every arm's predictions give a task's metric, and in the same way."""
        computed = {arm.computed(part) for arm in self.arms}
        return None not in computed and len(computed) == 1

    def _influence(self, part: Measure, group: Sequence[tuple[float, Answers]]) -> Array:
        """Each example's influence on a weighted sum of runs, for the task metric `part`.

        `group` holds each run's weight and answers. All those runs were scored on the same examples.
        """
        metric, factor = self._computed(part)
        influences = (
            weight * ENTRIES[metric].influence(*answers.inputs(metric)) for weight, answers in group
        )
        return factor * np.asarray(sum(influences))

    def _computed(self, part: Measure) -> tuple[str, float]:
        """How to compute a task's score from predictions: a built-in metric's name, and a factor to scale by."""
        return self.tasks[part.task].computed(part.metric) or (part.metric, 1.0)

    def influences(self, part: Measure) -> list[Array]:
        """Each example's influence on the contrast: an array of shape (repeats, examples) for each set of examples."""
        grouped = self._answers(part.task)
        return [
            np.stack([self._influence(part, groups[examples]) for groups in grouped])
            for examples in grouped[0]
        ]

    def _example_noise(self, measure: Measure) -> list[tuple[float, ExampleNoise]]:
        """For each set of examples, the weight of the set's task in the measure, and the noise that the set adds."""
        noise = []
        for part, weight in self.parts(measure).items():
            if part not in self._noise:
                clusters = [examples.clusters for examples in self._answers(part.task)[0]]
                self._noise[part] = list(map(clustered_noise, self.influences(part), clusters))
            noise += [(weight, item) for item in self._noise[part]]
        return noise

    def _fold_noise(self, measure: Measure) -> list[tuple[float, ExampleNoise]]:
        """For each task, its weight in the measure, and the noise that a fold's examples add to a run's difference."""
        noise = []
        for part, weight in self.parts(measure).items():
            variances, units = [], []
            for groups in self._answers(part.task):
                own = [
                    clustered_noise(self._influence(part, group)[None], examples.clusters)
                    for examples, group in groups.items()
                ]
                variances.append(sum(float(item.persistent) for item in own))
                units.append(sum(float(item.examples) for item in own))
            typical = ExampleNoise(np.zeros(()), np.asarray(fmean(variances)), fmean(units) * self.fold_count)
            noise.append((weight, typical))
        return noise

    def example_sets(self, measure: Measure) -> list[ExampleSet]:
        """The sets of examples that the arms were scored on, where the runs gave predictions or scores by example."""
        tasks = dict.fromkeys(part.task for part in self.parts(measure))
        found = (examples for task in tasks for groups in self._answers(task) for examples in groups)
        return list(dict.fromkeys(found))

    def has_one_cluster(self, measure: Measure) -> bool:
        """Whether some set of examples is a single cluster, which cannot show how much clusters vary."""
        return any(examples.cluster_count == 1 for examples in self.example_sets(measure))

    def _is_fixed(self, arm: ArmResults, measure: Measure) -> bool:
        """Whether an arm's runs cannot vary: several gave the same answers, or its only run is marked deterministic."""
        values = self._own(arm.values(measure, self.split))
        if arm.is_deterministic and len(values) == 1:
            return True
        if len(values) < 2 or len(set(values.values())) > 1 or arm.lost(measure, self.split):
            return False
        for part in self.parts(measure):
            first, *others = self._own(arm.answers(self.split, part.task)).values()
            if not all(np.array_equal(first.predictions, other.predictions) for other in others):
                return False
        return True

    def _test_on_examples(self, measure: Measure, value: float, runs: int) -> Estimate:
        """Test the difference `value` against the noise of the examples alone, for arms whose runs cannot vary."""
        noise = total_noise(self._example_noise(measure))
        step = self._example_step(measure)
        # Examples that all agree by luck show no more than if one of them had disagreed.
        variance = max(float(noise.persistent), step**2 if value else 0)
        return replace(Estimate.from_examples(value, variance, noise.examples - 1, runs), example_step=step)

    def _example_step(self, measure: Measure) -> float:
        """How far one example moves the contrast, where each example is simply right or wrong. Otherwise 0."""
        sets = self.example_sets(measure)
        if measure == TOTAL or len(sets) > 1:
            return 0.0
        metric, factor = self._computed(measure)
        group = self._answers(measure.task)[0][sets[0]]
        is_binary = metric == EXAMPLE_MEAN and all(
            np.isin(found.predictions, (0, 1)).all() for _, found in group
        )
        if not is_binary and metric != "accuracy":
            return 0.0
        return factor * min(abs(weight) for weight, _ in self.terms) / len(sets[0].ids)

    def ranked(self, measure: Measure) -> Estimate:
        """The test by ranks of all the arms' runs, with lost runs last. Each data set is ranked by itself."""
        blocks, seeds = defaultdict(list), []
        for weight, arm in self.terms:
            outcomes = self.outcomes(arm, measure)
            blocks[arm.info.dataset].append((weight, np.array(list(outcomes.values()))))
            seeds.append(len(seeds_of(outcomes)))
        return rank_test(list(blocks.values()), min(seeds))

    def _test_on_ranks(self, measure: Measure, sample: ContrastSample, value: float) -> Estimate:
        """The test of arms that lost too many runs for an interval. It never contradicts the arms' scores."""
        test = self.ranked(measure)
        if value * float(test.difference) <= 0:
            test = replace(test, difference=np.zeros(()))
        if not self.fold_count:
            return test
        return with_overlap(test, min(len(arm.values) for arm in sample.arms), self.fold_count, test.seeds)

    def _sample(self, measure: Measure, replaced: Replacements) -> ContrastSample:
        paired, arms = self._paired_repeats(measure), []
        for weight, arm in self.terms:
            values = self._counted(arm, measure) | replaced.get(arm, {})
            repeats = paired if self.is_paired else list(values)
            folds = [repeat.fold for repeat in repeats if repeat.fold is not None]
            numbers = np.array([values[repeat] for repeat in repeats])
            arms.append(ArmSample(weight, numbers, folds, [repeat.seed for repeat in repeats]))
        return ContrastSample(arms, self.is_paired, fold_count=self.fold_count)

    def difference(self, measure: Measure, replaced: Replacements | None = None) -> Difference:
        """The contrast's value and uncertainty on a measure that has no `obstacle`.

        Args:
            measure: A task's metric, or the total.
            replaced: Values to take in the place of some runs' own, by arm and repeat.
        """
        sample, seeds_only = self._sample(measure, replaced or {}), self._why_seeds_only(measure)
        value = self.estimator.difference(sample)
        untested = Difference(value, self.by_repeat(measure), None, seeds_only)
        if self.is_blocked_by_folds or (self.has_one_cluster(measure) and not self.fold_count):
            return untested
        if self.has_blown_up(measure):
            return untested
        fixed = [not (seeds_only or self.fold_count) and self._is_fixed(arm, measure) for arm in self.arms]
        counts = [len(arm.values) for arm in sample.arms]
        if all(fixed):
            test = self._test_on_examples(measure, value, min(counts))
            return replace(untested, test=test, examples_only=True)
        # Only the mean of unpaired runs can set one fixed run against several that vary.
        allows_fixed = self.estimator is MEAN and not self.is_paired and max(counts) > 1
        if any(
            count < 2 and not (is_fixed and allows_fixed)
            for count, is_fixed in zip(counts, fixed, strict=True)
        ):
            return untested
        if not all(self.estimator.is_bounded(arm.values) for arm in sample.arms):
            return replace(untested, test=self._test_on_ranks(measure, sample, value))
        if seeds_only:
            return replace(untested, test=self.estimator.test(sample))
        return replace(untested, test=self._test_with_examples(measure, sample))

    def _test_with_examples(self, measure: Measure, sample: ContrastSample) -> Estimate:
        """Test a difference against the noise of both the runs and the examples, for runs that gave predictions."""
        if not self.fold_count:
            return self.estimator.test(replace(sample, example_noise=self._example_noise(measure)))
        if self._do_folds_share_examples(measure):
            test, noise = self.estimator.test(sample), total_noise(self._example_noise(measure))
            shared = Noise("examples", float(noise.persistent), max(float(noise.examples) - 1, 1))
            return replace(test, other_noise=(*test.other_noise, shared))
        if self.estimator.ranks_failures:
            return self.estimator.test(sample)  # What one fold's examples add is known only for the mean.
        return self.estimator.test(replace(sample, example_noise=self._fold_noise(measure)))

    def _do_folds_share_examples(self, measure: Measure) -> bool:
        """Whether all folds were scored on one set of examples, such as a test set, whose luck they then share."""
        for part in self.parts(measure):
            first, *others = self._answers(part.task)
            if any(groups.keys() != first.keys() for groups in others):
                return False
        # Stratified folds that only number their rows look alike, though they are not.
        return self.split == "test" or not any(
            examples.is_numbered for examples in self.example_sets(measure)
        )

    def has_blown_up(self, measure: Measure) -> bool:
        """Whether some run's value is finite, and yet too large to be tested."""
        values = (value for arm in self.arms for value in self._own(arm.values(measure, self.split)).values())
        return any(LARGEST_TESTED < abs(value) < math.inf for value in values)

    def is_zero(self, measure: Measure) -> bool:
        """Whether the contrast is 0 in every repeat and, where predictions show that, on every example."""
        if any(self.by_repeat(measure).values()):
            return False
        if self._why_seeds_only(measure):
            return True
        return not any(
            self._influence(part, group).any()
            for part in self.parts(measure)
            for groups in self._answers(part.task)
            for group in groups.values()
        )


class Unpaired(Contrast):
    """A contrast between runs that were not made on the same seeds. Their examples are still paired."""

    is_paired = False

    def _has_values(self, measure: Measure) -> bool:
        return all(self._counted(arm, measure) for arm in self.arms)

    def by_repeat(self, measure: Measure) -> dict[Repeat, float]:
        return {}

    def _answers(self, task: str) -> list[AnswersByExamples]:
        """All the arms' answers on a task as one repeat, in which each run has its share of its arm's weight."""
        groups: AnswersByExamples = defaultdict(list)
        for weight, arm in self.terms:
            by_repeat = arm.answers(self.split, task)
            if not by_repeat:
                return []
            for answers in by_repeat.values():
                groups[answers.examples].append((weight / len(by_repeat), answers))
        return [groups]

    def _why_seeds_only(self, measure: Measure) -> str:
        is_known = all(self._is_computed(part) and self._answers(part.task) for part in self.parts(measure))
        return "" if is_known and not self.fold_count else UNPAIRED

    def is_zero(self, measure: Measure) -> bool:
        if self._why_seeds_only(measure) or not all(arm.is_deterministic for arm in self.arms):
            return False
        return super().is_zero(measure) and not self.estimator.difference(self._sample(measure, {}))


def paired_if_possible(terms: Terms, split: str, estimator: Estimator) -> Contrast:
    """A paired contrast if pairing keeps at least half of the smallest arm's runs, and otherwise an unpaired one.

    Pairing leaves out the runs that have no partner. It must also keep two runs, if every arm has two.
    An arm that was evaluated once is set against all the runs of another.
    """
    repeats = [
        set(arm.ended if estimator.ranks_failures else arm.runs.keys() - arm.missed) for _, arm in terms
    ]
    fewest, shared = min(map(len, repeats)), len(set.intersection(*repeats))
    is_one_against_several = len({arm.is_deterministic for _, arm in terms}) > 1
    if shared >= max(min(fewest, 2), fewest / 2) and not is_one_against_several:
        return Contrast(terms, split, estimator)
    return Unpaired(terms, split, estimator)


def _how_examples_differ(own: ExampleSet, other: ExampleSet) -> str:
    """What sets an arm's examples apart from its reference's, as a clause."""
    lacking, extra = other.ids.difference(own.ids), own.ids.difference(other.ids)
    parts = []
    if len(lacking):
        parts.append(f"lacks {len(lacking):,} of those {len(other.ids):,}")
    if len(extra):
        parts.append(f"has {count(len(extra), 'other')}")
    if parts:
        return f"it {' and '.join(parts)}, such as {quote(str(lacking.append(extra)[0]))}"
    if np.array_equal(own.labels, other.labels):
        return "their clusters differ"
    return "their labels differ"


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
