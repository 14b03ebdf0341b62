"""Figures of the examples that arms get right, alone or together."""

from collections.abc import Iterator

import numpy as np
import seaborn as sns

from analysis.arms import ArmResults
from analysis.error_analysis import Agreement, agreement, tolerance
from analysis.figures.canvas import Canvas, fold, text_height, text_width
from analysis.figures.heatmap import heatmap, is_slanted, names_height, side
from analysis.figures.picture import Picture
from analysis.figures.style import BLUE, SIZE
from analysis.findings import Findings
from harness.records import ONLY_TASK


def agreement_figures(findings: Findings, arms: list[ArmResults]) -> Iterator[Picture]:
    """The examples that only one arm gets right, and the overlap of each pair of arms. Ensembles are left out."""
    models = [arm for arm in arms if not arm.info.members]
    tasks = dict.fromkeys(task for arm in models for task in arm.tasks)
    by_task = {task: agreement(models, task) for task in tasks}
    agreements = {task: shared for task, shared in by_task.items() if shared}
    if not agreements:
        return
    tolerances = ""
    for task, shared in agreements.items():
        arm = shared.arms[0]
        if error := tolerance(arm.tasks[task], shared.examples.labels):
            tolerances += f" For {findings.labels.task(task)}, right means within {error:.3g}."
    yield _only_right(findings, agreements).finish(
        "only-right", "agreement", f"A mean over seeds.{tolerances}"
    )
    yield _overlap(findings, agreements).finish(
        "overlap", "agreement", f"Dev examples that both get right, of those that either does.{tolerances}"
    )


def _panel_name(findings: Findings, task: str) -> str:
    """A task's label or, for a user's own code, whose task has no name, the label of the score."""
    if task == ONLY_TASK:
        return findings.labels.measure(findings.headlines["dev"])
    return findings.labels.task(task)


def _only_right(findings: Findings, found: dict[str, Agreement]) -> Canvas:
    arms = list(dict.fromkeys(arm for shared in found.values() for arm in shared.arms))
    names = [fold(arm.label, 34) for arm in arms]
    canvas = Canvas(
        "Dev examples that only one arm gets right",
        findings.scale_warning,
        [f"{_panel_name(findings, task)}, of {shared.right.shape[2]:,}" for task, shared in found.items()],
        panel=(1.9, len(arms) * (text_height(names) + 0.12)),
        left=text_width(names) + 0.1,
        bottom=0.12,
        axis_label="Examples that only this arm gets right",
        gap=(0.25, 0.2),
    )
    for index, (axes, shared) in enumerate(zip(canvas.panels, found.values(), strict=True)):
        bars = axes.barh([arms.index(arm) for arm in shared.arms], shared.only, height=0.62, color=BLUE)
        digits = 1 if len(shared.repeats) > 1 else 0
        axes.bar_label(bars, [f"{count:,.{digits}f}" for count in shared.only], padding=3, size=SIZE - 0.5)
        axes.set(xticks=[], xlim=(0, 1.3 * max(shared.only.max(), 1)), ylim=(len(arms) - 0.5, -0.5))
        canvas.name_rows(index, names)
        axes.tick_params(length=0)
        axes.spines["bottom"].set_visible(False)
    return canvas


def _overlap(findings: Findings, found: dict[str, Agreement]) -> Canvas:
    names = [[fold(arm.label, 34) for arm in shared.arms] for shared in found.values()]
    under_columns = names
    if any(map(is_slanted, names)):
        # Long names stand only beside the rows, and the columns are numbered.
        under_columns = [[str(number) for number in range(1, len(row) + 1)] for row in names]
        names = [[f"{name}  ({number})" for number, name in enumerate(row, 1)] for row in names]
    same = all(row == names[0] for row in names)
    size = side(max(map(len, names)))
    left = max(map(text_width, names)) + 0.1
    under = max(map(names_height, under_columns)) + 0.05
    canvas = Canvas(
        "Overlap of the examples that arms get right",
        findings.scale_warning,
        [_panel_name(findings, task) for task in found],
        panel=(size, size),
        columns=max(2, int(9 / size)),
        left=left,
        bottom=under,
        gap=(0.3 if same else left + 0.1, under),
    )
    colours = sns.color_palette("Blues", as_cmap=True)
    for index, (axes, shared) in enumerate(zip(canvas.panels, found.values(), strict=True)):
        values = np.where(np.eye(len(shared.arms)), np.nan, shared.overlap.to_numpy())
        name_rows = canvas.opens_row(index) or not same
        heatmap(
            axes,
            values,
            names[index],
            colours,
            (0, 1),
            "{:.0%}".format,
            name_rows=name_rows,
            column_names=under_columns[index],
        )
    return canvas
