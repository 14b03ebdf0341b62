"""One split of a task: ids, texts and labels, as an Arrow table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

TEXT_COLUMNS = ("text_a", "text_b")
Strings: TypeAlias = pa.ChunkedArray | pa.Array | Sequence[str]


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    """`id`, `text_a`, `text_b` (pairs only) and `label`: a class index or a value, NaN when hidden."""

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def pairs(self) -> bool:
        return "text_b" in self.table.column_names

    @property
    def texts(self) -> list[pa.ChunkedArray]:
        return [self.table[name] for name in TEXT_COLUMNS[: 1 + self.pairs]]

    @cached_property
    def labels(self) -> NDArray[np.float64]:
        return self.table["label"].to_numpy()

    def take(self, indices: ArrayLike) -> "Examples":
        return Examples(self.table.take(np.asarray(indices, dtype=np.int64)))

    def first(self, count: int | None) -> "Examples":
        return self if count is None or count >= len(self) else Examples(self.table.slice(0, count))

    def with_labels(self, labels: ArrayLike) -> "Examples":
        return make_examples(self.table["id"], self.texts, labels)

    def with_id_prefix(self, prefix: str) -> "Examples":
        ids = pc.binary_join_element_wise(prefix, self.table["id"], ":")
        return make_examples(ids, self.texts, self.labels)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whatever file it came from and however Arrow has chunked it."""
        hasher = hashlib.sha256(f"{len(self)} {self.pairs}".encode())
        for column in (self.table["id"], *self.texts):
            hasher.update(pc.binary_length(column).to_numpy().astype("<i8").tobytes())
            for chunk in column.chunks:
                hasher.update(_characters(chunk))
        # NaN and zero each have several bit patterns.
        hasher.update((np.nan_to_num(self.labels, nan=np.inf) + 0.0).astype("<f8").tobytes())
        return hasher.hexdigest()[:24]


def _characters(chunk: pa.Array) -> memoryview:
    """The bytes of a string array's values, end to end, without a copy."""
    _, offsets, data = chunk.buffers()
    if not len(chunk) or data is None:
        return memoryview(b"")
    ends = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(chunk.type) else np.int32)
    return memoryview(data)[ends[chunk.offset] : ends[chunk.offset + len(chunk)]]


def make_examples(ids: Strings, texts: Sequence[Strings], labels: ArrayLike) -> Examples:
    columns = {"id": ids, **dict(zip(TEXT_COLUMNS, texts, strict=False))}
    schema = pa.schema([*((name, pa.string()) for name in columns), ("label", pa.float64())])
    return Examples(pa.table({**columns, "label": np.asarray(labels, dtype=np.float64)}, schema=schema))


def join(parts: Sequence[Examples]) -> Examples:
    return parts[0] if len(parts) == 1 else Examples(pa.concat_tables([part.table for part in parts]))
