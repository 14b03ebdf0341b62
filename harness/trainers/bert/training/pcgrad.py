"""PCGrad (Yu et al. 2020).

Start with hᵢ = gᵢ. For each other task j, in random order, if hᵢ·gⱼ < 0 then hᵢ ← hᵢ − (hᵢ·gⱼ / |gⱼ|²) gⱼ.
The update is Σhᵢ, over the shared parameters. Every hᵢ is a combination of the gⱼ, so the Gram matrix alone
gives the result as one weight for each task, with no branch that a GPU would have to wait on.
"""

import numpy as np
import torch
from torch import Tensor


def random_orders(tasks: int, rng: np.random.Generator) -> Tensor:
    """Draw the order in which each task is projected against the others. Row i lists all tasks but i."""
    return torch.from_numpy(np.stack([rng.permutation(np.delete(np.arange(tasks), i)) for i in range(tasks)]))


def task_weights(gram: Tensor, orders: Tensor) -> Tensor:
    """The weight of each task's gradient in the update, from the gradients' Gram matrix."""
    # Row i of `mix` holds the coefficients of hᵢ.
    mix = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    squared_norms = gram.diagonal().clamp_min(torch.finfo(gram.dtype).tiny)
    for others in orders.T:
        overlap = (mix * gram[others]).sum(1)
        correction = -overlap.clamp_max(0) / squared_norms[others]
        mix = mix.scatter_add(1, others[:, None], correction[:, None])
    return mix.sum(0)


def project(blocks: list[Tensor], orders: Tensor) -> Tensor:
    """Combine the tasks' gradients by PCGrad, in place.

    Args:
        blocks: The gradients, in one or more [tasks, parameters] blocks. The update replaces row 0 of each.
        orders: What `random_orders` drew.

    Returns:
        The share of the pairs of tasks whose gradients conflict.
    """
    tasks = len(orders)
    dots = {(i, j): sum(block[i] @ block[j] for block in blocks) for i in range(tasks) for j in range(i + 1)}
    gram = torch.stack([dots[max(i, j), min(i, j)] for i in range(tasks) for j in range(tasks)])  # type: ignore[misc]
    weights = task_weights(gram.view(tasks, tasks), orders)
    for block in blocks:
        block[0].mul_(weights[0])
        for task in range(1, tasks):
            block[0].addcmul_(block[task], weights[task])
    return (gram < 0).sum() / (tasks * (tasks - 1))
