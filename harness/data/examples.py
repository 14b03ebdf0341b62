"""A split of a task as an Arrow table of ids, texts and labels, and the ways to sample, split and compare splits.

Samples depend on the data alone, so every arm and seed sees the same rows.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from harness.errors import InputError
from harness.streams import stream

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


def sample(examples: Examples, most: int | None, *labels: str) -> Examples:
    """At most `most` rows, shuffled. A smaller sample is the start of a larger one."""
    if most is None:
        return examples
    return examples.take(stream("sample", *labels).permutation(len(examples))[:most])


def split_off_dev(examples: Examples, fraction: float, name: str, *, classes: bool) -> dict[str, Examples]:
    """Take dev rows at even steps through the sorted labels, which stratifies values and classes alike."""
    order = np.lexsort((stream("dev split").random(len(examples)), examples.labels))
    # Training keeps one row of each class, however rare; of values, it keeps the two ends of the scale.
    kept = np.unique(examples.labels[order], return_index=True)[1] if classes else [0, len(order) - 1]
    eligible = np.delete(order, kept)
    size = min(len(eligible), max(2, round(fraction * len(examples))))
    if not size:
        raise InputError(f"{name} has too few rows to set some aside. Add rows, or give a 'dev' file.")
    is_dev = np.zeros(len(examples), dtype=bool)
    is_dev[eligible[((np.arange(size) + 0.5) * len(eligible) / size).astype(int)]] = True
    return {"train": Examples(examples.table.filter(~is_dev)), "dev": Examples(examples.table.filter(is_dev))}


BATCH_ROWS = 65_536
NOT_A_LETTER = re.compile(r"[\W_]+")
ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())


def bare(text: str) -> bytes:
    """Only a text's letters and digits, in lower case; or all of a text that has none."""
    if text.isascii():
        # Several times faster than the pattern, and nearly every text takes this path.
        return text.encode().lower().translate(None, ASCII_MARKS) or text.encode()
    return (NOT_A_LETTER.sub("", text.casefold()) or text).encode()


def _rows(examples: Examples) -> Iterator[tuple[str, ...]]:
    for start in range(0, len(examples), BATCH_ROWS):
        columns = (column.slice(start, BATCH_ROWS).to_numpy() for column in examples.texts)
        yield from zip(*columns, strict=True)


def count_overlap(train: Examples, dev: Examples) -> tuple[int, int]:
    """How many different dev examples are in `train`, and how many dev rows hold them."""
    keys = Counter(tuple(sorted(map(bare, row))) for row in _rows(dev))
    texts = {text for key in keys for text in key}
    candidates = (tuple(sorted(map(bare, row))) for row in _rows(train) if bare(row[0]) in texts)
    shared = {key for key in candidates if key in keys}
    return len(shared), sum(keys[key] for key in shared)
