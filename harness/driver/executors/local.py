"""Run jobs in worker processes on this machine."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from harness.driver.executors.base import Demand, share_machine
from harness.driver.worker import MALLOC_SETTINGS
from harness.hardware import probe_hardware
from harness.options import Options
from harness.trainers.job import THREAD_VARIABLES, USERS_PYTHONPATH, Job, Outcome


class LocalExecutor:
    """The `Executor` for this machine. Each slot has one worker process, which runs job after job."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.hardware = probe_hardware()
        self.slots = self.threads = self._gpus_per_worker = 1
        self._workers: dict[int, subprocess.Popen[str]] = {}
        """The worker processes, by slot."""
        self._jobs: dict[int, Job] = {}
        """The running jobs, by slot."""
        self._answers: queue.Queue[tuple[int, subprocess.Popen[str], str]] = queue.Queue()
        """Each line that a worker has written, with the slot and the worker."""

    def size(self, demand: Demand) -> None:
        self.slots, self.threads = share_machine(self.hardware, self.options, demand)
        self._gpus_per_worker = demand.gpus

    def submit(self, job: Job) -> None:
        slot = min(set(range(self.slots)) - set(self._jobs))
        if slot in self._workers and self._workers[slot].poll() is not None:
            self._end_worker(slot)
        if slot not in self._workers:
            self._workers[slot] = self._start_worker(slot)
        self._jobs[slot] = job
        # If the worker has just died, `wait` reports that.
        with suppress(BrokenPipeError):
            print(job.model_dump_json(), file=self._workers[slot].stdin, flush=True)

    def _environment(self, slot: int) -> dict[str, str]:
        environment = MALLOC_SETTINGS | os.environ | dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        environment |= {
            USERS_PYTHONPATH: os.environ.get("PYTHONPATH", ""),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        # The worker imports what this process would, wherever that was found.
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
        if self.hardware.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = visible_gpus(
                slot, self.hardware.gpus, self._gpus_per_worker
            )
        return environment

    def _start_worker(self, slot: int) -> "subprocess.Popen[str]":
        """Start a worker process, and a thread that puts the worker's answers in `_answers`."""
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "harness.driver.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment(slot),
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
        # Deaths are noted first, so that an answer that a worker gave just before dying still counts.
        exit_codes = {slot: self._workers[slot].poll() for slot in self._jobs}
        ended = self._take_answers(seconds)
        for slot, code in exit_codes.items():
            if code is not None and slot in self._jobs:
                ended.append((self._jobs.pop(slot).id, _crash(code)))
                self._end_worker(slot)
        return ended

    def _take_answers(self, seconds: float) -> list[tuple[str, Outcome]]:
        """Wait some seconds for a first answer, and return the id and outcome of every job that has answered."""
        ended: list[tuple[str, Outcome]] = []
        with suppress(queue.Empty):
            while True:
                slot, worker, line = self._answers.get(timeout=0 if ended else seconds)
                # Skip a line from a worker that has been replaced, or that died in the middle of the line.
                if self._workers.get(slot) is not worker or not line.endswith("\n"):
                    continue
                job = self._jobs.pop(slot)
                outcome = Outcome.model_validate_json(line)
                ended.append((job.id, outcome))
                if self._needs_new_worker(outcome):
                    self._end_worker(slot)
        return ended

    def _needs_new_worker(self, outcome: Outcome) -> bool:
        """Whether a job's worker must be replaced. A failure can leave memory held, or a CUDA context unusable."""
        if outcome.in_child_process:
            return False
        if outcome.state in ("out_of_memory", "no_graphs"):
            return True
        return bool(outcome.details and self.hardware.gpus)

    def _end_worker(self, slot: int) -> None:
        """Close a worker's input, which makes the worker exit. A worker that lingers is killed."""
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
            self._end_worker(slot)


def _crash(exit_code: int) -> Outcome:
    """The outcome of a job whose worker died. A negative exit code is a signal's number."""
    if exit_code < 0:
        return Outcome(state="crashed", reason=f"its worker was killed by signal {-exit_code}")
    return Outcome(state="crashed", reason=f"its worker exited with code {exit_code}")


def visible_gpus(slot: int, gpus: int, each: int = 1) -> str:
    """The value of `CUDA_VISIBLE_DEVICES` for one worker. Workers take the driver's visible GPUs in turn.

    Args:
        slot: The worker's number, counted from 0.
        gpus: How many GPUs the driver sees.
        each: How many GPUs one worker gets.
    """
    if not each:
        return ""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
    names = [name.strip() for name in visible.split(",")]
    groups = gpus // each
    first = (slot % groups) * each
    return ",".join(names[first : first + each])
