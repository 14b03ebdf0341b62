"""Each example's influence on a metric: n times the first-order effect of adding it once more.

It turns a metric that is not a mean into one, so that one test serves them all. Influences sum to zero.
Accuracy, Pearson and RMSE broadcast over leading axes, with examples on the last.
"""

from collections.abc import Callable

import numpy as np

from harness.metrics import Array, confusion, f1, mcc, one_against_rest, ranks


def _centred(values: Array) -> Array:
    return values - values.mean(-1, keepdims=True)


def _standardised(values: Array) -> Array:
    return _centred(values) / values.std(-1, keepdims=True)


def _accuracy(labels: Array, predictions: Array) -> Array:
    return _centred((labels == predictions).astype(np.float64))


def _macro_f1(labels: Array, predictions: Array) -> Array:
    true, guessed = labels.astype(np.int64), predictions.astype(np.int64)
    joint = confusion(true, guessed) / len(true)
    support = joint.sum(0) + joint.sum(1)
    each = 2 * joint.diagonal() / np.where(support > 0, support, 1)
    slope = (2 * (true == guessed) - each[true]) / support[true] - each[guessed] / support[guessed]
    return _centred(slope / np.count_nonzero(support))


def _f1(is_positive: Array, said_positive: Array) -> Array:
    counted = is_positive.astype(np.float64) + said_positive
    return (2 * (is_positive & said_positive) - f1(is_positive, said_positive) * counted) / (
        counted.mean() or 1
    )


def _auc(labels: Array, probabilities: Array) -> Array:
    """From DeLong's placements: the share of the other side's examples that an example is rightly ranked against."""
    problems, total = one_against_rest(labels, probabilities), np.zeros(len(labels))
    for members, scores in problems:
        overall = ranks(scores)
        for side, sign in ((members, 1), (~members, -1)):
            others_below = overall[side] - ranks(scores[side])
            total[side] += sign * _centred(others_below / (~side).sum()) / side.mean() / len(problems)
    return total


def _mcc(labels: Array, predictions: Array) -> Array:
    value = mcc(labels, predictions)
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


def _pearson(labels: Array, predictions: Array) -> Array:
    if _is_constant(labels, predictions):
        return np.zeros(predictions.shape)
    x, y = _standardised(labels), _standardised(predictions)
    product = x * y
    return product - product.mean(-1, keepdims=True) * (x * x + y * y) / 2


def _through_ranks(own: Array, other: Array) -> Array:
    """What an example does to Spearman's rho by pushing up the ranks of the examples above it."""
    x, y = _standardised(own), _standardised(other)
    slope = (y - np.mean(x * y) * x) / own.std()
    _, group = np.unique(own, return_inverse=True)
    by_rank = np.bincount(group, weights=slope)
    return _centred((by_rank[::-1].cumsum()[::-1] - by_rank / 2)[group])


def _spearman(labels: Array, predictions: Array) -> Array:
    if _is_constant(labels, predictions):
        return np.zeros(len(labels))
    x, y = ranks(labels), ranks(predictions)
    return _pearson(x, y) + _through_ranks(x, y) + _through_ranks(y, x)


def _rmse(labels: Array, predictions: Array) -> Array:
    squares = (labels - predictions) ** 2
    root = np.sqrt(squares.mean(-1, keepdims=True))
    return _centred(squares) / (2 * np.where(root > 0, root, 1))


INFLUENCE: dict[str, Callable[[Array, Array], Array]] = {
    "accuracy": _accuracy,
    "macro_f1": _macro_f1,
    "mcc": _mcc,
    "auc": _auc,
    "f1": _f1,
    "pearson": _pearson,
    "spearman": _spearman,
    "rmse": _rmse,
}
