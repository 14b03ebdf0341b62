"""Tables in a terminal. One that is too wide is printed in parts, so that no number is ever cut."""

import unicodedata
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from analysis.tables.model import Cell, Column, Table

STYLES = {"": "", "best": "bold", "better": "bold green", "worse": "bold red", "quiet": "dim"}
IN_ASCII = {"±": "+/-", "Δ": "Diff", "–": "-"}
GAP = 2
RULED = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")
RULED_IN_ASCII = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def literal(console: Console, text: str, style: str = "") -> Text:
    """Text with no markup and no control codes, in characters that this console can encode."""
    text = "".join(" " if unicodedata.category(c) == "Cc" and c != "\n" else c for c in text)
    if console.options.ascii_only:
        text = text.translate(str.maketrans(IN_ASCII))
    return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding), style=style)


def _cell(console: Console, cell: Cell) -> Text:
    text = Text.assemble(literal(console, " ".join(cell.text.split()), STYLES[cell.tone]))
    text.append(literal(console, f" {cell.detail}" if cell.detail else "", "dim"))
    return text.append(f" ({cell.mark})" if cell.mark else "", "dim")


def _header(console: Console, column: Column, table: Table, opens_group: bool) -> list[Text]:
    lines = [literal(console, column.title, "bold")]
    if table.groups:
        lines.insert(0, literal(console, column.group if opens_group else "", "bold"))
    if any(other.unit for other in table.columns):
        lines.append(literal(console, column.unit, "dim"))
    return lines


def _parts(columns: list[Column], widths: list[int], room: int) -> list[list[int]]:
    """Share out all columns but the first among parts that fit, keeping each block whole if it can be."""
    parts: list[list[int]] = [[]]

    def fits(indices: list[int]) -> bool:
        return sum(widths[index] + GAP for index in indices) <= room

    for _, members in groupby(range(1, len(columns)), key=lambda index: columns[index].block or index):
        block = list(members)
        for piece in [block] if fits(block) else [[index] for index in block]:
            if parts[-1] and not fits(parts[-1] + piece):
                parts.append([])
            parts[-1] += piece
    return parts


def _grids(console: Console, table: Table) -> list[Grid]:
    rows = [[_cell(console, cell) for cell in row] for row in table.rows]
    widths = []
    for index, column in enumerate(table.columns):
        opens = index == 0 or table.columns[index - 1].group != column.group
        texts = [*_header(console, column, table, opens), *(row[index] for row in rows)]
        width = max(text.cell_len for text in texts)
        # Only a very long name is folded, onto further lines.
        widths.append(
            width if column.numeric else min(width, console.width * (11 if index == 0 else 8) // 20)
        )
    grids = []
    for part in _parts(table.columns, widths, console.width - widths[0]):
        rule = RULED_IN_ASCII if console.options.ascii_only else RULED
        grid = Grid(box=rule, padding=(0, GAP - 1, 0, 0), pad_edge=False, show_edge=False, header_style="")
        for before, index in zip([0, 0, *part], [0, *part], strict=False):
            column = table.columns[index]
            header = _header(console, column, table, table.columns[before].group != column.group)
            grid.add_column(
                Text("\n").join(header),
                justify="right" if column.numeric else "left",
                max_width=None if column.numeric else widths[index],
                no_wrap=column.numeric,
                overflow="fold",
            )
        for row in rows:
            if len(grids) == 0 or any(row[index].plain for index in part):
                grid.add_row(*(row[index] for index in (0, *part)))
        grids.append(grid)
    return grids


def print_hanging(console: Console, bullet: str, text: str, style: str = "") -> None:
    lines = literal(console, text, style).wrap(console, max(console.width - len(bullet) - 1, 10))
    for number, line in enumerate(lines):
        line.rstrip()
        console.print(Text(" " * len(bullet) if number else bullet, "dim"), line, soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    console.print()
    console.print(literal(console, table.heading, "bold yellow" if table.incomplete else "bold"))
    console.print(literal(console, table.source, "dim"))
    for grid in _grids(console, table) if table.rows else ():
        console.print()
        console.print(grid)
    console.print()
    console.print(literal(console, table.caption, "dim"))
    for mark, text in table.footnotes.items():
        print_hanging(console, f"({mark})", text)
    for note in table.notes:
        print_hanging(console, "-", note)
