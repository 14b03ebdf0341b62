"""What a BERT trial consists of, and the content keys that follow from that. Nothing here imports torch.

An epoch's key names the weights after that epoch: it hashes the previous key and all that the epoch does. Paths, arm
and stage names, dev data and worker counts stay out of it. The result's key adds how the trial is scored.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

from harness.data.task import Divergence
from harness.files import digest
from harness.records import Metrics, TaskInfo
from harness.spec.settings import Settings
from harness.trainers.bert.model.shapes import HeadShape
from harness.trainers.bert.model.source import EncoderSource
from harness.trainers.bert.recipe import Pooling, Select
from harness.trainers.bert.schedules import Epoch, has_teacher
from harness.trainers.trial import Trial

NUMERICS = 1
"""Raise this version when a change moves the numbers that a recipe gives. The golden-loss test says when."""


class TaskSetup(Settings):
    """A task with its data resolved."""

    head: HeadShape
    pairs: bool = False
    max_length: int
    data: str
    """The digest of its training examples."""
    splits: dict[str, str]
    """The digests of what it is measured on: `train` (a sample), `holdout`, `dev` and `test`."""
    has_test_labels: bool = False
    loss_weight: float = 1.0
    class_weights: tuple[float, ...] = ()
    divergence: Divergence = "kl"
    values: tuple[str, ...] = ()
    """Each class's label, as the data writes it."""
    tokens_per_example: float = 0.0
    """For estimates of time and memory."""
    sample_rows: int = 0
    """The size of the `train` sample, for the same."""
    info: TaskInfo

    def reported(self, measured: Metrics) -> Metrics | None:
        """Its own metrics, out of all that were measured. None if one is missing."""
        stored = {
            name: class_f1(self.info.positive) if name == "f1" else name
            for name in self.info.computed_metrics
        }
        if measured and not measured.keys() >= set(stored.values()):
            return None
        return {name: measured[key] for name, key in stored.items() if measured}


def class_f1(index: int | None) -> str:
    """Every class's F1 is stored with an epoch, so that choosing another trains nothing."""
    return f"f1 of {index}"


class Evaluation(NamedTuple):
    """One task, measured on one set of examples."""

    task: str
    examples: str
    """Their digest."""

    @property
    def key(self) -> str:
        return f"{self.task}/{self.examples}"


def _positive(info: TaskInfo) -> list[int]:
    """Part of a key only where there is one."""
    return [] if info.positive is None else [info.positive]


class KeyedTrial(Trial):
    """A recipe on one seed, with its encoder and data resolved and its stages unrolled into epochs."""

    kind: Literal["recipe"] = "recipe"
    encoder: EncoderSource
    pooling: Pooling
    device: Literal["cpu", "cuda"]
    bf16: bool
    select: Select
    tasks: dict[str, TaskSetup]
    epochs: tuple[Epoch, ...]

    @cached_property
    def weight_keys(self) -> tuple[str, ...]:
        """The key of the weights after 0, 1, 2... epochs."""
        start = (NUMERICS, self.encoder.digest, self.seed, self.pooling, self.device, self.bf16)
        keys = [digest(*start, *["corrected"] * bool(self.encoder.correction))]
        for number, epoch in enumerate(self.epochs, 1):
            settings = epoch.identity()
            del settings["stage"]
            settings.pop("patience", None)
            if rule := self._stopping_rules.get(number - 1):
                settings["after"] = rule
            if self.bf16 and has_teacher(epoch.method):
                # A store may hold epochs without this, whose teacher was wrongly rounded to bf16.
                settings["teacher"] = "fp32"
            tasks = [self._training(feed.task, smart=epoch.method.smart is not None) for feed in epoch.feeds]
            choice = self._selection_rule(self.selection_split) if epoch.from_best else None
            keys.append(digest(keys[-1], settings, tasks, choice))
        return tuple(keys)

    @cached_property
    def key(self) -> str:
        shapes = {
            name: (task.head.identity(), task.max_length, task.splits, *_positive(task.info))
            for name, task in self.tasks.items()
        }
        rule = self._stopping_rules.get(len(self.epochs))
        return digest(
            self.weight_keys[-1], shapes, self._selection_rule(self.selection_split), *filter(None, [rule])
        )

    def _training(self, name: str, smart: bool) -> dict[str, Any]:
        task = self.tasks[name]
        fields = {"head", "max_length", "data", "loss_weight", "class_weights", *["divergence"] * smart}
        return task.model_dump(mode="json", include=fields, exclude_defaults=True)

    def _selection_rule(self, split: str) -> tuple[str, dict[str, Any]]:
        return self.select, {
            name: (task.splits[split], task.info.metric, task.info.weight, *_positive(task.info))
            for name, task in self.tasks.items()
            if task.info.weight
        }

    @cached_property
    def stage_epochs(self) -> dict[str, range]:
        """The numbers of each stage's epochs."""
        stages: dict[str, range] = {}
        for number, epoch in enumerate(self.epochs, 1):
            stages[epoch.stage] = range(stages.get(epoch.stage, [number])[0], number + 1)
        return stages

    def watched(self, epoch: Epoch) -> list[tuple[str, str, float]]:
        """The split, name and weight of each task by which `patience` scores an epoch.

        These are the stage's scored tasks or, if it has none, those with a dev split.
        """
        tasks = {feed.task: self.tasks[feed.task] for feed in epoch.feeds}
        scored = [(self.selection_split, name, t.info.weight) for name, t in tasks.items() if t.info.weight]
        return scored or [("dev", name, 1.0) for name, task in tasks.items() if "dev" in task.splits]

    @cached_property
    def _stopping_rules(self) -> dict[int, object]:
        """All that decides where a stage with `patience` ends, by the number of its last epoch."""
        rules: dict[int, object] = {}
        for numbers in self.stage_epochs.values():
            if (epoch := self.epochs[numbers[0] - 1]).patience:
                tasks = [(self.tasks[name], split, weight) for split, name, weight in self.watched(epoch)]
                scores = [(t.splits[split], t.info.metric, t.info.positive, w) for t, split, w in tasks]
                rules[numbers[-1]] = (epoch.patience, len(numbers), scores)
        return rules

    @property
    def selection_split(self) -> str:
        return "holdout" if self.select == "holdout" else "dev"

    @cached_property
    def trained(self) -> tuple[frozenset[str], ...]:
        """The tasks that have been trained after 0, 1, 2... epochs."""
        sets = [frozenset[str]()]
        for epoch in self.epochs:
            sets.append(sets[-1] | {feed.task for feed in epoch.feeds})
        return tuple(sets)

    @cached_property
    def eligible(self) -> tuple[int, ...]:
        """The epochs by whose end every scored task has been trained."""
        scored = {name for name, task in self.tasks.items() if task.info.weight}
        return tuple(number for number, tasks in enumerate(self.trained) if scored <= tasks)

    def evaluations(self, number: int) -> dict[tuple[str, str], Evaluation]:
        """What is measured after an epoch, by (split, task).

        A head that is still random is not: it would tell nothing, and would differ between arms that share
        the epoch. An unscored task is measured only while it trains.
        """
        current = {feed.task for feed in self.epochs[number - 1].feeds}
        return {
            (split, name): Evaluation(task=name, examples=examples)
            for name, task in self.tasks.items()
            if name in current or (task.info.weight and name in self.trained[number])
            for split, examples in task.splits.items()
            if split != "test"
        }
