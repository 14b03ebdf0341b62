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
MAX_HEADING = 300
MAX_PROSE = 5000
"""Of a longer line that is no mapping, only the end is read."""
SKIMMED_FROM = 64_000_000
"""Past so many characters, only some of the lines of chatter that differ in nothing but their digits are read."""
DIGITS = b"0123456789"
TABLE_GROUP = re.compile(r"\|\s*(\w+/)\s*\|\s*\|")
"""stable-baselines3 heads a table's rows with `| eval/ | |`."""
NOT_A_HEADING = re.compile(
    r"finish|complete|done|load|sav|end|data|read|creat|build|download|[/\\=]\w", re.IGNORECASE
)


class Lines:
    """Cuts a stream of bytes into numbered lines. A progress bar's redraws share their line's number."""

    def __init__(self) -> None:
        self._rest, self._number = b"", 1

    def feed(self, data: bytes) -> Iterator[tuple[int, str]]:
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
    """Reads one stream's lines in order."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._series: dict[object, Series] = {}
        self._mappings = SeriesCollector(source, "printed")
        self._epoch: float | None = None
        self._heading = ""
        """The split that a line such as `Testing...` announced."""
        self._group = ""
        self.unread = ""
        """The last line that names metrics and gives no number, as a table's header does."""
        self._characters = 0
        self._skimmed: dict[bytes, tuple[int, str]] = {}
        """The latest line of chatter of each kind, with its number."""
        self._columns: list[str] = []
        """Those of the table that is being printed, if its rows are epochs or steps."""
        self._first_epoch_at = self._training_began_at = self._last_fraction_at = 0

    @property
    def series(self) -> list[Series]:
        self._read_skimmed()
        found = []
        for series in (*self._series.values(), *self._mappings.series):
            if len(series.points) == 1 and self._is_early(series):
                found.append(replace(series, marks=series.marks | {marks.EARLY}))
            elif series.points:
                found.append(series)
        return sorted(found, key=lambda series: series.points[0].place)

    def _is_early(self, series: Series) -> bool:
        """A whole number of an unknown name, such as `Nodes: 2708`, is early if any fraction comes later."""
        place = series.points[0].place
        may_be_a_size = series.is_count and not is_quality(series.name) and marks.PLAIN not in series.marks
        return place < self._training_began_at or (may_be_a_size and place < self._last_fraction_at)

    def read(self, number: int, line: str) -> None:
        self._characters += len(line)
        is_skimming = self._characters > SKIMMED_FROM and not self._columns
        if not is_skimming or not _is_chatter(kind := line.encode().translate(None, DIGITS)):
            self._read_line(number, line)
            return
        self._skimmed[kind] = number, line
        if len(self._skimmed) > MAX_SERIES:
            self._read_skimmed()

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
        epoch = None if layout.epoch is None else read_number(numbers[layout.epoch])
        step = None if layout.step is None else read_number(numbers[layout.step])
        if epoch is not None and epoch != self._epoch:
            self._start_epoch(number, epoch)
        if not layout.slots:
            self._read_heading(number, line)
        seen = set()
        for slot in layout.slots:
            identity = self._identity(slot, numbers, line, has_clock=epoch is not None or step is not None)
            spelt_any_way = (words(identity[0]), *identity[1:3])
            if spelt_any_way in seen:
                identity = (*identity[:2], (*identity[2], "again"), identity[3] | {marks.SECOND})
            seen.add(spelt_any_way)
            if series := self._series_for(identity, slot):
                self._add(series, slot, numbers, SeriesPoint(0, number, self._epoch, step), line)

    def _start_epoch(self, number: int, epoch: float) -> None:
        """An epoch that no later one follows may be a setting."""
        if self._epoch is None or epoch < self._epoch:
            self._first_epoch_at = number
        elif not self._training_began_at:
            self._training_began_at = self._first_epoch_at
        self._epoch, self._heading = epoch, ""

    def _read_header(self, number: int, line: str) -> None:
        columns = _cells(line)
        self._columns = columns if is_clock(columns[0]) else []
        if self._columns and not self._training_began_at:
            self._training_began_at = number

    def _read_row(self, number: int, line: str) -> bool:
        """Returns whether the line is a row of the table that is being printed."""
        cells = _cells(line)
        if len(cells) != len(self._columns) or not cells[0].isdecimal():
            return False
        names = (name.replace(" ", "_") for name in self._columns)
        self._mappings.add(record_of(dict(zip(names, cells, strict=True))), number, line)
        self.unread = ""
        return True

    def _identity(
        self, slot: Slot, numbers: list[str], line: str, has_clock: bool
    ) -> tuple[str, str, tuple[str, ...], frozenset[str]]:
        name, split, variant = slot.name, slot.split, slot.variant
        if self._group and line.startswith("|"):
            name, split = self._group + name, split or SPLITS.get(self._group[:-1], "")
        if slot.parts:
            variant += tuple(f"#{numbers[index]}" for index in slot.parts)
        if self._heading and not split:
            variant += (f"under {self._heading}",)
        given = slot.marks if has_clock or self._epoch is None else slot.marks | {marks.INHERITED}
        return name, split, variant, given

    def _series_for(
        self, identity: tuple[str, str, tuple[str, ...], frozenset[str]], slot: Slot
    ) -> Series | None:
        if identity not in self._series:
            name, split, variant, given = identity
            if not self._has_room(name, given):
                return None
            key = " ".join(slot.phrase.split())
            self._series[identity] = Series(name, self.source, "printed", split, variant, given, key=key)
        return self._series[identity]

    def _has_room(self, name: str, given: frozenset[str]) -> bool:
        """Prose has endless words before numbers, and must not crowd out a metric."""
        if not is_quality(name):
            return len(self._series) < (MAX_SERIES if marks.LOOSE in given else 2 * MAX_SERIES)
        if len(self._series) < 4 * MAX_SERIES:
            return True
        for other in self._series.values():
            if other.name == name:
                other.doubt = "it is printed on too many kinds of lines to follow"
        return len(self._series) < 5 * MAX_SERIES and all(
            other.name != name for other in self._series.values()
        )

    @staticmethod
    def _add(series: Series, slot: Slot, numbers: list[str], when: SeriesPoint, line: str) -> None:
        value = read_number(numbers[slot.index])
        series.line, series.slot, series.doubt = line, slot.index, ""
        if value is None:
            value = math.nan
            series.doubt = f"'{numbers[slot.index]}' may be a list, or have a decimal comma"
        elif slot.whole is not None:
            value /= float(numbers[slot.whole]) or math.nan
        add_printed(series, when._replace(value=value))

    def _read_heading(self, number: int, line: str) -> None:
        if len(line) >= MAX_HEADING:
            return
        if group := TABLE_GROUP.fullmatch(line.strip()):
            self._group = group[1]
        elif is_header(line):
            self.unread = line
            self._read_header(number, line)
        elif (split := _announced_split(line)) is not None:
            self._heading = split

    def _read_mapping(self, number: int, line: str) -> bool:
        """Read a line that ends in a JSON or Python mapping. Returns whether it is one."""
        start = line.index("{")
        if (mapping := _mapping(line[start:].strip())) is None:
            return False
        lead, pieces = line[:start], cut(line[:start])
        layout = layout_of(pieces)
        if layout.slots or layout.epoch is not None:
            self._read_line(number, lead)
        clocks = {"epoch": layout.epoch, "step": layout.step}
        record = {name: read_number(pieces[1 + 2 * at]) for name, at in clocks.items() if at is not None}
        # The words before the mapping say of its numbers what they would say of one that followed them.
        (stand_in,) = layout_of(cut(f"{lead[-300:]} | x=0.5")).slots[-1:]
        variant = (*stand_in.variant, *(f"#{pieces[1 + 2 * index]}" for index in stand_in.parts))
        given = stand_in.marks & {marks.ASIDE, marks.WARNING, marks.BATCH}
        if lists_settings(line):
            given |= {marks.SETTINGS}
        prefix = stand_in.name.removesuffix("x")
        self._mappings.add(record | record_of(mapping), number, line, prefix, variant, given, stand_in.split)
        return True


