"""Studies with `tune`, run from the study file to the report."""

import json
import math
import shlex

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis import compare
from analysis.figures.canvas import Canvas
from analysis.figures.tuning import tuning_figures
from analysis.findings import Findings
from benchmarks.tuning.surfaces import Method, space_of
from benchmarks.tuning.tables import OURS, Searched, fixed_table
from harness import status
from harness.driver.strategies.narrowing import Narrowing
from harness.driver.worker import run_job
from harness.options import Budget

FUNCTION = """
import math, random

BEST = {"base": (0.80, 1e-3), "ours": (0.85, 3e-2), "twin": (0.80, 1e-2), "far": (0.85, 0.5)}

def train(config, seed):
    with open("calls", "a") as calls:
        calls.write(f"{config['model']} {config['data']} {config['lr']} {seed}\\n")
    if config["lr"] > config["limit"]:
        raise ValueError("diverged")
    top, lr = BEST[config["model"]]
    lr /= {"a": 1, "b": 4}[config["data"]]
    true = top - 0.05 * math.log10(config["lr"] / lr) ** 2
    noise = random.Random(f"{config['model']} {config['lr']} {seed}")
    return {"val_acc": true + noise.gauss(0, 0.001), "test_acc": true - 0.1 + noise.gauss(0, 0.001)}
"""
RECIPE = {"model": "base", "data": "a", "lr": 1e-3, "limit": 10.0}
LR = {"low": 1e-4, "high": 0.1, "log": True}
ARMS = {"base": {}, "ours": {"model": "ours"}}


@pytest.fixture(autouse=True)
def function(lab, no_figures):
    lab.files(toy_py=FUNCTION)
    (lab.folder / "calls").touch()


def write(lab, name="study", arms=ARMS, recipe=RECIPE, tune=None, **keys):
    tune = {"trials": 12, "space": {"lr": LR}} | (tune or {})
    lab.write(name, recipe, **{"trainer": "toy:train", "seeds": 3, "arms": arms, "tune": tune, **keys})


def take_calls(lab):
    calls = (lab.folder / "calls").read_text().splitlines()
    (lab.folder / "calls").write_text("")
    return calls


def report(lab, name, study="study"):
    path = lab.folder / "reports" / study / name
    return pd.read_csv(path) if path.suffix == ".csv" else path.read_text()


def test_tuning_reverses_a_verdict_that_the_baselines_settings_gave(lab):
    lab.write("untuned", RECIPE, trainer="toy:train", seeds=3, arms=ARMS)
    output = lab.run("untuned.yaml")
    assert lab.table("untuned").verdict.tolist() == ["baseline", "worse"]
    assert "not tuned: they share lr 0.001" in output
    take_calls(lab)

    write(lab, report_on="test")
    lab.run("study.yaml")
    table, tuning, points = lab.table(), report(lab, "table-tuning.csv"), report(lab, "tuning.csv")
    assert table.verdict.tolist() == ["baseline", "better"]
    assert table.main_acc.tolist() == pytest.approx([0.70, 0.75], abs=0.004)
    assert list(tuning.columns[:5]) == ["arm", "trials", "failed", "lr", "at_edge"]
    assert tuning.trials.tolist() == [12, 12]
    best_on_dev = points.loc[points.groupby("arm").objective.idxmax()]
    assert tuning.lr.tolist() == best_on_dev.lr.tolist() == points[points.chosen].lr.tolist()
    assert "(12 points), over lr from 0.0001 to 0.1 on a log scale" in report(lab, "tuning.tex")
    assert analysis.load_study("study").tuning.lr.tolist() == tuning.lr.tolist()

    calls = [call.split() for call in take_calls(lab)]
    assert [call[2:] for call in calls if call[0] == "ours" and call[3] != "1000"] == [
        [str(tuning.lr[1]), seed] for seed in "012"
    ]
    assert len(calls) == 2 * (12 + 3)
    assert len(lab.runs()) == len(calls) + 2 * 3  # With the runs of the untuned study.
    searches = {name: trials for name, trials in lab.optuna_trials().items() if "/tune-" in name}
    assert [[trial.params["lr"] for trial in trials] for trials in searches.values()] == [
        points[points.arm == arm].lr.tolist() for arm in ARMS
    ]
    assert lab.logged().manifest.arms == lab.stored().manifest.arms

    best = json.loads(lab.call(status.main, "study", "--json"))[0]["best"]
    assert [arm["arm"] for arm in best] == ["ours", "base"]

    assert "exact" in lab.run("study.yaml", "--verify")
    assert {call.split()[2] for call in take_calls(lab)} == set(map(str, tuning.lr))
    lab.call(compare.main, "study:base", "study:ours")
    assert lab.table("comparison").difference_low[1] == pytest.approx(
        report(lab, "table-dev.csv").difference_low[1]
    )


