"""Runs made elsewhere, as a table of text with one row per run.

The table reads its cells as levels or numbers, and guesses what each column is for.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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
from harness.formats.curves import LoggedCurve
from harness.formats.example_scores import ExampleScores
from harness.formats.names import is_quality
from harness.metrics import Direction
from harness.numerals import comma_problem, decimal_marks, looks_numeric, to_number
from harness.wording import count, first_few, quote


def _whole_words(words: str) -> re.Pattern[str]:
    """Compile a pattern that matches in any letter case, and only where no letter adjoins the match."""
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)


SETTING_PREFIX = re.compile(r"params[._]|config[./]")
METRIC_PREFIX = re.compile(r"metrics\.|summary[./]|values_")
PREFIX = re.compile(rf"^({SETTING_PREFIX.pattern}|{METRIC_PREFIX.pattern}|tags\.|user_attrs_)")
FROM_NAME = re.compile(r"arm|level\d+")
"""The columns that hold parts of a run's name."""
SEED = re.compile(
    r"(.*[ _./-])?seed|random_state|iteration|repeat|rep|repetition|replicate|fold|run", re.IGNORECASE
)
METRIC = _whole_words(
    r"acc|accuracy|loss|f1|auc|auroc|precision|recall|score|error|r?mse|mae|r2|bleu|rouge\w*|ppl|perplexity|mcc|"
    r"pearson|spearman|m?iou|dice|map|wer|reward|return|value|top1|top5|metric"
)
CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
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
DECIMAL_COMMA_LEVEL = re.compile(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+")
"""A setting's value whose comma cannot separate thousands."""
DECIMAL_POINT = re.compile(r"-?\d*\.\d+%?")
THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
THREE_DIGIT_FRACTION = re.compile(r"[.,]0*[1-9]\d\d")
NO_METRIC_VALUE = MISSING_NUMBERS | {"inf", "-inf", "infinity", "-infinity"}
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
ONLY_MEANS = "A mean with a spread counts as one value. For verdicts, give each run a row."
STORED_INFINITY = 1.797e308
"""MLflow's databases hold infinity as the largest finite number."""
SAMPLED_VALUES = 1000
"""How many of a column's distinct values are looked at to guess the column's role."""


def bare(column: str) -> str:
    """Return a column's name without a tracker's prefix, such as `params.`."""
    return PREFIX.sub("", column) or column


def canonical(text: str, decimal_comma: bool = False) -> str:
    """Return the one spelling that stands for all spellings of a setting's value.

    Example:
        >>> canonical("64.0"), canonical("0,5", decimal_comma=True), canonical("TRUE")
        ('64', '0.5', 'true')
    """
    if text.lower() in ("true", "false"):
        return text.lower()
    if decimal_comma and DECIMAL_COMMA_LEVEL.fullmatch(text):
        text = text.replace(",", ".")
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text))


def _are_numbers(values: Sequence[str]) -> bool:
    return all(
        looks_numeric(text.removesuffix("%")) or text.casefold() in NO_METRIC_VALUE
        for text in values[:SAMPLED_VALUES]
    )


def _looks_measured(values: Sequence[str]) -> bool:
    """Whether a column's distinct numbers look measured and not chosen: long fractions, or many fractions."""
    if any(THREE_DIGIT_FRACTION.search(text) for text in values[:SAMPLED_VALUES]):
        return True
    return len(values) > 8 and not all(text.isdigit() for text in values)


def _as_cells(column: pd.Series) -> pd.Series:
    """A column of any type as text, with the index 0, 1, 2... Each distinct value of a typed column is written once."""
    if column.dtype == object:
        values = column.where(column.notna(), None)
        return pd.Series([cell(value).strip() for value in values], dtype="str")
    codes, distinct = pd.factorize(column)
    texts = pd.Series([*(cell(value).strip() for value in distinct.astype(object)), ""], dtype="str")
    return pd.Series(texts.array.take(codes))


