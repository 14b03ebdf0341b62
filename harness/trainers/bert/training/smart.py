"""SMART (Jiang et al. 2020): loss + weight × l(f(x + d), f(x)).

d perturbs the tokens' embeddings or the pooled vectors. It starts as Gaussian noise and takes one step up the
gradient g of l:

- `library` (smart-pytorch): u = d + step × g, then d = u / (max|u| + 1e-6) for each vector. So d is of size 1,
  and each pass draws new dropout masks.
- `paper`: d + step × g / max|g| for each sequence, clipped to ±epsilon, under the clean pass's masks.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.trainers.bert.model.heads import class_logits
from harness.trainers.bert.model.packing import Pack
from harness.trainers.bert.recipe import Smart

LIBRARY_EPSILON = 1e-6


def divergence(kind: str, outputs: Tensor, reference: Tensor, reduction: str) -> Tensor:
    """Measure how far a head's outputs are from reference outputs.

    It computes in float64: under the paper's tiny perturbation, a KL is far below float32's rounding.

    Args:
        kind: The task's `divergence`: `mse`, `kl`, or else the symmetric KL.
        outputs: The outputs that have moved.
        reference: The outputs to compare with.
        reduction: `sum` or `mean` over the batch, for the symmetric KL. The other kinds always take the mean.
    """
    outputs, reference = outputs.double(), reference.double()
    if kind == "mse":
        return F.mse_loss(outputs, reference).float()
    log_q = class_logits(outputs).log_softmax(1)
    log_p = class_logits(reference).log_softmax(1)
    if kind == "kl":
        return (_kl(log_p, log_q) / len(outputs)).float()
    total = _kl(log_p.detach(), log_q) + _kl(log_q.detach(), log_p)
    if reduction == "sum":
        return total.float()
    return (total / len(outputs)).float()


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum()


def perturbation(distance: Callable[[Tensor], Tensor], noise: Tensor, pack: Pack, smart: Smart) -> Tensor:
    """Find SMART's perturbation d, by one step of gradient ascent from random noise.

    Args:
        distance: Runs the model with a perturbation added, and returns how far the outputs moved.
        noise: Standard normal noise, in the shape of the perturbation.
        pack: The sequences that are perturbed.
        smart: SMART's settings.
    """
    start = (noise * smart.noise).requires_grad_()
    (gradient,) = torch.autograd.grad(distance(start), start)
    if smart.variant == "library":
        step = torch.add(start.detach(), gradient, alpha=smart.step_size)
        return step / (step.abs().amax(1, keepdim=True) + LIBRARY_EPSILON)
    tiny = torch.finfo(gradient.dtype).tiny
    largest = gradient.abs().amax(1)
    if smart.perturb == "tokens":
        # Each token takes the maximum over its sequence. The extra entry is for filler tokens.
        by_sequence = gradient.new_zeros(len(pack.place_S) + 1)
        largest = by_sequence.scatter_reduce(0, pack.sequence_T, largest, "amax")[pack.sequence_T]
    step = torch.add(start.detach(), gradient / largest.clamp_min(tiny)[:, None], alpha=smart.step_size)
    return step.clamp(-smart.epsilon, smart.epsilon)


def perturbation_size(shift: Tensor, pack: Pack, smart: Smart) -> Tensor:
    """A perturbation's max-norm, averaged over the real tokens or the pooled vectors."""
    if smart.perturb == "pooled":
        return shift.abs().amax(1).mean()
    real = pack.sequence_T < len(pack.place_S)
    return (shift.abs().amax(1) * real).sum() / real.sum()


def teacher_momentum(step: int, total: int) -> float:
    """The share of the old weights that the Bregman term's moving-average teacher keeps at a step.

    `step` counts from the start of the stage, which has `total` steps.
    """
    return 0.99 if step < total / 10 else 0.999
