"""Load a task from the user's own files: infer the kind of task, collect the classes and make the splits."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
    """The classes of a task, in order. Each file that is added can bring new classes."""

    names: dict[str, str] = field(default_factory=dict)
    """The name that reports show, by class key."""
    values: dict[str, str] = field(default_factory=dict)
    """The label as the file spells it, by class key."""
    split_keys: frozenset[str] = frozenset()
    """The class keys that the user has split into several classes, as with `1.1` and `1.10`. For labels with
    such a key, the spelling serves as the key."""

    def key(self, labels: Labels, code: int) -> str:
        """Return the text that identifies the class of the label with the index `code` in `labels`."""
        key = labels.key(code)
        if key in self.split_keys:
            return labels.spellings[code]
        return key

    def add(self, reading: Reading) -> list[str]:
        """Give each label of a file a class, and return the keys of the classes that are new."""
        labels = reading.labels
        rows = np.bincount(labels.codes)

        def order(code: int) -> tuple[bool, float, str, int]:
            """Sort numbers by value, then words. Within a class, the commonest spelling comes first."""
            number = labels.numbers[code]
            return number is None, number or 0.0, labels.key(code), -rows[code]

        has_words = any(labels.numbers[code] is None for code in labels.used)
        new_keys = []
        for code in sorted(labels.used, key=order):
            key, spelling = self.key(labels, code), labels.spellings[code]
            self.values.setdefault(key, spelling)
            if key not in self.names:
                # `1.0` is how a data frame writes the class 1, but `1.10` may be a version.
                number = labels.numbers[code]
                is_whole = number is not None and number.is_integer()
                default_name = key if is_whole and not has_words else spelling
                self.names[key] = reading.class_names.get(key, default_name)
                new_keys.append(key)
        return new_keys

    def indices(self, reading: Reading) -> NDArray[np.float64]:
        """Return the class index of each row of a file, or NaN for a row with no label."""
        index_of_key = {key: index for index, key in enumerate(self.names)}
        return reading.labels.per_row(lambda code: index_of_key[self.key(reading.labels, code)])


def label_notes(reading: Reading, classes: Classes | None) -> list[str]:
    """Return notes for the user on the labels that may have been misread. `classes` is None for regression."""
    labels = reading.labels
    notes = _similar_spelling_notes(labels, classes)
    lists = lists_among(labels)
    if lists:
        read_as = "one class each" if classes else "numbers with a decimal comma"
        notes.append(
            f"labels such as {_show(labels, lists[:3])} are read as {read_as}, but may be lists. {MULTI_LABEL}"
        )
    # Among 0, 1, 2..., -1 often means no label. Beside only 0 and 1, or beside -2, it is part of the scale.
    if classes and -1 in labels.numbers and 2 in labels.numbers and -2 not in labels.numbers:
        notes.append("-1 is read as a class. If it means no label, empty those cells.")
    return [f"{reading.path.name}: {note}" for note in notes]


def _show(labels: Labels, codes: list[int]) -> str:
    """List the spellings of labels for a message."""
    return first_few(quote(labels.spellings[code]) for code in codes)


def _similar_spelling_notes(labels: Labels, classes: Classes | None) -> list[str]:
    """Say how labels with similar spellings are read, such as `Yes`, `yes` and `yes.`, or `1.1` and `1.10`."""
    groups: dict[str, list[int]] = {}
    for code in labels.used:
        groups.setdefault(labels.key(code).rstrip(".,;:!"), []).append(code)
    notes, merged_numbers = [], []
    for codes in groups.values():
        if len(codes) == 1:
            continue
        merged = classes is None or len({classes.key(labels, code) for code in codes}) == 1
        if labels.numbers[codes[0]] is None:
            read_as = "one class" if merged else "different classes"
            notes.append(f"the labels {_show(labels, codes)} are read as {read_as}.")
            continue
        # That `1` and `1.0` are one number needs no note.
        spellings = {re.sub(r"[.,]0*$", "", labels.spellings[code]) for code in codes}
        if merged and len(spellings) > 1:
            merged_numbers.append(codes)
    if merged_numbers:
        first, *others = merged_numbers
        note = f"the labels {_show(labels, first)} are read as one number"
        if others:
            note += f" (and {count(len(others), 'more such case')})"
        notes.append(f"{note}. If they are different classes, list each under the task's 'classes'.")
    return notes


def training_classes(train: Reading, listed: Mapping[str, str] | None) -> Classes:
    """Collect the classes of a training file. If the task lists `classes`, every label must be listed."""
    classes = _listed_classes(listed or {})
    listed_keys = list(classes.names)
    new_keys = classes.add(train)
    if listed and new_keys:
        label = classes.values[new_keys[0]]
        row = train.labels.first_row(train.labels.spellings.index(label))
        raise InputError(
            f"{train.locate(row)}: the label {quote(label)} is not among the task's 'classes'. "
            f"Add it there or correct the row. {suggest(label, listed_keys)}"
        )
    return classes


def _listed_classes(listed: Mapping[str, str]) -> Classes:
    """Make the classes that a task's `classes` key lists. `listed` maps each label to a name."""
    keys = {label: class_key(label, to_number(label)) for label in listed}
    # Two spellings with one name are meant as one class.
    named_keys = {(keys[label], name) for label, name in listed.items()}
    names_per_key = Counter(key for key, _ in named_keys)
    classes = Classes(split_keys=frozenset(key for key, names in names_per_key.items() if names > 1))
    for label, key in keys.items():
        if key in classes.split_keys:
            classes.names[label] = listed[label]
        else:
            classes.names[key] = listed[label]
    return classes


