"""What every reader returns: named columns of text, with each row's place in the file."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Python strings take several times the room of Arrow's, so only this many rows are held as such.
BATCH_ROWS = 8192
Row = tuple[int, list[str]]


@dataclass
class Sheet:
    names: list[str]
    columns: list[pa.ChunkedArray]
    """Trimmed strings, with no nulls."""
    lines: NDArray[np.int64]
    unit: str = "line"
    """What `lines` counts."""
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """Column -> the names of its classes 0, 1, 2..., where the file records them."""
    nested: set[str] = field(default_factory=set)
    """The columns that hold lists or other structures, which cannot serve as a text or a label."""


def cell(value: object) -> str:
    """A typed value as a text file would write it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value)


def strings(values: Sequence[str]) -> pa.Array:
    try:
        column = pa.array(values, pa.string())
    except UnicodeEncodeError:
        # JSON can hold half of a surrogate pair, as when a tweet is cut inside an emoji.
        column = pa.array([value.encode(errors="replace") for value in values], pa.string())
    return pc.utf8_trim_whitespace(column)


def sheet_of_rows(names: Sequence[str], rows: Iterable[Row], unit: str = "line") -> Sheet:
    """Collect rows that are each as wide as `names`."""
    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines, remaining = array("q"), iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        lines.extend(line for line, _ in batch)
        for index, column in enumerate(chunks):
            column.append(strings([cells[index] for _, cells in batch]))
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return Sheet(list(names), columns, np.array(lines, dtype=np.int64), unit)
