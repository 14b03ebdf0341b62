"""A head's shape, as plain settings that a content key can hash without importing torch."""

from harness.data.task import Encoding
from harness.spec.settings import Settings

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
