"""What passes between the driver and a worker: a `Job` goes out, and an `Outcome` comes back.

While a job runs, the driver and the worker talk through two small files in the store, which works alike on one
machine and on a cluster. The worker writes to the progress file. The driver deletes the lease file to stop the
job, because deleting works even when the disk is full. `Channel` is the worker's end of both.
"""

import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from harness.errors import HarnessError, NoMetricError
from harness.files import NO_ROOM
from harness.redaction import is_secret_name
from harness.spec.settings import Settings
from harness.store.job_files import JobFiles
from harness.store.ledger import Ledger
from harness.trainers.registry import parse_trial
from harness.trainers.trial import Trial

POLL_SECONDS = 0.25
"""The shortest time between two progress reports that touch the disk."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
"""The environment variables from which numerical libraries take their number of threads."""
USERS_PYTHONPATH = "HARNESS_USERS_PYTHONPATH"
"""The variable that holds the user's PYTHONPATH in a worker, whose own PYTHONPATH is the driver's search path."""


def variables_without_secrets() -> dict[str, str]:
    """The variables of this process, as valid Unicode, apart from those named like secrets."""
    return {
        name: os.fsencode(value).decode(errors="backslashreplace")
        for name, value in os.environ.items()
        if name.isascii() and not is_secret_name(name)
    }


def _as_trial(value: object) -> object:
    """Parse a trial's JSON as its trainer's subclass of `Trial`. A trial that is parsed already is left as it is."""
    if isinstance(value, dict):
        return parse_trial(value)
    return value


class Job(Settings):
    """One attempt at a trial, on one worker. The driver makes the job for `Trainer.run`.

    Most trainers need only `trial`, `ledger` and `threads`.
    """

    id: str
    """A name that no other attempt has. The lease file and the progress file are named after it."""
    trained_by: str
    """The tag of the run that is credited with the training time. Copy the tag into each `EpochResult`."""
    store: Path
    """The store's folder, which the driver and every worker can reach."""
    trial: Annotated[SerializeAsAny[Trial], BeforeValidator(_as_trial)]
    """The trial to train, as an instance of the trainer's `trial_type`."""
    also_measure: dict[str, tuple[str, ...]] = {}
    """What other trials need measured after a shared epoch, by the epoch's key. See `SharedEpochs.measurements`."""
    environment: dict[str, str] = Field(default_factory=variables_without_secrets)
    """The driver's environment variables, against which results are checked. A worker's variables may differ."""
    threads: int = 1
    """How many CPU threads the trial may use."""
    checkpoint_seconds: float = 300.0
    """The time between checkpoints within an epoch, for a trainer that can write such checkpoints."""
    cuda_graphs: bool = True
    """Whether training steps may be captured as CUDA graphs."""
    rehearse: tuple[str, ...] = ()
    """The units of `Part.work` to time. A job that has any goes to `Rehearsals.rehearse`, and trains nothing."""

    @property
    def ledger(self) -> Ledger:
        """The store's files, where the trial's result is to be written."""
        return Ledger(self.store)

    @property
    def files(self) -> JobFiles:
        return JobFiles(self.store, self.id)

    @property
    def lease(self) -> Path:
        """The file that exists for as long as the driver wants the job to go on."""
        return self.files.lease

    @property
    def progress_file(self) -> Path:
        """The file that `Channel.post` writes and `JobFiles.progress` reads."""
        return self.files.progress_file


