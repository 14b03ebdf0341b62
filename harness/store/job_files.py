"""The files under `jobs/`, through which a driver and one job talk."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

JOBS = "jobs"
CLAIMS = "claims"
"""The store's folder of claims. Each claim says which driver owns a job, and what the job trains."""


@dataclass(frozen=True)
class JobFiles:
    """Where one job's files lie. Each is named by the job's id and a suffix."""

    root: Path
    """The store's folder."""
    id: str

    @property
    def lease(self) -> Path:
        """The file that exists for as long as a driver wants the job to go on."""
        return self.root / JOBS / f"{self.id}.lease"

    @property
    def progress_file(self) -> Path:
        return self.lease.with_suffix(".progress")

    @property
    def presence(self) -> Path:
        """The `Presence` of a running job that can outlive its driver."""
        return self.lease.with_suffix(".alive")

    @property
    def outcome(self) -> Path:
        """The file in which a job that can outlive its driver writes its `Outcome`."""
        return self.lease.with_suffix(".outcome")

    @property
    def submission(self) -> Path:
        """The folder of what was submitted to Slurm."""
        return self.lease.with_suffix(".slurm")

    def grant_lease(self) -> None:
        self.lease.parent.mkdir(exist_ok=True)
        self.lease.touch()

    def remove(self) -> None:
        """Delete the files of a job that has ended, except for the `.trace` file, which overlapping jobs still read."""
        for path in (self.lease, self.progress_file, self.presence, self.outcome):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.submission, ignore_errors=True)

    def progress(self) -> tuple[int, int] | None:
        """The number of finished epochs, and of steps taken in the next epoch.

        Returns None if no whole report can be read: before the first report, or during a write.
        """
        with suppress(OSError, ValueError):
            epochs, steps, _ = self.progress_file.read_text().split(",")
            return int(epochs), int(steps)
        return None
