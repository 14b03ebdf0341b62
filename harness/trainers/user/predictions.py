"""Read the predictions that a user's code gave, and compute metrics from them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.data.task import FileFormat
from harness.errors import InputError, TrialError
from harness.files import atomic, digest
from harness.formats.names import SPLITS, is_loss, stem
from harness.metrics import Array, Kind, measure, standard_metrics
from harness.numerals import agree
from harness.records import ONLY_TASK, PREDICTIONS_FILE, Metrics, Result, TaskInfo
from harness.store.ledger import Ledger
from harness.trainers.user.results import Scoring, score, with_test_metric

Rows = dict[str, Array]
"""Predictions as the columns `split`, `id`, `text`, `label` and `prediction`."""
NUMERIC = frozenset("biuf")
"""NumPy's `dtype.kind` of booleans, integers and floats."""
OTHER_NAMES = {
    "accuracy": {"acc", "acc1", "top1"},
    "macro_f1": {"f1"},
    "mcc": {"mcc", "matthews"},
    "pearson": {"pearson", "pearsonr", "corr", "correlation"},
    "spearman": {"spearman", "spearmanr", "corr", "correlation"},
    "rmse": {"rmse"},
}
"""For each metric that predictions give, the words by which a script may report that metric."""


def given_rows(given: Mapping[str, Any]) -> Rows | None:
    """Check a user's predictions and join those of all splits. Raises `TrialError` if they are malformed.

    Args:
        given: By split, a dict of columns, a DataFrame or None. The columns `label` and `prediction` are
            needed, and `id`, `text` and `split` are optional.

    Returns:
        The rows, or None if no split has predictions.
    """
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
    """Check one table of predictions, and fill in the optional columns. `split` is the default for the rows."""
    try:
        labels, guesses = np.asarray(given["label"]), np.asarray(given["prediction"])
    except (KeyError, TypeError, IndexError):
        raise TrialError("'predictions' needs the columns 'label' and 'prediction'") from None
    if labels.ndim != 1 or labels.shape != guesses.shape or not len(labels):
        raise TrialError(
            f"'predictions' has labels of shape {labels.shape} and predictions of {guesses.shape}"
        )
    types = {labels.dtype.kind, guesses.dtype.kind}
    if "f" in types and not types <= NUMERIC:
        raise TrialError(
            "'predictions' has floats in one column, and something other than numbers in the other"
        )
    if not types <= NUMERIC:
        labels, guesses = labels.astype(str), guesses.astype(str)
    splits = [str(name).lower() for name in given.get("split", [split] * len(labels))]
    unknown = set(splits) - SPLITS.keys()
    if unknown:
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
    rows = {name: np.array(column, object) for name, column in others.items()}
    return rows | {"label": labels, "prediction": guesses}


def file_rows(paths: Mapping[str, Path], names: Mapping[str, str], notes: list[str]) -> Rows | None:
    """Read predictions from CSV files.

    Args:
        paths: The file of each split.
        names: What messages call the file of each split.
        notes: Gets a note for each file or set of rows that is left out.

    Returns:
        The rows, or None if no file has any that can be used.
    """
    if not paths:
        return None
    from harness.data.readers.formats import read_sheet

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
    if rows is None:
        return None
    return rows | _as_numbers(rows["label"], rows["prediction"])


def _labelled(columns: dict[str, list[str]], file_name: str, notes: list[str]) -> dict[str, list[str]] | None:
    """Drop the rows that have no label, as in a hidden test set, so that they do not count as wrong answers.

    Adds a note to `notes` if any row is dropped. Returns None if no row is left.
    """
    has_label = [bool(label.strip()) for label in columns["label"]]
    if all(has_label):
        return columns
    notes.append(f"The rows of {file_name} that have no label are left out.")
    if not any(has_label):
        return None
    return {name: list(compress(cells, has_label)) for name, cells in columns.items()}


def _as_numbers(labels: Array, guesses: Array) -> Rows:
    """The columns `label` and `prediction`, converted from text to numbers if every value is a number.

    The columns stay text if two different labels, such as `01` and `001`, would become the same number.
    """
    with suppress(ValueError):
        both = np.array([labels, guesses]).astype(np.float64)
        is_whole = np.isfinite(both).all() and (both == both.round()).all()
        codes = {text for text in (*labels, *guesses) if text.isdecimal()}
        if len(codes) == len(set(map(float, codes))):
            if is_whole:
                both = both.astype(np.int64)
            labels, guesses = both
    return {"label": labels, "prediction": guesses}


