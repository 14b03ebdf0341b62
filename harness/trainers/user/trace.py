"""Follow a running trial's trace, and tell the trial's inputs from the files that it wrote.

`tracer/sitecustomize.py` writes the trace, inside each of the trial's Python processes.
"""

import ast
import glob
import json
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from harness.files import PACKAGED, matches
from harness.formats.result_files import known_endings
from harness.trainers.job import Job
from harness.trainers.user.inputs import PATTERN, UNKNOWN, FileState, Inputs, Project, digest_at
from harness.trainers.user.tracer import sitecustomize
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature

SOURCES = (".py", ".sh", ".bash", ".r", ".jl", ".yaml", ".yml", ".toml", ".ini", ".cfg")
"""Suffixes of files that people edit. A change to one is put down to the trial only if it was seen to write it."""
NATIVE_READERS = {
    "cv2",
    "datasets",
    "duckdb",
    "h5py",
    "polars",
    "pyarrow",
    "safetensors",
    "sqlite3",
    "tokenizers",
}
"""Libraries that open files from compiled code, where the tracer cannot see it."""


class Trace:
    """What one attempt read and wrote. Paths are absolute, and inputs' names are relative to the project's folder."""

    def __init__(self, job: Job, project: Project, earlier: Inputs) -> None:
        """`earlier` are the inputs of the interrupted attempt that this one continues."""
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
        self.parsed: dict[str, Any] = {}
        """What the script's parsers made of the arguments. A later parser's value replaces an earlier one's."""
        self.listed: set[str] = set()
        """The folders that the trial listed."""
        self.saw_python = self.saw_other_program = False
        self.mlflow_uris: set[str] = set()
        self._offset = 0
        self._made_meanwhile: set[str] = set()
        """The files that were read, and are newer than the trial."""

    def environment(self, python_path: str) -> dict[str, str]:
        """The environment variables that make a Python process write to this trace. `python_path` is the user's own."""
        ours = (self.project.ledger.root, PACKAGED.with_name("harness"), PACKAGED.with_name("analysis"))
        ignored = [str(path) for path in ours if not self.project.folder.is_relative_to(path)]
        return {
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(sitecustomize.__file__).parent), python_path])
            ),
            sitecustomize.TRACE: str(self.file),
            sitecustomize.PROJECT: str(self.project.folder),
            sitecustomize.IGNORED: os.pathsep.join([*ignored, str(self.file.parent)]),
            sitecustomize.RESULT_ENDINGS: os.pathsep.join(known_endings()),
        }

    def declare(self, names: Iterable[str], certain: bool) -> None:
        """Add inputs that are known before the run. One that is not `certain` may turn out to be an output."""
        for name in names:
            self._add(name, self.project.state(name), certain)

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
        for kind, path, seen in _events(whole):
            if kind in ("write", "append"):
                self.written[path] = None
            elif kind == "read" and (path in self.written or self._was_written_unseen(path, seen)):
                self.written[path] = None
                read_back.append(path)
            elif kind in ("read", "named") and seen and path not in self.written:
                if self._is_new(seen):
                    self._made_meanwhile.add(path)
                self._add(self.project.name(path), FileState(digest_at(path, seen), seen), kind == "read")
            elif kind == "list":
                self.listed.add(path)
            elif kind == "parsed":
                self._take_parsed(json.loads(path))
            elif kind == "mlflow":
                self.mlflow_uris.add(path)
            self.saw_python |= kind == "python"
            self.saw_other_program |= kind == "program"
        return read_back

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
        """Whether a possible input has turned out to be the trial's own work."""
        path = os.path.normpath(self.project.folder / name)
        if name.startswith(PATTERN):
            pattern = name.removeprefix(PATTERN)
            return any(
                fnmatch(self.project.name(item), f"{pattern.removesuffix('/')}*") for item in self.written
            )
        if path in self._made_meanwhile and signature(path) == ABSENT:
            return True  # A temporary file, which compiled code wrote.
        if name in self.only_named and self._is_new(signature(path)) and not name.lower().endswith(SOURCES):
            return self.saw_python or _is_binary(path) or path in self.written
        return path in self.written

    def inputs(self) -> Inputs:
        """The files that the trial depends on, as far as the trace has been followed."""
        return {name: state for name, state in self.states.items() if not self._is_output(name)}

    def conclude(self) -> None:
        """Once the trial has ended, add the inputs that the trace only hints at, and delete the copies of files."""
        self.follow()
        self._declare_native_inputs()
        self._declare_folders_read_whole()
        shutil.rmtree(f"{self.file}.before", ignore_errors=True)
        self.file.touch()  # Other trials tell from this time whether they ran beside this one.

    def _declare_native_inputs(self) -> None:
        """Declare the files that the user's modules name as inputs, since compiled code may read files unseen."""
        for name in [name for name in self.states if name.endswith(".py")]:
            literals = _files_for_native_readers(self.project.folder / name)
            self.declare(map(self.project.name, named_files(literals, self.project.folder)), certain=False)

    def _declare_folders_read_whole(self) -> None:
        """Add as an input the list of a folder's files of one kind, if the trial listed and read every one.

        Such a trial would read a new file of that kind too.
        """
        read = Counter(
            (os.path.dirname(name), os.path.splitext(name)[1])
            for name in self.states
            if not name.startswith(PATTERN)
        )
        listed = set(map(self.project.name, self.listed))
        for (folder, suffix), files in read.items():
            pattern = os.path.join(glob.escape(folder), f"*{suffix}")
            if files > 1 and (folder or ".") in listed and len(self.project.matching(pattern)) == files:
                self.declare([PATTERN + pattern], certain=True)

    def also_written_elsewhere(self, paths: Collection[str]) -> str | None:
        """One of `paths` that a trial running at the same time has written too, or None."""
        if not paths:
            return None
        for other in matches(self.file.parent, "*.trace"):
            for kind, path, _ in _events(self._concurrent_lines(other)):
                if kind in ("write", "append") and path in paths:
                    return path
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


def _files_for_native_readers(source: Path) -> list[str]:
    """The string literals of a module that imports one of `NATIVE_READERS`. Any may name a file that is read."""
    try:
        nodes = list(ast.walk(ast.parse(source.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    if NATIVE_READERS.isdisjoint(module.partition(".")[0] for module in modules):
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def named_files(value: Any, folder: Path) -> Iterator[Path]:
    """Yield the existing files that the texts in a recipe or a list name, as paths from `folder`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from named_files(item, folder)
    elif isinstance(value, str) and os.path.isfile(folder / value):
        yield folder / value
