"""Choose a file's text, label and id columns: as the user says, else by name, else by content."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np

from harness.data import names
from harness.data.labels import MAX_OBVIOUS_CLASSES, MULTI_LABEL
from harness.data.readers.sheet import Sheet
from harness.errors import InputError, suggest
from harness.numerals import looks_numeric
from harness.wording import count, first_few, quote, setting

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Wanted:
    """What the caller knows about a file's columns."""

    text: tuple[str, ...] | None = None
    """The text columns that the user named."""
    label: str | None = None
    """The label column that the user named."""
    texts: int | None = None
    """How many text columns there must be, or None to accept one or two."""
    labels: Literal["infer", "if_named", "ignore"] = "infer"
    """How to find the label column. `infer` goes by name and then by content. `if_named`, as for a test file,
    goes by name alone and accepts a file with no labels. `ignore` takes no column as the label."""
    training_text: tuple[str, ...] = ()
    """The text columns of the task's training file, used if this file has all of them too."""
    training_label: str = ""
    """The label column of the task's training file, used if this file has that column too."""

    @property
    def hints(self) -> list[str]:
        """The column names that the file is expected to have, which help to find the header."""
        text = self.text or self.training_text
        label = self.label or self.training_label
        return [name for name in (*text, label) if name]


@dataclass(frozen=True)
class Columns:
    """The chosen columns, as indices into a sheet. `label` and `id` are None if the file has no such column."""

    text: list[int]
    label: int | None
    id: int | None
    notes: list[str]


class _Chooser:
    """Answers questions about the columns of one sheet. Columns are given by index."""

    def __init__(self, path: Path, sheet: Sheet) -> None:
        self.path = path
        self.sheet = sheet
        self.plain_names = [names.plain(name) for name in sheet.names]
        # Spread over the file, which may be sorted by label.
        self.sampled_rows = np.unique(np.linspace(0, len(sheet.lines) - 1, SAMPLE_ROWS).astype(int)).tolist()
        self.samples: dict[int, list[str]] = {}

    def sample(self, index: int) -> list[str]:
        """Return a column's filled cells in the sampled rows."""
        if index not in self.samples:
            column = self.sheet.columns[index]
            cells = (column[row].as_py() for row in self.sampled_rows)
            self.samples[index] = [cell for cell in cells if cell]
        return self.samples[index]

    def all_but(self, *taken: int | None) -> list[int]:
        """Return the columns that are not taken."""
        return [index for index in range(len(self.sheet.names)) if index not in taken]

    def show(self, indices: Iterable[int]) -> str:
        """List the names of columns for a message."""
        return first_few(quote(self.sheet.names[index]) for index in indices)

    def find(self, name: str) -> int | None:
        """Find a column by name: exactly, else in any letter case, else ignoring punctuation. None if absent."""
        for normalise in (str, str.casefold, names.plain):
            wanted = normalise(name.strip())
            column_names = list(map(normalise, self.sheet.names))
            if wanted and wanted in column_names:
                return column_names.index(wanted)
        return None

    def require(self, name: str, key: str) -> int:
        """Find the column that the user named under the task's `key`, or raise an InputError."""
        index = self.find(name)
        if index is None:
            known = [name for name in self.sheet.names if name]
            raise InputError(
                f"{self.path} has no column {quote(name)} for {setting(key)}. {suggest(name, known)}"
            )
        return index

    def check_usable(self, index: int) -> None:
        """Raise an InputError if a column has the same name as another, or holds more than one value per row."""
        name = self.sheet.names[index]
        if name and self.sheet.names.count(name) > 1:
            raise InputError(f"{self.path} has several columns called {quote(name)}. Rename all but one.")
        if name in self.sheet.nested:
            raise InputError(
                f"{self.path}: the column {quote(name)} holds lists or raw bytes. "
                f"A text or a label must be one string or number per row. {MULTI_LABEL}"
            )

    def by_familiar_name(self, tiers: Sequence[Sequence[str]], free: Sequence[int], key: str) -> int | None:
        """Find the column among `free` whose name is in the earliest of the `tiers` of familiar names.

        Return None if no name is familiar. If two different names match in that tier, raise an InputError that asks the
        user to set `key`, which is `text` or `label`.
        """
        for tier in tiers:
            matches = [index for index in free if self.plain_names[index] in tier]
            if len({self.sheet.names[index] for index in matches}) > 1:
                raise self.ambiguous(key, matches)
            if matches:
                return matches[0]
        return None

    def ambiguous(self, key: str, candidates: Iterable[int]) -> InputError:
        """Make the error for when several columns could be the `text` or the `label`."""
        return InputError(
            f"{self.path}: cannot tell which of the columns {self.show(candidates)} to use as the {key}. "
            f"Name it with {setting(key)}."
        )

    def is_prose(self, index: int) -> bool:
        """Whether a column holds sentences: mostly letters, and several words in a cell."""
        cells = self.sample(index)
        if not cells:
            return False
        starts = [cell[:200] for cell in cells]
        if fmean(sum(map(str.isalpha, start)) / len(start) for start in starts) < 0.4:
            return False
        # Chinese and Japanese have no spaces between words, so two of their characters count as a word.
        words = fmean(len(cell.split()) + sum(char >= "\u2e80" for char in cell[:20]) / 2 for cell in cells)
        return words > 4 or (words > 2 and self.is_varied(index))

    def is_varied(self, index: int) -> bool:
        """Whether a column has more than half as many different values as cells."""
        cells = self.sample(index)
        return 2 * len(set(cells)) > len(cells)

    def is_words(self, index: int) -> bool:
        """Whether a column could be texts of a word or two: varied, and neither numbers nor ids."""
        if self.plain_names[index] in names.IDS:
            return False
        return self.is_varied(index) and not self.is_numeric(index)

    def is_id(self, index: int) -> bool:
        """Whether a column names or counts the rows."""
        if self.plain_names[index] in ("", "unnamed0", *names.IDS):
            return True
        if self.sheet.names[index].endswith(("ID", "Id", "_id", " id")):
            return True
        cells = self.sample(index)
        if len(set(cells)) < len(cells):
            return False
        whole_numbers = all(cell.removesuffix(".0").isdecimal() for cell in cells)
        if whole_numbers and cells[:4] in (list("0123"), list("1234")):
            return True
        return len(cells) > MAX_OBVIOUS_CLASSES and (whole_numbers or not self.is_numeric(index))

    def is_numeric(self, index: int) -> bool:
        """Whether most of a column's cells are numbers."""
        cells = self.sample(index)
        return 2 * sum(map(looks_numeric, cells)) > len(cells)

    def infer_text(self, free: Sequence[int], needed: int | None) -> list[int]:
        """Choose the text columns among `free`, the columns that have no other role yet.

        `needed` is how many text columns the task reads, or None to accept one or two.
        """
        available = {self.plain_names[index]: index for index in reversed(free)}
        for pair in names.PAIRS:
            if all(name in available for name in pair):
                return [available[name] for name in pair]
        if needed != 2:
            single = self.by_familiar_name(names.TEXTS, free, "text")
            if single is not None:
                return [single]
        prose = [index for index in free if self.is_prose(index)]
        prose.sort(key=lambda index: self.plain_names[index] != "title")
        if len(prose) > (needed or 2):
            raise self.ambiguous("text", prose)
        if prose:
            return prose
        words = [index for index in free if self.is_words(index)]
        if len(words) > (needed or 1):
            raise self.ambiguous("text", words)
        if words:
            return words
        raise InputError(
            f"{self.path}: none of the columns {self.show(self.all_but())} looks like text. "
            f"Name it with {setting('text')}, or check {setting('format.separator')}."
        )

    def label_by_content(self, free: Sequence[int]) -> int | None:
        """Choose as the label the only column among `free` that is not empty, an id or prose. None if there is none."""
        filled = [index for index in free if self.sample(index)]
        candidates = [index for index in filled if not self.is_id(index) and not self.is_prose(index)]
        not_constant = [index for index in candidates if len(set(self.sample(index))) > 1]
        candidates = not_constant or candidates
        if len(candidates) > 1:
            raise self.ambiguous("label", candidates)
        return next(iter(candidates), None)

    def id_by_name(self, free: Sequence[int]) -> int | None:
        """Choose as the id the column among `free` whose name comes first in `names.IDS`. None if no name is listed."""
        matches = (index for name in names.IDS for index in free if self.plain_names[index] == name)
        return next(matches, None)


