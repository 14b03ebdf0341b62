"""Make a study's record of runs that were made elsewhere."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from analysis.labels import switch_of
from analysis.sources.run_table import DATASET, METRIC_PREFIX, RunTable, bare, canonical
from harness.data.labels import class_key, to_number
from harness.errors import InputError
from harness.metrics import Direction, usual_direction
from harness.records import ONLY_TASK, ArmInfo, Holdings, Manifest, Result, StudyRecord, TaskInfo, TrialRecord
from harness.spec.study_file import MAX_ARMS
from harness.wording import first_few

USUAL_BASELINES = ("baseline", "base", "control", "vanilla", "none", "default")
UNSET, ALL_RUNS = "unset", "all runs"


@dataclass(frozen=True)
class Request:
    """What to make of a table of runs. The fields are the flags of `analysis.runs`."""

    arm: Sequence[str] = ()
    seed: str | None = None
    metric: Sequence[str] = ()
    direction: Direction | None = None
    across: str | None = None
    baseline: str | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    margin: float | None = None

    def __post_init__(self) -> None:
        if self.margin is not None and not 0 < self.margin < math.inf:
            raise InputError(f"--margin {self.margin:g}: it must be a number above 0.")
        if self.direction not in (None, "maximize", "minimize"):
            raise InputError(f"--direction {self.direction}: it must be maximize or minimize.")


def finished_runs(table: RunTable, request: Request) -> tuple[list[str], str | None]:
    """Reduce the table to one row for each finished run that was asked for. Returns its arm and seed columns."""
    if repeated := [name for name in table.rows.columns[table.rows.columns.duplicated()] if name]:
        raise InputError(f"{table.origin}: two columns are named '{repeated[0]}'. Rename one.")
    table.rows = table.rows.loc[:, ~table.rows.columns.duplicated()]
    table.one_row_per_run()
    table.keep_where(request.where.items())
    arms = list(dict.fromkeys(table.column(name, "--arm") for name in request.arm))
    taken = {*arms, request.across and table.column(request.across, "--across")}
    guesses = (column for column in table.roles["seed"] if column not in taken)
    seed = table.column(request.seed, "--seed") if request.seed else next(guesses, None)
    table.drop_other_rows(arms, seed)
    del table.roles
    if table.rows.empty:
        raise InputError(" ".join([f"{table.origin}: it holds no finished run.", *table.omissions]))
    return arms, seed


def likely_request(table: RunTable, seed: str | None) -> Request:
    """A first guess, for the user to correct."""
    settings = [column for column in table.roles["setting"] if table.rows[column].nunique() <= 200]
    across = next((column for column in settings if DATASET.search(column)), None)
    settings = [column for column in settings if column != across]
    words = ("arm", "model", "method", "variant", "classifier", "algo", "config")
    named = [column for column in settings if bare(column).lower().startswith(words)]
    arms = named[:1] or sorted(settings, key=lambda column: table.rows[column].nunique())[:3]
    metrics = sorted(
        table.roles["metric"], key=lambda column: ("loss" in column, "acc" not in column.lower())
    )
    return Request(arms, seed, metrics[:1], across=across)


def import_runs(table: RunTable, request: Request, /, **about: Any) -> StudyRecord:
    """`about` holds the manifest's `name`, `source`, `data_source`, `command` and `table`."""
    arms, seed = finished_runs(table, request)
    across = request.across and table.column(request.across, "--across")
    metrics = list(dict.fromkeys(table.column(name, "--metric", METRIC_PREFIX) for name in request.metric))
    if not metrics:
        raise InputError(
            f"{table.origin}: name a metric. Likely ones: {first_few(map(bare, table.roles['metric']))}."
        )
    used = [*arms, *metrics, *filter(None, (seed, across))]
    if twice := next((column for column in used if used.count(column) > 1), None):
        raise InputError(f"{table.origin}: the column '{twice}' is given for two purposes. Keep one.")
    score = bare(metrics[0])
    table.drop(table.numbers(metrics[0]).isna(), f"with no {score}")
    if table.rows.empty:
        raise InputError(f"{table.origin}: no finished run has a value for {score}.")
    values = pd.DataFrame({f"dev/{ONLY_TASK}/{bare(c)}": table.numbers(c).to_numpy() for c in metrics})
    cells = pd.DataFrame(
        {c: table.levels(c).replace("", UNSET).to_numpy() for c in filter(None, (across, *arms))},
        values.index,
    )
    infos, names, baseline = _arms(cells, arms, across or None, request.baseline)
    varying = _varying_settings(table, names, used)
    seeds = _seeds(table, names, seed, varying, insist=bool(request.seed) or not varying)
    direction = request.direction or usual_direction(score)
    tasks = {ONLY_TASK: TaskInfo(kind=None, metric=score, scale=(1 if direction == "maximize" else -1, 0))}
    trials = tuple(
        TrialRecord(name, number, "complete", "", _result(tasks, row), _no_predictions)
        for name, number, row in zip(names, seeds, values.to_dict("records"), strict=True)
    )
    notes = [*table.notes, *table.omissions, *_lookalikes(cells)]
    if seed and not request.seed and "seed" not in seed.lower():
        notes.append(f"The column '{bare(seed)}' is taken for the seed.")
    if varying:
        notes.append(
            f"The runs of an arm differ in {first_few(map(bare, varying))}, so they are not repeats. The spreads and "
            "verdicts take those settings for noise. To keep them apart, use --arm or --where."
        )
    manifest = Manifest(
        title=about["name"],
        profile="",
        arms=tuple(infos),
        baseline=baseline,
        across=bare(across) if across else None,
        margin=request.margin,
        holds=Holdings(shared_seeds=False, named_splits=False, setup=False),
        notes=tuple(notes),
        **about,
    )
    return StudyRecord(manifest, trials)