@dataclass
class RunTable:
    """A table of runs from a file, a data frame or a tracker. The methods change the table in place."""

    origin: str
    """What messages call the table's source."""
    rows: pd.DataFrame
    """The cells as text, empty where there is no value. The index is each row's place in the source."""
    unit: str = "run"
    """What the index of `rows` counts: lines, rows, records or runs."""
    left_out: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The rows that were left out, by reason."""
    notes: list[str] = field(default_factory=list)
    example: str | None = None
    """The column of the examples' ids, where the source is known to have a row for each example of each run."""
    example_text: str | None = None
    """Where the rows are examples, the column that the page shows of an example, such as its question."""
    row_is: str = "A row is a run."
    """What a row of the source is, as a sentence for the listing."""
    has_row_per_run: bool = False
    """Whether the rows are known to be runs, as a tracker's are."""
    run_name: str | None = None
    """The column under which each run is listed if no arm is named. None pools the runs."""
    clock: str | None = None
    """The name of the curves' x axis, such as "epoch". Before the rows are joined, a column known to hold steps."""
    read_curves: Callable[[str], Mapping[Hashable, LoggedCurve]] | None = None
    """Gives a column's curves by the index of `rows`. None if the runs have no steps."""
    read_examples: Callable[[Hashable], ExampleScores] | None = None
    """Gives a run's scores by example, by the index of `rows`. None unless the rows were joined from examples."""
    has_final_word: bool = False
    """Whether the cells hold the result that the source's tool states, which need not be a curve's last point."""
    measured: set[str] = field(default_factory=set)
    """The columns that change within a run, and so are no settings."""
    directions: dict[str, Direction] = field(default_factory=dict)
    """By column, which way is better, where the source says so."""
    settings: set[str] = field(default_factory=set)
    """The columns that are known to be settings, though they have no tracker's prefix."""
    kept_steps: dict[Hashable, float] = field(default_factory=dict)
    """The step of each run's best checkpoint, for the runs whose cells hold that checkpoint's results."""
    kept_apart: str | None = None
    """A column whose values are never pooled unless the user says so."""
    likely_score: str | None = None
    """The column that the source's tool treats as the score."""
    likely_flags: dict[str, str] = field(default_factory=dict)
    """The flags that suit the source, for the command that the listing suggests."""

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
        # By position, since two columns may share a name.
        columns = {position: _as_cells(frame.iloc[:, position]) for position in range(frame.shape[1])}
        rows = pd.DataFrame(columns, range(len(frame))).set_axis(frame.columns, axis="columns")
        return cls(origin, rows.rename(columns=str).set_axis(range(1, len(frame) + 1)), "row")

    @classmethod
    def of_records(cls, records: Mapping[str, Mapping[str, object]], origin: str) -> Self:
        """Make a table from `records[run's name][column] = value`."""
        if not records:
            raise InputError(f"{origin}: it holds no runs.")
        frame = pd.DataFrame(list(records.values()), dtype=object)
        rows = cls.of_frame(frame[sorted(frame)], origin).rows
        return cls(origin, rows.set_axis(list(records)), has_row_per_run=True)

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

    def is_recorded(self, column: str) -> bool:
        """Whether the source itself says that a column is a setting."""
        return bool(SETTING_PREFIX.match(column)) or column in self.settings

    def holds_numbers(self, column: str) -> bool:
        """Whether most of a column's values are numbers."""
        values = [text for text in self.rows[column] if text.casefold() not in NO_METRIC_VALUE]
        return 2 * sum(looks_numeric(text.removesuffix("%")) for text in values) > len(values)

    def levels(self, column: str) -> pd.Series:
        """Return a column's values in `canonical` spelling."""
        values = self.rows[column]
        texts = list(values.unique())
        decimal_comma = self._has_decimal_commas(texts)
        return values.map({text: canonical(text, decimal_comma) for text in texts})

    def _has_decimal_commas(self, levels: Sequence[str]) -> bool:
        """Whether the commas in a setting's values are decimal marks (`0,5`), and not separators (`64,32`)."""
        with_comma = [text for text in levels if "," in text]
        if not with_comma or not all(map(DECIMAL_COMMA_LEVEL.fullmatch, with_comma)):
            return False
        if any(map(DECIMAL_POINT.fullmatch, levels)):
            return True
        return not any(map(DECIMAL_POINT.fullmatch, self.rows.head(SAMPLED_VALUES).to_numpy().ravel()))

    def drop(self, rows: pd.Series, reason: str) -> None:
        """Leave out the rows that a boolean mask marks, and keep them under `reason`."""
        if rows.any():
            self.left_out[reason] = pd.concat([self.left_out.get(reason), self.rows[rows]])
            self.rows = self.rows[~rows]

    def keep_where(self, conditions: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Keep the rows that meet every `--where` condition: a column's name and the values allowed there."""
        for name, wanted in conditions:
            levels = self.levels(self.column(name, "--where"))
            wanted_texts = {canonical(text, comma) for text in wanted for comma in (False, True)}
            wanted_numbers = set(map(to_number, wanted)) - {None}
            kept = [
                text for text in levels.unique() if text in wanted_texts or to_number(text) in wanted_numbers
            ]
            if not kept:
                raise InputError(
                    f"{self.origin}: no run has {name} = {wanted[0]}. {suggest(wanted[0], levels.unique())}"
                )
            self.rows = self.rows[levels.isin(kept)]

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
            values[text] = math.nan if number is None or abs(number) > STORED_INFINITY else number / scale
        return texts.map(values).astype(float)

    def steps(self, column: str) -> pd.Series:
        """Read a column of steps as floats, and a missing step as NaN."""
        texts = [text for text in self.rows[column].unique() if text.casefold() not in NO_METRIC_VALUE]
        for text in texts:
            if not looks_numeric(text):
                raise self._bad_value(column, text, "is no step. Give the row its step, or remove the row.")
        with_point = [text for text in texts if "." in text]
        has_hundreds = any(len(text) == 3 and text.isdigit() for text in texts)
        if with_point and has_hundreds and all(map(THOUSANDS.fullmatch, with_point)):
            raise self._bad_value(column, with_point[0], "may be a fraction or thousands. Remove the point.")
        return self.numbers(column)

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
        roles["seed"].sort(
            key=lambda column: (
                self.rows[column].nunique() == 1,
                bare(column).lower() != "seed",
                "seed" not in column.lower(),
            )
        )
        roles["metric"].sort(
            key=lambda column: (not METRIC.search(column), bool(re.search("train|loss", column)))
        )
        return roles

    def forget_roles(self) -> None:
        """Have the roles guessed again, after the rows or columns have changed."""
        self.__dict__.pop("roles", None)

    def _role(self, column: str, values: Sequence[str]) -> str | None:
        """Guess a column's role from the name and the distinct values. Return None if the column has no role."""
        if column in (self.clock, self.run_name):
            return None
        if self.run_name and FROM_NAME.fullmatch(column) and len(values) == len(self.rows):
            return None
        if METRIC_PREFIX.match(column):
            return "metric" if _are_numbers(values) else None
        if column in self.measured:
            is_about_the_run = BOOKKEEPING.search(column) or HYPERPARAMETER.search(column)
            if _are_numbers(values) and (METRIC.search(column) or not is_about_the_run):
                return "metric"
            return None
        if SEED.fullmatch(bare(column)):
            return "seed"
        varies = len(values) > 1
        if column.lower() in ("epoch", "step") and not self.named("status", "state"):
            # The table may be a log, whose rows are points of one run.
            return "setting" if varies else None
        if column.startswith("tags."):
            return None
        declared_setting = self.is_recorded(column)
        unique_to_each_run = len(values) == len(self.rows)
        if BOOKKEEPING.search(bare(column)) and (unique_to_each_run or not declared_setting):
            return None
        numeric = _are_numbers(values)
        if numeric and not declared_setting and self._is_metric(column, values):
            return "metric"
        names_the_runs = unique_to_each_run and not numeric and len(values) > 12
        if varies and (DATASET.search(column) or not names_the_runs):
            return "setting"
        return None

    def _is_metric(self, column: str, values: Sequence[str]) -> bool:
        """Whether a numeric column is a metric, going by the name and then by the distinct values."""
        if METRIC.search(column) or METRIC.search(CAMEL_HUMP.sub(" ", column)):
            return True
        if HYPERPARAMETER.search(column):
            return False
        # A measurement has some rare values, and a setting of a grid has none.
        if len(values) > 1 and not is_quality(column) and self.rows[column].value_counts().min() >= 4:
            return False
        return _looks_measured(values) or 2 * len(values) > len(self.rows)

    @property
    def omissions(self) -> list[str]:
        """A note on the rows that were left out, or no note if none were."""
        if not self.left_out:
            return []
        reasons = first_few(f"{len(rows):,} {reason}" for reason, rows in self.left_out.items())
        return [f"Left out {count(sum(map(len, self.left_out.values())), 'row')}: {reasons}."]
