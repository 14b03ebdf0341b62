"""What a BERT trial consists of, and the content keys that follow from that. Nothing here imports torch.

An epoch's key names the weights after that epoch. The key hashes the previous epoch's key and all that the epoch
does. It leaves out paths, arm and stage names, dev data and worker counts. The result's key adds how the trial is
scored.

Any change to what these keys hash orphans every stored result. So a setting that was added after the first
release enters a key only where a recipe uses that setting.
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
    """A task whose data has been read and hashed."""

    head: HeadShape
    pairs: bool = False
    """Whether each example is a pair of texts."""
    max_length: int
    data: str
    """The digest of the task's training examples."""
    splits: dict[str, str]
    """The digests of the examples to measure on, by split: `train` (a sample), `holdout`, `dev` and `test`."""
    has_test_labels: bool = False
    loss_weight: float = 1.0
    class_weights: tuple[float, ...] = ()
    divergence: Divergence = "kl"
    """How SMART compares two outputs of the task's head."""
    values: tuple[str, ...] = ()
    """Each class's label, as the data writes it."""
    tokens_per_example: float = 0.0
    """The mean length of an example, for estimates of time and memory."""
    sample_rows: int = 0
    """The size of the `train` sample, for estimates of time."""
    info: TaskInfo

    def reported_metrics(self, measured: Metrics) -> Metrics | None:
        """Pick the metrics that the task reports out of all that were measured on one split.

        Returns:
            The task's metrics by name, which are empty if `measured` is. None if `measured` lacks one of them.
        """
        if not measured:
            return {}
        stored_names = {name: name for name in self.info.computed_metrics}
        if "f1" in stored_names:
            stored_names["f1"] = class_f1(self.info.positive)
        if any(stored_name not in measured for stored_name in stored_names.values()):
            return None
        return {name: measured[stored_name] for name, stored_name in stored_names.items()}


def class_f1(index: int | None) -> str:
    """The name under which an epoch stores one class's F1.

    Every class's F1 is stored, so that choosing another positive class trains nothing.
    """
    return f"f1 of {index}"


class Evaluation(NamedTuple):
    """One task, measured on one set of examples."""

    task: str
    examples: str
    """The digest of the examples."""

    @property
    def key(self) -> str:
        """The name under which an epoch's record holds the measured metrics."""
        return f"{self.task}/{self.examples}"


def _positive_class(info: TaskInfo) -> list[int]:
    """A task's positive class as a list to splice into a key. A task without one adds nothing to the key."""
    if info.positive is None:
        return []
    return [info.positive]


