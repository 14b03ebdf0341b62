"""What the scheduler relies on, checked for every strategy."""

import os
import signal
from pkgutil import resolve_name

import pytest

from harness.driver.strategies import BY_STUDY_KEY, STRATEGIES, strategies_for
from harness.driver.strategies.gate_seeds import GateSeeds
from harness.driver.worker import run_job
from harness.spec.study import load_study_file
from tests.support import plan_study

FUNCTION = """
def train(config, seed):
    with open("calls", "a") as calls:
        calls.write(f"{config['x']} {seed}\\n")
    if config["x"] == config["fails"]:
        raise ValueError("a mistake")
    return {"quality": config["x"] + (config["x"] * 7 + seed * seed * config["x"]) % 5}
"""
EXAMPLES = {
    "FixedSeeds": {"grid": {"x": [1, 2, 3]}},
    "AddedSeeds": {"grid": {"x": [1, 2, 3]}, "max_seeds": 5},
    "OptunaSearch": {"search": {"trials": 3, "confirm": 1, "space": {"x": [1, 2, 3]}}},
    "Tuning": {"tune": {"trials": 3, "space": {"x": [1, 2, 3]}}},
}
"""By strategy, the keys of a study that asks for it alone."""
OF_STUDY_FILES = [
    strategy
    for strategy in (*STRATEGIES, *map(resolve_name, BY_STUDY_KEY.values()))
    if strategy is not GateSeeds
]
"""No study key asks for a gate, so `tests/commands/test_gate.py` holds that strategy to the contract."""


@pytest.fixture(params=OF_STUDY_FILES, ids=lambda strategy: strategy.__name__)
def strategy(request, lab):
    (lab.folder / "toy.py").write_text(FUNCTION)
    (lab.folder / "calls").touch()
    lab.write(
        trainer="toy:train", recipe={"x": 0, "fails": None}, seeds=3, **EXAMPLES[request.param.__name__]
    )
    return request.param


def calls(lab):
    return (lab.folder / "calls").read_text().splitlines()


def test_it_applies_to_its_own_studies_alone(strategy, lab):
    plan = plan_study(lab.store, load_study_file(lab.folder / "study.yaml"))
    assert [type(item) for item in strategies_for(plan, storage=None)] == [strategy]


def test_it_ends_with_every_run_ended_and_a_second_command_trains_nothing(strategy, lab):
    lab.run("study.yaml")
    trained, table = calls(lab), lab.results()
    assert {trial.state for trial in lab.stored().trials} == {"complete"}
    assert len(set(trained)) == len(trained) == len(lab.runs())
    entered = lab.optuna_trials()
    lab.run("study.yaml")
    assert calls(lab) == trained
    assert lab.results().equals(table)
    assert lab.optuna_trials() == entered


def test_an_interrupted_study_goes_on_to_the_same_results(strategy, lab):
    def signalled(job):
        lab.run_job = run_job
        outcome = run_job(job)
        os.kill(os.getpid(), signal.SIGINT)
        return outcome

    lab.run("study.yaml", "--store", lab.new_store(lab.folder / "calm"))
    expected, lab.run_job = lab.results(), signalled
    lab.run("study.yaml", code=130)
    lab.run("study.yaml")
    assert lab.results().equals(expected)


def test_a_failed_trial_does_not_hold_it_up(strategy, lab):
    assert "a mistake" in lab.run("study.yaml", "--set", "fails=2", code=1)
    assert {trial.state for trial in lab.stored().trials} == {"complete", "failed"}


def test_a_dry_run_changes_nothing_and_bounds_the_cost(strategy, lab):
    plan = plan_study(lab.store, load_study_file(lab.folder / "study.yaml"))
    most = sum(len(arm.trials) for arm in plan.arms) + strategy(plan, storage=None).seconds_to_come
    lab.run("study.yaml", "--dry-run")
    assert (calls(lab), lab.optuna_trials(), lab.runs()) == ([], {}, [])
    lab.run("study.yaml")
    assert 0 < len(calls(lab)) <= most
