"""Label cells to numbers or class keys, and the kind of task that they make."""

import math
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
from harness.wording import first_few, quote, setting

MAX_OBVIOUS_CLASSES = 20
# Among numbers these mean "no label". Among words they are classes like any other.
MISSING_NUMBERS = {"", "-", "–", "—", "?", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n"}
NUMBER = {
    mark: re.compile(
        rf"[+\-−]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} \u00a0\u202f'’][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
DIGITS = {
    mark: str.maketrans({mark: ".", "−": "-", **dict.fromkeys(group + " \u00a0\u202f'’")})
    for mark, group in ((".", ","), (",", "."))
}
LIST_OF_NUMBERS = re.compile(r"[0-9]+(?:(?:, ?|[;|])[0-9]+)+")
BRACKETED_LIST = re.compile(r"[\[({].*[,;| ].*[\])}]")
MULTI_LABEL = "Multi-label data is not supported: give each label a 0/1 column and a task of its own."
Locate = Callable[[int], str]


@dataclass(frozen=True)
class Labels:
    """A label column as its distinct spellings, which are few enough to handle one by one."""

    codes: NDArray[np.int32]
    """Each row's index into the lists below."""
    spellings: list[str]
    numbers: list[float | None]
    """None for a word."""
    missing: list[bool]

    @property
    def present(self) -> NDArray[np.bool_]:
        return ~np.array(self.missing, dtype=bool)[self.codes]

    @property
    def used(self) -> list[int]:
        return [code for code, missing in enumerate(self.missing) if not missing]

    def key(self, code: int) -> str:
        return class_key(self.spellings[code], self.numbers[code])

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    def per_row(self, value: Callable[[int], float | None]) -> NDArray[np.float64]:
        """A value for each row, from one for each code; NaN where there is no label."""
        values = [None if missing else value(code) for code, missing in enumerate(self.missing)]
        return np.array(values, dtype=np.float64)[self.codes]


def looks_numeric(text: str) -> bool:
    return any(pattern.fullmatch(text.strip()) for pattern in NUMBER.values())


def to_number(text: str, decimal: str = ".") -> float | None:
    if not NUMBER[decimal].fullmatch(text):
        return None
    number = float(text.translate(DIGITS[decimal]))
    return number if math.isfinite(number) else None


def class_key(spelling: str, number: float | None) -> str:
    """What makes two labels one class: `1` is `1.0`, and `Yes` is `yes`."""
    if number is None:
        return unicodedata.normalize("NFKC", spelling).casefold()
    return str(int(number)) if number.is_integer() else repr(number)


def parse_labels(column: pa.ChunkedArray, decimal: str | None, locate: Locate) -> Labels:
    distinct = pc.unique(column)
    codes, spellings = pc.index_in(column, distinct).to_numpy(), distinct.to_pylist()
    mark = decimal or _decimal_mark(spellings, lambda code: locate(int(np.argmax(codes == code))))
    numbers = [to_number(spelling, mark) for spelling in spellings]
    words = {spelling.casefold() for spelling, n in zip(spellings, numbers, strict=True) if n is None}
    if words <= MISSING_NUMBERS:
        return Labels(codes, spellings, numbers, [number is None for number in numbers])
    # SNLI writes "-" for no label, but beside "+" it is a class.
    blanks = {""} if "+" in words else {"", "-"}
    return Labels(codes, spellings, numbers, [spelling in blanks for spelling in spellings])


def _decimal_mark(spellings: Sequence[str], locate: Locate) -> str:
    commas = [code for code, text in enumerate(spellings) if "," in text and looks_numeric(text)]
    if not commas:
        return "."
    numeric = [text for text in spellings if looks_numeric(text)]
    marks = [mark for mark, pattern in NUMBER.items() if all(map(pattern.fullmatch, numeric))]
    if len(marks) == 1:
        return marks[0]
    cause = (
        "could hold a decimal comma or a thousands mark" if marks else "has a comma where others have a point"
    )
    raise InputError(
        f"{locate(commas[0])}: the label {quote(spellings[commas[0]])} {cause}. "
        f"Write the labels in one way, and set {setting('format.decimal')} to ',' or '.'."
        + _if_list(spellings[commas[0]])
    )


def _if_list(spelling: str) -> str:
    """The end of a message about a label that may be several."""
    is_list = LIST_OF_NUMBERS.fullmatch(spelling) or BRACKETED_LIST.fullmatch(spelling)
    return f" It may be a list of labels. {MULTI_LABEL}" if is_list else ""


def lists_among(labels: Labels) -> list[int]:
    """The codes of the labels that may be several: in brackets, or joined from others that occur alone."""
    alone = {labels.spellings[code] for code in labels.used}
    has_whole_numbers = any(map(str.isdecimal, alone))

    def is_list(spelling: str) -> bool:
        if LIST_OF_NUMBERS.fullmatch(spelling):
            return has_whole_numbers
        parts = re.split(r"\s*[,;|]\s*", spelling)
        return bool(BRACKETED_LIST.fullmatch(spelling)) or (len(parts) > 1 and alone.issuperset(parts))

    return [code for code in labels.used if is_list(labels.spellings[code])]


def require_numbers(labels: Labels, locate: Locate) -> None:
    words = [code for code in labels.used if labels.numbers[code] is None]
    if words:
        code = next((c for c in words if labels.spellings[c].casefold() not in MISSING_NUMBERS), words[0])
        raise InputError(
            f"{locate(labels.first_row(code))}: the label {quote(labels.spellings[code])} is not a number. "
            f"Correct it, or if the labels are classes, set {setting('kind')} to classification."
            + _if_list(labels.spellings[code])
        )


def infer_kind(labels: Labels, column: str, where: object, locate: Locate) -> Kind:
    used, rows = labels.used, int(labels.present.sum())
    numeric = np.array([number is not None for number in labels.numbers])[labels.codes]
    if 2 * numeric.sum() <= rows:
        if len(used) > max(MAX_OBVIOUS_CLASSES, rows // 2):
            raise InputError(
                f"{where}: the column {quote(column)} has {len(used):,} different values in {rows:,} rows "
                f"({first_few(quote(labels.spellings[code]) for code in used[:3])}...), too many for classes. "
                f"Write plain numbers, name another {setting('label')}, or set {setting('kind')}."
                + (f" {MULTI_LABEL}" if lists_among(labels) else "")
            )
        return "classification"
    require_numbers(labels, locate)
    values = {number for number in labels.numbers if number is not None}
    if not all(value.is_integer() for value in values):
        return "regression"
    if len(values) <= MAX_OBVIOUS_CLASSES:
        return "classification"
    if names.plain(column) in names.SCORE_LIKE:
        return "regression"
    if names.plain(column) in names.CLASS_LIKE and max(values) - min(values) < len(values) <= rows // 2:
        return "classification"
    raise InputError(
        f"{where}: the column {quote(column)} holds {len(values):,} different whole numbers, which could be "
        f"classes or amounts. Set {setting('kind')} to classification or regression."
    )
