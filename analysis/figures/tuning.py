"""The figures of tuned arms: the best score against the number of points, and the score along each setting."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from analysis.figures.canvas import Canvas
from analysis.figures.picture import MOST_ARMS, Picture
from analysis.figures.search import CHOSEN, setting_positions
from analysis.figures.style import MUTED, arm_colours, tidy
from analysis.findings import Findings
from analysis.stats.luck import expected_best
from analysis.tuning import TunedArm, TunedPoint

MOST_PANELS = 12
EXPECTED: dict[str, Any] = {"lw": 1.0, "ls": (0, (3, 2))}
FOUND: dict[str, Any] = {"lw": 1.5, "drawstyle": "steps-post"}
FAILED: dict[str, Any] = {"marker": "x", "ls": "", "ms": 4, "mew": 0.8}
DOTS: dict[str, Any] = {"marker": "o", "ls": "", "ms": 4, "mew": 0, "alpha": 0.75}


class _Drawing:
    """What both figures share: the arms by data set, a colour for each method, and the score's axis."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.labels = findings, findings.labels
        self.measure = findings.headlines["dev"]
        self.sign = self.measure.sign(findings.tasks)
        scored = [arm for arm in findings.tuned.values() if arm.ranked]
        methods = list(dict.fromkeys(self.labels.method(arm.info) for arm in scored))[:MOST_ARMS]
        self.colours = dict(zip(methods, arm_colours(len(methods)), strict=True))
        self.by_dataset: dict[str, list[TunedArm]] = {}
        for arm in scored:
            if self.labels.method(arm.info) in methods:
                self.by_dataset.setdefault(arm.info.dataset, []).append(arm)
        self.score_label = (
            f"{findings.split_name('dev').capitalize()} {self.labels.in_sentence(self.measure)}"
        )
        self.off_scale: dict[str, Any] = {
            "marker": "v" if self.sign > 0 else "^",
            "ls": "",
            "ms": 4,
            "mew": 0,
        }

    def colour(self, arm: TunedArm) -> Any:
        return self.colours[self.labels.method(arm.info)]

    def legend(self, style: dict[str, Any], marks: dict[str, dict[str, Any]]) -> list[tuple[Artist, str]]:
        """An entry in `style` for each method, and then a grey entry for each of the named marks."""
        entries: list[tuple[Artist, str]] = [
            (Line2D([], [], **style, color=colour), method) for method, colour in self.colours.items()
        ]
        greys: dict[str, dict[str, Any]] = {name: mark | {"color": MUTED} for name, mark in marks.items()}
        return entries + [(Line2D([], [], **mark), name) for name, mark in greys.items()]

    def merit(self, point: TunedPoint) -> float:
        """A point's score times `sign`, so that higher is better. NaN for a point without a score."""
        value = point.value(self.measure, "dev")
        return np.nan if value is None else self.sign * value

    def window(self, arms: Sequence[TunedArm]) -> tuple[float, float]:
        """The limits of the score's axis, as the lowest and the highest `merit` to show.

        Points that diverged lie outside the limits, since showing them would flatten all the other points.
        """
        by_arm = [np.array([self.merit(point) for point in arm.ranked]) for arm in arms]
        best = max(map(np.nanmax, by_arm))
        typical = min(np.nanquantile(merits, 0.4, method="higher") for merits in by_arm)
        merits = np.concatenate(by_arm)
        shown = merits[merits >= typical - 3 * (best - typical)]
        pad = 0.07 * (best - shown.min()) or 0.01 * abs(best) or 1
        return shown.min() - pad, best + pad

    def set_scale(self, axes: Axes, window: tuple[float, float]) -> None:
        low, high = sorted(self.sign * merit for merit in window)
        axes.set_ylim(low, high)


def tuning_figures(findings: Findings) -> Iterator[Picture]:
    drawing = _Drawing(findings)
    if not drawing.by_dataset:
        return
    yield _budget(drawing).finish(
        "tuning-budget",
        "tuning",
        "The best score among each arm's first points. The dashed line is the best to expect from that many "
        "quasi-random points, going by those alone, with a failed point counted as the arm's worst.",
    )
    yield _settings(drawing).finish(
        "tuning-settings", "tuning", "Every point against each setting; the other settings vary freely."
    )


