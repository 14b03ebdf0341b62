"""Read the numbers that a script prints, as series."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from harness.formats import marks
from harness.formats.names import SPLITS, is_quality, words
from harness.formats.printed_line import Slot, cut, is_header, layout_of, lists_settings, telling_words
from harness.formats.records import SeriesCollector, record_of
from harness.formats.series import MAX_SERIES, Series, SeriesPoint, is_clock
from harness.numerals import read_number
from harness.wording import printable

MAX_LINE = 100_000
"""The most characters of a line that are kept, counted from the line's end."""
MAX_HEADING = 300
"""A line of this many characters is too long to be a heading."""
MAX_PROSE = 5000
"""The most characters of a line that are read, counted from the line's end. A printed mapping is read whole."""
SKIMMED_FROM = 64_000_000
"""After this many characters of output, only a sample of the lines that `_is_chatter` accepts is read."""
DIGITS = b"0123456789"
TABLE_GROUP = re.compile(r"\|\s*(\w+/)\s*\|\s*\|")
"""stable-baselines3 heads a table's rows with `| eval/ | |`."""
NOT_A_HEADING = re.compile(
    r"finish|complete|done|load|sav|end|data|read|creat|build|download|[/\\=]\w", re.IGNORECASE
)
"""Words and paths that show that a line such as `Loading test data` does not begin a split's results."""
RULES = re.compile(r"[|│┃\t]")

Identity = tuple[str, str, tuple[str, ...], frozenset[str]]
"""What tells one printed series from another: the name, the split, the variant and the marks."""


