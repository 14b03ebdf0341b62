"""Real worker processes, real signals."""

import os
import signal
import subprocess

import psutil
import pytest

from harness.driver.executors.base import Demand, share_machine
from harness.driver.executors.local import visible_gpus
from harness.hardware import Hardware
from harness.options import Options
from tests.support import (
    METHOD_ARMS,
    RECIPE,
    ROOT,
    command,
    make_trial,
    run,
    same_as_alone,
    wait_until,
)


@pytest.mark.parametrize("workers", [1, 2])
def test_any_number_of_workers_gives_the_bits_of_a_trial_trained_alone(lab, workers):
    lab.use_worker_processes()
    lab.run(lab.write(arms=METHOD_ARMS, seeds=2), "--workers", workers, "--threads", 1)
    assert lab.steps == 0
    assert same_as_alone(lab.stored(), lab.folder)


def test_sigterm_to_every_process_saves_within_the_epoch(lab, tmp_path):
    study = lab.write(recipe=RECIPE | {"stages.joint.steps": 10_000_000})
    with subprocess.Popen(command("harness.study", study), cwd=tmp_path, stdout=subprocess.DEVNULL) as driver:
        try:
            wait_until(
                lambda: any(
                    path.read_text()[:3] not in ("", "1,0") and path.read_text()[0] == "1"
                    for path in tmp_path.glob("mlruns/jobs/*.progress")
                )
            )
            workers = psutil.Process(driver.pid).children()
            for process in (driver, *workers):
                os.kill(process.pid, signal.SIGTERM)
            assert driver.wait(120) == 130
        finally:
            driver.kill()
    assert not any(worker.is_running() for worker in workers)
    assert len(list(tmp_path.glob("mlruns/checkpoints/*/midway.safetensors"))) == 1


def test_sigkill_at_seeded_moments_changes_nothing():
    assert "tables identical: True" in run("benchmarks.kills", "--kills", 3, cwd=ROOT)


def test_points_are_pruned_and_running_out_of_memory_fails_one_trial(lab, tmp_path):
    (tmp_path / "toy.py").write_text(
        "import os, time\n"
        "def train(config, seed, report):\n"
        "    open('pids', 'a').write(f'{os.getpid()}\\n')\n"
        "    calls = len(open('pids').readlines())\n"
        "    print('this must not garble the pipe')\n"
        "    if calls == 1:\n"
        "        bytearray(2**60)\n"
        "    for _ in range(3 if calls < 6 else 1000):\n"
        "        report(quality=-calls)\n"
        "        time.sleep(0.05)\n"
        "    return {'quality': -calls}\n"
    )
    search = {"trials": 7, "confirm": 0, "space": {"x": {"low": 0.0, "high": 1.0}}}
    study = lab.write(trainer="toy:train", recipe={"x": 0}, search=search)
    lab.use_worker_processes()
    assert "out of memory" in lab.run(study, "--workers", 1, code=1)
    states = [trial.state for trial in lab.stored().trials]
    assert states == ["failed", *["complete"] * 4, "pruned", "pruned"]
    assert len(set((tmp_path / "pids").read_text().split())) == 7


@pytest.mark.parametrize(
    ("hardware", "options", "trials", "expected"),
    [
        (Hardware(8, 64), {}, 20, (8, 1)),
        (Hardware(8, 64), {}, 2, (2, 4)),
        (Hardware(8, 8), {}, 20, (2, 4)),
        (Hardware(8, 64), {"threads": 2}, 20, (4, 2)),
        (Hardware(16, 64, gpus=2), {}, 20, (2, 4)),
        (Hardware(16, 64, gpus=2), {"workers": 8}, 20, (8, 2)),
    ],
)
def test_the_default_fills_the_machine(hardware, options, trials, expected):
    assert share_machine(hardware, Options(**options), Demand(trials, memory_bytes=4)) == expected


def test_a_small_encoder_gets_one_thread_however_many_cores_are_free(tmp_path):
    assert share_machine(Hardware(8, 2**36), Options(), Demand.of(1, [make_trial(tmp_path)])) == (1, 1)


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [visible_gpus(slot, 2) for slot in range(4)] == ["3", "5", "3", "5"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert [visible_gpus(slot, 5, each=2) for slot in range(3)] == ["0,1", "2,3", "0,1"]
    assert [
        share_machine(Hardware(16, 64, gpus=5), Options(), Demand(20, 4, gpus=each))[0] for each in (2, 0)
    ] == [2, 16]


@pytest.mark.parametrize(
    "module",
    [
        "harness.study",
        "harness.ui",
        "harness.data",
        "harness.predict",
        "harness.bench",
        "harness.disk",
        "analysis.report",
        "analysis.score",
        "analysis.runs",
        "analysis.compare",
    ],
)
def test_help_loads_no_heavy_library(module, tmp_path):
    output = run(module, "--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "mlflow", "optuna", "pandas", "numpy"}


def test_the_benchmarks_contenders_compute_the_same_loss(tmp_path):
    flags = ["--encoders", "micro", "--threads", 1, "--steps", 1]
    output = run("harness.bench", *flags, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert output.count("| micro |") == 5
    assert "losses agree" in output
