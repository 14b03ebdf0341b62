"""Running means that stay on the device until they are read."""

import torch
from torch import Tensor


class Meter:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._totals: dict[str, tuple[Tensor, Tensor]] = {}

    def add(self, name: str, value: Tensor) -> None:
        total, count = self._cells(name)
        total.add_(value.detach())
        count.add_(1)

    def _cells(self, name: str) -> tuple[Tensor, Tensor]:
        # They are only ever changed in place, since CUDA graphs hold their addresses.
        if name not in self._totals:
            self._totals[name] = (torch.zeros((), device=self.device), torch.zeros((), device=self.device))
        return self._totals[name]

    def state(self) -> dict[str, tuple[float, float]]:
        return {name: (float(total), float(count)) for name, (total, count) in sorted(self._totals.items())}

    def load(self, state: dict[str, tuple[float, float]]) -> None:
        for name in {*state, *self._totals}:
            for cell, value in zip(self._cells(name), state.get(name, (0, 0)), strict=True):
                cell.fill_(value)

    def drain(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total / count for name, (total, count) in self.state().items() if count}
        self.load({})
        return means
