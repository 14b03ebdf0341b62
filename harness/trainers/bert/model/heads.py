"""Task heads: from pooled sequences to outputs, and from outputs to a loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.shapes import HeadShape

COSINE_SCALE = 5.0
"""The starting slope of a cosine classifier. The decision starts at a cosine of one half."""


class Head(nn.Module):
    """One task's output layer and loss. Two classes share one logit, and regression has one output."""

    def __init__(self, shape: HeadShape, width: int, seed: int) -> None:
        super().__init__()
        self.shape = shape
        if shape.encoding != "cosine":
            inputs = 2 * width if shape.encoding == "bi" else width
            outputs = shape.classes if shape.classes > 2 else 1
            generator = torch.Generator().manual_seed(seed)

            def uniform(*size: int) -> nn.Parameter:
                return nn.Parameter((2 * torch.rand(size, generator=generator) - 1) * inputs**-0.5)

            self.weight = uniform(outputs, inputs)
            self.bias = uniform(outputs)
        elif shape.classes:
            self.weight = nn.Parameter(torch.tensor([[COSINE_SCALE / shape.gain]]))
            self.bias = nn.Parameter(torch.tensor([-COSINE_SCALE / shape.gain / 2]))

    def forward(self, pooled: Tensor, masks: Masks) -> Tensor:
        """Return one row of outputs for each example.

        If a pair's texts are encoded apart, `pooled` holds all the first texts and then all the second.
        """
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
        """The mean loss over a batch's examples.

        Dividing by the batch's total class weight instead would undo the weights in small batches.
        """
        weights = None
        if class_weights is not None:
            weights = class_weights.index_select(0, labels.long())
        if self.shape.classes > 2 and weights is not None:
            return (weights * F.cross_entropy(outputs, labels.long(), reduction="none")).mean()
        if self.shape.classes > 2:
            return F.cross_entropy(outputs, labels.long())
        if self.shape.classes:
            return F.binary_cross_entropy_with_logits(outputs.squeeze(1), labels, weights)
        return F.mse_loss(outputs.squeeze(1), labels)


def class_logits(outputs: Tensor) -> Tensor:
    """Return one logit for each class, by giving the first of two classes a logit of 0.

    A softmax over a binary head's single logit would always give 1.
    """
    if outputs.shape[1] == 1:
        return F.pad(outputs, (1, 0))
    return outputs
