"""Run a user's own training function as a trial."""

import importlib
import inspect
import math
import random
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from harness.errors import TrialError, suggest
from harness.files import write_text
from harness.metrics import METRICS, Kind, measure
from harness.records import OVERALL, EpochResult, Metrics, Result, TaskInfo, overall
from harness.training.hardware import describe_hardware
from harness.training.job import Channel, Job
from harness.training.ledger import Ledger
from harness.training.predictions import prediction_table, write_predictions
from harness.training.trial import OwnTrial

TASK = "main"
LOWER_IS_BETTER = re.compile(r"loss|error|perplexity|(^|_)(r?mse|mae|nll|ppl|wer)($|_)", re.IGNORECASE)


class Reporter:
    """A `harness.Report`."""

    def __init__(self, job: Job, trial: OwnTrial) -> None:
        self.device, self.profile = trial.device, trial.profile
        self.folder = job.ledger.checkpoints / trial.key / "own"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._job, self._trial, self._channel = job, trial, Channel(job)
        self._before = own_history(job.ledger, trial)
        self.epochs: list[EpochResult] = []
        self._last = time.monotonic()

    def __call__(self, epoch: int | None = None, **metrics: float) -> None:
        if epoch and not self.epochs:
            self.epochs = self._before[: epoch - 1]
        named = _named(metrics)
        name = self._trial.objective or next(iter(metrics), "")
        point = EpochResult(
            number=len(self.epochs) + 1,
            stage="train",
            steps=1,
            seconds=time.monotonic() - self._last,
            finished_at=time.time(),
            payer=self._job.payer,
            metrics=_with_total(named, _task(self._trial, name)),
        )
        self.epochs.append(point)
        self._last = time.monotonic()
        curve = _curve_file(self._job.ledger, self._trial)
        if len(self.epochs) == 1 or epoch:
            write_text(curve, "".join(f"{item.model_dump_json()}\n" for item in self.epochs))
        else:
            with curve.open("a") as file:
                file.write(f"{point.model_dump_json()}\n")
        self._channel.report(len(self.epochs), 0, now=True)


def _curve_file(ledger: Ledger, trial: OwnTrial) -> Path:
    return ledger.checkpoint(trial.key, "curve.jsonl")


def own_history(ledger: Ledger, trial: OwnTrial) -> list[EpochResult]:
    """What an unfinished trial has reported. A line that is still being written is left out."""
    try:
        lines = _curve_file(ledger, trial).read_text().split("\n")[:-1]
    except FileNotFoundError:
        return []
    return [EpochResult.model_validate_json(line) for line in lines]


def run_own(job: Job, trial: OwnTrial) -> None:
    report = Reporter(job, trial)
    with _imported(trial) as function:
        random.seed(trial.seed)
        np.random.seed(trial.seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(job.threads)
            torch.manual_seed(trial.seed)
        arguments = (trial.model_dump()["config"], trial.seed, report)
        returned = function(*arguments[: 2 if len(inspect.signature(function).parameters) == 2 else 3])
    if not isinstance(returned, Mapping):
        returned = {trial.objective or "score": returned}
    values = {name: value for name, value in returned.items() if name != "predictions"}
    metrics, kind, classes = _named(values), None, tuple[str, ...]()
    if (predictions := returned.get("predictions")) is not None:
        table, kind, classes = _predictions(predictions, trial.objective or next(iter(values), ""))
        write_predictions(job.ledger.predictions(trial.key), [table])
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
    task = _task(trial, objective).model_copy(update={"kind": kind, "classes": classes})
    epochs = [item.model_copy(update={"metrics": _with_total(item.metrics, task)}) for item in report.epochs]
    result = Result(
        tasks={TASK: task},
        epochs=tuple(epochs),
        selected_epoch=len(epochs),
        metrics=_with_total(metrics, task),
        has_predictions=predictions is not None,
        hardware=describe_hardware(trial.device, job.threads),
    )
    job.ledger.write_result(trial, result)
    shutil.rmtree(report.folder.parent, ignore_errors=True)


@contextmanager
def _imported(trial: OwnTrial) -> Iterator[Callable[..., Any]]:
    """The function, run from the study's folder. Its modules are forgotten after, for a worker is reused."""
    module, name = trial.function.split(":")
    known = set(sys.modules)
    sys.path.insert(0, trial.folder)
    # Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    try:
        with chdir(trial.folder):
            importlib.invalidate_caches()
            function = getattr(importlib.import_module(module), name, None)
            if not callable(function):
                raise TrialError(f"the module '{module}' has no function '{name}'")
            yield function
    finally:
        sys.path.remove(trial.folder)
        for added in set(sys.modules) - known:
            top = Path(trial.folder, added.split(".")[0])
            if top.is_dir() or top.with_suffix(".py").is_file():
                del sys.modules[added]


def _task(trial: OwnTrial, metric: str) -> TaskInfo:
    lower = trial.direction == "minimize" if trial.direction else bool(LOWER_IS_BETTER.search(metric))
    return TaskInfo(kind=None, metric=metric, scale=(-1.0 if lower else 1.0, 0.0))


def _named(values: Mapping[str, Any]) -> Metrics:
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


def _with_total(metrics: Metrics, task: TaskInfo) -> Metrics:
    name = f"dev/{OVERALL}/score"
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
