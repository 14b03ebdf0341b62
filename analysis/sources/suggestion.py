"""Guess which columns are the arm, the score and the data set, for a command that the user can correct."""

import re
from collections.abc import Sequence

import pandas as pd

from analysis.sources.run_table import DATASET, FROM_NAME, METRIC, RunTable, bare
from harness.formats.names import SPLITS, is_about_the_run, is_loss, is_quality, split_of, word_set, words
from harness.numerals import looks_numeric

ARM_WORDS = ("arm", "model", "method", "variant", "classifier", "algo", "config")
LABEL = re.compile(r"(dir|path|folder|file|comment|tag|group|(exp|experiment|run|job|\.)_?name)$")
"""Matches the end of the name of a setting that only labels or locates a run, such as `output_dir` or `run_name`."""
RUN_LABEL = re.compile(r"((run|trial)[ _.]?)?(name|number|id)", re.IGNORECASE)
MOST_FACTORS = 3
MOST_LEVELS = 200
HEADLINE_WORDS = {"acc", "accuracy", "return", "reward", "rew", "won", "success"}
PLAIN_WORDS = word_set("mean avg best final total overall episode episodic ep epoch metrics charts rollout")
"""Words that leave a metric's meaning whole, as `mean` does in `reward/mean`. `bonus` in `reward/bonus` does not."""


def ranked_metrics(table: RunTable) -> list[str]:
    """The columns that are likely metrics, with the likeliest score first.

    A likely score measures quality, is present in most runs, and is measured on held-out data.
    """
    filled = {column: (table.rows[column] != "").mean() for column in table.roles["metric"]}

    def rank(column: str) -> tuple[object, ...]:
        name = bare(column)
        is_known = is_quality(name) or (bool(METRIC.search(name)) and not is_about_the_run(name))
        return (
            column != table.likely_score,
            not is_known,
            is_about_the_run(name),
            filled[column] < 0.5 * max(filled.values()),
            split_of(name) == "train",
            is_loss(name),
            {"dev": 0, "test": 1}.get(split_of(name), 2),
            HEADLINE_WORDS.isdisjoint(words(name)),
            not all(word in PLAIN_WORDS or word in SPLITS or is_quality(word) for word in words(name)),
            not {"step", "batch", "min", "max"}.isdisjoint(words(name)),
            -round(filled[column], 1),
            len(words(name)),
        )

    return sorted(filled, key=rank)


def arm_columns(table: RunTable, across: str | None) -> list[str]:
    """The numeric columns, if each may hold the scores of one arm. Otherwise an empty list.

    That takes at least two such columns, none of them named like a metric, and no column of settings but `across`.
    """
    metrics = table.roles["metric"]
    if table.has_row_per_run or table.clock or set(table.roles["setting"]) - {across}:
        return []
    is_named = any(METRIC.search(name) or is_quality(name) or is_about_the_run(name) for name in metrics)
    return [] if is_named or len(metrics) < 2 else [column for column in table.rows if column in metrics]


def likely_across(table: RunTable) -> str | None:
    """The first column of settings that is named like a data set and holds not only numbers, or None."""
    named = (column for column in table.roles["setting"] if DATASET.search(_last_part(column)))
    has_numbers = (column for column in named if not all(map(looks_numeric, table.rows[column].unique())))
    return next(has_numbers, None)


def _last_part(column: str) -> str:
    """What a dotted name is about: `sim.dt` is about `dt`, and `dataset.name` about `dataset`."""
    return re.sub(r"\.(name|id)$", "", column).rpartition(".")[2]


def likely_arms(table: RunTable, across: str | None, repeats: Sequence[str]) -> list[str]:
    """Guess the columns that name the arm: the fewest such that an arm's runs differ only in seed or fold.

    Args:
        table: The finished runs.
        across: The column of data sets, if any.
        repeats: The columns of the seed and the fold, as far as there are any.
    """
    rows = table.rows
    fixed = [across] if across else []

    def groups(columns: Sequence[str]) -> int:
        return rows.groupby([*fixed, *columns]).ngroups if fixed or columns else 1

    settings = [
        name for name in table.roles["setting"] if name != across and rows[name].nunique() <= MOST_LEVELS
    ]
    settings.sort(key=lambda column: _preference(table, column))
    has_repeats = bool(repeats) and 1 < rows.groupby(list(repeats)).ngroups < len(rows)
    labels = [column for column in settings if _names_each_run(rows[column])]
    chosen: list[str] = []
    for column in settings:
        is_enough = has_repeats and groups([*chosen, *repeats]) == len(rows)
        if column in labels and (
            has_repeats or not (_is_named_like_an_arm(column) or table.is_recorded(column))
        ):
            continue
        if chosen and is_enough and not table.is_recorded(column) and column != "arm":
            continue
        if groups([*chosen, column]) > groups(chosen):
            chosen.append(column)
    for column in reversed(chosen.copy()):
        others = [other for other in chosen if other != column]
        if groups(others) == groups(chosen):
            chosen = others

    are_repeats = groups([*chosen, *repeats]) == len(rows)
    if table.run_name:
        by_name = ["arm"] if "arm" in rows and groups(["arm"]) == groups(["arm", *chosen]) else []
        if groups([*by_name, *repeats]) < len(rows) or groups(by_name) == len(rows):
            by_name = []
        # A setting should not lend its name to a difference that other settings may have made.
        is_alone = not other_differences(table, [*fixed, *chosen]) or any(map(_is_named_like_an_arm, chosen))
        has_no_better_name = not by_name and rows[table.run_name].is_unique and groups(chosen) < len(rows)
        if are_repeats and len(chosen) <= MOST_FACTORS and (is_alone or has_no_better_name):
            return chosen
        return by_name
    if has_repeats or not chosen or groups(chosen) < len(rows):
        return chosen or labels[:1]
    # Each run is an arm of its own, as in a search.
    is_grid = len(chosen) <= MOST_FACTORS and not other_differences(table, [*fixed, *chosen])
    if is_grid or any(map(_is_named_like_an_arm, chosen)):
        return chosen
    names = (column for column in rows if RUN_LABEL.fullmatch(column) and rows[column].is_unique)
    return [*labels, *names][:1] or chosen


def other_differences(table: RunTable, arms: Sequence[str]) -> list[str]:
    """The other recorded settings that differ between arms and are constant within each arm.

    `arms` are the columns that name the arm. Their nested settings are left out, such as `model.width` under `model`,
    and so are labels such as `output_dir`.
    """
    if not arms:
        return []
    parts = tuple(f"{column}." for column in arms)
    recorded = filter(table.is_recorded, table.roles["setting"])
    others = [name for name in recorded if name not in arms and not name.startswith(parts)]
    most_in_one_arm = table.rows.groupby(list(arms))[others].nunique().max()
    return [name for name in others if most_in_one_arm[name] == 1 and not LABEL.search(name)]


def _is_named_like_an_arm(column: str) -> bool:
    return bare(column).lower().startswith(ARM_WORDS)


def _preference(table: RunTable, column: str) -> tuple[object, ...]:
    is_from_name = table.run_name is not None and bool(FROM_NAME.fullmatch(column))
    levels = table.rows[column].unique()
    is_long = max(map(len, levels)) > 40
    return (
        is_from_name,
        is_long or bool(LABEL.search(column)),
        bare(column).count("."),
        not _is_named_like_an_arm(column),
        len(levels),
    )


def _names_each_run(cells: pd.Series) -> bool:
    """Whether a column has a different text in every row, such as a run's name or path, and not only numbers."""
    return cells.is_unique and not all(map(looks_numeric, cells))
