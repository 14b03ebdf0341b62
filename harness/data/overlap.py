"""Counts the dev examples that training has seen, ignoring case, punctuation and the order of a pair."""

import re
from collections import Counter
from collections.abc import Iterator

from harness.data.examples import Examples

BATCH_ROWS = 65_536
NOT_A_LETTER = re.compile(r"[\W_]+")
ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())


def bare(text: str) -> bytes:
    """Only a text's letters and digits, in lower case; or all of a text that has none."""
    if text.isascii():
        # Several times faster than the pattern, and nearly every text takes this path.
        return text.encode().lower().translate(None, ASCII_MARKS) or text.encode()
    return (NOT_A_LETTER.sub("", text.casefold()) or text).encode()


def _rows(examples: Examples) -> Iterator[tuple[str, ...]]:
    for start in range(0, len(examples), BATCH_ROWS):
        columns = (column.slice(start, BATCH_ROWS).to_numpy() for column in examples.texts)
        yield from zip(*columns, strict=True)


def count_overlap(train: Examples, dev: Examples) -> tuple[int, int]:
    """How many different dev examples are in `train`, and how many dev rows hold them."""
    keys = Counter(tuple(sorted(map(bare, row))) for row in _rows(dev))
    texts = {text for key in keys for text in key}
    candidates = (tuple(sorted(map(bare, row))) for row in _rows(train) if bare(row[0]) in texts)
    shared = {key for key in candidates if key in keys}
    return len(shared), sum(keys[key] for key in shared)
