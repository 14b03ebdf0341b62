"""Summarise how a data file is read, for `python -m harness.data`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.data.columns import Wanted
from harness.data.examples import Examples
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
    """Read a file as a task would, and return the facts that `--json` prints.

    Args:
        location: A path or an `hf://` URL.
        text: The text columns, or None to infer them.
        label: The label column, or None to infer it.
        kind: The kind of task, or None to infer it.
        format: What the user said about the file's format.
    """
    wanted = Wanted(tuple(text) if text else None, label)
    reading = read_file(local_path(location), wanted, format)
    if not reading.labels.used:
        kind = None
    elif kind is None:
        kind = kind_of(reading)
    classes = Classes()
    if kind == "classification":
        classes.add(reading)
    labels = values_of(reading) if kind == "regression" else classes.indices(reading)
    examples, notes = reading.examples(labels, keep_all=kind is None)
    class_names = list(classes.names.values())
    rows_by_class = label_range = None
    if kind == "classification":
        counts = np.bincount(examples.labels.astype(int), minlength=len(class_names)).tolist()
        rows_by_class = dict(zip(class_names, counts, strict=True))
    elif kind == "regression":
        label_range = [float(examples.labels.min()), float(examples.labels.max())]
    return {
        "rows": len(examples),
        "skipped": len(labels) - len(examples),
        "text_columns": list(reading.text_columns),
        "label_column": reading.label_column,
        "kind": kind,
        "labels": rows_by_class,
        "range": label_range,
        "head": _head(examples, class_names),
        "notes": notes + label_notes(reading, classes if class_names else None),
    }


def _head(examples: Examples, class_names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the first examples, each labelled with a class name, a value, or None for no label."""
    rows = examples.first(HEAD_ROWS).table.to_pylist()
    for row in rows:
        if math.isnan(row["label"]):
            row["label"] = None
        elif class_names:
            row["label"] = class_names[int(row["label"])]
    return rows


def describe(summary: dict[str, Any]) -> str:
    """Lay out the result of `summarise` for the terminal."""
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
        if row["label"] is None:
            lines.append(f"  {texts}")
        else:
            lines.append(f"  {texts} -> {row['label']}")
    if summary["notes"]:
        lines += ["", *summary["notes"]]
    return "\n".join(lines)
