"""Each metric's value, from labels and a model's outputs. An undefined value is None, never NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def confusion(labels: Array, predictions: Array, classes: int = 0) -> Array:
    """The confusion matrix in counts, with the true class by row and at least `classes` rows."""
    true, guessed = labels.astype(np.int64), predictions.astype(np.int64)
    size = max(classes, int(true.max()) + 1, int(guessed.max()) + 1)
    return np.bincount(true * size + guessed, minlength=size * size).reshape(size, size)


def ranks(values: Array) -> Array:
    """Each value's rank, where the smallest value has rank 1. Tied values share the mean of the tied ranks."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group]


def accuracy(labels: Array, predictions: Array) -> float:
    return float(np.mean(labels == predictions))


def macro_f1(labels: Array, predictions: Array) -> float:
    """The mean F1 over the classes that are present or predicted."""
    counts = confusion(labels, predictions)
    support = counts.sum(0) + counts.sum(1)
    return float(np.mean(2 * counts.diagonal()[support > 0] / support[support > 0]))


def mcc(labels: Array, predictions: Array) -> float | None:
    """Matthews' correlation coefficient. None if the labels or the predictions are all of one class."""
    joint = confusion(labels, predictions) / len(labels)
    true, guessed = joint.sum(1), joint.sum(0)
    if np.count_nonzero(true) < 2 or np.count_nonzero(guessed) < 2:
        return None
    return float((joint.trace() - true @ guessed) / np.sqrt((1 - true @ true) * (1 - guessed @ guessed)))


def f1(is_positive: Array, predicted_positive: Array) -> float:
    """The F1 of one class, from booleans. F1 is 0 if the class is neither present nor predicted."""
    hits = int(np.sum(is_positive & predicted_positive))
    return 2 * hits / max(int(is_positive.sum() + predicted_positive.sum()), 1)


def one_against_rest(labels: Array, probabilities: Array) -> list[tuple[Array, Array]]:
    """Split a classification into binary problems, one for each class in `labels` against all other classes.

    Each problem is a pair of arrays: whether each example is of the class, and each example's probability of the class.
    A task with two classes gives only one problem, and labels that are all of one class give none.
    """
    present = np.unique(labels).astype(np.int64)
    if len(present) < 2:
        return []
    if probabilities.shape[1] == 2:
        present = present[1:]
    return [(labels == index, probabilities[:, index]) for index in present]


def auc(labels: Array, probabilities: Array) -> float | None:
    """The area under the ROC curve. With more than two classes, the mean over each against the rest."""
    areas = [
        (ranks(scores)[members].mean() - (members.sum() + 1) / 2) / (~members).sum()
        for members, scores in one_against_rest(labels, probabilities)
    ]
    return float(np.mean(areas)) if areas else None


def by_class(labels: Array, predictions: Array, classes: int) -> dict[str, Array]:
    """Each class's precision, recall, F1 and number of examples. A rate whose denominator is 0 counts as 0."""
    counts = confusion(labels, predictions, classes)
    right, true, guessed = counts.diagonal(), counts.sum(1), counts.sum(0)
    return {
        "precision": right / np.maximum(guessed, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(true + guessed, 1),
        "examples": true,
    }


def pearson(labels: Array, predictions: Array) -> float | None:
    """Pearson's correlation. None if the labels or the predictions are constant."""
    if np.ptp(labels) == 0 or np.ptp(predictions) == 0:
        return None
    return float(np.corrcoef(labels.astype(np.float64), predictions.astype(np.float64))[0, 1])


def spearman(labels: Array, predictions: Array) -> float | None:
    return pearson(ranks(labels), ranks(predictions))


def rmse(labels: Array, predictions: Array) -> float:
    return float(np.sqrt(np.mean((labels.astype(np.float64) - predictions) ** 2)))


def example_mean(labels: Array, scores: Array) -> float:
    """The mean of scores that were given example by example. The labels play no part."""
    return float(np.mean(scores))
