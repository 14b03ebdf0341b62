"""Whatever has happened in a store, one more run gives each study what an empty store would.

HARNESS_TEST_SEQUENCES sets how many random sequences are tried.
"""

import os
import random
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

import analysis
from harness import disk, predict, study
from harness.store.client import Connection
from harness.trainers.bert.training.learner import Learner
from tests.support import same_predictions, write_study

STEPS = 12
STUDIES = ("short", "long", "twin")
DELETABLE = (
    *("mlflow.db", "artifacts", "optuna.db", "records", "checkpoints", "jobs", "cache"),
    *(f"cache/{name}" for name in ("results", "epochs", "tokens", "tokenizers", "examples")),
)


class World:
    """Three studies that share epochs and results. `twin` has its own file, whose labels may be other words."""

    def __init__(self, lab, monkeypatch, seed):
        self.lab, self.monkeypatch, self.random, self.store = lab, monkeypatch, random.Random(seed), lab.store
        self.epochs, self.rates = {"short": 1, "long": 3, "twin": 3}, dict.fromkeys(STUDIES, 0.01)
        self.labels = dict.fromkeys(STUDIES, ("no", "yes"))
        self.write()

    def write(self):
        for name in STUDIES:
            rows = "".join(f"{['bad', 'good'][n % 2]} {n},{self.labels[name][n % 2]}\n" for n in range(16))
            Path(f"{name}.csv").write_text(f"text,label\n{rows}")
            task = {
                "train": f"{name}.csv",
                "dev": f"{name}.csv",
                "classes": {x: x for x in self.labels[name]},
            }
            stages = {
                "first": {},
                "second": {"epochs": self.epochs[name], "optimizer": {"lr": self.rates[name]}},
            }
            recipe = {"max_length": 12, "tasks": {"t": task}, "stages": stages}
            write_study(".", name, recipe, arms={"best": {}, "last": {"select": "last"}})

    def command(self, *arguments, store=None):
        return study.main([*arguments, "--no-figures", "--store", str(store or self.store)])

    def some(self):
        return [f"{name}.yaml" for name in self.random.sample(STUDIES, self.random.randint(1, 3))]

    def run(self):
        assert self.command(*self.some()) == 0

    def retrain(self):
        assert self.command(*self.some(), "--retrain") == 0

    def interrupt(self):
        step, left = Learner.step, iter(range(self.random.randint(0, 8), -99, -1))

        def counted(*arguments):
            if next(left) == 0:
                signal.raise_signal(signal.SIGINT)
                for lease in self.store.glob("jobs/*.lease"):
                    lease.unlink()
            step(*arguments)

        with self.monkeypatch.context() as patch:
            patch.setattr(Learner, "step", counted)
            patch.setattr("harness.trainers.job.POLL_SECONDS", 0)
            assert self.command(*self.some(), *["--retrain"] * self.random.randint(0, 1)) in (0, 130)

    def edit(self):
        name = self.random.choice(STUDIES)
        self.epochs[name], self.rates[name] = self.random.randint(1, 3), self.random.choice([0.01, 0.003])
        self.write()

    def rename_labels(self):
        self.labels[self.random.choice(STUDIES)] = tuple(self.random.sample(["no", "yes", "maybe"], 2))
        self.write()

    def free_the_disk(self):
        assert (
            disk.main(["--store", str(self.store), "--free", self.random.choice([*disk.KINDS, "all"])]) == 0
        )

    def delete_a_path(self):
        path = self.store / self.random.choice(DELETABLE)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def delete_an_experiment(self):
        client = Connection(self.store).client
        experiment = client.get_experiment_by_name(self.random.choice(STUDIES))
        if experiment and experiment.lifecycle_stage == "active":
            client.delete_experiment(experiment.experiment_id)

    def move(self):
        self.store = self.store.rename(self.store.with_name(f"{self.store.name}é"))

    def check(self, name):
        alone = self.lab.folder / f"alone {name}"
        for store in (self.store, alone):
            if not store.exists():
                self.lab.new_store(store)
            assert self.command(f"{name}.yaml", store=store) == 0
        ours, expected = (analysis.load_study(name, store=store) for store in (self.store, alone))
        pd.testing.assert_frame_equal(ours.table, expected.table)
        for arm in ("best", "last"):
            assert same_predictions(ours.predictions(arm, 0), expected.predictions(arm, 0))

    def check_predictions(self, name):
        for arm in ("best", "last"):
            self.lab.capsys.readouterr()
            if predict.main(
                [name, f"{name}.csv", "--arm", arm, "--store", str(self.store), "--out", "out.csv"]
            ):
                assert "have been deleted" in self.lab.capsys.readouterr().err
                continue
            stored, found = (
                analysis.load_study(name, store=self.store).predictions(arm, 0),
                pd.read_csv("out.csv"),
            )
            stored = stored.set_index("text_a").loc[found["text_a"]]
            assert found["prediction"].tolist() == [self.labels[name][int(p)] for p in stored["prediction"]]
            assert found["probability"].tolist() == pytest.approx(
                stored["probabilities"].map(max).tolist(), abs=1e-5
            )


ACTIONS = (
    *(World.run, World.retrain, World.interrupt, World.interrupt, World.edit, World.rename_labels),
    *(World.free_the_disk, World.delete_a_path, World.delete_a_path, World.delete_an_experiment, World.move),
)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HARNESS_TEST_SEQUENCES", 2))))
def test_a_study_is_the_same_after_anything(lab, monkeypatch, seed):
    world = World(lab, monkeypatch, seed)
    world.run()
    for action in world.random.choices(ACTIONS, k=STEPS):
        print(action.__name__)
        action(world)
    for name in STUDIES:
        world.check(name)
    for name in STUDIES:
        world.check_predictions(name)
    runs = list(
        (connection := Connection(world.store)).runs([e.experiment_id for e in connection.experiments()], "")
    )
    tags = [run.data.tags["harness.trial"] for run in runs if "harness.trial" in run.data.tags]
    assert len(set(tags)) == len(tags)
