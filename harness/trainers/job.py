"""What passes between the driver and a worker.

While a job runs they talk through two small files in the store, which works alike on one machine and on a
cluster. The worker writes its progress to one. The other is its lease, which the driver deletes to stop it:
deleting works even when the disk is full.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, SerializeAsAny

from harness.spec.settings import Settings
from harness.store.ledger import Ledger
from harness.trainers.base import Trial
from harness.trainers.registry import parse_trial

POLL_SECONDS = 0.25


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

    state: Literal["complete", "stopped", "failed", "out_of_memory", "disk_full", "crashed"]
    reason: str = ""
    details: str = ""
    """A traceback, where there is one."""


class Stopped(BaseException):
    """The job was asked to stop. A user's `except Exception` does not swallow it."""


class Channel:
    """How a running trial reports its progress, and learns that it should stop."""

    signalled = False
    """Set by the worker's signal handler."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._polled = 0.0

    def report(self, epochs: int, steps: int, now: bool = False) -> None:
        """Raises Stopped if the job should stop. Cheap enough to call at every step."""
        if Channel.signalled:
            raise Stopped
        if not now and time.monotonic() - self._polled < POLL_SECONDS:
            return
        self._polled = time.monotonic()
        if not self.job.lease.exists():
            raise Stopped
        with suppress(OSError):
            self.job.progress_file.write_text(f"{epochs},{steps},")
