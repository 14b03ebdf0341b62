"""The table of arms by data sets."""

from collections.abc import Iterator

from analysis.across import Across
from analysis.findings import Findings
from analysis.frames import across_frame
from analysis.tables import cells
from analysis.tables.cells import Filled
from analysis.tables.notes import grouped
from analysis.tables.styling import Styler
from analysis.tables.table import Cell, Column, Table

MOST_DATASETS = 8
"""With more, tables for people hold only the summary."""


def across_table(findings: Findings, across: Across) -> Table:
    styler, data, measure = Styler(findings), across_frame(across), across.measure
    digits = styler.digits(across.means.stack().dropna().tolist(), measure)

    def means(key: str) -> list[Cell]:
        return cells.mean_cells(styler.scaled(data[[key]], key, measure), key, digits, across.sign)

    datasets = dict(zip(data.columns[1:], across.means, strict=False)) if is_listed(across) else {}
    filled: list[Filled] = [
        (Column(title=findings.labels.of(name), key=key), means(key)) for key, name in datasets.items()
    ]
    filled.append((styler.column("mean", "Mean", block="mean"), means("mean")))
    filled.append(
        (styler.column("mean_rank", "Rank", block="mean"), cells.mean_cells(data, "mean_rank", 2, -1))
    )
    if across.gains:
        for key in ("wins", "ties", "losses"):
            counts = [Cell(text="" if n is None else f"{n:.0f}") for n in cells.column_values(data, key)]
            filled.append((styler.column(key, key.capitalize(), block="record"), counts))
        starred = styler.difference_column(data) if across.comparisons else filled.pop()
        filled += styler.with_verdicts(starred, data, list(map(across.comparisons.get, across.methods)))
    return styler.table(
        data,
        styler.names(list(across.methods.values())),
        filled,
        name="table-across",
        title=f"Across {len(across.means.columns)} data sets",
        caption=_caption(styler, across),
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.arms),
        row_keys=list(across.methods),
        notes=list(_notes(findings, across)),
    )


def is_listed(across: Across) -> bool:
    """Whether tables for people have room for each data set."""
    return len(across.means.columns) <= MOST_DATASETS


def _caption(styler: Styler, across: Across) -> str:
    score = styler.labels.in_sentence(across.measure)
    caption = (
        f"Mean {score}{' in %' * styler.is_percent(across.measure)}, and mean rank, where 1 is the best."
    )
    if not across.gains:
        return caption
    baseline = styler.labels.method(across.methods[across.baseline])
    caption += f" Wins, ties and losses count the data sets, against {baseline}."
    if across.by_ranks:
        return f"{caption} Verdicts are from Wilcoxon's signed-rank test over the data sets, Holm-corrected."
    return f"{caption} Δ and its corrected verdict are for the mean over these data sets, and say nothing of others."


def _notes(findings: Findings, across: Across) -> Iterator[str]:
    lacking = "Left out of the means and ranks, since some arm has no result there"
    found = [(lacking, findings.labels.of(name)) for name in across.means if name not in across.whole]
    found += [
        (c.reason and f"No verdict, because {c.reason}", findings.labels.method(across.methods[method]))
        for method, c in across.comparisons.items()
    ]
    yield from (f"{text}: {names}." for text, names in grouped(found))
    if not is_listed(across):
        yield "The CSV file has each data set."
