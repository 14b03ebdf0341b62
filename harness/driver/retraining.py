"""`--retrain`: discard a study's results, so that the trials are trained again.

Each result is discarded once, however often the command is interrupted. Other trials keep their results and their
models, even if they share epochs with a discarded trial.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness.errors import ResourceError
from harness.files import atomic, digest
from harness.store import checkpoints
from harness.store.claims import Survey
from harness.store.drivers import Driver, exclusive
from harness.store.ledger import Ledger
from harness.trainers.capabilities import epoch_keys_of
from harness.trainers.registry import parse_trial
from harness.trainers.trial import Trial

ORPHAN_SECONDS = 20
"""How long a job without a driver gets to stop, before its work is discarded."""


class Discarded:
    """The keys that one study's `--retrain` has discarded so far. The list stays on disk until the command finishes.

    Args:
        ledger: The store's files.
        *study: What identifies the study: the path of the study file, and the profile's name.
    """

    def __init__(self, ledger: Ledger, *study: str) -> None:
        self.path = ledger.cache / "retraining" / digest(study)
        self.names: set[str] = set()
        """The discarded result keys and epoch keys, and a digest for each discarded search."""
        if self.path.exists():
            self.names = set(self.path.read_text().split())

    def add(self, names: Iterable[str]) -> None:
        new = set(names) - self.names
        self.names |= new
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.writelines(f"{name}\n" for name in new)

    def finish(self) -> None:
        """Delete the list from the disk, so that the next `--retrain` discards everything again."""
        self.path.unlink(missing_ok=True)


class Retrainer:
    """Discards results and epochs for all the studies of a command. An epoch that studies share is discarded once."""

    def __init__(self, ledger: Ledger, driver: Driver) -> None:
        self.ledger, self.driver = ledger, driver
        self._survey = Survey(driver.root, driver)
        self._forgotten: set[str] = set()

    def discard(self, trial: Trial, discarded: Discarded) -> None:
        """Delete a trial's result and epochs, and add the keys to `discarded`. No key is deleted twice.

        Raises:
            ResourceError: Another driver's study rests on one of the keys.
        """
        keys = {trial.key, *epoch_keys_of(trial)}
        new_keys = keys - self._forgotten - discarded.names
        with exclusive(self.driver.root):
            self._refuse_if_used(new_keys)
            self._stop_orphans(new_keys)
            for key in new_keys:
                self._forget(key, trial)
        self._forgotten |= keys
        discarded.add(keys)

    def _refuse_if_used(self, keys: set[str]) -> None:
        other = self.driver.other_user(keys)
        if other:
            raise ResourceError(
                f"--retrain would discard work that {other.name} is using. Wait for that command to end, and run "
                "this one again."
            )

    def _stop_orphans(self, keys: set[str]) -> None:
        """Stop the jobs that have lost their driver and train any of `keys`, and wait for those jobs to end.

        Raises `ResourceError` if a job still runs after `ORPHAN_SECONDS`, since that job may still write files.
        """
        self._survey.refresh()
        claims = (claim for claim in self._survey.claims if claim.is_orphan)
        orphans = [claim for claim in claims if not keys.isdisjoint([claim.key, *claim.terms.need.epochs])]
        for orphan in orphans:
            orphan.files.lease.unlink(missing_ok=True)
        deadline = time.monotonic() + ORPHAN_SECONDS
        while any(orphan.is_running for orphan in orphans):
            if time.monotonic() > deadline:
                raise ResourceError(
                    "--retrain would discard work that a job of an earlier command is still saving. Run this "
                    "command again when that job has ended."
                )
            time.sleep(0.1)

    def _forget(self, key: str, trial: Trial) -> None:
        for path, owner in self._models_by_epoch.get(self.ledger.checkpoints / key, ()):
            if owner != trial.key and path.exists() and self.ledger.has_result(owner):
                self._copy_to_owner(path, owner)
        self.ledger.forget(key)

    @cached_property
    def _models_by_epoch(self) -> dict[Path, list[tuple[Path, str]]]:
        """For each epoch's folder, the files there that are a finished trial's model, each with that trial's key."""
        models = defaultdict(list)
        for key in self.ledger.result_keys():
            with suppress(OSError, ValueError):
                for path in self._model_files(key):
                    if path.parent.name != key:
                        models[path.parent].append((path, key))
        return models

    def _model_files(self, key: str) -> Iterable[Path]:
        result = self.ledger.result(key)
        if result is None:
            return ()
        return parse_trial(self.ledger.trial(key)).model_files(self.ledger, result)

    def _copy_to_owner(self, path: Path, owner: str) -> None:
        """Copy a model's file to the folder of the trial with the key `owner`, so that the model outlives the epoch."""
        own = self.ledger.checkpoint(owner, path.name)
        own.parent.mkdir(exist_ok=True)
        with atomic(own) as temporary:
            shutil.copyfile(path, temporary)
        checkpoints.mark([own], "model")
