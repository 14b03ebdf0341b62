"""Unroll a recipe's stages into epochs, and an epoch into the examples that each optimizer step sees.

Epochs are in a normal form, without the settings that can have no effect, so two ways of writing the same
training get the same keys. An epoch's steps are a pure function of the epoch and the seed.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from harness.metrics import Array
from harness.spec.settings import Settings
from harness.streams import stream
from harness.trainers.bert.recipe import FULL_PASS_SCHEDULES, Dropout, Lora, Optimizer, Schedule, Smart, Stage


class Feed(Settings):
    """One task's data in one epoch."""

    task: str
    rows: int
    """The number of the task's training examples."""
    batch_size: int
    first_pass: int
    """The number of passes over the task in earlier epochs, which seeds the shuffle."""
    passes: int = 1


class Horizon(Settings):
    """Where an epoch lies in a stage, counted in optimizer steps."""

    before: int
    """The steps in the stage's earlier epochs."""
    total: int
    """The steps in the whole stage."""


class Method(Settings):
    """The settings that turn a batch into an update. `smart` and `lora` are None when switched off."""

    optimizer: Optimizer = Optimizer()
    dropout: Dropout = Dropout()
    smart: Smart | None = None
    pcgrad: bool = False
    frozen: bool = False
    """Whether the whole encoder is frozen."""
    freeze_layers: int = 0
    lora: Lora | None = None

    @property
    def trains_words(self) -> bool:
        """Whether the word embeddings are trained."""
        return not (self.frozen or self.freeze_layers or self.lora)


class Epoch(Settings):
    """All the settings of one epoch of training."""

    stage: str
    feeds: tuple[Feed, ...]
    schedule: Schedule
    rounds: int | None = None
    """The number of rounds, for a schedule that counts steps. None for a schedule that makes whole passes."""
    alpha: float | None = None
    """For `annealed`, a task is drawn in proportion to the task's size to this power."""
    method: Method
    horizon: Horizon | None = None
    """The epoch's place in the stage, set only if the learning rate or SMART's teacher depends on the place.

    Without a horizon, a longer stage can continue a shorter one.
    """
    from_best: bool = False
    """Whether the epoch starts from the best weights so far, with a fresh optimizer."""
    patience: int | None = None
    """The stage's patience, which decides whether the epoch is trained, but never how."""


class Draw(NamedTuple):
    """One batch: a task, and the indices of some of the task's training examples."""

    task: str
    rows: Array


Round = list[Draw]
"""Batches whose losses are summed."""
Step = list[Round]
"""Rounds whose gradients are averaged into one update: several only with accumulation."""


def batch_count(feed: Feed) -> int:
    return math.ceil(feed.rows / feed.batch_size)


def count_steps(epoch: Epoch) -> int:
    """The number of optimizer steps in an epoch."""
    if epoch.rounds is None:
        rounds = sum(batch_count(feed) * feed.passes for feed in epoch.feeds)
    elif epoch.schedule == "alternating":
        rounds = epoch.rounds * len(epoch.feeds)
    else:
        rounds = epoch.rounds
    return math.ceil(rounds / epoch.method.optimizer.accumulate)


def count_examples(epoch: Epoch) -> dict[str, float]:
    """About how many examples of each task the epoch sees."""
    if epoch.rounds is None:
        return {feed.task: feed.rows * feed.passes for feed in epoch.feeds}
    shares = np.ones(len(epoch.feeds)) if epoch.alpha is None else _shares(epoch)
    return {
        feed.task: epoch.rounds * float(share) * feed.rows / batch_count(feed)
        for feed, share in zip(epoch.feeds, shares, strict=True)
    }


def steps(epoch: Epoch, seed: int) -> list[Step]:
    """The batches of each optimizer step in an epoch, in order."""
    batches = [_batches(feed, seed) for feed in epoch.feeds]
    rounds = _SCHEDULES[epoch.schedule](epoch, batches, seed)
    size = epoch.method.optimizer.accumulate
    return [rounds[start : start + size] for start in range(0, len(rounds), size)]


def _batches(feed: Feed, seed: int) -> list[Draw]:
    """Shuffle a task's examples for each pass, and cut the result into batches.

    The order depends only on the seed, the task and the pass, so arms with one seed see the same examples.
    """
    passes = range(feed.first_pass, feed.first_pass + feed.passes)
    orders = [stream(seed, "order", feed.task, number).permutation(feed.rows) for number in passes]
    starts = range(0, feed.rows, feed.batch_size)
    return [Draw(feed.task, order[start : start + feed.batch_size]) for order in orders for start in starts]


