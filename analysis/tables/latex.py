"""Tables as LaTeX (booktabs): plain ASCII that compiles alone and can also be `\\input` into a paper."""

import unicodedata

from analysis.tables.table import CHECK, Cell, Table

LONG_NAME, COLUMN_CHARACTERS = 24, 56
"""In characters. A table that is wider than a column spans both columns of a two-column page."""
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
    # pdflatex has no glyph for it. Its code point at least keeps two names apart.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def escape_latex(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return escaped.replace("--", "-{}-").replace("--", "-{}-")


def _text(cell: Cell, numeric: bool) -> str:
    text = escape_latex(cell.text.replace("-", "−") if numeric else cell.text)
    if cell.tone in ("best", "better", "worse"):
        text = rf"\textbf{{{text}}}"
    return text


def _cell(cell: Cell, numeric: bool, wide: bool) -> str:
    """A wide table folds its names and puts each spread under its mean, to be shrunk as little as it can."""
    text = _text(cell, numeric)
    mark = rf"\rlap{{\textsuperscript{{{escape_latex(cell.mark)}}}}}" if cell.mark else ""
    detail = rf"{{\scriptsize {escape_latex(cell.detail.replace('-', '−'))}}}"
    if wide and not numeric and len(cell.text) > LONG_NAME:
        return rf"\parbox[t]{{{LONG_NAME // 2}em}}{{\raggedright\strut {text}{mark}\strut}}"
    if wide and cell.detail:
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}{mark}\\[-2pt]{detail}\end{{tabular}}"
    return f"{text} {detail}{mark}" if cell.detail else text + mark


def _rows(table: Table) -> list[str]:
    wide = table.is_wide
    return [
        ("\\midrule\n" if number in table.breaks else "")
        + " & ".join(
            _cell(cell, column.numeric, wide) for cell, column in zip(row, table.columns, strict=True)
        )
        + (r" \\[2pt]" if wide else r" \\")
        for number, row in enumerate(table.rows)
    ]


def _header(table: Table) -> list[str]:
    lines, spans, rules, start = [], [], [], 1
    for group, length in table.groups:
        spans.append(rf"\multicolumn{{{length}}}{{c}}{{{escape_latex(group)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + length - 1}}}"] if group else []
        start += length
    if spans:
        lines += [" & ".join(spans) + r" \\", " ".join(rules)]
    lines.append(" & ".join(escape_latex(column.title) for column in table.columns) + r" \\")
    if any(column.unit for column in table.columns):
        units = (
            rf"{{\scriptsize {escape_latex(column.unit)}}}" if column.unit else "" for column in table.columns
        )
        lines.append(" & ".join(units) + r" \\")
    return lines


def to_latex(table: Table, study: str) -> str:
    notes = [
        rf"\textsuperscript{{{escape_latex(mark)}}}\,{escape_latex(text)}\par"
        for mark, text in table.footnotes.items()
    ]
    notes += map(escape_latex, table.notes if table.paper_notes else ())
    label = "".join(c if c.isascii() and c.isalnum() else "-" for c in study) + table.name.removeprefix(
        "table"
    )
    stop = "" if table.heading.endswith((".", "?", "!")) else "."
    caption = escape_latex(table.own_caption or f"{table.heading}{stop} {table.caption} {table.source}")
    kind = "table*" if table.width > COLUMN_CHARACTERS else "table"
    lines = [
        OPENING,
        rf"\begin{{{kind}}}[htbp]",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{{table.label or f'tab:{label}'}}}",
        r"\smallskip",
        rf"\sbox0{{\begin{{tabular}}{{{''.join('r' if c.numeric else 'l' for c in table.columns)}}}",
        r"\toprule",
        *_header(table),
        r"\midrule",
        *_rows(table),
        r"\bottomrule",
        r"\end{tabular}}",
        SHRINK_TO_FIT,
        *([r"\par\smallskip", r"\begin{minipage}{\linewidth}\footnotesize\raggedright"] if notes else []),
        *notes,
        *([r"\end{minipage}"] if notes else []),
        rf"\end{{{kind}}}",
        r"\afterharnesstable",
    ]
    return "\n".join(lines) + "\n"
