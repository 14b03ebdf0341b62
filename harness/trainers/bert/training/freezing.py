"""Train only part of an encoder: the upper layers, or LoRA's additions to the matrices."""

import copy
import warnings

import torch
from torch import Tensor, nn

from harness.trainers.bert.model.layers import QUERY_OR_VALUE, matrices, weights_below
from harness.trainers.bert.model.linear import adapted_weight
from harness.trainers.bert.model.minbert import MinBert, SeparateQkv
from harness.trainers.bert.model.multitask import MultiTaskModel
from harness.trainers.bert.recipe import Lora
from harness.trainers.bert.schedules import Method


def freeze(encoder: nn.Module, method: Method) -> list[nn.Parameter]:
    """Switch off the gradients of the weights that a method freezes, and return the weights that train."""
    named = {name: parameter for name, parameter in encoder.named_parameters() if parameter.numel()}
    if method.lora:
        frozen = {name for name in named if ".lora_" not in name}
    elif method.frozen:
        frozen = set(named)
    elif method.freeze_layers:
        frozen = weights_below(named, method.freeze_layers)
    else:
        frozen = set()
    for name, parameter in named.items():
        parameter.requires_grad_(name not in frozen)
    return [parameter for parameter in named.values() if parameter.requires_grad]


class LoraTwin:
    """A copy of a model with peft's LoRA layers, which shares every weight but the adapted matrices.

    The twin, `model`, is trained, and `merge` writes its matrices into the original, `plain`. So evaluation,
    checkpoints, later stages and exports all see an ordinary model.

    Args:
        plain: The original model.
        settings: LoRA's settings.
        lowest: The lowest layer to adapt, from 0.
        seed: Seeds the starting values of LoRA's additions.
    """

    def __init__(self, plain: MultiTaskModel, settings: Lora, lowest: int, seed: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        shared = (*plain.parameters(), *plain.buffers(), plain.words)
        self.plain = plain
        # `deepcopy` does not copy what is already in its memo.
        self.model = copy.deepcopy(plain, memo={id(item): item for item in shared})
        encoder = self.model.encoder
        if isinstance(encoder, MinBert):
            for layer in encoder.layers[lowest:]:
                layer.qkv = SeparateQkv(layer.qkv)
        self.names = [
            name
            for name in matrices(encoder, lowest)
            if settings.targets == "all" or QUERY_OR_VALUE.search(name)
        ]
        for module in map(encoder.get_submodule, self.names):
            module.weight = nn.Parameter(module.get_parameter("weight").detach().clone())
        config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=self.names)
        with torch.random.fork_rng([]), warnings.catch_warnings():
            # peft sees for itself that GPT-2's matrices are stored transposed.
            warnings.filterwarnings("ignore", "fan_in_fan_out")
            torch.default_generator.manual_seed(seed)
            inject_adapter_in_model(config, encoder)

    def state(self) -> dict[str, Tensor]:
        """The adapted matrices as they were before LoRA, and LoRA's additions, by parameter name."""
        adapted = tuple(f"{name}." for name in self.names)
        return {
            name: parameter
            for name, parameter in self.model.encoder.named_parameters()
            if name.startswith(adapted) and not name.endswith(".bias")
        }

    @torch.no_grad()
    def load(self, state: dict[str, Tensor]) -> None:
        for name, parameter in self.state().items():
            parameter.copy_(state[name])

    @torch.no_grad()
    def merge(self) -> None:
        """Write each adapted matrix, with LoRA's addition, into the plain model."""
        for name in self.names:
            parent, _, part = name.rpartition(".")
            if isinstance(self.model.encoder.get_submodule(parent), SeparateQkv):
                fused = self.plain.encoder.get_parameter(f"{parent}.weight")
                target = fused.chunk(3)[SeparateQkv.PARTS.index(part)]
            else:
                target = self.plain.encoder.get_parameter(f"{name}.weight")
            target.copy_(adapted_weight(self.model.encoder.get_submodule(name)))
