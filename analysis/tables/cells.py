"""Turn the columns of a DataFrame into columns of cells, and those into a table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from analysis.comparisons import BETTER, WORSE, Comparison
from analysis.measures import TOTAL, Measure
from analysis.tables.table import MISSING, Cell, Column, Table
from harness.metrics import ENTRIES
from harness.records import Repeat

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


def decimals(measure: Measure, values: Iterable[float | None]) -> int:
    """How many decimals to show: as the metric's entry says, or else enough for three digits of the smallest value."""
    entry = ENTRIES.get(measure.metric)
    if entry and entry.decimals is not None:
        return entry.decimals
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes:
        return 3
    needed = 2 - math.floor(math.log10(min(sizes)))
    fewest = 3 if min(sizes) < 10 else 1
    most = 3 if measure == TOTAL and max(sizes) > 0.1 else 10
    return min(max(needed, fewest), most)


def table_of(data: pd.DataFrame | None, filled: Sequence[Filled], **fields: Any) -> Table:
    rows = zip(*(cells for _, cells in filled), strict=True)
    return Table(data=data, columns=[column for column, _ in filled], rows=list(map(list, rows)), **fields)


def column_values(data: pd.DataFrame, key: str) -> list[Any]:
    """A column with None for each missing value. A frame with no rows need not have the column."""
    return [None if pd.isna(value) else value for value in data.get(key, ())]


def text_column(data: pd.DataFrame, key: str, title: str = "", block: str = "") -> Filled:
    column = Column(title=title or key.capitalize(), numeric=False, block=block)
    return column, [Cell(text=text or "") for text in column_values(data, key)]


def digits_for(data: pd.DataFrame, key: str, measure: Measure) -> int:
    return decimals(measure, column_values(data, key))


def mean_cells(data: pd.DataFrame, key: str, digits: int, sign: int = 0) -> list[Cell]:
    """Means with their standard deviations. With a `sign`, the best is bold, unless every row ties."""
    means, spreads = column_values(data, key), column_values(data, f"{key}_sd") or [None] * len(data)
    texts = [MISSING if mean is None else f"{mean:z.{digits}f}" for mean in means]
    known = {text: mean for text, mean in zip(texts, means, strict=True) if mean is not None}
    best = max(known, key=lambda text: sign * known[text]) if sign and len(known) > 1 else None
    return [
        Cell(
            text=text, detail="" if sd is None else f"± {sd:.{digits}f}", tone="best" if text == best else ""
        )
        for text, sd in zip(texts, spreads, strict=True)
    ]


def difference_cells(data: pd.DataFrame, key: str, digits: int, fixed: bool = False) -> list[Cell]:
    rows = list(zip(*(column_values(data, key + end) for end in ("", "_low", "_high")), strict=True))
    # One more digit keeps a narrow interval from being rounded to a point.
    digits += not fixed and any(low is not None and 0 < high - low < 4 * 10**-digits for _, low, high in rows)
    return [
        Cell(
            text="" if mean is None else f"{mean:+z.{digits}f}",
            detail="" if low is None else f"[{low:+.{digits}f}, {high:+.{digits}f}]",
        )
        for mean, low, high in rows
    ]


def verdict_column(data: pd.DataFrame, comparisons: Sequence[Comparison | None]) -> Filled:
    found = []
    for verdict, comparison in zip(column_values(data, "verdict"), comparisons, strict=True):
        if comparison is None:
            found.append(Cell(text=verdict or "", tone=verdict if verdict in (BETTER, WORSE) else "quiet"))
            continue
        small = comparison.within_margin and verdict in (BETTER, WORSE)
        details = [*["within the margin"] * bool(small), *["provisional"] * comparison.provisional]
        text = f"leans {comparison.leaning}" if comparison.leaning else verdict
        detail = f"({', '.join(details)})" if details else ""
        found.append(Cell(text=text, detail=detail, tone=verdict if verdict in (BETTER, WORSE) else ""))
    return Column(title="Verdict", numeric=False, verdicts=True, block="Δ"), found


def count_cell(done: int, planned: int) -> Cell:
    return Cell(text=str(done) if done == planned else f"{done}/{planned}")


def listing(words: Iterable[str]) -> str:
    *others, last = words
    if others and any(", " in word for word in (*others, last)):
        return "; ".join([*others, last])
    return f"{', '.join(others)} and {last}" if others else last


def repeat_list(repeats: Sequence[Repeat]) -> str:
    """Some repeats in words: "seeds 0 and 2", "seed 0, fold 1; seed 0, fold 3", or only a count if there are many."""
    has_folds = repeats[0].fold is not None
    if len(repeats) > 6:
        return f"{len(repeats)} {'runs' if has_folds else 'seeds'}"
    if has_folds or len(repeats) == 1:
        return listing(repeat.label for repeat in repeats)
    return f"seeds {listing(str(repeat.seed) for repeat in repeats)}"
