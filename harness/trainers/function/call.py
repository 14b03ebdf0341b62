"""Call a user's function, in the process that was forked for its trial."""

import importlib
import inspect
import os
import random
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import NoMetricError, TrialError
from harness.formats.records import numbers
from harness.records import ONLY_TASK, EpochResult, Record, Result, TaskInfo
from harness.trainers.function.trial import BARE, FunctionTrial
from harness.trainers.job import Channel, Job, Outcome
from harness.trainers.user.predictions import given_rows, keep_returned
from harness.trainers.user.results import Curve, default_objective, named_metrics


class Returned(Record):
    """What the trial's process leaves for the worker."""

    outcome: Outcome
    result: Result | None


def returned_file(job: Job) -> Path:
    return job.lease.with_suffix(".returned")


class EpochReporter:
    """A `harness.Reporter`."""

    def __init__(self, job: Job, trial: FunctionTrial) -> None:
        self.device, self.profile, self.folder = trial.device, trial.profile, trial.own_folder(job.ledger)
        self.epochs: list[EpochResult] = []
        self._job, self._channel, self._curve = job, Channel(job), Curve(job.ledger, trial.key)
        self._last = time.monotonic()

    def __call__(self, epoch: float | None = None, **metrics: Any) -> None:
        position = None if epoch is None else float(epoch)
        if not self.epochs:
            self.epochs = self._curve.before(position)
            self._curve.write(self.epochs)
        point = EpochResult(
            number=len(self.epochs) + 1,
            position=position,
            stage="train",
            steps=1,
            seconds=time.monotonic() - self._last,
            finished_at=time.time(),
            trained_by=self._job.trained_by,
            metrics=named_metrics(numbers(metrics)),
        )
        self.epochs.append(point)
        self._curve.append(point)
        self._last = time.monotonic()
        self._channel.report(len(self.epochs), 0, now=True)


def call_function(job: Job, trial: FunctionTrial) -> Result:
    module, name = trial.function.split(":")
    os.chdir(trial.folder)
    sys.path.insert(0, trial.folder)
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    # Once for what the module draws as it is imported, and again so that the import does not move the draws.
    _seed(trial.seed, job.threads)
    function = getattr(importlib.import_module(module), name, None)
    if not callable(function):
        raise TrialError(f"the module '{module}' has no function '{name}'")
    _seed(trial.seed, job.threads)
    report = EpochReporter(job, trial)
    arguments = (trial.recipe(), trial.seed, report)
    returned = function(*arguments[: 2 if len(inspect.signature(function).parameters) == 2 else 3])
    values = dict(returned) if isinstance(returned, Mapping) else {BARE: returned}
    given = {"dev": values.pop("predictions", None), "test": values.pop("test_predictions", None)}
    rows, metrics = given_rows(given), named_metrics(numbers(values))
    if rows is None and default_objective(metrics) is None:
        raise NoMetricError("it gave no metric: a result must be a number, or a mapping that holds numbers")
    if rows is not None:
        keep_returned(job.ledger, trial.key, rows)
    # An empty name marks a number that was returned by itself.
    task = TaskInfo(
        kind=None, metric=(default_objective(metrics) or BARE) if isinstance(returned, Mapping) else ""
    )
    epochs = tuple(report.epochs)
    return Result(
        tasks={ONLY_TASK: task},
        epochs=epochs,
        selected_epoch=len(epochs),
        metrics=metrics,
        has_predictions=False,
    )


def _seed(seed: int, threads: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if manual_seed := getattr(torch := sys.modules.get("torch"), "manual_seed", None):
        manual_seed(seed)
        torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", threads)))  # type: ignore[union-attr]
