import pytest
import torch
import torch.nn.functional as F
from smart_pytorch import SMARTLoss, kl_loss, sym_kl_loss

from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.heads import class_logits
from harness.trainers.bert.training.batches import make_update
from tests.support import TINY, make_learner

PAPER = {"smart.weight": 1, "smart.variant": "paper"}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """A profile with a real encoder, whose outputs move when its embeddings do."""
    path = tmp_path_factory.mktemp("profile") / "pretrained.yaml"
    rows = ", ".join(f"{name}: {{train: 16, dev: 8, test: 4}}" for name in ("sst", "qqp", "sts"))
    path.write_text(f"encoder: {TINY}\nsynthetic: true\nrows: {{{rows}}}\n")
    return str(path)


@pytest.mark.parametrize(
    ("task", "divergence", "oracle"),
    [
        ("sst", "kl", kl_loss),
        ("sst", "symmetric_kl", sym_kl_loss),
        ("qqp", "kl", lambda a, b: kl_loss(class_logits(a), class_logits(b))),
        ("qqp", "mse", F.mse_loss),
        ("sts", "mse", F.mse_loss),
    ],
)
def test_the_library_variant_matches_smart_pytorch(
    tmp_path, monkeypatch, pretrained, task, divergence, oracle
):
    # With this much noise and step, the ascent step weighs as much in the result as the noise does.
    smart = {"weight": 0.5, "reduction": "sum", "noise": 1e-2, "step_size": 1000}
    changes = {"smart": smart, f"tasks.{task}.divergence": divergence, "stages.joint.tasks": [task]}
    learner, steps = make_learner(tmp_path, changes, profile=pretrained)
    stepper, model = learner.stepper, learner.model
    update = make_update(steps[0], (0,), learner.data, learner.trial.tasks, model, stepper.method, False)
    table = stepper.gradients(update, Masks()).detach()
    ours = [parameter.grad for parameter in stepper.parameters]
    stepper.clear()

    item = update.passes[0][0]
    monkeypatch.setattr(torch, "randn_like", lambda *_, **__: item.noise.clone().requires_grad_())

    def outputs(shift):
        return model(table, item.pack, [(task, 8)], Masks(), shift)[0]

    origin = torch.zeros_like(item.noise)
    clean = outputs(origin)
    penalty = SMARTLoss(outputs, oracle, noise_var=1e-2, step_size=1000)(origin, clean)
    (model.head(task).loss(clean, item.labels[0]) + 0.5 * penalty).backward()
    assert stepper.meter.drain()[f"smart/penalty/{task}"] == pytest.approx(penalty.item(), rel=2e-3)
    torch.testing.assert_close(
        ours, [parameter.grad for parameter in stepper.parameters], atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("task", "changes", "oracle"),
    [
        ("sst", {"divergence": "symmetric_kl"}, sym_kl_loss),
        ("qqp", {"divergence": "mse"}, F.mse_loss),
        ("sts", {"encoding": "cosine"}, F.mse_loss),
    ],
)
def test_pooled_is_smart_pytorch_with_the_head_as_its_function(
    tmp_path, monkeypatch, pretrained, task, changes, oracle
):
    smart = {"weight": 0.5, "reduction": "sum", "noise": 1e-2, "step_size": 10, "perturb": "pooled"}
    changes = {"smart": smart, f"tasks.{task}": changes, "stages.joint.tasks": [task]}
    learner, steps = make_learner(tmp_path, changes, profile=pretrained)
    stepper, model, head = learner.stepper, learner.model, learner.model.head(task)
    update = make_update(steps[0], (0,), learner.data, learner.trial.tasks, model, stepper.method, False)
    table = stepper.gradients(update, Masks()).detach()
    ours = [parameter.grad for parameter in stepper.parameters]
    stepper.clear()

    item = update.passes[0][0]
    monkeypatch.setattr(torch, "randn_like", lambda *_, **__: item.noise.clone().requires_grad_())
    pooled = model.encode(table, item.pack, Masks())
    clean = head(pooled, Masks())
    penalty = SMARTLoss(lambda moved: head(moved, Masks()), oracle, noise_var=1e-2, step_size=10)(
        pooled, clean
    )
    (head.loss(clean, item.labels[0]) + 0.5 * penalty).backward()
    assert stepper.meter.drain()[f"smart/penalty/{task}"] == pytest.approx(penalty.item(), rel=2e-3)
    torch.testing.assert_close(
        ours, [parameter.grad for parameter in stepper.parameters], atol=1e-4, rtol=1e-3
    )


