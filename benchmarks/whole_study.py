"""Time a study from start to table in a fresh store, against what the plain loop would take.

The plain loop's time is extrapolated from a timed sample of each stage's real batches and of each dev set. The
plain loop is costed for both ways of using the cores: one trial after another, and one trial on each core.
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

SAMPLED_BATCHES = 30


def plain_seconds(store: Path, key: str, threads: int) -> float:
    """Estimate the plain loop's seconds for one stored trial.

    The loop is charged for dev scores after each epoch by which all the scored tasks have been trained.
    """
    torch.set_num_threads(threads)
    ledger = Ledger(store)
    trial = BertTrial.model_validate(ledger.trial(key))
    model = PaddedModel(trial, dropout=0.1)
    training = _training_seconds(model, trial, ledger)
    return training + _dev_seconds(model, trial, ledger) * len(trial.eligible_epochs)


def _training_seconds(model: PaddedModel, trial: BertTrial, ledger: Ledger) -> float:
    """Estimate the plain loop's seconds for all of a trial's training steps."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, eps=1e-6, weight_decay=0)
    data = {
        name: read_tokens(ledger.tokens(task.data, trial.encoder.digest))
        for name, task in trial.tasks.items()
    }
    total = 0.0
    for numbers in trial.stage_epochs.values():
        last_epoch = trial.epochs[numbers[-1] - 1]
        steps = schedules.steps(last_epoch, trial.seed)
        laps = []
        # One more step is timed than is counted, since the first is a warm-up.
        for (draws,) in steps[: SAMPLED_BATCHES + 1]:
            began = time.perf_counter()
            batches = {
                task: padded_batch(data[task], rows, trial.tasks[task].head.apart) for task, rows in draws
            }
            model(batches)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            laps.append(time.perf_counter() - began)
        total += fmean(laps[1:]) * len(steps) * len(numbers)
    return total


def _dev_seconds(model: PaddedModel, trial: BertTrial, ledger: Ledger) -> float:
    """Estimate the plain loop's seconds for one pass over every task's dev set."""
    model.eval()
    batch_size = trial.epochs[-1].feeds[0].batch_size
    total = 0.0
    for name, task in trial.tasks.items():
        dev = read_tokens(ledger.tokens(task.splits["dev"], trial.encoder.digest))
        batches = np.array_split(np.arange(len(dev)), max(1, len(dev) // batch_size))
        sample = batches[:SAMPLED_BATCHES]
        began = time.perf_counter()
        with torch.no_grad():
            for rows in sample:
                model.outputs(name, padded_batch(dev, rows, task.head.apart))
        total += (time.perf_counter() - began) * len(batches) / len(sample)
    return total


def harness_seconds(study: str, data: Path | None, store: Path) -> float:
    """Run a study through the harness, with the report beside the store, and return the seconds taken."""
    command = [
        sys.executable,
        "-m",
        "harness.study",
        study,
        "--store",
        str(store),
        "--out",
        str(store.parent),
    ]
    if data:
        command += ["--data", str(data)]
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def worker_overhead(ledger: Ledger, keys: list[str]) -> float:
    """The share of a worker's time that goes to checkpoints, records and progress reports.

    The share is measured between the ends of two epochs that one run trained in a row.
    """
    elapsed = useful = 0.0
    for key in keys:
        trial = BertTrial.model_validate(ledger.trial(key))
        records = [ledger.epoch(epoch) for epoch in trial.epoch_keys]
        for before, record in pairwise(records):
            if before and record and before.trained_by == record.trained_by:
                elapsed += record.finished_at - before.finished_at
                useful += record.seconds + record.evaluation_seconds
    return 1 - useful / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "study", help="a study of BERT arms with `cross` or `bi` encoding and no further methods"
    )
    add_data_flag(parser)
    arguments = parser.parse_args()
    cores = probe_hardware().cores
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "mlruns")
        ours = harness_seconds(arguments.study, arguments.data, store)
        keys_by_arm = [list(arm.trials.values()) for arm in logged_studies(store)[0].manifest.arms]
        in_turn = sum(plain_seconds(store, keys[0], cores) * len(keys) for keys in keys_by_arm)
        with multiprocessing.get_context("spawn").Pool(cores) as pool:
            on_one_core = pool.starmap(plain_seconds, [(store, keys[0], 1) for keys in keys_by_arm])
        core_seconds = sum(
            seconds * len(keys) for seconds, keys in zip(on_one_core, keys_by_arm, strict=True)
        )
        side_by_side = core_seconds / cores
        overhead = worker_overhead(Ledger(store), [key for keys in keys_by_arm for key in keys])
    print(f"\nThe harness, start to table: {ours:.0f} s on {cores} cores")
    print(f"The plain loop, trials in turn: {in_turn:.0f} s, {in_turn / ours:.2f}x")
    print(f"The plain loop, one trial for each core: {side_by_side:.0f} s, {side_by_side / ours:.2f}x")
    print(f"A worker's time outside training and evaluation: {overhead:.1%}")


if __name__ == "__main__":
    main()
