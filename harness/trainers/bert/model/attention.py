"""Self-attention over packed tokens on a CPU, with its gradient written by hand.

Sequences of nearly equal length form a tile. One gather lays every tile out as its products need it, and one
brings the results back, where autograd would copy, pad and scatter a dozen times.

Shapes: T tokens, S sequences, L the padded length, H the width, N heads, D = H / N, B = S × N.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.packing import Pack, split_by_length

TILE_COST = 800_000
"""What one more tile costs, in padded query-key pairs times the width."""


class Tile(NamedTuple):
    group: int
    sequences: slice
    """Its rows in that group of the pack, whose dropout masks it takes."""
    rows: slice
    """Its place among all the tiles' rows, each of which is one head of one padded token."""
    bias_B1L: Tensor


class Tiling:
    """The tiles of one pack, and the indices into and out of them. All layers share it."""

    def __init__(self, pack: Pack, width: int, heads: int) -> None:
        self.heads, self.depth = heads, width // heads
        self.mask_shapes = [(len(bias), heads, bias.shape[1], bias.shape[1]) for _, bias in pack.groups]
        self.tiles: list[Tile] = []
        tokens, real, start = [], [], 0
        for number, (index_SL, bias_SL) in enumerate(pack.groups):
            lengths = (bias_SL.numpy() == 0).sum(1)
            for members in split_by_length(lengths, TILE_COST // width):
                sequences, length = slice(members.min(), members.max() + 1), lengths[members].max()
                bias_B1L = bias_SL[sequences, None, :length].repeat_interleave(heads, 0)
                tokens.append((index_SL.numpy()[sequences, None, :length], np.arange(heads)[:, None]))
                real.append(bias_B1L.numpy().ravel() == 0)
                self.tiles.append(
                    Tile(number, sequences, slice(start, start := start + len(real[-1])), bias_B1L)
                )
        source = np.concatenate([(token * heads + head).ravel() for token, head in tokens])
        is_real = np.concatenate(real)
        # A filler token takes the row after the last, which holds zeros.
        place = np.full(len(pack.words_T) * heads, start)
        place[source[is_real]] = np.flatnonzero(is_real)
        parts = np.arange(3)[:, None]
        self.size = start
        self.padding = torch.from_numpy(np.flatnonzero(~is_real))
        self.source, self.place = torch.from_numpy(source), torch.from_numpy(place)
        self.qkv_source = torch.from_numpy((source + source // heads * 2 * heads + parts * heads).ravel())
        self.qkv_place = torch.from_numpy((place.reshape(-1, 1, heads) + parts * (start + 1)).ravel())

    def of(self, tile: Tile, rows: Tensor) -> Tensor:
        """A tile's part of [..., rows, D], as [..., B, L, D]."""
        return rows[..., tile.rows, :].unflatten(-2, (len(tile.bias_B1L), -1))

    def attend(self, qkv: Tensor, masks: Masks) -> Tensor:
        """From [T, 3H] to [T, H]. It works in fp32, and gives back the type that it was given."""
        kept, scale = None, 1.0
        if masks.encoder:
            kept = [masks.kept(shape, masks.encoder) for shape in self.mask_shapes]
            scale = masks.scale(masks.encoder)
        return _Attention.apply(qkv, self, kept, scale)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, tiling: Tiling, kept: list[np.ndarray] | None, scale: float) -> Tensor:
        depth = tiling.depth
        gathered = qkv.view(-1, depth).index_select(0, tiling.qkv_source).float().view(3, -1, depth)
        context = gathered.new_empty(tiling.size + 1, depth)
        context[-1] = 0
        saved = []
        for tile in tiling.tiles:
            query, key, value = tiling.of(tile, gathered)
            weights = dropped = torch.baddbmm(tile.bias_B1L, query, key.mT, alpha=depth**-0.5).softmax(-1)
            if kept:
                length = weights.shape[-1]
                mask = kept[tile.group][tile.sequences, :, :length, :length].astype(np.float32, order="C")
                dropped = torch.from_numpy(mask).view_as(weights).mul_(weights)
            tiling.of(tile, context).baddbmm_(dropped, value, beta=0, alpha=scale)
            saved += [weights, dropped]
        ctx.save_for_backward(gathered, *saved)
        ctx.tiling, ctx.scale = tiling, scale
        return context.to(qkv.dtype).index_select(0, tiling.place).view(len(qkv), -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (gathered, *saved), tiling, scale = ctx.saved_tensors, ctx.tiling, ctx.scale
        depth = tiling.depth
        to_context = gradient.reshape(-1, depth).index_select(0, tiling.source).float()
        to_context.index_fill_(0, tiling.padding, 0)
        to_qkv = gathered.new_empty(3, tiling.size + 1, depth)
        to_qkv[:, -1] = 0
        for tile, weights, dropped in zip(tiling.tiles, saved[::2], saved[1::2], strict=True):
            query, key, value = tiling.of(tile, gathered)
            to_query, to_key, to_value = tiling.of(tile, to_qkv)
            incoming = tiling.of(tile, to_context)
            to_value.baddbmm_(dropped.mT, incoming, beta=0, alpha=scale)
            # The gradient of a softmax p is p × (g − Σpg), and with dropout p × g is `dropped` × g.
            to_scores = torch.bmm(incoming, value.mT).mul_(dropped)
            to_scores.addcmul_(weights, to_scores.sum(-1, keepdim=True), value=-1)
            to_query.baddbmm_(to_scores, key, beta=0, alpha=scale * depth**-0.5)
            to_key.baddbmm_(to_scores.mT, query, beta=0, alpha=scale * depth**-0.5)
        by_token = to_qkv.to(gradient.dtype).view(-1, depth).index_select(0, tiling.qkv_place)
        return by_token.view(len(gradient), -1), None, None, None
