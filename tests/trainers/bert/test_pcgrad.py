import numpy as np
import pytest
import torch
from torchjd.aggregation import PCGrad

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.training import pcgrad
from harness.trainers.bert.training.batches import make_update
from tests.support import make_learner


def torchjd_update(gradients, orders, monkeypatch):
    """TorchJD's result when it meets the tasks in our order."""
    permutations = iter([torch.tensor([task, *order]) for task, order in enumerate(orders.tolist())])
    monkeypatch.setattr(torch, "randperm", lambda _: next(permutations))
    return PCGrad()(gradients)


@pytest.mark.parametrize("tasks", [2, 3, 5])
@pytest.mark.parametrize("seed", range(4))
def test_matches_torchjd(tasks, seed, monkeypatch):
    gradients = torch.randn(tasks, 6, generator=torch.Generator().manual_seed(seed))
    orders = pcgrad.random_orders(tasks, np.random.default_rng(seed))
    blocks = [gradients[:, :4].clone(), gradients[:, 4:].clone()]
    pcgrad.project(blocks, orders)
    torch.testing.assert_close(
        torch.cat([block[0] for block in blocks]), torchjd_update(gradients, orders, monkeypatch)
    )


def test_without_conflicts_it_is_the_plain_sum_even_with_a_zero_gradient():
    gradients = torch.tensor([[1.0, 2], [3, 0], [0, 0]])
    rate = pcgrad.project([gradients], pcgrad.random_orders(3, np.random.default_rng(0)))
    assert (gradients[0].tolist(), rate.item()) == ([4, 2], 0)


def test_a_step_projects_the_shared_weights_and_leaves_each_head_its_own_gradient(tmp_path, monkeypatch):
    learner, steps = make_learner(tmp_path, {"stages.joint.pcgrad": True})
    stepper, trial = learner.stepper, learner.trial

    def gradients(update):
        table = stepper.gradients(update, Masks())
        shared = torch.cat([item.grad.flatten() for item in (table, *stepper.shared)])
        heads = {
            name: item.grad for name, item in learner.model.heads.named_parameters() if item.grad is not None
        }
        stepper.clear()
        return shared, heads

    update = make_update(steps[0], (0,), learner.data, trial.tasks, learner.model, stepper.method, False)
    alone = [gradients(update._replace(passes=(passes,), orders=None)) for passes in update.passes]
    by_task = torch.stack([shared for shared, _ in alone])
    shared, heads = gradients(update)
    torch.testing.assert_close(shared, torchjd_update(by_task, update.orders, monkeypatch))
    assert not torch.allclose(shared, by_task.sum(0), atol=1e-4)
    torch.testing.assert_close(heads, {name: value for _, own in alone for name, value in own.items()})
    conflicts = (by_task @ by_task.T < 0).sum().item() / 6
    assert stepper.meter.drain()["pcgrad/conflict_rate"] == pytest.approx(conflicts)
    assert conflicts > 0
