"""Read one number from text.

`plain_number` turns digits into a value. Two layers add what people and programs write around the digits:
`to_number` reads a table's cell in any country's notation, and `read_number` reads a script's output.
"""

import math
import re
from collections.abc import Collection


def plain_number(text: str) -> float | None:
    """Read a number as Python's `float` does, NaN and infinity included. Return None for any other text.

    Example:
        >>> plain_number("-1e-3"), plain_number("1,234")
        (-0.001, None)
    """
    try:
        return float(text)
    except ValueError:
        return None


_THOUSANDS_MARKS = {".": ", \u00a0\u202f'’", ",": ". \u00a0\u202f'’"}
"""For each decimal mark, the characters that may separate thousands."""
_TO_PLAIN = {
    decimal: str.maketrans({decimal: ".", "−": "-", **dict.fromkeys(thousands)})
    for decimal, thousands in _THOUSANDS_MARKS.items()
}


def _marked_number(text: str, decimal: str) -> float | None:
    """Read a number with this decimal mark. The caller has checked that any thousands marks are well placed."""
    return plain_number(text.translate(_TO_PLAIN[decimal]))


# Numbers in the cells of a table.


def _cell_pattern(decimal: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_THOUSANDS_MARKS[decimal]}][0-9]{{3}})+"
    digits = rf"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[+\-−]?(?:{digits})(?:[eE][+-]?[0-9]+)?")


_CELL_PATTERNS = {decimal: _cell_pattern(decimal) for decimal in _THOUSANDS_MARKS}


def to_number(text: str, decimal: str = ".") -> float | None:
    """Read a table's cell as a finite number. Return None for any other text.

    Args:
        text: The cell, with no spaces around it. Marks between thousands are allowed.
        decimal: The decimal mark, `.` or `,`.

    Example:
        >>> to_number("1,234.5"), to_number("1 234,5", decimal=","), to_number("nan")
        (1234.5, 1234.5, None)
    """
    if not _CELL_PATTERNS[decimal].fullmatch(text):
        return None
    number = _marked_number(text, decimal)
    if number is None or not math.isfinite(number):
        return None
    return number


def looks_numeric(text: str) -> bool:
    """Whether a table's cell is a number, with either decimal mark."""
    return any(pattern.fullmatch(text.strip()) for pattern in _CELL_PATTERNS.values())


def decimal_marks(cells: Collection[str]) -> list[str]:
    """Return the decimal marks with which every one of the cells is a number.

    Example:
        >>> decimal_marks(["0,5", "2"]), decimal_marks(["1,250"]), decimal_marks(["0,5", "0.5"])
        ([','], ['.', ','], [])
    """
    return [decimal for decimal, pattern in _CELL_PATTERNS.items() if all(map(pattern.fullmatch, cells))]


def comma_problem(marks: Collection[str]) -> str:
    """The clause of an error message that says why a number with a comma cannot be read.

    `marks` is the result of `decimal_marks`, which found either both decimal marks or neither.
    """
    if marks:
        return "could hold a decimal comma or a thousands mark"
    return "has a comma where others have a point"


# Numbers that scripts print or write.

NUMBER = r"[-+]?(?:\d+(?:,\d+)*(?:\.\d+|\.(?![\w.]))?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?)\b"
"""A pattern that finds what may be a number in a printed line. `read_number` decides whether it is one."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_OPENING = r"(?:(?:tensor|array|np\.\w+)?[\[('\"\s])*"
_KEYWORD_ARGUMENTS = r"(?:,\s*\w+=[^()]*)?"
_CLOSING = r"[\])'\"\s,;|]*"
_WRAPPED = re.compile(rf"{_OPENING}({NUMBER})\s*%?{_KEYWORD_ARGUMENTS}{_CLOSING}", re.IGNORECASE)
_FRACTION = re.compile(r"(\d+(?:\.\d+)?)\s*/\s*([1-9]\d*)[,;.]?")


def read_number(text: str, decimal_comma: bool = False) -> float | None:
    """Read a number in a script's output, NaN and infinity included. Return None for any other text.

    Args:
        text: A number such as `0.5`, `1,234`, `91%`, `99/100`, `[25.]` or `tensor(0.5)`.
        decimal_comma: Whether a comma is the decimal mark. If not, a comma separates thousands, and
            `0,85` is not a number.

    Example:
        >>> read_number("tensor(0.5)"), read_number("91%"), read_number("0,85")
        (0.5, 91.0, None)
    """
    number = plain_number(text)
    if number is not None and "_" not in text:  # Python reads 1_0 as 10.
        return number
    fraction = _FRACTION.fullmatch(text)
    if fraction:
        return float(fraction[1]) / float(fraction[2])
    wrapped = _WRAPPED.fullmatch(text) or _WRAPPED.fullmatch(text.removesuffix("."))
    if not wrapped:
        return None
    digits = wrapped[1]
    if decimal_comma and _DECIMAL_COMMA.fullmatch(digits):
        return _marked_number(digits, ",")
    if "," in digits and not _THOUSANDS.fullmatch(digits):
        return None
    return _marked_number(digits, ".")


def shows_decimal_comma(text: str) -> bool:
    """Whether a text is a number only if its comma is the decimal mark: `0,85` is, and `1,234` is not."""
    return bool(_DECIMAL_COMMA.fullmatch(text)) and not _THOUSANDS.fullmatch(text)


def rounding(value: float) -> float:
    """Return the largest error that rounding may have put into a printed value, going by the digits shown."""
    digits, _, exponent = repr(value).partition("e")
    decimals = len(digits.partition(".")[2].rstrip("0")) - int(exponent or 0)
    # 0.5 was more likely printed as 0.50 than rounded to one digit. Single precision holds seven digits.
    return max(0.5 * 10.0 ** -max(decimals, 2), 1e-6 * abs(value))


def agree(first: float, second: float) -> bool:
    """Whether two values are equal but for rounding. Two NaNs agree."""
    if first == second or (math.isnan(first) and math.isnan(second)):
        return True
    tolerance = 1.001 * max(rounding(first), rounding(second))
    return abs(first - second) <= tolerance < math.inf
