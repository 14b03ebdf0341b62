"""Compare arms with their references.

Two arms are paired seed by seed and example by example. The verdicts of one table are corrected together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from analysis.arms import Answers, ArmResults
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.stats.influence import INFLUENCE
from analysis.stats.significance import (
    LEVEL,
    Estimate,
    ExampleNoise,
    estimate,
    example_noise,
    holm,
    seeds_to_decide,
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
    """An arm and its reference on one split."""

    arm: ArmResults
    reference: ArmResults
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


def on_examples_alone(arm: ArmResults, reference: ArmResults, measure: Measure) -> Difference:
    """The dev difference between two fixed models, whose only noise is the choice of examples."""
    pair = Pair(arm, reference, "dev")
    by_seed = pair.by_seed(measure)
    # A fixed model is one that does the same on a second seed.
    noise = [
        (w, example_noise(pair.influences(part).repeat(2, 0))) for part, w in pair.weights(measure).items()
    ]
    return Difference(by_seed, estimate(np.repeat(list(by_seed.values()), 2), noise))


BETTER, WORSE, UNDECIDED = "better", "worse", "not distinguishable"
IDENTICAL, NO_VERDICT = "identical", "no verdict"
REPEATS = {
    False: "the runs repeat exactly, because the seed never reaches the script. Put {seed} in its command",
    True: "the runs repeat exactly, so the script does not use the seed that it gets, and their noise is unknown",
}
"""By whether the command passes the seed."""
ONE_SEED = "one seed cannot show how much seeds vary; run at least two (--seeds 3)"


@dataclass(frozen=True)
class Comparison:
    """An arm's differences from its reference, and the verdict on the one in `measure`."""

    arm: ArmResults
    reference: ArmResults
    measure: Measure
    differences: dict[Measure, Difference] = field(default_factory=dict)
    """For each measure on which the two can be paired."""
    verdict: str = NO_VERDICT
    reason: str = ""
    """Why there is no verdict."""
    p_holm: float | None = None
    seeds_needed: float | None = None

    @property
    def main(self) -> Difference | None:
        return self.differences.get(self.measure)


def best(arms: Sequence[ArmResults], measure: Measure) -> ArmResults:
    """The arm with the best mean on dev; the first, if none has finished."""

    def merit(arm: ArmResults) -> float:
        values = arm.values(measure, "dev")
        return measure.sign(arm.tasks) * fmean(values.values()) if values else -np.inf

    return max(arms, key=merit)


def compare_all(
    pairs: Sequence[tuple[ArmResults, ArmResults]],
    measure: Measure,
    split: str,
    seed_passed: bool | None = None,
) -> dict[str, Comparison]:
    """Compare (arm, reference) pairs as one family, by the arm's name."""
    found = {arm.name: _compare(arm, reference, measure, split, seed_passed) for arm, reference in pairs}
    tests = {
        name: c.main.test
        for name, c in found.items()
        if c.main and c.main.test and c.verdict == NO_VERDICT and not c.reason
    }
    adjusted = holm([float(test.p_value) for test in tests.values()])
    undecided = sum(p >= LEVEL for p in adjusted)
    for (name, test), p in zip(tests.items(), adjusted, strict=True):
        if p < LEVEL:
            gain = test.difference * measure.sign(found[name].arm.tasks) > 0
            found[name] = replace(found[name], verdict=BETTER if gain else WORSE, p_holm=p)
        else:
            # Holm's procedure stopped at this level, so it is the one that a p-value has to get under.
            needed = seeds_to_decide(test, LEVEL / undecided)
            found[name] = replace(found[name], verdict=UNDECIDED, p_holm=p, seeds_needed=needed)
    return found


def _compare(
    arm: ArmResults, reference: ArmResults, measure: Measure, split: str, seed_passed: bool | None
) -> Comparison:
    pair = Pair(arm, reference, split)
    shared = [m for m in arm.measures if m.task in reference.tasks and not pair.obstacle(m)]
    reason = pair.obstacle(measure)
    differences = {m: pair.difference(m) for m in dict.fromkeys(shared if reason else [measure, *shared])}
    comparison = Comparison(arm, reference, measure, differences, reason=reason)
    if (main := comparison.main) is None:
        return comparison
    if pair.identical(measure):
        return replace(comparison, verdict=IDENTICAL)
    if main.test is None:
        return replace(comparison, reason=ONE_SEED)
    repeats = all(len(set(side.values(measure, split).values())) == 1 for side in (arm, reference))
    if repeats and (seed_passed is False or (seed_passed and main.seeds_only)):
        untested = {m: replace(difference, test=None) for m, difference in differences.items()}
        return replace(comparison, differences=untested, reason=REPEATS[bool(seed_passed)])
    if main.seeds_only and main.test.seeds == 2 and main.test.error <= 1e-9 * abs(main.mean):
        # Two counts tie by chance far too often for a spread of zero to be believed.
        return replace(comparison, reason="two equal differences cannot show how much seeds vary; run more")
    return comparison
