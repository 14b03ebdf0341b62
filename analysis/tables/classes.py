"""Precision, recall and F1 for each class of each classification task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from analysis.arms import ArmResults
from analysis.findings import Findings
from analysis.measures import Measure, class_name, task_label
from analysis.tables import cells
from analysis.tables.styling import Styler
from analysis.tables.table import Cell, Table
from harness.metrics import by_class

RATES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
MOST_ROWS, MOST_PRINTED_ROWS = 200, 24


def _rows(arm: ArmResults, task: str) -> Iterator[dict[str, Any]]:
    answers = arm.answers("dev", task).values()
    size = max(
        len(arm.tasks[task].classes),
        *(int(max(a.examples.labels.max(), a.predictions.max())) + 1 for a in answers),
    )
    found = [by_class(a.examples.labels, a.predictions, size) for a in answers]
    values = {name: np.stack([rates[name] for rates in found]) for name in found[0]}
    for index in range(size):
        row: dict[str, Any] = {"task": task, "class": class_name(arm.tasks[task], index), "arm": arm.name}
        row["examples"] = round(values["examples"][:, index].mean())
        for name in RATES:
            row[name] = values[name][:, index].mean()
            row[f"{name}_sd"] = values[name][:, index].std(ddof=1) if len(found) > 1 else None
        yield row


def classes_frame(findings: Findings) -> pd.DataFrame:
    """One row for each task, class and arm, in that order, with means and standard deviations over seeds."""
    rows = [
        row
        for arm in findings.pictured
        for task, info in arm.tasks.items()
        if info.kind == "classification" and arm.answers("dev", task)
        for row in _rows(arm, task)
    ]
    places = {
        key: place for place, key in enumerate(dict.fromkeys((row["task"], row["class"]) for row in rows))
    }
    return pd.DataFrame(sorted(rows, key=lambda row: places[row["task"], row["class"]]))


def classes_table(findings: Findings) -> Table | None:
    if (data := classes_frame(findings)).empty:
        return None
    styler, shown = Styler(findings), data.head(MOST_ROWS)
    groups = list(zip(shown["task"], shown["class"], strict=True))
    starts = [row == 0 or group != groups[row - 1] for row, group in enumerate(groups)]

    def once(key: str, texts: list[str], numeric: bool = False) -> cells.Filled:
        found = [Cell(text=text * start) for text, start in zip(texts, starts, strict=True)]
        return styler.column(key, key.capitalize(), numeric=numeric), found

    tasks = [findings.labels.of(task, default=task_label(task)) for task in shown["task"]]
    stub = [
        *[once("task", tasks)] * (shown["task"].nunique() > 1),
        once("class", list(shown["class"])),
        (
            styler.column("arm", "Arm", numeric=False),
            [Cell(text=findings.labels.arms[a]) for a in shown["arm"]],
        ),
    ]
    filled = [(styler.column("examples", "Examples"), cells.mean_cells(shown, "examples", 0))]
    for name, title in RATES.items():
        measure = Measure("", name)
        column = styler.column(name, title, unit="(%)" * styler.is_percent(measure))
        filled.append(
            (column, cells.mean_cells(styler.scaled(shown, name, measure), name, styler.digits([], measure)))
        )
    asked = any(task.optional_metrics for arm in findings.pictured for task in arm.tasks.values())
    return styler.table(
        data,
        stub,
        filled,
        name="table-classes",
        title="Precision and recall by class",
        caption="On dev: means ± standard deviations over seeds. A class that is never predicted has precision 0.",
        notes=[f"The CSV file has all {len(data):,} rows."] * (len(data) > MOST_ROWS),
        breaks=[row for row, start in enumerate(starts) if start and row] * (len(set(groups)) < len(groups)),
        row_keys=[" ".join(row) for row in shown[["task", "class", "arm"]].to_numpy()],
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.pictured),
        printed=asked and len(data) <= MOST_PRINTED_ROWS,
    )
