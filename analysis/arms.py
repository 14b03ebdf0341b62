"""Read each arm's results from a study's record, repeat by repeat. A repeat is a seed and perhaps a fold.

Dev and test metrics are recomputed from the stored predictions, so a table always agrees with the predictions.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.ensembles import combine
from analysis.labels import Naming
from analysis.measures import TOTAL, Measure, parse_key
from analysis.stats.estimators import Estimator
from harness.errors import InputError, suggest
from harness.metrics import ENTRIES, Array, metric_title, needs_probabilities
from harness.records import ArmInfo, Metrics, Repeat, Result, StudyRecord, TaskInfo, TrialRecord, overall


@dataclass(frozen=True, eq=False)
class ExampleSet:
    """A task's labelled examples on one split, sorted by id. Equal sets are one object: compare with `is`."""

    ids: pd.Index
    labels: Array
    clusters: Array | None = None
    """Each example's cluster, numbered from 0. None unless the examples come in groups."""

    @cached_property
    def cluster_count(self) -> int:
        """How many clusters there are. 0 unless the examples come in groups."""
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    @cached_property
    def is_numbered(self) -> bool:
        """Whether the ids are just 0, 1, 2..., as they are where a user's code gives none."""
        return set(map(str, self.ids.tolist())) == set(map(str, range(len(self.ids))))


@dataclass(frozen=True)
class Answers:
    """A model's predictions, in the order of the examples."""

    examples: ExampleSet
    predictions: Array
    probabilities: Array | None = None
    """By example and class, for a task with a metric that needs probabilities."""
    positive: int | None = None
    """The index of the task's positive class, if the task has one."""

    def inputs(self, metric: str) -> tuple[Array, Array]:
        """The labels and outputs in the form that a metric's functions take."""
        return ENTRIES[metric].arguments(
            self.examples.labels, self.predictions, self.probabilities, self.positive
        )


def seeds_of(repeats: Iterable[Repeat]) -> set[int]:
    return {repeat.seed for repeat in repeats}


@dataclass(frozen=True)
class RepeatResult:
    """What one arm scored and predicted in one repeat."""

    metrics: Metrics
    answers: dict[tuple[str, str], Answers]
    """The predictions, by split and task."""
    result: Result | None
    """The trial's stored result. None for an ensemble, which has no trial."""


