import errno
import os
import signal
import socket

import pytest

from harness.driver.profile_choice import choose_profile
from harness.driver.worker import run_job
from harness.store import checkpoints, tracker
from harness.store.client import Connection
from harness.trainers.bert.training import saving
from harness.trainers.bert.training.learner import Learner
from harness.trainers.job import Channel, Outcome
from tests.support import RECIPE

ARMS = {"a": {}, "b": {"stages.joint.pcgrad": True}}
STEPS = 4 + 2 * 6


def statuses(lab):
    return {run.data.params["arm"]: run.info.status for run in lab.runs()}


def test_a_diverging_trial_fails_alone(lab):
    output = lab.run(lab.write(arms={"wild": {"optimizer": {"name": "sgd", "lr": 1e12}}} | ARMS), code=1)
    assert "diverged" in output
    assert "Traceback" not in output
    assert statuses(lab) == {"wild": "FAILED", "a": "FINISHED", "b": "FINISHED"}
    assert set(lab.results().arm) == {"a", "b"}
    assert [trial.state.name for trial in lab.optuna_trials()["study/arms"]].count("FAIL") == 1


def test_out_of_memory_fails_one_trial_which_the_next_run_takes_up(lab, monkeypatch):
    step = Learner.step

    def greedy(learner, *arguments):
        if learner.epoch.method.pcgrad:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        step(learner, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", greedy)
        assert "Lower batch_size" in lab.run(lab.write(arms=ARMS), code=1)
    assert statuses(lab) == {"a": "FINISHED", "b": "FAILED"}
    lab.run("study.yaml")
    assert lab.steps == 6
    assert statuses(lab) == {"a": "FINISHED", "b": "FINISHED"}


def test_a_trial_whose_worker_keeps_dying_is_given_up(lab):
    def dies(job):
        return (
            Outcome(state="crashed", reason="its worker was killed")
            if job.trial.epochs[-1].method.pcgrad
            else run_job(job)
        )

    lab.run_job = dies
    output = lab.run(lab.write(arms=ARMS), code=1)
    assert output.count("It resumes") == 3
    assert "want of memory" in output
    assert statuses(lab) == {"a": "FINISHED", "b": "FAILED"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_run_alive_and_the_same_command_continues(lab, number):
    def signalled(job):
        lab.run_job = run_job
        os.kill(os.getpid(), number)
        return run_job(job)

    lab.run_job = signalled
    assert "same command continues" in lab.run(lab.write(arms=ARMS, seeds=2), code=130)
    before = lab.steps
    assert "RUNNING" not in {run.info.status for run in lab.runs() + lab.runs("study")}
    assert [trial.state for trial in lab.stored().trials].count("unfinished") == 3
    lab.run("study.yaml")
    assert before + lab.steps == 2 * STEPS
    assert len(lab.runs()) == 4


def test_a_full_disk_stops_the_study_with_its_results_kept(lab, monkeypatch):
    save = saving.save_file

    def limited(*arguments):
        if lab.steps > 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(saving, "save_file", limited)
        output = lab.run(lab.write(arms=ARMS), code=1)
    assert "No space left on device" in output
    assert "Finished results are kept" in output
    assert statuses(lab) == {"a": "FINISHED", "b": "KILLED"}
    lab.run("study.yaml")
    assert lab.steps == 6


def test_room_is_checked_before_training(lab, monkeypatch):
    monkeypatch.setattr(checkpoints, "free_bytes", lambda _: 1000)
    assert "1.0 kB free" in lab.run(lab.write(), code=1)
    assert lab.steps == 0


def test_with_mlflow_down_the_table_is_still_written_and_the_next_run_logs_it(lab, monkeypatch):
    with monkeypatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        patch.setattr(tracker, "PATIENCE_SECONDS", 0)
        output = lab.run(lab.write(arms=ARMS), code=1)
    assert "Could not log to MLflow" in output
    assert "secret" not in output
    assert set(lab.results().arm) == {"a", "b"}
    lab.run("study.yaml")
    assert lab.steps == 0
    assert statuses(lab) == {"a": "FINISHED", "b": "FINISHED"}


def test_a_call_that_went_through_but_seemed_to_fail_makes_no_duplicate(lab, monkeypatch):
    kind = type(Connection(lab.store).client)
    create, calls = kind.create_run, []

    def timing_out(client, *arguments, **options):
        calls.append(create(client, *arguments, **options))
        if len(calls) <= 2:
            raise TimeoutError
        return calls[-1]

    monkeypatch.setattr(kind, "create_run", timing_out)
    monkeypatch.setattr(tracker, "RETRY_SECONDS", 0)
    lab.run(lab.write(arms=ARMS))
    assert [run.info.status for run in lab.runs() + lab.runs("study")] == ["FINISHED"] * 3


def test_an_undefined_metric_is_not_logged_as_nan(lab):
    rows = "".join(f"the same words,{row / 7}\n" for row in range(40))
    (lab.folder / "flat.csv").write_text(f"text,score\n{rows}")
    lab.run(lab.write(recipe={"tasks": {"flat": {"train": "flat.csv", "text": "text", "label": "score"}}}))
    metrics = lab.runs()[0].data.metrics
    assert "final/dev/flat/rmse" in metrics
    assert "final/dev/flat/pearson" not in metrics


def test_an_unfinished_study_keeps_the_profile_that_auto_chose(lab, monkeypatch):
    from dataclasses import replace

    from harness.options import Options
    from harness.spec.study import load_study_file
    from harness.trainers.bert import trainer
    from tests.support import CPU

    study = load_study_file(lab.write(profile="auto", recipe=RECIPE))

    def chosen(gpus=0, **options):
        return choose_profile(study, Options(**options), replace(CPU, gpus=gpus))

    monkeypatch.setattr(trainer, "_hub_serves_data", lambda: False)
    assert [chosen().name, chosen(profile="quick").name, chosen(data=lab.folder).name] == [
        "demo",
        "quick",
        "quick",
    ]
    chosen(data=lab.folder).remember()
    assert chosen(gpus=1, data=lab.folder).name == "quick"
    chosen(data=lab.folder).forget()
    assert chosen(gpus=1, data=lab.folder).name == "full"


def test_after_a_failed_capture_trials_go_on_without_graphs_and_it_is_said_once(lab):
    failed = Outcome(state="no_graphs", reason="CUDA out of memory")
    lab.run_job = lambda job: failed if job.cuda_graphs else run_job(job)
    assert lab.run(lab.write(arms=ARMS, seeds=2)).count("CUDA graph (CUDA out of memory)") == 1
    assert lab.steps == 2 * STEPS
    assert "CUDA graph" not in lab.run("study.yaml", "--seeds", 3, "--no-cuda-graphs")


@pytest.mark.parametrize(("epochs", "attempts", "code"), [([3, 3, 3, 3], 3, 1), ([1, 2, 3, 4], 5, 0)])
def test_a_trial_that_runs_out_of_time_goes_on_only_while_it_gets_further(lab, epochs, attempts, code):
    jobs = []

    def limited(job):
        jobs.append(job)
        if len(jobs) > len(epochs):
            return run_job(job)
        Channel(job).post(epochs[len(jobs) - 1], 0)
        return Outcome(state="out_of_time", reason="its job ran out of time")

    lab.run_job = limited
    lab.files(train_py="print('accuracy: 0.5')")
    output = lab.run(lab.write(recipe={}, command="python train.py {seed}"), code=code)
    assert len(jobs) == attempts
    assert ("Raise --time" in output) == bool(code)
