"""A trial as a worker sees it, and the content keys that let trials share work.

A state key names the weights after an epoch: it hashes the previous key and all that the epoch does. Paths,
arm and stage names, dev data and worker counts stay out of it. A result key adds how the trial is judged.
"""

from functools import cached_property
from typing import Any, Literal

from harness.files import digest
from harness.metrics import Direction
from harness.model.shapes import HeadShape
from harness.model.source import EncoderSource
from harness.records import TaskInfo
from harness.spec.base import Settings
from harness.spec.recipe import Dropout, Optimizer, Pooling, Schedule, Select, Smart
from harness.spec.task import Divergence

NUMERICS = 1
"""Raise it when a change moves the numbers that a config gives. The golden-loss test says when."""


class TaskSetup(Settings):
    head: HeadShape
    pairs: bool = False
    max_length: int
    data: str
    """The digest of its training examples."""
    splits: dict[str, str]
    """The digests of what it is measured on: `train` (a sample), `holdout`, `dev` and `test`."""
    loss_weight: float = 1.0
    divergence: Divergence = "kl"
    values: tuple[str, ...] = ()
    """Each class's label, as the data writes it."""
    tokens_per_example: float = 0.0
    """For estimates of time."""
    info: TaskInfo


class Feed(Settings):
    """What one task gives to one epoch."""

    task: str
    rows: int
    batch_size: int
    first_pass: int
    """How many passes over the task came before. It seeds the shuffle."""
    passes: int = 1


class Horizon(Settings):
    """An epoch's place in its stage, in optimizer steps."""

    before: int
    total: int


class Method(Settings):
    """How a batch becomes an update."""

    optimizer: Optimizer = Optimizer()
    dropout: Dropout = Dropout()
    smart: Smart | None = None
    pcgrad: bool = False
    frozen: bool = False


class Epoch(Settings):
    stage: str
    feeds: tuple[Feed, ...]
    schedule: Schedule
    rounds: int | None = None
    """For the schedules that count steps."""
    alpha: float | None = None
    """For `annealed`, the power of a task's size by which it is drawn."""
    method: Method
    horizon: Horizon | None = None
    """Set only if the epoch depends on it, so that a longer stage can otherwise continue a shorter one."""
    from_best: bool = False


class Evaluation(Settings):
    task: str
    examples: str
    """Their digest."""

    @property
    def key(self) -> str:
        return f"{self.task}/{self.examples}"


class Trial(Settings):
    kind: Literal["recipe"] = "recipe"
    seed: int
    encoder: EncoderSource
    pooling: Pooling
    device: Literal["cpu", "cuda"]
    bf16: bool
    select: Select
    tasks: dict[str, TaskSetup]
    epochs: tuple[Epoch, ...]

    @cached_property
    def states(self) -> tuple[str, ...]:
        """The state key after 0, 1, 2... epochs."""
        keys = [digest(NUMERICS, self.encoder.digest, self.seed, self.pooling, self.device, self.bf16)]
        for epoch in self.epochs:
            settings = epoch.identity()
            del settings["stage"]
            tasks = [self._training(feed.task, smart=epoch.method.smart is not None) for feed in epoch.feeds]
            choice = self._judging(self.selection_split) if epoch.from_best else None
            keys.append(digest(keys[-1], settings, tasks, choice))
        return tuple(keys)

    @cached_property
    def key(self) -> str:
        shapes = {
            name: (task.head.identity(), task.max_length, task.splits) for name, task in self.tasks.items()
        }
        return digest(self.states[-1], shapes, self._judging(self.selection_split))

    def _training(self, name: str, smart: bool) -> dict[str, Any]:
        task = self.tasks[name]
        fields = {"head", "max_length", "data", "loss_weight", *(["divergence"] if smart else [])}
        return task.model_dump(mode="json", include=fields, exclude_defaults=True)

    def _judging(self, split: str) -> tuple[str, dict[str, Any]]:
        return self.select, {
            name: (task.splits[split], task.info.metric, task.info.weight)
            for name, task in self.tasks.items()
            if task.info.weight
        }

    @property
    def selection_split(self) -> str:
        return "holdout" if self.select == "holdout" else "dev"

    @property
    def infos(self) -> dict[str, TaskInfo]:
        return {name: task.info for name, task in self.tasks.items()}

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


class OwnTrial(Settings):
    """One call of a user's training function."""

    kind: Literal["own"] = "own"
    seed: int
    function: str
    folder: str
    """The study's folder: the function's working directory, and the first place searched for its module."""
    config: dict[str, Any]
    inputs: str
    """The digest of its source files, and of the files that its config names."""
    profile: str
    device: Literal["cpu", "cuda"]
    objective: str | None
    direction: Direction | None

    @cached_property
    def key(self) -> str:
        return digest(self.model_dump(mode="json", exclude={"folder"}, exclude_defaults=True))


AnyTrial = Trial | OwnTrial
