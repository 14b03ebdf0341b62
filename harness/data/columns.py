"""Chooses a file's text, label and id columns: by the user's word, then by name, then by content."""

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
    """What the caller knows about the columns."""

    text: tuple[str, ...] | None = None
    label: str | None = None
    texts: int | None = None
    """How many text columns there must be."""
    labels: Literal["infer", "if_named", "ignore"] = "infer"
    """With `if_named`, as for a test file, only a column with the given or a familiar name is a label."""
    usual_text: tuple[str, ...] = ()
    usual_label: str = ""
    """The columns of the task's training file, used if this file has them too."""

    @property
    def hints(self) -> list[str]:
        return [name for name in (*(self.text or self.usual_text), self.label or self.usual_label) if name]


@dataclass(frozen=True)
class Columns:
    text: list[int]
    label: int | None
    id: int | None
    notes: list[str]


class _Chooser:
    def __init__(self, path: Path, sheet: Sheet) -> None:
        self.path, self.sheet = path, sheet
        self.plain = [names.plain(name) for name in sheet.names]
        # Spread over the file, which may be sorted by label.
        self.rows = np.unique(np.linspace(0, len(sheet.lines) - 1, SAMPLE_ROWS).astype(int)).tolist()
        self.samples: dict[int, list[str]] = {}

    def sample(self, index: int) -> list[str]:
        if index not in self.samples:
            column = self.sheet.columns[index]
            self.samples[index] = [cell for row in self.rows if (cell := column[row].as_py())]
        return self.samples[index]

    def show(self, indices: Iterable[int]) -> str:
        return first_few(quote(self.sheet.names[index]) for index in indices)

    def find(self, name: str) -> int | None:
        for form in (str, str.casefold, names.plain):
            matches = [i for i, own in enumerate(self.sheet.names) if form(own) == form(name.strip()) != ""]
            if matches:
                return matches[0]
        return None

    def require(self, name: str, key: str) -> int:
        index = self.find(name)
        if index is None:
            known = [name for name in self.sheet.names if name]
            raise InputError(
                f"{self.path} has no column {quote(name)} for {setting(key)}. {suggest(name, known)}"
            )
        return index

    def check(self, index: int) -> None:
        name = self.sheet.names[index]
        if name and self.sheet.names.count(name) > 1:
            raise InputError(f"{self.path} has several columns called {quote(name)}. Rename all but one.")
        if name in self.sheet.nested:
            raise InputError(
                f"{self.path}: the column {quote(name)} holds lists or raw bytes. "
                f"A text or a label must be one string or number per row. {MULTI_LABEL}"
            )

    def by_name(self, tiers: Sequence[Sequence[str]], free: Sequence[int], key: str) -> int | None:
        for tier in tiers:
            matches = [index for index in free if self.plain[index] in tier]
            if len({self.sheet.names[index] for index in matches}) > 1:
                raise self.ambiguous(key, matches)
            if matches:
                return matches[0]
        return None

    def ambiguous(self, key: str, candidates: Iterable[int]) -> InputError:
        return InputError(
            f"{self.path}: cannot tell which of the columns {self.show(candidates)} to use as the {key}. "
            f"Name it with {setting(key)}."
        )

    def is_prose(self, index: int) -> bool:
        cells = self.sample(index)
        if not cells or fmean(sum(map(str.isalpha, cell[:200])) / len(cell[:200]) for cell in cells) < 0.4:
            return False
        # Chinese and Japanese have no spaces between words.
        words = fmean(len(cell.split()) + sum(char >= "\u2e80" for char in cell[:20]) / 2 for cell in cells)
        return words > 4 or (words > 2 and 2 * len(set(cells)) > len(cells))

    def is_words(self, index: int) -> bool:
        """Whether a column could be texts of a word or two: varied, and neither numbers nor ids."""
        cells = self.sample(index)
        varied = 2 * len(set(cells)) > len(cells)
        return varied and not self.is_numeric(index) and self.plain[index] not in names.IDS

    def is_id(self, index: int) -> bool:
        """Whether a column names or counts the rows."""
        name, cells = self.sheet.names[index], self.sample(index)
        if self.plain[index] in ("", "unnamed0", *names.IDS) or name.endswith(("ID", "Id", "_id", " id")):
            return True
        distinct = len(set(cells)) == len(cells)
        whole = all(cell.removesuffix(".0").isdecimal() for cell in cells)
        counts = whole and len(cells) > 3 and cells[:4] in (list("0123"), list("1234"))
        return distinct and (
            counts or (len(cells) > MAX_OBVIOUS_CLASSES and (whole or not self.is_numeric(index)))
        )

    def is_numeric(self, index: int) -> bool:
        cells = self.sample(index)
        return 2 * sum(map(looks_numeric, cells)) > len(cells)

    def texts(self, free: Sequence[int], number: int | None) -> list[int]:
        available = {self.plain[index]: index for index in reversed(free)}
        for pair in names.PAIRS:
            if all(name in available for name in pair):
                return [available[name] for name in pair]
        if number != 2 and (single := self.by_name(names.TEXTS, free, "text")) is not None:
            return [single]
        prose = [index for index in free if self.is_prose(index)]
        prose.sort(key=lambda index: self.plain[index] != "title")
        if not prose:
            prose = [index for index in free if self.is_words(index)]
            if len(prose) > (number or 1):
                raise self.ambiguous("text", prose)
        if not prose:
            raise InputError(
                f"{self.path}: none of the columns {self.show(range(len(self.plain)))} looks like text. "
                f"Name it with {setting('text')}, or check {setting('format.separator')}."
            )
        if len(prose) > (number or 2):
            raise self.ambiguous("text", prose)
        return prose

    def label_by_content(self, free: Sequence[int]) -> int | None:
        candidates = [i for i in free if self.sample(i) and not self.is_id(i) and not self.is_prose(i)]
        varied = [index for index in candidates if len(set(self.sample(index))) > 1] or candidates
        if len(varied) > 1:
            raise self.ambiguous("label", varied)
        return varied[0] if varied else None


def choose_columns(path: Path, sheet: Sheet, wanted: Wanted) -> Columns:
    chooser = _Chooser(path, sheet)
    text = [chooser.require(name, "text") for name in wanted.text or ()]
    usual = [index for name in wanted.usual_text if (index := chooser.find(name)) is not None]
    if not text and len(usual) == len(wanted.usual_text):
        text = usual

    def others(*taken: int | None) -> list[int]:
        return [index for index in range(len(sheet.names)) if index not in taken]

    label = None
    if wanted.label and wanted.labels == "infer":
        label = chooser.require(wanted.label, "label")
    elif wanted.labels != "ignore":
        label = chooser.find(wanted.label or wanted.usual_label)
        if label is None and not wanted.label:
            label = chooser.by_name(names.LABELS, others(*text), "label")
    notes = []
    if not text:
        text = chooser.texts(others(label), wanted.texts)
        unused = [index for index in others(label, *text) if chooser.is_prose(index)]
        if unused:
            notes.append(f"text in {chooser.show(unused)} is not used; 'text' chooses the columns.")
    if label is None and wanted.labels == "infer":
        label = chooser.label_by_content(others(*text))

    chosen = text if label is None else [*text, label]
    for index in chosen:
        chooser.check(index)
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
    ids = (index for name in names.IDS for index in others(*chosen) if chooser.plain[index] == name)
    return Columns(text, label, next(ids, None), notes)
