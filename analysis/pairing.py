"""Pair two arms, seed by seed and example by example, and measure their difference."""

from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from analysis.arms import Answers, Arm
from analysis.influence import INFLUENCE
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.significance import (
    Estimate,
    ExampleNoise,
    estimate,
    example_noise,
)
from harness.metrics import METRICS, Array

NO_PREDICTIONS = "the metric cannot be recomputed from stored predictions"
RESAMPLED = "each seed was scored on examples of its own"


@dataclass(frozen=True)
class Difference:
    """Arm minus reference, in the measure's own units, over the seeds that both have finished."""

    by_seed: dict[int, float]
    test: Estimate | None
    """None with one seed."""
    seeds_only: str = ""
    """Why the noise of the examples is not counted, if it is not."""

    @property
    def mean(self) -> float:
        return fmean(self.by_seed.values())

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.test is None:
            return None
        return self.mean - float(self.test.margin), self.mean + float(self.test.margin)


@dataclass
class Pair:
    arm: Arm
    reference: Arm
    split: str
    _noise: dict[Measure, ExampleNoise] = field(default_factory=dict)

    def weights(self, measure: Measure) -> dict[Measure, float]:
        return scored_weights(self.arm.tasks) if measure == TOTAL else {measure: 1.0}

    def by_seed(self, measure: Measure) -> dict[int, float]:
        ours, theirs = self.arm.values(measure, self.split), self.reference.values(measure, self.split)
        return {seed: value - theirs[seed] for seed, value in ours.items() if seed in theirs}

    def answers(self, task: str) -> list[tuple[Answers, Answers]]:
        ours, theirs = self.arm.answers(self.split, task), self.reference.answers(self.split, task)
        return [(answers, theirs[seed]) for seed, answers in ours.items() if seed in theirs]

    def obstacle(self, measure: Measure) -> str:
        """Why the two cannot be paired on this measure, if they cannot."""
        if not self.by_seed(measure):
            return f"no seed has a {self.split} result for both it and its reference"
        if measure == TOTAL and not self._same_total():
            return "its total is made of other tasks, metrics or weights than its reference's"
        for part in self.weights(measure):
            if not self._same_examples(part.task):
                return f"it was scored on other {task_label(part.task)} examples than its reference"
        return ""

    def _same_total(self) -> bool:
        ours, theirs = scored_weights(self.arm.tasks), scored_weights(self.reference.tasks)
        return ours.keys() == theirs.keys() and all(np.isclose(ours[m], theirs[m]) for m in ours)

    def _same_examples(self, task: str) -> bool:
        if pairs := self.answers(task):
            return all(ours.examples is theirs.examples for ours, theirs in pairs)
        hashes = {
            arm.tasks[task].hashes.get(self.split) for arm in (self.arm, self.reference) if task in arm.tasks
        }
        return len(hashes - {None}) < 2

    def _seeds_only(self, measure: Measure) -> str:
        for part in self.weights(measure):
            pairs, task = self.answers(part.task), self.arm.tasks.get(part.task)
            recomputed = task and task.kind and part.metric in METRICS[task.kind]
            if not recomputed or len(pairs) != len(self.by_seed(measure)):
                return NO_PREDICTIONS
            if any(ours.examples is not pairs[0][0].examples for ours, _ in pairs):
                return RESAMPLED
        return ""

    def influences(self, part: Measure) -> Array:
        influence = INFLUENCE[part.metric]
        return np.stack(
            [
                influence(ours.examples.labels, ours.predictions)
                - influence(theirs.examples.labels, theirs.predictions)
                for ours, theirs in self.answers(part.task)
            ]
        )

    def noise(self, part: Measure) -> ExampleNoise:
        if part not in self._noise:
            self._noise[part] = example_noise(self.influences(part))
        return self._noise[part]

    def difference(self, measure: Measure) -> Difference:
        by_seed, seeds_only = self.by_seed(measure), self._seeds_only(measure)
        if len(by_seed) < 2:
            return Difference(by_seed, None, seeds_only)
        parts = {} if seeds_only else self.weights(measure)
        noise = [(weight, self.noise(part)) for part, weight in parts.items()]
        return Difference(by_seed, estimate(np.array(list(by_seed.values())), noise), seeds_only)

    def identical(self, measure: Measure) -> bool:
        """Whether they score the same on every seed and, where that is known, on every example."""
        if any(self.by_seed(measure).values()):
            return False
        parts = {} if self._seeds_only(measure) else self.weights(measure)
        return not any(self.influences(part).any() for part in parts)


def on_examples_alone(arm: Arm, reference: Arm, measure: Measure) -> Difference:
    """The dev difference between two fixed models, whose only noise is the choice of examples."""
    pair = Pair(arm, reference, "dev")
    by_seed = pair.by_seed(measure)
    # A fixed model is one that does the same on a second seed.
    noise = [
        (w, example_noise(pair.influences(part).repeat(2, 0))) for part, w in pair.weights(measure).items()
    ]
    return Difference(by_seed, estimate(np.repeat(list(by_seed.values()), 2), noise))
