"""A finished figure."""

from dataclasses import dataclass

MOST_ARMS = 12
"""With more arms, a panel or a line for each cannot be read. The tables and the forest plot show more."""


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of the figure's file names."""
    section: str
    """The key of the page's section that shows the figure."""
    title: str
    caption: str
    inches: float
    """The figure's width."""
    png: bytes
    pdf: bytes