class Lines:
    """Cuts a stream of bytes into numbered lines. The redraws of a progress bar share one line number."""

    def __init__(self) -> None:
        self._rest, self._number = b"", 1

    def feed(self, data: bytes) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that `data` completes."""
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._rest = data[end:][-MAX_LINE:]
        text = printable(data[:end].replace(b"\b", b"\r").decode(errors="replace"))
        rows = text.split("\n")
        first, self._number = self._number, self._number + len(rows) - 1
        for number, row in enumerate(rows, first):
            for line in filter(None, row.split("\r")):
                yield number, line[-MAX_LINE:]


class Console:
    """Finds every named number in the lines of one stream, which must be read in order.

    Example:
        >>> console = Console("stdout")
        >>> console.read(1, "epoch 1: val loss 0.9")
        >>> console.read(2, "epoch 2: val loss 0.7")
        >>> [(series.name, series.split, series.last) for series in console.series]
        [('val_loss', 'dev', 0.7)]
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self._series: dict[object, Series] = {}
        self._mappings = SeriesCollector(source, "printed")
        self._epoch: float | None = None
        self._heading = ""
        """The split that a line such as `Testing...` announced."""
        self._group = ""
        """The group of a stable-baselines3 table that the next rows belong to, such as `eval/`."""
        self.unread = ""
        """The last line that names metrics and gives no number, as a table's header does."""
        self._characters = 0
        self._skimmed: dict[bytes, tuple[int, str]] = {}
        """The latest unread line of chatter, with the line number, by the line's text without digits."""
        self._columns: list[str] = []
        """The column names of the table that is being printed, if each row is an epoch or a step."""
        # These are line numbers, and 0 until such a line is seen.
        self._first_epoch_at = self._training_began_at = self._last_fraction_at = 0

    @property
    def series(self) -> list[Series]:
        """The series that have been read so far, in the order in which they began."""
        self._read_skimmed()
        found = []
        for series in (*self._series.values(), *self._mappings.series):
            if len(series.points) == 1 and self._is_early(series):
                found.append(replace(series, marks=series.marks | {marks.EARLY}))
            elif series.points:
                found.append(series)
        return sorted(found, key=lambda series: series.points[0].place)

    def _is_early(self, series: Series) -> bool:
        """Whether a series of one point was printed before training began.

        A whole number whose name is no known metric's, such as `Nodes: 2708`, also counts as early if a later line has
        a number that is not whole.
        """
        place = series.points[0].place
        may_be_a_size = series.is_count and not is_quality(series.name) and marks.PLAIN not in series.marks
        return place < self._training_began_at or (may_be_a_size and place < self._last_fraction_at)

    def read(self, number: int, line: str) -> None:
        """Take in the next line. `number` is the line's number in the stream."""
        self._characters += len(line)
        if self._characters > SKIMMED_FROM and not self._columns:
            without_digits = line.encode().translate(None, DIGITS)
            if _is_chatter(without_digits):
                self._skimmed[without_digits] = number, line
                if len(self._skimmed) > MAX_SERIES:
                    self._read_skimmed()
                return
        self._read_line(number, line)

    def _read_skimmed(self) -> None:
        for number, line in sorted(self._skimmed.values()):
            self._read_line(number, line)
        self._skimmed.clear()

    def _read_line(self, number: int, line: str) -> None:
        if "{" in line and self._read_mapping(number, line):
            return
        if self._columns and self._read_row(number, line):
            return
        line = line[-MAX_PROSE:]
        pieces = cut(line)
        if len(pieces) == 1:
            self._read_heading(number, line)
            return
        layout, numbers = layout_of(pieces), pieces[1::2]
        if layout.has_fraction:
            self._last_fraction_at = number
        epoch, step = layout.clock(numbers)
        if epoch is not None and epoch != self._epoch:
            self._start_epoch(number, epoch)
        if not layout.slots:
            self._read_heading(number, line)
        seen = set()
        for slot in layout.slots:
            identity = self._identity(slot, numbers, line, has_clock=epoch is not None or step is not None)
            name, split, variant, own_marks = identity
            in_any_spelling = words(name), split, variant
            if in_any_spelling in seen:
                identity = name, split, (*variant, "again"), own_marks | {marks.SECOND}
            seen.add(in_any_spelling)
            series = self._series_for(identity, slot)
            if series:
                self._add(series, slot, numbers, SeriesPoint(0, number, self._epoch, step), line)

    def _start_epoch(self, number: int, epoch: float) -> None:
        """Record that the line with this `number` begins a new epoch.

        Training counts as begun only once a later epoch follows, since a lone epoch number may be a setting.
        """
        if self._epoch is None or epoch < self._epoch:
            self._first_epoch_at = number
        elif not self._training_began_at:
            self._training_began_at = self._first_epoch_at
        self._epoch, self._heading = epoch, ""

    def _read_header(self, number: int, line: str) -> None:
        """Take a line as the header of a table whose rows are to be read, if the first column is an epoch or a step."""
        columns = _cells(line)
        if not is_clock(columns[0]):
            self._columns = []
            return
        self._columns = columns
        if not self._training_began_at:
            self._training_began_at = number

    def _read_row(self, number: int, line: str) -> bool:
        """Read a row of the table that is being printed. Returns False if the line is no such row."""
        cells = _cells(line)
        if len(cells) != len(self._columns) or not cells[0].isdecimal():
            return False
        names = (name.replace(" ", "_") for name in self._columns)
        self._mappings.add(record_of(dict(zip(names, cells, strict=True))), number, line)
        self.unread = ""
        return True

    def _identity(self, slot: Slot, numbers: list[str], line: str, has_clock: bool) -> Identity:
        """Which series a number belongs to, given the headings and the epochs of earlier lines."""
        name, split, variant = slot.name, slot.split, slot.variant
        if self._group and line.startswith("|"):
            name = self._group + name
            split = split or SPLITS.get(self._group[:-1], "")
        if slot.parts:
            variant += tuple(f"#{numbers[index]}" for index in slot.parts)
        if self._heading and not split:
            variant += (f"under {self._heading}",)
        if has_clock or self._epoch is None:
            return name, split, variant, slot.marks
        return name, split, variant, slot.marks | {marks.INHERITED}

    def _series_for(self, identity: Identity, slot: Slot) -> Series | None:
        """The series of this identity, which is started if new. None if there is no room for another."""
        if identity not in self._series:
            name, split, variant, own_marks = identity
            if not self._has_room(name, own_marks):
                return None
            key = " ".join(slot.phrase.split())
            self._series[identity] = Series(name, self.source, "printed", split, variant, own_marks, key=key)
        return self._series[identity]

    def _has_room(self, name: str, own_marks: frozenset[str]) -> bool:
        """Whether a new series with this name and these marks may be started, within the limit on their number.

        If a metric's series is refused, the existing series of that name each get a `doubt`.

        Prose gives endless names, which must not crowd out a metric. So the limit is higher for a metric's name.
        """
        started = len(self._series)
        if not is_quality(name):
            limit = MAX_SERIES if marks.LOOSE in own_marks else 2 * MAX_SERIES
            return started < limit
        if started < 4 * MAX_SERIES:
            return True
        namesakes = [other for other in self._series.values() if other.name == name]
        for other in namesakes:
            other.doubt = "it is printed on too many kinds of lines to follow"
        return started < 5 * MAX_SERIES and not namesakes

    @staticmethod
    def _add(series: Series, slot: Slot, numbers: list[str], when: SeriesPoint, line: str) -> None:
        """Append to `series` the value that `slot` picks out of `numbers`, the numbers printed in `line`.

        The new point takes its line number, epoch and step from `when`.
        """
        value = read_number(numbers[slot.index])
        series.line, series.slot, series.doubt = line, slot.index, ""
        if value is None:
            value = math.nan
            series.doubt = f"'{numbers[slot.index]}' may be a list, or have a decimal comma"
        elif slot.whole is not None:
            value /= float(numbers[slot.whole]) or math.nan
        add_printed(series, when._replace(value=value))

    def _read_heading(self, number: int, line: str) -> None:
        """Read a line with no named number, which may head a table or announce a split."""
        if len(line) >= MAX_HEADING:
            return
        group = TABLE_GROUP.fullmatch(line.strip())
        if group:
            self._group = group[1]
        elif is_header(line):
            self.unread = line
            self._read_header(number, line)
        else:
            self._heading = _split_after(line, self._heading)

    def _read_mapping(self, number: int, line: str) -> bool:
        """Read a line that ends in a JSON or Python mapping. Returns False if the line does not."""
        start = line.index("{")
        mapping = _mapping(line[start:].strip())
        if mapping is None:
            return False
        lead = line[:start]
        pieces = cut(lead)
        layout, numbers = layout_of(pieces), pieces[1::2]
        if layout.slots or layout.epoch is not None:
            self._read_line(number, lead)
        clocks = {"epoch": layout.epoch, "step": layout.step}
        record = {name: read_number(numbers[index]) for name, index in clocks.items() if index is not None}
        # The words before a mapping describe each of its numbers. To learn how, read them before a stand-in.
        stand_in = layout_of(cut(f"{lead[-300:]} | x=0.5")).slots[-1]
        variant = (*stand_in.variant, *(f"#{numbers[index]}" for index in stand_in.parts))
        line_marks = stand_in.marks & {marks.ASIDE, marks.WARNING, marks.BATCH}
        if lists_settings(line):
            line_marks |= {marks.SETTINGS}
        prefix = stand_in.name.removesuffix("x")
        record |= record_of(mapping)
        self._mappings.add(record, number, line, prefix, variant, line_marks, stand_in.split)
        return True


