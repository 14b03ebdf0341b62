"""Run jobs in worker processes on this machine."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from harness.driver.executors.base import Demand, SharedDevices, share_machine
from harness.driver.executors.gpu_locks import GpuLocks
from harness.driver.worker import worker_environment
from harness.errors import ResourceError
from harness.hardware import probe_hardware
from harness.options import Options
from harness.trainers.job import Job, Outcome


class LocalExecutor(SharedDevices):
    """The `Executor` for this machine. Each slot has one worker process, which runs job after job.

    A worker has its GPUs to itself, unless `--workers` asks for more workers than there are GPUs for.
    """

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
        self._locks = GpuLocks()
        self._gpus: dict[int, list[str]] = {}
        """The GPUs locked for each slot. A worker holds GPU memory, so it must end before its GPUs are released."""
        self._was_refused = False
        """Whether `reserve_worker` has found no GPU since the last `wait`."""

    def size(self, demand: Demand) -> None:
        self.slots, self.threads = share_machine(self.hardware, self.options, demand)
        self._gpus_per_worker = demand.gpus

    @property
    def _has_own_gpus(self) -> bool:
        return 0 < self.slots * self._gpus_per_worker <= self.hardware.gpus

    def _free_slot(self) -> int:
        """The number of a slot that has no job. A slot that already holds GPUs is preferred."""
        return min(set(range(self.slots)) - set(self._jobs), key=lambda slot: (slot not in self._gpus, slot))

    def reserve_worker(self) -> bool:
        slot = self._free_slot()
        if not self._has_own_gpus or slot in self._gpus:
            return True
        taken = self._locks.take(_gpu_names(self.hardware.gpus), self._gpus_per_worker)
        if taken:
            self._gpus[slot] = taken
        self._was_refused = not taken
        return bool(taken)

    def _give_way(self, slots: Iterable[int]) -> None:
        """For each of these idle `slots` whose GPUs another command waits for, end the worker and release the GPUs."""
        for slot in slots:
            if self._locks.are_awaited(self._gpus[slot]):
                if slot in self._workers:
                    self._end_worker(slot)
                gpus = self._gpus.pop(slot)
                self._locks.leave_to_others(gpus)
                self._locks.release(gpus)

    def submit(self, job: Job) -> None:
        if not self.reserve_worker():
            raise ResourceError("other commands on this machine are using the GPUs")
        slot = self._free_slot()
        if slot in self._workers and self._workers[slot].poll() is not None:
            self._end_worker(slot)
        if slot not in self._workers:
            self._workers[slot] = self._start_worker(slot)
        self._jobs[slot] = job
        # If the worker has just died, `wait` reports that.
        with suppress(BrokenPipeError):
            print(job.model_dump_json(), file=self._workers[slot].stdin, flush=True)

    def _environment(self, slot: int) -> dict[str, str]:
        environment = os.environ | worker_environment(self.threads)
        if self.hardware.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpus_for(slot)
        return environment

    def _gpus_for(self, slot: int) -> str:
        """The value of `CUDA_VISIBLE_DEVICES` for a slot's new worker."""
        if slot in self._gpus:
            return ",".join(self._gpus[slot])
        shared = visible_gpus(slot, self.hardware.gpus, self._gpus_per_worker)
        # This command was asked to share GPUs, so it waits for none. Commands that were not asked must keep off.
        for gpu in filter(None, shared.split(",")):
            self._locks.try_to_hold(gpu)
        return shared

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
        self._give_way(self._gpus.keys() - self._jobs.keys())
        if not self._was_refused:
            self._locks.stop_waiting()
        self._was_refused = False
        # Deaths are noted first, so that an answer that a worker gave just before dying still counts.
        exit_codes = {slot: self._workers[slot].poll() for slot in self._jobs}
        ended = self._take_answers(seconds)
        for slot, code in exit_codes.items():
            if code is not None and slot in self._jobs:
                ended.append((self._jobs.pop(slot).id, _crash(code)))
                self._end_worker(slot)
        freed = self._gpus.keys() & exit_codes.keys() - self._jobs.keys()
        self._give_way([slot for slot in freed if self._locks.have_had_their_turn(self._gpus[slot])])
        return ended

    def _take_answers(self, seconds: float) -> list[tuple[str, Outcome]]:
        """Wait up to `seconds` for a worker to answer, and return the id and outcome of every job that has ended."""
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
        self._locks.close()


def _crash(exit_code: int) -> Outcome:
    """The outcome of a job whose worker died. A negative exit code is a signal's number."""
    if exit_code < 0:
        return Outcome(state="crashed", reason=f"its worker was killed by signal {-exit_code}")
    return Outcome(state="crashed", reason=f"its worker exited with code {exit_code}")


def _gpu_names(gpus: int) -> list[str]:
    """The names of the GPUs that the driver sees, given their number."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))
    return [name.strip() for name in visible.split(",")][:gpus]


def visible_gpus(slot: int, gpus: int, each: int = 1) -> str:
    """The value of `CUDA_VISIBLE_DEVICES` for one worker. Workers take the driver's visible GPUs in turn.

    Args:
        slot: The worker's number, counted from 0.
        gpus: How many GPUs the driver sees.
        each: How many GPUs one worker gets.
    """
    if not each:
        return ""
    names = _gpu_names(gpus)
    groups = gpus // each
    first = (slot % groups) * each
    return ",".join(names[first : first + each])
