"""What a command and a report say about the steps that trials need."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from harness.driver.runs import StudyRuns
from harness.trainers.capabilities import NeedsSteps, Step, steps_of
from harness.wording import first_few


def steps_to_run(steps: Iterable[Step]) -> str:
    """A sentence that says how often each step is about to run."""
    runs = Counter(step.name for step in steps)
    return f"Steps to run: {', '.join(f'{number} x {name}' for name, number in runs.items())}."


def step_notes(study: StudyRuns) -> Iterator[str]:
    """The notes on noise that steps add, and that the study's verdicts do not count."""
    yield from _unseeded_differences(study)
    yield from _differently_remade(study)


def _unseeded_differences(study: StudyRuns) -> Iterator[str]:
    """A note for each step that takes no seed, and differs between an arm and that arm's reference."""
    keys: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for run in study.runs:
        for step in steps_of(run.trial):
            if step.seed is None:
                keys[step.name][run.arm.info.name].add(step.trial.key)
    for name, by_arm in keys.items():
        differing = [
            f"'{arm.name}'"
            for arm in study.arms.values()
            if arm.name in by_arm and arm.versus in by_arm and by_arm[arm.name] != by_arm[arm.versus]
        ]
        if differing:
            yield (
                f"The step '{name}' takes no seed, and ran only once for each side of the comparison of "
                f"{first_few(differing)}. Its noise is not counted in the intervals or the verdicts. To count it, "
                "give the step {seed}."
            )


def _differently_remade(study: StudyRuns) -> Iterator[str]:
    """A note for each step whose files were evicted, and came out differently when the step ran again."""
    contents: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in study.runs:
        if run.result and isinstance(run.trial, NeedsSteps):
            read = run.trial.step_contents(study.ledger)
            for step in run.trial.needed_steps:
                contents[step.name, step.trial.key].add(read.get(step.trial.key, ""))
    for name in dict.fromkeys(name for (name, _), seen in contents.items() if len(seen) > 1):
        yield (
            f"The files of the step '{name}' were deleted, and came out differently when the step ran again, so the "
            "trials did not all read the same files. To make them alike, use --retrain."
        )
