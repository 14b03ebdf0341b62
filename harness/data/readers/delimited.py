"""CSV and its kin. A quoting style is accepted only if the whole file fits it.

A lenient reader takes a literal quote for the start of a field and swallows the rows that follow.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from harness.data import names
from harness.data.readers.header import (
    MAX_TITLE_ROWS,
    SAMPLE_ROWS,
    Misfits,
    RowError,
    find_header,
    named_header,
    read_table,
    usual,
)
from harness.data.readers.sheet import Row, Sheet
from harness.data.readers.text import MAX_FIELD_CHARACTERS, TextFile
from harness.data.task import FileFormat
from harness.errors import InputError
from harness.wording import count, setting

# Of two that fit equally well the earlier wins: it is the less likely to occur in text or in a number.
SEPARATORS = ("\t", ";", "|", ",")
ONE_COLUMN = "\x1f"
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "none": ONE_COLUMN}


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None = '"'
    escape: str | None = None


def read_delimited(file: TextFile, format: FileFormat, hints: Sequence[str]) -> Sheet:
    start = list(islice(file.lines(), SAMPLE_ROWS))
    separator = _named_separator(format.separator) or _find_separator(file, start, hints)
    failures: list[RowError] = []
    readings: list[tuple[Sheet, Misfits, Dialect]] = []
    for dialect in _dialects(separator, start, format.quoting):
        fallback = dialect.quote is None and format.quoting is None
        try:
            sheet, misfits = _read(file, dialect, format.header, hints)
        except RowError as error:
            # Plain-text quotes are common only with tabs. Elsewhere the quoted reading's error is the cause.
            if not fallback or separator == "\t":
                failures.append(error)
            continue
        if fallback and (_was_quoted(sheet) or (misfits and separator != "\t")):
            continue
        readings.append((sheet, misfits, dialect))
        if not misfits:
            break
    if not readings:
        raise max(failures, key=lambda error: error.line)
    sheet, _, dialect = min(readings, key=lambda reading: len(reading[1]))
    if format.quoting is None and dialect.quote:
        _refuse_swallowed_rows(file, dialect, sheet)
    elif format.quoting is None:
        sheet.notes.append("quotes are read as plain text; 'format.quoting' overrides that.")
    return sheet


def _rows(file: TextFile, lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """The rows that hold something, each with the line on which it starts."""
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
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = (
            f"a field is past the limit of {MAX_FIELD_CHARACTERS:,} characters. Shorten or close it"
            if "field limit" in str(error)
            else "a quoted field does not end where it should. Close the quote and double any quote inside it"
        )
        fix = f"if quotes are plain text in this file, set {setting('format.quoting')} to false"
        raise RowError(f"{file.path}, line {line}: {problem}; {fix}.", line) from None


def _read(
    file: TextFile, dialect: Dialect, header: bool | None, hints: Sequence[str]
) -> tuple[Sheet, Misfits]:
    sample = list(islice(_rows(file, file.lines(), dialect), SAMPLE_ROWS))
    found = find_header(file.path, sample, header, hints)
    # Other separators occur in texts and numbers, where a field too many is the rest of one.
    ragged = dialect.separator == "\t"
    return read_table(file.path, found, _rows(file, file.lines(), dialect), "line", ragged)


def _named_separator(named: str | None) -> str | None:
    separator = SEPARATOR_WORDS.get(named or "", named)
    if separator is not None and (len(separator) != 1 or separator in "\"'\\\r\n"):
        raise InputError(
            f"{setting('format.separator')} is {named!r}. Give one character, such as ';', "
            "or one of the words tab, space and none."
        )
    return separator


def _find_separator(file: TextFile, start: Sequence[str], hints: Sequence[str]) -> str:
    """The separator that reveals a familiar header, or else gives the most rows the same width."""
    if _heads_one_column(start, hints):
        return ONE_COLUMN
    best, best_score = ONE_COLUMN, (False, 0.7)
    for separator in SEPARATORS:
        for dialect in (Dialect(separator), Dialect(separator, quote=None)):
            sample: list[Row] = []
            with suppress(RowError):
                sample.extend(_rows(file, start, dialect))
            score = _fit(sample, hints) if sample else (False, 0.0)
            if score > best_score:
                best, best_score = separator, score
    return best


def _heads_one_column(start: Sequence[str], hints: Sequence[str]) -> bool:
    """Whether the first line is just a text column's name, and not a title above a wider header."""
    first, *rest = [line.strip(' "\n') for line in start[:MAX_TITLE_ROWS] if line.strip()] or [""]
    if not first.isalnum() or names.plain(first) not in {*names.TEXT_NAMES, *map(names.plain, hints)}:
        return False
    rows = (line.split(separator) for line in rest for separator in SEPARATORS)
    return all(len(names.KNOWN.intersection(map(names.plain, cells))) < 2 for cells in rows)


def _fit(sample: Sequence[Row], hints: Sequence[str]) -> tuple[bool, float]:
    index = named_header(sample, hints)
    named = index is not None and len(sample[index][1]) > 1
    widths = [len(cells) for _, cells in sample]
    width = widths[index or 0] if named else usual(widths)
    return named, widths.count(width) / len(widths) if width > 1 else 0.0


def _dialects(separator: str, start: Sequence[str], quoting: bool | None) -> list[Dialect]:
    standard = Dialect(separator)
    quoted = [standard]
    if any('\\"' in line for line in start):
        quoted.append(replace(standard, escape="\\"))
    lines = [line.strip() for line in start if line.strip()]
    if lines and all(line.startswith("'") or f"{separator}'" in line for line in lines[:5]):
        quoted.insert(0, replace(standard, quote="'"))
    literal = [replace(standard, quote=None)]
    return {None: quoted + literal, True: quoted, False: literal}[quoting]


def _was_quoted(literal: Sheet) -> bool:
    """Whether a reading with plain-text quotes shows the marks of a writer that encloses fields."""

    def enclosed(text: str) -> bool:
        return len(text) > 1 and text[0] == text[-1] == '"'

    for name, column in zip(literal.names, literal.columns, strict=True):
        cells = column[:SAMPLE_ROWS].to_pylist()
        if enclosed(name) or 2 * sum(map(enclosed, cells)) > len(cells) > 2:
            return True
        if any(
            enclosed(text) and '""' in text[1:-1] and '"' not in text[1:-1].replace('""', "")
            for text in cells
        ):
            return True
    return False


def _refuse_swallowed_rows(file: TextFile, dialect: Dialect, sheet: Sheet) -> None:
    """Stop if a quoted field spans lines that would each be a whole row with plain-text quotes."""
    spans = np.any([pc.match_substring(column, "\n").to_numpy() for column in sheet.columns], axis=0)
    # One column under a header is a CSV file. With no header it may be plain lines of text.
    if not spans.any() or (len(sheet.names) == 1 and sheet.names != ["1"]):
        return
    whole = 0
    for line in islice(file.lines(), int(sheet.lines[0]) - 1, None):
        if line.replace(dialect.separator, "").strip():
            if line.count(dialect.separator) != len(sheet.names) - 1:
                return
            whole += 1
    raise InputError(
        f"{file.path}, line {sheet.lines[spans][0]}: the file has {count(len(spans), 'row')} if quotes "
        f"enclose fields, and {whole:,} if they do not. Set {setting('format.quoting')} to true or false."
    )
