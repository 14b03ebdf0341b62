"""`--budget`, on a clock that only trials move: each takes a minute."""

import pytest

from harness.driver.runs import StudyRuns
from harness.driver.worker import run_job
from harness.options import Budget

FUNCTION = """
import random

def train(config, seed):
    return {"quality": config["x"] + random.Random(f"{config['x']} {seed}").gauss(0, 0.3)}
"""


@pytest.fixture
def run(lab, monkeypatch):
    """A function that runs studies under a budget in minutes, and returns the output and a count of new trials."""
    jobs = []
    lab.files(toy_py=FUNCTION)
    lab.run_job = lambda job: jobs.append(job) or run_job(job)
    monkeypatch.setattr(Budget, "left", property(lambda budget: budget.seconds - 60 * len(jobs)))
    monkeypatch.setattr(StudyRuns, "expected_seconds", lambda study, arm=None: 60 * bool(study.durations))

    def run(minutes, *arguments):
        jobs.clear()
        return lab.run(*arguments or ["study.yaml"], "--budget", f"{minutes}m", "--workers", 1), len(jobs)

    return run


def write(lab, name="study", **keys):
    lab.write(name, trainer="toy:train", recipe={"x": 0}, **keys)


def test_fixed_seeds_end_with_a_provisional_table_and_go_on(run, lab):
    write(lab, grid={"x": [0, 5, 9]}, seeds=4)
    output, trained = run(7.5)
    assert trained == 7
    assert list(lab.table().n) == [3, 2, 2]
    assert "(provisional)" in output
    output, trained = run(60)
    assert trained == 5
    assert list(lab.table().n) == [4, 4, 4]
    assert "provisional" not in output.lower()


def test_every_arm_of_every_study_gets_its_first_seed(run, lab):
    write(lab, grid={"x": [0, 5]}, seeds=4)
    write(lab, "other", grid={"x": [7, 9]}, seeds=4)
    run(4.5, "study.yaml", "other.yaml")
    assert list(lab.table().n) == list(lab.table("other").n) == [1, 1]


def test_added_seeds_reach_the_same_table_in_instalments(run, lab):
    write(lab, grid={"x": [0, 0.4]}, seeds=3, max_seeds=20)
    lab.new_store(lab.folder / "whole")
    _, total = run(600, "study.yaml", "--store", "whole")
    whole = lab.table()
    assert run(7.5)[1] == 7
    assert lab.table().seeds_compared.max() == 3
    assert run(600)[1] == total - 7
    assert lab.table().equals(whole)


def test_a_search_keeps_time_to_run_its_best_point_again(run, lab):
    write(lab, search={"trials": 40, "confirm": 1, "space": {"x": {"low": 0.0, "high": 1.0}}}, seeds=2)
    assert run(12.5)[1] == 12
    again = {arm.name for arm in lab.stored().manifest.arms if arm.role == "confirmation"}
    assert [trial.state for trial in lab.stored().trials if trial.arm in again] == ["complete"] * 2
