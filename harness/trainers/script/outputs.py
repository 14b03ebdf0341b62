"""Follow what a running script gives, and keep it as evidence when the attempt ends."""

import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from harness.errors import HarnessError, InputError
from harness.formats.result_files import read_results
from harness.formats.series import Series
from harness.formats.tensorboard_events import is_event_file
from harness.records import EpochResult
from harness.redaction import Secrets
from harness.trainers.script import files
from harness.trainers.script.evidence import (
    STREAMS,
    AttemptFolder,
    Kept,
    KeptFile,
    Printed,
    StreamReader,
    Timing,
    attempt_folders,
)
from harness.trainers.script.logged import PrivateMlflow, TensorBoards
from harness.trainers.script.reading import EvidenceReading, Reader, StoredAttempt
from harness.trainers.script.sources import printed_patterns
from harness.trainers.user.attempt import Attempt
from harness.trainers.user.results import Curve
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature

MAX_FILE_BYTES = 50_000_000
"""The largest file that is read without being named in `metrics`, if the file is named like results."""
MAX_OTHER_BYTES = 5_000_000
"""The largest other file that is read without being named in `metrics`."""
MAX_FILES = 100
"""How many files are read without being named in `metrics`."""
MAX_UNKEPT = 2000
"""How many names are recorded of the files that are not kept."""
LOOK_SECONDS = 0.2
"""The shortest time between two readings of a running script's results."""
TRACEBACK = re.compile(
    rb"^(?P<ignored>Exception ignored[^\n]*\n)?[^\n]{0,200}Traceback \(most recent call last\):\r?\n"
    rb"(?:[ \t][^\n]*\n)+(?P<error>\w[^\n]*)\n",
    re.MULTILINE,
)
TRACEBACK_BYTES = 50_000
"""How much of a stream's end is searched for a traceback."""


class Tracebacks:
    """Watches a script's output for Python's tracebacks."""

    def __init__(self) -> None:
        self.last_error = ""
        """The last line of the latest traceback. Empty if there was none."""
        self._stream_ends = dict.fromkeys(STREAMS, b"")

    def received(self, stream: str, data: bytes) -> None:
        """Take in the next bytes of `stdout` or `stderr`."""
        recent = self._stream_ends[stream] + data
        if b"Traceback (most" in recent:
            errors = [match["error"] for match in TRACEBACK.finditer(recent) if not match["ignored"]]
            if errors:
                self.last_error = errors[-1].decode(errors="replace").strip()[:200]
        self._stream_ends[stream] = recent[-TRACEBACK_BYTES:]


