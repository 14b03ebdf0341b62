"""`--verify`, which trains stored trials again and must leave the store as it was."""

import json

import pytest

from harness import study
from harness.driver.reruns import Rerun, Verified, classify
from harness.driver.worker import run_job
from harness.files import files_under

SCRIPT = """
import sys
from pathlib import Path

x, seed = float(sys.argv[1]), int(sys.argv[2])
print("val_loss:", x + seed / 100 + float(Path(".hidden/shift").read_text()))
"""
FUNCTION = """
def train(config, seed):
    return {"quality": config["x"] + seed / 100, "test_quality": 7 * config["x"] + seed}
"""
ARMS = {"low": {}, "high": {"x": 2}}


def shift(lab, text):
    """Write the file that the script reads where no tracer looks."""
    (lab.folder / ".hidden").mkdir(exist_ok=True)
    (lab.folder / ".hidden/shift").write_text(text)


@pytest.fixture
def script(lab):
    lab.files(train_py=SCRIPT)
    shift(lab, "0")
    lab.write(command="python train.py {x} {seed}", recipe={"x": 1}, arms=ARMS, seeds=2)
    lab.run("study.yaml")


def function_study(lab, **keys):
    lab.files(toy_py=FUNCTION)
    lab.write(trainer="toy:train", recipe={"x": 1}, **keys)


def snapshot(lab):
    files = [*files_under(lab.store), *files_under(lab.folder / "reports")]
    return {path: path.read_bytes() for path in files}


def findings(lab, *flags, code=0):
    assert study.main(["study.yaml", "--verify", "--json", *flags]) == code
    (found,) = json.loads(lab.capsys.readouterr().out)
    return found


def statuses(found):
    return {arm["arm"]: arm["status"] for arm in found["arms"]}


def test_a_change_that_no_tracer_sees_is_caught(lab, script):
    assert lab.run("study.yaml", "--verify").count("came back exactly") == 2
    shift(lab, "0.5")
    assert "0 trial(s) to train" in lab.run("study.yaml")
    before = snapshot(lab)
    output = lab.run("study.yaml", "--verify", code=1)
    assert output.count("DID NOT COME BACK") == 2
    assert "stored 1, rerun 1.5, difference +0.5" in output
    assert "Every arm moved in the same direction" in output
    assert "'watch'" in output
    assert "--retrain" in output
    assert snapshot(lab) == before
    assert not list(lab.store.glob("drivers/*"))


def test_a_failed_trial_is_reported(lab, script):
    shift(lab, "broken")
    found = findings(lab, code=1)
    assert statuses(found) == {"low": "failed", "high": "failed"}
    assert "ValueError" in found["arms"][0]["details"]
    assert "verifying" not in found["arms"][0]["details"]


def test_an_edit_leaves_nothing_to_verify_unless_it_is_tried_out(lab, script):
    lab.files(train_py=SCRIPT + "# A comment.\n")
    before = snapshot(lab)
    assert "nothing to verify" in lab.run("study.yaml", "--verify", code=2)
    assert statuses(findings(lab, "--accept-changes")) == {"low": "exact", "high": "exact"}
    assert snapshot(lab) == before


def test_scripts_that_take_turns_keep_their_lock(lab, script):
    jobs = []
    lab.run_job = lambda job: jobs.append(job) or run_job(job)
    lab.run("study.yaml", "--seeds", 3)
    marker = jobs[0].trial.serial_marker(jobs[0].ledger)
    marker.parent.mkdir()
    marker.write_text("model.pt")
    locks = []
    lab.run_job = lambda job: locks.append(job.trial.locks(job.ledger)) or run_job(job)
    lab.run("study.yaml", "--verify")
    assert locks[0] == {str(lab.folder)}
    assert marker.exists()


