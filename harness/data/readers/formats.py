"""Read a file of any type. The type is told from the content, since extensions mislead."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from harness.data.readers.delimited import read_delimited
from harness.data.readers.excel import read_excel
from harness.data.readers.parquet import read_parquet
from harness.data.readers.records import FASTTEXT_LABEL, read_fasttext, read_json, read_jsonl
from harness.data.readers.sheet import Sheet
from harness.data.readers.text import NAME_THE_CHARSET, TextFile, open_bytes, text_file
from harness.data.task import FileFormat
from harness.errors import InputError

SIGNATURES = {b"PAR1\x15": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
RECORD_READERS = {"json": read_json, "jsonl": read_jsonl, "fasttext": read_fasttext}
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*($|\[|")')
JSON_LINES = (".jsonl", ".ndjson")
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


def read_sheet(path: Path, format: FileFormat, hints: Sequence[str] = ()) -> Sheet:
    """Read a file of any supported type as named columns of text.

    Args:
        path: A CSV, JSON, JSON Lines, Parquet, Excel or fastText file, gzipped or not.
        format: What the user said about the file. The rest is detected.
        hints: Column names that the file is likely to have, which help to find the header.
    """
    with explained_failures(path, format.charset):
        return _read(path, format, hints)


@contextmanager
def explained_failures(path: Path, charset: str | None = None) -> Iterator[None]:
    """Turn a failure to open, unzip or decode a file into an InputError. `charset` is the one the user named."""
    try:
        yield
    except GZIP_ERRORS as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not valid {charset or 'text'} ({error}). {NAME_THE_CHARSET}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None


def _read(path: Path, format: FileFormat, hints: Sequence[str]) -> Sheet:
    with open_bytes(path) as stream:
        start = stream.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch the file with: git lfs pull")
    file_type = format.type or _binary_type(start)
    if file_type == "parquet":
        return read_parquet(path)
    if file_type == "excel":
        return read_excel(path, format, hints)
    file, encoding_notes = text_file(path, format.charset)
    file_type = file_type or _text_type(file)
    sheet = read_delimited(file, format, hints) if file_type == "csv" else RECORD_READERS[file_type](file)
    sheet.notes[:0] = encoding_notes
    return sheet


def _binary_type(start: bytes) -> str | None:
    """Return `parquet` or `excel` if a file's first bytes are that type's signature, or else None."""
    for signature, file_type in SIGNATURES.items():
        if start.startswith(signature):
            return file_type
    return None


def _text_type(file: TextFile) -> str:
    """Tell from the start of a text file whether the type is `json`, `jsonl`, `fasttext` or `csv`."""
    with file.open() as stream:
        start = stream.read(1 << 16).lstrip("\ufeff \t\n")
    # Broken JSON would pass for a column of texts, so here the extension counts too.
    named_json = _suffix(file.path) in (".json", *JSON_LINES)
    if JSON_START.match(start) or (start and named_json):
        return "jsonl" if _has_record_per_line(file, start) else "json"
    lines = [line for line in start.split("\n")[:20] if line.strip()]
    labelled = [line for line in lines if FASTTEXT_LABEL.search(line)]
    if 2 * len(labelled) > len(lines):
        return "fasttext"
    return "csv"


def _suffix(path: Path) -> str:
    """Return a file's extension in lower case, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _has_record_per_line(file: TextFile, start: str) -> bool:
    """Whether a JSON file is JSON Lines, and not one document. `start` is the file's first characters."""
    # A whole document on one line may be longer than a line is allowed to be.
    if "\n" not in start and _suffix(file.path) not in JSON_LINES:
        return False
    lines = list(islice(filter(str.strip, file.lines()), 2))
    try:
        json.loads(lines[0], strict=False)
    except (ValueError, RecursionError):
        return len(lines) > 1 and all(line.startswith('{"') for line in lines)
    return len(lines) > 1
