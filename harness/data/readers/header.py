"""Finds the table in a grid of cells: the title above it, its header and its width."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.data import names
from harness.data.labels import MAX_OBVIOUS_CLASSES
from harness.data.readers.sheet import Row, Sheet, sheet_of_rows
from harness.errors import InputError
from harness.numerals import looks_numeric
from harness.wording import count, first_few, quote, setting

SAMPLE_ROWS = 500
MAX_TITLE_ROWS = 30
MAX_COLUMNS = 10_000


class RowError(InputError):
    """A row that does not fit the table, which another quoting style may explain."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int
    """0 when the file has none."""
    titles: list[int]
    """The lines above it that hold something, and are not examples."""
    above: list[int]
    """The lines above it that are examples, as after a sort or a shuffle that took the header along."""
    fits: Callable[[Sequence[str]], bool]
    """Whether a row's cells are like those that their columns hold."""


def usual(values: Iterable[int]) -> int:
    """The most frequent value; of several, the largest."""
    return max(Counter(values).items(), key=lambda item: item[::-1])[0]


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def named_header(sample: Sequence[Row], hints: Iterable[str]) -> int | None:
    """The index of the row that holds the most familiar column names, if any does."""
    known = names.KNOWN | {names.plain(hint) for hint in hints if not hint.isdecimal()}
    least = min(2, usual(filled(cells) for _, cells in sample))
    scores = {}
    for index, (_, cells) in enumerate(sample[:MAX_TITLE_ROWS]):
        matches = sum(len(cell) < 200 and names.plain(cell) in known - {""} for cell in cells)
        if matches and filled(cells) >= least and (matches > 1 or not _is_data(sample, index)):
            scores[index] = matches
    best = max(scores, key=lambda index: scores[index], default=None)
    # Below rows of data, one familiar word is a text or a label that happens to match.
    if best and scores[best] == 1 and any(filled(row) >= filled(sample[best][1]) for _, row in sample[:best]):
        return best if not any(_is_data(sample, index) for index in range(best)) and least > 1 else None
    return best


def find_header(path: Path, sample: Sequence[Row], wanted: bool | None, hints: Iterable[str]) -> Header:
    if not sample:
        raise InputError(f"{path} is empty. It needs one row for each example.")
    width = usual(len(cells) for _, cells in sample)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} is past the limit of {MAX_COLUMNS:,} columns. Put each example in a row.")
    index = None if wanted is False else named_header(sample, hints)
    if index is None:
        index = _first_table_row(sample)
        if not (_is_header(path, sample, index) if wanted is None else wanted):
            return Header([str(number + 1) for number in range(width)], 0, [], [], _likeness(sample, width))
    line, cells = sample[index]
    fits = _likeness(sample[index + 1 :], len(cells))
    above = [line for line, row in sample[:index] if len(row) == len(cells) and filled(row) > 1 and fits(row)]
    titles = [line for line, _ in sample[:index] if line not in above]
    return Header([cell.strip() for cell in cells], line, titles, above, fits)


def _likeness(rows: Sequence[Row], width: int) -> Callable[[Sequence[str]], bool]:
    """A test for a row: columns of few values must have one of them, and other columns of numbers a number.

    No row passes if the table has neither kind of column, since then nothing tells a row from a title.
    """
    tests: dict[int, Callable[[str], bool]] = {}
    for index, column in enumerate(zip(*(cells for _, cells in rows if len(cells) == width), strict=True)):
        values = {cell.strip() for cell in column}
        if len(values) <= min(MAX_OBVIOUS_CLASSES, len(column) / 2) and values != {""}:
            tests[index] = values.__contains__
        elif 2 * sum(map(looks_numeric, column)) > len(column):
            tests[index] = looks_numeric
    return lambda cells: bool(tests) and all(test(cells[index].strip()) for index, test in tests.items())


def _first_table_row(sample: Sequence[Row]) -> int:
    full = usual(filled(cells) for _, cells in sample)
    # A header may leave an index column unnamed.
    wide = [index for index, (_, cells) in enumerate(sample) if filled(cells) >= max(min(2, full), full - 1)]
    # A title can be as wide as the table. Then the gap below it gives it away.
    lines = [line for line, _ in sample]
    for index in wide[1:MAX_TITLE_ROWS]:
        if _recurs(sample, index - 1):
            break
        after_gap = lines[index - 1] + 1 < lines[index] and lines[index] + 1 in lines
        if after_gap and full > 1 and _like_names(sample[index][1]) and not _is_data(sample, index):
            return index
    return wide[0]


