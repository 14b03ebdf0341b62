"""What a head is, as plain settings that can be hashed without torch."""

from harness.spec.base import Settings
from harness.spec.task import Encoding


class HeadShape(Settings):
    classes: int
    """0 for regression."""
    encoding: Encoding = "cross"
    """Single texts count as `cross`."""
    label_range: tuple[float, float] | None = None
    """What a cosine is stretched over, for regression."""

    @property
    def apart(self) -> bool:
        """Whether a pair's texts pass through the encoder one by one."""
        return self.encoding != "cross"
