"""Settings of the process that make training on a CPU faster."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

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
