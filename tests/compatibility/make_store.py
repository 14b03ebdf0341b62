"""Write a small store of the current format, for later releases to open: python -m tests.compatibility.make_store

Run it once for each new format. An archive that has been released is never written again.
"""

import shutil
import signal
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from harness import disk, study
from harness.data.catalog.synthetic import generate
from harness.driver import executors
from harness.driver.worker import run_job
from harness.store.folder import FORMAT
from harness.trainers.bert.training.learner import Learner
from harness.trainers.job import Channel
from tests.lab import InProcessExecutor

FILES = {
    "micro.yaml": "encoder: micro\nlr: 100",
    "recipe.yaml": """
max_length: 16
tasks:
  mood: {train: sst.csv, dev_fraction: 0.25}
  match: {train: sts.csv, dev_fraction: 0.25}
stages:
  pre: {tasks: [mood], epochs: 1}
  joint: {epochs: 1}
""",
    "arms.yaml": """
profile: micro.yaml
seeds: 2
recipe: recipe.yaml
arms:
  plain: {}
  both: {stages.joint: {pcgrad: true, smart: {weight: 1}}}
  together: {ensemble: [plain, both]}
""",
    "kept.yaml": "profile: micro.yaml\nseeds: [7]\nrecipe: recipe.yaml",
    "stopped.yaml": "profile: micro.yaml\nseeds: [7]\nrecipe: {extends: recipe.yaml, stages.joint.pcgrad: true}",
    "tuned.yaml": """
seeds: 2
trainer: toy:train
recipe: {x: 0}
search: {trials: 6, confirm: 1, space: {x: {low: 0, high: 40}}}
""",
    "toy.py": """
def train(config, seed, report):
    for epoch in range(3):
        report(quality=epoch - abs(config["x"] - 7))
    return {"quality": 2 - abs(config["x"] - 7) + seed / 1e4}
""",
}


def write_inputs():
    for name, text in FILES.items():
        Path(name).write_text(f"{text.strip()}\n")
    for name in ("sst", "sts"):
        generate(name, {"train": 32, "dev": 4})["train"].table.to_pandas().to_csv(f"{name}.csv", index=False)


def run_studies():
    assert study.main(["arms.yaml", "tuned.yaml", "--no-figures", "--out", "expected"]) == 0
    # Checkpoints do not compress, so the archive holds few.
    assert disk.main(["--free", "all"]) == 0
    assert study.main(["kept.yaml", "--no-figures", "--out", "expected"]) == 0
    step = Learner.step

    def interrupted(learner, *arguments):
        """After one of the joint epoch's three steps."""
        step(learner, *arguments)
        Channel.signalled = True
        signal.raise_signal(signal.SIGINT)

    with patch.object(Learner, "step", interrupted):
        assert study.main(["stopped.yaml"]) == 130


def packed(entry):
    """Without what names this machine, or is no part of the store."""
    name = Path(entry.name)
    if name.name == "driver.txt" or ("expected" in name.parts and entry.isfile() and name.suffix != ".csv"):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = Path(__file__).resolve().with_name(f"format-{FORMAT}.tar.xz")
    folder = Path(tempfile.gettempdir(), f"format-{FORMAT}")
    if archive.exists():
        raise SystemExit(f"{archive.name} exists. A change of format needs a new FORMAT.")
    folder.mkdir()
    lab = SimpleNamespace(run_job=run_job)
    try:
        with chdir(folder), patch.object(executors, "LocalExecutor", lambda o: InProcessExecutor(lab, o)):
            write_inputs()
            run_studies()
        with tarfile.open(archive, "w:xz") as file:
            file.add(folder, ".", filter=packed)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
