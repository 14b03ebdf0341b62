"""What `python -m harness.data` prints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.data.columns import Wanted
from harness.data.hub import local_path
from harness.data.reading import read_file
from harness.data.task import FileFormat
from harness.data.user_files import Classes, kind_of, label_notes, values_of
from harness.metrics import Kind
from harness.wording import first_few, quote

HEAD_ROWS = 5


def summarise(
    location: str, text: Sequence[str] | None, label: str | None, kind: Kind | None, format: FileFormat
) -> dict[str, Any]:
    reading = read_file(local_path(location), Wanted(tuple(text) if text else None, label), format)
    kind = (kind or kind_of(reading)) if reading.labels.used else None
    classes = Classes()
    if kind == "classification":
        classes.add(reading)
    labels = values_of(reading) if kind == "regression" else classes.indices(reading)
    examples, notes = reading.examples(labels, keep_all=kind is None)
    names = list(classes.names.values())
    head = examples.first(HEAD_ROWS).table.to_pylist()
    for row in head:
        row["label"] = (
            None if math.isnan(row["label"]) else names[int(row["label"])] if names else row["label"]
        )
    counts = np.bincount(examples.labels.astype(int), minlength=len(names)).tolist() if names else []
    return {
        "rows": len(examples),
        "skipped": len(labels) - len(examples),
        "text_columns": list(reading.text_columns),
        "label_column": reading.label_column,
        "kind": kind,
        "labels": dict(zip(names, counts, strict=True)) if names else None,
        "range": [float(examples.labels.min()), float(examples.labels.max())]
        if kind == "regression"
        else None,
        "head": head,
        "notes": notes + label_notes(reading, classes if names else None),
    }


def describe(summary: dict[str, Any]) -> str:
    facts = {
        "rows": f"{summary['rows']:,}",
        "skipped": f"{summary['skipped']:,}",
        "text": " + ".join(summary["text_columns"]),
        "label": summary["label_column"] or "none found",
        "kind": summary["kind"] or "unlabelled",
    }
    if summary["labels"]:
        facts["labels"] = first_few(f"{name} ({rows:,})" for name, rows in summary["labels"].items())
    if summary["range"]:
        facts["range"] = "{:g} to {:g}".format(*summary["range"])
    lines = [*(f"{name:<8} {value}" for name, value in facts.items()), ""]
    for row in summary["head"]:
        texts = " + ".join(quote(row[key]) for key in ("text_a", "text_b") if key in row)
        lines.append(f"  {texts}" + ("" if row["label"] is None else f" -> {row['label']}"))
    if summary["notes"]:
        lines += ["", *summary["notes"]]
    return "\n".join(lines)