def _returned_file(ledger: Ledger, key: str) -> Path:
    return ledger.evidence(key) / "returned.parquet"


def keep_returned(ledger: Ledger, key: str, rows: Rows) -> None:
    """Store the predictions that a function returned, as evidence of the trial with this key."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with atomic(_returned_file(ledger, key)) as temporary:
        pq.write_table(pa.table(rows), temporary, compression="zstd")


def returned_rows(ledger: Ledger, key: str) -> Rows | None:
    """The predictions that `keep_returned` stored for a trial, or None if there are none."""
    path = _returned_file(ledger, key)
    return _read_columns(path) if path.exists() else None


def released_rows(ledger: Ledger, key: str, result: Result) -> Rows:
    """Recover the predictions as they were given, for a result from a release that stored only class indexes."""
    rows = _read_columns(ledger.predictions(key), ["split", "id", "text_a", "label", "prediction"])
    rows["text"] = rows.pop("text_a")
    classes = result.tasks[ONLY_TASK].classes
    if classes:
        labels, guesses = (np.array(classes)[rows[name].astype(np.int64)] for name in ("label", "prediction"))
        typed = _as_numbers(labels, guesses)
        if any("." in name for name in classes) and typed["label"].dtype.kind == "i":
            typed = {name: column.astype(np.float64) for name, column in typed.items()}
        rows |= typed
    return rows


def _read_columns(path: Path, names: list[str] | None = None) -> Rows:
    import pyarrow.parquet as pq

    table = pq.read_table(path, columns=names)
    return {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}


@dataclass(frozen=True)
class TrialPredictions:
    """A trial's dev and test predictions, read as classes or as values."""

    kind: Kind
    classes: tuple[str, ...]
    rows: Rows
    """The predictions, with each class as its index in `classes`."""
    metrics: Metrics
    notes: tuple[str, ...]
    origin: str
    """Where the predictions came from, for the report."""

    @classmethod
    def read(cls, rows: Rows | None, objective: str | None, origin: str) -> Self | None:
        """Decide whether predictions are classes or values, and compute their metrics.

        Args:
            rows: The predictions as they were given, or None.
            objective: The name of the score, if known. A name such as `accuracy` settles the kind of task.
            origin: Where the predictions came from, for the report.

        Returns:
            None if there are no dev or test rows.
        """
        if rows is None:
            return None
        notes = []
        is_held_out = rows["split"] != "train"
        if not is_held_out.all():
            notes.append("The train rows of the predictions' 'split' column are left out.")
        rows = {name: column[is_held_out] for name, column in rows.items()}
        labels, guesses = rows["label"], rows["prediction"]
        if not len(labels):
            return None
        if "f" in (labels.dtype.kind, guesses.dtype.kind) and not np.isfinite([labels, guesses]).all():
            raise TrialError("it diverged: some of its predictions are not finite")
        kind = _kind(labels, guesses, objective or "", notes)
        classes: tuple[str, ...] = ()
        if kind == "classification":
            names, codes = np.unique(np.concatenate([labels, guesses]), return_inverse=True)
            classes = tuple(map(str, names))
            labels, guesses = codes[: len(labels)], codes[len(labels) :]
            splits = (rows["split"] == split for split in set(rows["split"]))
            if not all(np.isin(guesses[chosen], labels[chosen]).any() for chosen in splits):
                notes.append(
                    "No prediction is one of the labels, so all count as wrong. Are both written alike?"
                )
        rows |= {"label": labels.astype(np.float64), "prediction": guesses.astype(np.float64)}
        metrics: Metrics = {}
        for split in ("dev", "test"):
            chosen = rows["split"] == split
            if chosen.any():
                measured = measure(kind, rows["label"][chosen], rows["prediction"][chosen])
                metrics |= {f"{split}/{ONLY_TASK}/{name}": value for name, value in measured.items()}
        return cls(kind, classes, rows, metrics, tuple(notes), origin)

    def write(self, path: Path) -> None:
        """Write the predictions as the store's Parquet file, which reports read."""
        import pyarrow as pa

        from harness.store.predictions import prediction_table, write_predictions

        tables = []
        for split in ("dev", "test"):
            part = {name: column[self.rows["split"] == split] for name, column in self.rows.items()}
            if len(part["id"]):
                examples = pa.table({"id": part["id"], "text_a": part["text"], "label": part["label"]})
                tables.append(prediction_table(split, ONLY_TASK, examples, part["prediction"], None))
        write_predictions(path, tables)


