"""Call a user's function, in the process that was forked for the trial."""

import importlib
import inspect
import os
import random
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import NoMetricError, TrialError
from harness.formats.records import numbers
from harness.records import ONLY_TASK, EpochResult, Record, Result, TaskInfo
from harness.trainers.function.trial import BARE_NUMBER, FunctionTrial
from harness.trainers.job import Channel, Job, Outcome
from harness.trainers.user.examples import keep_examples, returned_examples
from harness.trainers.user.predictions import given_rows, keep_returned
from harness.trainers.user.results import Curve, default_objective, named_metrics
from harness.trainers.user.trial import placeholders

if TYPE_CHECKING:
    from harness.formats.example_scores import ExampleScores


class Returned(Record):
    """How the call of a function ended. The trial's process writes this record for the worker to read."""

    outcome: Outcome
    result: Result | None
    """None unless the call was complete."""


def returned_file(job: Job) -> Path:
    """The file that holds a job's `Returned`."""
    return job.lease.with_suffix(".returned")


class EpochReporter:
    """The `report` argument of a user's function. `harness.Reporter` is the public interface."""

    def __init__(self, job: Job, trial: FunctionTrial) -> None:
        self.device = trial.device
        self.profile = trial.profile
        self.folder = trial.own_folder(job.ledger)
        self.epochs: list[EpochResult] = []
        """The curve so far, including the points that are kept from earlier attempts."""
        self.folds = trial.folds
        self.has_given_fold = False
        self._fold = trial.fold
        self._job = job
        self._channel = Channel(job)
        self._curve = Curve(job.ledger, trial.key)
        self._epoch_began = time.monotonic()

    @property
    def fold(self) -> int | None:
        self.has_given_fold = True
        return self._fold

    def __call__(self, epoch: float | None = None, **metrics: Any) -> None:
        position = None if epoch is None else float(epoch)
        if not self.epochs:
            # The first report shows where the function resumed, and so which earlier points still stand.
            self.epochs = self._curve.before(position)
            self._curve.write(self.epochs)
        point = EpochResult(
            number=len(self.epochs) + 1,
            position=position,
            stage="train",
            steps=1,
            seconds=time.monotonic() - self._epoch_began,
            finished_at=time.time(),
            trained_by=self._job.trained_by,
            metrics=named_metrics(numbers(metrics)),
        )
        self.epochs.append(point)
        self._curve.append(point)
        self._epoch_began = time.monotonic()
        self._channel.report(len(self.epochs), 0, now=True)


def call_function(job: Job, trial: FunctionTrial) -> Result:
    """Import, seed and call the trial's function, and return the unscored result.

    This changes the working directory, the import path and the random state, so it needs a process of its own.
    """
    os.chdir(trial.folder)
    sys.path.insert(0, trial.folder)
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    # Seed once for what the module draws as it is imported, and again so that the import does not move the draws.
    _seed_libraries(trial.seed, job.threads)
    function = _import_function(trial.function)
    _seed_libraries(trial.seed, job.threads)
    report = EpochReporter(job, trial)
    takes_report = len(inspect.signature(function).parameters) != 2
    needs_fold = trial.fold is not None and "fold" not in placeholders(trial.templates())
    if needs_fold and not takes_report:
        raise NoMetricError(
            "with 'folds', the function needs a third argument, 'report', to read report.fold"
        )
    arguments = [trial.recipe(), trial.seed]
    if takes_report:
        arguments.append(report)
    returned = function(*arguments)
    if needs_fold and not report.has_given_fold:
        raise NoMetricError("it never read report.fold, so all the folds would be the same run")
    return _as_result(returned, tuple(report.epochs), job)


def _import_function(path: str) -> Callable[..., Any]:
    """Import the function that `module:function` names."""
    module, name = path.split(":")
    function = getattr(importlib.import_module(module), name, None)
    if not callable(function):
        raise TrialError(f"the module '{module}' has no function '{name}'")
    return function


def _as_result(returned: Any, epochs: tuple[EpochResult, ...], job: Job) -> Result:
    """Turn a function's return value into an unscored result, and keep any predictions as evidence."""
    is_mapping = isinstance(returned, Mapping)
    values = dict(returned) if is_mapping else {BARE_NUMBER: returned}
    predictions = {"dev": values.pop("predictions", None), "test": values.pop("test_predictions", None)}
    rows = given_rows(predictions)
    examples, notes = _take_examples(values)
    metrics = named_metrics(numbers(values))
    first_metric = default_objective(metrics)
    if examples is not None:
        keep_examples(job.ledger, job.trial.key, examples)
    elif rows is None and first_metric is None:
        raise NoMetricError("it gave no metric: a result must be a number, or a mapping that holds numbers")
    if rows is not None:
        keep_returned(job.ledger, job.trial.key, rows)
    # An empty name marks a number that was returned by itself.
    metric = ""
    if is_mapping:
        metric = first_metric or BARE_NUMBER
    return Result(
        tasks={ONLY_TASK: TaskInfo(kind=None, metric=metric)},
        epochs=epochs,
        selected_epoch=len(epochs),
        metrics=metrics,
        has_predictions=False,
        notes=notes,
    )


def _take_examples(values: dict[str, Any]) -> tuple["ExampleScores | None", tuple[str, ...]]:
    """Remove the scores by example from `values`, the mapping that a function returned.

    Returns the scores or None, and a note for the user if the value under `examples` could not be used.
    """
    given = values.get("examples")
    others = {name: value for name, value in values.items() if name != "examples"}
    examples = returned_examples(given, named_metrics(numbers(others)))
    if examples is not None:
        del values["examples"]
    elif given is not None and not numbers({"examples": given}):
        return None, ("The returned 'examples' are not used: they need the columns 'id' and 'score'.",)
    return examples, ()


def _seed_libraries(seed: int, threads: int) -> None:
    """Seed Python's and NumPy's generators. If torch is imported, seed torch too and limit torch's threads."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch: Any = sys.modules.get("torch")
    # The module may be absent, or a user's own that is only named torch.
    if hasattr(torch, "manual_seed"):
        torch.manual_seed(seed)
        torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", threads)))
