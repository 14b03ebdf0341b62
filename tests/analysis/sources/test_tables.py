"""Tables whose rows are not simply finished runs: steps, copies, exports and other layouts."""

from pathlib import Path

import pandas as pd
import pytest

from analysis.sources.request import Request
from analysis.sources.run_scores import score_direction
from analysis.sources.run_table import RunTable


def written(text, name="runs.csv"):
    Path(name).write_text("\n".join(line.strip() for line in text.strip().splitlines()) + "\n")
    return name


def saved(frame):
    frame.to_csv("runs.csv", index=False)
    return "runs.csv"


def history(steps=8):
    """Two arms on two seeds. Each curve peaks at step 5, and from there falls by 0.01 a step."""
    rows = [
        (arm, seed, step, round(peak + seed / 50 - abs(step - 5) / 100, 4))
        for arm, peak in (("base", 0.7), ("wide", 0.8))
        for seed in (0, 1)
        for step in range(steps)
    ]
    return pd.DataFrame(rows, columns=["model", "seed", "epoch", "val_acc"])


LAST = {"base": (2, 0.69), "wide": (2, 0.79)}
ACC = "--arm model --metric val_acc"
HISTORIES = {
    "run by run": lambda frame: frame,
    "step by step": lambda frame: frame.sort_values("epoch", kind="stable"),
    "W&B's history": lambda frame: frame.rename(columns={"epoch": "_step"}),
    "a row for each metric": lambda frame: frame.melt(["model", "seed", "epoch"], var_name="metric"),
    "a row for each split": lambda frame: pd.concat(
        [frame.assign(split="val"), frame.assign(split="train", val_acc=0.991)]
    ).rename(columns={"val_acc": "acc"}),
}


@pytest.mark.parametrize("layout", HISTORIES.values(), ids=HISTORIES)
def test_steps_are_never_counted_as_runs(follow, layout):
    assert follow(saved(layout(history()))).scores == LAST


def test_the_best_point_scores_a_run_and_its_other_metrics(ask):
    answer = ask(
        saved(history().assign(test_acc=lambda frame: frame.epoch / 10)), f"{ACC} test_acc --result best"
    )
    assert answer.scores == {"base": (2, 0.71), "wide": (2, 0.81)}
    assert answer.rows["wide"]["main_test_acc"] == 0.5


def test_a_few_epochs_may_be_steps_or_runs(ask):
    source = saved(history(3).query("seed == 0").drop(columns="seed"))
    assert ask(source, ACC).readings == ["--step epoch", "--step none"]
    assert ask(source, f"{ACC} --step epoch").scores["base"] == (1, 0.67)
    assert ask(source, f"{ACC} --step none").scores["base"] == (3, 0.66)


def test_steps_that_start_anew_may_be_another_run_or_another_try(ask):
    source = saved(history().drop(columns="seed"))
    assert ask(source, ACC).readings == ["--repeated runs", "--repeated last"]
    assert ask(source, f"{ACC} --repeated runs").scores == LAST
    assert ask(source, f"{ACC} --repeated last").scores["base"] == (1, 0.7)


def test_a_curve_that_turns_blank_has_diverged(ask):
    frame = history()
    frame.loc[frame.index[-2:], "val_acc"] = None
    answer = ask(saved(frame), ACC)
    assert answer.scores["wide"] == (1, 0.78)
    assert answer.rows["wide"]["failed"] == 0.5


def test_each_line_of_a_chart_is_a_run_that_ends_where_its_line_does(follow):
    source = written("""
        Step,small - val/loss,small - val/loss__MIN,small - val/loss__MAX,a - b - val/loss
        0,3,3,3,4
        1,2,2,2,3.5
        2,1.5,1.5,1.5,""")
    assert follow(source).scores == {"small": (1, 1.5), "a - b": (1, 3.5)}


def test_a_charts_axis_need_not_come_first(follow):
    assert follow(written("a - loss,a - loss__MIN,Step,Remarks,\n3,3,0,ok,\n2,2,1,,")).scores == {"a": (1, 2)}


@pytest.mark.parametrize(
    ("steps", "flags", "problem"),
    [("1 2 3 4 5 6 best", "", "'best' is no step"), ("200 400 600 800 1.000", "--step step", "or thousands")],
)
def test_a_step_that_is_no_plain_number_is_named(ask, steps, flags, problem):
    frame = pd.DataFrame({"step": steps.split()}).assign(acc=lambda frame: frame.index / 8)
    assert problem in ask(saved(frame), f"--metric acc {flags}").text


def test_the_mappings_of_wandbs_api_are_columns_and_are_not_run(ask):
    summaries = [{"acc": 0.5}, {"acc": 0.7}, "{'acc': 0.9, 'x': open('touched', 'w'), 'loss': nan}"]
    frame = pd.DataFrame({"summary": summaries, "config": [{"model": name} for name in "aab"]})
    assert ask(saved(frame), "--arm model --metric acc").scores == {"a": (2, 0.6), "b": (1, 0.9)}
    assert not Path("touched").exists()


