"""Read a long delimited file at Arrow's speed, if the file is so regular that every reader would agree on it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from harness.data.readers.sheet import Sheet
from harness.data.readers.text import TextFile, open_bytes

SIMPLE_FIELD = '^(?:[^"\ufeff]*|"[^"]*")$'
"""A field with no quotes, or with only the two that enclose it."""


def regular_sheet(file: TextFile, names: list[str], separator: str) -> Sheet | None:
    """Read the rows below a one-line header with Arrow, as columns with these `names`.

    Return None unless every line is one row that is not blank, and every field matches `SIMPLE_FIELD`.

    Arrow is lenient about quotes, so its handling of quotes is switched off. A separator or a line end within quotes
    then shows as a row of the wrong width, or as a field with a lone quote.
    """
    if file.charset.lower() not in ("ascii", "utf-8", "utf-8-sig") or not separator.isascii():
        return None
    keys = list(map(str, range(len(names))))
    options = (
        csv.ReadOptions(skip_rows=1, column_names=keys, use_threads=False),
        csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    batches = []
    try:
        with open_bytes(file.path) as stream:
            for batch in csv.open_csv(stream, *options):
                cells = _cells(batch)
                if cells is None:
                    return None
                batches.append(cells)
    except pa.ArrowInvalid:
        return None
    columns = [pa.chunked_array(chunks, pa.string()) for chunks in zip(*batches, strict=True)]
    return Sheet(names, columns, np.arange(2, len(columns[0]) + 2))


def _cells(batch: pa.RecordBatch) -> list[pa.Array] | None:
    """A batch's columns without quotes and padding. None if some field is not simple, or some row is blank."""
    if not all(pc.all(pc.match_substring_regex(column, SIMPLE_FIELD)).as_py() for column in batch.columns):
        return None
    cells = [pc.utf8_trim_whitespace(pc.utf8_trim(column, '"')) for column in batch.columns]
    lengths = np.sum([pc.binary_length(column).to_numpy() for column in cells], axis=0)
    return cells if lengths.all() else None