def logged(tmp_path, changes, steps=1, **options):
    learner, plan = make_learner(tmp_path, changes, **options)
    for index in range(steps):
        learner.step(index, plan[index])
    return learner, learner.stepper.meter.drain()


@pytest.mark.parametrize("variant", ["library", "paper"])
@pytest.mark.parametrize("encoding", ["cross", "bi", "cosine"])
@pytest.mark.parametrize("pcgrad", [False, True])
def test_every_tasks_penalty_is_above_zero(tmp_path, pretrained, variant, encoding, pcgrad):
    changes = {"smart": {"weight": 1, "variant": variant}, "pcgrad": pcgrad}
    changes |= {"tasks.qqp.encoding": encoding, "tasks.sts.encoding": encoding}
    _, values = logged(tmp_path, changes, profile=pretrained)
    assert all(values[f"smart/penalty/{task}"] > 0 for task in ("sst", "qqp", "sts"))
    assert values["smart/perturbation"] == pytest.approx({"library": 1, "paper": 1e-5}[variant], rel=0.05)


@pytest.mark.parametrize("perturb", ["tokens", "pooled"])
def test_the_papers_variant_reuses_the_clean_passes_dropout(tmp_path, pretrained, perturb):
    _, same = logged(tmp_path, PAPER | {"smart.perturb": perturb}, profile=pretrained)
    assert 0 < same["smart/penalty/sts"] < 1e-6


def test_the_divergence_is_each_tasks_own(tmp_path, pretrained):
    _, before = logged(tmp_path, {"smart.weight": 1, "dropout": 0}, profile=pretrained)
    _, after = logged(
        tmp_path, {"smart.weight": 1, "dropout": 0, "tasks.qqp.divergence": "mse"}, profile=pretrained
    )
    moved = {
        task
        for task in ("sst", "qqp", "sts")
        if before[f"smart/penalty/{task}"] != after[f"smart/penalty/{task}"]
    }
    assert moved == {"qqp"}


def test_summing_the_symmetric_kl_multiplies_it_by_the_batch_size(tmp_path, pretrained):
    changes = {"smart": {"weight": 1, "step_size": 1e-12}, "tasks.sst.divergence": "symmetric_kl"}
    mean, total = (
        logged(tmp_path, changes | {"smart.reduction": name}, profile=pretrained)[1]
        for name in ("mean", "sum")
    )
    assert total["smart/penalty/sst"] == pytest.approx(8 * mean["smart/penalty/sst"], rel=1e-3)


def test_the_bregman_teacher_trails_the_model_and_pulls_on_it(tmp_path):
    start = make_learner(tmp_path, PAPER)[0].model.head("sts").weight
    learner, _ = logged(tmp_path, PAPER)
    expected = 0.99 * start + 0.01 * learner.model.head("sts").weight
    torch.testing.assert_close(learner.stepper.teacher.head("sts").weight, expected, atol=1e-7, rtol=0)
    pulled, values = logged(tmp_path, PAPER | {"smart.bregman": 100}, steps=3)
    free, _ = logged(tmp_path, PAPER | {"smart.bregman": 0}, steps=3)
    assert values["smart/bregman/sts"] > 0
    assert free.stepper.teacher is None
    assert (pulled.model.head("sts").bias - free.model.head("sts").bias).abs() > 1e-5
