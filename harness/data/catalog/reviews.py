"""Class-balanced samples of the Yelp and Amazon reviews, read only as far as is needed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.data.catalog.datasets import REVIEW_ROWS
from harness.data.examples import Examples, make_examples
from harness.data.hub import HubFile
from harness.data.readers.formats import GZIP_ERRORS
from harness.data.readers.records import Record, json_lines
from harness.data.readers.sheet import strings
from harness.data.readers.text import TextFile
from harness.data.reading import fingerprint
from harness.errors import InputError
from harness.files import atomic, digest
from harness.wording import count, first_few

STARS = 5
# WordPiece splits about one word in ten, so this many words and marks come to about 512 tokens.
MAX_YELP_PIECES = 460
PIECE = re.compile(r"\w+|[^\w\s]")
FILTERS: dict[str, Callable[[str], bool]] = {
    "yelp": lambda text: len(text) <= MAX_YELP_PIECES or len(PIECE.findall(text)) <= MAX_YELP_PIECES,
    "amazon": lambda text: 20 <= len(text) <= 512,
}
TEXT_KEYS = ("text", "reviewText")
# Key -> its value for one star.
RATING_KEYS = {"stars": 1, "overall": 1, "rating": 1, "label": 0}


def read_reviews(name: str, file: Path | HubFile) -> tuple[Examples, list[str]]:
    if isinstance(file, HubFile) and file.name.endswith(".jsonl"):
        examples, notes = _streamed(name, file)
    else:
        path = file.download() if isinstance(file, HubFile) else file
        examples, notes = _from_file(name, path, fingerprint(path))
    if len(examples) < REVIEW_ROWS:
        notes = [
            *notes,
            f"{name}: {len(examples):,} reviews after balancing; the papers had {REVIEW_ROWS:,}.",
        ]
    return examples, list(notes)


@lru_cache(maxsize=4)
def _from_file(name: str, path: Path, _fingerprint: tuple[int, ...]) -> tuple[Examples, list[str]]:
    try:
        if path.suffix == ".parquet":
            rows = (row for batch in pq.ParquetFile(path).iter_batches(4096) for row in batch.to_pylist())
            return _balanced(name, enumerate(rows, 1), path)
        return _balanced(name, json_lines(TextFile(path, "utf-8").lines(), path), path)
    except (*GZIP_ERRORS, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged or is not UTF-8 ({error}). Download it again.") from None


def _streamed(name: str, file: HubFile) -> tuple[Examples, list[str]]:
    """The sample is kept beside the Hub's cache, so that later and offline runs have it."""
    from huggingface_hub import cached_assets_path

    kept = cached_assets_path("ablation-harness") / f"{name}-{digest(str(file), REVIEW_ROWS)}.parquet"
    if kept.exists():
        return Examples(pq.ParquetFile(kept).read()), []
    with file.lines() as lines:
        examples, notes = _balanced(name, json_lines(lines, file), file)
    with atomic(kept) as temporary:
        pq.write_table(examples.table, temporary)
    return examples, notes


def _text_and_class(record: Any, where: str) -> tuple[str, int | None]:
    key = next((key for key in RATING_KEYS if key in record), None) if isinstance(record, dict) else None
    if key is None:
        raise InputError(f"{where}: expected a review with one of the keys {first_few(RATING_KEYS)}.")
    text, rating = next((record[key] for key in TEXT_KEYS if record.get(key)), ""), record[key]
    ratings = range(RATING_KEYS[key], RATING_KEYS[key] + STARS)
    return str(text).strip(), ratings.index(rating) if rating in ratings else None


def _balanced(name: str, records: Iterable[Record], where: Path | HubFile) -> tuple[Examples, list[str]]:
    """The first different reviews of each rating that pass the filter, cut to the rarest rating's count."""
    share, counts = REVIEW_ROWS // STARS, Counter[int]()
    found: dict[str, tuple[int, int, int]] = {}
    unusable = []
    for line, record in records:
        text, label = _text_and_class(record, f"{where}, line {line}")
        if not text or label is None:
            unusable.append(line)
        elif counts[label] < share and text not in found and FILTERS[name](text):
            found[text] = (line, label, counts[label])
            counts[label] += 1
            if len(found) == share * STARS:
                break
    rarest = min(range(STARS), key=lambda label: counts[label])
    if not counts[rarest]:
        raise InputError(
            f"{where} has no usable {rarest + 1}-star review to balance with. Use more of the data."
        )
    rows = [(str(line), text, label) for text, (line, label, rank) in found.items() if rank < counts[rarest]]
    ids, texts, labels = zip(*rows, strict=True)
    note = f"{name}: skipped {count(len(unusable), 'review')} with no text or rating (line {first_few(unusable)})."
    return make_examples(ids, [strings(texts)], labels), [note] if unusable else []
