"""Find the step in which a metric moves. Runs on a coarse metric often agree by luck, which shows no certainty."""

import numpy as np

from harness.metrics import Array

MOST_DECIMALS = 8
MOST_PARTS = 64
"""The step is looked for down to this fraction of the smallest gap between two values."""
ROUNDING_VARIANCE = 1 / 12
"""The variance that rounding to a step of 1 adds to a value."""


def resolution(values: Array) -> float:
    """The largest step of which all values are multiples, as far as their printed digits tell. 0 if there is none.

    Example:
        Accuracies on 38 examples, printed with four digits:

        >>> round(1 / resolution(np.array([0.9211, 0.9474, 0.8684])))
        38
        >>> resolution(np.array([0.1, np.pi, np.e]))
        0.0
    """
    largest = float(np.abs(values).max())
    gaps = np.diff(np.unique(np.append(values, 0)))
    gaps = gaps[gaps > 1e-7 * largest]
    if not len(gaps):
        return 0.0
    unit = _last_digit(values)
    # Single precision leaves an error in the seventh digit.
    slack = max(unit, 2e-7 * largest)
    for parts in range(1, MOST_PARTS + 1):
        step = largest / round(largest * parts / gaps.min())
        if step < 10 * slack:
            break
        if np.abs(values - step * np.round(values / step)).max() <= slack:
            return float(step)
    if not unit:
        return 0.0
    return unit * int(np.gcd.reduce(np.round(values / unit).astype(np.int64)))


def _last_digit(values: Array) -> float:
    """The unit to which the values were rounded, such as 0.01 for two decimals, or 0 if they were not."""
    if np.abs(values).max() > 1e9:
        return 0.0
    for decimals in range(MOST_DECIMALS + 1):
        if np.allclose(values.round(decimals), values, rtol=1e-12, atol=0):
            return 10.0**-decimals
    return 0.0
