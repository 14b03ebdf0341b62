"""Train one trial from the last checkpoint to the result, saving each epoch on the way."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from torch import Tensor

from harness.errors import TrialError
from harness.hardware import describe_hardware
from harness.metrics import ENTRIES, by_class, model_metrics, needs_positive_class
from harness.records import CurvePoint, EpochResult, Metrics, Result
from harness.store import checkpoints
from harness.store.ledger import EpochRecord
from harness.store.predictions import prediction_table, write_predictions
from harness.trainers.bert import schedules
from harness.trainers.bert.keys import Evaluation, class_f1
from harness.trainers.bert.tokens import read_tokens
from harness.trainers.bert.training.device import release_heap
from harness.trainers.bert.training.evaluation import Predictions, predict
from harness.trainers.bert.training.learner import Learner
from harness.trainers.bert.training.saving import Saver, load_tensors
from harness.trainers.bert.trial import MIDWAY, STATE, WEIGHTS, BertTrial, is_whole
from harness.trainers.job import Channel, Job, Stopped

POINTS_PER_EPOCH = 10
MAX_STEPS_PER_POINT = 500
"""The longest gap between two points of the loss curve."""
WEIGHT_PREFIX = "w/"
"""Marks the weights in a mid-epoch checkpoint, which holds the learner's state in the same file."""


class Midway(BaseModel):
    """How far an epoch has come. A mid-epoch checkpoint stores this beside the tensors."""

    step: int = 0
    seconds: float = 0.0
    curve: list[CurvePoint] = []
    meter: dict[str, tuple[float, float]] = {}


