import csv
from collections import Counter

import pytest
import yaml

from analysis.findings import Findings
from benchmarks.results.bert_base import Scored
from harness.files import PACKAGED
from harness.records import Repeat
from harness.spec.profiles import load_profile
from harness.spec.study import find_studies, load_study_file
from harness.trainers.bert.scaling import Scaler
from tests.support import ROOT, plan_study

ABLATIONS = find_studies(["ablations"])
each_study = pytest.mark.parametrize("path", ABLATIONS, ids=lambda path: path.stem)


def test_every_published_row_maps_to_exactly_one_arm():
    with (PACKAGED / "published.csv").open() as file:
        rows = [(row["paper"], int(row["table"]), row["row"]) for row in csv.DictReader(file)]
    arms = Counter(
        (study.file.paper.name, study.file.paper.table, arm.keys.published)
        for study in map(load_study_file, ABLATIONS)
        for arm in study.arms.values()
        if arm.keys.published
    )
    assert (len(ABLATIONS), len(rows)) == (11, 53)
    assert arms == dict.fromkeys(rows, 1)


@each_study
@pytest.mark.parametrize("profile", ["smoke", "demo", "quick", "full"])
def test_arms_that_differ_as_written_differ_under_every_profile(path, profile):
    recipes = [arm.recipe for arm in load_study_file(path).arms.values() if arm.recipe]
    scaler = Scaler(load_profile(profile), recipes)
    assert len({scaler.scale(recipe).model_dump_json() for recipe in recipes}) == len(recipes)


@each_study
@pytest.mark.parametrize("profile", ["smoke", "demo", "quick"])
def test_arms_that_differ_as_written_train_different_weights(path, profile, request, tmp_path_factory):
    data = request.getfixturevalue("real_data") if profile == "quick" else None
    plan = plan_study(
        tmp_path_factory.getbasetemp() / "plans", load_study_file(path, {"seeds": 1}), profile, data=data
    )
    keys = [arm.first_trial.weight_keys[-1] for arm in plan.arms if arm.trials]
    assert len(set(keys)) == len(keys)
    rows = {name: task.info.rows["train"] for name, task in plan.samples[0].tasks.items()}
    assert rows["qqp"] >= 2 * max(rows["sst"], rows["sts"])


@pytest.fixture
def small(lab):
    """Flags for a quarter of the smoke profile's training."""
    profile = yaml.safe_load((PACKAGED / "profiles/smoke.yaml").read_text())
    profile["steps"] /= 4
    for rows in profile["rows"].values():
        rows |= {split: min(count, max(8, count // 4)) for split, count in rows.items()}
    (lab.folder / "small.yaml").write_text(yaml.safe_dump(profile))
    return ["--profile", "small.yaml", "--seeds", 1, "--set", "max_length=16"]


@each_study
def test_every_arm_trains_and_is_scored(path, lab, small):
    lab.run(path, *small)
    totals = lab.results(path.stem).query("split == 'dev' and task == 'overall'")
    assert totals.arm.tolist() == list(load_study_file(path).arms)
    assert totals.value.between(0, 1).all()


def test_the_results_pages_own_studies_run_under_smoke(lab):
    lab.run(ROOT / "benchmarks/results", "--profile", "smoke", "--seeds", 1, "--set", "max_length=16")
    keys = [arm.trials[Repeat(0)] for arm in lab.stored("shortening").manifest.arms]
    assert len(set(keys)) == len(keys) > 1
    scored = Scored.of(Findings(lab.stored("bert-base")))
    for column, (value, low, high) in scored.values.items():
        assert low <= value <= high
        assert value == pytest.approx(lab.table("bert-base")[column].item(), abs=1e-6)


def test_the_search_and_the_best_recipe_run(lab, small):
    assert "Best recipe" in lab.run("search", *small, "--set", "search.trials=3", "--set", "search.confirm=1")
    lab.run("recipes/best.yaml", *small)
    assert lab.stored("best").trials[0].result.epochs[-1].stage == "annealed"
