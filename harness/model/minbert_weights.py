"""Give minBERT its weights: a Hugging Face BERT's, or random ones."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from harness.errors import TrialError
from harness.model.minbert import MinBert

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
            [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        )
    return renamed


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Each tensor through a mapping of its own, which goes when it does: the weights are never held twice."""
    for path in folder.glob("model*.safetensors"):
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
