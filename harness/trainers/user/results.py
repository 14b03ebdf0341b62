"""Score the metrics and the curve that a user's code gave, as the study asks."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from harness.errors import Candidate, NoMetricError, Question, TrialError
from harness.files import write_text
from harness.formats.curves import LoggedCurve
from harness.formats.names import is_about_the_run, is_quality, split_of, stem, without_split
from harness.formats.targets import with_target
from harness.metrics import Direction, usual_direction
from harness.records import (
    ONLY_TASK,
    EpochResult,
    Metrics,
    Result,
    TaskInfo,
    dev_key,
    metric_name,
    overall,
    score_name,
)
from harness.store.ledger import Ledger

Value = TypeVar("Value")
NEVER_THE_SCORE = {"epoch", "step", "global_step", "iteration", "iter", "lr", "learning_rate", "seed"}


class Scoring(NamedTuple):
    """The study's keys that say which number is the result."""

    objective: str | None
    direction: Direction | None
    best: bool
    """Whether the result is the best point of the curve."""
    mean_of_last: int
    """How many of the curve's last points are averaged for the result, or 0 if none are."""
    report_on: str
    """The split of the main table: `dev` or `test`."""
    reach: float | None = None
    """The target of `result: {reach: X}`. The score is then the first step at which the objective is as good."""

    @property
    def uses_curve(self) -> bool:
        """Whether the result is taken from the curve, and not from the last values."""
        return bool(self.best or self.mean_of_last) or self.reach is not None


def metric_key(name: str) -> str:
    """The key of a user's metric in a result. Every name that does not start with `train` or `test` counts as dev.

    Example:
        >>> metric_key("train_loss"), metric_key("test/f1"), metric_key("val_acc")
        ('train/main/loss', 'test/main/f1', 'dev/main/val_acc')
    """
    match = re.fullmatch(r"(train|test)[_/](.+)", name)
    if match:
        return f"{match[1]}/{ONLY_TASK}/{match[2]}"
    return dev_key(name)


def named_metrics(values: Mapping[str, float]) -> Metrics:
    """A user's metrics under their keys in a result, with None for a value that is not finite."""
    return {metric_key(name): value if math.isfinite(value) else None for name, value in values.items()}


def default_objective(metrics: Iterable[str]) -> str | None:
    """The name of the first dev metric among these keys, else of the first test or train metric, else None."""
    usable = [key for key in metrics if key.split("/", 2)[2].lower() not in NEVER_THE_SCORE]
    ranked = sorted(usable, key=lambda key: ("dev", "test", "train").index(key.partition("/")[0]))
    return metric_name(ranked[0]) if ranked else None


def find_metric(name: str, metrics: Collection[str]) -> str | None:
    """The name of the metric, among these keys, that a user calls `name`. None unless exactly one fits.

    Letter case and a prefix such as `val_` may be left out.
    """
    for key in (metric_key(name), dev_key(name)):
        if key in metrics:
            return metric_name(key)
    pattern = rf"((val|valid|validation|dev|eval|test)[_/])?{re.escape(name)}"
    alike = {metric_name(key) for key in metrics if re.fullmatch(pattern, metric_name(key), re.IGNORECASE)}
    return alike.pop() if len(alike) == 1 else None


def scored_task(task: TaskInfo, metric: str, direction: Direction | None) -> TaskInfo:
    """A task with `metric` as the score. With no `direction`, the metric's name decides which way is better."""
    lower = (direction or usual_direction(metric)) == "minimize"
    is_known = is_quality(metric) or metric in task.computed_metrics
    return task.model_copy(
        update={
            "metric": metric,
            "scale": (-1.0 if lower else 1.0, 0.0),
            "measured_on": task.measured_on or split_of(metric).replace("dev", ""),
            "is_direction_assumed": not (direction or lower or is_known),
        }
    )


def with_total(metrics: Metrics, task: TaskInfo) -> Metrics:
    """Add the task's dev score to `metrics`, if it can be computed. The scored metric is always filed under dev."""
    total, scored = score_name("dev"), dev_key(task.metric)
    metrics = _filed_under_dev(metrics, task.metric)
    metrics.pop(total, None)
    if scored not in metrics or (task.kind is None and metrics[scored] is None):
        return metrics
    return metrics | {total: overall({ONLY_TASK: task}, metrics, "dev")}


def _filed_under_dev(by_key: Mapping[str, Value], metric: str) -> dict[str, Value]:
    """Copy a mapping, with the key of `metric` replaced by a dev key in the same position."""
    moved = {metric_key(metric): dev_key(metric)}
    return {moved.get(key, key): value for key, value in by_key.items()}


