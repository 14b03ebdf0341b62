import warnings

import pytest
import torch

from harness.hardware import probe_hardware
from harness.trainers.bert.training.graphs import GraphedStepper
from tests.support import make_learner, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

LONG = {"stages.joint.steps": 3000}
METHODS = [
    {},
    {"pcgrad": True},
    {"smart.weight": 1, "pcgrad": True, "tasks.sts.encoding": "cosine"},
    {"smart": {"weight": 1, "variant": "paper"}},
    {"optimizer": {"warmup": 0.5, "decay": "linear", "clip": 1, "accumulate": 2}},
    *({"optimizer.name": name} for name in ("sgd", "radam", "nadam")),
]


def trained(tmp_path, changes, graphs=True):
    learner, steps = make_learner(tmp_path, LONG | changes, hardware=probe_hardware())
    graphed = learner._graphed
    graphed.usable = graphs
    for index, step in enumerate(steps):
        learner.step(index, step)
    return graphed, learner.model.weights(learner.trial.tasks), learner.stepper.meter.drain()


@pytest.mark.parametrize("method", METHODS)
def test_replayed_steps_equal_eager_ones(tmp_path, method):
    changes = method | {"dropout": 0, "precision": "fp32"}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "CUDA graphs are off")
        graphed, weights, logged = trained(tmp_path, changes)
    _, expected, expected_log = trained(tmp_path, changes, graphs=False)
    assert graphed._graphs
    torch.testing.assert_close(weights, expected, atol=1e-3, rtol=0)
    assert logged["loss/sts"] == pytest.approx(expected_log["loss/sts"], rel=1e-3)


def test_dropout_in_a_graph_follows_the_steps_seed(tmp_path):
    replayed, eager = (trained(tmp_path, {"precision": "fp32"}, graphs)[2] for graphs in (True, False))
    assert replayed == pytest.approx(eager, rel=1e-3)


def test_a_failed_check_falls_back_with_a_warning(tmp_path, monkeypatch):
    def refuse(self, update):
        raise RuntimeError("refused")

    monkeypatch.setattr(GraphedStepper, "_check", refuse)
    with pytest.warns(UserWarning, match="CUDA graphs are off"):
        graphed, _, logged = trained(tmp_path, {})
    assert not graphed._graphs and logged["loss/sts"] > 0


def test_a_whole_trial_on_the_gpu_tracks_the_cpu(tmp_path):
    changes = {"dropout": 0, "pcgrad": True, "select": "last"}
    trial, on_gpu, _ = train(tmp_path, changes, hardware=probe_hardware())
    _, on_cpu, _ = train(tmp_path, changes)
    assert trial.device == "cuda"
    losses = [result.epochs[-1].curve[-1].values["loss/sts"] for result in (on_gpu, on_cpu)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
