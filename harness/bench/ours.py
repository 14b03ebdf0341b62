"""The harness as a contender: the very code that a worker runs."""

from collections.abc import Callable

import torch

from harness.bench.workload import MAX_LENGTH, SMART_WEIGHT, Workload
from harness.training import schedules
from harness.training.evaluation import predict
from harness.training.hardware import keep_freed_memory
from harness.training.learner import Learner

Tick = Callable[[Callable[[], float]], None]
"""Called after each step, with a function that gives the step's loss if that is wanted."""


def harness(workload: Workload, tick: Tick) -> None:
    torch.set_flush_denormal(True)
    keep_freed_memory()
    trial, data = workload.trial(), workload.data()
    learner = Learner(trial, data)
    if workload.case == "evaluation":
        for _ in range(workload.steps):
            probabilities = predict(learner.model, "qqp", data["qqp"], MAX_LENGTH).probabilities
            assert probabilities is not None
            tick(probabilities[:, 1].std)
        return
    learner.begin(1)

    def loss() -> float:
        weights = {"loss": 1.0, "smart/penalty": SMART_WEIGHT}
        logged = learner.meter.drain()
        return sum(weights.get(name.rpartition("/")[0], 0) * value for name, value in logged.items())

    for index, step in enumerate(schedules.steps(trial.epochs[0], trial.seed)):
        learner.step(index, step)
        tick(loss)
