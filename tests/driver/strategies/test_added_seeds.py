import shlex

import pytest

FUNCTION = """
import random

def train(config, seed):
    with open("calls", "a") as calls:
        calls.write(f"{config['gain']} {seed}\\n")
    return {"quality": 0.5 + config["gain"] + random.Random(f"{config['gain']} {seed}").gauss(0, 0.005)}
"""
ARMS = {"base": {}, "large": {"gain": -0.2}, "small": {"gain": 0.009}, "none": {"gain": 1e-9}}


@pytest.fixture(autouse=True)
def study(lab):
    lab.files(toy_py=FUNCTION)
    lab.write(trainer="toy:train", recipe={"gain": 0.0}, arms=ARMS, baseline="base", seeds=3)


def calls(lab):
    return (lab.folder / "calls").read_text().splitlines()


def test_seeds_go_to_open_comparisons_and_raising_the_limit_goes_on(lab):
    lab.new_store(lab.folder / "whole")
    lab.run("study.yaml", "--margin", 0.01, "--max-seeds", 40, "--store", "whole", "--workers", 1)
    whole, trained = lab.table(), calls(lab)
    table = whole.set_index("arm")
    assert table.verdict.drop("base").to_dict() == {"large": "worse", "small": "better", "none": "equivalent"}
    assert table.n.large == 3 < table.n.small
    assert table.n.base == table.n.max() < 40
    assert len(set(trained)) == len(trained) == table.n.sum()
    assert table.difference_high.large < 0 < table.difference_low.small
    assert -0.01 < table.difference_low.none < table.difference_high.none < 0.01

    (lab.folder / "calls").unlink()
    output = lab.run("study.yaml", "--margin", 0.01, "--max-seeds", 6, "--workers", 5)
    assert "at 5 seeds. The next would be at 7" in output
    assert lab.table().n.max() == 5
    lab.run("study.yaml", "--margin", 0.01, "--max-seeds", 40, "--workers", 3)
    assert lab.table().equals(whole)
    assert sorted(calls(lab)) == sorted(trained)

    lab.run("study.yaml", "--margin", 0.01, "--max-seeds", 6)
    assert lab.table().n.max() == 5


def test_the_command_under_an_open_row_decides_it(lab):
    def verdict():
        return lab.table().set_index("arm").verdict.small

    lines = lab.run("study.yaml").splitlines()
    assert verdict() == "not distinguishable"
    after = next(n for n, line in enumerate(lines) if "To decide" in line and "small" in line)
    lab.run(*shlex.split(lines[after + 1])[3:])
    assert verdict() == "better"


def test_a_dry_run_gives_the_least_and_the_most(lab):
    output = lab.run("study.yaml", "--max-seeds", 20, "--dry-run")
    assert "at least 12 trials, and at most 80" in output


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--margin 0", "margin"),
        ("--margin -0.01", "margin"),
        ("--margin nan", "margin"),
        ("--max-seeds 2", "under the 3 seeds"),
        ("--max-seeds 0", "max_seeds"),
        ("--budget soon", "--budget soon"),
        ("--budget 0", "--budget 0"),
    ],
)
def test_bad_rules_are_refused_before_any_training(lab, flags, cause):
    assert cause in lab.run("study.yaml", *flags.split(), code=2)
    assert not (lab.folder / "calls").exists()


def test_a_margin_in_percentage_points_gets_a_warning(lab):
    assert "write 0.01" in lab.run("study.yaml", "--margin", 1)
    assert "percentage points" not in lab.run("study.yaml", "--margin", 0.01)


def test_a_recipe_keeps_a_margin_of_its_own(lab):
    lab.write(
        trainer="toy:train",
        recipe={"gain": 0.0, "margin": 1},
        arms={"base": {}, "wide": {"margin": 0.5}},
        seeds=1,
    )
    lab.run("study.yaml", "--set", "margin=0.2", "--margin", 0.01)
    manifest = lab.stored().manifest
    assert manifest.margin == 0.01
    assert [arm.recipe["margin"] for arm in manifest.arms] == [0.2, 0.5]
