"""Predict a split. Each distinct sequence is encoded once, in batches of similar length."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from harness.errors import TrialError
from harness.metrics import Array
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.heads import class_logits
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.model.packing import pack
from harness.trainers.bert.tokens import Sequences, Tokenised
from harness.trainers.bert.training.device import to_device

BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
CHUNK_ROWS = 100_000
"""Rows whose embeddings are held at once."""


class Predictions(NamedTuple):
    values: Array
    """A class index or a number for each example."""
    probabilities: Array | None


@torch.no_grad()
def predict(
    model: MultiTaskModel,
    task: str,
    split: Tokenised,
    max_length: int,
    bf16: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> Predictions:
    """`tick` is called between batches, and may raise to stop."""
    head, table = model.head(task), model.words.merge()
    parts = []
    for start in range(0, len(split), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, len(split)))
        sequences, place = split.sequences(rows, max_length, head.shape.apart).distinct()
        order = _longest_first(sequences)
        pooled = []
        with model.precision(bf16):
            for batch in length_sorted_batches(sequences, model.device.type):
                tick()
                packed = to_device(pack(batch, grouped=model.encoder.packs), model.device)
                pooled.append(model.encode(table, packed, Masks()))
        parts.append(head(torch.cat(pooled)[torch.from_numpy(np.argsort(order)[place])], Masks()).cpu())
    outputs = torch.cat(parts)
    if not outputs.isfinite().all():
        raise TrialError(f"it diverged: its outputs for {task} are not finite. Lower the learning rate")
    if not head.shape.classes:
        return Predictions(outputs.squeeze(1).double().numpy(), None)
    logits = class_logits(outputs)
    return Predictions(logits.argmax(1).double().numpy(), logits.softmax(1).numpy())


def _longest_first(sequences: Sequences) -> Array:
    return np.argsort(-sequences.lengths, kind="stable")


def length_sorted_batches(sequences: Sequences, device: str) -> Iterator[Sequences]:
    start, longest_first, budget = 0, _longest_first(sequences), BATCH_TOKENS[device]
    while start < len(longest_first):
        end = start + max(1, budget // int(sequences.lengths[longest_first[start]]))
        yield sequences.take(longest_first[start:end])
        start = end
