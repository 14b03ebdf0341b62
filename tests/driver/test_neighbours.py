"""Several drivers on one store. The other driver is a second command in a thread, or only its files."""

import fcntl
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from harness import disk, status, study
from harness.driver.executors import gpu_locks
from harness.driver.executors.base import Demand
from harness.driver.executors.local import LocalExecutor
from harness.driver.recorder import Recorder
from harness.driver.worker import run_job
from harness.hardware import Hardware
from harness.options import Options
from harness.store import claims, joining, presence
from harness.store.client import Connection
from harness.store.drivers import Driver, exclusive
from harness.store.folder import create_store, store_id
from harness.store.joining import join_store
from harness.store.mirror import close_abandoned
from tests.support import RECIPE, command, wait_until

SCRIPT = """
    import os, sys, time
    level, seed = sys.argv[1:3]
    gain = int(os.environ.get("GAIN", 1))
    # A shell does these, so that neither file counts as an input.
    os.system(f"f=LOG; echo {level} {seed} >>$f")
    while level == "1" and os.system("f=LOG; test -e $f.go"):
        time.sleep(0.05)
    print("accuracy:", gain * int(level) / 100)
"""
PREPARE = "import sys; open(sys.argv[1] + '/data', 'w').write('7')"


@pytest.fixture
def scripts(lab, tmp_path_factory):
    """Two studies that share the levels 1 and 2. Level 1 runs until `go` is called."""
    log = tmp_path_factory.mktemp("outside") / "log"
    lab.files(train_py=SCRIPT.replace("LOG", str(log)))
    lab.command = "python train.py {level} {seed}"
    for name, levels in (("first", [1, 2, 3]), ("second", [1, 2, 4])):
        lab.write(name, {"level": 1}, command=lab.command, grid={"level": levels})
    log.touch()
    lab.trained = lambda: sorted(log.read_text().splitlines())
    lab.go = log.with_suffix(".go").touch
    return lab


@contextmanager
def started(lab, name, *flags, **variables):
    """Another command, as a process, once it has begun level 1."""
    words = command("harness.study", f"{name}.yaml", "--workers", 1, "--no-figures", *flags)
    with subprocess.Popen(words, env=os.environ | variables, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: "1 0" in lab.trained())
            yield process
        finally:
            process.kill()


def then(lab, level, action):
    """Do something once this process's command has trained a level."""

    def run(job):
        outcome = run_job(job)
        if job.trial.config["level"] == level:
            action()
        return outcome

    lab.run_job = run


def test_a_trial_that_two_commands_want_is_trained_once_and_each_has_its_runs(scripts):
    lab = scripts
    with started(lab, "first") as first:
        wait_until(lambda: "RUNNING" in [run.info.status for run in lab.runs()])
        close_abandoned(Connection(lab.store), store_id(lab.store), driver_id="another")
        assert [run.info.status for run in lab.runs("study")] == ["RUNNING"]
        then(lab, 4, lab.go)
        assert f"Sharing work with process {first.pid}" in lab.run("second.yaml")
        assert first.wait(120) == 0
    assert lab.trained() == ["1 0", "2 0", "3 0", "4 0"]
    assert sorted(lab.scores("first").values()) == [0.01, 0.02, 0.03]
    assert sorted(lab.scores("second").values()) == [0.01, 0.02, 0.04]
    assert [run.info.status for run in lab.runs()] == ["FINISHED"] * 6


def test_a_dead_drivers_trial_is_taken_over(scripts):
    lab = scripts
    with started(lab, "first") as first:
        then(lab, 4, lambda: (first.send_signal(signal.SIGKILL), first.wait(), time.sleep(0.5), lab.go()))
        lab.run("second.yaml")
    assert lab.trained() == ["1 0", "1 0", "2 0", "4 0"]
    assert not list(lab.store.glob("claims/*"))


def test_another_commands_result_for_other_variables_is_not_taken(scripts, monkeypatch):
    lab = scripts
    # The first command has planned level 2 and not begun it, so nothing tells yet that GAIN matters to it.
    with started(lab, "first", GAIN="10") as first:
        lab.write("second", {"level": 1}, command=lab.command, grid={"level": [4, 2]})
        then(lab, 4, lambda: (lab.go(), first.wait(120)))
        assert "other files or variables" in lab.run("second.yaml", "--workers", 1)
    assert sorted(lab.scores("first").values()) == [0.1, 0.2, 0.3]
    assert sorted(lab.scores("second").values()) == [0.02, 0.04]


def test_what_another_command_uses_is_neither_evicted_nor_freed_nor_retrained(scripts):
    lab = scripts
    lab.files(prepare_py=PREPARE)
    keys = {"command": f"{lab.command} {{data.dir}}", "steps": {"data": "python prepare.py {dir}"}}
    lab.write("first", {"level": 1}, grid={"level": [1, 2]}, **keys)
    lab.write("second", {"level": 3}, **keys)
    with started(lab, "first") as first:
        lab.run("second.yaml", "--disk-budget", 0)
        assert "Kept" in lab.call(disk.main, "--free", "all")
        assert f"process {first.pid} on" in lab.run("second.yaml", "--retrain", code=1)
        assert len(list(lab.store.glob("checkpoints/*/own/data"))) == 1
        lab.go()
        assert first.wait(120) == 0
    assert lab.trained() == ["1 0", "2 0", "3 0"]


