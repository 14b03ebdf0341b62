"""The time and memory that `analysis.runs` takes for 500 synthetic TensorBoard runs, of 1,000 and 10,000 steps."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from harness.streams import stream

ARMS, SEEDS = 10, 50
STEPS = 1000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def write_run(folder: Path, curves: dict[str, list[float]]) -> None:
    """Write an event for each scalar, as PyTorch does. Its own writer would take minutes for so many."""
    folder.mkdir(parents=True)
    event = Event(wall_time=1)
    scalar = event.summary.value.add()
    with (folder / "events.out.tfevents.1.host").open("wb") as file:
        for event.step, values in enumerate(zip(*curves.values(), strict=True)):
            for scalar.tag, scalar.simple_value in zip(curves, values, strict=True):
                record = event.SerializeToString()
                length = len(record).to_bytes(8, "little")
                file.write(length + checksum(length) + record + checksum(record))


def measure(steps: int, folder: Path) -> Cost:
    """What the command takes, from start to finished report with figures."""
    progress = 1 - np.exp(-np.linspace(0, 5, steps))
    noise = stream("many curves")
    for arm in range(ARMS):
        for seed in range(SEEDS):
            accuracy = (0.8 + 0.002 * arm) * progress + noise.normal(0, 0.01, steps)
            curves = {"val/acc": accuracy.tolist(), "val/loss": (1 - accuracy).tolist()}
            write_run(folder / "runs" / f"model{arm}_seed{seed}", curves)
    command = [sys.executable, "-m", "analysis.runs", str(folder / "runs"), "--out", str(folder / "out")]
    command += ["--arm", "arm", "--metric", "val/acc", "val/loss"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The command failed.")
    memory = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, memory)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    costs = []
    for steps in (STEPS, 10 * STEPS):
        with tempfile.TemporaryDirectory() as folder:
            cost = measure(steps, Path(folder))
        print(
            f"{steps:,} steps: {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), {cost.gigabytes:.2f} GB"
        )
        costs.append(cost)
    short, long = costs
    slower, larger = long.cpu_seconds / short.cpu_seconds, long.gigabytes / short.gigabytes
    print(f"Ten times the steps take {slower:.1f}x the CPU time, and {larger:.1f}x the memory.")
    return int(short.seconds > 60 or short.gigabytes > 1 or max(slower, larger) > 10)


if __name__ == "__main__":
    sys.exit(main())