def score(result: Result, metric: str, scoring: Scoring) -> Result:
    """Make `metric` the score of a result, at the point of the curve that the study reports.

    Raises `TrialError` if the score is not finite.
    """
    task = scored_task(result.tasks[ONLY_TASK], metric, scoring.direction)
    epochs = tuple(
        epoch.model_copy(update={"metrics": with_total(epoch.metrics, task)}) for epoch in result.epochs
    )
    result = result.model_copy(
        update={
            "tasks": {ONLY_TASK: task},
            "epochs": epochs,
            "origins": _filed_under_dev(result.origins, metric),
            "metrics": with_total(result.metrics, task),
        }
    )
    if scoring.reach is not None:
        return _by_steps_to(scoring.reach, result)
    if scoring.uses_curve:
        result = _from_curve(result, scoring)
    if score_name("dev") not in result.metrics:
        raise TrialError(f"it diverged: its '{metric}' is not finite")
    return result


def _by_steps_to(target: float, result: Result) -> Result:
    """Score a result by the first epoch or step at which the curve of the scored metric reaches `target`."""
    task = result.tasks[ONLY_TASK]
    key, sign = dev_key(task.metric), int(task.term[0])
    points = [epoch for epoch in result.epochs if key in epoch.metrics]
    steps = [(point.position, point) for point in points if point.position is not None]
    if not steps and len(points) < 2:
        raise NoMetricError(
            f"'result: {{reach: {target:g}}}' needs {task.metric} as a curve, by epoch or by step"
        )
    steps = steps or list(enumerate(points, 1))
    values = [math.nan if point.metrics[key] is None else point.metrics[key] for _, point in steps]
    curve = LoggedCurve(np.array([step for step, _ in steps], float), np.array(values, float))
    result = with_target(result, target, curve.first_step_at(target, sign), steps[0][1].clock)
    origin = f"the first point at which {task.metric} reaches {target:g}"
    return result.model_copy(
        update={"origins": result.origins | {dev_key(result.tasks[ONLY_TASK].metric): origin}}
    )


def _from_curve(result: Result, scoring: Scoring) -> Result:
    """Report the best point of a result's curve, or the mean of the curve's end, in the place of the last values."""
    task, total = result.tasks[ONLY_TASK], score_name("dev")
    asked = "best" if scoring.best else "mean_of_last"
    no_effect = f"'result: {asked}' has no effect where {task.metric}"
    points = [epoch for epoch in result.epochs if dev_key(task.metric) in epoch.metrics]
    finite = [epoch for epoch in points if epoch.metrics.get(total) is not None]
    if not finite:
        return _with_note(result, f"{no_effect} was not reported as a curve.")
    if task.metric in task.computed_metrics:
        return _with_note(result, f"{no_effect} is computed from the predictions.")
    if scoring.best:
        best = max(finite, key=lambda epoch: epoch.metrics[total] or 0.0)
        result = result.model_copy(update={"selected_epoch": best.number})
        return _reporting(result, best.metrics, f"the best point of a curve, at {_place(best)}")
    last = points[-scoring.mean_of_last :]
    if len(last) < scoring.mean_of_last:
        note = f"Some runs have fewer than {scoring.mean_of_last} points of {task.metric}, and all of those count."
        result = _with_note(result, note)
    return _reporting(result, _means(result.epochs, last), f"the mean of a curve's last {len(last)} points")


def _with_note(result: Result, note: str) -> Result:
    return result.model_copy(update={"notes": (*result.notes, note)})


def _reporting(result: Result, chosen: Metrics, where: str) -> Result:
    """Replace a result's metrics by the `chosen` values from the curve, but keep any metric measured only once.

    `where` describes the choice for the result's `origins`, as in "the best point of a curve, at epoch 3".
    """
    # What was measured only once, such as a final test, has no other point to come from.
    counts = Counter(key for epoch in result.epochs for key in epoch.metrics)
    once = {
        key: value for key, value in result.metrics.items() if counts[key] <= 1 and key != score_name("dev")
    }
    origins = {}
    for key, origin in result.origins.items():
        if key in once:
            origins[key] = origin
        elif key in chosen:
            origins[key] = f"{where}; its last point is in {origin}"
    return result.model_copy(update={"metrics": once | chosen, "origins": origins})


def _place(point: EpochResult) -> str:
    if point.position is None:
        return f"point {point.number}"
    return f"{point.clock} {point.position:.10g}"


