"""The files that a result depends on, and whether they are still as they were.

One recipe and seed can have several results, one for each version of the user's code and data. Each has a
key of its own and a record of its inputs, so undoing an edit brings the earlier result back.
"""

import glob
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from harness.files import digest, digest_file, write_text
from harness.records import Record
from harness.store.ledger import Ledger, read_record
from harness.trainers.base import Workspace
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature
from harness.wording import first_few

PATTERN = "glob:"
"""Starts the name of an input that is the list of the files that match a pattern."""
UNKNOWN = "unknown"
"""Stands for the digest of a file that changed while a trial was using it. It matches nothing."""


class FileState(NamedTuple):
    digest: str
    signature: str = ""
    """While this is the same, the file need not be read again."""


Inputs = dict[str, FileState]
"""By path, relative to the folder that the code runs in."""


class InputRecord(Record):
    files: Inputs | None
    """None for a result from before inputs were recorded."""
    accepted: tuple[Inputs, ...] = ()
    """Later states of the files, which `--accept-changes` declared harmless."""


@lru_cache(maxsize=2**20)
def digest_at(path: str, seen: str) -> str:
    """The digest of a file as it was when it had this signature."""
    if seen in (ABSENT, ""):
        return ABSENT
    with suppress(OSError):
        found = digest_file(Path(path))
        if signature(path) == seen:
            return found
    return UNKNOWN


@dataclass(frozen=True)
class Project:
    """The folder that a user's code runs in, and the store that holds its results."""

    folder: Path
    ledger: Ledger

    def name(self, path: str | Path) -> str:
        return os.path.relpath(path, self.folder)

    def matching(self, pattern: str) -> list[str]:
        """The files that a glob names, or that lie in a folder that it names. Ours are left out."""
        found: set[Path] = set()
        for match in glob.glob(os.path.expanduser(pattern), root_dir=self.folder, recursive=True):
            path = self.folder / match
            found.update(path.rglob("*") if path.is_dir() else [path])
        return sorted(self.name(path) for path in found if path.is_file() and not self._is_generated(path))

    def _is_generated(self, path: Path) -> bool:
        in_report = path.with_name(".report.json").exists()
        return in_report or "__pycache__" in path.parts or self.ledger.root in path.resolve().parents

    def state(self, name: str, known: FileState | None = None) -> FileState:
        """An input as it is now."""
        if name.startswith(PATTERN):
            return FileState(digest(self.matching(name.removeprefix(PATTERN))))
        path = os.path.normpath(self.folder / name)
        seen = signature(path)
        if known and known.signature == seen and known.digest != UNKNOWN:
            return known
        return FileState(digest_at(path, seen), seen)

    def changed(self, inputs: Inputs) -> list[str]:
        return [
            name
            for name, then in inputs.items()
            if then.digest == UNKNOWN or self.state(name, then).digest != then.digest
        ]

    def record(self, key: str) -> InputRecord | None:
        return read_record(InputRecord, self.ledger.inputs(key))

    def current(self, record: InputRecord) -> Inputs | None:
        """The state of a record's files that they are in now, if they are in any."""
        states = record.accepted if record.files is None else (record.files, *record.accepted)
        return next((inputs for inputs in states if not self.changed(inputs)), None)

    def save(self, training_key: str, key: str, record: InputRecord) -> None:
        write_text(self.ledger.inputs(key), record.model_dump_json())
        self.ledger.versions(training_key).mkdir(parents=True, exist_ok=True)
        (self.ledger.versions(training_key) / key).touch()


class Lookup(NamedTuple):
    """What `Versions` needs to know of a trial."""

    training_key: str
    first_key: str
    """The key of a first result."""
    declared: Callable[[], Iterable[str]]
    """Names the inputs that are known without a run."""
    lacks: Callable[[str], str]
    """For a result's key, the evidence that the study needs and that was not kept, if any."""
    released: Callable[[], dict[str, bool]]
    """The keys of its results from releases that filed them elsewhere, each with whether it is like `first_key`."""