def test_the_scratch_store_is_removed_after_ctrl_c_and_swept_after_a_kill(lab, script):
    def interrupt(job):
        lab.run_job = run_job
        raise KeyboardInterrupt

    lab.monkeypatch.setattr("harness.driver.scheduler.Scheduler._wind_down", lambda scheduler: None)
    lab.run_job = interrupt
    assert "Nothing was verified" in lab.run("study.yaml", "--verify", code=130)
    assert not list(lab.store.glob("drivers/*"))
    (lab.store / "drivers/dead/verifying/cache").mkdir(parents=True)
    lab.monkeypatch.setattr("harness.store.claims.DYING_SECONDS", 0)
    lab.run("study.yaml")
    assert not list(lab.store.glob("drivers/*"))


def test_an_arm_without_a_finished_trial_is_not_trained(lab):
    function_study(lab, arms={"low": {}}, report_on="test")
    lab.run("study.yaml")
    function_study(lab, arms=ARMS, report_on="test")
    found = findings(lab)
    assert statuses(found) == {"low": "exact", "high": "not stored"}
    assert found["arms"][0]["split"] == "test"
    assert found["arms"][0]["rerun"] == 7


def test_confirmed_points_are_verified_on_workers(lab):
    function_study(lab, search={"trials": 2, "confirm": 1, "space": {"x": [1, 2]}})
    lab.run("study.yaml")
    lab.use_worker_processes()
    (point,) = findings(lab, "--workers", "2")["arms"]
    assert point["status"] == "exact"
    assert point["seed"] == 1000


def test_the_built_in_trainer_trains_every_epoch_again(lab):
    lab.write()
    lab.run("study.yaml")
    steps, before = lab.steps, snapshot(lab)
    assert "came back exactly" in lab.run("study.yaml", "--verify")
    assert lab.steps == steps
    assert snapshot(lab) == before


def test_the_built_in_trainer_verifies_a_confirmed_point_on_workers(lab):
    lab.write(search={"trials": 1, "confirm": 1, "space": {"optimizer.lr": {"low": 1e-5, "high": 1e-4}}})
    lab.use_worker_processes()
    lab.run("study.yaml")
    assert statuses(findings(lab)) == {"point 0 again": "exact"}


def test_a_missing_store_is_bad_input(lab):
    function_study(lab)
    assert "nothing to verify" in lab.run("study.yaml", "--verify", "--store", "none", code=2)
    assert not (lab.folder / "none").exists()


def test_verify_combines_with_no_other_mode(lab):
    assert "Leave one out" in lab.run("study.yaml", "--verify", "--retrain", code=2)
    for flag in ("--check", "--dry-run", "--prefetch"):
        with pytest.raises(SystemExit, match="2"):
            lab.run("study.yaml", "--verify", flag)


@pytest.mark.parametrize(
    ("difference", "scores", "status", "words"),
    [
        (0, [1], "exact", ""),
        (0.1, [1], "unclear", "too few"),
        (0.1, [1, 1, 1, 1], "unclear", "zero spread"),
        (0.5, [1, 2, 3], "within noise", "one standard deviation"),
        (5, [1, 2, 3], "unclear", "±6.08"),
        (-7, [1, 2, 3], "different", "±6.08"),
        (5, [1, 2, 3, 4], "within noise", "±5.81"),
        (6, [1, 2, 3, 4], "different", "±5.81"),
    ],
)
def test_seed_noise(difference, scores, status, words):
    found, reason = classify(difference, scores)
    assert found == status
    assert words in reason


def test_a_move_beside_exact_arms_or_on_other_threads_is_flagged():
    exact = Rerun("a", "exact", "", key="a", stored=1, rerun=1)
    hardware = {"stored_hardware": "1 thread", "rerun_hardware": "2 threads"}
    moved = Rerun("b", "within noise", "", key="b", stored=1, rerun=1.1, **hardware)
    repeatable, threads = Verified("study", [exact, moved], can_watch=True).warnings
    assert "the change in b is probably not noise" in repeatable
    assert "--threads" in threads
