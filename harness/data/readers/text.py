"""Read a file as lines of text, gzipped or not, in the encoding that the file was saved in."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, cast

import chardet

from harness.errors import InputError
from harness.wording import quote, setting

MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16 * MAX_FIELD_CHARACTERS
GZIP_SIGNATURE = b"\x1f\x8b"
CHARSETS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
"""The encodings that are detected. With more code pages to choose from, chardet misreads cp1252 files."""
CONTROLS_AS_TABS = bytes.maketrans(bytes(range(1, 32)), b"\t" * 31)
"""chardet takes a file with many control characters for binary, but logs have colour codes, and some tables have
such separators. Zero bytes still show that a file is binary."""
NON_ASCII_WORD = re.compile(r"\w{0,20}[^\0-\x7f][^\s,;]{0,20}")
SHOWN_WORDS = 3
NAME_THE_CHARSET = (
    f"Save it as UTF-8, or set {setting('format.charset')} to its encoding, "
    "such as cp1251, shift_jis or utf-16-le."
)


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file for reading bytes. A gzipped file is unzipped, even without `.gz` in the name."""
    with path.open("rb") as file:
        zipped = file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE
    if zipped:
        return cast(IO[bytes], gzip.open(path))
    return path.open("rb")


@dataclass(frozen=True)
class TextFile:
    """A file whose encoding is known, and which can be read any number of times."""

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
        """Yield the file's lines, with line ends and without byte-order marks."""
        with self.open() as file:
            read_line = partial(file.readline, MAX_LINE_CHARACTERS)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{self.path}, line {number}: the line is past the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Put each example on a line of its own."
                    )
                # Files joined end to end have a byte-order mark in the middle too.
                yield line.lstrip("\ufeff")


def text_file(path: Path, charset: str | None) -> tuple[TextFile, list[str]]:
    """Prepare a file for reading as text, in the named or the detected encoding.

    Args:
        path: The file, which may be gzipped.
        charset: The encoding that the user named, or None to detect it.

    Returns:
        The file, and notes for the user. Other code pages can pass for cp1252, so a file that is detected
        as cp1252 gets a note with a few of its words, in which a wrong guess shows.
    """
    if charset:
        return TextFile(path, charset), []
    with open_bytes(path) as file:
        content = file.read()
    detected = chardet.detect(
        content.translate(CONTROLS_AS_TABS),
        max_bytes=len(content) + 1,
        include_encodings=CHARSETS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if detected is None:
        raise InputError(f"{path} is not a text, Parquet or .xlsx file that can be read. {NAME_THE_CHARSET}")
    if detected == "cp1252":
        return TextFile(path, detected), [_cp1252_note(content.decode(detected))]
    return TextFile(path, detected), []


def _cp1252_note(text: str) -> str:
    words = islice(NON_ASCII_WORD.finditer(text), SHOWN_WORDS)
    shown = ", ".join(quote(word[0]) for word in words)
    return f"it is not UTF-8, and is read as cp1252: {shown}. If those look wrong, set {setting('format.charset')}."
