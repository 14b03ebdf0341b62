"""One file as ids, texts and labels. Each file is parsed once per process, until it changes."""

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


@dataclass(frozen=True)
class Reading:
    path: Path
    ids: pa.ChunkedArray | pa.Array
    texts: list[pa.ChunkedArray]
    labels: Labels
    text_columns: tuple[str, ...]
    label_column: str | None
    all_columns: tuple[str, ...]
    class_names: dict[str, str]
    """Class key -> its name, where the file gives one."""
    lines: NDArray[np.int64]
    unit: str
    repeats_header: NDArray[np.bool_]
    notes: tuple[str, ...]

    def locate(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def examples(self, labels: NDArray[np.float64], *, keep_all: bool) -> tuple[Examples, list[str]]:
        """The rows as examples, and notes that account for each one left out.

        A file that is only predicted keeps its empty rows, so that the predictions line up with it.
        """
        empty = np.any([pc.equal(text, "").to_numpy() for text in self.texts], axis=0)
        reasons = {"repeating the header": self.repeats_header}
        if not keep_all:
            reasons |= {"with no label": np.isnan(labels), "with an empty text": empty}
        keep, notes = np.ones(len(labels), dtype=bool), list(self.notes)
        for reason, rows in reasons.items():
            if (rows & keep).any():
                notes.append(self._note("skipped", rows & keep, reason))
                keep &= ~rows
        if (empty & keep).any():
            notes.append(self._note("kept", empty & keep, "with an empty text"))
        if not keep.any():
            raise InputError(f"{self.path} has no row with both a text and a label. {' '.join(notes)}")
        examples = make_examples(self.ids, self.texts, labels)
        return (examples if keep.all() else Examples(examples.table.filter(keep))), notes

    def _note(self, verb: str, rows: NDArray[np.bool_], reason: str) -> str:
        places = f"{self.unit} {first_few(self.lines[rows])}"
        return f"{self.path.name}: {verb} {count(int(rows.sum()), 'row')} {reason} ({places})."


def fingerprint(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give the path of a data file.")
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_file(path: Path, wanted: Wanted, format: FileFormat = DETECT) -> Reading:
    return _read(path, fingerprint(path), wanted, format)


@lru_cache(maxsize=32)
def _read(path: Path, _fingerprint: tuple[int, ...], wanted: Wanted, format: FileFormat) -> Reading:
    sheet = read_sheet(path, format, wanted.hints)
    if not len(sheet.lines):
        raise InputError(f"{path} has no examples. It needs one row for each, below any header.")
    chosen = choose_columns(path, sheet, wanted)

    def locate(row: int) -> str:
        return f"{path}, {sheet.unit} {sheet.lines[row]}"

    used = chosen.text if chosen.label is None else [*chosen.text, chosen.label]
    for index in used:
        too_long = pc.greater(pc.utf8_length(sheet.columns[index]), MAX_FIELD_CHARACTERS).to_numpy()
        if too_long.any():
            raise InputError(
                f"{locate(int(too_long.argmax()))}: {quote(sheet.names[index])} is past the limit of "
                f"{MAX_FIELD_CHARACTERS:,} characters for a field. Shorten it or remove the row."
            )
    # Files joined end to end repeat their header.
    repeats = np.all([pc.equal(sheet.columns[i], sheet.names[i]).to_numpy() for i in used], axis=0)
    repeats &= len(used) > 1
    blank = pa.chunked_array([pa.repeat("", len(repeats))])
    cells = blank if chosen.label is None else pc.if_else(repeats, blank, sheet.columns[chosen.label])
    labels = parse_labels(cells, format.decimal, locate)
    ids, id_notes = _ids(sheet, chosen.id, repeats)
    return Reading(
        path=path,
        ids=ids,
        texts=[sheet.columns[index] for index in chosen.text],
        labels=labels,
        text_columns=tuple(sheet.names[index] for index in chosen.text),
        label_column=None if chosen.label is None else sheet.names[chosen.label],
        all_columns=tuple(sheet.names),
        class_names={} if chosen.label is None else _class_names(sheet, chosen.label, labels),
        lines=sheet.lines,
        unit=sheet.unit,
        repeats_header=repeats,
        notes=tuple(f"{path.name}: {note}" for note in (*sheet.notes, *chosen.notes, *id_notes)),
    )


def _ids(sheet: Sheet, index: int | None, repeats: NDArray[np.bool_]) -> tuple[pa.ChunkedArray, list[str]]:
    notes = []
    if index is not None:
        given = sheet.columns[index].filter(~repeats) if repeats.any() else sheet.columns[index]
        named = given.filter(pc.not_equal(given, ""))
        # One empty id is still unique, and is most often a footer that will be skipped.
        if len(pc.unique(named)) == len(named) >= max(1, len(given) - 1):
            return sheet.columns[index], []
        notes.append(
            f"{quote(sheet.names[index])} has repeated or empty values, so row numbers serve as ids."
        )
    return pa.chunked_array([pa.array(np.cumsum(~repeats)).cast(pa.string())]), notes


def _class_names(sheet: Sheet, label: int, labels: Labels) -> dict[str, str]:
    """Names from Parquet's metadata, or from a column such as `label_text` that pairs off with the label."""
    if recorded := sheet.class_names.get(sheet.names[label]):
        return {str(index): name for index, name in enumerate(recorded)}
    stem = names.plain(sheet.names[label])
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        if names.plain(name) in (f"{stem}text", f"{stem}name"):
            pairs = pa.table({"code": labels.codes, "name": column}).group_by(["code", "name"]).aggregate([])
            found = {
                (labels.key(p["code"]), p["name"]) for p in pairs.to_pylist() if not labels.missing[p["code"]]
            }
            if len(found) == len(dict(found)) == len({name for _, name in found if name}):
                return dict(found)
    return {}
