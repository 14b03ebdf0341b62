"""The score is the true one, or a question. Each output is a small copy of a style that real logs have."""

import random

import pytest
import yaml

from harness.records import TaskInfo
from harness.trainers.script.evidence import StreamReader
from harness.trainers.script.merging import Doubt, metrics_of
from harness.trainers.script.questions import candidates
from harness.trainers.script.released import Released
from harness.trainers.script.results import find_score
from harness.trainers.script.scoring import NOTHING_READ

ASK = "a question"


def read(output, pattern=""):
    reader = StreamReader("stdout", [pattern])
    reader.feed(f"{output}\n".encode())
    return reader.printed[pattern]


def score_of(output, objective=None, settings=None):
    printed = read(output)
    try:
        score = find_score(metrics_of(printed.series, settings or {}), objective, printed.unread)
    except Doubt:
        return ASK
    return score.final.last if score else ASK


def epochs(template):
    return "\n".join(template.format(epoch=epoch, falling=0.9 - epoch / 10) for epoch in (1, 2, 3))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "num decayed parameter tensors: 10, with 9,000 parameters\nstep 5: train loss 2.1, val loss 2.4",
            2.4,
        ),
        (
            "UserWarning: dropout=0.2 and num_layers=1\n| end of epoch 1 | valid loss 6.49 | valid ppl 661.3",
            6.49,
        ),
        (
            "global_step=8, episodic_return=[20.]\nSPS: 560\nglobal_step=16, episodic_return=[32.]\nSPS: 570",
            32,
        ),
        ("[Warning] No further splits, best gain: -inf\n[20]\tvalid_0's auc: 0.83", 0.83),
        ("9/9 [=====] - 1s 2ms/step - loss: 0.11 - acc: 0.96 - val_loss: 1.07 - val_acc: 0.8", 1.07),
        ("Validation Accuracy: 0.7019 (70.19%)", 0.7019),
        ("quality=0.5 cost_in_dollars=3", 0.5),
        ("kendall: 0.41", 0.41),
        ("val_loss_step=0.7 val_loss_epoch=0.6", 0.6),
        ("val_kendall: 0.4\nloss: 0.3", 0.4),
        ("Average PSNR : 30.82dB", 30.82),
        (
            epochs(
                "Epoch {epoch}\nloss: 1.{epoch} [64/600]\nTest Error:\n Accuracy: 7{epoch}%, Avg loss: 0.5"
            ),
            73,
        ),
        ("SPS: 560", ASK),
        ("lr: 0.001", ASK),
        ("Nodes: 2708\nFinished with 0.83", ASK),
        ("0 | model | Unet | 31.0 M\n1 | criterion | DiceLoss | 0", ASK),
        (
            "EVAL_PERIOD: 1000\nEVAL_PERIOD: 1000\n"
            + epochs("eta: 0:01:00 iter: {epoch} total_loss: {falling:.1f}"),
            0.6,
        ),
        ("task=detect, split=val, iou=0.7, half=False, dnn=False, plots=True, source=None, show=False", ASK),
        ("iou: 0.7\nEpoch  GPU_mem  box_loss  cls_loss\n1/2  2.1G  1.2  0.8  100% 3/3", ASK),
        (epochs("[{epoch}]\tvalidation_0-auc:0.99\tvalidation_1-auc:{falling:.1f}"), ASK),
        (epochs("{epoch}:\tlearn: 0.1\ttest: {falling:.1f}\ttotal: 2ms") + "\nbestIteration = 2", ASK),
        (epochs("Epoch: {epoch}, Loss: {falling:.1f}, Train: 0.91, Val: 0.81, Test: 0.79"), ASK),
        (
            epochs(
                "{{'epoch': {epoch}, 'avg_loss': {falling:.1f}}}\n{{'Epoch': {epoch}, 'HIT@1': 0.2{epoch}}}"
            ),
            ASK,
        ),
        (epochs("{epoch} epoch, LOSS {falling:.1f}, EER 1.0{epoch}%, bestEER 1.01%"), ASK),
        (epochs("Metric val_loss improved. New best score: {falling:.1f}"), ASK),
        (epochs("Normalizer: (iou: 0.75) Region Avg (IOU: {falling:.1f})"), ASK),
        (epochs("epoch {epoch} train loss: {falling:.1f}"), ASK),
    ],
)
def test_with_no_objective(output, expected):
    assert score_of(output) == expected


@pytest.mark.parametrize(
    ("output", "objective", "expected"),
    [
        ("step 200: train loss 1.20, val loss 1.83", "val loss", 1.83),
        ("step 200: train loss 1.20, val loss 1.83", "val_loss", 1.83),
        ("│ test_acc │ 0.7312 │", "test_acc", 0.7312),
        ("val_acc=0.9\nval_acc=0.8\nbest val_acc=0.9", "val_acc", 0.8),
        ("train acc: 0.99\nval acc: 0.8", "acc", 0.8),
        ("Accuracy: 45/50", "accuracy", 0.9),
        ("Top-1 accuracy: 61.5\nTop-5 accuracy: 88.2", "accuracy", ASK),
        ("Test: [9/9] Loss: 1.90 (0.88) Acc@1: 37.500 (71.250)", "Acc@1", ASK),
        ("[rank 0] epoch 2 val_acc=0.70\n[rank 1] epoch 2 val_acc=0.90", "val_acc", ASK),
        ("Class  P  R  mAP50-95: 100% 3/3 [00:01<00:00, 2.10it/s]\nall  0.61  0.55  0.37", "mAP50-95", ASK),
        ("epoch=1 val_acc=0.5\nepoch=1 val_acc=0.7", "val_acc", ASK),
        ("acc=0,85", "acc", ASK),
        # The best model is loaded, measured, logged and printed.
        (
            epochs("{{'eval_loss': 0.{epoch}, 'epoch': {epoch}}}") + "\n{'eval_loss': 0.1, 'epoch': 3}" * 2,
            "eval_loss",
            0.1,
        ),
    ],
)
def test_with_an_objective(output, objective, expected):
    assert score_of(output, objective) == expected


