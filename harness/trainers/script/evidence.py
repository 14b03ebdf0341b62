"""The evidence of a script's trial, as the store keeps it: the output, the files and the logged scalars.

Each attempt has a numbered folder beside the trial's result. Nothing here depends on how the study is scored.
"""

import gzip
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from harness import formats, numerals
from harness.files import atomic, digest, digest_file, matches, write_text
from harness.formats.console import Console, Lines
from harness.formats.patterns import Matches
from harness.formats.series import Series, SeriesPoint, continued
from harness.records import Record
from harness.store.ledger import read_record
from harness.trainers.script.sources import EVERY_NAME

STREAMS = ("stdout", "stderr")
MAX_OUTPUT_BYTES = 64_000_000
"""A stream that grows past this size is not kept. Only the series that were read from it are."""
CACHED_FROM_BYTES = 50_000
"""The series of a stream are stored from this size on. A shorter stream is read again in a few milliseconds."""


class WithNan(Record):
    """A record whose JSON keeps NaN and infinity, as texts."""

    model_config = ConfigDict(ser_json_inf_nan="strings")


class KeptFile(Record):
    """A file that a script wrote, of which the attempt's folder has a copy."""

    name: str
    """`{dir}/results.json`, or the path from the folder that the script ran in."""
    copy_name: str
    """The name of the copy in the attempt's folder."""
    before: str = ""
    """The name of a copy of the file as an earlier run had left it. Empty if there is no such copy."""
    has_series: bool = True
    """Whether the file gave any series, or is named like results. Other files are read only if `metrics` names them."""


class Timing(Record):
    """When the points of a trial's curve arrived."""

    trained_by: str = ""
    stamps: list[tuple[float, float]] = []
    """For each point, the time at which the point was finished and the seconds that it took."""
    is_running: bool = False
    since: float = 0.0
    """The time at which the attempt began."""

    def stamps_for(self, points: int) -> list[tuple[float, float]]:
        """The finishing time and the duration of each point, for a curve whose length is `points`.

        While the trial runs, new points are added to `stamps`, and points that arrive together share the time
        evenly. If a finished curve's length differs from that of `stamps`, all points share the total time evenly.
        """
        if self.is_running:
            self._stamp_new(points - len(self.stamps))
        if self.is_running or points == len(self.stamps):
            return self.stamps[:points]
        each = sum(seconds for _, seconds in self.stamps) / max(points, 1)
        return [(self.since + each * number, each) for number in range(1, points + 1)]

    def _stamp_new(self, new_points: int) -> None:
        if new_points <= 0:
            return
        latest = max([self.since, *(finished for finished, _ in self.stamps[-1:])])
        each = (time.time() - latest) / new_points
        self.stamps.extend((latest + each * number, each) for number in range(1, new_points + 1))


class Kept(WithNan):
    """All the evidence of one attempt, apart from the output."""

    files: list[KeptFile] = []
    logged: list[Series] = []
    """The scalars that the script logged to MLflow and TensorBoard."""
    sought: list[str] = []
    """The paths that `metrics` named."""
    stale: list[str] = []
    """The files that `metrics` named, and that the script left as an earlier run had written them."""
    unkept: list[str] = []
    """The files that the script wrote, and of which there is no copy."""
    parsed: dict[str, Any] = {}
    """What the script's parser made of each setting. `settings.py` reads this."""
    timing: Timing = Timing()
    crash: str = ""
    """The last line of a traceback that the script printed, or empty."""


class Printed(WithNan):
    """The series that were read from one stream, by one pattern or by none."""

    series: list[Series] = []
    unread: str = ""
    """The last line that names metrics and was not understood, or empty."""
    reader: str = ""
    """The `reader_version` of the code that read the stream."""


@cache
def reader_version() -> str:
    """A digest of the code that reads output, so that a change to that code outdates stored readings."""
    sources = [*sorted(Path(formats.__file__).parent.glob("*.py")), Path(numerals.__file__)]
    return digest([digest_file(path) for path in sources])


class StreamReader:
    r"""Reads series from one output stream as the bytes arrive, once for each of several patterns.

    The pattern `EVERY_NAME` reads every named number.

    Example:
        >>> reader = StreamReader("stdout", [EVERY_NAME, r"reached (\S+)"])
        >>> reader.feed(b"acc=0.5, and it reached 7\n")
        >>> [reading.series[0].last for reading in reader.printed.values()]
        [0.5, 7.0]
    """

    def __init__(self, source: str, patterns: list[str]) -> None:
        self._lines = Lines()
        self._readers = {pattern: _line_reader(pattern, source) for pattern in patterns}

    def feed(self, data: bytes) -> None:
        """Take in the next bytes, which may end in the middle of a line."""
        if not self._readers:
            return
        readers = [reader.read for reader in self._readers.values()]
        for number, line in self._lines.feed(data):
            for read in readers:
                read(number, line)

    @property
    def printed(self) -> dict[str, Printed]:
        """What has been read so far, by pattern."""
        return {
            pattern: Printed.model_construct(
                series=reader.series, unread=reader.unread, reader=reader_version()
            )
            for pattern, reader in self._readers.items()
        }


def _line_reader(pattern: str, source: str) -> Console | Matches:
    if pattern == EVERY_NAME:
        return Console(source)
    return Matches(pattern, source)


