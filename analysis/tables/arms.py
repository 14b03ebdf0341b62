"""The tables of named arms: results on dev and test, and differences task by task."""

from collections.abc import Sequence

import pandas as pd

from analysis.arms import ArmResults
from analysis.findings import Findings
from analysis.frames import arms_frame, stage_minutes, table_measures, task_differences_frame
from analysis.measures import TOTAL, Measure
from analysis.tables import cells, notes
from analysis.tables.cells import Filled, Footnotes
from analysis.tables.table import MISSING, Cell, Column, Table


def arms_table(findings: Findings, split: str) -> Table:
    data, arms, footnotes = arms_frame(findings, split), findings.arms, Footnotes()
    measures = table_measures(findings, split)
    with_train = any(where == "train" for where, _ in measures.values())
    filled: list[Filled] = [
        (Column(title="Arm", numeric=False), [_name_cell(arm, footnotes) for arm in arms]),
        (Column(title="n"), [cells.count_cell(len(arm.runs), arm.planned) for arm in arms]),
    ]
    for key, (where, measure) in measures.items():
        group, block = where.capitalize() if with_train else "", "total" if measure == TOTAL else where
        column = Column(title=measure.title, unit=measure.unit, group=group, block=block)
        filled.append((column, _measure_cells(data, key, arms, measure, where, footnotes)))
    if "minutes_per_epoch" in data:
        filled.append(_time_column(arms, footnotes))
    comparisons = list(findings.comparisons[split].values()) if "verdict" in data else []
    if comparisons:
        filled += _comparison_columns(data, findings, split)
    trials = [trial for arm in arms for trial in findings.reader.trials[arm.name]]
    remarks = [
        *(notes.unfinished(trials) if split == "dev" else ()),
        *notes.verdicts(comparisons, split),
        *notes.collapsed(arms, split),
        *notes.outliers(arms, findings.headline, split, findings.manifest.margin),
        *notes.margin_units(findings, split),
        *(notes.picks(comparisons) if split == "dev" else ()),
        *notes.scoring(arms, findings.measures(arms, split)),
    ]
    if with_train:
        remarks.append("Train metrics are measured on a fixed sample, at the reported epoch.")
    if split == "test" and findings.headline.column not in data:
        remarks.append("There is no total and no verdict, because some scored task has no test labels.")
    return cells.table_of(
        data,
        filled,
        name="table" if split == "dev" else "table-test",
        title=findings.manifest.title if split == "dev" else "On the test split",
        caption=_caption(findings, split, bool(comparisons)),
        source=findings.source,
        incomplete=any(trial.state != "complete" for trial in trials),
        footnotes=footnotes.by_mark,
        notes=remarks,
        advice=list(notes.advice(comparisons, findings.manifest)) if split == "dev" else [],
    )


def _caption(findings: Findings, split: str, compared: bool) -> str:
    several = any(len(arm.runs) > 1 for arm in findings.arms)
    caption = f"{split.capitalize()} results{', as mean ± sd over n seeds' if several else ''}."
    if not compared:
        return caption
    references = {c.reference.name for c in findings.comparisons[split].values()}
    what = "score" if findings.headline == TOTAL else findings.headline.label
    versus = references.pop() if len(references) == 1 else "the arm under Versus"
    caption += f" Δ is the paired difference in {what} from {versus}."
    tested = [c.main for c in findings.comparisons[split].values() if c.main and c.main.test]
    if tested:
        noise = "seed" if all(main.seeds_only for main in tested) else f"seed and {split}-set"
        if findings.judge.looks:
            caption += (
                f" Seeds were added while they could decide it. Its interval counts {noise} noise and, like the verdict, "
                "is corrected at 5% over all arms and all looks."
            )
        else:
            caption += f" Its 95% interval counts {noise} noise; verdicts are Holm-corrected."
        if margin := findings.manifest.margin:
            caption += f" Equivalent means a difference under {margin:g}."
    return caption


def _name_cell(arm: ArmResults, footnotes: Footnotes) -> Cell:
    info, note = arm.info, arm.info.note.strip()
    if info.members:
        best = "" if info.versus else ", compared with the best of them on dev"
        note = f"{info.combine.capitalize()} of {cells.listing(info.members)}{best}. {note}".strip()
    return Cell(text=arm.name, mark=footnotes.mark(note))


def _measure_cells(
    data: pd.DataFrame,
    key: str,
    arms: Sequence[ArmResults],
    measure: Measure,
    split: str,
    footnotes: Footnotes,
) -> list[Cell]:
    # Whether more is better is unknown for the extra metrics that a user's trainer reports.
    scored = [
        arm.tasks
        for arm in arms
        if measure.task in arm.tasks and arm.tasks[measure.task].metric == measure.metric
    ]
    sign = 0 if split == "train" else measure.sign(scored[0]) if scored else int(measure == TOTAL)
    found = cells.mean_cells(data, key, cells.digits_for(data, key, measure), sign)
    for row, arm in enumerate(arms):
        if undefined := arm.undefined(measure, split):
            counted = len(arm.values(measure, split)) == len(arm.runs)
            where = "" if len(undefined) == len(arm.runs) else f" on {cells.seed_list(undefined)}"
            why = ": the predictions or the labels are constant. It counts as 0." if counted else "."
            cell = found[row] if where else Cell(text="undefined")
            found[row] = cell.model_copy(update={"mark": footnotes.mark(f"Undefined{where}{why}")})
    return found


def _time_column(arms: Sequence[ArmResults], footnotes: Footnotes) -> Filled:
    stages = [stage_minutes(arm) for arm in arms]
    longest = max((minutes for row in stages for minutes in row), default=0)
    unit, factor = ("minutes", 1) if longest >= 1 else ("seconds", 60)
    digits = 1 if longest * factor >= 1 else 2
    found = [
        Cell(
            text=" + ".join(f"{minutes * factor:.{digits}f}" for minutes in row) or MISSING,
            mark=footnotes.mark("One figure for each stage." if len(row) > 1 else ""),
        )
        for row in stages
    ]
    return Column(title="Epoch", unit=unit, block="time"), found


def _comparison_columns(data: pd.DataFrame, findings: Findings, split: str) -> list[Filled]:
    headline, comparisons = findings.headline, findings.comparisons[split]
    differences = cells.difference_cells(
        data, "difference", cells.digits_for(data, headline.column, headline)
    )
    interval = "[interval]" if findings.judge.looks else "[95% interval]"
    unit = interval if any(cell.detail for cell in differences) else ""
    return [
        *([cells.text_column(data, "versus", block="Δ")] if data["versus"].nunique() > 1 else []),
        (Column(title="Δ", unit=unit, block="Δ"), differences),
        cells.verdict_column(data, [comparisons.get(arm.name) for arm in findings.arms]),
    ]


def task_differences_table(findings: Findings) -> Table | None:
    data, means = task_differences_frame(findings), arms_frame(findings, "dev")
    measures = [m for m in findings.measures(findings.arms, "dev") if m != TOTAL and m.column in data]
    if measures in ([], [findings.headline]):
        return None
    filled = [cells.text_column(data, key) for key in ("arm", "versus")]
    for m in measures:
        found = cells.difference_cells(data, m.column, cells.digits_for(means, m.column, m))
        filled.append((Column(title=m.title, unit=m.unit), found))
    return cells.table_of(
        data,
        filled,
        name="table-tasks",
        title="Differences by task",
        caption="Paired differences on dev, with 95% intervals that are not corrected for their number.",
        source=findings.source,
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.arms),
        printed=False,
    )
