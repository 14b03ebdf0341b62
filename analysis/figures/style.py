"""The look that all figures share."""

import atexit
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from fontTools.ttLib import TTFont
from matplotlib.axes import Axes
from matplotlib.font_manager import FontEntry, fontManager
from matplotlib.ticker import MaxNLocator

INK, MUTED, FAINT = "#1f2933", "#66727f", "#e4e8ec"
BLUE, GREEN, RED = "#2166ac", "#13795b", "#c2410c"
SIZE = 8.0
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
    """Register DejaVu Sans without the layout tables, which take 0.15 s to embed in each PDF. Returns the name."""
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
    """Apply our style within the `with` block, whatever the user's matplotlibrc says."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = [_light_font(), *(name for name in FALLBACK_FONTS if name in installed)]
    settings: Any = {**sns.axes_style("ticks"), **STYLE, "font.family": fonts}
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(settings)
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def arm_colours(count: int) -> list[Any]:
    """This many distinct colours. Up to ten come from a palette for colour-blind readers."""
    if count > 10:
        return list(sns.color_palette("husl", count))
    colours = sns.color_palette("colorblind")
    return [colours[index] for index in (0, 3, 2, 4, 9, 7, 1, 5, 6, 8)[:count]]


def tidy(axes: Axes, grid: Any = "y", whole_x: bool = False) -> None:
    """Give a panel round ticks and grid lines along `grid` ("x", "y" or "both"). `whole_x` keeps x ticks whole."""
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole_x, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis=grid)
