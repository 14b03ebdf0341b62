"""Tell whether a table's rows are runs or steps, and join the steps of each run into one row with curves."""

import re
import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.sources.request import NO_STEP, Request, TwoReadings
from analysis.sources.run_table import METRIC, SEED, RunTable, bare
from harness.formats.curves import LoggedCurve, logged_curve
from harness.formats.names import SPLITS, is_quality, words
from harness.formats.records import SPLIT_KEYS
from harness.numerals import looks_numeric
from harness.wording import count, first_few

CLOCK = re.compile(
    r"(.*/)?[_#]?((global|total|num|n|train|training|current|env|update)[ _-]?)?"
    r"(step|epoch|iter|iteration|timestep|episode|round|update|generation|frame|checkpoint)s?"
    r"([ _](total|idx|index|num|number|no))?",
    re.IGNORECASE,
)
RUN_NAME = re.compile(r"((run|trial|exp|experiment|job|display)[ _.-]?)?(id|name|uuid|dir)?", re.IGNORECASE)
TRACKERS_EXPORT = re.compile(r"params[._]|summary[./]")
"""Matches the columns of a tracker's exported runs. In such a table, `step` or `epoch` is where each run ended."""
ROW_NUMBER = "row"
"""What `--step` calls the rows' order, in a log that has no column of steps."""
FEWEST_POINTS = 5
"""Fewer epochs than this may be a setting that was varied, with a run for each value."""
Numbers = NDArray[np.int64]


def join_steps(table: RunTable, request: Request) -> None:
    """If the rows are steps, replace them by a row for each run, and give the table the runs' curves.

    Raises:
        TwoReadings: The rows may be runs or steps, or a run's steps come twice.
    """
    if request.step == NO_STEP or table.read_curves or table.rows.empty:
        return
    named = [table.column(name, "--arm") for name in request.run_columns]
    step = request.step or table.clock
    if step == ROW_NUMBER and not table.named(ROW_NUMBER):
        table.rows = table.rows.assign(**{step: np.arange(1, len(table.rows) + 1).astype(str)})
    if step:
        log: _Log | None = _Log(table, table.column(step, "--step"), named)
    else:
        log = _evident_log(table, named)
    if log:
        _join(log, request)


def _numbered(rows: pd.DataFrame, columns: Sequence[str]) -> Numbers:
    """A number for each row, equal where the rows agree in these columns."""
    if not columns:
        return np.zeros(len(rows), np.int64)
    return rows.groupby(list(columns), sort=False).ngroup().to_numpy()