def test_epochs_that_two_commands_share_are_trained_once(lab):
    arms = {"plain": {}, "pcgrad": {"stages.joint.pcgrad": True}, "longer": {"stages.joint.epochs": 3}}
    for name, changes in arms.items():
        lab.write(name, arms={name: changes})
    lab.run(
        *(f"{name}.yaml" for name in arms),
        "--store",
        lab.new_store(lab.folder / "together"),
        "--out",
        "expected",
    )
    steps_together, lab.steps = lab.steps, 0
    all_queued, one_at_a_time = threading.Barrier(len(arms), timeout=120), threading.Lock()
    lab.monkeypatch.setattr(
        "harness.driver.run.Recorder", lambda *arguments: (all_queued.wait(), Recorder(*arguments))[1]
    )

    def run(job):
        with one_at_a_time:  # Training seeds torch, which threads share.
            return run_job(job)

    lab.run_job = run
    with ThreadPoolExecutor() as pool:
        codes = list(pool.map(lambda name: study.main([f"{name}.yaml", "--no-figures"]), arms))
    assert codes == [0, 0, 0]
    assert lab.steps == steps_together
    for name in arms:
        assert (lab.folder / "reports" / name / "results.csv").read_text() == (
            lab.folder / "expected" / name / "results.csv"
        ).read_text()


def test_the_same_study_twice_is_refused_and_another_is_not(lab, monkeypatch):
    monkeypatch.setattr(joining, "PATIENCE_SECONDS", 0)
    with join_store(lab.store, ["study"]):
        assert f"already running on this store, in process {os.getpid()}" in lab.run(lab.write(), code=1)
        assert lab.steps == 0
        lab.run(lab.write("other", RECIPE))


def test_an_earlier_release_and_this_one_keep_each_other_out(lab, monkeypatch):
    monkeypatch.setattr(joining, "PATIENCE_SECONDS", 0)
    with (lab.store / "driver.lock").open("w") as released:
        with join_store(lab.store), pytest.raises(BlockingIOError):
            fcntl.flock(released, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(released, fcntl.LOCK_EX)
        (lab.store / "driver.txt").write_text("process 7 on old")
        assert "in use by process 7 on old" in lab.run(lab.write(), code=1)
        assert "in use by process 7 on old" in lab.call(status.main)


def test_a_driver_on_another_machine_lives_until_it_falls_silent(tmp_path):
    create_store(tmp_path)
    with closing(Driver(tmp_path)) as far:
        claims.new_claim(far, "job", need=claims.Need(key="key"))
    alive = far.folder / "alive"
    alive.parent.mkdir()
    alive.write_text(json.dumps({"host": "far away", "name": "process 7 on far away", "studies": []}))
    survey = claims.Survey(tmp_path)

    def standing():
        with exclusive(tmp_path):
            survey.refresh()
        return [claim.key for claim in survey.claims]

    assert standing() == ["key"]
    os.utime(alive, (0, time.time() - presence.SILENT_SECONDS - 1))
    assert standing() == ["key"]  # Its workers get a moment to end.
    assert not (tmp_path / "jobs/job.lease").exists()
    os.utime(far.folder, (0, time.time() - claims.DYING_SECONDS - 1))
    assert standing() == []


def test_half_written_files_are_swept_only_when_nobody_may_be_writing_them(tmp_path):
    create_store(tmp_path)
    drafts = [tmp_path / "checkpoints/key/.draft.tmp", tmp_path / "jobs/job.trace"]
    for path in drafts:
        path.parent.mkdir(parents=True)
        path.touch()
    with closing(Driver(tmp_path)):
        claims.sweep(tmp_path)
        assert all(path.exists() for path in drafts)
    claims.sweep(tmp_path)
    assert not any(path.exists() for path in drafts)


@pytest.fixture
def on_two_gpus(tmp_path, monkeypatch):
    """Makes the executors of several commands on a machine with two GPUs."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    made = []

    def make(workers=None, gpus=1):
        made.append(executor := LocalExecutor(Options(workers=workers)))
        executor.hardware = Hardware(8, 2**36, gpus=2)
        executor.size(Demand(9, 1, gpus=gpus))
        return executor

    yield make
    for executor in made:
        executor.close()


def gpus_of_next_worker(executor):
    return executor._environment(0)["CUDA_VISIBLE_DEVICES"] if executor.reserve_worker() else None


def test_commands_on_one_machine_get_different_gpus_or_wait(on_two_gpus):
    first, second, third = (on_two_gpus() for _ in range(3))
    assert [gpus_of_next_worker(executor) for executor in (first, second, third)] == ["3", "5", None]
    second.close()
    assert gpus_of_next_worker(on_two_gpus(gpus=2)) is None
    assert gpus_of_next_worker(third) == "5"


def test_more_workers_than_gpus_asks_to_share_and_keeps_others_off(on_two_gpus):
    assert gpus_of_next_worker(on_two_gpus(workers=3)) == "3"
    assert gpus_of_next_worker(on_two_gpus(workers=3)) == "3"
    assert gpus_of_next_worker(on_two_gpus()) == "5"


def test_an_idle_worker_gives_its_gpus_to_a_command_that_waits(on_two_gpus, monkeypatch):
    monkeypatch.setattr(gpu_locks, "HANDOVER_SECONDS", 600)
    holder, waiter = on_two_gpus(gpus=2), on_two_gpus()
    assert gpus_of_next_worker(holder) == "3,5"
    holder.wait(0)
    assert gpus_of_next_worker(waiter) is None
    holder.wait(0)
    assert gpus_of_next_worker(holder) is None
    assert gpus_of_next_worker(waiter) == "3"