def _lookalikes(cells: pd.DataFrame) -> Iterator[str]:
    """Levels that may be one level, typed in two ways."""
    for column in cells:
        first: dict[object, str] = {}
        for level in cells[column].unique():
            key = class_key(level.rstrip("."), to_number(unicodedata.normalize("NFKC", level)))
            if first.setdefault(key, level) != level:
                yield f"'{first[key]}' and '{level}' are kept apart in {bare(column)}, though they look alike."


def _result(tasks: dict[str, TaskInfo], row: Mapping[Any, float]) -> Result:
    metrics = {key: value for key, value in row.items() if not math.isnan(value)}
    return Result(tasks=tasks, epochs=(), selected_epoch=0, metrics=dict(metrics), has_predictions=False)


def _no_predictions(columns: list[str] | None) -> pd.DataFrame:
    raise InputError("Runs that were made elsewhere have no predictions.")


def _in_order(levels: Sequence[str]) -> list[str]:
    """Numbers rising, off before on, and any others as they first appear."""
    if all(to_number(level) is not None or level == UNSET for level in levels):
        return sorted(levels, key=lambda level: -math.inf if level == UNSET else to_number(level) or 0)
    switch = switch_of(levels)
    return sorted(levels, key=lambda level: level.lower() == switch[1].lower()) if switch else list(levels)


def _arms(
    cells: pd.DataFrame, arms: list[str], across: str | None, baseline: str | None
) -> tuple[list[ArmInfo], list[str], str]:
    """An arm for each combination of levels, each run's arm, and the baseline."""
    places = [{level: n for n, level in enumerate(_in_order(cells[column].unique()))} for column in cells]
    rows = list(zip(*(cells[column] for column in cells), strict=True)) or [()] * len(cells)
    found = sorted(
        set(rows), key=lambda row: [place[level] for place, level in zip(places, row, strict=True)]
    )
    if len(found) > MAX_ARMS:
        raise InputError(
            f"--arm gives {len(found):,} arms; the limit is {MAX_ARMS:,}. Choose columns with fewer values."
        )
    labels = [bare(column) if [*map(bare, arms)].count(bare(column)) == 1 else column for column in arms]

    def method(row: tuple[str, ...]) -> str:
        levels = row[bool(across) :]
        if len(levels) < 2:
            return levels[0] if levels else ALL_RUNS
        return ", ".join(f"{label}={level}" for label, level in zip(labels, levels, strict=True))

    methods = list(dict.fromkeys(map(method, found)))
    if baseline is None:
        baseline = next((name for name in methods if name.lower() in USUAL_BASELINES), methods[0])
    elif (
        baseline := next(
            (m for m in methods if m.replace(", ", ",") == canonical(baseline).replace(", ", ",")), ""
        )
    ) == "":
        raise InputError(f"--baseline: no arm has that name. The arms: {first_few(map(repr, methods))}.")

    def name(row: tuple[str, ...], own: str) -> str:
        return f"{own}, {bare(across)}={row[0]}" if across else own

    names = {row: name(row, method(row)) for row in found}
    present = set(names.values())
    infos = [
        ArmInfo(
            name=names[row],
            versus=versus if (versus := name(row, baseline)) != names[row] and versus in present else None,
            factors=dict(zip(labels, row[bool(across) :], strict=True)) if len(arms) > 1 else {},
            method=method(row) if across else "",
            dataset=row[0] if across else "",
        )
        for row in found
    ]
    return infos, [names[row] for row in rows], next(names[row] for row in found if method(row) == baseline)


def _varying_settings(table: RunTable, names: Sequence[str], used: Sequence[str]) -> list[str]:
    settings = [column for column in table.roles["setting"] if column not in used]
    levels = pd.DataFrame({column: table.levels(column).to_numpy() for column in settings}, range(len(names)))
    most = levels.groupby(list(names)).nunique().max() if settings else {}
    # A label of each run's own, such as its name, is no setting.
    return [
        column
        for column in settings
        if most[column] > 1
        and (levels[column].duplicated().any() or to_number(levels[column][0]) is not None)
    ]


def _seeds(
    table: RunTable, names: list[str], seed: str | None, varying: list[str], insist: bool
) -> list[int]:
    """A run with no seed gets one that no other has, so that it is paired with none."""
    texts = table.levels(seed).to_numpy() if seed else [""] * len(names)
    runs = pd.DataFrame({"arm": names, "seed": texts})
    repeated = runs.duplicated() & (runs["seed"] != "")
    if repeated.any() and insist:
        row = int(repeated.argmax())
        cause = (
            f"Its runs differ in {first_few(map(bare, varying))}: add that to --arm or --where"
            if varying
            else "Remove one"
        )
        place = table.place(table.rows.index[row])
        raise InputError(f"{place}: '{names[row]}' has the {bare(seed or '')} {texts[row]} twice. {cause}.")
    distinct = [] if repeated.any() else [text for text in runs["seed"].unique() if text]
    whole = all(re.fullmatch(r"0|[1-9]\d{0,14}", text) for text in distinct)
    numbers = {text: int(text) if whole else place for place, text in enumerate(distinct)}
    unused = itertools.count(max(numbers.values(), default=-1) + 1)
    return [numbers[text] if text in numbers else next(unused) for text in texts]
