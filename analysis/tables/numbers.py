"""Every figure in a report's tables as a LaTeX macro, so that a paper's prose can be regenerated too."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from analysis.tables.latex import escape_latex
from analysis.tables.table import MISSING, Cell, Table
from harness.files import digest

OPENING = r"""% \input this file in the preamble. Then \result{NAME} gives a figure, as the tables show it.
\providecommand{\result}[1]{\ifcsname harness@\detokenize{#1}\endcsname\csname harness@\detokenize{#1}\endcsname
  \else\PackageError{harness}{There is no result named \detokenize{#1}}{numbers.tex lists the names.}\fi}
\providecommand{\defineresult}[2]{\expandafter\def\csname harness@\detokenize{#1}\endcsname{#2}}"""

SYMBOL_NAMES = {"*": "star", "'": "prime", "#": "hash", "%": "percent", "&": "and", "<": "lt", ">": "gt"}
SYMBOL = re.compile(r"""[^A-Za-z0-9_.\s,;:=+/()\[\]{}"-]""")
"""Matches a symbol that macro names spell out, such as `*`. Dropping it, like punctuation, could merge two names."""


def _without_symbols(name: str) -> str:
    """A name in ASCII letters, digits, dots and underscores, with a hyphen in the place of anything else."""
    spelt = name.replace("=-", "=minus-").replace("+", "-plus-")
    return re.sub(r"[^A-Za-z0-9_.]+", "-", spelt).strip("-") or "row"


def _slug(name: str) -> str:
    """A name that is safe in LaTeX, with each symbol spelt out: `BERT*` is `BERT-star`."""

    def spell(symbol: re.Match[str]) -> str:
        return f"-{SYMBOL_NAMES.get(symbol[0], f'u{ord(symbol[0]):04x}')}-"

    return _without_symbols(SYMBOL.sub(spell, name))


def _macro_names(names: Sequence[str]) -> list[list[str]]:
    """What each row or column is called in macros. The order of the names never matters.

    Names that differ only in punctuation are told apart by a digest. A name with symbols is also known without them,
    unless that could mean another name.
    """
    slugs = Counter(map(_slug, names))
    short_forms = Counter(map(_without_symbols, names))
    found = []
    for name in names:
        slug, short = _slug(name), _without_symbols(name)
        if slugs[slug] > 1 and slug != name:
            found.append([f"{slug}-{digest(name)[:4]}"])
        elif short_forms[short] == 1 and short not in slugs:
            found.append([slug, short])
        else:
            found.append([slug])
    return found


def _figures(table: Table) -> Iterator[tuple[str, str]]:
    """The name and text of each value, standard deviation and interval in a table."""
    column_names = _macro_names([column.key for column in table.columns])
    for row_names, row in zip(_macro_names(table.row_keys), table.rows, strict=False):
        for keys, column, cell in list(zip(column_names, table.columns, row, strict=True))[table.stub :]:
            if not column.key or cell.text in ("", MISSING):
                continue
            for name in map("/".join, itertools.product(row_names, keys)):
                yield from _cell_figures(name, cell, column.numeric)


def _cell_figures(name: str, cell: Cell, is_numeric: bool) -> Iterator[tuple[str, str]]:
    yield name, cell.text.replace("-", "−") if is_numeric else cell.text
    if cell.detail.startswith("± "):
        yield f"{name}/sd", cell.detail.removeprefix("± ")
    elif cell.detail.startswith("["):
        yield f"{name}/interval", cell.detail.replace("-", "−")


def numbers_tex(tables: Sequence[Table], study: str) -> str:
    """The text of `numbers.tex`, which defines a macro for every figure in these tables.

    A figure of the main table is named `study/row/column`. Another table adds its name: `study/effects/row/column`.
    """
    figures: dict[str, str] = {}
    for table in tables:
        prefix = "/".join([_without_symbols(study), *table.name.split("-")[1:]])
        figures |= {f"{prefix}/{name}": text for name, text in _figures(table)}
    macros = (rf"\defineresult{{{name}}}{{{escape_latex(text)}}}" for name, text in figures.items())
    return "\n".join([OPENING, *macros]) + "\n"
