"""Replay whole steps as CUDA graphs. At small batches a GPU's time goes to kernel launches, not arithmetic.

There is one graph for each shape of update. The first update of a shape runs eagerly, which warms up the
libraries and creates the optimizer's state; the second is captured; all later ones are replayed.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.training.batches import Update
from harness.trainers.bert.training.device import map_tensors, pinned, to_device
from harness.trainers.bert.training.step import Stepper

MAX_GRAPHS = 128
TOLERANCE = {False: 1e-3, True: 5e-2}
"""The relative error allowed between captured and eager gradients, without and with bf16."""


class CaptureFailed(Exception):
    """A step could not be captured. torch's generator and memory pool are then unusable in this process."""


@contextmanager
def _no_collection() -> Iterator[None]:
    """A graph that the garbage collector destroyed in the middle of a capture would spoil it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _first_cause(error: BaseException) -> str:
    """Ending a broken capture raises an error of its own, which hides the one that broke it."""
    while error.__context__:
        error = error.__context__
    return str(error).strip().partition("\n")[0].rstrip(".")


def _leaves(update: Update) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, update)
    return found


class GraphedStepper:
    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.device = stepper.model.device
        self._checked = False
        self._stream = torch.cuda.Stream(self.device)
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Update] = set()
        self._graphs: dict[Update, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def step(self, update: Update, masks: Masks, seed: int) -> None:
        shape = map_tensors(lambda tensor: tensor.shape, update)
        if shape in self._seen and shape not in self._graphs:
            if len(self._graphs) < MAX_GRAPHS:
                self._capture(shape, update, masks)
            else:
                warnings.warn(
                    f"This stage's steps have over {MAX_GRAPHS} shapes. The rest run without CUDA graphs, which is "
                    "slower. A larger batch_size in place of optimizer.accumulate gives fewer.",
                    stacklevel=1,
                )
        self._seen.add(shape)
        torch.cuda.manual_seed(seed)
        if shape not in self._graphs:
            self._on_side_stream(lambda: self.stepper.step(to_device(update, self.device), masks))
            return
        graph, inputs = self._graphs[shape]
        for static, fresh in zip(inputs, _leaves(update), strict=True):
            static.copy_(pinned(fresh, self.device), non_blocking=True)
        graph.replay()

    def _on_side_stream(self, work: Callable[[], object]) -> None:
        """Warm-up must run on the stream that will be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, shape: Update, update: Update, masks: Masks) -> None:
        static = to_device(update, self.device)
        logged = self.stepper.meter.state()
        try:
            if not self._checked:
                self._check(static)
                self._checked = True
            graph = torch.cuda.CUDAGraph()
            with _no_collection(), torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                self.stepper.step(static, masks)
        except RuntimeError as error:
            raise CaptureFailed(_first_cause(error)) from error
        self._graphs[shape] = graph, _leaves(static)
        masks.forget()
        self.stepper.meter.load(logged)

    def _check(self, update: Update) -> None:
        """Compare captured gradients with eager ones, with dropout off. No weight changes."""
        found: list[Tensor] = []

        def gradients() -> None:
            table = self.stepper.gradients(update, Masks(native=True))
            reached = [item.grad for item in (table, *self.stepper.parameters) if item.grad is not None]
            found.append(torch.cat([table.new_zeros(1), *(gradient.flatten() for gradient in reached)]))
            self.stepper.clear()

        self._on_side_stream(gradients)
        graph = torch.cuda.CUDAGraph()
        with _no_collection(), torch.cuda.graph(graph, stream=self._stream):
            gradients()
        graph.replay()
        eager, captured = found
        if not (captured - eager).norm() <= TOLERANCE[self.stepper.bf16] * eager.norm():
            raise RuntimeError("the captured step's gradients differ from the eager step's")
