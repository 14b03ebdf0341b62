"""A dry run's time comes from timed steps and from the order in which trials can run."""

import re
from dataclasses import replace

import pytest

from harness.driver.estimates import Pending, time_to_finish
from harness.driver.worker import run_job
from harness.trainers.bert.training import rehearsal
from harness.trainers.bert.training.learner import Learner
from harness.trainers.job import Outcome
from harness.trainers.trial import Part
from tests.lab import InProcessExecutor
from tests.support import CPU, RECIPE, make_job, make_trial


@pytest.fixture
def clock(monkeypatch):
    """A machine on which a step takes 2 s and 0.01 s a token, four times as long with SMART, and half in bf16."""
    now = [0.0]

    def step(learner, index, rounds):
        tokens = sum(len(learner.data[task].sequences(rows, 32, False).tokens) for task, rows in rounds[0])
        now[0] += (2 + 0.01 * tokens) * (4 if learner.epoch.method.smart else 1) / (1 + learner.trial.bf16)
        if real:
            taken(learner, index, rounds)

    real, taken = [], Learner.step
    monkeypatch.setattr(Learner, "step", step)
    monkeypatch.setattr(rehearsal, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    return now, real


def test_the_estimate_is_the_time_that_the_study_then_takes(lab, clock):
    now, real = clock
    study = lab.write(arms={"a": {}, "b": {"stages.joint.smart.weight": 1}, "c": {"batch_size": 2}}, seeds=3)
    minutes = int(re.search(r"Time: (\d+) min", lab.run(study, "--dry-run", "--workers", 1))[1])
    assert not list(lab.store.glob("checkpoints/*"))
    assert not list(lab.store.glob("cache/epochs/*"))
    now[0] = 0
    real.append(True)
    lab.run(study)
    assert minutes == pytest.approx(now[0] / 60, abs=1)
    assert minutes > 20


@pytest.mark.parametrize("has_bf16", [False, True])
def test_bf16_is_suggested_where_it_pays_and_warned_of_where_it_cannot(lab, clock, monkeypatch, has_bf16):
    monkeypatch.setattr(InProcessExecutor, "hardware", replace(CPU, cpu_bf16=has_bf16))
    assert ("precision=bf16 it would be about 2.0 times" in lab.run(lab.write(), "--dry-run")) == has_bf16
    output = lab.run(lab.write(recipe=RECIPE | {"precision": "bf16"}), "--dry-run")
    assert ("no bf16 instructions" in output) != has_bf16
    assert "times as fast" not in output


def test_a_trial_that_cannot_take_a_step_has_no_estimate(lab):
    lab.run_job = lambda job: Outcome(state="out_of_memory", reason="it ran out of memory")
    assert "Time: unknown, because a trial failed in its first steps: it ran out" in lab.run(
        lab.write(), "--dry-run"
    )


def test_every_unit_of_a_trials_work_can_be_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "MAX_ROUNDS", 1)
    stages = {"stages.joint": {"pcgrad": True, "optimizer": {"name": "sgd", "accumulate": 2}}}
    trial = make_trial(tmp_path, stages | {"stages.last": {"freeze_encoder": True, "start_from": "best"}})
    units = {unit for part in trial.cost.parts for unit in part.work}
    rates = run_job(make_job(tmp_path, trial, rehearse=tuple(units))).rates
    assert rates.keys() == units
    assert len(units) == 8
    assert min(rates.values()) >= 0


@pytest.mark.parametrize(("workers", "expected"), [(1, 17), (2, 14), (3, 12), (9, 12)])
def test_a_trial_waits_for_the_epochs_that_it_shares(workers, expected):
    seconds = {"shared": 10, "a": 2, "b": 2, "c": 2, "alone": 1}
    keys = [(["shared", "a"], None), (["b"], "shared"), (["c"], "shared"), (["alone"], None)]
    queue = [Pending(None, list(map(Part, parts)), after) for parts, after in keys]
    assert time_to_finish(queue, seconds, workers) == expected


def test_memory_follows_the_batch_and_the_method(tmp_path):
    changes = [{"batch_size": 2}, {}, {"smart.weight": 1}]
    small, usual, smart = (make_trial(tmp_path, change).cost.memory_bytes for change in changes)
    assert small < usual < smart
