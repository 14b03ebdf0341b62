"""Read a trial's evidence as the study's `metrics` asks."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from harness.errors import InputError
from harness.formats import marks
from harness.formats.names import split_of
from harness.formats.result_files import read_results
from harness.formats.series import Series
from harness.trainers.script import files
from harness.trainers.script.evidence import STREAMS, AttemptFolder, Kept, Printed, joined
from harness.trainers.script.examples import ExampleFile, ExampleSource, ToolLogs
from harness.trainers.script.files import Folders
from harness.trainers.script.sources import (
    EVERY_NAME,
    InFile,
    InMlflow,
    Place,
    Wanted,
    named_files,
    printed_patterns,
)


@dataclass
class EvidenceReading:
    """The series that were read from a trial's evidence, and what could not be read."""

    series: list[Series] = field(default_factory=list)
    """The series of all sources, the likeliest sources first."""
    unread: str = ""
    """A printed line that names metrics and was not understood."""
    problems: list[str] = field(default_factory=list)
    """Why files could not be read."""

    def followed_by(self, later: "EvidenceReading", may_resume: bool) -> "EvidenceReading":
        """Join this reading with that of the next attempt. `may_resume` is as in `evidence.joined`."""
        return replace(later, series=joined(self.series, later.series, may_resume))


class AttemptEvidence(Protocol):
    """The files, output and logged scalars of one attempt, which may be running, stored, or from an old release."""

    def file_names(self, named_only: bool) -> list[str]:
        """The names of the attempt's files that are searched for results by default.

        With `named_only`, the names of the files that a path under the study's `metrics` may match.
        """

    def file(self, name: str) -> list[Series]:
        """The series in a file that `file_names` lists. Raises `InputError` if the file cannot be read."""

    def printed(self, pattern: str) -> list[Printed]:
        """What a pattern, or `EVERY_NAME`, reads from each stream."""

    def logged(self) -> list[Series]:
        """The scalars that were logged to MLflow and TensorBoard."""


class StoredAttempt:
    """The evidence of an attempt in the store. Implements `AttemptEvidence`.

    A file that was not kept is still read while the trial's own folder holds it.
    """

    def __init__(self, folder: AttemptFolder, folders: Folders) -> None:
        self.folder, self.folders = folder, folders
        self.kept = folder.kept or Kept()
        self._files = {file.name: file for file in self.kept.files}

    def file_names(self, named_only: bool) -> list[str]:
        if not named_only:
            return [
                name for name, file in self._files.items() if file.has_series and files.may_hold_results(name)
            ]
        own = (name for name in self.kept.unkept if name.startswith(files.OWN))
        return [*self._files, *(name for name in own if self.folders.path(name).is_file())]

    def path(self, name: str) -> Path:
        """The kept copy of a file, or the file itself if there is no copy."""
        if name in self._files:
            return self.folder.path / self._files[name].copy_name
        return self.folders.path(name)

    def file(self, name: str) -> list[Series]:
        kept = self._files.get(name)
        if kept and kept.before:
            return read_results(self.path(name), name, self.folder.path / kept.before)
        return read_results(self.path(name), name)

    def printed(self, pattern: str) -> list[Printed]:
        return [self.folder.printed(stream, pattern) for stream in STREAMS]

    def logged(self) -> list[Series]:
        return self.kept.logged


