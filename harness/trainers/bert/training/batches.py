"""Turn a step's examples into tensors. SMART's noise and PCGrad's orders are drawn here, outside any CUDA graph."""

import itertools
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
from harness.trainers.bert.recipe import Smart
from harness.trainers.bert.schedules import Method, Round, Step
from harness.trainers.bert.tokens import Sequences, Tokenised
from harness.trainers.bert.training.pcgrad import random_orders


class Pass(NamedTuple):
    """The batches that go through the encoder together, in one forward pass."""

    pack: Pack
    tasks: tuple[str, ...]
    """The task of each batch."""
    labels: tuple[Tensor, ...]
    """The labels of each batch."""
    noise: Tensor | None
    """SMART's starting noise, with standard deviation 1: a row for each token, or for each pooled vector.

    None without SMART.
    """

    @property
    def batches(self) -> list[tuple[str, int]]:
        """The task and the number of examples of each batch."""
        return [(task, len(labels)) for task, labels in zip(self.tasks, self.labels, strict=True)]


class Update(NamedTuple):
    """The input of one optimizer step."""

    words: Tensor
    """The step's words, as rows of `WordTable.live`. A pack's words are indices into this short list."""
    passes: tuple[tuple[Pass, ...], ...]
    """The passes, grouped by the gradient that each adds to: one in all, or under PCGrad one for each task."""
    orders: Tensor | None
    """The order in which PCGrad projects each task against the others. None without PCGrad."""


def make_update(
    step: Step,
    position: tuple[int, ...],
    data: Mapping[str, Tokenised],
    tasks: Mapping[str, TaskSetup],
    model: MultiTaskModel,
    method: Method,
    static: bool,
) -> Update:
    """Build the input of one optimizer step.

    Args:
        step: The rows that the step draws from each task.
        position: The trial's seed, the epoch's number and the step's index, which seed the random draws.
        data: Each task's training examples.
        tasks: Each task's settings.
        model: The model in training.
        method: The epoch's training method.
        static: Whether to round sizes up to a few buckets, so that steps can share a CUDA graph.
    """
    groups = _by_task(step) if method.pcgrad else [step]
    rounds = [draws for group in groups for draws in group]
    sequences = [_sequences(draws, data, tasks) for draws in rounds]
    shape = _static_shape(sequences) if static else None
    used = np.unique(np.concatenate([part.tokens for part in sequences]))
    words = np.searchsorted(model.words.rows, used)
    if shape:
        # The padding repeats row 0. No token looks it up, so it adds nothing to the gradient.
        words = np.pad(words, (0, shape[0] * len(sequences) - len(words)))

    def make_pass(index: int) -> Pass:
        draws, part = rounds[index], sequences[index]
        renumbered = Sequences(np.searchsorted(used, part.tokens), part.types, part.lengths)
        packed = pack(renumbered, grouped=model.encoder.packs, shape=shape)
        labels = tuple(torch.from_numpy(data[task].labels[rows].astype(np.float32)) for task, rows in draws)
        noise = None
        if method.smart:
            noise = _smart_noise(method.smart, packed, model, stream_seed(*position, "smart", index))
        return Pass(packed, tuple(task for task, _ in draws), labels, noise)

    passes = []
    indices = itertools.count()
    for group in groups:
        group_passes = [make_pass(next(indices)) for _ in group]
        if static:
            # A sum has no order, and once sorted, the tasks that `annealed` draws make few shapes.
            group_passes.sort(key=lambda item: item.tasks)
        passes.append(tuple(group_passes))
    orders = None
    if method.pcgrad:
        orders = random_orders(len(groups), stream(*position, "pcgrad"))
    return Update(torch.from_numpy(words), tuple(passes), orders)


def _by_task(step: Step) -> list[Step]:
    """Split a step that combines tasks into one step for each task."""
    return [[[draw] for draw in draws_of_task] for draws_of_task in zip(*step, strict=True)]


def _sequences(draws: Round, data: Mapping[str, Tokenised], tasks: Mapping[str, TaskSetup]) -> Sequences:
    return Sequences.join(
        [data[task].sequences(rows, tasks[task].max_length, tasks[task].head.apart) for task, rows in draws]
    )


def _smart_noise(smart: Smart, packed: Pack, model: MultiTaskModel, seed: int) -> Tensor:
    """Draw standard normal noise for each pooled vector, or for each token."""
    generator = torch.Generator(model.device).manual_seed(seed)
    if smart.perturb == "pooled":
        size = (len(packed.place_S), model.encoder.width)
        return torch.randn(size, generator=generator, device=model.device)
    # Filler tokens get zeros, except in a pack of static shape, which does not know its filler.
    tokens = len(packed.words_T)
    size = (packed.real or tokens, model.encoder.embedding_width)
    return with_filler(torch.randn(size, generator=generator, device=model.device), tokens)


def _static_shape(sequences: list[Sequences]) -> tuple[int, int]:
    """One (tokens, padded length) that fits all of a step's passes.

    Tokens are rounded up to a power of √2 and the length to a power of 2, which adds about 41% and 100% at most.
    """
    tokens = max(len(part.tokens) for part in sequences)
    length = max(int(part.lengths.max()) for part in sequences)
    half_octaves = math.ceil(2 * math.log2(max(tokens, 256)))
    rounded_tokens = 64 * math.ceil(2 ** (half_octaves / 2) / 64)
    rounded_length = 2 ** math.ceil(math.log2(max(length, 64)))
    return rounded_tokens, rounded_length
