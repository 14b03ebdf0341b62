"""BERT on packed tokens. It computes what `transformers.BertModel` does, with three departures:

- Tokens lie end to end. Only attention pads them, among sequences of similar length.
- Queries, keys and values come from one matrix product.
- When only [CLS] is wanted, the last layer works on nothing else.

Shapes: T tokens, S sequences, L the padded length, H the width, N heads, D = H / N.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from harness.errors import TrialError
from harness.trainers.bert.model.attention import Tiling
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.linear import Linear, adapted_weight, bucket, with_filler
from harness.trainers.bert.model.packing import Group, Pack, joined, mean_over_tokens, padded
from harness.trainers.bert.model.source import weight_files


class SeparateQkv(nn.Module):
    """Stands in for the fused product, so that LoRA can adapt each of its three matrices alone."""

    PARTS = ("query", "key", "value")

    def __init__(self, fused: Any) -> None:
        super().__init__()
        for name, weight, bias in zip(self.PARTS, fused.weight.chunk(3), fused.bias.chunk(3), strict=True):
            part = Linear(len(weight), len(weight), device="meta")
            part.weight, part.bias = (nn.Parameter(values.detach().clone()) for values in (weight, bias))
            self.add_module(name, part)

    def forward(self, hidden_TH: Tensor) -> Tensor:
        return torch.cat([part(hidden_TH) for part in self.children()], dim=1)

    @property
    def weight(self) -> Tensor:
        return torch.cat([adapted_weight(part) for part in self.children()])

    @property
    def bias(self) -> Tensor:
        return torch.cat([part.bias for part in self.children()])  # type: ignore[misc]


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.scale = (width // heads) ** -0.5
        self.qkv = Linear(width, 3 * width)
        self.mix = Linear(width, width)
        self.mix_norm = nn.LayerNorm(width, eps)
        self.up = Linear(width, inner)
        self.down = Linear(inner, width)
        self.down_norm = nn.LayerNorm(width, eps)

    def forward(self, hidden_TH: Tensor, pack: Pack, tiling: Tiling | None, masks: Masks) -> Tensor:
        qkv = self.qkv(hidden_TH)
        if tiling:
            context = tiling.attend(qkv, masks)
        else:
            context = joined([self._attend(qkv, group, masks) for group in pack.groups])
            context = context.index_select(0, pack.slot_T)
        return self._finish(context, hidden_TH, masks, pack.real)

    def first_tokens(self, hidden_TH: Tensor, pack: Pack, masks: Masks) -> Tensor:
        """The layer's output for each sequence's first token, in the groups' order, and then any filler.

        With one query, the key and value matrices can move to the query's side: q·(Kx) = (Kᵀq)·x, and
        Σp(Vx) = V(Σpx). No other token is then multiplied by a weight. The key's bias cancels in the softmax.
        """
        query_weight, key_weight, value_weight = self.qkv.weight.chunk(3)
        query_bias, _, value_bias = self.qkv.bias.chunk(3)
        sequences = [padded(hidden_TH, group) for group in pack.groups]
        first_SH = hidden_TH.index_select(0, joined([group.index_SL[:, 0] for group in pack.groups]))
        query_NSD = (
            F.linear(first_SH, query_weight, query_bias).unflatten(1, (self.heads, -1)).transpose(0, 1)
        )
        probe_SNH = torch.bmm(query_NSD, key_weight.unflatten(0, (self.heads, -1))).transpose(0, 1)
        averages, totals = [], []
        probes = probe_SNH.split([len(sequence) for sequence in sequences])
        for probe, sequence_SLH, group in zip(probes, sequences, pack.groups, strict=True):
            scores_SNL = torch.baddbmm(group.bias_SL[:, None], probe, sequence_SLH.mT, alpha=self.scale)
            weights_SNL = masks.drop(scores_SNL.softmax(-1), masks.encoder)
            averages.append(torch.bmm(weights_SNL, sequence_SLH))
            totals.append(weights_SNL.sum(-1, keepdim=True))
        value_NHD = value_weight.unflatten(0, (self.heads, -1)).mT
        context_SND = torch.bmm(joined(averages).transpose(0, 1), value_NHD).transpose(0, 1)
        context_SND = torch.addcmul(context_SND, joined(totals), value_bias.view(self.heads, -1))
        context, first = (with_filler(rows, bucket(len(rows))) for rows in (context_SND.flatten(1), first_SH))
        return self._finish(context, first, masks, len(first_SH))

    def _attend(self, qkv: Tensor, group: Group, masks: Masks) -> Tensor:
        query, key, value = padded(qkv, group).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = group.bias_SL[:, None, None].to(query.dtype)
        if masks.encoder and (masks.repeat or not masks.native):
            # The fused kernel keeps its dropout mask to itself.
            weights = torch.add(bias, query @ key.mT, alpha=self.scale).softmax(-1)
            context_SNLD = masks.drop(weights, masks.encoder) @ value
        else:
            context_SNLD = F.scaled_dot_product_attention(query, key, value, bias, masks.encoder)
        return context_SNLD.transpose(1, 2).flatten(2).flatten(0, 1)

    def _finish(self, context: Tensor, hidden: Tensor, masks: Masks, rows: int | None) -> Tensor:
        hidden = self.mix_norm(masks.drop_and_add(self.mix(context), hidden, rows))
        return self.down_norm(masks.drop_and_add(self.down(F.gelu(self.up(hidden))), hidden, rows))


class MinBert(nn.Module):
    """Everything but the word embeddings, which the caller looks up."""

    packs = True

    def __init__(self, config: dict[str, Any], pooling: str, pooler: bool) -> None:
        super().__init__()
        width, eps = config["hidden_size"], config.get("layer_norm_eps", 1e-12)
        self.width = self.embedding_width = width
        self.pooling, self.heads = pooling, config["num_attention_heads"]
        self.typed = config.get("type_vocab_size", 2) > 1
        self.embeddings = nn.ModuleDict(
            {
                "positions": nn.Embedding.from_pretrained(
                    torch.empty(config["max_position_embeddings"], width), freeze=False
                ),
                "types": nn.Embedding.from_pretrained(
                    torch.empty(config.get("type_vocab_size", 2), width), freeze=False
                ),
                "norm": nn.LayerNorm(width, eps),
            }
        )
        self.layers = nn.ModuleList(
            Layer(width, self.heads, config["intermediate_size"], eps)
            for _ in range(config["num_hidden_layers"])
        )
        self.pooler = Linear(width, width) if pooler and pooling == "cls" else None

    def forward(self, words_TH: Tensor, pack: Pack, masks: Masks, shift_TH: Tensor | None = None) -> Tensor:
        """One vector for each sequence. `shift_TH` is added to the embedding layer's output."""
        types = self.embeddings["types"](pack.types_T if self.typed else torch.zeros_like(pack.types_T))
        hidden = words_TH + types + self.embeddings["positions"](pack.positions_T)
        hidden = masks.drop(self.embeddings["norm"](hidden), masks.encoder, pack.real)
        if shift_TH is not None:
            hidden = hidden + shift_TH
        on_cpu = hidden.is_cpu and pack.real is not None
        tiling = Tiling(pack, self.width, self.heads) if on_cpu else None
        last: Layer
        *layers, last = self.layers  # type: ignore[assignment]
        for layer in layers:
            hidden = layer(hidden, pack, tiling, masks)
        if self.pooling == "mean":
            hidden = last(hidden, pack, tiling, masks)
            pooled = joined([mean_over_tokens(padded(hidden, group), group) for group in pack.groups])
        else:
            pooled = last.first_tokens(hidden, pack, masks)
        pooled = pooled.index_select(0, pack.place_S)
        return pooled if self.pooler is None else self.pooler(pooled).float().tanh()


