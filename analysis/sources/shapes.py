"""Reshape a table of results, so that it has a column for each setting and metric."""

import re
from collections.abc import Mapping, Sequence

from analysis.sources.request import Request
from analysis.sources.run_table import METRIC, ONLY_MEANS, SEED, SUMMARY, RunTable
from analysis.sources.steps import CLOCK
from harness.errors import InputError
from harness.formats.names import is_quality

SEED_COLUMN = re.compile(r"(?:seed|run|fold)[ _=-]?(\d+)", re.IGNORECASE)
METRICS_COLUMN = re.compile(r"metrics?|statistic|measure", re.IGNORECASE)
MEAN_ENDING = re.compile(r"[ _](mean|avg)$", re.IGNORECASE)
SPREAD = re.compile(r"(.*[ _])?(std|stdev|stderr|sd|sem)", re.IGNORECASE)
NO_ARM = re.compile(
    rf"{SPREAD.pattern}|{SUMMARY.pattern}|{CLOCK.pattern}|n|p|p.value|Δ.*|delta|diff(erence)?|(ci.)?(low|high|lower|upper)",
    re.IGNORECASE,
)
"""Matches the numeric columns that are not arms, such as `std`, `n` or `p`, in a table with a row per metric."""
MOST_ROWS_OF_METRICS = 1000
VARIES_WITHIN_A_RUN = re.compile(r"time|date|^$|^unnamed", re.IGNORECASE)
"""The columns that differ between the rows of one run, in a table with a row per metric: times and row numbers."""


def reshape(table: RunTable, request: Request) -> None:
    """Reshape a table that has a row for each metric, or a column for each seed or arm."""
    if layout := _metrics_by_arm(table, request):
        _turn_over(table, *layout)
        return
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


def _metrics_by_arm(table: RunTable, request: Request) -> tuple[str, list[str]] | None:
    """Detect a table with a row for each metric and a column for each arm.

    Returns the column of the metrics' names and the arms' columns, or None for a table of any other shape.
    """
    if table.has_row_per_run or table.clock or any(map(SEED_COLUMN.fullmatch, table.rows)):
        return None
    if len(table.rows) > MOST_ROWS_OF_METRICS or any(name in table.rows for name in request.metric):
        return None
    columns = list(table.rows)
    metric_column = next((column for column in columns if _lists_metrics(table, column, request)), None)
    if metric_column is None:
        return None
    if request.arm_columns:
        return metric_column, [table.column(name, "--arm-columns") for name in request.arm_columns]
    numbers = list(filter(table.holds_numbers, columns[columns.index(metric_column) + 1 :] or columns))
    arms = [column for column in numbers if not SEED.fullmatch(column) and not NO_ARM.fullmatch(column)]
    if len(arms) < 2 or any(map(_is_metric_name, numbers)):
        return None
    return metric_column, arms


def _lists_metrics(table: RunTable, column: str, request: Request) -> bool:
    names = list(table.rows[column].unique())
    if table.holds_numbers(column):
        return False
    if any(name in names for name in request.metric):
        return True
    if len(names) == 1:
        return False
    return bool(METRICS_COLUMN.fullmatch(column)) or 2 * sum(map(_is_metric_name, names)) > len(names)


def _is_metric_name(name: str) -> bool:
    return is_quality(name) or bool(METRIC.search(name))


def _turn_over(table: RunTable, metric_column: str, arms: Sequence[str]) -> None:
    """Give each arm a row, and each metric a column. `a_mean` beside `a_std` is the arm `a`."""
    columns = list(table.rows)
    before, after = columns[: columns.index(metric_column)], columns[columns.index(metric_column) + 1 :]
    if any(map(SPREAD.fullmatch, after)):
        table.notes.append(ONLY_MEANS)
    repeats = [column for column in after if SEED.fullmatch(column) or CLOCK.fullmatch(column)]
    others = [column for column in (*before, *repeats) if column not in ("arm", "value", *arms)]
    # A text that goes with the metric, such as its unit, tells no runs apart.
    for column in after:
        if column in (*others, *arms) or table.holds_numbers(column):
            continue
        if (
            table.rows[column].nunique() == 1
            or table.rows.groupby([*others, metric_column])[column].nunique().max() > 1
        ):
            others.append(column)
    rows = table.rows[[*others, metric_column, *arms]].rename(columns={metric_column: "_metric"})
    long = rows.melt([*others, "_metric"], var_name="arm", ignore_index=False)
    table.rows = long.assign(arm=long["arm"].str.replace(MEAN_ENDING, "", regex=True))
    _metric_rows_to_columns(table, "_metric", "value")
    table.run_name, table.row_is = "arm", "A row holds one metric, with a value for each arm."
    table.forget_roles()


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