def _means(epochs: Sequence[EpochResult], last: Sequence[EpochResult]) -> Metrics:
    """Each metric's mean from the first point of `last` to the end. None for a metric that is ever not finite."""
    values: dict[str, list[float | None]] = {}
    for epoch in epochs:
        if epoch.number >= last[0].number:
            for key, value in epoch.metrics.items():
                values.setdefault(key, []).append(value)
    means: Metrics = dict.fromkeys(values)
    for key, found in values.items():
        if None not in found:
            means[key] = fmean(value for value in found if value is not None)
    if len(values.get(score_name("dev"), ())) < len(last):
        means.pop(score_name("dev"), None)
    return means


def with_test_metric(result: Result, scoring: Scoring) -> Result:
    """Record which test metric corresponds to a result's score, and add the test score if the study reports on test.

    The corresponding metric has the same name but for the split, as `test_acc` has for `val_acc`. With
    `report_on: test` and no such name, the only test metric is used, and `Question` is raised if there is not
    exactly one.
    """
    task, is_reported = result.tasks[ONLY_TASK], scoring.report_on == "test"
    if task.measured_on == "test":
        if is_reported and scoring.best:
            why = f"'{task.metric}' is a test metric, and the best point is chosen on dev"
            raise _question(result, "dev", why)
        return result
    tests = {key.split("/", 2)[2]: value for key, value in result.metrics.items() if key.startswith("test/")}
    twins = [name for name in tests if name in (task.metric, without_split(task.metric))][:1]
    twins = twins or [name for name in tests if stem(name) == stem(task.metric)]
    if not is_reported and len(twins) != 1:
        return result
    found = twins or [name for name in tests if not is_about_the_run(name)]
    if not found:
        raise _question(
            result, "test", "it gave no test metric at the point that is reported", gave_no_metric=True
        )
    if len(found) > 1:
        raise _question(result, "test", f"no one test metric is the twin of '{task.metric}'")
    (name,) = found
    if is_reported and tests[name] is None and task.kind is None:
        raise TrialError(f"it diverged: its 'test_{name}' is not finite")
    if twins:
        sign = int(task.term[0])
    elif usual_direction(name) == "minimize":
        sign = -1
    else:
        sign = 1
    task = task.model_copy(update={"test_metric": name, "test_sign": sign})
    metrics = dict(result.metrics)
    if is_reported:
        metrics[score_name("test")] = sign * (tests[name] or 0.0)
    return result.model_copy(update={"tasks": {ONLY_TASK: task}, "metrics": metrics})


def _question(result: Result, split: str, why: str, gave_no_metric: bool = False) -> Question:
    """The question for a study that cannot report on test. The candidates are the result's metrics of `split`."""
    dev_names = [metric_name(key) for key in result.metrics if key.startswith(f"dev/{ONLY_TASK}/")]
    by_stem = {stem(name): name for name in dev_names}
    by_stem = {own: name for own, name in by_stem.items() if split_of(name) != "test"}
    candidates = []
    for key, value in result.metrics.items():
        name = metric_name(key)
        if not key.startswith(f"{split}/{ONLY_TASK}/") or (split == "dev" and name not in by_stem.values()):
            continue
        twin = by_stem.get(stem(name))
        yaml = f"objective: {twin}" if twin else ""
        candidates.append(
            Candidate(name, math.nan if value is None else value, result.origins.get(key, ""), yaml)
        )
    return Question(
        f"'report_on: test' needs a dev metric to choose on and a test metric to report, but {why}. "
        "Name them alike, as val_acc and test_acc are, in your code or under 'metrics'",
        candidates,
        gave_no_metric=gave_no_metric,
    )


def _position(point: EpochResult) -> float:
    """A point's epoch or step, or its number if the user's code gave neither."""
    if point.position is None:
        return point.number
    return point.position


class Curve:
    """The points that an unfinished trial has reported, in a growing file that the driver follows."""

    def __init__(self, ledger: Ledger, key: str) -> None:
        self.path = ledger.checkpoint(key, "curve.jsonl")

    def read(self) -> list[EpochResult]:
        """The points so far, without a line that is still being written."""
        try:
            lines = self.path.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        return [EpochResult.model_validate_json(line) for line in lines]

    def before(self, position: float | None) -> list[EpochResult]:
        """The points of earlier attempts to keep when a new attempt starts at the epoch or step `position`.

        An attempt that gives no position starts the curve anew.
        """
        if position is None:
            return []
        return [point for point in self.read() if _position(point) < position]

    def write(self, points: Iterable[EpochResult]) -> None:
        write_text(self.path, "".join(f"{point.model_dump_json()}\n" for point in points))

    def append(self, point: EpochResult) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{point.model_dump_json()}\n")
