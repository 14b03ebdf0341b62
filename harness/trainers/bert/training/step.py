"""One optimizer step. Nothing in it reads a value back from the device, so a CUDA graph can hold it whole."""

from collections.abc import Iterator, Mapping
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
    """Running means of losses, which stay on the device until they are read."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._totals: dict[str, tuple[Tensor, Tensor]] = {}

    def add(self, name: str, value: Tensor) -> None:
        total, count = self._cells(name)
        total.add_(value.detach())
        count.add_(1)

    def _cells(self, name: str) -> tuple[Tensor, Tensor]:
        # They are only ever changed in place, since CUDA graphs hold their addresses.
        if name not in self._totals:
            self._totals[name] = (torch.zeros((), device=self.device), torch.zeros((), device=self.device))
        return self._totals[name]

    def state(self) -> dict[str, tuple[float, float]]:
        return {name: (float(total), float(count)) for name, (total, count) in sorted(self._totals.items())}

    def load(self, state: dict[str, tuple[float, float]]) -> None:
        for name in {*state, *self._totals}:
            for cell, value in zip(self._cells(name), state.get(name, (0, 0)), strict=True):
                cell.fill_(value)

    def drain(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total / count for name, (total, count) in self.state().items() if count}
        self.load({})
        return means


class Stepper:
    def __init__(
        self,
        model: MultiTaskModel,
        optimizer: torch.optim.Optimizer,
        tasks: Mapping[str, TaskSetup],
        method: Method,
        teacher: MultiTaskModel | None,
        bf16: bool,
    ) -> None:
        self.model, self.optimizer, self.tasks, self.method = model, optimizer, tasks, method
        self.teacher, self.bf16 = teacher, bf16
        self.meter = Meter(model.device)
        self.shared = freeze(model.encoder, method)
        self.parameters = [*self.shared, *model.heads.parameters()]
        live = model.words.live
        live.grad = torch.zeros_like(live) if method.trains_words else None
        self._class_weights = {
            name: torch.tensor(task.class_weights, device=model.device) if task.class_weights else None
            for name, task in tasks.items()
        }
        self._by_task: Tensor | None = None

    def step(self, update: Update, masks: Masks) -> None:
        table = self.gradients(update, masks)
        if self.method.optimizer.clip:
            torch.nn.utils.clip_grad_norm_([table, *self.parameters], self.method.optimizer.clip)
        words = self.model.words.live.grad
        if words is not None and table.grad is not None:
            words.index_add_(0, update.words, table.grad)
        self.optimizer.step()
        if words is not None:
            words.index_fill_(0, update.words, 0)
        self.clear()

    def clear(self) -> None:
        """An idle head has no gradient at all, so the optimizer leaves it alone."""
        for parameter in self.parameters:
            parameter.grad = None

    def gradients(self, update: Update, masks: Masks) -> Tensor:
        """Fill each parameter's gradient. The words' is on the returned table of the rows that were used."""
        with self.model.precision(self.bf16):
            return self._gradients(update, masks)

    def _gradients(self, update: Update, masks: Masks) -> Tensor:
        table = self.model.words.live.detach().index_select(0, update.words)
        table.requires_grad_(self.method.trains_words)
        if update.orders is None or not self.shared:
            for passes in update.passes:
                self._backward(passes, update, table, masks)
            return table
        tables = []
        for task, passes in enumerate(update.passes):
            self._backward(passes, update, table, masks)
            reached = [parameter for parameter in self.shared if parameter.grad is not None]
            if self._by_task is None:
                self._by_task = table.new_empty(len(update.passes), sum(map(Tensor.numel, reached)))
            torch.cat([_taken(parameter) for parameter in reached], out=self._by_task[task])
            tables.append(_taken(table) if table.requires_grad else table.new_empty(0))
        assert self._by_task is not None
        by_task = torch.stack(tables)
        self.meter.add("pcgrad/conflict_rate", pcgrad.project([self._by_task, by_task], update.orders))
        table.grad = by_task[0].view_as(table) if table.requires_grad else None
        for parameter, values in zip(
            reached, self._by_task[0].split([p.numel() for p in reached]), strict=True
        ):
            parameter.grad = values.view_as(parameter)
        return table

    def _backward(self, passes: tuple[Pass, ...], update: Update, table: Tensor, masks: Masks) -> None:
        for item in passes:
            masks.forget()
            loss = self._loss(item, update, table, masks)
            # A cosine head has no weights, so over a frozen encoder there is nothing to train.
            if loss.requires_grad:
                (loss / len(passes) if len(passes) > 1 else loss).backward()

    def _loss(self, item: Pass, update: Update, table: Tensor, masks: Masks) -> Tensor:
        batches = [(task, len(labels)) for task, labels in zip(item.tasks, item.labels, strict=True)]
        pooled = self.model.encode(table, item.pack, masks)
        heads_masks = masks.position
        outputs = self.model.outputs(pooled, batches, masks)
        losses = [
            self.model.head(task).loss(output, labels, self._class_weights[task])
            for task, output, labels in zip(item.tasks, outputs, item.labels, strict=True)
        ]
        self._log("loss", item, losses)
        settings = self.method.smart
        if settings and item.noise is not None:

            def distances(shift: Tensor, reference: list[Tensor]) -> list[Tensor]:
                if settings.perturb == "pooled":
                    masks.rewind(heads_masks)
                    moved = self.model.outputs(pooled + shift, batches, masks)
                else:
                    masks.rewind()
                    moved = self.model(table, item.pack, batches, masks, shift)
                return self._divergences(item, moved, reference)

            fixed = [output.detach() for output in outputs]
            with _as_constants(self.parameters):
                shift = smart.perturbation(
                    lambda d: _sum(distances(d, fixed)), item.noise, item.pack, settings
                )
            self.meter.add("smart/perturbation", smart.perturbation_size(shift, item.pack, settings))
            penalties = distances(shift, outputs)
            self._log("smart/penalty", item, penalties)
            losses = [
                loss + settings.weight * penalty for loss, penalty in zip(losses, penalties, strict=True)
            ]
        if settings and self.teacher:
            with torch.no_grad():
                taught = self.teacher(self.teacher.words.live[update.words], item.pack, batches, Masks())
            terms = self._divergences(item, outputs, taught)
            self._log("smart/bregman", item, terms)
            losses = [loss + settings.bregman * term for loss, term in zip(losses, terms, strict=True)]
        weights = [self.tasks[task].loss_weight for task in item.tasks]
        return _sum(
            [loss if weight == 1 else weight * loss for loss, weight in zip(losses, weights, strict=True)]
        )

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
    """A pass inside this block keeps and computes nothing for these weights' gradients."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def _sum(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _taken(parameter: Tensor) -> Tensor:
    gradient, parameter.grad = parameter.grad, None
    assert gradient is not None
    return gradient.flatten()
