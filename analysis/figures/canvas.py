"""Lay out a figure: a grid of panels with a legend and a footer, and text measured to fit.

Panels are placed by arithmetic, in inches. A layout engine would draw each figure several times over,
and drawing is most of what a report costs.
"""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from analysis.figures.picture import Picture
from analysis.figures.style import MUTED, SIZE

LINE = 0.155
"""The height of a line of text, in inches."""


def fold(text: str, characters: int) -> str:
    """Wrap a text to lines of this many characters. Control characters become spaces."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "\n".join(textwrap.wrap(printable, max(characters, 4)))


@cache
def _line_width(line: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(line, FontProperties(size=size), ismath=False)[0] / 72


def text_width(texts: Iterable[str], size: float = SIZE) -> float:
    """The width of the widest line of any of the texts, in inches."""
    return max((_line_width(line, size) for text in texts for line in text.splitlines()), default=0.0)


def text_height(texts: Iterable[str]) -> float:
    """The height of the tallest of the texts, in inches."""
    return LINE * max((text.count("\n") + 1 for text in texts), default=0)


def fit(text: str, inches: float, size: float = SIZE) -> str:
    """Wrap a text to about this width."""
    line = fold(text, len(text) + 1)
    width = text_width([line], size)
    if width <= inches:
        return line
    return fold(line, int(0.95 * len(line) * inches / width))


EDGE = 0.16
"""The blank border of a figure, in inches."""
NARROWEST = 4.6
"""The least width of a figure, in inches."""
DPI = 160


class Canvas:
    """A grid of equal panels, with perhaps a legend and a footer. All sizes are in inches.

    Args:
        title: The figure's title, for the page. It is not drawn, because a paper gives a figure a caption of its own.
        source: The footer, which names the profile and the data of a study that is scaled down. It may be empty.
        titles: One title for each panel. A title may be empty.
        panel: The width and height of each panel.
        columns: The most panels in one row.
        left: The room for labels to the left of the grid.
        bottom: The room for labels under the grid.
        right: The room to the right of the grid.
        gap: The horizontal and vertical room between panels.
        legend: Each entry's sample and label.
        axis_label: One label for the horizontal axes of all panels.
    """

    def __init__(
        self,
        title: str,
        source: str,
        titles: Sequence[str],
        *,
        panel: tuple[float, float],
        columns: int = 4,
        left: float = 0.55,
        bottom: float = 0.42,
        right: float = 0.0,
        gap: tuple[float, float] = (0.55, 0.45),
        legend: Sequence[tuple[Artist, str]] = (),
        axis_label: str = "",
    ) -> None:
        self.title = title
        rows = math.ceil(len(titles) / columns)
        self.columns = math.ceil(len(titles) / rows)
        used = left + self.columns * (panel[0] + gap[0]) - gap[0] + right
        width = max(used + 2 * EDGE, NARROWEST)
        room = width - 2 * EDGE
        footer = fit(source, room, SIZE - 1.5)
        axis_label = fit(axis_label, used - left)
        titles = [fit(text, panel[0] + min(gap[0], 0.3) - 0.1, SIZE + 0.5) for text in titles]
        labels = [fit(label, room - 0.5) for _, label in legend]

        # From the top down: the legend, the rows of panels with their titles, the axis label, and the footer.
        legend_columns = max(1, int(room / (text_width(labels) + 0.55)))
        top = EDGE + math.ceil(len(labels) / legend_columns) * (text_height(labels) + 0.02) + 0.06
        head = text_height(titles) + 0.06 if any(titles) else 0.04
        pitch = head + panel[1] + gap[1]
        grid_end = top + rows * pitch - gap[1] + bottom
        height = (
            grid_end + text_height(filter(None, [axis_label])) + text_height(filter(None, [footer])) + EDGE
        )

        self.figure = Figure(figsize=(width, height))
        middle = ((width - used) / 2 + (used + left - right) / 2) / width
        self.figure.text(middle, 1 - (grid_end - 0.04) / height, axis_label, ha="center", va="top")
        self.figure.text(EDGE / width, 0.7 * EDGE / height, footer, size=SIZE - 1.5, color=MUTED, va="bottom")
        if legend:
            handles = [handle for handle, _ in legend]
            self._legend(handles, labels, legend_columns, (EDGE / width, 1 - EDGE / height))
        self.panels: list[Axes] = []
        for index, text in enumerate(titles):
            row, column = divmod(index, self.columns)
            x = (width - used) / 2 + left + column * (panel[0] + gap[0])
            y = height - top - row * pitch - head - panel[1]
            axes = self.figure.add_axes((x / width, y / height, panel[0] / width, panel[1] / height))
            axes.set_title(text)
            self.panels.append(axes)

    def _legend(
        self, handles: list[Artist], labels: list[str], columns: int, at: tuple[float, float]
    ) -> None:
        # The space keeps a name that starts with an underscore from being taken for a hidden one.
        self.figure.legend(
            handles,
            [f" {label}" for label in labels],
            loc="upper left",
            bbox_to_anchor=at,
            ncols=columns,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.6,
            handletextpad=0.2,
            columnspacing=1.6,
        )

    def opens_row(self, index: int) -> bool:
        """Whether the panel with this index is the leftmost of a row."""
        return index % self.columns == 0

    def name_rows(self, index: int, names: Sequence[str]) -> None:
        """Put names along a panel's y axis, but only for the leftmost panel of a row, whose names serve the row."""
        shown = names if self.opens_row(index) else ()
        self.panels[index].set_yticks(range(len(shown)), shown)

    def finish(self, name: str, section: str, caption: str) -> Picture:
        """Render the figure as PNG and PDF. The arguments are the fields of `Picture`."""
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        self.figure.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
        inches = float(self.figure.get_figwidth())
        return Picture(name, section, self.title, caption, inches, png.getvalue(), pdf.getvalue())