def test_a_grid_search_gives_the_means_that_scikit_learn_reports(follow):
    from sklearn.datasets import make_regression
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(Ridge(), {"alpha": [1, 1000]}, scoring="neg_mean_squared_error")
    results = pd.DataFrame(search.fit(*make_regression(60, 3, random_state=0)).cv_results_)
    answer = follow(saved(results))
    assert [row["main_test_score"] for row in answer.rows.values()] == pytest.approx(
        list(results.mean_test_score)
    )
    assert answer.rows["1000"]["n"] == 5
    assert answer.rows["1000"]["verdict"] == "worse"


def test_a_random_search_is_not_named_after_some_of_its_settings(follow):
    source = written("""
        param_depth,param_trees,params,split0_test_score,split1_test_score
        2,10,"{'depth': 2, 'trees': 10}",0.811,0.813
        3,70,"{'depth': 3, 'trees': 70}",0.911,0.915""")
    assert list(follow(source).rows) == ["{'depth': 2, 'trees': 10}", "{'depth': 3, 'trees': 70}"]


def test_optunas_frame_with_two_header_rows_is_minimised(follow):
    source = written("""
        number,value,params,params,state
        ,,kind,size,
        0,0.31,a,8,COMPLETE
        1,0.33,a,8,COMPLETE
        2,0.91,b,8,COMPLETE
        3,0.01,b,8,PRUNED""")
    answer = follow(source)
    assert answer.scores == {"a": (2, 0.32), "b": (1, 0.91)}
    assert "lower is better" in answer.text


MARKDOWN = """
    # Dev
    | Model | Accuracy |
    |:--|--:|
    | [base](http://example.org) | 71.5 ± 0.2 |
    | **ours** | **80.5** ± 0.3 |"""


def test_a_markdown_table_is_read_without_its_marks(follow):
    assert follow(written(MARKDOWN, "runs.md")).scores == {"base": (1, 71.5), "ours": (1, 80.5)}


def test_a_metrics_interval_is_no_part_of_its_value(follow):
    assert follow(written('model,AUC (95% CI)\na,"0.95 (0.92, 0.98)"\nb,0.91 (0.02)')).scores["a"] == (
        1,
        0.95,
    )


def test_the_suggested_score_is_the_whole_and_not_a_part(ask):
    source = written("model,reward/bonus,charts/episodic_return,ChangeF1\na,0.125,10.5,1\nb,0.375,12.5,1")
    assert "Likely metrics: charts/episodic_return, reward/bonus, ChangeF1" in ask(source).text


def test_several_markdown_tables_are_a_question(ask):
    source = written(MARKDOWN + "\n" + MARKDOWN.replace("Dev", "Test").replace("80.5", "79.5"), "runs.md")
    assert ask(source).readings == ["--where table=Dev", "--where table=Test"]
    assert ask(source, "--where table=Test --arm Model --metric Accuracy").scores["ours"] == (1, 79.5)


def test_a_column_for_each_arm(follow):
    source = written("seed,adam,sgd\n0,0.811,0.701\n1,0.813,0.703\n2,0.815,")
    assert follow(source).scores == {"adam": (3, 0.813), "sgd": (2, 0.702)}


def test_many_data_sets_are_not_repeats(ask):
    frame = pd.DataFrame({"Dataset": list("abcdefghijklmn"), "svm": 0.811, "tree": 0.703})
    assert "--across Dataset" in ask(saved(frame)).last_line


@pytest.mark.parametrize(
    "text",
    [
        "Metric,base,sample\nRMSE,0.512,0.304\nMAE,0.411,0.223",
        "Metric,base,sample\nRMSE,0.512,0.304\nMAE,0.411,0.223\nEncoder,MLP,CNN",
        "base,sample,Metric\n0.512,0.304,RMSE\n0.411,0.223,MAE",
        ",base,sample\nRMSE,0.512,0.304\nMAE,0.411,0.223",
        ",base,base,sample,sample\nStatistic,Mean,Std,Mean,Std\nRMSE,0.512,0.01,0.304,0.02\nMAE,0.411,0.01,0.223,0.02",
    ],
)
def test_a_row_for_each_metric_and_a_column_for_each_arm(ask, text):
    assert ask(written(text), "--metric RMSE").scores == {"base": (1, 0.512), "sample": (1, 0.304)}


def test_a_text_beside_the_metrics_tells_runs_apart_unless_it_goes_with_the_metric(ask):
    source = written("""
        Metric,data,unit,base,ours
        RMSE,small,m,0.512,0.304
        MAE,small,cm,0.411,0.223
        RMSE,large,m,0.912,0.704
        MAE,large,cm,0.811,0.623""")
    assert ask(source, "--metric RMSE --where data=large").scores == {"base": (1, 0.912), "ours": (1, 0.704)}


