"""Estimate a BERT trial's time, memory and disk space from its encoder's shape and its data."""

from typing import TYPE_CHECKING

from harness.trainers.base import Cost, Part
from harness.trainers.bert.schedules import count_examples, count_steps

if TYPE_CHECKING:
    from harness.trainers.bert.trial import BertTrial

FLOPS = {"cpu": 40e9, "cuda": 150e12}
"""About what training sustains on one core, and a guess at a recent GPU. A busy machine can take twice as long."""
PASS_SECONDS_PER_LAYER = {"cpu": 1.5e-3, "cuda": 0.4e-3}
OPTIMIZER_SECONDS_PER_WEIGHT = {"cpu": 0.8e-9, "cuda": 0.015e-9}
USUAL_TRAIN_SAMPLE = 500
WEIGHTS_PER_THREAD = 1_000_000
"""Below this, threads spend longer meeting than multiplying."""
SMART_PASSES = 2.7
"""One clean pass, one with no weight gradients, and one perturbed."""


def epoch_seconds(trial: "BertTrial", number: int) -> float:
    """To train and measure an epoch, on one core or one GPU."""
    epoch, (width, layers, _) = trial.epochs[number - 1], trial.encoder.shape
    method = epoch.method
    whole_layers = layers - (trial.encoder.is_bert and trial.pooling == "cls")
    forward = 2 * (12 * width + 100) * width * whole_layers / FLOPS[trial.device]
    tokens = sum(
        trial.tasks[task].tokens_per_example * count for task, count in count_examples(epoch).items()
    )
    passes = method.optimizer.accumulate * (len(epoch.feeds) if method.pcgrad else 1)
    launches = count_steps(epoch) * passes * layers * PASS_SECONDS_PER_LAYER[trial.device]
    training = ((1 if method.frozen else 3) * forward * tokens + launches) * (
        SMART_PASSES if method.smart else 1
    )
    updates = 0 if method.frozen else count_steps(epoch) * trial.encoder.parameters
    measured = sum(
        trial.tasks[task].tokens_per_example
        * min(trial.tasks[task].info.rows[split], USUAL_TRAIN_SAMPLE if split == "train" else 1e9)
        for split, task in trial.evaluations(number)
    )
    return training + updates * OPTIMIZER_SECONDS_PER_WEIGHT[trial.device] + forward * measured


def trial_cost(trial: "BertTrial") -> Cost:
    weights, (width, layers, _) = 4 * trial.encoder.parameters, trial.encoder.shape
    following = [*(epoch.stage for epoch in trial.epochs[1:]), None]
    parts = []
    for number, (key, epoch, after) in enumerate(
        zip(trial.epoch_keys, trial.epochs, following, strict=False), 1
    ):
        # A checkpoint is three times the weights. One stays at each stage's end, and at the last the model too.
        kept = 4 if after is None else 3 if after != epoch.stage else 0
        parts.append(Part(key, epoch_seconds(trial, number), count_steps(epoch), epoch.stage, kept * weights))
    return Cost(
        tuple(parts),
        timed=True,
        memory_bytes=2**30 + 10 * weights,
        # The last checkpoint, the one being written, a mid-epoch one, and the best weights.
        disk_bytes=10 * weights,
        threads=max(12 * layers * width**2 // WEIGHTS_PER_THREAD, 1),
    )
