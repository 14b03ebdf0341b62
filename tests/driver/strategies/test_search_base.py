"""A search takes any arm as its base."""

import pytest
import yaml

from harness.driver import strategies
from harness.driver.strategies.search import OptunaSearch

FUNCTION = """
    def train(config, seed):
        return {"quality": -abs(config["x"] - config["peak"]) + config["bonus"][1] + seed / 1e6}
"""
ARMS = {"low": {}, "high": {"peak": 3, "bonus": {1: 10}}}
SEARCH = {"trials": 3, "confirm": 1, "space": {"x": [1, 2, 3]}}


@pytest.fixture
def write(lab):
    lab.files(toy_py=FUNCTION)
    recipe = {"x": 0, "peak": 1, "bonus": {1: 0}}
    return lambda **keys: lab.write(trainer="toy:train", recipe=recipe, arms=ARMS, search=SEARCH | keys)


def confirmed(lab):
    arms = [arm for arm in lab.stored().manifest.arms if arm.role == "confirmation"]
    return {arm.base: (arm.params["x"], round(lab.scores()[arm.name])) for arm in arms}


def test_points_vary_the_named_arms_recipe(lab, write):
    lab.run(write())
    assert confirmed(lab) == {"": (1, 0)}
    lab.run(write(base="high"))
    assert confirmed(lab) == {"high": (3, 10)}
    best = yaml.safe_load((lab.folder / "reports/study/best.yaml").read_text())
    assert best["recipe"] == {"x": 3, "peak": 3, "bonus": {1: 10}}


def test_an_unknown_base_is_refused(lab, write):
    assert "Did you mean 'high'" in lab.run(write(base="hihg"), code=2)


def test_several_searches_run_side_by_side_and_resume(lab, write, monkeypatch):
    class SecondSearch(OptunaSearch):
        def __init__(self, plan, storage):
            study = plan.study
            super().__init__(
                plan, storage, plan.search_from(study.arms["high"], study.file.search, study.space)
            )

    monkeypatch.setattr(strategies, "STRATEGIES", [*strategies.STRATEGIES, SecondSearch])
    lab.run(write(base="low"))
    assert confirmed(lab) == {"low": (1, 0), "high": (3, 10)}
    points = lab.optuna_trials()
    lab.run_job = lambda job: pytest.fail("a finished trial went to a worker")
    lab.run(write(base="low"))
    assert lab.optuna_trials() == points
