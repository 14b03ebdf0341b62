"""A finished figure."""

from dataclasses import dataclass

MOST_ARMS = 12
"""Past this, a panel or a line for each arm cannot be read. The tables and the forest plot hold them all."""


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of its files."""
    section: str
    """Where the page shows it."""
    title: str
    caption: str
    inches: float
    """Its width."""
    png: bytes
    pdf: bytes
