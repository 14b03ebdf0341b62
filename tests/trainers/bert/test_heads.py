import pytest
import torch

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.heads import Head
from harness.trainers.bert.model.shapes import HeadShape
from tests.support import make_trial

# Three pairs, first texts and then second: alike, unrelated and opposed.
POOLED = torch.tensor([[1.0, 0], [1, 0], [1, 0], [2, 0], [0, 1], [-1, 0]])


def test_cosine_regression_is_five_times_the_rectified_cosine():
    head = Head(HeadShape(classes=0, encoding="cosine", label_range=(0, 5)), 2, seed=0)
    assert head(POOLED, Masks()).flatten().tolist() == pytest.approx([5, 0, 0])


def test_a_cosine_classifier_moves_its_threshold_at_a_fine_tuning_rate(tmp_path):
    head = Head(make_trial(tmp_path, {"tasks.qqp.encoding": "cosine"}).tasks["qqp"].head, 2, seed=0)
    # An encoder's vectors start out much alike: cosines of 1 and 0.6 here.
    pooled, labels = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0.6, 0.8]]), torch.tensor([1.0, 0])
    assert head(pooled, Masks()).flatten().tolist() == pytest.approx([2.5, 0.5])
    optimizer = torch.optim.Adam(head.parameters(), 1e-4)
    for _ in range(300):
        optimizer.zero_grad()
        head.loss(head(pooled, Masks()), labels).backward()
        optimizer.step()
    assert (head(pooled, Masks()).flatten() > 0).tolist() == [True, False]


def test_bi_encoding_concatenates_each_pair():
    head = Head(HeadShape(classes=3, encoding="bi"), 2, seed=0)
    expected = torch.tensor([1.0, 0, 0, 1]) @ head.weight.T + head.bias
    torch.testing.assert_close(head(POOLED, Masks())[1], expected)
