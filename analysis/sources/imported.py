"""Turn runs that were made elsewhere into a study's record."""

import itertools
import math
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.labels import switch_of
from analysis.sources.examples import join_examples
from analysis.sources.left_out import (
    LOST,
    drop_copies,
    drop_other_rows,
    drop_other_tools,
    refuse_if_none_left,
    refuse_pooling,
)
from analysis.sources.repeats import drop_earlier_tries, fold_column, fold_notes, repeats_of, seed_column
from analysis.sources.request import Request
from analysis.sources.run_scores import score_direction, score_runs
from analysis.sources.run_table import METRIC_PREFIX, RunTable, bare, canonical
from analysis.sources.shapes import reshape
from analysis.sources.steps import join_steps
from analysis.sources.suggestion import other_differences
from harness.data.labels import class_key
from harness.errors import InputError
from harness.numerals import to_number
from harness.records import (
    ONLY_TASK,
    ArmInfo,
    Holdings,
    Manifest,
    Result,
    State,
    StudyRecord,
    TaskInfo,
    TrialRecord,
    dev_key,
)
from harness.spec.study_file import MAX_ARMS
from harness.store.predictions import scores_table
from harness.wording import first_few

USUAL_BASELINES = ("baseline", "base", "control", "vanilla", "none", "default")
UNSET, ALL_RUNS = "unset", "all runs"


def shortest_name(column: str, columns: Iterable[str]) -> str:
    """A column's name without a tracker's prefix, unless another of `columns` would then have the same name."""
    is_unique = [bare(other) for other in columns].count(bare(column)) == 1
    return bare(column) if is_unique else column


def finished_runs(table: RunTable, request: Request) -> tuple[list[str], str | None, str | None]:
    """Reduce the table, in place, to one row for each finished run that was asked for.

    Returns:
        The columns that name the arm, the seed's column and the fold's. The last two are None if there are none.
    """
    repeated = [name for name in table.rows.columns[table.rows.columns.duplicated()] if name]
    if repeated:
        raise InputError(f"{table.origin}: two columns are named '{repeated[0]}'. Rename one.")
    table.rows = table.rows.loc[:, ~table.rows.columns.duplicated()]
    has_examples = bool(request.example or table.example)
    if not has_examples and (request.cluster or request.repeated == "mean"):
        flag = "--cluster" if request.cluster else "--repeated mean"
        raise InputError(f"{flag} is for a table with a row for each example. Name their ids with --example.")
    if not has_examples:
        drop_copies(table)
    reshape(table, request)
    table.keep_where(request.where.items())
    refuse_pooling(table, request)
    if not has_examples:
        join_steps(table, request)
    arms = list(dict.fromkeys(table.column(name, "--arm") for name in request.arm))
    across = request.across and table.column(request.across, "--across")
    fold = fold_column(table, request, {*arms, across})
    seed = seed_column(table, request, {*arms, across, fold})
    if table.run_name and not arms:
        arms = [table.run_name]
    if has_examples and not table.rows.empty:
        join_examples(table, request, list(dict.fromkeys(filter(None, (*arms, across, seed, fold)))))
    if fold:
        drop_other_rows(table, arms, fold, request)
    drop_other_rows(table, arms, seed or fold, request)
    if seed and request.repeated == "last":
        drop_earlier_tries(table, [*arms, *filter(None, (across, fold))], seed)
    table.forget_roles()
    refuse_if_none_left(table)
    return arms, seed, fold