def _budget(drawing: _Drawing) -> Canvas:
    """A panel for each data set, with each arm's best score against the number of points."""
    datasets = list(drawing.by_dataset)[:MOST_PANELS]
    canvas = Canvas(
        "The best score against the number of points",
        drawing.findings.scale_warning,
        [drawing.labels.lookup(dataset) for dataset in datasets],
        panel=(4.2, 2.3) if len(datasets) == 1 else (2.3, 1.7),
        columns=3,
        left=0.65,
        bottom=0.25,
        right=0.1,
        legend=drawing.legend(FOUND, {"expected from random points": EXPECTED}),
        axis_label="Points tried",
    )
    for index, (axes, dataset) in enumerate(zip(canvas.panels, datasets, strict=True)):
        for arm in drawing.by_dataset[dataset]:
            merits = np.array([drawing.merit(point) for point in arm.points])
            counts = [point.number + 1 for point in arm.points]
            axes.plot(counts, drawing.sign * np.fmax.accumulate(merits), color=drawing.colour(arm), **FOUND)
            at_random = merits[[point.info.drawn == "random" for point in arm.points]]
            if len(at_random) > 1:
                expected = expected_best(np.nan_to_num(at_random, nan=np.nanmin(merits)).tolist())
                axes.plot(
                    range(1, len(expected) + 1),
                    drawing.sign * expected,
                    color=drawing.colour(arm),
                    **EXPECTED,
                )
        tidy(axes, whole_x=True)
        axes.margins(x=0.02, y=0.07)
        lowest_drawn, highest = sorted(drawing.sign * limit for limit in axes.get_ylim())
        lowest, padded_best = drawing.window(drawing.by_dataset[dataset])
        drawing.set_scale(axes, (max(lowest, lowest_drawn), min(highest, padded_best)))
        if canvas.opens_row(index):
            axes.set_ylabel(drawing.score_label)
    return canvas


def _settings(drawing: _Drawing) -> Canvas:
    """A panel for each data set and setting, with every point's score against the setting's value."""
    panels = [
        (dataset, key)
        for dataset, arms in drawing.by_dataset.items()
        for key in dict.fromkeys(key for arm in arms for point in arm.points for key in point.info.params)
    ][:MOST_PANELS]
    windows = {dataset: drawing.window(arms) for dataset, arms in drawing.by_dataset.items()}
    merits = {
        dataset: np.array([drawing.merit(point) for arm in arms for point in arm.points])
        for dataset, arms in drawing.by_dataset.items()
    }
    marks = {"chosen": CHOSEN}
    if any((merits[dataset] < lowest).any() for dataset, (lowest, _) in windows.items()):
        marks["off the scale"] = drawing.off_scale
    if any(np.isnan(found).any() for found in merits.values()):
        marks["failed"] = FAILED
    canvas = Canvas(
        f"{drawing.score_label} along each setting",
        drawing.findings.scale_warning,
        [drawing.labels.lookup(dataset) for dataset, _ in panels],
        panel=(2.3, 1.8),
        columns=3,
        left=0.65,
        right=0.1,
        bottom=0.5,
        gap=(0.55, 0.6),
        legend=drawing.legend(DOTS, marks),
    )
    for index, (axes, (dataset, key)) in enumerate(zip(canvas.panels, panels, strict=True)):
        _draw_setting(axes, drawing, drawing.by_dataset[dataset], key, windows[dataset])
        axes.set_xlabel(drawing.labels.lookup(key))
        if canvas.opens_row(index):
            axes.set_ylabel(drawing.score_label)
    return canvas


def _draw_setting(
    axes: Axes, drawing: _Drawing, arms: Sequence[TunedArm], key: str, window: tuple[float, float]
) -> None:
    points = [(arm, point) for arm in arms for point in arm.points if key in point.info.params]
    values = [point.info.params[key] for _, point in points]
    tidy(axes, whole_x=all(isinstance(value, int) for value in values))
    spaces = [arm.tuning.space[key] for arm in arms if key in arm.tuning.space]
    xs = np.array(setting_positions(axes, _common_axis(spaces, values), values))
    merits = np.array([drawing.merit(point) for _, point in points])
    lowest, highest = window
    for place, arm in enumerate(arms):
        # Arms share their first points, so each arm's marks need a line of their own.
        border = drawing.sign * (lowest + (0.025 + 0.08 * place / len(arms)) * (highest - lowest))
        is_own = np.array([owner is arm for owner, _ in points])
        colour = drawing.colour(arm)
        shown = is_own & (merits >= lowest)
        axes.plot(xs[shown], drawing.sign * merits[shown], color=colour, **DOTS)
        for is_marked, style in ((merits < lowest, drawing.off_scale), (np.isnan(merits), FAILED)):
            marked = xs[is_own & is_marked]
            axes.plot(marked, [border] * len(marked), color=colour, **style)
        is_chosen = is_own & np.array([point.number == arm.info.number for _, point in points])
        axes.plot(xs[is_chosen], drawing.sign * merits[is_chosen], zorder=3, **CHOSEN | {"color": colour})
    drawing.set_scale(axes, window)


def _common_axis(spaces: Sequence[Any], values: Sequence[Any]) -> Any:
    """The range or the list of choices for the axis of a setting that several arms tuned.

    `spaces` holds each arm's range or list, and `values` the values that were tried. The result is the first range, if
    there is one and all values are numbers. Otherwise it is all the lists' choices together.
    """
    ranges = [space for space in spaces if not isinstance(space, list)]
    if ranges and all(isinstance(value, int | float) for value in values):
        return ranges[0]
    return [choice for space in spaces if isinstance(space, list) for choice in space]
