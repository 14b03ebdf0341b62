"""Runs made elsewhere, as a table of text with one row for each: what its columns are, and which rows are runs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from harness.data.labels import MISSING_NUMBERS, NUMBER, looks_numeric, to_number
from harness.data.readers.formats import read_sheet
from harness.data.readers.sheet import cell
from harness.data.task import FileFormat
from harness.errors import InputError, suggest
from harness.wording import count, first_few, quote


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)


SETTING_PREFIX = re.compile(r"params[._]|config[./]")
METRIC_PREFIX = re.compile(r"metrics\.|summary[./]|values_")
PREFIX = re.compile(rf"^({SETTING_PREFIX.pattern}|{METRIC_PREFIX.pattern}|tags\.|user_attrs_)")
SEED = re.compile(
    r"(.*[ _./-])?seed|random_state|iteration|repeat|rep|repetition|replicate|fold|run", re.IGNORECASE
)
SEED_COLUMN = re.compile(r"(?:seed|run|fold)[ _=-]?(\d+)", re.IGNORECASE)
METRIC = _words(
    r"acc|accuracy|loss|f1|auc|auroc|precision|recall|score|error|r?mse|mae|r2|bleu|rouge\w*|ppl|perplexity|mcc|"
    r"pearson|spearman|m?iou|dice|map|wer|reward|return|value|top1|top5|metric"
)
BOOKKEEPING = _words(
    r"id|uuid|uri|url|path|dir|time|timestamp|date|datetime|created|updated|duration|runtime|seconds|status|state|"
    r"user|host|hostname|notes|tags|number|commit|lifecycle|epoch|step|unnamed|system_attrs|device|gpu"
)
HYPERPARAMETER = _words(
    r"lr|learning.rate|dropout|decay|momentum|alpha|beta|gamma|lambda|eps|temperature|size|layers"
)
DATASET = _words(r"data_?sets?|tasks?|benchmark|corpus|env")
SUMMARY = re.compile(
    r"mean|average|avg|median|min(imum)?|max(imum)?|std(ev)?|sd|sem|standard (deviation|error)|"
    r"variance|total|sum|count",
    re.IGNORECASE,
)
STATES = {
    **dict.fromkeys(("finished", "complete", "completed", "success", "succeeded", "done", "ok"), ""),
    **dict.fromkeys(("failed", "fail", "crashed", "killed", "error", "preempted"), "failed"),
    **dict.fromkeys(("running", "scheduled", "waiting", "pending", "unfinished"), "still running"),
    "pruned": "pruned",
    "deleted": "deleted",
}
"""Each with why such a run is left out."""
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


def bare(column: str) -> str:
    """A column's name without what a tracker puts before it, such as `params.`."""
    return PREFIX.sub("", column) or column


def canonical(text: str) -> str:
    """One spelling for each level: `64.0` is `64`, `0,5` is `0.5` and `TRUE` is `true`."""
    if text.lower() in ("true", "false"):
        return text.lower()
    if re.fullmatch(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+", text):
        text = text.replace(",", ".")
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text))


