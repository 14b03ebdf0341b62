"""Where models go wrong: confusion counts, and which examples each gets right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.arms import Answers, Arm
from harness.metrics import Array, confusion
from harness.records import TaskInfo

# Escandon, Rivas and Uribe count an STS prediction as right within half a point, a tenth of its scale.
STS_TOLERANCE = 0.5
SHARE_OF_RANGE = 0.1


def tolerance(task: TaskInfo, labels: Array) -> float:
    """The largest error that still counts as right."""
    if task.kind == "classification":
        return 0.0
    return STS_TOLERANCE if task.dataset == "sts" else SHARE_OF_RANGE * float(np.ptp(labels))


def mean_counts(arm: Arm, task: str) -> Array:
    """Dev counts with the true class by row, as a mean over seeds."""
    answers = arm.answers("dev", task).values()
    largest = max(max(a.examples.labels.max(), a.predictions.max()) for a in answers)
    size = max(len(arm.tasks[task].classes), int(largest) + 1)
    return np.mean([confusion(a.examples.labels, a.predictions, size) for a in answers], axis=0)


def is_right(task: TaskInfo, answers: Answers) -> Array:
    labels = answers.examples.labels
    return np.abs(answers.predictions - labels) <= tolerance(task, labels)


@dataclass(frozen=True)
class Agreement:
    """Several arms on one task's dev examples. Counts are means over the seeds that all have."""

    arms: list[Arm]
    seeds: list[int]
    right: Array
    """Booleans of shape (arms, seeds, examples)."""

    @property
    def only(self) -> Array:
        """For each arm, the examples that it alone gets right."""
        return (self.right & (self.right.sum(0) == 1)).sum(2).mean(1)

    @property
    def overlap(self) -> Array:
        """For each pair, the examples that both get right, as a share of those that either does."""
        flat = self.right.reshape(len(self.arms), -1).astype(np.float64)
        both = flat @ flat.T
        either = both.diagonal()[:, None] + both.diagonal() - both
        return both / np.maximum(either, 1)


def agreement(arms: Sequence[Arm], task: str) -> Agreement | None:
    """Among the arms that share the first one's examples. None unless there are two."""
    answers = {arm: found for arm in arms if (found := arm.answers("dev", task))}
    if not answers:
        return None
    examples = next(iter(next(iter(answers.values())).values())).examples
    kept = [arm for arm, found in answers.items() if all(a.examples is examples for a in found.values())]
    if len(kept) < 2 or not (seeds := [s for s in answers[kept[0]] if all(s in answers[a] for a in kept)]):
        return None
    right = [[is_right(arm.tasks[task], answers[arm][seed]) for seed in seeds] for arm in kept]
    return Agreement(kept, seeds, np.array(right))
