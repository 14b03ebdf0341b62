"""Make a task from the user's own files: its kind, its classes and its splits."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.data.columns import Wanted
from harness.data.examples import Examples, split_off_dev
from harness.data.hub import local_path
from harness.data.labels import (
    MULTI_LABEL,
    Labels,
    class_key,
    infer_kind,
    lists_among,
    require_numbers,
)
from harness.data.reading import Reading, read_file
from harness.data.source import TaskData
from harness.data.task import Task
from harness.errors import InputError, suggest
from harness.metrics import Kind
from harness.numerals import to_number
from harness.wording import count, first_few, quote, setting


@dataclass
class Classes:
    """The classes met so far, in order: key -> name, and key -> the label as the file writes it."""

    names: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    apart: frozenset[str] = frozenset()
    """The keys, such as `1.1`, under which the user has listed several classes. There each spelling is a key."""

    def key(self, labels: Labels, code: int) -> str:
        return labels.spellings[code] if labels.key(code) in self.apart else labels.key(code)

    def add(self, reading: Reading) -> list[str]:
        """Give each label of a file a class, and return the keys of the new ones."""
        labels, new = reading.labels, []
        rows = np.bincount(labels.codes)

        def order(code: int) -> tuple[bool, float, str, int]:
            """Numbers by value, then words; of a class's spellings, the commonest first."""
            number = labels.numbers[code]
            return number is None, number or 0.0, labels.key(code), -rows[code]

        for code in sorted(labels.used, key=order):
            key, spelling = self.key(labels, code), labels.spellings[code]
            self.values.setdefault(key, spelling)
            if key not in self.names:
                self.names[key] = reading.class_names.get(
                    key, spelling if labels.numbers[code] is None else key
                )
                new.append(key)
        return new

    def indices(self, reading: Reading) -> NDArray[np.float64]:
        order = {key: index for index, key in enumerate(self.names)}
        return reading.labels.per_row(lambda code: order[self.key(reading.labels, code)])


def label_notes(reading: Reading, classes: Classes | None) -> list[str]:
    """Point out every label that may not mean what it is read as. `classes` is None for regression."""
    labels, notes = reading.labels, []

    def shown(codes: list[int]) -> str:
        return first_few(quote(labels.spellings[code]) for code in codes)

    groups: dict[str, list[int]] = {}
    for code in labels.used:
        groups.setdefault(labels.key(code).rstrip(".,;:!"), []).append(code)
    merged_numbers = []
    for codes in groups.values():
        merged = len({classes.key(labels, code) if classes else "" for code in codes}) == 1
        if labels.numbers[codes[0]] is None:
            if len(codes) > 1:
                notes.append(
                    f"the labels {shown(codes)} are read as {'one class' if merged else 'different classes'}."
                )
        elif merged and len({re.sub(r"[.,]0*$", "", labels.spellings[code]) for code in codes}) > 1:
            merged_numbers.append(codes)
    if merged_numbers:
        others = f" (and {count(len(merged_numbers) - 1, 'more such case')})" * (len(merged_numbers) > 1)
        notes.append(
            f"the labels {shown(merged_numbers[0])} are read as one number{others}. If they are different "
            "classes, list each under the task's 'classes'."
        )
    if lists := lists_among(labels):
        read = "one class each" if classes else "numbers with a decimal comma"
        notes.append(f"labels such as {shown(lists[:3])} are read as {read}, but may be lists. {MULTI_LABEL}")
    if classes and -1 in labels.numbers and 2 in labels.numbers and -2 not in labels.numbers:
        notes.append("-1 is read as a class. If it means no label, empty those cells.")
    return [f"{reading.path.name}: {note}" for note in notes]


def training_classes(train: Reading, named: Mapping[str, str] | None) -> Classes:
    if not named:
        classes = Classes()
        classes.add(train)
        return classes
    keys = {label: class_key(label, to_number(label)) for label in named}
    # Two spellings with one name are meant as one class.
    names = Counter(key for key, _ in {(keys[label], name) for label, name in named.items()})
    apart = frozenset(key for key, times in names.items() if times > 1)
    classes = Classes(
        {label if key in apart else key: named[label] for label, key in keys.items()}, apart=apart
    )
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
        else:
            labels = values_of(reading)
        if not np.isnan(labels).all():
            notes += label_notes(reading, classes)
        splits[split], remarks = reading.examples(labels, keep_all=split == "test")
        notes += remarks
    if len(np.unique(splits["train"].labels)) < 2:
        raise InputError(
            f"{train.path}: every row has the same {quote(train.label_column or '')}, so there is nothing "
            f"to learn. Add other rows, or name another {setting('label')}."
        )
    notes += _split_notes(splits, readings, classes)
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


def _split_notes(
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