def test_the_points_and_the_table_do_not_depend_on_workers_or_interruptions(lab):
    arms = {"base": {}, "twin": {"model": "twin"}}
    write(lab, arms=arms, recipe=RECIPE | {"limit": 0.05}, tune={"trials": 6, "max_trials": 12}, max_seeds=5)
    lab.run("study.yaml", "--workers", 1, "--store", lab.new_store(lab.folder / "calm"), code=1)
    expected = [report(lab, name) for name in ("table.csv", "table-tuning.csv", "tuning.csv", "results.csv")]
    calls = take_calls(lab)
    assert expected[1].trials.tolist() == [12, 12]
    assert expected[1].failed.min() > 0

    jobs = []

    def interrupted(job):
        jobs.append(job)
        if len(jobs) in (5, 22):
            raise KeyboardInterrupt
        return run_job(job)

    lab.run_job = interrupted
    lab.monkeypatch.setattr("harness.driver.scheduler.Scheduler._wind_down", lambda self: None)
    lab.run("study.yaml", "--workers", 3, code=130)
    lab.run("study.yaml", "--workers", 7, code=130)
    lab.run("study.yaml", "--workers", 2, code=1)
    for name, frame in zip(
        ("table.csv", "table-tuning.csv", "tuning.csv", "results.csv"), expected, strict=True
    ):
        pd.testing.assert_frame_equal(report(lab, name), frame)
    assert sorted(take_calls(lab)) == sorted(calls)

    lab.run("study.yaml", code=1)
    assert take_calls(lab) == []
    assert len(list((lab.store / "records").glob("*/*/study.json"))) == 1


def test_an_open_row_names_its_noise_and_the_suggested_points_decide_it(lab):
    write(lab, tune={"trials": 4}, seeds=5)
    lines = lab.run("study.yaml").splitlines()
    assert lab.table().open_by[1] == "search"
    assert any("uncertainty for ours is the search's luck" in line for line in lines)
    for _ in range(2):
        command = next(line for line in lines if "tune.max_trials" in line)
        lines = lab.run(*shlex.split(command)[3:]).splitlines()
        if lab.table().verdict[1] == "better":
            break
    assert lab.table().verdict[1] == "better"
    assert report(lab, "table-tuning.csv").trials.nunique() == 1


def test_a_decided_table_gets_no_more_points_and_no_more_seeds(lab):
    write(lab, tune={"max_trials": 48}, seeds=5, max_seeds=20)
    assert "at least 34 trials, and at most 216" in lab.run("study.yaml", "--dry-run")
    lab.run("study.yaml")
    assert lab.table().verdict[1] == "better"
    assert len(take_calls(lab)) == 34


def test_a_widened_range_keeps_its_points_and_gets_no_verdict_until_it_is_tried(lab):
    arms = {"base": {}, "far": {"model": "far"}}
    write(lab, arms=arms)
    assert "try lr: {low: 0.0001, high: 3.2, log: true} with trials: 18" in lab.run("study.yaml")
    assert report(lab, "table-tuning.csv").at_edge.fillna("").tolist() == ["", "lr"]
    before = report(lab, "tuning.csv").query("arm == 'far'").lr.tolist()
    take_calls(lab)

    arms["far"] = {"model": "far", "tune": {"lr": LR | {"high": 3.2}}}
    write(lab, arms=arms)
    assert "leave too few to try the new one" in lab.run("study.yaml")
    assert lab.table().verdict[1] == "no verdict"
    assert take_calls(lab) == []

    lab.run("study.yaml", "--set", "tune.trials=18")
    far = report(lab, "tuning.csv").query("arm == 'far'")
    assert far.lr.tolist()[:12] == before
    assert far.query("drawn == 'new range'").lr.max() > 0.1
    assert sum(call.endswith(" 1000") for call in take_calls(lab)) == 2 * 6
    assert "An earlier space gave 12 points of far" in report(lab, "tuning.tex")


def test_each_data_set_is_tuned_apart(lab):
    write(lab, grid={"data": ["a", "b"]}, across="data")
    lab.run("study.yaml")
    chosen = report(lab, "table-tuning.csv").set_index("arm").lr
    for method in ARMS:
        assert 2 < chosen[f"{method}, data=a"] / chosen[f"{method}, data=b"] < 8
    assert report(lab, "table-across.csv").verdict.tolist() == ["baseline", "better"]


