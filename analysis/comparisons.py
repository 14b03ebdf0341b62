"""Give contrasts between arms their verdicts, corrected as one family."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

from analysis.arms import ArmResults
from analysis.arrivals import delivery_of
from analysis.contrasts import Contrast, Difference
from analysis.measures import Measure
from analysis.stats.decisions import MOST_SEEDS, Decision, Look, Name, decide, planned_looks
from analysis.stats.estimators import Estimator
from analysis.stats.significance import LEVEL, Estimate, holm
from harness.records import Manifest, seed_order

BETTER, WORSE, EQUIVALENT, UNDECIDED = "better", "worse", "equivalent", "not distinguishable"
IDENTICAL, NO_VERDICT = "identical", "no verdict"
REPEATS = {
    False: "the runs repeat exactly, because the seed never reaches the script. Put {seed} in its command",
    True: "the runs repeat exactly, so the script does not use the seed that it gets, and their noise is unknown",
}
"""By whether the command passes the seed."""
ONE_SEED = "one seed cannot show how much seeds vary; run at least two (--seeds 3)"
ONE_RUN = "one run cannot show how much runs vary"
COPIES = "each arm's runs repeat exactly, so their noise is unknown"
TWO_EQUAL = "two equal differences cannot show how much seeds vary; run more"


@dataclass(frozen=True)
class Comparison:
    """A contrast's value on each measure, and the verdict on the one in `measure`."""

    contrast: Contrast
    measure: Measure
    differences: dict[Measure, Difference] = field(default_factory=dict)
    """For each measure on which the arms can be paired."""
    verdict: str = NO_VERDICT
    reason: str = ""
    """Why there is no verdict."""
    decision: Decision | None = None
    p_holm: float | None = None
    provisional: bool = False
    """Whether some of the seeds that its family was to be tested on have yet to finish."""
    doubt: str = ""
    """Why its change may not have reached the script. Then only a difference is believed."""

    @property
    def arm(self) -> ArmResults:
        return self.contrast.arms[0]

    @property
    def reference(self) -> ArmResults:
        return self.contrast.arms[-1]

    @property
    def main(self) -> Difference | None:
        return self.differences.get(self.measure)

    @cached_property
    def seeds_needed(self) -> float | None:
        if self.decision is None or self.decision.decided:
            return None
        if not self.decision.look.first:
            return self.decision.seeds_needed()
        return (
            math.inf
            if self.decision.futile
            else self.decision.look_needed() or max(self.decision.seeds_needed(), MOST_SEEDS + 1)
        )

    @property
    def within_margin(self) -> bool | None:
        if self.doubt and self.verdict == NO_VERDICT:
            return None
        return self.decision.within if self.decision else True if self.verdict == IDENTICAL else None

    @property
    def leaning(self) -> str:
        """For an open comparison, the verdict that its uncorrected interval would give."""
        if self.verdict != UNDECIDED or not (self.decision and self.main and self.main.interval):
            return ""
        low, high = self.main.interval
        if low * high > 0:
            return BETTER if low * self.measure.sign(self.arm.tasks) > 0 else WORSE
        return EQUIVALENT if max(-low, high) < (self.decision.margin or 0) and not self.doubt else ""

    @property
    def wants_seeds(self) -> bool:
        """Whether more seeds could still give it a verdict."""
        return (
            not (self.decision.decided or self.decision.futile) if self.decision else self.reason == TWO_EQUAL
        )


def best_on_dev(
    arms: Sequence[ArmResults], measure: Measure, estimator: Estimator, seeds: Collection[int] | None = None
) -> ArmResults:
    """The arm with the best dev score on these seeds (by default all), or the first arm if none has a result."""

    def merit(arm: ArmResults) -> float:
        values = [
            value for seed, value in arm.values(measure, "dev").items() if seeds is None or seed in seeds
        ]
        if not values:
            return -math.inf
        return measure.sign(arm.tasks) * estimator.score(values)

    return max(arms, key=merit)