class Outputs:
    """Follows a running attempt's output, files and logged scalars. Implements `reading.AttemptEvidence`."""

    def __init__(
        self,
        attempt: Attempt,
        reader: Reader,
        mlflow: PrivateMlflow,
        curve_of: Callable[[EvidenceReading, Timing], Sequence[EpochResult]],
    ) -> None:
        """Start a new folder of evidence. `curve_of` turns what has been read so far into the trial's curve."""
        self.attempt, self.reader, self.folders, self.mlflow = attempt, reader, reader.folders, mlflow
        self._curve_of, self._tensorboards = curve_of, TensorBoards()
        self._secrets = attempt.trial.secrets()
        self._globs = [reader.glob_for(path) for path in reader.named_paths]
        self._streams = {name: StreamReader(name, printed_patterns(reader.wanted)) for name in STREAMS}
        self._tracebacks = Tracebacks()
        self._series_by_file: dict[str, tuple[str, list[Series]]] = {}
        """By name, the signature of a file when it was last read, and the series that it gave."""
        self._signatures_before: dict[Path, str] = {}
        """The signatures of the named files outside the trial's folder, as an earlier run left them."""
        self._published: Sequence[EpochResult] = []
        self._timing = Timing(trained_by=attempt.job.trained_by, is_running=True, since=time.time())
        self._earlier = self._earlier_reading()
        evidence = attempt.ledger.evidence(attempt.trial.key)
        self.folder = AttemptFolder(evidence / str(len(attempt_folders(evidence)) + 1))
        self.folder.path.mkdir(parents=True)
        if self.folders.own_files():
            self.folder.found_files.touch()
        for path in self._named_paths():
            if not path.is_relative_to(self.folders.own):
                self._signatures_before[path] = signature(str(path))
                attempt.trace.keep_as_it_was(path)
        self._next_look = 0.0

    def _earlier_reading(self) -> EvidenceReading:
        """Read what the trial's earlier attempts gave, and take over the times of the earlier points."""
        reading = EvidenceReading()
        for folder in attempt_folders(self.attempt.ledger.evidence(self.attempt.trial.key)):
            if folder.kept is None:  # That attempt's worker was killed, and the files are as it left them.
                self._keep_in(folder)
            stored = StoredAttempt(folder, self.folders)
            reading = reading.followed_by(self.reader.read(stored), folder.found_files.exists())
            self._timing.stamps[:] = stored.kept.timing.stamps
        return reading

    def received(self, stream: str, data: bytes) -> None:
        """Take in the next bytes of `stdout` or `stderr`."""
        self.folder.append(stream, data)
        self._streams[stream].feed(data)
        self._tracebacks.received(stream, data)

    def look(self) -> None:
        """Publish the curve so far, for pruning and for MLflow.

        A call that comes too soon after the last does nothing, so that reading takes about a tenth of the time at
        most.
        """
        began = time.monotonic()
        if began < self._next_look:
            return
        self._publish()
        self.attempt.channel.report(len(self._published), 0, now=True)
        self._next_look = time.monotonic() + max(LOOK_SECONDS, 10 * (time.monotonic() - began))

    def _publish(self) -> None:
        with suppress(HarnessError, OSError):  # A file may be half written.
            reading = self._earlier.followed_by(self.reader.read(self), self.folder.found_files.exists())
            points = self._curve_of(reading, self._timing)
            if points != self._published:
                Curve(self.attempt.ledger, self.attempt.trial.key).write(points)
                self._published = points

    def _named_paths(self) -> list[Path]:
        """The files on disk that the study's `metrics` names."""
        return [path for pattern in self._globs for path in self.folders.on_disk(pattern)]

    def _written_paths(self) -> list[Path]:
        """The files in the trial's own folder, and others that the script was seen to write, apart from MLflow's."""
        outside = (
            path
            for path in map(Path, self.attempt.trace.written)
            if not path.is_relative_to(self.mlflow.folder)
        )
        return list(dict.fromkeys([*self.folders.own_files(), *filter(Path.is_file, outside)]))

    def _is_fresh(self, path: Path) -> bool:
        """Whether this attempt wrote a file that `metrics` names, rather than an earlier run leaving the file there."""
        return self._signatures_before.get(path) != signature(str(path))

    def file_names(self, named_only: bool) -> list[str]:
        if named_only:
            return [self.folders.name(path) for path in self._named_paths() if self._is_fresh(path)]
        names = files.in_order(filter(files.may_hold_results, map(self.folders.name, self._written_paths())))
        return [name for name in names if self._is_small(name)][:MAX_FILES]

    def _is_small(self, name: str) -> bool:
        seen = signature(str(self.folders.path(name)))
        if seen in (ABSENT, ""):
            return False
        size = int(seen.partition(":")[0])
        limit = MAX_FILE_BYTES if files.is_named_like_results(name) else MAX_OTHER_BYTES
        return size < limit

    def _copy_from_before(self, path: Path) -> Path | None:
        """A copy of a shared file from before the script extended it. None if there is no such copy."""
        if path.is_relative_to(self.folders.own):
            return None
        return self.attempt.trace.as_it_was(path)

    def file(self, name: str) -> list[Series]:
        path = self.folders.path(name)
        seen = signature(str(path))
        if name not in self._series_by_file or self._series_by_file[name][0] != seen:
            self._series_by_file[name] = seen, read_results(path, name, self._copy_from_before(path))
        return self._series_by_file[name][1]

    def printed(self, pattern: str) -> list[Printed]:
        return [stream.printed[pattern] for stream in self._streams.values()]

    def logged(self) -> list[Series]:
        events = self._tensorboards.series(filter(is_event_file, self._written_paths()))
        return [*self.mlflow.series(self.attempt.resumed), *events]

    def keep(self, has_finished: bool) -> None:
        """Store the attempt's evidence.

        If the script `has_finished` and another trial wrote one of its result files too, the attempt is given up.
        """
        for name, stream in self._streams.items():
            stream.feed(b"\n")
            self.folder.close(name, stream.printed)
        self._publish()
        names = self._keep_in(self.folder)
        outside = [str(self.folders.path(name)) for name in names if not name.startswith(files.OWN)]
        if has_finished:
            self.attempt.end_if_collided(outside)

    def _keep_in(self, folder: AttemptFolder) -> list[str]:
        """Copy the script's files to an attempt's folder, and write the record. Returns the result files' names."""
        self.mlflow.hide(self._secrets)
        written = list(map(self.folders.name, self._written_paths()))
        kept, results = self._copy_files(folder, written)
        sought = self.reader.named_paths
        if self.reader.examples:
            sought.append(self.reader.examples.label)
        unkept = sorted(set(written) - {file.name for file in kept}, key=lambda name: name.count(os.sep))
        stamps = self._timing.stamps[: len(self._published)]
        folder.keep(
            Kept(
                files=kept,
                logged=self.logged(),
                sought=list(dict.fromkeys(sought)),
                stale=[self.folders.name(path) for path in self._named_paths() if not self._is_fresh(path)],
                unkept=unkept[:MAX_UNKEPT],
                parsed=_without_secrets(self.attempt.trace.parsed, self._secrets),
                timing=self._timing.model_copy(update={"is_running": False, "stamps": stamps}),
                crash=self._tracebacks.last_error,
            )
        )
        return results

    def _copy_files(self, folder: AttemptFolder, written: list[str]) -> tuple[list[KeptFile], list[str]]:
        """Copy the files that a study may read. Returns the copies, and the names of the files that hold results."""
        named = self.file_names(named_only=True)
        predictions = [name for name in files.PREDICTIONS.values() if name in written]
        examples = self.reader.example_files(dict.fromkeys([*named, *written]))
        kept, results, numbers = [], list(named), count(1)

        def copy(path: Path) -> str:
            name = f"{next(numbers)}-{path.name[-100:]}"
            shutil.copyfile(path, folder.path / name)
            self._secrets.hide_in_file(folder.path / name)
            return name

        for name in dict.fromkeys([*named, *predictions, *examples, *self.file_names(named_only=False)]):
            path, found = self.folders.path(name), []
            if name not in predictions and name not in examples:
                with suppress(InputError, OSError):
                    found = self.file(name)
            if name not in named:
                if found and self.reader.wanted is None and files.holds_results(name, found):
                    results.append(name)
                elif self.attempt.trace.also_written_elsewhere([str(path)]):
                    continue  # The file may hold another trial's numbers.
            with suppress(FileNotFoundError):
                before = self._copy_from_before(path)
                kept.append(
                    KeptFile(
                        name=name,
                        copy_name=copy(path),
                        before=copy(before) if before else "",
                        has_series=bool(found) or files.is_named_like_results(name),
                    )
                )
        return kept, results


def _without_secrets(parsed: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """Copy what a script's parser was seen to take, with the secrets hidden."""
    hidden = secrets.hide_in_value(parsed)
    for key, seen in hidden.get("settings", {}).items():
        for part in seen.keys() & {"took", "words"}:
            seen[part] = secrets.hide_in_value(seen[part], key)
    for key in secrets.settings:
        hidden.get("numbers", {}).pop(key, None)
    return hidden
