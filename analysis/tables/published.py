"""The papers' numbers beside the measured ones, with each printed total checked against its own columns."""

import csv
from collections.abc import Iterator
from functools import cache
from statistics import fmean

from analysis.arms import Arm
from analysis.findings import Findings
from analysis.measures import TOTAL, Measure, scored_weights, task_label
from analysis.tables import cells
from analysis.tables.arms import stage_minutes
from analysis.tables.cells import Filled, Footnotes
from analysis.tables.table import MISSING, Cell, Column, Table
from harness.data.catalog import CATALOG
from harness.files import PACKAGED
from harness.metrics import score_scale, total_score

Row = dict[str, str]
MEASURES = (Measure("sst", "accuracy"), Measure("qqp", "accuracy"), Measure("sts", "pearson"))
PAPERS = {"unbertlievable": "Andrews and Boneh", "mastering-minbert": "Escandon, Rivas and Uribe"}
# Three columns and a total, each rounded to three decimals, cannot disagree by this much.
ROUNDING = 0.001


@cache
def published_rows() -> list[Row]:
    text = (PACKAGED / "published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def recomputed_total(row: Row) -> float:
    return total_score((1.0, score_scale(m.metric), float(row[m.column])) for m in MEASURES)


def is_misprint(row: Row) -> bool:
    return abs(recomputed_total(row) - float(row["score"])) > ROUNDING


def _rows_of(arm: Arm) -> list[Row]:
    if (named := arm.info.published) is None:
        return []
    wanted = (named.paper, str(named.table), named.row)
    return [row for row in published_rows() if (row["paper"], row["table"], row["row"]) == wanted]


def published_table(findings: Findings) -> Table | None:
    pairs = [(arm, row) for arm in findings.arms for row in _rows_of(arm)]
    if not pairs:
        return None
    footnotes = Footnotes()
    names = [
        Cell(text=a.name, data={"arm": a.name} | {k: row[k] for k in ("paper", "table", "row")})
        for a, row in pairs
    ]
    filled: list[Filled] = [(Column(title="Arm", numeric=False), names)]
    splits = [Cell(text=row["split"], data={"split": row["split"]}) for _, row in pairs]
    if any(cell.text != "dev" for cell in splits):
        filled.append((Column(title="Split", numeric=False), splits))
    shown = [("", m) for m in (*MEASURES, TOTAL)]
    shown += [("train_", m) for m in MEASURES if any(row[f"train_{m.column}"] for _, row in pairs)]
    timed = any(row["minutes_per_epoch"] for _, row in pairs)
    for group, cell, minutes in (
        ("Published", _printed, _printed_time),
        ("Measured", _measured, _measured_time),
    ):
        for prefix, m in shown:
            column = Column(title=m.title, unit="train" if prefix else "", group=group, block=group)
            filled.append((column, [cell(arm, row, prefix, m, footnotes) for arm, row in pairs]))
        if timed:
            column = Column(title="Epoch", unit="minutes", group=group, block=group)
            filled.append((column, [minutes(arm, row) for arm, row in pairs]))
    tables = dict.fromkeys(
        f"{PAPERS.get(row['paper'], row['paper'])}, Table {row['table']}" for _, row in pairs
    )
    columns, rows = cells.transpose(filled)
    return Table(
        name="table-published",
        title="Published beside measured",
        caption=f"Published: one seed, as printed in {'; '.join(tables)}. Measured: the mean over seeds.",
        source=findings.source,
        columns=columns,
        rows=rows,
        incomplete=any(len(arm.runs) < arm.planned for arm, _ in pairs),
        footnotes=footnotes.by_mark,
        notes=list(_differences_in_scale(findings.manifest.profile, pairs)),
    )


def _printed(arm: Arm, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    text = row[prefix + measure.column]
    cell = Cell(
        text=text or MISSING, data={f"published_{prefix}{measure.column}": float(text) if text else None}
    )
    if measure != TOTAL:
        return cell
    total = recomputed_total(row)
    note = f"A misprint: the paper prints {text}, but its own columns give {total:.4f}."
    data = cell.data | {"published_score_recomputed": total, "misprint": is_misprint(row)}
    return Cell(text=text, mark=footnotes.mark(note if is_misprint(row) else ""), data=data)


def _measured(arm: Arm, row: Row, prefix: str, measure: Measure, footnotes: Footnotes) -> Cell:
    key, split, note = f"measured_{prefix}{measure.column}", "train" if prefix else row["split"], ""
    if split == "test" and arm.runs and not arm.values(TOTAL, split):
        split, note = "dev", "Measured on dev, because test labels are hidden; the paper's row is on test."
    if measure == TOTAL and arm.runs and scored_weights(arm.tasks).keys() != set(MEASURES):
        note += " This total is not made of the paper's three metrics."
    values = list(arm.values(measure, split).values())
    mean = fmean(values) if values and len(arm.undefined(measure, split)) < len(values) else None
    text = f"{mean:z.3f}" if mean is not None else "undefined" if values else MISSING
    if measure != TOTAL:
        return Cell(text=text, data={key: mean})
    return Cell(text=text, mark=footnotes.mark(note.strip()), data={key: mean, "measured_split": split})


def _printed_time(arm: Arm, row: Row) -> Cell:
    text = row["minutes_per_epoch"]
    return Cell(text=text or MISSING, data={"published_minutes_per_epoch": text or None})


def _measured_time(arm: Arm, row: Row) -> Cell:
    text = "+".join(f"{minutes:.{1 if minutes >= 1 else 2}f}" for minutes in stage_minutes(arm))
    return Cell(text=text or MISSING, data={"measured_minutes_per_epoch": text or None})


def _differences_in_scale(profile: str, pairs: list[tuple[Arm, Row]]) -> Iterator[str]:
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
