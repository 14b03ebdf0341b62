"""Scripts in the style of their frameworks' tutorials run unchanged, and give the numbers that they give by hand."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.fixture
def by_hand(lab):
    """Copy the tutorials into the lab, and return a function that runs a script in a second copy, as a user would."""
    for folder in (lab.folder, lab.folder / "by hand"):
        shutil.copytree(Path(__file__).with_name("tutorials"), folder, dirs_exist_ok=True)

    def run(line, **variables):
        command = [sys.executable, *line.split()]
        return subprocess.check_output(command, cwd="by hand", env=os.environ | variables, text=True)

    return run


def test_argparse_with_printed_metrics_from_another_environment_and_through_a_wrapper(
    lab, by_hand, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("other")
    lab.files(
        run_sh=(
            "#!/bin/sh\n"
            "set -e\n"
            "other/bin/python -c \"import importlib.util as u; assert not u.find_spec('harness')\"\n"
            'exec other/bin/python plain.py "$@"\n'
        )
    )
    Path("run.sh").chmod(0o755)
    expected = {
        f"bias={str(bias).lower()}": float(
            by_hand(f"plain.py --lr 0.05 --seed 0 {'--bias' * bias}").split()[-1]
        )
        for bias in (False, True)
    }
    for program in ("other/bin/python plain.py", "./run.sh"):
        study = lab.write(
            command=f"{program} {{args}} --seed {{seed}}",
            recipe={"lr": 0.05, "bias": False},
            grid={"bias": [False, True]},
        )
        assert "The score is val_accuracy, from stdout" in lab.run(study)
        assert lab.scores() == expected
        assert len(lab.stored().trials[0].result.epochs) == 3
    Path("plain.py").write_text(Path("plain.py").read_text().replace("default=3", "default=4"))
    assert "because plain.py changed" in lab.run(study)
    assert len(lab.stored().trials[0].result.epochs) == 4


def test_scikit_learn_with_its_own_mlflow_calls(lab, by_hand):
    by_hand(
        "forest.py --max-depth 1 --random-state 0", MLFLOW_TRACKING_URI="runs", MLFLOW_ALLOW_FILE_STORE="true"
    )
    expected = {
        path.name: float(path.read_text().split()[1]) for path in Path("by hand").glob("runs/*/*/metrics/*")
    }
    output = lab.run(
        lab.write(command="python forest.py {args} --random-state {seed}", recipe={"max-depth": 1})
    )
    assert "The score is accuracy, from MLflow" in output
    assert "own MLflow URI" not in output
    (run,) = lab.runs()
    assert {name: run.data.metrics[f"final/dev/main/{name}"] for name in ("accuracy", "log_loss")} == expected
    assert (run.data.params["trees"], run.data.tags["model"]) == ("10", "forest")
    assert (
        "precision" in next(lab.store.glob(f"artifacts/*/{run.info.run_id}/artifacts/report.txt")).read_text()
    )


def test_a_script_that_sets_its_own_mlflow_uri_keeps_it_and_the_user_is_told(lab):
    lab.files(
        fit_py="import mlflow\nmlflow.set_tracking_uri('file:theirs')\nmlflow.log_metric('acc', 1)\nprint('acc=1')"
    )
    assert "its runs are in file:theirs" in lab.run(lab.write(command="python fit.py", recipe={}))
    assert list(Path("theirs").glob("*/*/metrics/acc"))


def test_hugging_faces_trainer(lab, by_hand):
    recipe = {
        "learning_rate": 0.01,
        "num_train_epochs": 3,
        "eval_strategy": "epoch",
        "logging_steps": 5,
        "report_to": "mlflow",
    }
    flags = " ".join(f"--{key} {value}" for key, value in (recipe | {"report_to": "none"}).items())
    by_hand(f"fine_tune.py {flags} --seed 0 --output_dir out")
    history = json.loads(next(Path("by hand").glob("out/*/trainer_state.json")).read_text())["log_history"]
    expected = [(entry["eval_accuracy"], entry["eval_loss"]) for entry in history if "eval_loss" in entry]
    command = "python fine_tune.py {args} --seed {seed} --output_dir {dir}"
    assert "trainer_state.json" in lab.run(
        lab.write(command=command, recipe=recipe, objective="eval_accuracy")
    )
    metrics = [
        epoch.metrics
        for epoch in lab.stored().trials[0].result.epochs
        if "dev/main/eval_loss" in epoch.metrics
    ]
    assert [(found["dev/main/eval_accuracy"], found["dev/main/eval_loss"]) for found in metrics] == expected
    assert list(pd.read_csv("reports/study/table.csv").filter(regex="^main.*(?<!_sd)$")) == [
        "main_eval_accuracy",
        "main_eval_loss",
    ]
    assert lab.scores() == {"default": expected[-1][0]}
    assert lab.runs()[0].data.params["hidden_size"] == "16"


def test_hydra_with_lightning(lab, by_hand):
    by_hand("lit.py lr=0.01 seed=0")
    expected = EventAccumulator("by hand/lightning_logs/version_0").Reload().Scalars("val_acc")[-1].value
    study = lab.write(command="python lit.py {args} seed={seed}", args="hydra", recipe={"lr": 0.01})
    assert "The score is val_acc, from TensorBoard" in lab.run(study)
    assert lab.scores() == {"default": pytest.approx(expected, abs=1e-7)}
    lab.files(conf__model__large_yaml="width: 64")
    assert "Left to train: 0" in lab.run(study, "--dry-run")
    lab.files(conf__model__small_yaml="width: 8")
    assert "because conf/model/small.yaml changed" in lab.run(study, "--dry-run")
