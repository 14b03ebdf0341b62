"""A table for people, as plain text. Each format escapes it in its own way."""

from typing import Any, Literal

from pydantic import BaseModel, Field

MISSING, CHECK = "–", "✓"
PAGE_CHARACTERS = 125


class Column(BaseModel, frozen=True):
    title: str
    unit: str = ""
    key: str = ""
    """Its name in `table.columns` and `numbers.tex`."""
    group: str = ""
    """A heading over several columns."""
    numeric: bool = True
    verdicts: bool = False
    block: str = ""
    """Neighbours with the same block stay together when a terminal is too narrow for the whole table."""

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.group, self.title, self.unit)))


class Cell(BaseModel, frozen=True):
    text: str = ""
    detail: str = ""
    """What follows in a lighter type: a spread or an interval."""
    mark: str = ""
    """A footnote's letter."""
    tone: Literal["", "best", "better", "worse", "quiet"] = ""


class Table(BaseModel, frozen=True):
    name: str
    """The stem of its files."""
    title: str
    caption: str
    source: str
    """The profile and the data."""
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
    """What stands for the title, the caption and the source in LaTeX and Markdown."""
    paper_notes: bool = True
    """Whether LaTeX and Markdown show the notes."""
    incomplete: bool = False
    footnotes: dict[str, str] = {}
    notes: list[str] = []
    advice: list[tuple[str, str]] = []
    """Sentences, each with a command to copy. They are for the author, so LaTeX leaves them out."""
    printed: bool = True
    """Whether the terminal shows it."""
    data: Any = Field(default=None, exclude=True)
    """The DataFrame that it shows, which is also its CSV file. A table read back from a receipt has none."""

    @property
    def heading(self) -> str:
        return f"{self.title} (incomplete)" if self.incomplete else self.title

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each run of columns under one heading, and its length. Empty if there are no headings."""
        runs: list[tuple[str, int]] = []
        for column in self.columns:
            length = runs.pop()[1] if runs and runs[-1][0] == column.group else 0
            runs.append((column.group, length + 1))
        return runs if any(group for group, _ in runs) else []

    @property
    def width(self) -> int:
        """In characters, with each row on one line."""
        lengths = [[len(cell.text) + len(cell.detail) + 2 for cell in row] for row in self.rows]
        return sum(map(max, zip([len(column.title) + 2 for column in self.columns], *lengths, strict=True)))

    @property
    def is_wide(self) -> bool:
        """Whether it would overrun a page."""
        return self.width > PAGE_CHARACTERS