class TrainingLoop:
    """One job's work on a trial: train, evaluate and save the remaining epochs, then write the result.

    Epochs are numbered from 1, and epoch 0 means the starting weights.
    """

    def __init__(self, job: Job, trial: BertTrial) -> None:
        self.job = job
        self.trial = trial
        self.ledger = job.ledger
        self.channel = Channel(job)
        self.tokens = cache(lambda examples: read_tokens(job.ledger.tokens(examples, trial.encoder.digest)))
        self.start = trial.resume_point(self.ledger)
        data = {name: self.tokens(trial.tasks[name].data) for name in trial.trained_tasks[self.start.until]}
        self.learner = Learner(trial, data, pretrained=not self.start.done, graphs=job.cuda_graphs)
        self.saver = Saver(borrow=trial.device == "cpu")
        self.recorded_epoch = self.start.done
        """The last epoch that is safely on disk.

        The driver deletes the checkpoints before a reported epoch, so no later epoch may be reported.
        """
        self.epoch_in_model: int | None = None if self.start.done else 0
        """The epoch whose final weights the model has. None during an epoch, or before a checkpoint is read."""
        self.predicted: dict[tuple[int, str], Predictions] = {}
        """Predictions that may be needed again, by epoch and `Evaluation.key`."""

    def _log(self, text: str) -> None:
        """Add a line to the trial's log."""
        path = self.ledger.log(self.trial.key)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as log:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)

    def run(self) -> None:
        place = describe_hardware(self.trial.device, self.job.threads)
        self._log(f"On {place}, with {self.start.done} of {len(self.trial.epochs)} epochs already trained.")
        try:
            number = self.start.done
            while number < self.start.until:
                number += 1
                self._run_epoch(number)
                if self.trial.epochs[number - 1].patience:
                    # Early stopping may skip to the end of the stage.
                    number = self.trial.last_epoch_reached(self._history(number))
                    self.recorded_epoch = number
                self._report(number + 1, 0, now=True)
        finally:
            self.saver.close()
            self.channel.post(self.recorded_epoch, 0)
        # Epochs after the last one trained here are in the ledger already.
        self.recorded_epoch = len(self.trial.epochs)
        self._finish(self.trial.history(self.ledger))

    def _report(self, number: int, step: int, now: bool = False) -> None:
        """Tell the driver that training is at this step of epoch `number`. Raises Stopped if asked to stop.

        While an earlier epoch is still being saved, the last step of that epoch is reported instead.
        """
        done = self.recorded_epoch
        if done < number - 1:
            step = schedules.count_steps(self.trial.epochs[done])
        self.channel.report(done, step, now)

    def _history(self, until: int) -> list[EpochResult]:
        """The recorded epochs up to number `until`, once all pending writes are on disk."""
        self.saver.wait()
        return [epoch for epoch in self.trial.history(self.ledger) if epoch.number <= until]

    def _selected_so_far(self, until: int) -> int:
        """The epoch that would be selected if training ended after epoch `until`."""
        return self.trial.selected_epoch(self._history(until))

    def _file(self, number: int, name: str) -> Path:
        return self.ledger.checkpoint(self.trial.weight_keys[number], name)

    def _load(self, number: int, with_state: bool) -> None:
        """Load an epoch's checkpoint into the learner. Without the state, the optimizer starts afresh."""
        self.saver.wait()
        # Drop the state first, so that the file's tensors can take the optimizer's memory.
        self.learner.drop_state()
        weights, _ = load_tensors(self._file(number, WEIGHTS))
        state: dict[str, Tensor] = {}
        if with_state:
            state, _ = load_tensors(self._file(number, STATE))
        self.learner.load(weights, state)
        self.epoch_in_model = number

    def _run_epoch(self, number: int) -> None:
        """Train, evaluate and save one epoch. If the job is stopped, save how far the epoch has come."""
        midway = self._begin(number)
        try:
            self._train(number, midway)
            best = self._selected_so_far(number - 1)
            self.predicted = {key: value for key, value in self.predicted.items() if key[0] == best}
            # Evaluation changes no weight, so the files are written meanwhile.
            weights, state = self.learner.weights(), self.learner.state()
            self.saver.save({self._file(number, WEIGHTS): weights, self._file(number, STATE): state})
            record = self._evaluate(number, midway)
        except Stopped:
            self._save_midway(number, midway)
            raise
        self.saver.then(lambda: self._record(number, record))

    def _begin(self, number: int) -> Midway:
        """Put the learner at the start of an epoch, or where an earlier attempt at the epoch stopped."""
        self.saver.release()
        midway = Midway()
        if is_whole(self._file(number, MIDWAY)):
            midway = self._load_midway(number)
        elif self.trial.epochs[number - 1].from_best:
            self._load(self._selected_so_far(number - 1), with_state=False)
        else:
            last = self._last_trained_before(number)
            if self.epoch_in_model != last:
                self._load(last, with_state=True)
        self.learner.begin(number, midway=midway.step > 0)
        self.learner.meter.load(midway.meter)
        release_heap()
        self.epoch_in_model = None
        return midway

    def _last_trained_before(self, number: int) -> int:
        """The epoch that epoch `number` continues from: the one before, unless early stopping skipped that."""
        if number > 1 and self.trial.epochs[number - 2].patience:
            return self._history(number - 1)[-1].number
        return number - 1

    def _train(self, number: int, midway: Midway) -> None:
        """Take the epoch's remaining steps, and keep `midway` up to date."""
        steps = schedules.steps(self.trial.epochs[number - 1], self.trial.seed)
        steps_per_point = min(math.ceil(len(steps) / POINTS_PER_EPOCH), MAX_STEPS_PER_POINT)
        saved_at = time.monotonic()
        while midway.step < len(steps):
            self.saver.release()
            began = time.monotonic()
            self.learner.step(midway.step, steps[midway.step])
            midway.step += 1
            if midway.step % steps_per_point == 0 or midway.step == len(steps):
                values = self.learner.meter.drain()
                _check_finite(values, number, midway.step)
                midway.curve.append(CurvePoint(step=midway.step, values=values))
                self._log(f"Epoch {number}, step {midway.step} of {len(steps)}: {_format_values(values)}")
            midway.seconds += time.monotonic() - began
            if time.monotonic() - saved_at > self.job.checkpoint_seconds:
                self._save_midway(number, midway)
                saved_at = time.monotonic()
            self._report(number, midway.step)
        self.epoch_in_model = number

    def _evaluate(self, number: int, trained: Midway) -> EpochRecord:
        """Measure an epoch on the splits needed by this trial and by other trials that share the epoch."""
        key = self.trial.weight_keys[number]
        began = time.monotonic()
        keys = {*self.trial.measurements(number), *self.job.also_measure.get(key, ())}
        wanted = [Evaluation(*item.split("/")) for item in keys]
        measured = {item.key: self._measure(number, item, (number, trained.step)) for item in wanted}
        earlier = self.ledger.epoch(key)
        if earlier:
            measured = earlier.measured | measured
        return EpochRecord(
            steps=trained.step,
            seconds=trained.seconds,
            evaluation_seconds=time.monotonic() - began,
            finished_at=time.time(),
            trained_by=self.job.trained_by,
            curve=tuple(trained.curve),
            measured=measured,
        )

    def _save_midway(self, number: int, midway: Midway) -> None:
        tensors = {WEIGHT_PREFIX + name: tensor for name, tensor in self.learner.weights().items()}
        tensors |= self.learner.state()
        midway.meter = self.learner.meter.state()
        self.saver.save({self._file(number, MIDWAY): tensors}, midway.model_dump_json())

    def _load_midway(self, number: int) -> Midway:
        tensors, note = load_tensors(self._file(number, MIDWAY))
        weight_names = [name for name in tensors if name.startswith(WEIGHT_PREFIX)]
        weights = {name.removeprefix(WEIGHT_PREFIX): tensors.pop(name) for name in weight_names}
        self.learner.load(weights, state=tensors)
        return Midway.model_validate_json(note)

    def _record(self, number: int, record: EpochRecord) -> None:
        """Write an epoch to the ledger, which makes the epoch count as done. The checkpoint must be on disk."""
        self.ledger.write_epoch(self.trial.weight_keys[number], record)
        self._file(number, MIDWAY).unlink(missing_ok=True)
        self.recorded_epoch = number
        done = self.trial.recorded_epoch(number, self.ledger)
        if done:
            dev = {name: value for name, value in done.metrics.items() if name.startswith("dev/")}
            self._log(f"Epoch {number} ({done.stage}) is done: {_format_values(dev)}")

    def _predict(self, number: int, item: Evaluation, progress: tuple[int, int]) -> Predictions:
        """Predict with the weights after epoch `number`. `progress` is the (epoch, step) to report meanwhile."""
        if (number, item.key) not in self.predicted:
            if self.epoch_in_model != number:
                self._load(number, with_state=False)
            self.predicted[number, item.key] = predict(
                self.learner.model,
                item.task,
                self.tokens(item.examples),
                self.trial.tasks[item.task].max_length,
                self.trial.bf16,
                lambda: self._report(*progress),
            )
        return self.predicted[number, item.key]

    def _measure(self, number: int, item: Evaluation, progress: tuple[int, int]) -> Metrics:
        """Compute every metric that any trial could report for an evaluation. Empty if the labels are hidden."""
        values, probabilities = self._predict(number, item, progress)
        labels = self.tokens(item.examples).labels
        kind = self.trial.tasks[item.task].info.kind
        known = ~np.isnan(labels)
        if not (kind and known.any()):
            return {}
        labels, values = labels[known], values[known]
        if probabilities is not None:
            probabilities = probabilities[known]
        metrics = {
            name: ENTRIES[name].value(*ENTRIES[name].arguments(labels, values, probabilities, None))
            for name in model_metrics(kind)
            if not needs_positive_class(name)
        }
        if probabilities is not None:
            scores = by_class(labels, values, probabilities.shape[1])["f1"].tolist()
            metrics |= {class_f1(index): score for index, score in enumerate(scores)}
        return metrics

    def _finish(self, history: list[EpochResult]) -> None:
        """Predict every split with the selected weights, and write the result. Only this predicts the test split."""
        # If the selected epoch's weights were lost, training ran again up to that epoch. On a GPU the new
        # weights may score a little differently, which must not move the choice.
        retrained = self.start.until < len(self.trial.epochs)
        selected = self.start.until if retrained else self.trial.selected_epoch(history)
        progress = (len(self.trial.epochs) + 1, 0)
        metrics: Metrics = {}
        tables: list[pa.Table] = []
        for name, task in self.trial.tasks.items():
            for split, examples in task.splits.items():
                item = Evaluation(task=name, examples=examples)
                measured = task.reported_metrics(self._measure(selected, item, progress)) or {}
                metrics |= {f"{split}/{name}/{metric}": value for metric, value in measured.items()}
                if split in ("dev", "test"):
                    table = pq.read_table(self.ledger.examples(examples))
                    predictions = self._predict(selected, item, progress)
                    tables.append(prediction_table(split, name, table, *predictions))
        write_predictions(self.ledger.predictions(self.trial.key), tables)
        result = Result(
            tasks=self.trial.task_infos,
            epochs=tuple(history),
            selected_epoch=selected,
            metrics=self.trial.with_totals(metrics),
            hardware=describe_hardware(self.trial.device, self.job.threads),
        )
        # A copy of the model from an earlier result under this key would no longer match.
        checkpoints.remove(self.ledger.checkpoint(self.trial.key, WEIGHTS))
        self._log(f"Finished. Epoch {selected} is reported.")
        self.ledger.write_result(self.trial.key, self.trial, result)


def _format_values(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name}={value:.4g}" for name, value in values.items() if value is not None)


def _check_finite(values: dict[str, float], epoch: int, step: int) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise TrialError(
                f"it diverged: {name} was {value} by step {step} of epoch {epoch}. Lower the learning rate, "
                "or set optimizer.clip"
            )
