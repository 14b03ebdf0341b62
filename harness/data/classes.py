"""The classes of a user's task: their order, their names, and labels that look like slips."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.data.labels import class_key, to_number
from harness.data.reading import Reading
from harness.data.wording import listing, quote
from harness.errors import InputError, suggest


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
            spellings = listing(quote(labels.spellings[code]) for code in codes)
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
