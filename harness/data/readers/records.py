"""JSON, JSON Lines and fastText: files in which each record names its own parts."""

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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) != value:
                raise ValueError(f"the key {quote(key)} has two values in one record")
    return record


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def parse_json(text: str, where: object, line: int | None = None) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, cause = line or error.lineno, f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise InputError(
        f"{where}{f', line {line}' if line else ''}: not valid JSON ({cause}). Correct it there, "
        f"or set {setting('format.type')} if this is another kind of file."
    )


def json_lines(lines: Iterable[str], where: object) -> Iterator[Record]:
    return ((number, parse_json(line, where, number)) for number, line in enumerate(lines, 1) if line.strip())


def read_jsonl(file: TextFile) -> Sheet:
    return _sheet(file, json_lines(file.lines(), file.path), "line")


def read_json(file: TextFile) -> Sheet:
    with file.open() as stream:
        document = parse_json(stream.read().lstrip("\ufeff"), file.path)
    return _sheet(file, enumerate(_records_in(file, document), 1), "record")


def _records_in(file: TextFile, document: Any) -> list[Any]:
    """The records of a list, of a list under a key, or of one of pandas' layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    try:
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            return [dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]]
        lists = [key for key, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) > 1:
            raise InputError(
                f"{file.path} holds several lists of records ({first_few(lists)}). Save each as its own file."
            )
        if lists:
            return document[lists[0]]
        if all(isinstance(value, list) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    except (ValueError, TypeError):
        raise InputError(
            f"{file.path}: its columns differ in length. Give each a value for every row."
        ) from None
    if not all(isinstance(value, dict) for value in values):
        return [document]
    if all(key.isdecimal() for key in values[0]):
        rows = dict.fromkeys(key for value in values for key in value)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    return [{"id": key, **value} for key, value in document.items()]


def _fields(file: TextFile, record: Any, place: str) -> dict[str, Any]:
    if isinstance(record, list):
        return {str(index): value for index, value in enumerate(record, 1)}
    if isinstance(record, str):
        return {"text": record}
    if not isinstance(record, dict):
        raise InputError(f'{file.path}, {place}: expected a record such as {{"text": "...", "label": 1}}.')
    for key in [key for key, value in record.items() if type(value) is dict]:
        record.update({f"{key}.{inner}": value for inner, value in record.pop(key).items()})
    return record


def _sheet(file: TextFile, records: Iterable[Record], unit: str) -> Sheet:
    chunks: dict[str, list[pa.Array]] = {}
    lines, nested, remaining = array("q"), set(), iter(records)
    while batch := list(islice(remaining, BATCH_ROWS)):
        rows = [_fields(file, record, f"{unit} {line}") for line, record in batch]
        keys = dict.fromkeys([*chunks, *(key for row in rows for key in row)])
        if len(keys) > MAX_COLUMNS:
            raise InputError(
                f"{file.path} is past the limit of {MAX_COLUMNS:,} keys. Use the same in each record."
            )
        for key in keys:
            values = [row.get(key) for row in rows]
            types = set(map(type, values))
            if types & {list, dict}:
                nested.add(key)
                values = [""] * len(rows)
            if key not in chunks:
                chunks[key] = [pa.repeat("", len(lines))]
            chunks[key].append(strings(values if types == {str} else list(map(cell, values))))  # type: ignore[arg-type]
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
