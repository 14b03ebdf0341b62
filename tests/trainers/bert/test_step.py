"""Each method does what it says, to the task that it is set on."""

import copy

import numpy as np
import pytest
import torch

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.recipe import Optimizer
from harness.trainers.bert.schedules import Horizon
from harness.trainers.bert.training.batches import make_update
from harness.trainers.bert.training.device import map_tensors
from harness.trainers.bert.training.optimizers import learning_rate
from tests.support import make_learner

NO_DROPOUT = {"dropout": 0}
SGD = NO_DROPOUT | {"optimizer": {"name": "sgd", "lr": 1e-2}}


def weights(learner):
    return copy.deepcopy(learner.model.weights(learner.trial.tasks))


def moves(tmp_path, changes, steps=1, **options):
    learner, plan = make_learner(tmp_path, changes, **options)
    before = weights(learner)
    for index in range(steps):
        learner.step(index, plan[index])
    return {name: value - before[name] for name, value in weights(learner).items()}


def moved(changes):
    return {name for name, change in changes.items() if change.any()}


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("adamw", torch.optim.AdamW, {"eps": 1e-6, "weight_decay": 0}),
        ("radam", torch.optim.RAdam, {"eps": 1e-6}),
        ("nadam", torch.optim.NAdam, {"eps": 1e-6}),
        ("sgd", torch.optim.SGD, {}),
    ],
)
def test_training_equals_a_plain_loop_over_the_whole_word_table(tmp_path, name, kind, settings):
    """Across a stage boundary too, where new rows join the table and the optimizer's state carries over."""
    from harness.trainers.bert.model.packing import pack
    from harness.trainers.bert.schedules import steps

    learner, _ = make_learner(tmp_path, NO_DROPOUT | {"optimizer.name": name}, epoch=1)
    plain = copy.deepcopy(learner.model)
    table = plain.words.full.clone().requires_grad_()
    optimizer = kind([table, *plain.encoder.parameters(), *plain.heads.parameters()], lr=1e-3, **settings)
    sizes = []
    for number in (1, 2):
        learner.begin(number)
        sizes.append(len(learner.model.words.rows))
        for index, step in enumerate(steps(learner.epoch, 0)):
            learner.step(index, step)
            optimizer.zero_grad()
            for task, rows in step[0]:
                packed = pack(learner.data[task].sequences(rows, 32, apart=False))
                labels = torch.tensor(learner.data[task].labels[rows], dtype=torch.float32)
                plain.head(task).loss(
                    plain(table, packed, [(task, len(rows))], Masks())[0], labels
                ).backward()
            optimizer.step()
    assert sizes[0] < sizes[1] < len(table)
    torch.testing.assert_close(
        weights(learner), plain.weights(plain.shapes) | {"words": table}, atol=2e-5, rtol=0
    )


def test_an_idle_head_is_left_alone_even_by_weight_decay(tmp_path):
    changed = moved(moves(tmp_path, {"optimizer.weight_decay": 0.1}, epoch=1))
    assert {name for name in changed if "heads" in name} == {"heads.of sst.weight", "heads.of sst.bias"}


def test_weight_decay_reaches_unused_words_and_spares_biases(tmp_path):
    plain, decayed = moves(tmp_path, {}), moves(tmp_path, {"optimizer.weight_decay": 0.5})
    assert not plain["words"][0].any()
    assert decayed["words"][0].all()
    assert torch.equal(plain["heads.of sts.bias"], decayed["heads.of sts.bias"])


def test_a_frozen_encoder_trains_only_the_stages_head(tmp_path):
    changes = {"stages.joint": {"tasks": ["qqp"], "freeze_encoder": True, "smart": {"weight": 20}}}
    assert moved(moves(tmp_path, changes)) == {"heads.of qqp.weight", "heads.of qqp.bias"}


def test_clipping_bounds_the_whole_update(tmp_path):
    def norm(changes):
        return (
            torch.cat([change.flatten() for change in moves(tmp_path, SGD | changes).values()]).norm().item()
        )

    assert norm({"optimizer.clip": 0.01}) == pytest.approx(0.01, rel=1e-2)
    assert norm({}) > 0.1


@pytest.mark.parametrize("pcgrad", [False, True])
def test_accumulating_two_batches_equals_one_of_twice_the_size(tmp_path, pcgrad):
    changes = SGD | {"pcgrad": pcgrad}
    torch.testing.assert_close(
        moves(tmp_path, changes | {"batch_size": 4, "optimizer.accumulate": 2}), moves(tmp_path, changes)
    )


