import pandas as pd
import pytest

from harness.store.ledger import Ledger
from tests.support import RECIPE, make_trial, same_predictions, train

LONG = {"stages.joint.epochs": 8, "optimizer.lr": 3e-3}


def stop_by_hand(scores, patience):
    waited, best = 0, -1
    for number, score in enumerate(scores, 1):
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited == patience:
            return number
    return len(scores)


def test_a_stage_stops_where_the_whole_curve_says_and_equals_a_shorter_one(tmp_path):
    stops = []
    for seed in range(3):
        whole = train(tmp_path / "whole", LONG, seed)[1]
        stops.append(
            stop := stop_by_hand([epoch.metrics["dev/overall/score"] for epoch in whole.epochs[1:]], 2)
        )
        trial, result, predictions = train(tmp_path, LONG | {"patience": 2}, seed)
        assert [epoch.metrics for epoch in result.epochs] == [
            epoch.metrics for epoch in whole.epochs[: 1 + stop]
        ]
        assert sum(Ledger(tmp_path).epoch(key) is not None for key in trial.epoch_keys) == 1 + stop
        assert same_predictions(
            predictions, train(tmp_path / "short", LONG | {"stages.joint.epochs": stop}, seed)[2]
        )
    assert min(stops) < 8


def test_what_follows_a_stop_is_keyed_by_the_rule(tmp_path):
    def keys(changes):
        return make_trial(tmp_path, {"stages.pre.epochs": 5} | changes).epoch_keys

    others = ({}, {"stages.pre.patience": 2}, {"stages.pre.patience": 1, "tasks.sst.metric": "mcc"})
    for other in map(keys, (*others, {"stages.pre.patience": 1, "tasks.sst.limit.dev": 9})):
        ours = keys({"stages.pre.patience": 1})
        assert ours[:5] == other[:5]
        assert not set(ours[5:]) & set(other)


@pytest.mark.parametrize("order", [1, -1])
def test_arms_with_and_without_patience_share_their_epochs(lab, order):
    recipe = RECIPE | {"optimizer": {"lr": 1e-9}, "select": "last"}
    arms = [("whole", {"stages.pre.epochs": 4}), ("early", {"stages.pre": {"epochs": 4, "patience": 1}})]
    lab.run(study := lab.write(recipe=recipe, arms=dict(arms[::order])))
    results = {trial.arm: trial.result for trial in lab.stored().trials}
    assert [epoch.number for epoch in results["early"].epochs] == [1, 2, 5, 6]
    assert lab.steps == sum(e.steps for e in (*results["whole"].epochs, *results["early"].epochs[2:]))
    alone = train(lab.folder / "alone", {"optimizer.lr": 1e-9, "select": "last"} | arms[1][1])
    assert same_predictions(pd.read_parquet(Ledger(lab.store).predictions(alone[0].key)), alone[2])
    lab.run(study)
    assert lab.steps == 0


def test_the_new_keys_can_be_searched(lab):
    space = {
        **{"patience": [1, 2], "freeze_layers": [0, 1], "lora.rank": [0, 2]},
        **{
            "tasks.qqp.class_weights": [None, "balanced"],
            "tasks.sst.class_weights.4": {"low": 1.0, "high": 3.0},
        },
    }
    lab.run(lab.write(search={"trials": 5, "space": space}))
    assert (
        len([t for t in lab.stored().trials if t.state in ("complete", "pruned")])
        == len(lab.stored().trials)
        >= 5
    )
