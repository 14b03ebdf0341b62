"""Lay sequences end to end, with the indices that attention needs to keep sequences apart.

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
"""The overhead of one more attention call, in padded query-key pairs.

Dropout masks are drawn by group, so changing this number changes every result.
"""
MASKED = -1e30


class Group(NamedTuple):
    """Sequences of similar length, padded together inside attention."""

    index_SL: Tensor
    """The packed position of each token. Padding repeats the position of the sequence's first token."""
    bias_SL: Tensor
    """0 for a token and very negative for padding."""


class Pack(NamedTuple):
    """An encoder's input: the tokens of several sequences end to end, and then filler tokens."""

    words_T: Tensor
    types_T: Tensor
    positions_T: Tensor
    sequence_T: Tensor
    """The index of each token's sequence. Filler tokens have the index S."""
    groups: tuple[Group, ...]
    slot_T: Tensor
    """Each token's place among the groups' padded slots."""
    place_S: Tensor
    """Each sequence's place among the groups' rows."""
    real: int | None
    """How many tokens come before the filler. None in a pack of static shape, which any batch may fill."""


def pack(sequences: Sequences, *, grouped: bool = True, shape: tuple[int, int] | None = None) -> Pack:
    """Lay sequences end to end for an encoder.

    Args:
        sequences: The token sequences.
        grouped: Whether to split the sequences into groups of similar length. A few filler tokens are then
            added, so that sizes recur and a CPU's kernels and buffers are used again.
        shape: The sizes (T, L) to fill up to, so that different batches fit one CUDA graph. All sequences then
            form one group.
    """
    lengths = sequences.lengths
    starts = sequences.offsets[:-1]
    sequence_of_token = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(sequence_of_token)) - starts[sequence_of_token]
    size = len(sequences.tokens)
    members = [np.arange(len(lengths))]
    if shape:
        size = shape[0]
    elif grouped:
        size = bucket(size)
        members = split_by_length(lengths, GROUP_COST)

    groups = []
    first_slot = np.empty(len(lengths), np.int64)
    slots = 0
    for rows in members:
        padded_length = shape[1] if shape else lengths[rows].max()
        columns = np.arange(padded_length)
        real = columns < lengths[rows, None]
        index = starts[rows, None] + columns * real
        bias = np.where(real, np.float32(0), np.float32(MASKED))
        groups.append(Group(torch.from_numpy(index), torch.from_numpy(bias)))
        first_slot[rows] = slots + np.arange(len(rows)) * padded_length
        slots += real.size

    def filled(values: Array, filler: int = 0) -> Tensor:
        if size > len(values):
            values = np.concatenate([values, np.full(size - len(values), filler)])
        return torch.from_numpy(values)

    return Pack(
        words_T=filled(sequences.tokens),
        types_T=filled(sequences.types),
        positions_T=filled(positions),
        sequence_T=filled(sequence_of_token, len(lengths)),
        groups=tuple(groups),
        slot_T=filled(first_slot[sequence_of_token] + positions),
        place_S=torch.from_numpy(np.argsort(np.concatenate(members))),
        real=None if shape else len(sequence_of_token),
    )


def split_by_length(lengths: Array, cost: int) -> list[Array]:
    """Split sequences into groups of similar length, and return each group's indices, longest group first.

    The longest sequences are split off for as long as a split saves `cost` padded query-key pairs.

    Example:
        >>> [group.tolist() for group in split_by_length(np.array([5, 100, 6]), cost=1000)]
        [[1], [0, 2]]
    """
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
    """Gather one group's tokens from a packed [T, H] tensor into a padded [S, L, H] tensor."""
    return values_TH.index_select(0, group.index_SL.flatten()).unflatten(0, group.index_SL.shape)


def joined(parts: list[Tensor]) -> Tensor:
    """Concatenate tensors, without copying if there is only one."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def mean_over_tokens(hidden_SLH: Tensor, group: Group) -> Tensor:
    """Average each sequence's tokens, leaving out the padding."""
    return (group.bias_SL.softmax(-1).unsqueeze(-1) * hidden_SLH).sum(1)
