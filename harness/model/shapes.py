"""What a head is, as plain settings that can be hashed without torch."""

from harness.spec.base import Settings
from harness.spec.task import Encoding

COSINE_GAIN = 30.0
"""Adam moves a weight by about the learning rate a step. A linear head has hundreds to move its output with;
without a gain, a cosine's scale and bias would end where they began."""


class HeadShape(Settings):
    classes: int
    """0 for regression."""
    encoding: Encoding = "cross"
    """Single texts count as `cross`."""
    label_range: tuple[float, float] | None = None
    """What a cosine is stretched over, for regression."""
    gain: float = 1.0
    """Multiplies a cosine classifier's scale and bias, which are stored that much smaller."""

    @property
    def apart(self) -> bool:
        """Whether a pair's texts pass through the encoder one by one."""
        return self.encoding != "cross"
