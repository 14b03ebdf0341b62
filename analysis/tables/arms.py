"""The tables of named arms: results on dev and test, and differences task by task."""

import itertools
from collections.abc import Sequence

import pandas as pd

from analysis.arms import ArmResults
from analysis.comparisons import Comparison
from analysis.findings import Findings
from analysis.frames import arms_frame, stage_minutes, table_measures, task_differences_frame
from analysis.measures import TOTAL, Measure
from analysis.tables import cells, notes
from analysis.tables.cells import Filled
from analysis.tables.styling import Styler
from analysis.tables.table import MISSING, Cell, Table
from analysis.tables.user_notes import user_notes


def arms_table(findings: Findings, split: str) -> Table:
    data, arms, styler = arms_frame(findings, split), findings.arms, Styler(findings, split)
    is_main, headline = split == findings.split, findings.headlines[split]
    stub = styler.names([arm.info for arm in arms])
    datasets = [arm.info.dataset for arm in arms]
    breaks = [row for row in range(1, len(arms)) if datasets[row] != datasets[row - 1]]
    if across := findings.manifest.across:
        found = [
            Cell(text=findings.labels.of(d) if row in (0, *breaks) else "") for row, d in enumerate(datasets)
        ]
        stub.insert(0, (styler.column(across, across.rpartition(".")[2], numeric=False), found))
    measures = table_measures(findings, split)
    with_train = any(where == "train" for where, _ in measures.values())
    filled: list[Filled] = [
        (styler.column("n", "n"), [cells.count_cell(len(a.runs), a.planned) for a in arms])
    ]
    for key, (where, measure) in measures.items():
        group, block = where.capitalize() if with_train else "", "total" if measure == TOTAL else where
        column = styler.measure_column(key, measure, group=group, block=block)
        filled.append((column, _measure_cells(data, key, measure, where, styler, breaks)))
    if "minutes_per_epoch" in data:
        filled.append(_time_column(arms, styler))
    comparisons = list(findings.comparisons[split].values()) if "verdict" in data else []
    if comparisons:
        filled += _comparison_columns(data, styler, split)
    trials = [trial for arm in arms for trial in findings.reader.trials[arm.name]]
    remarks = [
        *(notes.unfinished(trials, findings.labels.arms) if is_main else ()),
        *(user_notes(findings, comparisons) if is_main else ()),
        *notes.verdicts(comparisons, findings.split_name(split), findings.holds.shared_seeds),
        *notes.collapsed(arms, split),
        *notes.outliers(arms, headline, split, findings.manifest),
        *notes.margin_units(findings, split),
        *(notes.picks(comparisons) if split == "dev" else ()),
        *notes.scoring(arms, findings.measures(arms, split), findings.labels),
    ]
    if with_train:
        remarks.append("Train metrics are measured on a fixed sample, at the reported epoch.")
    if split == "test" and headline.column not in data:
        remarks.append(_why_no_test_verdict(findings))
    return styler.table(
        data,
        stub,
        styler.chosen(filled, split),
        name="table" if is_main else f"table-{split}",
        title=findings.manifest.title if is_main else f"On the {findings.split_name(split)} split",
        caption=_caption(styler, split, comparisons),
        incomplete=any(trial.state != "complete" for trial in trials),
        row_keys=[arm.name for arm in arms],
        breaks=breaks,
        notes=remarks,
        advice=list(notes.advice(comparisons, findings.manifest)) if is_main else [],
    )


def _why_no_test_verdict(findings: Findings) -> str:
    score = findings.headlines["dev"]
    if score.is_of_unnamed_task:
        return f"There is no verdict here, because no test metric is the twin of {score.title}."
    return "There is no total and no verdict, because some scored task has no test labels."


