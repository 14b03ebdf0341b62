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
    data = published_frame(findings)
    if data.empty:
        return None
    # The paper's own text is shown, since it keeps the trailing zeros.
    printed = [(arm, row) for arm in findings.arms for row in rebuilt_rows(arm)]
    pairs = [(arm, text | row) for (arm, text), row in zip(printed, records(data), strict=True)]
    footnotes = Footnotes()
    filled = [cells.text_column(data, key) for key in ("arm", "split") if key in data]
    shown = [(prefix, m) for prefix in ("", "train_") for m in (*MEASURES, TOTAL)]
    for group, cell in (("Published", _printed), ("Measured", _measured)):
        for prefix, measure in shown:
            if f"published_{prefix}{measure.column}" in data:
                column = Column(title=measure.title, unit="train" if prefix else "", group=group, block=group)
                filled.append((column, [cell(arm, row, prefix, measure, footnotes) for arm, row in pairs]))
        if (key := f"{group.lower()}_minutes_per_epoch") in data:
            column = Column(title="Epoch", unit="minutes", group=group, block=group)
            filled.append((column, [Cell(text=row[key] or MISSING) for _, row in pairs]))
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
        incomplete=any(len(arm.runs) < arm.planned for arm, _ in pairs),
        footnotes=footnotes.by_mark,
        notes=list(_differences_in_scale(findings.manifest.profile, pairs)),
    )


def _printed(arm: ArmResults, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    text = row[prefix + measure.column] or MISSING
    if measure != TOTAL or not row["misprint"]:
        return Cell(text=text)
    total = row["published_score_recomputed"]
    note = f"A misprint: the paper prints {text}, but its own columns give {total:.4f}."
    return Cell(text=text, mark=footnotes.mark(note))


def _measured(arm: ArmResults, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    mean, split = row[f"measured_{prefix}{measure.column}"], "train" if prefix else row["measured_split"]
    text = f"{mean:z.3f}" if mean is not None else "undefined" if arm.values(measure, split) else MISSING
    if measure != TOTAL:
        return Cell(text=text)
    note = ""
    if split != row["split"]:
        note = "Measured on dev, because test labels are hidden; the paper's row is on test."
    if arm.runs and scored_weights(arm.tasks).keys() != set(MEASURES):
        note += " This total is not made of the paper's three metrics."
    return Cell(text=text, mark=footnotes.mark(note.strip()))


def _differences_in_scale(profile: str, pairs: list[tuple[ArmResults, Row]]) -> Iterator[str]:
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
