"""Turn a step's draws into tensors. Everything random in them is drawn here, outside any CUDA graph."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.streams import stream, stream_seed
from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.linear import with_filler
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.packing import Pack, pack
from harness.trainers.bert.schedules import Method, Round, Step
from harness.trainers.bert.tokens import Sequences, Tokenised
from harness.trainers.bert.training.pcgrad import random_orders


class Pass(NamedTuple):
    """What goes through the encoder together."""

    pack: Pack
    tasks: tuple[str, ...]
    labels: tuple[Tensor, ...]
    noise: Tensor | None
    """SMART's starting point, with standard deviation 1: a row for each token, or for each pooled vector."""


class Update(NamedTuple):
    """The input of one optimizer step."""

    words: Tensor
    """The live rows of the word table that the step uses. The packs' words index this short list."""
    passes: tuple[tuple[Pass, ...], ...]
    """Grouped by the gradient that they add to: one in all, or under PCGrad one for each task."""
    orders: Tensor | None


def make_update(
    step: Step,
    position: tuple[int, ...],
    data: Mapping[str, Tokenised],
    tasks: Mapping[str, TaskSetup],
    model: MultiTaskModel,
    method: Method,
    static: bool,
) -> Update:
    """`position` (seed, epoch, step) seeds the noise. With `static`, sizes are rounded up to a few buckets."""
    groups = [[[draw] for draw in draws] for draws in zip(*step, strict=True)] if method.pcgrad else [step]
    rounds = [draws for group in groups for draws in group]
    sequences = [
        Sequences.join(
            [
                data[task].sequences(rows, tasks[task].max_length, tasks[task].head.apart)
                for task, rows in draws
            ]
        )
        for draws in rounds
    ]
    shape = _bucket(sequences) if static else None
    used = np.unique(np.concatenate([part.tokens for part in sequences]))
    words = np.searchsorted(model.words.rows, used)
    if shape:
        # The repeats are never looked up, so they add nothing to the gradient.
        words = np.pad(words, (0, shape[0] * len(sequences) - len(words)))

    def make_pass(index: int, draws: Round, part: Sequences) -> Pass:
        local = Sequences(np.searchsorted(used, part.tokens), part.types, part.lengths)
        packed = pack(local, grouped=model.encoder.packs, shape=shape)
        labels = tuple(torch.from_numpy(data[task].labels[rows].astype(np.float32)) for task, rows in draws)
        noise = None
        if method.smart:
            generator = torch.Generator(model.device).manual_seed(stream_seed(*position, "smart", index))
            rows, width = len(packed.words_T), model.encoder.embedding_width
            size = (packed.real or rows, width)
            if method.smart.perturb == "pooled":
                size = (rows := len(part), model.encoder.width)
            noise = with_filler(torch.randn(size, generator=generator, device=model.device), rows)
        return Pass(packed, tuple(task for task, _ in draws), labels, noise)

    made = (make_pass(index, *pair) for index, pair in enumerate(zip(rounds, sequences, strict=True)))
    passes = tuple(tuple(next(made) for _ in group) for group in groups)
    if static:
        # A sum has no order, and this way the tasks that `annealed` draws make few shapes.
        passes = tuple(tuple(sorted(group, key=lambda item: item.tasks)) for group in passes)
    orders = random_orders(len(groups), stream(*position, "pcgrad")) if method.pcgrad else None
    return Update(torch.from_numpy(words), passes, orders)


def _bucket(sequences: list[Sequences]) -> tuple[int, int]:
    """One (tokens, length) for all of a step's passes: at most 41% and 100% more than needed."""
    tokens = max(len(part.tokens) for part in sequences)
    length = max(int(part.lengths.max()) for part in sequences)
    half_octaves = math.ceil(2 * math.log2(max(tokens, 256)))
    return 64 * math.ceil(2 ** (half_octaves / 2) / 64), 2 ** math.ceil(math.log2(max(length, 64)))