@dataclass(frozen=True, eq=False)
class ArmResults:
    """What one arm scored and predicted in each repeat."""

    info: ArmInfo
    tasks: dict[str, TaskInfo]
    runs: dict[Repeat, RepeatResult]
    """The complete runs, in order of seed and fold."""
    planned: int
    """How many runs the arm is meant to have."""
    problem: str = ""
    """Why an ensemble could not be formed."""
    failed: frozenset[Repeat] = frozenset()
    """The repeats that ended with no result."""
    unfinished: frozenset[Repeat] = frozenset()
    """The repeats that have yet to end."""
    display_name: str = ""
    is_deterministic: bool = False
    """Whether one run stands for all the arm's runs, so that the examples alone can give a verdict."""
    fold_count: int = 0
    """How many folds the data is split into. 0 without cross-validation."""
    _values: dict[tuple[Measure, str], dict[Repeat, float]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def ended(self) -> frozenset[Repeat]:
        """The repeats that are complete or have failed."""
        return self.failed.union(self.runs)

    @cached_property
    def ended_seeds(self) -> set[int]:
        """The seeds that have ended on all folds."""
        return seeds_of(self.ended) - seeds_of(self.unfinished)

    @cached_property
    def missed(self) -> frozenset[Repeat]:
        """The repeats that are complete, and never reached the study's target."""
        return frozenset(repeat for repeat, run in self.runs.items() if run.result and run.result.missed)

    def lost(self, measure: Measure, split: str) -> frozenset[Repeat]:
        """The repeats that have no value because the run failed, or missed the target."""
        return self.failed | self.missed.difference(self.values(measure, split))

    def counted_runs(self, estimator: Estimator) -> int:
        """How many runs make up the arm's score: all that ended if failures are ranked, and else those with a score."""
        if estimator.ranks_failures:
            return len(self.ended)
        return len(self.runs) - len(self.missed)

    def outcomes(self, measure: Measure, split: str, sign: int) -> dict[Repeat, float]:
        """The measure's value in each repeat, with a lost run as the worst value possible.

        `sign` is 1 if higher is better, so that a lost run gets minus infinity, and -1 if lower is better.
        """
        worst = dict.fromkeys(self.lost(measure, split), -sign * math.inf)
        return dict(sorted((self.values(measure, split) | worst).items()))

    @property
    def lacks_runs(self) -> bool:
        """Whether some planned run has failed or has yet to finish."""
        return len(self.runs) < self.planned

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def label(self) -> str:
        """The arm's name in tables and figures."""
        return self.display_name or self.name

    @property
    def results(self) -> list[Result]:
        """The stored result of each complete run. Empty for an ensemble."""
        return [run.result for run in self.runs.values() if run.result]

    def values(self, measure: Measure, split: str) -> dict[Repeat, float]:
        """The measure's value in each repeat that has one."""
        if (measure, split) not in self._values:
            found = ((repeat, measure.value(run.metrics, split)) for repeat, run in self.runs.items())
            self._values[measure, split] = {repeat: value for repeat, value in found if value is not None}
        return self._values[measure, split]

    def undefined(self, measure: Measure, split: str) -> list[Repeat]:
        """The repeats in which the measure was taken but is undefined, like a correlation with a constant."""
        key = measure.key(split)
        return [repeat for repeat, run in self.runs.items() if run.metrics.get(key, 0) is None]

    def answers(self, split: str, task: str) -> dict[Repeat, Answers]:
        """The predictions for a task, in each repeat that has any."""
        key = split, task
        return {repeat: run.answers[key] for repeat, run in self.runs.items() if key in run.answers}

    def computed(self, measure: Measure) -> tuple[str, float] | None:
        """How to compute a measure from the arm's predictions: a built-in metric's name, and a factor to scale by.

        None if the predictions do not give the measure, or if the runs disagree on how.
        """
        task_sets = [result.tasks for result in self.results] or [self.tasks]
        found = {tasks[measure.task].computed(measure.metric) for tasks in task_sets if measure.task in tasks}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _reported(self) -> list[tuple[str, Measure]]:
        """The split and measure of every metric that any run has."""
        keys = dict.fromkeys(key for run in self.runs.values() for key in run.metrics)
        return [parse_key(key, self.tasks) for key in keys]

    def all_measures(self, split: str) -> list[Measure]:
        """Every measure that any of the arm's runs has on a split."""
        return [measure for where, measure in self._reported if where == split]

    def shown_measures(self, split: str) -> list[Measure]:
        """The measures that tables show: each task's scored and optional metrics, and a user's own metrics.

        On dev, a task that has predictions shows none of a user's own metrics.
        """
        shown = [
            Measure(name, metric)
            for name, task in self.tasks.items()
            for metric in (task.metric_on(split), *task.optional_metrics)
        ]
        is_test = split == "test"
        for other in self.all_measures("test" if is_test else "dev"):
            task = self.tasks.get(other.task)
            if task is None:
                continue
            if task.kind in (None, "scores") or (is_test and other.metric not in task.computed_metrics):
                shown.append(other)
        return list(dict.fromkeys(shown))


def counted(
    arm: ArmResults, measure: Measure, split: str, estimator: Estimator, tasks: Mapping[str, TaskInfo]
) -> dict[Repeat, float]:
    """The values that make up an arm's score, by repeat.

    Lost runs are left out, unless the estimator ranks failures and the measure is a scored one on dev or test. Each
    lost run then has the worst value possible, which is an infinity.

    Args:
        arm: The arm.
        measure: A task's metric, or the total.
        split: The split to take the measure on.
        estimator: The study's estimator.
        tasks: The study's tasks, which an arm does not know if all its runs failed.
    """
    task = tasks.get(measure.task)
    is_scored = measure == TOTAL or (task is not None and task.metric_on(split) == measure.metric)
    if estimator.ranks_failures and is_scored and split != "train":
        return arm.outcomes(measure, split, measure.sign(tasks))
    return arm.values(measure, split)


# Texts and probabilities are most of a predictions file, and few metrics need the latter.
NUMBERS = ["split", "task", "id", "label", "prediction"]


def _uses_probabilities(task: TaskInfo) -> bool:
    return any(map(needs_probabilities, task.computed_metrics))


def _scored_columns(tasks: Mapping[str, TaskInfo]) -> list[str]:
    """The columns of a predictions file that these tasks' metrics need."""
    if any(map(_uses_probabilities, tasks.values())):
        return [*NUMBERS, "probabilities"]
    if any(task.kind == "scores" for task in tasks.values()):
        return [*NUMBERS, "cluster"]
    return NUMBERS


@dataclass
class Scorer:
    """Computes a run's metrics from the run's predictions. Runs on equal examples get one `ExampleSet`."""

    seen: list[ExampleSet] = field(default_factory=list)

    def score(
        self, frame: pd.DataFrame | None, tasks: Mapping[str, TaskInfo], result: Result | None
    ) -> RepeatResult:
        """Score one run. `frame` is None for a run with no predictions, and `result` is None for an ensemble."""
        metrics = dict(result.metrics) if result else {}
        answers = {} if frame is None else self._answers_by_split_and_task(frame, tasks)
        for (split, name), found in answers.items():
            task = tasks[name]
            scores = {
                metric: ENTRIES[metric].value(*found.inputs(metric)) for metric in task.computed_metrics
            }
            # An ensemble reports nothing itself, so it gets its members' name for the score.
            own_name = task.metric_on(split)
            if result is None and own_name in task.computed_as:
                metric, factor = task.computed_as[own_name]
                value = scores[metric]
                scores[own_name] = None if value is None else value * factor
            metrics |= {f"{split}/{name}/{metric}": value for metric, value in scores.items()}
        for split in dict.fromkeys(key.partition("/")[0] for key in metrics):
            total = overall(tasks, metrics, split)
            if total is not None:
                metrics[TOTAL.key(split)] = total
        return RepeatResult(metrics, answers, result)

    def _answers_by_split_and_task(
        self, frame: pd.DataFrame, tasks: Mapping[str, TaskInfo]
    ) -> dict[tuple[str, str], Answers]:
        labelled = frame[frame["label"].notna()]
        return {
            (split, name): self._answers(rows.sort_values("id", kind="stable"), tasks[name])
            for (split, name), rows in labelled.groupby(["split", "task"])
            if name in tasks and tasks[name].kind
        }

    def _answers(self, rows: pd.DataFrame, task: TaskInfo) -> Answers:
        clusters = None
        if task.kind == "scores" and rows["cluster"].notna().all():
            clusters, _ = pd.factorize(rows["cluster"])
        examples = self._example_set(
            ExampleSet(pd.Index(rows["id"]), rows["label"].to_numpy(np.float64), clusters)
        )
        probabilities = None
        if _uses_probabilities(task):
            probabilities = np.stack(rows["probabilities"].tolist())
        return Answers(examples, rows["prediction"].to_numpy(np.float64), probabilities, task.positive)

    def _example_set(self, new: ExampleSet) -> ExampleSet:
        for known in self.seen:
            has_same_clusters = np.array_equal(np.asarray(known.clusters), np.asarray(new.clusters))
            if np.array_equal(known.labels, new.labels) and has_same_clusters and known.ids.equals(new.ids):
                return known
        self.seen.append(new)
        return new


def _class_label(text: str) -> str:
    """One spelling for each class, so that 1 and 1.0 are the same class."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def _class_order(text: str) -> tuple[float, str]:
    """A sort key that puts numbers first, by value, and then words."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text), text
    return math.inf, text


def _with_classes(result: Result, classes: Mapping[str, tuple[str, ...]]) -> Result:
    """A copy of a result whose tasks have the class names in `classes`, which is keyed by task name."""
    tasks = dict(result.tasks)
    for name, task in result.tasks.items():
        if task.classes and name in classes:
            tasks[name] = task.model_copy(update={"classes": classes[name]})
    return result.model_copy(update={"tasks": tasks})


def _without_probabilities(task: TaskInfo) -> TaskInfo:
    """The task without the optional metrics that need probabilities."""
    kept = tuple(metric for metric in task.optional_metrics if not needs_probabilities(metric))
    return task.model_copy(update={"optional_metrics": kept})


class ArmReader:
    """Reads the arms of a study's record. Each arm is read once, on first use."""

    def __init__(self, study: StudyRecord) -> None:
        self.study = study
        self.infos = {info.name: info for info in study.manifest.arms}
        self.labels = Naming(study.manifest)
        self._scorer = Scorer()
        self._arms: dict[str, ArmResults] = {}

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """Each arm's trials in order of seed and fold, by arm name."""
        by_arm = defaultdict(list)
        for trial in sorted(self.study.trials, key=lambda trial: trial.repeat):
            by_arm[trial.arm].append(trial)
        return {name: by_arm[name] for name in self.infos}

    def results(self, name: str) -> dict[Repeat, Result]:
        """The stored results of an arm's complete trials. No predictions are read."""
        results = {
            trial.repeat: trial.result
            for trial in self.trials[name]
            if trial.state == "complete" and trial.result
        }
        classes = self._merged_classes[self.infos[name].dataset]
        if not classes:
            return results
        return {repeat: _with_classes(result, classes) for repeat, result in results.items()}

    @cached_property
    def _merged_classes(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """The union of the trials' classes, by data set and then by task.

        A task has an entry only if a user's code gave different lists of classes in different trials.
        """
        seen = defaultdict(set)
        for trial in self.study.trials:
            if trial.result is None:
                continue
            for name, task in trial.result.tasks.items():
                if task.classes and not task.hashes:
                    seen[self.infos[trial.arm].dataset, name].add(task.classes)
        merged: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        for (dataset, name), class_lists in seen.items():
            if len(class_lists) > 1:
                labels = {_class_label(text) for classes in class_lists for text in classes}
                merged[dataset][name] = tuple(sorted(labels, key=_class_order))
        return merged

    def _renumber_classes(self, frame: pd.DataFrame, trial: TrialRecord) -> pd.DataFrame:
        """Replace a trial's own class indices by indices into the merged classes."""
        if trial.result is None:
            return frame
        classes = self._merged_classes[self.infos[trial.arm].dataset]
        for name, task in trial.result.tasks.items():
            if task.classes and name in classes:
                indices = {
                    own: float(classes[name].index(_class_label(text)))
                    for own, text in enumerate(task.classes)
                }
                for column in ("label", "prediction"):
                    frame[column] = frame[column].mask(frame["task"] == name, frame[column].map(indices))
        return frame

    def arm(self, name: str) -> ArmResults:
        """The results of a trained arm or an ensemble. An unknown name raises `InputError`."""
        if name not in self.infos:
            raise InputError(f"The study has no arm '{name}'. {suggest(name, self.infos)}")
        if name not in self._arms:
            info = self.infos[name]
            arm = self._ensemble(info) if info.members else self._trained(info)
            self._arms[name] = replace(
                arm,
                display_name=self.labels.arms[name],
                is_deterministic=self._is_deterministic(arm),
                fold_count=self._fold_counts.get(info.dataset, 0),
            )
        return self._arms[name]

    def _is_deterministic(self, arm: ArmResults) -> bool:
        """Whether one run stands for all the arm's runs.

        That is so if the study is marked `deterministic`, or if the arm is a single evaluation with scores by example
        that was made elsewhere and cannot be run again.
        """
        manifest = self.study.manifest
        is_evaluation = any(task.kind == "scores" for task in arm.tasks.values())
        return manifest.deterministic or (is_evaluation and arm.planned == 1 and not manifest.holds.setup)

    @cached_property
    def _fold_counts(self) -> dict[str, int]:
        """How many folds each data set is split into."""
        folds = defaultdict(set)
        for trial in self.study.trials:
            if trial.fold is not None:
                folds[self.infos[trial.arm].dataset].add(trial.fold)
        return {dataset: len(found) for dataset, found in folds.items()}

    def predictions(self, name: str, repeat: Repeat, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """A complete run's predictions, as `TrialRecord.predictions` describes them.

        Args:
            name: The arm, which may be an ensemble.
            repeat: The run's seed and fold.
            columns: The columns to read, which must include `NUMBERS`. None reads all.
        """
        info = self.infos[name]
        if not info.members:
            trial = next(trial for trial in self.trials[name] if trial.repeat == repeat)
            frame = trial.predictions(None if columns is None else list(columns))
            return self._renumber_classes(frame, trial)
        if columns is not None and info.combine == "mean":
            columns = list(dict.fromkeys([*columns, "probabilities"]))
        frames = [self.predictions(member, repeat, columns) for member in info.members]
        return combine(frames, self._shared_tasks(info), info.combine)

    def _trained(self, info: ArmInfo) -> ArmResults:
        results, trials = self.results(info.name), self.trials[info.name]
        runs = {}
        for repeat, result in results.items():
            frame = None
            if result.has_predictions:
                frame = self.predictions(info.name, repeat, _scored_columns(result.tasks))
            runs[repeat] = self._scorer.score(frame, result.tasks, result)
        tasks = next((result.tasks for result in results.values()), {})
        failed = frozenset(trial.repeat for trial in trials if trial.state in ("failed", "pruned"))
        unfinished = frozenset(trial.repeat for trial in trials if trial.state == "unfinished")
        return ArmResults(info, tasks, runs, len(trials), failed=failed, unfinished=unfinished)

    def _shared_tasks(self, info: ArmInfo) -> dict[str, TaskInfo]:
        """The tasks that all of an ensemble's members have."""
        first, *others = (self.arm(member).tasks for member in info.members)
        return {name: task for name, task in first.items() if all(name in tasks for tasks in others)}

    def _ensemble(self, info: ArmInfo) -> ArmResults:
        members = [self.arm(member) for member in info.members]
        planned = min(member.planned for member in members)
        try:
            tasks, runs = self._combine_runs(info, members)
        except InputError as error:
            return ArmResults(info, {}, {}, planned, problem=str(error))
        ended = frozenset.intersection(*(member.ended for member in members))
        unfinished = frozenset.union(*(member.unfinished for member in members))
        return ArmResults(info, tasks, runs, planned, failed=ended.difference(runs), unfinished=unfinished)

    def _combine_runs(
        self, info: ArmInfo, members: Sequence[ArmResults]
    ) -> tuple[dict[str, TaskInfo], dict[Repeat, RepeatResult]]:
        """An ensemble's tasks and runs. Raises `InputError` if the members cannot be combined."""
        tasks = self._shared_tasks(info)
        repeats = [repeat for repeat in members[0].runs if all(repeat in member.runs for member in members)]
        if any(not member.runs[repeat].answers for member in members for repeat in repeats):
            raise InputError("A member has no predictions. Return them from its trainer.")
        if any(task.kind == "scores" for task in tasks.values()):
            raise InputError("Scores by example cannot be combined. Have the members give their predictions.")
        if info.combine != "mean":
            for task in tasks.values():
                if needs_probabilities(task.metric):
                    raise InputError(f"{metric_title(task.metric)} needs probabilities: set 'combine: mean'.")
            tasks = {name: _without_probabilities(task) for name, task in tasks.items()}
        runs = {
            repeat: self._scorer.score(self.predictions(info.name, repeat, NUMBERS), tasks, None)
            for repeat in repeats
        }
        return tasks, runs
