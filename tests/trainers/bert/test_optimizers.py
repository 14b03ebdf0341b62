"""A loaded optimizer keeps each part of its state on the device where torch creates it."""

from importlib import import_module
from typing import get_args

import pytest
import torch

from harness.trainers.bert.recipe import Optimizer
from harness.trainers.bert.training.optimizers import build_optimizer, load_named_state, named_state

NAMES = get_args(Optimizer.model_fields["name"].annotation)


@pytest.fixture
def no_kernels(monkeypatch):
    """Lets an optimizer step on the `meta` device, which stands in for a GPU. The step only creates the state."""
    for name in ("adam", "radam", "nadam", "sgd"):
        module = import_module(f"torch.optim.{name}")
        monkeypatch.setattr(module, name, lambda *_, **__: None)
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda _: None, raising=False)


def devices(state):
    return {name: value.device.type for name, value in state.items()}


@pytest.mark.parametrize("saved_on", ["cpu", "the same devices"])
@pytest.mark.parametrize("capturable", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_loaded_state_lies_where_torch_creates_it(no_kernels, name, capturable, saved_on):
    """A checkpoint's tensors come from the CPU, and a new stage's come straight from the last optimizer."""
    model, settings = torch.nn.Linear(2, 2, device="meta"), Optimizer(name=name, momentum=0.9)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    first = build_optimizer(model, settings, capturable)
    first.step()
    saved = created = named_state(first, model)
    if saved_on == "cpu":
        saved = {key: torch.zeros_like(value, device="cpu") for key, value in created.items()}

    second = build_optimizer(model, settings, capturable)
    load_named_state(second, model, saved)

    assert "meta" in devices(created).values()
    assert devices(named_state(second, model)) == devices(created)
