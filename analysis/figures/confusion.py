"""Confusion matrices: normalised by true class, in counts, and as each arm's change from the arm's reference."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import seaborn as sns

from analysis.arms import ArmResults
from analysis.error_analysis import confusion_frame
from analysis.figures.canvas import Canvas, fold, text_width
from analysis.figures.heatmap import heatmap, names_height, side
from analysis.figures.picture import Picture
from analysis.findings import Findings
from harness.metrics import Array


def normalised(counts: Array) -> Array:
    """Each row of counts as shares that sum to 1. A class with no examples gets NaN."""
    totals = counts.sum(1, keepdims=True)
    return counts / np.where(totals > 0, totals, np.nan)


def confusion_figures(findings: Findings, arms: list[ArmResults], task: str, stem: str) -> Iterator[Picture]:
    """The confusion figures of one task, with a panel for each arm. `stem` names the task in file names."""
    frames = {arm: confusion_frame(arm, task) for arm in arms}
    counts = {arm: frame.to_numpy() for arm, frame in frames.items()}
    shares = {arm: normalised(matrix) for arm, matrix in counts.items()}
    names = {arm: [fold(name, 18) for name in frame.index] for arm, frame in frames.items()}
    label = findings.labels.task(task)

    def draw(
        title: str,
        panels: Mapping[str, tuple[ArmResults, Array]],
        palette: str,
        limits: tuple[float, float],
        show: Callable[[float], str],
    ) -> Canvas:
        widest = max(names.values(), key=len)
        same = all(classes == widest for classes in names.values())
        left = max(map(text_width, names.values())) + 0.3
        under = max(map(names_height, names.values())) + 0.22
        size = side(len(widest))
        canvas = Canvas(
            title,
            findings.scale_warning,
            list(panels),
            panel=(size, size),
            columns=max(2, int(9 / (size + 0.25))),
            left=left,
            bottom=under,
            gap=(0.25 if same else left, under + 0.05),
        )
        colours = sns.color_palette(palette, as_cmap=True)
        for index, (axes, (arm, values)) in enumerate(zip(canvas.panels, panels.values(), strict=True)):
            heatmap(
                axes, values, names[arm], colours, limits, show, name_rows=canvas.opens_row(index) or not same
            )
            axes.set_xlabel("Predicted")
            if canvas.opens_row(index):
                axes.set_ylabel("True")
        return canvas

    panels = {arm.label: (arm, shares[arm]) for arm in arms}
    canvas = draw(
        f"{label} confusion, as shares of each true class", panels, "Blues", (0, 1), "{:.2f}".format
    )
    yield canvas.finish(f"confusion-{stem}", "errors", "Dev predictions of all seeds. Each row sums to 1.")

    panels = {arm.label: (arm, counts[arm]) for arm in arms}
    top = max(matrix.max() for matrix in counts.values())
    canvas = draw(f"{label} confusion, in counts", panels, "Blues", (0, top), "{:.0f}".format)
    yield canvas.finish(f"confusion-{stem}-counts", "errors", "Dev examples, as a mean over seeds.")

    pairs = [(comparison.arm, comparison.reference) for comparison in findings.comparisons["dev"].values()]
    panels = {}
    for arm, reference in pairs:
        if arm in names and names[arm] == names.get(reference):
            panels[f"{arm.label} − {reference.label}"] = arm, 100 * (shares[arm] - shares[reference])
    if panels:
        top = max(5.0, *(np.nan_to_num(np.abs(values)).max() for _, values in panels.values()))
        title = f"{label} confusion: change from the reference, in points"
        yield draw(title, panels, "vlag_r", (-top, top), _signed).finish(
            f"confusion-{stem}-difference",
            "errors",
            "Each arm's shares minus its reference's. Blue is more often: good on the diagonal, bad off it.",
        )


def _signed(points: float) -> str:
    """A change in percentage points, short enough for a cell of the matrix."""
    if abs(points) < 0.05:
        return "0"
    digits = 1 if abs(points) < 9.95 else 0
    return f"{points:+.{digits}f}".replace("-", "−")
