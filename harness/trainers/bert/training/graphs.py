"""Replay whole steps as CUDA graphs. At small batches a GPU's time goes to kernel launches, not arithmetic.

There is one graph for each shape of update. The first update of a shape runs eagerly, which warms up the
libraries and creates the optimizer's state; the second is captured; all later ones are replayed.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.training.batches import Update
from harness.trainers.bert.training.device import map_tensors, pinned, to_device
from harness.trainers.bert.training.step import Stepper

MAX_GRAPHS = 64
TOLERANCE = {False: 1e-3, True: 5e-2}
"""The relative error allowed between captured and eager gradients, without and with bf16."""


def _leaves(update: Update) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, update)
    return found


class GraphedStepper:
    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.device = stepper.model.device
        self.usable = True
        self._checked = False
        self._stream = torch.cuda.Stream(self.device)
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Update] = set()
        self._graphs: dict[Update, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def step(self, update: Update, masks: Masks, seed: int) -> None:
        shape = map_tensors(lambda tensor: tensor.shape, update)
        if (
            self.usable
            and shape in self._seen
            and shape not in self._graphs
            and len(self._graphs) < MAX_GRAPHS
        ):
            self._try_capture(shape, update, masks)
        self._seen.add(shape)
        torch.cuda.manual_seed(seed)
        if shape not in self._graphs:
            self._on_side_stream(lambda: self.stepper.step(to_device(update, self.device), masks))
            return
        graph, inputs = self._graphs[shape]
        for static, fresh in zip(inputs, _leaves(update), strict=True):
            static.copy_(pinned(fresh), non_blocking=True)
        graph.replay()

    def _on_side_stream(self, work: Callable[[], object]) -> None:
        """Warm-up must run on the stream that will be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _try_capture(self, shape: Update, update: Update, masks: Masks) -> None:
        static = to_device(update, self.device)
        logged = self.stepper.meter.state()
        try:
            if not self._checked:
                self._check(static)
                self._checked = True
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                self.stepper.step(static, masks)
            self._graphs[shape] = graph, _leaves(static)
        except RuntimeError as error:
            self.usable = False
            self._graphs.clear()
            warnings.warn(f"CUDA graphs are off, so training is slower: {error}", stacklevel=2)
        finally:
            masks.forget()
            self.stepper.clear()
            self.stepper.meter.load(logged)

    def _check(self, update: Update) -> None:
        """Compare captured gradients with eager ones, with dropout off. No weight changes."""
        found: list[Tensor] = []

        def gradients() -> None:
            table = self.stepper.gradients(update, Masks())
            reached = [item.grad for item in (table, *self.stepper.parameters) if item.grad is not None]
            found.append(torch.cat([table.new_zeros(1), *(gradient.flatten() for gradient in reached)]))
            self.stepper.clear()

        self._on_side_stream(gradients)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            gradients()
        graph.replay()
        eager, captured = found
        if not (captured - eager).norm() <= TOLERANCE[self.stepper.model.bf16] * eager.norm():
            raise RuntimeError("the captured step's gradients differ from the eager step's")
