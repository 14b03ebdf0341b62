"""Follow a running trial's trace, and tell the trial's inputs from the files that it wrote.

`tracer/sitecustomize.py` writes the trace, inside each of the trial's Python processes.
"""

import glob
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.files import PACKAGED, files_under, matches
from harness.formats.result_files import known_endings
from harness.trainers.job import Job
from harness.trainers.user.inputs import (
    EXISTS,
    LINK,
    LISTING,
    MODULE,
    PATTERN,
    UNKNOWN,
    VARIABLE,
    FileState,
    Inputs,
    Project,
    digest_at,
    is_file_input,
    is_stable_variable,
)
from harness.trainers.user.tracer import sitecustomize
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature
from harness.trainers.user.unseen_reads import named_files, native_patterns, texts_for_native_readers

SOURCES = (".py", ".sh", ".bash", ".r", ".jl", ".yaml", ".yml", ".toml", ".ini", ".cfg")
"""The suffixes of files that people edit. Such a file counts as a trial's output only if the write was traced."""
WRITES = ("write", "append", "update")
"""The kinds of line that say that a file was opened for writing."""


class Trace:
    """What one attempt read and wrote. Paths are absolute, and inputs' names are relative to the project's folder."""

    def __init__(self, job: Job, project: Project, earlier: Inputs) -> None:
        """Create the trace's file. `earlier` holds the inputs of the interrupted attempt being continued, if any."""
        self.job, self.project, self.file = job, project, job.lease.with_suffix(".trace")
        self.file.touch()
        self.began = self.file.stat().st_mtime_ns
        """When the attempt began, in nanoseconds by the file system's own clock."""
        self.states = dict(earlier)
        """The state of each file that may be an input, by name. `inputs` leaves out those that are outputs."""
        self.only_named: set[str] = set()
        """Inputs that a command line or a recipe names, but that nothing was seen to read."""
        self.written: dict[str, None] = {}
        """The paths that the trial wrote, as an ordered set."""
        self.appended: set[str] = set()
        """The paths in `written` that the trial only appended to."""
        self.variables: set[str] = set()
        """The names of the environment variables that the user's code read."""
        self.parsed: dict[str, Any] = {}
        """What the script's parsers made of the arguments. A later parser's value replaces an earlier one's."""
        self.made_folders: set[str] = set()
        """The paths of the folders that the trial made."""
        self.packages: dict[str, str] = {}
        """The version of each installed package that the trial imported."""
        self.from_working_tree: list[str] = []
        """In a checkout, the files that the trial read from the working tree, and that differ in the checkout."""
        self._lists: dict[str, list[str]] = {}
        """What each `PATTERN` and `LISTING` input first listed. The trial's outputs are taken out later."""
        self._updated: dict[str, str] = {}
        """By path, the first signature of each file that was opened for update, and has not changed since."""
        self._editable: tuple[str, ...] = ()
        """The folders of editable installs."""
        self.saw_python = self.saw_other_program = False
        self.mlflow_uris: set[str] = set()
        self._offset = 0
        self._made_meanwhile: set[str] = set()
        """The files that were read, and are newer than the trial."""

    def environment(self, python_path: str) -> dict[str, str]:
        """The environment variables that make a Python process write to this trace. `python_path` is the user's own."""
        ours = (self.project.ledger.root, PACKAGED.with_name("harness"), PACKAGED.with_name("analysis"))
        ignored = [str(path) for path in ours if not self.project.users_folder.is_relative_to(path)]
        checkout = self.project.checkout
        variables = {}
        if checkout:
            folders = (checkout.origin, checkout.root, checkout.mirrored, checkout.mirror)
            variables[sitecustomize.CHECKOUT] = "\n".join([*map(str, folders), *checkout.changed_modules])
        return variables | {
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(sitecustomize.__file__).parent), python_path])
            ),
            sitecustomize.TRACE: str(self.file),
            sitecustomize.PROJECT: str(self.project.users_folder),
            sitecustomize.IGNORED: os.pathsep.join([*ignored, str(self.file.parent)]),
            sitecustomize.RESULT_ENDINGS: os.pathsep.join(known_endings()),
        }

    def declare(self, names: Iterable[str], certain: bool) -> None:
        """Add the inputs `names` in their present state. Unless `certain`, an input may turn out to be an output."""
        for name in names:
            if not name.startswith((PATTERN, LISTING)):
                self._add(name, self.project.state(name), certain)
            elif name not in self._lists:
                self._lists[name] = self.project.listed(name)

    def _add(self, name: str, state: FileState, certain: bool) -> None:
        """Note an input's state. A file that is seen in two states gets the digest `UNKNOWN`."""
        if certain and name in self.only_named and not name.lower().endswith(SOURCES):
            del self.states[name]  # A data file counts as it was when read, and not when named.
        if certain:
            self.only_named.discard(name)
        elif name not in self.states:
            self.only_named.add(name)
        if self.states.setdefault(name, state).digest != state.digest:
            self.states[name] = FileState(UNKNOWN)

    def follow(self) -> list[str]:
        """Take in the trace's new lines. Returns the files that the trial wrote, and has now read back."""
        with self.file.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole) + bool(whole)
        read_back = []
        for kind, text, seen in _events(whole):
            if kind == "read" and (text in self.written or self._was_written_unseen(text, seen)):
                self.written[text] = None
                read_back.append(text)
            elif kind in ("read", "named", *WRITES):
                self._take_opened(kind, text, seen)
            else:
                self._take_other(kind, text, seen)
        for path in [path for path, seen in self._updated.items() if signature(path) != seen]:
            del self._updated[path]
            self.written[path] = None
        return read_back

    def _take_opened(self, kind: str, path: str, seen: str) -> None:
        """Handle a trace line about a file that was opened, or named on a program's command line.

        `kind` is `read`, `named` or one of `WRITES`, and `seen` is the file's signature at that moment.
        """
        if kind == "append" and path not in self.written:
            self.appended.add(path)
        elif kind in ("write", "update"):
            self.appended.discard(path)
        had_content = seen not in (ABSENT, "") and not seen.startswith("0:")
        if kind == "update" and had_content and path not in self.written:
            self._updated.setdefault(path, seen)
        elif kind in WRITES:
            self.written[path] = None
        if not seen or path in self.written:
            return
        if self._is_new(seen):
            self._made_meanwhile.add(path)
        state = FileState(digest_at(path, seen), seen)
        self._add(self.project.name(path), state, certain=kind != "named")
        if self._is_of_other_version(path, state):
            self.from_working_tree.append(path)
        if path.endswith(".py") and (users_path := str(self.project.outside(Path(path)))).startswith(
            self._editable
        ):
            # A copy of the project may still import this very file.
            self._add(users_path, state, certain=True)

    def _is_of_other_version(self, path: str, state: FileState) -> bool:
        """Whether a file that a trial in a checkout has read is the working tree's, and differs from the checkout's."""
        if self.project.checkout is None:
            return False
        own = self.project.checkout.inside(Path(path))
        if str(own) == path or own.is_symlink() or not (own.is_file() or path.endswith(".py")):
            return False
        return digest_at(str(own), signature(str(own))) != state.digest

    def _take_other(self, kind: str, text: str, seen: str) -> None:
        """Handle a trace line that is not about a file's content, such as a folder's listing or a variable."""
        match kind:
            case "probe":
                self.states.setdefault(EXISTS + self.project.name(text), FileState(seen))
            case "list":
                self.declare([LISTING + self._pattern_name(*text.split("\0"))], certain=True)
            case "link":
                self.declare([LINK + self.project.name(text)], certain=True)
            case "module":
                self.declare([MODULE + text], certain=True)
            case "variable":
                self.variables.add(text)
                if is_stable_variable(text):
                    self.declare([VARIABLE + text], certain=True)
            case "mkdir":
                self.made_folders.add(text)
            case "editable":
                self._editable += (text,)
            case "packages":
                self._take_packages(dict(package.partition("=")[::2] for package in text.split()))
            case "parsed":
                self._take_parsed(json.loads(text))
            case "mlflow":
                self.mlflow_uris.add(text)
            case "python":
                self.saw_python = True
            case "program":
                self.saw_other_program = True

    def _pattern_name(self, root: str, pattern: str) -> str:
        """A glob that was matched from the folder `root`, as a glob from the project's folder."""
        whole = os.path.normpath(os.path.join(glob.escape(root), pattern))
        checkout = self.project.checkout
        is_in_checkout = checkout and Path(whole).is_relative_to(glob.escape(str(checkout.mirror)))
        folder = self.project.folder if is_in_checkout else self.project.users_folder
        return os.path.relpath(whole, glob.escape(str(folder)))

    def _take_packages(self, versions: dict[str, str]) -> None:
        """Record the imported packages' `versions`. A package whose version is unknown becomes a `MODULE` input."""
        self.packages |= {name: version for name, version in versions.items() if version}
        self.declare([MODULE + name for name, version in versions.items() if not version], certain=True)

    def _take_parsed(self, parsed: dict[str, Any]) -> None:
        for part in ("settings", "numbers"):
            self.parsed[part] = self.parsed.get(part, {}) | parsed[part]
        self.parsed["ignored"] = parsed["ignored"]

    def keep_as_it_was(self, path: Path) -> None:
        """Copy a file before the trial starts, since a program that the tracer cannot see may extend the file."""
        sitecustomize.keep_as_it_was(str(self.file), str(path))

    def as_it_was(self, path: Path) -> Path | None:
        """The copy of a result file from before the trial extended it. None if no copy was made."""
        copy = Path(sitecustomize.copy_of(str(self.file), str(path)))
        return copy if copy.exists() else None

    def _is_new(self, seen: str) -> bool:
        """Whether a file with this signature was changed after the attempt began."""
        if seen in (ABSENT, ""):
            return False
        modified_at = int(seen.split(":")[1])
        return modified_at >= self.began

    def _was_written_unseen(self, path: str, seen: str) -> bool:
        """Whether the trial's compiled code or other programs seem to have written a file, unseen by the tracer."""
        editable = path.lower().endswith(SOURCES)
        return self._is_new(seen) and not editable and (self.saw_other_program or _is_binary(path))

    def _is_output(self, name: str) -> bool:
        """Whether `name` is no input after all, because the trial wrote the file or a second input covers the file."""
        if name.startswith(EXISTS):
            return not self.project.counts(name) or name.removeprefix(EXISTS) in self.states
        if not is_file_input(name):
            return False
        path = self.project.path(name)
        if path in self._made_meanwhile and signature(path) == ABSENT:
            return True  # A temporary file, which compiled code wrote.
        if name in self.only_named and self._is_new(signature(path)) and not name.lower().endswith(SOURCES):
            return self.saw_python or _is_binary(path) or path in self.written
        return path in self.written

    def inputs(self) -> Inputs:
        """The trial's inputs, from the trace lines that have been read so far.

        Call `SharedFiles.record_outputs` first, so that the trial's own files are left out of folder listings.
        """
        found = {name: self.project.list_state(names) for name, names in self._lists.items()}
        return found | {name: state for name, state in self.states.items() if not self._is_output(name)}

    def outputs(self) -> set[str]:
        """The paths of the files that the trial wrote and of the folders that it made."""
        return {*self.written, *self.made_folders}

    def conclude(self, named_folders: Iterable[str]) -> None:
        """Once the trial has ended, infer the reads and writes that were not traced, and delete the copies of files.

        Args:
            named_folders: The folders that the recipe or the command names, by their names in the project.
        """
        self.follow()
        self._find_unseen_outputs()
        self._forget_output_folders()
        self._declare_native_inputs()
        for folder in named_folders:
            self._declare_named_folder(folder)
        shutil.rmtree(f"{self.file}.before", ignore_errors=True)
        self.file.touch()  # Other trials tell from this time whether they ran beside this one.

    def _find_unseen_outputs(self) -> None:
        """Add the outputs that compiled code or other programs wrote without being traced.

        These are the new files at paths that the trial had found missing, and all files in folders that the trial
        made.
        """
        for name, state in self.states.items():
            if name.startswith(EXISTS) and state.digest == ABSENT:
                path = self.project.path(name.removeprefix(EXISTS))
                if os.path.isdir(path):
                    self.made_folders.add(path)
                elif self._was_written_unseen(path, signature(path)):
                    self.written[path] = None
        for folder in self.made_folders:
            self.written.update(dict.fromkeys(map(str, files_under(Path(folder)))))

    def _forget_output_folders(self) -> None:
        """Drop the inputs that the trial looked at only to prepare its output folders.

        These are the existence of the outputs' parent folders, everything in a temporary folder, and the earlier
        runs in a folder such as `lightning_logs`, where the trial made a subfolder and read nothing.
        """
        for parent in {parent for output in self.outputs() for parent in Path(output).parents}:
            self.states.pop(EXISTS + self.project.name(parent), None)
        temporary = {folder for folder in self.made_folders if not os.path.exists(folder)}
        of_runs = {os.path.dirname(folder) for folder in self.made_folders - temporary}
        read = [self.project.path(name) for name in self.states if is_file_input(name)]
        of_runs = {folder for folder in of_runs if not any(path.startswith(folder + os.sep) for path in read)}
        folders = [self.project.name(folder) + os.sep for folder in temporary | of_runs]
        prefixes = tuple(kind + folder for folder in folders for kind in ("", EXISTS, LINK))
        self.states = {name: state for name, state in self.states.items() if not name.startswith(prefixes)}
        patterns = tuple(LISTING + glob.escape(folder) for folder in folders)
        self._lists = {name: names for name, names in self._lists.items() if not name.startswith(patterns)}

    def _declare_native_inputs(self) -> None:
        """Declare the files that the user's modules name as inputs, since compiled code may read files unseen."""
        for name in [name for name in self.states if name.endswith(".py") and is_file_input(name)]:
            literals = texts_for_native_readers(self.project.folder / name)
            self.declare(map(self.project.name, named_files(literals, self.project.folder)), certain=False)

    def _declare_named_folder(self, folder: str) -> None:
        """Declare the files in a named folder that may have been read unseen, unless the trial writes there."""
        path = self.project.path(folder)
        if any(os.path.join(output, "").startswith(os.path.join(path, "")) for output in self.outputs()):
            return
        patterns = list(native_patterns(folder, self.project))
        was_read = any(name.startswith(os.path.join(folder, "")) for name in self.states)
        if self.saw_other_program and not was_read:
            patterns = [glob.escape(folder)]
        for pattern in patterns:
            names = self.project.matching(pattern)
            if not any(self._is_new(signature(self.project.path(name))) for name in names):
                self.declare([PATTERN + pattern, *names], certain=False)

    def also_written_elsewhere(self, paths: Collection[str]) -> str | None:
        """One of `paths` that a trial running at the same time has written too, or None."""
        if not paths:
            return None
        # Two checkouts can reach one file through their links.
        by_real_path = {os.path.realpath(path): path for path in paths}
        file_names = set(map(os.path.basename, paths))
        for other in matches(self.file.parent, "*.trace"):
            for kind, path, _ in _events(self._concurrent_lines(other)):
                may_match = kind in WRITES and os.path.basename(path) in file_names
                if may_match and os.path.realpath(path) in by_real_path:
                    return by_real_path[os.path.realpath(path)]
        return None

    def _concurrent_lines(self, other: Path) -> bytes:
        """The whole lines of another trial's trace. Empty if that trial ended before this one began, or is deleted."""
        if other == self.file:
            return b""
        with suppress(FileNotFoundError):
            if other.with_suffix(".lease").exists() or other.stat().st_mtime_ns > self.began:
                return other.read_bytes().rpartition(b"\n")[0]
        return b""


def _events(lines: bytes) -> Iterator[tuple[str, str, str]]:
    """Yield the kind, the path or text, and the file's signature from each line of a trace."""
    for line in lines.decode().splitlines():
        kind, path, seen = line.split(" ")
        yield kind, os.fsdecode(bytes.fromhex(path)), seen


def _is_binary(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return b"\0" in file.read(8192)
    return False
