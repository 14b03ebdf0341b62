"""Build a result's named metrics and curve from the series that a script gave, with the score first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from harness.formats import marks
from harness.formats.names import is_about_the_run, is_quality, split_of, stem, without_split, words
from harness.formats.series import MAX_POINTS, Series, SeriesPoint
from harness.numerals import agree
from harness.records import ONLY_TASK, EpochResult, Metrics, Result, TaskInfo, dev_key
from harness.trainers.script.choice import evident, named
from harness.trainers.script.evidence import Timing
from harness.trainers.script.files import PREDICTIONS
from harness.trainers.script.merging import Metric

ABOUT_TRAINING = frozenset({"runtime", "second", "flos", "norm", "rate", "lr", "preparation"})
"""Words of numbers about the run and not about the model. They are filed with the train metrics, out of the table."""
PLACEHOLDER_METRIC = "hp_metric"
"""A metric that Lightning logs as -1 when the script gives it no value."""


def find_score(metrics: Sequence[Metric], objective: str | None, unread: str) -> Metric | None:
    """Find the metric that is the score.

    Args:
        metrics: All that the trial gave.
        objective: The study's `objective`, or None to take the evident metric.
        unread: A printed line that names metrics and was not understood, or empty.

    Returns:
        The metric, or None if `objective` names none.

    Raises:
        Doubt: The evidence allows two readings.
    """
    if objective is not None:
        score = named(objective, metrics)
    elif metrics and marks.STATED in metrics[0].series[0].marks:
        score = min(metrics, key=lambda metric: ("dev", "", "test", "train").index(metric.split))
    else:
        score = evident(metrics, unread)
    if score and score.final:  # Reading `final` raises `Doubt` if the sources conflict.
        return score
    return None


def score_label(score: Metric, objective: str | None) -> str:
    """The name to show for the score, which is usually the script's own name for the metric.

    If `objective` differs by more than a split, as `top 5 acc` does from `val_acc`, then `objective` is shown.
    """
    if objective and set(stem(objective)) != set(stem(score.name)):
        return objective
    return score.name


def _key(metric: Metric, metrics: Sequence[Metric]) -> str:
    """The key of a metric in a result: `train/...`, `dev/...` or `test/...`."""
    name, split = metric.name, metric.split
    if split == "train":
        return f"train/{ONLY_TASK}/{without_split(name)}"
    is_about_training = is_about_the_run(name) and not ABOUT_TRAINING.isdisjoint(words(name))
    # In `iter 20: loss 2.9`, beside `val loss 3.0`, the loss is the training set's.
    has_dev_twin = any(twin.split == "dev" for twin in _twins(metric, metrics))
    if is_about_training or (not split and has_dev_twin and marks.LOOSE in metric.final.marks):
        return f"train/{ONLY_TASK}/{name}"
    if split == "test":
        return f"test/{ONLY_TASK}/{without_split(name)}"
    return dev_key(name)


def _twins(metric: Metric, metrics: Sequence[Metric]) -> list[Metric]:
    """The entries of `metrics` that measure the same as `metric` on other splits, as `test_acc` does for `val_acc`."""
    return [
        other for other in metrics if other.split != metric.split and stem(other.name) == stem(metric.name)
    ]


def _is_shown(metric: Metric, score: Metric | None) -> bool:
    """Whether a metric that is not the score belongs in the result."""
    if not metric.is_settled:
        return False
    series = metric.final
    if marks.STATED in series.marks:
        return True
    if series.marks & {marks.WARNING, marks.SETTINGS} or series.name == PLACEHOLDER_METRIC:
        return False
    if series.split in ("dev", "test") and marks.BATCH in series.marks:
        return False
    score_source = score.final.source if score else ""
    if score and score_source in metric.by_source and marks.LOOSE not in score.final.marks:
        beside = metric.within(score_source)
        if marks.LISTED in beside.marks and marks.LOOSE not in beside.marks:
            return True
    if not is_quality(metric.name):
        return False
    return bool(metric.split) or marks.LOOSE not in series.marks or score_source == series.source


def _is_a_copy(metric: Metric, metrics: Sequence[Metric]) -> bool:
    """Whether `metric` names no split, and repeats a value that a different source gives as a train or test metric."""
    elsewhere = [
        series
        for twin in _twins(metric, metrics)
        for series in twin.series
        if twin.split != "dev" and series.source != metric.final.source
    ]
    lasts = (point.value for series in elsewhere for point in series.points[-2:])
    return not metric.split and any(agree(value, metric.final.last) for value in lasts)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _curves(keyed: Mapping[str, Metric]) -> dict[str, Series]:
    """The series of the `keyed` metrics that can be lined up in one curve, by the metric's key.

    The first metric with more than one point is the leader. Each other metric is included if the leader's source
    gives that metric too, or if each of the metric's points is at one of the leader's epochs and steps.
    """
    if not keyed:
        return {}
    own_curves = [metric.curve for metric in keyed.values()]
    leader = next((series for series in own_curves if len(series.points) > 1), own_curves[0])
    places = {point.clock: point.place for point in leader.points if point.has_clock}
    found = {}
    for key, metric in keyed.items():
        beside = [series for series in metric.readings if series.source == leader.source]
        points = metric.curve.points
        if beside:
            found[key] = beside[0]
        elif len(points) > 1 and all(point.clock in places for point in points):
            moved = [point._replace(place=places[point.clock]) for point in points]
            found[key] = replace(metric.curve, points=moved)
    return found


def _keyed(metrics: Sequence[Metric], score: Metric | None, label: str) -> dict[str, Metric]:
    """The metrics that belong in the result, by key, with the score first."""
    keyed: dict[str, Metric] = {}
    score_series: set[int] = set()
    if score:
        keyed[dev_key(label)] = score
        score_series.update(map(id, score.series))
    # Where the score is computed from predictions, the first known metric shows which source holds results.
    known = (metric for metric in metrics if is_quality(metric.name) and metric.is_settled)
    anchor = score or next(known, None)
    for metric in metrics:
        is_other = score_series.isdisjoint(map(id, metric.series))
        if not is_other or not _is_shown(metric, anchor) or _is_a_copy(metric, metrics):
            continue
        key = _key(metric, metrics)
        holder = keyed.get(key)
        if holder is None or (metric.split and not holder.split and holder is not score):
            keyed[key] = metric
    return keyed


def unscored(
    metrics: Sequence[Metric], score: Metric | None, label: str, timing: Timing, from_curve: bool = False
) -> Result:
    """Build a result with the curve and the last value of each metric that is beyond doubt, but no total yet.

    Args:
        metrics: All that the trial gave.
        score: The metric that is the score. None if that is computed from predictions, or not yet known.
        label: The name under which the result holds the score.
        timing: When the curve's points arrived.
        from_curve: Whether the study reports a point of the curve, or a mean of several, and not the last values.
    """
    keyed = _keyed(metrics, score, label)
    curves = _curves(keyed)
    if from_curve:
        # The last value of a curve that cannot be lined up with the score's is not that of the reported point.
        keyed = {
            key: metric for key, metric in keyed.items() if key in curves or len(metric.curve.points) < 2
        }
    epochs = _curve(curves, timing)
    split, source = split_of(label), PREDICTIONS["dev"]
    if score:
        split, source = split or score.split, score.final.source
    task = TaskInfo(kind=None, metric=label, source=source, measured_on=split.replace("dev", ""))
    return Result(
        tasks={ONLY_TASK: task},
        epochs=epochs,
        selected_epoch=len(epochs),
        metrics={key: _finite(metric.final.last) for key, metric in keyed.items()},
        origins={key: metric.final.origin for key, metric in keyed.items()},
        has_predictions=False,
    )


@dataclass
class _Row:
    """The values of several metrics at one point of the curve."""

    epoch: float | None = None
    step: float | None = None
    values: Metrics = field(default_factory=dict)

    def has_room_for(self, point: SeriesPoint, keys: Sequence[str]) -> bool:
        """Whether `point` is at this row's epoch and step, and the row has no value yet for any of `keys`."""
        pairs = zip((self.epoch, self.step), point.clock, strict=True)
        same_time = all(None in (ours, theirs) or ours == theirs for ours, theirs in pairs)
        return same_time and self.values.keys().isdisjoint(keys)

    def add(self, point: SeriesPoint, key: str) -> None:
        if point.epoch is not None:
            self.epoch = point.epoch
        if point.step is not None:
            self.step = point.step
        self.values[key] = _finite(point.value)


