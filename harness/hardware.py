"""Find the cores, memory and GPUs that this machine offers for training."""

import ctypes
import json
import math
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import psutil

from harness.errors import ResourceError


@dataclass(frozen=True)
class Cpu:
    """A CPU's name, vendor and feature flags. Outside Linux only the name is known."""

    name: str = ""
    vendor: str = ""
    features: frozenset[str] = frozenset()

    @property
    def has_bf16(self) -> bool:
        return not self.features.isdisjoint({"avx512_bf16", "amx_bf16", "bf16"})

    def favours_onednn(self, width: int) -> bool:
        """Whether fp32 products with matrices of this width are faster through oneDNN than through MKL.

        MKL, torch's default, leaves AVX-512 unused on AMD's CPUs. Zen 4 runs AVX-512 at half width, which gains
        too little on a narrow matrix to pay for oneDNN's calls. Zen 5 and later have `avx512_vp2intersect`.
        """
        worthwhile = width >= 256 or "avx512_vp2intersect" in self.features
        return self.vendor == "AuthenticAMD" and "avx512f" in self.features and worthwhile


def parse_cpu(cpuinfo: str) -> Cpu:
    """Read the first processor from the text of `/proc/cpuinfo`. Empty text gives only a name."""
    fields = dict(reversed(re.findall(r"^(\w[\w ]*?)\s*: (.+)", cpuinfo, re.MULTILINE)))
    return Cpu(
        fields.get("model name") or platform.processor() or platform.machine(),
        fields.get("vendor_id", ""),
        frozenset(fields.get("flags", fields.get("Features", "")).split()),
    )


@cache
def probe_cpu() -> Cpu:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return parse_cpu("")
    return parse_cpu(cpuinfo.read_text())


@dataclass(frozen=True)
class Hardware:
    """The cores, memory and GPUs that a process may use."""

    cores: int
    memory_bytes: int
    gpus: int = 0
    bf16: bool = False
    """Whether the GPUs support bf16."""
    cpu_bf16: bool = False
    """Whether the CPU has bf16 instructions."""
    gpu_description: str = ""
    """The name and measured speed of each kind of GPU, for messages."""
    gpu_problem: str = ""
    """Why torch cannot train on a GPU that is present, or empty. A user's script may still use that GPU."""

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """The device on which the built-in trainer trains."""
        return "cuda" if self.gpus and not self.gpu_problem else "cpu"


def cgroup_limits(membership: Path, mount: Path) -> tuple[float, float]:
    """The cores and bytes that a container or a Slurm job allows, each infinite if there is no limit.

    Each limit is the lowest over this process's control groups and their parents.

    Args:
        membership: The file that lists the groups, such as `/proc/self/cgroup`. Each line is
            `number:controllers:path`, and version 2 names no controllers.
        mount: The folder under which the groups lie, such as `/sys/fs/cgroup`.
    """
    cores = memory = math.inf
    if not membership.exists():
        return cores, memory
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = mount / controllers / group
            # Version 2 has one file for the quota and the period, and version 1 has two. A file that is
            # missing or says "max" sets no limit.
            for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                with suppress(OSError, ValueError):
                    text = " ".join((folder / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        cores = min(cores, quota / period)
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    memory = min(memory, int((folder / name).read_text()))
    return cores, memory


def probe_hardware() -> Hardware:
    """Find what this process may use. Raises ResourceError if examining the GPUs crashes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    core_limit, memory_limit = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    cores = max(1, int(min(cores, core_limit)))
    memory = int(min(psutil.virtual_memory().total, memory_limit))
    return Hardware(cores, memory, cpu_bf16=probe_cpu().has_bf16, **_probe_gpus())


@cache
def _probe_gpus() -> dict[str, Any]:
    """The fields of `Hardware` that describe the GPUs, found by running `gpu_probe.py` in another process."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return {"gpu_problem": "the built-in trainer does not support this Mac's GPU"}
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not _has_cuda_driver():
        return {}
    program = Path(__file__).with_name("gpu_probe.py")
    probe = subprocess.run([sys.executable, "-P", program], capture_output=True, text=True)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"exit code {probe.returncode}"
        raise ResourceError(
            f"Could not examine the GPU ({cause}). To train on the CPU, set CUDA_VISIBLE_DEVICES to nothing."
        )
    found = json.loads(probe.stdout.splitlines()[-1])
    if found.get("gpus"):
        return found
    listed = _listed_gpus()
    if listed:
        return {"gpu_problem": "torch finds no GPU", **found, "gpus": listed}
    return found


def _listed_gpus() -> int:
    """The number of NVIDIA GPUs that this process may use, even if the harness's torch cannot.

    A user's script may have another torch that can.
    """
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    # CUDA reads the list up to the first entry that names no GPU, such as -1.
    indices = set(map(str, range(count)))
    names = (name.strip() for name in visible.split(","))
    usable = takewhile(lambda name: name in indices or name.startswith(("GPU-", "MIG-")), names)
    return len(list(usable))


def _has_cuda_driver() -> bool:
    """Whether a CUDA or ROCm driver is installed. This is quick, where asking torch takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # ROCm, which torch also calls cuda
    return True


def describe_hardware(device: str, threads: int) -> str:
    """Name the CPU and the number of threads, or the GPU, for a result or a log."""
    if device == "cpu":
        unit = "threads" if threads > 1 else "thread"
        return f"{probe_cpu().name}, {threads} {unit}"
    import torch

    if not torch.cuda.is_available():
        return "a GPU"  # A script may have had a GPU that the harness's torch cannot use.
    return torch.cuda.get_device_name()
