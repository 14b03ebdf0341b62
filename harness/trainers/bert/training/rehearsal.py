"""Time a few of a trial's steps on its own data, for `--dry-run`. Nothing is saved.

A step costs a fixed time and a time for each token. Timing a small step and a large one gives both.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from harness.trainers.bert import schedules
from harness.trainers.bert.cost import units_of
from harness.trainers.bert.schedules import Draw, Step
from harness.trainers.bert.tokens import read_tokens
from harness.trainers.bert.training.evaluation import predict
from harness.trainers.bert.training.learner import Learner
from harness.trainers.bert.trial import BertTrial
from harness.trainers.job import Job

SECONDS, MAX_ROUNDS = 3.0, 40
"""Timing goes on for this long, or this often."""
WARM_UP = {"cpu": 1, "cuda": 3}
"""On a GPU, the third step of a shape is the first that is only replayed."""
MAX_WORK = {"cpu": 1e11, "cuda": 1e13}
"""Tokens times weights in one timed call. Beyond this, time is taken to grow in proportion."""
MAX_MEASURED_ROWS = 1000


def rehearse(job: Job, trial: BertTrial) -> dict[str, float]:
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
    by_work = sorted(enumerate(trial.cost.parts, 1), key=lambda item: -item[1].seconds)
    for number, _ in by_work:
        units = units_of(trial, trial.epochs[number - 1])
        if units.step in job.rehearse and units.step not in rates:
            learner.load(learner.model.weights(()), {})
            learner.begin(number)
            rates[units.step], rates[units.trained_token] = _time_steps(learner)
    return rates


def _token_limit(trial: BertTrial) -> float:
    return MAX_WORK[trial.device] / trial.encoder.parameters


def _time_evaluation(learner: Learner) -> float:
    trial = learner.trial
    name, task = max(trial.tasks.items(), key=lambda item: item[1].info.rows.get("dev", 0))
    split, rows = (
        learner.data[name],
        int(np.clip(_token_limit(trial) / task.tokens_per_example, 1, MAX_MEASURED_ROWS)),
    )
    split = replace(split, labels=split.labels[:rows])
    tokens = len(split.sequences(np.arange(len(split)), task.max_length, task.head.apart).tokens)
    (seconds,) = _mean_seconds([partial(predict, learner.model, name, split, task.max_length, trial.bf16)], 1)
    return seconds / tokens


def _time_steps(learner: Learner) -> tuple[float, float]:
    """The seconds for a step of no tokens, and for each token."""
    trial = learner.trial

    def tokens(step: Step) -> int:
        setups = ((learner.data[task], rows, trial.tasks[task]) for draws in step for task, rows in draws)
        return sum(
            len(data.sequences(rows, task.max_length, task.head.apart).tokens) for data, rows, task in setups
        )

    def resized(step: Step, share: float, least: int) -> Step:
        return [
            [Draw(task, np.resize(rows, max(least, round(share * len(rows))))) for task, rows in draws]
            for draws in step
        ]

    def take(step: Step) -> None:
        learner.step(0, step)
        learner.meter.drain()  # This waits for a GPU.

    steps = schedules.steps(learner.epoch, trial.seed)
    sample = sorted(steps[:: max(len(steps) // 9, 1)], key=tokens)
    usual = sample[len(sample) // 2]
    small, large = resized(usual, 0, 1), resized(usual, min(1, _token_limit(trial) / tokens(usual)), 4)
    short, long = _mean_seconds([partial(take, small), partial(take, large)], WARM_UP[trial.device])
    per_token = float(np.clip((long - short) / (tokens(large) - tokens(small)), 0, long / tokens(large)))
    return long - per_token * tokens(large), per_token


def _mean_seconds(calls: list[Callable[[], object]], warm_up: int) -> list[float]:
    """The calls take turns, so that a slow moment falls on all of them."""
    for call in calls * warm_up:
        call()
    totals, rounds = np.zeros(len(calls)), 0
    while totals.sum() < SECONDS and rounds < MAX_ROUNDS:
        for index, call in enumerate(calls):
            began = time.perf_counter()
            call()
            totals[index] += time.perf_counter() - began
        rounds += 1
    return (totals / rounds).tolist()
