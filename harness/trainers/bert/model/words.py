"""The word embeddings, of which only the rows that the training data uses are trained.

Most rows of the table never see a gradient. Without weight decay, every optimizer leaves such a row as it is,
so only the rows that the training data holds need be a parameter. For a small encoder the table is nine
tenths of the weights, and this removes most of the optimizer's work without changing a bit of the result.
"""

import numpy as np
import torch
from torch import Tensor, nn

from harness.metrics import Array


class WordTable(nn.Module):
    """The whole embedding table as a buffer, `full`, and the rows in training as a parameter, `live`."""

    full: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("full", weight.detach())
        self.rows: Array = np.empty(0, np.int64)
        """The sorted indices of the rows in training."""
        self.live = nn.Parameter(self.full[:0].clone())

    def train_rows(self, rows: Array) -> None:
        """Choose the rows in training. Any values not yet merged into `full` are dropped."""
        self.rows = rows
        if len(rows) == len(self.full):
            self.live = nn.Parameter(self.full)  # The two share their memory.
        else:
            self.live = nn.Parameter(self.full[torch.from_numpy(rows)])

    def merge(self) -> Tensor:
        """Write the rows in training back into the whole table, and return that table."""
        if self.live.data_ptr() != self.full.data_ptr():
            self.full[torch.from_numpy(self.rows)] = self.live.detach()
        return self.full
