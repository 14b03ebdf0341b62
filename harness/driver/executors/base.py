"""The interface between the scheduler and an executor, and the rule that divides a machine among workers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from harness.hardware import Hardware
from harness.options import Options
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Trial

MAX_THREADS = 64


@dataclass(frozen=True)
class Demand:
    """What a command asks of the machine."""

    trials: int
    """How many trials the command has. Finished trials count, since the number of threads moves a result's last
    bits, and so must not change on resume."""
    memory_bytes: int
    """The memory that the largest trial takes."""
    threads: int = MAX_THREADS
    """The most threads that one trial can put to use."""
    gpus: int = 1
    """The most GPUs that one trial asks for."""

    @classmethod
    def of(cls, trials: int, samples: Sequence[Trial]) -> Self:
        """The demand of a command with `trials` trials, sized for the most demanding of the `samples`."""
        costs = [trial.cost for trial in samples]
        # A trial that knows its needs decides the threads. The others take what there is.
        threads = max((cost.threads for cost in costs if cost.threads), default=MAX_THREADS)
        return cls(
            trials,
            memory_bytes=max(cost.memory_bytes for cost in costs),
            threads=min(threads, MAX_THREADS),
            gpus=max(cost.gpus for cost in costs),
        )


class Executor(Protocol):
    """A place where jobs run. The constructor takes the command's `Options`.

    An executor only starts jobs and reports their ends. A job's progress, its stop and its result all pass through
    files in the store, and the scheduler does the retrying.
    """

    hardware: Hardware
    """What the workers have."""
    slots: int
    """How many jobs run at once."""
    threads: int
    """How many threads each job gets."""

    def size(self, demand: Demand) -> None:
        """Settle `slots` and `threads`, before the first job. `share_machine` has the usual rule."""

    def submit(self, job: Job) -> None:
        """Start a job without waiting for it. The worker must call `harness.driver.worker.run_job(job)`."""

    def wait(self, seconds: float) -> list[tuple[str, Outcome]]:
        """Wait until a job ends or the time is up.

        Returns:
            The id and outcome of each job that has ended. A job whose worker died has the state `crashed`.
        """

    def close(self) -> None:
        """End every worker."""


class SharedDevices(ABC):
    """An executor whose devices other commands may hold, so that a free slot does not mean that a job can start."""

    @abstractmethod
    def reserve_worker(self) -> bool:
        """Get the devices for the next `submit`. Returns False if other commands hold them all for now."""


class JobQueue(ABC):
    """An executor whose jobs wait in a cluster's queue, and outlive the driver."""

    @abstractmethod
    def adopt(self, job: Job) -> None:
        """Take over a job that an earlier driver submitted, and follow the job as if `submit` had been called here."""

    @abstractmethod
    def why_waiting(self, job_id: str) -> str:
        """Why a job has not started, such as `job 4711, queued`. Empty for a running job."""

    @abstractmethod
    def leave_jobs(self) -> None:
        """Stop following all jobs, so that `close` leaves them to the next driver."""


def share_machine(hardware: Hardware, options: Options, demand: Demand) -> tuple[int, int]:
    """How many workers to run, and how many threads each gets.

    Single-threaded workers side by side are faster than one worker with many threads.
    """
    by_cores = hardware.cores // (options.threads or 1)
    by_memory = hardware.memory_bytes // demand.memory_bytes
    by_gpus = hardware.gpus // demand.gpus if demand.gpus else 0
    workers = options.workers or max(1, min(by_gpus or min(by_cores, by_memory), demand.trials))
    useful_threads = min(demand.threads, 4 * demand.gpus) if by_gpus else demand.threads
    return workers, options.threads or max(1, min(hardware.cores // workers, useful_threads))
