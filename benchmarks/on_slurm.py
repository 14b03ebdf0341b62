"""Run studies on the Slurm that `.ci/slurm` starts: compare their tables with local ones, and count the calls."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.kills import TABLES
from harness import slurm

SCRIPT = """
import os, random, sys, time
rate, seed, folder, epochs = sys.argv[1:]
saved = os.path.join(folder, "epoch")
for epoch in range(int(os.readlink(saved)) if os.path.islink(saved) else 0, int(epochs)):
    time.sleep(1)
    noise = random.Random(f"{rate} {seed} {epoch}").gauss(0, 0.02)
    with open(os.path.join(folder, "metrics.jsonl"), "a") as file:
        file.write('{"epoch": %d, "accuracy": %r}\\n' % (epoch, 0.8 - (float(rate) - 0.3) ** 2 + noise))
    os.symlink(str(epoch + 1), f"{saved} {os.getpid()}")
    os.replace(f"{saved} {os.getpid()}", saved)
"""
"""A training script that sleeps a second an epoch, and resumes from the trial's folder."""
COMMAND = "command: python train.py {rate} {seed} {dir} {epochs}\n"
STUDIES = {
    "seeds": COMMAND
    + "recipe: {rate: 0.3, epochs: 1}\nseeds: 3\nmax_seeds: 8\ngrid: {rate: [0.3, 0.45, 0.9]}",
    "tuned": COMMAND + "recipe: {rate: 0.3, epochs: 1}\nseeds: 2\narms: {short: {}, long: {epochs: 2}}\n"
    "tune: {trials: 4, space: {rate: {low: 0.0, high: 1.0}}}",
    "long": COMMAND + "recipe: {rate: 0.3, epochs: 130}\nseeds: 1\ngrid: {rate: [0.3, 0.9]}",
    "many": "command: [sh, -c, 'echo accuracy: 0.{rate}{seed}']\nrecipe: {rate: 1}\ngrid: {rate: [1, 2]}",
}
PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol", "sacct", "sinfo", "srun")
TIMEOUT_SECONDS = 7200


class Site:
    """A working folder with a store, in which one study runs."""

    def __init__(self, folder: Path, study: str, *flags: str) -> None:
        folder.mkdir()
        self.folder, self.name = folder, Path(study).stem
        self.command = [
            sys.executable,
            "-m",
            "harness.study",
            study,
            "--no-figures",
            "--threads",
            "1",
            *flags,
        ]
        self.start()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.driver = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)

    def jobs(self, name: str = "jobs") -> list[slurm.QueueEntry]:
        """The jobs that are queued or running: the trials', or with `detached` the driver's."""
        prefix = str(self.folder / "mlruns" / name)
        return [
            job for job in slurm.own_jobs().values() if job.script.startswith(prefix) and not job.has_ended
        ]

    def wait_for_training(self) -> None:
        _wait_until(lambda: len(list(self.folder.glob("mlruns/checkpoints/*/own/metrics.jsonl"))) == 2)

    def tables(self) -> list[bytes]:
        """Wait for the study to end, and return its tables."""
        if self.driver.wait(TIMEOUT_SECONDS):
            raise SystemExit(f"The study failed:\n{(self.folder / 'log').read_text()}")
        _wait_until(lambda: not self.jobs("detached"))
        return [(self.folder / "reports" / self.name / table).read_bytes() for table in TABLES]

    def compare(self, what: str, expected: list[bytes]) -> bool:
        """Print and return whether the study ends with the expected tables and an empty queue."""
        is_identical, left = self.tables() == expected, len(self.jobs())
        logs = (path.read_text() for path in self.folder.glob("mlruns/**/*.log"))
        ended = sum(log.count(" CANCELLED AT ") for log in logs)
        print(
            f"{what}: tables identical: {is_identical}; jobs that Slurm ended: {ended}; left in the queue: {left}"
        )
        return is_identical and not left


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("The study hung.")
        time.sleep(1)


