"""What the harness adds to a trial of a user's code, and whether that grows with the number of trials.

The same script is timed in a plain loop and through the harness, on one worker, with MLflow's logging included.
A study of 4 trials gives the cost of starting and reporting, which is taken off.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

CODE = """
import sys
def train(config, seed):
    return {"accuracy": config["level"] + seed * config["level"] % 7}
if __name__ == "__main__":
    print("accuracy =", train({"level": int(sys.argv[1])}, int(sys.argv[2]))["accuracy"])
"""
STUDIES = {"script": "command: python train.py {level} {seed}", "function": "trainer: train:train"}
FEW = 4
LIMIT_SECONDS = 0.3
LIMIT_GROWTH = 1.25


def seconds(folder: Path, *arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def study_seconds(folder: Path, kind: str, trials: int) -> float:
    (folder / "study.yaml").write_text(f"{STUDIES[kind]}\nseeds: {trials // 2}\ngrid: {{level: [1, 2]}}\n")
    store = tempfile.mkdtemp(dir=folder)
    return seconds(
        folder, "-m", "harness.study", "study.yaml", "--store", store, "--workers", 1, "--no-figures"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs=2, default=[100, 1000], metavar="N")
    sizes, missed = parser.parse_args().trials, False
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("train.py").write_text(CODE)
        alone = fmean(seconds(folder, "train.py", 1, seed) for seed in range(50))
        print(f"The script alone: {alone:.3f} s")
        for kind in STUDIES:
            fixed, own = study_seconds(folder, kind, FEW), alone if kind == "script" else 0
            added = [(study_seconds(folder, kind, size) - fixed) / (size - FEW) - own for size in sizes]
            shown = ", ".join(
                f"{value:.3f} s at {size:,} trials" for value, size in zip(added, sizes, strict=True)
            )
            print(
                f"Added to a {kind}: {shown} ({added[1] / added[0]:.2f}x), after {fixed:.0f} s for the command"
            )
            missed |= max(added) > LIMIT_SECONDS or added[1] > LIMIT_GROWTH * added[0]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
