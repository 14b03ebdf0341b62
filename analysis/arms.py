"""Read each arm's results from a study's record, seed by seed.

Dev and test metrics are recomputed from the stored predictions, so a table always agrees with them.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.ensembles import combine
from analysis.labels import Naming
from analysis.measures import TOTAL, Measure, parse_key
from harness.errors import InputError, suggest
from harness.metrics import ENTRIES, Array, metric_title, needs_probabilities
from harness.records import ArmInfo, Metrics, Result, StudyRecord, TaskInfo, TrialRecord, overall


@dataclass(frozen=True, eq=False)
class ExampleSet:
    """A task's labelled examples on one split, sorted by id. Equal sets are one object: compare with `is`."""

    ids: pd.Index
    labels: Array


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


@dataclass(frozen=True)
class SeedResult:
    """One arm on one seed."""

    metrics: Metrics
    answers: dict[tuple[str, str], Answers]
    """By split and task."""
    result: Result | None
    """None for an ensemble."""


@dataclass(frozen=True, eq=False)
class ArmResults:
    """What one arm scored and predicted on each of its seeds."""

    info: ArmInfo
    tasks: dict[str, TaskInfo]
    runs: dict[int, SeedResult]
    """The complete ones, by seed."""
    planned: int
    problem: str = ""
    """Why an ensemble could not be formed."""
    failed: frozenset[int] = frozenset()
    """The seeds that ended with no result."""
    shown: str = ""
    _values: dict[tuple[Measure, str], dict[int, float]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def ended(self) -> frozenset[int]:
        return self.failed.union(self.runs)

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def label(self) -> str:
        """Its name for people."""
        return self.shown or self.name

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs.values() if run.result]

    def values(self, measure: Measure, split: str) -> dict[int, float]:
        """The measure's value by seed, for the seeds that have one."""
        if (measure, split) not in self._values:
            found = ((seed, measure.value(run.metrics, split)) for seed, run in self.runs.items())
            self._values[measure, split] = {seed: value for seed, value in found if value is not None}
        return self._values[measure, split]

    def undefined(self, measure: Measure, split: str) -> list[int]:
        """The seeds on which it was measured but has no value, as a correlation with a constant has none."""
        return [seed for seed, run in self.runs.items() if run.metrics.get(measure.key(split), 0) is None]

    def answers(self, split: str, task: str) -> dict[int, Answers]:
        return {s: run.answers[split, task] for s, run in self.runs.items() if (split, task) in run.answers}

    def computed(self, measure: Measure) -> tuple[str, float] | None:
        """The metric of the predictions that gives this measure on every seed, and the factor between them."""
        task_sets = [result.tasks for result in self.results] or [self.tasks]
        found = {tasks[measure.task].computed(measure.metric) for tasks in task_sets if measure.task in tasks}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _reported(self) -> list[tuple[str, Measure]]:
        """The split and measure of all that any seed has."""
        keys = dict.fromkeys(key for run in self.runs.values() for key in run.metrics)
        return [parse_key(key, self.tasks) for key in keys]

    def measured(self, split: str) -> list[Measure]:
        """All that it has on a split."""
        return [measure for where, measure in self._reported if where == split]

    def measures(self, split: str) -> list[Measure]:
        """Each task's scored and optional metrics, and the others that a user's code reported.

        On dev, a task that has predictions shows no others.
        """
        found = [
            Measure(name, metric)
            for name, task in self.tasks.items()
            for metric in (task.metric_on(split), *task.optional_metrics)
        ]
        for other in self.measured("test" if split == "test" else "dev"):
            task = self.tasks.get(other.task)
            if task and (
                task.kind is None or (split == "test" and other.metric not in task.computed_metrics)
            ):
                found.append(other)
        return list(dict.fromkeys(found))


# Texts and probabilities are most of a predictions file, and few metrics need the latter.
NUMBERS = ["split", "task", "id", "label", "prediction"]