def test_layer_decay_scales_each_depth(tmp_path):
    plain, decayed = moves(tmp_path, SGD), moves(tmp_path, SGD | {"optimizer.layer_decay": 0.5})
    expected = {"heads.of sts.bias": 1, "encoder.pooler.bias": 1, "encoder.layers.1.down.bias": 0.5}
    expected |= {"encoder.layers.0.down.bias": 0.25, "encoder.embeddings.norm.bias": 0.125, "words": 0.125}
    assert {name: (decayed[name].norm() / plain[name].norm()).item() for name in expected} == pytest.approx(
        expected, rel=1e-3
    )


def test_a_loss_weight_scales_its_own_task(tmp_path):
    plain, weighted = moves(tmp_path, SGD), moves(tmp_path, SGD | {"tasks.qqp.loss_weight": 3})
    torch.testing.assert_close(weighted["heads.of qqp.bias"], 3 * plain["heads.of qqp.bias"])
    torch.testing.assert_close(weighted["heads.of sst.bias"], plain["heads.of sst.bias"])


def test_the_rate_warms_up_and_decays_over_its_own_stage(tmp_path):
    settings = Optimizer(lr=1, warmup=0.2, decay="linear")
    rates = [
        learning_rate(settings, Horizon(before=before, total=10), step)
        for before in (0, 5)
        for step in range(5)
    ]
    assert rates == [0.5, 1, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125]
    assert learning_rate(Optimizer(lr=1, decay="cosine"), Horizon(before=0, total=3), 1) == pytest.approx(
        0.75
    )
    plain, warmed = moves(tmp_path, SGD), moves(tmp_path, SGD | {"stages.joint.optimizer.warmup": 0.5})
    torch.testing.assert_close(3 * warmed["heads.of sts.bias"], plain["heads.of sts.bias"])


def test_encoder_and_head_dropout_are_apart(tmp_path):
    def zeros_in_head_gradient(dropout):
        changes = SGD | {"dropout": dropout, "batch_size": 1}
        return moves(tmp_path, changes)["heads.of sts.weight"]

    none, head = zeros_in_head_gradient(0), zeros_in_head_gradient({"encoder": 0, "head": 0.5})
    encoder = zeros_in_head_gradient({"encoder": 0.5, "head": 0})
    assert none.all()
    assert not head.all()
    assert encoder.all()
    assert not torch.allclose(encoder, none)


def test_the_optimizers_state_is_dropped_only_when_the_optimizer_changes(tmp_path):
    def steps_remembered(changes):
        learner, plan = make_learner(tmp_path, changes, epoch=1)
        learner.step(0, plan[0])
        learner.begin(2)
        return learner.state().get("optimizer/encoder.pooler.bias/step")

    assert steps_remembered({"stages.joint.optimizer.lr": 1e-4}) == 1
    assert steps_remembered({"stages.joint.optimizer.name": "radam"}) is None


@pytest.mark.parametrize(
    "method",
    [
        {},
        {"pcgrad": True},
        {"pooling": "mean", "tasks.sts.encoding": "bi"},
        {"smart.weight": 1, "pcgrad": True},
    ],
)
def test_the_static_shape_step_equals_the_packed_one(tmp_path, method):
    eager, static = (moves(tmp_path, SGD | method, steps=2, static=static) for static in (False, True))
    torch.testing.assert_close(static, eager, atol=2e-5, rtol=1e-3)


def test_static_updates_fall_into_few_shapes(tmp_path):
    learner, plan = make_learner(tmp_path, {"max_length": 128, "stages.joint.steps": 10_000, "batch_size": 4})
    arguments = (learner.data, learner.trial.tasks, learner.model, learner.stepper.method)
    shapes = [
        {
            map_tensors(lambda tensor: tensor.shape, make_update(step, (0,), *arguments, static))
            for step in plan
        }
        for static in (False, True)
    ]
    assert len(shapes[1]) <= 3 < len(shapes[0])


def test_bf16_tracks_fp32_and_keeps_fp32_weights_under_pcgrad_and_smart(tmp_path):
    changes = SGD | {"pcgrad": True, "smart.weight": 1}
    exact, rounded = moves(tmp_path, changes), moves(tmp_path, changes | {"precision": "bf16"})
    flat = [torch.cat([change.flatten() for change in item.values()]) for item in (exact, rounded)]
    assert flat[1].dtype == torch.float32
    assert not torch.equal(*flat)
    assert np.corrcoef(*flat)[0, 1] > 0.99
