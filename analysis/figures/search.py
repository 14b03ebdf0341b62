"""The figures of a search: the history, the importance of the settings, and the objective along each setting."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from analysis.figures.canvas import Canvas, fold, text_height, text_width
from analysis.figures.picture import Picture
from analysis.figures.style import BLUE, INK, MUTED, RED, SIZE, tidy
from analysis.search import SearchResults
from analysis.settings import show_value
from analysis.stats.importance import EVALUATOR
from harness.streams import stream

CHOSEN: dict[str, Any] = {"marker": "*", "color": RED, "ms": 11, "mec": "white", "mew": 0.5, "ls": ""}


def search_figures(search: SearchResults, source: str) -> Iterator[Picture]:
    if not search.ranked:
        return
    yield _history(search, source).finish(
        "search-history", "search", "Every point, in the order tried. Marks on the axis have no result."
    )
    if search.importance:
        yield _importance(search, source).finish("search-importance", "search", f"From {EVALUATOR}.")
    if search.info.space:
        yield _slices(search, source).finish(
            "search-slices", "search", "Every complete point against each setting; the others vary freely."
        )


def _dots(count: int) -> dict[str, Any]:
    """The style of a search's points. Many points are drawn smaller and fainter."""
    size, opacity = (4.5, 0.7) if count < 200 else (2.6, 0.35)
    return {"marker": "o", "ls": "", "color": BLUE, "ms": size, "mew": 0, "alpha": opacity}


def _axis_label(search: SearchResults) -> str:
    return search.label[0].upper() + search.label[1:]


def _scale_objective(axes: Axes, search: SearchResults) -> None:
    """Put the objective on a log scale if a few diverged losses would flatten all the other values."""
    values = [point.value for point in search.ranked]
    if min(values) > 0 and max(values) > 50 * min(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: show_value(float(value))))
        axes.yaxis.set_minor_locator(NullLocator())


def _history(search: SearchResults, source: str) -> Canvas:
    done = sorted(search.ranked, key=lambda point: point.number)
    numbers = [point.number for point in done]
    values = np.array([point.value for point in done])
    record = search.sign * np.maximum.accumulate(search.sign * values)
    fresh = {"marker": "D", "ls": "", "color": RED, "ms": 5, "mec": "white", "mew": 0.5}
    # Each layer is (name, xs, ys, style). A layer whose ys are None is marked along the x axis.
    layers: list[tuple[str, Any, Any, dict[str, Any]]] = [
        ("a point", numbers, values, _dots(len(done))),
        (
            "best so far",
            [*numbers, search.points[-1].number],
            [*record, record[-1]],
            {"color": INK, "lw": 1.1, "drawstyle": "steps-post"},
        ),
        ("on fresh seeds", [p.number for p in search.confirmed], [p.value for p in search.confirmed], fresh),
    ]
    for state, marker in (("pruned", "|"), ("failed", "x")):
        lost = [point.number for point in search.points if point.state == state]
        style: dict[str, Any] = {"marker": marker, "ls": "", "color": MUTED, "ms": 4.5, "mew": 0.8}
        layers.append((state, lost, None, style))
    layers = [layer for layer in layers if layer[1]]
    legend: list[tuple[Artist, str]] = [(Line2D([], [], **style), name) for name, _, _, style in layers]
    canvas = Canvas("Search history", source, [""], panel=(6.4, 2.4), left=0.65, right=0.1, legend=legend)
    axes = canvas.panels[0]
    for _, xs, ys, style in layers:
        if ys is None:
            axes.plot(xs, [0.025] * len(xs), transform=axes.get_xaxis_transform(), **style)
        else:
            axes.plot(xs, ys, **style)
    tidy(axes, whole_x=True)
    _scale_objective(axes, search)
    axes.margins(x=0.02, y=0.1)
    axes.set(xlabel="Point", ylabel=_axis_label(search))
    return canvas


def _importance(search: SearchResults, source: str) -> Canvas:
    names, shares = [fold(key, 44) for key in search.importance], list(search.importance.values())
    panel = (3.4, len(names) * (text_height(names) + 0.12))
    title = "Importance of each setting (PED-ANOVA)"
    canvas = Canvas(
        title, source, [""], panel=panel, left=text_width(names) + 0.1, bottom=0.12, axis_label="Importance"
    )
    axes = canvas.panels[0]
    bars = axes.barh(range(len(names)), shares, height=0.62, color=BLUE)
    axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3, size=SIZE - 0.5)
    axes.set_yticks(range(len(names)), names)
    axes.set(xticks=[], xlim=(0, 1.15 * max(*shares, 0.01)), ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)
    return canvas


def _slices(search: SearchResults, source: str) -> Canvas:
    """A panel for each setting, with every complete point's objective against the setting's value."""
    keys = list(dict.fromkeys([*search.importance, *search.info.space]))
    legend = [(Line2D([], [], **CHOSEN), "the chosen point")]
    title = f"{_axis_label(search)} along each setting"
    canvas = Canvas(
        title,
        source,
        keys,
        panel=(2.3, 1.6),
        columns=3,
        left=0.5,
        right=0.1,
        bottom=0.45,
        gap=(0.5, 0.55),
        legend=legend,
    )
    for axes, key in zip(canvas.panels, keys, strict=True):
        points = [point for point in search.ranked if key in point.info.params]
        tidy(axes, whole_x=all(isinstance(point.info.params[key], int) for point in points))
        _scale_objective(axes, search)
        xs = setting_positions(axes, search.info.space[key], [point.info.params[key] for point in points])
        axes.plot(xs, [point.value for point in points], **_dots(len(points)))
        for x, point in zip(xs, points, strict=True):
            if point is search.top[0]:
                axes.plot(x, point.value, **CHOSEN)
        axes.margins(y=0.08)
    return canvas


def setting_positions(axes: Axes, space: Any, values: list[Any]) -> list[float]:
    """Set up the x axis for a setting, and return each value's place on the axis. Choices get some jitter."""
    if not isinstance(space, list):
        if space.get("log") and values and min(values) > 0:
            axes.set_xscale("log")
            steps = (1, 2, 5) if max(values) < 50 * min(values) else (1,)
            axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=6))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: show_value(float(value))))
            axes.xaxis.set_minor_locator(NullLocator())
        return values
    choices = {json.dumps(value, sort_keys=True): value for value in (*space, *values)}
    names = [fold(show_value(value), 16) for value in choices.values()]
    is_crowded = text_width(names) * len(names) > 2.3
    rotation, alignment = (25, "right") if is_crowded else (0, "center")
    axes.set_xticks(range(len(names)), names, rotation=rotation, ha=alignment)
    axes.set_xlim(-0.5, len(names) - 0.5)
    places = {choice: place for place, choice in enumerate(choices)}
    jitter = stream("jitter").uniform(-0.16, 0.16, len(values))
    return [places[json.dumps(v, sort_keys=True)] + shift for v, shift in zip(values, jitter, strict=True)]