@dataclass(frozen=True)
class AttemptFolder:
    """The folder in the store that holds one attempt's evidence."""

    path: Path

    @property
    def kept(self) -> Kept | None:
        """The attempt's record. None while the attempt runs, or if its worker was killed."""
        return read_record(Kept, self.path / "kept.json")

    def keep(self, kept: Kept) -> None:
        write_text(self.path / "kept.json", kept.model_dump_json())

    @property
    def found_files(self) -> Path:
        """A marker file, which says that the attempt found files in `{dir}` and may have resumed from them."""
        return self.path / "found-files"

    def _cut_marker(self, stream: str) -> Path:
        """A marker file, which says that a stream outgrew `MAX_OUTPUT_BYTES`."""
        return self.path / f"{stream}.cut"

    def _cache(self, stream: str, pattern: str) -> Path:
        """The file that stores what a pattern read from a stream."""
        return self.path / f"{stream}-{digest(pattern)}.json"

    def append(self, stream: str, data: bytes) -> None:
        """Add bytes to the copy of a stream, unless the stream has outgrown the limit."""
        if not self._cut_marker(stream).exists():
            with (self.path / stream).open("ab") as file:
                file.write(data)
                if file.tell() > MAX_OUTPUT_BYTES:
                    self._cut_marker(stream).touch()

    def close(self, stream: str, printed: dict[str, Printed]) -> None:
        """Once a stream has ended, cache `printed`, the series read by each pattern, and compress the stream's copy.

        A stream under `CACHED_FROM_BYTES` is left as it is. The copy of a stream over `MAX_OUTPUT_BYTES` is
        deleted.
        """
        raw = self.path / stream
        if not raw.exists() or raw.stat().st_size < CACHED_FROM_BYTES:
            return
        for pattern, reading in printed.items():
            write_text(self._cache(stream, pattern), reading.model_dump_json())
        if not self._cut_marker(stream).exists():
            with (
                atomic(raw.with_suffix(".gz")) as temporary,
                gzip.open(temporary, "wb", 1) as packed,
                raw.open("rb") as file,
            ):
                shutil.copyfileobj(file, packed)
        raw.unlink()

    def chunks(self, stream: str) -> Iterator[bytes]:
        """Yield the kept bytes of a stream in pieces, and then a line end."""
        for path, opener in ((self.path / f"{stream}.gz", gzip.open), (self.path / stream, open)):
            with suppress(FileNotFoundError), opener(path, "rb") as file:
                yield from iter(partial(file.read, 2**20), b"")
                break
        yield b"\n"

    def can_read(self, pattern: str) -> bool:
        """Whether enough of the attempt's output was kept to read series by `pattern`.

        A stream that outgrew `MAX_OUTPUT_BYTES` needs a cached reading by that pattern. An attempt that was killed
        still has the start of such a stream, which is enough, since the attempt gives only the start of a curve.
        """
        cut = [stream for stream in STREAMS if self._cut_marker(stream).exists()]
        return all(self._cache(stream, pattern).exists() or (self.path / stream).exists() for stream in cut)

    def printed(self, stream: str, pattern: str) -> Printed:
        """The series that `pattern` reads from a stream.

        A cached reading is used if the present code made the reading, or if the stream was too long to keep.
        """
        cached = read_record(Printed, self._cache(stream, pattern))
        if cached and (cached.reader == reader_version() or self._cut_marker(stream).exists()):
            return cached
        reader = StreamReader(stream, [pattern])
        for chunk in self.chunks(stream):
            reader.feed(chunk)
        reading = reader.printed[pattern]
        if (self.path / f"{stream}.gz").exists():
            with suppress(OSError):
                write_text(self._cache(stream, pattern), reading.model_dump_json())
        return reading


def attempt_folders(evidence: Path) -> list[AttemptFolder]:
    """The folders of a trial's attempts, the oldest first."""
    numbered = (path for path in matches(evidence, "*") if path.name.isdecimal())
    return [AttemptFolder(path) for path in sorted(numbered, key=lambda path: int(path.name))]


def joined(earlier: list[Series], later: list[Series], may_resume: bool) -> list[Series]:
    """Join the series of a trial's earlier attempts with the series of the next attempt.

    Args:
        earlier: The series of all earlier attempts, already joined.
        later: The series of the next attempt.
        may_resume: Whether that attempt may have gone on from a checkpoint. If not, earlier points are kept only
            where an epoch or a step shows that they come first.
    """

    def identity(series: Series) -> object:
        return series.source, series.name, series.variant, series.marks, series.split

    last_places: dict[str, int] = {}
    for series in earlier:
        last_places[series.source] = max(last_places.get(series.source, 0), series.points[-1].place)
    before = {identity(series): series for series in earlier}
    found = dict(before) if may_resume else {}
    for series in later:
        points = series.points
        offset = last_places.get(series.source, 0)
        if offset:
            points = [point._replace(place=point.place + offset) for point in points]
        old = before.get(identity(series))
        if old and _may_continue(old.points, series, may_resume):
            points = continued(old.points, points)
        found[identity(series)] = replace(series, points=points)
    return list(found.values())


def _may_continue(old: list[SeriesPoint], series: Series, may_resume: bool) -> bool:
    """Whether `series` continues `old`, the points from an earlier attempt, rather than replacing those points."""
    first = series.points[0]
    if first.has_clock:
        return True
    is_rewritten = series.kind == "file" and len(old) == len(series.points) == 1
    starts_over = first.value == old[0].value
    return may_resume and not is_rewritten and not starts_over
