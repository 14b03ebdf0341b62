"""One optimizer step. A step reads no value back from the device, so a CUDA graph can hold the whole step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.schedules import Method
from harness.trainers.bert.training import pcgrad, smart
from harness.trainers.bert.training.batches import Pass, Update
from harness.trainers.bert.training.freezing import freeze


class Meter:
    """Running means of losses, kept on the device until read."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._totals: dict[str, tuple[Tensor, Tensor]] = {}

    def add(self, name: str, value: Tensor) -> None:
        total, count = self._cells(name)
        total.add_(value.detach())
        count.add_(1)

    def _cells(self, name: str) -> tuple[Tensor, Tensor]:
        """The running total and count for a name."""
        # These tensors are only ever changed in place, since CUDA graphs hold their addresses.
        if name not in self._totals:
            self._totals[name] = (torch.zeros((), device=self.device), torch.zeros((), device=self.device))
        return self._totals[name]

    def state(self) -> dict[str, tuple[float, float]]:
        """The total and the count, by name. Reading these waits for a GPU."""
        return {name: (float(total), float(count)) for name, (total, count) in sorted(self._totals.items())}

    def load(self, state: dict[str, tuple[float, float]]) -> None:
        """Restore what `state` gave. A name that is not in `state` goes back to zero."""
        for name in {*state, *self._totals}:
            for cell, value in zip(self._cells(name), state.get(name, (0, 0)), strict=True):
                cell.fill_(value)

    def drain(self) -> dict[str, float]:
        """Return the means since the last call, and reset the meter."""
        means = {name: total / count for name, (total, count) in self.state().items() if count}
        self.load({})
        return means


