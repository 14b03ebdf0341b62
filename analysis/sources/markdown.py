"""Read the tables in a Markdown file."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from markdown_it import MarkdownIt
from markdown_it.token import Token

from analysis.sources.request import Request, TwoReadings
from analysis.sources.run_names import distinct
from analysis.sources.run_table import RunTable
from harness.data.readers.formats import explained_failures
from harness.data.readers.text import text_file
from harness.errors import InputError
from harness.wording import count, first_few

RULE = re.compile(r"[ >]*(?=.*\|)(?=.*-)[|:\s-]+")
SUFFIXES = (".md", ".markdown", ".txt", "")
TABLE_COLUMN = "table"


class _Table(NamedTuple):
    heading: str
    rows: pd.DataFrame


def markdown_table(path: Path, request: Request) -> RunTable | None:
    """The table of results in a Markdown file, or None for a file of another kind.

    Of several tables, `--where table=HEADING` chooses.
    """
    if path.suffix.lower() not in SUFFIXES:
        return None
    with explained_failures(path):
        lines = list(text_file(path, None)[0].lines())
    tables = []
    if any(map(RULE.fullmatch, lines)):
        tables = [table for table in _tables("".join(lines)) if _has_numbers(table.rows)]
    if not tables and path.suffix.lower() in SUFFIXES[:2]:
        raise InputError(f"{path}: it holds no Markdown table of numbers.")
    if not tables:
        return None
    named = dict(zip(distinct([table.heading for table in tables]), tables, strict=True))
    if len(named) == 1:
        return RunTable(str(path), tables[0].rows, "line")
    wanted = [name for name in request.where.get(TABLE_COLUMN, ()) if name in named]
    if not wanted:
        raise TwoReadings(
            f"{path}: it holds {count(len(named), 'table')}.",
            {
                f"--where {shlex.quote(f'{TABLE_COLUMN}={name}')}": first_few(table.rows)
                for name, table in named.items()
            },
        )
    rows = pd.concat(named[name].rows.assign(**{TABLE_COLUMN: name}) for name in wanted)
    return RunTable(str(path), rows.fillna(""), "line")


def _has_numbers(rows: pd.DataFrame) -> bool:
    return any(re.match(r"[-−]?\.?\d", text) for text in rows.to_numpy().ravel())


def _tables(text: str) -> Iterator[_Table]:
    """Each table, under the heading before it. The index is each row's line."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    heading, rows = "table", dict[int, list[str]]()
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            heading = _plain_text(token)
        elif token.type == "tr_open" and token.map:
            rows[token.map[0] + 1] = []
        elif before.type in ("th_open", "td_open"):
            rows[next(reversed(rows))].append(_plain_text(token))
        elif token.type == "table_close":
            header = rows.pop(next(iter(rows)))
            header[0] = header[0] or "name"
            yield _Table(heading, pd.DataFrame(list(rows.values()), list(rows), header, dtype="str"))
            rows = {}


def _plain_text(token: Token) -> str:
    """A cell's or a heading's text, without emphasis, links' addresses and tags."""
    parts = (
        child.content if child.type in ("text", "code_inline") else " " * child.content.startswith("<br")
        for child in token.children or ()
    )
    return " ".join("".join(parts).split())
