"""A square matrix with its numbers written in."""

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
    """The size in inches of a matrix with this many rows."""
    return float(np.clip(0.38 * count, 1.3, 4.6))


def is_slanted(names: Sequence[str]) -> bool:
    return text_width(names, SIZE - 0.5) > side(len(names)) / len(names) - 0.04


def names_height(names: Sequence[str]) -> float:
    """The room that the names need under the matrix."""
    return 0.1 + (0.66 * text_width(names, SIZE - 0.5) + 0.1 if is_slanted(names) else text_height(names))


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
    """NaN leaves a cell blank."""
    count, scale = len(names), Normalize(*limits)
    edges = np.arange(count + 1) - 0.5
    lines = 1.0 if count <= MOST_ANNOTATED else 0
    axes.pcolormesh(edges, edges, values, cmap=colours, norm=scale, edgecolors="white", linewidth=lines)
    named = range(0, count, -(-count // MOST_NAMED))
    under = column_names or names
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_slanted(under) else {}
    )
    axes.set_xticks(named, [under[index] for index in named], **slant)
    axes.set_yticks(named if name_rows else [], [names[index] for index in named] if name_rows else [])
    axes.set_ylim(count - 0.5, -0.5)
    axes.tick_params(length=0, labelsize=SIZE - (0.5 if count <= 25 else 2))
    axes.spines[:].set_visible(False)
    if count > MOST_ANNOTATED:
        return
    shades = colours(scale(values))[..., :3] @ (0.299, 0.587, 0.114)
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink = "white" if shades[row, column] < 0.58 else INK
            axes.text(column, row, show(value), ha="center", va="center", color=ink, size=SIZE - 1)
