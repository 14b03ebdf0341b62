"""BERT on packed tokens, with the same outputs as `transformers.BertModel`. Three things make it faster:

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
    """Separate query, key and value layers in place of the fused one, so that LoRA can adapt each alone."""

    PARTS = ("query", "key", "value")

    def __init__(self, fused: Any) -> None:
        super().__init__()
        for name, weight, bias in zip(self.PARTS, fused.weight.chunk(3), fused.bias.chunk(3), strict=True):
            part = Linear(len(weight), len(weight), device="meta")
            part.weight = nn.Parameter(weight.detach().clone())
            part.bias = nn.Parameter(bias.detach().clone())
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
    """One transformer layer: attention (`qkv`, then `mix`) and a feed-forward block (`up`, then `down`)."""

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
        """Return the output for every token. With no `tiling`, attention runs on each padded group."""
        qkv = self.qkv(hidden_TH)
        if tiling:
            context = tiling.attend(qkv, masks)
        else:
            context = joined([self._attend(qkv, group, masks) for group in pack.groups])
            context = context.index_select(0, pack.slot_T)
        return self._after_attention(context, hidden_TH, masks, pack.real)

    def first_tokens(self, hidden_TH: Tensor, pack: Pack, masks: Masks) -> Tensor:
        """Return the output for each sequence's first token only, in the groups' order, then filler rows.

        With one query, the key and value matrices can move to the query's side: q·(Kx) = (Kᵀq)·x, and
        Σp(Vx) = V(Σpx). No other token is then multiplied by a weight. The key's bias cancels in the softmax.
        """
        query_weight, key_weight, value_weight = self.qkv.weight.chunk(3)
        query_bias, _, value_bias = self.qkv.bias.chunk(3)
        sequences = [padded(hidden_TH, group) for group in pack.groups]
        first_SH = hidden_TH.index_select(0, joined([group.index_SL[:, 0] for group in pack.groups]))
        query_SH = F.linear(first_SH, query_weight, query_bias)
        query_NSD = query_SH.unflatten(1, (self.heads, -1)).transpose(0, 1)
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
        rows = bucket(len(first_SH))
        context = with_filler(context_SND.flatten(1), rows)
        first = with_filler(first_SH, rows)
        return self._after_attention(context, first, masks, len(first_SH))

    def _attend(self, qkv: Tensor, group: Group, masks: Masks) -> Tensor:
        """Attention within one group. Returns a row for each of the group's padded slots."""
        query, key, value = padded(qkv, group).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = group.bias_SL[:, None, None].to(query.dtype)
        if masks.encoder and (masks.repeat or not masks.native):
            # The fused kernel can neither take a dropout mask nor give one back.
            weights = torch.add(bias, query @ key.mT, alpha=self.scale).softmax(-1)
            context_SNLD = masks.drop(weights, masks.encoder) @ value
        else:
            context_SNLD = F.scaled_dot_product_attention(query, key, value, bias, masks.encoder)
        return context_SNLD.transpose(1, 2).flatten(2).flatten(0, 1)

    def _after_attention(self, context: Tensor, hidden: Tensor, masks: Masks, rows: int | None) -> Tensor:
        """The rest of the layer, which treats each token alone. Rows after the first `rows` are filler."""
        hidden = self.mix_norm(masks.drop_and_add(self.mix(context), hidden, rows))
        fed_forward = self.down(F.gelu(self.up(hidden)))
        return self.down_norm(masks.drop_and_add(fed_forward, hidden, rows))


class MinBert(nn.Module):
    """A BERT encoder without the word embeddings, which the caller looks up."""

    packs = True
    """Whether the encoder works on packed tokens, in groups of similar length."""

    def __init__(self, config: dict[str, Any], pooling: str, pooler: bool) -> None:
        super().__init__()
        width = config["hidden_size"]
        eps = config.get("layer_norm_eps", 1e-12)
        self.width = self.embedding_width = width
        self.pooling = pooling
        self.heads = config["num_attention_heads"]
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
        """Return one vector for each sequence. `shift_TH` is added to the embedding layer's output."""
        types_T = pack.types_T if self.typed else torch.zeros_like(pack.types_T)
        hidden = words_TH + self.embeddings["types"](types_T) + self.embeddings["positions"](pack.positions_T)
        hidden = masks.drop(self.embeddings["norm"](hidden), masks.encoder, pack.real)
        if shift_TH is not None:
            hidden = hidden + shift_TH
        tiling = None
        if hidden.is_cpu and pack.real is not None:
            tiling = Tiling(pack, self.width, self.heads)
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
        if self.pooler is None:
            return pooled
        return self.pooler(pooled).float().tanh()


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
"""The substitutions, in order, that turn a Hugging Face tensor's name into minBERT's."""


def _our_name(name: str) -> str:
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def from_hugging_face(named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """Rename a Hugging Face BERT's tensors for minBERT, and fuse the queries, keys and values."""
    renamed = {_our_name(name): tensor for name, tensor in named}
    for name in [name for name in renamed if ".query." in name]:
        parts = [name.replace("query", part) for part in SeparateQkv.PARTS]
        renamed[name.replace("query", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def to_hugging_face(ours: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
    """Return minBERT's tensors under the given Hugging Face `names`. A name with no tensor is left out."""
    ours = dict(ours)
    for name in [name for name in ours if ".qkv." in name]:
        for part, third in zip(SeparateQkv.PARTS, ours[name].chunk(3), strict=True):
            ours[name.replace("qkv", part)] = third
    return {name: ours[_our_name(name)] for name in names if _our_name(name) in ours}


def _read_tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and value of each tensor in an encoder's folder.

    Each tensor has its own memory map, which is freed with the tensor, so the weights are never held twice.
    """
    for path in weight_files(folder):
        with safe_open(path, "pt") as index:
            for name in index.keys():  # noqa: SIM118
                with safe_open(path, "pt") as file:
                    yield name, file.get_tensor(name)


def load_minbert(
    config: dict[str, Any], folder: Path | None, pooling: str, pooler: bool, seed: int
) -> tuple[MinBert, Tensor]:
    """Return a BERT encoder and, separately, the word embeddings.

    Args:
        config: The contents of the encoder's `config.json`.
        folder: Where the weights are, or None to draw them at random.
        pooling: `cls` or `mean`.
        pooler: Whether the encoder has a pooler layer, which only `cls` uses.
        seed: Seeds the random weights.
    """
    if folder is None:
        encoder = MinBert(config, pooling, pooler)
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in encoder.named_parameters():
            if "norm" not in name:
                nn.init.normal_(parameter, std=0.02, generator=generator)
        return encoder, 0.02 * torch.randn(config["vocab_size"], encoder.width, generator=generator)
    with torch.device("meta"):
        encoder = MinBert(config, pooling, pooler)
    tensors = from_hugging_face(_read_tensors(folder))
    names = list(encoder.state_dict())
    for name in ("words", *names):
        if name not in tensors:
            raise TrialError(f"the weights in {folder} are not a whole BERT: {name} is missing")
    weights = {name: tensors.pop(name).to(torch.float32, copy=True) for name in names}
    encoder.load_state_dict(weights, assign=True)
    return encoder, tensors["words"].float()
