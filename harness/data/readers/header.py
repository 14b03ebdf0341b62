"""Find the table in a grid of cells: any title above the table, the header and the width.

A `sample` is the first rows of a file that are not blank, and an `index` is a position in the sample.
"""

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
RowTest = Callable[[Sequence[str]], bool]


class RowError(InputError):
    """A row does not fit the table. The row may fit if the file is read with a different quoting style."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Header:
    """A table's column names, and what lies above the names in the file."""

    names: list[str]
    line: int
    """The header's line, or 0 if the file has no header."""
    title_lines: list[int]
    """The lines above the header that are neither blank nor examples."""
    example_lines: list[int]
    """The lines above the header that are examples, as after a sort or a shuffle that moved the header too."""
    fits: RowTest
    """Tests whether a row with extra fields has its first fields in the right columns."""


def most_frequent(values: Iterable[int]) -> int:
    """Return the most frequent value. The largest value wins a tie."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def count_filled(cells: Sequence[str]) -> int:
    """Count the cells that are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def named_header(sample: Sequence[Row], hints: Iterable[str]) -> int | None:
    """Return the index of the row with the most familiar column names, or None if no row is such a header."""
    known = names.KNOWN | {names.plain(hint) for hint in hints if not hint.isdecimal()}
    known.discard("")
    least_filled = min(2, most_frequent(count_filled(cells) for _, cells in sample))
    familiar_names = {}
    for index, (_, cells) in enumerate(sample[:MAX_TITLE_ROWS]):
        matches = sum(len(cell) < 200 and names.plain(cell) in known for cell in cells)
        if not matches or count_filled(cells) < least_filled:
            continue
        if matches > 1 or not _is_data(sample, index):
            familiar_names[index] = matches
    if not familiar_names:
        return None
    best = max(familiar_names, key=lambda index: familiar_names[index])
    header_filled = count_filled(sample[best][1])
    full_row_above = any(count_filled(cells) >= header_filled for _, cells in sample[:best])
    if familiar_names[best] > 1 or not full_row_above:
        return best
    # Below rows of data, one familiar word is a text or a label that happens to match.
    if least_filled <= 1 or any(_is_data(sample, index) for index in range(best)):
        return None
    return best


def find_header(path: Path, sample: Sequence[Row], has_header: bool | None, hints: Iterable[str]) -> Header:
    """Find a table's header, or number the columns if the table has none.

    Args:
        path: The file, for messages.
        sample: The file's first rows that are not blank.
        has_header: The user's `format.header`, or None to detect whether there is a header.
        hints: Column names that the file is likely to have, besides the familiar ones.
    """
    if not sample:
        raise InputError(f"{path} is empty. It needs one row for each example.")
    width = most_frequent(len(cells) for _, cells in sample)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} is past the limit of {MAX_COLUMNS:,} columns. Put each example in a row.")
    index = _header_index(path, sample, has_header, hints)
    if index is None:
        numbers = [str(number + 1) for number in range(width)]
        fits = _row_test(sample, width, allows_new_values=True)
        return Header(numbers, line=0, title_lines=[], example_lines=[], fits=fits)
    header_line, header_cells = sample[index]
    fits = _row_test(sample[index + 1 :], len(header_cells))
    title_lines, example_lines = [], []
    for line, cells in sample[:index]:
        if len(cells) == len(header_cells) and count_filled(cells) > 1 and fits(cells):
            example_lines.append(line)
        else:
            title_lines.append(line)
    fits = _row_test(sample[index + 1 :], len(header_cells), allows_new_values=True)
    return Header([cell.strip() for cell in header_cells], header_line, title_lines, example_lines, fits)


def _header_index(
    path: Path, sample: Sequence[Row], has_header: bool | None, hints: Iterable[str]
) -> int | None:
    """Return the index of the header row, or None if the table has no header."""
    if has_header is False:
        return None
    index = named_header(sample, hints)
    if index is not None:
        return index
    index = _first_table_row(sample)
    if has_header or _is_header(path, sample, index):
        return index
    return None


def _row_test(rows: Sequence[Row], width: int, allows_new_values: bool = False) -> RowTest:
    """Return a function that tests whether a row's cells look like the cells of `rows`.

    In a column of few values the row must have one of those values, and in a column of numbers a number.
    No row passes if the table has neither kind of column, since then nothing tells a row from a title.

    Args:
        rows: Example rows of the table.
        width: The table's number of columns. Rows of any other width are ignored.
        allows_new_values: Whether to accept unseen values before the first column of free text. No separator inside a
            text can have shifted the cells there.
    """
    whole_rows = [cells for _, cells in rows if len(cells) == width]
    cell_tests: dict[int, Callable[[str], bool]] = {}
    for position, column in enumerate(zip(*whole_rows, strict=True)):
        values = {cell.strip() for cell in column}
        has_few_values = len(values) <= min(MAX_OBVIOUS_CLASSES, len(column) / 2) and values != {""}
        follows_text = len(cell_tests) < position
        if has_few_values and (follows_text or not allows_new_values):
            cell_tests[position] = values.__contains__
        elif 2 * sum(map(looks_numeric, column)) > len(column):
            cell_tests[position] = looks_numeric
        elif has_few_values:
            cell_tests[position] = bool

    def fits(cells: Sequence[str]) -> bool:
        if not cell_tests:
            return False
        return all(test(cells[position].strip()) for position, test in cell_tests.items())

    return fits