def _rows(curves: Mapping[str, Series]) -> list[_Row]:
    """Gather the points of several series into rows, in the order of the source."""
    points = [(point, key) for key, series in curves.items() for point in series.points]
    points.sort(key=lambda item: item[0].place)
    rows: list[_Row] = []
    for _, group in groupby(points, key=lambda item: (item[0].place, item[0].clock)):
        on_one_line = list(group)
        # The values of one line stay together, so the first needs room for all of them.
        needed = [key for _, key in on_one_line]
        for index, (point, key) in enumerate(on_one_line):
            if index:
                needed = [key]
            if not rows or not rows[-1].has_room_for(point, needed):
                rows.append(_Row())
            rows[-1].add(point, key)
    return rows


def _curve(curves: Mapping[str, Series], timing: Timing) -> tuple[EpochResult, ...]:
    """Merge several series, given by metric key, into the points of one curve.

    A long curve is thinned, but keeps every point of the first series. The first series also decides whether
    positions are epochs or steps.
    """
    if not curves:
        return ()
    key, leader = next(iter(curves.items()))
    rows = _rows(curves)
    stride = len(rows) // MAX_POINTS + 1
    rows = [row for place, row in enumerate(rows) if key in row.values or place % stride == 0]
    epochs = {point.epoch for point in leader.points} - {None}
    steps = {point.step for point in leader.points} - {None}
    clock: Literal["epoch", "step"] = "step" if len(steps) > len(epochs) else "epoch"
    stamps = timing.stamps_for(len(rows))
    return tuple(
        EpochResult(
            number=number,
            position=getattr(row, clock),
            clock=clock,
            stage="train",
            steps=1,
            seconds=seconds,
            finished_at=finished_at,
            trained_by=timing.trained_by,
            metrics=row.values,
        )
        for number, (row, (finished_at, seconds)) in enumerate(zip(rows, stamps, strict=True), 1)
    )
