"""Give verdicts to contrasts between arms, corrected as one family."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from analysis.arms import ArmResults, counted, seeds_of
from analysis.arrivals import delivery_of
from analysis.checks import with_checks
from analysis.contrasts import LARGEST_TESTED, ONE_CLUSTER, Contrast, Difference
from analysis.measures import Measure
from analysis.stats.decisions import MOST_SEEDS, Decision, Look, Name, decide, planned_looks
from analysis.stats.estimators import Estimator, are_two_equal
from analysis.stats.luck import LUCK, Source, largest_noise, wants_points, with_luck
from analysis.stats.significance import LEVEL, Estimate, holm
from analysis.tuning import FEW_POINTS, NO_TOP_VALUES, RANKS_ONLY, UNTRIED_SPACE, TunedArm, searches_behind
from harness.records import Manifest, seed_order

BETTER, WORSE, EQUIVALENT, UNDECIDED = "better", "worse", "equivalent", "not distinguishable"
IDENTICAL, NO_VERDICT = "identical", "no verdict"

# Reasons why a comparison has no verdict.
SEED_NOT_PASSED = (
    "the runs repeat exactly, because the seed never reaches the script. "
    "To mend that, put {seed} in its command"
)
SEED_NOT_USED = (
    "the runs repeat exactly, so the script does not use the seed that it gets, and their noise is unknown"
)
ONE_SEED = "one seed cannot show how much seeds vary. To get one, run at least two (--seeds 3)"
ONE_RUN = "one run cannot show how much runs vary"
FEW_SURVIVORS = "too few runs survived to show how much runs vary"
COPIES = "each arm's runs repeat exactly, so their noise is unknown"
TWO_EQUAL = "two equal differences cannot show how much seeds vary"
FOLDS_OVERLAP = (
    "the folds share training examples, so a test that takes them as independent would be too confident"
)
BLOWN_UP = f"a run has blown up, to a score of over {LARGEST_TESTED:g} in size"
SAME_ON_ALL_FOLDS = "the runs score the same on every fold, so the code does not seem to use the fold"
ONE_FOLD = "one fold cannot show how much folds vary"


@dataclass(frozen=True)
class Comparison:
    """A contrast's value on each measure, and the verdict on one of the measures."""

    contrast: Contrast
    measure: Measure
    """The measure that the verdict is about."""
    differences: dict[Measure, Difference] = field(default_factory=dict)
    """The difference on each measure on which the arms can be compared."""
    verdict: str = NO_VERDICT
    reason: str = ""
    """Why there is no verdict."""
    decision: Decision | None = None
    """The outcome of the last test. None if the comparison was never tested."""
    p_holm: float | None = None
    """The p value, corrected for the family and for the looks."""
    provisional: bool = False
    """Whether the verdict may still change, because runs that it depends on have yet to finish."""
    doubt: str = ""
    """Why the arm's change may not have reached the script. With a doubt, only a difference is believed."""

    @property
    def arm(self) -> ArmResults:
        return self.contrast.arms[0]

    @property
    def reference(self) -> ArmResults:
        return self.contrast.arms[-1]

    @property
    def main(self) -> Difference | None:
        """The difference on the judged measure. None if the arms cannot be compared on that measure."""
        return self.differences.get(self.measure)

    @property
    def leaves_out_runs(self) -> bool:
        """Whether the difference is paired, and uses fewer repeats than some arm has."""
        if self.main is None:
            return False
        return 0 < len(self.main.by_repeat) < max(len(arm.runs) for arm in self.contrast.arms)

    @property
    def is_by_example(self) -> bool:
        """Whether the runs gave scores by example, or the examples alone give the verdict."""
        if self.main is None:
            return False
        return self.main.examples_only or any(task.kind == "scores" for task in self.contrast.tasks.values())

    @property
    def is_fixed(self) -> bool:
        """Whether more seeds would only repeat the runs, as the runs show or the study says."""
        if self.main is None:
            return False
        is_declared = all(arm.is_deterministic and len(seeds_of(arm.runs)) == 1 for arm in self.contrast.arms)
        return self.main.examples_only or is_declared

    @cached_property
    def seeds_needed(self) -> float | None:
        """How many seeds in all would decide an open comparison. Infinite if no number would; None if not open."""
        decision = self.decision
        if decision is None or decision.decided or decision.objection:
            return None
        if self.is_fixed:
            return math.inf
        if not decision.look.is_sequential:
            return decision.seeds_needed()
        if decision.futile:
            return math.inf
        return decision.look_needed() or max(decision.seeds_needed(), MOST_SEEDS + 1)

    @cached_property
    def examples_needed(self) -> float | None:
        """How many examples in all would decide an open comparison that more seeds would not. Otherwise None.

        Infinite if a thousand times as many would not. Where the examples come in clusters, the clusters must grow in
        number, and not in size.
        """
        main, decision = self.main, self.decision
        if main is None or decision is None or self.seeds_needed != math.inf:
            return None
        if main.seeds_only or self.contrast.fold_count or decision.estimate.is_on_ranks:
            return None
        examples = sum(len(found.ids) for found in self.contrast.example_sets(self.measure))
        return float(np.ceil(examples * decision.examples_needed()))

    @property
    def within_margin(self) -> bool | None:
        """Whether the difference is shown to be smaller than the margin. None if nothing can be said."""
        if self.doubt and self.verdict == NO_VERDICT:
            return None
        if self.decision:
            return self.decision.within
        return True if self.verdict == IDENTICAL else None

    @property
    def leaning(self) -> str:
        """For an open comparison, the verdict that the uncorrected interval would give. Otherwise ""."""
        if self.verdict != UNDECIDED or not (self.decision and self.main and self.main.interval):
            return ""
        if self.decision.estimate.checks and not replace(self.decision, look=Look(0), sharing=1).decided:
            return ""
        low, high = self.main.interval
        if low * high > 0:
            return self.better_or_worse(low)
        if max(-low, high) < (self.decision.margin or 0) and not self.doubt:
            return EQUIVALENT
        return ""

    @property
    def caveat(self) -> str:
        """Why an undecided comparison's interval is no evidence, though it excludes 0 or lies within the margin.

        This is the reason of the second test, or `Check`, that fails even without correction. "" if there is none.
        """
        if self.verdict != UNDECIDED or self.decision is None or self.decision.look.is_sequential:
            return ""
        return replace(self.decision, sharing=1).objection

    def differs_on(self, measure: Measure) -> bool:
        """Whether the verdict, or for another measure the uncorrected interval, shows a difference."""
        if measure == self.measure:
            return self.verdict in (BETTER, WORSE)
        difference = self.differences.get(measure)
        if difference is None or difference.interval is None:
            return False
        low, high = difference.interval
        return low * high > 0

    def better_or_worse(self, difference: float) -> str:
        """The verdict for a difference of this sign, given the measure's direction."""
        return BETTER if difference * self.contrast.sign(self.measure) > 0 else WORSE

    @property
    def wants_seeds(self) -> bool:
        """Whether more seeds could still give the comparison a verdict."""
        if self.main and self.main.examples_only:
            return False
        if self.decision:
            return not self.decision.is_closed
        return self.reason == TWO_EQUAL

    @property
    def _counts_luck(self) -> bool:
        return bool(self.decision and any(noise.name == LUCK for noise in self.decision.estimate.other_noise))

    @cached_property
    def open_by(self) -> Source | None:
        """The largest source of noise in an undecided comparison of tuned arms. None for any other comparison."""
        if self.decision and self._counts_luck and self.verdict == UNDECIDED:
            return largest_noise(self.decision)
        return None

    def wants_points(self, can_add_seeds: bool) -> bool:
        """Whether more points of the arms' searches would do more for a verdict than more seeds."""
        if self.decision and self.open_by:
            return wants_points(self.decision, can_add_seeds)
        return self.reason in (FEW_POINTS, UNTRIED_SPACE)


