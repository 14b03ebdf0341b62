"""What was measured while arms trained, lined up across seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

from analysis.arms import Arm
from analysis.measures import Measure, parse_key
from harness.records import Metrics, Result

Series = dict[int, list[float]]
"""Epoch or step -> the value on each seed."""


def _over_epochs(arm: Arm, value_of: Callable[[Metrics], float | None]) -> Series:
    series = defaultdict(list)
    for result in arm.results:
        for epoch in result.epochs:
            if (value := value_of(epoch.metrics)) is not None:
                series[epoch.number].append(value)
    return dict(sorted(series.items()))


def by_epoch(arm: Arm, measure: Measure, split: str) -> Series:
    return _over_epochs(arm, lambda metrics: measure.value(metrics, split))


def gap_by_epoch(arm: Arm, measure: Measure) -> Series:
    """Train minus dev."""

    def gap(metrics: Metrics) -> float | None:
        train, dev = measure.value(metrics, "train"), measure.value(metrics, "dev")
        return None if train is None or dev is None else train - dev

    return _over_epochs(arm, gap)


def other_curves(arm: Arm) -> Iterator[tuple[str, Measure]]:
    """The split and measure of all that a trainer without predictions reported only by epoch."""
    keys = dict.fromkeys(key for result in arm.results for epoch in result.epochs for key in epoch.metrics)
    for split, measure in (parse_key(key, arm.tasks) for key in keys):
        free = measure.task in arm.tasks and arm.tasks[measure.task].kind is None
        if free and (split != "dev" or measure not in arm.measures):
            yield split, measure


def by_step(arm: Arm) -> dict[str, Series]:
    """Losses and diagnostics, by name. A stored point counts its steps from the start of its epoch."""
    found: dict[str, Series] = defaultdict(lambda: defaultdict(list))
    for result in arm.results:
        before = 0
        for epoch in result.epochs:
            for point in epoch.curve:
                for name, value in point.values.items():
                    found[name][before + point.step].append(value)
            before += epoch.steps
    return {name: dict(sorted(series.items())) for name, series in found.items()}


def stages(result: Result) -> Iterator[tuple[str, int, int]]:
    """Each stage with its first and last epoch."""
    for stage, epochs in groupby(result.epochs, key=lambda epoch: epoch.stage):
        numbers = [epoch.number for epoch in epochs]
        yield stage, numbers[0], numbers[-1]