def _uses_probabilities(task: TaskInfo) -> bool:
    return any(map(needs_probabilities, task.computed_metrics))


def _scored_columns(tasks: Mapping[str, TaskInfo]) -> list[str]:
    """The columns of a predictions file that these tasks' metrics need."""
    if any(map(_uses_probabilities, tasks.values())):
        return [*NUMBERS, "probabilities"]
    return NUMBERS


@dataclass
class Scorer:
    """Computes a run's metrics from the run's predictions. Runs on equal examples get one `ExampleSet`."""

    seen: list[ExampleSet] = field(default_factory=list)

    def score(
        self, frame: pd.DataFrame | None, tasks: Mapping[str, TaskInfo], result: Result | None
    ) -> SeedResult:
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
        return SeedResult(metrics, answers, result)

    def _answers_by_split_and_task(
        self, frame: pd.DataFrame, tasks: Mapping[str, TaskInfo]
    ) -> dict[tuple[str, str], Answers]:
        labelled = frame[frame["label"].notna()]
        return {
            (split, name): self._answers(rows.sort_values("id", kind="stable"), tasks[name])
            for (split, name), rows in labelled.groupby(["split", "task"])
            if name in tasks and tasks[name].computed_metrics
        }

    def _answers(self, rows: pd.DataFrame, task: TaskInfo) -> Answers:
        examples = self._example_set(pd.Index(rows["id"]), rows["label"].to_numpy(np.float64))
        probabilities = None
        if _uses_probabilities(task):
            probabilities = np.stack(rows["probabilities"].tolist())
        return Answers(examples, rows["prediction"].to_numpy(np.float64), probabilities, task.positive)

    def _example_set(self, ids: pd.Index, labels: Array) -> ExampleSet:
        for known in self.seen:
            if np.array_equal(known.labels, labels) and known.ids.equals(ids):
                return known
        self.seen.append(ExampleSet(ids, labels))
        return self.seen[-1]