def test_a_metric_that_equals_a_setting_is_kept_and_an_echo_is_not():
    assert score_of("accuracy=1.0", settings={"accuracy": 1.0}) == 1
    assert score_of("gamma_loss=0.5\nkendall=0.25 val_acc=0.75", settings={"gamma_loss": 0.5}) == 0.75


TRUE_LINES = [
    "epoch={epoch} val_acc={value}",
    "Epoch {epoch}/9 - loss: {other} - val_accuracy: {value}",
    "step {epoch}00: train loss {other}, val loss {value}",
    "| end of epoch {epoch} | time: {other}s | valid loss {value} |",
    "2026-01-05 12:30:45,123 INFO epoch {epoch}: dev F1 = {value}",
    "{{'eval_accuracy': {value}, 'eval_runtime': {other}, 'epoch': {epoch}}}",
    "[{epoch}]\ttrain-auc:{other}\tvalid-auc:{value}",
    "Epoch {epoch}: 100%|██████| 9/9 [00:01<00:00, {other}it/s, val_acc={value}]",
    "Epoch {epoch} Test set: Accuracy: {value}",
]
BANNERS = [
    "number of parameters: {other}M",
    "num decayed parameter tensors: {count}, with {count},000 parameters",
    "Namespace(lr={other}, dropout={other}, loss_scale={count}, top_k={count}, val_ratio={other})",
    "val_size: {count}",
    "eval_interval = {count}",
    "train: {other}, val: {other}",
    "iou: {other}",
    "Using {count} GPUs, torch 2.1.0",
    "1 | criterion | CrossEntropyLoss | 0",
]
NOISE = [
    "rnn.py:71: UserWarning: expects num_layers greater than 1, but got dropout={other} and num_layers=1",
    "[Warning] best gain: -inf",
    "WARNING: val loss spiked to {other}",
    " 50%|█████     | 5/10 [00:01<00:01, {other}it/s]\r100%|██████████| 10/10 [00:02<00:00, {other}it/s]",
    "Epoch: [{epoch}][ 9/99] Time {other} ({other}) Loss {other} ({other})",
    "Val: [ 3/9] Loss: {other} ({other}) Acc@1: {other} ({other})",
    "iter {count}: loss {other}, time {other}ms",
    "SPS: {count}",
    "best val_acc so far: {other}",
    "Saving checkpoint to out/ckpt-{count}.pt",
    "lr={other}",
]


def mixed_output(draw):
    """A log, and the last value of the true metric. Every other number in it is over 1."""

    def filled(template, **fields):
        while "{other}" in template:
            template = template.replace("{other}", f"{draw.uniform(1.1, 9):.4f}", 1)
        return template.format(count=draw.randint(2, 999), **fields)

    true_line, noise = draw.choice(TRUE_LINES), draw.sample(NOISE, draw.randint(0, 4))
    lines, value = [filled(line) for line in draw.sample(BANNERS, draw.randint(0, 4))], None
    for epoch in range(1, draw.randint(2, 5)):
        value = round(draw.uniform(0.1, 0.9), 4)
        block = [filled(line, epoch=epoch) for line in noise for _ in range(draw.randint(0, 2))]
        block.insert(draw.randint(0, len(block)), filled(true_line, epoch=epoch, value=value))
        lines += block
    return "\n".join(lines), value


def test_among_banners_warnings_bars_and_running_means_the_score_is_the_true_one_or_a_question():
    draw, right = random.Random(0), 0
    for _ in range(1000):
        output, value = mixed_output(draw)
        found = score_of(output)
        assert found in (value, ASK), output
        right += found == value
    assert right > 800


def test_the_yaml_of_each_candidate_reads_that_candidate():
    draw, checked = random.Random(1), 0
    for _ in range(100):
        output, _ = mixed_output(draw)
        for candidate in candidates(metrics_of(read(output).series, {})):
            keys = yaml.safe_load(candidate.yaml) or {}
            if "metrics" in keys:
                assert read(output, *keys["metrics"].values()).series[0].last == candidate.value, output
            elif keys:
                assert score_of(output, keys["objective"]) == candidate.value, output
            checked += bool(keys)
    assert checked > 200


@pytest.mark.parametrize(
    ("then", "output", "kept"),
    [
        ("val_Acc", "val Loss: 0.3 Acc: 0.7", 0.7),
        ("Loss", "Epoch [3/3], Step [100/100], Loss: 0.25", 0.25),
        ("Loss", "Epoch 3, Loss: 0.25\nAccuracy: 0.9", None),
        ("accuracy", "accuracy: 0.99\nval acc 0.8", None),
        ("tensors", "tensors: 6", None),
    ],
)
def test_an_earlier_releases_score_is_kept_if_it_was_a_real_metric(then, output, kept):
    stored = NOTHING_READ.model_copy(update={"tasks": {"main": TaskInfo(kind=None, metric=then)}})
    score = Released(stored, None, None, None).trusted_score(metrics_of(read(output).series, {}))
    assert (score and score.final.last) == kept
