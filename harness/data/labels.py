"""Read a column of labels as numbers or classes, and infer the kind of task from the labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness.data import names
from harness.errors import InputError
from harness.metrics import Kind
from harness.numerals import comma_problem, decimal_marks, looks_numeric, to_number
from harness.wording import first_few, quote, setting

MAX_OBVIOUS_CLASSES = 20
# Among numbers these mean "no label". Among words they are classes like any other.
MISSING_NUMBERS = {"", "-", "–", "—", "?", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n"}
LIST_OF_NUMBERS = re.compile(r"[0-9]+(?:(?:, ?|[;|])[0-9]+)+")
BRACKETED_LIST = re.compile(r"[\[({].*[,;| ].*[\])}]")
MULTI_LABEL = "Multi-label data is not supported: give each label a 0/1 column and a task of its own."
Locate = Callable[[int], str]
"""A function that gives a row's place for a message, such as `train.csv, line 7`."""


@dataclass(frozen=True)
class Labels:
    """A label column, held as distinct spellings, which are few enough to handle one by one.

    A spelling's index in `spellings`, `numbers` and `missing` is called its code.
    """

    codes: NDArray[np.int32]
    """The code of each row's label."""
    spellings: list[str]
    numbers: list[float | None]
    """Each spelling's value, or None if the spelling is not a number."""
    missing: list[bool]
    """Whether each spelling means "no label"."""

    @property
    def present(self) -> NDArray[np.bool_]:
        """Whether each row has a label."""
        return ~np.array(self.missing, dtype=bool)[self.codes]

    @property
    def used(self) -> list[int]:
        """The codes of the real labels: all but the spellings that mean "no label"."""
        return [code for code, missing in enumerate(self.missing) if not missing]

    def key(self, code: int) -> str:
        """Return the `class_key` of the spelling with this code."""
        return class_key(self.spellings[code], self.numbers[code])

    def first_row(self, code: int) -> int:
        """Return the index of the first row whose label has the spelling with this code."""
        return int(np.argmax(self.codes == code))

    def per_row(self, value_of_code: Callable[[int], float | None]) -> NDArray[np.float64]:
        """Return `value_of_code(code)` for each row's label. A row with no label, or whose value is None, gets NaN."""
        values = [None if missing else value_of_code(code) for code, missing in enumerate(self.missing)]
        return np.array(values, dtype=np.float64)[self.codes]


def class_key(spelling: str, number: float | None) -> str:
    """Return the key that all spellings of one class share.

    Args:
        spelling: The label as written.
        number: The label's value, or None if the label is a word.

    Example:
        >>> class_key("1.0", 1.0), class_key("Yes", None)
        ('1', 'yes')
    """
    if number is None:
        return unicodedata.normalize("NFKC", spelling).casefold()
    if number.is_integer():
        return str(int(number))
    return repr(number)


def parse_labels(column: pa.ChunkedArray, decimal: str | None, locate: Locate) -> Labels:
    """Read a column of label cells. The decimal mark is inferred if `decimal` is None."""
    distinct = pc.unique(column)
    codes = pc.index_in(column, distinct).to_numpy()
    spellings = distinct.to_pylist()

    def locate_code(code: int) -> str:
        return locate(int(np.argmax(codes == code)))

    decimal = decimal or _infer_decimal_mark(spellings, locate_code)
    numbers = [to_number(spelling, decimal) for spelling in spellings]
    words = {text.casefold() for text, number in zip(spellings, numbers, strict=True) if number is None}
    if words <= MISSING_NUMBERS:
        return Labels(codes, spellings, numbers, [number is None for number in numbers])
    blanks = {""}
    # SNLI writes "-" for no label, but beside "+" it is a class.
    if "+" not in words:
        blanks.add("-")
    return Labels(codes, spellings, numbers, [spelling in blanks for spelling in spellings])


