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
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from harness.files import digest, digest_file, files_under, matches, write_text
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
    """The content of an input at one time."""

    digest: str
    signature: str = ""
    """The file's size, times and inode. While these are the same, the file need not be read again."""


Inputs = dict[str, FileState]
"""The state of each input, by the path from the folder that the code runs in."""


class InputRecord(Record):
    """The stored record of one result's inputs."""

    files: Inputs | None
    """The inputs as the trial saw them. None for a result from before inputs were recorded."""
    accepted: tuple[Inputs, ...] = ()
    """Later states of the files, which `--accept-changes` declared harmless."""


@lru_cache(maxsize=2**20)
def digest_at(path: str, seen: str) -> str:
    """The digest of a file that had the signature `seen`: `ABSENT` for no file, `UNKNOWN` if it has changed since."""
    if seen in (ABSENT, ""):
        return ABSENT
    with suppress(OSError):
        found = digest_file(Path(path))
        if signature(path) == seen:
            return found
    return UNKNOWN


@dataclass(frozen=True)
class Project:
    """The folder that a user's code runs in, and the store that holds the code's results."""

    folder: Path
    ledger: Ledger

    def name(self, path: str | Path) -> str:
        """An input's name, which is the path from the project's folder."""
        return os.path.relpath(path, self.folder)

    def matching(self, pattern: str) -> list[str]:
        """The names of the files that match a glob or lie in a matching folder, apart from generated files."""
        found: set[Path] = set()
        for match in glob.glob(os.path.expanduser(pattern), root_dir=self.folder, recursive=True):
            path = self.folder / match
            if path.is_dir():
                found.update(files_under(path))
            else:
                found.add(path)
        return sorted(self.name(path) for path in found if path.is_file() and not self._is_generated(path))

    def _is_generated(self, path: Path) -> bool:
        """Whether a file belongs to a report, to Python's bytecode or to the store."""
        in_report = path.with_name(".report.json").exists()
        return in_report or "__pycache__" in path.parts or self.ledger.root in path.resolve().parents

    def state(self, name: str, known: FileState | None = None) -> FileState:
        """The present state of an input. A `known` state saves reading a file whose signature is the same."""
        if name.startswith(PATTERN):
            return FileState(digest(self.matching(name.removeprefix(PATTERN))))
        path = os.path.normpath(self.folder / name)
        seen = signature(path)
        if known and known.signature == seen and known.digest != UNKNOWN:
            return known
        return FileState(digest_at(path, seen), seen)

    def changed(self, inputs: Inputs) -> list[str]:
        """The names of the inputs whose content is not as recorded."""
        return [
            name
            for name, then in inputs.items()
            if then.digest == UNKNOWN or self.state(name, then).digest != then.digest
        ]

    def record(self, key: str) -> InputRecord | None:
        """The inputs that are recorded for a result's key, or None if there is no record."""
        return read_record(InputRecord, self.ledger.inputs(key))

    def current(self, record: InputRecord) -> Inputs | None:
        """The recorded or accepted inputs that match the files on disk. None if none do."""
        for inputs in (record.files, *record.accepted):
            if inputs is not None and not self.changed(inputs):
                return inputs
        return None

    def save(self, training_key: str, key: str, record: InputRecord) -> None:
        """Store a result's inputs, and list the result's key among the versions of `training_key`."""
        write_text(self.ledger.inputs(key), record.model_dump_json())
        self.ledger.versions(training_key).mkdir(parents=True, exist_ok=True)
        (self.ledger.versions(training_key) / key).touch()


class Lookup(NamedTuple):
    """What `Versions` needs to know of a trial."""

    training_key: str
    """The key that all versions of the trial share, whatever the user's files were and however results are read."""
    first_key: str
    """The key under which the trial's first result in a store is filed."""
    declared: Callable[[], Iterable[str]]
    """Gives the names of the inputs that are known without a run."""
    missing_evidence: Callable[[str], str]
    """Given a result's key, describes the evidence that the study needs and that was not kept. Empty if none."""
    released: Callable[[], dict[str, bool]]
    """Gives the keys under which earlier releases filed the trial's results.

    A key maps to True if that result differs from `first_key` only in how it was to be read.
    """


