"""SIGKILL the driver, a worker or a script at seeded moments, and check that the study ends as if undisturbed."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from harness.store.client import Connection
from harness.store.names import KIND

STUDY = """
profile: smoke
seeds: 2
recipe:
  max_length: 32
  tasks: {{sst: {{dataset: sst}}, qqp: {{dataset: qqp}}, sts: {{dataset: sts}}}}
  stages:
    pretrain: {{tasks: [qqp], epochs: {epochs}}}
    joint: {{epochs: {epochs}, steps: 1500}}
arms:
  plain: {{}}
  both: {{stages.joint.pcgrad: true, stages.joint.smart.weight: 1}}
"""
SCRIPT_STUDY = """
command: python train.py {{gain}} {{seed}} {{dir}} {epochs}
seeds: 2
result: best
grid: {{gain: [1, 2]}}
"""
SCRIPT = """
import os, random, subprocess, sys, time
gain, seed, folder, epochs = sys.argv[1:]
subprocess.Popen(["sleep", "1000"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
saved = os.path.join(folder, "epoch")
for epoch in range(int(os.readlink(saved)) if os.path.islink(saved) else 0, int(epochs)):
    time.sleep(0.25)
    with open(os.path.join(folder, "metrics.jsonl"), "a") as file:
        file.write('{"epoch": %d, "accuracy": %r}\\n' % (epoch, int(gain) * random.Random(f"{seed} {epoch}").random()))
    os.symlink(str(epoch + 1), f"{saved} {os.getpid()}")
    os.replace(f"{saved} {os.getpid()}", saved)
    os.makedirs(os.path.join(folder, "done", str(epoch)), exist_ok=True)
"""
"""A training script that resumes from the trial's folder, and leaves a child process running."""
EPOCH_FILES = ("cache/epochs/*.json", "checkpoints/*/own/done/*")
"""The files in the store that each stand for a finished epoch: BERT's, and the script's."""
TRIALS = 4
TIMEOUT_SECONDS = 300
TABLES = ("table.md", "table.tex", "table.csv", "results.csv")


class Subject:
    """A running study whose processes can be killed, with a separate folder and store."""

    def __init__(self, folder: Path, study: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.store = folder / "mlruns"
        self.study = study
        self.has_script = "command:" in study.read_text()
        self.family: set[psutil.Process] = set()
        """Every process that a driver was seen to have started. None should be left at the end."""
        self.start()

    def start(self) -> None:
        """Start a driver, which resumes the study if an earlier driver was killed."""
        flags = ["--workers", "2", "--threads", "1", "--no-figures", "--checkpoint-minutes", "0.001"]
        with (self.folder / "log").open("a") as log:
            command = [sys.executable, "-m", "harness.study", str(self.study), *flags]
            self.driver = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def workers(self) -> list[psutil.Process]:
        """The driver's live workers, the oldest first."""
        children = psutil.Process(self.driver.pid).children()
        self.record_family()
        with suppress(psutil.NoSuchProcess):
            return sorted(filter(_alive, children), key=lambda child: child.create_time())
        return []

    def record_family(self) -> None:
        self.family.update(psutil.Process(self.driver.pid).children(recursive=True))

    def kill_script(self) -> bool:
        """Kill one running script, and return whether there was one."""
        with suppress(psutil.NoSuchProcess):
            for child in (child for worker in self.workers() for child in worker.children()):
                if "train.py" in child.cmdline():
                    child.kill()
                    return True
        return False

    def count(self, pattern: str) -> int:
        """How many files in the store match a glob."""
        with suppress(FileNotFoundError):
            return len(list(self.store.glob(pattern)))
        return 0

    def epochs_finished(self) -> int:
        return sum(map(self.count, EPOCH_FILES))

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if self.driver.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(
                    f"The study ended or hung before its kill:\n{(self.folder / 'log').read_text()}"
                )
            time.sleep(0.001)

    def wait_for_moment(self, moment: str, rng: random.Random) -> None:
        if moment == "creating the database":
            self.wait_for(lambda: self.count(".mlflow.db.*"))
            return
        if moment == "starting":
            time.sleep(rng.uniform(0, 3))
            return
        # The study makes progress between two kills, or a trial would be given up for crashing too often.
        new_epochs = 4 if self.has_script else 1
        target = self.epochs_finished() + new_epochs
        self.wait_for(lambda: self.epochs_finished() >= target)
        time.sleep(rng.uniform(0, 0.1))
        if moment == "writing a checkpoint":
            self.wait_for(lambda: self.count("checkpoints/*/.*"))

    def kill(self, victim: str) -> None:
        """Kill a `script`, a `worker` or the `driver`. A killed driver is started again."""
        if victim == "script":
            self.wait_for(self.kill_script)
        elif victim == "worker":
            self.wait_for(self.workers)
            self.workers()[0].kill()
        else:
            self.record_family()
            self.driver.kill()
            self.driver.wait()
            self.start()

    def finish(self) -> dict[str, bytes]:
        """Wait for the study to end, and return the contents of the report's tables by file name."""
        if self.driver.wait(TIMEOUT_SECONDS):
            raise SystemExit(f"The study failed:\n{(self.folder / 'log').read_text()}")
        return {name: (self.folder / "reports" / self.study.stem / name).read_bytes() for name in TABLES}

    def runs(self) -> Counter[tuple[str, str]]:
        """How many MLflow runs the store has of each kind and status."""
        connection = Connection(self.store)
        experiments = [experiment.experiment_id for experiment in connection.experiments()]
        return Counter((run.data.tags[KIND], run.info.status) for run in connection.runs(experiments, ""))


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def plan_kills(count: int, rng: random.Random, script: bool) -> list[tuple[str, str]]:
    """The victim and the moment of each kill. A BERT study's first kills are at the most delicate moments."""
    if script:
        return [(rng.choice(["driver", "worker", "script"]), "training") for _ in range(count)]
    kills = [
        ("driver", "creating the database"),
        ("worker", "writing a checkpoint"),
        ("driver", "writing a checkpoint"),
    ]
    while len(kills) < count:
        victim = rng.choice(["driver", "worker"])
        moments = ["training", "writing a checkpoint"]
        previous_victim, _ = kills[-1]
        if victim == previous_victim == "driver":
            moments.append("starting")
        kills.append((victim, rng.choice(moments)))
    return kills[:count]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--script", action="store_true", help="run a script study, and not BERT")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    rng = random.Random(arguments.seed)
    kills = plan_kills(arguments.kills, rng, arguments.script)
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(scratch, "kills.yaml")
        if arguments.script:
            study.write_text(SCRIPT_STUDY.format(epochs=10 + 4 * arguments.kills))
        else:
            study.write_text(STUDY.format(epochs=1 + arguments.kills))
        Path(scratch, "train.py").write_text(SCRIPT)
        expected = Subject(Path(scratch, "calm"), study).finish()
        subject = Subject(Path(scratch, "killed"), study)
        try:
            for victim, moment in kills:
                subject.wait_for_moment(moment, rng)
                subject.kill(victim)
            tables = subject.finish()
        finally:
            subject.driver.kill()
        time.sleep(2)  # A killed worker's trial has a second to end.
        runs = subject.runs()
        orphans = list(filter(_alive, subject.family))
    for (victim, moment), count in sorted(Counter(kills).items()):
        print(f"{count:3} kills of the {victim} while {moment}")
    print(f"tables identical: {tables == expected}; runs: {dict(runs)}; orphan processes: {len(orphans)}")
    expected_runs = Counter({("trial", "FINISHED"): TRIALS, ("study", "FINISHED"): 1})
    return int(tables != expected or runs != expected_runs or bool(orphans))


if __name__ == "__main__":
    sys.exit(main())
