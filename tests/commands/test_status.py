import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness import __main__ as program
from harness import status
from harness.driver.plan import Plan
from harness.driver.progress import position
from harness.records import Repeat
from harness.store.client import Connection
from harness.store.folder import create_store
from harness.trainers.trial import Cost, Part
from tests.compatibility.test_public_api import COMMANDS
from tests.support import command, run, wait_until

SCRIPT = """
    import os, sys, time
    level, seed = sys.argv[1:]
    print(f"starting \\x1b[1m{level}\\x1b[0m\\n10%\\r50%", flush=True)
    if level == "broken":
        raise ValueError(f"no batch {seed}")
    while level == "slow" and not os.path.exists("go"):
        time.sleep(0.05)
    print("loss:", len(level) + int(seed))
"""
STUDY = """
    command: python train.py {level} {seed}
    seeds: 2
    recipe: {level: a}
    arms: {long: {level: long}, a: {}, broken: {level: broken}, slow: {level: slow}}
"""


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def studies(lab, *arguments):
    return json.loads(lab.call(status.main, "--json", *arguments))


def counts(study):
    return [study[name] for name in status.STATES]


def test_a_study_is_followed_while_it_runs_after_its_driver_dies_and_to_its_end(lab):
    lab.files(train_py=SCRIPT, levels_yaml=STUDY)
    arguments = command("harness.study", "levels.yaml", "--workers", 2, "--no-figures")
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as driver:
        try:
            wait_until(
                lambda: (lab.store / "records").exists() and [*map(counts, studies(lab))] == [[4, 2, 2, 0, 0]]
            )
            said = lab.call(status.main)
            assert f"running in process {driver.pid}" in said
            assert "slow, seed 1, since" in said
            assert said.count("ValueError: no batch") == 1
            assert "2 x it exited with code 1" in said
            assert [(item["arm"], item["mean"]) for item in studies(lab)[0]["best"]] == [
                ("a", 1.5),
                ("long", 4.5),
            ]
            wait_until(lambda: "starting slow\n50%" in lab.call(status.main, "levels", "--log", "slow"))
            assert "Traceback" in lab.call(status.main, "--log", "broken", "--seed", 1)
        finally:
            driver.send_signal(signal.SIGKILL)
    assert counts(studies(lab)[0]) == [4, 0, 2, 0, 2]
    assert "is dead" in lab.call(status.main, "levels.yaml")
    (lab.folder / "go").touch()
    lab.run("levels.yaml", code=1)
    before = listing(lab.folder)
    assert [(*counts(study), study["state"]) for study in studies(lab)] == [(6, 0, 2, 0, 0, "finished")]
    assert listing(lab.folder) == before


def test_a_recipes_log_and_traceback_are_printed_and_logged(lab, monkeypatch):
    lab.run(lab.write())
    said = lab.call(status.main, "--log", "default")
    assert "dev/overall/score=" in said
    assert "loss/sst=" in said
    assert b"Finished" in Connection(lab.store).read(lab.runs()[0], "output.log")
    monkeypatch.setattr("harness.trainers.bert.training.loop.predict", lambda *_: 1 / 0)
    lab.run(lab.write(), "--retrain", code=1)
    said = lab.call(status.main, "--log", "default")
    assert said.index("step 1 of") < said.index("Traceback") < said.index("It failed: ZeroDivisionError")
    for arguments, message in (
        (["other"], "no run of this study"),
        (["--log", "defualt"], "Did you mean 'default'"),
        (["--log", "default", "--seed", 9], "has the seeds 0"),
    ):
        assert message in lab.call(status.main, *arguments, code=2)


@pytest.mark.parametrize(
    ("folds", "label", "named"),
    [([None], "broken, seed 0", {}), ([0, 1], "broken, seed 0, fold 0", {"fold": 0})],
)
def test_a_fold_is_named_beside_the_seed_only_if_there_is_one(lab, monkeypatch, folds, label, named):
    def repeats(plan, seeds):
        return [Repeat(seed, fold) for seed in seeds for fold in folds]

    monkeypatch.setattr(Plan, "repeats", repeats)
    lab.files(train_py=SCRIPT)
    arms = {"a": {}, "broken": {"level": "broken"}}
    lab.run(lab.write(command="python train.py {level} {seed}", recipe={"level": "a"}, arms=arms), code=1)
    (study,) = studies(lab)
    for entry in (study["failures"][0], study["origins"][0]):
        assert {key: entry[key] for key in entry if key in ("seed", "fold")} == {"seed": 0, **named}
    assert f"the numbers of {label.replace('broken', 'a')} came from" in lab.call(status.main)
    assert f"{label}: " in lab.call(status.main, "--log", "broken")
    assert lab.call(status.main, "--log", "a", "--seed", 9, code=2).endswith("has the seeds 0.\n")
    attributes = [trial.user_attrs for trial in lab.optuna_trials()["study/arms"]]
    assert {entry.get("fold", "absent") for entry in attributes} == (set(folds) if named else {"absent"})


def test_a_missing_empty_or_foreign_store_is_named_and_left_alone(lab):
    lab.files(empty__notes_txt="", foreign__0__meta_yaml="", other__format_json="{}")
    create_store(lab.folder / "new")
    before = listing(lab.folder)
    for name, message in (
        ("absent", "no store"),
        ("empty", "no store"),
        ("foreign", "analysis.runs"),
        ("other", "not a store's"),
    ):
        assert message in lab.call(status.main, "--store", name, code=2)
    assert "no study yet" in lab.call(status.main, "--store", "new")
    assert studies(lab, "--store", "new") == []
    assert listing(lab.folder) == before


@pytest.mark.parametrize(("step", "words"), [(400, "step 400 of 1,600"), (1600, "evaluating")])
def test_a_long_epoch_shows_how_far_it_has_come(step, words):
    trial = SimpleNamespace(cost=Cost((Part("key", steps=1600, stage="joint"),)))
    assert (
        position(SimpleNamespace(trial=trial, epoch_keys=["key"], progress=(0, step))).words
        == f"joint, epoch 1 of 1, {words}"
    )


def test_it_imports_no_large_library(tmp_path):
    code = "import sys, harness.status; print({'numpy', 'mlflow', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"


def test_the_program_lists_and_runs_every_command(tmp_path):
    assert {module for module, _ in program.COMMANDS.values()} == {
        c.removesuffix(".__main__") for c in COMMANDS
    }
    assert all(f"  {name} " in run("harness", cwd=tmp_path) for name in ("study", "runs"))
    assert "Did you mean 'status'" in run("harness", "stats", cwd=tmp_path, code=2)
    assert "no store in x" in run("harness", "status", "--store", "x", cwd=tmp_path, code=2)
    assert "--encoders" in run("harness", "bench", "--help", cwd=tmp_path)
