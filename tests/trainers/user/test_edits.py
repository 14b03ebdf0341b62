"""Whatever is done to a project's files between commands, the table is the one that an empty store would give.

HARNESS_TEST_EDITS sets how many random edits are made.
"""

import os
import random
import runpy
import shutil
from pathlib import Path

import pytest

MODEL = """
import glob, importlib, os

def from_data():
    total = 10 * sum(int(open(name).read()) for name in glob.glob("shards/*.csv"))
    return total + 1000 * int(open(os.path.realpath("current/value")).read())

def from_model(arm):
    total = importlib.import_module(f"models.{arm}").V
    if arm == "wide":
        total += 100_000 * len(os.listdir("classes"))
    return total

def from_evaluation():
    return 10_000 * os.path.exists("bonus") + 1_000_000 * int(os.environ.get("LEVEL", 0))

def score(arm):
    return from_data() + from_model(arm) + from_evaluation()
"""
SCRIPT = """
import sys
from pathlib import Path
import model
open("../calls", "a").write(".")
match sys.argv[1:]:
    case ["prepare", out]:
        Path(out, "total").write_text(str(model.from_data()))
    case ["train", arm, data, out]:
        Path(out, "total").write_text(str(int(Path(data, "total").read_text()) + model.from_model(arm)))
    case ["evaluate", trained]:
        print(f"val_acc={int(Path(trained, 'total').read_text()) + model.from_evaluation()}")
    case [arm]:
        print(f"val_acc={model.score(arm)}")
"""
ONE_COMMAND = {"command": "python fit.py {model}"}
THREE_STEPS = {
    "steps": {
        "prepare": "python fit.py prepare {dir}",
        "train": "python fit.py train {model} {prepare.dir} {dir}",
    },
    "command": "python fit.py evaluate {train.dir}",
}
ARMS = ("deep", "wide")


class World:
    """A project, with each way to change it. A change returns True if no trial can have used what it touched."""

    def __init__(self, folder, monkeypatch, seed):
        self.folder, self.monkeypatch, self.random = folder, monkeypatch, random.Random(seed)
        self.snapshots = []
        for name, text in {"model.py": MODEL, "fit.py": SCRIPT, "v0/value": 0, "v1/value": 1}.items():
            self.put(name, text)
        for name in ("models/deep.py", "models/wide.py", "shards/README", "classes/a"):
            self.put(name, "V = 0")
        (folder / "current").symlink_to("v0")

    def put(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(str(text))

    def toggle(self, name):
        if (self.folder / name).exists():
            (self.folder / name).unlink()
        else:
            self.put(name, self.digit())

    def digit(self):
        return self.random.randrange(3)

    def edit_a_module(self):
        self.put(f"models/{self.random.choice(ARMS)}.py", f"V = {self.digit()}")

    def edit_data(self):
        self.put(self.random.choice(["v0/value", "v1/value", "shards/0.csv"]), self.digit())

    def add_or_remove(self):
        self.toggle(self.random.choice(["bonus", "shards/0.csv", "shards/1.csv", "classes/b", "classes/c"]))

    def relink(self):
        (self.folder / "current").unlink()
        (self.folder / "current").symlink_to(self.random.choice(["v0", "v1"]))

    def set_a_variable(self):
        self.monkeypatch.setenv("LEVEL", str(self.digit()))

    def touch_what_is_unused(self):
        self.toggle(self.random.choice(["notes.md", "models/unused.py", "shards/notes.txt", "v0/other"]))
        self.monkeypatch.setenv("UNUSED", str(self.digit()))
        return True

    def revert(self):
        copy, level = self.random.choice(self.snapshots)
        shutil.rmtree(self.folder)
        shutil.copytree(copy, self.folder, symlinks=True)
        self.monkeypatch.setenv("LEVEL", level)
        return True

    def snapshot(self):
        copy = shutil.copytree(self.folder, f"snapshot {len(self.snapshots)}", symlinks=True)
        self.snapshots.append((copy, os.environ["LEVEL"]))

    def true_scores(self):
        """By running the model's own code here, with no store at all."""
        with self.monkeypatch.context() as patch:
            patch.chdir(self.folder)
            score = runpy.run_path("model.py")["score"]
            patch.setattr("importlib.import_module", lambda name: type("M", (), runpy.run_path(_file(name))))
            return {arm: score(arm) for arm in ARMS}


def _file(module):
    return module.replace(".", "/") + ".py"


CHANGES = (
    *(World.edit_a_module, World.edit_data, World.add_or_remove, World.relink),
    *(World.set_a_variable, World.touch_what_is_unused, World.revert),
)


@pytest.mark.parametrize("commands", [ONE_COMMAND, THREE_STEPS], ids=["one command", "three steps"])
def test_the_table_is_always_that_of_an_empty_store(lab, monkeypatch, commands):
    monkeypatch.setenv("LEVEL", "0")
    world = World(lab.folder / "project", monkeypatch, seed=0)
    arms = {arm: {"model": arm} for arm in ARMS}
    study = lab.write(**commands, workdir="project", recipe={"model": ""}, arms=arms)
    lab.run(study)
    more = world.random.choices(CHANGES, k=int(os.environ.get("HARNESS_TEST_EDITS", 5)))
    for change in [*CHANGES, *more]:
        world.snapshot()
        trained = Path("calls").read_text()
        needs_no_training = change(world)
        lab.run(study)
        assert lab.scores() == world.true_scores(), change.__name__
        if needs_no_training:
            assert Path("calls").read_text() == trained, change.__name__

    table = lab.table()
    lab.run(study, "--store", lab.new_store(lab.folder / "empty"))
    assert lab.table().equals(table)
