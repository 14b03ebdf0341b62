"""Examples that come in groups, such as tasks or passages. The groups are then the sample (Miller 2024)."""

from dataclasses import replace

import numpy as np

from analysis.stats.significance import ExampleNoise, example_noise
from harness.metrics import Array

MANY_CLUSTERS = 10
EVEN_ENOUGH = 0.75
"""The least ratio of the effective number of clusters to their real number that the usual formula is used for."""


def clustered_noise(differences: Array, clusters: Array | None) -> ExampleNoise:
    """The noise that the choice of examples, or of whole clusters, adds to a mean difference.

    Many clusters of similar sizes get the usual clustered error, on G - 1 degrees of freedom. That is too small where
    a few clusters hold most examples. Those get the jackknife, and the freedom of their effective number.

    Args:
        differences: The differences, of shape (seeds, examples).
        clusters: Each example's cluster, as a number from 0. There are at least two. None if there are no clusters.
    """
    if clusters is None:
        return example_noise(differences)
    sizes = np.bincount(clusters)
    count, examples = len(sizes), len(clusters)
    centred = differences - differences.mean(-1, keepdims=True)
    totals = np.stack([np.bincount(clusters, weights=row) for row in centred])
    effective = examples**2 / float(sizes @ sizes)
    if count >= MANY_CLUSTERS and effective >= EVEN_ENOUGH * count:
        return example_noise(totals * count / examples)
    return replace(example_noise(totals * (count - 1) / (examples - sizes)), examples=effective)
