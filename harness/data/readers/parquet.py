"""Read Parquet files, with the class names that Hugging Face records in the metadata."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.data.readers.sheet import Sheet
from harness.data.readers.text import open_bytes
from harness.errors import InputError


def read_parquet(path: Path) -> Sheet:
    try:
        with open_bytes(path) as file:
            table = pq.ParquetFile(file).read(use_threads=False).flatten()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save or copy it again.") from None
    sheet = Sheet(table.column_names, [], np.arange(1, len(table) + 1), "row")
    sheet.class_names = _class_names(table.schema)
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        except pa.ArrowException:
            sheet.nested.add(name)
            text = pa.chunked_array([pa.repeat("", len(table))])
        if name in sheet.class_names:
            # The Hub's mark for a hidden label.
            text = pc.if_else(pc.equal(text, "-1"), "", text)
        sheet.columns.append(text)
    return sheet


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names in Hugging Face's metadata, by column. Other metadata is ignored."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: list(map(str, feature["names"])) for name, feature in features.items() if "names" in feature
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
