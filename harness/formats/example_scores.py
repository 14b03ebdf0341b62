"""One run's score on each example, in the form that every source of such scores gives."""

import hashlib
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.metrics import Array
from harness.numerals import agree, decimal_marks, looks_numeric, to_number
from harness.wording import quote

SWITCHES = {"true": 1.0, "false": 0.0}
SUMMARY_ID = r"(?i)(total|sum|mean|average|avg|overall|all)[.:]?"
"""Matches the ids, such as `total`, of rows that may summarise the examples.

Such a row may also be a real example, in a data set whose ids are words.
"""


class NotFinite(ValueError):
    """An example's score is NaN or infinite, as when a model has diverged."""


@dataclass(frozen=True, eq=False)
class ExampleScores:
    """A score for each example. The run's score is their mean, and runs are paired by the examples' ids."""

    ids: pd.Index
    """Each example's id, as text. No id occurs twice."""
    scores: Array
    """Each example's score: a finite number."""
    clusters: pd.Index | None = None
    """Each example's group, as text, where examples come in groups such as tasks or passages."""
    texts: pd.Index | None = None
    """What the page shows of each example, such as its question."""

    @classmethod
    def checked(
        cls,
        ids: Iterable[object],
        scores: Iterable[object],
        clusters: Iterable[object] | None = None,
        texts: Iterable[object] | None = None,
    ) -> Self:
        """Check columns of any type, and convert them. Raises `ValueError` with a clause that names the cause.

        Args:
            ids: Each example's id.
            scores: Each example's score: a number or a boolean.
            clusters: Each example's group, if examples come in groups.
            texts: Each example's text, if there is one to show.

        Example:
            >>> ExampleScores.checked(["a", "b"], [True, 0.5]).mean
            0.75
            >>> ExampleScores.checked([7, 7], [1, 0])
            Traceback (most recent call last):
            ValueError: the id '7' occurs twice, and an id must name one example
        """
        names, given = _as_text(ids), scores if isinstance(scores, np.ndarray) else list(scores)
        groups = None if clusters is None else _as_text(clusters)
        shown = None if texts is None else _as_text(texts)
        if any(column is not None and len(column) != len(names) for column in (given, groups, shown)):
            raise ValueError("the columns differ in length")
        if names.empty:
            raise ValueError("there are no examples")
        if names.has_duplicates:
            repeated = names[names.duplicated()][0]
            raise ValueError(f"the id {quote(repeated)} occurs twice, and an id must name one example")
        for column, lacking in ((names, "id"), (groups, "cluster")):
            if column is not None and (column == "").any():
                raise ValueError(f"example {(column == '').argmax() + 1} has no {lacking}")
        if not isinstance(given, np.ndarray) or given.dtype.kind not in "biuf" or given.ndim > 1:
            given = [_number(name, score) for name, score in zip(names.tolist(), given, strict=True)]
        numbers = np.asarray(given, np.float64)
        if not np.isfinite(numbers).all():
            raise NotFinite(
                f"the score of the example {quote(names[np.isfinite(numbers).argmin()])} is not finite"
            )
        return cls(names, numbers, groups, shown)

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def digest(self) -> str:
        """A hash of all the columns."""
        columns = pd.DataFrame(vars(self))
        return hashlib.sha256(pd.util.hash_pandas_object(columns).to_numpy().tobytes()).hexdigest()


def sums_up(score: float, groups: Iterable[Array]) -> bool:
    """Whether `score` is, but for rounding, the sum, the mean or the mean in percent of an array in `groups`.

    This tells a summary row such as `total` from an example. Each of the `groups` holds the scores of other rows.

    Example:
        >>> sums_up(0.67, [np.array([1, 0, 1])]), sums_up(1, [np.array([1, 0, 1])])
        (True, False)
    """
    summaries: list[float] = []
    for others in groups:
        is_right_or_wrong = score in (0, 1) and np.isin(others, (0, 1)).all()
        if len(others) > 1 and not is_right_or_wrong:
            summaries += map(float, (others.sum(), others.mean(), 100 * others.mean()))
    return any(math.isclose(score, summary) or agree(score, summary + 1e-12) for summary in summaries)


def written_scores(cells: pd.Series) -> Iterable[object]:
    """A file's column of scores as numbers. An empty cell gives None, and a cell that is no number stays text.

    Example:
        >>> written_scores(pd.Series(["True", "0,5", "right", ""]))
        [1.0, 0.5, 'right', None]
    """
    with suppress(pa.ArrowInvalid):
        return np.asarray(pa.array(cells).cast(pa.float64()))
    texts = cells.unique().tolist()
    marks = decimal_marks(list(filter(looks_numeric, texts)))
    values: dict[str, object] = {}
    for text in texts:
        number = SWITCHES.get(text.lower(), to_number(text, marks[0] if len(marks) == 1 else "."))
        values[text] = (text or None) if number is None else number
    return [values[text] for text in cells.tolist()]


def _as_text(column: Iterable[object]) -> pd.Index:
    return pd.Index(column if isinstance(column, pd.Series) else list(column), dtype="str").fillna("")


def _number(name: str, score: object) -> float:
    if score is None:
        raise ValueError(f"the example {quote(name)} has no score")
    if isinstance(score, str) or not hasattr(score, "__float__"):
        raise ValueError(
            f"the score of the example {quote(name)} is {quote(str(score))}, which is not a number"
        )
    return float(score)
