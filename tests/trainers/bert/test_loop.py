"""Branched = resumed = from scratch, bit for bit."""

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from harness.driver.worker import run_job
from harness.store.ledger import Ledger
from harness.trainers.bert.training.learner import Learner
from harness.trainers.bert.trial import MIDWAY, STATE, WEIGHTS
from harness.trainers.job import Channel, Stopped
from tests.support import make_job, make_trial, same_predictions, train

STFT = {"stages.stft": {"tasks": ["sts"], "freeze_encoder": True, "start_from": "best"}}
METHODS = {
    "plain": {},
    "pcgrad and smart": {"pcgrad": True, "smart.weight": 1},
    "bregman and decay": {"smart": {"weight": 1, "variant": "paper"}, "optimizer.decay": "linear"},
    "nadam after sgd": {"optimizer": {"name": "nadam", "momentum": 0.9}, "stages.pre.optimizer.name": "sgd"},
    "radam": {"optimizer.name": "radam"},
    "from the best": STFT,
    "sgd with momentum and new heads": {"optimizer": {"name": "sgd", "momentum": 0.9}},
    "frozen layers": {"freeze_layers": 1, "pcgrad": True, "smart.weight": 1, "stages.pre.freeze_layers": 2},
    "lora": {
        "lora.rank": 2,
        "pcgrad": True,
        "smart": {"weight": 1, "perturb": "pooled"},
        "optimizer.lr": 1e-2,
    },
    "lora in bf16": {"lora": {"rank": 2, "targets": "all"}, "precision": "bf16", "optimizer.lr": 1e-2},
    "lora between whole stages": {
        "stages.joint": {"lora": {"rank": 2, "targets": "all"}, "smart": {"weight": 1, "variant": "paper"}},
        "stages.after": {"tasks": ["sts"]},
        "tasks.sst.class_weights": "balanced",
    },
    # At this rate no prediction changes, so each stage stops after its second epoch.
    "patience": {"patience": 1, "optimizer.lr": 1e-9, "stages.pre.epochs": 4, "stages.joint.epochs": 3},
}


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda self, *arguments: (step(self, *arguments), taken.append(1)))
    return taken


NOISY = {"stages.joint.epochs": 6, "optimizer.lr": 3e-4}


def seed_where(condition, tmp_path, changes):
    """A micro-encoder's scores are noise, so a test that needs them to fall one way looks for such a seed."""
    return next(seed for seed in range(20) if condition(train(tmp_path, changes, seed)[1]))


def best_epoch(result, split):
    return max(result.epochs[1:], key=lambda epoch: epoch.metrics[f"{split}/overall/score"]).number


def curves(result):
    return [(epoch.curve, epoch.metrics) for epoch in result.epochs]


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_branched_trial_equals_one_from_scratch(tmp_path, method):
    _, alone, expected = train(tmp_path / "alone", method)
    train(tmp_path, method | {"tasks.qqp.encoding": "bi", "tasks.sts.encoding": "cosine"}, trained_by="other")
    _, branched, predictions = train(tmp_path, method)
    trainers = {epoch.stage: epoch.trained_by for epoch in branched.epochs}
    assert (trainers["pre"], trainers["joint"]) == ("other", "test")
    assert same_predictions(predictions, expected)
    assert curves(branched) == curves(alone)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_trial_stopped_after_every_few_steps_equals_one_from_scratch(
    tmp_path, method, steps_taken, monkeypatch
):
    _, alone, expected = train(tmp_path / "alone", method)
    needed, stopped_at = len(steps_taken), set()

    def report(self, epochs, steps, now=False):
        if len(steps_taken) % 2 == 0 and len(steps_taken) not in stopped_at:
            stopped_at.add(len(steps_taken))
            raise Stopped

    monkeypatch.setattr(Channel, "report", report)
    trial, ledger = make_trial(tmp_path, method), Ledger(tmp_path)
    while (state := run_job(make_job(tmp_path, trial)).state) == "stopped":
        pass
    assert state == "complete"
    assert len(stopped_at) >= 5
    assert len(steps_taken) == 2 * needed
    assert same_predictions(pd.read_parquet(ledger.predictions(trial.key)), expected)
    assert curves(ledger.result(trial.key)) == curves(alone)


def test_a_long_epoch_is_saved_as_it_goes(tmp_path, steps_taken, monkeypatch):
    trial = make_trial(tmp_path)

    def report(self, epochs, steps, now=False):
        if len(steps_taken) == 3:
            steps_taken.append("crash")
            raise RuntimeError

    monkeypatch.setattr(Channel, "report", report)
    assert run_job(make_job(tmp_path, trial, checkpoint_seconds=0)).state == "failed"
    assert Ledger(tmp_path).checkpoint(trial.weight_keys[1], MIDWAY).exists()
    _, result, _ = train(tmp_path)
    assert steps_taken.count(1) == sum(epoch.steps for epoch in result.epochs)


