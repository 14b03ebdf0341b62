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
"""Values that differ in one of these marks are not points of one curve."""
HELD_OUT_HEADINGS = frozenset({"under dev", "under test"})
"""The variants of a series that follows a line such as `Testing...`."""


class Doubt(Exception):
    """The evidence does not settle which number is meant."""

    def __init__(self, why: str, between: Iterable[Series] = ()) -> None:
        super().__init__(why)
        self.between = list(between)


@dataclass(eq=False)
class Metric:
    """All the series of one name, from every source."""

    series: list[Series]

    @cached_property
    def by_source(self) -> dict[str, list[Series]]:
        """Without a warning's values, a banner's or the best so far, where there are others."""
        found = self.series
        for mark in (marks.WARNING, marks.SETTINGS, marks.ASIDE):
            found = [series for series in found if mark not in series.marks] or found
        grouped = defaultdict(list)
        for series in found:
            grouped[series.source].append(series)
        return grouped

    def within(self, source: str | None = None) -> Series:
        """The series that stands for it in a source, by default its first."""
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
        """One series for each source."""
        return [_one_series(found) for found in self.by_source.values()]

    @cached_property
    def final(self) -> Series:
        """The series whose last value is the result."""
        whole = [series for series in self.readings if marks.BATCH not in series.marks] or self.readings
        if all(_same_quantity(whole[0].last, series.last) for series in whole):
            alike = [series for series in whole if agree(whole[0].last, series.last)]
            return max(alike, key=lambda series: min(len(f"{series.last:.7g}"), 7))
        for series in whole:
            if all(_has_last_word(series, other) for other in whole):
                return series
        raise Doubt(f"its sources give different values of '{self.name}'", whole)

    @cached_property
    def curve(self) -> Series:
        """The series that holds its curve: that of the result, unless that has a single point."""
        final = self.final
        if len(final.points) > 1:
            return final
        curves = (series for series in self.readings if len(series.points) > 1)
        in_its_units = (series for series in curves if not _in_other_units(series, final))
        return next(in_its_units, final)

    @property
    def is_settled(self) -> bool:
        try:
            return bool(self.final)
        except Doubt:
            return False


def metrics_of(found: Iterable[Series], settings: Mapping[str, Any]) -> list[Metric]:
    """Group series by name. `settings` are what the script was given, which scripts often print."""
    grouped = defaultdict(list)
    for series in _without_echoes(list(found), settings):
        name = series.name if marks.STATED in series.marks else tuple(sorted(words(series.name)))
        grouped[name, series.split].append(series)
    return list(map(Metric, grouped.values()))


def _without_echoes(found: list[Series], settings: Mapping[str, Any]) -> list[Series]:
    given = defaultdict(list)
    for key, value in settings.items():
        for name in (key, key.rpartition(".")[2]):
            given[words(name)].append(value)

    def is_echo(series: Series) -> bool:
        values = given.get(words(series.name), given.get(words(series.key), ()))
        if marks.STATED in series.marks or not all(point.value in values for point in series.points):
            return False
        # A metric may reach the value that a setting of its name holds.
        is_timed = series.points[-1].clock != (None, None) and marks.INHERITED not in series.marks
        return not (is_quality(series.name) and is_timed)

    kept = [series for series in found if not is_echo(series)]
    if any(is_quality(series.name) for series in kept):
        return kept
    return [series for series in found if not is_echo(series) or is_quality(series.name)]


def _one_series(found: Sequence[Series]) -> Series:
    """One source's reading of a name."""
    kinds = defaultdict(list)
    for series in found:
        if any(_restates(series, other) for other in found):
            continue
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
        on_one_line = last.line and any(series.line == last.line for series in others)
        raise Doubt(f"'{last.name}' has several values{' on one line' * bool(on_one_line)}", variants)
    is_epilogue = len(others) == len(last.points) == 1 and marks.BATCH not in others[0].marks
    return _joined([others[0], last]) if is_epilogue and len(others[0].points) > 1 else last


def _restates(second: Series, first: Series) -> bool:
    """Whether a series only repeats another as a percentage, as in `0.7019 (70.19%)`."""
    if marks.SECOND not in second.marks or marks.SECOND in first.marks or first.line != second.line:
        return False
    return _same_quantity(first.last, second.last) and not agree(first.last, second.last)


def _sums_up(last: Series, other: Series) -> bool:
    """Whether a series is the final word on another: it comes later, and no word sets it apart."""
    if marks.SECOND in last.marks | other.marks or marks.BATCH in last.marks or last.line == other.line:
        return False
    apart = set(last.variant) - set(other.variant)
    after_training = apart <= HELD_OUT_HEADINGS and HELD_OUT_HEADINGS.isdisjoint(other.variant)
    return last.kind == "printed" and (not apart or after_training)


def _joined(parts: Sequence[Series]) -> Series:
    last = max(parts, key=lambda series: series.points[-1].place)
    points = sorted((point for series in parts for point in series.points), key=lambda point: point.place)
    return replace(last, points=points)


def _refuse_two_at_one_step(parts: Sequence[Series], rivals: Sequence[Series]) -> None:
    """`parts` are the series of one variant. They differ only in how their lines are laid out."""
    if parts[0].marks & {marks.STATED, marks.BATCH, marks.BAR}:
        return
    timed = [series for series in parts if marks.INHERITED not in series.marks]
    points = [point for point in _joined(timed).points if point.clock != (None, None)] if timed else []
    pair = _repeated_step(points)
    if not pair:
        under_epochs = [point for point in _joined(parts).points if point.epoch is not None]
        twice = [
            (a, b) for a, b in pairwise(under_epochs) if a.clock == b.clock and not agree(a.value, b.value)
        ]
        pair = twice[-1] if len({first.clock for first, _ in twice}) > 1 else None
    if pair:
        first, second = pair
        when = f"step {second.step:g}" if second.step is not None else f"epoch {second.epoch:g}"
        raise Doubt(
            f"'{parts[0].name}' has two values at {when}: {first.value:g} and {second.value:g}", rivals
        )


def _repeated_step(points: Sequence[SeriesPoint]) -> tuple[SeriesPoint, SeriesPoint] | None:
    """Two points at one step, where that leaves the last value in doubt."""
    if len(points) < 2:
        return None
    *earlier, last = points
    while len(earlier) > 1 and earlier[-1].clock == last.clock and agree(earlier[-1].value, last.value):
        earlier.pop()  # It was logged, and then printed.
    is_one_curve = len({point.clock for point in earlier}) == len(earlier) > 1
    if is_one_curve and any(agree(last.value, point.value) for point in earlier):
        return None  # The best model was loaded, and measured again.
    first_at = {point.clock: point for point in reversed(points)}
    rewound = [b for a, b in pairwise(points) if [x or 0 for x in b.clock] < [x or 0 for x in a.clock]]
    for point in (last, *rewound):
        if not agree(first_at[point.clock].value, point.value):
            return first_at[point.clock], point
    return None


def _same_quantity(first: float, second: float) -> bool:
    """Whether two values agree, if one may be a percentage."""
    small, large = sorted((first, second), key=abs)
    return agree(first, second) or (abs(small) <= 1 and agree(small, round(large / 100, 12)))


def _in_other_units(curve: Series, final: Series) -> bool:
    values = [point.value for point in curve.points]
    return not any(agree(value, final.last) for value in values) and any(
        _same_quantity(value, final.last) for value in values
    )


def _has_last_word(series: Series, other: Series) -> bool:
    """Whether one source's last value supersedes another's."""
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
