"""Tables as LaTeX (booktabs): plain ASCII that compiles alone and can also be `\\input` into a paper."""

import re
import unicodedata

from analysis.tables.table import CHECK, Cell, Table

LONG_NAME = 24
"""In a wide table, a name with more characters than this is folded."""
COLUMN_CHARACTERS = 56
"""A table with more characters to a row than this spans both columns of a two-column page."""
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda"
GREEK += " mu nu xi pi rho sigma tau upsilon phi chi psi omega"
GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
MATH = {
    "PLUS-MINUS SIGN": "pm",
    "MULTIPLICATION SIGN": "times",
    "MIDDLE DOT": "cdot",
    "LESS-THAN OR EQUAL TO": "leq",
    "GREATER-THAN OR EQUAL TO": "geq",
    "ALMOST EQUAL TO": "approx",
    "RIGHTWARDS ARROW": "rightarrow",
    "LEFTWARDS ARROW": "leftarrow",
    **{f"GREEK SMALL LETTER {name.upper().replace('MBD', 'MD')}": name for name in GREEK.split()},
    **{f"GREEK CAPITAL LETTER {name.upper().replace('MBD', 'MD')}": name for name in GREEK_CAPITALS.split()},
}
SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{unicodedata.lookup(name): f"$\\{command}$" for name, command in MATH.items()},
    **dict(
        zip(
            "ßæÆœŒøØłŁ",
            (f"\\{name}{{}}" for name in ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L")),
            strict=True,
        )
    ),
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "−": "$-$",
    CHECK: r"\ifdefined\checkmark\checkmark\else$\surd$\fi{}",
    "–": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)

# LaTeX empties \@nodocument at \begin{document}, which tells an \input file from a main one.
OPENING = r"""% Compile this file alone, or \input it after \usepackage{booktabs,graphicx}.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\afterharnesstable{}
\else
  \documentclass{article}
  \usepackage[margin=15mm]{geometry}
  \usepackage{booktabs,graphicx}
  \pagestyle{empty}
  \def\afterharnesstable{\end{document}}
  \begin{document}
\fi"""
SHRINK_TO_FIT = r"""\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0"""


def _character(character: str) -> str:
    """One character in plain ASCII LaTeX."""
    if character in SYMBOLS:
        return SYMBOLS[character]
    if " " <= character <= "~":
        return character
    base, *marks = list(unicodedata.normalize("NFKD", character))
    if base.isascii() and base.isalpha() and marks and all(mark in ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{ACCENTS[mark]}{{{base}}}"
        return base
    if base != character and all(part in SYMBOLS or " " <= part <= "~" for part in (base, *marks)):
        return "".join(map(_character, (base, *marks)))
    # pdflatex has no glyph for this character. The code point at least keeps two names apart.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def escape_latex(text: str) -> str:
    """Any text as one line of plain ASCII LaTeX that prints the text as written."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    # Hyphens must not join into a dash. One pass would leave a pair in a run of three.
    return escaped.replace("--", "-{}-").replace("--", "-{}-")


def _text(cell: Cell, numeric: bool) -> str:
    text = cell.text.replace("-", "−") if numeric else cell.text
    if cell.is_bold:
        return rf"\textbf{{{escape_latex(text)}}}"
    return escape_latex(text)


def _small(text: str) -> str:
    return rf"{{\scriptsize {escape_latex(text)}}}"


def _cell(cell: Cell, numeric: bool, wide: bool) -> str:
    """One cell. In a wide table, long names are folded and each spread goes under its score, to save width."""
    text = _text(cell, numeric)
    mark = rf"\rlap{{\textsuperscript{{{escape_latex(cell.mark)}}}}}" if cell.mark else ""
    if wide and not numeric and len(cell.text) > LONG_NAME:
        return rf"\parbox[t]{{{LONG_NAME // 2}em}}{{\raggedright\strut {text}{mark}\strut}}"
    if not cell.detail:
        return text + mark
    detail = _small(cell.detail.replace("-", "−"))
    if wide:
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}{mark}\\[-2pt]{detail}\end{{tabular}}"
    return f"{text} {detail}{mark}"


def _rows(table: Table) -> list[str]:
    wide, lines = table.is_wide, []
    ending = r" \\[2pt]" if wide else r" \\"
    for number, row in enumerate(table.rows):
        if number in table.breaks:
            lines.append(r"\midrule")
        texts = (_cell(cell, column.numeric, wide) for cell, column in zip(row, table.columns, strict=True))
        lines.append(" & ".join(texts) + ending)
    return lines


def _header(table: Table) -> list[str]:
    """The lines above the rows: any headings of groups, the columns' titles, and any units."""
    lines, spans, rules, start = [], [], [], 1
    for group, length in table.groups:
        spans.append(rf"\multicolumn{{{length}}}{{c}}{{{escape_latex(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + length - 1}}}")
        start += length
    if spans:
        lines += [" & ".join(spans) + r" \\", " ".join(rules)]
    lines.append(" & ".join(escape_latex(column.title) for column in table.columns) + r" \\")
    if any(column.unit for column in table.columns):
        units = (_small(column.unit) if column.unit else "" for column in table.columns)
        lines.append(" & ".join(units) + r" \\")
    return lines


def _notes(table: Table) -> list[str]:
    """The lines of the block of footnotes and notes under a table. Empty if there are none."""
    notes = [
        rf"\textsuperscript{{{escape_latex(mark)}}}\,{escape_latex(text)}\par"
        for mark, text in table.footnotes.items()
    ]
    if table.paper_notes:
        notes += map(escape_latex, table.notes_without_advice)
    if not notes:
        return []
    return [
        r"\par\smallskip",
        r"\begin{minipage}{\linewidth}\footnotesize\raggedright",
        *notes,
        r"\end{minipage}",
    ]


def _caption(table: Table) -> str:
    return escape_latex(table.paper_caption or f"{table.heading_sentence} {table.caption} {table.source}")


def to_latex(table: Table, study: str) -> str:
    """A table as the text of a `.tex` file. `study` is the study's name, for the default label."""
    label = table.label or f"tab:{re.sub(r'[^A-Za-z0-9]', '-', study)}{table.name.removeprefix('table')}"
    kind = "table*" if table.width > COLUMN_CHARACTERS else "table"
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        OPENING,
        rf"\begin{{{kind}}}[htbp]",
        r"\centering\small",
        rf"\caption{{{_caption(table)}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_header(table),
        r"\midrule",
        *_rows(table),
        r"\bottomrule",
        r"\end{tabular}}",
        SHRINK_TO_FIT,
        *_notes(table),
        rf"\end{{{kind}}}",
        r"\afterharnesstable",
    ]
    return "\n".join(lines) + "\n"
