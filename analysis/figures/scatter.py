"""The figure of predicted against true values, for regression."""

from collections.abc import Iterator

import numpy as np

from analysis.arms import ArmResults
from analysis.figures.canvas import Canvas
from analysis.figures.picture import Picture
from analysis.figures.style import BLUE, MUTED, SIZE, tidy
from analysis.findings import Findings
from analysis.measures import Measure
from analysis.tables.cells import number_text


def scatter_figure(findings: Findings, arms: list[ArmResults], task: str, stem: str) -> Iterator[Picture]:
    """A panel for each arm's first run on one task. `stem` names the task in file names."""
    first_runs = [next(iter(arm.answers("dev", task).items())) for arm in arms]
    values = np.concatenate(
        [array for _, answers in first_runs for array in (answers.examples.labels, answers.predictions)]
    )
    pad = 0.05 * (np.ptp(values) or 1)
    limits = (values.min() - pad, values.max() + pad)
    title, names = f"{findings.labels.task(task)}: predicted against true", [arm.label for arm in arms]
    canvas = Canvas(
        title, findings.scale_warning, names, panel=(1.9, 1.9), left=0.55, gap=(0.45, 0.45), right=0.1
    )
    for index, (axes, arm, (repeat, answers)) in enumerate(zip(canvas.panels, arms, first_runs, strict=True)):
        labels, measure = answers.examples.labels, Measure(task, arm.tasks[task].metric)
        opacity = float(np.clip(10 / np.sqrt(len(labels)), 0.04, 0.8))
        axes.plot(limits, limits, color=MUTED, lw=0.7, ls=(0, (4, 3)))
        axes.plot(labels, answers.predictions, "o", color=BLUE, ms=2.8, mew=0, alpha=opacity, rasterized=True)
        value = number_text(arm.runs[repeat].metrics.get(measure.key("dev")), ".3f", "undefined")
        text = f"{findings.labels.heading(measure)[1] or findings.labels.measure(measure)} {value}, {repeat.label}"
        backing = {"facecolor": "white", "alpha": 0.8, "lw": 0, "pad": 1.5}
        axes.text(0.04, 0.97, text, transform=axes.transAxes, va="top", size=SIZE - 1, bbox=backing)
        tidy(axes, "both")
        axes.set(xlim=limits, ylim=limits, xlabel="True")
        if canvas.opens_row(index):
            axes.set_ylabel("Predicted")
    yield canvas.finish(
        f"scatter-{stem}", "errors", "Each arm's first seed on dev. The dashed line is perfect."
    )
