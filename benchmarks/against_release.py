"""Time this checkout's training step against an earlier commit's. The two versions take turns, step by step."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from harness.bench.cases import TIMED_STEPS, write_weights

ROOT = Path(__file__).resolve().parents[1]
CONTENDER = """
import sys, time
from pathlib import Path
from harness.bench.ours import harness
from harness.bench.workload import Workload

def tick(_):
    global began
    print(time.perf_counter() - began, flush=True)
    sys.stdin.readline()
    began = time.perf_counter()

encoder, case, folder, *numbers = sys.argv[1:]
sys.stdin.readline()
began = time.perf_counter()
harness(Workload(encoder, case, Path(folder), "cpu", *map(int, numbers)), tick)
"""
"""The program that each version runs. It takes a step for each line that it reads, and prints the step's seconds."""


def race(trees: dict[Path, list[object]], steps: int) -> list[float]:
    """Each version's mean seconds for a step, leaving out the first fifth of the steps as a warm-up.

    Args:
        trees: The arguments for `CONTENDER`, by the folder that holds a version's source.
        steps: How many steps each version takes.
    """
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", CONTENDER, *map(str, arguments)],
                    cwd=tree,
                    env=os.environ | {"PYTHONPATH": str(tree)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for tree, arguments in trees.items()
        ]
        laps: list[list[float]] = [[] for _ in processes]
        for _ in range(steps):
            for process, seconds in zip(processes, laps, strict=True):
                assert process.stdout
                print(file=process.stdin, flush=True)
                seconds.append(float(process.stdout.readline()))
    return [fmean(seconds[steps // 5 :]) for seconds in laps]


def extract_commit(commit: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--encoders", nargs="+", default=["tiny", "minilm", "base"])
    parser.add_argument("--case", default="joint")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument(
        "--bf16", action="store_true", help="use bf16 in this checkout, but not in the commit"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        old_tree = Path(scratch)
        extract_commit(arguments.commit, old_tree)
        for encoder in arguments.encoders:
            weights = old_tree / encoder
            write_weights(encoder, weights)
            steps = 2 * TIMED_STEPS[encoder]
            workload = [encoder, arguments.case, weights]
            sizes = [arguments.threads, steps, arguments.batch_size]
            trees = {
                tree: [*workload, int(bf16), *sizes]
                for tree, bf16 in ((old_tree, False), (ROOT, arguments.bf16))
            }
            before, now = race(trees, steps)
            print(
                f"{encoder}: {1000 * before:,.1f} ms then, {1000 * now:,.1f} ms now: {before / now:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
