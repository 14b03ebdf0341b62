"""What a reader must know about results that came from a user's own code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from analysis.comparisons import Comparison
from analysis.findings import Findings
from analysis.tables.cells import repeat_list
from analysis.tables.notes import grouped
from harness.formats.names import is_quality
from harness.records import ONLY_TASK
from harness.wording import first_few


def user_notes(findings: Findings, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The notes for a study's main table on how a user's code was run and scored."""
    yield from _code_notes(findings)
    yield from _score_notes(findings)
    yield from _choices_on_test(findings)
    yield from _crashes(findings)
    yield from _mixed_packages(findings)
    doubts = ((found.doubt, found.arm.label) for found in comparisons if found.doubt != found.reason)
    for doubt, names in grouped(doubts):
        yield f"For {names}, {doubt}."
    is_given_as_reason = any("{seed}" in comparison.reason for comparison in comparisons)
    if (
        findings.manifest.seed_passed is False
        and not is_given_as_reason
        and _needs_seeds(findings, comparisons)
    ):
        yield "The command has no {seed}, so the script gets no seed, and its runs cannot be repeated by seed."


def _needs_seeds(findings: Findings, comparisons: Sequence[Comparison]) -> bool:
    """Whether seeds play a part, as they do unless the examples alone or one seed's folds give the verdicts."""
    if findings.manifest.deterministic or (findings.has_folds and len(findings.manifest.seeds) == 1):
        return False
    return not any(comparison.main and comparison.main.examples_only for comparison in comparisons)


def _code_notes(findings: Findings) -> Iterator[str]:
    """A note with each arm's commit and patches. The patches of a grid's arms have columns of their own."""
    versions = []
    for arm in findings.pictured:
        if code := arm.info.code:
            versions.append((code.unpatched_label if arm.info.factors else code.label, arm.label))
    if not versions or findings.manifest.gate:
        return
    first, _ = versions[0]
    others = [f"{version} for {names}" for version, names in grouped(versions) if version != first]
    if others:
        yield f"The code is {first}, but {'; '.join(others)}."
    else:
        yield f"The code is {first}."


def _score_notes(findings: Findings) -> Iterator[str]:
    """Notes on a score whose direction, or whose choice as the score, was a guess."""
    results = [result for arm in findings.pictured for result in arm.results if ONLY_TASK in result.tasks]
    if not results:
        return
    task = results[0].tasks[ONLY_TASK]
    if task.is_direction_assumed:
        yield f"Higher {task.metric} is assumed to be better. To confirm or reverse that, set 'direction'."
    is_released_script = findings.manifest.seed_passed is not None and not results[0].origins
    if is_released_script and not is_quality(task.metric) and task.metric not in task.computed_metrics:
        yield (
            f"An earlier release took '{task.metric}' for the score, and that is not named like a metric. "
            "To check it, run the study again, which trains nothing."
        )


def _choices_on_test(findings: Findings) -> Iterator[str]:
    """A warning if an epoch or a search's settings were chosen on the test split."""
    if findings.measured_on != "test":
        return
    chosen = []
    if any(arm.info.select == "best" for arm in findings.pictured):
        chosen.append("each run's best point")
    if findings.search:
        chosen.append("the search's settings")
    if findings.tuned:
        chosen.append("the tuned settings")
    if chosen:
        yield (
            f"The choice of {' and '.join(chosen)} was made on test, which flatters these results. "
            "To choose on dev, name a dev metric as the objective, and set 'report_on: test'."
        )


def _mixed_packages(findings: Findings) -> Iterator[str]:
    """A note if the runs imported different versions of a package."""
    mixed = []
    for package, versions in findings.package_versions.items():
        if len(versions) > 1:
            uses = (f"{version} ({first_few(arms)})" for version, arms in versions.items())
            mixed.append(f"{package} {' and '.join(uses)}")
    if mixed:
        yield (
            f"The runs imported different versions of packages: {first_few(mixed)}. "
            "To make them alike, use --retrain."
        )


def _crashes(findings: Findings) -> Iterator[str]:
    """Notes on the runs that printed a traceback and still exited with 0."""
    crashed = []
    for arm in findings.pictured:
        by_error = defaultdict(list)
        for repeat, run in arm.runs.items():
            if run.result and run.result.crash:
                by_error[run.result.crash].append(repeat)
        crashed += [(error, f"{arm.label} ({repeat_list(repeats)})") for error, repeats in by_error.items()]
    for error, names in grouped(crashed):
        yield f"Counted, though they printed a traceback and may have ended early: {names}. {error}"
