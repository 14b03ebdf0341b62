"""Confusion matrices: normalised by true class, in counts, and as each arm's change from its reference."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import seaborn as sns

from analysis.arms import ArmResults
from analysis.error_analysis import confusion_frame
from analysis.figures.canvas import Canvas, fold, text_width
from analysis.figures.heatmap import heatmap, names_height, side
from analysis.figures.picture import Picture
from analysis.findings import Findings
from analysis.measures import task_label
from harness.metrics import Array


def normalised(counts: Array) -> Array:
    """Each row as shares. A class with no examples has none."""
    totals = counts.sum(1, keepdims=True)
    return counts / np.where(totals > 0, totals, np.nan)


def confusion_figures(findings: Findings, arms: list[ArmResults], task: str, stem: str) -> Iterator[Picture]:
    frames = {arm: confusion_frame(arm, task) for arm in arms}
    counts = {arm: frame.to_numpy() for arm, frame in frames.items()}
    shares = {arm: normalised(found) for arm, found in counts.items()}
    names = {arm: [fold(name, 18) for name in frame.index] for arm, frame in frames.items()}
    label = task_label(task)

    def draw(
        title: str,
        panels: Mapping[str, tuple[ArmResults, Array]],
        palette: str,
        top: float,
        show: Callable[[float], str],
    ) -> Canvas:
        widest = max(names.values(), key=len)
        same = all(found == widest for found in names.values())
        left = max(text_width(found) for found in names.values()) + 0.3
        under = max(names_height(found) for found in names.values()) + 0.22
        size = side(len(widest))
        canvas = Canvas(
            title,
            findings.source,
            list(panels),
            panel=(size, size),
            columns=max(2, int(9 / (size + 0.25))),
            left=left,
            bottom=under,
            gap=(0.25 if same else left, under + 0.05),
        )
        colours, limits = sns.color_palette(palette, as_cmap=True), (0 if palette == "Blues" else -top, top)
        for index, (axes, (arm, values)) in enumerate(zip(canvas.panels, panels.values(), strict=True)):
            heatmap(
                axes, values, names[arm], colours, limits, show, name_rows=canvas.opens_row(index) or not same
            )
            axes.set(xlabel="Predicted", ylabel="True" if canvas.opens_row(index) else "")
        return canvas

    panels = {arm.label: (arm, shares[arm]) for arm in arms}
    yield draw(
        f"{label} confusion, as shares of each true class", panels, "Blues", 1, "{:.2f}".format
    ).finish(f"confusion-{stem}", "errors", "Dev predictions of all seeds. Each row sums to 1.")
    panels, top = {arm.label: (arm, counts[arm]) for arm in arms}, max(c.max() for c in counts.values())
    yield draw(f"{label} confusion, in counts", panels, "Blues", top, "{:.0f}".format).finish(
        f"confusion-{stem}-counts", "errors", "Dev examples, as a mean over seeds."
    )
    pairs = [(c.arm, c.reference) for c in findings.comparisons["dev"].values()]
    references = {reference.label for _, reference in pairs}
    common = references.pop() if len(references) == 1 else None
    panels = {
        arm.label if common else f"{arm.label} − {reference.label}": (
            arm,
            100 * (shares[arm] - shares[reference]),
        )
        for arm, reference in pairs
        if arm in names and names[arm] == names.get(reference)
    }
    if panels:
        top = max(5.0, *(np.nan_to_num(np.abs(values)).max() for _, values in panels.values()))
        title = f"{label} confusion: change from {common or 'the reference'}, in points"
        yield draw(title, panels, "vlag_r", top, _signed).finish(
            f"confusion-{stem}-difference",
            "errors",
            "Each arm's shares minus its reference's. Blue is more often: good on the diagonal, bad off it.",
        )


def _signed(points: float) -> str:
    return "0" if abs(points) < 0.05 else f"{points:+.{1 if abs(points) < 9.95 else 0}f}".replace("-", "−")
