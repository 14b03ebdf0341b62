"""The scheduler's dealings with the other drivers of its store. `store/claims.py` has the files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.driver.runs import ScheduledTrial
from harness.files import matches
from harness.store import claims
from harness.store.claims import Claim, Need, Survey
from harness.store.drivers import Driver, exclusive
from harness.store.ledger import Ledger
from harness.trainers.capabilities import SharedEpochs
from harness.trainers.registry import parse_trial


class Neighbours:
    """Tells the store's other drivers what this driver trains and needs, and reads what they train and need.

    Call the methods that read the other drivers' claims and needs only within `watching`.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._survey = Survey(driver.root, driver)
        self._own_claims: dict[str, Claim] = {}
        """This driver's claims, by job id."""
        self._declared: set[str] = set()
        """The keys of the trials and steps that are declared as needed."""
        self._parsed: dict[str, SharedEpochs] = {}
        """The other drivers' trials that can share epochs, by key."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A context that locks the store and reads the other drivers' claims afresh. Keep the context short.

        No other driver can add a claim or a need until the context ends.
        """
        with exclusive(self.driver.root):
            self._survey.refresh()
            yield

    # What this driver needs and trains

    def declare_need(self, scheduled: ScheduledTrial) -> None:
        """Keep other drivers from deleting the steps and the checkpoints that a trial needs."""
        if scheduled.trial.key not in self._declared:
            with exclusive(self.driver.root):
                claims.write_need(self.driver, _need_of(scheduled))
            self._declared.add(scheduled.trial.key)

    def withdraw_need(self, scheduled: ScheduledTrial) -> None:
        if scheduled.trial.key in self._declared:
            claims.remove_need(self.driver, scheduled.trial.key)
            self._declared.remove(scheduled.trial.key)

    def claim(self, job_id: str, scheduled: ScheduledTrial, locks: set[str], outlives_driver: bool) -> None:
        """Claim a trial for a job that is about to start at `scheduled.progress`."""
        self._own_claims[job_id] = claims.new_claim(
            self.driver,
            job_id,
            need=_need_of(scheduled),
            epochs_done=scheduled.progress[0],
            locks=sorted(locks),
            study=scheduled.first_run.study.name,
            outlives_driver=outlives_driver,
        )

    def adopt(self, orphan: Claim) -> None:
        self._own_claims[orphan.files.id] = orphan.passed_to(self.driver)
        self._survey.claims.remove(orphan)

    def release(self, job_id: str) -> None:
        """Give up the claim of a job that has ended."""
        with exclusive(self.driver.root):
            self._own_claims.pop(job_id).release()

    # What the others train

    def orphans(self) -> list[Claim]:
        """This user's jobs that are queued or running, and have lost their driver."""
        return [claim for claim in self._survey.claims if claim.is_orphan and claim.terms.user == os.getuid()]

    def claims_by_name(self) -> dict[str, Claim]:
        """The other drivers' claims, by every result key, epoch key and lock name that a claim holds."""
        return {
            name: claim
            for claim in self._survey.claims
            for name in (claim.key, *claim.epochs_ahead, *claim.terms.locks)
        }

    def claimed_epochs(self) -> set[str]:
        return {key for claim in self._survey.claims for key in claim.epochs_ahead}

    def holder_of(self, claim: Claim) -> str:
        """The name of the live driver that has a claim. Empty if that driver has ended."""
        return self._survey.driver_names.get(claim.driver_id, "")

    def revoke_unless_running(self, claim: Claim) -> None:
        """Take the lease from a job that has no driver and is not running, so that its claim lapses."""
        if claim.is_orphan and not claim.is_running:
            claim.files.lease.unlink(missing_ok=True)

    def stop_orphans_of(self, studies: Iterable[str]) -> None:
        """Stop this user's jobs of the named `studies` that have lost their driver, by deleting the jobs' leases."""
        names = set(studies)
        for orphan in self.orphans():
            if orphan.terms.study in names:
                orphan.files.lease.unlink(missing_ok=True)

    # What the others need

    def family(self, first_epoch: str) -> list[SharedEpochs]:
        """The other drivers' unfinished trials whose first epoch has the key `first_epoch`."""
        return self._trials(need for need in self._survey.needs() if need.epochs[:1] == (first_epoch,))

    def needed_files(self, ledger: Ledger) -> set[Path]:
        """The checkpoints that the other drivers' unfinished trials need.

        These are each trial's own checkpoints, those of its steps, and the shared checkpoints that it resumes from.
        """
        needs = self._survey.needs()
        keys = {key for need in needs for key in (need.key, *need.steps)}
        folders = {path for key in keys for path in matches(ledger.checkpoints / key, "*")}
        return folders.union(*(trial.resume_files(ledger) for trial in self._trials(needs)))

    def _trials(self, needs: Iterable[Need]) -> list[SharedEpochs]:
        found = {}
        for need in needs:
            if need.trial is None:
                continue
            if need.key not in self._parsed:
                trial = parse_trial(need.trial)
                assert isinstance(trial, SharedEpochs)
                self._parsed[need.key] = trial
            found[need.key] = self._parsed[need.key]
        return list(found.values())


def _need_of(scheduled: ScheduledTrial) -> Need:
    need = Need(key=scheduled.trial.key, steps=tuple(step.trial.key for step in scheduled.needs))
    if not scheduled.epoch_keys:
        return need
    settings = scheduled.trial.redacted().model_dump(mode="json")
    return need.model_copy(update={"epochs": scheduled.epoch_keys, "trial": settings})
