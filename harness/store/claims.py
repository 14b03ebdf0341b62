"""Who is training what, and what the others still need, so that several drivers can share a store.

    claims/JOB.DRIVER      a job: no other may train its trial, or the epochs that it has yet to finish
    drivers/ID/needs/KEY   a trial or a step that the driver has queued: what it needs must not be deleted

Files here are written and read within `drivers.exclusive`. So a file is never seen half written while its driver lives.
A claim lapses soon after its driver has died, unless the job is one that outlives its driver.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.files import TEMPORARY_SUFFIX, matches, names_in
from harness.records import Record
from harness.store.drivers import ALIVE, DRIVERS, Driver, driver_folder, exclusive, live_drivers
from harness.store.job_files import CLAIMS, JOBS, JobFiles
from harness.store.ledger import Ledger, read_record
from harness.store.presence import sight

NEEDS = "needs"
DYING_SECONDS = 2.0
"""How long a dead driver's claims stand after the death is noticed. The processes of its trials end within a second."""
STALE_SECONDS = 24 * 3600
"""While other drivers are at work, a temporary file must be this old to be taken for a leftover."""


class Need(Record):
    """An unfinished trial or step, as other drivers see it."""

    key: str
    steps: tuple[str, ...] = ()
    """The keys of the steps whose folders the trial reads."""
    epochs: tuple[str, ...] = ()
    """The keys of the epochs that the trial could share."""
    trial: dict[str, Any] | None = None
    """The settings of a trial that has such epochs. They tell which checkpoints and measurements it needs."""


class Terms(Record):
    """The content of a claim's file."""

    need: Need
    epochs_done: int = 0
    """How many epochs were done when the job was started."""
    locks: tuple[str, ...] = ()
    study: str = ""
    """The name of the study for which the job was started."""
    outlives_driver: bool = False
    user: int = 0
    """The id of the user whose job it is."""


@dataclass(frozen=True)
class Claim:
    """One job's claim on a trial or a step."""

    files: JobFiles
    driver_id: str
    terms: Terms
    is_orphan: bool = False
    """Whether the job is queued or running although its driver is gone. Another driver may adopt such a job."""

    @property
    def key(self) -> str:
        return self.terms.need.key

    @property
    def path(self) -> Path:
        return self.files.root / CLAIMS / f"{self.files.id}.{self.driver_id}"

    @cached_property
    def epochs_ahead(self) -> tuple[str, ...]:
        """The keys of the shared epochs that the job has yet to finish."""
        if not self.terms.need.epochs:
            return ()
        done, _ = self.files.progress() or (self.terms.epochs_done, 0)
        return self.terms.need.epochs[done:]

    @property
    def is_running(self) -> bool:
        """Whether a job that outlives its driver is running now."""
        return sight(self.files.presence) is not None

    def write(self) -> None:
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text(self.terms.model_dump_json())

    def passed_to(self, driver: Driver) -> "Claim":
        """Make the claim another driver's."""
        passed = Claim(self.files, driver.id, self.terms)
        self.path.rename(passed.path)
        return passed

    def release(self) -> None:
        """Give up the claim of a job that has ended, and delete what the job may have left half written."""
        ledger = Ledger(self.files.root)
        drafts = matches(ledger.log(self.key).parent, f".*{TEMPORARY_SUFFIX}") if self.is_orphan else []
        for key in self.epochs_ahead:
            drafts += matches(ledger.checkpoints / key, ".*")
        for path in drafts:
            with suppress(OSError):
                path.unlink()
        self.files.remove()
        self.path.unlink(missing_ok=True)


def write_need(driver: Driver, need: Need) -> None:
    (driver.folder / NEEDS).mkdir(exist_ok=True)
    (driver.folder / NEEDS / need.key).write_text(need.model_dump_json())


def remove_need(driver: Driver, key: str) -> None:
    (driver.folder / NEEDS / key).unlink(missing_ok=True)


