"""Linear layers that use the machine's fastest matrix product, in fp32 or bf16.

torch's fp32 product is MKL's, which uses AVX-512 only on Intel's CPUs. On AMD's it goes through oneDNN here.
oneDNN builds a kernel for each new shape, so rows are rounded up to a few sizes.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.hardware import probe_cpu


def bucket(rows: int) -> int:
    """Round up to a multiple of 8 or 16, or for many rows by at most 3%."""
    step = max(8 if rows <= 64 else 16, 2 ** (rows.bit_length() - 6))
    return -(-rows // step) * step


def with_filler(values: Tensor, rows: int) -> Tensor:
    """A matrix with rows of zeros added, up to this many."""
    return values if len(values) == rows else F.pad(values, (0, 0, 0, rows - len(values)))


@contextmanager
def through_onednn() -> Iterator[None]:
    """Send fp32 products to oneDNN. torch's only switch for that also allows it to round them to bf16."""
    switch: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        yield
    finally:
        switch.fp32_precision = before


@cache
def onednn_is_exact() -> bool:
    """Whether oneDNN leaves fp32 unrounded on this CPU, in each layout that a layer's three products have."""
    values = 1 + torch.arange(256 * 256.0).view(256, 256) / 2**23
    identity = torch.eye(256)
    with through_onednn():
        products = (
            F.linear(values, identity, identity.new_zeros(256)),
            values @ identity,
            identity.T @ values,
        )
    return all(torch.equal(product, values) for product in products)


@cache
def uses_onednn(width: int) -> bool:
    """Decided by the CPU's features and never by a timing, so that every run of a study has the same bits."""
    return probe_cpu().favours_onednn(width) and onednn_is_exact()


class _Product(torch.autograd.Function):
    """`F.linear` with `used` in place of the weight, which still gets the gradient."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, used: Tensor) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, used)
        with _library(used):
            return F.linear(inputs, used, None if bias is None else bias.to(used.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, used = ctx.saved_tensors
        to_inputs, to_weight, to_bias, _ = ctx.needs_input_grad
        gradient = gradient.contiguous()
        with _library(used):
            return (
                gradient @ used if to_inputs else None,
                gradient.T @ inputs if to_weight else None,
                gradient.sum(0) if to_bias else None,
                None,
            )


def _library(weight: Tensor) -> Any:
    return through_onednn() if weight.dtype == torch.float32 else nullcontext()


class Linear(nn.Linear):
    rounded: Tensor | None = None
    """The weight in bf16, inside `rounded_weights`."""
    widens = False
    """Whether a bf16 product comes back as fp32, for a model whose other operations expect that."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.rounded is None and not (inputs.is_cpu and uses_onednn(min(self.weight.shape))):
            return F.linear(inputs, self.weight, self.bias)
        used = self.weight.detach() if self.rounded is None else self.rounded
        rows = inputs.reshape(-1, self.in_features).to(used.dtype)
        size = bucket(len(rows)) if rows.is_cpu else len(rows)
        outputs = _Product.apply(with_filler(rows, size), self.weight, self.bias, used)
        if size > len(rows):
            outputs = outputs[: len(rows)]
        outputs = outputs.view(*inputs.shape[:-1], -1)
        return outputs.float() if self.widens and outputs.is_cpu else outputs


def adapted_weight(layer: Any) -> Tensor:
    """A linear layer's matrix, with LoRA's addition if it is one of peft's."""
    return layer.weight + layer.get_delta_weight("default") if hasattr(layer, "lora_A") else layer.weight


def adopt_linears(model: nn.Module) -> None:
    """Make another library's linear layers ours, in place."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
            module.widens = True  # type: ignore[assignment]


@contextmanager
def rounded_weights(model: nn.Module) -> Iterator[None]:
    """Multiply in bf16 inside this block. The weights are cast once, so they must not change within it."""
    layers = [module for module in model.modules() if isinstance(module, Linear)]
    for layer in layers:
        layer.rounded = layer.weight.detach().bfloat16()
    try:
        yield
    finally:
        for layer in layers:
            layer.rounded = None
