import pytest
import torch

from harness.model.dropout import Masks
from harness.model.heads import Head
from harness.model.shapes import HeadShape

# Three pairs, first texts and then second: alike, unrelated and opposed.
POOLED = torch.tensor([[1.0, 0], [1, 0], [1, 0], [2, 0], [0, 1], [-1, 0]])


def test_cosine_regression_is_five_times_the_rectified_cosine():
    head = Head(HeadShape(classes=0, encoding="cosine", label_range=(0, 5)), 2, seed=0)
    assert head(POOLED, Masks()).flatten().tolist() == pytest.approx([5, 0, 0])


def test_cosine_classification_learns_a_scale_and_a_bias():
    head = Head(HeadShape(classes=2, encoding="cosine"), 2, seed=0)
    logits = head(POOLED, Masks())
    head.loss(logits, torch.tensor([1.0, 0, 0])).backward()
    assert (logits.flatten() > 0).tolist() == [True, False, False]
    assert [parameter.grad.abs().item() > 0 for parameter in head.parameters()] == [True, True]


def test_bi_encoding_concatenates_each_pair():
    head = Head(HeadShape(classes=3, encoding="bi"), 2, seed=0)
    expected = torch.tensor([1.0, 0, 0, 1]) @ head.weight.T + head.bias
    torch.testing.assert_close(head(POOLED, Masks())[1], expected)
