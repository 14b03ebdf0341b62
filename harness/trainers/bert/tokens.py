"""Tokenise each text once, and build an encoder's input sequences from the result.

Texts are stored bare, with no special tokens and no truncation, so one file serves every encoding and every
`max_length`.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save
from tokenizers import Tokenizer

from harness.files import write_bytes
from harness.metrics import Array

if TYPE_CHECKING:
    from harness.data.examples import Examples


def offsets_of(lengths: Array) -> Array:
    """Where each run of the given lengths starts when laid end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Array, lengths: Array) -> Array:
    """Concatenate `arange(start, start + length)` for each start and length.

    Example:
        >>> spans(np.array([10, 20]), np.array([2, 3])).tolist()
        [10, 11, 20, 21, 22]
    """
    ends = np.cumsum(lengths)
    total = ends[-1] if len(ends) else 0
    return np.repeat(starts - ends + lengths, lengths) + np.arange(total)


@dataclass(frozen=True)
class Sequences:
    """An encoder's input sequences, special tokens included, laid end to end without padding."""

    tokens: Array
    types: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> Array:
        return offsets_of(self.lengths)

    def take(self, rows: Array) -> "Sequences":
        index = spans(self.offsets[rows], self.lengths[rows])
        return Sequences(self.tokens[index], self.types[index], self.lengths[rows])

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.types for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def distinct(self) -> tuple["Sequences", Array]:
        """Return the sequences without duplicates, and each original sequence's index in that result."""
        seen: dict[bytes, int] = {}
        place = np.array(
            [
                seen.setdefault(self.tokens[start:end].tobytes() + self.types[start:end].tobytes(), len(seen))
                for start, end in zip(self.offsets[:-1], self.offsets[1:], strict=True)
            ]
        )
        _, first_occurrences = np.unique(place, return_index=True)
        return self.take(first_occurrences), place


CHUNK_ROWS = 10_000
"""The number of texts that go to the tokenizer at once."""


@dataclass(frozen=True)
class Template:
    """Where a tokenizer puts the special tokens around a single text, and around a pair.

    Each layout is a list of (token, type), in which the tokens -1 and -2 stand for the first and second text.
    """

    single: list[tuple[int, int]]
    pair: list[tuple[int, int]]

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer) -> Self:
        def layout(first: str, second: str | None = None) -> list[tuple[int, int]]:
            encoded = tokenizer.encode(first, second)
            sizes = [
                len(tokenizer.encode(text, add_special_tokens=False)) for text in (first, second) if text
            ]
            parts = []
            position = texts_seen = 0
            while position < len(encoded):
                if encoded.special_tokens_mask[position]:
                    parts.append((encoded.ids[position], encoded.type_ids[position]))
                    position += 1
                else:
                    parts.append((-1 - texts_seen, encoded.type_ids[position]))
                    position += sizes[texts_seen]
                    texts_seen += 1
            return parts

        return cls(layout("a"), layout("a", "b"))

    @property
    def starts_with_special_token(self) -> bool:
        first_token, _ = self.single[0]
        return first_token >= 0

    def separates(self, typed: bool) -> bool:
        """Whether an encoder can tell a pair's texts apart: by a token between, or if `typed` by token types."""
        first, second = (place for place, (token, _) in enumerate(self.pair) if token < 0)
        return second > first + 1 or (typed and self.pair[first][1] != self.pair[second][1])


