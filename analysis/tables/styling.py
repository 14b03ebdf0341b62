"""Apply a study's `table` key to columns: names, digits, percentages and verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from analysis.comparisons import BETTER, EQUIVALENT, WORSE, Comparison
from analysis.findings import Findings
from analysis.frames import table_measures, tuning_columns
from analysis.measures import Measure
from analysis.tables import cells
from analysis.tables.cells import Filled, Footnotes
from analysis.tables.table import CHECK, MISSING, Cell, Column, Table
from harness.errors import suggest
from harness.records import ArmInfo
from harness.spec.arms import level_text, short_names

STARS = {BETTER: "*", WORSE: "*", EQUIVALENT: "≈"}
STAR_NOTES = {
    "*": "Significant at 5%, corrected for the number of tests.",
    "≈": "Equivalent: within the margin.",
}
OTHER_COLUMNS = (
    *("arm", "n", "failed", "reached", "minutes_per_epoch", "versus", "difference", "verdict"),
    *("factor", "level", "mean", "mean_rank", "wins", "ties", "losses"),
)
"""The keys of the columns that hold no measure."""
NEVER_PERCENT = ("loss", "mse", "mae", "nll", "time", "seconds")
"""A metric with one of these in its name is never shown as a percentage."""


class Styler:
    """Builds the columns of one table in the study's style, and collects the table's footnotes.

    Args:
        findings: The study's findings.
        split: The table's split, by default the split of the main table.
    """

    def __init__(self, findings: Findings, split: str | None = None) -> None:
        self.split = split or findings.split
        self.headline = findings.headlines[self.split]
        self.findings, self.labels, self.style = findings, findings.labels, findings.style
        self.footnotes = Footnotes()

    def column(self, key: str, title: str, **fields: Any) -> Column:
        """A column under the user's label for `key`, or else under `title`."""
        return Column(title=self.labels.lookup(key, default=title), key=key, **fields)

    def text_column(self, key: str, title: str, texts: Iterable[str], **fields: Any) -> Filled:
        return self.column(key, title, numeric=False, **fields), [Cell(text=text) for text in texts]

    def is_percent(self, measure: Measure) -> bool:
        """Whether a measure is shown in percent: the study must ask for that, and no value may exceed 1 in size."""
        if not self.style.percent or any(word in measure.metric.lower() for word in NEVER_PERCENT):
            return False
        return all(
            abs(value) <= 1
            for arm in self.findings.arms
            for value in arm.values(measure, self.split).values()
        )

    def measure_column(self, key: str, measure: Measure, **fields: Any) -> Column:
        title, unit = self.labels.heading(measure)
        if self.is_percent(measure):
            unit = f"{unit} (%)".strip()
        return Column(title=title, unit=unit, key=key, **fields)

    def digits(self, values: Sequence[float | None], measure: Measure) -> int:
        """How many decimals to show for these values of a measure."""
        if self.style.digits is not None:
            return self.style.digits
        decimals = cells.decimals(measure, values)
        if self.is_percent(measure):
            return max(decimals - 2, 0)
        return decimals

    def scaled(self, data: pd.DataFrame, key: str, measure: Measure) -> pd.DataFrame:
        """The column `key`, and any columns of its spread or interval, in the units that are shown."""
        names = [key + end for end in ("", "_sd", "_low", "_high") if key + end in data]
        factor = 100 if self.is_percent(measure) else 1
        return data[names].astype(float) * factor

    def difference_cells(self, data: pd.DataFrame, key: str, measure: Measure) -> list[Cell]:
        """Cells for the differences in the column `key`, with as many decimals as the arms' own values need."""
        by_arm = [arm.values(measure, self.split).values() for arm in self.findings.arms]
        digits = self.digits([sum(values) / len(values) for values in by_arm if values], measure)
        is_fixed = self.style.digits is not None
        return cells.difference_cells(self.scaled(data, key, measure), key, digits, is_fixed)

    def name_columns(self, arms: Sequence[ArmInfo]) -> list[Filled]:
        """The columns that name the rows: one for each factor, and one for the arms that have a name of their own."""
        filled = []
        if not arms or any(map(self._has_own_name, arms)):
            filled.append((self.column("arm", "Arm", numeric=False), [self._name_cell(arm) for arm in arms]))
        for factor in self.labels.levels:
            if any(factor in arm.factors for arm in arms):
                column = Column(title=self.labels.factor(factor), numeric=False)
                filled.append((column, [Cell(text=self._level(arm, factor)) for arm in arms]))
        return filled

    def _has_own_name(self, arm: ArmInfo) -> bool:
        return not arm.factors or (arm.method or arm.name) in self.style.labels

    def _name_cell(self, arm: ArmInfo) -> Cell:
        if not self._has_own_name(arm):
            return Cell()
        note = arm.note.strip()
        if arm.members:
            members = cells.listing(self.method_of(member) for member in arm.members)
            ensemble = f"{arm.combine.capitalize()} of {members}"
            if not arm.versus:
                ensemble += ", compared with the best of them on dev"
            note = f"{ensemble}. {note}".strip()
        return Cell(text=self.labels.method(arm), mark=self.footnotes.mark(note))

    def method_of(self, name: str) -> str:
        """The label, without the data set, of the arm with this name."""
        return self.labels.method(self.findings.reader.infos[name])

    def _level(self, arm: ArmInfo, factor: str) -> str:
        if factor not in arm.factors:
            return MISSING
        level = level_text(arm.factors[factor])
        if not self.labels.switch(factor):
            return self.labels.level(factor, level)
        return CHECK if self.labels.is_on(factor, level) else ""

    def difference_column(self, data: pd.DataFrame) -> Filled:
        """The column Δ, of differences in the headline measure."""
        differences = self.difference_cells(data, "difference", self.headline)
        unit = ""
        if any(cell.detail for cell in differences):
            unit = "[interval]" if self.findings.has_looks else "[95% interval]"
        return self.column("difference", "Δ", unit=unit, block="Δ"), differences

    def with_verdicts(
        self, filled: Filled, data: pd.DataFrame, comparisons: Sequence[Comparison | None]
    ) -> list[Filled]:
        """Add verdicts to a column as `table.verdicts` asks: in words in a second column, as stars, or not at all."""
        if self.style.verdicts == "words":
            _, words = cells.verdict_column(data, comparisons)
            return [
                filled,
                (self.column("verdict", "Verdict", numeric=False, verdicts=True, block="Δ"), words),
            ]
        stars = STARS if self.style.verdicts == "stars" else {}
        marks = [stars.get(verdict, "") for verdict in data["verdict"]]
        self.footnotes.by_mark |= {mark: STAR_NOTES[mark] for mark in marks if mark}
        column, unmarked = filled
        marked = [cell.model_copy(update={"mark": mark}) for cell, mark in zip(unmarked, marks, strict=True)]
        return [(column, marked)]

    def chosen_columns(self, filled: Sequence[Filled], split: str) -> list[Filled]:
        """The columns of `filled` that `table.columns` names, in that order. All of `filled` if none is named."""
        aliases = _column_aliases(self.findings, split)
        chosen = {
            column.key: (column, content)
            for name in self.style.columns
            for column, content in filled
            if name in aliases.get(column.key, {column.key})
        }
        return list(chosen.values() or filled)

    def table(
        self, data: pd.DataFrame, stub: Sequence[Filled], filled: Sequence[Filled], **fields: Any
    ) -> Table:
        """The finished table. The `stub` columns name the rows, and `fields` are further fields of `Table`."""
        return cells.table_of(
            data,
            [*stub, *filled],
            stub=len(stub),
            source=self.findings.source,
            footnotes=self.footnotes.by_mark,
            **fields,
        )


