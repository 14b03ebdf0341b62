"""The time and memory of `analysis.runs` on 100 arms of 100,000 examples, and on a tenth of those examples.

    python -m benchmarks.many_examples

The scores are synthetic, and come in 200 clusters. Each report is built in a new process, with its figures and page.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from harness.streams import stream

ARMS, EXAMPLES, CLUSTERS = 100, 100_000, 200
LIMIT_SECONDS, LIMIT_MEGABYTES, LIMIT_RATIO = 60, 2000, 10


def write_scores(path: Path, examples: int) -> None:
    """Write a row for each arm and example, as CSV or as Parquet. Arms with higher numbers are slightly better."""
    rng = stream("many examples")
    ids = pa.array([f"question-{number}" for number in range(examples)])
    topics = pa.array([f"topic-{number % CLUSTERS}" for number in range(examples)])
    hardness = rng.normal(size=examples)
    schema = pa.schema({"model": pa.string(), "id": pa.string(), "topic": pa.string(), "acc": pa.int8()})
    writer_type = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
    with writer_type(path, schema) as writer:
        for arm in range(ARMS):
            right = (hardness + rng.normal(size=examples) < arm / 1000).astype(np.int8)
            writer.write_table(
                pa.table([pa.repeat(f"model-{arm}", examples), ids, topics, right], schema=schema)
            )


def measure(path: Path) -> tuple[float, float]:
    """Report on a file in a new process. Returns the processor's seconds, and the peak megabytes."""
    flags = [
        "--arm",
        "model",
        "--metric",
        "acc",
        "--example",
        "id",
        "--cluster",
        "topic",
        "--out",
        str(path.parent),
    ]
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "analysis.runs", str(path), *flags], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"The report on {path.name} failed.")
    seconds = usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    elapsed = time.perf_counter() - start
    print(
        f"{path.name}: {seconds:.1f} s of CPU time ({elapsed:.1f} s in all), {megabytes:.0f} MB", flush=True
    )
    return seconds, megabytes


def main() -> int:
    argparse.ArgumentParser(description="Time a report of 100 arms x 100,000 examples.").parse_args()
    has_failed = False
    for suffix in (".parquet", ".csv"):
        costs = []
        for examples in (EXAMPLES // 10, EXAMPLES):
            with tempfile.TemporaryDirectory() as temporary:
                path = Path(temporary, f"scores-{examples}{suffix}")
                write_scores(path, examples)
                costs.append(measure(path))
        (small_seconds, _), (seconds, megabytes) = costs
        ratio = seconds / small_seconds
        print(f"Ten times the examples take {ratio:.1f} times as long.")
        has_failed |= seconds > LIMIT_SECONDS or megabytes > LIMIT_MEGABYTES or ratio > LIMIT_RATIO
    print(f"The limits are {LIMIT_SECONDS} s, {LIMIT_MEGABYTES} MB and {LIMIT_RATIO} times.")
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
