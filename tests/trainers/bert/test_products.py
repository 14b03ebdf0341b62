"""The CPU's faster paths compute what the plain ones do."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.hardware import Cpu
from harness.trainers.bert.model import attention, linear
from harness.trainers.bert.model.dropout import Masks
from harness.trainers.bert.model.minbert import load_minbert
from harness.trainers.bert.model.packing import pack
from harness.trainers.bert.model.source import bert_config
from harness.trainers.bert.tokens import Sequences
from harness.trainers.bert.training.evaluation import predict
from tests.support import make_learner, make_trial

SMART = {"pcgrad": True, "smart.weight": 1}
TEACHER = {"stages.joint.smart": {"weight": 1, "variant": "paper"}}
ZEN = Cpu(vendor="AuthenticAMD", features=frozenset({"avx512f"}))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append(
            (operation.overloadpacket.__name__, args, torch.backends.mkldnn.matmul.fp32_precision)
        )
        return operation(*args, **(kwargs or {}))


@pytest.fixture
def on_zen(monkeypatch):
    monkeypatch.setattr(linear, "probe_cpu", lambda: ZEN)
    for name in ("uses_onednn", "onednn_is_exact"):
        monkeypatch.setattr(linear, name, getattr(linear, name).__wrapped__)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("lengths", [[5, 9, 30, 3, 31, 12, 9], [4, 150, 7, 160, 20], [1]])
def test_tiles_and_filler_leave_outputs_gradients_and_dropout_masks_as_they_were(
    monkeypatch, lengths, pooling
):
    """The reference has no filler token, and attends through autograd."""
    monkeypatch.setattr(attention, "TILE_COST", 3000)
    encoder, _ = load_minbert(bert_config(16, 3, 2, 10), None, pooling, True, 0)
    for layer in encoder.layers:
        layer.qkv.weight.data *= 20
    total = sum(lengths)
    filled = pack(Sequences(np.zeros(total, int), np.zeros(total, int), np.array(lengths)))
    by_token = {name: value[:total] for name, value in filled._asdict().items() if name.endswith("_T")}
    assert len(filled.words_T) > total
    words = torch.randn(len(filled.words_T), 16, generator=torch.Generator().manual_seed(0)).requires_grad_()
    found = []
    for packed in (filled, filled._replace(real=None, **by_token)):
        masks = Masks(0.3, 0, np.random.default_rng(0))
        pooled = encoder(words[: len(packed.words_T)], packed, masks)
        gradients = torch.autograd.grad(
            (pooled * torch.arange(16)).sin().sum(), [words, *encoder.parameters()]
        )
        found.append((pooled, gradients, masks.kept((50,), 0.5)))
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)


def test_rows_fall_into_few_sizes_with_little_filler():
    assert len({linear.bucket(rows) for rows in range(2000, 3200)}) == 20
    assert all(0 <= linear.bucket(rows) - rows < max(16, rows / 32) for rows in range(1, 10_000))


@pytest.mark.parametrize("changes", [{}, SMART, {"stages.joint.freeze_encoder": True}])
def test_training_through_onednn_does_the_same_products_with_the_same_result(tmp_path, monkeypatch, changes):
    found = []
    for onednn in (False, True):
        monkeypatch.setattr(linear, "uses_onednn", lambda _, onednn=onednn: onednn)
        learner, steps = make_learner(tmp_path, changes | {"optimizer.name": "sgd"})
        with Operations() as seen:
            learner.step(0, steps[0])
        products = Counter(precision for name, _, precision in seen.calls if name in ("mm", "addmm"))
        assert (products["bf16"] > products["none"]) == onednn
        found.append((learner.model.weights(learner.trial.tasks), products.total()))
    torch.testing.assert_close(*found)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_onednn_is_passed_over_if_it_rounds(on_zen, monkeypatch):
    @contextmanager
    def rounding():
        with torch.autocast("cpu", torch.bfloat16):
            yield

    monkeypatch.setattr(linear, "through_onednn", torch.no_grad)
    assert linear.uses_onednn(768)
    monkeypatch.setattr(linear, "through_onednn", rounding)
    assert not linear.uses_onednn(768)


def test_another_librarys_layer_takes_any_shape_in_either_precision(monkeypatch):
    monkeypatch.setattr(linear, "uses_onednn", lambda _: True)
    layer, inputs = torch.nn.Linear(8, 4, bias=False), torch.rand(3, 5, 8, requires_grad=True)

    def computed():
        outputs = layer(inputs)
        return outputs, torch.autograd.grad(outputs.square().sum(), [inputs, layer.weight])

    expected = computed()
    linear.adopt_linears(layer)
    torch.testing.assert_close(computed(), expected)
    with linear.rounded_weights(layer):
        torch.testing.assert_close(computed(), expected, atol=0.1, rtol=0.02)
        assert not torch.equal(computed()[0], expected[0])


def test_bf16_casts_each_weight_once_for_all_of_a_steps_passes_and_once_for_an_evaluation(tmp_path):
    learner, steps = make_learner(tmp_path, SMART | {"precision": "bf16"})
    weight = learner.model.encoder.layers[0].up.weight
    for work in (
        lambda: learner.step(0, steps[0]),
        lambda: predict(learner.model, "qqp", learner.data["qqp"], 99, True),
    ):
        with Operations() as seen:
            work()
        casts = [args for name, args, _ in seen.calls if name in ("to", "_to_copy")]
        assert sum(args[0].data_ptr() == weight.data_ptr() for args in casts) == 1


def test_the_teacher_is_as_exact_as_its_student_in_a_bf16_trial(tmp_path):
    learner, steps = make_learner(tmp_path, TEACHER | {"precision": "bf16", "dropout": 0})
    learner.step(0, steps[0])
    logged = learner.meter.drain()
    assert [logged[f"smart/bregman/{task}"] for task in ("sst", "qqp", "sts")] == [0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "released", "kept"),
    [
        (TEACHER, ["6bf86d2c", "849676e8"], [True, True]),
        ({"precision": "bf16", "smart.weight": 1}, ["26c270a0", "a503129b"], [True, True]),
        (TEACHER | {"precision": "bf16"}, ["88d57e64", "06347cc0"], [True, False]),
    ],
)
def test_only_epochs_with_a_teacher_in_bf16_leave_their_released_keys(tmp_path, changes, released, kept):
    keys = make_trial(tmp_path, changes).epoch_keys
    assert [key[:8] == old for key, old in zip(keys, released, strict=False)] == kept
