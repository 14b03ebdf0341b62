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
"""The numbers of one row or mapping, by name. None stands for an empty cell or a `null`."""
LONGEST_LIST = 20
"""A list of more numbers than this is data, not metrics."""
BLANK_WORDS = frozenset({"na", "n/a", "none", "null"})
"""The words, in lower case, that programs write in the place of a missing number."""
SPLIT_KEYS = ("split", "phase", "mode", "stage", "set")
"""The keys whose value may name a record's split, as in `split: val`."""
TRAINERS_LOG = {"loss", "learning_rate", "epoch"}
"""The keys that Hugging Face's Trainer logs with the training loss. It may add `grad_norm` or `step`."""


def flat_values(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a mapping. Values in nested mappings and short lists get dotted names."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        name = " ".join(f"{prefix}{key}".split())[:200]
        if getattr(value, "ndim", 0) and len(value) <= LONGEST_LIST:
            is_single = tuple(value.shape) == (1,)
            value = value.tolist()
            if is_single:
                value = value[0]
        if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            found |= flat_values(value, f"{name}.")
        elif name:
            found[name] = value
    return found


def numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    """Every number in a mapping, by dotted name. Values that are no numbers are left out."""
    found = {}
    for name, value in flat_values(values).items():
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):
            found[name] = float(value)
    return found


def record_of(mapping: Mapping[Any, Any], decimal_comma: bool = False) -> Record:
    """Pick out a mapping's numbers and blanks. An entry such as `split: val` puts the split in each name.

    Args:
        mapping: One row or document. It may be nested, and numbers may be written as texts.
        decimal_comma: Whether a comma in such a text is the decimal mark.

    Example:
        >>> record_of({"epoch": "2", "split": "val", "acc": 0.5, "loss": "", "note": "fine"})
        {'epoch': 2.0, 'val_acc': 0.5, 'val_loss': None}
    """
    split = _split_of_mapping(mapping)
    record: Record = {}
    for name, value in flat_values(mapping).items():
        if split and not is_clock(name) and not split_of(name):
            name = f"{split}_{name}"
        if value is None or (isinstance(value, str) and (not value or value.lower() in BLANK_WORDS)):
            record[name] = None
        elif isinstance(value, str):
            number = read_number(value, decimal_comma)
            if number is not None:
                record[name] = number
        elif isinstance(value, int | float) and not isinstance(value, bool):
            record |= numbers({name: value})
    return record


def _split_of_mapping(mapping: Mapping[Any, Any]) -> str:
    """The word for the split that all of a mapping's numbers belong to, or empty if the mapping gives none."""
    for key in SPLIT_KEYS:
        word = str(mapping.get(key, "")).lower()
        if word in SPLITS:
            return word
    keys = mapping.keys()
    if keys >= TRAINERS_LOG and ("grad_norm" in keys or keys <= {*TRAINERS_LOG, "step"}):
        return "train"
    return ""


@dataclass
class _Blanks:
    """Counts how often a series is blank in the kind of record that usually holds a value of the series."""

    beside: frozenset[str]
    """The names of the filled cells in the last record that held a value of this series."""
    longest_run: int = 0
    """The longest run of consecutive blanks after which the series had a value again."""
    run: int = 0
    """How many blanks have followed the last value."""
    last: SeriesPoint | None = None
    """The last of those blanks, as a point whose value is NaN."""


class SeriesCollector:
    """Collects the series of one source, record by record."""

    def __init__(self, source: str, kind: Kind, split: str = "") -> None:
        """`source` and `kind` are as in `Series`. `split` is the split of the numbers whose names give none."""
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
        record_marks: frozenset[str] = frozenset(),
        split: str = "",
    ) -> None:
        """Add each number of a record to the series of that name. An epoch or a step is the clock of the others.

        Args:
            record: The numbers, by name.
            place: The number of the record or the line in the source.
            line: The printed line that held the record, if one did.
            prefix: Goes before each name that gives no split, as `val_` does.
            variant: The words that tell these series from others of the same names.
            record_marks: The marks that all of the record's numbers get.
            split: The split of the numbers whose names give none, if it differs from the collector's.
        """
        when = SeriesPoint(math.nan, place, *clock_of(record))
        filled = frozenset(name for name, value in record.items() if value is not None)
        for key, value in record.items():
            identity = prefix, key, variant, record_marks, split
            if is_clock(key) or not self._open(identity):
                continue
            series = self._series[identity]
            blanks = self._blanks.setdefault(identity, _Blanks(filled))
            if value is not None:
                series.add(when._replace(value=value))
                series.line = line
                self._blanks[identity] = _Blanks(filled, max(blanks.longest_run, blanks.run))
            elif filled <= blanks.beside and not _at_same_time(series, when):
                blanks.run += 1
                blanks.last = when

    def _open(self, identity: tuple[str, str, tuple[str, ...], frozenset[str], str]) -> bool:
        """Start the series of this identity, if new. Returns False if there is no room for another series."""
        if identity in self._series:
            return True
        prefix, key, variant, own_marks, split = identity
        limit = 2 * MAX_SERIES if is_quality(key) else MAX_SERIES
        if len(self._series) >= limit:
            return False
        name = prefix + key
        if split_of(key):
            name = re.sub(r"^(train|test)\.", r"\1_", key)
        own_marks |= {marks.PLAIN, marks.LISTED}
        if re.search(r"(?<![a-z])best(?![a-z])", key, re.IGNORECASE):
            own_marks |= {marks.ASIDE}
        split = split_of(name) or split or self.split
        self._series[identity] = Series(name, self.source, self.kind, split, variant, own_marks, key=key)
        return True

    @property
    def series(self) -> list[Series]:
        """The series that have been collected so far.

        A series that ends in a longer run of blanks than it ever had before is taken to have diverged, and gets a last
        point of NaN. The reason is that pandas and JSON write NaN as a blank.
        """
        found = []
        for identity, series in self._series.items():
            blanks = self._blanks[identity]
            has_diverged = blanks.run > blanks.longest_run and (series.points or is_quality(series.name))
            if has_diverged and blanks.last:
                found.append(replace(series, points=[*series.points, blanks.last]))
            elif series.points:
                found.append(series)
        return found


def _at_same_time(series: Series, when: SeriesPoint) -> bool:
    """Whether a series already has a value at the epoch and step of `when`."""
    return bool(series.points) and when.has_clock and series.points[-1].clock == when.clock