@dataclass
class RunTable:
    origin: str
    rows: pd.DataFrame
    """Text, empty where there is no value. Its index is each row's place in the source."""
    unit: str = "run"
    """What the index counts."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows, by reason."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_file(cls, path: Path, hints: Sequence[str]) -> Self:
        sheet = read_sheet(path, FileFormat(header=True), [*hints, *HEADER_WORDS])
        columns = {place: column.to_pandas() for place, column in enumerate(sheet.columns)}
        rows = pd.DataFrame(columns).set_axis(sheet.names, axis="columns").set_axis(sheet.lines)
        return cls(str(path), rows, sheet.unit)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, origin: str) -> Self:
        frame = frame.reset_index() if any(frame.index.names) else frame
        rows = frame.astype(object).where(frame.notna(), None).map(lambda value: cell(value).strip())
        return cls(origin, rows.rename(columns=str).set_axis(range(1, len(frame) + 1)), "row")

    @classmethod
    def of_records(cls, records: Mapping[str, Mapping[str, object]], origin: str) -> Self:
        """From each run's values, by its name."""
        if not records:
            raise InputError(f"{origin}: it holds no runs.")
        frame = pd.DataFrame(list(records.values()), dtype=object)
        return cls(origin, cls.of_frame(frame[sorted(frame)], origin).rows.set_axis(list(records)))

    def place(self, row: object) -> str:
        return f"{self.origin}, {self.unit} {row}"

    def column(self, name: str, flag: str, prefer: re.Pattern[str] = SETTING_PREFIX) -> str:
        """The column that a user means. A tracker's prefix may be left off, and letter case may differ."""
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
        return next((column for column in self.rows if column.lower() in names), None)

    def levels(self, column: str) -> pd.Series:
        values = self.rows[column]
        return values.map({text: canonical(text) for text in values.unique()})

    def drop(self, rows: pd.Series, reason: str) -> None:
        if rows.any():
            self.left_out[reason] = self.left_out.get(reason, 0) + int(rows.sum())
            self.rows = self.rows[~rows]

    def keep_where(self, conditions: Iterable[tuple[str, Sequence[str]]]) -> None:
        for name, wanted in conditions:
            found = self.levels(self.column(name, "--where"))
            numbers = {to_number(text) for text in wanted} - {None}
            levels = [
                text
                for text in found.unique()
                if text in map(canonical, wanted) or to_number(text) in numbers
            ]
            if not levels:
                raise InputError(
                    f"{self.origin}: no run has {name} = {wanted[0]}. {suggest(wanted[0], found.unique())}"
                )
            self.rows = self.rows[found.isin(levels)]

    def one_row_per_run(self) -> None:
        """Reshape a table that has a row for each metric, or a column for each seed."""
        name, value = (
            self.named("metric", "metric_name", "key", "variable"),
            self.named("value", "score", "metric_value"),
        )
        seeds = {column: match[1] for column in self.rows if (match := SEED_COLUMN.fullmatch(column))}
        if len(seeds) > 1:
            others = [
                c
                for c in self.rows
                if c not in seeds and not SUMMARY.fullmatch(c) and c not in ("seed", "value")
            ]
            wide = self.rows[[*others, *seeds]].rename(columns=seeds)
            self.rows, value = (
                wide.melt(others, var_name="seed", value_name="value", ignore_index=False),
                "value",
            )
        if name and value:
            # What differs between the rows of one run, such as a time, is no part of it.
            keys = [
                c
                for c in self.rows
                if c not in (name, value) and not re.search(r"(?i)time|date|^$|^unnamed", c)
            ]
            runs = self.rows.groupby(keys, sort=False).ngroup() if keys else pd.Series(0, self.rows.index)
            # The same settings again, with no seed to tell them apart, are another run.
            long = self.rows.assign(_run=runs.to_numpy()).reset_index(names="_place")
            long["_repeat"] = long.groupby(["_run", name]).cumcount()
            first = long.groupby(["_run", "_repeat"])[["_place", *keys]].first()
            metrics = long.pivot(index=["_run", "_repeat"], columns=name, values=value).fillna("")
            self.rows = first.join(metrics.add_prefix("metrics.")).set_index("_place").rename_axis(None)

    def drop_other_rows(self, arms: Sequence[str], seed: str | None) -> None:
        """Leave out the rows that are no finished run."""
        if (parents := self.named("tags.mlflow.parentrunid")) and (ids := self.named("run_id", "run id")):
            self.drop(self.rows[ids].isin(set(self.rows[parents]) - {""}), "with child runs")
        for column in [
            c for c in self.rows if c.lower() in ("lifecycle_stage", "status", "state") and c not in arms
        ]:
            reasons = self.rows[column].str.lower().map(STATES)
            for reason in sorted(set(reasons.dropna()) - {""}):
                self.drop(self.rows[column].str.lower().map(STATES) == reason, reason)
        for column in dict.fromkeys(filter(None, (seed, self.rows.columns[0], *arms))):
            self.drop(self._summaries(column, column in arms, seed), "of summaries such as the mean")

    def _summaries(self, column: str, is_arm: bool, seed: str | None) -> pd.Series:
        """`mean` or `max` may also be a setting, such as a kind of pooling. Then its rows look like the others."""
        values = self.rows[column]
        found = values.isin([text for text in values.unique() if SUMMARY.fullmatch(text.rstrip(".:"))])
        if column == seed or not found.any():
            return found
        last = found[::-1].cummin()[::-1] & ~values.duplicated(keep=False)
        last &= bool((~last).any() and (not is_arm or values[~last].duplicated(keep=False).all()))
        if not seed:
            return last
        seeds = self.rows[seed]
        return (found & (seeds == "")) | (last & ~seeds.isin(seeds[~found]))

    def numbers(self, column: str) -> pd.Series:
        """A metric's values. NaN where a run has none, or an infinite one."""
        texts = self.rows[column]
        blank = MISSING_NUMBERS | {"", "inf", "-inf", "infinity", "-infinity"}
        written = [text for text in texts.unique() if text.casefold() not in blank]
        digits = {text: text.removesuffix("%").strip() for text in written}

        def refuse(text: str, problem: str) -> InputError:
            row = texts.index[(texts == text).argmax()]
            return InputError(f"{self.place(row)}: the {bare(column)} {quote(text)} {problem}")

        if word := next((text for text in written if not looks_numeric(digits[text])), None):
            raise refuse(word, "is not a number. Correct it, or choose another --metric.")
        if len({text.endswith("%") for text in written}) > 1:
            raise refuse(
                next(t for t in written if not t.endswith("%")),
                "has no % sign, and others do. Write all alike.",
            )
        marks = [mark for mark, pattern in NUMBER.items() if all(map(pattern.fullmatch, digits.values()))]
        if len(marks) != 1 and (comma := next((text for text in written if "," in text), None)):
            problem = (
                "may hold a decimal comma or a thousands mark"
                if marks
                else "has a comma where others have a point"
            )
            raise refuse(comma, f"{problem}. Write the numbers with a point.")
        values = {text: to_number(digits[text], marks[0] if marks else ".") for text in written}
        scale = 100 if written and written[0].endswith("%") else 1
        return texts.map({text: math.nan if n is None else n / scale for text, n in values.items()}).astype(
            float
        )

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """The columns that are likely to be seeds, metrics and settings. A setting that never varies is none."""
        roles: dict[str, list[str]] = {"seed": [], "metric": [], "setting": []}
        for place, column in enumerate(self.rows):
            distinct = [text for text in self.rows.iloc[:, place].unique() if text]
            if column and distinct and (role := self._role(column, distinct)):
                roles[role].append(column)
        roles["seed"].sort(key=lambda column: (bare(column).lower() != "seed", "seed" not in column.lower()))
        roles["metric"].sort(
            key=lambda column: (not METRIC.search(column), bool(re.search("train|loss", column)))
        )
        return roles

    def _role(self, column: str, distinct: Sequence[str]) -> str:
        numeric = all(
            looks_numeric(t.removesuffix("%")) or t.casefold() in MISSING_NUMBERS for t in distinct[:1000]
        )
        declared, own = SETTING_PREFIX.match(column), len(distinct) == len(self.rows)
        if METRIC_PREFIX.match(column):
            return "metric"
        if SEED.fullmatch(bare(column)):
            return "seed"
        if column.lower() in ("epoch", "step") and not self.named("status", "state"):
            # It may be a log, whose rows are points of one run.
            return "setting" if len(distinct) > 1 else ""
        if column.startswith("tags.") or (BOOKKEEPING.search(bare(column)) and (own or not declared)):
            return ""
        if numeric and not declared and (METRIC.search(column) or not HYPERPARAMETER.search(column)):
            measured = any(re.search(r"[.,]0*[1-9]\d\d", text) for text in distinct[:1000])
            measured |= len(distinct) > 8 and not all(text.isdigit() for text in distinct)
            if measured or METRIC.search(column) or 2 * len(distinct) > len(self.rows):
                return "metric"
        return "" if len(distinct) < 2 or (own and not numeric and len(distinct) > 12) else "setting"

    @property
    def omissions(self) -> list[str]:
        """A note on the rows that were left out, if there are any."""
        reasons = first_few(f"{number:,} {reason}" for reason, number in self.left_out.items())
        return [f"Left out {count(sum(self.left_out.values()), 'row')}: {reasons}."] if reasons else []
