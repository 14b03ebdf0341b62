"""The speed limit, as a contender that does only the matrix products of our linear layers, at the real shapes."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch

from harness.bench.ours import Tick
from harness.bench.workload import MAX_LENGTH, SHAPES, Workload
from harness.trainers.bert import schedules
from harness.trainers.bert.model.linear import through_onednn
from harness.trainers.bert.tokens import Sequences
from harness.trainers.bert.training.device import tuned_process
from harness.trainers.bert.training.evaluation import length_sorted_batches

PRODUCTS = {"evaluation": (1, 0, 0), "smart": (3, 3, 2)}
"""By case, how often a pass multiplies for the outputs, the inputs' gradients and the weights' gradients.

The other cases do each once.
"""


def _passes(workload: Workload) -> Iterator[list[Sequences]]:
    """For each step, the sequences of each pass through the encoder."""
    data, trial = workload.data(), workload.trial()
    if workload.case == "evaluation":
        sequences = data["qqp"].sequences(np.arange(len(data["qqp"])), MAX_LENGTH, False)
        yield from [list(length_sorted_batches(sequences, workload.device))] * workload.steps
        return
    for (draws,) in schedules.steps(trial.epochs[0], trial.seed):
        batches = [data[task].sequences(rows, MAX_LENGTH, False) for task, rows in draws]
        if workload.case == "pcgrad":
            yield batches
        else:
            yield [Sequences.join(batches)]


def limit(workload: Workload, tick: Tick, onednn: bool = False) -> None:
    """Do each step's matrix products on random values. With `onednn`, fp32 products go through oneDNN."""
    width, layers, _ = SHAPES[workload.encoder]
    steps = [[(len(part.tokens), len(part)) for part in passes] for passes in _passes(workload)]
    forward, to_inputs, to_weights = PRODUCTS.get(workload.case, (1, 1, 1))
    dtype = torch.bfloat16 if workload.bf16 else torch.float32

    def matrix(*size: int) -> torch.Tensor:
        return torch.rand(size, device=workload.device, dtype=dtype)

    sizes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    weights = [[(matrix(*size), matrix(*size)) for size in sizes] for _ in range(layers)]
    most_tokens = max(tokens for passes in steps for tokens, _ in passes)
    # Buffers to read from and to write to, by width.
    widths = (width, 3 * width, 4 * width)
    sources = {size: matrix(most_tokens, size) for size in widths}
    targets = {size: matrix(most_tokens, size) for size in widths}

    def multiply(layer: int, rows: int) -> None:
        for weight, gradient in weights[layer]:
            outputs, inputs = weight.shape
            for _ in range(forward):
                torch.mm(sources[inputs][:rows], weight.T, out=targets[outputs][:rows])
            for _ in range(to_inputs):
                torch.mm(sources[outputs][:rows], weight, out=targets[inputs][:rows])
            for _ in range(to_weights):
                torch.mm(sources[outputs][:rows].T, sources[inputs][:rows], out=gradient)

    library = through_onednn() if onednn else nullcontext()
    with tuned_process(workload.threads), library:
        # Every shape's kernels are built within the first step, which is not timed.
        for rows in {size for passes in steps for sizes in passes for size in sizes}:
            multiply(0, rows)
        for passes in steps:
            for tokens, sequences in passes:
                for layer in range(layers - 1):
                    multiply(layer, tokens)
                # The last layer works only on each sequence's first token.
                multiply(layers - 1, sequences)
            tick(lambda: 0.0)  # There is no loss.