def test_a_space_in_which_most_points_fail_is_named_and_a_mended_function_is_tuned_anew(lab):
    write(lab, recipe=RECIPE | {"limit": 5e-4}, tune={"trials": 8})
    assert "Most points failed for base and ours (6 of 8)" in lab.run("study.yaml", code=1)
    assert lab.table().verdict[1] == "no verdict"
    lab.files(toy_py=FUNCTION.replace('config["limit"]', "10"))
    lab.run("study.yaml")
    assert report(lab, "table-tuning.csv").failed.tolist() == [0, 0]


def test_points_that_all_failed_are_tried_again(lab):
    lab.files(toy_py=FUNCTION.replace('config["limit"]', '(config["model"] == "base")'))
    write(lab, tune={"trials": 4})
    lab.run("study.yaml", code=1)
    assert lab.table().n.tolist() == [3, 0]
    assert not lab.table().complete.any()
    take_calls(lab)
    lab.run("study.yaml", code=1)
    assert [call.split()[0] for call in take_calls(lab)] == ["ours"] * 4


def test_a_budget_ends_with_a_provisional_table_and_changes_no_point(lab):
    write(lab)
    lab.run("study.yaml", "--store", lab.new_store(lab.folder / "whole"))
    expected = report(lab, "tuning.csv")
    take_calls(lab)

    def left(budget):
        return budget.seconds - 100 * len((lab.folder / "calls").read_text().splitlines())

    with lab.monkeypatch.context() as patch:
        patch.setattr(Budget, "left", property(left))
        patch.setattr("harness.driver.runs.StudyRuns.expected_seconds", lambda *_: 99.0)
        output = lab.run("study.yaml", "--budget", "2000s", "--workers", 1)
    table, tuning = lab.table(), report(lab, "table-tuning.csv")
    assert table.n.tolist() == [3, 3]
    assert table.provisional[1]
    assert not table.complete.any()
    assert tuning.trials[0] == tuning.trials[1] < 12
    assert "The tuning of base and ours is unfinished" in output
    lab.run("study.yaml")
    pd.testing.assert_frame_equal(report(lab, "tuning.csv"), expected)


def test_the_check_runs_a_point_that_the_study_then_uses(lab):
    write(lab, tune={"trials": 3})
    lab.run("study.yaml", "--check")
    (checked,) = take_calls(lab)
    lab.run("study.yaml")
    assert checked not in take_calls(lab)
    assert float(checked.split()[2]) == report(lab, "tuning.csv").lr[0]


def test_the_points_of_all_arms_share_a_step_that_they_do_not_vary(lab):
    lab.files(
        prepare_py="""
        import sys
        open("calls", "a").write(f"prepare {sys.argv[2]}\\n")
        open(sys.argv[1] + "/size", "w").write(sys.argv[2])
        """,
        fit_py="""
        import random, sys
        size, model, lr = float(open(sys.argv[1] + "/size").read()), sys.argv[2], float(sys.argv[3])
        print(f"val_acc={size / 10 - (lr - 0.3) ** 2 + random.Random(str(sys.argv[2:])).gauss(0, 0.001):.4f}")
        """,
    )
    lab.write(
        recipe={"model": "base", "size": 1, "lr": 0.1},
        steps={"prepare": "python prepare.py {dir} {size}"},
        command="python fit.py {prepare.dir} {model} {lr} {seed}",
        arms=ARMS,
        seeds=2,
        tune={"trials": 4, "space": {"size": [4, 8], "lr": [0.1, 0.3]}},
    )
    lab.run("study.yaml")
    assert sorted(take_calls(lab)) == ["prepare 4", "prepare 8"]
    assert report(lab, "table-tuning.csv")[["size", "lr"]].values.tolist() == [[8, 0.3]] * 2


def test_the_built_in_trainers_points_share_their_first_stage(lab):
    tune = {"trials": 3, "space": {"stages.joint.optimizer.lr": LR}}
    lab.write(seeds=1)
    lab.run("study.yaml")
    epochs = lab.stored().trials[0].result.epochs
    first_stage, whole = epochs[0].steps, sum(epoch.steps for epoch in epochs)
    lab.write(seeds=1, tune=tune)
    lab.run("study.yaml")
    assert lab.steps == first_stage + (3 + 1) * (whole - first_stage)
    chosen = report(lab, "table-tuning.csv")["stages.joint.optimizer.lr"].item()
    assert lab.stored().manifest.arms[0].recipe["stages"]["joint"]["optimizer"]["lr"] == chosen


