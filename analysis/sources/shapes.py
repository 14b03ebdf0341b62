"""Reshape a table of results, so that it has a column for each setting and metric."""

import re
from collections.abc import Mapping

from analysis.sources.request import Request
from analysis.sources.run_table import SUMMARY, RunTable
from harness.errors import InputError

SEED_COLUMN = re.compile(r"(?:seed|run|fold)[ _=-]?(\d+)", re.IGNORECASE)
VARIES_WITHIN_A_RUN = re.compile(r"time|date|^$|^unnamed", re.IGNORECASE)
"""The columns that differ between the rows of one run, in a table with a row per metric: times and row numbers."""


def reshape(table: RunTable, request: Request) -> None:
    """Reshape a table that has a row for each metric, or a column for each seed or arm."""
    if request.arm_columns:
        _arm_columns_to_rows(table, request)
        return
    metric_column = table.named("metric", "metric_name", "key", "variable")
    value_column = table.named("value", "score", "metric_value")
    seeds = {column: match[1] for column in table.rows if (match := SEED_COLUMN.fullmatch(column))}
    if len(seeds) > 1:
        _seed_columns_to_rows(table, seeds)
        value_column = "value"
    if metric_column and value_column:
        _metric_rows_to_columns(table, metric_column, value_column)


def _arm_columns_to_rows(table: RunTable, request: Request) -> None:
    """Turn a column per arm into the column `arm`, and a column of values that `--metric` names."""
    arms = [table.column(name, "--arm-columns") for name in request.arm_columns]
    metric, *further = request.metric or ["value"]
    if further:
        raise InputError("With --arm-columns, --metric gives one name: what the columns' values measure.")
    others = [column for column in table.rows if column not in (*arms, "arm", metric)]
    table.rows = table.rows[[*others, *arms]].melt(
        others, var_name="arm", value_name=metric, ignore_index=False
    )
    # Arms need not have equally many runs.
    table.rows = table.rows[table.rows[metric] != ""]
    table.run_name, table.row_is = "arm", "A row holds a value for each arm."
    table.forget_roles()


def _seed_columns_to_rows(table: RunTable, seeds: Mapping[str, str]) -> None:
    """Turn a column per seed or fold into the columns `seed` or `fold`, and `value`. `seeds` gives their numbers."""
    repeat = "fold" if all(column.lower().startswith("fold") for column in seeds) else "seed"
    dropped = {*seeds, repeat, "value"}
    others = [column for column in table.rows if column not in dropped and not SUMMARY.fullmatch(column)]
    wide = table.rows[[*others, *seeds]].rename(columns=seeds)
    table.rows = wide.melt(others, var_name=repeat, value_name="value", ignore_index=False)


def _metric_rows_to_columns(table: RunTable, metric_column: str, value_column: str) -> None:
    """Join the rows of each run into one row, with a column `metrics.NAME` for each metric."""
    run_columns = [
        column
        for column in table.rows
        if column not in (metric_column, value_column) and not VARIES_WITHIN_A_RUN.search(column)
    ]
    long = table.rows.assign(_run=0).reset_index(names="_place")
    if run_columns:
        long["_run"] = table.rows.groupby(run_columns, sort=False).ngroup().to_numpy()
    # The same settings again, with no seed to tell them apart, are another run.
    long["_repeat"] = long.groupby(["_run", metric_column]).cumcount()
    settings = long.groupby(["_run", "_repeat"])[["_place", *run_columns]].first()
    metrics = long.pivot(index=["_run", "_repeat"], columns=metric_column, values=value_column).fillna("")
    table.rows = settings.join(metrics.add_prefix("metrics.")).set_index("_place").rename_axis(None)
