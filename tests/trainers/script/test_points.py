import json
import math

import pytest

from harness.trainers.script.points import MAX_POINTS, Printed, Series, file_records, printed_record


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch=3 loss=0.25 val_acc=0.9", {"epoch": 3, "loss": 0.25, "val_acc": 0.9}),
        ("Epoch 2/10 - loss: 1e-3, accuracy: 91.5%.", {"epoch": 2, "loss": 0.001, "accuracy": 91.5}),
        ("Epoch [2/10], Step [100/600], Loss: 0.5", {"epoch": 2, "step": 100, "Loss": 0.5}),
        (
            "train loss: 0.3 acc: 0.8 | val loss: 0.4 acc: 0.7",
            {"train_loss": 0.3, "train_acc": 0.8, "val_loss": 0.4, "val_acc": 0.7},
        ),
        (
            "Test set: Average loss: 0.03, Accuracy: 9900/10000 (99%)",
            {"test_loss": 0.03, "test_Accuracy": 0.99},
        ),
        ("2026-01-05 12:30:45,123 INFO:root:f1=-0.5", {"f1": -0.5}),
        (
            "val/acc=tensor(0.75) recall@10: np.float64(0.5) size=1,234",
            {"val/acc": 0.75, "recall@10": 0.5, "size": 1234},
        ),
        ("acc=0,85 f1=0,850 percent: 85,3 epochs=3, runs=2,loss=1", {"epochs": 3, "runs": 2, "loss": 1}),
        ("loss=0.5,acc=0.25", {"loss": 0.5, "acc": 0.25}),
        ('{"loss": 0.5, "by": {"cat": 1}, "name": "a", "ok": true}', {"loss": 0.5, "by.cat": 1}),
        (
            "{'eval_loss': '0.61', 'f1': np.float64(0.5), 'epoch': '1'}",
            {"eval_loss": 0.61, "f1": 0.5, "epoch": 1},
        ),
        ('{"split": "test", "acc": 0.5}', {"test_acc": 0.5}),
        ("took: 12s, at time: 12:30, version: 1.2.3, device: cuda:0x, id=12ab, info: nancy", {}),
        ("device=cuda:0 url=http://localhost:5000 train.py:12: UserWarning", {}),
    ],
)
def test_a_printed_line(line, expected):
    assert printed_record(line) == expected


def curve(output, settings=None):
    printed = Printed(Series("stdout", settings or {}))
    for start in range(0, len(output), 7):
        printed.feed(output[start : start + 7])
    return printed.series


def test_lines_join_one_point_until_the_epoch_moves_on_or_a_name_repeats():
    series = curve(
        b"lr=0.1 n=5\nEpoch 1\nloss=3\n\x1b[32macc=1\x1b[0m\r\nEpoch 2\nloss=2\racc=2\nloss=nan \xff\n",
        {"lr": 0.1},
    )
    assert [(row.position, list(row.values)) for row in series.points] == [
        (1, ["n", "loss", "acc"]),
        (2, ["loss", "acc"]),
        (None, ["loss"]),
    ]
    assert math.isnan(series.final["loss"]) and series.final["acc"] == 2


def test_a_long_curve_is_thinned_but_keeps_its_extremes_and_its_rare_metrics():
    series = Series("stdout", {})
    for step in range(30_000):
        series.add(
            {"step": step, "loss": -1 if step == 777 else step} | ({"acc": step} if step % 1001 == 1 else {})
        )
    assert len(series.points) <= 2 * MAX_POINTS and series.final["loss"] == 29_999
    assert min(row.values["loss"] for row in series.points) == -1
    assert sum("acc" in row.values for row in series.points) == 30


CURVE = [{"epoch": 1, "acc": 0.5}, {"epoch": 2, "acc": 0.75}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CURVE, indent=1),
        "\n".join(map(json.dumps, CURVE)),
        json.dumps({"epoch": [1, 2], "acc": [0.5, 0.75]}),
        json.dumps({"log_history": CURVE, "max_steps": 9}),
        "epoch,acc\n1,0.5\n2,0.75\n",
        "\ufeffepoch;acc;note\r\n1;0,5;a\r\n2;0,75;\r\n",
        "epoch\tacc\n1\t0.5\n2\t0.75",
    ],
)
def test_every_kind_of_file_gives_the_same_curve(tmp_path, content):
    (tmp_path / "results").write_text(content)
    assert file_records(tmp_path / "results") == CURVE
