"""Turn the columns of a DataFrame into columns of cells, and columns of cells into a table."""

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
LONGEST_IN_FULL = 1e12
"""A number of this size or more is shown with an exponent."""


class Footnotes:
    """The footnotes of one table, lettered in the order in which they are first used."""

    def __init__(self) -> None:
        self.by_mark: dict[str, str] = {}

    def mark(self, text: str) -> str:
        """The letter of the footnote with this text. A new text is added, and an empty text gets no letter."""
        if not text:
            return ""
        for mark, known in self.by_mark.items():
            if known == text:
                return mark
        # After z come aa, bb and so on.
        laps, place = divmod(len(self.by_mark), 26)
        mark = chr(ord("a") + place) * (laps + 1)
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
    """A table of these columns. `data` is the frame for the CSV file, and `fields` are the other fields of `Table`."""
    rows = zip(*(cells for _, cells in filled), strict=True)
    return Table(data=data, columns=[column for column, _ in filled], rows=list(map(list, rows)), **fields)


def column_values(data: pd.DataFrame, key: str) -> list[Any]:
    """A column's values, with None for each missing one. Empty if the frame lacks the column."""
    return [None if pd.isna(value) else value for value in data.get(key, ())]


def text_column(data: pd.DataFrame, key: str, title: str = "", block: str = "") -> Filled:
    """A column of the frame as plain text. The title is by default the key."""
    column = Column(title=title or key.capitalize(), numeric=False, block=block)
    return column, [Cell(text=text or "") for text in column_values(data, key)]


def number_text(value: float | None, spec: str, missing: str = "") -> str:
    """A number in the format `spec`, or the text `missing` for None."""
    if value is None:
        return missing
    if abs(value) >= LONGEST_IN_FULL:
        return format(value, "+.2e" if spec.startswith("+") else ".2e")
    return format(value, spec)


def digits_for(data: pd.DataFrame, key: str, measure: Measure) -> int:
    """How many decimals to show for the frame's column `key`."""
    return decimals(measure, column_values(data, key))


def score_cells(data: pd.DataFrame, key: str, digits: int, sign: int = 0) -> list[Cell]:
    """Cells for the column `key`, with the standard deviations in `<key>_sd` if the frame has that column.

    With a `sign` of 1 the highest value is bold, and with -1 the lowest, unless all rows tie.
    """
    scores = column_values(data, key)
    spreads = column_values(data, f"{key}_sd") or [None] * len(data)
    texts = [number_text(score, f"z.{digits}f", MISSING) for score in scores]
    known = {text: score for text, score in zip(texts, scores, strict=True) if score is not None}
    best = None
    if sign and len(known) > 1:
        best = max(known, key=lambda text: sign * known[text])
    column = []
    for text, spread in zip(texts, spreads, strict=True):
        detail = "" if spread is None else "± " + number_text(spread, f".{digits}f")
        column.append(Cell(text=text, detail=detail, tone="best" if text == best else ""))
    return column


def with_bold_only_in(column: Sequence[Cell], rows: Sequence[bool]) -> list[Cell]:
    """A copy of the cells, with the bold removed wherever `rows` is False.

    Callers pass True for the rows that a test sets apart from some other row.
    """
    return [
        cell if is_apart else cell.model_copy(update={"tone": ""})
        for cell, is_apart in zip(column, rows, strict=True)
    ]


def difference_cells(data: pd.DataFrame, key: str, digits: int, fixed: bool = False) -> list[Cell]:
    """Cells for the differences in the column `key`, with the intervals in `<key>_low` and `<key>_high`.

    Unless `digits` is `fixed`, one more digit is shown where an interval would be rounded to nearly a point.
    """
    rows = list(zip(*(column_values(data, key + end) for end in ("", "_low", "_high")), strict=True))
    widths = [high - low for _, low, high in rows if low is not None]
    if not fixed and any(0 < width < 4 * 10**-digits for width in widths):
        digits += 1
    column = []
    for difference, low, high in rows:
        ends = ", ".join(number_text(end, f"+.{digits}f") for end in (low, high))
        interval = "" if low is None else f"[{ends}]"
        column.append(Cell(text=number_text(difference, f"+z.{digits}f"), detail=interval))
    return column


def _verdict_cell(verdict: Any, comparison: Comparison | None) -> Cell:
    """The cell for a verdict. `comparison` is None for a row such as the baseline's, or for a test by ranks."""
    is_different = verdict in (BETTER, WORSE)
    if comparison is None:
        return Cell(text=verdict or "", tone=verdict if is_different else "quiet")
    remarks = []
    if is_different and comparison.within_margin:
        remarks.append("within the margin")
    if comparison.provisional:
        remarks.append("provisional")
    detail = f"({', '.join(remarks)})" if remarks else ""
    if comparison.leaning:
        return Cell(text=f"leans {comparison.leaning}", detail=detail)
    return Cell(text=verdict, detail=detail, tone=verdict if is_different else "")


def verdict_column(data: pd.DataFrame, comparisons: Sequence[Comparison | None]) -> Filled:
    """The frame's verdicts in words. `comparisons` holds each row's comparison, if the row has one."""
    rows = zip(column_values(data, "verdict"), comparisons, strict=True)
    column = Column(title="Verdict", numeric=False, verdicts=True, block="Δ")
    return column, [_verdict_cell(verdict, comparison) for verdict, comparison in rows]


def count_cell(done: int, planned: int) -> Cell:
    """The number of finished runs, as "3", or as "2/3" if some are lacking."""
    return Cell(text=str(done) if done == planned else f"{done}/{planned}")


def share_cells(data: pd.DataFrame, key: str) -> list[Cell]:
    """Cells for the shares in the column `key`, in percent. No share is rounded to 0% or to 100%."""
    column = []
    for share in column_values(data, key):
        if share is not None and 0 < share < 1:
            share = min(max(share, 0.01), 0.99)
        column.append(Cell(text=number_text(share, ".0%", MISSING)))
    return column


def listing(words: Iterable[str]) -> str:
    """One or more words as "a, b and c", or joined by semicolons if any of the words holds a comma."""
    *others, last = words
    if not others:
        return last
    if any(", " in word for word in (*others, last)):
        return "; ".join([*others, last])
    return f"{', '.join(others)} and {last}"


def repeat_list(repeats: Sequence[Repeat]) -> str:
    """Some repeats in words: "seeds 0 and 2", "seed 0, fold 1; seed 0, fold 3", or only a count if there are many."""
    has_folds = repeats[0].fold is not None
    if len(repeats) > 6:
        return f"{len(repeats)} {'runs' if has_folds else 'seeds'}"
    if has_folds or len(repeats) == 1:
        return listing(repeat.label for repeat in repeats)
    return f"seeds {listing(str(repeat.seed) for repeat in repeats)}"