def test_losses_that_are_compared_stay_arms(follow):
    source = written("criterion,accuracy,f1\nmse,0.512,0.304\nnll,0.411,0.223")
    assert follow(source).scores == {"mse": (1, 0.512), "nll": (1, 0.411)}


def test_the_suggested_command_pools_no_settings(follow):
    levels = dict.fromkeys(("aug", "mix", "ema", "norm"), ("no", "yes")) | {"seed": (0, 1)}
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    answer = follow(saved(frame.assign(acc=frame.index / 40)))
    assert [row["n"] for row in answer.rows.values()] == [2] * 16


def test_fractions_that_form_a_grid_are_a_setting(follow):
    levels = {"model": ("a", "b"), "missing": (0.125, 0.375), "try": range(4)}
    frame = (
        pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False).drop(columns="try")
    )
    assert [row["n"] for row in follow(saved(frame.assign(mse=frame.index / 40))).rows.values()] == [4] * 4


def test_a_searchs_points_are_not_named_after_one_of_their_settings(ask):
    source = written("number,value,params_lr,params_depth\n0,0.51,0.013,3\n1,0.52,0.027,3\n2,0.61,0.071,5")
    assert "--arm number" in ask(source).last_line


def test_pasted_copies_count_once_and_ties_twice(ask):
    named = "run_id,model,acc\nk1,a,0.5\nk2,a,0.5\nk3,a,0.8\n"
    assert ask(written(named * 3), "--arm model --metric acc").scores == {"a": (3, 0.6)}
    assert ask(written("model,acc\na,0.5\na,0.5\na,0.8"), "--arm model --metric acc").scores == {
        "a": (3, 0.6)
    }


def test_the_later_run_of_a_seed_is_the_one_that_started_later(ask):
    source = written("Created,model,seed,acc\n2024-05-02T10:00:00Z,a,0,0.9\n2024-05-01T10:00:00Z,a,0,0.1")
    assert ask(source, "--arm model --metric acc --repeated last").scores == {"a": (1, 0.9)}


@pytest.mark.parametrize("state", ["TIMEOUT", "CANCELLED by 7", "TrialState.PRUNED", "crashed"])
def test_a_run_that_did_not_finish_is_its_arms_loss(ask, state):
    source = written(f"model,seed,status,acc\na,0,done,0.8\nb,0,done,0.9\nb,1,{state},0.1\nc,0,{state},0.1")
    assert ask(source, "--arm model --metric acc").scores == {"a": (1, 0.8), "b": (1, 0.9), "c": (0, None)}
    assert "b: 1 " in ask(source).text


def test_an_unknown_state_is_a_question(ask):
    source = written("model,status,acc\na,done,0.8\na,stopped,0.6")
    no, yes = ask(source, "--metric acc").readings
    assert ask(source, f"--metric acc {no}").scores == {"all runs": (1, 0.8)}
    assert ask(source, f"--metric acc {yes}").scores == {"all runs": (2, 0.7)}


def test_the_first_arm_with_a_score_is_the_baseline(ask):
    answer = ask(written("model,acc\na,\nb,0.5\nc,0.75"), "--arm model --metric acc")
    assert answer.rows["c"]["difference"] == 0.25


def test_a_second_metric_says_how_many_runs_have_it(ask):
    source = written("model,acc,f1\na,0.5,0.4\na,0.6,\na,0.7,")
    assert "f1 is from fewer runs than n: 1 of 3 for a" in ask(source, "--arm model --metric acc f1").text


def test_two_units_are_a_question(ask):
    source = written("model,val_acc\nours,0.851\ntheirs,80.1")
    assert ask(source, ACC).readings == ["--units mixed", "--units same"]
    assert ask(source, f"{ACC} --units mixed").scores["theirs"] == (1, 0.801)
    assert ask(source, f"{ACC} --units same").scores["theirs"] == (1, 80.1)


def test_a_list_of_sizes_stays_text(ask):
    assert list(ask(written('model,val_acc\n"64,32",0.8\n"256,128",0.9'), ACC).rows) == ["64,32", "256,128"]


@pytest.mark.parametrize(
    ("name", "direction", "is_assumed"),
    [
        ("neg_mean_squared_error", "maximize", False),
        ("valMSE", "minimize", False),
        ("energy_cost_mean", "minimize", False),
        ("mean_test_score", "maximize", False),
        ("f1_score", "maximize", False),
        ("energy_score", "maximize", True),
        ("accuracy_drop", "maximize", True),
        ("val_l2", "minimize", True),
    ],
)
def test_a_direction_is_known_or_said_to_be_assumed(name, direction, is_assumed):
    found, notes = score_direction(RunTable.of_frame(pd.DataFrame({name: [1]}), "runs"), name, Request())
    assert found == direction
    assert bool(notes) == is_assumed


def test_real_curves_end_where_they_were_published(real_data, follow):
    source = real_data.parent / "runs" / "nanogpt-curves.csv"
    assert follow(source).scores["20260430_muonh"] == (10, 3.27821)
