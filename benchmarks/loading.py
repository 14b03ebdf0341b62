"""Time and peak memory from a CSV of synthetic pairs to a study that is ready to train, at two sizes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from harness.streams import stream
from harness.trainers.bert.model.resolve import resolve_encoder

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
WORDS_PER_TEXT = 12
"""About a Quora question."""
CHUNK = 100_000


def write_pairs(path: Path, rows: int) -> None:
    vocabulary = (
        Path(str(resolve_encoder(ENCODER, path.parent).folder), "vocab.txt").read_text("utf-8").split()
    )
    words, rng = (
        np.array([word for word in vocabulary if word.isascii() and word.isalpha()], object),
        stream("pairs"),
    )
    with path.open("w") as file:
        file.write("first,second,label\n")
        for start in range(0, rows, CHUNK):
            drawn = words[
                rng.integers(len(words), size=(min(CHUNK, rows - start), 2, WORDS_PER_TEXT))
            ].tolist()
            file.writelines(f"{' '.join(a)}?,{' '.join(b)}?,{row % 2}\n" for row, (a, b) in enumerate(drawn))


def load(rows: int) -> tuple[float, float]:
    """Seconds and gigabytes to read, check, split, hash and tokenise."""
    with tempfile.TemporaryDirectory() as scratch:
        write_pairs(Path(scratch, "pairs.csv"), rows)
        Path(scratch, "study.yaml").write_text(
            f"recipe: {{encoder: {ENCODER}, tasks: {{pairs: {{train: pairs.csv}}}}}}"
        )
        began = time.perf_counter()
        command = [sys.executable, "-m", "harness.study", "study.yaml", "--prefetch"]
        process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("The study did not load.")
        return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[300_000, 3_000_000])
    sizes = parser.parse_args().rows
    measured = []
    for rows in sizes:
        measured.append(load(rows))
        print(f"{rows:>9,} pairs: {measured[-1][0]:.1f} s, {measured[-1][1]:.2f} GB", flush=True)
    seconds, memory = (large / small for small, large in zip(*measured, strict=True))
    print(f"{sizes[1] / sizes[0]:g}x the rows take {seconds:.1f}x the time and {memory:.1f}x the memory")


if __name__ == "__main__":
    main()