def set_apart(comparisons: Iterable[Comparison], measure: Measure) -> set[ArmResults]:
    """The arms on either side of the comparisons that show a difference on a measure."""
    return {arm for found in comparisons if found.differs_on(measure) for arm in found.contrast.arms}


def best_on_dev(
    arms: Sequence[ArmResults], measure: Measure, estimator: Estimator, seeds: Collection[int] | None = None
) -> ArmResults:
    """The arm with the best dev score on these seeds (by default all), or the first arm if none has a result."""

    def merit(arm: ArmResults) -> float:
        by_repeat = counted(arm, measure, "dev", estimator, arm.tasks)
        values = [value for repeat, value in by_repeat.items() if seeds is None or repeat.seed in seeds]
        if not values or not arm.tasks:
            return -math.inf
        return measure.sign(arm.tasks) * estimator.score(values)

    return max(arms, key=merit)


@dataclass(frozen=True)
class Judge:
    """Gives verdicts by the rules that a study was run under. All fields but `tuned` come from the study's manifest."""

    margin: float | None = None
    seeds: tuple[int, ...] = ()
    """The seeds that the study started with. They matter only with `max_seeds`."""
    max_seeds: int | None = None
    seed_passed: bool | None = None
    shared_seeds: bool = True
    tuned: Mapping[str, TunedArm] = field(default_factory=dict)
    """The search of each tuned arm, by arm name. A verdict on such arms counts the luck of their searches."""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        return cls(
            manifest.margin,
            manifest.seeds,
            manifest.max_seeds,
            manifest.seed_passed,
            manifest.holds.shared_seeds,
        )

    @cached_property
    def looks(self) -> list[Look]:
        """The looks of a study that adds seeds. Empty for a study with fixed seeds."""
        if not self.max_seeds:
            return []
        return planned_looks(len(self.seeds), self.max_seeds)

    @property
    def first_seeds(self) -> tuple[int, ...] | None:
        """The seeds of the first look. None for a study with fixed seeds, where all seeds count."""
        if not self.looks:
            return None
        return seed_order(self.seeds, self.looks[0].seeds)

    def compare(self, contrasts: Mapping[Name, Contrast], measure: Measure) -> dict[Name, Comparison]:
        """Judge a family of contrasts, with 5% as the chance of any wrong verdict in the family.

        Args:
            contrasts: The family, under names of any kind.
            measure: The measure that the verdicts are about.

        Returns:
            A comparison for each contrast, under the same name.
        """
        arms = {arm for contrast in contrasts.values() for arm in contrast.arms}
        looks = self.looks or [Look(max((len(seeds_of(arm.runs)) for arm in arms), default=0))]
        comparisons = {name: self._first_look(contrast, measure) for name, contrast in contrasts.items()}

        def estimate_at(name: Name, count: int) -> Estimate | None:
            """Bring a comparison up to the first `count` seeds. None if those seeds give no test."""
            if count > looks[0].seeds:
                seeds = seed_order(self.seeds, count)
                if not all(arm.ended_seeds.issuperset(seeds) for arm in contrasts[name].arms):
                    return None
                comparisons[name] = self._measure(contrasts[name].on_seeds(seeds), measure)
            main = comparisons[name].main
            if main is None or comparisons[name].reason:
                return None
            return main.test

        family = [name for name, comparison in comparisons.items() if self._is_testable(comparison)]
        decisions = decide({name: partial(estimate_at, name) for name in family}, looks, self.margin)
        p_values = self._corrected_p_values(decisions.values())
        provisional = any(map(self._awaits_first_look, arms))
        provisional |= any(search.tuning.is_provisional for search in self.tuned.values())
        for (name, decision), p_value in zip(decisions.items(), p_values, strict=True):
            decided = _with_verdict(comparisons[name], decision)
            awaits_added_seeds = not decision.is_closed and any(map(_has_runs_to_come, contrasts[name].arms))
            comparisons[name] = replace(
                decided, p_holm=p_value, provisional=provisional or awaits_added_seeds
            )
        return comparisons

    def _first_look(self, contrast: Contrast, measure: Measure) -> Comparison:
        if self.first_seeds:
            contrast = contrast.on_seeds(self.first_seeds)
        return self._measure(contrast, measure)

    def _is_testable(self, comparison: Comparison) -> bool:
        """Whether the comparison can be tested at the first look or at a later one."""
        if comparison.reason == TWO_EQUAL:
            return bool(self.looks)
        return comparison.verdict == NO_VERDICT and not comparison.reason

    def _awaits_first_look(self, arm: ArmResults) -> bool:
        """Whether some of the arm's runs for the first look, or for the only look, have yet to end."""
        if self.first_seeds:
            return not arm.ended_seeds.issuperset(self.first_seeds)
        return _has_runs_to_come(arm)

    def _corrected_p_values(self, decisions: Collection[Decision]) -> list[float]:
        if self.looks or self.margin:
            return [min(decision.p_value * LEVEL / decision.level, 1) for decision in decisions]
        return holm([decision.p_value for decision in decisions])

    def _measure(self, contrast: Contrast, measure: Measure) -> Comparison:
        """A comparison with its differences, and with the reason why no test is possible, if there is one."""
        comparison = self._measure_runs(contrast, measure)
        searches = searches_behind(((weight, arm.info) for weight, arm in contrast.terms), self.tuned)
        return _with_search_luck(comparison, searches) if searches else comparison

    def _measure_runs(self, contrast: Contrast, measure: Measure) -> Comparison:
        """A comparison with its differences and any reason why no test is possible, without the luck of any search."""
        obstacle = contrast.obstacle(measure)
        measures = _comparable_measures(contrast)
        if not obstacle:
            measures.insert(0, measure)
        differences = {shown: contrast.difference(shown) for shown in dict.fromkeys(measures)}
        if not obstacle:
            differences[measure] = with_checks(contrast, measure, differences[measure])
        comparison = Comparison(contrast, measure, differences, reason=obstacle)
        main = comparison.main
        if main is None:
            return comparison

        delivery = delivery_of(contrast.terms)
        if delivery.failure:
            return _without_tests(comparison, delivery.failure)
        comparison = replace(comparison, doubt=delivery.doubt)
        if contrast.is_blocked_by_folds:
            return replace(comparison, reason=ONE_FOLD if contrast.fold_count == 1 else FOLDS_OVERLAP)
        if contrast.is_zero(measure) and not _loses_unequally(contrast, measure):
            if delivery.doubt:
                return replace(comparison, reason=delivery.doubt)
            return replace(comparison, verdict=IDENTICAL)
        if main.test is None:
            return replace(comparison, reason=self._why_no_test(contrast, measure))
        if main.examples_only or main.test.is_on_ranks:
            return comparison

        are_copies = all(len(set(arm.values(measure, contrast.split).values())) == 1 for arm in contrast.arms)
        if are_copies and contrast.fold_count and main.seeds_only:
            return _without_tests(comparison, SAME_ON_ALL_FOLDS)
        if are_copies and not contrast.fold_count and (reason := self._why_copies_prove_nothing(main)):
            return _without_tests(comparison, reason)
        if main.seeds_only and are_two_equal(list(main.by_repeat.values())):
            # Two counts tie by chance far too often for a spread of zero to be believed.
            return replace(comparison, reason=TWO_EQUAL)
        return comparison

    def _why_no_test(self, contrast: Contrast, measure: Measure) -> str:
        if contrast.has_blown_up(measure):
            return BLOWN_UP
        if contrast.has_one_cluster(measure) and not contrast.fold_count:
            return ONE_CLUSTER
        if (
            any(arm.lost(measure, contrast.split) for arm in contrast.arms)
            and not contrast.estimator.ranks_failures
        ):
            return FEW_SURVIVORS
        return ONE_SEED if self.shared_seeds else ONE_RUN

    def _why_copies_prove_nothing(self, main: Difference) -> str:
        """Why there is no verdict where each arm's runs all have one score, or "" if the test is valid anyway."""
        if self.seed_passed is False:
            return SEED_NOT_PASSED if self.shared_seeds else COPIES
        if not main.seeds_only:
            # The examples' noise still gives the test something to go by.
            return ""
        if not self.shared_seeds:
            return COPIES
        return SEED_NOT_USED if self.seed_passed else ""


