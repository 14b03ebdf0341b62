"""Read a file of results in JSON, JSON Lines or CSV. The content tells which, and not the file's name."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from harness.data.readers.text import text_file
from harness.data.task import FileFormat
from harness.errors import InputError
from harness.formats import huggingface, sacred
from harness.formats.names import word_set, words
from harness.formats.records import SPLIT_KEYS, record_of
from harness.formats.result_format import ResultFormat, series_of_rows
from harness.formats.series import Series, is_clock
from harness.numerals import read_number, shows_decimal_comma

Row = dict[str, Any]
SETTINGS = ("config", "args", "params", "hparams", "hyperparameters")
"""The keys of a JSON document that hold settings, and are not read."""
ROW_NAMES = word_set(
    """id idx uid qid example sample doc question prompt text sentence input target label prediction answer
    fold class category task dataset model name run seed"""
)
"""A column whose name ends in one of these words says what each row is about."""
FEWEST_EXAMPLES = 10
"""With at least this many rows, a column of only 0 and 1 is taken for examples that were right or wrong."""


def read_series(path: Path, name: str, before: Path | None = None) -> list[Series]:
    """Read the series in a JSON, JSON Lines or CSV file. A series whose rows are examples gets a `doubt`.

    Args:
        path: The file, or a copy of the file.
        name: The file's name as the user knows it.
        before: A copy of the file as an earlier run left it. The rows that were already there are left out.
    """
    rows, decimal_comma = _rows(path, name)
    if before:
        with suppress(InputError):
            rows = _added_rows(rows, _rows(before, name)[0])
    found = series_of_rows(rows, name, decimal_comma)
    for series in found:
        series.doubt = _why_not_a_curve(series, [rows[point.place - 1] for point in series.points])
    return found


FORMAT = ResultFormat(endings=(".json", ".jsonl", ".csv"), read=read_series, read_added=read_series)


def _why_not_a_curve(series: Series, rows: Sequence[Row]) -> str:
    """The reason why a file's rows cannot be steps of training. Empty if the rows may be steps."""
    if len(rows) < 2 or any(map(is_clock, rows[-1])):
        return ""
    varying = (
        key
        for key in rows[-1]
        if not ROW_NAMES.isdisjoint(words(key)[-1:]) and key not in (series.key, *SPLIT_KEYS)
        if len({str(row.get(key)) for row in rows}) > 1
    )
    column = next(varying, "")
    if column:
        subject = repr(column)
    elif len(rows) >= FEWEST_EXAMPLES and {point.value for point in series.points} == {0, 1}:
        subject = "example"
    else:
        return ""
    mean = fmean(point.value for point in series.points)
    return (
        f"{series.source} has a row for each {subject}, and is no curve. Its last row "
        f"has {series.last:.6g}, and the mean is {mean:.6g}. Have the script write the figure for the whole run"
    )


def _added_rows(rows: list[Row], old: list[Row]) -> list[Row]:
    """The rows that a run added to `old`, or the entries that the run added to a single mapping."""

    def values(row: Row) -> object:
        # A table that is read and written again may gain columns, and spell its numbers anew.
        return {name: f"{value:.9g}" for name, value in record_of(row).items() if value is not None}

    if not old or len(rows) < len(old):
        return rows
    old_values = list(map(values, old))
    if len(rows) > len(old) and list(map(values, rows[: len(old)])) == old_values:
        return rows[len(old) :]
    if len(rows) == 1 and any(isinstance(value, dict) for value in old[0].values()):
        return [{key: value for key, value in rows[0].items() if old[0].get(key) != value}]
    # If no row is new, the run wrote the same results again.
    return [row for row in rows if values(row) not in old_values] or rows


def _rows(path: Path, name: str) -> tuple[list[Row], bool]:
    """A file's rows, and whether a comma in the file's numbers is the decimal mark."""
    try:
        lines = list(text_file(path, None)[0].lines())
        # stable-baselines3 starts a CSV file with a comment.
        body = list(itertools.dropwhile(lambda line: re.match(r"#[\s{]|\s*$", line), lines))
        if not body:
            return [], False
        if body[0].lstrip().startswith(("{", "[")):
            return _json_rows(body, name), False
        return _table_rows(body)
    except (InputError, UnicodeError) as error:
        # The message should name the user's file, and not a copy.
        message = str(error).replace(str(path), name)
        raise InputError(re.sub(r"\S+/table\.csv", lambda _: name, message)) from None


def _json_rows(lines: list[str], name: str) -> list[Row]:
    """The rows of one JSON document, or else of a document on each line."""
    with suppress(ValueError):
        return _document_rows(json.loads("".join(lines)))
    if not "".join(lines[-2:]).rstrip().endswith("}"):
        lines = lines[:-1]  # The last line may still be being written.
    try:
        return [row for line in lines if line.strip() for row in _document_rows(json.loads(line))]
    except ValueError as error:
        raise InputError(f"{name} is neither JSON nor JSON Lines ({error}).") from None


def _document_rows(document: Any) -> list[Row]:
    """The rows of a JSON document: the mappings in any lists, and then all other entries as a last row."""
    if isinstance(document, list):
        return [item for item in document if isinstance(item, dict)]
    if not isinstance(document, Mapping):
        return []
    if huggingface.is_trainer_state(document):
        return huggingface.log_history(document)
    if sacred.is_metrics(document):
        return list(sacred.metric_rows(document))
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    nested = [key for key, value in lists.items() if isinstance(value[0], dict)]
    # Keras writes its history as one list for each metric.
    if lists and not nested and len(lists) == len(document):
        longest = range(max(map(len, lists.values())))
        return [{key: values[at] for key, values in lists.items() if at < len(values)} for at in longest]
    rest = {key: value for key, value in document.items() if key not in (*nested, *SETTINGS)}
    rows = [row for key in nested for row in _document_rows(document[key])]
    if rest:
        rows.append(rest)
    return rows


def _table_rows(lines: list[str]) -> tuple[list[Row], bool]:
    """The rows of a CSV file, and whether a comma is the decimal mark.

    In a table with two columns such as `metric,value`, the line `acc,0.9` becomes the row `{"acc": "0.9"}`.
    """
    from harness.data.readers.formats import read_sheet

    with TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        table.write_text("".join(lines), "utf-8")
        sheet = read_sheet(table, FileFormat(type="csv", header=True, charset="utf-8"))
    rows = list(zip(*(column.to_pylist() for column in sheet.columns), strict=True))
    cells = [cell for row in rows for cell in row]
    has_points = any("." in cell and read_number(cell) is not None for cell in cells)
    decimal_comma = any(map(shows_decimal_comma, cells)) or (";" in lines[0] and not has_points)
    by_name = len(sheet.names) == 2 and sheet.names[0].lower() in ("metric", "name", "key", "")
    if by_name and not all(name.isdecimal() for name, _ in rows):
        return [{name: value} for name, value in rows], decimal_comma
    return [dict(zip(sheet.names, row, strict=True)) for row in rows], decimal_comma