def _infer_decimal_mark(spellings: Sequence[str], locate_code: Callable[[int], str]) -> str:
    with_comma = [code for code, text in enumerate(spellings) if "," in text and looks_numeric(text)]
    if not with_comma:
        return "."
    marks = decimal_marks([text for text in spellings if looks_numeric(text)])
    if len(marks) == 1:
        return marks[0]
    code = with_comma[0]
    raise InputError(
        f"{locate_code(code)}: the label {quote(spellings[code])} {comma_problem(marks)}. "
        f"Write the labels in one way, and set {setting('format.decimal')} to ',' or '.'."
        + _multi_label_hint(spellings[code])
    )


def _multi_label_hint(spelling: str) -> str:
    """Return sentences to add to a message if a label looks like a list of labels, or else an empty text."""
    if LIST_OF_NUMBERS.fullmatch(spelling) or BRACKETED_LIST.fullmatch(spelling):
        return f" It may be a list of labels. {MULTI_LABEL}"
    return ""


def lists_among(labels: Labels) -> list[int]:
    """Return the codes of the labels that may each be a list of several labels.

    Examples are `[a, b]`, `1,3` in a column that also has whole numbers, and `a|b` where `a` and `b` also occur alone.
    """
    spellings = {labels.spellings[code] for code in labels.used}
    has_whole_numbers = any(map(str.isdecimal, spellings))

    def is_list(spelling: str) -> bool:
        if LIST_OF_NUMBERS.fullmatch(spelling):
            return has_whole_numbers
        if BRACKETED_LIST.fullmatch(spelling):
            return True
        parts = re.split(r"\s*[,;|]\s*", spelling)
        return len(parts) > 1 and spellings.issuperset(parts)

    return [code for code in labels.used if is_list(labels.spellings[code])]


def require_numbers(labels: Labels, locate: Locate) -> None:
    """Raise an InputError if any label is not a number."""
    words = [code for code in labels.used if labels.numbers[code] is None]
    if not words:
        return
    # A word such as NA is a fault only because some other word is there, so that other word gets the blame.
    culprits = [code for code in words if labels.spellings[code].casefold() not in MISSING_NUMBERS]
    code = (culprits or words)[0]
    raise InputError(
        f"{locate(labels.first_row(code))}: the label {quote(labels.spellings[code])} is not a number. "
        f"Correct it, or if the labels are classes, set {setting('kind')} to classification."
        + _multi_label_hint(labels.spellings[code])
    )


def infer_kind(labels: Labels, column: str, file: object, locate: Locate) -> Kind:
    """Tell classification from regression by the labels and the column's name, or ask the user to say."""
    rows = int(labels.present.sum())
    is_number = np.array([number is not None for number in labels.numbers])[labels.codes]
    if 2 * is_number.sum() <= rows:
        _refuse_too_many_classes(labels, rows, column, file)
        return "classification"
    require_numbers(labels, locate)
    values = {number for number in labels.numbers if number is not None}
    if not all(value.is_integer() for value in values):
        return "regression"
    if len(values) <= MAX_OBVIOUS_CLASSES:
        return "classification"
    if names.plain(column) in names.SCORE_LIKE:
        return "regression"
    consecutive = max(values) - min(values) < len(values)
    if names.plain(column) in names.CLASS_LIKE and consecutive and len(values) <= rows // 2:
        return "classification"
    raise InputError(
        f"{file}: the column {quote(column)} holds {len(values):,} different whole numbers, which could be "
        f"classes or amounts. Set {setting('kind')} to classification or regression."
    )


def _refuse_too_many_classes(labels: Labels, rows: int, column: str, file: object) -> None:
    used = labels.used
    if len(used) <= max(MAX_OBVIOUS_CLASSES, rows // 2):
        return
    shown = first_few(quote(labels.spellings[code]) for code in used[:3])
    message = (
        f"{file}: the column {quote(column)} has {len(used):,} different values in {rows:,} rows "
        f"({shown}...), too many for classes. "
        f"Write plain numbers, name another {setting('label')}, or set {setting('kind')}."
    )
    if lists_among(labels):
        message += f" {MULTI_LABEL}"
    raise InputError(message)
