"""Read JSON, JSON Lines and fastText: files with no header, in which each record names its fields."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from harness.data.readers.header import MAX_COLUMNS
from harness.data.readers.sheet import BATCH_ROWS, Row, Sheet, cell, sheet_of_rows, strings
from harness.data.readers.text import TextFile
from harness.errors import InputError
from harness.wording import first_few, quote, setting

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
Record = tuple[int, Any]
"""A record's place in the file, counted from 1, and the record as parsed from JSON."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, refusing a key that is repeated with another value."""
    record = dict(pairs)
    if len(record) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise ValueError(f"the key {quote(key)} has two values in one record")
    return record


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def parse_json(text: str, source: object, line: int | None = None) -> Any:
    """Parse JSON, or raise an InputError that names the place and the cause.

    Args:
        text: A whole JSON document, or one line of JSON Lines.
        source: The file or URL, for messages.
        line: The number of the line that `text` is, or None for a whole document.
    """
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = line or error.lineno
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    place = f"{source}, line {line}" if line else source
    raise InputError(
        f"{place}: not valid JSON ({cause}). Correct it there, "
        f"or set {setting('format.type')} if this is another kind of file."
    )


def json_lines(lines: Iterable[str], source: object) -> Iterator[Record]:
    """Parse each line that is not blank. `source` is the file or URL, for messages."""
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, parse_json(line, source, number)


def read_jsonl(file: TextFile) -> Sheet:
    return _sheet(file, json_lines(file.lines(), file.path), "line")


def read_json(file: TextFile) -> Sheet:
    with file.open() as stream:
        document = parse_json(stream.read().lstrip("\ufeff"), file.path)
    return _sheet(file, enumerate(_records_in(file, document), 1), "record")


def _records_in(file: TextFile, document: Any) -> list[Any]:
    """Find the records in a JSON document: a list, a list under a key, or one of pandas' layouts."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    # pandas' "split" layout.
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _named_rows(file, list(map(str, document["columns"])), document["data"])
    record_lists = [key for key, value in document.items() if _is_list_of_records(value)]
    if len(record_lists) > 1:
        raise InputError(
            f"{file.path} holds several lists of records ({first_few(record_lists)}). Save each as its own file."
        )
    if record_lists:
        return document[record_lists[0]]
    values = list(document.values())
    # A list for each column.
    if all(isinstance(value, list) for value in values):
        return _named_rows(file, list(document), zip(*values, strict=True))
    if not all(isinstance(value, dict) for value in values):
        return [document]
    # pandas' "columns" layout: {column: {row number: value}}.
    if all(key.isdecimal() for key in values[0]):
        rows = dict.fromkeys(key for value in values for key in value)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    # pandas' "index" layout: {id: record}.
    return [{"id": key, **value} for key, value in document.items()]


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _named_rows(file: TextFile, names: list[str], rows: Iterable[Any]) -> list[dict[str, Any]]:
    """Turn rows of bare values into records with these names."""
    try:
        return [dict(zip(names, row, strict=True)) for row in rows]
    except (ValueError, TypeError):
        raise InputError(
            f"{file.path}: its columns differ in length. Give each a value for every row."
        ) from None


def _fields(file: TextFile, record: Any, place: str) -> dict[str, Any]:
    """Return a record's values by column. The keys of an inner object become columns such as `user.name`."""
    if isinstance(record, list):
        return {str(index): value for index, value in enumerate(record, 1)}
    if isinstance(record, str):
        return {"text": record}
    if not isinstance(record, dict):
        raise InputError(f'{file.path}, {place}: expected a record such as {{"text": "...", "label": 1}}.')
    keys_of_objects = [key for key, value in record.items() if type(value) is dict]
    for key in keys_of_objects:
        record.update({f"{key}.{inner}": value for inner, value in record.pop(key).items()})
    return record


def _sheet(file: TextFile, records: Iterable[Record], unit: str) -> Sheet:
    """Collect records into a sheet, with a column for every key that any record has."""
    chunks: dict[str, list[pa.Array]] = {}
    lines = array("q")
    nested = set()
    remaining = iter(records)
    while batch := list(islice(remaining, BATCH_ROWS)):
        rows = [_fields(file, record, f"{unit} {line}") for line, record in batch]
        keys = dict.fromkeys([*chunks, *(key for row in rows for key in row)])
        if len(keys) > MAX_COLUMNS:
            raise InputError(
                f"{file.path} is past the limit of {MAX_COLUMNS:,} keys. Use the same in each record."
            )
        for key in keys:
            values: list[Any] = [row.get(key) for row in rows]
            types = set(map(type, values))
            if types & {list, dict}:
                nested.add(key)
                values = [""] * len(rows)
            elif types != {str}:
                values = list(map(cell, values))
            if key not in chunks:
                # The earlier records lack this key.
                chunks[key] = [pa.repeat("", len(lines))]
            chunks[key].append(strings(values))
        lines.extend(line for line, _ in batch)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks.values()]
    return Sheet([key.strip() for key in chunks], columns, np.array(lines, np.int64), unit, nested=nested)


def read_fasttext(file: TextFile) -> Sheet:
    return sheet_of_rows(["label", "text"], _fasttext_rows(file))


def _fasttext_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        labels = FASTTEXT_LABEL.findall(line)
        if len(labels) > 1:
            raise InputError(
                f"{file.path}, line {number}: the row has {len(labels)} labels. Keep one per row."
            )
        if line.strip():
            yield number, ["".join(labels), FASTTEXT_LABEL.sub("", line)]
