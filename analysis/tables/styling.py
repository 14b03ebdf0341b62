"""Columns as a study's `table` key wants them: names, digits, percentages and verdicts."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from analysis.comparisons import BETTER, EQUIVALENT, WORSE, Comparison
from analysis.findings import Findings
from analysis.frames import table_measures
from analysis.measures import Measure
from analysis.tables import cells
from analysis.tables.cells import Filled, Footnotes
from analysis.tables.table import CHECK, MISSING, Cell, Column, Table
from harness.errors import suggest
from harness.records import ArmInfo
from harness.spec.arms import level_text

STARS = {BETTER: "*", WORSE: "*", EQUIVALENT: "≈"}
STAR_NOTES = {
    "*": "Significant at 5%, corrected for the number of tests.",
    "≈": "Equivalent: within the margin.",
}
OTHER_COLUMNS = (
    *("arm", "n", "minutes_per_epoch", "versus", "difference", "verdict"),
    *("factor", "level", "mean", "mean_rank", "wins", "ties", "losses"),
)
NEVER_PERCENT = ("loss", "mse", "mae", "nll", "time", "seconds")


class Styler:
    """Builds one table."""

    def __init__(self, findings: Findings, split: str = "") -> None:
        """By default for the split of the main table."""
        self.split = split or findings.split
        self.headline = findings.headlines[self.split]
        self.findings, self.labels, self.style = findings, findings.labels, findings.style
        self.footnotes = Footnotes()

    def column(self, key: str, title: str, **fields: Any) -> Column:
        return Column(title=self.labels.of(key, default=title), key=key, **fields)

    def is_percent(self, measure: Measure) -> bool:
        if not self.style.percent or any(word in measure.metric.lower() for word in NEVER_PERCENT):
            return False
        return all(
            abs(value) <= 1
            for arm in self.findings.arms
            for value in arm.values(measure, self.split).values()
        )

    def measure_column(self, key: str, measure: Measure, **fields: Any) -> Column:
        title, unit = self.labels.heading(measure)
        return Column(
            title=title, unit=f"{unit} (%)".strip() if self.is_percent(measure) else unit, key=key, **fields
        )

    def digits(self, values: Sequence[float | None], measure: Measure) -> int:
        if self.style.digits is not None:
            return self.style.digits
        return max(cells.decimals(measure, values) - 2 * self.is_percent(measure), 0)

    def scaled(self, data: pd.DataFrame, key: str, measure: Measure) -> pd.DataFrame:
        """A column with its spread or interval, in the units that are shown."""
        found = data[[name for end in ("", "_sd", "_low", "_high") if (name := key + end) in data]]
        return found.astype(float) * (100 if self.is_percent(measure) else 1)

    def differences(self, data: pd.DataFrame, key: str, measure: Measure) -> list[Cell]:
        means = [
            sum(v.values()) / len(v) for arm in self.findings.arms if (v := arm.values(measure, self.split))
        ]
        digits = self.digits(means, measure)
        return cells.difference_cells(
            self.scaled(data, key, measure), key, digits, self.style.digits is not None
        )

    def names(self, arms: Sequence[ArmInfo]) -> list[Filled]:
        """The columns that name the rows: one for each factor, and the name of any arm that has none."""
        factors = [factor for factor in self.labels.levels if any(factor in arm.factors for arm in arms)]
        filled = []
        named = [not arm.factors or (arm.method or arm.name) in self.style.labels for arm in arms]
        if any(named) or not arms:
            found = [self._name(arm) if shown else Cell() for arm, shown in zip(arms, named, strict=True)]
            filled.append((self.column("arm", "Arm", numeric=False), found))
        for factor in factors:
            column = Column(title=self.labels.factor(factor), numeric=False)
            filled.append((column, [Cell(text=self._level(arm, factor)) for arm in arms]))
        return filled

    def _name(self, arm: ArmInfo) -> Cell:
        note = arm.note.strip()
        if arm.members:
            best = "" if arm.versus else ", compared with the best of them on dev"
            members = cells.listing(self.method_of(member) for member in arm.members)
            note = f"{arm.combine.capitalize()} of {members}{best}. {note}".strip()
        return Cell(text=self.labels.method(arm), mark=self.footnotes.mark(note))

    def method_of(self, name: str) -> str:
        return self.labels.method(self.findings.reader.infos[name])

    def _level(self, arm: ArmInfo, factor: str) -> str:
        if factor not in arm.factors:
            return MISSING
        level, switch = level_text(arm.factors[factor]), self.labels.switch(factor)
        return (CHECK if level == switch[1] else "") if switch else self.labels.level(factor, level)

    def difference_column(self, data: pd.DataFrame) -> Filled:
        found = self.differences(data, "difference", self.headline)
        interval = "[interval]" if self.findings.judge.looks else "[95% interval]"
        unit = interval if any(cell.detail for cell in found) else ""
        return self.column("difference", "Δ", unit=unit, block="Δ"), found

    def with_verdicts(
        self, starred: Filled, data: pd.DataFrame, comparisons: Sequence[Comparison | None]
    ) -> list[Filled]:
        """A column followed by the verdicts in words, or else with them as stars."""
        if self.style.verdicts == "words":
            words = cells.verdict_column(data, comparisons)[1]
            return [
                starred,
                (self.column("verdict", "Verdict", numeric=False, verdicts=True, block="Δ"), words),
            ]
        marks = [
            STARS.get(verdict, "") if self.style.verdicts == "stars" else "" for verdict in data["verdict"]
        ]
        self.footnotes.by_mark |= {mark: STAR_NOTES[mark] for mark in marks if mark}
        found = zip(starred[1], marks, strict=True)
        return [(starred[0], [cell.model_copy(update={"mark": mark}) for cell, mark in found])]

    def chosen(self, filled: Sequence[Filled], split: str) -> list[Filled]:
        """The columns that `table.columns` names, in its order."""
        names = {
            key: _names(key, measure) for key, (_, measure) in table_measures(self.findings, split).items()
        }
        found = {
            column.key: (column, content)
            for name in self.style.columns
            for column, content in filled
            if name in names.get(column.key, {column.key})
        }
        return list(found.values() or filled)

    def table(
        self, data: pd.DataFrame, stub: Sequence[Filled], filled: Sequence[Filled], **fields: Any
    ) -> Table:
        return cells.table_of(
            data,
            [*stub, *filled],
            stub=len(stub),
            source=self.findings.source,
            footnotes=self.footnotes.by_mark,
            **fields,
        )


def _names(key: str, measure: Measure) -> set[str]:
    """All that a user may call a measure's column."""
    return {key, measure.metric, measure.task, f"{measure.task}/{measure.metric}"}


