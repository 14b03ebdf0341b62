"""Lay sequences end to end, with the indices that attention needs to see them apart.

Shapes are named in the variables: T tokens, S sequences, L the padded length, H the width.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.metrics import Array
from harness.trainers.bert.model.linear import bucket
from harness.trainers.bert.tokens import Sequences

GROUP_COST = 20_000
"""What one more attention call costs, in padded query-key pairs. Dropout masks are drawn by group, so changing
it changes every result."""
MASKED = -1e30


class Group(NamedTuple):
    """Sequences of similar length, padded together inside attention."""

    index_SL: Tensor
    """The packed position of each token. Padding repeats the sequence's first."""
    bias_SL: Tensor
    """0 for a token and very negative for padding."""


class Pack(NamedTuple):
    words_T: Tensor
    types_T: Tensor
    positions_T: Tensor
    sequence_T: Tensor
    """Which sequence a token is in. Filler tokens are in sequence S."""
    groups: tuple[Group, ...]
    slot_T: Tensor
    """Each token's place among the groups' padded slots."""
    place_S: Tensor
    """Each sequence's place among the groups' rows."""
    real: int | None
    """How many tokens come before the filler. None in a pack of static shape, which any batch may fill."""


def pack(sequences: Sequences, *, grouped: bool = True, shape: tuple[int, int] | None = None) -> Pack:
    """With `shape` (T, L), fill up to those sizes, so that different batches fit one CUDA graph.

    Otherwise grouped tokens are filled up a little, so that a CPU's kernels and buffers are used again.
    """
    lengths, starts = sequences.lengths, sequences.offsets[:-1]
    size = shape[0] if shape else bucket(len(sequences.tokens)) if grouped else len(sequences.tokens)
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(sequence)) - starts[sequence]
    members = split_by_length(lengths, GROUP_COST) if grouped and not shape else [np.arange(len(lengths))]
    groups, first_slot, slots = [], np.empty(len(lengths), np.int64), 0
    for rows in members:
        columns = np.arange(shape[1] if shape else lengths[rows].max())
        real = columns < lengths[rows, None]
        bias = np.where(real, np.float32(0), np.float32(MASKED))
        groups.append(Group(torch.from_numpy(starts[rows, None] + columns * real), torch.from_numpy(bias)))
        first_slot[rows] = slots + np.arange(len(rows)) * len(columns)
        slots += real.size

    def filled(values: Array, filler: int = 0) -> Tensor:
        if size > len(values):
            values = np.concatenate([values, np.full(size - len(values), filler)])
        return torch.from_numpy(values)

    return Pack(
        filled(sequences.tokens),
        filled(sequences.types),
        filled(positions),
        filled(sequence, len(lengths)),
        tuple(groups),
        filled(first_slot[sequence] + positions),
        torch.from_numpy(np.argsort(np.concatenate(members))),
        None if shape else len(sequence),
    )


def split_by_length(lengths: Array, cost: int) -> list[Array]:
    """Split off the longest for as long as that saves `cost` padded query-key pairs."""
    order = np.argsort(lengths, kind="stable")
    groups: list[Array] = []
    while True:
        squares = lengths[order] ** 2
        saved = np.arange(1, len(order) + 1) * (squares[-1] - squares)
        cut = int(saved.argmax()) + 1
        if saved[cut - 1] < max(cost, 1):
            return [*groups, order]
        groups.append(order[cut:])
        order = order[:cut]


def padded(values_TH: Tensor, group: Group) -> Tensor:
    return values_TH.index_select(0, group.index_SL.flatten()).unflatten(0, group.index_SL.shape)


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def mean_over_tokens(hidden_SLH: Tensor, group: Group) -> Tensor:
    return (group.bias_SL.softmax(-1).unsqueeze(-1) * hidden_SLH).sum(1)
