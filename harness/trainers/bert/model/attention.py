"""Self-attention over packed tokens on a CPU, with a custom backward pass.

Sequences of nearly equal length form a tile. One gather lays every tile out for the matrix products, and one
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
"""The overhead of one more tile, in padded query-key pairs times the width."""


class Tile(NamedTuple):
    """Sequences of nearly equal length, whose attention is one batched matrix product."""

    group: int
    """The index of the pack's group that holds the sequences. The tile takes that group's dropout masks."""
    sequences: slice
    """The tile's sequences, as rows of that group."""
    rows: slice
    """The tile's place among the rows of all tiles. A row is one head of one padded token."""
    bias_B1L: Tensor
    """0 for a token and very negative for padding."""


class Tiling:
    """The tiles of one pack, and the indices that copy tokens into tiles and back. All layers share one."""

    def __init__(self, pack: Pack, width: int, heads: int) -> None:
        self.heads = heads
        self.depth = width // heads
        self.mask_shapes = [(len(bias), heads, bias.shape[1], bias.shape[1]) for _, bias in pack.groups]
        self.tiles: list[Tile] = []
        head_N1 = np.arange(heads)[:, None]
        sources, real_rows = [], []
        size = 0
        for number, (index_SL, bias_SL) in enumerate(pack.groups):
            lengths = (bias_SL.numpy() == 0).sum(1)
            for members in split_by_length(lengths, TILE_COST // width):
                sequences = slice(members.min(), members.max() + 1)
                length = lengths[members].max()
                bias_B1L = bias_SL[sequences, None, :length].repeat_interleave(heads, 0)
                token_S1L = index_SL.numpy()[sequences, None, :length]
                sources.append((token_S1L * heads + head_N1).ravel())
                real_rows.append(bias_B1L.numpy().ravel() == 0)
                rows = slice(size, size + bias_B1L.numel())
                self.tiles.append(Tile(number, sequences, rows, bias_B1L))
                size = rows.stop
        source = np.concatenate(sources)
        is_real = np.concatenate(real_rows)
        # A filler token takes the row after the last, which holds zeros.
        place = np.full(len(pack.words_T) * heads, size)
        place[source[is_real]] = np.flatnonzero(is_real)
        self.size = size
        """The number of rows in all tiles."""
        self.padding = torch.from_numpy(np.flatnonzero(~is_real))
        """The tile rows that hold padding."""
        self.source = torch.from_numpy(source)
        """For each tile row, the row to read from a [T × N, D] matrix."""
        self.place = torch.from_numpy(place)
        """The reverse of `source`: for each head of each token, the tile row."""
        # The same two indices for a [T × 3 × N, D] matrix, which holds queries, keys and values together.
        parts = np.arange(3)[:, None]
        self.qkv_source = torch.from_numpy((source + source // heads * 2 * heads + parts * heads).ravel())
        self.qkv_place = torch.from_numpy((place.reshape(-1, 1, heads) + parts * (size + 1)).ravel())

    def view(self, tile: Tile, rows: Tensor) -> Tensor:
        """View one tile's part of a [..., rows, D] tensor as [..., B, L, D]."""
        return rows[..., tile.rows, :].unflatten(-2, (len(tile.bias_B1L), -1))

    def attend(self, qkv: Tensor, masks: Masks) -> Tensor:
        """Turn queries, keys and values [T, 3H] into contexts [T, H] of the same type, computing in fp32."""
        kept, scale = None, 1.0
        if masks.encoder:
            kept = [masks.kept(shape, masks.encoder) for shape in self.mask_shapes]
            scale = masks.scale(masks.encoder)
        return _Attention.apply(qkv, self, kept, scale)


class _Attention(torch.autograd.Function):
    """Attention over tiles. In the backward pass, `to_x` is the gradient with respect to x."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, tiling: Tiling, kept: list[np.ndarray] | None, scale: float) -> Tensor:
        depth = tiling.depth
        gathered = qkv.view(-1, depth).index_select(0, tiling.qkv_source).float().view(3, -1, depth)
        context = gathered.new_empty(tiling.size + 1, depth)
        context[-1] = 0
        saved = []
        for tile in tiling.tiles:
            query, key, value = tiling.view(tile, gathered)
            weights = torch.baddbmm(tile.bias_B1L, query, key.mT, alpha=depth**-0.5).softmax(-1)
            dropped = weights
            if kept:
                length = weights.shape[-1]
                mask = kept[tile.group][tile.sequences, :, :length, :length].astype(np.float32, order="C")
                dropped = torch.from_numpy(mask).view_as(weights).mul_(weights)
            tiling.view(tile, context).baddbmm_(dropped, value, beta=0, alpha=scale)
            saved += [weights, dropped]
        ctx.save_for_backward(gathered, *saved)
        ctx.tiling = tiling
        ctx.scale = scale
        return context.to(qkv.dtype).index_select(0, tiling.place).view(len(qkv), -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gathered, *saved = ctx.saved_tensors
        tiling, scale = ctx.tiling, ctx.scale
        depth = tiling.depth
        to_context = gradient.reshape(-1, depth).index_select(0, tiling.source).float()
        to_context.index_fill_(0, tiling.padding, 0)
        to_qkv = gathered.new_empty(3, tiling.size + 1, depth)
        to_qkv[:, -1] = 0
        for tile, weights, dropped in zip(tiling.tiles, saved[::2], saved[1::2], strict=True):
            query, key, value = tiling.view(tile, gathered)
            to_query, to_key, to_value = tiling.view(tile, to_qkv)
            incoming = tiling.view(tile, to_context)
            to_value.baddbmm_(dropped.mT, incoming, beta=0, alpha=scale)
            # The gradient of a softmax p is p × (g − Σpg), and with dropout p × g is `dropped` × g.
            to_scores = torch.bmm(incoming, value.mT).mul_(dropped)
            to_scores.addcmul_(weights, to_scores.sum(-1, keepdim=True), value=-1)
            to_query.baddbmm_(to_scores, key, beta=0, alpha=scale * depth**-0.5)
            to_key.baddbmm_(to_scores.mT, query, beta=0, alpha=scale * depth**-0.5)
        by_token = to_qkv.to(gradient.dtype).view(-1, depth).index_select(0, tiling.qkv_place)
        return by_token.view(len(gradient), -1), None, None, None
