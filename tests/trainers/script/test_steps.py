"""A study's `steps`: each runs once for its values, and no result outlives a change to a step before it."""

import json
from collections import Counter
from pathlib import Path

import pytest

from harness import disk, status

HEADER = """
import os, sys
from pathlib import Path
open("calls.log", "a").write(Path(sys.argv[0]).stem + "\\n")
"""
PREPARE = """
vocab, out = sys.argv[1:]
assert vocab != "13", "unlucky"
Path(out, "data").write_text(vocab)
"""
PRETRAIN = """
data, seed, out = sys.argv[1:]
Path(out, "model").write_text(str(int(Path(data, "data").read_text()) * 10 + int(seed)))
"""
FINETUNE = """
print("arguments", *sys.argv[2:])
lr = float(sys.argv[sys.argv.index("--lr") + 1])
print(f"val_acc={int(Path(sys.argv[1], 'model').read_text()) + lr}")
"""
STEPS = {
    "prepare": "python prepare.py {vocab} {dir}",
    "pretrain": "python pretrain.py {prepare.dir} {seed} {dir}",
}
ARMS = {"base": {}, "fast": {"lr": 0.25}, "large": {"vocab": 2}}
SCORES = {"base": 11.0, "fast": 10.75, "large": 21.0}


def script(name, text):
    Path(f"{name}.py").write_text(HEADER + text)


def calls():
    """How often each script has run since the last call."""
    path = Path("calls.log")
    found = Counter(path.read_text().split()) if path.exists() else {}
    path.unlink(missing_ok=True)
    return found


@pytest.fixture
def write(lab):
    for name, text in {"prepare": PREPARE, "pretrain": PRETRAIN, "finetune": FINETUNE}.items():
        script(name, text)

    def write(name="study", **keys):
        defaults = {
            "steps": STEPS,
            "command": "python finetune.py {pretrain.dir} {args}",
            "recipe": {"vocab": 1, "lr": 0.5},
            "arms": ARMS,
            "seeds": 2,
        }
        return lab.write(name, **(defaults | keys))

    return write


def notes(lab, name="study"):
    return (lab.folder / "reports" / name / "table.md").read_text()


def test_a_step_runs_once_for_its_values_and_an_edit_runs_it_and_what_follows(lab, write):
    study = write()
    assert "Steps to run: 2 x prepare, 4 x pretrain." in lab.run(study, "--dry-run")
    lab.run(study)
    assert calls() == {"prepare": 2, "pretrain": 4, "finetune": 6}
    assert lab.scores() == SCORES
    assert "arguments --lr 0.5\n" in lab.call(status.main, "--log", "base")
    assert len(lab.runs("step")) == 6

    script("pretrain", PRETRAIN.replace("* 10", "* 100"))
    assert "because pretrain.py changed" in lab.run(study)
    assert calls() == {"pretrain": 4, "finetune": 6}
    assert lab.scores() == {"base": 101.0, "fast": 100.75, "large": 201.0}

    script("pretrain", PRETRAIN)
    lab.run(study)
    assert not calls()
    assert lab.scores() == SCORES
    assert "Step pretrain: 4 complete" in lab.call(status.main)


def test_another_study_shares_the_steps_until_they_are_trained_anew(lab, write):
    first, second = write(arms={"base": {}}), write("second", arms={"slow": {"lr": 0.125}})
    lab.run(first)
    calls()
    lab.run(second)
    assert calls() == {"finetune": 2}
    lab.run(first, "--retrain")
    assert calls() == {"prepare": 1, "pretrain": 2, "finetune": 2}
    lab.run(second)
    assert calls() == {"finetune": 2}


def test_a_difference_in_a_step_without_a_seed_is_said_to_be_uncounted(lab, write):
    lab.run(write())
    (note,) = [line for line in notes(lab).splitlines() if "takes no seed" in line]
    assert "'prepare'" in note
    assert "'large'" in note
    assert "fast" not in note


def test_a_failed_step_is_shown_once_and_fails_only_those_who_need_it(lab, write):
    output = lab.run(write(arms={"odd": {"vocab": 13}, "base": {}}), code=1)
    assert output.count("FAILED") == 1
    assert "step prepare (vocab=13) FAILED" in output
    assert calls() == {"prepare": 2, "pretrain": 2, "finetune": 2}
    assert lab.scores() == {"base": 11.0}
    assert "Step prepare: 1 complete, 1 failed" in lab.call(status.main)
    for name in ("odd", "prepare"):
        assert "AssertionError: unlucky" in lab.call(status.main, "--log", name)


