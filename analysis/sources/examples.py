"""Join a table with a row for each example of each run into a row for each run, with the run's scores by example."""

import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from analysis.sources.request import Request, TwoReadings
from analysis.sources.run_table import METRIC_PREFIX, RunTable, bare
from harness.errors import InputError
from harness.formats.example_scores import SUMMARY_ID, ExampleScores, sums_up
from harness.formats.names import is_quality
from harness.metrics import Array
from harness.wording import count, first_few, quote

Codes = NDArray[np.int32]
TEXT_COLUMNS = ("text", "question", "prompt", "input", "sentence")
"""The names of the columns that the page may show of an example."""


@dataclass(frozen=True)
class _Column:
    """A column of texts, stored as integer codes, which for millions of rows are faster and smaller than the texts."""

    codes: Codes
    texts: pd.Index
    """The text that each code stands for."""

    @classmethod
    def of(cls, table: RunTable, column: str) -> "_Column":
        codes, texts = pd.factorize(table.rows[column])
        return cls(codes.astype(np.int32), pd.Index(texts, dtype="str"))

    @classmethod
    def of_levels(cls, table: RunTable, column: str) -> "_Column":
        """A column in which all spellings of one value, such as `1` and `1.0`, have one code."""
        written = cls.of(table, column)
        distinct = RunTable(table.origin, pd.DataFrame({column: written.texts}))
        codes, texts = pd.factorize(distinct.levels(column))
        return cls(codes.astype(np.int32)[written.codes], pd.Index(texts, dtype="str"))

    def paired_with(self, other: "_Column") -> "_Column":
        """A column that joins each row's value with the row's value in `other`, as `first/second`."""
        codes, pairs = pd.factorize(self.codes.astype(np.int64) * len(other.texts) + other.codes)
        first, second = np.divmod(pairs, len(other.texts))
        return _Column(codes.astype(np.int32), self.texts[first] + "/" + other.texts[second])

    def at(self, rows: NDArray[np.integer]) -> pd.Index:
        return self.texts[self.codes[rows]]


def example_columns(table: RunTable, request: Request) -> list[str]:
    """The columns that together name an example. Empty if the table's rows are not examples."""
    named = [table.column(name, "--example") for name in request.example]
    return named or list(filter(None, [table.example]))


def join_examples(table: RunTable, request: Request, run_columns: Sequence[str]) -> None:
    """Replace the rows of each run by one row with the means, and give the table the runs' scores by example.

    Args:
        table: A row for each example of each run.
        request: The user's flags.
        run_columns: The columns that tell one run from another: those of the arm, data set, seed and fold.

    Raises:
        TwoReadings: A run has an example twice.
    """
    if request.step or request.result or request.reach is not None:
        raise InputError(
            f"{table.origin}: the rows are examples, and so have no curves. Keep one step with --where, or compare "
            "the steps with --arm."
        )
    metrics = [table.column(name, "--metric", METRIC_PREFIX) for name in request.metric]
    if metrics:
        _drop_unscored(table, metrics[0], run_columns)
        _drop_summaries(table, example_columns(table, request)[-1], metrics[0], run_columns)
    _Examples(table, request, list(run_columns), metrics).join()


def _drop_unscored(table: RunTable, score: str, run_columns: Sequence[str]) -> None:
    """Leave out the examples with an empty score. A run with no score at all keeps its rows, and counts as lost."""
    is_empty = table.rows[score] == ""
    if not is_empty.any():
        return
    in_empty_run = is_empty.groupby(_run_numbers(table, run_columns)).transform("all")
    table.drop(is_empty & ~in_empty_run, f"of examples with no {bare(score)}")


