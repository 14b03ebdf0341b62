"""The harness as a contender: the very code that a worker runs."""

from collections.abc import Callable

from harness.bench.workload import MAX_LENGTH, SMART_WEIGHT, Workload
from harness.trainers.bert import schedules
from harness.trainers.bert.training.device import tuned_process
from harness.trainers.bert.training.evaluation import predict
from harness.trainers.bert.training.learner import Learner

Tick = Callable[[Callable[[], float]], None]
"""Called after each step, with a function that gives the step's loss if that is wanted."""


def harness(workload: Workload, tick: Tick) -> None:
    with tuned_process(workload.threads):
        learner = Learner(workload.trial(), workload.data())
        if workload.case == "evaluation":
            _evaluate(learner, workload.steps, tick)
        else:
            _train(learner, tick)


def _evaluate(learner: Learner, passes: int, tick: Tick) -> None:
    for _ in range(passes):
        probabilities = predict(
            learner.model, "qqp", learner.data["qqp"], MAX_LENGTH, learner.trial.bf16
        ).probabilities
        assert probabilities is not None
        tick(probabilities[:, 1].std)


def _train(learner: Learner, tick: Tick) -> None:
    learner.begin(1)

    def loss() -> float:
        weights = {"loss": 1.0, "smart/penalty": SMART_WEIGHT}
        logged = learner.meter.drain()
        return sum(weights.get(name.rpartition("/")[0], 0) * value for name, value in logged.items())

    for index, step in enumerate(schedules.steps(learner.epoch, learner.trial.seed)):
        learner.step(index, step)
        tick(loss)
