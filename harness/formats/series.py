"""`Series`: the values that one source gives under one name, in the order in which they were given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness.formats.names import EPOCH_CLOCKS, STEP_CLOCKS

MAX_POINTS = 5000
"""A series with more points than this is thinned."""
WHOLE_END = 1000
"""How many of a series' last points are never thinned."""
STRETCHES = 1250
"""How many stretches the earlier points of a thinned series are divided into."""
MAX_SERIES = 300
"""How many series one source may give. There is room for more if the names are of known kinds of metrics."""
Kind = Literal["file", "printed", "mlflow", "tensorboard"]
"""The kinds of sources that a series can come from."""


class SeriesPoint(NamedTuple):
    """One value of a series, with where and when the value was given."""

    value: float
    place: int
    """The number of the line or the record that holds the value, counted from 1."""
    epoch: float | None = None
    step: float | None = None

    @property
    def clock(self) -> tuple[float | None, float | None]:
        """The epoch and the step. Either is None if the source does not give it."""
        return self.epoch, self.step

    @property
    def has_clock(self) -> bool:
        return self.epoch is not None or self.step is not None

    @property
    def progress(self) -> tuple[float, float]:
        """The epoch and the step with 0 for a missing one, so that points can be ordered."""
        return self.epoch or 0, self.step or 0


@dataclass
class Series:
    """The values that one source gives under one name. Every format is read into these."""

    name: str
    source: str
    """A file's name, `stdout`, `stderr`, `MLflow` or `TensorBoard`."""
    kind: Kind
    split: str = ""
    """`train`, `dev` or `test`, where the name or the words around the name say so. Otherwise empty."""
    variant: tuple[str, ...] = ()
    """The words that tell this series from others of the same name: `("top", "5")` or `("rank", "#1")`."""
    marks: frozenset[str] = frozenset()
    """How the values were given, as constants of `harness.formats.marks`."""
    points: list[SeriesPoint] = field(default_factory=list)
    key: str = ""
    """The column, key or tag in the source. For a printed series, the words before the number."""
    line: str = ""
    """The printed line that held the last value. Empty for other kinds of sources."""
    slot: int | None = None
    """The index of the last value among the numbers of `line`. None unless the line was read as text."""
    doubt: str = ""
    """Why the last value cannot be taken for a result, whatever the study says. Empty if it can."""

    @property
    def last(self) -> float:
        return self.points[-1].value

    @property
    def is_curve(self) -> bool:
        """Whether the value ever changes. A setting that is printed twice is no curve."""
        return len({repr(point.value) for point in self.points}) > 1

    @property
    def is_count(self) -> bool:
        """Whether every value is a whole number."""
        return all(point.value.is_integer() for point in self.points)

    @property
    def origin(self) -> str:
        """Where a user can find the last value: the source, with the line or the key."""
        if self.line:
            return f"{self.source}, line {self.points[-1].place}: {excerpt(self.line)}"
        return f"{self.source}, key {self.key or self.name}"

    def add(self, point: SeriesPoint) -> None:
        """Append a point, and thin the series if it has grown past `MAX_POINTS`."""
        self.points.append(point)
        if len(self.points) > MAX_POINTS:
            self.points = _thinned(self.points)


def excerpt(line: str, width: int = 200) -> str:
    """A line with single spaces, and without the middle if the line is longer than `width`."""
    text = " ".join(line.split())
    if len(text) <= width:
        return text
    return f"{text[: width // 4]} … {text[-3 * width // 4 :]}"


def _thinned(points: list[SeriesPoint]) -> list[SeriesPoint]:
    """Thin a series' points: keep the last `WHOLE_END`, and a few from each of `STRETCHES` equal stretches before.

    A stretch keeps its first point, and its last points that set a new highest and a new lowest value of the series. So
    the thinned series still has the best value, and reaches any target in the same stretch as the full series.
    """
    early = points[:-WHOLE_END]
    distance = (early[-1].place - early[0].place) // STRETCHES + 1
    kept = {(0, point.place // distance): point for point in reversed(early)}
    for sign in (1, -1):
        record = -math.inf
        for point in early:
            if sign * point.value > record:
                record = sign * point.value
                kept[sign, point.place // distance] = point
    return sorted(set(kept.values()), key=lambda point: point.place) + points[-WHOLE_END:]


def clock_of(record: Mapping[str, float | None]) -> tuple[float | None, float | None]:
    """The epoch and the step that a record holds, with None for one that is missing."""
    epochs = (value for name, value in record.items() if name.lower() in EPOCH_CLOCKS)
    steps = (value for name, value in record.items() if name.lower() in STEP_CLOCKS)
    return next(epochs, None), next(steps, None)


def is_clock(name: str) -> bool:
    """Whether a name is that of an epoch or a step."""
    return name.lower() in EPOCH_CLOCKS or name.lower() in STEP_CLOCKS


def continued(earlier: list[SeriesPoint], later: list[SeriesPoint]) -> list[SeriesPoint]:
    """Join the points of a run that was cut short and the points of the resumed run into one curve.

    Where the resumed run repeats an epoch or a step, its point replaces the earlier one.
    """
    if not earlier or not later:
        return earlier or later
    later_start = [(point.value, point.clock) for point in later[: len(earlier)]]
    if later_start == [(point.value, point.clock) for point in earlier]:
        later = later[len(earlier) :]
    if later and later[0].has_clock:
        resumed_at = later[0].progress
        earlier = [point for point in earlier if point.progress < resumed_at]
    return earlier + later
