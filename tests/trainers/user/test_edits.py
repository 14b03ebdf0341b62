"""Whatever is done to a project's files between commands, the table is the one that an empty store would give.

HARNESS_TEST_EDITS sets how many random edits are made.
"""

import os
import random
import runpy
import shutil
from pathlib import Path

MODEL = """
import glob, importlib, os

def score(arm):
    total = importlib.import_module(f"models.{arm}").V
    total += 10 * sum(int(open(name).read()) for name in glob.glob("shards/*.csv"))
    total += 1000 * int(open(os.path.realpath("current/value")).read())
    if os.path.exists("bonus"):
        total += 10_000
    if arm == "wide":
        total += 100_000 * len(os.listdir("classes"))
    return total + 1_000_000 * int(os.environ.get("LEVEL", 0))
"""
SCRIPT = """
import sys
from model import score
open("../calls", "a").write(".")
print(f"val_acc={score(sys.argv[1])}")
"""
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


def test_the_table_is_always_that_of_an_empty_store(lab, monkeypatch):
    monkeypatch.setenv("LEVEL", "0")
    world = World(lab.folder / "project", monkeypatch, seed=0)
    arms = {arm: {"model": arm} for arm in ARMS}
    study = lab.write(command="python fit.py {model}", workdir="project", recipe={"model": ""}, arms=arms)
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
