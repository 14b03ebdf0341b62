"""torch's optimizers, with layer-wise rates, a schedule, and state that is saved by parameter name."""

import math
import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from harness.trainers.bert.recipe import Optimizer
from harness.trainers.bert.schedules import Horizon

SCALAR_STATE = ("step", "mu_product")
"""The parts of an optimizer's state that are one number for a whole parameter. Only NAdam has the second."""
_DECAYS = {
    "none": lambda _: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def build_optimizer(model: nn.Module, settings: Optimizer, capturable: bool) -> torch.optim.Optimizer:
    """Build the optimizer that `settings` names. A `capturable` optimizer can step inside a CUDA graph.

    Parameters are grouped by weight decay and by `scale`, the multiple of the learning rate that a layer gets.
    """
    named = dict(model.named_parameters())
    depths = _depths(list(named))
    groups = defaultdict(list)
    for name, parameter in named.items():
        decay = settings.weight_decay if parameter.ndim > 1 else 0.0
        scale = settings.layer_decay ** depths[name]
        groups[scale, decay].append(parameter)
    device = next(model.parameters()).device
    # A CUDA graph reads the rate from a tensor; a number would be frozen into it.
    options: Any = [
        {
            "params": parameters,
            "scale": scale,
            "weight_decay": decay,
            "lr": torch.tensor(settings.lr, device=device) if capturable else settings.lr,
        }
        for (scale, decay), parameters in groups.items()
    ]
    if settings.name == "sgd":
        optimizer = torch.optim.SGD(options, momentum=settings.momentum, fused=True)
        optimizer.register_step_pre_hook(_start_momentum)
        return optimizer
    adam: dict[str, Any] = {"betas": settings.betas, "eps": settings.eps, "capturable": capturable}
    if settings.name == "adamw":
        return torch.optim.AdamW(options, fused=True, **adam)
    kind = torch.optim.RAdam if settings.name == "radam" else torch.optim.NAdam
    return kind(options, decoupled_weight_decay=True, foreach=capturable or None, **adam)


def _start_momentum(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Give a momentum of zero to each weight that is about to take its first SGD step.

    torch's fused SGD fails if only some of a group's weights have momentum yet, as when a new head joins.
    """
    for group in optimizer.param_groups:
        if not group["momentum"]:
            continue
        for parameter in group["params"]:
            if parameter.grad is not None and not optimizer.state[parameter]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _depths(names: list[str]) -> dict[str, int]:
    """How far below the heads each parameter lies, by name.

    The heads and the pooler have depth 0, and the top layer 1. The embeddings lie one below the lowest layer.
    """
    layers = {}
    for name in names:
        match = re.search(r"^encoder\..*?\.(\d+)\.", name)
        if match:
            layers[name] = int(match[1])
    count = max(layers.values(), default=-1) + 1
    depths = {}
    for name in names:
        if name in layers:
            depths[name] = count - layers[name]
        elif re.search(r"^words\.|^encoder\..*embeddings", name):
            depths[name] = count + 1
        else:
            depths[name] = 0
    return depths


def learning_rate(settings: Optimizer, horizon: Horizon | None, step: int) -> float:
    """The learning rate at a step of an epoch, counted from 0. With no `horizon`, the rate is constant."""
    if horizon is None:
        return settings.lr
    done = horizon.before + step
    warmup = round(settings.warmup * horizon.total)
    if done < warmup:
        return settings.lr * (done + 1) / warmup
    progress = (done - warmup) / (horizon.total - warmup)
    return settings.lr * _DECAYS[settings.decay](progress)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Set each parameter group's learning rate to `rate` times the group's `scale`."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate * group["scale"])
        else:
            group["lr"] = rate * group["scale"]


def named_state(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Tensor]:
    """An optimizer's state, as tensors with names such as `encoder.pooler.bias/exp_avg`."""
    return {
        f"{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
        if value is not None
    }


def load_named_state(optimizer: torch.optim.Optimizer, model: nn.Module, state: dict[str, Tensor]) -> None:
    """Load what `named_state` gave into an optimizer, with each tensor on the device that torch would choose.

    A fused or capturable optimizer keeps everything beside the weights. Any other reads its scalars in Python at
    each step, so keeps them on the CPU, where a read does not wait for the GPU. torch's `load_state_dict` is no
    guide here: it leaves `step` on the CPU, but moves `mu_product`.
    """
    scalars_on_cpu = not (optimizer.defaults.get("fused") or optimizer.defaults.get("capturable"))
    parameters = dict(model.named_parameters())
    for label, value in state.items():
        name, key = label.rsplit("/", 1)
        parameter = parameters[name]
        if scalars_on_cpu and key in SCALAR_STATE:
            optimizer.state[parameter][key] = value.cpu()
        else:
            optimizer.state[parameter][key] = value.to(parameter.device)
