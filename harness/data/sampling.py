"""Fixed samples and splits. They depend on the data alone, so every arm and seed sees the same rows."""

import numpy as np

from harness.data.examples import Examples
from harness.errors import InputError
from harness.streams import stream


def sample(examples: Examples, most: int | None, *labels: str) -> Examples:
    """At most `most` rows, shuffled. A smaller sample is the start of a larger one."""
    if most is None:
        return examples
    return examples.take(stream("sample", *labels).permutation(len(examples))[:most])


def split_off_dev(examples: Examples, fraction: float, name: str, *, classes: bool) -> dict[str, Examples]:
    """Take dev rows at even steps through the sorted labels, which stratifies values and classes alike."""
    order = np.lexsort((stream("dev split").random(len(examples)), examples.labels))
    # Training keeps one row of each class, however rare; of values, it keeps the two ends of the scale.
    kept = np.unique(examples.labels[order], return_index=True)[1] if classes else [0, len(order) - 1]
    eligible = np.delete(order, kept)
    size = min(len(eligible), max(2, round(fraction * len(examples))))
    if not size:
        raise InputError(f"{name} has too few rows to set some aside. Add rows, or give a 'dev' file.")
    is_dev = np.zeros(len(examples), dtype=bool)
    is_dev[eligible[((np.arange(size) + 0.5) * len(eligible) / size).astype(int)]] = True
    return {"train": Examples(examples.table.filter(~is_dev)), "dev": Examples(examples.table.filter(is_dev))}
