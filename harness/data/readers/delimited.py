"""Read CSV, TSV and other delimited text. A quoting style is accepted only if the whole file fits it.

A lenient reader takes a literal quote for the start of a field and swallows the rows that follow.

The dialect is not left to a library. `csv.Sniffer` takes the apostrophes in film reviews for quotes, and
CleverCSV finds no dialect for the course's STS training file. Neither refuses a file that fits two readings.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from harness.data import names
from harness.data.readers.header import (
    MAX_TITLE_ROWS,
    SAMPLE_ROWS,
    Misfits,
    RowError,
    find_header,
    most_frequent,
    named_header,
    read_table,
)
from harness.data.readers.regular import regular_sheet
from harness.data.readers.sheet import Row, Sheet
from harness.data.readers.text import MAX_FIELD_CHARACTERS, TextFile
from harness.data.task import FileFormat
from harness.errors import InputError
from harness.wording import count, setting

# Of two separators that fit equally well the earlier wins: it is less likely to occur in a text or a number.
SEPARATORS = ("\t", ";", "|", ",")
ONE_COLUMN = "\x1f"
"""A separator that texts do not hold, so that each line is one field."""
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "none": ONE_COLUMN}


@dataclass(frozen=True)
class Dialect:
    """How a file separates and quotes fields."""

    separator: str
    quote: str | None = '"'
    """The character that encloses a field, or None if quotes are plain text."""
    escape: str | None = None
    """The character before a quote inside a field, or None if such quotes are doubled."""


class _DialectReading(NamedTuple):
    """The result of reading the whole file with one dialect."""

    dialect: Dialect
    sheet: Sheet
    misfits: Misfits
    multiline_rows: list[int]
    """The first line of each row that takes up several lines."""


class _SeparatorFit(NamedTuple):
    """How well a separator splits the start of a file. The greater tuple is the better fit."""

    reveals_header: bool
    even_rows: float
    """The share of rows that have the table's width."""


ONE_COLUMN_FIT = _SeparatorFit(reveals_header=False, even_rows=0.7)
"""The fit that a separator must beat. Otherwise the file is one column."""


def read_delimited(file: TextFile, format: FileFormat, hints: Sequence[str]) -> Sheet:
    """Read a delimited file, detecting whatever `format` leaves open. `hints` are likely column names."""
    start = list(islice(file.lines(), SAMPLE_ROWS))
    separator = _named_separator(format.separator) or _find_separator(file, start, hints)
    reading = _best_reading(file, _dialects(separator, start, format.quoting), format, hints)
    if format.quoting is not None:
        return reading.sheet
    if reading.dialect.quote:
        _refuse_swallowed_rows(file, reading)
    else:
        reading.sheet.notes.append("quotes are read as plain text; 'format.quoting' overrides that.")
    return reading.sheet


def _best_reading(
    file: TextFile, dialects: Sequence[Dialect], format: FileFormat, hints: Sequence[str]
) -> _DialectReading:
    """Try the dialects in order, and return the reading with the fewest rows of the wrong width.

    If no dialect fits the file, raise the error of the dialect that got furthest.
    """
    failures: list[RowError] = []
    readings: list[_DialectReading] = []
    for dialect in dialects:
        guesses_plain_quotes = dialect.quote is None and format.quoting is None
        # Plain-text quotes are common only with tabs. Elsewhere the quoted reading's error is the cause.
        unlikely = guesses_plain_quotes and dialect.separator != "\t"
        try:
            reading = _read(file, dialect, format.header, hints)
        except RowError as error:
            if not unlikely:
                failures.append(error)
            continue
        if (unlikely and reading.misfits) or (guesses_plain_quotes and _was_quoted(reading.sheet)):
            continue
        readings.append(reading)
        if not reading.misfits:
            break
    if not readings:
        raise max(failures, key=lambda error: error.line)
    return min(readings, key=lambda reading: len(reading.misfits))


def _rows(
    file: TextFile, lines: Iterable[str], dialect: Dialect, multiline_rows: list[int] | None = None
) -> Iterator[Row]:
    """Yield the rows that are not blank, each with the number of the line where the row starts.

    The number of each row that takes up several lines is also added to `multiline_rows`, if that is given.
    """
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.separator != "\t",
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if reader.line_num > line and multiline_rows is not None:
                    multiline_rows.append(line)
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fix = f"if quotes are plain text in this file, set {setting('format.quoting')} to false"
        raise RowError(f"{file.path}, line {line}: {_explain(error)}; {fix}.", line) from None


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a field is past the limit of {MAX_FIELD_CHARACTERS:,} characters. Shorten or close it"
    return "a quoted field does not end where it should. Close the quote and double any quote inside it"


def _read(file: TextFile, dialect: Dialect, has_header: bool | None, hints: Sequence[str]) -> _DialectReading:
    sample = list(islice(_rows(file, file.lines(), dialect), SAMPLE_ROWS))
    header = find_header(file.path, sample, has_header, hints)
    is_long, has_plain_header = len(sample) == SAMPLE_ROWS, header.line == 1
    if is_long and has_plain_header and sample[1][0] == 2 and dialect == Dialect(dialect.separator):
        regular = regular_sheet(file, list(header.names), dialect.separator)
        if regular:
            return _DialectReading(dialect, regular, Misfits(), [])
    # Other separators occur in texts and numbers, where an extra field is the rest of a text or a number.
    ragged = dialect.separator == "\t"
    multiline_rows: list[int] = []
    rows = _rows(file, file.lines(), dialect, multiline_rows)
    sheet, misfits = read_table(file.path, header, rows, "line", ragged)
    return _DialectReading(dialect, sheet, misfits, multiline_rows)


