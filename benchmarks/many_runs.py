"""The time and memory that `analysis.runs` takes for 10,000 and 100,000 synthetic runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from harness.streams import stream

ARMS = 10
SHAPES = {"more seeds": lambda runs: 1, "more data sets": lambda runs: runs // 1000}
"""For each way in which a table can grow, a function from the number of runs to the number of data sets."""


def measure(runs: int, datasets: int, folder: Path) -> tuple[float, float]:
    """The seconds and peak GB that the command takes, from start to finished report with figures."""
    place = np.arange(runs)
    noise = stream("many runs").normal(0, 0.01, (2, runs))
    columns = {"model": place % ARMS, "data": place // ARMS % datasets, "seed": place // (ARMS * datasets)}
    columns |= {"accuracy": 0.8 + 0.001 * columns["model"] + noise[0], "loss": 0.5 + noise[1]}
    pd.DataFrame(columns).to_csv(folder / "runs.csv", index=False)
    command = [sys.executable, "-m", "analysis.runs", str(folder / "runs.csv"), "--out", str(folder / "out")]
    command += ["--arm", "model", "--metric", "accuracy", "loss"]
    if datasets > 1:
        command += ["--across", "data"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The command failed.")
    return time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    missed = False
    for shape, datasets in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            few, _ = measure(10_000, datasets(10_000), Path(folder))
            many, memory = measure(100_000, datasets(100_000), Path(folder))
        print(
            f"With {shape}: {few:.1f} s for 10,000; {many:.1f} s ({many / few:.1f}x) and {memory:.2f} GB for 100,000"
        )
        missed |= many > 10 * few or memory > 1
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
