"""The look that all figures share, and a sheet of panels to draw on.

Panels are placed by arithmetic, in inches. A layout engine would draw each figure several times over,
and drawing is most of what a report costs.
"""

import atexit
import io
import math
import shutil
import tempfile
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from fontTools.ttLib import TTFont
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties, fontManager
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from analysis.figures.picture import Picture

INK, MUTED, FAINT = "#1f2933", "#66727f", "#e4e8ec"
BLUE, GREEN, RED = "#2166ac", "#13795b", "#c2410c"
SIZE = 8.0
LINE = 0.155
"""The height of a line of text, in inches."""
EDGE = 0.16
NARROWEST = 4.6
DPI = 160
FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")
STYLE = {
    "font.size": SIZE,
    "text.color": INK,
    # Names are users' text: a dollar sign must not start a formula.
    "text.parse_math": False,
    "axes.edgecolor": "#aab3bc",
    "axes.linewidth": 0.6,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": SIZE + 0.5,
    "axes.titley": 1.0,
    "axes.titlepad": 5,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in (("color", "#aab3bc"), ("labelcolor", INK))
    },
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2.5), ("width", 0.6))},
    "xtick.labelsize": SIZE - 0.5,
    "ytick.labelsize": SIZE - 0.5,
    # Many publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}


@cache
def _light_font() -> str:
    """Register DejaVu Sans without its layout tables, which take 0.15 s to embed in each PDF."""
    folder = tempfile.mkdtemp(prefix="harness-font-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    entry = FontEntry(fname=str(Path(folder, "light.ttf")), name="DejaVu Sans for reports", size="scalable")
    with TTFont(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), recalcTimestamp=False) as font:
        for table in {"GSUB", "GPOS", "GDEF", "MATH"} & set(font.keys()):
            del font[table]
        font.save(entry.fname)
    fontManager.ttflist.append(entry)
    return entry.name


@contextmanager
def house_style() -> Iterator[None]:
    """Our style, whatever the user's matplotlibrc says, and only for as long as we draw."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = [_light_font(), *(name for name in FALLBACK_FONTS if name in installed)]
    settings: Any = {**sns.axes_style("ticks"), **STYLE, "font.family": fonts}
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(settings)
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def arm_colours(count: int) -> list[Any]:
    if count > 10:
        return list(sns.color_palette("husl", count))
    colours = sns.color_palette("colorblind")
    return [colours[index] for index in (0, 3, 2, 4, 9, 7, 1, 5, 6, 8)[:count]]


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


def tidy(axes: Axes, grid: Any = "y", whole_x: bool = False) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole_x, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis=grid)


class Sheet:
    """A title, perhaps a legend, a grid of equal panels, and a line that names the profile and the data."""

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
    ) -> None:
        rows = math.ceil(len(titles) / columns)
        self.title, self.columns = title, math.ceil(len(titles) / rows)
        used = left + self.columns * (panel[0] + gap[0]) - gap[0] + right
        width = max(used + 2 * EDGE, NARROWEST)
        room = width - 2 * EDGE
        heading, footer = fit(title, room, SIZE + 2.5), fit(source, room, SIZE - 1.5)
        titles = [fit(text, panel[0] + min(gap[0], 0.3) - 0.1, SIZE + 0.5) for text in titles]
        labels = [fit(label, room - 0.5) for _, label in legend]
        across = max(1, int(room / (text_width(labels) + 0.55)))
        legend_top = EDGE + 1.3 * text_height([heading]) + 0.04
        top = legend_top + math.ceil(len(labels) / across) * (text_height(labels) + 0.02) + 0.06
        head = text_height(titles) + 0.06 if any(titles) else 0.04
        pitch = head + panel[1] + gap[1]
        height = top + rows * pitch - gap[1] + bottom + text_height([footer]) + EDGE
        self.figure = Figure(figsize=(width, height))
        self.figure.text(EDGE / width, 1 - EDGE / height, heading, size=SIZE + 2.5, va="top")
        self.figure.text(EDGE / width, 0.7 * EDGE / height, footer, size=SIZE - 1.5, color=MUTED, va="bottom")
        if legend:
            self._legend(
                [handle for handle, _ in legend], labels, across, (EDGE / width, 1 - legend_top / height)
            )
        self.panels: list[Axes] = []
        for index, text in enumerate(titles):
            row, column = divmod(index, self.columns)
            x = (width - used) / 2 + left + column * (panel[0] + gap[0])
            y = height - top - row * pitch - head - panel[1]
            self.panels.append(
                self.figure.add_axes((x / width, y / height, panel[0] / width, panel[1] / height))
            )
            self.panels[-1].set_title(text)

    def _legend(self, handles: list[Artist], labels: list[str], across: int, at: tuple[float, float]) -> None:
        # The space keeps a name that starts with an underscore from being taken for a hidden one.
        self.figure.legend(
            handles,
            [f" {label}" for label in labels],
            loc="upper left",
            bbox_to_anchor=at,
            ncols=across,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.6,
            handletextpad=0.2,
            columnspacing=1.6,
        )

    def opens_row(self, index: int) -> bool:
        return index % self.columns == 0

    def name_rows(self, index: int, names: Sequence[str]) -> None:
        """Put names along a panel's y axis if it is the leftmost. Its neighbours share them."""
        shown = names if self.opens_row(index) else ()
        self.panels[index].set_yticks(range(len(shown)), shown)

    def finish(self, name: str, section: str, caption: str) -> Picture:
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        self.figure.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
        inches = float(self.figure.get_figwidth())
        return Picture(name, section, self.title, caption, inches, png.getvalue(), pdf.getvalue())