@dataclass
class _Log:
    """A table, on the assumption that its rows are steps."""

    table: RunTable
    step: str
    named: list[str]
    """The columns that the user has named to tell runs apart."""

    @cached_property
    def steps(self) -> NDArray[np.float64]:
        """Each row's step. A row with none, such as a final test, belongs to the step before."""
        cells = self.table.rows[self.step]
        numbers = cells.where(cells.isin(list(filter(looks_numeric, cells.unique()))), "")
        return replace(self.table, rows=numbers.to_frame()).numbers(self.step).ffill().fillna(0).to_numpy()

    @cached_property
    def run_columns(self) -> list[str]:
        """The columns that tell one run from another."""
        rows = self.table.rows
        # `iteration` is a clock in one table, and a seed in another.
        others = [
            column
            for column in rows
            if column not in (self.step, *self.named)
            and (SEED.fullmatch(bare(column)) or not CLOCK.fullmatch(column))
            and 1 < rows[column].nunique() <= max(len(rows) / 2, 2)
        ]
        names = [
            column
            for column in others
            if (SEED.fullmatch(bare(column)) or RUN_NAME.fullmatch(column)) and not CLOCK.fullmatch(column)
        ]
        found = [*self.named, *filter(None, names)]
        others = [column for column in others if column not in found and not is_quality(column)]
        found += self._changing_between_runs(found, others)
        return found + self._interleaved(found, [column for column in others if column not in found])

    def _changing_between_runs(self, known: list[str], others: list[str]) -> list[str]:
        """The columns among `others` that change where the steps start anew, in a table that lists run after run.

        `known` are the columns that are already known to tell runs apart.
        """
        before, after = self._neighbours(_numbered(self.table.rows, known))
        rises = self.steps[after] > self.steps[before]
        found = []
        for column in others:
            values = _numbered(self.table.rows, [column])
            changes = values[after] != values[before]
            in_a_run = (changes & rises).sum()
            if (changes & ~rises).sum() > in_a_run and in_a_run <= 0.1 * rises.sum():
                found.append(column)
        return found

    def _interleaved(self, known: list[str], others: list[str]) -> list[str]:
        """The columns among `others` that tell apart the rows of one step, in a table that is sorted by step.

        `known` are the columns that are already known to tell runs apart.
        """
        rows, found = self.table.rows, list[str]()
        runs = _numbered(rows, known)
        before, after = self._neighbours(runs)
        if (self.steps[after] < self.steps[before]).any():
            return []
        clashes = self.clashes_in(runs).sum()
        for column in sorted(others, key=lambda column: rows[column].nunique()):
            if not clashes:
                break
            runs = _numbered(rows, [*known, *found, column])
            left = self.clashes_in(runs).sum()
            if left < clashes and 2 * (runs.max() + 1) <= len(rows) and not METRIC.search(column):
                found.append(column)
                clashes = left
        return found

    @staticmethod
    def _neighbours(runs: Numbers) -> tuple[Numbers, Numbers]:
        """The positions of all pairs of consecutive rows within a run, as (the earlier rows, the later rows).

        `runs` holds each row's run number.
        """
        order = np.argsort(runs, kind="stable")
        same_run = runs[order][1:] == runs[order][:-1]
        return order[:-1][same_run], order[1:][same_run]

    @cached_property
    def kinds(self) -> Numbers:
        """Each row's kind, as a number. Rows are of one kind if they fill the same columns.

        A run may have one row of each kind at a step, such as a training row and a validation row.
        """
        filled = np.packbits((self.table.rows != "").to_numpy(), axis=1)
        return _numbered(pd.DataFrame(filled), list(pd.DataFrame(filled)))

    def clashes_in(self, runs: Numbers) -> NDArray[np.int64]:
        """For each row, how many earlier rows have the same run, step and kind. `runs` holds each row's run number."""
        points = pd.DataFrame({"run": runs, "step": self.steps, "kind": self.kinds})
        return points.groupby(list(points)).cumcount().to_numpy()

    @cached_property
    def runs(self) -> Numbers:
        return _numbered(self.table.rows, self.run_columns)

    @cached_property
    def passes(self) -> Numbers:
        """For each row, how many times its run's steps have restarted before it, where no column marks a new run."""
        steps = pd.Series(self.steps).groupby(self.runs)
        starts_anew = (steps.diff() < 0) & (self.steps <= steps.transform("first"))
        if starts_anew.any():
            return starts_anew.groupby(self.runs).cumsum().to_numpy()
        clashes = self.clashes_in(self.runs)
        finer = [column for column in self.table.rows if CLOCK.fullmatch(column) or "batch" in words(column)]
        has_finer_clock = not self.clashes_in(_numbered(self.table.rows, [*self.run_columns, *finer])).any()
        # A few episodes may end at the same step.
        if has_finer_clock or (clashes > 0).mean() < 0.3:
            return np.zeros_like(clashes)
        return clashes

    @cached_property
    def curves(self) -> Numbers:
        """A number for each row, equal within one pass of one run."""
        return pd.factorize(self.runs * (self.passes.max() + 1) + self.passes)[0]

    @cached_property
    def points(self) -> float:
        """How many steps the typical run has."""
        return float(pd.Series(self.steps).groupby(self.curves).nunique().median())

    @property
    def is_orderly(self) -> bool:
        """Whether the steps look like a log's: rising within each run, and too many or too regular to be chance."""
        before, after = self._neighbours(self.curves)
        gaps = self.steps[after] - self.steps[before]
        if self.points < 2 or (gaps < 0).mean() > 0.1:
            return False
        gaps = gaps[gaps > 0]
        _, counts = np.unique(gaps, return_counts=True)
        shares_steps = 2 * len(np.unique(self.steps)) <= len(self.steps)
        return self.points >= FEWEST_POINTS or shares_steps or counts.max() >= max(2, 0.7 * len(gaps))

    @property
    def has_trend(self) -> bool:
        """Whether some metric clearly rises or falls with the steps, as it would not with seeds."""
        steps = pd.Series(self.steps).groupby(self.curves).rank()
        for column in self.table.roles["metric"][:5]:
            values = pd.to_numeric(self.table.rows[column], errors="coerce").reset_index(drop=True)
            ranks = values.groupby(self.curves).rank()
            if ranks.nunique() > 1:
                strength = abs(ranks.corr(steps))
                if strength > 0.6 and strength * np.sqrt(ranks.count()) > 2.8:
                    return True
        return False


