"""Find where a weight lies in any encoder, from the weight's name."""

import re
from collections.abc import Iterable

from torch import nn

QUERY_OR_VALUE = re.compile(
    r"\.((q|v|query|value)(_lin|_proj)?|W?qkv(_proj)?|c_attn|query_key_value|in_proj)$"
)
FEEDS_EVERY_LAYER = re.compile(r"embeddings|relative|encoder\.(LayerNorm|conv)")
"""Matches weights that act before the layers, even if the encoder lists them after the layers."""


def layer_of(name: str) -> int | None:
    """The number of the layer that holds a weight or module, from 0. None outside the layers."""
    found = re.search(r"\.(\d+)\.", name)
    return int(found[1]) if found else None


def weights_below(names: Iterable[str], layer: int) -> set[str]:
    """The names of the weights before a layer: the embeddings and all lower layers.

    `names` must be in the encoder's order.
    """
    below = set()
    reached_layers = False
    for name in names:
        number = layer_of(name)
        if number is not None:
            reached_layers = True
            if number < layer:
                below.add(name)
        elif not reached_layers or FEEDS_EVERY_LAYER.search(name):
            below.add(name)
    return below


def matrices(encoder: nn.Module, lowest: int = 0) -> list[str]:
    """The names of the linear modules in the layers from `lowest` up."""
    names = []
    for name, module in encoder.named_modules():
        # GPT-2's linear modules have a class of their own.
        is_linear = isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
        number = layer_of(name)
        if is_linear and number is not None and number >= lowest:
            names.append(name)
    return names