def choose_columns(path: Path, sheet: Sheet, wanted: Wanted) -> Columns:
    """Choose a sheet's text, label and id columns. Raise an InputError if the choice is ambiguous."""
    chooser = _Chooser(path, sheet)
    text = _named_text(chooser, wanted)
    label = _named_label(chooser, wanted, text)
    notes = []
    if not text:
        text = chooser.infer_text(chooser.all_but(label), wanted.texts)
        unused = [index for index in chooser.all_but(label, *text) if chooser.is_prose(index)]
        if unused:
            notes.append(f"text in {chooser.show(unused)} is not used; 'text' chooses the columns.")
    if label is None and wanted.labels == "infer":
        label = chooser.label_by_content(chooser.all_but(*text))

    chosen = [index for index in (*text, label) if index is not None]
    for index in chosen:
        chooser.check_usable(index)
    if len(set(chosen)) < len(chosen):
        raise InputError(
            f"{path}: one column is used twice ({chooser.show(chosen)}). Name different columns."
        )
    if len(text) > 2 or wanted.texts not in (None, len(text)):
        needed = {1: "single texts", 2: "pairs of texts", None: "single texts or pairs"}[wanted.texts]
        raise InputError(
            f"{path} gives {count(len(text), 'text column')} ({chooser.show(text)}), but the task reads "
            f"{needed}. Name the right ones with {setting('text')}."
        )
    return Columns(text, label, chooser.id_by_name(chooser.all_but(*chosen)), notes)


def _named_text(chooser: _Chooser, wanted: Wanted) -> list[int]:
    """Find the text columns that the user named or the training file used. The list is empty if neither helps."""
    if wanted.text:
        return [chooser.require(name, "text") for name in wanted.text]
    found = [index for index in map(chooser.find, wanted.training_text) if index is not None]
    if len(found) < len(wanted.training_text):
        return []
    return found


def _named_label(chooser: _Chooser, wanted: Wanted, text: Sequence[int]) -> int | None:
    """Find the label column by name, or return None.

    The name that the user gave decides. Without such a name, the training file's label column is tried, and then the
    familiar names of label columns. `text` lists the text columns, which are not searched for a familiar name.
    """
    if wanted.labels == "ignore":
        return None
    if wanted.label and wanted.labels == "infer":
        return chooser.require(wanted.label, "label")
    if wanted.label:
        return chooser.find(wanted.label)
    as_in_training = chooser.find(wanted.training_label)
    if as_in_training is not None:
        return as_in_training
    return chooser.by_familiar_name(names.LABELS, chooser.all_but(*text), "label")
