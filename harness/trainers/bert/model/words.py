"""The word embeddings, trained only where the data reaches them.

Most rows of the table never see a gradient. Without weight decay, every optimizer leaves such a row as it is,
so only the rows that the training data holds need be a parameter. For a small encoder the table is nine
tenths of the weights, and this removes most of the optimizer's work without changing a bit of the result.
"""

import numpy as np
import torch
from torch import Tensor, nn

from harness.metrics import Array


class WordTable(nn.Module):
    full: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("full", weight.detach())
        self.rows: Array = np.empty(0, np.int64)
        """The rows in training, sorted. `live` holds their current values."""
        self.live = nn.Parameter(self.full[:0].clone())

    def train_rows(self, rows: Array) -> None:
        """Choose the rows in training. Any values not yet merged into `full` are dropped."""
        self.rows = rows
        whole = len(rows) == len(self.full)
        self.live = nn.Parameter(self.full if whole else self.full[torch.from_numpy(rows)])

    def merge(self) -> Tensor:
        """The whole table, brought up to date."""
        if self.live.data_ptr() != self.full.data_ptr():
            self.full[torch.from_numpy(self.rows)] = self.live.detach()
        return self.full
