"""Read one file as ids, texts and labels. A process parses each file once, unless the file changes."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness.data import names
from harness.data.columns import Wanted, choose_columns
from harness.data.examples import Examples, make_examples
from harness.data.labels import Labels, parse_labels
from harness.data.readers.formats import read_sheet
from harness.data.readers.sheet import Sheet
from harness.data.readers.text import MAX_FIELD_CHARACTERS
from harness.data.task import FileFormat
from harness.errors import InputError
from harness.wording import count, first_few, quote

DETECT = FileFormat()
"""The format that leaves everything to be detected."""


@dataclass(frozen=True)
class Reading:
    """The chosen columns of one file, before any row is skipped or any label gets a class."""

    path: Path
    ids: pa.ChunkedArray | pa.Array
    texts: list[pa.ChunkedArray]
    labels: Labels
    text_columns: tuple[str, ...]
    label_column: str | None
    """None if the file has no labels."""
    all_columns: tuple[str, ...]
    class_names: dict[str, str]
    """The name of each class, by class key, if the file names its classes."""
    lines: NDArray[np.int64]
    """Each row's place in the file."""
    unit: str
    """What `lines` counts: `line`, `row` or `record`."""
    repeats_header: NDArray[np.bool_]
    """Whether each row is a copy of the header, as in files that were joined end to end."""
    notes: tuple[str, ...]

    def locate(self, row: int) -> str:
        """Return a row's place for a message, such as `train.csv, line 7`."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def examples(self, labels: NDArray[np.float64], *, keep_all: bool) -> tuple[Examples, list[str]]:
        """Turn the rows into examples, skipping the rows that cannot be used.

        Args:
            labels: Each row's class index or value, or NaN if the row has no label.
            keep_all: Whether to keep the rows that lack a text or a label. A file that is only predicted
                keeps such rows, so that the predictions line up with the file.

        Returns:
            The examples, and notes that account for every skipped row.
        """
        empty = np.any([pc.equal(text, "").to_numpy() for text in self.texts], axis=0)
        reasons = {"repeating the header": self.repeats_header}
        if not keep_all:
            reasons |= {"with no label": np.isnan(labels), "with an empty text": empty}
        keep = np.ones(len(labels), dtype=bool)
        notes = list(self.notes)
        for reason, rows in reasons.items():
            if (rows & keep).any():
                notes.append(self._note("skipped", rows & keep, reason))
                keep &= ~rows
        if (empty & keep).any():
            notes.append(self._note("kept", empty & keep, "with an empty text"))
        if not keep.any():
            raise InputError(f"{self.path} has no row with both a text and a label. {' '.join(notes)}")
        examples = make_examples(self.ids, self.texts, labels)
        if not keep.all():
            examples = Examples(examples.table.filter(keep))
        return examples, notes

    def _note(self, verb: str, rows: NDArray[np.bool_], reason: str) -> str:
        places = f"{self.unit} {first_few(self.lines[rows])}"
        return f"{self.path.name}: {verb} {count(int(rows.sum()), 'row')} {reason} ({places})."


def fingerprint(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever a file does. Raise an InputError if the path is not a file."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a data file.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Give the path of a data file.")
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_file(path: Path, wanted: Wanted, format: FileFormat = DETECT) -> Reading:
    """Read a data file and choose the text, label and id columns.

    Args:
        path: A file of any supported type.
        wanted: What the caller knows about the columns.
        format: What the user said about the file's format.
    """
    return _read(path, fingerprint(path), wanted, format)


@lru_cache(maxsize=32)
def _read(path: Path, _fingerprint: tuple[int, ...], wanted: Wanted, format: FileFormat) -> Reading:
    sheet = read_sheet(path, format, wanted.hints)
    if not len(sheet.lines):
        raise InputError(f"{path} has no examples. It needs one row for each, below any header.")
    chosen = choose_columns(path, sheet, wanted)

    def locate(row: int) -> str:
        return f"{path}, {sheet.unit} {sheet.lines[row]}"

    used = [index for index in (*chosen.text, chosen.label) if index is not None]
    for index in used:
        too_long = pc.greater(pc.utf8_length(sheet.columns[index]), MAX_FIELD_CHARACTERS).to_numpy()
        if too_long.any():
            raise InputError(
                f"{locate(int(too_long.argmax()))}: {quote(sheet.names[index])} is past the limit of "
                f"{MAX_FIELD_CHARACTERS:,} characters for a field. Shorten it or remove the row."
            )
    # Files joined end to end repeat their header. In one column alone, a match may be a real text.
    repeats = np.all([pc.equal(sheet.columns[i], sheet.names[i]).to_numpy() for i in used], axis=0)
    repeats &= len(used) > 1
    blank = pa.chunked_array([pa.repeat("", len(repeats))])
    if chosen.label is None:
        labels = parse_labels(blank, format.decimal, locate)
        label_column, class_names = None, {}
    else:
        labels = parse_labels(pc.if_else(repeats, blank, sheet.columns[chosen.label]), format.decimal, locate)
        label_column = sheet.names[chosen.label]
        class_names = _class_names(sheet, label_column, labels)
    ids, id_notes = _ids(sheet, chosen.id, repeats)
    return Reading(
        path=path,
        ids=ids,
        texts=[sheet.columns[index] for index in chosen.text],
        labels=labels,
        text_columns=tuple(sheet.names[index] for index in chosen.text),
        label_column=label_column,
        all_columns=tuple(sheet.names),
        class_names=class_names,
        lines=sheet.lines,
        unit=sheet.unit,
        repeats_header=repeats,
        notes=tuple(f"{path.name}: {note}" for note in (*sheet.notes, *chosen.notes, *id_notes)),
    )


def _ids(sheet: Sheet, index: int | None, repeats: NDArray[np.bool_]) -> tuple[pa.ChunkedArray, list[str]]:
    """Return each row's id, and notes. Row numbers serve if the file has no column of unique ids.

    Args:
        sheet: The file's table.
        index: The id column, or None if the file has none.
        repeats: Whether each row is a copy of the header. Such rows are not counted.
    """
    notes = []
    if index is not None:
        given = sheet.columns[index]
        if repeats.any():
            given = given.filter(~repeats)
        filled = given.filter(pc.not_equal(given, ""))
        # One empty id is still unique, and is most often a footer that will be skipped.
        enough_filled = len(filled) >= max(1, len(given) - 1)
        if enough_filled and len(pc.unique(filled)) == len(filled):
            return sheet.columns[index], []
        notes.append(
            f"{quote(sheet.names[index])} has repeated or empty values, so row numbers serve as ids."
        )
    row_numbers = pa.array(np.cumsum(~repeats)).cast(pa.string())
    return pa.chunked_array([row_numbers]), notes


def _class_names(sheet: Sheet, label_column: str, labels: Labels) -> dict[str, str]:
    """Find the name of each class key, in Parquet's metadata or in a column such as `label_text`."""
    recorded = sheet.class_names.get(label_column)
    if recorded:
        return {str(index): name for index, name in enumerate(recorded)}
    stem = names.plain(label_column)
    for column_name, column in zip(sheet.names, sheet.columns, strict=True):
        if names.plain(column_name) not in (f"{stem}text", f"{stem}name"):
            continue
        distinct = pa.table({"code": labels.codes, "name": column}).group_by(["code", "name"]).aggregate([])
        pairs = {
            (labels.key(row["code"]), row["name"])
            for row in distinct.to_pylist()
            if not labels.missing[row["code"]]
        }
        name_of_key = dict(pairs)
        different_names = {name for _, name in pairs if name}
        # The column must give each class one name, and no two classes the same name.
        if len(pairs) == len(name_of_key) == len(different_names):
            return name_of_key
    return {}
