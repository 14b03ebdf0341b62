"""Time a few steps of a trial on the real data, for `--dry-run`. Nothing is saved.

A step costs a fixed time and a time for each token. Timing a small step and a large one gives both.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from harness.trainers.bert import schedules
from harness.trainers.bert.cost import units_of
from harness.trainers.bert.schedules import Draw, Step
from harness.trainers.bert.tokens import read_tokens
from harness.trainers.bert.training.evaluation import predict
from harness.trainers.bert.training.learner import Learner
from harness.trainers.bert.trial import BertTrial
from harness.trainers.job import Job

SECONDS = 3.0
MAX_ROUNDS = 40
"""Timing stops after `SECONDS` or after this many rounds, whichever comes first."""
WARM_UP = {"cpu": 1, "cuda": 3}
"""Steps to take before timing. On a GPU, the third step of a shape is the first that is only replayed."""
MAX_WORK = {"cpu": 1e11, "cuda": 1e13}
"""The most tokens times weights in one timed call. Beyond this, time is taken to grow in proportion."""
MAX_MEASURED_ROWS = 1000


def rehearse(job: Job, trial: BertTrial) -> dict[str, float]:
    """Time the units of work that `job.rehearse` names, and the loading. Returns the seconds for each unit."""
    began = time.perf_counter()
    data = {
        name: read_tokens(job.ledger.tokens(task.data, trial.encoder.digest))
        for name, task in trial.tasks.items()
    }
    learner = Learner(trial, data, graphs=job.cuda_graphs)
    units = units_of(trial, trial.epochs[0])
    rates = {units.loading: time.perf_counter() - began}
    if units.measured_token in job.rehearse:
        rates[units.measured_token] = _time_evaluation(learner)
    # Of the epochs that share a unit, the one with the most work is timed.
    costliest_first = sorted(enumerate(trial.cost.parts, 1), key=lambda item: -item[1].seconds)
    for number, _ in costliest_first:
        units = units_of(trial, trial.epochs[number - 1])
        if units.step in job.rehearse and units.step not in rates:
            learner.load(learner.model.weights(()), {})
            learner.begin(number)
            rates[units.step], rates[units.trained_token] = _time_steps(learner)
    return rates


def _token_limit(trial: BertTrial) -> float:
    return MAX_WORK[trial.device] / trial.encoder.parameters


def _time_evaluation(learner: Learner) -> float:
    """The seconds that evaluation takes for each token, on the task with the largest dev split."""
    trial = learner.trial
    name, task = max(trial.tasks.items(), key=lambda item: item[1].info.rows.get("dev", 0))
    rows = int(np.clip(_token_limit(trial) / task.tokens_per_example, 1, MAX_MEASURED_ROWS))
    split = learner.data[name]
    split = replace(split, labels=split.labels[:rows])  # A split is as long as its labels.
    tokens = len(split.sequences(np.arange(len(split)), task.max_length, task.head.apart).tokens)
    evaluate = partial(predict, learner.model, name, split, task.max_length, trial.bf16)
    (seconds,) = _mean_seconds([evaluate], warm_up=1)
    return seconds / tokens


def _time_steps(learner: Learner) -> tuple[float, float]:
    """The fixed seconds for a step of the learner's epoch, and the seconds for each token."""
    trial = learner.trial

    def tokens(step: Step) -> int:
        total = 0
        for name, rows in chain.from_iterable(step):
            task = trial.tasks[name]
            total += len(learner.data[name].sequences(rows, task.max_length, task.head.apart).tokens)
        return total

    def take(step: Step) -> None:
        learner.step(0, step)
        learner.meter.drain()  # This waits for a GPU.

    steps = schedules.steps(learner.epoch, trial.seed)
    sample = sorted(steps[:: max(len(steps) // 9, 1)], key=tokens)
    median = sample[len(sample) // 2]
    small = _resized(median, share=0, least=1)
    large = _resized(median, share=min(1, _token_limit(trial) / tokens(median)), least=4)
    small_seconds, large_seconds = _mean_seconds(
        [partial(take, small), partial(take, large)], WARM_UP[trial.device]
    )
    slope = (large_seconds - small_seconds) / (tokens(large) - tokens(small))
    # Noise in the timings must make neither part negative.
    per_token = float(np.clip(slope, 0, large_seconds / tokens(large)))
    return large_seconds - per_token * tokens(large), per_token


def _resized(step: Step, share: float, least: int) -> Step:
    """A step with each batch cut to a share of its size, but with no fewer than `least` rows."""
    return [
        [Draw(task, np.resize(rows, max(least, round(share * len(rows))))) for task, rows in draws]
        for draws in step
    ]


def _mean_seconds(calls: list[Callable[[], object]], warm_up: int) -> list[float]:
    """The mean seconds of each call. The calls take turns, so that a slow moment affects all alike."""
    for call in calls * warm_up:
        call()
    totals = np.zeros(len(calls))
    rounds = 0
    while totals.sum() < SECONDS and rounds < MAX_ROUNDS:
        for index, call in enumerate(calls):
            began = time.perf_counter()
            call()
            totals[index] += time.perf_counter() - began
        rounds += 1
    return (totals / rounds).tolist()
