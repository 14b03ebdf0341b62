"""Draw a square matrix in colour, with the numbers written in the cells."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize

from analysis.figures.canvas import text_height, text_width
from analysis.figures.style import INK, SIZE
from harness.metrics import Array

MOST_ANNOTATED = 12
MOST_NAMED = 40


def side(count: int) -> float:
    """The width and height, in inches, of a square matrix with `count` rows."""
    return float(np.clip(0.38 * count, 1.3, 4.6))


def is_slanted(names: Sequence[str]) -> bool:
    """Whether the names under a matrix's columns must be slanted, because they are too wide to fit horizontally."""
    return text_width(names, SIZE - 0.5) > side(len(names)) / len(names) - 0.04


def names_height(names: Sequence[str]) -> float:
    """The room in inches that the names need under the matrix."""
    if is_slanted(names):
        return 0.1 + (0.66 * text_width(names, SIZE - 0.5) + 0.1)
    return 0.1 + text_height(names)


def heatmap(
    axes: Axes,
    values: Array,
    names: Sequence[str],
    colours: Colormap,
    limits: tuple[float, float],
    show: Callable[[float], str],
    *,
    name_rows: bool = True,
    column_names: Sequence[str] = (),
) -> None:
    """Draw a square matrix into a panel.

    Args:
        axes: The panel.
        values: The matrix. NaN leaves a cell blank.
        names: The name of each row.
        colours: The colour scale.
        limits: The values at the two ends of the colour scale.
        show: Turns a value into a cell's text. A large matrix gets no texts.
        name_rows: Whether to write the names beside the rows.
        column_names: The name of each column, by default `names`.
    """
    count, scale = len(names), Normalize(*limits)
    edges = np.arange(count + 1) - 0.5
    lines = 1.0 if count <= MOST_ANNOTATED else 0
    axes.pcolormesh(edges, edges, values, cmap=colours, norm=scale, edgecolors="white", linewidth=lines)
    named = range(0, count, math.ceil(count / MOST_NAMED))
    under = column_names or names
    slant: dict[str, Any] = {}
    if is_slanted(under):
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(named, [under[index] for index in named], **slant)
    named_rows = list(named) if name_rows else []
    axes.set_yticks(named_rows, [names[index] for index in named_rows])
    axes.set_ylim(count - 0.5, -0.5)
    label_size = SIZE - 0.5 if count <= 25 else SIZE - 2
    axes.tick_params(length=0, labelsize=label_size)
    axes.spines[:].set_visible(False)
    if count > MOST_ANNOTATED:
        return
    brightness = colours(scale(values))[..., :3] @ (0.299, 0.587, 0.114)
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink = "white" if brightness[row, column] < 0.58 else INK
            axes.text(column, row, show(value), ha="center", va="center", color=ink, size=SIZE - 1)
