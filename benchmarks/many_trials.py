"""Run 2,000 instant trials through the driver into a real store, check the report, and time `harness.status`."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = 50
TRAINER = "def train(config, seed):\n    return {'quality': config['level'] + (seed * config['level']) % 7}\n"


def timed(folder: str, *command: str) -> float:
    """The seconds that `python -m` takes with these arguments."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def status_times(folder: str) -> list[float]:
    """The seconds that each of 20 calls of `harness.status` takes, while the study trains more seeds on every core."""
    train = [sys.executable, "-m", "harness.study", "many.yaml", "--seeds", str(2 * SEEDS), "--out", "more"]
    status = [sys.executable, "-m", "harness.status", "--json"]
    with subprocess.Popen(train, cwd=folder, stdout=subprocess.DEVNULL) as driver:
        while not json.loads(subprocess.check_output(status, cwd=folder))[0]["running"]:
            time.sleep(0.5)
        times = [timed(folder, "harness.status") for _ in range(20)]
        driver.terminate()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=40, help=f"each runs {SEEDS} seeds")
    arms = parser.parse_args().arms
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "instant.py").write_text(TRAINER)
        study = f"trainer: instant:train\nseeds: {SEEDS}\ngrid: {{level: {list(range(arms))}}}\n"
        Path(folder, "many.yaml").write_text(study)
        run_seconds = timed(folder, "harness.study", "many.yaml", "--no-figures")
        report_seconds = timed(folder, "analysis.report", "--out", "rebuilt")
        with Path(folder, "rebuilt/many/results.csv").open() as file:
            reported = {(row["arm"], row["seed"]) for row in csv.DictReader(file)}
        status_seconds = status_times(folder)
    trials = arms * SEEDS
    print(
        f"Ran and logged {trials:,} trials in {run_seconds:.0f} s, {1000 * run_seconds / trials:.0f} ms each"
    )
    print(f"Reported {len(reported):,} of them from the store in {report_seconds:.0f} s")
    fastest, slowest = min(status_seconds), max(status_seconds)
    print(f"harness.status took {fastest:.2f} to {slowest:.2f} s beside a running study")
    return int(len(reported) != trials)


if __name__ == "__main__":
    sys.exit(main())