class Survey:
    """Reads the claims and the needs of a store's other drivers, and deletes those of dead drivers.

    Args:
        root: The store's folder.
        own: The driver to leave out. None for a command that trains nothing.
    """

    def __init__(self, root: Path, own: Driver | None = None) -> None:
        self.root, self.own = root, own
        self.claims: list[Claim] = []
        """The claims that stood at the last `refresh`."""
        self.driver_names: dict[str, str] = {}
        """The name of each other live driver, by its id."""
        # Neither kind of file changes, so each is read once.
        self._terms: dict[str, Terms | None] = {}
        self._needs: dict[Path, Need | None] = {}

    def refresh(self) -> None:
        others = self.own.others() if self.own else live_drivers(self.root)
        self.driver_names = {driver.id: driver.name for driver in others}
        own_id = self.own.id if self.own else ""
        dead = set(names_in(self.root / DRIVERS)) - self.driver_names.keys() - {own_id}
        dying = {driver_id for driver_id in dead if self._is_dying(driver_id)}
        names = [name for name in names_in(self.root / CLAIMS) if name.partition(".")[2] != own_id]
        self._terms = {name: self._terms.get(name) or self._read_terms(name) for name in names}
        claims = (self._standing(name, dying) for name in names)
        self.claims = [claim for claim in claims if claim]

    def _read_terms(self, name: str) -> Terms | None:
        return read_record(Terms, self.root / CLAIMS / name)

    def _is_dying(self, driver_id: str) -> bool:
        """Whether a dead driver's workers may still be running. If not, the driver's folder is deleted."""
        folder = driver_folder(self.root, driver_id)
        with suppress(OSError):
            (folder / ALIVE).unlink()  # The folder's time is then that at which the death was noticed.
        with suppress(FileNotFoundError):
            if abs(time.time() - folder.stat().st_mtime) < DYING_SECONDS:
                return True
        shutil.rmtree(folder, ignore_errors=True)
        return False

    def _standing(self, name: str, dying: set[str]) -> Claim | None:
        """The claim in the file `name`, or None if the claim has lapsed, in which case it is released.

        `dying` holds the ids of the dead drivers whose workers may still be running.
        """
        job_id, _, driver_id = name.partition(".")
        files, terms = JobFiles(self.root, job_id), self._terms[name]
        if terms is None:
            (self.root / CLAIMS / name).unlink(missing_ok=True)  # Its driver was killed while writing it.
            return None
        if driver_id in self.driver_names:
            return Claim(files, driver_id, terms)
        if driver_id in dying and not terms.outlives_driver:
            files.lease.unlink(missing_ok=True)
            return Claim(files, driver_id, terms)
        claim = Claim(files, driver_id, terms, is_orphan=True)
        # A job shows its presence before it looks for its lease. So without either, it will never train.
        if terms.outlives_driver and (
            (files.lease.exists() and not files.outcome.exists()) or claim.is_running
        ):
            return claim
        claim.release()
        return None

    def needs(self) -> list[Need]:
        """The unfinished trials and steps of the other drivers, and of the jobs whose driver has ended."""
        folders = (driver_folder(self.root, driver_id) / NEEDS for driver_id in self.driver_names)
        paths = [folder / name for folder in folders for name in names_in(folder)]
        self._needs = {path: self._needs.get(path) or read_record(Need, path) for path in paths}
        return [*filter(None, self._needs.values()), *(claim.terms.need for claim in self.claims)]


def new_claim(driver: Driver, job_id: str, **terms: Any) -> Claim:
    """Claim a trial for one of a driver's jobs, and grant the job its lease. `Terms` describes the keywords."""
    claim = Claim(JobFiles(driver.root, job_id), driver.id, Terms(user=os.getuid(), **terms))
    claim.write()
    claim.files.grant_lease()
    return claim


def sweep(root: Path, own: Driver | None = None) -> None:
    """Delete the half-written files and the jobs' files that earlier commands have left, but none that is in use."""
    with exclusive(root):
        survey = Survey(root, own)
        survey.refresh()
        patterns = (f"{JOBS}/*", "checkpoints/*/.*", f"cache/results/*/.*{TEMPORARY_SUFFIX}")
        leftovers = [path for pattern in patterns for path in matches(root, pattern)]
        if survey.claims or survey.driver_names:
            leftovers = _long_unused(leftovers, survey)
        for path in leftovers:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def _long_unused(paths: list[Path], survey: Survey) -> list[Path]:
    """Those of `paths` that are safe to delete while other drivers are at work.

    Such a path belongs to no job with a lease, and is older than `STALE_SECONDS`. It is also older than every claim,
    since a job reads the traces of the jobs that ran beside it.
    """
    before = min([time.time() - STALE_SECONDS, *(_changed_at(claim.path) for claim in survey.claims)])
    leased = {path.stem for path in paths if path.suffix == ".lease"}
    return [
        path for path in paths if path.name.partition(".")[0] not in leased and _changed_at(path) < before
    ]


def _changed_at(path: Path) -> float:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return time.time()
