"""Prepare the device: tune the process for a CPU, and move batches to a GPU."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
"""glibc's numbers for these options."""


@contextmanager
def tuned_cpu(threads: int) -> Iterator[None]:
    torch.set_num_threads(threads)
    # Have glibc reuse a step's buffers, where it would hand them to the kernel and fault them in again.
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(MMAP_THRESHOLD, 32 * 2**20)
        mallopt(TRIM_THRESHOLD, 2**30)
    # Adam's moments for idle rows decay into subnormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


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
