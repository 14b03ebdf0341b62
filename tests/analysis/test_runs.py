"""`analysis.runs` and `from_runs`, on tables of runs."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import analysis
from analysis import contents, runs
from harness.errors import InputError
from harness.streams import stream

FLAGS = ["--arm", "model", "--metric", "acc"]


@pytest.fixture
def frame():
    values = stream("runs").normal([0.8] * 4 + [0.85] * 4, 0.01).round(4)
    return pd.DataFrame({"model": ["plain"] * 4 + ["é_50%"] * 4, "seed": [1, 2, 3, 4] * 2, "acc": values})


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setattr(
        contents,
        "build_contents",
        lambda study, _, *rest, build=contents.build_contents: build(study, False, *rest),
    )

    def run(*arguments, code=0):
        returned = runs.main(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert returned == code, output
        return output

    return run


def table(stem, name="table"):
    return pd.read_csv(f"reports/{stem}/{name}.csv").drop(columns="data_source")


def test_json_gives_the_table_or_the_likely_columns(command, frame, capsys):
    frame.to_csv("mine.csv", index=False)
    answers = []
    for flags in ([], FLAGS):
        assert runs.main(["mine.csv", *flags, "--json"]) == 0
        answers += json.loads(capsys.readouterr().out)
    assert {"name": "acc", "role": "metric"} in answers[0]["candidates"]
    pd.testing.assert_frame_equal(
        pd.DataFrame(answers[1]["table"]).isna(), pd.read_csv("reports/mine/table.csv").isna()
    )
    assert answers[1]["table"][1]["difference"] == table("mine").difference[1]


def test_a_source_alone_gives_a_command_that_runs(command, frame):
    frame.to_csv("mine.csv", index=False)
    suggested = shlex.split(command("mine.csv").splitlines()[-1])[3:]
    assert "higher is better" in command(*suggested)
    row, expected = table("mine").iloc[1], stats.ttest_rel(frame.acc[4:], frame.acc[:4])
    assert (row.difference_low, row.difference_high) == pytest.approx(expected.confidence_interval())
    assert row.verdict == "better"
    command(*suggested, "--direction", "minimize")
    assert table("mine").verdict[1] == "worse"


SAVED = {
    "semicolons and decimal commas": lambda frame: frame.to_csv(
        "other.csv", sep=";", decimal=",", index=False
    ),
    "tabs in UTF-16": lambda frame: frame.to_csv("other.csv", sep="\t", encoding="utf-16"),
    "percentages": lambda frame: frame.assign(acc=frame.acc.map("{:.2%}".format)).to_csv(
        "other.csv", index=False
    ),
    "a title": lambda frame: Path("other.csv").write_text("Results of March\n\n" + frame.to_csv(index=False)),
    "Excel": lambda frame: frame.to_excel("other.xlsx", index=False),
    "JSON lines": lambda frame: frame.to_json("other.jsonl", orient="records", lines=True),
    "long": lambda frame: frame.melt(["model", "seed"], var_name="metric").to_csv("other.csv", index=False),
    "a column for each seed": lambda frame: (
        frame.pivot(index="model", columns="seed", values="acc")
        .add_prefix("seed ")
        .assign(metric="acc")
        .to_csv("other.csv")
    ),
    "summary rows": lambda frame: Path("other.csv").write_text(
        frame.to_csv(index=False) + "Mean,,0.82\nplain,std,0.1\n,,\n"
    ),
    "a row of totals": lambda frame: Path("other.csv").write_text(
        frame.to_csv(index=False) + "Total,20,6.6\n"
    ),
    "Optuna's export": lambda frame: (
        frame.set_axis(["params_model", "params_seed", "values_acc"], axis=1)
        .assign(state="COMPLETE")
        .to_csv("other.csv")
    ),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_saved_another_way_gives_the_same_table(command, frame, save):
    frame.to_csv("clean.csv", index=False)
    save(frame)
    for path in Path().glob("*.*"):
        command(path, *FLAGS)
    pd.testing.assert_frame_equal(table("other"), table("clean"))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({}, ["--arm", "modle", "--metric", "acc"], "no such column. Did you mean 'model'"),
        ({"seed": [1, 2, 2, 4] * 2}, FLAGS, "line 4: 'plain' has the seed 2 twice"),
        ({"seed": [1, 1, 2, 2] * 2, "lr": [1, 2] * 4}, [*FLAGS, "--seed", "seed"], "differ in lr"),
        ({"acc": [0.8] * 7 + ["good"]}, FLAGS, "line 9: the acc 'good' is not a number"),
        ({"acc": ["80%"] * 7 + [0.8]}, FLAGS, "has no % sign"),
        ({"acc": ["1,234"] * 8}, FLAGS, "decimal comma or a thousands mark"),
        ({}, [*FLAGS, "--where", "model=big"], "no run has model = big"),
        ({}, [*FLAGS, "--baseline", "big"], "no arm has that name"),
        ({}, [*FLAGS, "--margin", "0"], "above 0"),
        ({"status": "FAILED"}, FLAGS, "8 failed"),
    ],
)
def test_bad_input_names_its_cause(command, frame, change, flags, cause):
    frame.assign(**change).to_csv("mine.csv", index=False)
    assert cause in command("mine.csv", *flags, code=2)


def test_a_report_never_replaces_the_folder_of_its_source(command, frame):
    Path("reports/mine").mkdir(parents=True)
    frame.to_csv("reports/mine/mine.csv")
    assert "holds the source" in command("reports/mine/mine.csv", *FLAGS, code=2)


def test_runs_with_no_seed_in_common_get_welchs_test(frame):
    frame = frame.assign(seed=range(8)).drop(0)
    row = analysis.from_runs(frame, arm="model", metric="acc").table.iloc[1]
    expected = stats.ttest_ind(frame.acc[3:], frame.acc[:3], equal_var=False)
    assert (row.difference_low, row.difference_high) == pytest.approx(expected.confidence_interval())
    assert row.p_holm == pytest.approx(expected.pvalue)


def test_rows_that_are_no_finished_run_are_counted(frame):
    frame = frame.assign(
        run_id=list("abcdefgh"), status="FINISHED", **{"tags.mlflow.parentRunId": ["", *"aaaaaaa"]}
    )
    frame.loc[1, "status"], frame.loc[4, "status"], frame.loc[5, "acc"] = "FAILED", "RUNNING", np.nan
    study = analysis.from_runs(frame, arm="model", metric="acc")
    assert list(study.table.n) == [2, 2]
    assert study.notes == ["Left out 4 rows: 1 with child runs, 1 failed, 1 still running, 1 with no acc."]


def test_an_arm_may_be_named_mean(frame):
    frame = frame.assign(model=["cls"] * 4 + ["mean"] * 4)
    for rows in (frame, frame.drop(columns="seed"), frame.drop(columns="seed")[::4]):
        assert list(analysis.from_runs(rows, arm="model", metric="acc").table.arm) == ["cls", "mean"]


def test_levels_that_look_alike_get_a_note(frame):
    frame.loc[0, "model"] = "Plain"
    assert (
        "'Plain' and 'plain' are kept apart" in analysis.from_runs(frame, arm="model", metric="acc").notes[0]
    )


def test_copies_of_one_run_give_no_verdict(frame):
    assert (
        analysis.from_runs(frame.assign(acc=[0.1] * 4 + [0.2] * 4), arm="model", metric="acc").table.verdict[
            1
        ]
        == "no verdict"
    )


def test_a_misspelt_name_in_the_table_key_is_refused(frame):
    with pytest.raises(InputError, match="labels: nothing is named 'plian'"):
        analysis.from_runs(frame, arm="model", metric="acc", table={"labels": {"plian": "Plain"}})


@pytest.fixture
def public(real_data):
    """Public tables of runs, which lie beside the real data. The values were computed with pandas and SciPy."""
    return real_data.parent / "runs"


def test_classifiers_across_85_data_sets(public, command):
    flags = "--arm classifier_name --across dataset_name --metric accuracy --baseline fcn"
    command(public / "tsc-10-runs.csv", *flags.split())
    found = table("tsc-10-runs", "table-across").set_index("arm")
    assert list(found["mean"][["resnet", "fcn", "tlenet"]]) == pytest.approx(
        [0.82492, 0.80859, 0.36186], abs=5e-6
    )
    assert list(found.mean_rank[["resnet", "fcn", "encoder", "tlenet"]].round(2)) == [1.99, 2.68, 3.68, 8.42]
    assert tuple(found.loc["resnet", ["wins", "losses", "verdict"]]) == (58, 24, "better")
    assert found.p_holm.resnet == pytest.approx(2.5e-5, rel=0.1)
    assert len(table("tsc-10-runs")) == 765
    assert Path("reports/tsc-10-runs/table.tex").read_text().count("\\\\") < 15


def test_100_seeds_with_summary_rows(public, command):
    assert "not repeats" not in command(public / "feather-100-seeds.csv", "--metric", "MNLI dev acc.")
    assert list(table("feather-100-seeds").iloc[0, 1:4]) == pytest.approx([100, 0.843393, 0.002420], abs=5e-7)


def test_an_export_of_wandb(public, command):
    output = command(
        public / "wandb-gnn.csv", "--arm", "model", "--across", "dataset", "--metric", "best_test_acc"
    )
    assert "differ in bn, aggr, conv_layers, so they are not repeats" in output
    assert table("wandb-gnn", "table-across").set_index("arm").Cora.gcn == pytest.approx(0.836167, abs=5e-7)


def test_an_export_of_mlflow(public, command):
    output = command(public / "mlflow-search-runs.csv", "--arm", "n_images_to_train", "--metric", "val_acc")
    found = table("mlflow-search-runs").set_index("arm").loc[[64, 1024]]
    assert list(found.main_val_acc) == pytest.approx([0.817125, 0.911458], abs=5e-7)
    assert list(found.n) == [
        125,
        123,
    ]
    assert "20 failed, 3 still running" in output


def test_a_trainer_state_in_a_folder(public, command):
    Path("hf/bert").mkdir(parents=True)
    shutil.copy(public / "hf-trainer_state.json", "hf/bert/trainer_state.json")
    command("hf", "--arm", "arm", "--metric", "eval_accuracy")
    assert list(table("hf").iloc[0, :3]) == ["bert", 1, 0.90625]


def test_a_factorial_study(public, command):
    command(public / "digits-factorial.csv", "--arm", "scale", "augment", "l2", "--metric", "accuracy")
    found = table("digits-factorial", "table-effects").set_index("factor").filter(like="difference").round(4)
    assert found[:3].values.tolist() == [
        [0.0978, 0.0298, 0.1659],
        [0.1602, 0.0197, 0.3007],
        [-0.0006, -0.0024, 0.0011],
    ]
    assert found.difference["scale x augment"] == -0.0747
