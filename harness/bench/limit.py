"""The limit as a contender: only the matrix products of our linear layers, at the shapes that each step gives them."""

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
"""How often a step multiplies for outputs, inputs' gradients and weights' gradients, where it is not once each."""


def _passes(workload: Workload) -> Iterator[list[Sequences]]:
    """What goes through the encoder together, for each step."""
    data, trial = workload.data(), workload.trial()
    if workload.case == "evaluation":
        sequences = data["qqp"].sequences(np.arange(len(data["qqp"])), MAX_LENGTH, False)
        yield from [list(length_sorted_batches(sequences, workload.device))] * workload.steps
        return
    for (draws,) in schedules.steps(trial.epochs[0], trial.seed):
        batches = [data[task].sequences(rows, MAX_LENGTH, False) for task, rows in draws]
        yield batches if workload.case == "pcgrad" else [Sequences.join(batches)]


def limit(workload: Workload, tick: Tick, onednn: bool = False) -> None:
    width, layers, _ = SHAPES[workload.encoder]
    steps = [[(len(part.tokens), len(part)) for part in passes] for passes in _passes(workload)]
    forward, to_inputs, to_weights = PRODUCTS.get(workload.case, (1, 1, 1))

    def matrix(*size: int) -> torch.Tensor:
        return torch.rand(
            size, device=workload.device, dtype=torch.bfloat16 if workload.bf16 else torch.float32
        )

    sizes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    weights = [[(matrix(*size), matrix(*size)) for size in sizes] for _ in range(layers)]
    most = max(tokens for passes in steps for tokens, _ in passes)
    given, made = ({size: matrix(most, size) for size in (width, 3 * width, 4 * width)} for _ in range(2))

    def multiply(layer: int, rows: int) -> None:
        for weight, gradient in weights[layer]:
            outputs, inputs = weight.shape
            for _ in range(forward):
                torch.mm(given[inputs][:rows], weight.T, out=made[outputs][:rows])
            for _ in range(to_inputs):
                torch.mm(given[outputs][:rows], weight, out=made[inputs][:rows])
            for _ in range(to_weights):
                torch.mm(given[outputs][:rows].T, given[inputs][:rows], out=gradient)

    with tuned_process(workload.threads), through_onednn() if onednn else nullcontext():
        # Every shape's kernels are built within the first step, which is not timed.
        for rows in {size for passes in steps for sizes in passes for size in sizes}:
            multiply(0, rows)
        for passes in steps:
            for tokens, sequences in passes:
                for layer in range(layers):
                    multiply(layer, tokens if layer < layers - 1 else sequences)
            tick(float)
