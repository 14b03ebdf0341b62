"""What passes between the driver and a worker.

While a job runs they talk through two small files in the store, which works alike on one machine and on a
cluster. The worker writes its progress to one. The other is its lease, which the driver deletes to stop it:
deleting works even when the disk is full.
"""

import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, SerializeAsAny

from harness.errors import HarnessError, NoMetricError
from harness.files import NO_ROOM
from harness.spec.settings import Settings
from harness.store.ledger import Ledger
from harness.trainers.registry import parse_trial
from harness.trainers.trial import Trial

POLL_SECONDS = 0.25
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
USERS_PYTHONPATH = "HARNESS_USERS_PYTHONPATH"
"""In a worker, whose own PYTHONPATH is the driver's search path, this holds the one that the user had set."""


def _as_trial(value: object) -> object:
    return parse_trial(value) if isinstance(value, dict) else value


class Job(Settings):
    """One attempt at a trial."""

    id: str
    trained_by: str
    """The tag of the run that its epochs are credited to."""
    store: Path
    trial: Annotated[SerializeAsAny[Trial], BeforeValidator(_as_trial)]
    also_measure: dict[str, tuple[str, ...]] = {}
    """By epoch key, the `measurements` of the other trials that share the epoch."""
    threads: int = 1
    checkpoint_seconds: float = 300.0
    cuda_graphs: bool = True
    rehearse: tuple[str, ...] = ()
    """If any, the job trains nothing, and only times these units of `Part.work`."""

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.store)

    @property
    def lease(self) -> Path:
        return self.store / "jobs" / f"{self.id}.lease"

    @property
    def progress_file(self) -> Path:
        return self.lease.with_suffix(".progress")

    def progress(self) -> tuple[int, int] | None:
        """Epochs done, and steps into the next. None before the first report, or during a write."""
        with suppress(OSError, ValueError):
            epochs, steps, _ = self.progress_file.read_text().split(",")
            return int(epochs), int(steps)
        return None


class Outcome(Settings):
    """How a job ended."""

    state: Literal[
        "complete", "stopped", "failed", "out_of_memory", "disk_full", "crashed", "collided", "no_graphs"
    ]
    reason: str = ""
    details: str = ""
    """A traceback, or the end of the output."""
    in_child_process: bool = False
    """Whether the failure was in a process that the trial started. The trial's log then holds the details already,
    and the worker is unharmed."""
    fatal: bool = False
    """Whether every other trial of the study is bound to fail in the same way."""
    rates: dict[str, float] = {}
    """From a rehearsal, the seconds that each unit of work takes."""


class JobEnded(Exception):
    """Ends a job with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Stopped(BaseException):
    """The job was asked to stop. A user's `except Exception` does not swallow it."""


class Channel:
    """How a running trial reports its progress, and learns that it should stop."""

    signalled = False
    """Set by the worker's signal handler."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._polled = 0.0

    def check(self) -> None:
        """Raises Stopped if the job should stop."""
        if Channel.signalled or not self.job.lease.exists():
            raise Stopped

    def report(self, epochs: int, steps: int, now: bool = False) -> None:
        """Raises Stopped if the job should stop. Cheap enough to call at every step."""
        if not (now or Channel.signalled) and time.monotonic() - self._polled < POLL_SECONDS:
            return
        self._polled = time.monotonic()
        self.check()
        self.post(epochs, steps)

    def post(self, epochs: int, steps: int) -> None:
        """Write the progress, even if the job is stopping."""
        with suppress(OSError):
            self.job.progress_file.write_text(f"{epochs},{steps},")


def outcome_of(work: Callable[[], None]) -> Outcome:
    """Do a job's work, and say how it ended."""
    try:
        work()
    except Stopped:
        return Outcome(state="stopped")
    except JobEnded as ended:
        return ended.outcome
    except HarnessError as error:
        return Outcome(state="failed", reason=str(error), fatal=isinstance(error, NoMetricError))
    except (Exception, SystemExit) as error:
        return _classify(error)
    return Outcome(state="complete")


def _classify(error: BaseException) -> Outcome:
    reason, details = f"{type(error).__name__}: {error}".splitlines()[0], traceback.format_exc()
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return Outcome(state="disk_full", reason=os.strerror(error.errno))
    if isinstance(error, MemoryError) or any(text in reason for text in ("out of memory", "allocate memory")):
        fix = "Lower batch_size (optimizer.accumulate makes up for it), max_length or --workers"
        return Outcome(state="out_of_memory", reason=f"it ran out of memory. {fix}", details=details)
    return Outcome(state="failed", reason=reason, details=details)
