"""What every reader returns: named columns of text, with each row's place in the file."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Python strings take several times the room of Arrow's, so rows are converted in batches of this size.
BATCH_ROWS = 8192
Row = tuple[int, list[str]]
"""A row's line number in the file, and the row's cells."""


@dataclass
class Sheet:
    """A file's table, with every cell as text."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    """Trimmed strings, with no nulls."""
    lines: NDArray[np.int64]
    """Each row's place in the file, counted from 1."""
    unit: str = "line"
    """What `lines` counts: `line`, `row` or `record`."""
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """The names of the classes 0, 1, 2..., by column, if the file records such names."""
    nested: set[str] = field(default_factory=set)
    """The columns that hold lists or other structures, which cannot serve as a text or a label."""


def cell(value: object) -> str:
    """Write a typed value as a text file would. None and NaN become an empty cell."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or value != value:
        return ""
    return str(value)


def strings(values: Sequence[str]) -> pa.Array:
    """Convert texts to an Arrow array, and trim the whitespace around each text."""
    try:
        column = pa.array(values, pa.string())
    except UnicodeEncodeError:
        # JSON can hold half of a surrogate pair, as when a tweet is cut inside an emoji.
        column = pa.array([value.encode(errors="replace") for value in values], pa.string())
    return pc.utf8_trim_whitespace(column)


def sheet_of_rows(names: Sequence[str], rows: Iterable[Row], unit: str = "line") -> Sheet:
    """Collect rows into a sheet. Each row must have a cell for every name, and further cells are ignored."""
    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines = array("q")
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        lines.extend(line for line, _ in batch)
        for index, column in enumerate(chunks):
            column.append(strings([cells[index] for _, cells in batch]))
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return Sheet(list(names), columns, np.array(lines, dtype=np.int64), unit)