def test_arms_beside_a_search_say_that_they_are_untuned_and_compare_takes_the_winner(lab):
    search = {"trials": 2, "confirm": 1, "base": "ours", "space": {"lr": [1e-3, 3e-2]}}
    lab.write(recipe=RECIPE, trainer="toy:train", seeds=3, arms=ARMS, search=search)
    lab.run("study.yaml")
    assert "use 'tune' in the place of 'search'" in report(lab, "table.md")
    assert "does not count the search's luck" in lab.call(compare.main, "study:base", "study:best")
    assert lab.table("comparison").difference[1] == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"grid": {"lr": [0.1, 0.2]}}, [], "'lr' is both tuned and compared"),
        ({"arms": {"base": {}, "ours": {"lr": 0.2}}}, [], "the arm 'ours' sets 'lr'"),
        ({"tune": {"space": {"lrr": LR}}}, [], "'lrr' is not in the recipe. Did you mean 'lr'?"),
        ({"arms": {"base": {"tune": {"limt": [1, 2]}}}}, [], "'limt' is not in the recipe"),
        ({"tune": {"space": {}}}, [], "no arm has a setting to tune"),
        ({"tune": {"max_trials": 11}}, [], "max_trials is 11, under the 12 trials"),
        ({"arms": {"base": {"tune": {"trials": 30}}}}, [], "all arms get the same number of points"),
        ({"arms": {"base": {"tune": {"limit": None}}}}, [], "there is nothing to remove"),
        ({"search": {"trials": 2, "space": {"limit": [1, 2]}}}, [], "either 'tune'"),
        ({}, ["--set", "lr=0.3"], "'lr' is tuned"),
    ],
)
def test_a_study_that_cannot_be_tuned_fairly_is_refused_before_training(lab, keys, flags, message):
    write(lab, **keys)
    assert message in lab.run("study.yaml", *flags, code=2)
    assert take_calls(lab) == []


def test_a_component_that_is_left_out_is_not_tuned_and_a_small_space_is_tried_whole(lab):
    space = {"lr": [1e-3, 1e-2], "noise.scale": [1, 2]}
    recipe = RECIPE | {"noise": {"scale": 1}}
    lab.write(recipe=recipe, trainer="toy:train", seeds=2, leave_one_out=["noise"], tune={"space": space})
    assert "tries 2 to 4 point(s), and runs the best on 2 fresh seed(s): 10 trials" in lab.run(
        "study.yaml", "--dry-run"
    )
    lab.run("study.yaml")
    assert report(lab, "table-tuning.csv").trials.tolist() == [4, 2]
    assert "by trying every point" in report(lab, "tuning.tex")
    assert len(take_calls(lab)) == 10


def test_the_simulation_gives_a_real_studys_points_and_interval(lab):
    space = {f"x{place}": {"low": 0.0, "high": 1.0} for place in range(3)}
    lab.files(
        toy_py="""
        import random

        def train(config, seed):
            loss = sum((config[f"x{place}"] - config["best"]) ** 2 for place in range(3))
            return {"val_acc": 0.8 - loss / 5 + random.Random(f"{config} {seed}").gauss(0, 0.003)}
        """
    )
    recipe = dict.fromkeys(space, 0.5) | {"best": 0.3}
    write(lab, recipe=recipe, arms={"a": {}, "b": {"best": 0.6}}, tune={"trials": 14, "space": space})
    lab.run("study.yaml")

    searched, fresh = [], []
    for arm, points in report(lab, "tuning.csv").groupby("arm"):
        narrowing, tried = Narrowing(space_of("bowl", 3)), []
        for score in points.objective:
            tried.append(narrowing.next_point(tried))
            tried[-1].score = score
        assert [point.draw for point in tried] == points[list(space)].to_dict("records")
        searched.append(
            Searched(Method(None, np.zeros(3)), np.zeros(14), points.objective.to_numpy(), math.inf)
        )
        fresh.append(
            [trial.result.metrics["dev/main/val_acc"] for trial in lab.stored().trials if trial.arm == arm]
        )
    (decision,) = fixed_table(searched, OURS, 14, np.array(fresh), gain=0)
    row = lab.table().iloc[1]
    assert row.difference == pytest.approx(decision.estimate.difference)
    assert row.difference_high - row.difference == pytest.approx(decision.estimate.radius())


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_the_figures_show_the_best_score_so_far_and_every_point(lab, direction):
    write(lab, recipe=RECIPE | {"limit": 0.05}, tune={"trials": 8}, objective="val_acc", direction=direction)
    lab.run("study.yaml", code=1)
    canvases = []
    lab.monkeypatch.setattr(Canvas, "finish", lambda canvas, *_: canvases.append(canvas))
    list(tuning_figures(Findings(lab.stored())))
    (budget,), (settings,) = (canvas.panels for canvas in canvases)
    points = report(lab, "tuning.csv")
    scores = points.query("arm == 'base'").objective
    best_so_far = (scores.cummax() if direction == "maximize" else scores.cummin()).ffill()
    assert budget.lines[0].get_ydata() == pytest.approx(best_so_far.tolist())
    assert budget.get_ylim()[0] < best_so_far.iloc[-1] < budget.get_ylim()[1]
    marked = [x for line in settings.lines if line.get_marker() != "*" for x in line.get_xdata()]
    assert sorted(marked) == sorted(points.lr)


