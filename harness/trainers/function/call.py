"""Run a user's own training function as a trial."""

import importlib
import inspect
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import TrialError
from harness.files import write_text
from harness.hardware import describe_hardware
from harness.records import EpochResult
from harness.store.ledger import Ledger
from harness.store.predictions import write_predictions
from harness.trainers.function.results import named_metrics, read_return, scored_task, with_total
from harness.trainers.job import Channel, Job

if TYPE_CHECKING:
    from harness.trainers.function.trainer import FunctionTrial


class EpochReporter:
    """A `harness.Reporter`."""

    def __init__(self, job: Job, trial: "FunctionTrial") -> None:
        self.device, self.profile = trial.device, trial.profile
        self.folder = job.ledger.checkpoints / trial.key / "own"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._job, self._trial, self._channel = job, trial, Channel(job)
        self._before = reported_history(job.ledger, trial)
        self.epochs: list[EpochResult] = []
        self._last = time.monotonic()

    def __call__(self, epoch: int | None = None, **metrics: float) -> None:
        if epoch and not self.epochs:
            self.epochs = self._before[: epoch - 1]
        named = named_metrics(metrics)
        name = self._trial.objective or next(iter(metrics), "")
        point = EpochResult(
            number=len(self.epochs) + 1,
            stage="train",
            steps=1,
            seconds=time.monotonic() - self._last,
            finished_at=time.time(),
            trained_by=self._job.trained_by,
            metrics=with_total(named, scored_task(self._trial, name)),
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


def _curve_file(ledger: Ledger, trial: "FunctionTrial") -> Path:
    return ledger.checkpoint(trial.key, "curve.jsonl")


def reported_history(ledger: Ledger, trial: "FunctionTrial") -> list[EpochResult]:
    """What an unfinished trial has reported. A line that is still being written is left out."""
    try:
        lines = _curve_file(ledger, trial).read_text().split("\n")[:-1]
    except FileNotFoundError:
        return []
    return [EpochResult.model_validate_json(line) for line in lines]


def call_function(job: Job, trial: "FunctionTrial") -> None:
    report = EpochReporter(job, trial)
    with _imported(trial) as function:
        random.seed(trial.seed)
        np.random.seed(trial.seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(job.threads)
            torch.manual_seed(trial.seed)
        arguments = (trial.model_dump()["config"], trial.seed, report)
        returned = function(*arguments[: 2 if len(inspect.signature(function).parameters) == 2 else 3])
    result, predictions = read_return(
        returned, trial, report.epochs, describe_hardware(trial.device, job.threads)
    )
    if predictions is not None:
        write_predictions(job.ledger.predictions(trial.key), [predictions])
    job.ledger.write_result(trial.key, trial, result)
    shutil.rmtree(report.folder.parent, ignore_errors=True)


@contextmanager
def _imported(trial: "FunctionTrial") -> Iterator[Callable[..., Any]]:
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
