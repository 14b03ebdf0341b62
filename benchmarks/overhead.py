"""Measure the time that the harness adds to a trial of a user's code, and whether that grows with the number of trials.

The same script is timed in a plain loop and through the harness, on one worker, with MLflow's logging included.
A study of 4 trials gives the cost of starting and reporting, which is subtracted.
A longer study loads MLflow while its trials run, which can make the trials of a small one seem cheaper.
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
"""Instant training code, which serves both as a function and as a script."""
STUDIES = {"script": "command: python train.py {level} {seed}", "function": "trainer: train:train"}
FEW_TRIALS = 4
LIMIT_SECONDS = 0.3
"""The benchmark fails if the harness adds more than this to a trial."""
LIMIT_GROWTH = 1.25
"""The benchmark fails if the added time grows by more than this factor from the smaller study to the larger."""


def python_seconds(folder: Path, *arguments: object) -> float:
    """The seconds that Python takes with these arguments."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def study_seconds(folder: Path, kind: str, trials: int) -> float:
    """The seconds that a study of a `script` or a `function` takes in a new store."""
    (folder / "study.yaml").write_text(f"{STUDIES[kind]}\nseeds: {trials // 2}\ngrid: {{level: [1, 2]}}\n")
    store = tempfile.mkdtemp(dir=folder)
    return python_seconds(
        folder, "-m", "harness.study", "study.yaml", "--store", store, "--workers", 1, "--no-figures"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs=2, default=[300, 1000], metavar="N")
    sizes = parser.parse_args().trials
    missed_a_limit = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "train.py").write_text(CODE)
        script_alone = fmean(python_seconds(folder, "train.py", 1, seed) for seed in range(50))
        print(f"The script alone: {script_alone:.3f} s")
        for kind, code_alone in (("script", script_alone), ("function", 0.0)):
            fixed = study_seconds(folder, kind, FEW_TRIALS)
            added = []
            for size in sizes:
                per_trial = (study_seconds(folder, kind, size) - fixed) / (size - FEW_TRIALS)
                added.append(per_trial - code_alone)
            shown = ", ".join(
                f"{seconds:.3f} s at {size:,} trials" for seconds, size in zip(added, sizes, strict=True)
            )
            in_smaller, in_larger = added
            growth = in_larger / in_smaller
            print(f"Added to a {kind}: {shown} ({growth:.2f}x), after {fixed:.0f} s for the command")
            if max(added) > LIMIT_SECONDS or in_larger > LIMIT_GROWTH * in_smaller:
                missed_a_limit = True
    return int(missed_a_limit)


if __name__ == "__main__":
    sys.exit(main())
