"""A head's shape, as plain settings that a content key can hash without importing torch."""

from harness.data.task import Encoding
from harness.spec.settings import Settings

COSINE_GAIN = 30.0
"""The `gain` of a cosine classifier.

Adam moves a weight by about the learning rate a step. A linear head has hundreds of weights with which to move
its output. A cosine head has only a scale and a bias, which without a gain would end where they began.
"""


class HeadShape(Settings):
    """What a task's head reads and predicts."""

    classes: int
    """The number of classes, or 0 for regression."""
    encoding: Encoding = "cross"
    """How a pair of texts is encoded. Single texts count as `cross`."""
    label_range: tuple[float, float] | None = None
    """For cosine regression, the predictions at a cosine of 0 and of 1."""
    gain: float = 1.0
    """Multiplies a cosine classifier's scale and bias, which are stored that much smaller."""

    @property
    def apart(self) -> bool:
        """Whether a pair's texts pass through the encoder one by one."""
        return self.encoding != "cross"
