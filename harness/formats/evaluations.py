"""`LoggedEvaluation`: one model on one task, as an evaluation tool logged it, with a score for each example."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from harness.errors import InputError, suggest


class LoggedExample(NamedTuple):
    """One example's score under one metric."""

    id: str
    score: float
    cluster: str = ""
    """The example's task, where several tasks are pooled. Otherwise empty."""
    text: str = ""
    """The start of the example's question, by which a reader can recognise the example."""


ExamplesByMetric = dict[str, list[LoggedExample]]
TEXT_LENGTH = 300


@dataclass(frozen=True)
class LoggedEvaluation:
    """One model on one task."""

    path: Path
    """The log. One log may hold several tasks."""
    task: str
    settings: Mapping[str, Any]
    """What the tool says that it ran with: `model`, and such settings as the number of shots and the seed."""
    metrics: Mapping[str, float]
    """The figures that the tool reported, in its order, without their standard errors."""
    read_examples: Callable[[], ExamplesByMetric]
    """Reads the scores that the tool logged for each example, unchecked. `examples` gives the checked scores."""
    state: str = "finished"
    """`finished`, or the tool's word for how the evaluation ended."""
    lower_is_better: Mapping[str, bool] = field(default_factory=dict)
    """The direction of each metric for which the log states one."""
    is_group: bool = False
    """Whether the metrics sum up other tasks of the same log, as `mmlu` does. A group has no examples."""

    @cached_property
    def examples(self) -> ExamplesByMetric:
        """The per-example scores by metric, for each metric whose reported value is the mean of those scores.

        Metrics such as BLEU, F1 and perplexity are not such means, and so are left out.
        """
        return {
            metric: examples
            for metric, examples in self.read_examples().items()
            if examples and _is_mean(self.metrics.get(metric, math.nan), examples)
        }


def _is_mean(reported: float, examples: Iterable[LoggedExample]) -> bool:
    return math.isclose(reported, fmean(example.score for example in examples), rel_tol=1e-6, abs_tol=1e-9)


def pooled_examples(
    evaluations: Sequence[LoggedEvaluation], metric: str | None = None
) -> list[LoggedExample]:
    """The scores by example of one run, which may span several tasks.

    With one task, ids are the tool's own, so that two prompts for the same examples pair up although they are
    two tasks. With several tasks, an id is `task/id`, and the task is the example's cluster.

    Args:
        evaluations: The tasks of one run. Groups of tasks are passed over.
        metric: The metric's name. None takes the first that the tool reported with scores by example.

    Raises:
        InputError: A task did not finish, is there twice, or has no such scores.
    """
    tasks = [evaluation for evaluation in evaluations if not evaluation.is_group]
    seen: dict[str, LoggedEvaluation] = {}
    for evaluation in tasks:
        if evaluation.state != "finished":
            raise InputError(f"{evaluation.path}: this evaluation did not finish ({evaluation.state}).")
        first = seen.setdefault(evaluation.task, evaluation)
        if first is not evaluation:
            raise InputError(f"{first.path} and {evaluation.path} both hold the task {evaluation.task}.")
        metric = metric or next((name for name in evaluation.metrics if name in evaluation.examples), None)
        if metric not in evaluation.examples:
            raise InputError(f"{evaluation.path}: {_why_no_examples(evaluation, metric)}")
    if metric is None:
        return []
    if len(tasks) == 1:
        return tasks[0].examples[metric]
    return [
        example._replace(id=f"{evaluation.task}/{example.id}", cluster=evaluation.task)
        for evaluation in tasks
        for example in evaluation.examples[metric]
    ]


def _why_no_examples(evaluation: LoggedEvaluation, metric: str | None) -> str:
    task = evaluation.task
    if metric is not None and metric not in evaluation.metrics:
        return f"the task {task} has no metric {metric}. {suggest(metric, evaluation.metrics)}"
    if not evaluation.read_examples():
        return f"the task {task} has no scores by example. Have the tool log them (lm-eval: --log_samples)."
    return f"the {metric or 'score'} of {task} is not the mean of the scores that are logged by example."
