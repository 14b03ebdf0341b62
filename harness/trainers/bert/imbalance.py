"""Work out a task's class weights and positive class, from the class names that a user gives."""

from collections.abc import Mapping

import numpy as np

from harness.data.examples import Examples
from harness.data.labels import class_key
from harness.data.source import TaskData
from harness.data.task import Task
from harness.errors import InputError, suggest
from harness.numerals import to_number


def class_index(given: str, data: TaskData, key: str) -> int:
    """Find the index of a class by label or by name.

    If nothing matches exactly, `1.0` finds `1` and `True` finds `true`, as in a data file.

    Args:
        given: The label or name that the user wrote.
        data: The task's data.
        key: The setting in which the user wrote it, for error messages.
    """
    if not data.classes:
        raise InputError(f"{key}: a regression task has no classes. Remove it.")
    spellings = list(zip(data.values, data.classes, strict=True))
    found = [index for index, names in enumerate(spellings) if given in names]
    if not found:
        found = [
            index for index, names in enumerate(spellings) if _normalised(given) in map(_normalised, names)
        ]
    if not found:
        known = dict.fromkeys((*data.values, *data.classes))
        raise InputError(f"{key}: the data has no class '{given}'. {suggest(given, known)}")
    if len(found) > 1:
        raise InputError(
            f"{key}: '{given}' could mean several classes. Give them distinct names in 'classes'."
        )
    return found[0]


def _normalised(text: str) -> str:
    return class_key(text, to_number(text))


def class_weights(task: Task, data: TaskData, train: Examples) -> tuple[float, ...]:
    """The weight of each class in a task's loss. Empty if all the weights are 1."""
    if not task.class_weights:
        return ()
    if not data.classes:
        raise InputError("class_weights: a regression task has no classes. Remove it.")
    counts = np.bincount(train.labels.astype(int), minlength=len(data.classes))
    if task.class_weights == "balanced":
        weights = np.where(counts, len(train) / (np.count_nonzero(counts) * np.maximum(counts, 1)), 1.0)
    else:
        given = {
            class_index(name, data, "class_weights"): weight for name, weight in task.class_weights.items()
        }
        if len(given) < len(task.class_weights):
            raise InputError("class_weights: a class is given twice. Name each once.")
        weights = np.array([given.get(index, 1.0) for index in range(len(counts))])
    if not weights @ counts:
        raise InputError("class_weights: every training row has weight 0. Raise one.")
    if (weights == 1).all():
        return ()
    return tuple(weights.tolist())


def positive_class(task: Task, data: TaskData, splits: Mapping[str, Examples]) -> int | None:
    """The index of the class whose F1 is measured, or None if the task has no such class.

    Raises InputError if the dev or holdout split lacks the classes that the task's metric needs.
    """
    named = task.positive_class
    if named is None and task.metric == "f1":
        if sorted(map(_normalised, data.values)) != [_normalised("0"), _normalised("1")]:
            raise InputError(
                f"'f1' measures one class: name it with 'positive_class' ({', '.join(data.classes[:10])}), or use "
                "'macro_f1' for the mean over all classes."
            )
        named = next(value for value in data.values if _normalised(value) == _normalised("1"))
    positive = None
    if named is not None:
        positive = class_index(named, data, "positive_class")
    for split in splits.keys() & {"dev", "holdout"}:
        present = np.unique(splits[split].labels)
        if task.metric == "auc" and len(present) < 2:
            raise InputError(f"'auc' needs two classes in the {split} split, which has one. Use more rows.")
        if task.metric == "f1" and positive not in present:
            raise InputError(f"the {split} split has no row of '{named}', so 'f1' would be 0. Use more rows.")
    return positive