def _like_names(cells: Sequence[str]) -> bool:
    return all(len(cell.split()) <= 3 and not cell.rstrip().endswith((".", "!", "?")) for cell in cells)


def _below(sample: Sequence[Row], index: int, column: int) -> list[str]:
    own = sample[index][1]
    cells = (row[column].strip() for _, row in sample[index + 1 :] if len(row) > column and row != own)
    return [cell for cell in cells if cell]


def _recurs(sample: Sequence[Row], index: int) -> bool:
    """Whether a row holds a value that comes again further down its column, as labels do."""
    cells = sample[index][1][:50]
    return any(cell.strip() in _below(sample, index, column) for column, cell in enumerate(cells))


def _is_data(sample: Sequence[Row], index: int) -> bool:
    return any(map(looks_numeric, sample[index][1])) or _recurs(sample, index)


def _is_header(path: Path, sample: Sequence[Row], index: int) -> bool:
    line, row = sample[index]
    cells = [cell.strip() for cell in row]
    # pandas numbers the columns that have no name.
    if len(cells) > 1 and [cell for cell in cells if cell] == [str(i) for i in range(filled(cells))]:
        return True
    if _is_data(sample, index):
        return False
    columns = [_below(sample, index, column) for column, cell in enumerate(cells) if cell not in ("", "-")]
    if any(column and all(map(looks_numeric, column)) for column in columns):
        return True
    if len(cells) == 1 and len(cells[0].split()) > 1:
        return False
    # With labels that are words, a header shows only in that the rest of its column repeats itself.
    if _like_names(cells) and any(2 * len(set(column)) <= len(column) != 0 for column in columns):
        return True
    raise InputError(
        f"{path}, line {line}: cannot tell whether {first_few(map(quote, cells))} names the columns "
        f"or is an example. Set {setting('format.header')} to true or false."
    )


@dataclass
class Misfits:
    """The lines whose rows were read although they have too few fields, or too many."""

    short: list[int] = field(default_factory=list)
    long: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.short) + len(self.long)


def read_table(
    path: Path, header: Header, rows: Iterable[Row], unit: str, ragged: bool = False
) -> tuple[Sheet, Misfits]:
    """With `ragged`, a row may have more fields than the table has columns, if the first ones fit those."""
    misfits = Misfits()
    sheet = sheet_of_rows(header.names, _fitted(path, header, rows, ragged, misfits), unit)
    if header.titles:
        sheet.notes.append(
            f"the header is on {unit} {header.line}; {count(len(header.titles), unit)} above it not read."
        )
    if header.above:
        sheet.notes.append(
            f"the header is on {unit} {header.line}; {count(len(header.above), 'example')} above it kept "
            f"({unit} {first_few(header.above)})."
        )
    if not header.line:
        sheet.notes.append("there is no header, so the columns are called 1, 2, 3...")
    if misfits.short:
        sheet.notes.append(
            f"{count(len(misfits.short), 'row')} with too few fields ({unit} {first_few(misfits.short)}); "
            "the last columns are read as empty there."
        )
    if misfits.long:
        sheet.notes.append(
            f"{count(len(misfits.long), 'row')} with too many fields ({unit} {first_few(misfits.long)}); "
            f"only the first {len(header.names)} are read. If a text holds a tab, put it in double quotes."
        )
    return sheet, misfits


def _fitted(path: Path, header: Header, rows: Iterable[Row], ragged: bool, misfits: Misfits) -> Iterator[Row]:
    width = len(header.names)
    for line, cells in rows:
        if line <= header.line and line not in header.above:
            continue
        if len(cells) < width:
            misfits.short.append(line)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and filled(cells[width:]):
            if not (ragged and header.fits(cells)):
                raise RowError(
                    f"{path}, line {line}: the row has {len(cells)} fields, but the table has {width} columns. "
                    "Put double quotes around any field that holds the separator, and name every column; "
                    f"or set {setting('format.separator')} and {setting('format.quoting')}.",
                    line,
                )
            misfits.long.append(line)
        yield line, cells