def _drop_summaries(table: RunTable, id_column: str, score: str, run_columns: Sequence[str]) -> None:
    """Leave out the rows such as `total` whose score is the sum or the mean of their run's examples."""
    ids = pd.Series(table.rows[id_column].unique())
    named = ids[ids.str.fullmatch(SUMMARY_ID)]
    if named.empty:
        return
    is_named = table.rows[id_column].isin(named).to_numpy()
    scores, runs = _scores(table, score), _run_numbers(table, run_columns)
    is_summary = np.zeros_like(is_named)
    for row in np.flatnonzero(is_named):
        own = np.flatnonzero(runs == runs[row])
        is_summary[row] = sums_up(float(scores[row]), [scores[own[own != row]], scores[own[~is_named[own]]]])
    table.drop(pd.Series(is_summary, table.rows.index), "that sum up a run's examples")


def _run_numbers(table: RunTable, run_columns: Sequence[str]) -> Codes:
    """A number for each row, equal within a run. Runs are numbered in the order in which they first occur."""
    runs = _Column(np.zeros(len(table.rows), np.int32), pd.Index([""], dtype="str"))
    for column in run_columns:
        runs = runs.paired_with(_Column.of_levels(table, column))
    return runs.codes


def _scores(table: RunTable, column: str) -> Array:
    """A column's numbers. `true` and `false` are 1 and 0."""
    try:
        return pa.array(table.rows[column]).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        cells = table.rows[column]
        switches = {text: str(int(text.lower() == "true")) for text in cells.unique() if _is_switch(text)}
        return replace(table, rows=cells.replace(switches).to_frame()).numbers(column).to_numpy()


def _is_switch(text: str) -> bool:
    return text.lower() in ("true", "false")


