"""Unpack the tables that W&B, scikit-learn and pandas export, so that each setting and metric has a column."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.sources.logged_runs import table_of_runs
from analysis.sources.request import Request
from analysis.sources.run_names import distinct
from analysis.sources.run_table import METRIC, ONLY_MEANS, RunTable
from harness.data.readers.sheet import cell
from harness.errors import InputError
from harness.formats.curves import logged_curve
from harness.formats.logged_run import LoggedRun, as_number
from harness.formats.wandb_folder import own_values
from harness.numerals import looks_numeric

CHART_BOUND = re.compile(r"__(MIN|MAX)$")
SPLIT_SCORE = re.compile(r"split(\d+)_((?:test|train)_.+)")
WITH_SPREAD = re.compile(
    r"([-−+]?[\d.,]+(?:e-?\d+)?\s*%?)\s*(?:\(\s*)?(?:±|\+/?-|\$?\\pm\$?)\s*[\d.,]+\s*%?\)?"
)
WITH_BRACKETS = re.compile(r"([-−+]?[\d.]+\s*%?)\s*[(\[][-−–+±\d.,%\s]+[)\]]")
"""A metric's value with its interval or its spread, such as `0.95 (0.92, 0.98)`."""


def unpacked(table: RunTable, request: Request) -> RunTable:
    """Unpack an export of W&B, scikit-learn or pandas, so that each setting and metric has a column.

    A cell such as `85.2 ± 0.3` is reduced to its mean in any table. The table that is passed in may be changed.
    """
    if axis := _chart_axis(table):
        return _chart(table, axis)
    _join_header_rows(table)
    is_repeated = table.rows.columns.duplicated()
    table.rows = table.rows.loc[:, ~is_repeated | (table.rows.columns != "")]
    if table.rows.columns.has_duplicates:
        return table
    _expand_mappings(table)
    _splits_to_rows(table, request)
    _drop_spreads(table)
    return table


def _chart_axis(table: RunTable) -> str | None:
    """The x axis of W&B's export of a line chart, whose other columns are named like `run - val/loss`.

    Returns None for any other table.
    """
    columns = list(table.rows)
    others = [column for column in columns if column and not _is_line(column, columns)]
    clocks = [column for column in others if column.lower().endswith(("step", "epoch"))]
    if any(map(CHART_BOUND.search, columns)):
        return next(iter(clocks or others), columns[0])
    if len(others) == 1 and clocks and any(_is_line(column, columns) for column in columns):
        return clocks[0]
    return None


def _is_line(column: str, columns: Sequence[str]) -> bool:
    return " - " in column or bool(CHART_BOUND.search(column)) or f"{column}__MIN" in columns


def _chart(table: RunTable, axis: str) -> RunTable:
    columns = list(table.rows)

    def alone(position: int) -> RunTable:
        """A table of only the column at `position`. A name would not do, since several columns may share one."""
        return replace(table, rows=table.rows.iloc[:, [position]])

    def numbers(position: int) -> np.ndarray:
        return alone(position).numbers(columns[position]).to_numpy()

    steps = alone(columns.index(axis)).steps(axis).to_numpy()
    order = np.argsort(steps, kind="stable")
    runs: dict[tuple[str, int], LoggedRun] = {}
    seen: Counter[str] = Counter()
    for position, column in enumerate(columns):
        name, _, metric = column.rpartition(" - ")
        if not _is_line(column, columns) or CHART_BOUND.search(column) or metric in ("_step", axis):
            continue
        # Several runs may have one name.
        seen[column] += 1
        new = LoggedRun(Path(table.origin), "W&B", clock=axis)
        run = runs.setdefault((name or Path(table.origin).stem, seen[column]), new)
        # A run has no value at the other runs' steps.
        values, is_filled = numbers(position), (table.rows.iloc[:, position] != "").to_numpy()
        points = order[(is_filled & ~np.isnan(steps))[order]]
        if len(points):
            run.curves[metric] = logged_curve(steps[points], values[points])
        has_band = columns[position + 1 : position + 2] == [f"{column}__MIN"]
        if has_band and not np.allclose(numbers(position + 1), values, equal_nan=True):
            run.remarks.append("The line is W&B's mean of several runs or steps, and counts as one run")
    named = dict(zip(distinct([name for name, _ in runs]), runs.values(), strict=True))
    chart = table_of_runs(named, table.origin, "name", Path(table.origin).stem)
    chart.row_is = f"A row is a point of a chart, by {axis}, and each run has a column."
    return chart