def mistakes(findings: Findings) -> Iterator[str]:
    """The names in the `table` key that stand for nothing. Only results show which metrics there are."""
    labels, style = findings.labels, findings.style
    columns = set(OTHER_COLUMNS).union(
        *(_names(key, m) for key, (_, m) in table_measures(findings, "dev").items()),
        *(_names(key, m) for key, (_, m) in table_measures(findings, "test").items()),
    )
    columns |= {*labels.short, *labels.short.values(), findings.manifest.across or "arm"}
    rows = {
        name for a in findings.arms for name in (a.name, a.info.method, a.info.dataset, labels.method(a.info))
    }
    levels = {
        name
        for factor, found in labels.levels.items()
        for level in found
        for name in (level, f"{factor}={level}", f"{labels.short[factor]}={level}")
    }
    for key, names, known in (
        ("columns", style.columns, columns),
        ("order", () if style.order == "score" else style.order, rows),
        ("labels", style.labels, columns | rows | levels),
    ):
        for name in names:
            if name not in known and any(arm.runs for arm in findings.arms):
                yield f"table.{key}: nothing is named '{name}'. {suggest(name, sorted(known - {''}))}".strip()


def finished(tables: Sequence[Table], findings: Findings) -> list[Table]:
    """With the user's caption, label and notes. The first is the main table."""
    style, manifest, (main, *others) = findings.style, findings.manifest, tables
    own = (
        ()
        if isinstance(style.notes, bool)
        else [style.notes]
        if isinstance(style.notes, str)
        else style.notes
    )
    told = list(manifest.notes)
    for name, label in findings.labels.arms.items():
        told = [note.replace(f"'{name}'", f"'{label}'") for note in told]
    # A caption of the user's own must still say that a table is scaled down, or unfinished.
    source = "" if not manifest.holds.setup or manifest.profile == "full" else main.source
    caption = " ".join(filter(None, (style.caption, source, "Incomplete." * main.incomplete)))
    main = main.model_copy(
        update={
            "notes": [*main.notes, *told, *own],
            "advice": [*main.advice, *((mistake, "") for mistake in mistakes(findings))],
            "own_caption": caption if style.caption else "",
        }
    )
    return [
        table.model_copy(
            update={
                "label": style.label and style.label + table.name.removeprefix("table"),
                "paper_notes": style.notes is not False,
            }
        )
        for table in (main, *others)
    ]
