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
                    if self._is_spent(outcome):
                        self._end(slot)
        for slot in dead.keys() & self._jobs.keys():
            how = (
                f"was killed by signal {-dead[slot]}" if dead[slot] < 0 else f"exited with code {dead[slot]}"
            )
            ended.append((self._jobs.pop(slot).id, Outcome(state="crashed", reason=f"its worker {how}")))
            self._end(slot)
        return ended

    def _is_spent(self, outcome: Outcome) -> bool:
        """Whether a worker must be replaced. A failure can leave memory held, or a CUDA context unusable."""
        if outcome.in_child_process:
            return False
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
