"""Tables as Markdown and CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from analysis.tables.table import Cell, Table

if TYPE_CHECKING:
    import pandas as pd

# An underscore inside a word is literal already, and names are full of them.
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=^\d)[.)](?= )")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def escape_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split())).translate(ENTITIES)


def _markdown_cell(cell: Cell, numeric: bool) -> str:
    text = cell.text if numeric else escape_markdown(cell.text)
    if cell.tone in ("best", "better", "worse"):
        text = f"**{text}**"
    return f"{text} {cell.detail}".strip() + (f"<sup>{escape_markdown(cell.mark)}</sup>" if cell.mark else "")


def to_markdown(table: Table) -> str:
    header = [escape_markdown(column.label) for column in table.columns]
    body = [
        [_markdown_cell(c, k.numeric) for c, k in zip(row, table.columns, strict=True)] for row in table.rows
    ]
    widths = [max(3, *map(cell_len, texts)) for texts in zip(header, *body, strict=True)]
    right = [column.numeric for column in table.columns]

    def line(texts: Sequence[str]) -> str:
        padding = [" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True)]
        padded = [p + t if r else t + p for t, p, r in zip(texts, padding, right, strict=True)]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * (w - 1) + ":" if r else ":" + "-" * (w - 1) for w, r in zip(widths, right, strict=True)]
    notes = [
        f"- <sup>{escape_markdown(mark)}</sup> {escape_markdown(text)}"
        for mark, text in table.footnotes.items()
    ]
    notes += [f"- {escape_markdown(note)}" for note in table.notes if table.paper_notes]
    blocks = [
        f"### {escape_markdown(table.heading)}",
        "\n".join(map(line, (header, rule, *body))),
        escape_markdown(table.own_caption or f"{table.caption} {table.source}"),
        "\n".join(notes),
        *(
            f"{escape_markdown(sentence)}\n\n    {' '.join(command.splitlines())}".rstrip()
            for sentence, command in table.advice
            if table.paper_notes
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv_field(value: object) -> object:
    if isinstance(value, float):
        # Twelve digits hide the last-bit differences between one machine's arithmetic and another's.
        return "" if math.isnan(value) else f"{value:z.12g}"
    # A spreadsheet would run such a text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in (header, *rows))
    return text.getvalue()


def to_csv(frame: "pd.DataFrame", **constants: object) -> str:
    """A frame's rows, each followed by the same constants."""
    rows = ((*row, *constants.values()) for row in frame.itertuples(index=False, name=None))
    return csv_text([*(list(frame.columns) or ["arm"]), *constants], rows)
