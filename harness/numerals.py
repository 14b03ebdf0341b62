"""Read one number, as scripts print it and as they write it in files."""

import re

NUMBER = r"[-+]?(?:\d+(?:,\d+)*(?:\.\d+|\.(?![\w.]))?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?)\b"
"""What may be a number. `read_number` decides."""
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", re.IGNORECASE)
WRAPPED = re.compile(
    rf"(?:(?:tensor|array|np\.\w+)?[\[('\"\s])*({NUMBER})\s*%?(?:,\s*\w+=[^()]*)?[\])'\"\s,;|]*",
    re.IGNORECASE,
)
FRACTION = re.compile(r"(\d+(?:\.\d+)?)\s*/\s*([1-9]\d*)[,;.]?")


def read_number(text: str, decimal_comma: bool = False) -> float | None:
    """The value of `0.5`, `1,234`, `91%`, `99/100`, `[25.]` or `tensor(0.5)`, or None for any other text.

    A comma parts thousands. With `decimal_comma` it is the decimal mark, and without, `0,85` is no number.
    """
    try:
        return float(text.replace("_", "?"))  # Python would read 1_0 as 10.
    except ValueError:
        pass
    if fraction := FRACTION.fullmatch(text):
        return float(fraction[1]) / float(fraction[2])
    if not (wrapped := WRAPPED.fullmatch(text) or WRAPPED.fullmatch(text.removesuffix("."))):
        return None
    digits = wrapped[1]
    if decimal_comma and DECIMAL_COMMA.fullmatch(digits):
        return float(digits.replace(",", "."))
    if "," in digits and not THOUSANDS.fullmatch(digits):
        return None
    return float(digits.replace(",", ""))


def shows_decimal_comma(text: str) -> bool:
    """Whether a text is a number only if its comma is the decimal mark."""
    return bool(DECIMAL_COMMA.fullmatch(text)) and not THOUSANDS.fullmatch(text)


def rounding(value: float) -> float:
    """How far a value may lie from the one that it was rounded from, going by its digits."""
    digits, _, exponent = repr(value).partition("e")
    decimals = len(digits.partition(".")[2].rstrip("0")) - int(exponent or 0)
    # 0.5 was more likely printed as 0.50 than rounded to one digit. Single precision holds seven digits.
    return max(0.5 * 10.0 ** -max(decimals, 2), 1e-6 * abs(value))


def agree(first: float, second: float) -> bool:
    """Whether two values are equal but for rounding."""
    if first == second or (first != first and second != second):
        return True
    return abs(first - second) <= 1.001 * max(rounding(first), rounding(second)) < float("inf")
