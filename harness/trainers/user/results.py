"""Turn the numbers that a user's code reports into named metrics, a curve and a scored result."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from harness.errors import NoMetricError, TrialError, suggest
from harness.files import write_text
from harness.metrics import METRICS, Array, Direction, Kind, measure, usual_direction
from harness.records import ONLY_TASK, EpochResult, Metrics, Result, TaskInfo, overall, score_name
from harness.store.ledger import Ledger
from harness.store.predictions import prediction_table, write_predictions
from harness.trainers.job import Job

CLOCKS = ("epoch", "step", "global_step", "iteration", "iter")
NEVER_THE_SCORE = {*CLOCKS, "lr", "learning_rate", "seed"}
LONGEST_LIST = 20
"""A longer list of numbers is data, not metrics."""


def numbers(values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Every number in a mapping, with dotted names for nested ones. Whatever else it holds is left out."""
    found: dict[str, float] = {}
    for key, value in values.items():
        name = " ".join(f"{prefix}{key}".split())[:200]
        if getattr(value, "ndim", 0) and len(value) <= LONGEST_LIST:
            value = value.tolist()[0] if tuple(value.shape) == (1,) else value.tolist()
        if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            found |= numbers(value, f"{name}.")
        elif name:
            with suppress(TypeError, ValueError, RuntimeError, OverflowError):
                found[name] = float(value)
    return found


def metric_key(name: str) -> str:
    """`train_loss` is a train metric and `test/f1` a test one. All others count as dev."""
    match = re.fullmatch(r"(train|test)[_/](.+)", name)
    return f"{match[1]}/{ONLY_TASK}/{match[2]}" if match else f"dev/{ONLY_TASK}/{name}"


def metric_name(key: str) -> str:
    split, _, name = key.split("/", 2)
    return name if split == "dev" else f"{split}_{name}"


def named_metrics(values: Mapping[str, float]) -> Metrics:
    return {metric_key(name): value if math.isfinite(value) else None for name, value in values.items()}


def default_objective(metrics: Iterable[str], validation_first: bool = False) -> str | None:
    """The first dev metric, or failing that the first test metric, or the first train metric."""

    def rank(key: str) -> tuple[int, bool]:
        validation = re.match(r"(val|valid|validation|dev|eval)[^a-z]", metric_name(key), re.IGNORECASE)
        return ("dev", "test", "train").index(key.partition("/")[0]), validation_first and not validation

    usable = [key for key in metrics if key.split("/", 2)[2].lower() not in NEVER_THE_SCORE]
    return metric_name(min(usable, key=rank)) if usable else None


def find_metric(name: str, metrics: Collection[str]) -> str | None:
    """The metric that a user calls `name`. Its letter case and a prefix such as `val_` may be left out."""
    for key in (metric_key(name), f"dev/{ONLY_TASK}/{name}"):
        if key in metrics:
            return metric_name(key)
    pattern = rf"((val|valid|validation|dev|eval|test)[_/])?{re.escape(name)}"
    alike = {metric_name(key) for key in metrics if re.fullmatch(pattern, metric_name(key), re.IGNORECASE)}
    return alike.pop() if len(alike) == 1 else None


def scored_task(task: TaskInfo, metric: str, direction: Direction | None) -> TaskInfo:
    lower = (direction or usual_direction(metric)) == "minimize"
    return task.model_copy(update={"metric": metric, "scale": (-1.0 if lower else 1.0, 0.0)})


def with_total(metrics: Metrics, task: TaskInfo) -> Metrics:
    """With the score of this task. The metric that is scored counts as dev, whatever its name."""
    total, scored = score_name("dev"), f"dev/{ONLY_TASK}/{task.metric}"
    metrics = {
        scored if key == metric_key(task.metric) else key: value
        for key, value in metrics.items()
        if key != total
    }
    if scored not in metrics or (task.kind is None and metrics[scored] is None):
        return metrics
    return metrics | {total: overall({ONLY_TASK: task}, metrics, "dev")}


def score(result: Result, objective: str | None, direction: Direction | None, best: bool) -> Result:
    """A stored result, scored as the study now asks. Changing how it is scored trains nothing."""
    task, given = result.tasks[ONLY_TASK], [key for key in result.metrics if key != score_name("dev")]
    metric = find_metric(objective or task.metric, given)
    if metric is None:
        raise NoMetricError(
            f"it gave no metric '{objective}'. {suggest(str(objective), map(metric_name, given))[:-1]}"
        )
    task = scored_task(task, metric, direction)
    epochs = tuple(
        epoch.model_copy(update={"metrics": with_total(epoch.metrics, task)}) for epoch in result.epochs
    )
    changes: dict[str, Any] = {
        "tasks": {ONLY_TASK: task},
        "epochs": epochs,
        "metrics": with_total(result.metrics, task),
    }
    if best:
        changes |= _best_point(result, task, epochs, changes["metrics"])
    if score_name("dev") not in changes["metrics"]:
        raise TrialError(f"it diverged: its '{metric}' is not finite")
    return result.model_copy(update=changes)


