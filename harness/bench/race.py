"""Run the contenders in separate processes, taking turns step by step.

Taking turns cancels a machine's slow moments out of the ratios. Separate processes keep the peak memories apart.
"""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch

from harness.bench import ours, peers
from harness.bench.limit import limit
from harness.bench.workload import Workload
from harness.errors import HarnessError
from harness.trainers.bert.model.linear import onednn_is_exact

LIMITS: dict[str, Callable[..., None]] = {"limit": limit, "oneDNN's limit": partial(limit, onednn=True)}
CONTENDERS = {"harness": ours.harness, "plain": peers.plain, "library": peers.library, **LIMITS}
PRELOADED = ["harness.bench.race", "transformers.trainer", "transformers.models.bert.modeling_bert"]
TOLERANCE = {False: 2e-3, True: 5e-2}
"""The relative difference allowed between the contenders' losses, by whether the workload uses bf16."""


@dataclass
class Laps:
    """One contender's seconds and loss for each step, and peak memory. Losses are 0 unless being checked."""

    seconds: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def _peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return psutil.Process().memory_info().rss


def _contend(name: str, workload: Workload, checking: bool, pipe: Connection) -> None:
    """Run one contender in this process: wait for each turn, take a step, and send the figures back."""
    torch.set_num_threads(workload.threads)
    before = _peak_bytes(workload.device)
    pipe.recv()
    began = time.perf_counter()

    def tick(loss: Callable[[], float]) -> None:
        nonlocal began
        if workload.device == "cuda":
            torch.cuda.synchronize()
        seconds = time.perf_counter() - began
        value = float(loss()) if checking else 0.0
        pipe.send((seconds, value, _peak_bytes(workload.device) - before))
        pipe.recv()
        began = time.perf_counter()

    def noise(size: Any, **_: Any) -> torch.Tensor:
        """A stand-in for SMART's noise that is the same for every token, whether packed or padded."""
        pattern = torch.arange(size[-1], device=workload.device).sin()
        return pattern.expand(size).clone()

    with ExitStack() as stack:
        if checking:
            stack.enter_context(patch("torch.randn", noise))
            stack.enter_context(
                patch("torch.randn_like", lambda tensor, **_: noise(tensor.shape).requires_grad_())
            )
        CONTENDERS[name](workload, tick)


def _entrants(workload: Workload, checking: bool) -> list[str]:
    """The names of the contenders that can run a workload.

    The plain loop has neither PCGrad nor SMART. The limit, which is the step's matrix products alone, has no loss
    to check, and enters once for each way to multiply that keeps the precision.
    """
    absent = set()
    if workload.case in ("pcgrad", "smart"):
        absent.add("plain")
    if checking:
        absent |= set(LIMITS)
    elif workload.bf16 or workload.device == "cuda" or not onednn_is_exact():
        absent.add("oneDNN's limit")
    return [name for name in CONTENDERS if name not in absent]


def race(workload: Workload, checking: bool = False) -> dict[str, Laps]:
    """Run a workload with each contender, and return the laps by name.

    With `checking`, the losses are read, and SMART's noise is fixed so that the losses can be compared.
    """
    names = _entrants(workload, checking)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    laps = {name: Laps() for name in names}
    pipes, processes = {}, []
    for name in names:
        pipes[name], child_end = context.Pipe()
        process = context.Process(target=_contend, args=(name, workload, checking, child_end), daemon=True)
        process.start()
        processes.append(process)
        child_end.close()
    try:
        for _ in range(workload.steps):
            for name, pipe in pipes.items():
                pipe.send(None)
                seconds, loss, laps[name].peak_bytes = pipe.recv()
                laps[name].seconds.append(seconds)
                laps[name].losses.append(loss)
        for pipe in pipes.values():
            pipe.send(None)
    except EOFError:
        raise HarnessError(f"The contender '{name}' stopped. Its error is above.") from None
    finally:
        for process in processes:
            process.join(5)
            process.kill()
    return laps


def loss_gap(workload: Workload) -> float:
    """The largest relative difference between our loss and another contender's. Raises HarnessError if large.

    The losses are compared with dropout off, before and after an update.
    """
    steps = 1 if workload.case == "evaluation" else 2
    small = replace(workload, steps=steps, batch_size=2, evaluation_rows=8, dropout=0.0, lr=3e-5)
    laps = race(small, checking=True)
    gap = max(
        abs(theirs - mine) / abs(mine)
        for other in laps.values()
        for mine, theirs in zip(laps["harness"].losses, other.losses, strict=True)
    )
    if not gap <= TOLERANCE[workload.bf16]:
        losses = {name: item.losses for name, item in laps.items()}
        raise HarnessError(f"The contenders compute different losses in '{workload.case}': {losses}")
    return gap
