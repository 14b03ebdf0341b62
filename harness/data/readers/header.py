"""Finds the table in a grid of cells: the title above it, its header and its width."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.data import names
from harness.data.labels import looks_numeric
from harness.data.readers.sheet import Row, Sheet, sheet_of_rows
from harness.data.wording import count, first_few, quote, setting
from harness.errors import InputError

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
    """The lines above it that hold something."""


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
            return Header([str(number + 1) for number in range(width)], 0, [])
    line, cells = sample[index]
    return Header([cell.strip() for cell in cells], line, [line for line, _ in sample[:index]])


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


def read_table(path: Path, header: Header, rows: Iterable[Row], unit: str) -> tuple[Sheet, list[int]]:
    """The rows below the header, and the lines of those that were too short."""
    short: list[int] = []
    sheet = sheet_of_rows(header.names, _fitted(path, header, rows, short), unit)
    if header.titles:
        sheet.notes.append(
            f"the header is on {unit} {header.line}; {count(len(header.titles), unit)} above it not read."
        )
    if not header.line:
        sheet.notes.append("there is no header, so the columns are called 1, 2, 3...")
    return sheet, short


def _fitted(path: Path, header: Header, rows: Iterable[Row], short: list[int]) -> Iterator[Row]:
    width = len(header.names)
    for line, cells in rows:
        if line <= header.line:
            continue
        if len(cells) < width:
            short.append(line)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and filled(cells[width:]):
            raise RowError(
                f"{path}, line {line}: the row has {len(cells)} fields, but the table has {width} columns. "
                "Put double quotes around any field that holds the separator, and name every column; "
                f"or set {setting('format.separator')} and {setting('format.quoting')}.",
                line,
            )
        yield line, cells
