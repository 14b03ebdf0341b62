"""Rough costs, for dry runs, progress bars and the choice of a worker count."""

from dataclasses import dataclass

from harness.training.schedules import count_examples, count_steps
from harness.training.trial import AnyTrial, Trial

FLOPS = {"cpu": 40e9, "cuda": 150e12}
"""About what training sustains on one core, and a guess at a recent GPU. A busy machine can take twice as long."""
PASS_SECONDS_PER_LAYER = {"cpu": 1.5e-3, "cuda": 0.4e-3}
OPTIMIZER_SECONDS_PER_WEIGHT = {"cpu": 0.8e-9, "cuda": 0.015e-9}
USUAL_TRAIN_SAMPLE = 500
MAX_THREADS = 64
WEIGHTS_PER_THREAD = 1_000_000
"""Below this, threads spend longer meeting than multiplying."""
SMART_PASSES = 2.7
"""One clean pass, one with no weight gradients, and one perturbed."""


def epoch_seconds(trial: Trial, number: int) -> float:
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


def epoch_costs(trial: AnyTrial) -> dict[str, float]:
    """Seconds by state key. A user's trainer is one unit of unknown size."""
    if not isinstance(trial, Trial):
        return {trial.key: 1.0}
    return {state: epoch_seconds(trial, number) for number, state in enumerate(trial.states) if number}


def weights_bytes(trial: AnyTrial) -> int:
    return 4 * trial.encoder.parameters if isinstance(trial, Trial) else 0


def working_disk_bytes(trial: AnyTrial) -> int:
    """The last checkpoint, the one being written and a mid-epoch one (3 x the weights each), and the best."""
    return 10 * weights_bytes(trial)


@dataclass(frozen=True)
class Demand:
    """What a command asks of the machine."""

    trials: int
    """Finished ones too: the thread count, and with it the last bits, must not change on resume."""
    memory_bytes: int
    """For the largest trial."""
    threads: int = MAX_THREADS
    """The most that one trial can put to use."""

    @classmethod
    def of(cls, trials: int, samples: list[AnyTrial]) -> "Demand":
        shapes = [trial.encoder.shape for trial in samples if isinstance(trial, Trial)]
        useful = max(
            (12 * layers * width**2 // WEIGHTS_PER_THREAD for width, layers, _ in shapes), default=MAX_THREADS
        )
        return cls(trials, 2**30 + 10 * max(map(weights_bytes, samples)), min(max(useful, 1), MAX_THREADS))
