"""Prepare a process for training and clear it afterwards, and move batches to a GPU."""

import ctypes
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
"""glibc's numbers for these options."""
KERNEL_CACHES = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "256")
"""oneDNN's and torch's. A kernel takes half a megabyte, and 256 serve about 20 sizes of step."""


@contextmanager
def tuned_process(threads: int) -> Iterator[None]:
    """Settings for one job. When it ends, its memory goes back to the system and the GPU."""
    torch.set_num_threads(threads)
    # Have glibc reuse a step's buffers, where it would hand them to the kernel and fault them in again.
    _glibc("mallopt", MMAP_THRESHOLD, 32 * 2**20)
    _glibc("mallopt", TRIM_THRESHOLD, 2**30)
    # Adam's moments for idle rows decay into subnormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    # cuDNN's attention builds a plan for each shape, and an evaluation has hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # What is alive now is the libraries', and collections are quick if they need not look through it.
    gc.collect()
    gc.freeze()
    unset = KERNEL_CACHES.keys() - os.environ.keys()
    os.environ.update({name: KERNEL_CACHES[name] for name in unset})
    try:
        yield
    finally:
        # A user's script may be this worker's next job.
        for name in unset:
            del os.environ[name]
        torch.set_flush_denormal(False)
        gc.collect()
        torch.cuda.empty_cache()
        release_heap()


def release_heap() -> None:
    """Give back the freed buffers that glibc keeps. Call it when the next ones will have other sizes."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    with suppress(OSError, AttributeError):
        getattr(ctypes.CDLL("libc.so.6"), function)(*arguments)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in nested tuples."""
    if isinstance(value, Tensor):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [map_tensors(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Ready to be copied to a device: a copy from pinned memory does not make the host wait for a GPU."""
    return tensor if tensor.device == device else tensor.pin_memory()


def to_device(value: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return value
    return map_tensors(lambda tensor: pinned(tensor, device).to(device, non_blocking=True), value)