class KeyedTrial(Trial):
    """A recipe on one seed, with the encoder and the data resolved, and the stages unrolled into epochs.

    Epochs are numbered from 1, so epoch `n` is `epochs[n - 1]`. Number 0 stands for the untrained model.
    """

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
        start: list[object] = [NUMERICS, self.encoder.digest, self.seed, self.pooling, self.device, self.bf16]
        if self.encoder.correction:
            start.append("corrected")
        keys = [digest(*start)]
        for number in range(1, len(self.epochs) + 1):
            keys.append(self._epoch_key(number, previous_key=keys[-1]))
        return tuple(keys)

    def _epoch_key(self, number: int, previous_key: str) -> str:
        epoch = self.epochs[number - 1]
        settings = epoch.identity()
        del settings["stage"]
        settings.pop("patience", None)
        if number - 1 in self._stopping_rules:
            # The weights that this epoch starts from depend on where the previous stage stopped.
            settings["after"] = self._stopping_rules[number - 1]
        if self.bf16 and has_teacher(epoch.method):
            # A store may hold epochs without this, whose teacher was wrongly rounded to bf16.
            settings["teacher"] = "fp32"
        uses_smart = epoch.method.smart is not None
        tasks = [self._training_settings(feed.task, uses_smart) for feed in epoch.feeds]
        best_epoch_rule = self._selection_rule() if epoch.from_best else None
        return digest(previous_key, settings, tasks, best_epoch_rule)

    @cached_property
    def key(self) -> str:
        measured_tasks = {
            name: (task.head.identity(), task.max_length, task.splits, *_positive_class(task.info))
            for name, task in self.tasks.items()
        }
        parts: list[object] = [self.weight_keys[-1], measured_tasks, self._selection_rule()]
        last_number = len(self.epochs)
        if last_number in self._stopping_rules:
            parts.append(self._stopping_rules[last_number])
        return digest(*parts)

    def _training_settings(self, task_name: str, uses_smart: bool) -> dict[str, Any]:
        """The settings of a task that change what training on that task does to the weights."""
        fields = {"head", "max_length", "data", "loss_weight", "class_weights"}
        if uses_smart:
            fields.add("divergence")
        return self.tasks[task_name].model_dump(mode="json", include=fields, exclude_defaults=True)

    def _selection_rule(self) -> tuple[str, dict[str, Any]]:
        """All that decides which epoch is selected: the `select` setting, and how each scored task counts."""
        split = self.selection_split
        scored_tasks = {
            name: (task.splits[split], task.info.metric, task.info.weight, *_positive_class(task.info))
            for name, task in self.tasks.items()
            if task.info.weight
        }
        return self.select, scored_tasks

    @cached_property
    def stage_epochs(self) -> dict[str, range]:
        """The numbers of each stage's epochs, by the stage's name."""
        first_numbers: dict[str, int] = {}
        stages = {}
        for number, epoch in enumerate(self.epochs, 1):
            first = first_numbers.setdefault(epoch.stage, number)
            stages[epoch.stage] = range(first, number + 1)
        return stages

    def patience_tasks(self, epoch: Epoch) -> list[tuple[str, str, float]]:
        """The split, name and weight of each task by which `patience` scores an epoch.

        These are the stage's scored tasks. In a stage without any, they are the tasks that have a dev split.
        """
        tasks = {feed.task: self.tasks[feed.task] for feed in epoch.feeds}
        split = self.selection_split
        scored = [(split, name, task.info.weight) for name, task in tasks.items() if task.info.weight]
        if scored:
            return scored
        return [("dev", name, 1.0) for name, task in tasks.items() if "dev" in task.splits]

    @cached_property
    def _stopping_rules(self) -> dict[int, object]:
        """All that decides where each stage with `patience` ends, by the number of the stage's last epoch."""
        rules: dict[int, object] = {}
        for numbers in self.stage_epochs.values():
            first_epoch = self.epochs[numbers[0] - 1]
            if not first_epoch.patience:
                continue
            scores = []
            for split, name, weight in self.patience_tasks(first_epoch):
                task = self.tasks[name]
                scores.append((task.splits[split], task.info.metric, task.info.positive, weight))
            rules[numbers[-1]] = (first_epoch.patience, len(numbers), scores)
        return rules

    @property
    def selection_split(self) -> str:
        """The split on which the best epoch is chosen."""
        return "holdout" if self.select == "holdout" else "dev"

    @cached_property
    def trained_tasks(self) -> tuple[frozenset[str], ...]:
        """The names of the tasks that have been trained after 0, 1, 2... epochs."""
        names = [frozenset[str]()]
        for epoch in self.epochs:
            names.append(names[-1] | {feed.task for feed in epoch.feeds})
        return tuple(names)

    @cached_property
    def eligible_epochs(self) -> tuple[int, ...]:
        """The numbers of the epochs that may be reported, because every scored task has been trained by then."""
        scored = {name for name, task in self.tasks.items() if task.info.weight}
        return tuple(number for number, tasks in enumerate(self.trained_tasks) if scored <= tasks)

    def evaluations(self, number: int) -> dict[tuple[str, str], Evaluation]:
        """What is measured after an epoch, by (split, task name).

        A task whose head is still random is not measured. The score would tell nothing, and would differ between
        arms that share the epoch. An unscored task is measured only in the epochs that train it.
        """
        in_epoch = {feed.task for feed in self.epochs[number - 1].feeds}
        return {
            (split, name): Evaluation(task=name, examples=examples)
            for name, task in self.tasks.items()
            if name in in_epoch or (task.info.weight and name in self.trained_tasks[number])
            for split, examples in task.splits.items()
            if split != "test"
        }