def _caption(styler: Styler, split: str, comparisons: Sequence[Comparison]) -> str:
    findings, manifest = styler.findings, styler.findings.manifest
    several = any(len(arm.runs) > 1 for arm in findings.arms)
    split_name = findings.split_name(split)
    what = f"{split_name.capitalize()} results" if findings.holds.named_splits else "Results"
    unit = "seeds" if findings.holds.setup else "runs"
    if findings.has_folds:
        unit = "runs, one for each seed and fold"
    caption = f"{what}{f', as {findings.estimator.name} ± sd over n {unit}' if several else ''}."
    if split == findings.split == "test":
        caption += " Every choice of an epoch or a setting was made on dev."
    if not comparisons:
        return caption
    references = {styler.method_of(c.reference.name) for c in comparisons}
    score = findings.labels.in_sentence(styler.headline)
    versus = "the arm under Versus" if len(references) > 1 else references.pop()
    paired = "paired " if all(c.main.by_repeat for c in comparisons if c.main) else ""
    within = " on the same data set" if manifest.across else ""
    caption += f" Δ is the {paired}difference in {score} from {versus}{within}."
    if tested := [c.main for c in comparisons if c.main and c.main.test]:
        noise = "seed" if all(main.seeds_only for main in tested) else f"seed and {split_name}-set"
        if findings.judge.looks:
            caption += (
                f" Seeds were added while they could decide it. Its interval counts {noise} noise and, like the "
                "verdict, is corrected at 5% over all arms and all looks."
            )
        else:
            caption += f" Its 95% interval counts {noise} noise; verdicts are Holm-corrected."
        if margin := manifest.margin:
            points = f"{100 * margin:g} point{'s' * (margin != 0.01)}"
            shown = points if styler.is_percent(styler.headline) else f"{margin:g}"
            caption += f" Equivalent means a difference under {shown}."
    return caption


def _measure_cells(
    data: pd.DataFrame, key: str, measure: Measure, split: str, styler: Styler, breaks: Sequence[int]
) -> list[Cell]:
    arms, footnotes = styler.findings.arms, styler.footnotes
    # Whether more is better is unknown for the extra metrics that a user's trainer reports.
    scored = [
        arm.tasks
        for arm in arms
        if measure.task in arm.tasks and arm.tasks[measure.task].metric_on(split) == measure.metric
    ]
    sign = 0 if split == "train" else measure.sign(scored[0]) if scored else int(measure == TOTAL)
    shown, digits = styler.scaled(data, key, measure), styler.digits(cells.column_values(data, key), measure)
    # The best is marked within each data set.
    groups = itertools.pairwise([0, *breaks, len(arms)])
    found = [cell for start, end in groups for cell in cells.mean_cells(shown[start:end], key, digits, sign)]
    for row, arm in enumerate(arms):
        if undefined := arm.undefined(measure, split):
            counted = len(arm.values(measure, split)) == len(arm.runs)
            where = "" if len(undefined) == len(arm.runs) else f" on {cells.repeat_list(undefined)}"
            why = ": the predictions or the labels are constant. It counts as 0." if counted else "."
            cell = found[row] if where else Cell(text="undefined")
            found[row] = cell.model_copy(update={"mark": footnotes.mark(f"Undefined{where}{why}")})
    return found


def _time_column(arms: Sequence[ArmResults], styler: Styler) -> Filled:
    stages = [stage_minutes(arm) for arm in arms]
    longest = max((minutes for row in stages for minutes in row), default=0)
    unit, factor = ("minutes", 1) if longest >= 1 else ("seconds", 60)
    digits = 1 if longest * factor >= 1 else 2
    found = [
        Cell(
            text=" + ".join(f"{minutes * factor:.{digits}f}" for minutes in row) or MISSING,
            mark=styler.footnotes.mark("One figure for each stage." if len(row) > 1 else ""),
        )
        for row in stages
    ]
    return styler.column("minutes_per_epoch", "Epoch", unit=unit, block="time"), found


def _comparison_columns(data: pd.DataFrame, styler: Styler, split: str) -> list[Filled]:
    comparisons = [styler.findings.comparisons[split].get(arm.name) for arm in styler.findings.arms]
    versus = [Cell(text=styler.method_of(c.reference.name) if c else "") for c in comparisons]
    several = len({cell.text for cell in versus} - {""}) > 1
    return [
        *([(styler.column("versus", "Versus", numeric=False, block="Δ"), versus)] if several else []),
        *styler.with_verdicts(styler.difference_column(data), data, comparisons),
    ]


def task_differences_table(findings: Findings) -> Table | None:
    data, styler = task_differences_frame(findings), Styler(findings)
    measures = [
        m for m in findings.measures(findings.arms, findings.split) if m != TOTAL and m.column in data
    ]
    if measures in ([], [findings.headline]):
        return None
    names = [
        (
            styler.column(key, key.capitalize(), numeric=False),
            [Cell(text=findings.labels.arms[a]) for a in data[key]],
        )
        for key in ("arm", "versus")
    ]
    filled = [(styler.measure_column(m.column, m), styler.differences(data, m.column, m)) for m in measures]
    return styler.table(
        data,
        names[:1],
        names[1:] + filled,
        name="table-tasks",
        title="Differences by task",
        caption=f"Differences on {findings.split_name(findings.split)}, "
        "with 95% intervals that are not corrected for their number.",
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.arms),
        row_keys=list(data["arm"]),
        printed=False,
    )
