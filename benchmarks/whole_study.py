"""Time a study from start to table in a fresh store, against what the plain loop would take.

The plain loop's time is extrapolated: a sample of each kind of epoch's real batches and of each dev set is
timed, and multiplied up. It is given both ways of using the cores, and is credited with the better.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from harness.bench.peers import PaddedModel, padded_batch
from harness.cli import add_data_flag
from harness.hardware import probe_hardware
from harness.store.ledger import Ledger
from harness.store.logged import logged_studies
from harness.trainers.bert import schedules
from harness.trainers.bert.tokens import read_tokens
from harness.trainers.bert.trial import BertTrial

SAMPLE = 30


def plain_seconds(store: Path, key: str, threads: int) -> float:
    """One trial, with dev scores after each epoch in which all tasks have been trained."""
    torch.set_num_threads(threads)
    ledger = Ledger(store)
    trial = BertTrial.model_validate(ledger.trial(key))
    model = PaddedModel(trial, dropout=0.1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, eps=1e-6, weight_decay=0)
    data = {
        name: read_tokens(ledger.tokens(task.data, trial.encoder.digest))
        for name, task in trial.tasks.items()
    }
    total = 0.0
    for stage, epoch in {epoch.stage: epoch for epoch in trial.epochs}.items():
        steps, laps = schedules.steps(epoch, trial.seed), []
        for (draws,) in steps[: SAMPLE + 1]:
            began = time.perf_counter()
            batches = {
                task: padded_batch(data[task], rows, trial.tasks[task].head.apart) for task, rows in draws
            }
            model(batches)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            laps.append(time.perf_counter() - began)
        total += fmean(laps[1:]) * len(steps) * sum(other.stage == stage for other in trial.epochs)
    model.eval()
    for name, task in trial.tasks.items():
        dev = read_tokens(ledger.tokens(task.splits["dev"], trial.encoder.digest))
        parts = np.array_split(np.arange(len(dev)), max(1, len(dev) // trial.epochs[-1].feeds[0].batch_size))
        began = time.perf_counter()
        with torch.no_grad():
            for rows in parts[:SAMPLE]:
                model.outputs(name, padded_batch(dev, rows, task.head.apart))
        total += (time.perf_counter() - began) * len(parts) / len(parts[:SAMPLE]) * len(trial.eligible)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "study", help="a study of BERT arms with `cross` or `bi` encoding and no further methods"
    )
    add_data_flag(parser)
    arguments = parser.parse_args()
    cores = probe_hardware().cores
    with tempfile.TemporaryDirectory() as scratch:
        store, began = Path(scratch, "mlruns"), time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "harness.study",
            arguments.study,
            "--store",
            str(store),
            "--out",
            scratch,
        ]
        subprocess.run([*command, *(["--data", str(arguments.data)] if arguments.data else [])], check=True)
        ours = time.perf_counter() - began
        arms = [list(arm.trials.values()) for arm in logged_studies(store)[0].manifest.arms]
        in_turn = sum(plain_seconds(store, keys[0], cores) * len(keys) for keys in arms)
        with multiprocessing.get_context("spawn").Pool(cores) as pool:
            singles = pool.starmap(plain_seconds, [(store, keys[0], 1) for keys in arms])
        side_by_side = sum(seconds * len(keys) for seconds, keys in zip(singles, arms, strict=True)) / cores
        overhead = _overhead(Ledger(store), [key for keys in arms for key in keys])
    print(f"\nThe harness, start to table: {ours:.0f} s on {cores} cores")
    print(f"The plain loop, trials in turn: {in_turn:.0f} s, {in_turn / ours:.2f}x")
    print(f"The plain loop, one trial for each core: {side_by_side:.0f} s, {side_by_side / ours:.2f}x")
    print(f"A worker's time outside training and evaluation: {overhead:.1%}")


def _overhead(ledger: Ledger, keys: list[str]) -> float:
    """Between the ends of two epochs of one trial: checkpoints, records and progress reports."""
    wall = useful = 0.0
    for key in keys:
        trial = BertTrial.model_validate(ledger.trial(key))
        records = [ledger.epoch(epoch) for epoch in trial.epoch_keys]
        for before, record in pairwise(records):
            if before and record and before.trained_by == record.trained_by:
                wall += record.finished_at - before.finished_at
                useful += record.seconds + record.evaluation_seconds
    return 1 - useful / wall


if __name__ == "__main__":
    main()
