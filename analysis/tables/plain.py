"""Tables as Markdown and CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from analysis.tables.table import Cell, Column, Table

if TYPE_CHECKING:
    import pandas as pd

# An underscore inside a word is literal already, and names are full of them.
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=^\d)[.)](?= )")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def escape_markdown(text: str) -> str:
    """Any text as one line of Markdown that shows the text as written."""
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split())).translate(ENTITIES)


def _superscript(mark: str) -> str:
    return f"<sup>{escape_markdown(mark)}</sup>"


def _markdown_cell(cell: Cell, numeric: bool) -> str:
    text = cell.text if numeric else escape_markdown(cell.text)
    if cell.is_bold:
        text = f"**{text}**"
    text = f"{text} {cell.detail}".strip()
    if cell.mark:
        text += _superscript(cell.mark)
    return text


def _markdown_column(column: Column, cells: Sequence[Cell]) -> list[str]:
    """A column's heading, rule and cells, all padded to one width. Numbers are aligned to the right."""
    texts = [escape_markdown(column.label), *(_markdown_cell(cell, column.numeric) for cell in cells)]
    width = max(3, *map(cell_len, texts))
    if column.numeric:
        heading, *body = (" " * (width - cell_len(text)) + text for text in texts)
        return [heading, ":".rjust(width, "-"), *body]
    heading, *body = (text + " " * (width - cell_len(text)) for text in texts)
    return [heading, ":".ljust(width, "-"), *body]


def to_markdown(table: Table) -> str:
    """A table in Markdown, with the heading, the caption, the notes and the advice."""
    columns = [
        _markdown_column(column, [row[index] for row in table.rows])
        for index, column in enumerate(table.columns)
    ]
    grid = [f"| {' | '.join(texts)} |" for texts in zip(*columns, strict=True)]
    notes = [f"- {_superscript(mark)} {escape_markdown(text)}" for mark, text in table.footnotes.items()]
    advice = []
    if table.paper_notes:
        notes += [f"- {escape_markdown(note)}" for note in table.notes]
        advice = [
            f"{escape_markdown(sentence)}\n\n    {' '.join(command.splitlines())}".rstrip()
            for sentence, command in table.advice
        ]
    blocks = [
        f"### {escape_markdown(table.heading)}",
        "\n".join(grid),
        escape_markdown(table.own_caption or f"{table.caption} {table.source}"),
        "\n".join(notes),
        *advice,
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv_field(value: object) -> object:
    if isinstance(value, float):
        # Twelve digits hide the last-bit differences between one machine's arithmetic and another's.
        return "" if math.isnan(value) else f"{value:z.12g}"
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        # A spreadsheet would run such a text as a formula.
        return f"'{value}"
    return value


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A header and rows as CSV. Floats get twelve digits, NaN is left empty, and no text can run as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in (header, *rows))
    return text.getvalue()


def to_csv(frame: "pd.DataFrame", **constants: object) -> str:
    """A frame as CSV, with a further column for each of the constants."""
    rows = ((*row, *constants.values()) for row in frame.itertuples(index=False, name=None))
    return csv_text([*(list(frame.columns) or ["arm"]), *constants], rows)