def _evident_log(table: RunTable, named: list[str]) -> _Log | None:
    """The table as a log if its rows are evidently steps, and None if they are evidently runs."""
    rows = table.rows
    if table.has_row_per_run or any(map(TRACKERS_EXPORT.match, rows)) or _names_each_row(rows):
        return None
    clocks = [column for column in rows if CLOCK.fullmatch(column) and _counts(rows[column])]
    if any(column in named and not SEED.fullmatch(column) for column in clocks):
        return None  # The user compares the epochs themselves.
    clocks = [column for column in clocks if column not in named]
    logs = [log for log in (_Log(table, column, named) for column in clocks) if log.is_orderly]
    if not logs:
        _refuse_unnumbered_log(table, named, clocks)
        return None
    log = max(logs, key=lambda log: (not log.passes.any(), log.points, log.step == "_step"))
    is_evident = log.points >= FEWEST_POINTS or log.step == "_step"
    if SEED.fullmatch(log.step) and np.ptp(log.steps) < len(np.unique(log.steps)):
        # 0, 1, 2... may number the repeats.
        if not log.has_trend:
            return None
        is_evident = log.points >= 50
    if not is_evident:
        raise _runs_or_steps(log)
    return log


def _counts(cells: pd.Series) -> bool:
    """Whether a column holds several numbers, and at most a stray word such as `final`."""
    values = [text for text in cells.unique() if text]
    numbers = sum(map(looks_numeric, values))
    return numbers > 1 and len(values) - numbers <= min(2, numbers / 3)


def _names_each_row(rows: pd.DataFrame) -> bool:
    """Whether a column such as `name` or `run_id` has a different name in every row, so that each row is a run."""
    names = (rows[column] for column in rows if column and RUN_NAME.fullmatch(column))
    return any(cells.is_unique and not _counts(cells) for cells in names)


def _refuse_unnumbered_log(table: RunTable, named: list[str], clocks: list[str]) -> None:
    """Raise `TwoReadings` for a table that may be a log with no column of steps, such as Keras's saved history.

    Such a table holds only numbers, and some metric clearly rises or falls from row to row. `named` are the columns
    that the user named to tell runs apart, and `clocks` those that may hold steps. With either, nothing is raised.
    """
    roles = table.roles
    texts = [
        column
        for column in table.rows
        if table.rows[column].nunique() > 1 and not _counts(table.rows[column])
    ]
    settings = [column for column in roles["setting"] if words(column) not in (("lr",), ("learning", "rate"))]
    if named or clocks or texts or settings or roles["seed"] or table.named(ROW_NUMBER):
        return
    numbered = table.rows.assign(**{ROW_NUMBER: np.arange(len(table.rows)).astype(str)})
    log = _Log(RunTable(table.origin, numbered), ROW_NUMBER, [])
    if log.has_trend:
        raise _runs_or_steps(log)


def _runs_or_steps(log: _Log) -> TwoReadings:
    rows, runs = len(log.steps), int(log.curves.max()) + 1
    steps = first_few(f"{step:g}" for step in np.unique(log.steps))
    return TwoReadings(
        f"{log.table.origin}: a row may be a step of a run, or a run of its own ({log.step}: {steps}).",
        {
            f"--step {shlex.quote(log.step)}": f"The rows are points of the curves of {count(runs, 'run')}.",
            f"--step {NO_STEP}": f"The rows are {count(rows, 'run')}.",
        },
    )