def test_an_evicted_step_is_made_again_only_when_a_trial_needs_it(lab, write):
    lab.run(write(arms={"base": {}}), "--disk-budget", 0)
    assert calls() == {"prepare": 1, "pretrain": 2, "finetune": 2}
    assert not list(lab.store.glob("checkpoints/*/own"))
    lab.run(write(arms={"base": {}}))
    assert not calls()
    study = write(arms={"base": {}, "fast": ARMS["fast"]})
    lab.run(study)
    assert calls() == {"prepare": 1, "pretrain": 2, "finetune": 2}
    assert lab.scores() == {"base": 11.0, "fast": 10.75}
    assert "came out differently" not in notes(lab)
    lab.run(study)
    assert not calls()


def test_a_step_that_comes_out_differently_after_eviction_is_noted(lab, write):
    script("prepare", PREPARE + 'Path(out, "order").write_text(os.urandom(8).hex())')
    lab.run(write(arms={"base": {}}, seeds=1))
    lab.call(disk.main, "--free", "all")
    lab.run(write(arms={"base": {}, "fast": ARMS["fast"]}, seeds=1))
    assert "The files of the step 'prepare' were deleted, and came out differently" in notes(lab)


def test_a_search_keeps_its_step_under_a_disk_budget_of_nothing(lab, write):
    search = {"trials": 3, "space": {"lr": {"low": 0.1, "high": 0.9}}, "confirm": 0}
    lab.run(write(arms={}, search=search, seeds=1), "--disk-budget", 0, "--workers", 1)
    assert calls() == {"prepare": 1, "pretrain": 1, "finetune": 3}


def test_waiting_trials_hold_no_worker(lab, write):
    order, run_job = [], lab.run_job

    def recording(job):
        order.append(job.trial.command[1])
        return run_job(job)

    lab.run_job = recording
    lab.run(write(), "--workers", 2)
    # The second worker skips all that waits for the first step, and starts the other vocabulary.
    assert order[:2] == ["prepare.py", "prepare.py"]


def test_args_in_a_step_leaves_out_what_the_command_names(lab, write):
    script("fit", "Path(sys.argv[1], 'model').write_text(sys.argv[-1])\nassert len(sys.argv) == 4")
    command = "python finetune.py {fit.dir} --lr {lr}"
    lab.run(write(steps={"fit": "python fit.py {dir} {args}"}, command=command, seeds=1))
    assert calls() == {"fit": 2, "finetune": 3}
    assert lab.scores() == {"base": 1.5, "fast": 1.25, "large": 2.5}


def test_a_trial_that_writes_over_a_steps_file_fails_and_the_step_is_made_again(lab, write):
    script("finetune", FINETUNE + "Path(sys.argv[1], 'model').write_text('0')")
    study = write(arms={"base": {}, "fast": ARMS["fast"]}, seeds=1)
    assert "model changed in {pretrain.dir}" in lab.run(study, code=1)
    assert not lab.scores()
    script("finetune", FINETUNE)
    calls()
    lab.run(study)
    assert calls() == {"pretrain": 1, "finetune": 2}
    assert lab.scores() == {"base": 10.5, "fast": 10.25}


def test_a_file_that_a_trial_adds_to_a_steps_folder_is_noted(lab, write):
    script("finetune", FINETUNE + "Path(sys.argv[1], 'cache').touch()")
    lab.run(write(arms={"base": {}, "fast": ARMS["fast"]}, seeds=1))
    assert "A trial has added cache to the folder of the step 'pretrain'" in notes(lab)


@pytest.fixture
def in_project(write):
    """A step that writes beside its script, as nanoGPT's does, so that nothing names its folder."""
    script("prepare", "Path('model').write_text(sys.argv[1])")
    return lambda **keys: write(
        steps={"prepare": "python prepare.py {vocab}"}, command="python finetune.py . {args}", seeds=1, **keys
    )


def test_a_step_without_a_folder_runs_first_and_again_if_its_file_is_gone(lab, in_project):
    lab.run(in_project(arms={"base": {}}))
    assert calls() == {"prepare": 1, "finetune": 1}
    Path("model").unlink()
    lab.run(in_project(arms={"base": {}, "fast": ARMS["fast"]}))
    assert calls() == {"prepare": 1, "finetune": 1}
    lab.run(in_project(arms={"large": ARMS["large"]}))
    lab.run(in_project(arms={"base": {}, "slow": {"lr": 0.125}}))
    assert lab.scores() == {"base": 1.5, "slow": 1.125}