_NAMES = {
    r"^bert\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.word_embeddings\.weight": "words",
    r"position_embeddings": "positions",
    r"token_type_embeddings": "types",
    r"^embeddings\.LayerNorm": "embeddings.norm",
    r"^encoder\.layer\.": "layers.",
    r"attention\.self\.": "",
    r"attention\.output\.dense": "mix",
    r"attention\.output\.LayerNorm": "mix_norm",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "down_norm",
    r"^pooler\.dense": "pooler",
}


def _our_name(name: str) -> str:
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def from_hugging_face(named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """Rename a Hugging Face BERT's tensors to ours, and fuse its queries, keys and values."""
    renamed = {_our_name(name): tensor for name, tensor in named}
    for name in [name for name in renamed if ".query." in name]:
        renamed[name.replace("query", "qkv")] = torch.cat(
            [renamed.pop(name.replace("query", part)) for part in SeparateQkv.PARTS]
        )
    return renamed


def to_hugging_face(ours: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
    """The reverse, for those of these Hugging Face names that we have."""
    ours = dict(ours)
    for name in [name for name in ours if ".qkv." in name]:
        ours |= {
            name.replace("qkv", part): third
            for part, third in zip(SeparateQkv.PARTS, ours[name].chunk(3), strict=True)
        }
    return {name: ours[_our_name(name)] for name in names if _our_name(name) in ours}


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Each tensor through a mapping of its own, which goes when it does: the weights are never held twice."""
    for path in weight_files(folder):
        with safe_open(path, "pt") as index:
            for name in index.keys():  # noqa: SIM118
                with safe_open(path, "pt") as file:
                    yield name, file.get_tensor(name)


def load_minbert(
    config: dict[str, Any], folder: Path | None, pooling: str, pooler: bool, seed: int
) -> tuple[MinBert, Tensor]:
    """The encoder and its word embeddings: from `folder`, or else drawn at random from `seed`."""
    if folder is None:
        encoder, generator = MinBert(config, pooling, pooler), torch.Generator().manual_seed(seed)
        for name, parameter in encoder.named_parameters():
            if "norm" not in name:
                nn.init.normal_(parameter, std=0.02, generator=generator)
        return encoder, 0.02 * torch.randn(config["vocab_size"], encoder.width, generator=generator)
    with torch.device("meta"):
        encoder = MinBert(config, pooling, pooler)
    tensors, names = from_hugging_face(_read(folder)), list(encoder.state_dict())
    if missing := [name for name in ("words", *names) if name not in tensors]:
        raise TrialError(f"the weights in {folder} are not a whole BERT: {missing[0]} is missing")
    encoder.load_state_dict(
        {name: tensors.pop(name).to(torch.float32, copy=True) for name in names}, assign=True
    )
    return encoder, tensors["words"].float()