def kind_of(reading: Reading) -> Kind:
    """Infer the kind of task from a file's labels. A file with class names is for classification."""
    if reading.class_names:
        return "classification"
    return infer_kind(reading.labels, reading.label_column or "", reading.path, reading.locate)


def values_of(reading: Reading) -> NDArray[np.float64]:
    """Return each row's label as a number, or NaN for no label. Raise an InputError if a label is a word."""
    require_numbers(reading.labels, reading.locate)
    return reading.labels.per_row(reading.labels.numbers.__getitem__)


def load_user_files(task: Task) -> TaskData:
    """Load a task's `train`, `dev` and `test` files. With no dev file, part of the training rows is set aside."""
    readings = _read_files(task)
    train = readings["train"]
    kind = _kind(task, train)
    notes = _inference_notes(task, train, kind)
    classes = None
    if kind == "classification":
        classes = training_classes(train, task.classes)
    splits: dict[str, Examples] = {}
    for split, reading in readings.items():
        if split == "test" and _has_hidden_labels(reading, train):
            labels = np.full(len(reading.lines), np.nan)
        elif classes:
            classes.add(reading)
            labels = classes.indices(reading)
        else:
            labels = values_of(reading)
        if not np.isnan(labels).all():
            notes += label_notes(reading, classes)
        splits[split], row_notes = reading.examples(labels, keep_all=split == "test")
        notes += row_notes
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
    class_names: tuple[str, ...] = ()
    class_values: tuple[str, ...] = ()
    label_range = None
    if classes:
        class_names = tuple(classes.names.values())
        class_values = tuple(classes.values.get(key, key) for key in classes.names)
    else:
        label_range = (float(splits["train"].labels.min()), float(splits["train"].labels.max()))
    return TaskData(
        kind=kind,
        classes=class_names,
        values=class_values,
        label_range=label_range,
        splits=splits,
        max_length=None,
        source=train.path.name,
        notes=tuple(notes),
    )


def _kind(task: Task, train: Reading) -> Kind:
    """Return the kind of task that the settings give or imply, or else infer the kind from the labels."""
    if not task.classes:
        return task.kind or kind_of(train)
    if task.kind == "regression":
        raise InputError(f"{train.path}: a regression task has no 'classes'. Remove them or 'kind'.")
    return "classification"


def _read_files(task: Task) -> dict[str, Reading]:
    """Read a task's files, by split. The dev and test files prefer the columns that the training file used."""
    assert task.train is not None
    train = read_file(local_path(task.train), Wanted(task.text, task.label), task.format)
    _require_labels(train)
    readings = {"train": train}
    wanted = Wanted(
        task.text,
        task.label,
        texts=len(train.texts),
        training_text=train.text_columns,
        training_label=train.label_column or "",
    )
    if task.dev:
        readings["dev"] = read_file(local_path(task.dev), wanted, task.format)
        _require_labels(readings["dev"])
    if task.test:
        readings["test"] = read_file(local_path(task.test), replace(wanted, labels="if_named"), task.format)
    return readings


def _require_labels(reading: Reading) -> None:
    if not reading.labels.used:
        raise InputError(
            f"{reading.path}: found no labels in the columns {first_few(map(quote, reading.all_columns))}. "
            f"Name the column with {setting('label')}; a file with no labels can only be the 'test' file."
        )


def _has_hidden_labels(test: Reading, train: Reading) -> bool:
    """Whether a test file has -1 in place of every label, as test files from the Hub do."""
    test_numbers = set(test.labels.numbers) - {None}
    return test_numbers == {-1} and -1 not in train.labels.numbers


def _inference_notes(task: Task, train: Reading, kind: Kind) -> list[str]:
    """Tell the user which of the text columns, the label column and the kind were inferred."""
    inferred = []
    if not task.text:
        inferred.append(f"text {' + '.join(map(quote, train.text_columns))}")
    if not task.label:
        inferred.append(f"label {quote(train.label_column or '')}")
    if not task.kind and not task.classes:
        inferred.append(f"kind {kind}")
    if not inferred:
        return []
    return [f"{train.path.name}: inferred {', '.join(inferred)}."]


def _split_notes(
    splits: Mapping[str, Examples], readings: Mapping[str, Reading], classes: Classes | None
) -> list[str]:
    """Warn of a split that is only partly labelled, and of classes that training never sees."""
    notes = []
    for split, examples in splits.items():
        file_name = readings[split].path.name
        known = examples.labels[~np.isnan(examples.labels)]
        if 0 < len(known) < len(examples):
            notes.append(
                f"{file_name}: {count(len(examples) - len(known), 'row')} with no label, so it is not scored."
            )
        if not classes:
            continue
        class_names = list(classes.names.values())
        unseen = [class_names[int(index)] for index in np.setdiff1d(known, splits["train"].labels)]
        if unseen:
            notes.append(
                f"{file_name}: {count(len(unseen), 'label')} never seen in training "
                f"({first_few(map(quote, unseen))}); each gets a class of its own."
            )
    return notes
