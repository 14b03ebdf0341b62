"""Read a file as lines of text, whether or not it is gzipped, in the encoding that it was saved in."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from harness.errors import InputError
from harness.wording import quote, setting

MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16 * MAX_FIELD_CHARACTERS
CHARSETS = ["utf_8", "utf_16", "utf_32", "cp1252"]
"""In order of preference: nearly any bytes are valid cp1252, but few are valid UTF-8 by chance."""
SHOWN_WORDS = 3
NAME_THE_CHARSET = (
    f"Save it as UTF-8, or set {setting('format.charset')} to its encoding, "
    "such as cp1251, shift_jis or utf-16-le."
)


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


@dataclass(frozen=True)
class TextFile:
    path: Path
    charset: str

    def open(self) -> IO[str]:
        try:
            return io.TextIOWrapper(open_bytes(self.path), self.charset)
        except (LookupError, ValueError):
            raise InputError(
                f"{setting('format.charset')} is '{self.charset}', which is not a text encoding. Try utf-8 or cp1252."
            ) from None

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{self.path}, line {number}: the line is past the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Put each example on a line of its own."
                    )
                # Files joined end to end have a byte-order mark in the middle too.
                yield line.lstrip("\ufeff")


def text_file(path: Path, charset: str | None) -> tuple[TextFile, list[str]]:
    """The file with its encoding. If that is a guess, a note shows a few words, so that a wrong one is seen."""
    if charset:
        return TextFile(path, charset), []
    with open_bytes(path) as file:
        # The high threshold admits texts that are mostly symbols, and still refuses binary files.
        matches = from_bytes(
            file.read(),
            cp_isolation=CHARSETS,
            threshold=2.0,
            preemptive_behaviour=False,
            enable_fallback=False,
        )
    if not matches:
        raise InputError(f"{path} is not a text, Parquet or .xlsx file that can be read. {NAME_THE_CHARSET}")
    match = min(matches, key=lambda match: CHARSETS.index(match.encoding))
    if match.encoding != "cp1252":
        return TextFile(path, match.encoding), []
    words = (word[0] for word in re.finditer(r"\w{0,20}[^\0-\x7f][^\s,;]{0,20}", str(match)))
    shown = ", ".join(map(quote, islice(words, SHOWN_WORDS)))
    note = f"it is not UTF-8, and is read as cp1252: {shown}. If those look wrong, set {setting('format.charset')}."
    return TextFile(path, match.encoding), [note]
