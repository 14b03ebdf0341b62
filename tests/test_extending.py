"""The examples in docs/architecture.md work as they are printed, each as one module and one registration."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

from harness.driver import executors, strategies
from harness.formats import result_files
from harness.metrics import ENTRIES, MetricEntry
from harness.trainers import registry
from tests.support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
EXAMPLES = {
    Path(path).stem: code for path, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", PAGE, re.DOTALL)
}


@pytest.fixture
def example(lab, monkeypatch):
    """Imports an example, by its file's stem."""

    def load(stem):
        (lab.folder / f"example_{stem}.py").write_text(EXAMPLES[stem])
        monkeypatch.syspath_prepend(lab.folder)
        return importlib.import_module(f"example_{stem}")

    return load


def test_a_trainer(lab, example, monkeypatch):
    entry = registry.Registration("points", "line", f"{example('line').__name__}:LineTrainer")
    monkeypatch.setattr(registry, "TRAINERS", [entry, *registry.TRAINERS])
    search = {"trials": 2, "confirm": 1, "space": {"penalty": [1, 2]}}
    study = lab.write(points=50, recipe={"penalty": 0}, grid={"penalty": [0, 500]}, seeds=3, search=search)
    assert "Left to train: 6 trials" in lab.run(study, "--dry-run")
    assert "error (dev)" in lab.run(study, "--check")
    lab.run(study)
    assert lab.table().verdict[1] == "worse"
    draws = (np.random.default_rng(seed).normal(size=(2, 50)) for seed in range(3))
    assert lab.scores()["penalty=0"] == pytest.approx(
        np.mean([abs(x @ noise / (x @ x)) for x, noise in draws])
    )
    lab.run_job = lambda job: pytest.fail("a finished trial went to a worker")
    lab.run(study)


def test_a_metric(lab, example, monkeypatch):
    mae = example("mae")
    (entry,) = re.findall(r'`"mae": (MetricEntry.*?)`', PAGE)
    monkeypatch.setitem(ENTRIES, "mae", eval(entry, {"MetricEntry": MetricEntry, "mae": mae}))
    recipe = {"max_length": 16, "tasks": {"sts": {"dataset": "sts", "metric": "mae"}}}
    lab.run(lab.write(recipe=recipe | {"stages": {"only": {"epochs": 2}}}))
    (trial,) = lab.stored().trials
    rows = trial.predictions(None).query("split == 'dev'")
    errors = [epoch.metrics["dev/sts/mae"] for epoch in trial.result.epochs]
    assert lab.table().sts_mae[0] == pytest.approx((rows.label - rows.prediction).abs().mean())
    assert lab.table().sts_mae[0] == pytest.approx(min(errors))


def test_a_format(lab, example, monkeypatch):
    monkeypatch.setattr(result_files, "FORMATS", [*result_files.FORMATS, example("ini").FORMAT])
    lab.files(train_py=r"open('run.ini', 'w').write('[1]\nval_acc = 0.5\n[2]\nval_acc = 0.75\n')")
    lab.run(lab.write(command="python train.py", recipe={}))
    assert lab.scores() == {"default": 0.75}
    assert len(lab.stored().trials[0].result.epochs) == 2


def test_a_strategy(lab, example, monkeypatch):
    monkeypatch.setattr(strategies, "STRATEGIES", [*strategies.STRATEGIES, example("fail_fast").FailFast])
    lab.files(toy_py="def train(config, seed): return 1 / config['x']")
    lab.run(
        lab.write(trainer="toy:train", recipe={"x": 1}, grid={"x": [1, 0]}, seeds=3), "--workers", 1, code=1
    )
    states = [trial.state for trial in lab.stored().trials]
    assert states == ["complete"] * 3 + ["failed", "pruned", "pruned"]


def test_an_executor(lab, example, monkeypatch):
    monkeypatch.setitem(executors.EXECUTORS, "ray", f"{example('pool').__name__}:PoolExecutor")
    lab.files(train_py="import sys; print(f'accuracy=0.{sys.argv[1]}{sys.argv[2]}')")
    lab.run_job = lambda job: pytest.fail("the job did not go to the pool")
    lab.run(
        lab.write(command="python train.py {x} {seed}", recipe={"x": 1}, grid={"x": [1, 2]}), "--ray", "pool"
    )
    assert lab.scores() == {"x=1": 0.1, "x=2": 0.2}