def add_printed(series: Series, point: SeriesPoint) -> None:
    """Add a printed point. A bar's redraw replaces the previous point, and a line logged twice counts once."""
    if series.points and series.points[-1].clock == point.clock:
        has_clock = point.has_clock
        is_same_value = series.points[-1].value == point.value
        is_redraw = marks.BAR in series.marks and (has_clock or is_same_value)
        is_repeat = has_clock and is_same_value and marks.INHERITED not in series.marks
        if is_redraw or is_repeat:
            series.points.pop()
    series.add(point)


@lru_cache(maxsize=256)
def _is_chatter(without_digits: bytes) -> bool:
    """Whether a line has no `=` or `:`, and names no metric, split or epoch."""
    line = without_digits.decode()
    if "=" in line or ":" in line:
        return False
    return not any(
        word in SPLITS or word == "epoch" or is_quality(word) for word in words(line[-MAX_HEADING:])
    )


@lru_cache(maxsize=256)
def _split_after(line: str, current: str) -> str:
    """The split that the numbers after a line belong to, or empty for none.

    A short line such as `Testing...` begins a split, and `Testing done` ends one. Others leave `current` as it is.
    """
    splits = {SPLITS[word] for word in words(line) if word in SPLITS}
    if not splits or len(telling_words(line)) >= 4:
        return current
    if len(splits) > 1 or NOT_A_HEADING.search(line):
        return ""
    return splits.pop()


def _cells(line: str) -> list[str]:
    """Split a table's row at rules or tabs, since a heading may hold a space. Without any, split at spaces."""
    text = line.strip(" |│┃")
    cells = RULES.split(text)
    if len(cells) == 1:
        cells = re.split(r"\s+", text)
    return [cell.strip() for cell in cells]


def _mapping(text: str) -> dict[Any, Any] | None:
    """Parse a JSON or Python mapping, taking `tensor(0.5)` for 0.5. None if the text is no mapping."""
    if not text.endswith("}"):
        return None
    text = re.sub(r"(?:tensor|array|np\.\w+)\(([^(),]*)[^()]*\)", r"\1", text)
    for parse in (json.loads, _python_mapping):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            mapping = parse(text)
            if isinstance(mapping, dict):
                return mapping
    return None


def _python_mapping(text: str) -> Any:
    """Parse a Python literal. A bare `nan` or `inf` is no literal, so it is quoted first."""
    return ast.literal_eval(re.sub(r"(?<=: )(-?inf|nan)\b", r"'\1'", text))
