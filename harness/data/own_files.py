"""A task made from the user's own files."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from harness.data.classes import Classes, class_notes, training_classes
from harness.data.columns import Wanted
from harness.data.examples import Examples
from harness.data.hub import local_path
from harness.data.labels import infer_kind, require_numbers
from harness.data.reading import Reading, read_file
from harness.data.sampling import split_off_dev
from harness.data.source import TaskData
from harness.data.wording import count, listing, quote, setting
from harness.errors import InputError
from harness.metrics import Kind
from harness.spec.task import Task


def kind_of(reading: Reading) -> Kind:
    if reading.class_names:
        return "classification"
    return infer_kind(reading.labels, reading.label_column or "", reading.path, reading.locate)


def values_of(reading: Reading) -> NDArray[np.float64]:
    require_numbers(reading.labels, reading.locate)
    return reading.labels.per_row(reading.labels.numbers.__getitem__)


def load_own(task: Task) -> TaskData:
    readings = _read_files(task)
    train = readings["train"]
    kind = task.kind or ("classification" if task.classes else kind_of(train))
    if kind == "regression" and task.classes:
        raise InputError(f"{train.path}: a regression task has no 'classes'. Remove them or 'kind'.")
    notes = _inference_notes(task, train, kind)
    classes = training_classes(train, task.classes) if kind == "classification" else None
    splits: dict[str, Examples] = {}
    for split, reading in readings.items():
        if split == "test" and _hidden(reading, train):
            labels = np.full(len(reading.lines), np.nan)
        elif classes:
            classes.add(reading)
            labels = classes.indices(reading)
            notes += class_notes(reading)
        else:
            labels = values_of(reading)
        splits[split], remarks = reading.examples(labels, keep_all=split == "test")
        notes += remarks
    if len(np.unique(splits["train"].labels)) < 2:
        raise InputError(
            f"{train.path}: every row has the same {quote(train.label_column or '')}, so there is nothing "
            f"to learn. Add other rows, or name another {setting('label')}."
        )
    notes += _label_notes(splits, readings, classes)
    if "dev" not in splits:
        splits |= split_off_dev(splits["train"], task.dev_fraction, str(train.path), classes=bool(classes))
        notes.append(
            f"{train.path.name}: with no dev file, set aside {count(len(splits['dev']), 'row')} as dev."
        )
    scale = splits["train"].labels
    return TaskData(
        kind=kind,
        classes=tuple(classes.names.values()) if classes else (),
        values=tuple(classes.values.get(key, key) for key in classes.names) if classes else (),
        label_range=None if classes else (float(scale.min()), float(scale.max())),
        splits=splits,
        max_length=None,
        source=train.path.name,
        notes=tuple(notes),
    )


def _read_files(task: Task) -> dict[str, Reading]:
    assert task.train is not None
    train = read_file(local_path(task.train), Wanted(task.text, task.label), task.format)
    readings = {"train": _with_labels(train)}
    for split, location in (("dev", task.dev), ("test", task.test)):
        if location:
            wanted = Wanted(
                task.text,
                task.label,
                texts=len(train.texts),
                labels="infer" if split == "dev" else "if_named",
                usual_text=train.text_columns,
                usual_label=train.label_column or "",
            )
            reading = read_file(local_path(location), wanted, task.format)
            readings[split] = _with_labels(reading) if split == "dev" else reading
    return readings


def _with_labels(reading: Reading) -> Reading:
    if not reading.labels.used:
        raise InputError(
            f"{reading.path}: found no labels in the columns {listing(map(quote, reading.all_columns))}. "
            f"Name the column with {setting('label')}; a file with no labels can only be the 'test' file."
        )
    return reading


def _hidden(test: Reading, train: Reading) -> bool:
    """Whether a test file has -1 for every label, as those from the Hub do."""
    return (
        set(test.labels.numbers) <= {-1, None}
        and -1 in test.labels.numbers
        and -1 not in train.labels.numbers
    )


def _inference_notes(task: Task, train: Reading, kind: Kind) -> list[str]:
    inferred = {
        f"text {' + '.join(map(quote, train.text_columns))}": task.text,
        f"label {quote(train.label_column or '')}": task.label,
        f"kind {kind}": task.kind or task.classes,
    }
    found = [phrase for phrase, given in inferred.items() if not given]
    return [f"{train.path.name}: inferred {', '.join(found)}."] if found else []


def _label_notes(
    splits: Mapping[str, Examples], readings: Mapping[str, Reading], classes: Classes | None
) -> list[str]:
    notes = []
    for split, examples in splits.items():
        name, known = readings[split].path.name, examples.labels[~np.isnan(examples.labels)]
        if 0 < len(known) < len(examples):
            notes.append(
                f"{name}: {count(len(examples) - len(known), 'row')} with no label, so it is not scored."
            )
        if classes and len(unseen := np.setdiff1d(known, splits["train"].labels)):
            shown = list(classes.names.values())
            notes.append(
                f"{name}: {count(len(unseen), 'label')} never seen in training "
                f"({listing(quote(shown[int(index)]) for index in unseen)}); each gets a class of its own."
            )
    return notes