def _sequential(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    return [[draw] for task in batches for draw in task]


def _round_robin(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """Spread each task's batches evenly, so that the epoch does not end in a long run of the largest task."""
    timed = [((index + 0.5) / len(task), draw) for task in batches for index, draw in enumerate(task)]
    return [[draw] for _, draw in sorted(timed, key=lambda item: item[0])]


def _combined(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """Take one batch of each task in every round. A task that runs out repeats its batches in the same order."""
    return [[task[index % len(task)] for task in batches] for index in range(epoch.rounds or 0)]


def _alternating(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    return [[draw] for draws in _combined(epoch, batches, seed) for draw in draws]


def _shares(epoch: Epoch) -> Array:
    """The probability with which `annealed` draws each task."""
    sizes = np.array([feed.rows for feed in epoch.feeds], np.float64) ** (epoch.alpha or 0)
    return sizes / sizes.sum()


def _annealed(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """Draw each round's task in proportion to size to the power alpha (Stickland and Murray 2019)."""
    rng = stream(seed, "tasks", *(feed.first_pass for feed in epoch.feeds))
    taken = [0] * len(batches)
    rounds = []
    for task in rng.choice(len(batches), epoch.rounds or 0, p=_shares(epoch)):
        rounds.append([batches[task][taken[task] % len(batches[task])]])
        taken[task] += 1
    return rounds


_SCHEDULES: dict[str, Callable[[Epoch, list[list[Draw]], int], list[Round]]] = {
    "sequential": _sequential,
    "round_robin": _round_robin,
    "combined": _combined,
    "alternating": _alternating,
    "annealed": _annealed,
}


LAST_ALPHA = 0.2
"""The alpha of an annealed stage's last epoch. The first has 1, and so draws tasks in proportion to size."""


def unroll(stages: Mapping[str, Stage], rows: Mapping[str, int]) -> tuple[Epoch, ...]:
    """List all the epochs of some stages, in order.

    Args:
        stages: The stages by name, from `Recipe.active_stages`.
        rows: The number of training examples, by task.
    """
    epochs: list[Epoch] = []
    passes = Counter[str]()
    for name, stage in stages.items():
        assert stage.tasks and isinstance(stage.batch_size, dict)
        for index in range(stage.epochs):
            feeds = tuple(
                Feed(
                    task=task,
                    rows=rows[task],
                    batch_size=stage.batch_size[task],
                    first_pass=passes[task],
                    passes=stage.passes.get(task, 1),
                )
                for task in stage.tasks
            )
            passes.update({feed.task: feed.passes for feed in feeds})
            from_best = stage.start_from == "best" and index == 0 and bool(epochs)
            epochs.append(_epoch(name, stage, index, feeds, from_best))
    return tuple(epochs)


def _epoch(name: str, stage: Stage, index: int, feeds: tuple[Feed, ...], from_best: bool) -> Epoch:
    """The normal form of a stage's epoch. `index` counts the stage's epochs from 0."""
    schedule, rounds = stage.schedule, stage.steps
    if len(feeds) == 1:
        # With one task, all the schedules that count steps are the same, and so are all the others.
        schedule = "combined" if rounds else "sequential"
    alpha = None
    if schedule == "annealed":
        alpha = 1 - (1 - LAST_ALPHA) * index / max(stage.epochs - 1, 1)
        rounds = rounds or sum(map(batch_count, feeds))
    elif schedule not in FULL_PASS_SCHEDULES:
        rounds = rounds or min(map(batch_count, feeds))
    patience = stage.patience
    if patience and patience + 1 >= stage.epochs:
        patience = None  # It could never end the stage early.
    method = _method(stage, len(feeds))
    epoch = Epoch(
        stage=name,
        feeds=feeds,
        schedule=schedule,
        rounds=rounds,
        alpha=alpha,
        method=method,
        from_best=from_best,
        patience=patience,
    )
    if method.optimizer.warmup or method.optimizer.decay != "none" or has_teacher(method):
        size = count_steps(epoch)
        return epoch.model_copy(update={"horizon": Horizon(before=index * size, total=stage.epochs * size)})
    return epoch


def has_teacher(method: Method) -> bool:
    """Whether a method has SMART's Bregman term, which needs a moving average of the model as a teacher."""
    return method.smart is not None and method.smart.variant == "paper" and method.smart.bregman > 0


def _method(stage: Stage, task_count: int) -> Method:
    """A stage's method, with the settings that can have no effect put back to the defaults."""
    method = Method(
        optimizer=_normal_optimizer(stage.optimizer),
        dropout=stage.dropout,
        smart=_normal_smart(stage.smart),
        frozen=stage.freeze_encoder,
    )
    if stage.freeze_encoder:
        return method
    return method.model_copy(
        update={
            "pcgrad": bool(stage.pcgrad) and task_count > 1,
            "freeze_layers": stage.freeze_layers or 0,
            "lora": stage.lora if stage.lora.rank else None,
        }
    )


def _normal_optimizer(settings: Optimizer) -> Optimizer:
    unused = {"eps", "betas"} if settings.name == "sgd" else {"momentum"}
    return Optimizer(**settings.model_dump(exclude=unused))


def _normal_smart(settings: Smart) -> Smart | None:
    if not settings.weight:
        return None
    unused = {"epsilon", "bregman"} if settings.variant == "library" else set()
    return Smart(**settings.model_dump(exclude=unused))
