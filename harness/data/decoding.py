"""Bytes to lines of text: gzip, character sets, line ends and the limits on length."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

from harness.data.wording import setting
from harness.errors import InputError

MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16 * MAX_FIELD_CHARACTERS
BLOCK_BYTES = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Accents in Western text come singly. Runs of high bytes are another script, or damaged UTF-8.
NOT_WESTERN = re.compile(rb"[\xa1-\xff]{4}|[\xc2-\xc5][\x80-\xbf]|\xe2\x80|[\x81\x8d\x8f\x90\x9d]")


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


@dataclass(frozen=True)
class TextFile:
    path: Path
    charset: str

    def open(self) -> IO[str]:
        return io.TextIOWrapper(open_bytes(self.path), self.charset)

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
    """The file with a character set that decodes all of it, and a note if that was a guess."""
    with open_bytes(path) as file:
        start = file.read(4096)
    marked = next((name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    known = charset or marked
    if not known and start.count(b"\0") > 4:
        raise InputError(
            f"{path} is not a text, Parquet or .xlsx file. Save it as one of those, "
            f"or if it is UTF-16 with no byte-order mark, set {setting('format.charset')} to utf-16-le."
        )
    line = _first_undecodable_line(path, known or "utf-8")
    if line is None:
        return TextFile(path, known or "utf-8"), []
    if not known and not any(map(NOT_WESTERN.search, _blocks(path))):
        note = f"line {line} is not UTF-8, so the file is read as cp1252; 'format.charset' overrides that."
        return TextFile(path, "cp1252"), [note]
    raise InputError(
        f"{path}, line {line}: the text is not valid {known or 'UTF-8'}. Save the file as UTF-8, "
        f"or set {setting('format.charset')} to its encoding, such as cp1252, cp1251 or shift_jis."
    )


def _blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        yield from iter(partial(file.read, BLOCK_BYTES), b"")


def _first_undecodable_line(path: Path, charset: str) -> int | None:
    try:
        "".encode(charset)
    except (LookupError, ValueError):
        raise InputError(
            f"{setting('format.charset')} is '{charset}', which is not a text encoding. Try utf-8 or cp1252."
        ) from None
    decoder, line = codecs.getincrementaldecoder(charset)(), 1
    try:
        for block in _blocks(path):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None
