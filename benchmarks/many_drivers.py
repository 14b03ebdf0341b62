"""Run four overlapping studies at once on one store, kill their drivers at seeded moments, and check the outcome.

Each table must be the one that its study gives alone. With `--kills 0`, each trial must also be trained only once.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.kills import TABLES
from harness.store.activity import Activity
from harness.store.client import Connection
from harness.store.drivers import live_drivers
from harness.store.names import KIND, TRIAL

SCRIPT_STUDY = """
steps:
  prepare: python train.py {{size}} 0 {{dir}} {seconds}
command: python train.py {{gain}} {{seed}} {{dir}} {seconds} {{prepare.dir}}
seeds: 3
recipe: {{size: 100, gain: 1}}
grid: {{size: {sizes}, gain: {gains}}}
"""
SCRIPT = """
import os, random, sys, time
value, seed, folder, seconds, *prepared = sys.argv[1:]
os.system(f"echo {folder} >>$STARTS")
time.sleep(float(seconds))
with open(f"{folder}/value", "w") as file:
    file.write(value)
if prepared:
    size = open(f"{prepared[0]}/value").read()
    print("accuracy:", random.Random(f"{size} {value} {seed}").random())
"""
BERT_STUDY = """
profile: smoke
seeds: 2
recipe:
  max_length: 32
  tasks: {{sst: {{dataset: sst}}, qqp: {{dataset: qqp}}}}
  stages:
    pretrain: {{tasks: [qqp], epochs: {epochs}}}
    joint: {{epochs: {epochs}}}
arms:
  plain: {{}}
  changed: {change}
"""
BERT_CHANGES = (
    "{stages.joint.pcgrad: true}",
    "{stages.joint.smart.weight: 1}",
    "{stages.joint.pcgrad: true, stages.joint.smart.weight: 1}",
    "{select: last}",
)
NAMES = ("a", "b", "c", "d")
TIMEOUT_SECONDS = 1800


def write_studies(folder: Path, bert: bool, seconds: float, kills: int) -> None:
    (folder / "train.py").write_text(SCRIPT)
    for number, name in enumerate(NAMES):
        text = SCRIPT_STUDY.format(
            sizes=[100, 200 + number % 2], gains=[1, 2 + number, 3 + number], seconds=seconds
        )
        if bert:
            text = BERT_STUDY.format(epochs=3 + kills, change=BERT_CHANGES[number])
        (folder / f"{name}.yaml").write_text(text)


class Site:
    """A working folder with a store, and the drivers that run there."""

    def __init__(self, folder: Path, studies: Path, workers: int) -> None:
        folder.mkdir()
        self.folder, self.studies, self.workers = folder, studies, workers
        self.store, self.starts = folder / "mlruns", folder / "starts"
        self.starts.touch()
        self.drivers: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str) -> None:
        flags = ["--workers", str(self.workers), "--threads", "1", "--no-figures"]
        command = [sys.executable, "-m", "harness.study", str(self.studies / f"{name}.yaml"), *flags]
        with (self.folder / f"{name}.log").open("a") as log:
            environment = os.environ | {"STARTS": str(self.starts)}
            self.drivers[name] = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, env=environment
            )

    def tables(self, name: str) -> list[bytes]:
        """Wait for a study to end, and return its tables."""
        if self.drivers[name].wait(TIMEOUT_SECONDS):
            raise SystemExit(f"The study failed:\n{(self.folder / f'{name}.log').read_text()}")
        return [(self.folder / "reports" / name / table).read_bytes() for table in TABLES]

    def trainings(self) -> int:
        """How often a script was started, or an epoch of BERT was trained to its end."""
        logs = (path.read_text() for path in self.store.glob("cache/results/*/output.log"))
        return len(self.starts.read_text().splitlines()) + sum(log.count(" is done: ") for log in logs)

    def distinct_work(self) -> int:
        """How many distinct epochs the store holds, or if it has none, how many trials and steps."""
        return len(list(self.store.glob("cache/epochs/*"))) or len(list(self.store.glob("cache/results/*")))

    def runs(self) -> Counter[tuple[str, str, str]]:
        """How many MLflow runs there are of each study, tag and status."""
        connection = Connection(self.store)
        return Counter(
            (experiment.name, run.data.tags.get(TRIAL, run.data.tags[KIND]), run.info.status)
            for experiment in connection.experiments()
            for run in connection.runs([experiment.experiment_id], "")
        )

    def living(self) -> list[str]:
        return [name for name, driver in self.drivers.items() if driver.poll() is None]

    def training(self) -> list[str]:
        """The studies whose drivers have a job that has begun to train."""
        logs = self.store / "cache" / "results"
        drivers = {
            job.driver
            for key, job in Activity(self.store).jobs.items()
            if (logs / key / "output.log").exists()
        }
        return [
            name for driver in live_drivers(self.store) if driver.name in drivers for name in driver.studies
        ]

    def kill_at_random(self, kills: int, rng: random.Random) -> int:
        """Kill a driver and start it again, three times in four while it is training. Returns how often."""
        for done in range(kills):
            candidates = self.living if done % 4 == 3 else self.training
            victims: list[str] = []
            while not victims:
                if not self.living():
                    return done
                was_candidate = set(candidates())
                time.sleep(rng.uniform(0.5, 3))
                victims = sorted(was_candidate.intersection(candidates()))
            victim = rng.choice(victims)
            self.drivers[victim].kill()
            self.drivers[victim].wait()
            self.start(victim)
        return kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=3, help="how long each trial of the script sleeps")
    parser.add_argument("--bert", action="store_true", help="run studies that share epochs, and not a script")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_studies(folder, arguments.bert, arguments.seconds, arguments.kills)
        expected, expected_runs = {}, 0
        for name in NAMES:
            alone = Site(folder / f"{name} alone", folder, workers=1 if arguments.bert else 9)
            alone.start(name)
            expected[name] = alone.tables(name)
            expected_runs += alone.runs().total()
        shared = Site(folder / "shared", folder, workers=1)
        try:
            for name in NAMES:
                shared.start(name)
            kills = shared.kill_at_random(arguments.kills, random.Random(arguments.seed))
            identical = sum(shared.tables(name) == expected[name] for name in NAMES)
        finally:
            for driver in shared.drivers.values():
                driver.kill()
        trainings, distinct, runs = shared.trainings(), shared.distinct_work(), shared.runs()
    finished_once = sum(number == 1 and status == "FINISHED" for (_, _, status), number in runs.items())
    print(f"{kills} kills; {identical} of {len(NAMES)} studies have the tables that they give alone")
    print(
        f"{trainings} trainings of {distinct} distinct {'epochs' if arguments.bert else 'trials and steps'}"
    )
    print(
        f"MLflow has {runs.total()} runs of {expected_runs}, and {finished_once} are finished and there once"
    )
    is_wasteful = not kills and trainings != distinct
    has_right_runs = runs.total() == finished_once == expected_runs
    return int(identical < len(NAMES) or kills < arguments.kills or is_wasteful or not has_right_runs)


if __name__ == "__main__":
    sys.exit(main())
