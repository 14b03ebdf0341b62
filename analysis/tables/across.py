"""The table that sums up each method over the data sets."""

from collections.abc import Iterator

from analysis.across import Across
from analysis.checks import SURVIVORS
from analysis.comparisons import BETTER, WORSE, set_apart
from analysis.findings import Findings
from analysis.frames import across_frame
from analysis.tables import cells
from analysis.tables.cells import Filled
from analysis.tables.notes import grouped
from analysis.tables.styling import Styler
from analysis.tables.table import Cell, Column, Table

MOST_DATASETS = 8
"""With more data sets than this, tables for people hold only the summary."""


def across_table(findings: Findings, across: Across) -> Table:
    styler, data, measure = Styler(findings), across_frame(across), across.measure
    digits = styler.digits(across.scores.stack().dropna().tolist(), measure)

    def score_cells(key: str, bold_rows: list[bool]) -> list[Cell]:
        column = cells.score_cells(styler.scaled(data[[key]], key, measure), key, digits, across.sign)
        return cells.with_bold_only_in(column, bold_rows)

    apart_arms = set_apart(findings.comparisons[findings.split].values(), measure)
    apart = {(arm.info.method, arm.info.dataset) for arm in apart_arms}
    differing = {
        method for method, verdict in across.summary["verdict"].items() if verdict in (BETTER, WORSE)
    }
    if differing:
        differing.add(across.baseline)
    differs_overall = [method in differing for method in across.methods]

    filled: list[Filled] = []
    if lists_each_dataset(across):
        # The frame may have renamed a data set's column, to keep it apart from the summary's columns.
        for key, dataset in zip(data.columns[1:], across.scores, strict=False):
            column = score_cells(key, [(method, dataset) in apart for method in across.methods])
            filled.append((Column(title=findings.labels.lookup(dataset), key=key), column))
    filled.append((styler.column("mean", "Mean", block="mean"), score_cells("mean", differs_overall)))
    ranks = cells.with_bold_only_in(cells.score_cells(data, "mean_rank", digits=2, sign=-1), differs_overall)
    filled.append((styler.column("mean_rank", "Rank", block="mean"), ranks))
    if across.gains:
        for key in ("wins", "ties", "losses"):
            counts = [Cell(text=cells.number_text(count, ".0f")) for count in cells.column_values(data, key)]
            filled.append((styler.column(key, key.capitalize(), block="record"), counts))
        if across.comparisons:
            filled.append(styler.difference_column(data))
        comparisons = [across.comparisons.get(method) for method in across.methods]
        last_column = filled.pop()
        filled += styler.with_verdicts(last_column, data, comparisons)
    return styler.table(
        data,
        styler.name_columns(list(across.methods.values())),
        filled,
        name="table-across",
        title=f"Across {len(across.scores.columns)} data sets",
        caption=_caption(styler, across),
        incomplete=findings.is_incomplete,
        row_keys=list(across.methods),
        notes=list(_notes(findings, across)),
    )


def lists_each_dataset(across: Across) -> bool:
    """Whether tables for people have room for each data set."""
    return len(across.scores.columns) <= MOST_DATASETS


def _caption(styler: Styler, across: Across) -> str:
    score = styler.labels.in_sentence(across.measure)
    if styler.is_percent(across.measure):
        score += " in %"
    caption = f"Mean {score}, and mean rank, where 1 is the best."
    if styler.findings.manifest.aggregate != "mean":
        caption += f" On each data set, an arm has the {styler.findings.estimator.name} of its runs."
    if not across.gains:
        return caption
    baseline = styler.labels.method(across.methods[across.baseline])
    caption += f" Wins, ties and losses count the data sets, against {baseline}."
    if across.by_ranks:
        return f"{caption} Verdicts are from Wilcoxon's signed-rank test over the data sets, Holm-corrected."
    return f"{caption} Δ and its corrected verdict are for the mean over these data sets, and say nothing of others."


def _notes(findings: Findings, across: Across) -> Iterator[str]:
    lacking = "Left out of the means and ranks, since some arm has no result there"
    remarks = [
        (lacking, findings.labels.lookup(name)) for name in across.scores if name not in across.complete
    ]
    for method, comparison in across.comparisons.items():
        if comparison.reason:
            label = findings.labels.method(across.methods[method])
            remarks.append((f"No verdict, because {comparison.reason}", label))
    for method in across.resting_on_survivors:
        remarks.append((f"No verdict, because {SURVIVORS}", findings.labels.method(across.methods[method])))
    yield from (f"{text}: {names}." for text, names in grouped(remarks))
    if not lists_each_dataset(across):
        yield "The CSV file has each data set."
