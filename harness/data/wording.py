"""Phrases that the readers' messages share."""

from collections.abc import Iterable
from itertools import islice

SHOWN = 10


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def first_few(items: Iterable[object]) -> str:
    """The first few items, with a mark if there are more."""
    shown = [str(item) for item in islice(items, SHOWN + 1)]
    return ", ".join(shown if len(shown) <= SHOWN else [*shown[:SHOWN], "..."])


def setting(key: str) -> str:
    """A task's key together with the flag that stands for it, since either may have led here."""
    return f"'{key}' (--{key.removeprefix('format.')})"
