"""What the driver asks of a place where jobs run, and how such a place is shared out."""

from typing import Protocol

from harness.driver.estimates import Demand
from harness.driver.options import Options
from harness.training.hardware import Hardware
from harness.training.job import Job, Outcome


class Executor(Protocol):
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
    workers = options.workers or max(1, min(hardware.gpus or fitting, demand.trials))
    useful = min(demand.threads, 4) if hardware.gpus else demand.threads
    return workers, options.threads or max(1, min(hardware.cores // workers, useful))