class Outcome(Settings):
    """How a job ended. The worker derives the outcome from how `Trainer.run` returns or raises."""

    state: Literal[
        "complete",
        "stopped",
        "failed",
        "out_of_memory",
        "disk_full",
        "crashed",
        "interrupted",
        "out_of_time",
        "collided",
        "no_graphs",
    ]
    """What happened, which decides what the driver does next.

    - `complete`: `run` returned. The driver reads the result from the ledger.
    - `stopped`: the driver or a signal stopped the job. The trial runs again if a study still wants it.
    - `failed`: `run` raised an error. The trial is not tried again.
    - `out_of_memory`: a failure for lack of memory. The trial is not tried again.
    - `disk_full`: a write found no room. The driver tries to free space, and then the trial runs again.
    - `crashed`: the worker died, or the trial's process was killed from outside. The trial runs again, but
      fails after several crashes in one epoch.
    - `interrupted`, `out_of_time`: a cluster ended the job, or its time limit did. The trial runs again, but fails
      after several jobs that got no further.
    - `collided`: another running trial wrote to the same file. The trial runs again, and such trials take turns.
    - `no_graphs`: a step could not be captured as a CUDA graph. The trial runs again, with graphs turned off.
    """
    reason: str = ""
    """Why the job ended early, as a clause that follows the trial's name: "it ran out of memory"."""
    details: str = ""
    """A traceback, or the end of the trial's output."""
    in_child_process: bool = False
    """Whether the failure was in a process that the trial started.

    The trial's log then holds the details already, and the worker is unharmed.
    """
    fatal: bool = False
    """Whether every other trial of the study is bound to fail in the same way."""
    rates: dict[str, float] = {}
    """The seconds that each unit of work takes, by the unit's name. Only a rehearsal gives rates."""


class JobEnded(Exception):
    """Raised in `Trainer.run` to end the job with a given outcome. For a plain failure, raise `TrialError`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Stopped(BaseException):
    """The job was asked to stop. This is a `BaseException`, so that a user's `except Exception` lets it pass."""


class Channel:
    """A running trial's connection to the driver, for reporting progress and learning when to stop.

    Example:
        In `Trainer.run`::

            channel = Channel(job)
            for epoch in range(epochs):
                for step, batch in enumerate(batches):
                    channel.report(epoch, step)  # Raises Stopped if the driver wants the trial to stop.
                    train_on(batch)
    """

    signalled = False
    """Whether the worker has received a signal to stop. The worker's signal handler sets this."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._polled_at = 0.0

    def check(self) -> None:
        """Raise `Stopped` if the job should stop."""
        if Channel.signalled or not self.job.lease.exists():
            raise Stopped

    def report(self, epochs: int, steps: int, now: bool = False) -> None:
        """Tell the driver how far the trial is. This is cheap enough to call at every step.

        Args:
            epochs: How many epochs are finished.
            steps: How many steps of the next epoch have been taken.
            now: Report even if the last report was less than `POLL_SECONDS` ago.

        Raises:
            Stopped: The job should stop. Save a checkpoint if need be, and let the exception pass.
        """
        is_urgent = now or Channel.signalled
        if not is_urgent and time.monotonic() - self._polled_at < POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        self.check()
        self.post(epochs, steps)

    def post(self, epochs: int, steps: int) -> None:
        """Write the progress at once, without checking whether the job should stop."""
        with suppress(OSError):
            # The last comma shows a reader that the line is whole.
            self.job.progress_file.write_text(f"{epochs},{steps},")


def outcome_of(work: Callable[[], None]) -> Outcome:
    """Call `work`, and turn the way that the call ends into an outcome.

    Example:
        >>> outcome_of(lambda: None).state
        'complete'
        >>> outcome = outcome_of(lambda: [].pop())
        >>> outcome.state, outcome.reason
        ('failed', 'IndexError: pop from empty list')
    """
    try:
        work()
    except Stopped:
        return Outcome(state="stopped")
    except JobEnded as ended:
        return ended.outcome
    except HarnessError as error:
        return Outcome(state="failed", reason=str(error), fatal=isinstance(error, NoMetricError))
    except (Exception, SystemExit) as error:
        return _unexpected_outcome(error)
    return Outcome(state="complete")


def _unexpected_outcome(error: BaseException) -> Outcome:
    """The outcome for an error that the harness did not raise. Call this while the error is being handled."""
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return Outcome(state="disk_full", reason=os.strerror(error.errno))
    reason = f"{type(error).__name__}: {error}".splitlines()[0]
    details = traceback.format_exc()
    if isinstance(error, MemoryError) or "out of memory" in reason or "allocate memory" in reason:
        fix = "Lower batch_size (optimizer.accumulate makes up for it), max_length or --workers"
        return Outcome(state="out_of_memory", reason=f"it ran out of memory. {fix}", details=details)
    return Outcome(state="failed", reason=reason, details=details)
