"""Merge the series of one name, from every source, into one metric. Where they conflict, raise `Doubt`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from harness.formats import marks
from harness.formats.names import is_quality, words
from harness.formats.series import Series, SeriesPoint
from harness.numerals import agree

OWN_SERIES = frozenset({marks.BATCH, marks.ASIDE, marks.WARNING, marks.SECOND, marks.BAR})
"""The marks that keep series apart: two series that differ in one of these are never joined into one curve."""
HELD_OUT_HEADINGS = frozenset({"under dev", "under test"})
"""The variants of a series that follows a line such as `Testing...`."""


class Doubt(Exception):
    """The evidence does not settle which number is meant. `between` holds the series that may be meant."""

    def __init__(self, why: str, between: Iterable[Series] = ()) -> None:
        super().__init__(why)
        self.between = list(between)


@dataclass(eq=False)
class Metric:
    """All the series of one name, from every source."""

    series: list[Series]

    @cached_property
    def by_source(self) -> dict[str, list[Series]]:
        """This metric's series, grouped by source, such as the output or a result file.

        A series from a warning, a list of settings or a best-so-far line is left out if the metric has another.
        """
        found = self.series
        for mark in (marks.WARNING, marks.SETTINGS, marks.ASIDE):
            found = [series for series in found if mark not in series.marks] or found
        grouped = defaultdict(list)
        for series in found:
            grouped[series.source].append(series)
        return grouped

    def within(self, source: str | None = None) -> Series:
        """The series that stands for this metric in one source, by default the first. This never raises `Doubt`."""
        found = self.by_source[source or next(iter(self.by_source))]
        return min(found, key=lambda series: (marks.BATCH in series.marks, marks.LOOSE in series.marks))

    @property
    def name(self) -> str:
        return self.within().name

    @property
    def split(self) -> str:
        return self.within().split

    @cached_property
    def readings(self) -> list[Series]:
        """One merged series for each source. Raises `Doubt` if a source gives conflicting values."""
        return [_one_series(found) for found in self.by_source.values()]

    @cached_property
    def final(self) -> Series:
        """The series whose last value is the result. Raises `Doubt` if the sources conflict."""
        whole = [series for series in self.readings if marks.BATCH not in series.marks] or self.readings
        if all(_same_quantity(whole[0].last, series.last) for series in whole):
            alike = [series for series in whole if agree(whole[0].last, series.last)]
            return max(alike, key=_digits_shown)
        for series in whole:
            if all(_has_last_word(series, other) for other in whole):
                return series
        raise Doubt(f"its sources give different values of '{self.name}'", whole)

    @cached_property
    def curve(self) -> Series:
        """The series that holds the metric's curve: `final`, or another source's if `final` has a single point."""
        final = self.final
        if len(final.points) > 1:
            return final
        curves = (series for series in self.readings if len(series.points) > 1)
        in_same_units = (series for series in curves if not _in_other_units(series, final))
        return next(in_same_units, final)

    @property
    def is_settled(self) -> bool:
        """Whether the metric's result is beyond doubt."""
        try:
            return bool(self.final)
        except Doubt:
            return False


def _digits_shown(series: Series) -> int:
    """How many characters the last value takes, up to 7. The least rounded value has the most."""
    return min(len(f"{series.last:.7g}"), 7)


def metrics_of(found: Iterable[Series], settings: Mapping[str, Any]) -> list[Metric]:
    """Group series into metrics by split and name, whatever the order and the case of the name's words.

    Args:
        found: The series of all sources, the likeliest sources first.
        settings: What the script was given, by dotted key. Scripts often print these, and they are no results.
    """
    grouped: dict[object, list[Series]] = defaultdict(list)
    for series in _without_echoes(list(found), settings):
        if marks.STATED in series.marks:
            grouped[series.name, series.split].append(series)
        else:
            grouped[tuple(sorted(words(series.name))), series.split].append(series)
    return list(map(Metric, grouped.values()))


def _without_echoes(found: list[Series], settings: Mapping[str, Any]) -> list[Series]:
    """Drop the series that only repeat the value of one of the script's `settings`, such as a printed `lr=0.1`.

    Such a series stays if it is named like a quality metric, and no quality metric would be left otherwise.
    """
    given = defaultdict(list)
    for key, value in settings.items():
        for name in (key, key.rpartition(".")[2]):
            given[words(name)].append(value)

    def is_echo(series: Series) -> bool:
        values = given.get(words(series.name), given.get(words(series.key), ()))
        if marks.STATED in series.marks or not all(point.value in values for point in series.points):
            return False
        # A metric may reach the value that a setting of its name holds.
        is_timed = series.points[-1].has_clock and marks.INHERITED not in series.marks
        return not (is_quality(series.name) and is_timed)

    kept = [series for series in found if not is_echo(series)]
    if any(is_quality(series.name) for series in kept):
        return kept
    return [series for series in found if not is_echo(series) or is_quality(series.name)]