@pytest.mark.parametrize("name", [WEIGHTS, STATE])
def test_a_truncated_checkpoint_falls_back_to_the_one_before(tmp_path, name):
    shorter, _, _ = train(tmp_path, {"stages.joint.epochs": 1}, trained_by="first")
    damaged = Ledger(tmp_path).checkpoint(shorter.weight_keys[2], name)
    damaged.write_bytes(damaged.read_bytes()[:-100])
    _, result, predictions = train(tmp_path)
    assert [epoch.trained_by for epoch in result.epochs] == ["first", "test", "test"]
    assert same_predictions(predictions, train(tmp_path / "alone")[2])


def test_selection_takes_the_best_epoch_among_those_that_trained_every_task(tmp_path):
    seed = seed_where(lambda result: best_epoch(result, "dev") < 7, tmp_path, NOISY)
    _, best, _ = train(tmp_path, NOISY, seed)
    scores = {epoch.number: epoch.metrics.get("dev/overall/score") for epoch in best.epochs}
    assert scores.pop(1) is None
    assert best.selected_epoch == max(scores, key=scores.get) < 7
    assert best.metrics["dev/overall/score"] == max(scores.values())
    _, last, _ = train(tmp_path, NOISY | {"select": "last"}, seed, trained_by="second")
    assert (last.selected_epoch, last.metrics["dev/overall/score"]) == (7, scores[7])
    assert {epoch.trained_by for epoch in last.epochs} == {"test"}


def test_holdout_selection_takes_its_rows_out_of_training_and_ignores_dev(tmp_path):
    changes = NOISY | {"select": "holdout", "holdout": 0.25}
    seed = seed_where(
        lambda result: best_epoch(result, "dev") != best_epoch(result, "holdout"), tmp_path, changes
    )
    _, result, _ = train(tmp_path, changes, seed)
    assert [result.tasks["sst"].rows[split] for split in ("train", "holdout")] == [24, 8]
    assert result.selected_epoch == best_epoch(result, "holdout")


def test_a_stage_can_start_from_the_best_weights(tmp_path):
    seed = seed_where(lambda result: best_epoch(result, "dev") < 7, tmp_path, NOISY)
    _, before, _ = train(tmp_path, NOISY, seed)
    trial, _, _ = train(tmp_path, NOISY | STFT, seed)

    def encoder(number):
        return load_file(Ledger(tmp_path).checkpoint(trial.weight_keys[number], WEIGHTS))[
            "encoder.pooler.weight"
        ]

    assert torch.equal(encoder(8), encoder(before.selected_epoch))
    assert not torch.equal(encoder(8), encoder(7))


def test_test_is_scored_only_at_the_end_and_train_on_a_sample_each_epoch(tmp_path):
    _, result, predictions = train(tmp_path)
    assert all({name.split("/")[0] for name in epoch.metrics} == {"train", "dev"} for epoch in result.epochs)
    test = predictions.query("split == 'test' and task == 'sst'")
    assert result.metrics["test/sst/accuracy"] == (test.label == test.prediction).mean()


def test_an_arm_may_train_nothing(tmp_path, steps_taken):
    _, result, predictions = train(tmp_path, {"stages.pre.epochs": 0, "stages.joint.epochs": 0})
    assert (result.selected_epoch, result.epochs, steps_taken) == (0, (), [])
    assert set(predictions.task) == {"sst", "qqp", "sts"}


def test_extra_data_joins_only_its_own_task(tmp_path):
    rows = [
        {name: task.info.rows["train"] for name, task in make_trial(tmp_path, changes).tasks.items()}
        for changes in ({}, {"tasks.sts.extra": "sick"})
    ]
    assert rows[1] == rows[0] | {"sts": rows[0]["sts"] + 10}


def test_an_unscored_task_trains_and_stays_out_of_the_total(tmp_path):
    _, result, _ = train(tmp_path, {"tasks.nli": {"dataset": "nli", "weight": 0}})
    metrics = result.metrics
    total = (
        metrics["dev/sst/accuracy"] + metrics["dev/qqp/accuracy"] + (metrics["dev/sts/pearson"] + 1) / 2
    ) / 3
    assert metrics["dev/overall/score"] == pytest.approx(total)
    assert "dev/nli/accuracy" in metrics
    assert "loss/nli" in result.epochs[-1].curve[0].values


def test_a_diverging_trial_fails_with_its_reason(tmp_path):
    outcome = run_job(make_job(tmp_path, make_trial(tmp_path, {"optimizer": {"name": "sgd", "lr": 1e12}})))
    assert outcome.state == "failed"
    assert "diverged" in outcome.reason
