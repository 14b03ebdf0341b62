"""What a table says of its test where the sample is examples, clusters or folds, or where runs were lost."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from analysis.arms import ArmResults
from analysis.comparisons import BETTER, ONE_RUN, ONE_SEED, Comparison
from analysis.findings import Findings
from analysis.stats.decisions import rarest_failure
from analysis.tables.notes import grouped, row_listing, short_listing

FEW_CLEAN_RUNS = 10
"""With fewer runs than this, an arm that often fails may have had no failure by luck."""


def counted_noise(findings: Findings, split: str, tested: Sequence[Comparison]) -> str:
    """The sources of noise that the intervals of `tested` count, as a phrase for the caption, such as "seed noise"."""
    differences = [found.main for found in tested if found.main]
    if findings.has_folds:
        return "the noise of the folds and their overlap (Nadeau and Bengio 2003)"
    if all(difference.seeds_only for difference in differences):
        return "seed noise"
    if not any(found.is_by_example for found in tested):
        return f"seed and {findings.split_name(split)}-set noise"
    if all(difference.examples_only for difference in differences):
        return f"the noise of {_examples_phrase(tested)}"
    return f"the noise of the seeds and of {_examples_phrase(tested)}"


def _examples_phrase(tested: Sequence[Comparison]) -> str:
    """A phrase for the examples that the comparisons were tested on, such as "500 examples in 20 clusters".

    The phrase has no numbers if they differ between the comparisons.
    """
    by_comparison = (found.contrast.example_sets(found.measure) for found in tested)
    sizes = {
        (sum(len(own.ids) for own in sets), sum(own.cluster_count for own in sets))
        for sets in by_comparison
        if sets
    }
    if len(sizes) > 1:
        return "the clusters of examples" if any(clusters for _, clusters in sizes) else "the examples"
    ((examples, clusters),) = sizes
    if clusters:
        return f"{examples:,} examples in {clusters:,} clusters"
    return f"{examples:,} examples"


def method_notes(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The notes on what a table's test leaves out, and on what would decide the open rows."""
    yield from _single_runs(findings, comparisons)
    for caveat, names in grouped((found.caveat, found.arm.label) for found in comparisons):
        yield f"The interval is no evidence for {names}: {caveat}."
    yield from _lost_runs(findings, comparisons)
    yield from _clean_by_luck(findings, comparisons)
    yield from _more_examples(comparisons)


def _single_runs(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Notes on verdicts from the examples alone, and on how to get such verdicts."""
    is_declared = findings.manifest.deterministic
    fixed = [found for found in comparisons if found.main and found.main.examples_only]
    if any(len(arm.runs) == 1 for found in fixed for arm in found.contrast.arms):
        yield "With one run of an arm, the test leaves out how much a rerun or another seed would change its scores."
    elif fixed:
        yield "The runs repeat exactly, so the test leaves out how much another seed would change the scores."
    if is_declared and (varying := [arm.label for arm in findings.arms if _varies(findings, arm)]):
        yield f"The study is marked deterministic, but the runs of {short_listing(varying)} differ, so seeds count too."
    if not findings.holds.setup and any(found.reason == ONE_RUN for found in comparisons):
        yield "To judge single evaluations by their examples, give a score for each example, and add --example."
    single = [found.main for found in comparisons if found.main and found.reason == ONE_SEED]
    if single and is_declared:
        yield "To get a verdict from one run, have your code give its predictions, or a score for each example."
    elif any(not difference.seeds_only for difference in single):
        yield "To judge by the examples alone, where a rerun would give the same scores, set 'deterministic: true'."


def _varies(findings: Findings, arm: ArmResults) -> bool:
    """Whether an arm's score on some fold, or on all the data, differs from seed to seed."""
    by_fold = defaultdict(set)
    for repeat, value in arm.values(findings.headline, findings.split).items():
        by_fold[repeat.fold].add(value)
    return any(len(values) > 1 for values in by_fold.values())


def _lost_runs(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Notes on how the runs that failed or missed the target were counted."""
    ranked = [
        found.arm.label for found in comparisons if found.main and found.main.test and not found.main.interval
    ]
    if len(ranked) == len(comparisons) > 3:
        yield "Too many runs were lost for an interval, so every test is by ranks alone."
    elif ranked:
        yield f"Too many runs were lost for an interval, so the test is by ranks alone for {short_listing(ranked)}."
    losing = [
        arm.label for arm in findings.arms if (arm.failed or arm.missed) and arm.runs.keys() - arm.missed
    ]
    if not comparisons or findings.estimator.ranks_failures:
        return
    setting = "set 'aggregate: median'" if findings.holds.setup else "add --aggregate median"
    if losing:
        which = "reached the target" if findings.target else "finished"
        whom = "any arm" if len(losing) == len(findings.arms) > 2 else short_listing(losing)
        yield (
            f"The mean is of only the runs that {which}, which may flatter {whom}. "
            f"To rank lost runs last, {setting}."
        )
    elif len({bool(arm.missed) for arm in findings.arms}) > 1:
        yield f"To compare an arm that never reaches the target, by ranks, {setting}."


def _clean_by_luck(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield a warning if an arm is judged better and lost no run, but has too few runs to show that it rarely fails.

    There is no warning unless some arm of the study has lost a run.
    """
    if not any(arm.failed or arm.missed for arm in findings.arms):
        return
    better = (found.arm for found in comparisons if found.verdict == BETTER)
    clean = [arm for arm in better if 1 < len(arm.runs) < FEW_CLEAN_RUNS and not (arm.failed or arm.missed)]
    if clean:
        runs = min(len(arm.runs) for arm in clean)
        yield (
            f"No run of {short_listing([arm.label for arm in clean])} was lost, but {runs} runs rule out only losses "
            f"that hit more than {rarest_failure(runs):.0%} of runs."
        )


def _more_examples(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Notes on how many more examples each open comparison would need, where more seeds would not decide."""
    reachable, hopeless = [], []
    for found in comparisons:
        needed = found.examples_needed if found.is_by_example else None
        if needed is None:
            continue
        if math.isinf(needed):
            hopeless.append(found.arm.label)
            continue
        sets = found.contrast.example_sets(found.measure)
        examples, clusters = sum(len(own.ids) for own in sets), sum(own.cluster_count for own in sets)
        more = f"about {needed - examples:,.0f} more"
        if clusters:
            more += f", in {math.ceil(clusters * (needed / examples - 1)):,} new clusters"
        reachable.append(f"'{found.arm.label}' ({more})")
    if reachable:
        yield f"If the difference holds, more examples could decide {short_listing(reachable)}."
    if hopeless:
        yield f"More examples would hardly decide {row_listing(hopeless)}: it would take a wider margin."
