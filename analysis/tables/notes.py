"""What a reader must know to read a table rightly."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from analysis.arms import ArmResults
from analysis.comparisons import IDENTICAL, UNDECIDED, Comparison
from analysis.measures import Measure, task_label
from analysis.stats.significance import MOST_SEEDS
from analysis.tables.cells import listing, seed_list
from harness.records import TrialRecord

MOST_LISTED = 12
OUTPUTS: dict[str | None, str] = {"classification": "class", "regression": "value"}


def _grouped(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """For (text, name) pairs, each text that is not empty, with its names as a list in words."""
    groups = defaultdict(list)
    for text, name in pairs:
        groups[text].append(name)
    for text, names in groups.items():
        more = [f"{len(names) - MOST_LISTED} more"] if len(names) > MOST_LISTED else []
        if text:
            yield text, listing(names[:MOST_LISTED] + more)


def unfinished(trials: Sequence[TrialRecord]) -> Iterator[str]:
    seeds = defaultdict(list)
    for trial in trials:
        if trial.state != "complete":
            seeds[f"{trial.state.capitalize()}\n{' '.join(trial.reason.split())}", trial.arm].append(
                trial.seed
            )
    if not seeds:
        return
    done = sum(trial.state == "complete" for trial in trials)
    yield f"Incomplete: {done} of {len(trials)} trials have finished, and only those are counted."
    planned = Counter(trial.arm for trial in trials)
    groups = list(
        _grouped(
            (why, arm if len(found) == planned[arm] else f"{arm} ({seed_list(found)})")
            for (why, arm), found in seeds.items()
        )
    )
    for why, names in groups[:MOST_LISTED]:
        state, reason = why.split("\n")
        yield f"{state}: {names}. {reason}".strip()
    if len(groups) > MOST_LISTED:
        yield f"The report's page lists the trials with {len(groups) - MOST_LISTED} further reasons."


def verdicts(comparisons: Sequence[Comparison], split: str) -> Iterator[str]:
    for reason, names in _grouped((c.reason, c.arm.name) for c in comparisons if c.arm.runs):
        yield f"No verdict for {names}: {reason}."
    tested = [(c, c.main) for c in comparisons if c.main and c.main.test]
    for reason, names in _grouped((main.seeds_only, c.arm.name) for c, main in tested):
        yield f"Tested over seeds only, without the {split} set's own noise, because {reason}: {names}."
    for c in comparisons:
        if c.verdict == IDENTICAL:
            yield f"{c.arm.name} and {c.reference.name} score identically. Does the change do anything?"
        elif c.main and len(c.main.by_seed) < max(len(c.arm.runs), len(c.reference.runs)):
            yield f"The difference for {c.arm.name} uses the paired {seed_list(list(c.main.by_seed))} only."
    narrow = [
        c.arm.name
        for c, main in tested
        if c.verdict == UNDECIDED and main.interval and main.interval[0] * main.interval[1] > 0
    ]
    if narrow:
        yield f"The interval excludes 0 for {listing(narrow)}, but that does not survive Holm's correction."
    yield from _more_seeds(comparisons, split)


def _more_seeds(comparisons: Sequence[Comparison], split: str) -> Iterator[str]:
    needed = {c.arm.name: c.seeds_needed for c in comparisons if c.seeds_needed}
    reachable = [f"{name} (about {seeds} in all)" for name, seeds in needed.items() if seeds <= MOST_SEEDS]
    if reachable:
        yield f"If the difference holds, more seeds could decide {listing(reachable)}."
    if far := [name for name, seeds in needed.items() if MOST_SEEDS < seeds < math.inf]:
        yield f"More seeds could decide {listing(far)} only if there were over {MOST_SEEDS}."
    if hopeless := [name for name, seeds in needed.items() if math.isinf(seeds)]:
        yield f"More seeds would not decide {listing(hopeless)}: it would take a larger {split} set."


def _constant_output(arm: ArmResults, seed: int, split: str) -> str:
    """In words, the tasks on which this run predicts the same for every example."""
    constant = [
        (OUTPUTS[arm.tasks[task].kind], task_label(task))
        for (where, task), answers in arm.runs[seed].answers.items()
        if where == split and np.ptp(answers.predictions) == 0 and np.ptp(answers.examples.labels) > 0
    ]
    return ", and ".join(f"one {output} for all of {tasks}" for output, tasks in _grouped(constant))


def collapsed(arms: Sequence[ArmResults], split: str) -> Iterator[str]:
    found = []
    for arm in arms:
        outputs = {seed: _constant_output(arm, seed, split) for seed in arm.runs}
        for what in dict.fromkeys(outputs.values()):
            seeds = [seed for seed, output in outputs.items() if output == what]
            found.append(
                (what, arm.name if len(seeds) == len(outputs) else f"{arm.name} ({seed_list(seeds)})")
            )
    for what, names in _grouped(found):
        yield f"Collapsed, predicting {what}: {names}."


def picks(comparisons: Sequence[Comparison]) -> Iterator[str]:
    def count(arm: ArmResults) -> int:
        return max(arm.info.picks, 1) if arm.info.select == "best" else 1

    pairs = [(c.arm, c.reference) for c in comparisons if not c.arm.info.members + c.reference.info.members]
    unequal = {arm.name: count(arm) for pair in pairs if count(pair[0]) != count(pair[1]) for arm in pair}
    if unequal:
        groups = _grouped((str(n), name) for name, n in sorted(unequal.items(), key=lambda item: -item[1]))
        yield (
            "Picking the best epoch on dev flatters arms with more epochs to pick from: "
            f"{'; '.join(f'{n} for {names}' for n, names in groups)}. Selecting last or holdout avoids it."
        )


def scoring(arms: Sequence[ArmResults], measures: Sequence[Measure]) -> Iterator[str]:
    for arm in arms:
        if arm.problem:
            yield f"The ensemble {arm.name} could not be formed. {arm.problem}"
    lower = [m.label for m in measures if any(m.sign(arm.tasks) < 0 for arm in arms)]
    if lower:
        yield f"Lower is better for {listing(lower)}."
    unscored = ((name, arm.name) for arm in arms for name, task in arm.tasks.items() if task.weight == 0)
    scored = {name for arm in arms for name, task in arm.tasks.items() if task.weight > 0}
    for task, names in _grouped(unscored):
        if any(measure.task == task for measure in measures):
            whose = f" for {names}" if task in scored else ""
            yield f"{task_label(task)} is shown but not scored{whose}."
