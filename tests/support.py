"""Small studies and trials that run in this process."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pandas as pd
import pytest

from harness.driver.plan import Plan
from harness.driver.profile_choice import choose_profile
from harness.driver.worker import run_job
from harness.hardware import Hardware
from harness.options import Options
from harness.spec.document import to_yaml
from harness.spec.overrides import override
from harness.spec.study import build_study, load_study_file
from harness.store.ledger import Ledger
from harness.trainers.bert import schedules
from harness.trainers.bert.tokens import read_tokens
from harness.trainers.bert.training.learner import Learner
from harness.trainers.capabilities import epoch_keys_of
from harness.trainers.job import Job

ROOT = Path(__file__).resolve().parents[1]
TINY = "google/bert_uncased_L-2_H-128_A-2"
CPU = Hardware(cores=2, memory_bytes=2**34)
RECIPE = {
    "max_length": 32,
    "tasks": {"sst": {"dataset": "sst"}, "qqp": {"dataset": "qqp"}, "sts": {"dataset": "sts"}},
    "stages": {"pre": {"tasks": ["sst"], "epochs": 1}, "joint": {"epochs": 2}},
}


def plan_study(store, study, profile="smoke", hardware=CPU, data=None):
    if isinstance(study, dict):
        study = build_study(study, "study", "study.yaml", Path(store), {})
    options = Options(profile=profile, store=Path(store), data=data)
    return Plan(study, choose_profile(study, options, hardware), options, hardware, {})


def make_trial(store, changes=None, seed=0, **options):
    plan = plan_study(store, {"recipe": override(RECIPE, changes or {}), "seeds": [seed]}, **options)
    return plan.arms[0].first_trial


def make_job(store, trial, **settings):
    job = Job(
        id=uuid.uuid4().hex,
        trained_by=settings.pop("trained_by", "test"),
        store=store,
        trial=trial,
        **settings,
    )
    job.lease.parent.mkdir(exist_ok=True)
    job.lease.touch()
    return job


def train(store, changes=None, seed=0, trained_by="test", **options):
    """The trial, its result and its predictions."""
    trial = make_trial(store, changes, seed, **options)
    outcome = run_job(make_job(store, trial, trained_by=trained_by))
    assert outcome.state == "complete", outcome.details or outcome.reason
    ledger = Ledger(store)
    return trial, ledger.result(trial.key), pd.read_parquet(ledger.predictions(trial.key))


def same_predictions(first, second):
    """Bit for bit."""

    def exact(frame):
        return [
            (value, None if p is None else p.tobytes())
            for value, p in zip(frame.prediction, frame.probabilities, strict=True)
        ]

    return exact(first) == exact(second)


def make_learner(store, changes=None, epoch=2, static=None, graphs=False, **options):
    """A learner at the start of an epoch, and that epoch's steps."""
    trial = make_trial(store, changes, **options)
    ledger = Ledger(store)
    data = {
        name: read_tokens(ledger.tokens(task.data, trial.encoder.digest))
        for name, task in trial.tasks.items()
    }
    learner = Learner(trial, data, static=static, graphs=graphs)
    learner.begin(epoch)
    return learner, schedules.steps(trial.epochs[epoch - 1], trial.seed)


def write_study(folder, name="study", recipe=None, **keys):
    path = Path(folder) / f"{name}.yaml"
    study = {"profile": "smoke", "seeds": 1, "recipe": RECIPE if recipe is None else recipe, **keys}
    path.write_text(to_yaml(study))
    return path


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run(module, *arguments, cwd, code=0, env=None):
    """Run a command as a user would, and return all that it printed."""
    done = subprocess.run(
        command(module, *arguments),
        cwd=cwd,
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == code, done.stdout
    return done.stdout


def program(*names):
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    return next(filter(None, map(shutil.which, names)), None) or missing(f"needs {names[0]} on PATH")


def pdflatex(folder, text):
    (folder / "main.tex").write_text(text)
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-2000:]
    assert (folder / "main.pdf").stat().st_size > 0
    return done.stdout


METHOD_ARMS = {"plain": {}, "both": {"stages.joint.pcgrad": True, "stages.joint.smart.weight": 1}}


def same_as_alone(study, folder, base=None):
    """The contract of every executor: each stored trial has the bits of one trained here, from scratch."""
    alone = [
        train(folder / f"alone {index}", (base or {}) | METHOD_ARMS[trial.arm], trial.seed)[2]
        for index, trial in enumerate(study.trials)
    ]
    pairs = zip(study.trials, alone, strict=True)
    return bool(alone) and all(same_predictions(trial.predictions(None), frame) for trial, frame in pairs)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def content_keys(store, path, profile):
    """For each arm at seed 0, and each extreme of a search: the result key, and then every epoch's key."""
    plan = plan_study(store, load_study_file(Path(path), {"seeds": 1}), profile)
    trials = {arm.info.name: arm.first_trial for arm in plan.arms if arm.trials}
    extremes = plan.search.extremes if plan.search else []
    trials |= {f"search {number}": trial for number, trial in enumerate(extremes)}
    return {name: [trial.key, *epoch_keys_of(trial)] for name, trial in trials.items()}