def _join_header_rows(table: RunTable) -> None:
    """Join a header of two rows, as pandas writes for columns with two levels: `params` above `lr` is `params_lr`."""
    columns = list(table.rows)
    if columns and all(column.startswith("(") for column in columns if column):
        levels = [_literal(column) for column in columns]
        if all(isinstance(level, tuple) for level, column in zip(levels, columns, strict=True) if column):
            table.rows.columns = ["_".join(filter(None, map(str, level or ()))) for level in levels]
        return
    if len(table.rows) < 2:
        return
    below = table.rows.iloc[0].tolist()
    is_optunas = {"number", "params", "state"} <= set(columns) and not below[columns.index("number")]
    repeats = Counter(filter(None, columns))
    shared = [name for column, name in zip(columns, below, strict=True) if repeats[column] > 1]
    if is_optunas or (shared and all(shared) and not any(map(looks_numeric, below))):
        table.rows.columns = ["_".join(filter(None, pair)) for pair in zip(columns, below, strict=True)]
        table.rows = table.rows.iloc[1:]


def _expand_mappings(table: RunTable) -> None:
    """Give each entry of `config` and `summary` a column. W&B's example of an export puts each in one cell."""
    for column in ("config", "summary"):
        if column not in table.rows or not table.rows[column].str.startswith("{").any():
            continue
        mappings = []
        for row, text in table.rows[column].items():
            mapping = _literal(text or "{}")
            if not isinstance(mapping, dict):
                raise InputError(f"{table.place(row)}: the {column} is cut short, or is no mapping.")
            values = own_values(mapping).items()
            mappings.append({f"{column}.{key}": cell(value) for key, value in values})
        expanded = pd.DataFrame(mappings, table.rows.index, dtype="str").fillna("")
        table.rows = pd.concat([table.rows.drop(columns=column), expanded], axis="columns")
        table.has_row_per_run = column == "summary"
        table.row_is = "A row is a run, with its config and summary as mappings."


def _literal(text: str) -> Any:
    """The value of a text in JSON or in Python's notation, or None if it is neither. Nothing is run."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return _value(ast.parse(text, mode="eval").body)
    return None


def _value(node: ast.expr) -> Any:
    """The value of a parsed Python expression, without running any code.

    Unlike `ast.literal_eval`, this reads `nan`, and returns anything that is not a literal as text.
    """
    if isinstance(node, ast.Dict):
        return {
            str(_value(key)): _value(item) for key, item in zip(node.keys, node.values, strict=True) if key
        }
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    text = ast.unparse(node)
    number = as_number(re.sub(r"^np\.\w+\((.*)\)$", r"\1", text))
    return text if number is None else number


def _splits_to_rows(table: RunTable, request: Request) -> None:
    """Give each fold of scikit-learn's `cv_results_` a row, unless the user has named a column such as the mean."""
    splits = {column: match for column in table.rows if (match := SPLIT_SCORE.fullmatch(column))}
    if not splits:
        return
    scores = {match[2] for match in splits.values()}
    # scikit-learn negates a loss, so that all its scores are higher when better.
    table.directions |= {
        column: "maximize"
        for column in (*table.rows, *scores)
        if re.match(r"(mean_|split\d+_)?(test|train)_", column)
    }
    if any(name in table.rows for name in request.metric):
        return
    summaries = [column for column in table.rows if re.match(r"(mean|std|rank)_|$|Unnamed", column)]
    points = table.rows.drop(columns=[*splits, *summaries])
    settings = [column for column in points if column.startswith("param_")]
    points[settings] = points[settings].replace("", "None")
    folds: dict[str, dict[str, pd.Series]] = {}
    for column, match in splits.items():
        folds.setdefault(match[1], {})[match[2]] = table.rows[column]
    rows = pd.concat(points.assign(fold=fold, **columns) for fold, columns in folds.items())
    table.rows = rows.sort_index(kind="stable").fillna("")
    table.measured |= scores
    table.settings |= set(settings)
    table.has_row_per_run, table.likely_flags = True, {"fold": "fold"}
    table.run_name = table.named("params")
    table.row_is = f"A row is a point of a search, scored on {len(folds)} folds, and each fold is a run."


def _drop_spreads(table: RunTable) -> None:
    """Read `85.2 ± 0.3` as 85.2. Such a cell sums up runs, whose number and pairing are unknown."""
    changed = []
    for column in table.rows:
        for pattern in (WITH_SPREAD, WITH_BRACKETS) if METRIC.search(column) else (WITH_SPREAD,):
            if any(map(pattern.fullmatch, table.rows[column].head(50))):
                matches = filter(None, map(pattern.fullmatch, table.rows[column].unique()))
                means = {match[0]: match[1] for match in matches}
                table.rows[column] = table.rows[column].replace(means).str.strip()
                changed.append(column)
    if changed:
        table.notes.append(ONLY_MEANS)
