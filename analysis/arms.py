"""An arm as the analysis sees it: its metrics and its answers, seed by seed."""

from dataclasses import dataclass

import pandas as pd

from analysis.measures import Measure, parse_key
from harness.metrics import Array
from harness.records import ArmInfo, Metrics, Result, TaskInfo


@dataclass(frozen=True, eq=False)
class ExampleSet:
    """A task's labelled examples on one split, sorted by id. Equal sets are one object: compare with `is`."""

    ids: pd.Index
    labels: Array


@dataclass(frozen=True)
class Answers:
    examples: ExampleSet
    predictions: Array


@dataclass(frozen=True)
class Run:
    """One arm on one seed."""

    metrics: Metrics
    answers: dict[tuple[str, str], Answers]
    """By split and task."""
    result: Result | None
    """None for an ensemble."""


@dataclass(frozen=True, eq=False)
class Arm:
    info: ArmInfo
    tasks: dict[str, TaskInfo]
    runs: dict[int, Run]
    """The complete ones, by seed."""
    planned: int
    problem: str = ""
    """Why an ensemble could not be formed."""

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs.values() if run.result]

    def values(self, measure: Measure, split: str) -> dict[int, float]:
        """By seed, where it was measured."""
        found = {seed: measure.value(run.metrics, split) for seed, run in self.runs.items()}
        return {seed: value for seed, value in found.items() if value is not None}

    def undefined(self, measure: Measure, split: str) -> list[int]:
        return [seed for seed, run in self.runs.items() if run.metrics.get(measure.key(split), 0) is None]

    def answers(self, split: str, task: str) -> dict[int, Answers]:
        return {s: run.answers[split, task] for s, run in self.runs.items() if (split, task) in run.answers}

    @property
    def measures(self) -> list[Measure]:
        """Each task's own metric and, from a trainer that gives no predictions, all else that it reported."""
        own = [Measure(name, task.metric) for name, task in self.tasks.items()]
        keys = [parse_key(key, self.tasks) for run in self.runs.values() for key in run.metrics]
        free = {name for name, task in self.tasks.items() if task.kind is None}
        return list(dict.fromkeys(own + [m for split, m in keys if split == "dev" and m.task in free]))
