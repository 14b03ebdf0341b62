"""Runs made elsewhere, as a table of text with one row per run.

The table guesses what each column is for, and leaves out the rows that are not finished runs.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from harness.data.labels import MISSING_NUMBERS
from harness.data.readers.formats import read_sheet
from harness.data.readers.sheet import cell
from harness.data.task import FileFormat
from harness.errors import InputError, suggest
from harness.numerals import comma_problem, decimal_marks, looks_numeric, to_number
from harness.wording import count, first_few, quote


def _whole_words(words: str) -> re.Pattern[str]:
    """Compile a pattern that matches in any letter case, and only where no letter adjoins the match."""
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)


SETTING_PREFIX = re.compile(r"params[._]|config[./]")
METRIC_PREFIX = re.compile(r"metrics\.|summary[./]|values_")
PREFIX = re.compile(rf"^({SETTING_PREFIX.pattern}|{METRIC_PREFIX.pattern}|tags\.|user_attrs_)")
SEED = re.compile(
    r"(.*[ _./-])?seed|random_state|iteration|repeat|rep|repetition|replicate|fold|run", re.IGNORECASE
)
SEED_COLUMN = re.compile(r"(?:seed|run|fold)[ _=-]?(\d+)", re.IGNORECASE)
METRIC = _whole_words(
    r"acc|accuracy|loss|f1|auc|auroc|precision|recall|score|error|r?mse|mae|r2|bleu|rouge\w*|ppl|perplexity|mcc|"
    r"pearson|spearman|m?iou|dice|map|wer|reward|return|value|top1|top5|metric"
)
BOOKKEEPING = _whole_words(
    r"id|uuid|uri|url|path|dir|time|timestamp|date|datetime|created|updated|duration|runtime|seconds|status|state|"
    r"user|host|hostname|notes|tags|number|commit|lifecycle|epoch|step|unnamed|system_attrs|device|gpu"
)
HYPERPARAMETER = _whole_words(
    r"lr|learning.rate|dropout|decay|momentum|alpha|beta|gamma|lambda|eps|temperature|size|layers"
)
DATASET = _whole_words(r"data_?sets?|tasks?|benchmark|corpus|env")
SUMMARY = re.compile(
    r"mean|average|avg|median|min(imum)?|max(imum)?|std(ev)?|sd|sem|standard (deviation|error)|"
    r"variance|total|sum|count",
    re.IGNORECASE,
)
VARIES_WITHIN_A_RUN = re.compile(r"time|date|^$|^unnamed", re.IGNORECASE)
"""The columns that differ between the rows of one run, in a table with a row per metric: times and row numbers."""
DECIMAL_COMMA_LEVEL = re.compile(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+")
"""A setting's value whose comma cannot separate thousands."""
THREE_DIGIT_FRACTION = re.compile(r"[.,]0*[1-9]\d\d")
NO_METRIC_VALUE = MISSING_NUMBERS | {"inf", "-inf", "infinity", "-infinity"}
STATES = {
    **dict.fromkeys(("finished", "complete", "completed", "success", "succeeded", "done", "ok"), ""),
    **dict.fromkeys(("failed", "fail", "crashed", "killed", "error", "preempted"), "failed"),
    **dict.fromkeys(("running", "scheduled", "waiting", "pending", "unfinished"), "still running"),
    "pruned": "pruned",
    "deleted": "deleted",
}
"""For each state of a run, the reason why such a run is left out. A finished run has no reason, and is kept."""
HEADER_WORDS = (
    "arm",
    "model",
    "method",
    "seed",
    "run",
    "accuracy",
    "loss",
    "metric",
    "value",
    "dataset",
    "status",
)
SAMPLED_VALUES = 1000
"""How many of a column's distinct values are looked at to guess the column's role."""


def bare(column: str) -> str:
    """Return a column's name without a tracker's prefix, such as `params.`."""
    return PREFIX.sub("", column) or column


def canonical(text: str) -> str:
    """Return the one spelling that stands for all spellings of a setting's value.

    Example:
        >>> canonical("64.0"), canonical("0,5"), canonical("TRUE")
        ('64', '0.5', 'true')
    """
    if text.lower() in ("true", "false"):
        return text.lower()
    if DECIMAL_COMMA_LEVEL.fullmatch(text):
        text = text.replace(",", ".")
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text))


