"""Class weights, and the metrics for a rare class."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from harness.errors import InputError
from harness.trainers.bert.model.heads import Head, class_logits
from harness.trainers.bert.model.shapes import HeadShape
from tests.support import make_trial

LABELS = ["ham"] * 7 + ["spam"] + ["eggs"] * 2


def write_rows(folder, labels=LABELS):
    rows = "".join(f"{str(label) * 3} is row {row},{label}\n" for row, label in enumerate(labels * 6))
    (folder / "rows.csv").write_text(f"text,label\n{rows}")
    return {"train": str(folder / "rows.csv"), "dev": str(folder / "rows.csv")}


def setup_of(tmp_path, labels=LABELS, **keys):
    return make_trial(tmp_path, {"tasks.own": write_rows(tmp_path, labels) | keys}, profile="demo").tasks[
        "own"
    ]


def test_weights_are_balanced_as_scikit_learns_or_found_by_label_or_name(tmp_path):
    expected = compute_class_weight("balanced", classes=np.unique(LABELS), y=LABELS)
    assert setup_of(tmp_path, class_weights="balanced").class_weights == pytest.approx(expected)
    named = {"classes": {"1": "rare", "0": "usual", "2": "other"}, "class_weights": {"0.0": 0.5, "rare": 9}}
    assert setup_of(tmp_path, [0, 0, 1, 2], **named).class_weights == (9, 0.5, 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_weighted_loss_is_scikit_learns(classes):
    torch.manual_seed(0)
    outputs, labels = torch.randn(12, classes if classes > 2 else 1), torch.arange(12) % classes
    weights = torch.tensor([0.5, 4.0, 2.0][:classes])
    loss = Head(HeadShape(classes=classes), 4, 0).loss(outputs, labels.float(), weights)
    total = metrics.log_loss(
        labels.numpy(),
        class_logits(outputs).softmax(1).numpy(),
        sample_weight=weights[labels].numpy(),
        normalize=False,
    )
    assert float(loss) == pytest.approx(total / 12, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        (LABELS, {"class_weights": {"span": 2}}, "no class 'span'. Did you mean 'spam'"),
        (LABELS, {"class_weights": {"spam": 2, "Spam": 3}}, "given twice"),
        (LABELS, {"class_weights": {"spam": 0, "ham": 0, "eggs": 0}}, "weight 0"),
        (LABELS, {"class_weights": "balance"}, "class_weights"),
        (LABELS, {"metric": "f1"}, "positive_class"),
        (LABELS, {"metric": "f1", "positive_class": "bacon"}, "no class 'bacon'"),
        (LABELS, {"metric": "auc", "limit": {"dev": 1}}, "needs two classes"),
        (LABELS, {"metric": "f1", "positive_class": "spam", "limit": {"dev": 5}}, "no row of 'spam'"),
        ([0.5, 1.5, 2.25], {"metric": "auc"}, "'auc' is no metric for regression"),
        ([0.5, 1.5, 2.25], {"class_weights": "balanced"}, "regression task has no classes"),
        ([0, 1], {"classes": {"0": "1", "1": "2"}, "positive_class": "1"}, "several classes"),
    ],
)
def test_mistakes_are_refused_before_training(tmp_path, labels, keys, message):
    with pytest.raises(InputError, match=message):
        setup_of(tmp_path, labels, **keys)


@pytest.mark.parametrize(
    ("labels", "keys", "positive"), [(LABELS, {"positive_class": "spam"}, 2), ([0, 0, 0, 1], {}, 1)]
)
def test_the_report_agrees_with_scikit_learn(lab, labels, keys, positive):
    task = write_rows(lab.folder, labels) | keys | {"metric": "f1"}
    recipe = {"tasks": {"own": task}, "optimizer": {"lr": 3e-3}, "stages": {"train": {"epochs": 12}}}
    arms = {"idle": {"optimizer.lr": 1e-9}, "weighted": {"tasks.own.class_weights": "balanced"}}
    said = lab.run(lab.write(recipe=recipe, seeds=2, arms=arms))
    expected = []
    for trial in lab.stored().trials:
        rows = trial.predictions(None)
        shares = np.stack(rows["probabilities"])
        area = metrics.roc_auc_score(
            rows["label"], shares[:, 1] if shares.shape[1] == 2 else shares, multi_class="ovr"
        )
        rates = metrics.precision_recall_fscore_support(rows["label"], rows["prediction"], zero_division=0)
        expected.append((trial.arm, area, *(values[positive] for values in rates[:3])))
        stored = [trial.result.metrics[f"dev/own/{name}"] for name in ("auc", "f1")]
        assert stored == pytest.approx([area, rates[2][positive]])
    means = pd.DataFrame(expected, columns=["arm", "auc", "precision", "recall", "f1"]).groupby("arm").mean()
    table, classes = (
        lab.table(),
        pd.read_csv(lab.folder / "reports/study/table-classes.csv", dtype={"class": str}),
    )
    assert table[["own_auc", "own_f1"]].to_numpy() == pytest.approx(means[["auc", "f1"]].to_numpy())
    rare = classes[classes["class"] == keys.get("positive_class", "1")]
    assert rare[["precision", "recall"]].to_numpy() == pytest.approx(
        means[["precision", "recall"]].to_numpy()
    )
    assert table["difference_low"][1] < table["difference"][1]
    assert "Precision and recall by class" in said


def test_choosing_another_metric_trains_nothing(lab):
    recipe = {"tasks": {"own": write_rows(lab.folder)}, "select": "last"}
    lab.run(study := lab.write(recipe=recipe))
    lab.run(study, "--set", "tasks.own={metric: auc, positive_class: eggs}")
    assert lab.steps == 0
    assert lab.table()[["own_auc", "own_f1"]].notna().all(axis=None)


def test_an_ensemble_has_an_auc_only_from_mean_probabilities(lab):
    both = {"ensemble": ["a", "b"]}
    arms = {"a": {}, "b": {"optimizer.lr": 1e-3}, "vote": both, "mean": both | {"combine": "mean"}}
    said = lab.run(
        lab.write(recipe={"tasks": {"own": write_rows(lab.folder) | {"metric": "auc"}}}, arms=arms)
    )
    assert lab.table()["own_auc"].notna().tolist() == [True, True, False, True]
    assert "combine: mean" in said