def compare_tables(folder: Path, arguments: argparse.Namespace) -> bool:
    """Run the packaged main study, a study with added seeds and a tuned study, here and on Slurm."""
    studies = [("ablations/encoding.yaml", "--profile", arguments.profile)]
    studies += [(str(folder / f"{name}.yaml"), "--profile", "full") for name in ("seeds", "tuned")]
    outcomes = []
    for study, *flags in studies:
        name = Path(study).stem
        expected = Site(folder / f"{name} here", study, *flags, "--workers", "2").tables()
        on_slurm = Site(folder / f"{name} on Slurm", study, *flags, "--workers", "2", "--slurm", "")
        outcomes.append(on_slurm.compare(name, expected))
    return all(outcomes)


def disturb(folder: Path, _: argparse.Namespace) -> bool:
    """Run one study once for each way in which a job or a driver can be ended, all side by side."""
    study = str(folder / "long.yaml")

    def on_slurm(name: str, options: str = "", *flags: str) -> Site:
        return Site(folder / name, study, "--slurm", options, *flags)

    calm = Site(folder / "calm", study, "--workers", "2")
    sites = {
        "scancel": on_slurm("scancel"),
        "requeue": on_slurm("requeue"),
        "killed driver": on_slurm("killed"),
        "time limit": on_slurm("limit", "--time=1"),
        "detached driver's time limit": on_slurm("detached", "", "--detach", "--slurm-driver", "--time=2"),
    }
    for name in ("scancel", "requeue", "killed driver"):
        sites[name].wait_for_training()
    slurm.cancel([sites["scancel"].jobs()[0].id])
    slurm.call("scontrol", "requeue", sites["requeue"].jobs()[0].id)
    sites["killed driver"].driver.kill()
    sites["killed driver"].driver.wait()
    sites["killed driver"].start()
    expected = calm.tables()
    outcomes = [site.compare(name, expected) for name, site in sites.items()]
    # An urgent job that takes the whole node pre-empts both the trials and the driver.
    site = on_slurm("pre-empted", "", "--detach")
    site.wait_for_training()
    slurm.call("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=sleep 5")
    return all([*outcomes, site.compare("pre-emption of a detached driver and its trials", expected)])


def count_calls(folder: Path, arguments: argparse.Namespace) -> bool:
    """Run many instant trials, with a wrapper around each of Slurm's commands that counts its calls."""
    counters, calls = folder / "bin", folder / "calls"
    counters.mkdir()
    for program in PROGRAMS:
        real = shlex.quote(str(shutil.which(program)))
        (counters / program).write_text(
            f'#!/bin/sh\necho {program} >>{shlex.quote(str(calls))}\nexec {real} "$@"\n'
        )
        (counters / program).chmod(0o755)
    os.environ["PATH"] = f"{counters}{os.pathsep}{os.environ['PATH']}"
    began = time.monotonic()
    flags = ["--seeds", str(arguments.trials // 2), "--workers", str(arguments.workers), "--slurm", ""]
    site = Site(folder / "many", str(folder / "many.yaml"), *flags)
    if site.driver.wait(TIMEOUT_SECONDS):
        raise SystemExit(f"The study failed:\n{(site.folder / 'log').read_text()}")
    counts = Counter(calls.read_text().split())
    trials = len(list(site.folder.glob("mlruns/cache/results/*/result.json")))
    others = counts.total() - counts["sbatch"]
    print(f"{trials:,} trials in {time.monotonic() - began:.0f} s: {dict(counts)}")
    print(f"{others / trials:.3f} calls for each trial, beside sbatch")
    return others < trials


def main() -> int:
    parts = {"tables": compare_tables, "events": disturb, "calls": count_calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--profile", default="demo", help="for tables, the main study's")
    parser.add_argument("--trials", type=int, default=1000, help="for calls")
    parser.add_argument("--workers", type=int, default=8, help="for calls")
    arguments = parser.parse_args()
    if not (os.environ.get("HARNESS_TEST_SLURM") and os.environ.get("SLURM_CONF")):
        raise SystemExit(
            "This cancels and pre-empts jobs, so it runs only on the cluster that .ci/slurm starts."
        )
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "train.py").write_text(SCRIPT)
        for name, text in STUDIES.items():
            (folder / f"{name}.yaml").write_text(text)
        return int(not parts[arguments.part](folder, arguments))


if __name__ == "__main__":
    sys.exit(main())
