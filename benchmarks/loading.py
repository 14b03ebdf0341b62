"""Measure the time and peak memory that a study takes to load a CSV of synthetic pairs, at two sizes."""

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
"""About the length of a Quora question."""
ROWS_PER_CHUNK = 100_000
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def write_pairs(path: Path, rows: int) -> None:
    """Write a CSV of labelled pairs of texts, made of random words from the encoder's vocabulary."""
    encoder = resolve_encoder(ENCODER, path.parent)
    vocabulary = Path(str(encoder.folder), "vocab.txt").read_text("utf-8").split()
    words = np.array([word for word in vocabulary if word.isascii() and word.isalpha()], object)
    rng = stream("pairs")
    with path.open("w") as file:
        file.write("first,second,label\n")
        for start in range(0, rows, ROWS_PER_CHUNK):
            shape = (min(ROWS_PER_CHUNK, rows - start), 2, WORDS_PER_TEXT)
            pairs = words[rng.integers(len(words), size=shape)].tolist()
            for row, (first, second) in enumerate(pairs):
                file.write(f"{' '.join(first)}?,{' '.join(second)}?,{row % 2}\n")


def load(rows: int) -> tuple[float, float]:
    """The seconds and the peak gigabytes needed to read, check, split, hash and tokenise some pairs."""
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
        return time.perf_counter() - began, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[300_000, 3_000_000])
    sizes = parser.parse_args().rows
    measured = []
    for rows in sizes:
        seconds, gigabytes = load(rows)
        measured.append((rows, seconds, gigabytes))
        print(f"{rows:>9,} pairs: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
    row_ratio, time_ratio, memory_ratio = (large / small for small, large in zip(*measured, strict=True))
    print(f"{row_ratio:g}x the rows take {time_ratio:.1f}x the time and {memory_ratio:.1f}x the memory")


if __name__ == "__main__":
    main()
