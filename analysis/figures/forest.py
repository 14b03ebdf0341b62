"""Forest plots: each arm's difference from the arm's reference, and each factor's effect."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.comparisons import BETTER, EQUIVALENT, UNDECIDED, WORSE
from analysis.contrasts import LARGEST_TESTED
from analysis.figures.canvas import Canvas, fold, text_height, text_width
from analysis.figures.picture import Picture
from analysis.figures.style import BLUE, FAINT, GREEN, INK, MUTED, RED
from analysis.findings import Findings
from analysis.frames import differences_frame, records
from analysis.tables.effects import effect_label

MOST_ROWS, MOST_TICKS = 100, 200
COLOURS = {BETTER: GREEN, WORSE: RED, EQUIVALENT: BLUE, UNDECIDED: INK}
MARKERS = {BETTER: "^", WORSE: "v", EQUIVALENT: "s", UNDECIDED: "o"}


def _panel_height(names: list[str]) -> float:
    return max(0.7, len(names) * (text_height(names) + 0.17))


def forest_figure(findings: Findings) -> Iterator[Picture]:
    """Each arm's difference from the reference, with a panel for each measure. Nothing if no arm is compared."""
    comparisons = list(findings.comparisons[findings.split].values())
    data = differences_frame(comparisons[:MOST_ROWS])
    if data["difference"].isna().all() or (findings.across and len(comparisons) > MOST_ROWS):
        return
    measures = dict.fromkeys([findings.headline, *findings.measures(findings.arms, findings.split)])
    shown = [measure for measure in measures if measure in set(data["measure"])]
    versus = dict(zip(data["arm"], data["versus"], strict=True))
    references = {findings.labels.method(comparison.reference.info) for comparison in comparisons}
    if len(references) == 1:
        title = f"Difference from {references.pop()}"
        names = [fold(arm, 34) for arm in versus]
    else:
        title = "Difference from the reference arm"
        names = [fold(arm, 34) + "\n" + fold(f"vs {reference}", 34) for arm, reference in versus.items()]
    if findings.holds.named_splits:
        title += f" on {findings.split_name(findings.split)}"
    canvas = Canvas(
        title,
        findings.scale_warning,
        [findings.labels.measure(measure) for measure in shown],
        panel=(1.75 if len(shown) > 2 else 2.8, _panel_height(names)),
        left=text_width(names) + 0.1,
        right=0.1,
        bottom=0.32,
        axis_label=title,
        gap=(0.3, 0.35),
        legend=verdict_legend(data),
    )
    margin = findings.manifest.margin
    for index, (axes, measure) in enumerate(zip(canvas.panels, shown, strict=True)):
        draw_rows(axes, data[data["measure"] == measure].set_index("arm").reindex(list(versus)))
        if margin and measure == findings.headline:
            draw_margin(axes, margin)
        canvas.name_rows(index, names)
    intervals = "the intervals of the verdicts (95% in grey)" if findings.judge.looks else "95% intervals"
    caption = (
        f"Differences of the {findings.estimator.name} with {intervals}. Colour gives the corrected verdict."
    )
    if margin:
        caption += " The band is the margin."
    yield canvas.finish("differences", "differences", caption)


def effects_figure(findings: Findings) -> Iterator[Picture]:
    """The factors' effects. Nothing if no effect is averaged over several settings."""
    effects = {effect: found for effect, found in findings.shown_effects.items() if found and found.main}
    if not any(effect.settings > 1 for effect in effects):
        return
    data = differences_frame(list(effects.values())[:MOST_ROWS])
    data = data[data["measure"] == findings.headline]
    names = [fold(effect_label(effect, findings.labels), 34) for effect in effects][:MOST_ROWS]
    measure, size = findings.labels.measure(findings.headline), (2.8, _panel_height(names))
    canvas = forest_panel("Effects of the factors", findings.scale_warning, measure, data, names, size)
    yield canvas.finish(
        "effects", "differences", "Main effects, and then two-way interactions, with their intervals."
    )


def forest_panel(
    title: str, source: str, measure: str, data: pd.DataFrame, names: list[str], size: tuple[float, float]
) -> Canvas:
    """A forest plot of one measure, with a name for each row of a `differences_frame`."""
    left = text_width(names) + 0.1
    canvas = Canvas(
        title,
        source,
        [measure],
        panel=size,
        left=left,
        right=0.1,
        bottom=0.32,
        axis_label="Difference",
        legend=verdict_legend(data),
    )
    draw_rows(canvas.panels[0], data)
    canvas.name_rows(0, names)
    return canvas


def verdict_legend(data: pd.DataFrame) -> list[tuple[Line2D, str]]:
    """The legend's entries for the verdicts that occur in a `differences_frame`."""
    verdicts = [v for v in COLOURS if v in set(data["verdict"])]
    legend = [(Line2D([], [], color=COLOURS[v], marker=MARKERS[v], ms=5, lw=1.4), v) for v in verdicts]
    repeats = [repeat for by_repeat in data["by_seed"] if len(by_repeat) > 1 for repeat in by_repeat]
    if repeats:
        name = "one seed" if repeats[0].fold is None else "one fold"
        legend.append((Line2D([], [], color=MUTED, marker="|", ms=5, ls=""), name))
    return legend


def draw_margin(axes: Axes, margin: float) -> None:
    """Shade the band of differences that are smaller than the margin."""
    axes.axvspan(-margin, margin, color=BLUE, alpha=0.08, lw=0, zorder=0)


def draw_rows(axes: Axes, data: pd.DataFrame) -> None:
    """Draw each row of a `differences_frame`: a tick for each repeat, the interval and the difference."""
    axes.axvline(0, color=MUTED, lw=0.8)
    for y, row in enumerate(records(data)):
        axes.axhline(y, color=FAINT, lw=0.6, zorder=0)
        if row["difference"] is None or abs(row["difference"]) > LARGEST_TESTED:
            continue
        colour = COLOURS.get(row["verdict"], MUTED)
        ticks = [tick for tick in row["by_seed"].values() if abs(tick) <= LARGEST_TESTED][:MOST_TICKS]
        if len(row["by_seed"]) > 1:
            axes.plot(ticks, [y + 0.25] * len(ticks), "|", color=MUTED, ms=4, mew=0.7)
        if row["difference_low"] is not None:
            interval = row["difference_low"], row["difference_high"]
            axes.plot(interval, (y, y), color=colour, lw=1.6, solid_capstyle="round")
        marker = MARKERS.get(row["verdict"], "o")
        axes.plot(row["difference"], y, marker, color=colour, ms=6.5, mec="white", mew=0.6)
    axes.margins(x=0.1)
    axes.set_ylim(len(data) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
