"""Run each job as a Slurm job.

A job's outcome is read from its files. Slurm is asked only about the jobs that show no sign of running.
"""

import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import slurm
from harness.driver.executors.base import Demand, JobQueue
from harness.driver.slurm import node, sbatch
from harness.driver.slurm.probe import job_hardware
from harness.driver.slurm.watcher import SHORTEST_PAUSE, QueueWatcher, refuse_hopeless
from harness.driver.worker import worker_environment
from harness.errors import InputError, ResourceError
from harness.files import names_in
from harness.options import Options
from harness.slurm import QueueEntry
from harness.store.job_files import JobFiles
from harness.store.ledger import read_record
from harness.store.names import slurm_log_path
from harness.store.presence import sight
from harness.trainers.job import Job, Outcome
from harness.wording import count, last_lines

USUAL_WORKERS = 8
POLL_SECONDS = 0.25
RESUBMIT_SECONDS = 30.0
"""How long to wait before submitting again, after Slurm has refused a job for a temporary reason."""
PASSING_REFUSAL = re.compile(
    rf"{sbatch.FULL_QUEUE.pattern}|timed out|Unable to contact|temporarily|^$", re.IGNORECASE
)
"""Matches the temporary failures of `sbatch`: a full queue, a busy or unreachable controller, or a Ctrl-C."""
SAVING_SECONDS = 120.0
"""How long a job that was told to stop has to save, before it is cancelled."""
CLOSING_QUERIES = 5
"""The most times that a command asks Slurm, before exiting, whether the command's jobs have left the queue."""