class Versions:
    """Finds the key under which a trial's result is, or will be, stored for today's files."""

    def __init__(self, project: Project, workspace: Workspace) -> None:
        self.project, self.ledger, self.workspace = project, project.ledger, workspace
        self.reused: dict[str, Inputs] = {}
        """By key, the inputs of the stored results that were found to be current."""
        self.accepted: set[str] = set()
        """The files whose changes some of those results were declared not to depend on."""
        self._folders: dict[str, Path] = workspace.shared.setdefault(Versions, {})
        self._changed: set[str] = set()

    def key(self, trial: Lookup) -> str:
        folder = self.ledger.versions(trial.training_key)
        newest_first = sorted(folder.glob("*"), key=lambda path: -path.stat().st_mtime_ns)
        released = trial.released()
        keys = dict.fromkeys([*(path.name for path in newest_first), trial.first_key, *released])
        records = {key: record for key in keys if (record := self.project.record(key))}
        records = dict(sorted(records.items(), key=lambda item: not self.ledger.has_result(item[0])))
        lacking = {key: what for key in keys if self.ledger.has_result(key) and (what := trial.lacks(key))}
        usable = {key: record for key, record in records.items() if key not in lacking}
        for key, record in usable.items():
            if (inputs := self.project.current(record)) is not None and self._take(key, record, inputs):
                return key
        unrecorded = [
            key
            for key in keys
            if self.ledger.has_result(key) and key not in lacking
            if key not in records or records[key].files is None
        ]
        for key in unrecorded:
            if key == trial.first_key or released.get(key):
                return key
        if self.workspace.options.accept_changes and (key := next(iter([*usable, *unrecorded]), "")):
            return self._accept(key, records.get(key, InputRecord(files=None)), trial)
        self._say_why(records, lacking)
        fresh = (digest(trial.first_key, number) if number else trial.first_key for number in count())
        return next(key for key in fresh if key not in records and self._is_unused(key))

    def _say_why(self, records: dict[str, InputRecord], lacking: dict[str, str]) -> None:
        for key, what in lacking.items():
            if key not in records or self.project.current(records[key]) is not None:
                self.workspace.say(f"Training again, because the stored trials did not keep {what}.")
                return
        for key, record in list(records.items())[:1]:
            if self.ledger.has_result(key):
                self._say_changed(record)

    def _take(self, key: str, record: InputRecord, inputs: Inputs) -> bool:
        """An unfinished trial has not shown all that it reads, so only one folder may go on with it."""
        if not self.ledger.has_result(key):
            return self._folders.setdefault(key, self.project.folder) == self.project.folder
        self.reused[key] = inputs
        if inputs is not record.files:
            then = record.files or {}
            self.accepted |= {
                name for name, now in inputs.items() if name not in then or now.digest != then[name].digest
            }
        return True

    def _is_unused(self, key: str) -> bool:
        unused = not self.ledger.has_result(key) and not self.ledger.inputs(key).exists()
        return unused and self._folders.setdefault(key, self.project.folder) == self.project.folder

    def _accept(self, key: str, record: InputRecord, trial: Lookup) -> str:
        """Declare a result good for the files as they are now."""
        now = {name: self.project.state(name) for name in record.files or trial.declared()}
        record = record.model_copy(update={"accepted": (now, *record.accepted)})
        if not self.workspace.options.dry_run:
            self.project.save(trial.training_key, key, record)
        self._take(key, record, now)
        return key

    def _say_changed(self, record: InputRecord) -> None:
        changed = [name for name in self.project.changed(record.files or {}) if name not in self._changed]
        if changed:
            self._changed.update(changed)
            self.workspace.say(
                f"Training again, because {named(changed)} changed. If that cannot change the results, "
                "--accept-changes keeps them."
            )

    def inputs(self, key: str) -> Inputs:
        """The state of the files that a finished trial's result stands for."""
        if key in self.reused and not self.workspace.options.retrain:
            return self.reused[key]
        record = self.project.record(key)
        return (record and (self.project.current(record) or record.files)) or {}


def named(inputs: Iterable[str]) -> str:
    """A few inputs, for a message."""
    return first_few(
        f"the list of files {name.removeprefix(PATTERN)}" if name.startswith(PATTERN) else name
        for name in sorted(inputs)
    )
