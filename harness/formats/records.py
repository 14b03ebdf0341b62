"""Turn records, such as a table's rows or printed mappings, into series."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from harness.formats import marks
from harness.formats.names import SPLITS, is_quality, split_of
from harness.formats.series import MAX_SERIES, Kind, Series, SeriesPoint, clock_of, is_clock
from harness.numerals import read_number

Record = dict[str, float | None]
"""None stands for an empty cell or a `null`."""
LONGEST_LIST = 20
"""A longer list of numbers is data, not metrics."""
BLANKS = ("", "na", "n/a", "none", "null")
SPLIT_KEYS = ("split", "phase", "mode", "stage", "set")
TRAINERS_LOG = {"loss", "learning_rate", "epoch"}
"""With `grad_norm` and `step` at most, these are what Hugging Face's Trainer logs of its training loss."""


def flat_values(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A mapping's values, with dotted names for those in nested mappings and short lists."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        name = " ".join(f"{prefix}{key}".split())[:200]
        if getattr(value, "ndim", 0) and len(value) <= LONGEST_LIST:
            value = value.tolist()[0] if tuple(value.shape) == (1,) else value.tolist()
        if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            found |= flat_values(value, f"{name}.")
        elif name:
            found[name] = value
    return found


def numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    """Every number in a mapping. Whatever else it holds is left out."""
    found = {}
    for name, value in flat_values(values).items():
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):
            found[name] = float(value)
    return found


def record_of(mapping: Mapping[Any, Any], decimal_comma: bool = False) -> Record:
    """A mapping's numbers and blanks. An entry such as `split: val` puts them in that split."""
    given = (str(mapping.get(key, "")).lower() for key in SPLIT_KEYS)
    split = next((name for name in given if name in SPLITS), "")
    if mapping.keys() >= TRAINERS_LOG and (
        "grad_norm" in mapping or mapping.keys() <= {*TRAINERS_LOG, "step"}
    ):
        split = split or "train"
    record: Record = {}
    for name, value in flat_values(mapping).items():
        name = name if not split or is_clock(name) or split_of(name) else f"{split}_{name}"
        if value is None or (isinstance(value, str) and value.lower() in BLANKS):
            record[name] = None
        elif isinstance(value, str):
            record |= {} if (number := read_number(value, decimal_comma)) is None else {name: number}
        elif isinstance(value, int | float) and not isinstance(value, bool):
            record |= numbers({name: value})
    return record


@dataclass
class _Blanks:
    """How often a series has been blank in records like those that hold it."""

    beside: frozenset[str]
    """The names that have a value in the record that last held it."""
    longest_run: int = 0
    run: int = 0
    last: SeriesPoint | None = None


class SeriesCollector:
    """Collects the series of one source, record by record."""

    def __init__(self, source: str, kind: Kind, split: str = "") -> None:
        """`split` is that of the numbers whose names give none."""
        self.source, self.kind, self.split = source, kind, split
        self._series: dict[object, Series] = {}
        self._blanks: dict[object, _Blanks] = {}

    def add(
        self,
        record: Record,
        place: int,
        line: str = "",
        prefix: str = "",
        variant: tuple[str, ...] = (),
        given: frozenset[str] = frozenset(),
        split: str = "",
    ) -> None:
        when = SeriesPoint(math.nan, place, *clock_of(record))
        filled = frozenset(name for name, value in record.items() if value is not None)
        for key, value in record.items():
            identity = prefix, key, variant, given, split
            if is_clock(key) or not self._open(identity):
                continue
            series, blanks = self._series[identity], self._blanks.setdefault(identity, _Blanks(filled))
            if value is not None:
                series.add(when._replace(value=value))
                series.line = line
                self._blanks[identity] = _Blanks(filled, max(blanks.longest_run, blanks.run))
            elif filled <= blanks.beside and not _at_same_time(series, when):
                blanks.run, blanks.last = blanks.run + 1, when

    def _open(self, identity: tuple[str, str, tuple[str, ...], frozenset[str], str]) -> bool:
        """Start a series if it is new. Returns whether there is room for it."""
        prefix, key, variant, given, split = identity
        if identity not in self._series and len(self._series) < MAX_SERIES * (1 + is_quality(key)):
            name = re.sub(r"^(train|test)\.", r"\1_", key) if split_of(key) else prefix + key
            aside = {marks.ASIDE} if re.search(r"(?<![a-z])best(?![a-z])", key, re.IGNORECASE) else set()
            given = given | aside | {marks.PLAIN, marks.LISTED}
            split = split_of(name) or split or self.split
            self._series[identity] = Series(name, self.source, self.kind, split, variant, given, key=key)
        return identity in self._series

    @property
    def series(self) -> list[Series]:
        """pandas and JSON write NaN as a blank. So a series that falls blank for longer than ever has diverged."""
        found = []
        for identity, series in self._series.items():
            blanks = self._blanks[identity]
            if blanks.last and blanks.run > blanks.longest_run and (series.points or is_quality(series.name)):
                found.append(replace(series, points=[*series.points, blanks.last]))
            elif series.points:
                found.append(series)
        return found


def _at_same_time(series: Series, when: SeriesPoint) -> bool:
    return bool(series.points) and series.points[-1].clock == when.clock != (None, None)