def add_printed(series: Series, point: SeriesPoint) -> None:
    """A bar's redraw replaces the value that it draws over, and a line that is logged twice counts once."""
    if series.points and (last := series.points[-1]).clock == point.clock:
        has_clock = point.clock != (None, None)
        is_redraw = marks.BAR in series.marks and (has_clock or last.value == point.value)
        if is_redraw or (has_clock and marks.INHERITED not in series.marks and last.value == point.value):
            series.points.pop()
    series.add(point)


@lru_cache(maxsize=256)
def _is_chatter(kind: bytes) -> bool:
    """Whether a line has no `=` or `:`, and names no metric, split or epoch."""
    line = kind.decode()
    if "=" in line or ":" in line:
        return False
    return not any(
        word in SPLITS or word == "epoch" or is_quality(word) for word in words(line[-MAX_HEADING:])
    )


@lru_cache(maxsize=256)
def _announced_split(line: str) -> str | None:
    """The split that a short line such as `Testing...` begins. Empty if it ends one, and None if it does neither."""
    splits = {SPLITS[word] for word in words(line) if word in SPLITS}
    if not splits or len(telling_words(line)) >= 4:
        return None
    return "" if len(splits) > 1 or NOT_A_HEADING.search(line) else splits.pop()


def _cells(line: str) -> list[str]:
    """Parted by rules or tabs where there are any, since a heading may hold a space."""
    text = line.strip(" |│┃")
    return [cell.strip() for cell in re.split(r"[|│┃\t]" if re.search(r"[|│┃\t]", text) else r"\s+", text)]


def _mapping(text: str) -> dict[Any, Any] | None:
    if not text.endswith("}"):
        return None
    text = re.sub(r"(?:tensor|array|np\.\w+)\(([^(),]*)[^()]*\)", r"\1", text)
    for parse in (json.loads, _python_mapping):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(mapping := parse(text), dict):
                return mapping
    return None


def _python_mapping(text: str) -> Any:
    return ast.literal_eval(re.sub(r"(?<=: )(-?inf|nan)\b", r"'\1'", text))
