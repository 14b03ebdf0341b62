"""What this machine has to train on."""

import ctypes
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil


@dataclass(frozen=True)
class Hardware:
    cores: int
    memory_bytes: int
    gpus: int = 0
    bf16: bool = False

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.gpus else "cpu"


def probe_hardware() -> Hardware:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().total
    # A container sees the host's cores and memory, but gets only its share.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = max(1, min(cores, quota // period))
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if not _has_cuda_driver():
        return Hardware(cores, memory)
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Hardware(cores, memory, gpus, bf16=gpus > 0 and torch.cuda.get_device_capability(0)[0] >= 8)


def _has_cuda_driver() -> bool:
    """Asked first, because importing torch only to hear "no" takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # ROCm, which torch also calls cuda
    return True


def cpu_name() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def describe_hardware(device: str, threads: int) -> str:
    if device == "cpu":
        return f"{cpu_name()}, {threads} thread{'s' * (threads > 1)}"
    import torch

    return torch.cuda.get_device_name()
