"""Which examples each optimizer step sees. A schedule is a pure function of the epoch and the seed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.metrics import Array
from harness.streams import stream
from harness.training.trial import Epoch, Feed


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
