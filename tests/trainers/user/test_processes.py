"""Real workers and real signals: however a trial ends, every process that the trial started ends soon after."""

import signal
import subprocess
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from tests.support import command, wait_until

PARENT = """
import ctypes, os, signal, subprocess, sys, time
def train(config, seed):
    child = subprocess.Popen(["sleep", "300"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with open("pids", "a") as file:
        file.write(f"{child.pid} {os.getpid()}\\n")
    how = config["how"]
    if how == "segv":
        ctypes.string_at(0)
    if how == "exit":
        os._exit(3)
    if how == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if how in ("silent", "deaf"):
        time.sleep(300)
    return 1.0
if __name__ == "__main__":
    print("score =", train({"how": sys.argv[1]}, 0))
"""
KINDS = pytest.mark.parametrize(
    "keys", [{"trainer": "fit:train"}, {"command": "python fit.py {how}"}], ids=["function", "script"]
)


def alive(folder):
    """The ids of the processes that trials recorded in `pids` and that are still running."""
    found = []
    for pid in (folder / "pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


@KINDS
def test_nothing_outlives_a_result_a_crash_or_a_timeout(lab, keys):
    lab.files(fit_py=PARENT)
    lab.run(
        lab.write(recipe={"how": ""}, grid={"how": ["ok", "segv", "exit", "silent"]}, timeout="2s", **keys),
        code=1,
    )
    assert [trial.reason for trial in lab.stored().trials] == [
        "",
        "it crashed with signal 11 (Segmentation fault)",
        "it exited with code 3",
        "it ran past its timeout of 2 s",
    ]
    wait_until(lambda: not alive(lab.folder), 10)


@KINDS
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)], ids=["stop", "kill"]
)
def test_the_drivers_end_is_the_end_of_a_silent_trial(lab, keys, number, code):
    lab.files(fit_py=PARENT)
    with subprocess.Popen(command("harness.study", lab.write(recipe={"how": "deaf"}, **keys))) as driver:
        try:
            wait_until(lambda: (lab.folder / "pids").exists() and alive(lab.folder))
            driver.send_signal(number)
            assert driver.wait(120) == code
        finally:
            driver.kill()
    wait_until(lambda: not alive(lab.folder), 10)


def test_trials_that_use_one_fixed_path_run_one_at_a_time_and_get_their_own_numbers(lab):
    lab.files(
        fit_py="""
        import json, sys, time
        json.dump({"accuracy": float(sys.argv[1])}, open("results.json", "w"))
        time.sleep(0.7)
        """
    )
    lab.use_worker_processes()
    for name, keys in (("found", {}), ("named", {"metrics": "results.json"})):
        study = lab.write(name, command="python fit.py {x}", recipe={}, grid={"x": [1, 2, 3]}, **keys)
        output = lab.run(study, "--workers", 3)
        assert "one at a time, because they all write results.json" in output
        assert lab.scores(name) == {"x=1": 1, "x=2": 2, "x=3": 3}
        assert ("will run again" in output) == (name == "found")


def test_a_checkpoint_at_a_fixed_path_is_never_another_trials(lab):
    lab.files(
        fit_py="""
        import os, time, torch
        def train(config, seed):
            torch.save(config["x"], "best.pt")
            os.makedirs(f"saved {config['x']}", exist_ok=True)
            while not (os.path.exists("saved 1") and os.path.exists("saved 2")):
                time.sleep(0.05)
            return torch.load("best.pt")
        """
    )
    study = lab.write(trainer="fit:train", recipe={}, grid={"x": [1, 2]})
    lab.use_worker_processes()
    lab.run(study, "--workers", 2)
    assert lab.scores() == {"x=1": 1, "x=2": 2}
    assert "0 trial(s) to train" in lab.run(study)


@pytest.mark.parametrize("kind", ["function", "script"])
def test_points_are_pruned_on_the_metric_that_is_the_score(lab, kind):
    """The loss is reported first, the accuracy is the score, and the better points are slower."""
    lab.files(
        fit_py="""
        import json, sys, time
        def train(config, seed, report):
            for epoch in range(4):
                report(epoch=epoch, loss=1 - config["q"], acc=config["q"])
                time.sleep(0.25 + 0.1 * config["q"])
            return {"acc": config["q"], "loss": 1 - config["q"]}
        if __name__ == "__main__":
            final = train({"q": float(sys.argv[1])}, 0, lambda **values: print(values))
            json.dump(final, open(sys.argv[2] + "/metrics.json", "w"))
        """
    )
    keys = {"trainer": "fit:train"} if kind == "function" else {"command": "python fit.py {q} {dir}"}
    search = {"trials": 10, "confirm": 0, "space": {"q": {"low": 0.0, "high": 1.0}}}
    lab.use_worker_processes()
    lab.run(lab.write(recipe={"q": 0}, search=search, **keys), "--workers", 1)
    points = pd.read_csv("reports/study/search.csv")
    assert "pruned" in set(points.state)
    for number, point in points.query("state == 'pruned'").iterrows():
        assert point.q < points[:number].query("state == 'complete'").q.median()
