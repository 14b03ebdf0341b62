"""Numbers as cells, and columns as they are put together."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from analysis.arms import Arm
from analysis.comparisons import BETTER, WORSE, Comparison
from analysis.influence import INFLUENCE
from analysis.measures import TOTAL, Measure
from analysis.pairing import Difference
from analysis.tables.table import MISSING, Cell, Column, Datum

Filled = tuple[Column, list[Cell]]
"""A column with its cells, top to bottom."""


class Footnotes:
    def __init__(self) -> None:
        self.by_mark: dict[str, str] = {}

    def mark(self, text: str) -> str:
        """The letter of the footnote with this text, which is added if it is new."""
        if not text:
            return ""
        laps, place = divmod(len(self.by_mark), 26)
        fresh = chr(ord("a") + place) * (laps + 1)
        mark = next((mark for mark, known in self.by_mark.items() if known == text), fresh)
        self.by_mark[mark] = text
        return mark


def transpose(filled: Sequence[Filled]) -> tuple[list[Column], list[list[Cell]]]:
    rows = zip(*(cells for _, cells in filled), strict=True)
    return [column for column, _ in filled], [list(row) for row in rows]


def decimals(measure: Measure, values: Iterable[float]) -> int:
    """Three for the usual scores; for a metric on any scale, enough for three digits of the smallest."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes or (measure.metric in INFLUENCE and measure.metric != "rmse"):
        return 3
    digits = 2 - math.floor(math.log10(min(sizes)))
    return min(max(digits, 3 if min(sizes) < 10 else 1), 3 if measure == TOTAL and max(sizes) > 0.1 else 10)


def mean_cell(values: Sequence[float], digits: int, key: str) -> Cell:
    mean = fmean(values) if values else None
    spread = stdev(values) if len(values) > 1 and math.isfinite(fmean(values)) else None
    return Cell(
        text=MISSING if mean is None else f"{mean:z.{digits}f}",
        detail="" if spread is None else f"± {spread:.{digits}f}",
        data={key: mean, f"{key}_sd": spread},
    )


def measure_cells(
    arms: Sequence[Arm], measure: Measure, split: str, key: str, footnotes: Footnotes
) -> list[Cell]:
    values = [list(arm.values(measure, split).values()) for arm in arms]
    digits = decimals(measure, (fmean(row) for row in values if row))
    cells = []
    for arm, row in zip(arms, values, strict=True):
        cell, undefined = mean_cell(row, digits, key), arm.undefined(measure, split)
        if undefined:
            counted = len(row) == len(arm.runs)
            where = "" if len(undefined) == len(arm.runs) else f" on {seed_list(undefined)}"
            why = ": the predictions or the labels are constant. It counts as 0." if counted else "."
            cell = cell if where else Cell(text="undefined", data=dict.fromkeys(cell.data))
            cell = cell.model_copy(update={"mark": footnotes.mark(f"Undefined{where}{why}")})
        cells.append(cell)
    return cells


def with_best(cells: list[Cell], key: str, sign: int) -> list[Cell]:
    """Set the best mean in bold, unless every row ties."""
    means = {cell.text: value for cell in cells if isinstance(value := cell.data[key], float)}
    if len(means) < 2:
        return cells
    top = max(means, key=lambda text: sign * means[text])
    return [cell.model_copy(update={"tone": "best"}) if cell.text == top else cell for cell in cells]


def difference_cells(differences: Sequence[Difference | None], digits: int, key: str) -> list[Cell]:
    margins = [float(d.test.margin) for d in differences if d and d.test]
    # One more digit keeps a narrow interval from being rounded to a point.
    digits += any(0 < margin < 2 * 10**-digits for margin in margins)
    cells = []
    for difference in differences:
        low, high = (difference and difference.interval) or (None, None)
        cells.append(
            Cell(
                text=f"{difference.mean:+z.{digits}f}" if difference else "",
                detail="" if low is None else f"[{low:+.{digits}f}, {high:+.{digits}f}]",
                data={key: difference.mean if difference else None, f"{key}_low": low, f"{key}_high": high},
            )
        )
    return cells


def verdict_cell(comparison: Comparison | None, otherwise: str) -> Cell:
    if comparison is None:
        blank: dict[str, Datum] = dict.fromkeys(("versus", "p_holm", "verdict", "seeds_to_decide"))
        return Cell(text=otherwise, tone="quiet", data=blank | {"verdict": otherwise or None})
    verdict = comparison.verdict
    return Cell(
        text=verdict,
        tone="better" if verdict == BETTER else "worse" if verdict == WORSE else "",
        data={
            "versus": comparison.reference.name,
            "p_holm": comparison.p_holm,
            "verdict": verdict,
            "seeds_to_decide": comparison.seeds_needed,
        },
    )


def count_cell(done: int, planned: int) -> Cell:
    return Cell(text=str(done) if done == planned else f"{done}/{planned}", data={"n": done})


def listing(words: Iterable[str]) -> str:
    *others, last = words
    if others and any(", " in word for word in (*others, last)):
        return "; ".join([*others, last])
    return f"{', '.join(others)} and {last}" if others else last


def seed_list(seeds: Sequence[int]) -> str:
    return f"seed{'s' if len(seeds) > 1 else ''} {listing(map(str, seeds))}"
