"""The time and memory of a large report: 10 arms x 5 seeds x 40,000 dev examples, read from Parquet files.

    python -m benchmarks.report_speed

The predictions are synthetic. The report is built in a new process, so its figures include every import.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.records import (
    ArmInfo,
    CurvePoint,
    EpochResult,
    Manifest,
    Result,
    StudyRecord,
    TaskInfo,
    TrialRecord,
)
from harness.streams import stream

ROOT = Path(__file__).resolve().parents[1]
ARMS, SEEDS, EPOCHS = 10, 5, 10
LIMIT_SECONDS, LIMIT_MEGABYTES = 30, 1000
TASKS = {
    "sst": TaskInfo(kind="classification", metric="accuracy", classes=tuple("01234"), rows={"dev": 1_101}),
    "qqp": TaskInfo(kind="classification", metric="accuracy", classes=("no", "yes"), rows={"dev": 40_000}),
    "sts": TaskInfo(kind="regression", metric="pearson", rows={"dev": 863}),
}


def examples(name: str) -> pd.DataFrame:
    """A task's dev examples, with random labels and texts."""
    rng, task = stream("examples", name), TASKS[name]
    size = task.rows["dev"]
    labels = rng.integers(len(task.classes), size=size) if task.classes else rng.uniform(0, 5, size)
    lengths = {"id": 12, "text_a": 30, "text_b": 30}
    texts = {column: [rng.bytes(length).hex() for _ in range(size)] for column, length in lengths.items()}
    return pd.DataFrame({"split": "dev", "task": name, **texts, "label": labels.astype(np.float64)})


def predicted(frame: pd.DataFrame, name: str, arm: int, seed: int) -> pa.Table:
    """One run's predictions for a task's examples. Arms with higher numbers are slightly better."""
    rng, labels, classes = stream(name, arm, seed), frame["label"].to_numpy(), len(TASKS[name].classes)
    if classes:
        scores = np.exp(
            (1 + arm / 50) * np.eye(classes)[labels.astype(int)] + rng.normal(size=(len(frame), classes))
        )
        shares = (scores / scores.sum(1, keepdims=True)).astype(np.float32).ravel()
        guesses = scores.argmax(1).astype(np.float64)
        probabilities = pa.FixedSizeListArray.from_arrays(shares, classes).cast(pa.list_(pa.float32()))
    else:
        guesses = labels + rng.normal(0, 1 - arm / 50, len(frame))
        probabilities = pa.nulls(len(frame), pa.list_(pa.float32()))
    return pa.Table.from_pandas(frame.assign(prediction=guesses)).append_column(
        "probabilities", probabilities
    )


def write_predictions(folder: Path) -> None:
    frames = {name: examples(name) for name in TASKS}
    for arm, seed in np.ndindex(ARMS, SEEDS):
        tables = [predicted(frame, name, arm, seed) for name, frame in frames.items()]
        pq.write_table(pa.concat_tables(tables), folder / f"{arm}-{seed}.parquet")


def epoch(number: int, rng: np.random.Generator) -> EpochResult:
    keys = [f"{split}/{name}/{task.metric}" for split in ("train", "dev") for name, task in TASKS.items()]
    keys += ["train/overall/score", "dev/overall/score"]
    steps = range(5, 101, 5)
    return EpochResult(
        number=number,
        stage="joint" if number > 3 else "pretrain",
        steps=100,
        seconds=60.0,
        finished_at=0.0,
        trained_by="",
        metrics={key: 0.8 - 0.2 / number + rng.normal(0, 0.01) for key in keys},
        curve=tuple(
            CurvePoint(step=s, values={f"loss/{name}": rng.random() for name in TASKS}) for s in steps
        ),
    )


def read(path: Path, columns: list[str] | None) -> pd.DataFrame:
    return pd.read_parquet(path, columns=columns)


def study(folder: Path) -> StudyRecord:
    trials = []
    for arm, seed in np.ndindex(ARMS, SEEDS):
        rng = stream("curves", arm, seed)
        epochs = tuple(epoch(number, rng) for number in range(1, EPOCHS + 1))
        result = Result(tasks=TASKS, epochs=epochs, selected_epoch=EPOCHS, metrics=epochs[-1].metrics)
        reader = partial(read, folder / f"{arm}-{seed}.parquet")
        trials.append(TrialRecord(f"arm {arm}", seed, "complete", "", result, reader))
    manifest = Manifest(
        name="speed",
        source="benchmarks/report_speed.py",
        title="Report speed",
        profile="full",
        data_source="synthetic predictions",
        command="python -m benchmarks.report_speed",
        arms=tuple(ArmInfo(name=f"arm {arm}", versus="arm 0" if arm else None) for arm in range(ARMS)),
        baseline="arm 0",
    )
    return StudyRecord(manifest, tuple(trials))


def report(folder: Path) -> None:
    from analysis.writing import write_report

    written = write_report(study(folder), folder / "reports")
    print(f"{len(written.files)} files {'written' if written.changed else 'up to date'}: ", end="")


def measure(folder: Path) -> tuple[float, float]:
    """Build the report in a new process. Returns the seconds taken, and the peak megabytes of any child so far."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "benchmarks.report_speed", "--report", str(folder)], cwd=ROOT, check=True
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{seconds:.1f} s ({processor:.1f} s of CPU time)", flush=True)
    return seconds, after.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time a report of 10 arms x 5 seeds x 40,000 dev examples.")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    folder = parser.parse_args().report
    if folder:
        report(folder)
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        write_predictions(Path(temporary))
        seconds, megabytes = measure(Path(temporary))
        measure(Path(temporary))
    print(f"Peak memory: {megabytes:.0f} MB. The limits are {LIMIT_SECONDS} s and {LIMIT_MEGABYTES} MB.")
    return int(seconds > LIMIT_SECONDS or megabytes > LIMIT_MEGABYTES)


if __name__ == "__main__":
    raise SystemExit(main())
