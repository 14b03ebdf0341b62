"""What the probes find, and what the user is told of it."""

import math
import subprocess
import warnings
from dataclasses import replace

import pynvml
import pytest
import torch

from harness import gpu_probe, hardware
from harness.errors import ResourceError
from harness.hardware import cgroup_limits, parse_cpu
from tests.lab import InProcessExecutor
from tests.support import CPU, make_trial


@pytest.mark.parametrize(
    ("vendor", "flags", "onednn", "bf16"),
    [
        ("AuthenticAMD", "avx2 avx512f avx512_bf16", [768], True),
        ("AuthenticAMD", "avx2 avx512f avx512_bf16 avx512_vp2intersect", [128, 768], True),
        ("AuthenticAMD", "avx2", [], False),
        ("GenuineIntel", "avx2 avx512f", [], False),
        ("GenuineIntel", "avx512f avx512_bf16 amx_bf16", [], True),
    ],
)
def test_the_product_follows_the_cpus_features(vendor, flags, onednn, bf16):
    cpu = parse_cpu(
        f"vendor_id\t: {vendor}\nmodel name\t: A: B\nflags\t\t: fpu {flags}\npower management:\n\n" * 2
    )
    assert (cpu.name, list(filter(cpu.favours_onednn, (128, 768))), cpu.has_bf16) == ("A: B", onednn, bf16)


def test_an_arm_cpu_lists_its_features_under_another_name():
    assert parse_cpu("processor\t: 0\nFeatures\t: fp asimd bf16\n").has_bf16


@pytest.fixture
def card(monkeypatch):
    """Pretends that torch sees two GPUs of one kind."""

    def install(name, capability, kernel):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(gpu_probe, "teraflops", lambda *_: kernel())
        return replace(CPU, **gpu_probe.examine())

    return install


def fails(message):
    def kernel():
        raise RuntimeError(message)

    return kernel


def test_a_slow_gpu_is_named_with_its_measured_speed(card):
    found = card("Tesla T4", (7, 5), lambda: 4.2)
    assert (found.device, found.bf16, found.gpu_description) == ("cuda", False, "Tesla T4, 4 TFLOP/s in fp32")


def test_a_busy_gpu_is_still_the_device(card):
    found = card("H100", (9, 0), fails("CUDA out of memory."))
    assert (found.device, found.bf16) == ("cuda", True)
    assert "out of memory" in found.gpu_description


def test_a_gpu_without_kernels_is_left_to_users_scripts_and_the_reason_is_printed(card, lab, monkeypatch):
    found = card("Tesla V100", (7, 0), fails("CUDA error: no kernel image is available for execution"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(InProcessExecutor, "hardware", found)
    assert lab.run(lab.write(seeds=2), "--dry-run").count("has no kernels for the Tesla V100") == 1
    trial = make_trial(lab.store, hardware=found)
    assert (found.gpus, trial.device, trial.cost.gpus) == (2, "cpu", 0)


def test_an_old_driver_is_not_mistaken_for_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: warnings.warn("The NVIDIA driver is too old", stacklevel=1)
    )
    assert "driver is too old" in gpu_probe.examine()["gpu_problem"]
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built for CPUs alone" in gpu_probe.examine()["gpu_problem"]


def test_the_probe_runs_in_a_process_of_its_own(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "_has_cuda_driver", lambda: True)
    assert ("built for CPUs" in hardware._probe_gpus.__wrapped__().get("gpu_problem", "")) == (
        not torch.version.cuda
    )
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], -11, "", ""))
    with pytest.raises(ResourceError, match="exit code -11"):
        hardware._probe_gpus.__wrapped__()


def test_an_apple_gpu_is_named(monkeypatch):
    monkeypatch.setattr(hardware.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(hardware.platform, "machine", lambda: "arm64")
    assert "Mac's GPU" in hardware._probe_gpus.__wrapped__()["gpu_problem"]


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (math.inf, math.inf)),
        (
            "0::/job/step",
            {"job/memory.max": "900", "job/step/memory.max": "max", "job/cpu.max": "300 100"},
            (3, 900),
        ),
        (
            "3:memory:/slurm/job\n2:cpu,cpuacct:/docker/elsewhere",
            {
                "memory/slurm/job/memory.limit_in_bytes": "700",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "cpu,cpuacct/cpu.cfs_quota_us": "200",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            (2, 700),
        ),
    ],
)
def test_limits_are_the_least_of_the_processs_own_control_groups(tmp_path, membership, files, limits):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_limits(tmp_path / "membership", tmp_path) == limits


@pytest.mark.parametrize(("visible", "count"), [(None, 4), ("2,3", 2), ("1,-1,2", 1), ("GPU-8f6c", 1)])
def test_gpus_that_our_torch_cannot_see_are_still_listed(monkeypatch, visible, count):
    answer = subprocess.CompletedProcess([], 0, '{"gpu_problem": "built for CPUs alone"}', "")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    monkeypatch.setattr(hardware, "_has_cuda_driver", lambda: True)
    for name in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount"):
        monkeypatch.setattr(pynvml, name, lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = replace(CPU, **hardware._probe_gpus.__wrapped__())
    assert (found.gpus, found.device) == (count, "cpu")


@pytest.mark.parametrize(("listed", "keys", "seen"), [(0, {}, "2,3"), (2, {}, "2"), (2, {"gpus": 0}, "")])
def test_a_script_gets_gpus_that_our_torch_cannot_use(lab, monkeypatch, listed, keys, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr(InProcessExecutor, "hardware", replace(CPU, gpus=listed, gpu_problem="no kernels"))
    lab.files(fit_py="import os\nopen('seen', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])\nprint('acc=1')")
    lab.run(lab.write(command="python fit.py", recipe={}, **keys))
    assert (lab.folder / "seen").read_text() == seen
