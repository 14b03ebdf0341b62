"""Read a BERT trial's finished epochs from the store, and find where training resumes. Nothing here imports torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError, safe_open

from harness.errors import InputError, suggest
from harness.metrics import Direction, score_scale, total_score
from harness.records import EpochResult, Metrics, Result, TaskInfo, overall, score_name
from harness.store.ledger import Ledger
from harness.trainers.bert.cost import trial_cost
from harness.trainers.bert.keys import KeyedTrial
from harness.trainers.bert.schedules import Epoch
from harness.trainers.capabilities import KnownTasks, LiveCurve, Resumable, SharedEpochs
from harness.trainers.trial import Cost, Selection

WEIGHTS = "weights.safetensors"
"""The checkpoint file of the model's weights after an epoch."""
STATE = "state.safetensors"
"""The checkpoint file of what training needs beside the weights, such as the optimizer's moments."""
MIDWAY = "midway.safetensors"
"""The checkpoint file of an epoch that is not finished."""


def is_whole(path: Path) -> bool:
    """Whether a safetensors file exists and is as long as the header says."""
    try:
        with safe_open(path, "np"):
            return True
    except (OSError, SafetensorError):
        return False


@dataclass(frozen=True)
class ResumePoint:
    """The point from which a trial's training goes on."""

    done: int
    """How many epochs need no training, counting the epochs that `patience` skips."""
    until: int
    """The number of the last epoch to train.

    If every epoch is recorded, this is the selected epoch, since only that epoch's weights can be missing.
    """
    files: frozenset[Path]
    """The checkpoint files that training starts from."""


