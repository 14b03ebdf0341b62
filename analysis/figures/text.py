"""Measure and fold the text in a figure."""

import textwrap
from collections.abc import Iterable
from functools import cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from analysis.figures.style import SIZE

LINE = 0.155
"""The height of a line of text, in inches."""


def fold(text: str, characters: int) -> str:
    return "\n".join(textwrap.wrap("".join(c if c.isprintable() else " " for c in text), max(characters, 4)))


@cache
def _line_width(line: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(line, FontProperties(size=size), ismath=False)[0] / 72


def text_width(texts: Iterable[str], size: float = SIZE) -> float:
    """The widest line, in inches."""
    return max((_line_width(line, size) for text in texts for line in text.splitlines()), default=0.0)


def text_height(texts: Iterable[str]) -> float:
    return LINE * max((text.count("\n") + 1 for text in texts), default=0)


def fit(text: str, inches: float, size: float = SIZE) -> str:
    """Fold a text to about this width."""
    line = fold(text, len(text) + 1)
    width = text_width([line], size)
    return line if width <= inches else fold(line, int(0.95 * len(line) * inches / width))
