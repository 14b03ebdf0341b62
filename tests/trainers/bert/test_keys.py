import pytest

from harness.hardware import Hardware
from tests.support import RECIPE, make_trial, train

BI = {"tasks.qqp.encoding": "bi", "tasks.sts.encoding": "bi"}


def shared_epochs(tmp_path, changes, base=None, **options):
    first, second = make_trial(tmp_path, base), make_trial(tmp_path, changes, **options)
    assert first.key != second.key
    return len(set(first.weight_keys[1:]) & set(second.weight_keys[1:]))


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer.lr": 0.00001},
        {"optimizer.momentum": 0.9},
        {"stages.pre.pcgrad": True},
        {"stages.pre.schedule": "round_robin"},
        {"smart": {"weight": 0, "variant": "paper"}},
        {"tasks.sst.divergence": "mse"},
        {"lora": {"rank": 0, "alpha": 4}, "freeze_layers": 0, "smart.perturb": "pooled"},
        {"patience": 1, "tasks.qqp.class_weights": {"0": 1}},
        {"stages.unused": {"epochs": 0}, "tasks.nli": None},
        {"stages.joint.epochs": 1, "stages.more": RECIPE["stages"]["joint"] | {"epochs": 1}},
    ],
)
def test_what_cannot_change_the_result_is_in_no_key(tmp_path, changes):
    assert make_trial(tmp_path, changes).key == make_trial(tmp_path / "elsewhere").key


@pytest.mark.parametrize(
    ("changes", "shared"),
    [
        (BI, 1),
        ({"stages.joint.pcgrad": True}, 1),
        ({"stages.joint.smart.weight": 1}, 1),
        ({"stages.joint.epochs": 5}, 3),
        ({"select": "last"}, 3),
        ({"stages.joint.epochs": 5, "patience": 2}, 3),
        ({"tasks.qqp.metric": "auc"}, 3),
        ({"tasks.qqp.positive_class": "0"}, 3),
        ({"tasks.qqp.class_weights": {"1": 2}}, 1),
        ({"stages.joint.freeze_layers": 1}, 1),
        ({"stages.joint.lora.rank": 2}, 1),
        ({"tasks.sts.metric": "spearman"}, 3),
        ({"tasks.sst.limit.dev": 10}, 3),
        ({"tasks.qqp.limit.train": 10}, 1),
        ({"optimizer.lr": 2e-5}, 0),
        ({"pooling": "mean"}, 0),
        ({"precision": "bf16"}, 0),
        ({"max_length": 16}, 0),
    ],
)
def test_trials_share_exactly_the_epochs_before_they_differ(tmp_path, changes, shared):
    assert shared_epochs(tmp_path, changes) == shared


def test_seed_and_device_share_nothing(tmp_path):
    assert shared_epochs(tmp_path, {}, seed=1) == 0
    assert shared_epochs(tmp_path, {"precision": "fp32"}, hardware=Hardware(2, 2**34, gpus=1, bf16=True)) == 0


def test_a_decaying_rate_puts_its_horizon_in_the_key(tmp_path):
    decaying = {"stages.joint.optimizer.decay": "linear"}
    assert shared_epochs(tmp_path, decaying | {"stages.joint.epochs": 3}, decaying) == 1


def test_a_key_follows_the_datas_content_and_not_its_path(tmp_path):
    def key(name, last):
        rows = "".join(f"words of row {row},{row % 2}\n" for row in range(30))
        (tmp_path / name).write_text(f"text,label\n{rows}{last},1\n")
        return make_trial(tmp_path, {"tasks.own": {"train": str(tmp_path / name)}}).key

    assert key("a.csv", "the end") == key("b.csv", "the end") != key("a.csv", "another end")


def test_golden_losses_and_key(tmp_path):
    """If the losses move on purpose, raise NUMERICS. If only the key moves, every stored result is orphaned."""
    changes = {"stages.joint": {"pcgrad": True, "smart": {"weight": 1}}, "tasks.sts.encoding": "bi"}
    trial, result, _ = train(tmp_path, changes)
    losses = [result.epochs[-1].curve[-1].values[f"loss/{task}"] for task in ("sst", "qqp", "sts")]
    assert (trial.key, losses) == (
        "c09f0005c6ce30e6ba323514",
        pytest.approx([1.591864, 0.689727, 6.697605], rel=1e-4),
    )
