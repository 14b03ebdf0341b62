"""The tables of a search: the top points, and the settings of the top points."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from analysis.findings import Findings
from analysis.frames import settings_frame, top_points_frame
from analysis.search import SearchResults
from analysis.settings import show_value
from analysis.stats.importance import EVALUATOR, FEWEST_FOR_IMPORTANCE
from analysis.tables import cells, notes
from analysis.tables.table import MISSING, Cell, Column, Table
from analysis.tables.user_notes import user_notes


def top_points_table(findings: Findings, search: SearchResults) -> Table:
    """The table of a search's best points. For a study with no named arms, this is the main table."""
    data = top_points_frame(findings, search)
    digits = cells.digits_for(data, "search", search.measure)
    runners_up = list(findings.runners_up.values())
    counted = {
        point.info.name
        for point in (*search.points, *search.confirmations.values())
        if point.state != "pruned"
    }
    trials = [trial for trial in findings.study.trials if trial.arm in counted]
    remarks = list(notes.unfinished(trials, findings))
    if findings.arms:
        name, title = "table-search", "Search"
    else:
        name, title = "table", findings.manifest.title
        remarks += user_notes(findings, runners_up)
    remarks += _selection_notes(findings, search, digits)
    remarks += notes.verdicts(runners_up, findings.split_name(search.split))
    remarks += notes.collapsed(findings.finalists, "dev")
    return cells.table_of(
        data,
        list(_top_points_columns(findings, search, data, digits)),
        name=name,
        title=title,
        caption=_caption(findings, search),
        source=findings.source,
        incomplete=any(trial.state != "complete" for trial in trials) or not trials,
        notes=remarks,
    )


def _top_points_columns(
    findings: Findings, search: SearchResults, data: pd.DataFrame, digits: int
) -> Iterator[cells.Filled]:
    yield cells.text_column(data, "arm", "Point")
    yield Column(title="In the search", unit="flattered"), cells.score_cells(data, "search", digits)
    confirmations = []
    if "fresh" in data:
        confirmations = [search.confirmations[number] for number in data["number"]]
        is_apart = any(found.differs_on(search.measure) for found in findings.runners_up.values())
        yield Column(title="On fresh seeds"), cells.score_cells(data, "fresh", digits, search.sign * is_apart)
        trials = findings.reader.trials
        counts = [
            cells.count_cell(len(point.values), len(trials[point.info.name])) for point in confirmations
        ]
        yield Column(title="n"), counts
    if "test" in data:
        on_test = cells.score_cells(data, "test", cells.digits_for(data, "test", findings.headline))
        yield Column(title="On test", unit=findings.labels.measure(findings.headline)), on_test
    if "verdict" in data:
        column = Column(title="Δ from the chosen", unit="[95% interval]", block="Δ")
        yield column, cells.difference_cells(data, "difference", digits)
        yield cells.verdict_column(
            data, [findings.runners_up.get(point.info.name) for point in confirmations]
        )


def _caption(findings: Findings, search: SearchResults) -> str:
    counts = Counter(point.state for point in search.points)
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items())) or "none yet"
    direction = "higher" if search.sign > 0 else "lower"
    label = findings.split_name(search.split) + search.label.removeprefix(search.split)
    return f"The top points by {label} ({direction} is better). Of {search.info.trials:,}: {states}."


def _selection_notes(findings: Findings, search: SearchResults, digits: int) -> Iterator[str]:
    """Which figure to report, given that choosing the best point flatters the search's own figures."""
    if findings.split == "test" and search.ranked:
        yield "The first row was chosen on dev, and test played no part. Report the first row's figure on test."
    elif search.confirmed and search.top:
        unbiased = "a test set that played no part" if findings.measured_on == "test" else "a test set"
        yield (
            f"The search's own figure, {search.top[0].value:.{digits}f}, is open to selection bias. Fresh seeds "
            f"too are scored on the {findings.split_name(search.split)} set that guided the search; only {unbiased} "
            f"is free of that bias too. Report the figure on fresh seeds, {search.confirmed[0].value:.{digits}f}."
        )
    elif search.ranked:
        yield "No point has been run again on fresh seeds, so selection flatters these figures."


def settings_table(findings: Findings, search: SearchResults) -> Table:
    """The table of each searched setting's importance, and of the setting's value at each top point."""
    data = settings_frame(search)
    filled = [cells.text_column(data, "setting")]
    caption = f"Importance needs {FEWEST_FOR_IMPORTANCE} complete points that differ."
    if search.importance:
        shares = [
            cells.number_text(share, ".0%", MISSING) for share in cells.column_values(data, "importance")
        ]
        filled.append((Column(title="Importance"), [Cell(text=share) for share in shares]))
        caption = f"Importance is from {EVALUATOR}."
    for point in search.top:
        values = [Cell(text=show_value(value)) for value in data[point.info.name]]
        filled.append((Column(title=point.info.name, numeric=False), values))
    return cells.table_of(
        data,
        filled,
        name="table-settings",
        title="Settings of the top points",
        caption=caption,
        source=findings.source,
    )
