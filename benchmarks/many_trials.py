"""Run 2,000 instant trials through the driver into a real store, and check that its report holds them all."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = 50
TRAINER = "def train(config, seed):\n    return {'quality': config['level'] + (seed * config['level']) % 7}\n"


def timed(folder: str, *command: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=40, help=f"each runs {SEEDS} seeds")
    arms = parser.parse_args().arms
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "instant.py").write_text(TRAINER)
        study = f"trainer: instant:train\nseeds: {SEEDS}\ngrid: {{level: {list(range(arms))}}}\n"
        Path(folder, "many.yaml").write_text(study)
        running = timed(folder, "harness.study", "many.yaml", "--no-figures")
        reporting = timed(folder, "analysis.report", "--out", "rebuilt")
        with Path(folder, "rebuilt/many/results.csv").open() as file:
            reported = {(row["arm"], row["seed"]) for row in csv.DictReader(file)}
    trials = arms * SEEDS
    print(f"Ran and logged {trials:,} trials in {running:.0f} s, {1000 * running / trials:.0f} ms each")
    print(f"Reported {len(reported):,} of them from the store in {reporting:.0f} s")
    return int(len(reported) != trials)


if __name__ == "__main__":
    sys.exit(main())
