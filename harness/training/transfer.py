"""Move nested tuples of tensors to a device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in nested tuples."""
    if isinstance(value, Tensor):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [map_tensors(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def pinned(tensor: Tensor) -> Tensor:
    """A copy from pinned memory does not make the host wait for the GPU."""
    return tensor if tensor.is_cuda else tensor.pin_memory()


def to_device(value: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return value
    return map_tensors(lambda tensor: pinned(tensor).to(device, non_blocking=True), value)