def _named_separator(named: str | None) -> str | None:
    """Return the character that the user's `format.separator` stands for, or None if that key is not set."""
    if named is None:
        return None
    separator = SEPARATOR_WORDS.get(named, named)
    if len(separator) != 1 or separator in "\"'\\\r\n":
        raise InputError(
            f"{setting('format.separator')} is {named!r}. Give one character, such as ';', "
            "or one of the words tab, space and none."
        )
    return separator


def _find_separator(file: TextFile, start: Sequence[str], hints: Sequence[str]) -> str:
    """Find the separator that reveals a familiar header, or else gives the most rows the same width."""
    if _has_one_column_header(start, hints):
        return ONE_COLUMN
    best, best_fit = ONE_COLUMN, ONE_COLUMN_FIT
    for separator in SEPARATORS:
        for dialect in (Dialect(separator), Dialect(separator, quote=None)):
            sample: list[Row] = []
            # The rows before an error still count.
            with suppress(RowError):
                sample.extend(_rows(file, start, dialect))
            if not sample:
                continue
            fit = _fit(sample, hints)
            if fit > best_fit:
                best, best_fit = separator, fit
    return best


def _has_one_column_header(start: Sequence[str], hints: Sequence[str]) -> bool:
    """Whether the first line is just a text column's name, and not a title above a wider header."""
    lines = [line.strip(' "\n') for line in start[:MAX_TITLE_ROWS] if line.strip()]
    if not lines:
        return False
    first, *rest = lines
    text_names = {*names.TEXT_NAMES, *map(names.plain, hints)}
    if not first.isalnum() or names.plain(first) not in text_names:
        return False
    rows = (line.split(separator) for line in rest for separator in SEPARATORS)
    return all(len(names.KNOWN.intersection(map(names.plain, cells))) < 2 for cells in rows)


def _fit(sample: Sequence[Row], hints: Sequence[str]) -> _SeparatorFit:
    widths = [len(cells) for _, cells in sample]
    header = named_header(sample, hints)
    if header is not None and widths[header] > 1:
        return _SeparatorFit(True, widths.count(widths[header]) / len(widths))
    width = most_frequent(widths)
    if width > 1:
        return _SeparatorFit(False, widths.count(width) / len(widths))
    return _SeparatorFit(False, 0.0)


def _dialects(separator: str, start: Sequence[str], quoting: bool | None) -> list[Dialect]:
    """List the dialects to try, the likeliest first. `quoting` is the user's `format.quoting`."""
    plain_quotes = Dialect(separator, quote=None)
    if quoting is False:
        return [plain_quotes]
    dialects = []
    lines = [line.strip() for line in start if line.strip()]
    if lines and all(line.startswith("'") or f"{separator}'" in line for line in lines[:5]):
        dialects.append(Dialect(separator, quote="'"))
    dialects.append(Dialect(separator))
    if any('\\"' in line for line in start):
        dialects.append(Dialect(separator, escape="\\"))
    if quoting is None:
        dialects.append(plain_quotes)
    return dialects


def _was_quoted(sheet: Sheet) -> bool:
    """Whether a sheet that was read with quotes as plain text shows that the file does enclose fields in quotes."""
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        cells = column[:SAMPLE_ROWS].to_pylist()
        enclosed = list(filter(_is_enclosed, cells))
        mostly_enclosed = len(cells) > 2 and 2 * len(enclosed) > len(cells)
        if _is_enclosed(name) or mostly_enclosed:
            return True
        if any(_has_only_doubled_quotes(text[1:-1]) for text in enclosed):
            return True
    return False


def _is_enclosed(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"'


def _has_only_doubled_quotes(text: str) -> bool:
    return '""' in text and '"' not in text.replace('""', "")


def _refuse_swallowed_rows(file: TextFile, reading: _DialectReading) -> None:
    """Raise an InputError if a quoted field of several lines may have swallowed rows of the table.

    That is so if every line would be a row of the right width, were quotes read as plain text.
    """
    dialect, sheet = reading.dialect, reading.sheet
    if not reading.multiline_rows:
        return
    # Titles and the header may take up several lines too.
    multiline_examples = np.intersect1d(sheet.lines, reading.multiline_rows).astype(int)
    # One column under a header is a CSV file. With no header it may be plain lines of text.
    one_named_column = len(sheet.names) == 1 and sheet.names != ["1"]
    if not len(multiline_examples) or one_named_column:
        return
    plain_rows = 0
    for line in islice(file.lines(), int(sheet.lines[0]) - 1, None):
        if not line.replace(dialect.separator, "").strip():
            continue
        if line.count(dialect.separator) != len(sheet.names) - 1:
            return
        plain_rows += 1
    raise InputError(
        f"{file.path}, line {multiline_examples[0]}: the file has {count(len(sheet.lines), 'row')} if quotes "
        f"enclose fields, and {plain_rows:,} if they do not. Set {setting('format.quoting')} to true or false."
    )