def test_runs_of_a_step_that_overwrite_one_another_give_no_wrong_score(lab, in_project):
    output = lab.run(in_project(), code=1)
    assert "it read model, which is no longer as the step 'prepare' wrote it" in output
    assert lab.scores() == {"large": 2.5}


def test_a_step_that_skips_its_work_because_of_an_old_file_is_noted(lab, in_project):
    script("prepare", "os.path.exists('model') or Path('model').write_text(sys.argv[1])")
    lab.run(in_project(arms={"base": {}}))
    lab.run(in_project(arms={"large": ARMS["large"]}))
    assert "A step found model, which an earlier run of the step wrote" in notes(lab)


def test_a_step_does_not_vary_with_a_variable_that_it_does_not_name(lab, write):
    study = write(env={"RATE": "{lr}"}, arms={"base": {}, "fast": ARMS["fast"]}, seeds=1)
    lab.run(study)
    assert calls() == {"prepare": 1, "pretrain": 1, "finetune": 2}
    script("prepare", PREPARE + "os.environ.get('RATE', 1)")
    assert "it reads RATE, which 'env' fills from a value that the step does not name" in lab.run(
        study, code=1
    )


def test_verify_runs_the_steps_again_and_so_sees_what_they_read_unseen(lab, write, monkeypatch):
    script("prepare", PREPARE.replace("write_text(vocab)", "write_text(dict(os.environ)['HIDDEN'])"))
    study = write(arms={"base": {}})
    monkeypatch.setenv("HIDDEN", "1")
    lab.run(study)
    assert "came back exactly" in lab.run(study, "--verify")
    monkeypatch.setenv("HIDDEN", "9")
    assert "DID NOT COME BACK" in lab.run(study, "--verify", code=1)


def test_a_secret_reaches_a_step_and_is_not_stored(lab, write):
    script("prepare", PREPARE + "print(os.environ['HF_TOKEN'])")
    recipe = {"vocab": 1, "lr": 0.5, "token": "hf_abcdefghijkl"}
    command = "python finetune.py {pretrain.dir} --lr {lr}"
    study = write(env={"HF_TOKEN": "{token}"}, recipe=recipe, command=command, arms={"base": {}}, seeds=1)
    lab.run(study)
    files = [path for folder in ("mlruns", "reports") for path in Path(folder).rglob("*") if path.is_file()]
    assert not [path for path in files if b"hf_abcdefghijkl" in path.read_bytes()]


def test_a_recipes_own_steps_key_is_still_the_recipes(lab, write):
    script("count", "print(f'val_acc={sys.argv[1]}')")
    for recipe in ({"steps": 1}, {}):
        lab.run(lab.write(command="python count.py {steps}", recipe=recipe), "--set", "steps=7")
        assert list(lab.scores().values()) == [7]


def test_status_gives_the_steps_as_json(lab, write):
    lab.run(write(arms={"base": {}}, seeds=1))
    (study,) = json.loads(lab.call(status.main, "--json"))
    assert [(step["label"], step["state"]) for step in study["steps"]] == [
        ("prepare", "complete"),
        ("pretrain (seed 0)", "complete"),
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"steps": STEPS | {"prepare": "python prepare.py {pretrain.dir} {vocab} {dir}"}},
            "'prepare' needs 'pretrain' needs 'prepare', which is a circle",
        ),
        ({"steps": STEPS | {"prepare": "python x.py {prepare.dir} {dir}"}}, "which is a circle"),
        ({"command": "python finetune.py {pretrian.dir} {args}"}, "no step 'pretrian' for {pretrian.dir}"),
        ({"steps": STEPS | {"prepare": "python prepare.py {vocab}"}}, "'prepare' has no {dir}"),
        ({"steps": STEPS | {"prepare": "python prepare.py {vocab} {vocap} {dir}"}}, "Did you mean 'vocab'"),
        ({"steps": STEPS | {"prepare": "python prepare.py > {dir}"}}, "steps.prepare: no shell runs it"),
        ({"recipe": {"vocab": 1, "lr": 1, "prepare": {"dir": "x"}}}, "this step's folder or the recipe's"),
        ({"metrics": "{pretrain.dir}/results.json"}, "results are read from the command"),
        ({"command": None, "trainer": "fit:train"}, "'steps' goes with 'command'"),
    ],
)
def test_a_mistake_in_the_steps_is_refused_before_anything_runs(lab, write, keys, message):
    assert message in lab.run(write(**keys), code=2)
    assert not calls()
