"""Read the predictions that a user's code gave, and compute metrics from them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.data.readers.formats import read_sheet
from harness.data.task import FileFormat
from harness.errors import InputError, TrialError
from harness.files import atomic, digest
from harness.formats.names import SPLITS, is_loss, stem
from harness.metrics import METRICS, Array, Kind, measure
from harness.numerals import agree
from harness.records import ONLY_TASK, PREDICTIONS_FILE, Metrics, Result, TaskInfo
from harness.store.ledger import Ledger
from harness.store.predictions import prediction_table, write_predictions
from harness.trainers.user.results import Scoring, score, with_test_metric

Rows = dict[str, Array]
"""The columns `split`, `id`, `text`, `label` and `prediction`."""
OTHER_NAMES = {
    "accuracy": {"acc", "acc1", "top1"},
    "macro_f1": {"f1"},
    "mcc": {"mcc", "matthews"},
    "pearson": {"pearson", "pearsonr", "corr", "correlation"},
    "spearman": {"spearman", "spearmanr", "corr", "correlation"},
    "rmse": {"rmse"},
}
"""The words by which a script may report a metric that predictions give."""


def given_rows(given: Mapping[str, Any]) -> Rows | None:
    """From a dict of columns or a DataFrame for each split: `label` and `prediction`, and any of the others."""
    parts = [_columns(columns, split) for split, columns in given.items() if columns is not None]
    if not parts:
        return None
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for split in ("dev", "test"):
        ids = rows["id"][rows["split"] == split]
        if len(set(ids)) != len(ids):
            raise TrialError("the 'id' column of 'predictions' must name each example once")
    return rows


def _columns(given: Any, split: str) -> Rows:
    try:
        labels, guesses = np.asarray(given["label"]), np.asarray(given["prediction"])
    except (KeyError, TypeError, IndexError):
        raise TrialError("'predictions' needs the columns 'label' and 'prediction'") from None
    if labels.ndim != 1 or labels.shape != guesses.shape or not len(labels):
        raise TrialError(
            f"'predictions' has labels of shape {labels.shape} and predictions of {guesses.shape}"
        )
    types = {labels.dtype.kind, guesses.dtype.kind}
    if "f" in types and not types <= set("biuf"):
        raise TrialError(
            "'predictions' has floats in one column, and something other than numbers in the other"
        )
    if not types <= set("biuf"):
        labels, guesses = labels.astype(str), guesses.astype(str)
    splits = [str(name).lower() for name in given.get("split", [split] * len(labels))]
    if unknown := set(splits) - SPLITS.keys():
        raise TrialError(
            f"the 'split' column of 'predictions' holds '{min(unknown)}'. Write train, dev or test"
        )
    others = {
        "split": [SPLITS[name] for name in splits],
        "id": [str(item) for item in given.get("id", range(len(labels)))],
        "text": [str(text) for text in given.get("text", [""] * len(labels))],
    }
    if any(len(column) != len(labels) for column in others.values()):
        raise TrialError("the columns of 'predictions' differ in length")
    return {name: np.array(column, object) for name, column in others.items()} | {
        "label": labels,
        "prediction": guesses,
    }


def file_rows(paths: Mapping[str, Path], names: Mapping[str, str], notes: list[str]) -> Rows | None:
    """From a CSV file for each split. `names` are what messages call them."""
    given = {}
    for split, path in paths.items():
        try:
            sheet = read_sheet(path, FileFormat(header=True), ["label", "prediction"])
        except InputError as error:
            raise TrialError(str(error).replace(str(path), names[split]).rstrip(".")) from None
        columns = {
            name.lower(): cells.to_pylist() for name, cells in zip(sheet.names, sheet.columns, strict=True)
        }
        if {"label", "prediction"} <= columns.keys():
            given[split] = _labelled(columns, Path(names[split]).name, notes)
        else:
            notes.append(
                f"{Path(names[split]).name} is not used: it needs the columns 'label' and 'prediction'."
            )
    rows = given_rows(given)
    return rows and rows | _as_numbers(rows["label"], rows["prediction"])


def _labelled(columns: dict[str, list[str]], file_name: str, notes: list[str]) -> dict[str, list[str]] | None:
    """A row with no label, as in a hidden test set, is no wrong answer."""
    has_label = [bool(label.strip()) for label in columns["label"]]
    if all(has_label):
        return columns
    notes.append(f"The rows of {file_name} that have no label are left out.")
    return (
        {name: list(compress(cells, has_label)) for name, cells in columns.items()}
        if any(has_label)
        else None
    )


def _as_numbers(labels: Array, guesses: Array) -> Rows:
    """Texts that are all numbers become numbers, unless two labels would merge, as `01` and `001` would."""
    with suppress(ValueError):
        both = np.array([labels, guesses]).astype(np.float64)
        is_whole = np.isfinite(both).all() and (both == both.round()).all()
        codes = {text for text in (*labels, *guesses) if text.isdecimal()}
        if len(codes) == len(set(map(float, codes))):
            labels, guesses = both.astype(np.int64) if is_whole else both
    return {"label": labels, "prediction": guesses}


def _returned_file(ledger: Ledger, key: str) -> Path:
    return ledger.evidence(key) / "returned.parquet"


def keep_returned(ledger: Ledger, key: str, rows: Rows) -> None:
    with atomic(_returned_file(ledger, key)) as temporary:
        pq.write_table(pa.table(rows), temporary, compression="zstd")


def returned_rows(ledger: Ledger, key: str) -> Rows | None:
    path = _returned_file(ledger, key)
    return _arrays(pq.read_table(path)) if path.exists() else None


def released_rows(ledger: Ledger, key: str, result: Result) -> Rows:
    """From a release that kept only the predictions as it read them."""
    stored = _arrays(
        pq.read_table(ledger.predictions(key), columns=["split", "id", "text_a", "label", "prediction"])
    )
    rows = {"text" if name == "text_a" else name: column for name, column in stored.items()}
    if classes := result.tasks[ONLY_TASK].classes:
        labels, guesses = (np.array(classes)[rows[name].astype(np.int64)] for name in ("label", "prediction"))
        typed = _as_numbers(labels, guesses)
        if any("." in name for name in classes) and typed["label"].dtype.kind == "i":
            typed = {name: column.astype(np.float64) for name, column in typed.items()}
        rows |= typed
    return rows


def _arrays(table: pa.Table) -> Rows:
    return {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}


@dataclass(frozen=True)
class TrialPredictions:
    """A trial's dev and test predictions, read as classes or as values."""

    kind: Kind
    classes: tuple[str, ...]
    rows: Rows
    """With each class as its index."""
    metrics: Metrics
    notes: tuple[str, ...]
    origin: str

    @classmethod
    def read(cls, rows: Rows | None, objective: str | None, origin: str) -> Self | None:
        if rows is None:
            return None
        notes, is_held_out = [], rows["split"] != "train"
        if not is_held_out.all():
            notes.append("The train rows of the predictions' 'split' column are left out.")
        rows = {name: column[is_held_out] for name, column in rows.items()}
        labels, guesses = rows["label"], rows["prediction"]
        if not len(labels):
            return None
        if "f" in (labels.dtype.kind, guesses.dtype.kind) and not np.isfinite([labels, guesses]).all():
            raise TrialError("it diverged: some of its predictions are not finite")
        kind, classes = _kind(labels, guesses, objective or "", notes), tuple[str, ...]()
        if kind == "classification":
            names, codes = np.unique(np.concatenate([labels, guesses]), return_inverse=True)
            classes, labels, guesses = tuple(map(str, names)), codes[: len(labels)], codes[len(labels) :]
            splits = (rows["split"] == split for split in set(rows["split"]))
            if not all(np.isin(guesses[chosen], labels[chosen]).any() for chosen in splits):
                notes.append(
                    "No prediction is one of the labels, so all count as wrong. Are both written alike?"
                )
        rows |= {"label": labels.astype(np.float64), "prediction": guesses.astype(np.float64)}
        metrics: Metrics = {}
        for split in ("dev", "test"):
            if (chosen := rows["split"] == split).any():
                measured = measure(kind, rows["label"][chosen], rows["prediction"][chosen])
                metrics |= {f"{split}/{ONLY_TASK}/{name}": value for name, value in measured.items()}
        return cls(kind, classes, rows, metrics, tuple(notes), origin)

    def write(self, path: Path) -> None:
        tables = []
        for split in ("dev", "test"):
            part = {name: column[self.rows["split"] == split] for name, column in self.rows.items()}
            if len(part["id"]):
                examples = pa.table({"id": part["id"], "text_a": part["text"], "label": part["label"]})
                tables.append(prediction_table(split, ONLY_TASK, examples, part["prediction"], None))
        write_predictions(path, tables)