class BertTrial(KeyedTrial, SharedEpochs, LiveCurve, Resumable, KnownTasks):
    """A trial of the built-in trainer, which can share epochs, resume, and show a curve while training."""

    def replaces_wrong_result(self, ledger: Ledger) -> bool:
        """Whether the store has this trial's result only from before the encoder's `correction`."""
        if not self.encoder.correction or ledger.has_result(self.key):
            return False
        settings = self.model_dump()
        settings["encoder"]["correction"] = ""
        return ledger.has_result(BertTrial.model_validate(settings).key)

    def last_epoch_reached(self, history: Sequence[EpochResult]) -> int:
        """The number of the last epoch in a history, or of the stage's last epoch if `patience` skips the rest."""
        if not history:
            return 0
        last_number = history[-1].number
        epoch = self.epochs[last_number - 1]
        if not epoch.patience:
            return last_number
        scores = [self._patience_score(epoch, done) for done in history if done.stage == epoch.stage]
        epochs_since_best = len(scores) - 1 - scores.index(max(scores))
        if epochs_since_best >= epoch.patience:
            return self.stage_epochs[epoch.stage][-1]
        return last_number

    def _patience_score(self, epoch: Epoch, done: EpochResult) -> float:
        """The score of a finished epoch on the tasks that `patience` watches in the stage of `epoch`."""
        infos = self.task_infos
        return total_score(
            (weight, infos[name].term, done.metrics[f"{split}/{name}/{infos[name].metric}"])
            for split, name, weight in self.patience_tasks(epoch)
        )

    @property
    def task_infos(self) -> dict[str, TaskInfo]:
        return {name: task.info for name, task in self.tasks.items()}

    @property
    def epoch_keys(self) -> tuple[str, ...]:
        return self.weight_keys[1:]

    def can_resume(self, ledger: Ledger) -> bool:
        return True

    def measurements(self, number: int) -> set[str]:
        return {item.key for item in self.evaluations(number).values()}

    @cached_property
    def cost(self) -> Cost:
        return trial_cost(self)

    @property
    def selection(self) -> Selection:
        if self.select == "best":
            return Selection("best", picks=max(len(self.eligible_epochs), 1))
        return Selection(self.select)

    def selected_epoch(self, history: Sequence[EpochResult]) -> int:
        """The number of the epoch that would be reported if training ended here. The earliest wins a tie."""
        if not history:
            return 0
        eligible = [epoch for epoch in history if epoch.number in self.eligible_epochs]
        if self.select == "last" or not eligible:
            return history[-1].number
        name = score_name(self.selection_split)
        return max(eligible, key=lambda epoch: epoch.metrics[name] or 0.0).number

    def with_totals(self, metrics: Metrics) -> Metrics:
        """The tasks' metrics, with the overall score added for each split that has one."""
        infos = self.task_infos
        splits = sorted({name.split("/")[0] for name in metrics})
        totals = {split: overall(infos, metrics, split) for split in splits}
        return metrics | {score_name(split): total for split, total in totals.items() if total is not None}

    def history(self, ledger: Ledger) -> list[EpochResult]:
        """The trial's epochs, up to the first that has not been trained and measured as this trial needs.

        The epochs that `patience` skips are left out, so the numbers may have gaps.
        """
        history: list[EpochResult] = []
        number = 1
        while number <= len(self.epochs):
            epoch = self.recorded_epoch(number, ledger)
            if epoch is None:
                break
            history.append(epoch)
            number = self.last_epoch_reached(history) + 1
        return history

    def recorded_epoch(self, number: int, ledger: Ledger) -> EpochResult | None:
        """One epoch's result. None if the epoch is untrained, or lacks a measurement that this trial needs."""
        record = ledger.epoch(self.weight_keys[number])
        if record is None:
            return None
        metrics = Metrics()
        for (split, task), evaluation in self.evaluations(number).items():
            if evaluation.key not in record.measured:
                return None
            task_metrics = self.tasks[task].reported_metrics(record.measured[evaluation.key])
            if task_metrics is None:
                return None
            metrics |= {f"{split}/{task}/{name}": value for name, value in task_metrics.items()}
        copied_fields = ("steps", "seconds", "finished_at", "trained_by", "curve")
        return EpochResult(
            number=number,
            stage=self.epochs[number - 1].stage,
            metrics=self.with_totals(metrics),
            **{name: getattr(record, name) for name in copied_fields},
        )

    def resume_point(self, ledger: Ledger) -> ResumePoint:
        """The latest point from which the files on disk let the trial go on."""
        history = self.history(ledger)
        until = len(self.epochs)
        if self.last_epoch_reached(history) == until:
            until = self.selected_epoch(history)
        history = [epoch for epoch in history if epoch.number <= until]
        while history:
            done = min(self.last_epoch_reached(history), until)
            files = {self._selected_weights(history, ledger)}
            # An epoch that starts from the best weights needs nothing of the epoch just before.
            if done < until and not self.epochs[done].from_best:
                files.update(self._checkpoint_files(history[-1].number, ledger))
            if all(map(is_whole, files)):
                return ResumePoint(done, until, frozenset(files))
            history.pop()
        return ResumePoint(0, until, frozenset())

    def _selected_weights(self, history: Sequence[EpochResult], ledger: Ledger) -> Path:
        """The weights file of the epoch that would be reported if training ended after this history."""
        return ledger.checkpoint(self.weight_keys[self.selected_epoch(history)], WEIGHTS)

    def _checkpoint_files(self, number: int, ledger: Ledger) -> list[Path]:
        """The files from which training can go on after an epoch."""
        return [ledger.checkpoint(self.weight_keys[number], name) for name in (WEIGHTS, STATE)]

    def epochs_done(self, ledger: Ledger) -> int:
        point = self.resume_point(ledger)
        if point.done == point.until:
            return len(self.epochs)
        return point.done

    def tasks_without_test_labels(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.info.weight and not task.has_test_labels]

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        """The stored result with this study's names for stages and classes, which are in no key."""
        epochs = tuple(
            done.model_copy(update={"stage": self.epochs[done.number - 1].stage}) for done in stored.epochs
        )
        return stored.model_copy(update={"tasks": self.task_infos, "epochs": epochs})

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        """The key and direction of the objective `name`, which is `TASK` for a task's main metric, or `TASK/METRIC`."""
        known = {}
        for task, setup in self.tasks.items():
            if setup.info.kind and "dev" in setup.splits:
                known[task] = (task, setup.info.metric)
                known |= {f"{task}/{metric}": (task, metric) for metric in setup.info.computed_metrics}
        if name not in known:
            raise InputError(f"'{name}' is not measured. {suggest(name, ['score', *known])}")
        task, metric = known[name]
        slope, _ = score_scale(metric)
        direction: Direction = "maximize" if slope > 0 else "minimize"
        return f"dev/{task}/{metric}", direction

    def pruning_curve(
        self, history: Sequence[EpochResult], metric: str, reference_result: Result
    ) -> list[float]:
        """The curve from the epoch by which every scored task has been trained, since points differ in pre-training."""
        eligible = [epoch for epoch in history if epoch.number in self.eligible_epochs]
        return super().pruning_curve(eligible, metric, reference_result)

    def resume_files(self, ledger: Ledger) -> set[Path]:
        point = self.resume_point(ledger)
        files = set(point.files)
        if point.done < len(self.epochs):
            files.add(ledger.checkpoint(self.weight_keys[point.done + 1], MIDWAY))
        return files

    def branch_files(self, ledger: Ledger, in_search: bool) -> Iterator[Path]:
        """The checkpoint at each stage's end, with the weights that were selected up to there.

        A search also varies the length of the early stages, so in a search all their epochs are kept.
        """
        history = self.history(ledger)
        for count, epoch in enumerate(history, 1):
            so_far = history[:count]
            ends_stage = self.last_epoch_reached(so_far) == self.stage_epochs[epoch.stage][-1]
            is_in_early_stage = epoch.stage != self.epochs[-1].stage
            if ends_stage or (in_search and is_in_early_stage):
                yield from self._checkpoint_files(epoch.number, ledger)
                yield self._selected_weights(so_far, ledger)

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        # The result has its own copy of the weights if another study's --retrain has discarded the epoch.
        own_copy = ledger.checkpoint(self.key, WEIGHTS)
        if own_copy.exists():
            return [own_copy]
        return [ledger.checkpoint(self.weight_keys[result.selected_epoch], WEIGHTS)]
