"""Read metrics from what scripts print and write, as the points of a curve."""

import ast
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.data.readers.formats import read_sheet
from harness.data.readers.text import text_file
from harness.data.task import FileFormat
from harness.errors import InputError
from harness.trainers.user.process import readable
from harness.trainers.user.results import CLOCKS, numbers

Values = dict[str, float]
MAX_POINTS = 5000
"""A longer curve is thinned."""
MAX_LINE = 100_000
MAX_NAMES = 200

SPLITS = r"train|test|val|valid|validation|dev|eval"
NUMBER = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?![\d,])|\d+(?!,?\d))(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)"
"""Not `0,85` or `3,4`: either may be a list or have a decimal comma, and its first digits alone would be wrong."""
PRINTED = re.compile(
    rf"""(?<![\w/@.\-])(?:
        (?P<clock>epoch|step|iteration|iter)\s*[=:]?\s*\[?\s*(?P<count>\d+(?:\.\d+)?)
      | (?P<name>[a-z_][\w/@.\-]{{0,99}})(?<!\.py)(?<!cuda)(?<!localhost)\s*[=:]\s*(?:tensor\(|np\.float\d+\()?
        (?P<value>(?>{NUMBER}))(?:/(?P<whole>[1-9]\d*))?(?!\w|[:/.\-]\w)
      | (?P<split>{SPLITS}|training(?=\s+\w+\s*[=:]))\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
TRAINING = re.compile(
    r"(.*[_/])?(runtime|per_second|total_flos|grad_norm|learning_rate|lr|model_preparation_time)"
)
"""Numbers about the run and not about the model. They are filed with the train metrics, out of the table."""


@dataclass
class CurveRow:
    """One point of a curve."""

    clock: Values
    values: Values

    @property
    def position(self) -> float | None:
        return next((self.clock[name] for name in CLOCKS if name in self.clock), None)


@dataclass
class Series:
    """The points from one source. Records join the latest point until its clock moves on or a name repeats."""

    source: str
    settings: Mapping[str, Any]
    """The recipe. Scripts often print it, and that is no metric."""
    rows: list[CurveRow] = field(default_factory=list)
    last: Values = field(default_factory=dict)
    """The latest value of each metric."""
    rewinds: bool = False
    """Whether a clock that goes back means that the script was started again."""

    def add(self, record: Values) -> None:
        clock: Values = {}
        values: Values = {}
        for name, value in record.items():
            if name.lower() in CLOCKS:
                clock[name.lower()] = value
            elif self.settings.get(name) != value and (
                name in self.last or len(self.last) + len(values) < MAX_NAMES
            ):
                values[
                    f"train_{name}" if TRAINING.fullmatch(name) and not name.startswith("train") else name
                ] = value
        row, latest = CurveRow(clock, values), self.rows[-1] if self.rows else None
        if self.rewinds and latest and row.position is not None and row.position < (latest.position or 0):
            self.rows = [old for old in self.rows if (old.position or 0) < row.position]
        self.last |= values
        same_time = latest and all(latest.clock.get(name, value) == value for name, value in clock.items())
        if latest and (not latest.values or (same_time and latest.values.keys().isdisjoint(values))):
            latest.clock |= clock
            latest.values |= values
        elif clock or values:
            self.rows.append(row)
        if len(self.rows) > 2 * MAX_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keep points at even steps, and every point that holds a rare metric or a metric's extreme."""
        kept = {*range(0, len(self.rows), 4), len(self.rows) - 1}
        places: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for place, row in enumerate(self.rows):
            for name, value in row.values.items():
                places[name] += [] if math.isnan(value) else [(value, place)]
        for found in filter(None, places.values()):
            rare = len(found) * len(places) <= MAX_POINTS
            kept.update(place for _, place in (found if rare else (min(found), max(found))))
        self.rows = [self.rows[place] for place in sorted(kept)]

    @property
    def points(self) -> list[CurveRow]:
        return [row for row in self.rows if row.values]

    @property
    def final(self) -> Values:
        """The latest values, with the last point's first."""
        latest = next((row.values for row in reversed(self.rows) if row.values), {})
        return latest | self.last


class Printed:
    """Turns a stream of output into a series, line by line."""

    def __init__(self, series: Series) -> None:
        self.series, self._rest = series, b""

    def feed(self, data: bytes) -> None:
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        whole, self._rest = data[:end], data[end:][-MAX_LINE:]
        if any(mark in whole for mark in (b"=", b":", b"poch")):
            for line in readable(whole).splitlines():
                if record := printed_record(line[-MAX_LINE:]):
                    self.series.add(record)


def printed_record(line: str) -> Values:
    """The numbers in a line that is a JSON or Python mapping, or that holds `name=value` or `name: value`."""
    if (start := line.find("{")) >= 0 and line.rstrip().endswith("}"):
        text = re.sub(r"(?:tensor|np\.\w+)\(([^(),]*)[^()]*\)", r"\1", line[start:])
        for parse in (json.loads, _python_mapping):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(mapping := parse(text), dict):
                    return printed_record(line[:start]) | record_of(mapping)
    record, split = {}, ""
    for match in PRINTED.finditer(line):
        if match["clock"]:
            record[match["clock"].lower()] = float(match["count"])
        elif match["split"]:
            split = match["split"].lower().removesuffix("ing")
        else:
            value = float(match["value"].replace(",", "")) / float(match["whole"] or 1)
            record[_in_split(split, match["name"])] = value
    return record


def _python_mapping(text: str) -> Any:
    return ast.literal_eval(re.sub(r"(?<=: )(-?inf|nan)\b", r"'\1'", text))


def _in_split(split: str, name: str) -> str:
    named = name.lower() in CLOCKS or re.match(rf"({SPLITS})[_/]", name, re.IGNORECASE)
    return f"{split}_{name}" if split and not named else name


def record_of(mapping: Mapping[Any, Any]) -> Values:
    """A mapping's numbers. An entry such as `split: val` puts them in that split."""
    given = (str(mapping.get(key, "")).lower() for key in ("split", "phase", "mode", "stage"))
    split = next((name for name in given if re.fullmatch(SPLITS, name)), "")
    # Hugging Face's Trainer calls its training loss just that.
    split = split or (
        "train" if {"loss", "learning_rate", "epoch"} <= mapping.keys() and "grad_norm" in mapping else ""
    )
    found = numbers({key: value for key, value in mapping.items() if not isinstance(value, bool)})
    return {
        _in_split(split, re.sub(r"^(train|test)\.", r"\1_", name)): value for name, value in found.items()
    }


def file_records(path: Path, old_lines: int = 0) -> list[Values]:
    """The records of a JSON, JSON Lines or CSV file, less those on the lines that an earlier run left there."""
    file, _ = text_file(path, None)
    lines = list(file.lines())
    text = "".join(lines).strip()
    if not text.startswith(("{", "[")):
        return _table_records(path, old_lines) if text else []
    with suppress(ValueError):
        if not old_lines:
            return _json_records(json.loads(text))
    try:
        # A last line that has no end may still be being written.
        whole = lines[old_lines:] if lines[-1].rstrip().endswith("}") else lines[old_lines:-1]
        return [record for line in whole if line.strip() for record in _json_records(json.loads(line))]
    except ValueError as error:
        raise InputError(f"{path} is neither JSON nor JSON Lines ({error}).") from None


def _json_records(document: Any) -> list[Values]:
    if isinstance(document, list):
        return [record_of(item) for item in document if isinstance(item, dict)]
    if not isinstance(document, dict):
        return []
    if isinstance(document.get("log_history"), list):
        return _json_records(document["log_history"])
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    nested = [key for key, value in lists.items() if isinstance(value[0], dict)]
    # Keras writes its history as one list for each metric.
    if lists and not nested and len(lists) == len(document):
        return [
            record_of(dict(zip(lists, row, strict=True))) for row in itertools.zip_longest(*lists.values())
        ]
    rest = {
        key: value
        for key, value in document.items()
        if key not in (*nested, "config", "args", "params", "hparams")
    }
    return [*(record for key in nested for record in _json_records(document[key])), record_of(rest)]


def _table_records(path: Path, old_lines: int) -> list[Values]:
    sheet = read_sheet(path, FileFormat(type="csv", header=True))
    columns = [
        [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in column.to_pylist()]
        for column in sheet.columns
    ]
    rows = [
        row for line, row in zip(sheet.lines, zip(*columns, strict=True), strict=True) if line > old_lines
    ]
    by_name = len(sheet.names) == 2 and sheet.names[0].lower() in ("metric", "name", "key", "")
    if by_name and not all(name.isdecimal() for name, _ in rows):
        return [record_of({name: value}) for name, value in rows]
    return [record_of(dict(zip(sheet.names, row, strict=True))) for row in rows]
