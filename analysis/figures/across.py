"""The figure of how each method fares from data set to data set."""

from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from analysis.figures.canvas import Canvas, fold, text_height, text_width
from analysis.figures.forest import COLOURS, MOST_ROWS
from analysis.figures.picture import Picture
from analysis.figures.style import INK, MUTED, arm_colours, tidy
from analysis.findings import Findings
from analysis.tables.across import lists_each_dataset
from harness.streams import stream

GREY_DOT = (0.4, 0.45, 0.5, 0.4)


def across_figure(findings: Findings) -> Iterator[Picture]:
    """Each method's mean rank, and the difference from the baseline on each data set. Needs two methods."""
    across, labels = findings.across, findings.labels
    if across is None or not across.gains or across.complete.empty:
        return
    summary = across.summary.sort_values("mean_rank", kind="stable")[:MOST_ROWS]
    datasets = list(across.scores)
    names = [fold(labels.method(across.methods[method]), 34) for method in summary.index]
    if lists_each_dataset(across):
        colours, legend_names = arm_colours(len(datasets)), list(map(labels.lookup, datasets))
    else:
        colours, legend_names = [GREY_DOT] * len(datasets), ["one data set"]
    legend: list[tuple[Artist, str]] = [
        (Line2D([], [], color=colour, marker="o", ms=4, ls=""), name)
        for colour, name in zip(colours, legend_names, strict=False)
    ]
    score = labels.measure(across.measure)
    if findings.manifest.aggregate != "mean":
        score += f" ({findings.estimator.name})"
    canvas = Canvas(
        f"Across {len(datasets)} data sets",
        findings.scale_warning,
        ["Mean rank (1 is best)", f"{score}, minus the baseline's"],
        panel=(2.4, len(names) * (text_height(names) + 0.17)),
        left=text_width(names) + 0.1,
        right=0.1,
        bottom=0.32,
        gap=(0.3, 0.35),
        legend=[
            *legend,
            (Line2D([], [], color=INK, marker="|", ms=9, mew=1.8, ls=""), "mean over the data sets"),
        ],
    )
    ranks, differences = canvas.panels
    jitter = stream("across").uniform(-0.2, 0.2, len(datasets))
    differences.axvline(0, color=MUTED, lw=0.8)
    for y, (method, row) in enumerate(summary.iterrows()):
        colour = COLOURS.get(row["verdict"], MUTED)
        ranks.plot([1, row["mean_rank"]], [y, y], color=colour, lw=1.2, marker="o", markevery=[1], ms=5)
        if method != across.baseline:
            found = across.scores.loc[method] - across.scores.loc[across.baseline]
            found = found.where(np.isfinite(found))
            differences.scatter(found, y + jitter, s=14, c=colours, lw=0)
            differences.plot(np.mean(found[across.complete.columns]), y, "|", color=INK, ms=11, mew=1.8)
    for index, axes in enumerate(canvas.panels):
        tidy(axes, "x")
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        canvas.name_rows(index, names)
    yield canvas.finish(
        "across", "differences", "A rank is green if the arm is better than the baseline, and red if worse."
    )
