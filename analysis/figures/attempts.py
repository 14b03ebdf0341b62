"""The history of a gate: each attempt's difference with its interval, coloured by the answer."""

from collections.abc import Sequence
from statistics import median

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.figures.canvas import Canvas, fold, text_height, text_width
from analysis.figures.picture import Picture
from analysis.figures.style import FAINT, GREEN, INK, MUTED, RED, house_style
from harness.store.attempts import GateAttempt

MOST_ATTEMPTS = 60
STYLES = {"pass": (GREEN, "^"), "fail": (RED, "v"), "undecided": (INK, "o")}
"""The colour and the marker of each answer."""
WIDEST = 8
"""The axis reaches at most this many times as far as the median interval, so that one disaster hides no other row."""


def attempts_figure(history: Sequence[GateAttempt]) -> Picture:
    """A row for each of the latest attempts on the latest metric, with the first attempt at the top."""
    latest = next((attempt for attempt in reversed(history) if attempt.metric), history[-1])
    shown = [attempt for attempt in history if attempt.metric in (latest.metric, "")][-MOST_ATTEMPTS:]
    better = "higher" if latest.direction == "maximize" else "lower"
    with house_style():
        names = [_row_name(attempt) for attempt in shown]
        answers = {attempt.answer for attempt in shown}
        canvas = Canvas(
            "Attempts",
            "",
            [""],
            panel=(3.4, max(0.7, len(names) * (text_height(names) + 0.08))),
            left=text_width(names) + 0.1,
            right=0.15,
            bottom=0.32,
            axis_label=f"Difference in {latest.metric} from each attempt's ref ({better} is better)",
            legend=[
                (Line2D([], [], color=colour, marker=marker, ms=5, lw=1.4), answer)
                for answer, (colour, marker) in STYLES.items()
                if answer in answers
            ],
        )
        _draw(canvas.panels[0], shown)
        canvas.name_rows(0, names)
        return canvas.finish(
            "history", "differences", "Each attempt's difference, with the interval of its answer."
        )


def _row_name(attempt: GateAttempt) -> str:
    name = fold(f"{attempt.number}. {attempt.change}"[:50], 50)
    return name if attempt.require == "better" else f"{name} ({attempt.require})"


def _draw(axes: Axes, attempts: Sequence[GateAttempt]) -> None:
    reaches = [max(map(abs, attempt.interval)) for attempt in attempts if attempt.interval]
    sizes = [abs(attempt.difference) for attempt in attempts if attempt.difference]
    limit = 1.1 * min(max([*reaches, *sizes], default=1), WIDEST * median(reaches or sizes or [1])) or 1
    axes.axvline(0, color=MUTED, lw=0.8)
    for row, attempt in enumerate(attempts):
        colour, marker = STYLES.get(attempt.answer, (MUTED, "o"))
        axes.axhline(row, color=FAINT, lw=0.6, zorder=0)
        if attempt.difference is None:
            text: str = "crashed" if attempt.answer == "fail" else attempt.answer
            axes.text(0.03 * limit, row, text, color=colour, va="center")
            continue
        if attempt.interval:
            ends = [max(-limit, min(end, limit)) for end in attempt.interval]
            axes.plot(ends, (row, row), color=colour, lw=1.6, solid_capstyle="round")
        if abs(attempt.difference) < limit:
            axes.plot(attempt.difference, row, marker, color=colour, ms=6.5, mec="white", mew=0.6)
            continue
        side, text = "right", f"{attempt.difference:+.3g} →"
        if attempt.difference < 0:
            side, text = "left", f"← {attempt.difference:+.3g}"
        edge = limit if side == "right" else -limit
        axes.text(edge, row, text, color=colour, va="center", ha=side, backgroundcolor="white")
    axes.set(xlim=(-limit, limit), ylim=(len(attempts) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
