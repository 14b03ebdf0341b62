"""Every figure in a report's tables as a LaTeX macro, so that a paper's prose can be regenerated too."""

import re
from collections.abc import Iterable, Iterator, Sequence

from analysis.tables.latex import escape_latex
from analysis.tables.table import MISSING, Table

OPENING = r"""% \input this file in the preamble. Then \result{NAME} gives a figure, as the tables show it.
\providecommand{\result}[1]{\ifcsname harness@\detokenize{#1}\endcsname\csname harness@\detokenize{#1}\endcsname
  \else\PackageError{harness}{There is no result named \detokenize{#1}}{numbers.tex lists the names.}\fi}
\providecommand{\defineresult}[2]{\expandafter\def\csname harness@\detokenize{#1}\endcsname{#2}}"""


def _slugs(names: Iterable[str]) -> list[str]:
    """A version of each name that is safe in LaTeX, and differs from all the others."""
    slugs: dict[str, None] = {}
    for name in names:
        spelt = name.replace("=-", "=minus-").replace("+", "-plus-")
        slug = base = re.sub(r"[^A-Za-z0-9_.]+", "-", spelt).strip("-") or "row"
        number = 1
        while slug in slugs:
            number += 1
            slug = f"{base}-{number}"
        slugs[slug] = None
    return list(slugs)


def _figures(table: Table) -> Iterator[tuple[str, str]]:
    """The name and text of each value, standard deviation and interval in a table."""
    keys = _slugs(column.key for column in table.columns)
    for row_key, row in zip(_slugs(table.row_keys), table.rows, strict=False):
        for key, column, cell in list(zip(keys, table.columns, row, strict=True))[table.stub :]:
            if not column.key or cell.text in ("", MISSING):
                continue
            name = f"{row_key}/{key}"
            yield name, cell.text.replace("-", "−") if column.numeric else cell.text
            if cell.detail.startswith("± "):
                yield f"{name}/sd", cell.detail.removeprefix("± ")
            elif cell.detail.startswith("["):
                yield f"{name}/interval", cell.detail.replace("-", "−")


def numbers_tex(tables: Sequence[Table], study: str) -> str:
    """The text of `numbers.tex`, which defines a macro for every figure in these tables.

    A figure of the main table is named `study/row/column`. Another table adds its name: `study/effects/row/column`.
    """
    lines = [OPENING]
    for table in tables:
        prefix = "/".join(_slugs([study]) + table.name.split("-")[1:])
        lines += (
            rf"\defineresult{{{prefix}/{name}}}{{{escape_latex(text)}}}" for name, text in _figures(table)
        )
    return "\n".join(lines) + "\n"
