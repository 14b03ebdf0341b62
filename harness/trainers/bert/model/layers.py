"""Tell from the names of any encoder's weights where in it they lie."""

import re
from collections.abc import Iterable

from torch import nn

QUERY_OR_VALUE = re.compile(
    r"\.((q|v|query|value)(_lin|_proj)?|W?qkv(_proj)?|c_attn|query_key_value|in_proj)$"
)
FEEDS_EVERY_LAYER = re.compile(r"embeddings|relative|encoder\.(LayerNorm|conv)")


def layer_of(name: str) -> int | None:
    """From 0. None outside the layers."""
    found = re.search(r"\.(\d+)\.", name)
    return int(found[1]) if found else None


def below(names: Iterable[str], layer: int) -> set[str]:
    """The weights that come before a layer: those of the embeddings, and of the layers under it."""
    found, inside = set(), False
    for name in names:
        number = layer_of(name)
        inside |= number is not None
        if (not inside or FEEDS_EVERY_LAYER.search(name)) if number is None else number < layer:
            found.add(name)
    return found


def matrices(encoder: nn.Module, lowest: int = 0) -> list[str]:
    """The names of the linear modules in the layers from `lowest` up. GPT-2 calls its own `Conv1D`."""
    return [
        name
        for name, module in encoder.named_modules()
        if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
        if (number := layer_of(name)) is not None and number >= lowest
    ]
