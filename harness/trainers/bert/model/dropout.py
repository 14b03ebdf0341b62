"""Dropout with a random stream of its own, whose masks can be played again."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 2**16


class Masks:
    """The dropout of one training step.

    On a CPU a mask costs 16 random bits an element, several times less than torch's own. On a GPU masks come
    from torch's generator, which the caller seeds for each step, because a CUDA graph can replay only that.
    """

    def __init__(
        self,
        encoder: float = 0,
        head: float = 0,
        rng: np.random.Generator | None = None,
        repeat: bool = False,
    ) -> None:
        self.encoder, self.head = encoder, head
        self.repeat = repeat
        """Whether `rewind` brings the same masks back."""
        self._rng = rng or np.random.default_rng(0)
        self._drawn: list[Tensor] = []
        self._next = 0

    def rewind(self) -> None:
        """Start another pass over the same batch."""
        self._next = 0

    def forget(self) -> None:
        """Start on another batch."""
        self._drawn, self._next = [], 0

    def drop(self, values: Tensor, rate: float) -> Tensor:
        if not rate:
            return values
        if values.is_cuda and not self.repeat:
            return F.dropout(values, rate)
        return values * self._mask(values, rate)

    def drop_and_add(self, values: Tensor, residual: Tensor) -> Tensor:
        if self.encoder and not values.is_cuda:
            return torch.addcmul(residual, values, self._mask(values, self.encoder))
        return residual + self.drop(values, self.encoder)

    @contextmanager
    def for_torch(self, device: torch.device) -> Iterator[None]:
        """Lend the stream to code that calls torch's own dropout."""
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            if not self._replaying():
                self._drawn.append(torch.tensor(self._rng.integers(2**62)))
            torch.manual_seed(int(self._take()))
            yield

    def _replaying(self) -> bool:
        return self.repeat and self._next < len(self._drawn)

    def _take(self) -> Tensor:
        if not self.repeat:
            return self._drawn.pop()
        self._next += 1
        return self._drawn[self._next - 1]

    def _mask(self, like: Tensor, rate: float) -> Tensor:
        if not self._replaying():
            self._drawn.append(self._draw(like, rate))
        return self._take()

    def _draw(self, like: Tensor, rate: float) -> Tensor:
        if like.is_cuda:
            return F.dropout(torch.ones_like(like), rate)
        size, threshold = like.numel(), min(round(rate * LEVELS), LEVELS - 1)
        bits = self._rng.bit_generator.random_raw((size + 3) // 4).view(np.uint16)[:size]
        mask = (bits >= threshold).astype(np.float32)
        mask *= LEVELS / (LEVELS - threshold)
        return torch.from_numpy(mask).view(like.shape).to(like.dtype)
