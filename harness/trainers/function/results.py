"""Turn what a user's training function reports and returns into metrics, predictions and a result."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from harness.errors import TrialError, suggest
from harness.metrics import METRICS, Direction, Kind, measure
from harness.records import EpochResult, Metrics, Result, TaskInfo, overall, score_name
from harness.store.predictions import prediction_table

if TYPE_CHECKING:
    from harness.trainers.function.trainer import FunctionTrial

TASK = "main"
LOWER_IS_BETTER = re.compile(r"loss|error|perplexity|(^|_)(r?mse|mae|nll|ppl|wer)($|_)", re.IGNORECASE)


def read_return(
    returned: Any, trial: "FunctionTrial", reported: list[EpochResult], hardware: str
) -> tuple[Result, pa.Table | None]:
    """The result, and the predictions if the function gave any."""
    if not isinstance(returned, Mapping):
        returned = {trial.objective or "score": returned}
    values = {name: value for name, value in returned.items() if name != "predictions"}
    metrics, table, kind, classes = named_metrics(values), None, None, tuple[str, ...]()
    if (given := returned.get("predictions")) is not None:
        table, kind, classes = _predictions(given, trial.objective or next(iter(values), ""))
        measured = measure(kind, table["label"].to_numpy(), table["prediction"].to_numpy())
        metrics |= {f"dev/{TASK}/{name}": value for name, value in measured.items()}
    names = [name.rpartition("/")[2] for name in metrics if name.startswith("dev/")]
    objective = trial.objective or next(iter(names), "")
    if objective not in names:
        raise TrialError(
            f"{trial.function} returned no metric '{objective}'. {suggest(objective, names)[:-1]}"
        )
    if metrics[f"dev/{TASK}/{objective}"] is None and kind is None:
        raise TrialError(f"it diverged: {trial.function} returned a '{objective}' that is not finite")
    task = scored_task(trial, objective).model_copy(update={"kind": kind, "classes": classes})
    epochs = [item.model_copy(update={"metrics": with_total(item.metrics, task)}) for item in reported]
    result = Result(
        tasks={TASK: task},
        epochs=tuple(epochs),
        selected_epoch=len(epochs),
        metrics=with_total(metrics, task),
        has_predictions=table is not None,
        hardware=hardware,
    )
    return result, table


def usual_direction(metric: str) -> Direction:
    return "minimize" if LOWER_IS_BETTER.search(metric) else "maximize"


def scored_task(trial: "FunctionTrial", metric: str) -> TaskInfo:
    lower = (trial.direction or usual_direction(metric)) == "minimize"
    return TaskInfo(kind=None, metric=metric, scale=(-1.0 if lower else 1.0, 0.0))


def named_metrics(values: Mapping[str, Any]) -> Metrics:
    """`train_loss` is a train metric and `test_f1` a test one. All others count as dev."""
    metrics: Metrics = {}
    for name, value in values.items():
        if not re.fullmatch(r"[\w.\- ]{1,100}", str(name)):
            raise TrialError(f"the metric name {name!r} may hold only letters, digits, '.', '-' and '_'")
        try:
            number = float(value)
        except (TypeError, ValueError):
            raise TrialError(f"the metric '{name}' must be a number, not {value!r:.60}") from None
        split, _, rest = str(name).partition("_")
        label = f"{split}/{TASK}/{rest}" if split in ("train", "test") and rest else f"dev/{TASK}/{name}"
        metrics[label] = number if math.isfinite(number) else None
    return metrics


def with_total(metrics: Metrics, task: TaskInfo) -> Metrics:
    name = score_name("dev")
    others = {key: value for key, value in metrics.items() if key != name}
    if task.kind is None and metrics.get(f"dev/{TASK}/{task.metric}") is None:
        return others
    total = overall({TASK: task}, metrics, "dev")
    return others if total is None else others | {name: total}


def _predictions(given: Any, objective: str) -> tuple[pa.Table, Kind, tuple[str, ...]]:
    """From a dict of columns or a DataFrame: `label` and `prediction`, and if wanted `id` and `text`."""
    try:
        labels, guesses = np.asarray(given["label"]), np.asarray(given["prediction"])
    except (KeyError, TypeError, IndexError):
        raise TrialError("'predictions' needs the columns 'label' and 'prediction'") from None
    if labels.ndim != 1 or labels.shape != guesses.shape or not len(labels):
        raise TrialError(
            f"'predictions' has labels of shape {labels.shape} and predictions of {guesses.shape}"
        )
    continuous = "f" in (labels.dtype.kind, guesses.dtype.kind)
    if continuous and not (np.isfinite(labels).all() and np.isfinite(guesses).all()):
        raise TrialError("it diverged: some of its predictions are not finite")
    known: list[Kind] = [kind for kind, metrics in METRICS.items() if objective in metrics]
    kind: Kind = known[0] if known else "regression" if continuous else "classification"
    classes: tuple[str, ...] = ()
    if kind == "classification":
        names, codes = np.unique(np.concatenate([labels, guesses]), return_inverse=True)
        classes, labels, guesses = tuple(map(str, names)), codes[: len(labels)], codes[len(labels) :]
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
    return prediction_table("dev", TASK, examples, guesses.astype(np.float64), None), kind, classes
