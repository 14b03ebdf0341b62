"""Learning curves: select a curve from a `curves_frame`, and summarise that curve over the seeds."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import pandas as pd

from analysis.arms import ArmResults
from analysis.contrasts import LARGEST_TESTED
from analysis.measures import Measure
from harness.metrics import undefined_is_zero
from harness.records import Result


def curve(curves: pd.DataFrame, measure: Measure, split: str) -> pd.Series:
    """One measure's values, indexed by arm, position, seed and any fold. An undefined correlation counts as 0."""
    wanted = (
        (curves["split"] == split) & (curves["task"] == measure.task) & (curves["metric"] == measure.metric)
    )
    index = [column for column in ("arm", "position", "seed", "fold") if column in curves]
    points = curves[wanted].drop_duplicates(index, keep="last")
    values = points.set_index(index)["value"].sort_index()
    if undefined_is_zero(measure.metric):
        return values.fillna(0)
    return values.dropna()


def gap(curves: pd.DataFrame, measure: Measure) -> pd.Series:
    """The train curve minus the dev curve, where both were measured."""
    return (curve(curves, measure, "train") - curve(curves, measure, "dev")).dropna()


def bands(values: pd.Series) -> dict[str, pd.DataFrame]:
    """For each arm, the mean, min and max over seeds, indexed by epoch or step. A seed's folds are averaged first.

    A value that has blown up is left out, since no axis could show it beside the others.
    """
    found = {}
    for arm, own in values[~(values.abs() > LARGEST_TESTED)].groupby(level=0):
        # Seeds may log at different steps, as episodes end. Each seed is interpolated within its own range.
        by_seed = own.droplevel(0).groupby(level=[0, 1]).mean().unstack()
        by_seed = by_seed.interpolate("index", limit_area="inside")
        found[arm] = pd.DataFrame(
            {name: by_seed.agg(name, axis="columns") for name in ("mean", "min", "max")}
        )
    return found


def other_curves(curves: pd.DataFrame, arms: Iterable[ArmResults]) -> list[tuple[str, Measure]]:
    """The split and measure of each curve that no table shows, from tasks that have no predictions."""
    found = []
    for arm in arms:
        without_predictions = [name for name, task in arm.tasks.items() if task.kind is None]
        rows = curves[(curves["arm"] == arm.name) & curves["task"].isin(without_predictions)]
        for split, task, metric in rows[["split", "task", "metric"]].drop_duplicates().to_numpy():
            if split != "dev" or Measure(task, metric) not in arm.shown_measures("dev"):
                found.append((split, Measure(task, metric)))
    return list(dict.fromkeys(found))


def stages(result: Result) -> Iterator[tuple[str, int, int]]:
    """Each stage of a trial, as (name, first epoch, last epoch)."""
    for stage, epochs in groupby(result.epochs, key=lambda epoch: epoch.stage):
        numbers = [epoch.number for epoch in epochs]
        yield stage, numbers[0], numbers[-1]
