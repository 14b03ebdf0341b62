import shutil
from collections import Counter

import pytest

from analysis import report
from harness import disk
from harness.store import checkpoints
from harness.store.client import Connection
from harness.store.ledger import Ledger
from harness.store.logged import logged_studies
from tests.support import RECIPE

ARMS = {"cross": {}, "bi": {"tasks.qqp.encoding": "bi"}, "pcgrad": {"stages.joint.pcgrad": True}}
PRE, JOINT = 4, 6
"""Steps in the recipe's two stages."""


def test_each_arm_and_seed_runs_once_and_shared_epochs_are_trained_once(lab):
    output = lab.run(lab.write(arms=ARMS, seeds=2))
    assert output.startswith("Profile smoke")
    assert "synthetic" in output
    assert lab.steps == 2 * (PRE + 3 * JOINT)
    expected = Counter((arm, seed) for arm in ARMS for seed in (0, 1))
    assert Counter((run.data.params["arm"], int(run.data.params["seed"])) for run in lab.runs()) == expected
    assert (
        Counter(
            (trial.user_attrs["arm"], trial.user_attrs["seed"]) for trial in lab.optuna_trials()["study/arms"]
        )
        == expected
    )
    (parent,) = lab.runs("study")
    assert {run.data.tags["mlflow.parentRunId"] for run in lab.runs()} == {parent.info.run_id}
    assert "| cross" in parent.data.tags["mlflow.note.content"]


def test_a_run_holds_its_whole_curve_its_costs_and_its_provenance(lab):
    lab.run(lab.write(arms=ARMS))
    runs, client = {run.data.params["arm"]: run for run in lab.runs()}, Connection(lab.store).client
    first, branched = runs["cross"].data.metrics, runs["bi"].data.metrics
    assert first["time/paid_seconds"] == first["time/full_seconds"]
    assert 0 < branched["time/paid_seconds"] < branched["time/full_seconds"]
    run = runs["bi"]
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss/sst")) == list(
        range(1, 11)
    )
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "dev/sst/accuracy")) == [
        1,
        2,
        3,
    ]
    score = lab.results().query("arm == 'bi' and split == 'dev' and task == 'overall'").value.item()
    assert branched["final/dev/overall/score"] == pytest.approx(score)
    assert run.data.params["tasks.qqp.encoding"] == "bi"
    assert "data.sst.train" in run.data.params
    assert {"torch", "python", "hardware", "profile"} <= run.data.tags.keys()
    files = {path.name for path in lab.store.glob(f"artifacts/*/{run.info.run_id}/artifacts/*")}
    assert files == {"config.json", "output.log", "predictions.parquet", "result.json"}


def test_only_what_is_new_is_trained(lab):
    study = lab.write(arms=ARMS)
    lab.run(study)
    table = (lab.folder / "reports/study/table.md").read_bytes()
    lab.run(study)
    assert lab.steps == 0
    assert (lab.folder / "reports/study/table.md").read_bytes() == table
    lab.run(study, "--seeds", 2)
    assert lab.steps == PRE + 3 * JOINT
    lab.run(lab.write(seeds=2, arms=ARMS | {"longer": {"stages.joint.epochs": 3}}))
    assert lab.steps == 2 * JOINT // 2
    assert (len(lab.runs()), len(lab.runs("study")), len(lab.optuna_trials()["study/arms"])) == (8, 1, 8)
    lab.run(lab.write("other", arms={"renamed": ARMS["bi"], "smart": {"stages.joint.smart.weight": 1}}))
    assert lab.steps == JOINT
    assert [
        run.data.metrics["time/paid_seconds"] for run in lab.runs() if run.data.params["arm"] == "renamed"
    ] == [0]