@dataclass
class _Followed:
    """A job that has not been reported as ended."""

    job: Job
    slurm_id: str = ""
    """Empty until Slurm has accepted the job."""
    is_running: bool = False
    stopping_since: float | None = None


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class SlurmExecutor(JobQueue):
    """The `Executor` for a Slurm cluster. Every node must see the store, and this Python, at the same paths."""

    def __init__(self, options: Options) -> None:
        assert options.slurm is not None
        slurm.require_slurm()
        self.options, self.root = options, options.store.resolve()
        self._words = sbatch.accepted_options(options.slurm, "--slurm")
        self.hardware = job_hardware(self.root, self._words, _say)
        self.slots = self.threads = 1
        self._followed: dict[str, _Followed] = {}
        """The jobs that have not been reported as ended, by `Job.id` and not by Slurm's id."""
        self._slurm_ids: set[str] = set()
        """Slurm's id of every job that this command has submitted or adopted."""
        self._to_cancel: set[str] = set()
        self._watcher = QueueWatcher(_say)
        self._submit_after = 0.0
        self._refusal = ""
        """Why Slurm did not take the last job. Empty if it did."""
        self._has_left_jobs = False

    def size(self, demand: Demand) -> None:
        cores, gpus = self.hardware.cores, self.hardware.gpus
        self.slots = self.options.workers or min(USUAL_WORKERS, max(demand.trials, 1))
        self.threads = self.options.threads or min(cores, demand.threads)
        if self.threads > cores:
            raise InputError(
                f"--threads {self.threads}: a job has {count(cores, 'core')}. "
                f"Add --cpus-per-task={self.threads} to --slurm."
            )
        _say(f"Each job has {count(cores, 'core')} and {count(gpus, 'GPU') if gpus else 'no GPU'}.")
        if self.hardware.gpu_problem and not gpus:
            _say(f"warning: {self.hardware.gpu_problem}.")

    # Starting

    def submit(self, job: Job) -> None:
        if job.rehearse:
            job.files.grant_lease()
        self._followed[job.id] = _Followed(job)
        self._submit_unsent()

    def adopt(self, job: Job) -> None:
        slurm_id = slurm.submitted_id(job.files.submission)
        self._followed[job.id] = _Followed(job, slurm_id)
        self._slurm_ids.add(slurm_id)
        self._watcher.hurry()

    def _submit_unsent(self) -> None:
        for followed in self._followed.values():
            if followed.slurm_id or time.monotonic() < self._submit_after or not followed.job.lease.exists():
                continue
            try:
                followed.slurm_id = self._sbatch(followed.job)
            except ResourceError as error:
                self._put_off(str(error))
            else:
                self._slurm_ids.add(followed.slurm_id)
                self._refusal = ""

    def _sbatch(self, job: Job) -> str:
        return sbatch.submit(
            node.run_trial,
            job.model_dump_json(),
            folder=job.files.submission,
            output=_output_of(job),
            name="harness-trial",
            options=self._words,
            environment=worker_environment(self.threads),
            lease=job.lease,
        )

    def _put_off(self, refusal: str) -> None:
        """Pause submissions for `RESUBMIT_SECONDS`. Raises `InputError` unless Slurm's `refusal` is temporary."""
        if not PASSING_REFUSAL.search(refusal):
            raise InputError(f"--slurm: Slurm refuses a job.\n{refusal}")
        if refusal and not self._refusal:
            _say(
                f"warning: Slurm takes no job for now, and is asked again every {RESUBMIT_SECONDS:g} s.\n{refusal}"
            )
        self._refusal = refusal
        self._submit_after = time.monotonic() + RESUBMIT_SECONDS

    # Following

    def why_waiting(self, job_id: str) -> str:
        followed = self._followed[job_id]
        if followed.is_running:
            return ""
        if not followed.slurm_id:
            return "not yet accepted by Slurm"
        entry = self._watcher.entries.get(followed.slurm_id)
        return entry.words if entry else f"job {followed.slurm_id}, queued"

    def wait(self, seconds: float) -> list[tuple[str, Outcome]]:
        deadline = time.monotonic() + seconds
        while True:
            ended = self._look()
            if ended or time.monotonic() >= deadline:
                return ended
            time.sleep(min(POLL_SECONDS, seconds))

    def _look(self) -> list[tuple[str, Outcome]]:
        """Check every job once, and return the id and outcome of each job that has ended.

        The jobs' files are read first. If a query is due, Slurm is asked about the jobs that are not seen running.
        """
        self._submit_unsent()
        outcomes = {job_id: self._outcome_in_files(followed) for job_id, followed in self._followed.items()}
        silent = [
            followed
            for job_id, followed in self._followed.items()
            if followed.slurm_id and not followed.is_running and outcomes[job_id] is None
        ]
        if (silent or self._to_cancel) and self._watcher.ask_if_due():
            outcomes |= {followed.job.id: self._outcome_in_queue(followed) for followed in silent}
            self._cancel_unwanted()
        ended = [(job_id, outcome) for job_id, outcome in outcomes.items() if outcome]
        for job_id, _ in ended:
            job = self._followed.pop(job_id).job
            names_in(
                job.ledger.log(job.trial.key).parent
            )  # On a network disk, a listing shows the result sooner.
            if job.rehearse:
                job.files.remove()
        return ended

    def _outcome_in_files(self, followed: _Followed) -> Outcome | None:
        files = followed.job.files
        was_running, followed.is_running = followed.is_running, sight(files.presence) is not None
        outcome = read_record(Outcome, files.outcome)
        if outcome:
            return outcome
        if was_running and not followed.is_running:
            self._watcher.hurry()
        if files.lease.exists():
            return None
        followed.stopping_since = followed.stopping_since or time.monotonic()
        if followed.is_running and time.monotonic() - followed.stopping_since < SAVING_SECONDS:
            return None
        if followed.slurm_id and followed.slurm_id not in self._to_cancel:
            self._to_cancel.add(followed.slurm_id)
            self._watcher.hurry()
        # Without its lease, a job that is not running will never train.
        return None if followed.is_running else Outcome(state="stopped")

    def _outcome_in_queue(self, followed: _Followed) -> Outcome | None:
        entry = self._watcher.entries.get(followed.slurm_id)
        if entry and not entry.has_ended:
            refuse_hopeless(entry)
            return None
        files = followed.job.files
        names_in(files.outcome.parent)
        return read_record(Outcome, files.outcome) or _outcome_of_silent(followed, entry)

    def _cancel_unwanted(self) -> None:
        """Cancel, in one call, the jobs that were told to stop, and this store's queued jobs that nobody follows."""
        unwanted = [
            entry.id
            for entry in self._watcher.entries.values()
            if not entry.has_ended and (entry.id in self._to_cancel or self._is_stray(entry))
        ]
        with suppress(ResourceError):
            slurm.cancel(unwanted)
            self._to_cancel = set()

    def _is_stray(self, entry: QueueEntry) -> bool:
        """Whether a queued job of this store has lost its lease, or was submitted twice."""
        folder = Path(entry.script).parent
        files = JobFiles(self.root, folder.stem)
        if entry.state != "PENDING" or folder != files.submission:
            return False
        if files.id in self._followed:
            return entry.id != self._followed[files.id].slurm_id
        return not files.lease.exists()

    # Ending

    def leave_jobs(self) -> None:
        self._has_left_jobs = True

    def close(self) -> None:
        if self._has_left_jobs:
            return
        for followed in self._followed.values():
            followed.job.lease.unlink(missing_ok=True)
            self._to_cancel.add(followed.slurm_id)
        self._followed = {}
        for _ in range(CLOSING_QUERIES):
            if not self._watcher.ask():
                return
            self._cancel_unwanted()
            entries = self._watcher.entries.values()
            if all(entry.has_ended for entry in entries if entry.id in self._slurm_ids):
                return
            time.sleep(SHORTEST_PAUSE)


def _output_of(job: Job) -> Path:
    """The file for what Slurm and the worker print. The trial's own output is in its log."""
    if job.rehearse:
        return job.files.submission / "output.log"
    return slurm_log_path(job.store, job.trial.key)


def _outcome_of_silent(followed: _Followed, entry: QueueEntry | None) -> Outcome:
    """The outcome of a job that ended without writing an outcome file, going by the job's last state in Slurm."""
    job = f"its job {followed.slurm_id}"
    match entry.state if entry else None:
        # A job ends in good order, and with no outcome, when `--signal` has warned it of its time limit.
        case "TIMEOUT" | "COMPLETED":
            return Outcome(state="out_of_time", reason=f"{job} ran out of time")
        case "OUT_OF_MEMORY":
            return Outcome(state="out_of_memory", reason=f"{job} ran out of memory. Raise --mem in --slurm")
        case "CANCELLED":
            return Outcome(state="interrupted", reason=f"{job} was cancelled")
        case "PREEMPTED":
            return Outcome(state="interrupted", reason=f"{job} was pre-empted")
        case "FAILED":
            return Outcome(
                state="crashed", reason=f"{job} died", details=last_lines(_output_of(followed.job))
            )
        case None:
            return Outcome(state="interrupted", reason=f"{job} has left the queue")
        case state:
            return Outcome(state="interrupted", reason=f"{job} ended as {state}")