def _join(log: _Log, request: Request) -> None:
    table = log.table
    table.steps(log.step)  # This refuses a row whose step is a word.
    if split := _split_column(
        table, [*log.named, *(table.column(name, "--where") for name in request.where)]
    ):
        if split in log.run_columns and not log.passes.any():
            # One split's rows may all come after another's, which is no new start.
            named = [column for column in log.run_columns if column != split]
            order = np.lexsort((log.steps, _numbered(table.rows, named)))
        else:
            named, order = log.named, np.arange(len(table.rows))
        _splits_to_columns(log, split)
        table.rows = table.rows.iloc[order]
        log = _Log(table, log.step, named)
    if log.passes.any() and not request.repeated:
        row = int((log.passes > 0).argmax())
        raise TwoReadings(
            f"{table.place(table.rows.index[row])}: the {log.step} {log.steps[row]:g} comes again, "
            "and no column tells the rows apart.",
            {
                "--repeated runs": f"They are of different runs, {log.curves.max() + 1:,} in all.",
                "--repeated last": f"The later row counts, which leaves {count(log.runs.max() + 1, 'run')}.",
            },
        )
    runs = log.curves if request.repeated == "runs" else log.runs
    long = RunTable(table.origin, table.rows, table.unit)
    steps = log.steps
    # Some exports list the latest step first, or in no order. Steps that come once each can be sorted.
    order = np.argsort(runs, kind="stable")
    if not log.clashes_in(runs).any():
        order = np.lexsort((steps, runs))
    positions = np.split(order, np.flatnonzero(np.diff(runs[order])) + 1)

    cells = long.rows.iloc[order].replace("", None).groupby(runs[order])
    varies = (cells.nunique() > 1).any() | (cells.count() > 0).mul(
        cells.count().lt(cells.size(), axis=0)
    ).any()
    last = cells.last().fillna("")
    table.measured = {column for column in last if varies[column] and column not in log.run_columns}
    names = _run_names(last, log.run_columns)
    table.rows = last.set_axis(names)
    table.unit, table.clock = "run", log.step
    table.row_is = f"A row is a point of a curve, by {log.step}."
    if log.run_columns:
        table.row_is += f" Runs are told apart by {first_few(map(bare, log.run_columns))}."

    def read_curves(column: str) -> dict[Hashable, LoggedCurve]:
        values = long.numbers(column).to_numpy()
        is_written = (long.rows[column] != "").to_numpy()
        found: dict[Hashable, LoggedCurve] = {}
        for name, own in zip(names, positions, strict=True):
            points = own[_with_lost_end(is_written[own], long.rows, own)]
            if len(points):
                found[name] = logged_curve(steps[points], values[points])
        return found

    table.read_curves = read_curves
    table.forget_roles()


def _with_lost_end(is_written: NDArray[np.bool_], rows: pd.DataFrame, own: Numbers) -> NDArray[np.bool_]:
    """Which of a run's rows are points of a metric: those with a value, and a last one if the run diverged.

    pandas and JSON write NaN as a blank. So a metric that was in every row has diverged if it is blank from some
    row on, in rows that hold nothing new. A final row with the test's metrics does hold something new.
    """
    written = np.flatnonzero(is_written)
    if len(written) < 2 or is_written[-1] or not is_written[written[0] : written[-1]].all():
        return is_written
    before, after = (rows.iloc[own[[written[-1], written[-1] + 1]]] != "").to_numpy()
    if (after & ~before).any():
        return is_written
    return is_written | (np.arange(len(own)) == len(own) - 1)


def _run_names(runs: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """A distinct name for each run, for messages."""
    names = [", ".join(filter(None, row)) for row in runs[list(columns)].to_numpy()]
    if len(set(names)) == len(names) and all(names):
        return names
    return [f"{name} #{number}".strip() for number, name in enumerate(names, 1)]


def _split_column(table: RunTable, taken: Sequence[str]) -> str | None:
    """A column such as `phase`, whose values are `train` and `val`, unless the user has put it to some use."""
    for column in table.rows:
        if column.lower() in SPLIT_KEYS and column not in taken:
            values = {text.lower() for text in table.rows[column].unique()}
            if len(values) > 1 and values <= SPLITS.keys():
                return column
    return None


def _splits_to_columns(log: _Log, split: str) -> None:
    """Turn `acc` into `train_acc` and `val_acc`, so that one run's splits are not taken for two runs."""
    table = log.table
    metrics = [column for column in table.roles["metric"] if column not in log.run_columns]
    splits = table.rows[split]
    by_split = {
        f"{name}_{bare(column)}": table.rows[column].where(splits == name, "")
        for column in metrics
        for name in splits.unique()
    }
    table.rows = table.rows.drop(columns=[split, *metrics]).assign(**by_split)
    table.forget_roles()
