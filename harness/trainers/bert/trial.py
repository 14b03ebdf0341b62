"""A BERT trial: what the store already holds of it, and where it resumes. Nothing here imports torch."""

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

WEIGHTS, STATE, MIDWAY = "weights.safetensors", "state.safetensors", "midway.safetensors"


def is_whole(path: Path) -> bool:
    """Whether a safetensors file is there and as long as its header says."""
    try:
        with safe_open(path, "np"):
            return True
    except (OSError, SafetensorError):
        return False


@dataclass(frozen=True)
class ResumePoint:
    """Where a trial picks up."""

    done: int
    """Epochs that need no training, those that `patience` skips included."""
    until: int
    """The last epoch to train. It is an earlier one than the trial's last if only its weights are missing."""
    files: frozenset[Path]
    """The checkpoint files that it needs."""


class BertTrial(KeyedTrial, SharedEpochs, LiveCurve, Resumable, KnownTasks):
    """A trial of the built-in trainer, with all that the driver may ask of it."""

    def replaces_wrong_result(self, ledger: Ledger) -> bool:
        """Whether it is still to run, and the store has it from before its encoder's `correction`."""
        if not self.encoder.correction or ledger.has_result(self.key):
            return False
        settings = self.model_dump()
        settings["encoder"]["correction"] = ""
        return ledger.has_result(BertTrial.model_validate(settings).key)

    def reached(self, history: Sequence[EpochResult]) -> int:
        """The number of the last epoch in a history, or of its stage's last if `patience` skips the rest."""
        if not history:
            return 0
        epoch = self.epochs[history[-1].number - 1]
        if epoch.patience:
            scores = [self._stage_score(epoch, done) for done in history if done.stage == epoch.stage]
            if len(scores) - 1 - scores.index(max(scores)) >= epoch.patience:
                return self.stage_epochs[epoch.stage][-1]
        return history[-1].number

    def _stage_score(self, epoch: Epoch, done: EpochResult) -> float:
        infos = self.task_infos
        return total_score(
            (weight, infos[name].term, done.metrics[f"{split}/{name}/{infos[name].metric}"])
            for split, name, weight in self.watched(epoch)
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
            return Selection("best", picks=max(len(self.eligible), 1))
        return Selection(self.select)

    def selected_epoch(self, history: Sequence[EpochResult]) -> int:
        """The epoch that would be reported if training ended here. The earliest wins a tie."""
        eligible = [epoch for epoch in history if epoch.number in self.eligible]
        if self.select == "last" or not eligible:
            return history[-1].number if history else 0
        name = score_name(self.selection_split)
        return max(eligible, key=lambda epoch: epoch.metrics[name] or 0.0).number

    def with_totals(self, metrics: Metrics) -> Metrics:
        infos = self.task_infos
        totals = {
            split: overall(infos, metrics, split)
            for split in sorted({name.split("/")[0] for name in metrics})
        }
        return metrics | {score_name(split): total for split, total in totals.items() if total is not None}

    def history(self, ledger: Ledger) -> list[EpochResult]:
        """The trial's first epochs, for as far as they have been trained and measured as it needs.

        The numbers of epochs that `patience` skips are left out.
        """
        history: list[EpochResult] = []
        while (number := self.reached(history) + 1) <= len(self.epochs):
            if (epoch := self.recorded(number, ledger)) is None:
                break
            history.append(epoch)
        return history

    def recorded(self, number: int, ledger: Ledger) -> EpochResult | None:
        """One epoch, if it has been trained and measured as this trial needs."""
        record, metrics = ledger.epoch(self.weight_keys[number]), Metrics()
        if record is None:
            return None
        for (split, task), item in self.evaluations(number).items():
            own = (
                self.tasks[task].reported(record.measured[item.key]) if item.key in record.measured else None
            )
            if own is None:
                return None
            metrics |= {f"{split}/{task}/{name}": value for name, value in own.items()}
        shared = {
            name: getattr(record, name) for name in ("steps", "seconds", "finished_at", "trained_by", "curve")
        }
        stage = self.epochs[number - 1].stage
        return EpochResult(number=number, stage=stage, metrics=self.with_totals(metrics), **shared)

    def resume_point(self, ledger: Ledger) -> ResumePoint:
        """The latest point from which the files on disk let the trial go on."""
        history = self.history(ledger)
        finished = self.reached(history) == len(self.epochs)
        until = self.selected_epoch(history) if finished else len(self.epochs)
        history = [epoch for epoch in history if epoch.number <= until]
        while history:
            done = min(self.reached(history), until)
            files = {ledger.checkpoint(self.weight_keys[self.selected_epoch(history)], WEIGHTS)}
            if done < until and not self.epochs[done].from_best:
                last = self.weight_keys[history[-1].number]
                files |= {ledger.checkpoint(last, name) for name in (WEIGHTS, STATE)}
            if all(map(is_whole, files)):
                return ResumePoint(done, until, frozenset(files))
            history.pop()
        return ResumePoint(0, until, frozenset())

    def epochs_done(self, ledger: Ledger) -> int:
        start = self.resume_point(ledger)
        return len(self.epochs) if start.done == start.until else start.done

    def tasks_without_test_labels(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.info.weight and not task.has_test_labels]

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        """The stored result with this study's names for stages and classes, which are in no key."""
        epochs = tuple(
            done.model_copy(update={"stage": self.epochs[done.number - 1].stage}) for done in stored.epochs
        )
        return stored.model_copy(update={"tasks": self.task_infos, "epochs": epochs})

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        known = {}
        for task, setup in self.tasks.items():
            if setup.info.kind and "dev" in setup.splits:
                known[task] = (task, setup.info.metric)
                known |= {f"{task}/{metric}": (task, metric) for metric in setup.info.computed_metrics}
        if name not in known:
            raise InputError(f"'{name}' is not measured. {suggest(name, ['score', *known])}")
        task, metric = known[name]
        return f"dev/{task}/{metric}", "maximize" if score_scale(metric)[0] > 0 else "minimize"

    def pruning_curve(
        self, history: Sequence[EpochResult], metric: str, reference_result: Result
    ) -> list[float]:
        """Points differ in their pre-training, so the curve starts once every scored task has been trained."""
        return super().pruning_curve(
            [epoch for epoch in history if epoch.number in self.eligible], metric, reference_result
        )

    def resume_files(self, ledger: Ledger) -> set[Path]:
        point = self.resume_point(ledger)
        return {*point.files, *(ledger.checkpoint(key, MIDWAY) for key in self.epoch_keys[point.done :][:1])}

    def branch_files(self, ledger: Ledger, in_search: bool) -> Iterator[Path]:
        """Each stage's end. A search also varies how long the early stages are, so it keeps all their epochs."""
        history = self.history(ledger)
        for count, epoch in enumerate(history, 1):
            ends_stage = self.reached(history[:count]) == self.stage_epochs[epoch.stage][-1]
            if ends_stage or (in_search and epoch.stage != self.epochs[-1].stage):
                key, best = self.weight_keys[epoch.number], self.selected_epoch(history[:count])
                yield from (ledger.checkpoint(key, name) for name in (WEIGHTS, STATE))
                yield ledger.checkpoint(self.weight_keys[best], WEIGHTS)

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        # It has a copy of its own if another study's --retrain has discarded the epoch.
        own = ledger.checkpoint(self.key, WEIGHTS)
        return [own if own.exists() else ledger.checkpoint(self.weight_keys[result.selected_epoch], WEIGHTS)]
