"""A test by ranks, in which a run that failed has a place: the last."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.stats.significance import Estimate
from harness.metrics import Array
from harness.metrics.values import ranks

Block = Sequence[tuple[float, Array]]
"""Arms whose runs are ranked together, such as those of one data set. Each is a weight and the runs' values."""


def rank_test(blocks: Sequence[Block], seeds: int) -> Estimate:
    """Test the weighted sum of the arms' mean ranks. For two arms, this is Mann and Whitney's test.

    The variance is that over all ways to deal a block's runs to its arms, or else the larger one that arms of unequal
    spreads have (Brunner and Munzel 2000). Student's t keeps few runs from deciding.

    Args:
        blocks: The arms, whose weights add up to 0 in each block. A value may be infinite.
        seeds: How many seeds the runs come from, for forecasts of more.

    Example:
        An arm that wins wherever it finishes, but finishes only half its runs, is no better:

        >>> risky, safe = np.array([9, 9, -np.inf, -np.inf]), np.array([1, 2, 3, 4])
        >>> float(rank_test([[(1, risky), (-1, safe)]], seeds=4).difference)
        0.0
    """
    difference = variance = freedom = 0.0
    for block in blocks:
        weights = np.array([weight for weight, _ in block])
        counts = np.array([len(values) for _, values in block])
        places = ranks(np.concatenate([values for _, values in block])) / counts.sum()
        by_arm = np.split(places, counts.cumsum()[:-1])
        difference += weights @ np.array([own.mean() for own in by_arm])
        dealt = places.var(ddof=1) * (weights**2 / counts).sum()
        variance += max(dealt, _unequal_variance(block, by_arm))
        freedom += counts.sum() - len(block)
    test = Estimate.from_seeds(round(difference, 12), variance, seeds, max(freedom, 1) / max(seeds - 1, 1))
    return replace(test, is_on_ranks=True)


def _unequal_variance(block: Block, places: Sequence[Array]) -> float:
    """The variance of a block's weighted mean ranks, without assuming that the arms have equal spreads.

    It comes from each run's influence on its own rank and on the other runs' ranks. `places` holds each arm's ranks,
    divided by the number of runs in the block.
    """
    if min(map(len, places)) < 2:
        return 0.0
    pooled = np.concatenate([values for _, values in block])
    on_others = np.zeros(len(pooled))
    for weight, values in block:
        ordered = np.sort(values)
        below = (ordered.searchsorted(pooled, "left") + ordered.searchsorted(pooled, "right")) / 2
        on_others -= weight * below / (len(values) * len(pooled))
    variance, start = 0.0, 0
    for (weight, _), own in zip(block, places, strict=True):
        influences = weight * own / len(own) + on_others[start : start + len(own)]
        variance += len(own) * influences.var(ddof=1)
        start += len(own)
    return variance
