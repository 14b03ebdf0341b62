"""Precision, recall and F1 for each class of each classification task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from analysis.arms import ArmResults
from analysis.error_analysis import class_count
from analysis.findings import Findings
from analysis.measures import Measure, class_name, task_label
from analysis.tables import cells
from analysis.tables.styling import Styler
from analysis.tables.table import Table
from harness.metrics import by_class

RATES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
MOST_ROWS, MOST_PRINTED_ROWS = 200, 24


def _rows(arm: ArmResults, task: str) -> Iterator[dict[str, Any]]:
    """One row for each class of an arm's task."""
    size = class_count(arm, task)
    runs = [
        by_class(answers.examples.labels, answers.predictions, size)
        for answers in arm.answers("dev", task).values()
    ]
    values = {name: np.stack([rates[name] for rates in runs]) for name in runs[0]}
    for index in range(size):
        row: dict[str, Any] = {"task": task, "class": class_name(arm.tasks[task], index), "arm": arm.name}
        row["examples"] = round(values["examples"][:, index].mean())
        for name in RATES:
            row[name] = values[name][:, index].mean()
            row[f"{name}_sd"] = values[name][:, index].std(ddof=1) if len(runs) > 1 else None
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
    """The table of rates by class. None if no arm has dev predictions for a classification task."""
    data = classes_frame(findings)
    if data.empty:
        return None
    styler, labels, shown = Styler(findings), findings.labels, data.head(MOST_ROWS)
    groups = list(zip(shown["task"], shown["class"], strict=True))
    starts = [row for row, group in enumerate(groups) if row == 0 or group != groups[row - 1]]

    def group_column(key: str, texts: list[str]) -> cells.Filled:
        """A column with text only in the first row of each class."""
        sparse = [text if row in starts else "" for row, text in enumerate(texts)]
        return styler.text_column(key, key.capitalize(), sparse)

    stub = []
    if shown["task"].nunique() > 1:
        stub.append(
            group_column("task", [labels.lookup(task, default=task_label(task)) for task in shown["task"]])
        )
    stub.append(group_column("class", list(shown["class"])))
    stub.append(styler.text_column("arm", "Arm", [labels.arms[name] for name in shown["arm"]]))

    filled = [(styler.column("examples", "Examples"), cells.score_cells(shown, "examples", 0))]
    for name, title in RATES.items():
        measure = Measure("", name)
        column = styler.column(name, title, unit="(%)" if styler.is_percent(measure) else "")
        rates = cells.score_cells(styler.scaled(shown, name, measure), name, styler.digits([], measure))
        filled.append((column, rates))

    notes = []
    if len(data) > MOST_ROWS:
        notes.append(f"The CSV file has all {len(data):,} rows.")
    has_several_arms = len(set(groups)) < len(groups)
    is_requested = any(task.optional_metrics for arm in findings.pictured for task in arm.tasks.values())
    return styler.table(
        data,
        stub,
        filled,
        name="table-classes",
        title="Precision and recall by class",
        caption="On dev: means ± standard deviations over seeds. A class that is never predicted has precision 0.",
        notes=notes,
        breaks=starts[1:] if has_several_arms else [],
        row_keys=[" ".join(row) for row in shown[["task", "class", "arm"]].to_numpy()],
        incomplete=any(arm.lacks_runs for arm in findings.pictured),
        printed=is_requested and len(data) <= MOST_PRINTED_ROWS,
    )
