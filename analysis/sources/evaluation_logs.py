"""The logs of lm-evaluation-harness and Inspect as runs: one for each model and task, or a row for each example."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from analysis.sources.request import Request
from analysis.sources.run_table import METRIC_PREFIX, RunTable, bare
from harness.errors import InputError
from harness.formats import inspect_logs, lm_eval
from harness.formats.evaluations import LoggedEvaluation, pooled_examples
from harness.formats.logged_run import LoggedRun
from harness.metrics import Direction
from harness.wording import first_few

FORMATS = {"lm-eval": lm_eval, "Inspect": inspect_logs}
ID_COLUMNS = ("id", "doc_id", "sample_id", "example")
"""The names under which `--example` finds the examples' ids."""


def is_evaluation_log(path: Path) -> bool:
    return any(module.is_log(path) for module in FORMATS.values())


@dataclass
class EvaluationLogs:
    """The evaluations of a source."""

    runs: list[tuple[str, LoggedEvaluation]]
    """The evaluations, as (the tool's name, the evaluation) pairs."""

    @classmethod
    def of(cls, files: Sequence[Path], problems: list[str]) -> Self:
        """Read the logs among these files. A sentence is added to `problems` for each that cannot be read."""
        runs = []
        for tool, module in FORMATS.items():
            for path in module.find_logs(files):
                try:
                    runs += [(tool, evaluation) for evaluation in module.read_log(path)]
                except InputError as error:
                    problems.append(f"Not read: {error}")
        return cls(runs)

    def chosen(self, request: Request) -> list[tuple[str, LoggedEvaluation]]:
        """The evaluations to report: every single task, and a group of tasks only if `--where` names the group.

        A group repeats its tasks' examples, which would then count twice. If that leaves nothing, all are reported.
        """
        named = request.where.get("task", ())
        return [(tool, run) for tool, run in self.runs if not run.is_group or run.task in named] or self.runs

    @staticmethod
    def names(chosen: Iterable[tuple[str, LoggedEvaluation]]) -> list[str]:
        return [f"{run.settings.get('model')}: {run.task}" for _, run in chosen]

    @staticmethod
    def run_of(chosen: tuple[str, LoggedEvaluation]) -> LoggedRun:
        tool, run = chosen
        directions: dict[str, Direction] = {
            name: "minimize" if is_lower else "maximize" for name, is_lower in run.lower_is_better.items()
        }
        settings = {"task": run.task, **run.settings}
        return LoggedRun(
            run.path, tool, settings, finals=dict(run.metrics), state=run.state, directions=directions
        )

    def add_to(
        self, table: RunTable, chosen: Mapping[str, tuple[str, LoggedEvaluation]], request: Request
    ) -> None:
        """Add to a table of runs what only evaluation logs have: notes on groups of tasks, and scores by example.

        `chosen` holds the tool's name and the evaluation for each row of `table`, by the row's name.
        """
        runs = {name: run for name, (_, run) in chosen.items() if name in table.rows.index}
        if len(runs) == len(table.rows):
            table.rows = table.rows.drop(columns=table.rows.filter(regex=r"^(arm|level\d+)$").columns)
            table.row_is = "A row is one model's evaluation on one task."
        groups = dict.fromkeys(run.task for _, run in self.runs if run.is_group)
        if left := [task for task in groups if all(run.task != task for run in runs.values())]:
            table.notes.append(f"Groups of tasks are read only with --where task=NAME: {first_few(left)}.")
        if request.example:
            _to_examples(table, runs, request)
        elif not request.metric:
            _suggest_examples(table, [run for run in runs.values() if run.state == "finished"])


def _suggest_examples(table: RunTable, runs: Sequence[LoggedEvaluation]) -> None:
    """Have the listing suggest `--example`, if there are runs to compare on the same examples."""
    if len(runs) < 2:
        return
    shared = (name for name in runs[0].metrics if all(name in run.metrics for run in runs))
    metric = next((name for name in shared if all(name in run.examples for run in runs)), None)
    if metric is None:
        return
    table.likely_score = f"metrics.{metric}"
    asked = {run.task: [(example.id, example.text) for example in run.examples[metric]] for run in runs}
    if len(asked) < len(runs) or all(own == asked[runs[0].task] for own in asked.values()):
        table.likely_flags = {"example": "id"}


def _to_examples(table: RunTable, runs: Mapping[str, LoggedEvaluation], request: Request) -> None:
    """Repeat each run's row for each of its examples, with the examples' scores in the place of the run's."""
    id_column = next((name for name in request.example if name in ID_COLUMNS), None)
    if id_column is None:
        raise InputError(f"{table.origin}: in these logs, the examples' ids are given by --example id.")
    table.keep_where(request.where.items())
    metrics = [bare(table.column(name, "--metric", METRIC_PREFIX)) for name in request.metric]
    wanted = [runs[name] for name in table.rows.index if name in runs]
    is_apart = not request.arm or "task" in (*map(bare, request.run_columns), *request.example)
    has_tasks = not is_apart and len({run.task for run in wanted}) > 1
    parts = []
    for name in table.rows.index:
        run = runs.get(name)
        if run is None or run.state != "finished" or (metrics and metrics[0] not in run.metrics):
            parts.append(pd.DataFrame({id_column: ["-"], "text": ""}, [name]))
            continue
        first = pooled_examples([run], metrics[0] if metrics else None)
        ids = [example.id for example in first]
        part = pd.DataFrame({id_column: ids, "text": [example.text for example in first]}, [name] * len(ids))
        for metric in filter(run.metrics.__contains__, metrics or run.examples):
            scores = {example.id: repr(example.score) for example in pooled_examples([run], metric)}
            part[f"metrics.{metric}"] = part[id_column].map(scores)
        if has_tasks:
            part[id_column] = f"{run.task}/" + part[id_column]
        parts.append(part)
    examples = pd.concat(parts).fillna("")
    settings = table.rows.drop(columns=table.rows.filter(regex=r"^metrics\.").columns).loc[examples.index]
    table.rows = settings.assign(**{column: examples[column].to_numpy() for column in examples})
    table.rows = table.rows.set_axis(range(1, len(examples) + 1))
    table.unit, table.example, table.example_text = "example", id_column, "text"
    table.forget_roles()
