"""Ask Slurm about jobs, and cancel them. This needs no accounting database, and imports no large library."""

import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError, ResourceError
from harness.files import matches

COMMAND_SECONDS = 120
"""How long one of Slurm's commands may take to answer."""
ENDED = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
"""The states of a job that will not run again."""
COLUMNS = "JobID:|,State:|,Reason:|,RestartCnt:|,PreemptTime:|,Command:"


class QueueEntry(NamedTuple):
    """One job, as `squeue` lists it. Slurm lists a job for a few minutes after its end."""

    id: str
    state: str
    reason: str
    """Why the job waits or has ended, in Slurm's words, such as `Priority`. Empty if Slurm gives none."""
    restarts: int
    was_preempted: bool
    script: str
    """The path of the job's batch script."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def words(self) -> str:
        """The job's id and state for a message, such as `job 4711, queued (Priority)`."""
        state = "queued" if self.state == "PENDING" else self.state.lower().replace("_", " ")
        if self.reason:
            state += f" ({self.reason})"
        return f"job {self.id}, {state}"


def require_slurm() -> None:
    """Raise `InputError` unless Slurm's commands are on the PATH."""
    for program in ("sbatch", "squeue", "scancel", "srun"):
        if not shutil.which(program):
            raise InputError(
                f"--slurm needs Slurm, and there is no {program} on the PATH. Run this on a login node, or load "
                "Slurm's module first."
            )


def call(*words: str) -> str:
    """Run one of Slurm's commands, and return its output. Raises `ResourceError` with the command's own message."""
    # A user's defaults for these two commands would hide jobs, or ask questions.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    try:
        done = subprocess.run(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            process_group=0,  # Ctrl-C is for the driver.
        )
    except subprocess.TimeoutExpired:
        raise ResourceError(f"{words[0]} timed out after {COMMAND_SECONDS} s") from None
    except FileNotFoundError:
        raise ResourceError(f"there is no {words[0]} on the PATH") from None
    if done.returncode:
        raise ResourceError(done.stderr.strip() or f"{words[0]} exited with code {done.returncode}")
    return done.stdout


def own_jobs() -> dict[str, QueueEntry]:
    """All of this user's jobs by id, from one query."""
    return _query(f"--user={os.getuid()}")


def jobs_with_ids(ids: Collection[str]) -> dict[str, QueueEntry]:
    """Look up the jobs with these ids in one query, and return them by id. Jobs that Slurm has forgotten are absent."""
    if not ids:
        return {}
    try:
        return _query(f"--jobs={','.join(ids)}")
    except ResourceError as error:
        if "Invalid job id" in str(
            error
        ):  # Slurm says this if it was asked about one job, and has forgotten it.
            return {}
        raise


def _query(selection: str) -> dict[str, QueueEntry]:
    entries = {}
    for line in call(
        "squeue", "--noheader", "--all", "--states=all", f"--Format={COLUMNS}", selection
    ).splitlines():
        fields = [field.strip() for field in line.split("|", 5)]
        if len(fields) < 6 or not fields[3].isdecimal():
            continue
        job_id, state, reason, restarts, preempted_at, script = fields
        was_preempted = any(map(str.isdecimal, preempted_at))
        reason = "" if reason == "None" else reason
        entries[job_id] = QueueEntry(job_id, state, reason, int(restarts), was_preempted, script)
    return entries


def cancel(ids: Collection[str]) -> None:
    """Cancel the jobs with these ids, in one call of `scancel`."""
    if ids:
        call("scancel", "--quiet", *ids)


def submitted_id(folder: Path) -> str:
    """The id of the job that was submitted from a folder. Empty if the submission has not been completed."""
    # This is the last file that submitit writes, and the job does nothing without it.
    return next((path.name.partition("_")[0] for path in matches(folder, "*_submitted.pkl")), "")
