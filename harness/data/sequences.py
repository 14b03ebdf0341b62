"""Token sequences of any lengths, held end to end in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.metrics import Array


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
