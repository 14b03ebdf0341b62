"""Record the inputs that a result depends on, and check whether those inputs have changed.

An input is named by a file's path from the folder that the user's code runs in, or by one of the prefixes below.
"""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from harness.files import digest, digest_file, files_under, matches, write_text
from harness.records import Record
from harness.redaction import is_secret_name
from harness.store.ledger import Ledger, read_record
from harness.trainers.user.checkout import Checkout
from harness.trainers.user.tracer.sitecustomize import ABSENT, PRESENT, signature
from harness.trainers.user.written import WrittenFiles
from harness.wording import first_few

PATTERN = "glob:"
"""The list of the files that match a pattern, or lie at any depth in a folder that matches."""
LISTING = "listing:"
"""The list of the files and folders that match a pattern, as the user's code asked for it."""
EXISTS = "exists:"
"""Whether there is anything at a path."""
LINK = "link:"
"""Where a symbolic link points."""
VARIABLE = "variable:"
"""The value of an environment variable."""
MODULE = "module:"
"""Where PYTHONPATH finds a module."""
STEP = "step:"
"""The version of the step whose key follows this prefix. The state's signature is a digest of the step's files."""
GROUP = "group:"
"""A group of many inputs, which is stored once and shared by all the trials that have the same inputs."""
DESCRIPTIONS = {
    PATTERN: "the list of files {}",
    LISTING: "the list of files {}",
    EXISTS: "whether {} exists",
    LINK: "the target of the link {}",
    VARIABLE: "the variable {}",
    MODULE: "where PYTHONPATH finds {}",
    STEP: "an earlier step",
}
PREFIXES = (*DESCRIPTIONS, GROUP)

UNKNOWN = "unknown"
"""Stands for the digest of an input that changed while a trial was using it. It matches nothing."""
SMALLEST_GROUP = 200
VOLATILE_VARIABLE = re.compile(
    r"(SLURM|PBS|LSB|LSF|SGE|GITHUB|CI|BUILDKITE|KUBERNETES|SSH|XDG|TMUX|TERM|HARNESS)(_.*)?"
    r"|(.*_)?((JOB|RUN|BUILD|SESSION|REQUEST)_?(ID|NAME|NUMBER)|P?PID|UUID|TIMESTAMP|HOSTNAME|NUM_THREADS)"
    r"|(OLD)?PWD|HOME|USER|LOGNAME|SHELL|SHLVL|_|PATH|PYTHONPATH|TMPDIR|TE?MP|DISPLAY|COLUMNS|LINES"
    r"|MASTER_(ADDR|PORT)|CUDA_VISIBLE_DEVICES|MLFLOW_TRACKING_URI"
)
"""The variables that say where and when a command runs, and not what it computes."""


class FileState(NamedTuple):
    """The content of an input at one time."""

    digest: str
    signature: str = ""
    """The file's size, times and inode. While these are the same, the file need not be read again."""


Inputs = dict[str, FileState]
"""The state of each input, by the input's name."""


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


def is_file_input(name: str) -> bool:
    """Whether an input is the content of a file."""
    return not name.startswith(PREFIXES)


def is_stable_variable(name: str) -> bool:
    """Whether an environment variable can be an input at all, whatever a study's `ignore_env` says."""
    return not VOLATILE_VARIABLE.fullmatch(name) and not is_secret_name(name)


def step_version_file(ledger: Ledger, key: str) -> Path:
    """The file whose text is the state of the `STEP` input with this key."""
    return ledger.inputs(key).with_name("version")


