"""Turn the series that a script gave into named metrics and a curve, around the one that is the score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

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
"""Lightning logs this as -1."""


def find_score(metrics: Sequence[Metric], objective: str | None, unread: str) -> Metric | None:
    """None if the objective names nothing. Raises `Doubt` if the evidence allows two readings."""
    if objective is not None:
        score = named(objective, metrics)
    elif metrics and marks.STATED in metrics[0].series[0].marks:
        score = min(metrics, key=lambda metric: ("dev", "", "test", "train").index(metric.split))
    else:
        score = evident(metrics, unread)
    return score if score and score.final else None


def score_label(score: Metric, objective: str | None) -> str:
    """The script's own name for the score, unless the user's names only a part of it."""
    is_part = objective and set(stem(objective)) != set(stem(score.name))
    return str(objective) if is_part else score.name


def _key(metric: Metric, metrics: Sequence[Metric]) -> str:
    name, split = metric.name, metric.split
    if split == "train":
        return f"train/{ONLY_TASK}/{without_split(name)}"
    is_about_training = is_about_the_run(name) and not ABOUT_TRAINING.isdisjoint(words(name))
    # In `iter 20: loss 2.9`, beside `val loss 3.0`, the loss is the training set's.
    has_dev_twin = any(twin.split == "dev" for twin in _twins(metric, metrics))
    if is_about_training or (not split and has_dev_twin and marks.LOOSE in metric.final.marks):
        return f"train/{ONLY_TASK}/{name}"
    return f"test/{ONLY_TASK}/{without_split(name)}" if split == "test" else dev_key(name)


def _twins(metric: Metric, metrics: Sequence[Metric]) -> list[Metric]:
    """The same metric on other splits."""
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
    home = score.final.source if score else ""
    if score and home in metric.by_source and marks.LOOSE not in score.final.marks:
        beside = metric.within(home)
        if marks.LISTED in beside.marks and marks.LOOSE not in beside.marks:
            return True
    return is_quality(metric.name) and (
        bool(metric.split) or marks.LOOSE not in series.marks or home == series.source
    )


def _is_a_copy(metric: Metric, metrics: Sequence[Metric]) -> bool:
    """Whether a metric of no split is one that another source shows to be the training or the test set's."""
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
    """The series that can share one curve. The first leads, and is the score's unless that has a single point."""
    if not keyed:
        return {}
    own_curves = [metric.curve for metric in keyed.values()]
    leader = next((series for series in own_curves if len(series.points) > 1), own_curves[0])
    places = {point.clock: point.place for point in leader.points if point.clock != (None, None)}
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


def unscored(
    metrics: Sequence[Metric], score: Metric | None, label: str, timing: Timing, from_curve: bool = False
) -> Result:
    """A result that holds the score under `label`, and the other metrics that are beyond doubt.

    With `from_curve`, the study reports a point of the curve, or a mean of several, and not the last values.
    """
    keyed = {dev_key(label): score} if score else {}
    own = {id(series) for series in score.series} if score else set()
    # Where the score is computed from predictions, the first known metric shows which source holds results.
    anchor = score or next(
        (metric for metric in metrics if is_quality(metric.name) and metric.is_settled), None
    )
    for metric in metrics:
        is_other = own.isdisjoint(map(id, metric.series))
        if is_other and _is_shown(metric, anchor) and not _is_a_copy(metric, metrics):
            key = _key(metric, metrics)
            if key not in keyed or (metric.split and not keyed[key].split and keyed[key] is not score):
                keyed[key] = metric
    curves = _curves(keyed)
    if from_curve:
        # The last value of a curve that cannot be lined up with the score's is not that of the reported point.
        keyed = {key: m for key, m in keyed.items() if key in curves or len(m.curve.points) < 2}
    epochs = _curve(curves, timing)
    split = score.split if score and not split_of(label) else split_of(label)
    task = TaskInfo(
        kind=None,
        metric=label,
        source=score.final.source if score else PREDICTIONS["dev"],
        measured_on=split.replace("dev", ""),
    )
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
    epoch: float | None = None
    step: float | None = None
    values: Metrics = field(default_factory=dict)

    def takes(self, point: SeriesPoint, keys: Sequence[str]) -> bool:
        """Values join the latest row until its clock moves on or a name repeats."""
        pairs = zip((self.epoch, self.step), point.clock, strict=True)
        same_time = all(None in (ours, theirs) or ours == theirs for ours, theirs in pairs)
        return same_time and self.values.keys().isdisjoint(keys)


def _rows(curves: Mapping[str, Series]) -> list[_Row]:
    points = [(point, key) for key, series in curves.items() for point in series.points]
    points.sort(key=lambda item: item[0].place)
    rows: list[_Row] = []
    for _, group in groupby(points, key=lambda item: (item[0].place, item[0].clock)):
        for point, key in (together := list(group)):
            is_first = key == together[0][1] and point is together[0][0]
            keys = [name for _, name in together] if is_first else [key]
            if not rows or not rows[-1].takes(point, keys):
                rows.append(_Row())
            row = rows[-1]
            row.epoch = row.epoch if point.epoch is None else point.epoch
            row.step = row.step if point.step is None else point.step
            row.values[key] = _finite(point.value)
    return rows


def _curve(curves: Mapping[str, Series], timing: Timing) -> tuple[EpochResult, ...]:
    """The first series leads: all its points are kept, and its clock is the curve's."""
    if not curves:
        return ()
    key, leader = next(iter(curves.items()))
    rows = _rows(curves)
    stride = len(rows) // MAX_POINTS + 1
    rows = [row for place, row in enumerate(rows) if key in row.values or place % stride == 0]
    epochs, steps = ({point.clock[at] for point in leader.points} - {None} for at in (0, 1))
    by_step = len(steps) > len(epochs)
    return tuple(
        EpochResult(
            number=number,
            position=row.step if by_step else row.epoch,
            clock="step" if by_step else "epoch",
            stage="train",
            steps=1,
            seconds=seconds,
            finished_at=finished_at,
            trained_by=timing.trained_by,
            metrics=row.values,
        )
        for number, (row, (finished_at, seconds)) in enumerate(
            zip(rows, timing.of(len(rows)), strict=True), 1
        )
    )