@dataclass
class _Examples:
    """A table whose rows are examples, while it is being joined."""

    table: RunTable
    request: Request
    run_columns: list[str]
    metrics: list[str]
    """The columns that the user has named as metrics, the score first. Empty for a listing."""

    @cached_property
    def id_columns(self) -> list[str]:
        columns = example_columns(self.table, self.request)
        for column in columns:
            if column in (*self.run_columns, *self.metrics):
                raise InputError(
                    f"{self.table.origin}: the column '{column}' is given for two purposes. Keep one."
                )
        return columns

    @cached_property
    def ids(self) -> _Column:
        ids, *others = (self._filled(column) for column in self.id_columns)
        for other in others:
            ids = ids.paired_with(other)
        return ids

    @cached_property
    def clusters(self) -> _Column | None:
        if not self.request.cluster:
            return None
        return self._filled(self.table.column(self.request.cluster, "--cluster"))

    def _filled(self, name: str) -> _Column:
        """Read the column `name`, and raise an InputError if some row has no value in it."""
        column = _Column.of(self.table, name)
        if "" in column.texts:
            row = self.table.rows.index[(column.texts == "")[column.codes].argmax()]
            raise InputError(f"{self.table.place(row)}: this example has no {bare(name)}. Fill it in.")
        return column

    @cached_property
    def runs(self) -> list[NDArray[np.intp]]:
        """The positions of each run's rows."""
        numbers = _run_numbers(self.table, self.run_columns)
        runs = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
        repeating = [rows for rows in runs if pd.Index(self.ids.codes[rows]).has_duplicates]
        if not repeating or not self.metrics:
            return runs
        if self.request.repeated is None:
            raise self._repeated_id(repeating)
        if self.request.repeated == "mean":
            return runs
        if self.request.repeated == "last":
            return [rows[~pd.Index(self.ids.codes[rows]).duplicated(keep="last")] for rows in runs]
        return [own for rows in runs for own in self._passes(rows)]

    def _passes(self, rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Split rows whose examples repeat into several runs, each of which has an example at most once.

        An example's first row goes to the first run, its second row to the second run, and so on.
        """
        turns = pd.Series(rows).groupby(self.ids.codes[rows]).cumcount().to_numpy()
        return [rows[turns == turn] for turn in range(turns.max() + 1)]

    def _repeated_id(self, repeating: Sequence[NDArray[np.intp]]) -> TwoReadings:
        """The question for runs that have an example twice. `repeating` holds each such run's rows."""
        table, codes = self.table, self.ids.codes[repeating[0]]
        second = pd.Index(codes).duplicated().argmax()
        pair = table.rows.iloc[repeating[0][[(codes == codes[second]).argmax(), second]]]
        run = ", ".join(pair[self.run_columns].iloc[0]) or "the run"
        readings = {}
        for column in self._telling_apart(pair)[:3]:
            word = shlex.quote(column)
            readings[f"--arm {word}"] = f"Rows that differ in {bare(column)} are of different arms."
            readings[f"--seed {word}"] = "They are different runs of one arm."
            readings[f"--example {shlex.join([*self.id_columns, column])}"] = "They are different examples."
        readings |= {
            "--repeated mean": "The rows are samples of one example, whose score is their mean.",
            "--repeated last": "The later row replaces the earlier.",
            "--repeated runs": "The later row is of another run.",
        }
        return TwoReadings(
            f"{table.place(pair.index[1])}: {run} has the {'/'.join(map(bare, self.id_columns))} "
            f"{quote(self.ids.texts[codes[second]])} twice, first in {table.unit} {pair.index[0]}. "
            f"Ids repeat in {count(len(repeating), 'run')}.",
            readings,
        )

    def _telling_apart(self, pair: pd.DataFrame) -> list[str]:
        """The columns in which the two rows of `pair` differ, and which have few enough values to be settings."""
        differing = (column for column in pair if pair[column].nunique() > 1 and column not in self.metrics)
        return [
            column
            for column in differing
            if not is_quality(column) and self.table.rows[column].nunique() <= 100
        ]

    def _by_example(self, rows: NDArray[np.intp], values: Array) -> tuple[NDArray[np.intp], Array]:
        """One row and one value for each of a run's examples. An example with several rows has their mean."""
        if self.request.repeated != "mean":
            return rows, values[rows]
        _, firsts, codes = np.unique(self.ids.codes[rows], return_index=True, return_inverse=True)
        return rows[firsts], np.bincount(codes, values[rows]) / np.bincount(codes)

    def _mean_cells(self, values: Array) -> list[str]:
        """Each run's mean as a cell, which is empty if some example's value is not finite."""
        means = (float(self._by_example(rows, values)[1].mean()) for rows in self.runs)
        return [repr(mean) if np.isfinite(mean) else "" for mean in means]

    def _is_constant(self, name: str) -> bool:
        """Whether a column has one value within each run, as a setting has."""
        codes = _Column.of(self.table, name).codes
        return all(np.ptp(codes[rows]) == 0 for rows in self.runs)

    def join(self) -> None:
        table, runs = self.table, self.runs
        metrics = self.metrics or [name for name in table.roles["metric"] if name not in self.id_columns]
        values = {column: _scores(table, column) for column in metrics}
        others = [name for name in table.rows if name not in (*metrics, *self.id_columns, *self.run_columns)]
        kept = [*self.run_columns, *filter(self._is_constant, others)]
        text_column = table.example_text or table.named(*TEXT_COLUMNS)
        texts = _Column.of(table, text_column) if text_column else None
        ids, clusters = self.ids, self.clusters

        joined = table.rows[kept].iloc[[rows[0] for rows in runs]]
        table.rows = joined.assign(**{column: self._mean_cells(own) for column, own in values.items()})
        if table.rows.index.has_duplicates:
            table.rows, table.unit = table.rows.set_axis(range(1, len(runs) + 1)), "run"
        table.measured |= set(metrics)
        table.row_is = f"A row is an example of a run, by {first_few(map(bare, self.id_columns))}."
        table.forget_roles()
        rows_by_run = dict(zip(table.rows.index, runs, strict=True))

        def read_examples(run: Hashable) -> ExampleScores:
            rows, scores = self._by_example(rows_by_run[run], values[metrics[0]])
            return ExampleScores(
                ids.at(rows), scores, clusters and clusters.at(rows), texts and texts.at(rows)
            )

        table.read_examples = read_examples