@dataclass(frozen=True)
class Judge:
    """Gives verdicts by the rules that a study was run under."""

    margin: float | None = None
    seeds: tuple[int, ...] = ()
    """With `max_seeds`, those that the study started with."""
    max_seeds: int | None = None
    seed_passed: bool | None = None
    imported: bool = False

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(
            manifest.margin, manifest.seeds, manifest.max_seeds, manifest.seed_passed, manifest.imported
        )

    @cached_property
    def looks(self) -> list[Look]:
        """Empty for fixed seeds."""
        return planned_looks(len(self.seeds), self.max_seeds) if self.max_seeds else []

    @property
    def first_seeds(self) -> tuple[int, ...] | None:
        """Those of the first look. None for fixed seeds, where all count."""
        return seed_order(self.seeds, self.looks[0].seeds) if self.looks else None

    def compare(self, contrasts: Mapping[Name, Contrast], measure: Measure) -> dict[Name, Comparison]:
        first = self.first_seeds
        found = {
            name: self._measure(item.on(first) if first else item, measure)
            for name, item in contrasts.items()
        }
        family = [
            name
            for name, c in found.items()
            if c.verdict == NO_VERDICT and (not c.reason or (first and c.reason == TWO_EQUAL))
        ]
        looks = self.looks or [
            Look(max((len(arm.runs) for item in contrasts.values() for arm in item.arms), default=0))
        ]

        def test(name: Name, count: int) -> Estimate | None:
            if count > looks[0].seeds:
                seeds = seed_order(self.seeds, count)
                if not all(arm.ended.issuperset(seeds) for arm in contrasts[name].arms):
                    return None
                found[name] = self._measure(contrasts[name].on(seeds), measure)
            main = found[name].main
            return main.test if main and not found[name].reason else None

        decisions = decide({name: partial(test, name) for name in family}, looks, self.margin)
        p_values = [decision.estimate.p_value for decision in decisions.values()]
        if first or self.margin:
            adjusted = [
                min(p * LEVEL / d.level, 1) for p, d in zip(p_values, decisions.values(), strict=True)
            ]
        else:
            adjusted = holm(p_values)
        arms = {arm for item in contrasts.values() for arm in item.arms}
        provisional = any(
            not arm.ended.issuperset(first) if first else len(arm.ended) < arm.planned for arm in arms
        )
        for (name, decision), p in zip(decisions.items(), adjusted, strict=True):
            found[name] = replace(_decided(found[name], decision), p_holm=p, provisional=provisional)
        return found

    def _measure(self, contrast: Contrast, measure: Measure) -> Comparison:
        """A comparison with its differences, and with any reason why it cannot be tested."""
        arm, *others = contrast.arms
        shared = [
            m
            for m in arm.measures(contrast.split)
            if all(m.task in other.tasks for other in others) and not contrast.obstacle(m)
        ]
        reason = contrast.obstacle(measure)
        differences = {
            m: contrast.difference(m) for m in dict.fromkeys(shared if reason else [measure, *shared])
        }
        comparison = Comparison(contrast, measure, differences, reason=reason)
        if (main := comparison.main) is None:
            return comparison
        delivery = delivery_of(contrast.terms)
        if delivery.failure:
            return replace(comparison, differences=_untested(differences), reason=delivery.failure)
        comparison = replace(comparison, doubt=delivery.doubt)
        if contrast.identical(measure):
            return replace(
                comparison, reason=delivery.doubt, verdict=NO_VERDICT if delivery.doubt else IDENTICAL
            )
        if main.test is None:
            return replace(comparison, reason=ONE_RUN if self.imported else ONE_SEED)
        repeats = all(len(set(side.values(measure, contrast.split).values())) == 1 for side in contrast.arms)
        if repeats and (
            self.seed_passed is False or ((self.seed_passed or self.imported) and main.seeds_only)
        ):
            return replace(
                comparison,
                differences=_untested(differences),
                reason=COPIES if self.imported else REPEATS[bool(self.seed_passed)],
            )
        if main.seeds_only and main.test.seeds == 2 and main.test.error <= 1e-9 * abs(main.value):
            # Two counts tie by chance far too often for a spread of zero to be believed.
            return replace(comparison, reason=TWO_EQUAL)
        return comparison


def _untested(differences: Mapping[Measure, Difference]) -> dict[Measure, Difference]:
    return {measure: replace(difference, test=None) for measure, difference in differences.items()}


def _decided(comparison: Comparison, decision: Decision) -> Comparison:
    assert comparison.main
    gain = decision.estimate.difference * comparison.measure.sign(comparison.arm.tasks) > 0
    verdict = (
        (BETTER if gain else WORSE) if decision.different else EQUIVALENT if decision.within else UNDECIDED
    )
    differences = dict(comparison.differences)
    if decision.look.first or decision.within:
        bounds = decision.interval(decision.level if decision.look.first else LEVEL)
        differences[comparison.measure] = replace(comparison.main, bounds=bounds)
    comparison = replace(comparison, differences=differences, verdict=verdict, decision=decision)
    if verdict == EQUIVALENT and comparison.doubt:
        return replace(comparison, verdict=NO_VERDICT, reason=comparison.doubt)
    return comparison
