"""Task metrics and the total score. An undefined metric is None, never NaN."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["classification", "regression"]
Direction = Literal["maximize", "minimize"]


def confusion(labels: Array, predictions: Array, classes: int = 0) -> Array:
    """Counts, with the true class by row."""
    true, guessed = labels.astype(np.int64), predictions.astype(np.int64)
    size = max(classes, int(true.max()) + 1, int(guessed.max()) + 1)
    return np.bincount(true * size + guessed, minlength=size * size).reshape(size, size)


def ranks(values: Array) -> Array:
    """Ranks from 1, with ties sharing their mean rank."""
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
    joint = confusion(labels, predictions) / len(labels)
    true, guessed = joint.sum(1), joint.sum(0)
    if np.count_nonzero(true) < 2 or np.count_nonzero(guessed) < 2:
        return None
    return float((joint.trace() - true @ guessed) / np.sqrt((1 - true @ true) * (1 - guessed @ guessed)))


def f1(is_positive: Array, said_positive: Array) -> float:
    """The F1 of one class, from booleans. It is 0 if the class is neither present nor predicted."""
    return 2 * int(np.sum(is_positive & said_positive)) / max(int(is_positive.sum() + said_positive.sum()), 1)


def one_against_rest(labels: Array, probabilities: Array) -> list[tuple[Array, Array]]:
    """For each class that is present, which examples are of it, and their probabilities of it.

    Two classes make one such problem, and a single class none.
    """
    present = np.unique(labels).astype(np.int64)
    if len(present) < 2:
        return []
    return [(labels == index, probabilities[:, index]) for index in present[probabilities.shape[1] == 2 :]]


def auc(labels: Array, probabilities: Array) -> float | None:
    """The area under the ROC curve. With more than two classes, the mean over each against the rest."""
    areas = [
        (ranks(scores)[members].mean() - (members.sum() + 1) / 2) / (~members).sum()
        for members, scores in one_against_rest(labels, probabilities)
    ]
    return float(np.mean(areas)) if areas else None


def by_class(labels: Array, predictions: Array, classes: int) -> dict[str, Array]:
    """Each class's precision, recall, F1 and number of examples. A share of nothing is 0."""
    counts = confusion(labels, predictions, classes)
    right, true, guessed = counts.diagonal(), counts.sum(1), counts.sum(0)
    return {
        "precision": right / np.maximum(guessed, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(true + guessed, 1),
        "examples": true,
    }


def pearson(labels: Array, predictions: Array) -> float | None:
    if np.ptp(labels) == 0 or np.ptp(predictions) == 0:
        return None
    return float(np.corrcoef(labels.astype(np.float64), predictions.astype(np.float64))[0, 1])


def spearman(labels: Array, predictions: Array) -> float | None:
    return pearson(ranks(labels), ranks(predictions))


def rmse(labels: Array, predictions: Array) -> float:
    return float(np.sqrt(np.mean((labels.astype(np.float64) - predictions) ** 2)))


# The first metric of a kind is its default.
METRICS: dict[Kind, dict[str, Callable[[Array, Array], float | None]]] = {
    "classification": {"accuracy": accuracy, "macro_f1": macro_f1, "mcc": mcc},
    "regression": {"pearson": pearson, "spearman": spearman, "rmse": rmse},
}
OPTIONAL_METRICS: dict[str, Callable[[Array, Array], float | None]] = {"auc": auc, "f1": f1}
"""Those that a classification task has only if it asks. They need probabilities, or a positive class."""
CORRELATIONS = frozenset({"mcc", "pearson", "spearman"})


def measure(kind: Kind, labels: Array, predictions: Array) -> dict[str, float | None]:
    return {name: metric(labels, predictions) for name, metric in METRICS[kind].items()}


def score_scale(metric: str) -> tuple[float, float]:
    """The slope and offset with which a metric enters the total, where higher is better."""
    if metric in CORRELATIONS:
        return 0.5, 0.5
    return (-1.0, 0.0) if metric == "rmse" else (1.0, 0.0)


def total_score(terms: Iterable[tuple[float, tuple[float, float], float | None]]) -> float:
    """The weighted mean over (weight, scale, value). An undefined correlation counts as 0."""
    total = weights = 0.0
    for weight, (slope, offset), value in terms:
        total += weight * (offset + slope * (value or 0.0))
        weights += weight
    return total / weights


LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|latency|regret"
    r"|(?<![a-z])(r?msl?e|mae|s?mape|nll|ppl|bp[bc]|[wcet]er|err|fid|ece|brier|f[pn]r)(?![a-z])",
    re.IGNORECASE,
)


def usual_direction(metric: str) -> Direction:
    """Which way a metric is better, going by its name."""
    return "minimize" if LOWER_IS_BETTER.search(metric) else "maximize"


def margin_warning(margin: float | None) -> str:
    """For a score from 0 to 1, a warning if the margin looks like percentage points."""
    if margin is None or margin < 0.1:
        return ""
    return (
        f"The margin, {margin:g}, is large for a score from 0 to 1. "
        f"For {margin:g} percentage points, write {margin / 100:g}."
    )
