"""Read a file of any type. The type is told from the content, since extensions mislead."""

import gzip
import json
import re
import zlib
from collections.abc import Sequence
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
    """Read any supported file. `hints` are column names that help to find its header."""
    try:
        return _read(path, format, hints)
    except GZIP_ERRORS as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not valid {format.charset} ({error}). {NAME_THE_CHARSET}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None


def _read(path: Path, format: FileFormat, hints: Sequence[str]) -> Sheet:
    with open_bytes(path) as stream:
        start = stream.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch the file with: git lfs pull")
    signed = (name for mark, name in SIGNATURES.items() if start.startswith(mark))
    kind: str = format.type or next(signed, "")
    if kind == "parquet":
        return read_parquet(path)
    if kind == "excel":
        return read_excel(path, format, hints)
    file, notes = text_file(path, format.charset)
    kind = kind or _text_type(file)
    sheet = read_delimited(file, format, hints) if kind == "csv" else RECORD_READERS[kind](file)
    sheet.notes[:0] = notes
    return sheet


def _text_type(file: TextFile) -> str:
    with file.open() as stream:
        start = stream.read(1 << 16).lstrip("\ufeff \t\n")
    # Broken JSON would pass for a column of texts, so here the extension counts too.
    if JSON_START.match(start) or (start and _suffix(file.path) in (".json", *JSON_LINES)):
        return "jsonl" if _has_record_per_line(file, start) else "json"
    lines = [line for line in start.split("\n")[:20] if line.strip()]
    return "fasttext" if 2 * len(list(filter(FASTTEXT_LABEL.search, lines))) > len(lines) else "csv"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _has_record_per_line(file: TextFile, start: str) -> bool:
    # A whole document on one line may be longer than a line is allowed to be.
    if "\n" not in start and _suffix(file.path) not in JSON_LINES:
        return False
    lines = list(islice(filter(str.strip, file.lines()), 2))
    try:
        json.loads(lines[0], strict=False)
    except (ValueError, RecursionError):
        return len(lines) > 1 and all(line.startswith('{"') for line in lines)
    return len(lines) > 1