def _column_aliases(findings: Findings, split: str) -> dict[str, set[str]]:
    """The names by which the `table` key may refer to each measure's column, by the column's key."""
    return {
        key: {key, measure.metric, measure.task, f"{measure.task}/{measure.metric}"}
        for key, (_, measure) in table_measures(findings, split).items()
    }


def mistakes(findings: Findings) -> Iterator[str]:
    """Yield a message for each name in the `table` key that matches no column, row or level.

    Only results show which metrics there are, so a study with no result yet has no mistakes.
    """
    if not any(arm.runs for arm in findings.arms):
        return
    labels, style = findings.labels, findings.style
    columns = {*OTHER_COLUMNS, *labels.short, *labels.short.values(), findings.manifest.across or "arm"}
    if findings.tuned:
        settings = short_names(list(tuning_columns(findings)))
        columns.update(("trials", "failed", "at_edge"), settings, settings.values())
    for split in ("dev", "test"):
        columns.update(*_column_aliases(findings, split).values())
    rows = {
        name
        for arm in findings.arms
        for name in (arm.name, arm.info.method, arm.info.dataset, labels.method(arm.info))
    }
    levels = {
        name
        for factor, factor_levels in labels.levels.items()
        for level in factor_levels
        for name in (level, f"{factor}={level}", f"{labels.short[factor]}={level}")
    }
    for key, names, known in (
        ("columns", style.columns, columns),
        ("order", () if style.order == "score" else style.order, rows),
        ("labels", style.labels, columns | rows | levels),
    ):
        for name in names:
            if name not in known:
                yield f"table.{key}: nothing is named '{name}'. {suggest(name, sorted(known - {''}))}".strip()


def _study_notes(findings: Findings) -> list[str]:
    """The manifest's notes, with arms under their labels."""
    notes = list(findings.manifest.notes)
    for name, label in findings.labels.arms.items():
        notes = [note.replace(f"'{name}'", f"'{label}'") for note in notes]
    return notes


def _own_notes(findings: Findings) -> list[str]:
    """The notes that the user wrote under `table.notes`."""
    own = findings.style.notes
    if isinstance(own, bool):
        return []
    if isinstance(own, str):
        return [own]
    return list(own)


def _own_caption(main: Table, findings: Findings) -> str:
    """The user's caption, or "" without one. A table that is scaled down or unfinished still says so."""
    if not findings.style.caption:
        return ""
    sentences = [findings.style.caption, findings.scale_warning]
    if main.incomplete:
        sentences.append("Incomplete.")
    return " ".join(filter(None, sentences))


def _paper_caption(table: Table, findings: Findings) -> str:
    """A table's caption in LaTeX: the user's own, or else the heading, the caption and any `scale_warning`.

    A title that is only the study's name is left out.
    """
    if table.own_caption:
        return table.own_caption
    heading = table.heading_sentence
    if table.title == findings.manifest.name:
        heading = "Incomplete." if table.incomplete else ""
    return " ".join(filter(None, [heading, table.caption, findings.scale_warning]))


def with_user_texts(tables: Sequence[Table], findings: Findings) -> list[Table]:
    """The tables with the user's caption, LaTeX label and notes. The first table is the main one."""
    style = findings.style
    main, *others = tables
    main = main.model_copy(
        update={
            "notes": [*main.notes, *_study_notes(findings), *_own_notes(findings)],
            "own_notes": _own_notes(findings),
            "advice": [*main.advice, *((mistake, "") for mistake in mistakes(findings))],
            "own_caption": _own_caption(main, findings),
        }
    )
    return [
        table.model_copy(
            update={
                "label": style.label and style.label + table.name.removeprefix("table"),
                "paper_caption": _paper_caption(table, findings),
                "paper_notes": style.notes is not False,
            }
        )
        for table in (main, *others)
    ]