def import_runs(table: RunTable, request: Request, /, **about: Any) -> StudyRecord:
    """Make a study's record from a table of runs.

    Args:
        table: The runs. Rows that are not wanted are dropped from the table.
        request: Which columns play which part.
        **about: The manifest's `name`, `source`, `data_source`, `command` and `table`.
    """
    arms, seed, fold = finished_runs(table, request)
    across = request.across and table.column(request.across, "--across")
    metrics = list(dict.fromkeys(table.column(name, "--metric", METRIC_PREFIX) for name in request.metric))
    if not metrics:
        raise InputError(
            f"{table.origin}: name a metric. Likely ones: {first_few(map(bare, table.roles['metric']))}."
        )
    used = [*arms, *metrics, *filter(None, (seed, across, fold))]
    twice = next((column for column in used if used.count(column) > 1), None)
    if twice:
        raise InputError(f"{table.origin}: the column '{twice}' is given for two purposes. Keep one.")
    score = bare(metrics[0])
    drop_other_tools(table, metrics[0])
    direction, direction_note = score_direction(table, metrics[0], request)
    task = TaskInfo(kind=None, metric=score, scale=(1 if direction == "maximize" else -1, 0))
    scores = score_runs(table, metrics, direction, request)
    results = list(scores.results({ONLY_TASK: task.by_example() if table.read_examples else task}))
    if request.reach is not None:
        results = scores.with_steps_to(request.reach, results)

    naming = list(filter(None, (across, *arms)))
    finished = len(table.rows)
    with_lost, losses = _with_lost_runs(table, [*naming, *filter(None, [fold])], seed or fold, score)
    cells = pd.DataFrame(
        {column: with_lost.levels(column).replace("", UNSET).to_numpy() for column in naming},
        range(len(with_lost.rows)),
    )
    infos, names, baseline = _arms(cells, finished, arms, across or None, request.baseline)
    varying = _varying_settings(table, names[:finished], [*used, *arms])
    refuse_duplicates = (bool(request.seed or request.fold) or not varying) and (
        bool(fold) or request.repeated != "runs"
    )
    repeats = repeats_of(with_lost, names, (seed, fold), varying, refuse_duplicates)
    trials = [
        TrialRecord(
            name, repeat.seed, "complete", "", result, partial(_predictions, table, run, result), repeat.fold
        )
        for name, repeat, run, result in zip(names, repeats, table.rows.index, results, strict=False)
    ]
    trials += [
        TrialRecord(name, repeat.seed, state, reason, None, _no_predictions, repeat.fold)
        for name, repeat, (state, reason) in zip(names[finished:], repeats[finished:], losses, strict=True)
    ]
    infos = scores.with_selection(infos, names[:finished])

    notes = [
        *table.notes,
        *direction_note,
        *scores.notes(names[:finished]),
        *table.omissions,
        *_lookalikes(cells),
        *fold_notes(fold, request, repeats),
    ]
    if seed and not request.seed and "seed" not in seed.lower():
        notes.append(f"The column '{bare(seed)}' is taken for the seed.")
    if varying:
        notes.append(
            f"The runs of an arm differ in {first_few(map(bare, varying))}, so they are not repeats. The spreads and "
            "verdicts take those settings for noise. To keep them apart, use --arm or --where."
        )
    is_by_setting = table.run_name and arms and all(map(table.is_recorded, arms))
    if is_by_setting and not across and (others := other_differences(table, arms)):
        notes.append(f"The arms also differ in {first_few(map(bare, others))}.")
    manifest = Manifest(
        title=about["name"],
        profile="",
        arms=tuple(infos),
        baseline=baseline,
        across=bare(across) if across else None,
        margin=request.margin,
        aggregate=request.aggregate,
        holds=Holdings(shared_seeds=False, named_splits=False, setup=False),
        notes=tuple(notes),
        **about,
    )
    return StudyRecord(manifest, tuple(trials))


def _with_lost_runs(
    table: RunTable, naming: Sequence[str], seed: str | None, score: str
) -> tuple[RunTable, list[tuple[State, str]]]:
    """A table of the finished runs and then the lost ones, and each lost run's state and reason.

    A run that was tried again on the same seed is not lost. Nor does a run count if it never logged its arm.
    """
    parts, losses = [table.rows], list[tuple[State, str]]()
    scoreless: dict[str, tuple[State, str]] = {
        f"with no {score}": ("failed", f"They have no finite {score}."),
        f"that never logged {score}": ("unfinished", f"They never logged {score}."),
    }
    for reason, loss in (LOST | scoreless).items():
        if reason in table.left_out:
            parts.append(table.left_out[reason])
            losses += [loss] * len(parts[-1])
    whole = RunTable(table.origin, pd.concat(parts), table.unit)
    is_lost = np.arange(len(whole.rows)) >= len(table.rows)
    is_dropped = np.zeros_like(is_lost)
    for column in naming:
        if (table.rows[column] != "").all():
            is_dropped |= (whole.rows[column] == "").to_numpy()
    if seed and losses:
        levels = pd.DataFrame({column: whole.levels(column).to_numpy() for column in (*naming, seed)})
        is_dropped |= (levels.duplicated() & (levels[seed] != "")).to_numpy() & is_lost
    whole.rows = whole.rows[~is_dropped]
    return whole, list(itertools.compress(losses, ~is_dropped[is_lost]))


def _lookalikes(cells: pd.DataFrame) -> Iterator[str]:
    """A note for each pair of levels that may be one level, typed in two ways."""
    for column in cells:
        first: dict[object, str] = {}
        for level in cells[column].unique():
            key = class_key(level.rstrip("."), to_number(unicodedata.normalize("NFKC", level)))
            if first.setdefault(key, level) != level:
                yield f"'{first[key]}' and '{level}' are kept apart in {bare(column)}, though they look alike."


