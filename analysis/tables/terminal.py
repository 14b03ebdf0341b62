"""Tables in a terminal. A table that is too wide is printed in parts, so that no number is ever cut."""

import unicodedata
from collections.abc import Iterator
from itertools import groupby, zip_longest

from rich.console import Console
from rich.text import Text

from analysis.tables.table import CHECK, Column, Table

STYLES = {"": "", "best": "bold", "better": "bold green", "worse": "bold red", "quiet": "dim"}
IN_ASCII = {"±": "+/-", "Δ": "Diff", "–": "-", CHECK: "x", "≈": "~"}
GAP = 2


def literal(console: Console, text: str, style: str = "") -> Text:
    """Text with no markup and no control codes, in characters that this console can encode."""
    text = "".join(" " if unicodedata.category(c) == "Cc" and c != "\n" else c for c in text)
    if console.options.ascii_only:
        text = text.translate(str.maketrans(IN_ASCII))
    return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding), style=style)


def _cells(console: Console, table: Table, index: int) -> list[Text]:
    """A column's cells. Among numbers, footnote marks get a margin of their own, so that digits line up."""
    cells = [row[index] for row in table.rows]
    marks = [f" ({cell.mark})" if cell.mark else "" for cell in cells]
    margin = max(map(len, marks))
    texts = []
    for cell, mark in zip(cells, marks, strict=True):
        parts = [literal(console, " ".join(cell.text.split()), STYLES[cell.tone])]
        if cell.detail:
            parts.append(literal(console, f" {cell.detail}", "dim"))
        if cell.text and table.columns[index].numeric:
            mark = mark.ljust(margin)
        texts.append(Text.assemble(*parts, (mark, "dim")))
    return texts


def _width(console: Console, table: Table, index: int, cells: list[Text]) -> int:
    """A column's width. A very long name or heading is folded onto further lines, and a number never is."""
    column = table.columns[index]
    limit = console.width // 2 if index == 0 else max(console.width // 4, 20)
    header = max(literal(console, text).cell_len for text in (column.title, column.unit))
    body = max(text.cell_len for text in cells)
    if not column.numeric:
        body = min(body, limit)
    return max(min(header, limit), body)


def _parts(columns: list[Column], widths: list[int], room: int, stub: int) -> list[list[int]]:
    """Split a table's columns into parts that each fit in `room` characters, and return each part's column indices.

    The first `stub` columns name the rows, and are in no part. A block of columns is split only if it is too wide.
    """
    parts: list[list[int]] = [[]]

    def fits(indices: list[int]) -> bool:
        return sum(widths[index] + GAP for index in indices) <= room

    for _, members in groupby(range(stub, len(columns)), key=lambda index: columns[index].block or index):
        block = list(members)
        pieces = [block] if fits(block) else [[index] for index in block]
        for piece in pieces:
            if parts[-1] and not fits(parts[-1] + piece):
                parts.append([])
            parts[-1] += piece
    return parts


def _folded(console: Console, text: Text, width: int) -> list[Text]:
    """A text wrapped to a width, with no trailing spaces."""
    lines = list(text.wrap(console, width))
    for line in lines:
        line.rstrip()
    return lines


def _row_lines(console: Console, texts: list[Text], columns: list[Column], widths: list[int]) -> list[Text]:
    """The lines of one row: a single line, unless a name has to be folded."""
    folded = [
        [text] if text.cell_len <= width else _folded(console, text, width)
        for text, width in zip(texts, widths, strict=True)
    ]
    lines = []
    for pieces in zip_longest(*folded, fillvalue=Text()):
        padded = []
        for piece, column, width in zip(pieces, columns, widths, strict=True):
            padding = " " * (width - piece.cell_len)
            if column.numeric:
                padded.append(Text.assemble(padding, piece))
            else:
                padded.append(Text.assemble(piece, padding))
        lines.append(Text(" " * GAP).join(padded))
    return lines


def _group_line(console: Console, columns: list[Column], widths: list[int], rule: str) -> Text:
    """The line of headings over groups of columns. Each heading is followed by a rule to the group's end."""
    line = Text()
    for group, members in groupby(zip(columns, widths, strict=True), key=lambda pair: pair[0].group):
        span = sum(width + GAP for _, width in members) - GAP
        if group:
            heading = literal(console, f"{group} ", "bold")
            line += Text.assemble(heading, (rule * (span - heading.cell_len), "dim"), " " * GAP)
        else:
            line += Text.assemble((" " * span, "dim"), " " * GAP)
    return line


def _lines(console: Console, table: Table) -> Iterator[Text]:
    """The lines of a table's grid, part by part. Each part repeats the columns that name the rows."""
    if not table.rows:
        return
    rule = "-" if console.options.ascii_only else "─"
    stub = table.stub
    titles = [literal(console, column.title, "bold") for column in table.columns]
    units = [literal(console, column.unit, "dim") for column in table.columns]
    cells = [_cells(console, table, index) for index in range(len(table.columns))]
    widths = [_width(console, table, index, texts) for index, texts in enumerate(cells)]
    room = console.width - sum(widths[:stub]) - GAP * (stub - 1)
    for part in _parts(table.columns, widths, room, stub):
        shown = [*range(stub), *part]
        columns, spans = [table.columns[i] for i in shown], [widths[i] for i in shown]
        yield Text()
        if any(column.group for column in columns):
            yield _group_line(console, columns, spans, rule)
        yield from _row_lines(console, [titles[i] for i in shown], columns, spans)
        if any(column.unit for column in columns):
            yield from _row_lines(console, [units[i] for i in shown], columns, spans)
        yield Text(rule * (sum(spans) + GAP * (len(shown) - 1)), "dim")
        for row in zip(*(cells[i] for i in shown), strict=True):
            if not part or any(text.plain for text in row[stub:]):
                yield from _row_lines(console, list(row), columns, spans)


def _print_hanging(console: Console, bullet: str, text: str) -> None:
    """Print a text after a bullet, with further lines indented to match."""
    for line in _folded(console, literal(console, text), max(console.width - len(bullet) - 1, 10)):
        console.print(Text(bullet, "dim"), line, soft_wrap=True)
        bullet = " " * len(bullet)


def print_table(console: Console, table: Table) -> None:
    """Print a table with the heading, the caption, the footnotes, the notes and the advice."""
    console.print()
    console.print(literal(console, table.heading, "bold yellow" if table.incomplete else "bold"))
    console.print(literal(console, table.source, "dim"))
    for line in _lines(console, table):
        line.rstrip()
        console.print(line, soft_wrap=True)
    console.print()
    console.print(literal(console, table.caption, "dim"))
    for mark, text in table.footnotes.items():
        _print_hanging(console, f"({mark})", text)
    for note in table.notes:
        _print_hanging(console, "-", note)
    for sentence, command in table.advice:
        _print_hanging(console, "-", sentence)
        if command:
            console.print(literal(console, f"    {command}", "bold"), soft_wrap=True)