def _kind(labels: Array, guesses: Array, objective: str, notes: list[str]) -> Kind:
    """The objective's kind where the predictions can be of it, and else the one that their type suggests."""
    if labels.dtype.kind not in "biuf":
        return "classification"
    continuous = "f" in (labels.dtype.kind, guesses.dtype.kind)
    named = set(_computed_as(objective))
    if named.isdisjoint(METRICS["classification"]):
        return "regression" if continuous or named else "classification"
    if continuous and (guesses % 1).any() and not (labels % 1).any():
        notes.append(
            f"The predictions are fractions and not classes, so {objective} is not computed from them. "
            "Give each example's predicted class."
        )
        return "regression"
    return "classification"


def _computed_as(name: str) -> list[str]:
    """The metrics of predictions that a name may stand for."""
    return [metric for metric, others in OTHER_NAMES.items() if not others.isdisjoint(stem(name))]


def judged(
    result: Result,
    metric: str,
    scoring: Scoring,
    predictions: TrialPredictions | None,
    ledger: Ledger,
    key: str,
) -> Result:
    """A trial's metrics and predictions, scored on `metric`."""
    if predictions:
        result = _with_predictions(result, predictions, ledger, key)
    result = with_test_metric(score(result, metric, scoring), scoring)
    if not predictions:
        return result
    # The predictions are the last model's, even where the curve's best point is what the study reports.
    task, notes = _with_same_metrics(result, predictions)
    return result.model_copy(
        update={"tasks": {ONLY_TASK: task}, "notes": tuple(dict.fromkeys((*result.notes, *notes)))}
    )