def _label(text: str) -> str:
    """1 and 1.0 are one class."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def _label_order(text: str) -> tuple[float, str]:
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else math.inf, text


def _with_classes(
    tasks: Mapping[str, TaskInfo], classes: Mapping[str, tuple[str, ...]]
) -> dict[str, TaskInfo]:
    return {
        name: task.model_copy(update={"classes": classes[name]}) if task.classes and name in classes else task
        for name, task in tasks.items()
    }


def _without_probabilities(task: TaskInfo) -> TaskInfo:
    """The task without the optional metrics that need probabilities."""
    kept = tuple(metric for metric in task.optional_metrics if not needs_probabilities(metric))
    return task.model_copy(update={"optional_metrics": kept})


class ArmReader:
    """Reads each arm once, when it is first asked for."""

    def __init__(self, study: StudyRecord) -> None:
        self.study = study
        self.infos = {info.name: info for info in study.manifest.arms}
        self.labels = Naming(study.manifest)
        self._scorer = Scorer()
        self._arms: dict[str, ArmResults] = {}

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """By arm, in order of seed."""
        by_arm = defaultdict(list)
        for trial in sorted(self.study.trials, key=lambda trial: trial.seed):
            by_arm[trial.arm].append(trial)
        return {name: by_arm[name] for name in self.infos}

    def results(self, name: str) -> dict[int, Result]:
        """The finished trials' results, by seed."""
        found = {t.seed: t.result for t in self.trials[name] if t.state == "complete" and t.result}
        if not (classes := self._classes[self.infos[name].dataset]):
            return found
        return {
            seed: result.model_copy(update={"tasks": _with_classes(result.tasks, classes)})
            for seed, result in found.items()
        }

    @cached_property
    def _classes(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """By data set and task, all trials' classes together, where a user's code gave each trial its own."""
        seen = defaultdict(set)
        for trial in self.study.trials:
            for name, task in trial.result.tasks.items() if trial.result else ():
                if task.classes and not task.hashes:
                    seen[self.infos[trial.arm].dataset, name].add(task.classes)
        merged: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        for (dataset, name), found in seen.items():
            if len(found) > 1:
                labels = {_label(text) for classes in found for text in classes}
                merged[dataset][name] = tuple(sorted(labels, key=_label_order))
        return merged

    def _by_label(self, frame: pd.DataFrame, trial: TrialRecord) -> pd.DataFrame:
        """With each class under the index that it has in every trial."""
        classes = self._classes[self.infos[trial.arm].dataset]
        for name, task in trial.result.tasks.items() if trial.result else ():
            if task.classes and name in classes:
                indices = {
                    own: float(classes[name].index(_label(text))) for own, text in enumerate(task.classes)
                }
                for column in ("label", "prediction"):
                    frame[column] = frame[column].mask(frame["task"] == name, frame[column].map(indices))
        return frame

    def arm(self, name: str) -> ArmResults:
        if name not in self.infos:
            raise InputError(f"The study has no arm '{name}'. {suggest(name, self.infos)}")
        if name not in self._arms:
            info = self.infos[name]
            found = self._ensemble(info) if info.members else self._trained(info)
            self._arms[name] = replace(found, shown=self.labels.arms[name])
        return self._arms[name]

    def predictions(self, name: str, seed: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """A complete run's predictions. `columns` must include `NUMBERS`."""
        info = self.infos[name]
        if not info.members:
            trial = next(trial for trial in self.trials[name] if trial.seed == seed)
            return self._by_label(trial.predictions(None if columns is None else list(columns)), trial)
        if columns is not None and info.combine == "mean":
            columns = list(dict.fromkeys([*columns, "probabilities"]))
        frames = [self.predictions(member, seed, columns) for member in info.members]
        return combine(frames, self._shared_tasks(info), info.combine)

    def _trained(self, info: ArmInfo) -> ArmResults:
        results = self.results(info.name)
        runs = {}
        for seed, result in results.items():
            columns = _scored_columns(result.tasks)
            frame = self.predictions(info.name, seed, columns) if result.has_predictions else None
            runs[seed] = self._scorer.score(frame, result.tasks, result)
        tasks = next((result.tasks for result in results.values()), {})
        failed = frozenset(
            trial.seed for trial in self.trials[info.name] if trial.state in ("failed", "pruned")
        )
        return ArmResults(info, tasks, runs, len(self.trials[info.name]), failed=failed)

    def _shared_tasks(self, info: ArmInfo) -> dict[str, TaskInfo]:
        first, *others = (self.arm(member).tasks for member in info.members)
        return {name: task for name, task in first.items() if all(name in tasks for tasks in others)}

    def _ensemble(self, info: ArmInfo) -> ArmResults:
        members = [self.arm(member) for member in info.members]
        tasks, planned = self._shared_tasks(info), min(member.planned for member in members)
        seeds = [seed for seed in members[0].runs if all(seed in member.runs for member in members)]
        if any(not member.runs[seed].answers for member in members for seed in seeds):
            return ArmResults(
                info, {}, {}, planned, "A member has no predictions. Return them from its trainer."
            )
        if info.combine != "mean":
            for task in tasks.values():
                if needs_probabilities(task.metric):
                    problem = f"{metric_title(task.metric)} needs probabilities: set 'combine: mean'."
                    return ArmResults(info, {}, {}, planned, problem)
            tasks = {name: _without_probabilities(task) for name, task in tasks.items()}
        try:
            runs = {
                s: self._scorer.score(self.predictions(info.name, s, NUMBERS), tasks, None) for s in seeds
            }
        except InputError as error:
            return ArmResults(info, {}, {}, planned, str(error))
        ended = frozenset.intersection(*(member.ended for member in members))
        return ArmResults(info, tasks, runs, planned, failed=ended.difference(runs))