class Reader:
    """Reads from an attempt's evidence the series that the study's `metrics` key asks for."""

    def __init__(
        self,
        wanted: Wanted,
        folders: Folders,
        glob_for: Callable[[str], str],
        examples: ExampleSource | None = None,
    ) -> None:
        """`wanted` is the `metrics` key. `glob_for` fills the placeholders of a path in that key."""
        self.wanted, self.folders, self.glob_for, self.examples = wanted, folders, glob_for, examples

    @property
    def named_paths(self) -> list[str]:
        """The paths that `metrics` and `examples` name, with any placeholders still in them."""
        paths = named_files(self.wanted)
        if self.examples and isinstance(self.examples.wanted, ExampleFile):
            paths.append(self.examples.wanted.file)
        return paths

    def example_files(self, names: Iterable[str]) -> list[str]:
        """The files in `names` that may hold scores by example, and whose rows must not be read as a curve."""
        return self.examples.among(names) if self.examples else []

    def read(self, given: AttemptEvidence) -> EvidenceReading:
        reading = EvidenceReading()
        if isinstance(self.wanted, Mapping):
            for name, place in self.wanted.items():
                found = self._read_place(name, place, given, reading)
                reading.series += [_as_stated(series, name) for series in found]
        elif named_files(self.wanted):
            reading.series = self._read_path(named_files(self.wanted)[0], given, reading)
        elif self.wanted or not (self.examples and isinstance(self.examples.wanted, ToolLogs)):
            self._read_sources(given, reading)
        return reading

    def _read_sources(self, given: AttemptEvidence, reading: EvidenceReading) -> None:
        """Fill `reading` from the one source that `metrics` names, or from all sources if it names none."""
        streams = given.printed(EVERY_NAME) if printed_patterns(self.wanted) else []
        reading.unread = next((stream.unread for stream in streams if stream.unread), "")
        stdout = [series for stream in streams[:1] for series in stream.series]
        stderr = [series for stream in streams[1:] for series in stream.series]
        logged = [series for series in given.logged() if self.wanted in (None, series.kind)]
        in_results: list[Series] = []
        in_other_files: list[Series] = []
        if self.wanted is None:
            names = given.file_names(named_only=False)
            for name in files.in_order(set(names).difference(self.example_files(names))):
                found = _read_files([name], given, reading)
                if files.holds_results(name, found):
                    in_results += found
                else:
                    in_other_files += found
        reading.series = [*in_results, *stdout, *logged, *stderr]
        # A file of examples or of data counts only for a name that no other source gives.
        known = {series.name for series in reading.series}
        reading.series += [series for series in in_other_files if series.name not in known]

    def _read_place(
        self, name: str, place: Place, given: AttemptEvidence, reading: EvidenceReading
    ) -> list[Series]:
        """The series at the place that `metrics` gives for one name."""
        if isinstance(place, str):
            return [series for stream in given.printed(place) for series in stream.series]
        if isinstance(place, InFile):
            found = self._read_path(place.file, given, reading)
            return [series for series in found if (place.key or name) in (series.key, series.name)]
        if isinstance(place, InMlflow):
            return [
                series for series in given.logged() if (series.kind, series.key) == ("mlflow", place.mlflow)
            ]
        scalars = [series for series in given.logged() if series.kind == "tensorboard"]
        exact = [series for series in scalars if series.key == place.tensorboard]
        in_runs = [series for series in scalars if series.key.endswith(f"/{place.tensorboard}")]
        return exact or [replace(series, variant=(series.key,)) for series in in_runs]

    def _read_path(self, path: str, given: AttemptEvidence, reading: EvidenceReading) -> list[Series]:
        """The series in all files that match a path in `metrics`."""
        names = self.folders.matching(self.glob_for(path), given.file_names(named_only=True))
        return _read_files(files.in_order(names), given, reading)


def _as_stated(series: Series, name: str) -> Series:
    """Rename a series as the study's `metrics` key asks, and mark the series as `STATED`."""
    stated_marks = (series.marks - {marks.ASIDE}) | {marks.STATED}
    return replace(series, name=name, split=split_of(name), marks=stated_marks)


def _read_files(names: Iterable[str], given: AttemptEvidence, reading: EvidenceReading) -> list[Series]:
    """The series in these files. A file that cannot be read adds to `reading.problems`."""
    found = []
    for name in names:
        try:
            with suppress(FileNotFoundError):
                found += given.file(name)
        except InputError as error:
            reading.problems.append(str(error))
    return found
