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
"""The relative error allowed between captured and eager gradients, by whether the step uses bf16."""


class CaptureFailed(Exception):
    """A step could not be captured. torch's generator and memory pool are then unusable in this process."""


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which would spoil a capture by destroying an old graph in the middle."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _first_cause(error: BaseException) -> str:
    """The first line of the earliest error in a chain.

    Ending a broken capture raises another error, which hides the one that broke the capture.
    """
    while error.__context__:
        error = error.__context__
    return str(error).strip().partition("\n")[0].rstrip(".")


def _leaves(update: Update) -> list[Tensor]:
    """All the tensors in an update, in a fixed order."""
    found: list[Tensor] = []
    map_tensors(found.append, update)
    return found


class GraphedStepper:
    """Takes a `Stepper`'s steps by replaying CUDA graphs."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.device = stepper.model.device
        self._checked = False
        self._stream = torch.cuda.Stream(self.device)
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Update] = set()
        """The shapes of the updates so far. A shape is an update with each tensor replaced by its size."""
        self._graphs: dict[Update, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        """For each captured shape, the graph and the input tensors that the graph reads."""

    def step(self, update: Update, masks: Masks, seed: int) -> None:
        """Take one optimizer step. `seed` seeds the GPU's generator, from which dropout draws."""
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
        """Do some work on the stream that captures use, since a warm-up must run there."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, shape: Update, update: Update, masks: Masks) -> None:
        """Record a step of this shape as a graph, without taking the step."""
        static = to_device(update, self.device)
        logged = self.stepper.meter.state()
        try:
            if not self._checked:
                self._check_gradients(static)
                self._checked = True
            graph = torch.cuda.CUDAGraph()
            with _no_garbage_collection(), torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                self.stepper.step(static, masks)
        except RuntimeError as error:
            raise CaptureFailed(_first_cause(error)) from error
        self._graphs[shape] = graph, _leaves(static)
        masks.forget()
        self.stepper.meter.load(logged)

    def _check_gradients(self, update: Update) -> None:
        """Raise RuntimeError if captured and eager gradients differ, with dropout off. No weight changes."""
        results: list[Tensor] = []

        def gradients() -> None:
            table = self.stepper.gradients(update, Masks(native=True))
            reached = [item.grad for item in (table, *self.stepper.parameters) if item.grad is not None]
            # The zero gives `cat` something to join even if nothing has a gradient.
            results.append(torch.cat([table.new_zeros(1), *(gradient.flatten() for gradient in reached)]))
            self.stepper.clear()

        self._on_side_stream(gradients)
        graph = torch.cuda.CUDAGraph()
        with _no_garbage_collection(), torch.cuda.graph(graph, stream=self._stream):
            gradients()
        graph.replay()
        eager, captured = results
        if not (captured - eager).norm() <= TOLERANCE[self.stepper.bf16] * eager.norm():  # NaN fails too.
            raise RuntimeError("the captured step's gradients differ from the eager step's")
