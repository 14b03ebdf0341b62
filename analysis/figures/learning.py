"""Learning curves, the train-dev gap and training losses, each with a band that spans the seeds."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from analysis.arms import ArmResults
from analysis.curves import bands, curve, gap, other_curves, stages
from analysis.figures.canvas import Canvas, text_width
from analysis.figures.picture import Picture
from analysis.figures.style import MUTED, SIZE, arm_colours, tidy
from analysis.findings import Findings
from analysis.frames import curves_frame, steps_frame
from analysis.labels import Naming

Panels = Mapping[str, Mapping[str, pd.DataFrame]]
"""The bands to draw, by the panel's title and then by arm name."""
PANEL = (2.9, 1.75)
MOST_MARKERS = 25
MOST_PANELS = 12
FIRST_STEPS = 0.05
"""The share of a curve's first steps whose values may lie outside the y axis, as an untrained model's loss does."""
BANDS = "Lines are means, and bands span the seeds."
SINGLE_POINTS = "Each run gave one value, so there is no curve. Points are means, and bars span the seeds."


def learning_figures(findings: Findings, arms: list[ArmResults]) -> Iterator[Picture]:
    """The figures of dev curves, other curves, the train-dev gap and training losses. Empty ones are skipped."""
    measures = dict.fromkeys([findings.headlines["dev"], *findings.measures(arms, "dev")])
    curves = curves_frame(findings, (arm.name for arm in arms))
    steps = steps_frame(findings, (arm.name for arm in arms)).set_index(["arm", "step", "seed"])
    names = sorted(steps["name"].unique(), key=lambda name: "loss" not in name)
    clock = "step" if (curves["clock"] == "step").any() else "epoch"
    if curves["clock"].nunique() > 1:
        # Steps and epochs share no axis, so the points are only counted.
        clock, curves = "point", curves.assign(position=curves["epoch"])
    label, dev = findings.labels.measure, findings.split_name("dev")
    has_tasks = any(len(arm.tasks) > 1 for arm in arms)
    figures: dict[str, tuple[str, str, Panels]] = {
        "curves": (
            f"{dev.capitalize()} results by {clock}",
            f"{BANDS} A task's curve starts once the task has been trained." if has_tasks else BANDS,
            {label(measure): bands(curve(curves, measure, "dev")) for measure in measures},
        ),
        "curves-other": (
            f"Other results by {clock}",
            BANDS,
            {
                f"{label(measure)}, {split}": bands(curve(curves, measure, split))
                for split, measure in other_curves(curves, arms)
            },
        ),
        "gap": (
            f"Train minus {dev}, by {clock}",
            f"A gap that widens is overfitting. Train metrics are on a fixed sample. {BANDS}",
            {f"{label(measure)}, train − {dev}": bands(gap(curves, measure)) for measure in measures},
        ),
        "losses": (
            "Training, by step",
            f"Each point is a mean since the one before; a long straight stretch is an idle task. {BANDS}",
            {
                _curve_label(name, findings.labels): bands(steps.loc[steps["name"] == name, "value"])
                for name in names
            },
        ),
    }
    for name, (title, caption, panels) in figures.items():
        filled = [(label, lines) for label, lines in panels.items() if lines]
        if filled:
            shown = dict(filled[:MOST_PANELS])
            canvas = _draw(title, findings.scale_warning, arms, shown, "step" if name == "losses" else clock)
            is_curve = any(len(band) > 1 for lines in shown.values() for band in lines.values())
            yield canvas.finish(name, "learning", caption if is_curve else SINGLE_POINTS)


def _curve_label(name: str, labels: Naming) -> str:
    """A panel's title for a curve by step: "SST loss" for `loss/sst`, and otherwise the curve's name."""
    kind, _, task = name.partition("/")
    if kind == "loss" and task:
        return f"{labels.task(task)} loss"
    return labels.lookup(name)


