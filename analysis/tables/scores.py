"""The tables for prediction files: fixed models, with no seeds to vary."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from analysis.arms import ArmResults
from analysis.contrasts import Difference, on_examples_alone
from analysis.error_analysis import STS_TOLERANCE, agreement, confusion_frame
from analysis.findings import Findings
from analysis.frames import arms_frame, difference_row
from analysis.measures import TOTAL, task_label
from analysis.tables import cells, notes
from analysis.tables.cells import Filled
from analysis.tables.table import MISSING, Cell, Column, Table

DIGITS = 6


def score_tables(findings: Findings) -> Iterator[Table]:
    """The tables that `analysis.score` prints."""
    models = [arm for arm in findings.arms if not arm.info.members]
    yield _scores(findings)
    if len(models) > 1:
        yield _only_right(findings, models)
    yield _confusion(findings, models, "sst")


def _table(findings: Findings, data: pd.DataFrame, filled: list[Filled], **fields: Any) -> Table:
    source = f"Data: {findings.manifest.data_source}, dev split."
    return cells.table_of(data, filled, name="table", source=source, **fields)


def _scores(findings: Findings) -> Table:
    """Each model's metrics and, with several models, each one's difference from its reference."""
    arms, data = findings.arms, arms_frame(findings, "dev")
    caption = "The score is the mean of the two accuracies and (Pearson + 1) / 2."
    filled = [cells.text_column(data, "arm", "Model")]
    for measure in findings.measures(arms, "dev"):
        scores = cells.score_cells(data, measure.column, DIGITS, sign=1)
        scores = [Cell(text="undefined") if cell.text == MISSING else cell for cell in scores]
        filled.append((Column(title=measure.title, unit=measure.unit), scores))
    if len(arms) > 1:
        data.update(pd.DataFrame(difference_row(_difference(findings, arm)) for arm in arms))
        filled.append(cells.text_column(data, "versus", block="Δ"))
        column = Column(title="Δ", unit="[95% interval]", block="Δ")
        filled.append((column, cells.difference_cells(data, "difference", 3)))
        caption += (
            " Ensembles are compared with their best member. Intervals count the dev set's noise alone: they "
            "compare these models, and give no verdict on the methods, which would take several seeds."
        )
    remarks = list(notes.collapsed(arms, "dev"))
    return _table(findings, data, filled, title=findings.manifest.title, caption=caption, notes=remarks)


def _difference(findings: Findings, arm: ArmResults) -> Difference | None:
    """A model's total minus the reference's. None for the baseline."""
    reference = findings.reference(arm)
    if reference is None:
        return None
    return on_examples_alone(arm, reference, TOTAL)


def _only_right(findings: Findings, models: list[ArmResults]) -> Table:
    """For each model and task, how many examples no other model gets right."""
    agreements = {task: agreement(models, task) for task in models[0].tasks}
    counts = {task: shared.only for task, shared in agreements.items() if shared}
    data = pd.DataFrame(counts).reset_index(names="model")
    filled = [cells.text_column(data, "model")]
    filled += [(Column(title=task_label(task)), cells.score_cells(data, task, 0)) for task in counts]
    caption = f"For STS, right means within {STS_TOLERANCE}."
    return _table(findings, data, filled, title="Examples that only one model gets right", caption=caption)


def _confusion(findings: Findings, models: list[ArmResults], task: str) -> Table:
    """The models' confusion matrices for one task, side by side."""
    counts = {arm.name: confusion_frame(arm, task) for arm in models}
    data = pd.concat(counts, axis="columns")
    names = [Cell(text=f"{index} {name}") for index, name in enumerate(data.index)]
    filled = [(Column(title="True class", numeric=False), names)]
    for arm, frame in counts.items():
        for index, predicted in enumerate(frame):
            column = Column(title=str(index), group=arm, block=arm)
            filled.append((column, cells.score_cells(frame, predicted, 0)))
    caption = "Counts, with the true class by row and the predicted class by column."
    return _table(findings, data, filled, title=f"{task_label(task)} confusion", caption=caption)