@dataclass(frozen=True)
class Tokenised:
    """A split's texts as tokens, and the labels."""

    tokens: tuple[Array, ...]
    """For each text column, the tokens of all rows end to end."""
    lengths: tuple[Array, ...]
    """For each text column, the number of tokens in each row."""
    labels: Array
    template: Template

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _starts(self) -> tuple[Array, ...]:
        return tuple(offsets_of(lengths)[:-1] for lengths in self.lengths)

    def vocabulary(self) -> Array:
        """The sorted ids of all the tokens that the split's sequences can hold, special tokens included."""
        special = [token for token, _ in (*self.template.single, *self.template.pair) if token >= 0]
        largest = max(0, *special, *(int(tokens.max(initial=0)) for tokens in self.tokens))
        seen = np.zeros(largest + 1, bool)
        for tokens in (np.array(special, np.int64), *self.tokens):
            seen[tokens] = True
        return np.flatnonzero(seen)

    def sequences(self, rows: Array, max_length: int, apart: bool) -> Sequences:
        """Build the encoder's input for some rows.

        Args:
            rows: The indices of the rows.
            max_length: The number of tokens at which a sequence is cut, special tokens included.
            apart: Whether each text of a pair is a sequence. All the first texts then come before all the second.
        """
        return Sequences.join(
            [self._compose(rows, columns, max_length) for columns in self._column_groups(apart)]
        )

    def truncated(self, max_length: int, apart: bool) -> int:
        """The number of rows that lose tokens at `max_length`."""
        cut = [
            np.sum([self.lengths[column] for column in columns], axis=0) > self._room(columns, max_length)
            for columns in self._column_groups(apart)
        ]
        return int(np.any(cut, axis=0).sum())

    def _column_groups(self, apart: bool) -> list[tuple[int, ...]]:
        """The text columns of each sequence that a row makes: all together, or one each if `apart`."""
        columns = tuple(range(len(self.tokens)))
        if apart:
            return [(column,) for column in columns]
        return [columns]

    def _layout(self, columns: tuple[int, ...]) -> list[tuple[int, int]]:
        return self.template.pair if len(columns) == 2 else self.template.single

    def _room(self, columns: tuple[int, ...], max_length: int) -> int:
        """The number of tokens that are left for the texts after the special tokens."""
        return max_length - len(self._layout(columns)) + len(columns)

    def _compose(self, rows: Array, columns: tuple[int, ...], max_length: int) -> Sequences:
        """Make one sequence for each row, by putting the texts of these columns into the template."""
        layout = self._layout(columns)
        kept = _fit([self.lengths[column][rows] for column in columns], self._room(columns, max_length))
        lengths = np.sum(kept, axis=0) + len(layout) - len(columns)
        offsets = offsets_of(lengths)
        tokens, types = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int64)
        cursor = offsets[:-1]
        for token, kind in layout:
            if token >= 0:
                tokens[cursor], types[cursor] = token, kind
                cursor = cursor + 1
            else:
                column, size = columns[-1 - token], kept[-1 - token]
                target = spans(cursor, size)
                source = target + np.repeat(self._starts[column][rows] - cursor, size)
                tokens[target] = self.tokens[column][source]
                types[target] = kind
                cursor = cursor + size
        return Sequences(tokens, types, lengths)


def _fit(lengths: list[Array], room: int) -> list[Array]:
    """The lengths of one or two texts when cut to fit `room`. The longer is cut first, as in `tokenizers`."""
    if len(lengths) == 1:
        return [np.minimum(lengths[0], room)]
    first, second = lengths
    short = np.minimum(np.minimum(first, second), room // 2)
    long = np.minimum(np.maximum(first, second), room - short)
    return [np.where(first > second, long, short), np.where(first > second, short, long)]


def load_tokenizer(path: Path) -> Tokenizer:
    """Read a tokenizer from a file, with padding and truncation switched off."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # A "[SEP]" in someone's sentence is text.
    tokenizer.encode_special_tokens = True
    return tokenizer


def tokenise(examples: "Examples", tokenizer: Tokenizer) -> Tokenised:
    """Tokenise a split's texts, without special tokens or truncation."""
    tokens, lengths = [], []
    for column in examples.texts:
        chunks, sizes = [], []
        for start in range(0, len(examples), CHUNK_ROWS):
            texts = column.slice(start, CHUNK_ROWS).to_pylist()
            ids = [encoded.ids for encoded in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
            chunks.append(np.fromiter(chain.from_iterable(ids), np.int32))
            sizes.append(np.fromiter(map(len, ids), np.int64))
        tokens.append(np.concatenate(chunks))
        lengths.append(np.concatenate(sizes))
    return Tokenised(tuple(tokens), tuple(lengths), examples.labels, Template.from_tokenizer(tokenizer))


def write_tokens(path: Path, split: Tokenised) -> None:
    arrays = {"labels": np.ascontiguousarray(split.labels)}
    for column, (tokens, lengths) in enumerate(zip(split.tokens, split.lengths, strict=True)):
        arrays |= {f"tokens{column}": tokens, f"lengths{column}": lengths}
    write_bytes(path, save(arrays, {"template": json.dumps(asdict(split.template))}))


def read_tokens(path: Path) -> Tokenised:
    with safe_open(path, "np") as file:
        columns = range(len(file.keys()) // 2)  # Each column has two arrays, and the labels have one.
        return Tokenised(
            tuple(file.get_tensor(f"tokens{column}") for column in columns),
            tuple(file.get_tensor(f"lengths{column}") for column in columns),
            file.get_tensor("labels"),
            Template(**json.loads(file.metadata()["template"])),
        )
