"""The table of published beside measured results."""

from collections.abc import Iterator

from analysis.arms import ArmResults
from analysis.findings import Findings
from analysis.frames import Row, records
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.published import MEASURES, published_frame, rebuilt_rows
from analysis.tables import cells
from analysis.tables.cells import Footnotes
from analysis.tables.table import MISSING, Cell, Column, Table
from harness.data.catalog.datasets import CATALOG

PAPERS = {"unbertlievable": "Andrews and Boneh", "mastering-minbert": "Escandon, Rivas and Uribe"}


def published_table(findings: Findings) -> Table | None:
    """The table of the papers' rows beside the arms that rebuild them. None if no arm rebuilds a row."""
    data = published_frame(findings)
    if data.empty:
        return None
    # The paper's own text is shown, since the text keeps the trailing zeros.
    printed = [(arm, row) for arm in findings.arms for row in rebuilt_rows(arm)]
    pairs = [(arm, text | row) for (arm, text), row in zip(printed, records(data), strict=True)]
    shown = [
        (prefix, measure)
        for prefix in ("", "train_")
        for measure in (*MEASURES, TOTAL)
        if f"published_{prefix}{measure.column}" in data
    ]
    footnotes = Footnotes()
    filled = [cells.text_column(data, key) for key in ("arm", "split") if key in data]
    for group, make_cell in (("Published", _published_cell), ("Measured", _measured_cell)):
        for prefix, measure in shown:
            column = Column(title=measure.title, unit=prefix.removesuffix("_"), group=group, block=group)
            filled.append((column, [make_cell(arm, row, prefix, measure, footnotes) for arm, row in pairs]))
        time_key = f"{group.lower()}_minutes_per_epoch"
        if time_key in data:
            column = Column(title="Epoch", unit="minutes", group=group, block=group)
            filled.append((column, [Cell(text=row[time_key] or MISSING) for _, row in pairs]))
    tables = dict.fromkeys(
        f"{PAPERS.get(row['paper'], row['paper'])}, Table {row['table']}" for _, row in pairs
    )
    return cells.table_of(
        data,
        filled,
        name="table-published",
        title="Published beside measured",
        caption=f"Published: one seed, as printed in {'; '.join(tables)}. "
        f"Measured: the {findings.estimator.name} over seeds.",
        source=findings.source,
        incomplete=any(arm.lacks_runs for arm, _ in pairs),
        footnotes=footnotes.by_mark,
        notes=list(_differences_in_scale(findings.manifest.profile, pairs)),
    )


def _published_cell(arm: ArmResults, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    text = row[prefix + measure.column] or MISSING
    if measure != TOTAL or not row["misprint"]:
        return Cell(text=text)
    total = row["published_score_recomputed"]
    note = f"A misprint: the paper prints {text}, but its own columns give {total:.4f}."
    return Cell(text=text, mark=footnotes.mark(note))


def _measured_cell(arm: ArmResults, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    split = "train" if prefix else row["measured_split"]
    missing = "undefined" if arm.values(measure, split) else MISSING
    text = cells.number_text(row[f"measured_{prefix}{measure.column}"], "z.3f", missing)
    if measure != TOTAL:
        return Cell(text=text)
    note = ""
    if split != row["split"]:
        note = "Measured on dev, because test labels are hidden; the paper's row is on test."
    if arm.runs and scored_weights(arm.tasks).keys() != set(MEASURES):
        note += " This total is not made of the paper's three metrics."
    return Cell(text=text, mark=footnotes.mark(note.strip()))


def _differences_in_scale(profile: str, pairs: list[tuple[ArmResults, Row]]) -> Iterator[str]:
    """Notes on how the model and the sizes of the data differ from the paper's."""
    if profile != "full":
        yield f"Not the paper's scale: the {profile} profile does not train BERT-base on all the data."
    differing = []
    for task in (measure.task for measure in MEASURES):
        for split, size in CATALOG[task].papers_rows.items():
            arms = [arm for arm, row in pairs if task in arm.tasks and split in ("train", row["split"])]
            # An arm may add data on purpose, as the paper's row did, so one match is enough.
            found = {arm.tasks[task].rows.get(split, 0) for arm in arms} - {0}
            if found and size not in found:
                differing.append(f"{task_label(task)} {split} {min(found):,} (paper: {size:,})")
    if differing:
        yield f"The data differs from the paper's in size: {cells.listing(differing)}."
