"""A forest plot of each arm's difference from its reference."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.comparisons import BETTER, UNDECIDED, WORSE, Comparison
from analysis.figures.picture import Picture
from analysis.figures.sheet import Sheet
from analysis.figures.style import FAINT, GREEN, INK, MUTED, RED
from analysis.figures.text import fold, text_height, text_width
from analysis.findings import Findings
from analysis.measures import Measure

COLOURS = {BETTER: GREEN, WORSE: RED, UNDECIDED: INK}
MARKERS = {BETTER: "^", WORSE: "v", UNDECIDED: "o"}


def forest_figure(findings: Findings) -> Iterator[Picture]:
    comparisons = [c for c in findings.comparisons["dev"].values() if c.differences]
    if not comparisons:
        return
    measures = dict.fromkeys([findings.headline, *findings.measures(findings.arms, "dev")])
    shown = [m for m in measures if any(m in c.differences for c in comparisons)]
    references = {c.reference.name for c in comparisons}
    names = [
        fold(c.arm.name, 34) + (f"\n{fold(f'vs {c.reference.name}', 34)}" if len(references) > 1 else "")
        for c in comparisons
    ]
    sheet = Sheet(
        f"Difference from {references.pop() if len(references) == 1 else 'the reference arm'} on dev",
        findings.source,
        [m.label for m in shown],
        panel=(1.75 if len(shown) > 2 else 2.8, max(0.7, len(names) * (text_height(names) + 0.17))),
        left=text_width(names) + 0.1,
        right=0.1,
        bottom=0.32,
        gap=(0.3, 0.35),
        legend=verdict_legend(comparisons),
    )
    for index, (axes, measure) in enumerate(zip(sheet.panels, shown, strict=True)):
        draw_rows(axes, comparisons, measure)
        sheet.name_rows(index, names)
    yield sheet.finish(
        "differences",
        "differences",
        "Mean paired differences with 95% intervals. Colour gives the Holm-corrected verdict.",
    )


def verdict_legend(comparisons: list[Comparison]) -> list[tuple[Line2D, str]]:
    verdicts = [v for v in COLOURS if any(c.verdict == v for c in comparisons)]
    legend = [(Line2D([], [], color=COLOURS[v], marker=MARKERS[v], ms=5, lw=1.4), v) for v in verdicts]
    legend.append((Line2D([], [], color=MUTED, marker="|", ms=5, ls=""), "one seed"))
    return legend


def draw_rows(axes: Axes, comparisons: list[Comparison], measure: Measure) -> None:
    axes.axvline(0, color=MUTED, lw=0.8)
    for row, comparison in enumerate(comparisons):
        axes.axhline(row, color=FAINT, lw=0.6, zorder=0)
        if (difference := comparison.differences.get(measure)) is None:
            continue
        verdict = comparison.verdict if measure == comparison.measure else ""
        colour, seeds = COLOURS.get(verdict, MUTED), list(difference.by_seed.values())
        axes.plot(seeds, [row + 0.25] * len(seeds), "|", color=MUTED, ms=4, mew=0.7)
        if difference.interval:
            axes.plot(difference.interval, (row, row), color=colour, lw=1.6, solid_capstyle="round")
        axes.plot(difference.mean, row, MARKERS.get(verdict, "o"), color=colour, ms=6.5, mec="white", mew=0.6)
    axes.margins(x=0.1)
    axes.set_ylim(len(comparisons) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
