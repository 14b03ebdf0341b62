"""Dropout with a random stream of its own, whose masks can be played again."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 2**16
Drawn = TypeVar("Drawn")


class Masks:
    """The dropout of one training step. On a CPU a mask costs 16 random bits an element, far less than torch's."""

    def __init__(
        self,
        encoder: float = 0,
        head: float = 0,
        rng: np.random.Generator | None = None,
        repeat: bool = False,
        native: bool = False,
    ) -> None:
        self.encoder, self.head = encoder, head
        self.repeat = repeat
        """Whether `rewind` brings the same masks back."""
        self.native = native
        """Whether masks come from torch's generator, which the caller seeds. A CUDA graph can replay only that."""
        self._rng = rng or np.random.default_rng(0)
        self._drawn: list[Any] = []
        self._next = 0

    @property
    def position(self) -> int:
        return self._next

    def rewind(self, position: int = 0) -> None:
        """Start another pass over the same batch, or over what came after an earlier `position`."""
        self._next = position

    def forget(self) -> None:
        """Start on another batch."""
        self._drawn, self._next = [], 0

    def drop(self, values: Tensor, rate: float, rows: int | None = None) -> Tensor:
        """Only the first `rows` rows draw from the stream, so that filler after them changes no mask."""
        if not rate:
            return values
        if not self.native:
            return values * self._mask(values, rate, rows)
        if self.repeat:
            return values * self._once(lambda: F.dropout(torch.ones_like(values), rate))
        return F.dropout(values, rate)

    def drop_and_add(self, values: Tensor, residual: Tensor, rows: int | None = None) -> Tensor:
        if self.encoder and not self.native:
            return torch.addcmul(residual, values, self._mask(values, self.encoder, rows))
        return residual + self.drop(values, self.encoder)

    def kept(self, shape: tuple[int, ...], rate: float) -> np.ndarray:
        """The next mask of the stream, as booleans."""
        size = math.prod(shape)

        def draw() -> np.ndarray:
            bits = self._rng.bit_generator.random_raw((size + 3) // 4).view(np.uint16)
            return (bits[:size] >= _threshold(rate)).reshape(shape)

        return self._once(draw)

    @staticmethod
    def scale(rate: float) -> float:
        """What the values that are `kept` must be multiplied by."""
        return LEVELS / (LEVELS - _threshold(rate))

    @contextmanager
    def for_torch(self, device: torch.device) -> Iterator[None]:
        """Lend the stream to code that calls torch's own dropout."""
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self._once(lambda: int(self._rng.integers(2**62))))
            yield

    def _once(self, draw: Callable[[], Drawn]) -> Drawn:
        if not self.repeat:
            return draw()
        if self._next == len(self._drawn):
            self._drawn.append(draw())
        self._next += 1
        return self._drawn[self._next - 1]

    def _mask(self, like: Tensor, rate: float, rows: int | None) -> Tensor:
        mask = torch.empty(like.shape)
        real, filler = np.split(mask.numpy(), [len(like) if rows is None else rows])
        np.multiply(self.kept(real.shape, rate), np.float32(self.scale(rate)), out=real)
        filler[:] = 0
        return mask


def _threshold(rate: float) -> int:
    return min(round(rate * LEVELS), LEVELS - 1)