def _one_series(found: Sequence[Series]) -> Series:
    """Merge one source's series of one name. Raises `Doubt` if no series evidently ends in the result."""
    kinds = defaultdict(list)
    for series in found:
        if not any(_restates(series, other) for other in found):
            kinds[series.variant, series.marks & OWN_SERIES].append(series)
    for parts in kinds.values():
        _refuse_two_at_one_step(parts, found)
    variants = sorted(map(_joined, kinds.values()), key=lambda series: series.points[-1].place)
    whole = [series for series in variants if marks.BATCH not in series.marks]
    if whole and (whole[-1] is variants[-1] or len(whole[-1].points) > 1):
        variants = whole
    *others, last = variants
    if last.doubt:
        raise Doubt(last.doubt, [last])
    if all(agree(series.last, last.last) for series in others):
        return max(variants, key=lambda series: len(series.points))
    if not all(_sums_up(last, series) for series in others):
        why = f"'{last.name}' has several values"
        if last.line and any(series.line == last.line for series in others):
            why += " on one line"
        raise Doubt(why, variants)
    if len(others) == len(last.points) == 1:
        (curve,) = others
        if len(curve.points) > 1 and marks.BATCH not in curve.marks:
            return _joined([curve, last])  # A closing value is the curve's last point.
    return last


def _restates(second: Series, first: Series) -> bool:
    """Whether `second` only repeats `first` as a percentage, as in `0.7019 (70.19%)`."""
    if marks.SECOND not in second.marks or marks.SECOND in first.marks or first.line != second.line:
        return False
    return _same_quantity(first.last, second.last) and not agree(first.last, second.last)


def _sums_up(last: Series, other: Series) -> bool:
    """Whether `last` is a printed closing value that supersedes the earlier series `other`.

    `last` must have no variant word that `other` lacks, apart from a heading such as `Testing...`.
    """
    if marks.SECOND in last.marks | other.marks or marks.BATCH in last.marks or last.line == other.line:
        return False
    apart = set(last.variant) - set(other.variant)
    after_training = apart <= HELD_OUT_HEADINGS and HELD_OUT_HEADINGS.isdisjoint(other.variant)
    return last.kind == "printed" and (not apart or after_training)


def _joined(parts: Sequence[Series]) -> Series:
    """One series with the points of all `parts`, and the other fields of the part that ends last."""
    last = max(parts, key=lambda series: series.points[-1].place)
    points = sorted((point for series in parts for point in series.points), key=lambda point: point.place)
    return replace(last, points=points)


def _refuse_two_at_one_step(parts: Sequence[Series], rivals: Sequence[Series]) -> None:
    """Raise `Doubt` between `rivals` if `parts` give two values at one epoch or step.

    `parts` are the series of one variant. They differ only in how their lines are laid out.
    """
    if parts[0].marks & {marks.STATED, marks.BATCH, marks.BAR}:
        return
    pair = _repeated_step(parts) or _repeated_under_epochs(parts)
    if pair is None:
        return
    first, second = pair
    when = f"epoch {second.epoch:g}" if second.step is None else f"step {second.step:g}"
    raise Doubt(f"'{parts[0].name}' has two values at {when}: {first.value:g} and {second.value:g}", rivals)


def _repeated_under_epochs(parts: Sequence[Series]) -> tuple[SeriesPoint, SeriesPoint] | None:
    """Find two successive points that have the same epoch and step, but different values.

    Returns the last such pair if this happens at several epochs or steps, and otherwise None.
    """
    points = [point for point in _joined(parts).points if point.epoch is not None]
    pairs = [
        (first, second)
        for first, second in pairwise(points)
        if first.clock == second.clock and not agree(first.value, second.value)
    ]
    if len({first.clock for first, _ in pairs}) > 1:
        return pairs[-1]
    return None


def _repeated_step(parts: Sequence[Series]) -> tuple[SeriesPoint, SeriesPoint] | None:
    """Find two points with the same epoch and step but different values, which leave the last value in doubt.

    A point counts only if its own line gives the epoch or step. Returns None if there is no such pair.
    """
    timed = [series for series in parts if marks.INHERITED not in series.marks]
    if not timed:
        return None
    points = [point for point in _joined(timed).points if point.has_clock]
    if len(points) < 2:
        return None
    *earlier, last = points
    while len(earlier) > 1 and earlier[-1].clock == last.clock and agree(earlier[-1].value, last.value):
        earlier.pop()  # It was logged, and then printed.
    is_one_curve = len({point.clock for point in earlier}) == len(earlier) > 1
    if is_one_curve and any(agree(last.value, point.value) for point in earlier):
        return None  # The best model was loaded, and measured again.
    first_at = {point.clock: point for point in reversed(points)}
    rewound = [point for previous, point in pairwise(points) if point.progress < previous.progress]
    for point in (last, *rewound):
        if not agree(first_at[point.clock].value, point.value):
            return first_at[point.clock], point
    return None


def _same_quantity(first: float, second: float) -> bool:
    """Whether two values are equal but for rounding, where one may be a percentage: 0.702 and 70.2 are equal."""
    small, large = sorted((first, second), key=abs)
    return agree(first, second) or (abs(small) <= 1 and agree(small, round(large / 100, 12)))


def _in_other_units(curve: Series, final: Series) -> bool:
    """Whether a curve is in percent and the result a fraction, or the other way round."""
    values = [point.value for point in curve.points]
    if any(agree(value, final.last) for value in values):
        return False
    return any(_same_quantity(value, final.last) for value in values)


def _has_last_word(series: Series, other: Series) -> bool:
    """Whether the last value of `series` supersedes the last value of `other`, which is from a different source.

    A file's single value supersedes a curve. A curve supersedes a second curve if it contains the second curve's
    last value and goes on from there.
    """
    if agree(series.last, other.last):
        return True
    if len(series.points) == 1:
        return series.kind == "file" and len(other.points) > 1
    if len(other.points) == 1 and other.kind == "file":
        return False

    def holds(curve: Series, value: float) -> bool:
        return any(agree(point.value, value) for point in curve.points)

    goes_further = not holds(other, series.last) or len(series.points) > len(other.points)
    return holds(series, other.last) and goes_further
