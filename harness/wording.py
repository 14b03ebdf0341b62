"""Phrases that messages share: counts, quotations, short lists, durations and a trial's output."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

SHOWN = 10
"""How many items of a list a message shows."""
QUOTED_CHARACTERS = 60


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 row`, `1,200 rows`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def quote(text: str) -> str:
    """A user's text in quotation marks, shortened to fit in a message."""
    if len(text) > QUOTED_CHARACTERS:
        text = text[: QUOTED_CHARACTERS - 3] + "..."
    return repr(text)


def first_few(items: Iterable[object]) -> str:
    """The first `SHOWN` items, joined by commas, and `...` if there are more."""
    shown = [str(item) for item in islice(items, SHOWN + 1)]
    if len(shown) > SHOWN:
        shown[SHOWN] = "..."
    return ", ".join(shown)


def setting(key: str) -> str:
    """A task's key with the equivalent flag, for a message: `format.header` gives `'format.header' (--header)`."""
    return f"'{key}' (--{key.removeprefix('format.')})"


def duration(seconds: float) -> str:
    """A length of time in the most readable unit: `45 s`, `12 min`, `2.5 h`."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def failure_pattern(reason: str) -> str:
    """A failure's reason without numbers or keys, so that one mistake reads the same in every trial."""
    return re.sub(r"[0-9a-f]{24}|\d+", "", reason)


def last_lines(path: Path, most: int = 20) -> str:
    """The end of a program's output in a file. Empty if there is no such file."""
    try:
        text = path.read_bytes()[-8000:].decode(errors="replace")
    except FileNotFoundError:
        return ""
    return "\n".join(printable(text).strip().splitlines()[-most:])


def printable(text: str) -> str:
    """A program's output without colours and other control codes."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