class Stepper:
    """Computes the gradients of an update, under SMART and PCGrad if set, and steps the optimizer.

    Args:
        model: The model to train. The weights that `method` freezes have their gradients switched off.
        optimizer: The optimizer of the model's parameters.
        tasks: Each task's settings.
        method: The training method.
        teacher: The moving average of the model for SMART's Bregman term, or None without that term.
        bf16: Whether the encoder multiplies in bf16.
    """

    def __init__(
        self,
        model: MultiTaskModel,
        optimizer: torch.optim.Optimizer,
        tasks: Mapping[str, TaskSetup],
        method: Method,
        teacher: MultiTaskModel | None,
        bf16: bool,
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.tasks = tasks
        self.method = method
        self.teacher = teacher
        self.bf16 = bf16
        self.meter = Meter(model.device)
        self.shared = freeze(model.encoder, method)
        """The encoder's weights that train, which all tasks share."""
        self.parameters = [*self.shared, *model.heads.parameters()]
        """All the weights that train, except the word embeddings."""
        live = model.words.live
        live.grad = torch.zeros_like(live) if method.trains_words else None
        self._class_weights = {
            name: torch.tensor(task.class_weights, device=model.device)
            for name, task in tasks.items()
            if task.class_weights
        }
        self._by_task: Tensor | None = None
        """PCGrad's buffer, with one row for each task's gradient of the shared weights."""

    def step(self, update: Update, masks: Masks) -> None:
        table = self.gradients(update, masks)
        if self.method.optimizer.clip:
            torch.nn.utils.clip_grad_norm_([table, *self.parameters], self.method.optimizer.clip)
        # The word table's gradient is zero between steps, so only this step's rows are written and cleared.
        word_gradient = self.model.words.live.grad
        if word_gradient is not None and table.grad is not None:
            word_gradient.index_add_(0, update.words, table.grad)
        self.optimizer.step()
        if word_gradient is not None:
            word_gradient.index_fill_(0, update.words, 0)
        self.clear()

    def clear(self) -> None:
        """Set the gradients to None, not zero, so that the optimizer leaves an idle head alone."""
        for parameter in self.parameters:
            parameter.grad = None

    def gradients(self, update: Update, masks: Masks) -> Tensor:
        """Compute each parameter's gradient.

        Returns:
            The word embeddings that the update uses, as a small table. The words' gradient is on this table.
        """
        with self.model.precision(self.bf16):
            table = self.model.words.live.detach().index_select(0, update.words)
            table.requires_grad_(self.method.trains_words)
            if update.orders is not None and self.shared:
                self._pcgrad_backward(update, table, masks)
            else:
                for passes in update.passes:
                    self._backward(passes, update, table, masks)
        return table

    def _pcgrad_backward(self, update: Update, table: Tensor, masks: Masks) -> None:
        """Compute each task's gradient alone, and give the shared weights and words PCGrad's combination."""
        table_gradients = []
        for task, passes in enumerate(update.passes):
            self._backward(passes, update, table, masks)
            reached = [parameter for parameter in self.shared if parameter.grad is not None]
            if self._by_task is None:
                self._by_task = table.new_empty(len(update.passes), sum(map(Tensor.numel, reached)))
            torch.cat([_pop_gradient(parameter) for parameter in reached], out=self._by_task[task])
            table_gradients.append(_pop_gradient(table) if table.requires_grad else table.new_empty(0))
        assert self._by_task is not None and update.orders is not None
        table_by_task = torch.stack(table_gradients)
        conflict_rate = pcgrad.project([self._by_task, table_by_task], update.orders)
        self.meter.add("pcgrad/conflict_rate", conflict_rate)
        if table.requires_grad:
            table.grad = table_by_task[0].view_as(table)
        projected = self._by_task[0].split([parameter.numel() for parameter in reached])
        for parameter, values in zip(reached, projected, strict=True):
            parameter.grad = values.view_as(parameter)

    def _backward(self, passes: tuple[Pass, ...], update: Update, table: Tensor, masks: Masks) -> None:
        """Add the gradient of the passes' mean loss to the parameters' gradients."""
        for item in passes:
            masks.forget()
            loss = self._loss(item, update, table, masks)
            # A cosine head for regression has no weights, so over a frozen encoder there is nothing to train.
            if not loss.requires_grad:
                continue
            if len(passes) > 1:
                loss = loss / len(passes)
            loss.backward()

    def _loss(self, item: Pass, update: Update, table: Tensor, masks: Masks) -> Tensor:
        """The weighted sum of a pass's task losses, with SMART's terms. Each term is added to the meter."""
        pooled = self.model.encode(table, item.pack, masks)
        first_head_mask = masks.position
        outputs = self.model.outputs(pooled, item.batches, masks)
        losses = [
            self.model.head(task).loss(output, labels, self._class_weights.get(task))
            for task, output, labels in zip(item.tasks, outputs, item.labels, strict=True)
        ]
        self._log("loss", item, losses)
        settings = self.method.smart
        if settings:

            def perturbed_outputs(shift: Tensor) -> list[Tensor]:
                if settings.perturb == "pooled":
                    masks.rewind(first_head_mask)
                    return self.model.outputs(pooled + shift, item.batches, masks)
                masks.rewind()
                return self.model(table, item.pack, item.batches, masks, shift)

            penalties = self._smart_penalties(item, outputs, perturbed_outputs)
            losses = _plus_weighted(losses, settings.weight, penalties)
            if self.teacher:
                losses = _plus_weighted(losses, settings.bregman, self._bregman_terms(item, update, outputs))
        for index, task in enumerate(item.tasks):
            weight = self.tasks[task].loss_weight
            if weight != 1:
                losses[index] = weight * losses[index]
        return _sum(losses)

    def _smart_penalties(
        self, item: Pass, outputs: list[Tensor], perturbed_outputs: Callable[[Tensor], list[Tensor]]
    ) -> list[Tensor]:
        """How far each task's outputs move under SMART's perturbation."""
        settings = self.method.smart
        assert settings and item.noise is not None
        fixed = [output.detach() for output in outputs]

        def distance(shift: Tensor) -> Tensor:
            return _sum(self._divergences(item, perturbed_outputs(shift), fixed))

        with _as_constants(self.parameters):
            shift = smart.perturbation(distance, item.noise, item.pack, settings)
        self.meter.add("smart/perturbation", smart.perturbation_size(shift, item.pack, settings))
        penalties = self._divergences(item, perturbed_outputs(shift), outputs)
        self._log("smart/penalty", item, penalties)
        return penalties

    def _bregman_terms(self, item: Pass, update: Update, outputs: list[Tensor]) -> list[Tensor]:
        """How far each task's outputs are from the teacher's."""
        assert self.teacher
        with torch.no_grad():
            table = self.teacher.words.live[update.words]
            teacher_outputs = self.teacher(table, item.pack, item.batches, Masks())
        terms = self._divergences(item, outputs, teacher_outputs)
        self._log("smart/bregman", item, terms)
        return terms

    def _divergences(self, item: Pass, outputs: list[Tensor], reference: list[Tensor]) -> list[Tensor]:
        assert self.method.smart
        return [
            smart.divergence(self.tasks[task].divergence, output, target, self.method.smart.reduction)
            for task, output, target in zip(item.tasks, outputs, reference, strict=True)
        ]

    def _log(self, name: str, item: Pass, values: list[Tensor]) -> None:
        for task, value in zip(item.tasks, values, strict=True):
            self.meter.add(f"{name}/{task}", value)


@contextmanager
def _as_constants(parameters: list[torch.nn.Parameter]) -> Iterator[None]:
    """Switch off these parameters' gradients inside this block, so that a pass stores nothing for them."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def _sum(terms: list[Tensor]) -> Tensor:
    """Add tensors without the extra operation of starting from 0."""
    return sum(terms[1:], terms[0])


def _plus_weighted(losses: list[Tensor], weight: float, terms: list[Tensor]) -> list[Tensor]:
    return [loss + weight * term for loss, term in zip(losses, terms, strict=True)]


def _pop_gradient(parameter: Tensor) -> Tensor:
    """Take the gradient off a parameter, and return the gradient flattened."""
    gradient = parameter.grad
    assert gradient is not None
    parameter.grad = None
    return gradient.flatten()
