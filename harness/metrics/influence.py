"""Each example's influence on a metric: n times the first-order effect of adding the example once more.

Influences turn a metric that is not a mean into one, so that one test serves all metrics. They sum to zero.
Each function has the name and the arguments of its metric in `values.py`.
Accuracy, Pearson and RMSE broadcast over leading axes, with examples on the last.
"""

import numpy as np

from harness.metrics import values
from harness.metrics.values import Array, confusion, one_against_rest, ranks


def _centred(array: Array) -> Array:
    return array - array.mean(-1, keepdims=True)


def _standardised(array: Array) -> Array:
    return _centred(array) / array.std(-1, keepdims=True)


def accuracy(labels: Array, predictions: Array) -> Array:
    return _centred((labels == predictions).astype(np.float64))


def macro_f1(labels: Array, predictions: Array) -> Array:
    true, guessed = labels.astype(np.int64), predictions.astype(np.int64)
    joint = confusion(true, guessed) / len(true)
    support = joint.sum(0) + joint.sum(1)
    each = 2 * joint.diagonal() / np.where(support > 0, support, 1)
    slope = (2 * (true == guessed) - each[true]) / support[true] - each[guessed] / support[guessed]
    return _centred(slope / np.count_nonzero(support))


def f1(is_positive: Array, predicted_positive: Array) -> Array:
    counted = is_positive.astype(np.float64) + predicted_positive
    value = values.f1(is_positive, predicted_positive)
    return (2 * (is_positive & predicted_positive) - value * counted) / (counted.mean() or 1)


def auc(labels: Array, probabilities: Array) -> Array:
    """Each example's influence on the AUC, computed from DeLong's placement values.

    A positive example's placement is the share of negative examples that score lower. A negative example's placement is
    the share of positive examples that score higher.
    """
    problems, total = one_against_rest(labels, probabilities), np.zeros(len(labels))
    for members, scores in problems:
        overall = ranks(scores)
        for side, sign in ((members, 1), (~members, -1)):
            others_below = overall[side] - ranks(scores[side])
            total[side] += sign * _centred(others_below / (~side).sum()) / side.mean() / len(problems)
    return total


def mcc(labels: Array, predictions: Array) -> Array:
    value = values.mcc(labels, predictions)
    if value is None:
        return np.zeros(len(labels))
    true, guessed = labels.astype(np.int64), predictions.astype(np.int64)
    joint = confusion(true, guessed) / len(true)
    rows, columns = joint.sum(1), joint.sum(0)
    row_spread, column_spread = 1 - rows @ rows, 1 - columns @ columns
    numerator = ((true == guessed) - columns[true] - rows[guessed]) / np.sqrt(row_spread * column_spread)
    return _centred(numerator + value * (rows[true] / row_spread + columns[guessed] / column_spread))


def _is_constant(labels: Array, predictions: Array) -> bool:
    return bool(np.ptp(labels) == 0 or np.ptp(predictions) == 0)


def pearson(labels: Array, predictions: Array) -> Array:
    if _is_constant(labels, predictions):
        return np.zeros(predictions.shape)
    x, y = _standardised(labels), _standardised(predictions)
    product = x * y
    return product - product.mean(-1, keepdims=True) * (x * x + y * y) / 2


def _through_ranks(own: Array, other: Array) -> Array:
    """The part of each example's influence on Spearman's rho that comes from raising the ranks of higher examples.

    `own` holds the ranks of the variable whose ranks shift, and `other` the ranks of the second variable.
    """
    x, y = _standardised(own), _standardised(other)
    slope = (y - np.mean(x * y) * x) / own.std()
    _, group = np.unique(own, return_inverse=True)
    by_rank = np.bincount(group, weights=slope)
    return _centred((by_rank[::-1].cumsum()[::-1] - by_rank / 2)[group])


def spearman(labels: Array, predictions: Array) -> Array:
    if _is_constant(labels, predictions):
        return np.zeros(len(labels))
    x, y = ranks(labels), ranks(predictions)
    return pearson(x, y) + _through_ranks(x, y) + _through_ranks(y, x)


def rmse(labels: Array, predictions: Array) -> Array:
    squares = (labels - predictions) ** 2
    root = np.sqrt(squares.mean(-1, keepdims=True))
    return _centred(squares) / (2 * np.where(root > 0, root, 1))


def example_mean(labels: Array, scores: Array) -> Array:
    return _centred(scores)