def _predictions(table: RunTable, run: Hashable, result: Result, columns: list[str] | None) -> pd.DataFrame:
    """The scores by example of the run at an index of the table, as `TrialRecord.predictions` describes them."""
    if table.read_examples is None:
        return _no_predictions(columns)
    examples = table.read_examples(run)
    score = result.metrics[dev_key(result.tasks[ONLY_TASK].metric)] or 0.0
    if score and math.isclose(
        examples.mean, 100 * score
    ):  # --units mixed has made the run's score a fraction.
        examples = replace(examples, scores=examples.scores / 100)
    if columns and "text_a" not in columns:
        examples = replace(examples, texts=None)
    rows = scores_table("dev", ONLY_TASK, examples)
    return rows.select(columns or rows.column_names).to_pandas()


def _no_predictions(columns: list[str] | None) -> pd.DataFrame:
    raise InputError("Runs that were made elsewhere have no predictions.")


def _in_order(levels: Sequence[str]) -> list[str]:
    """Sort a column's levels: numbers rising after any unset level, off before on, and others in the order given."""
    if all(to_number(level) is not None or level == UNSET for level in levels):
        return sorted(levels, key=lambda level: (level != UNSET, to_number(level) or 0))
    if switch := switch_of(levels):
        return sorted(levels, key=lambda level: level.lower() == switch.on.lower())
    return list(levels)


def _baseline_method(methods: Sequence[str], wanted: str | None) -> str:
    """The method that `--baseline` names or, without the flag, one with a usual name, or else the first."""
    if wanted is None:
        return next((method for method in methods if method.lower() in USUAL_BASELINES), methods[0])
    for method in methods:
        if method.replace(", ", ",") == canonical(wanted).replace(", ", ",") or method == canonical(
            wanted, True
        ):
            return method
    raise InputError(f"--baseline: no arm has that name. The arms: {first_few(map(repr, methods))}.")


def _arms(
    cells: pd.DataFrame, finished: int, arms: list[str], across: str | None, baseline: str | None
) -> tuple[list[ArmInfo], list[str], str]:
    """Make an arm of each combination of levels that occurs.

    Args:
        cells: Each run's levels: first in the `across` column, if there is one, and then in the `arms` columns.
        finished: How many of the runs have a score. They come first.
        arms: The columns that name the arm.
        across: The column of the data set, if any.
        baseline: The value of `--baseline`, if given.

    Returns:
        The arms, the name of each run's arm, and the name of the baseline arm.
    """
    places = [
        {level: place for place, level in enumerate(_in_order(cells[column].unique()))} for column in cells
    ]
    rows = list(zip(*(cells[column] for column in cells), strict=True)) or [()] * len(cells)
    combinations = sorted(
        set(rows), key=lambda row: [place[level] for place, level in zip(places, row, strict=True)]
    )
    if len(combinations) > MAX_ARMS:
        raise InputError(
            f"--arm gives {len(combinations):,} arms; the limit is {MAX_ARMS:,}. Choose columns with fewer values."
        )
    factor_names = [shortest_name(column, arms) for column in arms]

    def factors(row: tuple[str, ...]) -> dict[str, str]:
        if len(arms) < 2:
            return {}
        return dict(zip(factor_names, row[-len(arms) :], strict=True))

    def method(row: tuple[str, ...]) -> str:
        if not arms:
            return ALL_RUNS
        if len(arms) == 1:
            return row[-1]
        return ", ".join(f"{factor}={level}" for factor, level in factors(row).items())

    def arm_name(row: tuple[str, ...], method: str) -> str:
        """The name of the arm of this method, on the row's data set."""
        return f"{method}, {bare(across)}={row[0]}" if across else method

    scored = set(rows[:finished])
    scored_first = sorted(combinations, key=lambda row: row not in scored)
    baseline = _baseline_method(list(dict.fromkeys(map(method, scored_first))), baseline)
    names = {row: arm_name(row, method(row)) for row in combinations}
    present = set(names.values())
    infos = []
    for row, name in names.items():
        fields: dict[str, Any] = {"name": name, "factors": factors(row)}
        reference = arm_name(row, baseline)
        if reference != name and reference in present:
            fields["versus"] = reference
        if across:
            fields |= {"method": method(row), "dataset": row[0]}
        infos.append(ArmInfo(**fields))
    baseline_arm = next(name for row, name in names.items() if method(row) == baseline)
    return infos, [names[row] for row in rows], baseline_arm


def _varying_settings(table: RunTable, names: Sequence[str], used: Sequence[str]) -> list[str]:
    """The unused columns of settings that differ within some arm. `names` holds each run's arm."""
    settings = [column for column in table.roles["setting"] if column not in used]
    if not settings:
        return []
    levels = pd.DataFrame({column: table.levels(column).to_numpy() for column in settings}, range(len(names)))
    most_in_one_arm = levels.groupby(list(names)).nunique().max()

    def is_setting(column: str) -> bool:
        # A text of each run's own, such as the run's name, is no setting.
        return levels[column].duplicated().any() or to_number(levels[column][0]) is not None

    return [column for column in settings if most_in_one_arm[column] > 1 and is_setting(column)]
