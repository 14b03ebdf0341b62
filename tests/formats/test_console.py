"""What is read from printed lines."""

import math

import pytest

from harness.formats import console
from harness.formats.patterns import pattern_for
from harness.formats.series import MAX_POINTS, WHOLE_END
from harness.numerals import read_number
from harness.trainers.script.evidence import StreamReader


def series_in(output, pattern=""):
    """Fed seven bytes at a time, as a pipe may cut it."""
    data = output if isinstance(output, bytes) else f"{output}\n".encode()
    reader, size = StreamReader("stdout", [pattern]), 7 if len(data) < 1000 else len(data)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    return reader.printed[pattern].series


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("1,234", 1234),
            ("1,234.5", 1234.5),
            ("91.5%", 91.5),
            ("99/100", 0.99),
            ("[25.]", 25),
            ("-1e-3", -0.001),
        ],
        *[("tensor(0.5, device='cuda:0')", 0.5), ("np.float64(0.5)", 0.5), ("0.5.", 0.5)],
        *[("0,85", None), ("1_0", None), ("1.2.3", None), ("12s", None), ("", None)],
    ],
)
def test_a_number(text, value):
    assert read_number(text) == value


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch=3 loss=0.25 val_acc=0.9", {"loss": 0.25, "val_acc": 0.9}),
        ("Epoch 2/10 - loss: 1e-3, accuracy: 91.5%.", {"loss": 0.001, "accuracy": 91.5}),
        ("Epoch [2/10], Step [100/600], Loss: 0.5", {"Loss": 0.5}),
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
        ("loss=0.5,acc=0.25", {"loss": 0.5, "acc": 0.25}),
        ('{"loss": 0.5, "by": {"cat": 1}, "name": "a", "ok": true}', {"loss": 0.5, "by.cat": 1}),
        ("{'eval_loss': '0.61', 'f1': np.float64(0.5), 'epoch': '1'}", {"eval_loss": 0.61, "f1": 0.5}),
        ('{"split": "test", "acc": 0.5}', {"test_acc": 0.5}),
        ("step 200: train loss 1.20, val loss 1.83", {"train_loss": 1.2, "val_loss": 1.83}),
        ("│ test_acc │ 0.73 │", {"test_acc": 0.73}),
        ("Accuracy on Test-Set: 71.38%", {"test_Accuracy": 71.38}),
        ("epoch  train_loss  valid_acc\n-----\n1  0.52  0.735", {"train_loss": 0.52, "valid_acc": 0.735}),
        ("Epoch\tValidation Loss\n1\t0.4", {"Validation_Loss": 0.4}),
        ("took: 12s, at time: 12:30, version: 1.2.3, device: cuda:0x, id=12ab, info: nancy", {}),
        ("device=cuda:0 url=http://localhost:5000 train.py:12: UserWarning", {}),
    ],
)
def test_a_printed_line(line, expected):
    assert {series.name: series.last for series in series_in(line)} == expected


def test_colours_carriage_returns_and_broken_bytes_do_not_matter():
    loss, acc = series_in(b"Epoch 1\nloss=3\n\x1b[32macc=1\x1b[0m\r\nEpoch 2\nloss=2\racc=2\nloss=nan \xff\n")
    assert [(point.epoch, point.value, point.place) for point in acc.points] == [(1, 1, 3), (2, 2, 5)]
    assert math.isnan(loss.last)


def test_a_long_curve_is_thinned_but_keeps_its_extremes_and_its_whole_end():
    (loss,) = series_in(
        "\n".join(f"step={step} loss={-1 if step == 777 else step}" for step in range(20_000))
    )
    values = [point.value for point in loss.points]
    assert len(values) <= MAX_POINTS
    assert min(values) == -1
    assert values[-WHOLE_END:] == list(range(20_000 - WHOLE_END, 20_000))


def test_a_pattern_has_named_groups_for_its_clock():
    (series,) = series_in("at 10 got 0.5\nnoise\nat 30 got 0.75", r"at (?P<step>\d+) got (?P<value>\S+)")
    assert [(point.step, point.value) for point in series.points] == [(10, 0.5), (30, 0.75)]


@pytest.mark.parametrize("blank", ["NA", "n/a", "None", "null,"])
def test_a_pattern_takes_the_same_words_for_a_blank_as_a_file_does(blank):
    (series,) = series_in(f"val loss 0.5\nval loss {blank}", r"val loss (\S+)")
    assert math.isnan(series.last)
    assert not series.doubt


def test_a_pattern_passes_over_a_line_where_its_group_is_empty():
    (series,) = series_in("val loss 0.5\nval loss improved", r"val loss ([\d.]*)")
    assert series.last == 0.5


@pytest.mark.parametrize(
    "template",
    [
        "Top-1 accuracy: {}\nTop-5 accuracy: {}",
        "Test: [9/9] Acc@1: {} ({})",
        "[rank 0] val_acc={}\n[rank 1] val_acc={}",
        '{{"valid_loss": "{}", "valid_best_loss": "{}"}}',
    ],
)
def test_the_pattern_that_is_offered_reads_the_same_series_in_another_run(template):
    """The two values are equal in the first run, so only their place tells them apart."""
    found = series_in(template.format(0.5, 0.5))
    patterns = [pattern_for(series, found) for series in found]
    assert [series_in(template.format(0.25, 0.75), pattern)[0].last for pattern in patterns] == [0.25, 0.75]


def test_skimming_a_long_output_loses_no_known_metrics_point_and_no_last_value(monkeypatch):
    monkeypatch.setattr(console, "SKIMMED_FROM", 0)
    found = series_in("\n".join(f"kendall {step / 100}\nval loss {step}.5" for step in range(1, 100)))
    assert {series.name: (len(series.points), series.last) for series in found} == {
        "val_loss": (99, 99.5),
        "kendall": (1, 0.99),
    }
