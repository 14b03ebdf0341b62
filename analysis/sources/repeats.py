"""Find the columns of the seed and the fold, and give each run that was made elsewhere its repeat."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.sources.request import NO_FOLD, Request, TwoReadings
from analysis.sources.run_table import SAMPLED_VALUES, RunTable, bare
from harness.errors import InputError
from harness.records import Repeat
from harness.wording import first_few

FOLD = re.compile(r"((cv|k|test|val|outer)[ _.-]?)?fold([ _.-]?(id|idx|index|num|number|no))?", re.IGNORECASE)
USUAL_FOLDS = 10
"""With more folds than this, a note warns that the data may have been split several times, and not once."""


def fold_column(table: RunTable, request: Request, taken: Collection[str | None]) -> str | None:
    """The column that `--fold` names, or else one that is named like a fold and has several values.

    Args:
        table: The runs.
        request: The user's flags.
        taken: The columns that name the arm and the data set.
    """
    if request.fold == NO_FOLD:
        return None
    if request.fold:
        return table.column(request.fold, "--fold")
    named = (column for column in table.rows if FOLD.fullmatch(bare(column)) and column not in taken)
    return next((column for column in named if len(set(table.rows[column].unique()) - {""}) > 1), None)


def seed_column(table: RunTable, request: Request, taken: Collection[str | None]) -> str | None:
    """The column that `--seed` names, or else one that is named like a seed. `taken` also holds the fold's column."""
    if request.seed:
        column = table.column(request.seed, "--seed")
        is_fold = column in taken and FOLD.fullmatch(bare(column))
        if not is_fold:
            return column
    sample = table
    if request.example or table.example:
        sample = RunTable(table.origin, table.rows.head(SAMPLED_VALUES))
    return next((column for column in sample.roles["seed"] if column not in taken), None)


def drop_earlier_tries(table: RunTable, naming: Sequence[str], seed: str) -> None:
    """Leave out each run that a later run repeats with the same seed, the same settings and the same arm.

    `naming` are the columns of the arm, the data set and the fold, and `seed` is the column of seeds.
    """
    table.forget_roles()
    columns = dict.fromkeys([*naming, seed, *table.roles["setting"]])
    levels = pd.DataFrame({column: table.levels(column) for column in columns})
    order = _oldest_first(table)
    is_repeated = levels.iloc[order].duplicated(keep="last").iloc[np.argsort(order)]
    table.drop(is_repeated & (levels[seed] != ""), "that a later run repeats")


def _oldest_first(table: RunTable) -> NDArray[np.intp]:
    """The rows' positions by when their runs started, if the table says so. Trackers export the newest run first."""
    if column := table.named("created", "start_time", "start time"):
        times = pd.to_datetime(table.rows[column], format="ISO8601", utc=True, errors="coerce")
        if times.notna().all():
            return np.argsort(times.to_numpy(), kind="stable")
    return np.arange(len(table.rows))


def repeats_of(
    table: RunTable,
    names: Sequence[str],
    columns: tuple[str | None, str | None],
    varying: Sequence[str],
    refuse_duplicates: bool,
) -> list[Repeat]:
    """Each run's seed and fold as numbers. A run with neither gets an unused seed, and so is paired with no run.

    Args:
        table: The runs.
        names: Each run's arm.
        columns: The columns of the seed and of the fold. Either is None if the table has none.
        varying: The settings that differ within some arm, for a message.
        refuse_duplicates: Whether an arm that has a repeat twice is an error. Otherwise no run keeps its seed.
    """
    seed, fold = columns
    runs = pd.DataFrame({"arm": names, "seed": "0" if fold else ""})
    folds: Sequence[int | None] = [None] * len(names)
    if seed:
        runs["seed"] = table.levels(seed).to_numpy()
    if fold:
        runs["fold"] = table.levels(fold).to_numpy()
        if (runs["fold"] == "").any():
            place = table.place(table.rows.index[(runs["fold"] == "").argmax()])
            raise InputError(f"{place}: this run has no {bare(fold)}. Fill it in, or add --fold {NO_FOLD}.")
        folds = _numbered(runs["fold"])
    repeated = runs.duplicated() & (runs["seed"] != "")
    if repeated.any() and refuse_duplicates:
        row = int(repeated.argmax())
        fix = "Remove one"
        if varying:
            fix = f"Its runs differ in {first_few(map(bare, varying))}: add that to --arm or --where"
        elif not seed:
            fix = "If they are repeats, name the column that tells them apart with --seed"
        values = (f"{bare(column)} {table.levels(column).iloc[row]}" for column in columns if column)
        place = table.place(table.rows.index[row])
        problem = f"{place}: '{names[row]}' has the {' and '.join(values)} twice."
        if varying or fold:
            raise InputError(f"{problem} {fix}.")
        readings = {"--repeated last": "The later run replaces the earlier."}
        raise TwoReadings(problem, readings | {"--repeated runs": "Both count, and no runs are paired."})
    seeds = range(len(names)) if repeated.any() else _numbered(runs["seed"])
    return list(map(Repeat, seeds, folds))


def _numbered(texts: pd.Series) -> list[int]:
    """Turn the labels of seeds or folds into integers.

    If all labels are whole numbers, they keep their values. Otherwise they are numbered in order of first appearance.
    Each empty label gets an unused number of its own.
    """
    distinct = [text for text in texts.unique() if text]
    if all(re.fullmatch(r"0|[1-9]\d{0,14}", text) for text in distinct):
        numbers = {text: int(text) for text in distinct}
    else:
        numbers = {text: place for place, text in enumerate(distinct)}
    unused = itertools.count(max(numbers.values(), default=-1) + 1)
    return [numbers[text] if text in numbers else next(unused) for text in texts.to_numpy()]


def fold_notes(fold: str | None, request: Request, repeats: Sequence[Repeat]) -> Iterator[str]:
    """Notes on how the column of folds was read."""
    if fold is None:
        return
    if not request.fold:
        yield f"The column '{bare(fold)}' is taken for the folds of a cross-validation (if not: --fold {NO_FOLD})."
    folds = len({repeat.fold for repeat in repeats})
    if folds > USUAL_FOLDS:
        yield (
            f"The data is taken to be split once into {folds} folds. If it was split several times, the intervals "
            "are too narrow: number the folds within each split, and give the split as --seed."
        )