def _has_runs_to_come(arm: ArmResults) -> bool:
    return len(arm.ended) < arm.planned


def _loses_unequally(contrast: Contrast, measure: Measure) -> bool:
    """Whether some arm lost a run that another did not."""
    first, *others = (contrast.own_repeats(arm.lost(measure, contrast.split)) for arm in contrast.arms)
    return any(lost != first for lost in others)


def _comparable_measures(contrast: Contrast) -> list[Measure]:
    """The first arm's shown measures on which all arms of the contrast can be compared."""
    arm, *others = contrast.arms
    return [
        measure
        for measure in arm.shown_measures(contrast.split)
        if all(measure.task in other.tasks for other in others) and not contrast.obstacle(measure)
    ]


def _without_tests(comparison: Comparison, reason: str) -> Comparison:
    """The comparison with no intervals, and with this reason for having no verdict."""
    differences = {measure: replace(found, test=None) for measure, found in comparison.differences.items()}
    return replace(comparison, differences=differences, reason=reason)


def _with_search_luck(comparison: Comparison, searches: Mapping[TunedArm, float]) -> Comparison:
    """Add the luck of the arms' searches to a comparison's tests, so that the verdict is about the tuned methods.

    `searches` gives each search's weight in the contrast. A difference whose luck is unknown loses its test.
    """
    differences = {}
    for measure, difference in comparison.differences.items():
        found = [
            search.sample(weight, measure, comparison.contrast.split) for search, weight in searches.items()
        ]
        samples = [sample for sample in found if sample]
        test = None
        if difference.test and not difference.test.is_on_ranks and len(samples) == len(searches):
            test = with_luck(difference.test, samples)
        differences[measure] = replace(difference, test=test)
    main, reason = comparison.main, comparison.reason
    if main and main.test and not differences[comparison.measure].test and comparison.verdict != IDENTICAL:
        obstacle = next((search.obstacle for search in searches if search.obstacle), NO_TOP_VALUES)
        reason = RANKS_ONLY if main.test.is_on_ranks else obstacle
    return replace(comparison, differences=differences, reason=reason)


def _with_verdict(comparison: Comparison, decision: Decision) -> Comparison:
    """The comparison with the verdict that a decision gives, and the interval that the verdict rests on."""
    assert comparison.main
    differences = dict(comparison.differences)
    if decision.look.is_sequential or decision.within:
        level = decision.level if decision.look.is_sequential else LEVEL
        differences[comparison.measure] = replace(comparison.main, bounds=decision.interval(level))
    comparison = replace(comparison, differences=differences, decision=decision)
    if decision.different:
        return replace(comparison, verdict=comparison.better_or_worse(float(decision.estimate.difference)))
    if decision.objection:
        return replace(comparison, verdict=NO_VERDICT, reason=decision.objection)
    if not decision.within:
        return replace(comparison, verdict=UNDECIDED)
    if comparison.doubt:
        return replace(comparison, verdict=NO_VERDICT, reason=comparison.doubt)
    return replace(comparison, verdict=EQUIVALENT)