@dataclass(frozen=True)
class Project:
    """The folder that a user's code runs in, and the store that holds the code's results."""

    folder: Path
    ledger: Ledger
    code: str = ""
    """A key for the script or the function, under which the store lists the files that its trials wrote."""
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    """The variables of the command that runs the study."""
    ignored_variables: tuple[str, ...] = ()
    """The study's `ignore_env`."""
    checkout: Checkout | None = None
    """The checkout that contains `folder`, or None in the working tree. A file's input name is the same in both."""
    looks_once: bool = False
    """Whether to remember each input's state, and so look only once at a file that many trials share."""
    _states: dict[str, FileState] = field(default_factory=dict, init=False)
    _group_changes: dict[str, list[str]] = field(default_factory=dict, init=False)
    _restated_groups: dict[str, Inputs] = field(default_factory=dict, init=False)

    @cached_property
    def written(self) -> WrittenFiles:
        """The files that trials of this code have written, as of the first time that this is asked."""
        written = WrittenFiles(self.ledger.cache / "written" / f"{self.code}.jsonl")
        written.refresh()
        return written

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.folder, "")

    @cached_property
    def users_folder(self) -> Path:
        """The folder in the user's working tree that `folder` is, or stands for."""
        return self.outside(self.folder)

    def outside(self, path: Path) -> Path:
        """Convert an absolute path in the checkout to the user's original path. Other paths are unchanged."""
        return self.checkout.outside(path) if self.checkout else path

    def is_in_store(self, path: Path) -> bool:
        """Whether an absolute path lies in the store, and not in the project's own checkout there."""
        return self.outside(path).is_relative_to(self.ledger.root)

    def name(self, path: str | Path) -> str:
        """A file's name as an input, which is the path from the project's folder."""
        path = os.path.abspath(path)
        if path.startswith(self._prefix):  # This is many times as fast as the general case.
            return path.removeprefix(self._prefix)
        return os.path.relpath(self.outside(Path(path)), self.users_folder)

    def path(self, name: str) -> str:
        """The absolute path of a file with this name."""
        path = os.path.normpath(os.path.join(self.folder, name))
        if self.checkout is None or path.startswith(self._prefix):
            return path
        if Path(path).is_relative_to(self.checkout.mirror) and os.path.lexists(path):
            return path
        return str(self.checkout.inside(Path(os.path.normpath(self.users_folder / name))))

    def _root_of(self, pattern: str) -> Path:
        """The folder from which to match the glob `pattern`.

        This is `folder`, unless the pattern leads out of a checkout's repository. Then it is `users_folder`.
        """
        if self.checkout and not Path(os.path.normpath(self.folder / pattern)).is_relative_to(
            self.checkout.root
        ):
            return self.users_folder
        return self.folder

    # Lists of files

    def matching(self, pattern: str) -> list[str]:
        """The names of the files that match a glob or lie in a matching folder, apart from generated files."""
        found: set[Path] = set()
        pattern = os.path.expanduser(pattern)
        root = self._root_of(pattern)
        for match in glob.glob(pattern, root_dir=root, recursive=True):
            path = root / match
            if path.is_dir():
                found.update(files_under(path))
            else:
                found.add(path)
        return sorted(self.name(path) for path in found if path.is_file() and not self._is_generated(path))

    def _is_generated(self, path: Path) -> bool:
        """Whether a file belongs to a report, to Python's bytecode or to the store."""
        in_report = path.with_name(".report.json").exists()
        return in_report or "__pycache__" in path.parts or self.is_in_store(path.resolve())

    def listing(self, pattern: str) -> list[str]:
        """The names of the files and folders that match a glob, apart from hidden ones and the harness's own."""
        names = map(os.path.normpath, glob.glob(pattern, root_dir=self._root_of(pattern), recursive=True))
        reports = matches(self.folder, "*/*/.report.json")
        own = {self.name(self.ledger.root), *(self.name(receipt.parents[1]) for receipt in reports)}
        own_prefixes = tuple(os.path.join(name, "") for name in own)
        return [
            name
            for name in names
            if name not in own and not name.startswith(own_prefixes) and "__pycache__" not in name
        ]

    def listed(self, name: str) -> list[str]:
        """The paths that the `PATTERN` or `LISTING` input `name` matches now, including files that trials wrote."""
        if name.startswith(PATTERN):
            return self.matching(name.removeprefix(PATTERN))
        return self.listing(name.removeprefix(LISTING))

    def list_state(self, names: Iterable[str]) -> FileState:
        """The state of a list of files. Files that trials wrote do not count."""
        return FileState(digest(sorted(name for name in names if name not in self.written)))

    # States

    def counts_variable(self, name: str) -> bool:
        """Whether a change to an environment variable can outdate a result."""
        is_ignored = any(fnmatchcase(name, pattern) for pattern in self.ignored_variables)
        return is_stable_variable(name) and not is_ignored

    def state(self, name: str, known: FileState | None = None) -> FileState:
        """The present state of an input. A `known` state saves reading a file whose signature is the same."""
        # A step gets its version while the command runs.
        if not self.looks_once or name.startswith(STEP):
            return self._look_at(name, known)
        if name not in self._states:
            self._states[name] = self._look_at(name, known)
        return self._states[name]

    def _look_at(self, name: str, known: FileState | None) -> FileState:
        if is_file_input(name):
            path = self.path(name)
            seen = signature(path)
            if known and known.signature == seen and known.digest != UNKNOWN:
                return known
            return FileState(digest_at(path, seen), seen)
        if name.startswith((PATTERN, LISTING)):
            return self.list_state(self.listed(name))
        subject = name.partition(":")[2]
        if name.startswith(EXISTS):
            return FileState(PRESENT if os.path.exists(self.path(subject)) else ABSENT)
        if name.startswith(VARIABLE):
            return FileState(digest(self.environment.get(subject)))
        if name.startswith(MODULE):
            return FileState(digest(self._found_on_python_path(subject)))
        with suppress(OSError):
            if name.startswith(STEP):
                return FileState(step_version_file(self.ledger, subject).read_text())
            return FileState(digest(os.readlink(self.path(subject))))
        return FileState(ABSENT)

    def _found_on_python_path(self, module: str) -> str | None:
        for entry in filter(None, self.environment.get("PYTHONPATH", "").split(os.pathsep)):
            for file in (f"{module}/__init__.py", f"{module}.py"):
                path = self.path(os.path.join(entry, file))
                if os.path.isfile(path):
                    return self.name(path)
        return None

    def counts(self, name: str) -> bool:
        """Whether a change to the recorded input `name` can outdate a result.

        The existence of a path that trials write does not count, and neither does an ignored or volatile variable.
        """
        if name.startswith(EXISTS):
            return name.removeprefix(EXISTS) not in self.written
        if name.startswith(VARIABLE):
            return self.counts_variable(name.removeprefix(VARIABLE))
        return True

    def changed(self, inputs: Inputs) -> list[str]:
        """The names of the recorded `inputs` that have changed since. For a group, the changed members are listed."""
        names = []
        for name, then in inputs.items():
            if name.startswith(GROUP):
                names += self._changed_members(name)
            elif self.counts(name) and (
                then.digest == UNKNOWN or self.state(name, then).digest != then.digest
            ):
                names.append(name)
        return names

    def restated(self, inputs: Inputs) -> Inputs:
        """A copy of `inputs` in which each recorded state is replaced by the input's present state."""
        found = {}
        for name, then in inputs.items():
            if not name.startswith(GROUP):
                found[name] = self.state(name, then)
                continue
            if name not in self._restated_groups:
                self._restated_groups[name] = self.grouped(self.restated(self.members(name) or {}))
            found |= self._restated_groups[name]
        return found

    # Groups

    def _group_file(self, name: str) -> Path:
        return self.ledger.cache / "inputs" / f"{name.removeprefix(GROUP)}.json"

    def store_group(self, inputs: Inputs) -> str:
        """Store `inputs` as one group, and return the group's name, which is a digest of the content."""
        text = InputRecord(files=dict(sorted(inputs.items()))).model_dump_json()
        name = GROUP + digest(text)
        if not self._group_file(name).exists():
            write_text(self._group_file(name), text)
        return name

    def members(self, group: str) -> Inputs | None:
        """The inputs in a group. None if the group's file has been deleted."""
        record = read_record(InputRecord, self._group_file(group))
        return record.files if record else None

    def _changed_members(self, group: str) -> list[str]:
        if group not in self._group_changes or not self.looks_once:
            members = self.members(group)
            self._group_changes[group] = [group] if members is None else self.changed(members)
        return self._group_changes[group]

    def grouped(self, inputs: Inputs) -> Inputs:
        """A copy of `inputs` in which each folder with at least `SMALLEST_GROUP` inputs becomes a stored group."""
        by_folder: dict[str, Inputs] = defaultdict(dict)
        for name, state in inputs.items():
            folder = name.rpartition(os.sep)[0].lstrip("./").partition(os.sep)[0]
            # A step is never grouped with files, since a group is looked at only once in a command.
            by_folder[name if name.startswith(STEP) else folder][name] = state
        found: Inputs = {}
        for members in by_folder.values():
            found |= members if len(members) < SMALLEST_GROUP else {self.store_group(members): FileState("")}
        return found

    def ungrouped(self, inputs: Inputs) -> Inputs:
        """A copy of `inputs` in which each group is replaced by the group's members.

        A group whose file has been deleted stays in the copy, with the digest `UNKNOWN`.
        """
        found: Inputs = {}
        for name, state in inputs.items():
            if name.startswith(GROUP):
                members = self.members(name)
                found |= {name: FileState(UNKNOWN)} if members is None else self.ungrouped(members)
            else:
                found[name] = state
        return found

    # Records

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
        self.list_version(training_key, key)

    @property
    def version_suffix(self) -> str:
        """The suffix of this project's keys in the store's list of versions: `.<label>` for a checkout, else empty."""
        return f".{self.checkout.label}" if self.checkout else ""

    def list_version(self, training_key: str, key: str) -> None:
        """List a key as the newest version of `training_key` that this project has trained or shown."""
        self.ledger.versions(training_key).mkdir(parents=True, exist_ok=True)
        (self.ledger.versions(training_key) / f"{key}{self.version_suffix}").touch()


def describe_inputs(inputs: Iterable[str]) -> str:
    """List the first few of these inputs, for a message."""
    return first_few(dict.fromkeys(map(_described, sorted(inputs))))


def _described(name: str) -> str:
    if is_file_input(name):
        return name
    if name.startswith(GROUP):
        return "the store's list of a folder's files"
    kind, _, subject = name.partition(":")
    return DESCRIPTIONS[f"{kind}:"].format(subject)
