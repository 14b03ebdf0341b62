"""A split of a task as an Arrow table of ids, texts and labels, and the ways to sample, split and compare splits.

Samples depend on the data alone, so every arm and seed sees the same rows.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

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
    """The examples of one split: single texts or pairs, each with an id and a label."""

    table: pa.Table
    """The columns `id`, `text_a`, `text_b` (pairs only) and `label`: a class index, a value, or NaN for none."""

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def pairs(self) -> bool:
        """Whether each example is a pair of texts."""
        return "text_b" in self.table.column_names

    @property
    def texts(self) -> list[pa.ChunkedArray]:
        """The text columns: one, or two for pairs."""
        return [self.table[name] for name in TEXT_COLUMNS[: 1 + self.pairs]]

    @cached_property
    def labels(self) -> NDArray[np.float64]:
        return self.table["label"].to_numpy()

    def take(self, indices: ArrayLike) -> "Examples":
        return Examples(self.table.take(np.asarray(indices, dtype=np.int64)))

    def first(self, count: int | None) -> "Examples":
        """Return the first `count` examples, or all examples if `count` is None."""
        if count is None or count >= len(self):
            return self
        return Examples(self.table.slice(0, count))

    def with_labels(self, labels: ArrayLike) -> "Examples":
        return make_examples(self.table["id"], self.texts, labels)

    def with_id_prefix(self, prefix: str) -> "Examples":
        """Return a copy whose ids read `PREFIX:ID`, so that ids stay unique when splits are joined."""
        ids = pc.binary_join_element_wise(prefix, self.table["id"], ":")
        return make_examples(ids, self.texts, self.labels)

    @cached_property
    def digest(self) -> str:
        """A hash of the ids, texts and labels. Neither the file's format nor Arrow's chunks affect the hash."""
        hasher = hashlib.sha256(f"{len(self)} {self.pairs}".encode())
        for column in (self.table["id"], *self.texts):
            hasher.update(pc.binary_length(column).to_numpy().astype("<i8").tobytes())
            for chunk in column.chunks:
                hasher.update(_characters(chunk))
        # NaN and zero each have several bit patterns.
        hasher.update((np.nan_to_num(self.labels, nan=np.inf) + 0.0).astype("<f8").tobytes())
        return hasher.hexdigest()[:24]


def _characters(chunk: pa.Array) -> memoryview:
    """Return the bytes of a string array's values, end to end, without a copy."""
    _, offsets, data = chunk.buffers()
    if not len(chunk) or data is None:
        return memoryview(b"")
    offset_type = np.int64 if pa.types.is_large_string(chunk.type) else np.int32
    ends = np.frombuffer(offsets, offset_type)
    return memoryview(data)[ends[chunk.offset] : ends[chunk.offset + len(chunk)]]


def make_examples(ids: Strings, texts: Sequence[Strings], labels: ArrayLike) -> Examples:
    """Build examples from columns of equal length.

    Args:
        ids: Each example's id.
        texts: One column of texts, or two columns for pairs.
        labels: Each example's class index or value, or NaN if the example has no label.

    Example:
        >>> examples = make_examples(["1", "2"], [["good", "bad"]], [1, 0])
        >>> len(examples), examples.pairs
        (2, False)
    """
    columns = {"id": ids, **dict(zip(TEXT_COLUMNS, texts, strict=False))}
    schema = pa.schema([*((name, pa.string()) for name in columns), ("label", pa.float64())])
    return Examples(pa.table({**columns, "label": np.asarray(labels, dtype=np.float64)}, schema=schema))


def join(parts: Sequence[Examples]) -> Examples:
    """Put several sets of examples end to end."""
    if len(parts) == 1:
        return parts[0]
    return Examples(pa.concat_tables([part.table for part in parts]))


def sample(examples: Examples, most: int | None, *stream_names: str) -> Examples:
    """Draw a fixed, shuffled sample. A smaller sample is the start of a larger one.

    Args:
        examples: The examples to draw from.
        most: The most rows to draw, or None to keep all rows in their order.
        stream_names: Words that select the random stream. The same words give the same sample.
    """
    if most is None:
        return examples
    return examples.take(stream("sample", *stream_names).permutation(len(examples))[:most])


