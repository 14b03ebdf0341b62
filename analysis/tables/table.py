"""A table for people, as plain text. Each format's writer does its own escaping."""

import re
from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, Field

MISSING, CHECK = "–", "✓"
PAGE_CHARACTERS = 125
ADVICE = re.compile(
    r"(^|(?<=\.) )(To [a-z]|More (seeds|examples) |If the difference holds|Report the ).*", re.DOTALL
)
"""Matches the advice to the author that ends a note, from a sentence such as "To avoid that, ..." onwards."""


class Column(BaseModel, frozen=True):
    title: str
    unit: str = ""
    """The heading's second line."""
    key: str = ""
    """The column's name in `table.columns` and `numbers.tex`."""
    group: str = ""
    """A heading over several columns."""
    numeric: bool = True
    verdicts: bool = False
    block: str = ""
    """Neighbours with the same block stay together when a terminal is too narrow for the whole table."""

    @property
    def label(self) -> str:
        """The whole heading on one line."""
        return " ".join(filter(None, (self.group, self.title, self.unit)))


class Cell(BaseModel, frozen=True):
    text: str = ""
    detail: str = ""
    """What follows in a lighter type: a spread or an interval."""
    mark: str = ""
    """A footnote's letter."""
    tone: Literal["", "best", "better", "worse", "quiet"] = ""

    @property
    def is_bold(self) -> bool:
        return self.tone in ("best", "better", "worse")


class Table(BaseModel, frozen=True):
    name: str
    """The stem of the table's file names."""
    title: str
    caption: str
    source: str
    """The sentence that names the profile and the data."""
    columns: list[Column]
    rows: list[list[Cell]]
    stub: int = 1
    """How many of the first columns name the row."""
    row_keys: list[str] = []
    """The rows' names in `numbers.tex`."""
    breaks: list[int] = []
    """The rows that begin a new group."""
    label: str = ""
    """The user's LaTeX label."""
    own_caption: str = ""
    """The user's caption. It replaces the caption and the source in Markdown."""
    paper_caption: str = ""
    """The whole caption in LaTeX. If it is empty, LaTeX joins the heading, `caption` and `source`."""
    paper_notes: bool = True
    """Whether LaTeX and Markdown show the notes."""
    incomplete: bool = False
    footnotes: dict[str, str] = {}
    """Each footnote's text, by mark."""
    notes: list[str] = []
    """Facts for the reader. A note may end in `ADVICE`, which LaTeX leaves out."""
    own_notes: list[str] = []
    """Those of `notes` that the user wrote, which LaTeX shows whole."""
    advice: list[tuple[str, str]] = []
    """Pairs of a sentence and a command to copy. Advice is for the author, so LaTeX leaves it out."""
    printed: bool = True
    """Whether the terminal shows the table."""
    data: Any = Field(default=None, exclude=True)
    """The DataFrame behind the table, for the CSV file. A table read back from a receipt has none."""

    @property
    def heading(self) -> str:
        return f"{self.title} (incomplete)" if self.incomplete else self.title

    @property
    def heading_sentence(self) -> str:
        """The heading with a full stop, to open a caption."""
        if self.heading.endswith((".", "?", "!")):
            return self.heading
        return f"{self.heading}."

    @property
    def notes_without_advice(self) -> list[str]:
        """The notes without any closing advice to the author, for a paper. The user's own notes stay whole."""
        facts = (note if note in self.own_notes else ADVICE.sub("", note) for note in self.notes)
        return [fact for fact in facts if fact]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The heading and the length of each run of columns with one `group`. Empty if no column has a group."""
        headings = [column.group for column in self.columns]
        if not any(headings):
            return []
        return [(heading, len(list(run))) for heading, run in groupby(headings)]

    @property
    def width(self) -> int:
        """The table's width in characters, with each row on one line."""
        titles = [len(column.title) + 2 for column in self.columns]
        rows = [[len(cell.text) + len(cell.detail) + 2 for cell in row] for row in self.rows]
        return sum(map(max, zip(titles, *rows, strict=True)))

    @property
    def is_wide(self) -> bool:
        """Whether the table would overrun a page."""
        return self.width > PAGE_CHARACTERS
