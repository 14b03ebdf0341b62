"""The tables of named arms: results on dev and test, and differences task by task."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from analysis.arms import Arm
from analysis.findings import Findings
from analysis.measures import TOTAL, Measure
from analysis.tables import cells, notes
from analysis.tables.cells import Filled, Footnotes
from analysis.tables.table import MISSING, Cell, Column, Table


def results_table(findings: Findings, split: str) -> Table:
    arms, footnotes = findings.arms, Footnotes()
    measures = findings.measures(arms, split)
    comparisons = list(findings.comparisons[split].values()) if findings.headline in measures else []
    extras = findings.manifest.columns if split == "dev" else ()
    filled = [
        (Column(title="Arm", numeric=False), [_name_cell(arm, footnotes) for arm in arms]),
        (Column(title="n"), [cells.count_cell(len(arm.runs), arm.planned) for arm in arms]),
    ]
    train = [m for m in findings.measures(arms, "train") if m != TOTAL] if "train" in extras else []
    filled += [_measure_column(arms, m, "train", "Train", footnotes) for m in train]
    filled += [_measure_column(arms, m, split, "Dev" if train else "", footnotes) for m in measures]
    if "minutes_per_epoch" in extras:
        filled.append(_time_column(arms, footnotes))
    if comparisons:
        filled += _comparison_columns(findings, split)
    trials = [trial for arm in arms for trial in findings.reader.trials[arm.name]]
    remarks = [
        *(notes.unfinished(trials) if split == "dev" else ()),
        *notes.verdicts(comparisons, split),
        *notes.collapsed(arms, split),
        *(notes.picks(comparisons) if split == "dev" else ()),
        *notes.scoring(arms, measures),
    ]
    if train:
        remarks.append("Train metrics are measured on a fixed sample, at the reported epoch.")
    if split == "test" and findings.headline not in measures:
        remarks.append("There is no total and no verdict, because some scored task has no test labels.")
    columns, rows = cells.transpose(filled)
    return Table(
        name="table" if split == "dev" else "table-test",
        title=findings.manifest.title if split == "dev" else "On the test split",
        caption=_caption(findings, split, bool(comparisons)),
        source=findings.source,
        columns=columns,
        rows=rows,
        incomplete=any(trial.state != "complete" for trial in trials),
        footnotes=footnotes.by_mark,
        notes=remarks,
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
        caption += f" Its 95% interval counts {noise} noise; verdicts are Holm-corrected."
    return caption


def _name_cell(arm: Arm, footnotes: Footnotes) -> Cell:
    info, note = arm.info, arm.info.note.strip()
    if info.members:
        best = "" if info.versus else ", compared with the best of them on dev"
        note = f"{info.combine.capitalize()} of {cells.listing(info.members)}{best}. {note}".strip()
    return Cell(text=arm.name, mark=footnotes.mark(note), data={"arm": arm.name})


def _measure_column(
    arms: Sequence[Arm], measure: Measure, split: str, group: str, marks: Footnotes
) -> Filled:
    key = f"train_{measure.column}" if split == "train" else measure.column
    found = cells.measure_cells(arms, measure, split, key, marks)
    # Whether more is better is unknown for the extra metrics that a user's trainer reports.
    own = [
        arm for arm in arms if measure.task in arm.tasks and arm.tasks[measure.task].metric == measure.metric
    ]
    if split != "train" and (own or measure == TOTAL):
        found = cells.with_best(found, key, measure.sign(own[0].tasks) if own else 1)
    block = "total" if measure == TOTAL else split
    return Column(title=measure.title, unit=measure.unit, group=group, block=block), found


def stage_minutes(arm: Arm) -> list[float]:
    """The mean length of an epoch in each stage."""
    seconds = defaultdict(list)
    for result in arm.results:
        for epoch in result.epochs:
            seconds[epoch.stage].append(epoch.seconds)
    return [fmean(found) / 60 for found in seconds.values()]


def _time_column(arms: Sequence[Arm], footnotes: Footnotes) -> Filled:
    stages = [stage_minutes(arm) for arm in arms]
    longest = max((minutes for row in stages for minutes in row), default=0)
    unit, factor = ("minutes", 1) if longest >= 1 else ("seconds", 60)
    digits = 1 if longest * factor >= 1 else 2
    found = []
    for arm, row in zip(arms, stages, strict=True):
        epochs = [epoch.seconds / 60 for result in arm.results for epoch in result.epochs]
        found.append(
            Cell(
                text=" + ".join(f"{minutes * factor:.{digits}f}" for minutes in row) or MISSING,
                mark=footnotes.mark("One figure for each stage." if len(row) > 1 else ""),
                data={"minutes_per_epoch": fmean(epochs) if epochs else None},
            )
        )
    return Column(title="Epoch", unit=unit, block="time"), found


def _digits(arms: Sequence[Arm], measure: Measure, split: str) -> int:
    values = [arm.values(measure, split) for arm in arms]
    return cells.decimals(measure, (fmean(row.values()) for row in values if row))


def _comparison_columns(findings: Findings, split: str) -> list[Filled]:
    found = [findings.comparisons[split].get(arm.name) for arm in findings.arms]
    references = {c.reference.name for c in found if c}
    digits = _digits(findings.arms, findings.headline, split)
    differences = cells.difference_cells([c.main if c else None for c in found], digits, "difference")
    verdicts = [
        cells.verdict_cell(c, "baseline" if arm.name in {*references, findings.manifest.baseline} else "")
        for arm, c in zip(findings.arms, found, strict=True)
    ]
    versus = [Cell(text=c.reference.name if c else "") for c in found]
    unit = "[95% interval]" if any(cell.detail for cell in differences) else ""
    return [
        *([(Column(title="Versus", numeric=False, block="Δ"), versus)] if len(references) > 1 else []),
        (Column(title="Δ", unit=unit, block="Δ"), differences),
        (Column(title="Verdict", numeric=False, block="Δ"), verdicts),
    ]


def task_differences_table(findings: Findings) -> Table | None:
    comparisons = [c for c in findings.comparisons["dev"].values() if c.differences]
    measures = [m for m in findings.measures(findings.arms, "dev") if m != TOTAL]
    measures = [m for m in measures if any(m in c.differences for c in comparisons)]
    if measures in ([], [findings.headline]):
        return None
    names = {"Arm": [c.arm.name for c in comparisons], "Versus": [c.reference.name for c in comparisons]}
    filled: list[Filled] = [
        (Column(title=title, numeric=False), [Cell(text=name, data={title.lower(): name}) for name in found])
        for title, found in names.items()
    ]
    for m in measures:
        differences = [c.differences.get(m) for c in comparisons]
        found = cells.difference_cells(differences, _digits(findings.arms, m, "dev"), m.column)
        filled.append((Column(title=m.title, unit=m.unit), found))
    columns, rows = cells.transpose(filled)
    return Table(
        name="table-tasks",
        title="Differences by task",
        caption="Paired differences on dev, with 95% intervals that are not corrected for their number.",
        source=findings.source,
        columns=columns,
        rows=rows,
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.arms),
        printed=False,
    )