def _looks_measured(values: Sequence[str]) -> bool:
    """Whether a column's distinct numbers look measured and not chosen: long fractions, or many fractions."""
    if any(THREE_DIGIT_FRACTION.search(text) for text in values[:SAMPLED_VALUES]):
        return True
    return len(values) > 8 and not all(text.isdigit() for text in values)


@dataclass
class RunTable:
    """A table of runs from a file, a data frame or a tracker. The methods change the table in place."""

    origin: str
    """What messages call the table's source."""
    rows: pd.DataFrame
    """The cells as text, empty where there is no value. The index is each row's place in the source."""
    unit: str = "run"
    """What the index of `rows` counts: lines, rows, records or runs."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows were left out, by reason."""
    notes: list[str] = field(default_factory=list)
    example: str | None = None
    """The column of the examples' ids, where the source is known to have a row for each example of each run."""
    example_text: str | None = None
    """In such a table, the column that the page shows of an example, such as its question."""

    @classmethod
    def of_file(cls, path: Path, hints: Sequence[str]) -> Self:
        """Read a table from a file. `hints` are column names that help to find the header."""
        sheet = read_sheet(path, FileFormat(header=True), [*hints, *HEADER_WORDS])
        # By position, since two columns may share a name.
        columns = {position: column.to_pandas() for position, column in enumerate(sheet.columns)}
        rows = pd.DataFrame(columns).set_axis(sheet.names, axis="columns").set_axis(sheet.lines)
        return cls(str(path), rows, sheet.unit)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, origin: str) -> Self:
        """Make a table from a data frame. A named index becomes a column."""
        if any(frame.index.names):
            frame = frame.reset_index()
        values = frame.astype(object).where(frame.notna(), None)
        rows = values.map(lambda value: cell(value).strip())
        return cls(origin, rows.rename(columns=str).set_axis(range(1, len(frame) + 1)), "row")

    @classmethod
    def of_records(cls, records: Mapping[str, Mapping[str, object]], origin: str) -> Self:
        """Make a table from `records[run's name][column] = value`."""
        if not records:
            raise InputError(f"{origin}: it holds no runs.")
        frame = pd.DataFrame(list(records.values()), dtype=object)
        rows = cls.of_frame(frame[sorted(frame)], origin).rows
        return cls(origin, rows.set_axis(list(records)))

    def place(self, row: object) -> str:
        """Return a row's place for a message, such as `runs.csv, line 7`."""
        return f"{self.origin}, {self.unit} {row}"

    def column(self, name: str, flag: str, prefer: re.Pattern[str] = SETTING_PREFIX) -> str:
        """Find the one column that the user means, or raise an InputError.

        Args:
            name: The user's name for the column. A tracker's prefix may be left off, and letter case may differ.
            flag: The flag that gave the name, for messages.
            prefer: The prefix that wins when several columns differ only in their prefixes.
        """
        columns = list(self.rows)
        found = (
            [column for column in columns if column == name]
            or [column for column in columns if bare(column) == name and prefer.match(column)]
            or [column for column in columns if bare(column).lower() == bare(name).lower()]
        )
        if len(found) > 1:
            raise InputError(
                f"{self.origin}: {flag} {name} fits several columns ({', '.join(found)}). Give one a name of its own."
            )
        if not found:
            raise InputError(
                f"{self.origin}: {flag} {name}: there is no such column. {suggest(name, list(map(bare, columns)))}"
            )
        return found[0]

    def named(self, *names: str) -> str | None:
        """Return the first column whose name in lower case is among `names`, or None if there is none."""
        return next((column for column in self.rows if column.lower() in names), None)

    def levels(self, column: str) -> pd.Series:
        """Return a column's values in `canonical` spelling."""
        values = self.rows[column]
        return values.map({text: canonical(text) for text in values.unique()})

    def drop(self, rows: pd.Series, reason: str) -> None:
        """Leave out the rows that a boolean mask marks, and add the count under `reason`."""
        if rows.any():
            self.left_out[reason] = self.left_out.get(reason, 0) + int(rows.sum())
            self.rows = self.rows[~rows]

    def keep_where(self, conditions: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Keep the rows that meet every `--where` condition: a column's name and the values allowed there."""
        for name, wanted in conditions:
            levels = self.levels(self.column(name, "--where"))
            wanted_texts = set(map(canonical, wanted))
            wanted_numbers = set(map(to_number, wanted)) - {None}
            kept = [
                text for text in levels.unique() if text in wanted_texts or to_number(text) in wanted_numbers
            ]
            if not kept:
                raise InputError(
                    f"{self.origin}: no run has {name} = {wanted[0]}. {suggest(wanted[0], levels.unique())}"
                )
            self.rows = self.rows[levels.isin(kept)]

    def one_row_per_run(self) -> None:
        """Reshape a table that has a row for each metric, or a column for each seed."""
        metric_column = self.named("metric", "metric_name", "key", "variable")
        value_column = self.named("value", "score", "metric_value")
        seeds = {column: match[1] for column in self.rows if (match := SEED_COLUMN.fullmatch(column))}
        if len(seeds) > 1:
            self._seed_columns_to_rows(seeds)
            value_column = "value"
        if metric_column and value_column:
            self._metric_rows_to_columns(metric_column, value_column)

    def _seed_columns_to_rows(self, seeds: Mapping[str, str]) -> None:
        """Turn a column per seed into the columns `seed` and `value`. `seeds` gives each column's seed."""
        dropped = {*seeds, "seed", "value"}
        others = [column for column in self.rows if column not in dropped and not SUMMARY.fullmatch(column)]
        wide = self.rows[[*others, *seeds]].rename(columns=seeds)
        self.rows = wide.melt(others, var_name="seed", value_name="value", ignore_index=False)

    def _metric_rows_to_columns(self, metric_column: str, value_column: str) -> None:
        """Join the rows of each run into one row, with a column `metrics.NAME` for each metric."""
        run_columns = [
            column
            for column in self.rows
            if column not in (metric_column, value_column) and not VARIES_WITHIN_A_RUN.search(column)
        ]
        long = self.rows.assign(_run=0).reset_index(names="_place")
        if run_columns:
            long["_run"] = self.rows.groupby(run_columns, sort=False).ngroup().to_numpy()
        # The same settings again, with no seed to tell them apart, are another run.
        long["_repeat"] = long.groupby(["_run", metric_column]).cumcount()
        settings = long.groupby(["_run", "_repeat"])[["_place", *run_columns]].first()
        metrics = long.pivot(index=["_run", "_repeat"], columns=metric_column, values=value_column).fillna("")
        self.rows = settings.join(metrics.add_prefix("metrics.")).set_index("_place").rename_axis(None)

    def drop_other_rows(self, arms: Sequence[str], seed: str | None) -> None:
        """Leave out the rows that are not finished runs: parent runs, unfinished runs and summaries.

        Args:
            arms: The columns that name a run's arm.
            seed: The column of seeds, or None if there is none.
        """
        parent_column = self.named("tags.mlflow.parentrunid")
        id_column = self.named("run_id", "run id")
        if parent_column and id_column:
            parents = set(self.rows[parent_column]) - {""}
            self.drop(self.rows[id_column].isin(parents), "with child runs")
        for column in list(self.rows):
            if column.lower() in ("lifecycle_stage", "status", "state") and column not in arms:
                self._drop_unfinished(column)
        for column in dict.fromkeys(filter(None, (seed, self.rows.columns[0], *arms))):
            self.drop(self._summary_rows(column, column in arms, seed), "of summaries such as the mean")

    def _drop_unfinished(self, state_column: str) -> None:
        def reasons() -> pd.Series:
            return self.rows[state_column].str.lower().map(STATES)

        for reason in sorted(set(reasons().dropna()) - {""}):
            self.drop(reasons() == reason, reason)

    def _summary_rows(self, column: str, is_arm: bool, seed: str | None) -> pd.Series:
        """Mark the rows that summarise other rows, going by a word such as `mean` in one column.

        `mean` or `max` may also be a setting, such as a kind of pooling. So outside the column of seeds, the word
        marks a summary only in a row that is unlike a run: one with no seed, or one in a footer.
        """
        values = self.rows[column]
        has_word = values.isin([text for text in values.unique() if SUMMARY.fullmatch(text.rstrip(".:"))])
        if column == seed or not has_word.any():
            return has_word
        at_the_end = has_word[::-1].cummin()[::-1]
        footer = at_the_end & ~values.duplicated(keep=False)
        body = values[~footer]
        # Where another arm has a single row too, a single row at the end may well be an arm.
        if body.empty or (is_arm and not body.duplicated(keep=False).all()):
            footer &= False
        if not seed:
            return footer
        seeds = self.rows[seed]
        return (has_word & (seeds == "")) | (footer & ~seeds.isin(seeds[~has_word]))

    def numbers(self, column: str) -> pd.Series:
        """Read a metric's column as floats. `91%` is 0.91, and a missing or infinite value is NaN."""
        texts = self.rows[column]
        written = [text for text in texts.unique() if text.casefold() not in NO_METRIC_VALUE]
        digits = {text: text.removesuffix("%").strip() for text in written}
        for text in written:
            if not looks_numeric(digits[text]):
                raise self._bad_value(
                    column, text, "is not a number. Correct it, or choose another --metric."
                )
        without_percent = [text for text in written if not text.endswith("%")]
        if 0 < len(without_percent) < len(written):
            raise self._bad_value(
                column, without_percent[0], "has no % sign, and others do. Write all alike."
            )
        scale = 1 if without_percent else 100
        decimal = self._decimal_mark(column, digits)
        values = {}
        for text in written:
            number = to_number(digits[text], decimal)
            values[text] = math.nan if number is None else number / scale
        return texts.map(values).astype(float)

    def _decimal_mark(self, column: str, digits: Mapping[str, str]) -> str:
        """Infer a column's decimal mark. `digits` gives each cell's text without any % sign."""
        with_comma = [text for text in digits if "," in text]
        marks = decimal_marks(digits.values())
        if len(marks) == 1:
            return marks[0]
        if not with_comma:
            return "."
        raise self._bad_value(
            column, with_comma[0], f"{comma_problem(marks)}. Write the numbers with a point."
        )

    def _bad_value(self, column: str, text: str, problem: str) -> InputError:
        """Make the error for a metric's value, placed at the first row that has the value."""
        row = self.rows.index[(self.rows[column] == text).argmax()]
        return InputError(f"{self.place(row)}: the {bare(column)} {quote(text)} {problem}")

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """The columns that are likely to be a `seed`, a `metric` or a `setting`, by role.

        The likeliest seed and metric come first. A column that never varies is not a setting.
        """
        roles: dict[str, list[str]] = {"seed": [], "metric": [], "setting": []}
        for position, column in enumerate(self.rows):
            values = [text for text in self.rows.iloc[:, position].unique() if text]
            if not column or not values:
                continue
            role = self._role(column, values)
            if role:
                roles[role].append(column)
        roles["seed"].sort(key=lambda column: (bare(column).lower() != "seed", "seed" not in column.lower()))
        roles["metric"].sort(
            key=lambda column: (not METRIC.search(column), bool(re.search("train|loss", column)))
        )
        return roles

    def _role(self, column: str, values: Sequence[str]) -> str | None:
        """Guess a column's role from the name and the distinct values. Return None if the column has no role."""
        if METRIC_PREFIX.match(column):
            return "metric"
        if SEED.fullmatch(bare(column)):
            return "seed"
        varies = len(values) > 1
        if column.lower() in ("epoch", "step") and not self.named("status", "state"):
            # The table may be a log, whose rows are points of one run.
            return "setting" if varies else None
        if column.startswith("tags."):
            return None
        declared_setting = SETTING_PREFIX.match(column)
        unique_to_each_run = len(values) == len(self.rows)
        if BOOKKEEPING.search(bare(column)) and (unique_to_each_run or not declared_setting):
            return None
        numeric = all(
            looks_numeric(text.removesuffix("%")) or text.casefold() in MISSING_NUMBERS
            for text in values[:SAMPLED_VALUES]
        )
        if numeric and not declared_setting and self._is_metric(column, values):
            return "metric"
        names_the_runs = unique_to_each_run and not numeric and len(values) > 12
        if varies and not names_the_runs:
            return "setting"
        return None

    def _is_metric(self, column: str, values: Sequence[str]) -> bool:
        """Whether a numeric column is a metric, going by the name and then by the distinct values."""
        if METRIC.search(column):
            return True
        if HYPERPARAMETER.search(column):
            return False
        return _looks_measured(values) or 2 * len(values) > len(self.rows)

    @property
    def omissions(self) -> list[str]:
        """A note on the rows that were left out, or no note if none were."""
        if not self.left_out:
            return []
        reasons = first_few(f"{number:,} {reason}" for reason, number in self.left_out.items())
        return [f"Left out {count(sum(self.left_out.values()), 'row')}: {reasons}."]
