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
    freeze_layers: int = 0
    lora: Lora | None = None

    @property
    def trains_words(self) -> bool:
        return not (self.frozen or self.freeze_layers or self.lora)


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
    patience: int | None = None
    """Its stage's. It decides whether the epoch is trained, and has no bearing on how."""


class Draw(NamedTuple):
    task: str
    rows: Array


Round = list[Draw]
"""Batches whose losses are summed."""
Step = list[Round]
"""Rounds whose gradients are averaged into one update: several only with accumulation."""


def batch_count(feed: Feed) -> int:
    return math.ceil(feed.rows / feed.batch_size)


def count_steps(epoch: Epoch) -> int:
    if epoch.rounds is None:
        rounds = sum(batch_count(feed) * feed.passes for feed in epoch.feeds)
    else:
        rounds = epoch.rounds * (len(epoch.feeds) if epoch.schedule == "alternating" else 1)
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
    batches = [_batches(feed, seed) for feed in epoch.feeds]
    rounds = _SCHEDULES[epoch.schedule](epoch, batches, seed)
    size = epoch.method.optimizer.accumulate
    return [rounds[start : start + size] for start in range(0, len(rounds), size)]


def _batches(feed: Feed, seed: int) -> list[Draw]:
    """The order depends on the task and its pass count alone, so arms with one seed see the same examples."""
    passes = range(feed.first_pass, feed.first_pass + feed.passes)
    orders = [stream(seed, "order", feed.task, number).permutation(feed.rows) for number in passes]
    starts = range(0, feed.rows, feed.batch_size)
    return [Draw(feed.task, order[start : start + feed.batch_size]) for order in orders for start in starts]


def _sequential(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    return [[draw] for task in batches for draw in task]


def _round_robin(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """Each task's batches are spread evenly, so that the epoch does not end in a long run of the largest."""
    timed = [((index + 0.5) / len(task), draw) for task in batches for index, draw in enumerate(task)]
    return [[draw] for _, draw in sorted(timed, key=lambda item: item[0])]


def _combined(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """A task that runs out starts its batches again, in the same order."""
    return [[task[index % len(task)] for task in batches] for index in range(epoch.rounds or 0)]


def _alternating(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    return [[draw] for draws in _combined(epoch, batches, seed) for draw in draws]


def _shares(epoch: Epoch) -> Array:
    sizes = np.array([feed.rows for feed in epoch.feeds], np.float64) ** (epoch.alpha or 0)
    return sizes / sizes.sum()


def _annealed(epoch: Epoch, batches: list[list[Draw]], seed: int) -> list[Round]:
    """Stickland and Murray (2019): a task is drawn in proportion to its size to the power alpha."""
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
"""Annealed sampling starts in proportion to the tasks' sizes, and ends at this power of them."""


def unroll(stages: Mapping[str, Stage], rows: Mapping[str, int]) -> tuple[Epoch, ...]:
    """`stages` come from `Recipe.active_stages`, and `rows` counts each task's training examples."""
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
    schedule, rounds, alpha = stage.schedule, stage.steps, None
    if len(feeds) == 1:
        schedule = "combined" if rounds else "sequential"
    if schedule == "annealed":
        alpha = 1 - (1 - LAST_ALPHA) * index / max(stage.epochs - 1, 1)
    if schedule not in FULL_PASS_SCHEDULES and rounds is None:
        rounds = sum(map(batch_count, feeds)) if schedule == "annealed" else min(map(batch_count, feeds))
    method = Method(
        optimizer=_optimizer(stage.optimizer),
        dropout=stage.dropout,
        smart=_smart(stage.smart),
        pcgrad=bool(stage.pcgrad) and len(feeds) > 1 and not stage.freeze_encoder,
        frozen=stage.freeze_encoder,
        freeze_layers=0 if stage.freeze_encoder else stage.freeze_layers or 0,
        lora=stage.lora if stage.lora.rank and not stage.freeze_encoder else None,
    )
    epoch = Epoch(
        stage=name,
        feeds=feeds,
        schedule=schedule,
        rounds=rounds,
        alpha=alpha,
        method=method,
        from_best=from_best,
        patience=stage.patience if stage.patience and stage.patience + 1 < stage.epochs else None,
    )
    if method.optimizer.warmup or method.optimizer.decay != "none" or has_teacher(method):
        size = count_steps(epoch)
        return epoch.model_copy(update={"horizon": Horizon(before=index * size, total=stage.epochs * size)})
    return epoch


def has_teacher(method: Method) -> bool:
    return method.smart is not None and method.smart.variant == "paper" and method.smart.bregman > 0


def _optimizer(settings: Optimizer) -> Optimizer:
    unused = {"eps", "betas"} if settings.name == "sgd" else {"momentum"}
    return Optimizer(**settings.model_dump(exclude=unused))


def _smart(settings: Smart) -> Smart | None:
    unused = {"epsilon", "bregman"} if settings.variant == "library" else set()
    return Smart(**settings.model_dump(exclude=unused)) if settings.weight else None