def test_an_edited_recipe_gets_new_numbers_and_the_old_run_stays(lab):
    study = lab.write()
    lab.run(study)
    before = lab.results()
    lab.run(study, "--set", "optimizer.lr=3e-5")
    assert lab.steps == PRE + JOINT
    assert not before.equals(lab.results())
    assert ["--set" in run.manifest.command for run in logged_studies(lab.store)] == [True, False]


def test_retrain_trains_everything_once_more_and_leaves_no_duplicate(lab):
    study = lab.write(arms=ARMS)
    lab.run(study)
    before = lab.results()
    lab.run(study, "--retrain")
    assert lab.steps == PRE + 3 * JOINT
    assert before.equals(lab.results())
    assert len(lab.runs()) == 3


def test_arms_that_differ_only_in_how_they_are_judged_share_all_training(lab):
    lab.run(lab.write(arms={"best": {}, "last": {"select": "last"}, "fewer": {"tasks.sst.limit.dev": 4}}))
    assert lab.steps == PRE + JOINT


def test_studies_in_one_command_share_their_work(lab):
    lab.run(lab.write("a", arms={"x": {}}), lab.write("b", arms={"y": {}, "z": ARMS["bi"]}))
    assert lab.steps == PRE + 2 * JOINT
    assert len(lab.runs()) == 3


def test_a_dry_run_counts_what_the_real_one_then_does(lab):
    arms = ARMS | {"two things": {"pcgrad": True, "batch_size": 4}}
    lab.run(lab.write(arms={"cross": {}}))
    output = lab.run(lab.write(arms=arms, seeds=2), "--dry-run")
    assert len(lab.runs()) == 1
    assert 'tasks.qqp.encoding: "cross" → "bi"' in output
    assert "Time:" in output
    assert "Disk:" in output
    assert [line for line in output.splitlines() if "warning" in line] == [
        "warning: 'two things' changes 2 settings from 'cross', so a difference cannot be put down to any one of them."
    ]
    lab.run("study.yaml")
    assert (
        f"Left to train: {lab.steps} optimizer steps. Shared: {2 * PRE}. Cached: {3 * PRE + JOINT}." in output
    )


def test_a_moved_store_reports_without_checkpoints_and_resumes(lab, no_figures):
    lab.run(lab.write(arms=ARMS, seeds=2))
    moved = lab.store.rename(lab.folder / "a new 100% #1 place?")
    lab.run(lab.write(seeds=2, arms=ARMS | {"smart": {"stages.joint.smart.weight": 1}}), "--store", moved)
    assert lab.steps == 2 * JOINT
    for folder in ("checkpoints", "cache"):
        shutil.rmtree(moved / folder)
    lab.call(report.main, "--store", moved, "--out", "again")
    for name in ("table.md", "table.tex", "table.csv", "results.csv"):
        assert (lab.folder / "again/study" / name).read_bytes() == (
            lab.folder / "reports/study" / name
        ).read_bytes()


def kinds(lab):
    return Counter(kept.kind for kept in checkpoints.inventory(Ledger(lab.store)))


def test_only_stage_ends_and_models_are_kept(lab):
    lab.run(lab.write(recipe=RECIPE | {"select": "last", "stages.pre.epochs": 3, "stages.joint.epochs": 4}))
    assert kinds(lab) == {"branch": 3, "model": 1}
    assert "Freed" in lab.call(disk.main, "--free", "branches")
    assert kinds(lab) == {"model": 1}


def test_the_budget_takes_branch_points_first_and_costs_no_work(lab):
    study = lab.write(arms=ARMS, recipe=RECIPE | {"select": "last"})
    lab.run(study, "--disk-budget", 0.00025)
    assert lab.steps == PRE + 3 * JOINT
    assert kinds(lab) == {"model": 3}
    assert "Deleted the weights" in lab.run(study, "--seeds", 2, "--disk-budget", 0)
    assert lab.steps == PRE + 3 * JOINT
    assert not kinds(lab)
    lab.run(study, "--seeds", 2)
    assert lab.steps == 0