def _first_table_row(sample: Sequence[Row]) -> int:
    """Return the index of the first row below any title."""
    usual_filled = most_frequent(count_filled(cells) for _, cells in sample)
    # A header may leave an index column unnamed.
    least_filled = max(min(2, usual_filled), usual_filled - 1)
    wide_rows = [index for index, (_, cells) in enumerate(sample) if count_filled(cells) >= least_filled]
    # A title can be as wide as the table. Then the blank line below the title gives it away.
    lines = [line for line, _ in sample]
    for index in wide_rows[1:MAX_TITLE_ROWS]:
        if _has_recurring_value(sample, index - 1):
            break
        gap_above = lines[index - 1] + 1 < lines[index]
        gap_below = lines[index] + 1 not in lines
        starts_table = gap_above and not gap_below and usual_filled > 1
        if starts_table and _look_like_names(sample[index][1]) and not _is_data(sample, index):
            return index
    return wide_rows[0]


def _look_like_names(cells: Sequence[str]) -> bool:
    """Whether all cells could name columns: each has at most three words, and is not a sentence."""
    return all(len(cell.split()) <= 3 and not cell.rstrip().endswith((".", "!", "?")) for cell in cells)


def _cells_below(sample: Sequence[Row], index: int, column: int) -> list[str]:
    """Return a column's filled cells below a row. Copies of that row, such as a repeated header, do not count."""
    own = sample[index][1]
    cells = (row[column].strip() for _, row in sample[index + 1 :] if len(row) > column and row != own)
    return [cell for cell in cells if cell]


def _has_recurring_value(sample: Sequence[Row], index: int) -> bool:
    """Whether a row holds a value that comes again further down the same column, as labels do."""
    cells = sample[index][1][:50]
    return any(cell.strip() in _cells_below(sample, index, column) for column, cell in enumerate(cells))


def _is_data(sample: Sequence[Row], index: int) -> bool:
    """Whether a row shows a sign of being an example: a number, or a value that recurs."""
    return any(map(looks_numeric, sample[index][1])) or _has_recurring_value(sample, index)


def _is_header(path: Path, sample: Sequence[Row], index: int) -> bool:
    """Whether the row `sample[index]`, which starts the table and has no familiar column names, is a header.

    Raise an InputError if the row could as well be an example.
    """
    line, row = sample[index]
    cells = [cell.strip() for cell in row]
    filled = [cell for cell in cells if cell]
    # pandas numbers the columns that have no name.
    if len(cells) > 1 and filled == [str(number) for number in range(len(filled))]:
        return True
    if _is_data(sample, index):
        return False
    columns = [_cells_below(sample, index, at) for at, cell in enumerate(cells) if cell not in ("", "-")]
    columns = [column for column in columns if column]
    if any(all(map(looks_numeric, column)) for column in columns):
        return True
    if len(cells) == 1 and len(cells[0].split()) > 1:
        return False
    # With labels that are words, a header shows only in that the rest of its column repeats itself.
    if _look_like_names(cells) and any(2 * len(set(column)) <= len(column) for column in columns):
        return True
    raise InputError(
        f"{path}, line {line}: cannot tell whether {first_few(map(quote, cells))} names the columns "
        f"or is an example. Set {setting('format.header')} to true or false."
    )


@dataclass
class Misfits:
    """The lines whose rows were read although the number of fields was wrong."""

    short: list[int] = field(default_factory=list)
    long: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.short) + len(self.long)


def read_table(
    path: Path, header: Header, rows: Iterable[Row], unit: str, ragged: bool = False
) -> tuple[Sheet, Misfits]:
    """Collect a table's rows into a sheet, with a note on anything unusual.

    Args:
        path: The file, for messages.
        header: What `find_header` found.
        rows: All rows of the file that are not blank, the titles and the header included.
        unit: What a row's number counts: `line` or `row`.
        ragged: Whether a row may have extra fields, provided that its first fields fit the columns.
    """
    misfits = Misfits()
    sheet = sheet_of_rows(header.names, _example_rows(path, header, rows, ragged, misfits), unit)
    if header.title_lines:
        sheet.notes.append(
            f"the header is on {unit} {header.line}; {count(len(header.title_lines), unit)} above it not read."
        )
    if header.example_lines:
        sheet.notes.append(
            f"the header is on {unit} {header.line}; {count(len(header.example_lines), 'example')} above it kept "
            f"({unit} {first_few(header.example_lines)})."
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


def _example_rows(
    path: Path, header: Header, rows: Iterable[Row], ragged: bool, misfits: Misfits
) -> Iterator[Row]:
    """Yield the examples, padded to the table's width, and record the rows of the wrong width in `misfits`."""
    width = len(header.names)
    for line, cells in rows:
        if line <= header.line and line not in header.example_lines:
            continue
        if len(cells) < width:
            misfits.short.append(line)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and count_filled(cells[width:]):
            if not (ragged and header.fits(cells)):
                raise RowError(
                    f"{path}, line {line}: the row has {len(cells)} fields, but the table has {width} columns. "
                    "Put double quotes around any field that holds the separator, and name every column; "
                    f"or set {setting('format.separator')} and {setting('format.quoting')}.",
                    line,
                )
            misfits.long.append(line)
        yield line, cells
