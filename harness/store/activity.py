"""What a store's jobs are doing now, for `harness.status`. This only reads, and imports no large library."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness import slurm
from harness.errors import ResourceError
from harness.files import names_in
from harness.slurm import QueueEntry
from harness.store import detached
from harness.store.drivers import live_drivers
from harness.store.job_files import CLAIMS, JobFiles
from harness.store.presence import sight


class ActiveJob(NamedTuple):
    """A job that has claimed a trial or a step."""

    driver: str
    """The name of the job's driver. Empty for a Slurm job whose driver has ended."""
    slurm_id: str = ""
    waiting: str = ""
    """Why a Slurm job has not started, such as `Priority`. Empty for a running job."""
    since: float | None = None
    """When a running Slurm job started."""


class Activity:
    """The jobs and the detached drivers of a store, from their files and at most one query to Slurm."""

    def __init__(self, root: Path) -> None:
        self.drivers = live_drivers(root)
        self.detached = detached.all_drivers(root)
        self.slurm_error = ""
        """Why Slurm could not be asked. Empty if it answered, or there was no need to ask."""
        claims = _claims(root)
        ids = {claim: slurm.submitted_id(claim.files.submission) for claim in claims}
        unended = [driver.job_id for driver in self.detached if driver.exit_code is None]
        self.entries: dict[str, QueueEntry] = {}
        try:
            self.entries = slurm.jobs_with_ids([*filter(None, ids.values()), *unended])
        except ResourceError as error:
            self.slurm_error = str(error)
        jobs = {claim.key: self._job(claim, slurm_id) for claim, slurm_id in ids.items()}
        self.jobs = {key: job for key, job in jobs.items() if job}
        """The queued and running jobs, by the key of each job's trial or step."""

    def _job(self, claim: "_Claim", slurm_id: str) -> ActiveJob | None:
        """The job behind a claim. None if the job has ended."""
        driver = next((driver.name for driver in self.drivers if driver.id == claim.driver_id), "")
        if not slurm_id:
            if not driver:
                return None
            return ActiveJob(driver, waiting="not yet accepted by Slurm" if claim.outlives_driver else "")
        running = sight(claim.files.presence)
        if running:
            return ActiveJob(driver, slurm_id, since=running.about["since"])
        if self.slurm_error:
            return ActiveJob(driver, slurm_id, "Slurm could not be asked")
        entry = self.entries.get(slurm_id)
        if entry is None or entry.has_ended or claim.files.outcome.exists():
            return None
        if entry.state == "RUNNING":
            return ActiveJob(driver, slurm_id)
        return ActiveJob(driver, slurm_id, entry.reason or entry.state.lower())


class _Claim(NamedTuple):
    """The part of a `claims.Claim` that can be read without pydantic."""

    key: str
    driver_id: str
    files: JobFiles
    outlives_driver: bool


def _claims(root: Path) -> list[_Claim]:
    claims = []
    for name in names_in(root / CLAIMS):
        job_id, _, driver_id = name.partition(".")
        with suppress(FileNotFoundError, ValueError):  # The claim is being released, or written.
            terms = json.loads((root / CLAIMS / name).read_bytes())
            claims.append(
                _Claim(terms["need"]["key"], driver_id, JobFiles(root, job_id), terms["outlives_driver"])
            )
    return claims
