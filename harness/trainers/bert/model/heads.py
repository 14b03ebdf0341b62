"""Task heads: from pooled sequences to outputs, and from outputs to a loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.shapes import HeadShape

COSINE_SCALE = 5.0
"""The starting slope of a cosine classifier, which puts its decision at a cosine of one half."""


class Head(nn.Module):
    """Two classes share one logit, and regression has one output."""

    def __init__(self, shape: HeadShape, width: int, seed: int) -> None:
        super().__init__()
        self.shape = shape
        if shape.encoding != "cosine":
            inputs = width * (2 if shape.encoding == "bi" else 1)
            generator = torch.Generator().manual_seed(seed)

            def drawn(*size: int) -> nn.Parameter:
                return nn.Parameter((2 * torch.rand(size, generator=generator) - 1) * inputs**-0.5)

            outputs = shape.classes if shape.classes > 2 else 1
            self.weight, self.bias = drawn(outputs, inputs), drawn(outputs)
        elif shape.classes:
            self.weight = nn.Parameter(torch.tensor([[COSINE_SCALE / shape.gain]]))
            self.bias = nn.Parameter(torch.tensor([-COSINE_SCALE / shape.gain / 2]))

    def forward(self, pooled: Tensor, masks: Masks) -> Tensor:
        """For pairs read apart, `pooled` holds all the first texts and then all the second."""
        features = masks.drop(pooled, masks.head)
        if self.shape.encoding == "cosine":
            first, second = features.chunk(2)
            return self._from_cosine(F.cosine_similarity(first, second).unsqueeze(1))
        if self.shape.encoding == "bi":
            features = torch.cat(features.chunk(2), dim=1)
        return F.linear(features, self.weight, self.bias)

    def _from_cosine(self, cosine: Tensor) -> Tensor:
        if self.shape.label_range:
            low, high = self.shape.label_range
            return low + (high - low) * cosine.relu()
        return self.shape.gain * F.linear(cosine, self.weight, self.bias)

    def loss(self, outputs: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
        """A mean over the examples. Dividing by a batch's total weight instead would undo the weights in small ones."""
        weights = None if class_weights is None else class_weights.index_select(0, labels.long())
        if self.shape.classes > 2 and weights is not None:
            return (weights * F.cross_entropy(outputs, labels.long(), reduction="none")).mean()
        if self.shape.classes > 2:
            return F.cross_entropy(outputs, labels.long())
        if self.shape.classes:
            return F.binary_cross_entropy_with_logits(outputs.squeeze(1), labels, weights)
        return F.mse_loss(outputs.squeeze(1), labels)


def class_logits(outputs: Tensor) -> Tensor:
    """One logit for each class. A softmax over a single logit would always give 1."""
    return F.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs
