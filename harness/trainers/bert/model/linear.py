"""Linear layers that use the machine's fastest matrix product, in fp32 or bf16.

torch's fp32 product is MKL's, which uses AVX-512 only on Intel's CPUs. On AMD's it goes through oneDNN here.
oneDNN builds a kernel for each new shape, so rows are rounded up to a few sizes.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.hardware import probe_cpu


def bucket(rows: int) -> int:
    """Round a number of rows up to a multiple of 8 or 16, or a large number by at most 3%.

    Example:
        >>> bucket(3), bucket(65), bucket(5000)
        (8, 80, 5120)
    """
    smallest_step = 8 if rows <= 64 else 16
    step = max(smallest_step, 2 ** (rows.bit_length() - 6))
    return -(-rows // step) * step


def with_filler(values: Tensor, rows: int) -> Tensor:
    """Pad a matrix with rows of zeros, to a total of `rows` rows."""
    if len(values) == rows:
        return values
    return F.pad(values, (0, 0, 0, rows - len(values)))


@contextmanager
def through_onednn() -> Iterator[None]:
    """Send fp32 products to oneDNN inside this block.

    torch's only switch for that also allows oneDNN to round to bf16, so ask `onednn_is_exact` first.
    """
    switch: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = switch.fp32_precision
    switch.fp32_precision = "bf16"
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
    """Whether fp32 products with matrices of this width go through oneDNN on this CPU.

    The CPU's features decide, and never a timing, so that every run of a study has the same bits.
    """
    return probe_cpu().favours_onednn(width) and onednn_is_exact()


class _Product(torch.autograd.Function):
    """A linear layer's product that may multiply by a rounded copy of the weight. The real weight gets the gradient."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, used: Tensor) -> Tensor:
        # Only the weight's gradient needs the inputs.
        ctx.save_for_backward(inputs if weight.requires_grad else None, used)
        if bias is not None:
            bias = bias.to(used.dtype)
        with _library(used):
            return F.linear(inputs, used, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, used = ctx.saved_tensors
        inputs_need, weight_needs, bias_needs, _ = ctx.needs_input_grad
        gradient = gradient.contiguous()
        to_inputs = to_weight = to_bias = None
        with _library(used):
            if inputs_need:
                to_inputs = gradient @ used
            if weight_needs:
                to_weight = gradient.T @ inputs
            if bias_needs:
                to_bias = gradient.sum(0)
        return to_inputs, to_weight, to_bias, None


def _library(weight: Tensor) -> AbstractContextManager[None]:
    """The context in which to multiply by a weight: oneDNN for fp32, and torch's own choice for bf16."""
    if weight.dtype == torch.float32:
        return through_onednn()
    return nullcontext()


class Linear(nn.Linear):
    """A linear layer that multiplies in bf16 inside `rounded_weights`, and through oneDNN where faster."""

    rounded: Tensor | None = None
    """The weight in bf16 inside `rounded_weights`, and None outside."""
    widens = False
    """Whether a bf16 product comes back as fp32, for a model whose other operations expect that."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.rounded is not None:
            used = self.rounded
        elif inputs.is_cpu and uses_onednn(min(self.weight.shape)):
            used = self.weight.detach()
        else:
            return F.linear(inputs, self.weight, self.bias)
        rows = inputs.reshape(-1, self.in_features).to(used.dtype)
        size = bucket(len(rows)) if rows.is_cpu else len(rows)
        outputs = _Product.apply(with_filler(rows, size), self.weight, self.bias, used)
        if size > len(rows):
            outputs = outputs[: len(rows)]
        outputs = outputs.view(*inputs.shape[:-1], -1)
        if self.widens and outputs.is_cpu:
            return outputs.float()
        return outputs


def adapted_weight(layer: Any) -> Tensor:
    """A linear layer's matrix, including LoRA's addition if peft has adapted the layer."""
    if hasattr(layer, "lora_A"):
        return layer.weight + layer.get_delta_weight("default")
    return layer.weight


def adopt_linears(model: nn.Module) -> None:
    """Turn each `nn.Linear` of another library's model into our `Linear`, in place."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
            module.widens = True  # type: ignore[assignment]


@contextmanager
def rounded_weights(model: nn.Module) -> Iterator[None]:
    """Multiply in bf16 inside this block. The weights are cast once, so must not change within the block."""
    layers = [module for module in model.modules() if isinstance(module, Linear)]
    for layer in layers:
        layer.rounded = layer.weight.detach().bfloat16()
    try:
        yield
    finally:
        for layer in layers:
            layer.rounded = None
