"""The notes under a table: what a reader must know to read the numbers rightly."""

import itertools
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median_low, stdev

import numpy as np

from analysis.arms import ArmResults
from analysis.checks import picks
from analysis.comparisons import EQUIVALENT, IDENTICAL, ONE_SEED, TWO_EQUAL, Comparison
from analysis.contrasts import NO_PREDICTIONS, UNPAIRED, Difference
from analysis.findings import Findings
from analysis.labels import Naming
from analysis.measures import Measure, task_label
from analysis.stats.decisions import MOST_SEEDS, Decision, planned_looks, rarest_failure
from analysis.tables.cells import listing, repeat_list
from harness.metrics import margin_warning
from harness.records import Manifest, Repeat, TrialRecord
from harness.wording import count

MOST_LISTED = 12
AMPLE_SEEDS = 20
"""How many seeds a suggested command allows, where nothing says how many are needed."""
COLLAPSE_SDS = 6
"""How many standard deviations worse than its arm's median a run must be to count as an outlier."""
OUTPUTS: dict[str | None, str] = {"classification": "class", "regression": "value"}


def grouped(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Group (text, name) pairs by text. Yields each text that is not empty, with the names as one phrase."""
    groups = defaultdict(list)
    for text, name in pairs:
        groups[text].append(name)
    for text, names in groups.items():
        if text:
            yield text, short_listing(names)


def short_listing(names: list[str]) -> str:
    """The names as one phrase, which ends in "and 3 more" if there are too many."""
    if len(names) <= MOST_LISTED:
        return listing(names)
    return listing([*names[:MOST_LISTED], f"{len(names) - MOST_LISTED} more"])


def row_listing(labels: list[str]) -> str:
    """Rows' labels as one phrase. Each is quoted, so that a label such as "without Bias" reads as a name."""
    return short_listing([f"'{label}'" for label in labels])


def _arm_and_repeats(label: str, repeats: Sequence[Repeat], total: int) -> str:
    """An arm's label with `repeats` in brackets, such as "wide (seeds 0 and 2)".

    `total` is how many repeats the arm has. If `repeats` are all of them, the label stands alone.
    """
    if len(repeats) == total:
        return label
    return f"{label} ({repeat_list(repeats)})"


def unfinished(trials: Sequence[TrialRecord], findings: Findings) -> Iterator[str]:
    """Notes on those of a table's trials that have no result, grouped by state and reason."""
    repeats = defaultdict(list)
    for trial in trials:
        if trial.state != "complete":
            why = f"{trial.state.capitalize()}\n{' '.join(trial.reason.split())}"
            repeats[why, trial.arm].append(trial.repeat)
    if not repeats:
        return
    ranked = {arm.name for arm in findings.arms if findings.estimator.ranks_failures}
    done = sum(
        trial.state == "complete" or (trial.arm in ranked and trial.state != "unfinished") for trial in trials
    )
    if done < len(trials):
        yield f"Incomplete: {done} of {len(trials)} trials have finished, and only those are counted."
    planned, named = Counter(trial.arm for trial in trials), []
    for (why, arm), found in repeats.items():
        label = findings.labels.arms[arm]
        if findings.holds.setup:
            named.append((why, _arm_and_repeats(label, found, planned[arm])))
        else:
            # Runs that were made elsewhere may have no seeds but the numbers that the reader gave them.
            named.append((why, f"{label} ({count(len(found), 'run')})"))
    groups = list(grouped(named))
    for why, names in groups[:MOST_LISTED]:
        state, reason = why.split("\n")
        yield f"{state}: {names}. {reason}".strip()
    if len(groups) > MOST_LISTED:
        yield f"The report's page lists the trials with {len(groups) - MOST_LISTED} further reasons."


def verdicts(comparisons: Sequence[Comparison], split: str, shared_seeds: bool = True) -> Iterator[str]:
    """Notes on how a table's verdicts were reached, and on why some rows have none.

    Args:
        comparisons: The table's comparisons.
        split: What captions call the table's split.
        shared_seeds: Whether the arms were planned together, as in `Holdings`.
    """
    for reason, names in grouped((found.reason, found.arm.label) for found in comparisons if found.arm.runs):
        yield f"No verdict for {names}: {reason}."
    tested = [(found, found.main) for found in comparisons if found.main and found.main.interval]
    yield from _weaker_tests(tested, split, shared_seeds)
    identical = [
        f"{found.arm.label} and {found.reference.label}"
        for found in comparisons
        if found.verdict == IDENTICAL
    ]
    if identical:
        yield f"{'; '.join(identical[:MOST_LISTED])} score identically, so the change may do nothing."
    yield from _unused_runs(comparisons)
    if any(comparison.leaning for comparison in comparisons):
        yield "Leans: the interval points that way, but the corrected test does not decide."
    if any(comparison.provisional for comparison in comparisons):
        yield "Provisional: some trials have yet to finish, and the verdicts may change when they do."
    equivalent_on = [
        found.decision.estimate.seeds
        for found in comparisons
        if found.decision and found.verdict == EQUIVALENT and _rests_on_seeds(found)
    ]
    if equivalent_on:
        yield (
            f"Equivalence on {min(equivalent_on)} seeds rules out only failures that hit more than "
            f"{rarest_failure(min(equivalent_on)):.0%} of runs."
        )
    yield from _more_seeds(comparisons, split)


def _rests_on_seeds(comparison: Comparison) -> bool:
    """Whether the comparison's runs are seeds that may differ, and not folds or one fixed evaluation."""
    return not (comparison.contrast.fold_count or (comparison.main and comparison.main.examples_only))


def _weaker_tests(
    tested: Sequence[tuple[Comparison, Difference]], split: str, shared_seeds: bool
) -> Iterator[str]:
    """Notes on the comparisons that were tested unpaired, or without the examples' noise."""
    for reason, names in grouped((main.seeds_only, comparison.arm.label) for comparison, main in tested):
        if len(tested) > 3 and all(main.seeds_only == reason for _, main in tested):
            names = "every arm"
        if reason == UNPAIRED:
            test = tested[0][0].contrast.estimator.unpaired_test
            yield f"{test.capitalize()} is used for {names}, since the runs have too few seeds in common to be paired."
        elif tested[0][0].contrast.fold_count:
            return  # Each fold has examples of its own, so the folds' spread holds their noise.
        elif shared_seeds or reason != NO_PREDICTIONS:
            yield f"Tested over seeds only, without the {split} set's own noise, because {reason}: {names}."


def _unused_runs(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Notes on the differences that leave out runs: runs with no partner, or runs after the last look."""
    partly_paired, stopped_early = [], []
    for comparison in comparisons:
        main, label = comparison.main, comparison.arm.label
        if main is None or not comparison.leaves_out_runs:
            continue
        if comparison.contrast.seeds is None:
            partly_paired.append((repeat_list(list(main.by_repeat)), label))
        elif main.test:
            stopped_early.append(f"{label} ({main.seeds})")
    for repeats, names in itertools.islice(grouped(partly_paired), MOST_LISTED):
        yield f"The difference for {names} uses the paired {repeats} only."
    if stopped_early:
        yield f"A difference uses only the seeds that it was last tested on: {short_listing(stopped_early)}."


def _more_seeds(comparisons: Sequence[Comparison], split: str) -> Iterator[str]:
    """Notes on how many seeds each open comparison would need."""
    comparisons = [found for found in comparisons if not (found.main and found.main.examples_only)]
    needed = {found.arm.label: found.seeds_needed for found in comparisons if found.seeds_needed}
    needs_points = {found.arm.label for found in comparisons if found.open_by in ("search", "seeds")}
    reachable = [f"'{name}' (about {seeds} in all)" for name, seeds in needed.items() if seeds <= MOST_SEEDS]
    far = [name for name, seeds in needed.items() if MOST_SEEDS < seeds < math.inf]
    hopeless = [name for name, seeds in needed.items() if math.isinf(seeds) and name not in needs_points]
    level = [
        found.arm.label
        for found in comparisons
        if found.arm.label in hopeless and _has_only_seed_noise(found)
    ]
    hopeless = [name for name in hopeless if name not in level]
    if reachable:
        yield f"If the difference holds, more seeds could decide {short_listing(reachable)}."
    if far:
        yield f"More seeds could decide {row_listing(far)} only if there were over {MOST_SEEDS}."
    if level:
        yield f"More seeds would decide {row_listing(level)} only if the new runs went otherwise than these."
    if hopeless:
        split = "" if comparisons[0].contrast.fold_count else f"{split} "
        yield (
            f"More seeds would not decide {row_listing(hopeless)}: it would take more {split}examples, "
            "or a wider margin."
        )


def _has_only_seed_noise(comparison: Comparison) -> bool:
    return bool(comparison.decision and not comparison.decision.estimate.lasting_variance)


def advice(comparisons: Sequence[Comparison], manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Pairs of a sentence and a command that would decide the open rows, if the differences hold.

    There is no advice while trials are unfinished, or if the study has no seeds that the harness could add to.
    """
    is_running = any(len(arm.ended) < arm.planned for found in comparisons for arm in found.contrast.arms)
    if is_running or not manifest.seeds:
        return
    looks = planned_looks(len(manifest.seeds))
    ample_seeds = max(AMPLE_SEEDS, manifest.max_seeds or 0)
    ample = next((look for look in looks if look.seeds >= ample_seeds), looks[-1])

    seeds_needed: dict[str, int] = {}
    margins_needed: dict[str, float] = {}
    fixed_margins: dict[str, float] = {}
    for comparison in comparisons:
        label, decision = comparison.arm.label, comparison.decision
        if comparison.reason in (ONE_SEED, TWO_EQUAL) and not manifest.deterministic:
            seeds_needed[label] = ample.seeds
        elif decision is None or decision.decided or decision.objection:
            continue
        elif comparison.is_fixed:
            if not (comparison.doubt or decision.estimate.is_on_ranks):
                fixed_margins[label] = _margin_that_decides(decision)
        else:
            seeds = None if decision.futile else decision.look_needed()
            if seeds:
                seeds_needed[label] = seeds
            elif not comparison.doubt and not decision.estimate.is_on_ranks:
                forecast = decision.estimate.with_seeds(ample.seeds)
                radius = float(forecast.radius(ample.level(len(comparisons))))
                margins_needed[label] = abs(float(forecast.difference)) + radius

    if seeds_needed:
        command = _with_flags(manifest.command, {"--max-seeds": max(seeds_needed.values())})
        yield f"To decide {row_listing(list(seeds_needed))}, add seeds:", command
    for margins, flags in ((margins_needed, {"--max-seeds": ample.seeds}), (fixed_margins, {})):
        if any(margins.values()):
            margin = f"{_round_up(max(margins.values())):g}"
            command = _with_flags(manifest.command, {**flags, "--margin": margin})
            names = row_listing(list(margins))
            yield f"To decide {names}, if a difference under {margin} would not matter to you:", command


def _margin_that_decides(decision: Decision) -> float:
    """A margin wide enough that the decision's current estimate would lie within it.

    The test assumes more noise for a wider margin, so the margin is found by iteration.
    """
    estimate, margin = decision.estimate, 0.0
    for _ in range(10):
        margin = abs(float(estimate.difference)) + float(
            estimate.if_as_large_as(margin).radius(decision.level)
        )
    return margin


def _round_up(value: float) -> float:
    """A positive number, rounded up to one significant digit."""
    unit = 10 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit


def _with_flags(command: str, flags: Mapping[str, object]) -> str:
    """A shell command with these flags and values, in the place of any that the command already had."""
    words = shlex.split(command)
    kept = [
        word for before, word in itertools.pairwise(["", *words]) if word not in flags and before not in flags
    ]
    return shlex.join([*kept, *(str(part) for flag in flags.items() for part in flag)])


def margin_units(findings: Findings, split: str) -> Iterator[str]:
    """A warning if all scores are at most 1 in size, and the margin looks like percentage points."""
    scores = [
        value for arm in findings.arms for value in arm.values(findings.headlines[split], split).values()
    ]
    warning = margin_warning(findings.manifest.margin)
    if warning and scores and max(map(abs, scores)) <= 1:
        yield warning


def outliers(arms: Sequence[ArmResults], measure: Measure, split: str, manifest: Manifest) -> Iterator[str]:
    """Yield a note on the runs that are far worse than their arm's median.

    Far means more than `COLLAPSE_SDS` standard deviations, going by the larger of the arm's own spread and the typical
    arm's. The gap must also exceed the margin or, without a margin, 5% of the median.
    """
    values = {arm: arm.values(measure, split) for arm in arms if len(arm.values(measure, split)) > 2}
    spreads = defaultdict(list)
    for arm, by_repeat in values.items():
        spreads[arm.info.dataset].append(stdev(by_repeat.values()))
    # The lower median, so that one unstable arm of two does not set the scale. An arm alone has no others.
    typical = {dataset: median_low(found) for dataset, found in spreads.items() if len(found) > 1}

    flagged = []
    for arm, by_repeat in values.items():
        middle = float(np.median(list(by_repeat.values())))
        # For normal noise, 1.4826 median absolute deviations are one standard deviation.
        own_spread = 1.4826 * float(np.median([abs(value - middle) for value in by_repeat.values()]))
        spread = max(own_spread, typical.get(arm.info.dataset, 0.0))
        limit = max(COLLAPSE_SDS * spread, manifest.margin or 0.05 * abs(middle))
        sign = measure.sign(arm.tasks)
        repeats = [repeat for repeat, value in by_repeat.items() if sign * (middle - value) > limit]
        if repeats:
            which = repeat_list(repeats) if manifest.holds.shared_seeds else count(len(repeats), "run")
            flagged.append(f"{arm.label} ({which})")
    if flagged:
        listed = short_listing(flagged)
        yield f"Some runs collapse, far worse than the arm's others, so its mean is uncertain: {listed}."


def _constant_output(arm: ArmResults, repeat: Repeat, split: str) -> str:
    """A phrase that names the tasks on which a run predicts the same for every example, or "" if none."""
    constant = [
        (OUTPUTS[arm.tasks[task].kind], task_label(task))
        for (where, task), answers in arm.runs[repeat].answers.items()
        if where == split and np.ptp(answers.predictions) == 0 and np.ptp(answers.examples.labels) > 0
    ]
    return ", and ".join(f"one {output} for all of {tasks}" for output, tasks in grouped(constant))


def collapsed(arms: Sequence[ArmResults], split: str) -> Iterator[str]:
    """Notes on the runs that predict one class or one value for a whole task."""
    named = []
    for arm in arms:
        by_output = defaultdict(list)
        for repeat in arm.runs:
            if output := _constant_output(arm, repeat, split):
                by_output[output].append(repeat)
        for output, repeats in by_output.items():
            named.append((output, _arm_and_repeats(arm.label, repeats, len(arm.runs))))
    for output, names in grouped(named):
        yield f"Collapsed, predicting {output}: {names}."


def unequal_picks(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A warning if compared arms chose the best dev epoch from different numbers of epochs."""
    unequal: dict[str, int] = {}
    for comparison in comparisons:
        arm, reference = comparison.arm, comparison.reference
        has_ensemble = arm.info.members or reference.info.members
        if has_ensemble or not (arm.runs and reference.runs):
            continue
        own, other = picks(arm, comparison.measure), picks(reference, comparison.measure)
        if own != other:
            unequal |= {arm.label: own, reference.label: other}
    if unequal:
        most_first = sorted(unequal, key=lambda name: -unequal[name])
        groups = grouped((str(unequal[name]), name) for name in most_first)
        counts = "; ".join(f"{epochs} for {names}" for epochs, names in groups)
        is_built_in = any(task.hashes for task in comparisons[0].contrast.tasks.values())
        remedy = "select last or holdout" if is_built_in else "report the last point, or a test metric"
        yield (
            "Picking the best epoch on dev flatters arms with more epochs to pick from: "
            f"{counts}. To avoid that, {remedy}."
        )


def scoring(arms: Sequence[ArmResults], measures: Sequence[Measure], labels: Naming) -> Iterator[str]:
    """Notes on ensembles that could not be formed, metrics where lower is better, and tasks that are not scored."""
    for arm in arms:
        if arm.problem:
            yield f"The ensemble {arm.label} could not be formed. {arm.problem}"
    lower = [
        labels.measure(measure) for measure in measures if any(measure.sign(arm.tasks) < 0 for arm in arms)
    ]
    if lower:
        yield f"Lower is better for {listing(lower)}."
    unscored = ((name, arm.label) for arm in arms for name, task in arm.tasks.items() if task.weight == 0)
    scored = {name for arm in arms for name, task in arm.tasks.items() if task.weight > 0}
    for task, names in grouped(unscored):
        if any(measure.task == task for measure in measures):
            whose = f" for {names}" if task in scored else ""
            yield f"{task_label(task)} is shown but not scored{whose}."