def split_off_dev(examples: Examples, fraction: float, name: str, *, classes: bool) -> dict[str, Examples]:
    """Divide examples into a `train` and a `dev` split.

    Dev rows are taken at even steps through the sorted labels, which stratifies values and classes alike.

    Args:
        examples: All labelled examples.
        fraction: The share of the rows that becomes dev.
        name: The file or data set, for messages.
        classes: Whether the labels are classes, and not values.
    """
    order = np.lexsort((stream("dev split").random(len(examples)), examples.labels))
    if classes:
        # Training keeps one row of each class, however rare.
        _, kept = np.unique(examples.labels[order], return_index=True)
    else:
        # Training keeps the two ends of the scale.
        kept = np.array([0, len(order) - 1])
    eligible = np.delete(order, kept)
    size = min(len(eligible), max(2, round(fraction * len(examples))))
    if not size:
        raise InputError(f"{name} has too few rows to set some aside. Add rows, or give a 'dev' file.")
    is_dev = np.zeros(len(examples), dtype=bool)
    even_steps = ((np.arange(size) + 0.5) * len(eligible) / size).astype(int)
    is_dev[eligible[even_steps]] = True
    return {"train": Examples(examples.table.filter(~is_dev)), "dev": Examples(examples.table.filter(is_dev))}


class Fold(NamedTuple):
    """One fold of a cross-validation."""

    number: int
    """Counted from 0."""
    folds: int


def split_by_fold(examples: Examples, fold: Fold, name: str) -> dict[str, Examples]:
    """Divide examples into a fold's `train` and `dev` split. Each example is in the dev split of exactly one fold.

    The rows are dealt to the folds in the order of their labels, which stratifies values and classes alike. Rows with
    the same texts stay together, since a model that has trained on one would find the other too easy.

    Args:
        examples: All labelled examples.
        fold: The fold whose rows become dev.
        name: The file or data set, for messages.
    """
    numbers: dict[tuple[bytes, ...], int] = {}
    groups = np.array([numbers.setdefault(overlap_key(row), len(numbers)) for row in _text_rows(examples)])
    if len(numbers) < 2 * fold.folds:
        raise InputError(f"{name} has too few different rows for {fold.folds} folds. Lower 'folds'.")
    _, firsts = np.unique(groups, return_index=True)
    order = np.lexsort((stream("folds").random(len(firsts)), examples.labels[firsts]))
    is_dev = (order.argsort() % fold.folds == fold.number)[groups]
    return {"train": Examples(examples.table.filter(~is_dev)), "dev": Examples(examples.table.filter(is_dev))}


BATCH_ROWS = 65_536
NOT_A_LETTER = re.compile(r"[\W_]+")
ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())


def comparable(text: str) -> bytes:
    """Reduce a text to letters and digits in lower case. A text with no letter or digit is kept whole."""
    if text.isascii():
        # Several times faster than the pattern, and nearly every text takes this path.
        return text.encode().lower().translate(None, ASCII_MARKS) or text.encode()
    return (NOT_A_LETTER.sub("", text.casefold()) or text).encode()


def _text_rows(examples: Examples) -> Iterator[tuple[str, ...]]:
    for start in range(0, len(examples), BATCH_ROWS):
        columns = (column.slice(start, BATCH_ROWS).to_numpy() for column in examples.texts)
        yield from zip(*columns, strict=True)


def overlap_key(texts: Sequence[str]) -> tuple[bytes, ...]:
    """Return a key that examples share if their texts differ only in case, punctuation and pair order."""
    return tuple(sorted(map(comparable, texts)))


def count_overlap(train: Examples, dev: Examples) -> tuple[int, int]:
    """Count the dev examples that are also in `train`, ignoring case, punctuation and pair order.

    Returns:
        The number of different examples that both splits have, and the number of dev rows with such an example.
    """
    dev_rows = Counter(map(overlap_key, _text_rows(dev)))
    dev_texts = {text for key in dev_rows for text in key}
    # The first text alone rules out most rows, which saves reducing the second.
    candidates = (overlap_key(row) for row in _text_rows(train) if comparable(row[0]) in dev_texts)
    shared = {key for key in candidates if key in dev_rows}
    return len(shared), sum(dev_rows[key] for key in shared)
