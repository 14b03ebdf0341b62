"""What tracing many data files costs a script, and what checking them costs a rerun with nothing to train."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from analysis.sources.store import find_one

SCRIPT = """
import glob, sys, time
total, seconds_each = 0, float(sys.argv[1])
for name in glob.glob("data/*/*.txt"):
    with open(name) as file:
        total += int(file.read())
    until = time.perf_counter() + seconds_each
    while time.perf_counter() < until:
        pass
print(f"val_acc={total}")
"""
FILES_PER_FOLDER = 1000


def timed(folder: Path, *words: str) -> float:
    """The seconds that a Python command takes in a folder."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def study(folder: Path, seconds_each: float, seeds: int) -> float:
    """Run the script as a study of one arm, and return the command's seconds."""
    (folder / "files.yaml").write_text(
        f"command: python fit.py {seconds_each} {{seed}}\nseeds: {seeds}\nrecipe: {{}}\n"
    )
    return timed(folder, "-m", "harness.study", "files.yaml", "--no-figures")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--trials", type=int, nargs=2, default=[10, 100], metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "fit.py").write_text(SCRIPT)
        for number in range(arguments.files):
            path = folder / "data" / str(number // FILES_PER_FOLDER) / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("1")
        alone = timed(folder, "fit.py", "0.001")
        study(folder, 0.001, seeds=1)
        (trial,) = find_one("files", folder / "mlruns", None).load().trials
        assert trial.result
        traced = trial.result.seconds
        print(
            f"1 ms on each file: {alone:.1f} s alone, {traced:.1f} s as a trial ({traced / alone:.3f}x)",
            flush=True,
        )
        reruns = []
        for trials in arguments.trials:
            study(folder, 0, trials)
            reruns.append(min(study(folder, 0, trials) for _ in range(2)))
            print(
                f"A rerun of {trials} trials: {reruns[-1]:.1f} s ({reruns[-1] / reruns[0]:.2f}x)", flush=True
            )


if __name__ == "__main__":
    main()
