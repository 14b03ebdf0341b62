"""The drivers that `--detach` has submitted to Slurm. This module imports no large library, for `harness.status`.

detached/ID/studies.json   the names of the driver's studies
detached/ID/output.log     all that the driver has printed
detached/ID/exit-code      written when the driver has ended for good
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.files import oldest_matches_first, write_text
from harness.slurm import QueueEntry, submitted_id

DETACHED = "detached"
STUDIES = "studies.json"


@dataclass(frozen=True)
class DetachedDriver:
    """One command whose driver is, or was, a Slurm job."""

    folder: Path
    studies: list[str]

    @property
    def root(self) -> Path:
        return self.folder.parents[1]

    @property
    def output(self) -> Path:
        return self.folder / "output.log"

    @property
    def job_id(self) -> str:
        return submitted_id(self.folder)

    @property
    def exit_code(self) -> int | None:
        """The command's exit code. None while the driver is queued or running, and if the driver was killed."""
        with suppress(FileNotFoundError):
            return int((self.folder / "exit-code").read_text())
        return None

    def record_exit(self, code: int) -> None:
        write_text(self.folder / "exit-code", str(code))

    def entry_in(self, entries: Mapping[str, QueueEntry]) -> QueueEntry | None:
        """The entry of the driver's job in `entries`, which maps Slurm's ids to jobs.

        None if the id is missing, or if Slurm has since given the id to another job.
        """
        entry = entries.get(self.job_id)
        return entry if entry and self.folder.name in entry.script else None

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def new_driver(root: Path, name: str, studies: Sequence[str]) -> DetachedDriver:
    """Make the folder for a driver that is about to be submitted."""
    driver = DetachedDriver(root / DETACHED / name, list(studies))
    write_text(driver.folder / STUDIES, json.dumps(driver.studies))
    return driver


def read_driver(folder: Path) -> DetachedDriver | None:
    """The driver with this folder. None if the folder has been deleted."""
    with suppress(FileNotFoundError):
        return DetachedDriver(folder, json.loads((folder / STUDIES).read_bytes()))
    return None


def all_drivers(root: Path) -> list[DetachedDriver]:
    """The drivers that Slurm has accepted, the oldest first."""
    drivers = (read_driver(path.parent) for path in oldest_matches_first(root / DETACHED, f"*/{STUDIES}"))
    return [driver for driver in drivers if driver and driver.job_id]
