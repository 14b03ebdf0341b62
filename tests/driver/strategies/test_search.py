import os
import signal

import pytest
import yaml

from harness.driver.strategies import sampler
from harness.driver.worker import run_job
from tests.support import RECIPE, plan_study

TRAINER = """
def train(config, seed, report):
    with open("calls", "a") as calls:
        calls.write(f"{config['x']} {seed}\\n")
    for epoch in range(4):
        report(quality=epoch - abs(config["x"] - 7))
    return {"quality": 3 - abs(config["x"] - 7) + seed / 1e4}
"""


@pytest.fixture
def search(lab):
    (lab.folder / "toy.py").write_text(TRAINER)

    def write(trials, space=None, **settings):
        (lab.folder / "calls").write_text("")
        search = {"trials": trials, "space": space or {"x": {"low": 0, "high": 40}}, "confirm": 0, **settings}
        return lab.write(trainer="toy:train", recipe={"x": 0, "flag": None}, search=search, seeds=2)

    return write


def calls(lab):
    return [tuple(map(int, line.split())) for line in (lab.folder / "calls").read_text().splitlines()]


def points(lab):
    return [arm.params for arm in lab.stored().manifest.arms if arm.role == "point"]


def test_the_budget_is_a_total_and_a_resumed_search_draws_new_points(lab, search):
    lab.run(search(5))
    first = points(lab)
    lab.run(search(5))
    assert calls(lab) == []
    lab.run(search(12))
    assert len(calls(lab)) == 7
    assert points(lab)[:5] == first
    assert len({point["x"] for point in points(lab)}) == 12


def test_a_small_space_is_tried_once_whole_with_true_and_one_apart(lab, search):
    assert "only 4 points" in lab.run(search(10, {"x": [1, 2], "flag": [1, True]}))
    assert sorted(map(repr, points(lab))) == sorted(
        repr({"x": x, "flag": flag}) for x in (1, 2) for flag in (1, True)
    )


def test_a_changed_space_keeps_the_points_that_still_apply(lab, search):
    lab.run(search(3, {"x": [1, 2, 3]}))
    lab.run(search(3, {"x": [2, 3, 4, 5]}))
    assert len(calls(lab)) == 1
    assert {2, 3} < {point["x"] for point in points(lab)}


def test_an_interrupted_point_is_taken_up_again(lab, search):
    def signalled(job):
        lab.run_job = run_job
        os.kill(os.getpid(), signal.SIGINT)
        return run_job(job)

    lab.run_job = signalled
    lab.run(search(6), code=130)
    drawn = points(lab)
    lab.run(search(6))
    (trials,) = lab.optuna_trials().values()
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 6
    assert points(lab)[: len(drawn)] == drawn


def test_the_top_points_run_again_on_fresh_seeds_and_the_best_can_be_run(lab, search):
    output = lab.run(search(4, {"x": [1, 7, 9, 30]}, confirm=2, seeds=2))
    assert sorted(calls(lab)) == sorted(
        [(x, s) for x in (1, 7, 9, 30) for s in (0, 1)] + [(x, s) for x in (7, 9) for s in (1000, 1001)]
    )
    best = lab.folder / "reports/study/best.yaml"
    assert yaml.safe_load(best.read_text())["recipe"]["x"] == 7
    assert "Best recipe" in output
    lab.run(best)
    assert lab.results("best").query("task == 'overall'").value.tolist() == pytest.approx([3, 3.0001])


def test_a_search_over_a_recipe_shares_stages_and_never_looks_at_test(lab):
    space = {"stages.pre.epochs": {"low": 1, "high": 2}, "stages.joint.pcgrad": [False, True]}
    lab.run(lab.write(search={"trials": 4, "space": space, "confirm": 0, "objective": "sts/rmse"}))
    assert lab.steps == 2 * 4 + 4 * 6
    study = lab.stored()
    assert (study.manifest.search.objective, study.manifest.search.direction) == ("dev/sts/rmse", "minimize")
    (trials,) = lab.optuna_trials().values()
    assert [trial.value for trial in trials] == [
        trial.result.metrics["dev/sts/rmse"] for trial in study.trials
    ]
    assert all(list(trial.intermediate_values) == [0, 1] for trial in trials)
    lab.run(lab.folder / "reports/study/best.yaml")
    assert lab.steps == 0
    assert "is not measured" in lab.run("study.yaml", "--set", "search.objective=test/sst/accuracy", code=2)


def test_a_point_whose_values_do_not_fit_together_is_reported(lab):
    space = {"stages.joint.pcgrad": [False, True], "stages.joint.schedule": ["combined", "sequential"]}
    output = lab.run(lab.write(search={"trials": 4, "space": space, "confirm": 0}))
    assert "could not run" in output
    assert "PCGrad needs" in output
    assert len(points(lab)) == 3


def test_the_last_points_of_a_discrete_space_are_found(lab, monkeypatch):
    monkeypatch.setattr(sampler, "DRAWS", 1)
    lab.files(fit_py="def train(config, seed): return 1.0")
    space = {"x": {"low": 0.1, "high": 0.3, "step": 0.1}, "opt": [{"k": {"low": 1, "high": 2}}, "plain"]}
    said = lab.run(
        lab.write(
            trainer="fit:train",
            recipe={"x": 0, "opt": 0},
            search={"trials": 20, "confirm": 0, "space": space},
        )
    )
    points = [arm.params for arm in lab.stored().manifest.arms]
    assert "only 9 points" in said
    assert sorted(point["x"] for point in points) == [0.1] * 3 + [0.2] * 3 + [0.3] * 3


def test_a_whole_range_on_a_key_that_takes_fractions_gets_a_note(tmp_path):
    def notes(key):
        study = {"recipe": RECIPE, "search": {"trials": 2, "space": {key: {"low": 0, "high": 1}}}}
        return " ".join(plan_study(tmp_path, study).notes)

    assert "{low: 0.0, high: 1.0}" in notes("smart.weight")
    assert "whole numbers" not in notes("stages.pre.epochs")
