"""`folds` with each kind of trainer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from harness import predict, status
from harness.data.examples import Fold, make_examples, split_by_fold

CODE = """
def fit(x, fold, folds):
    open("calls", "a").write(f"{fold}/{folds} ")
    return 0.5 + fold / 17 + x * [0.0113, 0.0371, 0.0229][fold]

def train(config, seed, report):
    return {"acc": fit(config["x"], report.fold, report.folds)}

if __name__ == "__main__":
    import sys
    print(f"acc={fit(*map(int, sys.argv[1:4]))}")
"""
SCRIPT, FUNCTION = {"command": "python fit.py {x} {fold} {folds}"}, {"trainer": "fit:train"}


def write(lab, kind, code=CODE, **keys):
    lab.files(fit_py=code)
    return lab.write(**{"recipe": {"x": 0}, "grid": {"x": [0, 1]}, "folds": 3} | kind | keys)


@pytest.mark.parametrize("kind", [SCRIPT, FUNCTION])
def test_each_fold_runs_once_and_the_test_is_corrected(lab, kind):
    output = lab.run(write(lab, kind))
    lab.run(write(lab, kind))
    assert sorted(Path("calls").read_text().split()) == ["0/3", "0/3", "1/3", "1/3", "2/3", "2/3"]
    radius = stats.t.ppf(0.975, 2) * np.std([0.0113, 0.0371, 0.0229], ddof=1) * (1 / 3 + 1 / 2) ** 0.5
    assert lab.table().eval("difference_high - difference")[1] == pytest.approx(radius)
    assert "Nadeau" in output
    assert {run.data.params["fold"] for run in lab.runs()} == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("kind", "code", "exit_code", "words"),
    [
        ({"command": "python fit.py {x}"}, CODE, 2, "the script never gets the fold"),
        (FUNCTION, "def train(config, seed): return 1", 1, "needs a third argument"),
        (FUNCTION, "def train(config, seed, report): return 1", 1, "never read report.fold"),
        (SCRIPT, "import sys; print(f'acc=0.{sys.argv[1]}1')", 0, "score the same on every fold"),
        (SCRIPT | {"folds": None}, CODE, 2, "For cross-validation, set 'folds'"),
    ],
)
def test_folds_that_do_not_reach_the_code_give_no_verdict(lab, kind, code, exit_code, words):
    assert words in " ".join(lab.run(write(lab, kind, code), code=exit_code).split())


def test_deterministic_folds_are_not_advised_to_add_seeds(lab):
    output = lab.run(write(lab, FUNCTION, deterministic=True, seeds=None))
    assert lab.table().verdict[1] == "not distinguishable"
    assert "--max-seeds" not in output
    assert "more seeds could" not in output


def test_without_folds_the_placeholders_are_the_recipes(lab):
    lab.run(write(lab, SCRIPT, folds=None, recipe={"x": 0, "fold": 2, "folds": 9}))
    assert Path("calls").read_text() == "2/9 2/9 "


def test_a_step_runs_once_for_each_fold_only_if_it_names_the_fold(lab):
    lab.files(
        step_py="""
        import sys
        open("calls", "a").write(sys.argv[1] + " ")
        open(sys.argv[2] + "/made", "w").write(sys.argv[1])
        """
    )
    steps = {"load": "python step.py all {dir}", "split": "python step.py {fold} {dir} {load.dir}"}
    code = "import sys; print(f\"acc=0.{open(sys.argv[1] + '/made').read()}{sys.argv[2]}\")"
    output = lab.run(write(lab, {"command": "python fit.py {split.dir} {x}", "steps": steps}, code))
    assert sorted(Path("calls").read_text().split()) == ["0", "1", "2", "all"]
    assert lab.results().query("arm == 'x=1' and metric == 'acc'").value.tolist() == [0.01, 0.11, 0.21]
    assert "split (fold 2)" in output


def test_status_shows_the_log_of_a_fold(lab):
    lab.run(write(lab, SCRIPT, "import sys; print(f'acc=0.{sys.argv[2]}5')", grid=None))
    assert "acc=0.25" in lab.call(status.main, "--log", "default", "--fold", 2)
    assert "has the folds 0, 1, 2" in lab.call(status.main, "--log", "default", "--fold", 3, code=2)


def test_a_dry_run_counts_the_folds(lab):
    output = lab.run(write(lab, SCRIPT, seeds=3, max_seeds=5), "--dry-run")
    assert "at least 18 trials, and at most 30" in " ".join(output.split())


def test_the_built_in_trainer_holds_each_row_out_once(lab):
    Path("own.csv").write_text("text,label\n" + "".join(f"text {row},{row % 2}\n" for row in range(24)))
    recipe = {"tasks": {"own": {"train": "own.csv"}}, "stages": {"fit": {"epochs": 1}}}
    lab.run(lab.write(recipe=recipe, folds=3))
    trials = lab.stored().trials
    held_out = pd.concat(trial.predictions(None) for trial in trials)
    assert sorted(held_out.text_a) == sorted(f"text {row}" for row in range(24))
    assert {trial.result.tasks["own"].rows["train"] for trial in trials} == {16}
    assert "cross-validated" in lab.call(predict.main, "study", "own.csv", code=2)


def test_folds_are_stratified_and_keep_equal_texts_together():
    texts = [f"text {row}" for row in range(30)] + ["Text 0!"]
    examples = make_examples(list(map(str, range(31))), [texts], [row < 6 for row in range(30)] + [1])
    held_out = [split_by_fold(examples, Fold(number, 3), "own")["dev"] for number in range(3)]
    assert sorted(part.labels.sum() for part in held_out) == [2, 2, 3]
    assert any({"0", "30"} <= set(part.table["id"].to_pylist()) for part in held_out)