def _with_predictions(result: Result, predictions: TrialPredictions, ledger: Ledger, key: str) -> Result:
    notes = [*result.notes, *predictions.notes]
    for name, value in predictions.metrics.items():
        reported = result.metrics.get(name)
        if reported is not None and value is not None and not math.isclose(reported, value, abs_tol=5e-3):
            shown = name.rpartition("/")[2]
            notes.append(
                f"The reported {shown} differs from that of the predictions, which is the one shown."
            )
    task = result.tasks[ONLY_TASK].model_copy(
        update={"kind": predictions.kind, "classes": predictions.classes}
    )
    reading = digest(predictions.kind, predictions.classes, predictions.metrics)
    stored = None if ledger.evidence(key).exists() else ledger.result(key)
    is_as_stored = stored and stored.has_predictions and stored.metrics.items() >= predictions.metrics.items()
    is_as_stored = is_as_stored and stored and stored.tasks[ONLY_TASK].classes == predictions.classes
    result = result.model_copy(
        update={
            "tasks": {ONLY_TASK: task},
            "metrics": result.metrics | predictions.metrics,
            "origins": result.origins | dict.fromkeys(predictions.metrics, predictions.origin),
            "has_predictions": True,
            "predictions_file": PREDICTIONS_FILE if is_as_stored else f"predictions-{reading[:8]}.parquet",
            "notes": tuple(notes),
        }
    )
    if not (path := ledger.predictions(key, result)).exists():
        predictions.write(path)
    return result


def _with_same_metrics(result: Result, predictions: TrialPredictions) -> tuple[TaskInfo, list[str]]:
    """Link `val_acc` and `test_acc` to the accuracy of the predictions, where they equal it."""
    task, notes = result.tasks[ONLY_TASK], []
    links: dict[str, set[tuple[str, float] | None]] = {}
    for split, name in (("dev", task.metric), ("test", task.test_metric)):
        computed = {
            key.rpartition("/")[2]: value
            for key, value in predictions.metrics.items()
            if key.startswith(split)
        }
        reported = result.metrics.get(f"{split}/{ONLY_TASK}/{name}")
        if name in task.computed_metrics or not computed or reported is None or is_loss(name):
            continue
        alike = [metric for metric in _computed_as(name) if metric in computed]
        equal = (
            (metric, factor)
            for metric in alike
            for factor in (1.0, 100.0)
            if (value := computed[metric]) is not None and agree(reported, value * factor + 1e-12)
        )
        links.setdefault(name, set()).add(link := next(equal, None))
        if alike and not link:
            notes.append(
                f"The reported {name} is not the {alike[0]} of the predictions, so the examples' own noise is not "
                f"counted. To score the predictions, set 'objective: {alike[0]}'."
            )
    computed_as = {name: link for name, (link, *others) in links.items() if link and not others}
    return task.model_copy(update={"computed_as": computed_as}), notes