class Versions:
    """Finds the key under which a trial's result is, or will be, stored for the present state of the user's files."""

    def __init__(self, project: Project, workspace: Workspace) -> None:
        self.project, self.ledger, self.workspace = project, project.ledger, workspace
        self.reused: dict[str, Inputs] = {}
        """By key, the inputs of the stored results that were found to be current."""
        self.accepted: set[str] = set()
        """The files whose changes were accepted as harmless for some of the reused results."""
        self._folders: dict[str, Path] = workspace.shared.setdefault(Versions, {})
        """By key, the project's folder that has claimed an unfinished trial. All studies of a command share this."""
        self._reported_changes: set[str] = set()

    def key(self, trial: Lookup) -> str:
        """The key of a stored version that is still current, or else an unused key to train under."""
        released = trial.released()
        keys = dict.fromkeys([*self._listed_keys(trial.training_key), trial.first_key, *released])
        finished = [key for key in keys if self.ledger.has_result(key)]
        records = self._records(dict.fromkeys([*finished, *keys]))
        gaps = {key: trial.missing_evidence(key) for key in finished}
        lacking = {key: gap for key, gap in gaps.items() if gap}

        usable = {key: record for key, record in records.items() if key not in lacking}
        for key, record in usable.items():
            inputs = self.project.current(record)
            if inputs is not None and self._take(key, record, inputs):
                return key

        unrecorded = [
            key
            for key in finished
            if key not in lacking and (key not in records or records[key].files is None)
        ]
        for key in unrecorded:
            if key == trial.first_key or released.get(key):
                return key

        outdated = [*usable, *unrecorded]
        if outdated and self.workspace.options.accept_changes:
            latest = outdated[0]
            self._accept(latest, records.get(latest, InputRecord(files=None)), trial)
            return latest

        self._say_why(records, lacking)
        fresh = chain([trial.first_key], (digest(trial.first_key, number) for number in count(1)))
        return next(key for key in fresh if key not in records and self._claim_unused(key))

    def _listed_keys(self, training_key: str) -> list[str]:
        """The keys of a trial's versions, the newest first. Another process may be deleting some of them."""
        times = {}
        for path in matches(self.ledger.versions(training_key), "*"):
            with suppress(FileNotFoundError):
                times[path.name] = path.stat().st_mtime_ns
        return sorted(times, key=lambda key: -times[key])

    def _records(self, keys: Iterable[str]) -> dict[str, InputRecord]:
        """The record of inputs for each key that has one, in the order of `keys`."""
        found = {key: self.project.record(key) for key in keys}
        return {key: record for key, record in found.items() if record}

    def _say_why(self, records: dict[str, InputRecord], lacking: dict[str, str]) -> None:
        """Tell the user why a trial that has a stored result is trained again."""
        for key, gap in lacking.items():
            if key not in records or self.project.current(records[key]) is not None:
                self.workspace.say(f"Training again, because the stored trials did not keep {gap}.")
                return
        latest = next(iter(records), None)
        if latest and self.ledger.has_result(latest):
            self._say_changed(records[latest])

    def _take(self, key: str, record: InputRecord, inputs: Inputs) -> bool:
        """Use a version whose `inputs` are current. Returns False if another project's folder has claimed it."""
        if not self.ledger.has_result(key):
            return self._claim(key)
        self.reused[key] = inputs
        if inputs is not record.files:
            then = record.files or {}
            self.accepted |= {
                name for name, now in inputs.items() if name not in then or now.digest != then[name].digest
            }
        return True

    def _claim(self, key: str) -> bool:
        """Claim an unfinished trial for this project's folder. Returns False if another folder has claimed it.

        Such a trial has not shown all that it reads, so only one folder may go on with it.
        """
        return self._folders.setdefault(key, self.project.folder) == self.project.folder

    def _claim_unused(self, key: str) -> bool:
        """Claim a key under which nothing is stored. Returns False if the key is in use."""
        if self.ledger.has_result(key) or self.ledger.inputs(key).exists():
            return False
        return self._claim(key)

    def _accept(self, key: str, record: InputRecord, trial: Lookup) -> None:
        """Record that a result holds for the present state of the user's files too."""
        now = {name: self.project.state(name) for name in record.files or trial.declared()}
        record = record.model_copy(update={"accepted": (now, *record.accepted)})
        if not self.workspace.options.dry_run:
            self.project.save(trial.training_key, key, record)
        self._take(key, record, now)

    def _say_changed(self, record: InputRecord) -> None:
        """Name the inputs that have changed, each only once in a study."""
        changed = set(self.project.changed(record.files or {})) - self._reported_changes
        if changed:
            self._reported_changes |= changed
            self.workspace.say(
                f"Training again, because {describe_inputs(changed)} changed. If that cannot change the results, "
                "--accept-changes keeps them."
            )

    def inputs(self, key: str) -> Inputs:
        """The state of the files that a finished trial's result stands for. Empty if none was recorded."""
        if key in self.reused and not self.workspace.options.retrain:
            return self.reused[key]
        record = self.project.record(key)
        if record is None:
            return {}
        return self.project.current(record) or record.files or {}


def describe_inputs(inputs: Iterable[str]) -> str:
    """List the first few of these inputs, for a message."""
    return first_few(map(_described, sorted(inputs)))


def _described(name: str) -> str:
    if name.startswith(PATTERN):
        return f"the list of files {name.removeprefix(PATTERN)}"
    return name
