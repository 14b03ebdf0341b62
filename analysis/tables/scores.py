"""The tables for prediction files: fixed models, with no seeds to vary."""

from collections.abc import Iterator

from analysis.agreement import STS_TOLERANCE, agreement, mean_counts
from analysis.arms import Arm
from analysis.findings import Findings
from analysis.measures import TOTAL, task_label
from analysis.pairing import on_examples_alone
from analysis.tables import cells, notes
from analysis.tables.cells import Filled
from analysis.tables.table import Cell, Column, Table

DIGITS = 6


def score_tables(findings: Findings) -> Iterator[Table]:
    models = [arm for arm in findings.arms if not arm.info.members]
    yield _scores(findings)
    if len(models) > 1:
        yield _only_right(findings, models)
    yield _confusion(findings, models, "sst")


def _names(title: str, names: list[str]) -> Filled:
    return Column(title=title, numeric=False), [Cell(text=name) for name in names]


def _table(findings: Findings, title: str, caption: str, filled: list[Filled], *remarks: str) -> Table:
    columns, rows = cells.transpose(filled)
    return Table(
        name="table",
        title=title,
        caption=caption,
        source=f"Data: {findings.manifest.data_source}, dev split.",
        columns=columns,
        rows=rows,
        notes=list(remarks),
    )


def _scores(findings: Findings) -> Table:
    arms, caption = findings.arms, "The score is the mean of the two accuracies and (Pearson + 1) / 2."
    filled = [_names("Model", [arm.name for arm in arms])]
    for measure in findings.measures(arms, "dev"):
        values = [arm.runs[0].metrics[measure.key("dev")] for arm in arms]
        found = [Cell(text="undefined" if v is None else f"{v:.{DIGITS}f}", data={"v": v}) for v in values]
        filled.append((Column(title=measure.title, unit=measure.unit), cells.with_best(found, "v", 1)))
    if len(arms) > 1:
        references = [findings.reference(arm) for arm in arms]
        differences = [
            on_examples_alone(a, r, TOTAL) if r else None for a, r in zip(arms, references, strict=True)
        ]
        versus = [Cell(text=reference.name if reference else "") for reference in references]
        filled.append((Column(title="Versus", numeric=False, block="Δ"), versus))
        filled.append(
            (Column(title="Δ", unit="[95% interval]", block="Δ"), cells.difference_cells(differences, 3, "d"))
        )
        caption += (
            " Ensembles are compared with their best member. Intervals count the dev set's noise alone: they "
            "compare these models, and give no verdict on the methods, which would take several seeds."
        )
    return _table(findings, findings.manifest.title, caption, filled, *notes.collapsed(arms, "dev"))


def _only_right(findings: Findings, models: list[Arm]) -> Table:
    filled = [_names("Model", [arm.name for arm in models])]
    for task in models[0].tasks:
        if shared := agreement(models, task):
            filled.append((Column(title=task_label(task)), [Cell(text=f"{n:.0f}") for n in shared.only]))
    caption = f"For STS, right means within {STS_TOLERANCE}."
    return _table(findings, "Examples that only one model gets right", caption, filled)


def _confusion(findings: Findings, models: list[Arm], task: str) -> Table:
    classes = models[0].tasks[task].classes
    filled = [_names("True class", [f"{index} {name}" for index, name in enumerate(classes)])]
    for arm in models:
        for index, counts in enumerate(mean_counts(arm, task).T):
            column = Column(title=str(index), group=arm.name, block=arm.name)
            filled.append((column, [Cell(text=f"{count:.0f}") for count in counts]))
    caption = "Counts, with the true class by row and the predicted class by column."
    return _table(findings, f"{task_label(task)} confusion", caption, filled)