def _draw(title: str, source: str, all_arms: list[ArmResults], panels: Panels, clock: str) -> Canvas:
    """One figure of curves. Colours are assigned over `all_arms`, so that an arm has one colour in all figures."""
    by_epochs = clock == "epoch"
    colours = dict(zip(all_arms, arm_colours(len(all_arms)), strict=True))
    arms = [arm for arm in all_arms if any(arm.name in lines for lines in panels.values())]

    # Stages that all arms share are shaded. Otherwise each arm's line marks where a new stage starts.
    plans = {arm: tuple(stages(max(arm.results, key=lambda result: len(result.epochs)))) for arm in arms}
    shared_stages: tuple[tuple[str, int, int], ...] = ()
    stage_starts: dict[ArmResults, list[int]] = {}
    if by_epochs and len(set(plans.values())) > 1:
        stage_starts = {arm: [start for _, start, _ in plan[1:]] for arm, plan in plans.items()}
    elif by_epochs and len(plans[arms[0]]) > 1:
        shared_stages = plans[arms[0]]

    legend: list[tuple[Artist, str]] = [(Line2D([], [], color=colours[arm], lw=2), arm.label) for arm in arms]
    if any(stage_starts.values()):
        legend.append((Line2D([], [], color=MUTED, marker="D", mfc="white", ms=4, ls=""), "a new stage"))
    columns = 2 if len(panels) in (2, 4) else 3
    canvas = Canvas(
        title, source, list(panels), panel=PANEL, columns=columns, left=0.45, right=0.1, legend=legend
    )
    positions = [x for lines in panels.values() for band in lines.values() for x in band.index]
    first, last = min(1, *positions), max(positions)
    limits = (first - 0.5, last + 0.5) if by_epochs else (0, last * 1.02 + 0.5)
    for axes, lines in zip(canvas.panels, panels.values(), strict=True):
        for arm in arms:
            if arm.name in lines:
                _line(axes, lines[arm.name], colours[arm], stage_starts.get(arm, []))
        tidy(axes, whole_x=True)
        axes.set_xlabel(clock.capitalize())
        axes.set_xlim(limits)
        if clock == "step" and (later := later_range(lines)):
            axes.set_ylim(later)
        for _, start, end in shared_stages[1::2]:
            axes.axvspan(start - 0.5, end + 0.5, color="#f1f3f6", lw=0, zorder=0)
    if shared_stages:
        _name_stages(canvas.panels[0], shared_stages, last)
    return canvas


def later_range(lines: Mapping[str, pd.DataFrame]) -> tuple[float, float] | None:
    """The y limits that fit a panel's curves without their first steps, or None to show the whole curves.

    Limits are given only if the first steps, such as an untrained model's loss, would make the rest look flat.
    """
    whole = pd.concat(lines.values())
    later = pd.concat(band[band.index >= FIRST_STEPS * band.index.max()] for band in lines.values())
    low, high = float(later["min"].min()), float(later["max"].max())
    is_flattened = 0 < high - low < (whole["max"].max() - whole["min"].min()) / 4
    if not is_flattened or max(map(len, lines.values())) < 10:
        return None
    margin = 0.08 * (high - low)
    return low - margin, high + margin


def _line(axes: Axes, band: pd.DataFrame, colour: Any, stage_starts: list[int]) -> None:
    """Draw one arm's mean and band. A curve of a single point gets a bar in the place of a band."""
    xs = band.index.tolist()
    means, low, high = (band[name].tolist() for name in ("mean", "min", "max"))
    if len(xs) == 1:
        axes.plot(xs * 2, low + high, color=colour, alpha=0.3, lw=4, solid_capstyle="butt")
    else:
        axes.fill_between(xs, low, high, color=colour, alpha=0.16, lw=0)
    axes.plot(xs, means, color=colour, lw=1.3, marker="o" if len(xs) <= MOST_MARKERS else "", ms=2.6)
    marked = [x for x in stage_starts if x in band.index]
    if marked:
        axes.plot(marked, band.loc[marked, "mean"], "D", color=colour, mfc="white", ms=4, zorder=3)


def _name_stages(axes: Axes, plan: tuple[tuple[str, int, int], ...], epochs: int) -> None:
    """Write each stage's name at the foot of one panel. In the other panels, names would cross the lines."""
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.08 * (high - low), high)
    for stage, first, last in plan:
        upright = text_width([stage], SIZE - 1.5) > PANEL[0] * (last - first + 1) / epochs - 0.05
        axes.text(
            (first + last) / 2,
            0.025,
            stage,
            transform=axes.get_xaxis_transform(),
            rotation=90 if upright else 0,
            ha="center",
            va="bottom",
            size=SIZE - 1.5,
            color=MUTED,
            clip_on=True,
        )
