"""Random streams that depend only on their labels, such as a seed and a task's name, and never on earlier draws."""

import numpy as np

from harness.files import digest


def stream_seed(*labels: str | int) -> int:
    """A 60-bit seed that is the same for the same labels, in any process."""
    return int(digest(*labels)[:15], 16)


def stream(*labels: str | int) -> np.random.Generator:
    """A new random generator, seeded by the labels alone.

    Example:
        >>> stream(0, "order", "sst").random() == stream(0, "order", "sst").random()
        True
    """
    return np.random.Generator(np.random.SFC64(stream_seed(*labels)))
