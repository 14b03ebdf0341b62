"""Times, failures and a trial's output, as the commands print them."""

import re


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def alike(reason: str) -> str:
    """A failure's reason without the numbers and keys by which the same mistake differs from trial to trial."""
    return re.sub(r"[0-9a-f]{24}|\d+", "", reason)


def printable(text: str) -> str:
    """Without colours and other control codes."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
