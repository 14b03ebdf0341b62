"""The harness as a contender, with the same code that a worker runs."""

from collections.abc import Callable

from harness.bench.workload import MAX_LENGTH, SMART_WEIGHT, Workload
from harness.trainers.bert import schedules
from harness.trainers.bert.training.device import tuned_process
from harness.trainers.bert.training.evaluation import predict
from harness.trainers.bert.training.learner import Learner

Tick = Callable[[Callable[[], float]], None]
"""What a contender calls after each step, passing a function that computes the step's loss on demand.

In the evaluation case, the standard deviation of the predicted probabilities stands in for the loss.
"""


def harness(workload: Workload, tick: Tick) -> None:
    """Run a workload through the harness's `Learner`."""
    with tuned_process(workload.threads):
        learner = Learner(workload.trial(), workload.data())
        if workload.case == "evaluation":
            _evaluate(learner, workload.steps, tick)
        else:
            _train(learner, tick)


def _evaluate(learner: Learner, passes: int, tick: Tick) -> None:
    for _ in range(passes):
        _, probabilities = predict(learner.model, "qqp", learner.data["qqp"], MAX_LENGTH, learner.trial.bf16)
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
