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
"""The most examples whose pooled vectors are held at once."""


class Predictions(NamedTuple):
    values: Array
    """A class index or a number for each example."""
    probabilities: Array | None
    """Each example's probability of each class. None for regression."""


@torch.no_grad()
def predict(
    model: MultiTaskModel,
    task: str,
    split: Tokenised,
    max_length: int,
    bf16: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> Predictions:
    """Predict one task for every example of a split. Raises TrialError if an output is not finite.

    Args:
        model: The model, with LoRA merged.
        task: The name of the task whose head is applied.
        split: The examples.
        max_length: The number of tokens at which a sequence is cut.
        bf16: Whether the encoder multiplies in bf16.
        tick: Called before each batch. It may raise to stop the prediction.
    """
    head = model.head(task)
    table = model.words.merge()
    parts = []
    for start in range(0, len(split), CHUNK_ROWS):
        rows = np.arange(start, min(start + CHUNK_ROWS, len(split)))
        sequences, place = split.sequences(rows, max_length, head.shape.apart).distinct()
        pooled = []
        with model.precision(bf16):
            for batch in length_sorted_batches(sequences, model.device.type):
                tick()
                packed = to_device(pack(batch, grouped=model.encoder.packs), model.device)
                pooled.append(model.encode(table, packed, Masks()))
        # Undo the sorting by length, and repeat the vectors of duplicate sequences.
        original_order = torch.from_numpy(np.argsort(_longest_first(sequences))[place])
        parts.append(head(torch.cat(pooled)[original_order], Masks()).cpu())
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
    """Yield the sequences longest first, in batches that fit the device's `BATCH_TOKENS` when padded."""
    order = _longest_first(sequences)
    start = 0
    while start < len(order):
        longest = int(sequences.lengths[order[start]])
        end = start + max(1, BATCH_TOKENS[device] // longest)
        yield sequences.take(order[start:end])
        start = end
