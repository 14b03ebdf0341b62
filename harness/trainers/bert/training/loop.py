"""Train one trial from its last checkpoint to its result, saving each epoch on the way."""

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

from harness.errors import TrialError
from harness.hardware import describe_hardware
from harness.metrics import auc, by_class, measure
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


class Midway(BaseModel):
    """How far an epoch has come."""

    step: int = 0
    seconds: float = 0.0
    curve: list[CurvePoint] = []
    meter: dict[str, tuple[float, float]] = {}


class TrainingLoop:
    def __init__(self, job: Job, trial: BertTrial) -> None:
        self.job, self.trial, self.ledger = job, trial, job.ledger
        self.channel = Channel(job)
        self.tokens = cache(lambda examples: read_tokens(job.ledger.tokens(examples, trial.encoder.digest)))
        self.start = trial.resume_point(self.ledger)
        data = {name: self.tokens(trial.tasks[name].data) for name in trial.trained[self.start.until]}
        self.learner = Learner(trial, data, pretrained=not self.start.done, graphs=job.cuda_graphs)
        self.saver = Saver(borrow=trial.device == "cpu")
        self.recorded = self.start.done
        """The last epoch that is safely on disk. The driver deletes checkpoints before it, so hears of no later one."""
        self.holds: int | None = None if self.start.done else 0
        """The epoch whose weights the model has."""
        self.predicted: dict[tuple[int, str], Predictions] = {}

    def _say(self, text: str) -> None:
        """Add a line to the trial's log."""
        with suppress(OSError):
            (path := self.ledger.log(self.trial.key)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as log:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)

    def run(self) -> None:
        place = describe_hardware(self.trial.device, self.job.threads)
        self._say(f"On {place}, with {self.start.done} of {len(self.trial.epochs)} epochs already trained.")
        try:
            number = self.start.done
            while (number := number + 1) <= self.start.until:
                self._epoch(number)
                if self.trial.epochs[number - 1].patience:
                    number = self.recorded = self.trial.reached(self._history(number))
                self._report(number + 1, 0, now=True)
        finally:
            self.saver.close()
            self.channel.post(self.recorded, 0)
        # Epochs after the last one trained here are in the ledger already.
        self.recorded = len(self.trial.epochs)
        self._finish(self.trial.history(self.ledger))

    def _report(self, number: int, step: int, now: bool = False) -> None:
        """Say how far an epoch has come, or that the one before it has only its saving left."""
        done = self.recorded
        self.channel.report(
            done, step if done >= number - 1 else schedules.count_steps(self.trial.epochs[done]), now
        )

    def _history(self, until: int) -> list[EpochResult]:
        self.saver.wait()
        return [epoch for epoch in self.trial.history(self.ledger) if epoch.number <= until]

    def _best_of(self, until: int) -> int:
        return self.trial.selected_epoch(self._history(until))

    def _file(self, number: int, name: str) -> Path:
        return self.ledger.checkpoint(self.trial.weight_keys[number], name)

    def _load(self, number: int, with_state: bool) -> None:
        self.saver.wait()
        # First, so that the file's tensors can take the optimizer's memory.
        self.learner.drop_state()
        weights, _ = load_tensors(self._file(number, WEIGHTS))
        self.learner.load(weights, load_tensors(self._file(number, STATE))[0] if with_state else {})
        self.holds = number

    def _epoch(self, number: int) -> None:
        midway = self._begin(number)
        try:
            self._train(number, midway)
            best = self._best_of(number - 1)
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
        """Put the learner where the epoch starts, or where an earlier attempt left it."""
        self.saver.release()
        midway = Midway()
        if is_whole(saved := self._file(number, MIDWAY)):
            tensors, note = load_tensors(saved)
            weights = {name[2:]: tensors.pop(name) for name in list(tensors) if name.startswith("w/")}
            self.learner.load(weights, tensors)
            midway = Midway.model_validate_json(note)
        elif self.trial.epochs[number - 1].from_best:
            self._load(self._best_of(number - 1), False)
        elif self.holds != (last := self._last_before(number)):
            self._load(last, with_state=True)
        self.learner.begin(number, midway=midway.step > 0)
        self.learner.meter.load(midway.meter)
        release_heap()
        self.holds = None
        return midway

    def _last_before(self, number: int) -> int:
        may_have_stopped = number > 1 and self.trial.epochs[number - 2].patience
        return self._history(number - 1)[-1].number if may_have_stopped else number - 1

    def _train(self, number: int, midway: Midway) -> None:
        """Take the epoch's remaining steps, and keep `midway` up to date."""
        steps = schedules.steps(self.trial.epochs[number - 1], self.trial.seed)
        every = min(math.ceil(len(steps) / POINTS_PER_EPOCH), MAX_STEPS_PER_POINT)
        saved_at = time.monotonic()
        while midway.step < len(steps):
            self.saver.release()
            began = time.monotonic()
            self.learner.step(midway.step, steps[midway.step])
            midway.step += 1
            if midway.step % every == 0 or midway.step == len(steps):
                values = _finite(self.learner.meter.drain(), number, midway.step)
                midway.curve.append(CurvePoint(step=midway.step, values=values))
                self._say(f"Epoch {number}, step {midway.step} of {len(steps)}: {_listed(values)}")
            midway.seconds += time.monotonic() - began
            if time.monotonic() - saved_at > self.job.checkpoint_seconds:
                self._save_midway(number, midway)
                saved_at = time.monotonic()
            self._report(number, midway.step)
        self.holds = number

    def _evaluate(self, number: int, trained: Midway) -> EpochRecord:
        """Measure what this trial needs, and what others that share the epoch do."""
        key, began = self.trial.weight_keys[number], time.monotonic()
        keys = {*self.trial.measurements(number), *self.job.also_measure.get(key, ())}
        wanted = [Evaluation(*item.split("/")) for item in keys]
        measured = {item.key: self._measure(number, item, (number, trained.step)) for item in wanted}
        earlier = self.ledger.epoch(key)
        return EpochRecord(
            steps=trained.step,
            seconds=trained.seconds,
            evaluation_seconds=time.monotonic() - began,
            finished_at=time.time(),
            trained_by=self.job.trained_by,
            curve=tuple(trained.curve),
            measured=(earlier.measured if earlier else {}) | measured,
        )

    def _save_midway(self, number: int, midway: Midway) -> None:
        tensors = {
            f"w/{name}": tensor for name, tensor in self.learner.weights().items()
        } | self.learner.state()
        midway.meter = self.learner.meter.state()
        self.saver.save({self._file(number, MIDWAY): tensors}, midway.model_dump_json())

    def _record(self, number: int, record: EpochRecord) -> None:
        """An epoch counts as done only from here on, when its files are on disk."""
        self.ledger.write_epoch(self.trial.weight_keys[number], record)
        self._file(number, MIDWAY).unlink(missing_ok=True)
        self.recorded = number
        if done := self.trial.recorded(number, self.ledger):
            dev = {name: value for name, value in done.metrics.items() if name.startswith("dev/")}
            self._say(f"Epoch {number} ({done.stage}) is done: {_listed(dev)}")

    def _predict(self, number: int, item: Evaluation, progress: tuple[int, int]) -> Predictions:
        if (number, item.key) not in self.predicted:
            if self.holds != number:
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
        """All that any trial could report. Empty if the labels are hidden."""
        values, probabilities = self._predict(number, item, progress)
        labels, kind = self.tokens(item.examples).labels, self.trial.tasks[item.task].info.kind
        known = ~np.isnan(labels)
        if not (kind and known.any()):
            return {}
        metrics = measure(kind, labels[known], values[known])
        if probabilities is not None:
            scores = by_class(labels[known], values[known], probabilities.shape[1])["f1"].tolist()
            metrics |= {class_f1(index): score for index, score in enumerate(scores)}
            metrics["auc"] = auc(labels[known], probabilities[known])
        return metrics

    def _finish(self, history: list[EpochResult]) -> None:
        """Predict every split with the selected weights. The test split is seen here and nowhere else."""
        # Weights trained again on a GPU may score a little differently, which must not move the choice.
        retrained = self.start.until < len(self.trial.epochs)
        selected = self.start.until if retrained else self.trial.selected_epoch(history)
        progress = (len(self.trial.epochs) + 1, 0)
        metrics: Metrics = {}
        tables: list[pa.Table] = []
        for name, task in self.trial.tasks.items():
            for split, examples in task.splits.items():
                item = Evaluation(task=name, examples=examples)
                measured = task.reported(self._measure(selected, item, progress)) or {}
                metrics |= {f"{split}/{name}/{metric}": value for metric, value in measured.items()}
                if split in ("dev", "test"):
                    table = pq.read_table(self.ledger.examples(examples))
                    tables.append(
                        prediction_table(split, name, table, *self._predict(selected, item, progress))
                    )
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
        self._say(f"Finished. Epoch {selected} is reported.")
        self.ledger.write_result(self.trial.key, self.trial, result)


def _listed(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name}={value:.4g}" for name, value in values.items() if value is not None)


def _finite(values: dict[str, float], epoch: int, step: int) -> dict[str, float]:
    for name, value in values.items():
        if not math.isfinite(value):
            raise TrialError(
                f"it diverged: {name} was {value} by step {step} of epoch {epoch}. Lower the learning rate, "
                "or set optimizer.clip"
            )
    return values
