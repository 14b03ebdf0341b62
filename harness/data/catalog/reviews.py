"""Take class-balanced samples of the Yelp and Amazon reviews, reading each file only as far as needed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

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
# For each data set, the test of whether a review has an acceptable length.
FILTERS: dict[str, Callable[[str], bool]] = {
    "yelp": lambda text: len(text) <= MAX_YELP_PIECES or len(PIECE.findall(text)) <= MAX_YELP_PIECES,
    "amazon": lambda text: 20 <= len(text) <= 512,
}
TEXT_KEYS = ("text", "reviewText")
# The keys that may hold a rating, each with the value that means one star.
RATING_KEYS = {"stars": 1, "overall": 1, "rating": 1, "label": 0}


def read_reviews(name: str, file: Path | HubFile) -> tuple[Examples, list[str]]:
    """Read the balanced sample of `yelp` or `amazon`. Return the examples, and notes for the user."""
    if isinstance(file, HubFile) and file.name.endswith(".jsonl"):
        examples, notes = _streamed(name, file)
    else:
        path = file.download() if isinstance(file, HubFile) else file
        examples, notes = _from_file(name, path, fingerprint(path))
    notes = list(notes)  # The cache holds the original.
    if len(examples) < REVIEW_ROWS:
        notes.append(f"{name}: {len(examples):,} reviews after balancing; the papers had {REVIEW_ROWS:,}.")
    return examples, notes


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
    """Stream a sample from the Hub, and save the sample beside the Hub's cache for later and offline runs."""
    from huggingface_hub import cached_assets_path

    saved = cached_assets_path("ablation-harness") / f"{name}-{digest(str(file), REVIEW_ROWS)}.parquet"
    if saved.exists():
        return Examples(pq.ParquetFile(saved).read()), []
    with file.lines() as lines:
        examples, notes = _balanced(name, json_lines(lines, file), file)
    with atomic(saved) as temporary:
        pq.write_table(examples.table, temporary)
    return examples, notes


def _text_and_class(record: Any, place: str) -> tuple[str, int | None]:
    """Return a review's text and class from 0 to 4. The class is None if the rating is not a valid one."""
    if not isinstance(record, dict) or record.keys().isdisjoint(RATING_KEYS):
        raise InputError(f"{place}: expected a review with one of the keys {first_few(RATING_KEYS)}.")
    text = str(next((record[key] for key in TEXT_KEYS if record.get(key)), "")).strip()
    rating_key = next(key for key in RATING_KEYS if key in record)
    one_star = RATING_KEYS[rating_key]
    ratings = range(one_star, one_star + STARS)
    if record[rating_key] not in ratings:
        return text, None
    return text, ratings.index(record[rating_key])


class _Review(NamedTuple):
    line: int
    label: int
    rank: int
    """How many reviews with the same rating were taken before this one."""


def _balanced(name: str, records: Iterable[Record], source: Path | HubFile) -> tuple[Examples, list[str]]:
    """Sample equally many reviews of each rating. Return the examples, and notes for the user.

    The sample is the first distinct reviews in `records` that pass the length filter of the data set `name`. `source`
    is the file, for messages.
    """
    per_rating = REVIEW_ROWS // STARS
    counts = Counter[int]()
    reviews: dict[str, _Review] = {}
    unusable_lines = []
    for line, record in records:
        text, label = _text_and_class(record, f"{source}, line {line}")
        if not text or label is None:
            unusable_lines.append(line)
        elif counts[label] < per_rating and text not in reviews and FILTERS[name](text):
            reviews[text] = _Review(line, label, rank=counts[label])
            counts[label] += 1
            if len(reviews) == per_rating * STARS:
                break
    rarest = min(range(STARS), key=lambda label: counts[label])
    if not counts[rarest]:
        raise InputError(
            f"{source} has no usable {rarest + 1}-star review to balance with. Use more of the data."
        )
    kept = {text: review for text, review in reviews.items() if review.rank < counts[rarest]}
    ids = [str(review.line) for review in kept.values()]
    labels = [review.label for review in kept.values()]
    notes = []
    if unusable_lines:
        notes.append(
            f"{name}: skipped {count(len(unusable_lines), 'review')} with no text or rating "
            f"(line {first_few(unusable_lines)})."
        )
    return make_examples(ids, [strings(list(kept))], labels), notes
