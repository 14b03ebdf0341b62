"""Where jobs run: the interface, and worker processes on this machine. `ray_executor.py` is the other place."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.driver.options import Options
from harness.driver.worker import MALLOC_SETTINGS
from harness.hardware import Hardware, probe_hardware
from harness.trainers.base import MAX_THREADS, Trial
from harness.trainers.job import THREAD_VARIABLES, USERS_PYTHONPATH, Job, Outcome


@dataclass(frozen=True)
class Demand:
    """What a command asks of the machine."""

    trials: int
    """Finished ones too: the thread count, and with it the last bits, must not change on resume."""
    memory_bytes: int
    """For the largest trial."""
    threads: int = MAX_THREADS
    """The most that one trial can put to use."""
    gpus: int = 1
    """The most that one trial asks for."""

    @classmethod
    def of(cls, trials: int, samples: Sequence[Trial]) -> "Demand":
        costs = [trial.cost for trial in samples]
        # A trainer that knows its needs decides the threads; the others take what there is.
        threads = max((cost.threads for cost in costs if cost.timed), default=MAX_THREADS)
        return cls(
            trials,
            max(cost.memory_bytes for cost in costs),
            min(threads, MAX_THREADS),
            max(cost.gpus for cost in costs),
        )


class Executor(Protocol):
    """A place where jobs run."""

    hardware: Hardware
    """What the workers have."""
    slots: int
    """How many jobs run at once."""
    threads: int

    def size(self, demand: Demand) -> None:
        """Settle `slots` and `threads`."""

    def submit(self, job: Job) -> None: ...

    def wait(self, seconds: float) -> list[tuple[str, Outcome]]:
        """The ids and outcomes of the jobs that have ended, as soon as there is one or the time is up."""

    def close(self) -> None:
        """End every worker."""


def share_machine(hardware: Hardware, options: Options, demand: Demand) -> tuple[int, int]:
    """Workers, and threads for each. Single-threaded workers side by side beat one with many threads."""
    fitting = min(hardware.cores // (options.threads or 1), hardware.memory_bytes // demand.memory_bytes)
    on_gpus = hardware.gpus // demand.gpus if demand.gpus else 0
    workers = options.workers or max(1, min(on_gpus or fitting, demand.trials))
    useful = min(demand.threads, 4 * demand.gpus) if on_gpus else demand.threads
    return workers, options.threads or max(1, min(hardware.cores // workers, useful))


class LocalExecutor:
    """Runs jobs in worker processes on this machine."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.hardware = probe_hardware()
        self.slots = self.threads = self._gpus = 1
        self._workers: dict[int, subprocess.Popen[str]] = {}
        self._jobs: dict[int, Job] = {}
        self._answers: queue.Queue[tuple[int, subprocess.Popen[str], str]] = queue.Queue()

    def size(self, demand: Demand) -> None:
        self.slots, self.threads = share_machine(self.hardware, self.options, demand)
        self._gpus = demand.gpus

    def submit(self, job: Job) -> None:
        slot = min(set(range(self.slots)) - set(self._jobs))
        if slot in self._workers and self._workers[slot].poll() is not None:
            self._end(slot)
        if slot not in self._workers:
            self._workers[slot] = self._start(slot)
        self._jobs[slot] = job
        # If the worker has just died, its listener reports that.
        with suppress(BrokenPipeError):
            print(job.model_dump_json(), file=self._workers[slot].stdin, flush=True)

    def _start(self, slot: int) -> "subprocess.Popen[str]":
        environment = MALLOC_SETTINGS | os.environ | dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        environment |= {
            USERS_PYTHONPATH: os.environ.get("PYTHONPATH", ""),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        # The worker imports what this process would, wherever that was found.
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
        if self.hardware.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = visible_gpus(slot, self.hardware.gpus, self._gpus)
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "harness.driver.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            encoding="utf-8",
            # Ctrl-C is for the driver, which then lets each worker save.
            process_group=0,
        )

        def listen() -> None:
            assert worker.stdout
            with worker.stdout:
                for line in worker.stdout:
                    self._answers.put((slot, worker, line))

        threading.Thread(target=listen, daemon=True).start()
        return worker

    def wait(self, seconds: float) -> list[tuple[str, Outcome]]:
        # Deaths are noted first, so that an answer given just before one still counts.
        dead = {slot: code for slot in self._jobs if (code := self._workers[slot].poll()) is not None}
        ended: list[tuple[str, Outcome]] = []
        with suppress(queue.Empty):
            while True:
                slot, worker, line = self._answers.get(timeout=0 if ended else seconds)
                if self._workers.get(slot) is worker and line.endswith("\n"):
                    job, outcome = self._jobs.pop(slot), Outcome.model_validate_json(line)
                    ended.append((job.id, outcome))
                    if not job.trial.runs_user_code and self._is_spent(outcome):
                        self._end(slot)
        for slot in dead.keys() & self._jobs.keys():
            how = (
                f"was killed by signal {-dead[slot]}" if dead[slot] < 0 else f"exited with code {dead[slot]}"
            )
            ended.append((self._jobs.pop(slot).id, Outcome(state="crashed", reason=f"its worker {how}")))
            self._end(slot)
        return ended

    def _is_spent(self, outcome: Outcome) -> bool:
        """A failure can leave memory held, or a CUDA context unusable."""
        return outcome.state in ("out_of_memory", "no_graphs") or bool(outcome.details and self.hardware.gpus)

    def _end(self, slot: int) -> None:
        worker = self._workers.pop(slot)
        assert worker.stdin
        with suppress(BrokenPipeError):
            worker.stdin.close()
        try:
            worker.wait(2)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()

    def close(self) -> None:
        for slot in list(self._workers):
            self._end(slot)


def visible_gpus(slot: int, gpus: int, each: int = 1) -> str:
    """Workers take the visible GPUs in turn, `each` at a time."""
    names = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))).split(",")
    first = slot % (gpus // each) * each if each else 0
    return ",".join(name.strip() for name in names[first : first + each])


def open_executor(options: Options) -> Executor:
    if options.ray is None:
        return LocalExecutor(options)
    from harness.driver.ray_executor import RayExecutor

    return RayExecutor(options)