def _best_point(
    result: Result, task: TaskInfo, epochs: Sequence[EpochResult], last: Metrics
) -> dict[str, Any]:
    """The fields of a result that reports the best point of its curve."""
    total = score_name("dev")
    scored = [epoch for epoch in epochs if epoch.metrics.get(total) is not None]
    if not scored or (task.kind and task.metric in METRICS[task.kind]):
        why = "is computed from the predictions" if scored else "was not reported as a curve"
        return {"notes": (*result.notes, f"'result: best' has no effect where {task.metric} {why}.")}
    best = max(scored, key=lambda epoch: epoch.metrics[total] or 0.0)
    # What was measured only once, such as a final test, has no other point to come from.
    counts = Counter(key for epoch in epochs for key in epoch.metrics)
    once = {key: value for key, value in last.items() if counts[key] <= 1}
    return {"selected_epoch": best.number, "metrics": once | best.metrics}


class Curve:
    """The points that an unfinished trial has reported, in a file that the driver reads as it grows."""

    def __init__(self, ledger: Ledger, key: str) -> None:
        self.path = ledger.checkpoint(key, "curve.jsonl")

    def read(self) -> list[EpochResult]:
        """A line that is still being written is left out."""
        try:
            lines = self.path.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        return [EpochResult.model_validate_json(line) for line in lines]

    def before(self, position: float | None) -> list[EpochResult]:
        """The points of earlier attempts that still stand when a new one starts at this position."""
        if position is None:
            return []
        return [
            point
            for point in self.read()
            if (point.number if point.position is None else point.position) < position
        ]

    def write(self, points: Iterable[EpochResult]) -> None:
        write_text(self.path, "".join(f"{point.model_dump_json()}\n" for point in points))

    def append(self, point: EpochResult) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{point.model_dump_json()}\n")


def unscored_result(
    job: Job,
    metrics: Metrics,
    epochs: Sequence[EpochResult],
    predictions: Any,
    objective: str | None,
    source: str = "",
) -> Result:
    """A result as it is stored, naming its default objective. Its predictions, if any, are written here."""
    task = TaskInfo(kind=None, metric="", source=source)
    notes: list[str] = []
    if predictions is not None:
        table, kind, classes = read_predictions(
            predictions, objective or default_objective(metrics) or "", notes
        )
        write_predictions(job.ledger.predictions(job.trial.key), [table])
        task = task.model_copy(update={"kind": kind, "classes": classes})
        for name, value in measure(kind, table["label"].to_numpy(), table["prediction"].to_numpy()).items():
            reported, metrics = metrics.get(metric_key(name)), metrics | {metric_key(name): value}
            if reported is not None and value is not None and not math.isclose(reported, value, abs_tol=5e-3):
                notes.append(
                    f"The reported {name} differs from that of the predictions, which is the one shown."
                )
    default = default_objective(metrics, validation_first=bool(source))
    if default is None:
        raise NoMetricError("it gave no metric: a result must be a number, or a mapping that holds numbers")
    return Result(
        tasks={ONLY_TASK: task.model_copy(update={"metric": default})},
        epochs=tuple(epochs),
        selected_epoch=len(epochs),
        metrics=metrics,
        has_predictions=predictions is not None,
        notes=tuple(notes),
    )


def _kind(labels: Array, guesses: Array, objective: str, notes: list[str]) -> Kind:
    """The objective's kind where the predictions can be of it, and else the one that their type suggests."""
    continuous = "f" in (labels.dtype.kind, guesses.dtype.kind)
    if objective not in METRICS["classification"]:
        return "regression" if continuous or objective in METRICS["regression"] else "classification"
    if continuous and (guesses % 1).any() and not (labels % 1).any():
        notes.append(
            f"The predictions are fractions and not classes, so {objective} is not computed from them. "
            "Give each example's predicted class."
        )
        return "regression"
    return "classification"


def read_predictions(given: Any, objective: str, notes: list[str]) -> tuple[pa.Table, Kind, tuple[str, ...]]:
    """From a dict of columns or a DataFrame: `label` and `prediction`, and if wanted `id` and `text`.

    What the user should know about them is added to `notes`.
    """
    try:
        labels, guesses = np.asarray(given["label"]), np.asarray(given["prediction"])
    except (KeyError, TypeError, IndexError):
        raise TrialError("'predictions' needs the columns 'label' and 'prediction'") from None
    if labels.ndim != 1 or labels.shape != guesses.shape or not len(labels):
        raise TrialError(
            f"'predictions' has labels of shape {labels.shape} and predictions of {guesses.shape}"
        )
    types = {labels.dtype.kind, guesses.dtype.kind}
    if "f" in types and not types <= set("biuf"):
        raise TrialError(
            "'predictions' has floats in one column, and something other than numbers in the other"
        )
    if "f" in types and not (np.isfinite(labels).all() and np.isfinite(guesses).all()):
        raise TrialError("it diverged: some of its predictions are not finite")
    kind = _kind(labels, guesses, objective, notes)
    classes: tuple[str, ...] = ()
    if kind == "classification":
        names, codes = np.unique(np.concatenate([labels, guesses]), return_inverse=True)
        classes, labels, guesses = tuple(map(str, names)), codes[: len(labels)], codes[len(labels) :]
        if not np.isin(guesses, labels).any():
            notes.append("No prediction is one of the labels, so all count as wrong. Are both written alike?")
    ids = [str(item) for item in given.get("id", range(len(labels)))]
    if len(set(ids)) != len(labels):
        raise TrialError("the 'id' column of 'predictions' must name each example once")
    examples = pa.table(
        {
            "id": ids,
            "text_a": [str(text) for text in given.get("text", [""] * len(ids))],
            "label": labels.astype(np.float64),
        }
    )
    return prediction_table("dev", ONLY_TASK, examples, guesses.astype(np.float64), None), kind, classes