def test_a_tuned_setting_that_the_script_passes_over_is_named(lab):
    lab.files(
        fit_py="""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--seed", type=int)
        print(f"val_acc={0.5 + parser.parse_known_args()[0].seed / 1e4}")
        """
    )
    tune = {"trials": 3, "space": {"lr": LR}}
    lab.write(recipe={"lr": 0.1}, command="python fit.py {args} --seed {seed}", seeds=1, tune=tune)
    lab.run("study.yaml")
    assert "parser passed over lr" in report(lab, "table.md")
    assert "have the same score, so the tuning chose nothing" in report(lab, "table-tuning.md")


def test_a_function_that_always_fails_ends_the_study_after_one_round(lab):
    write(lab, recipe=RECIPE | {"limit": 0}, tune={"trials": 40})
    assert "all failed in the same way" in lab.run("study.yaml", "--workers", 1, code=1)
    assert len(take_calls(lab)) <= 2 * 8


OTHER_KINDS = """
import math, random

def merit(config):
    return {"base": 0.5, "ours": 0.9}[config["model"]] - 0.05 * math.log10(config["lr"] / 3e-3) ** 2

def by_fold(config, seed, report):
    return {"val_acc": merit(config) + report.fold / 100 + random.Random(f"{config} {report.fold}").gauss(0, 0.001)}

def by_example(config, seed):
    return {"examples": [{"id": row, "score": float(row / 200 < merit(config))} for row in range(200)]}

def by_curve(config, seed, report):
    speed = merit(config) + random.Random(f"{config} {seed}").gauss(0, 0.01)
    for epoch in range(1, 45):
        report(epoch=epoch, val_acc=speed * epoch / 50)
    return {"val_acc": speed * epoch / 50}
"""


@pytest.mark.parametrize(
    "keys",
    [
        {"trainer": "toy:by_fold", "folds": 3, "seeds": 1},
        {"trainer": "toy:by_example", "deterministic": True, "seeds": 1},
        {"trainer": "toy:by_curve", "result": {"reach": 0.4}, "aggregate": "median", "seeds": 5},
    ],
    ids=["folds", "examples", "target"],
)
def test_other_kinds_of_study_count_the_luck(lab, keys):
    lab.files(toy_py=OTHER_KINDS)
    write(lab, tune={"trials": 6}, **keys)
    output = lab.run("study.yaml")
    assert ("very scores" in output) == ("deterministic" in keys)
    (comparison,) = Findings(lab.stored()).comparisons["dev"].values()
    assert comparison.verdict == "better"
    assert sum(noise.variance for noise in comparison.main.test.other_noise if noise.name == "search") > 0
    assert report(lab, "tuning.csv").query("state == 'failed'").reason.notna().all()


def test_many_arms_whose_first_point_fails_do_not_end_the_study(lab):
    lab.files(
        toy_py=FUNCTION.replace(
            'config["lr"] > config["limit"]', 'open("calls").read().split()[2] == str(config["lr"])'
        )
    )
    write(lab, arms={f"limit {limit}": {"limit": limit} for limit in range(8)}, tune={"trials": 2}, seeds=1)
    lab.run("study.yaml", "--workers", 1, code=1)
    assert lab.table().n.tolist() == [1] * 8


def test_retrain_tries_the_failed_points_of_equal_arms_again(lab):
    lab.files(toy_py=FUNCTION.replace('config["limit"]', 'float(open(".outside/limit").read())'))
    (lab.folder / ".outside").mkdir()  # A hidden folder's files are no inputs.
    (lab.folder / ".outside/limit").write_text("0.01")
    write(lab, arms={"base": {}, "same": {}}, tune={"trials": 8})
    lab.run("study.yaml", code=1)
    (lab.folder / ".outside/limit").write_text("1")
    lab.run("study.yaml", "--retrain")
    assert report(lab, "table-tuning.csv").failed.tolist() == [0, 0]
