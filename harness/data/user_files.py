"""Make a task from the user's own files: its kind, its classes and its splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.data.columns import Wanted
from harness.data.examples import Examples, split_off_dev
from harness.data.hub import local_path
from harness.data.labels import class_key, infer_kind, require_numbers, to_number
from harness.data.reading import Reading, read_file
from harness.data.source import TaskData
from harness.data.task import Task
from harness.data.wording import count, first_few, quote, setting
from harness.errors import InputError, suggest
from harness.metrics import Kind


@dataclass
class Classes:
    """The classes met so far, in order: key -> name, and key -> the label as the file writes it."""

    names: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)

    def add(self, reading: Reading) -> list[str]:
        """Give each label of a file a class, and return the keys of the new ones."""
        labels, new = reading.labels, []
        rows = np.bincount(labels.codes)

        def order(code: int) -> tuple[bool, float, str, int]:
            """Numbers by value, then words; of a class's spellings, the commonest first."""
            number = labels.numbers[code]
            return number is None, number or 0.0, labels.key(code), -rows[code]

        for code in sorted(labels.used, key=order):
            key, spelling = labels.key(code), labels.spellings[code]
            self.values.setdefault(key, spelling)
            if key not in self.names:
                self.names[key] = reading.class_names.get(
                    key, spelling if labels.numbers[code] is None else key
                )
                new.append(key)
        return new

    def indices(self, reading: Reading) -> NDArray[np.float64]:
        order = {key: index for index, key in enumerate(self.names)}
        return reading.labels.per_row(lambda code: order[reading.labels.key(code)])


def class_notes(reading: Reading) -> list[str]:
    """Point out labels that are nearly the same, merged or not, and a -1 that may mean no label."""
    labels, notes = reading.labels, []
    groups: dict[str, list[int]] = {}
    for code in labels.used:
        if labels.numbers[code] is None:
            groups.setdefault(labels.key(code).rstrip(".,;:!"), []).append(code)
    for codes in groups.values():
        if len(codes) > 1:
            verdict = "one class" if len(set(map(labels.key, codes))) == 1 else "different classes"
            spellings = first_few(quote(labels.spellings[code]) for code in codes)
            notes.append(f"{reading.path.name}: the labels {spellings} are read as {verdict}.")
    if -1 in labels.numbers and 2 in labels.numbers and -2 not in labels.numbers:
        notes.append(f"{reading.path.name}: -1 is read as a class. If it means no label, empty those cells.")
    return notes


def training_classes(train: Reading, named: Mapping[str, str] | None) -> Classes:
    if not named:
        classes = Classes()
        classes.add(train)
        return classes
    classes = Classes({class_key(label, to_number(label)): name for label, name in named.items()})
    listed = list(classes.names)
    if unlisted := classes.add(train):
        label = classes.values[unlisted[0]]
        row = train.labels.first_row(train.labels.spellings.index(label))
        raise InputError(
            f"{train.locate(row)}: the label {quote(label)} is not among the task's 'classes'. "
            f"Add it there or correct the row. {suggest(label, listed)}"
        )
    return classes


def kind_of(reading: Reading) -> Kind:
    if reading.class_names:
        return "classification"
    return infer_kind(reading.labels, reading.label_column or "", reading.path, reading.locate)


def values_of(reading: Reading) -> NDArray[np.float64]:
    require_numbers(reading.labels, reading.locate)
    return reading.labels.per_row(reading.labels.numbers.__getitem__)


def load_user_files(task: Task) -> TaskData:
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
            f"{reading.path}: found no labels in the columns {first_few(map(quote, reading.all_columns))}. "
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
                f"({first_few(quote(shown[int(index)]) for index in unseen)}); each gets a class of its own."
            )
    return notes
