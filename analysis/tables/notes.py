"""What a reader must know to read a table rightly."""

import itertools
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median_low

import numpy as np

from analysis.arms import ArmResults
from analysis.comparisons import EQUIVALENT, IDENTICAL, ONE_SEED, TWO_EQUAL, Comparison
from analysis.contrasts import NO_PREDICTIONS, UNPAIRED
from analysis.findings import Findings
from analysis.labels import Naming
from analysis.measures import Measure, task_label
from analysis.stats.decisions import MOST_SEEDS, planned_looks, rarest_failure
from analysis.tables.cells import listing, repeat_list
from harness.metrics import margin_warning
from harness.records import Manifest, Repeat, TrialRecord
from harness.wording import count

MOST_LISTED = 12
AMPLE_SEEDS = 20
"""What a suggested command allows, where nothing says how many are needed."""
COLLAPSE_SDS = 6
OUTPUTS: dict[str | None, str] = {"classification": "class", "regression": "value"}


def grouped(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """For (text, name) pairs, each text that is not empty, with its names as a list in words."""
    groups = defaultdict(list)
    for text, name in pairs:
        groups[text].append(name)
    for text, names in groups.items():
        if text:
            yield text, _some(names)


def _some(names: list[str]) -> str:
    more = [f"{len(names) - MOST_LISTED} more"] if len(names) > MOST_LISTED else []
    return listing(names[:MOST_LISTED] + more)


def unfinished(trials: Sequence[TrialRecord], labels: Mapping[str, str]) -> Iterator[str]:
    seeds = defaultdict(list)
    for trial in trials:
        if trial.state != "complete":
            seeds[f"{trial.state.capitalize()}\n{' '.join(trial.reason.split())}", trial.arm].append(
                trial.repeat
            )
    if not seeds:
        return
    done = sum(trial.state == "complete" for trial in trials)
    yield f"Incomplete: {done} of {len(trials)} trials have finished, and only those are counted."
    planned = Counter(trial.arm for trial in trials)
    groups = list(
        grouped(
            (why, labels[arm] + ("" if len(found) == planned[arm] else f" ({repeat_list(found)})"))
            for (why, arm), found in seeds.items()
        )
    )
    for why, names in groups[:MOST_LISTED]:
        state, reason = why.split("\n")
        yield f"{state}: {names}. {reason}".strip()
    if len(groups) > MOST_LISTED:
        yield f"The report's page lists the trials with {len(groups) - MOST_LISTED} further reasons."


def verdicts(comparisons: Sequence[Comparison], split: str, shared_seeds: bool = True) -> Iterator[str]:
    for reason, names in grouped((c.reason, c.arm.label) for c in comparisons if c.arm.runs):
        yield f"No verdict for {names}: {reason}."
    tested = [(c, c.main) for c in comparisons if c.main and c.main.test]
    for reason, names in grouped((main.seeds_only, c.arm.label) for c, main in tested):
        whom = (
            "every arm" if len(tested) > 3 and all(main.seeds_only == reason for _, main in tested) else names
        )
        if reason == UNPAIRED:
            yield f"Welch's test is used for {whom}, since the runs have too few seeds in common to be paired."
        elif shared_seeds or reason != NO_PREDICTIONS:
            yield f"Tested over seeds only, without the {split} set's own noise, because {reason}: {whom}."
    same = [f"{c.arm.label} and {c.reference.label}" for c in comparisons if c.verdict == IDENTICAL]
    if same:
        yield f"{'; '.join(same[:MOST_LISTED])} score identically. Does the change do anything?"
    paired = (
        (
            repeat_list(list(c.main.by_repeat)),
            c.arm.label,
        )
        for c in comparisons
        if c.main and c.contrast.seeds is None and 0 < len(c.main.by_repeat) < c.contrast.most_runs
    )
    for seeds, names in itertools.islice(grouped(paired), MOST_LISTED):
        yield f"The difference for {names} uses the paired {seeds} only."
    if fewer := [
        f"{c.arm.label} ({len(main.by_repeat)})"
        for c, main in tested
        if c.contrast.seeds and len(main.by_repeat) < c.contrast.most_runs
    ]:
        yield f"A difference uses only the seeds that it was last tested on: {_some(fewer)}."
    if any(c.leaning for c in comparisons):
        yield "Leans: the interval points that way, but the corrected test does not decide."
    if any(c.provisional for c in comparisons):
        yield "Provisional: some seeds have yet to finish, and the verdicts may change when they do."
    if clean := [len(main.by_repeat) for c, main in tested if c.verdict == EQUIVALENT]:
        yield (
            f"Equivalence on {min(clean)} seeds rules out only failures that hit more than "
            f"{rarest_failure(min(clean)):.0%} of runs."
        )
    yield from _more_seeds(comparisons, split)


def _more_seeds(comparisons: Sequence[Comparison], split: str) -> Iterator[str]:
    needed = {c.arm.label: c.seeds_needed for c in comparisons if c.seeds_needed}
    reachable = [f"{name} (about {seeds} in all)" for name, seeds in needed.items() if seeds <= MOST_SEEDS]
    if reachable:
        yield f"If the difference holds, more seeds could decide {_some(reachable)}."
    if far := [name for name, seeds in needed.items() if MOST_SEEDS < seeds < math.inf]:
        yield f"More seeds could decide {_some(far)} only if there were over {MOST_SEEDS}."
    if hopeless := [name for name, seeds in needed.items() if math.isinf(seeds)]:
        yield f"More seeds would not decide {_some(hopeless)}: it would take more {split} examples, or a wider margin."


def advice(comparisons: Sequence[Comparison], manifest: Manifest) -> Iterator[tuple[str, str]]:
    """For the open rows, a sentence and the command that would decide them, if the differences hold."""
    if not manifest.seeds or any(
        len(arm.ended) < arm.planned for c in comparisons for arm in c.contrast.arms
    ):
        return
    looks: dict[str, int] = {}
    margins: dict[str, float] = {}
    later = planned_looks(len(manifest.seeds))
    ample = next(
        (look for look in later if look.seeds >= max(AMPLE_SEEDS, manifest.max_seeds or 0)), later[-1]
    )
    for c in comparisons:
        if c.reason in (ONE_SEED, TWO_EQUAL):
            looks[c.arm.label] = ample.seeds
        elif c.decision and not c.decision.decided:
            if not c.decision.futile and (seeds := c.decision.look_needed()):
                looks[c.arm.label] = seeds
            elif not c.doubt:
                then = c.decision.estimate.with_seeds(ample.seeds)
                margins[c.arm.label] = abs(float(then.difference)) + float(
                    then.radius(ample.level(len(comparisons)))
                )
    if looks:
        yield (
            f"To decide {_some(list(looks))}, add seeds:",
            _with_flags(manifest.command, {"--max-seeds": max(looks.values())}),
        )
    if margins:
        size = 10 ** math.floor(math.log10(max(margins.values())))
        margin = f"{math.ceil(max(margins.values()) / size) * size:g}"
        yield (
            f"To decide {_some(list(margins))}, if a difference under {margin} would not matter to you:",
            _with_flags(manifest.command, {"--max-seeds": ample.seeds, "--margin": margin}),
        )


def _with_flags(command: str, flags: Mapping[str, object]) -> str:
    words = shlex.split(command)
    kept = [
        word for before, word in itertools.pairwise(["", *words]) if word not in flags and before not in flags
    ]
    return shlex.join([*kept, *(str(part) for flag in flags.items() for part in flag)])


def margin_units(findings: Findings, split: str) -> Iterator[str]:
    scores = [
        value for arm in findings.arms for value in arm.values(findings.headlines[split], split).values()
    ]
    if scores and max(map(abs, scores)) <= 1 and (warning := margin_warning(findings.manifest.margin)):
        yield warning


def outliers(arms: Sequence[ArmResults], measure: Measure, split: str, manifest: Manifest) -> Iterator[str]:
    """Runs that fall far below their arm's median, by its own spread and by the other arms'."""
    values = {arm: found for arm in arms if len(found := arm.values(measure, split)) > 2}
    spreads = defaultdict(list)
    for arm, found in values.items():
        spreads[arm.info.dataset].append(float(np.std(list(found.values()), ddof=1)))
    # The lower median, so that one unstable arm of two does not set the scale.
    typical = {dataset: median_low(found) if len(found) > 1 else 0.0 for dataset, found in spreads.items()}
    flagged = []
    for arm, by_seed in values.items():
        middle = float(np.median(list(by_seed.values())))
        own = 1.4826 * float(np.median([abs(value - middle) for value in by_seed.values()]))
        limit = max(COLLAPSE_SDS * max(own, typical[arm.info.dataset]), manifest.margin or 0.05 * abs(middle))
        if seeds := [
            seed for seed, value in by_seed.items() if measure.sign(arm.tasks) * (middle - value) > limit
        ]:
            which = repeat_list(seeds) if manifest.holds.shared_seeds else count(len(seeds), "run")
            flagged.append(f"{arm.label} ({which})")
    if flagged:
        yield f"Some runs collapse, far below the arm's others, so its mean is uncertain: {_some(flagged)}."


def _constant_output(arm: ArmResults, repeat: Repeat, split: str) -> str:
    """In words, the tasks on which this run predicts the same for every example."""
    constant = [
        (OUTPUTS[arm.tasks[task].kind], task_label(task))
        for (where, task), answers in arm.runs[repeat].answers.items()
        if where == split and np.ptp(answers.predictions) == 0 and np.ptp(answers.examples.labels) > 0
    ]
    return ", and ".join(f"one {output} for all of {tasks}" for output, tasks in grouped(constant))


def collapsed(arms: Sequence[ArmResults], split: str) -> Iterator[str]:
    found = []
    for arm in arms:
        outputs = {seed: _constant_output(arm, seed, split) for seed in arm.runs}
        for what in dict.fromkeys(outputs.values()):
            seeds = [seed for seed, output in outputs.items() if output == what]
            found.append(
                (what, arm.label if len(seeds) == len(outputs) else f"{arm.label} ({repeat_list(seeds)})")
            )
    for what, names in grouped(found):
        yield f"Collapsed, predicting {what}: {names}."


def picks(comparisons: Sequence[Comparison]) -> Iterator[str]:
    def epochs(arm: ArmResults) -> int:
        return max(arm.info.picks, 1) if arm.info.select == "best" else 1

    pairs = [(c.arm, c.reference) for c in comparisons if not c.arm.info.members + c.reference.info.members]
    unequal = {arm.label: epochs(arm) for pair in pairs if epochs(pair[0]) != epochs(pair[1]) for arm in pair}
    if unequal:
        groups = grouped((str(n), name) for name, n in sorted(unequal.items(), key=lambda item: -item[1]))
        yield (
            "Picking the best epoch on dev flatters arms with more epochs to pick from: "
            f"{'; '.join(f'{n} for {names}' for n, names in groups)}. Selecting last or holdout avoids it."
        )


def scoring(arms: Sequence[ArmResults], measures: Sequence[Measure], labels: Naming) -> Iterator[str]:
    for arm in arms:
        if arm.problem:
            yield f"The ensemble {arm.label} could not be formed. {arm.problem}"
    lower = [labels.measure(m) for m in measures if any(m.sign(arm.tasks) < 0 for arm in arms)]
    if lower:
        yield f"Lower is better for {listing(lower)}."
    unscored = ((name, arm.label) for arm in arms for name, task in arm.tasks.items() if task.weight == 0)
    scored = {name for arm in arms for name, task in arm.tasks.items() if task.weight > 0}
    for task, names in grouped(unscored):
        if any(measure.task == task for measure in measures):
            whose = f" for {names}" if task in scored else ""
            yield f"{task_label(task)} is shown but not scored{whose}."
