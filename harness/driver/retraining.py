"""`--retrain`: discard a study's results once, however often the command is interrupted, and no other's."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness.files import atomic, digest
from harness.store import checkpoints
from harness.store.ledger import Ledger
from harness.trainers.capabilities import epoch_keys_of
from harness.trainers.registry import parse_trial
from harness.trainers.trial import Trial


class Discarded:
    """What a study's `--retrain` has discarded so far. The list is on disk until its command has run to the end."""

    def __init__(self, ledger: Ledger, *study: str) -> None:
        self.path = ledger.cache / "retraining" / digest(study)
        self.names = set(self.path.read_text().split()) if self.path.exists() else set()

    def add(self, names: Iterable[str]) -> None:
        new = set(names) - self.names
        self.names |= new
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.writelines(f"{name}\n" for name in new)

    def finish(self) -> None:
        self.path.unlink(missing_ok=True)


class Retrainer:
    """Discards for all the studies of a command, which may share epochs."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.forgotten: set[str] = set()

    def discard(self, trial: Trial, discarded: Discarded) -> None:
        keys = {trial.key, *epoch_keys_of(trial)}
        for key in keys - self.forgotten - discarded.names:
            for path, owner in self._models.get(self.ledger.checkpoints / key, ()):
                if owner != trial.key and path.exists() and self.ledger.has_result(owner):
                    self._copy_to_owner(path, owner)
            self.ledger.forget(key)
        self.forgotten |= keys
        discarded.add(keys)

    @cached_property
    def _models(self) -> dict[Path, list[tuple[Path, str]]]:
        """By an epoch's folder, the files in it that are finished trials' models, with those trials' keys."""
        found = defaultdict(list)
        for key in self.ledger.result_keys():
            with suppress(OSError, ValueError):
                if result := self.ledger.result(key):
                    for path in parse_trial(self.ledger.trial(key)).model_files(self.ledger, result):
                        if path.parent.name != key:
                            found[path.parent].append((path, key))
        return found

    def _copy_to_owner(self, path: Path, owner: str) -> None:
        """Put a model under its own trial's key, where training the epoch again cannot touch it."""
        own = self.ledger.checkpoint(owner, path.name)
        own.parent.mkdir(exist_ok=True)
        with atomic(own) as temporary:
            shutil.copyfile(path, temporary)
        checkpoints.mark([own], "model")
