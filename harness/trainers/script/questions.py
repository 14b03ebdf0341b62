"""Ask which of a script's numbers is the score: list the candidates, each with the YAML that chooses it."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from harness.errors import Candidate
from harness.formats import marks
from harness.formats.names import is_quality, split_of
from harness.formats.patterns import pattern_for
from harness.formats.series import Series
from harness.trainers.script.choice import is_candidate, named
from harness.trainers.script.merging import Doubt, Metric

MOST_CANDIDATES = 12
SPLIT_PREFIXES = {"dev": "val_", "test": "test_", "train": "train_"}


def candidates(
    metrics: Sequence[Metric], first: Iterable[Series] = (), can_name: bool = True
) -> list[Candidate]:
    """List the numbers that a user may mean as the score, the likeliest first.

    Args:
        metrics: All that the trial gave.
        first: Series to put at the head of the list, such as those that a `Doubt` is between.
        can_name: Whether the study reads `metrics` as it is, so that `objective` alone can choose one.
    """
    everything = [series for metric in metrics for series in metric.series]
    found: dict[object, Series] = {}
    for series in (*first, *sorted(_worth_listing(metrics), key=_unlikeliness)):
        found.setdefault((series.origin, series.slot, series.name), series)
    nameable = metrics if can_name else []
    return [
        Candidate(series.name, series.last, series.origin, _yaml(series, nameable, everything))
        for series in list(found.values())[:MOST_CANDIDATES]
    ]


def _worth_listing(metrics: Sequence[Metric]) -> list[Series]:
    """The series that could be a score. If there are none, the clearly named series, or else all series."""
    results = []
    for metric in metrics:
        if metric.is_settled:
            results.append(metric.final)
        else:
            results += metric.series
    likely = [series for series in results if is_candidate(series) or is_quality(series.name)]
    if any(is_quality(series.name) and series.split != "train" for series in likely):
        likely = [
            series for series in likely if is_quality(series.name) or series.is_curve or not series.is_count
        ]
    return likely or [series for series in results if marks.LOOSE not in series.marks] or results


def _unlikeliness(series: Series) -> tuple[object, ...]:
    doubtful = bool(series.marks & {marks.WARNING, marks.BATCH, marks.ASIDE})
    return not is_quality(series.name), ("dev", "test", "", "train").index(series.split), doubtful


def _yaml(series: Series, metrics: Sequence[Metric], everything: Sequence[Series]) -> str:
    """The lines of a study file that make a series the score. Empty if no lines can."""
    with suppress(Doubt):
        metric = named(series.name, metrics)
        if metric and (metric.final.origin, metric.final.slot) == (series.origin, series.slot):
            return f"objective: {quoted(series.name)}"
    if series.doubt or marks.STATED in series.marks:
        return ""
    place = _place_as_yaml(series, everything)
    if not place:
        return ""
    name = series.name
    if not split_of(name):
        name = SPLIT_PREFIXES.get(series.split, "") + name
    return f"metrics: {{{quoted(name)}: {place}}}\nobjective: {quoted(name)}"


def _place_as_yaml(series: Series, everything: Sequence[Series]) -> str:
    """The YAML value under `metrics` that selects `series` alone out of `everything`. Empty if no value can."""
    if series.kind == "printed":
        pattern = pattern_for(series, (other for other in everything if other.kind == "printed"))
        return quoted(pattern) if pattern else ""
    if series.kind == "file":
        return f"{{file: {quoted(series.source)}, key: {quoted(series.key)}}}"
    if series.kind == "mlflow" and series.variant:
        return ""  # A key cannot choose among several runs.
    return f"{{{series.kind}: {quoted(series.key)}}}"


def quoted(text: str) -> str:
    """Write a text as a YAML scalar, in quotation marks only if needed."""
    if re.fullmatch(r"[A-Za-z_][\w/.@-]*", text, re.ASCII) and text.lower() not in ("true", "false", "null"):
        return text
    if not text.isprintable():
        return json.dumps(text)
    return "'" + text.replace("'", "''") + "'"
