"""Tune a process for training, free memory afterwards, and move batches to a GPU."""

import ctypes
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
"""The numbers by which glibc's `mallopt` knows these options."""
KERNEL_CACHES = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "256")
"""Environment variables that limit oneDNN's and torch's kernel caches.

A kernel takes half a megabyte, and 256 serve about 20 sizes of step.
"""


@contextmanager
def tuned_process(threads: int) -> Iterator[None]:
    """Tune this process for one training job. When the block ends, free the job's memory on the host and GPU."""
    torch.set_num_threads(threads)
    # Have glibc reuse a step's buffers, where it would hand them to the kernel and fault them in again.
    _glibc("mallopt", MMAP_THRESHOLD, 32 * 2**20)
    _glibc("mallopt", TRIM_THRESHOLD, 2**30)
    # Adam's moments for idle rows decay into subnormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    # cuDNN's attention builds a plan for each shape, and an evaluation has hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # The objects alive here belong to libraries. Garbage collection is quick if it can skip them.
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
    """Give glibc's freed buffers back to the system. Call this when the next buffers will have other sizes."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    """Call a glibc function, or do nothing on a system without glibc."""
    with suppress(OSError, AttributeError):
        getattr(ctypes.CDLL("libc.so.6"), function)(*arguments)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in nested tuples."""
    if isinstance(value, Tensor):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [map_tensors(function, item) for item in value]
    if hasattr(value, "_fields"):  # a named tuple
        return type(value)(*items)
    return tuple(items)


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Pin a tensor that is not yet on `device`. A copy from pinned memory does not make the host wait."""
    if tensor.device == device:
        return tensor
    return tensor.pin_memory()


def to_device(value: Any, device: torch.device) -> Any:
    """Copy each tensor in nested tuples to a device, without waiting for the copies."""
    if device.type == "cpu":
        return value
    return map_tensors(lambda tensor: pinned(tensor, device).to(device, non_blocking=True), value)