def _kind(labels: Array, guesses: Array, objective: str, notes: list[str]) -> Kind:
    """Decide whether predictions are of a classification or of a regression.

    The `objective` decides where possible, as `accuracy` does, and otherwise the data type. Adds a note to `notes`
    if the objective needs classes and the predictions are fractions.
    """
    if labels.dtype.kind not in NUMERIC:
        return "classification"
    continuous = "f" in (labels.dtype.kind, guesses.dtype.kind)
    named = set(_computed_as(objective))
    if named.isdisjoint(standard_metrics("classification")):
        return "regression" if continuous or named else "classification"
    if continuous and (guesses % 1).any() and not (labels % 1).any():
        notes.append(
            f"The predictions are fractions and not classes, so {objective} is not computed from them. "
            "Give each example's predicted class."
        )
        return "regression"
    return "classification"


def _computed_as(name: str) -> list[str]:
    """The built-in metrics that a reported name such as `val_acc` may stand for."""
    return [metric for metric, others in OTHER_NAMES.items() if not others.isdisjoint(stem(name))]


def score_with_predictions(
    result: Result,
    metric: str,
    scoring: Scoring,
    predictions: TrialPredictions | None,
    ledger: Ledger,
    key: str,
) -> Result:
    """Add the metrics of a trial's predictions to its result, and score the result.

    Args:
        result: The metrics and the curve that the user's code gave.
        metric: The name of the metric that is the score.
        scoring: The study's keys that say how the score is taken.
        predictions: The trial's predictions, or None if it gave none.
        ledger: The store, which gets a file of the predictions if it has none that reads them this way.
        key: The trial's key.
    """
    if scoring.reach is not None:
        predictions = None  # They are the last model's, and say nothing of when the target was reached.
    if predictions:
        result = _with_predictions(result, predictions, ledger, key)
    result = with_test_metric(score(result, metric, scoring), scoring)
    if not predictions:
        return result
    # The predictions are the last model's, even where the curve's best point is what the study reports.
    task, notes = _link_reported_metrics(result, predictions)
    return result.model_copy(
        update={"tasks": {ONLY_TASK: task}, "notes": tuple(dict.fromkeys((*result.notes, *notes)))}
    )


def _with_predictions(result: Result, predictions: TrialPredictions, ledger: Ledger, key: str) -> Result:
    """Add the predictions' metrics to a result, in the place of any reported ones, and store the predictions."""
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
    result = result.model_copy(
        update={
            "tasks": {ONLY_TASK: task},
            "metrics": result.metrics | predictions.metrics,
            "origins": result.origins | dict.fromkeys(predictions.metrics, predictions.origin),
            "has_predictions": True,
            "predictions_file": _file_name(predictions, ledger, key),
            "notes": tuple(notes),
        }
    )
    path = ledger.predictions(key, result)
    if not path.exists():
        predictions.write(path)
    return result


def _file_name(predictions: TrialPredictions, ledger: Ledger, key: str) -> str:
    """The name of the store's file for these predictions, which depends on their kind, classes and metrics.

    The file that an earlier release wrote is reused if its classes and metrics are the same.
    """
    released = None if ledger.evidence(key).exists() else ledger.result(key)
    if released and released.has_predictions:
        has_same_metrics = released.metrics.items() >= predictions.metrics.items()
        if has_same_metrics and released.tasks[ONLY_TASK].classes == predictions.classes:
            return PREDICTIONS_FILE
    reading = digest(predictions.kind, predictions.classes, predictions.metrics)
    return f"predictions-{reading[:8]}.parquet"


def _link_reported_metrics(result: Result, predictions: TrialPredictions) -> tuple[TaskInfo, list[str]]:
    """Link a reported metric such as `val_acc` to the metric of the predictions that has the same value.

    Returns the task with these links, and a note for each reported metric that should have a link and has none.
    """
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
        link = _equal_metric(reported, {metric: computed[metric] for metric in alike})
        links.setdefault(name, set()).add(link)
        if alike and not link:
            notes.append(
                f"The reported {name} is not the {alike[0]} of the predictions, so the examples' own noise is not "
                f"counted. To score the predictions, set 'objective: {alike[0]}'."
            )
    # A name that both splits report needs the same link on both.
    computed_as = {name: link for name, (link, *others) in links.items() if link and not others}
    return task.model_copy(update={"computed_as": computed_as}), notes


def _equal_metric(reported: float, computed: Metrics) -> tuple[str, float] | None:
    """The first computed metric that equals a reported value, with the factor: 1, or 100 for a percentage."""
    for metric, value in computed.items():
        for factor in (1.0, 100.0):
            if value is not None and agree(reported, value * factor + 1e-12):
                return metric, factor
    return None
