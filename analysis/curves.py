"""Learning curves: select one from a `curves_frame`, and summarise it over the seeds."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import pandas as pd

from analysis.arms import ArmResults
from analysis.measures import Measure
from harness.metrics import CORRELATIONS
from harness.records import Result


def curve(curves: pd.DataFrame, measure: Measure, split: str) -> pd.Series:
    """One measure's values, indexed by arm, epoch and seed. An undefined correlation counts as 0."""
    wanted = (
        (curves["split"] == split) & (curves["task"] == measure.task) & (curves["metric"] == measure.metric)
    )
    values = curves[wanted].set_index(["arm", "epoch", "seed"])["value"].sort_index()
    return values.fillna(0) if measure.metric in CORRELATIONS else values.dropna()


def gap(curves: pd.DataFrame, measure: Measure) -> pd.Series:
    """The train curve minus the dev curve, where both were measured."""
    return (curve(curves, measure, "train") - curve(curves, measure, "dev")).dropna()


def bands(values: pd.Series) -> dict[str, pd.DataFrame]:
    """For each arm, the mean, min and max over seeds, indexed by epoch or step."""
    summary = values.groupby(level=[0, 1]).agg(["mean", "min", "max"])
    return {arm: band.droplevel(0) for arm, band in summary.groupby(level=0)}


def other_curves(curves: pd.DataFrame, arms: Iterable[ArmResults]) -> list[tuple[str, Measure]]:
    """The split and measure of each curve that a trainer with no predictions reported, and no table shows."""
    found = []
    for arm in arms:
        free = [name for name, task in arm.tasks.items() if task.kind is None]
        rows = curves[(curves["arm"] == arm.name) & curves["task"].isin(free)]
        for split, task, metric in rows[["split", "task", "metric"]].drop_duplicates().to_numpy():
            if split != "dev" or Measure(task, metric) not in arm.measures:
                found.append((split, Measure(task, metric)))
    return list(dict.fromkeys(found))


def stages(result: Result) -> Iterator[tuple[str, int, int]]:
    """Each stage with its first and last epoch."""
    for stage, epochs in groupby(result.epochs, key=lambda epoch: epoch.stage):
        numbers = [epoch.number for epoch in epochs]
        yield stage, numbers[0], numbers[-1]
