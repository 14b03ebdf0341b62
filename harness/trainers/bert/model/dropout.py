"""Dropout that draws from a private random stream, and can replay the same masks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 2**16
"""A dropout rate is rounded to a multiple of 1 / LEVELS, since each element draws 16 random bits."""
Drawn = TypeVar("Drawn")


class Masks:
    """The dropout of one training step. `Masks()` drops nothing.

    On a CPU a mask costs 16 random bits an element, far less than torch's.

    Args:
        encoder: The dropout rate inside the encoder.
        head: The dropout rate before each head.
        rng: The stream from which masks are drawn.
        repeat: Whether masks are kept, so that `rewind` brings the same ones back.
        native: Whether masks come from torch's generator instead, which the caller seeds. A CUDA graph can
            replay only that generator.
    """

    def __init__(
        self,
        encoder: float = 0,
        head: float = 0,
        rng: np.random.Generator | None = None,
        repeat: bool = False,
        native: bool = False,
    ) -> None:
        self.encoder = encoder
        self.head = head
        self.repeat = repeat
        self.native = native
        self._rng = rng or np.random.default_rng(0)
        self._drawn: list[Any] = []
        self._next = 0

    @property
    def position(self) -> int:
        """The index of the next mask, which `rewind` can come back to."""
        return self._next

    def rewind(self, position: int = 0) -> None:
        """Start another pass over the same batch, from the first mask or from an earlier `position`."""
        self._next = position

    def forget(self) -> None:
        """Discard the kept masks, before starting on another batch."""
        self._drawn = []
        self._next = 0

    def drop(self, values: Tensor, rate: float, rows: int | None = None) -> Tensor:
        """Apply dropout. If `rows` is given, later rows are filler and draw nothing, so change no mask."""
        if not rate:
            return values
        if not self.native:
            return values * self._mask(values, rate, rows)
        if self.repeat:
            return values * self._draw_or_replay(lambda: F.dropout(torch.ones_like(values), rate))
        return F.dropout(values, rate)

    def drop_and_add(self, values: Tensor, residual: Tensor, rows: int | None = None) -> Tensor:
        """Return `residual` plus `values` after the encoder's dropout. `rows` is as in `drop`."""
        if self.encoder and not self.native:
            return torch.addcmul(residual, values, self._mask(values, self.encoder, rows))
        return residual + self.drop(values, self.encoder)

    def kept(self, shape: tuple[int, ...], rate: float) -> np.ndarray:
        """Draw the next mask, as booleans that are true where a value is kept."""
        size = math.prod(shape)

        def draw() -> np.ndarray:
            bits = self._rng.bit_generator.random_raw((size + 3) // 4).view(np.uint16)
            return (bits[:size] >= _threshold(rate)).reshape(shape)

        return self._draw_or_replay(draw)

    @staticmethod
    def scale(rate: float) -> float:
        """The factor for the values that dropout keeps, which leaves the expected value unchanged."""
        return LEVELS / (LEVELS - _threshold(rate))

    @contextmanager
    def for_torch(self, device: torch.device) -> Iterator[None]:
        """Seed torch's generator from the stream inside this block, for code that calls torch's dropout."""
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            torch.manual_seed(self._draw_or_replay(lambda: int(self._rng.integers(2**62))))
            yield

    def _draw_or_replay(self, draw: Callable[[], Drawn]) -> Drawn:
        if not self.repeat:
            return draw()
        if self._next == len(self._drawn):
            self._drawn.append(draw())
        self._next += 1
        return self._drawn[self._next - 1]

    def _mask(self, values: Tensor, rate: float, rows: int | None) -> Tensor:
        """A scaled mask in the shape of `values`, with zeros after the first `rows` rows."""
        if rows is None:
            rows = len(values)
        mask = torch.empty(values.shape)
        real, filler = np.split(mask.numpy(), [rows])
        np.multiply(self.kept(real.shape, rate), np.float32(self.scale(rate)), out=real)
        filler[:] = 0
        return mask


def _threshold(rate: float) -> int:
    """The 16-bit number below which a random draw drops a value."""
    return min(round(rate * LEVELS), LEVELS - 1)
