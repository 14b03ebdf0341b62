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
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)


@dataclass(frozen=True)
class Sequences:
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
            *(
                np.concatenate([getattr(part, name) for part in parts])
                for name in ("tokens", "types", "lengths")
            )
        )

    def distinct(self) -> tuple["Sequences", Array]:
        """Each different sequence once, and where every original is among them."""
        seen: dict[bytes, int] = {}
        place = np.array(
            [
                seen.setdefault(self.tokens[start:end].tobytes() + self.types[start:end].tobytes(), len(seen))
                for start, end in zip(self.offsets[:-1], self.offsets[1:], strict=True)
            ]
        )
        return self.take(np.unique(place, return_index=True)[1]), place


CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class Template:
    """Where a tokenizer puts its special tokens: (token, type) pairs, with -1 and -2 for the two texts."""

    single: list[tuple[int, int]]
    pair: list[tuple[int, int]]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        def layout(first: str, second: str | None = None) -> list[tuple[int, int]]:
            encoded, parts, text = tokenizer.encode(first, second), [], 0
            sizes = [
                len(tokenizer.encode(item, add_special_tokens=False)) for item in (first, second) if item
            ]
            position = 0
            while position < len(encoded):
                if encoded.special_tokens_mask[position]:
                    parts.append((encoded.ids[position], encoded.type_ids[position]))
                    position += 1
                else:
                    parts.append((-1 - text, encoded.type_ids[position]))
                    position += sizes[text]
                    text += 1
            return parts

        return cls(layout("a"), layout("a", "b"))

    def separates(self, typed: bool) -> bool:
        """Whether a pair's second text can be told from its first, by a token or, if they are read, by types."""
        first, second = (place for place, (token, _) in enumerate(self.pair) if token < 0)
        return second > first + 1 or (typed and self.pair[first][1] != self.pair[second][1])


@dataclass(frozen=True)
class Tokenised:
    """A split's texts as tokens, with its labels."""

    tokens: tuple[Array, ...]
    """For each text column, all its tokens end to end."""
    lengths: tuple[Array, ...]
    labels: Array
    template: Template

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _starts(self) -> tuple[Array, ...]:
        return tuple(offsets_of(lengths)[:-1] for lengths in self.lengths)

    def vocabulary(self) -> Array:
        """Every token that its sequences can hold."""
        special = [token for token, _ in (*self.template.single, *self.template.pair) if token >= 0]
        seen = np.zeros(max(0, *special, *(int(tokens.max(initial=0)) for tokens in self.tokens)) + 1, bool)
        for tokens in (np.array(special, np.int64), *self.tokens):
            seen[tokens] = True
        return np.flatnonzero(seen)

    def sequences(self, rows: Array, max_length: int, apart: bool) -> Sequences:
        """The encoder's input for some rows. With `apart`, all first texts and then all second texts."""
        return Sequences.join([self._compose(rows, columns, max_length) for columns in self._readings(apart)])

    def truncated(self, max_length: int, apart: bool) -> int:
        """How many rows lose tokens."""
        cut = [
            np.sum([self.lengths[column] for column in columns], axis=0) > self._room(columns, max_length)
            for columns in self._readings(apart)
        ]
        return int(np.any(cut, axis=0).sum())

    def _readings(self, apart: bool) -> list[tuple[int, ...]]:
        columns = tuple(range(len(self.tokens)))
        return [(column,) for column in columns] if apart else [columns]

    def _layout(self, columns: tuple[int, ...]) -> list[tuple[int, int]]:
        return self.template.pair if len(columns) == 2 else self.template.single

    def _room(self, columns: tuple[int, ...], max_length: int) -> int:
        return max_length - len(self._layout(columns)) + len(columns)

    def _compose(self, rows: Array, columns: tuple[int, ...], max_length: int) -> Sequences:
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
                tokens[target] = self.tokens[column][
                    target + np.repeat(self._starts[column][rows] - cursor, size)
                ]
                types[target] = kind
                cursor = cursor + size
        return Sequences(tokens, types, lengths)


def _fit(lengths: list[Array], room: int) -> list[Array]:
    """Shorten the longer text first, as the tokenizers library does."""
    if len(lengths) == 1:
        return [np.minimum(lengths[0], room)]
    first, second = lengths
    short = np.minimum(np.minimum(first, second), room // 2)
    long = np.minimum(np.maximum(first, second), room - short)
    return [np.where(first > second, long, short), np.where(first > second, short, long)]


def load_tokenizer(path: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # A "[SEP]" in someone's sentence is text.
    tokenizer.encode_special_tokens = True
    return tokenizer


def tokenise(examples: "Examples", tokenizer: Tokenizer) -> Tokenised:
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
    return Tokenised(tuple(tokens), tuple(lengths), examples.labels, Template.of(tokenizer))


def write_tokens(path: Path, split: Tokenised) -> None:
    arrays = {"labels": np.ascontiguousarray(split.labels)}
    for column, (tokens, lengths) in enumerate(zip(split.tokens, split.lengths, strict=True)):
        arrays |= {f"tokens{column}": tokens, f"lengths{column}": lengths}
    write_bytes(path, save(arrays, {"template": json.dumps(asdict(split.template))}))


def read_tokens(path: Path) -> Tokenised:
    with safe_open(path, "np") as file:
        columns = range(len(file.keys()) // 2)
        return Tokenised(
            tuple(file.get_tensor(f"tokens{column}") for column in columns),
            tuple(file.get_tensor(f"lengths{column}") for column in columns),
            file.get_tensor("labels"),
            Template(**json.loads(file.metadata()["template"])),
        )
