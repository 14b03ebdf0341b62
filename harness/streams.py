"""Random streams that depend on their labels alone, never on what was drawn before."""

import numpy as np

from harness.files import digest


def stream_seed(*labels: str | int) -> int:
    return int(digest(*labels)[:15], 16)


def stream(*labels: str | int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(stream_seed(*labels)))
