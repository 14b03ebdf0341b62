"""The tables of a search: its top points, their settings, and every point."""

from collections import Counter
from collections.abc import Iterator

from analysis.findings import Findings
from analysis.importance import EVALUATOR, FEWEST_FOR_IMPORTANCE
from analysis.search import Search
from analysis.setting_text import show_value
from analysis.tables import cells, notes
from analysis.tables.cells import Filled
from analysis.tables.table import MISSING, Cell, Column, Datum, Table


def top_points_table(findings: Findings, search: Search) -> Table:
    top = search.top
    digits = cells.decimals(search.measure, (point.value for point in top))
    names = [Cell(text=p.info.name, data={"arm": p.info.name, "number": p.number}) for p in top]
    searched = [cells.mean_cell(p.values, digits, "search") for p in top]
    filled: list[Filled] = [
        (Column(title="Point", numeric=False), names),
        (Column(title="In the search", unit="flattered"), searched),
    ]
    if search.confirmed:
        filled += _confirmation_columns(findings, search, digits)
    tried = {p.info.name for p in (*search.points, *search.confirmations.values()) if p.state != "pruned"}
    trials = [trial for trial in findings.study.trials if trial.arm in tried]
    columns, rows = cells.transpose(filled)
    return Table(
        name="table-search" if findings.arms else "table",
        title="Search" if findings.arms else findings.manifest.title,
        caption=_caption(search),
        source=findings.source,
        columns=columns,
        rows=rows,
        incomplete=any(trial.state != "complete" for trial in trials) or not trials,
        notes=[
            *notes.unfinished(trials),
            *_selection(search, digits),
            *notes.verdicts(list(findings.runners_up.values()), search.split),
            *notes.collapsed(findings.finalists, "dev"),
        ],
    )


def _caption(search: Search) -> str:
    counts = Counter(point.state for point in search.points)
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items())) or "none yet"
    direction = "higher" if search.sign > 0 else "lower"
    return f"The top points by {search.label} ({direction} is better). Of {search.info.trials:,}: {states}."


def _confirmation_columns(findings: Findings, search: Search, digits: int) -> list[Filled]:
    repeats = [search.confirmations[point.number] for point in search.top]
    fresh = [cells.mean_cell(point.values, digits, "fresh") for point in repeats]
    counts = [cells.count_cell(len(p.values), len(findings.reader.trials[p.info.name])) for p in repeats]
    filled: list[Filled] = [
        (Column(title="On fresh seeds"), cells.with_best(fresh, "fresh", search.sign)),
        (Column(title="n"), counts),
    ]
    if findings.runners_up:
        found = [findings.runners_up.get(point.info.name) for point in repeats]
        differences = cells.difference_cells([c.main if c else None for c in found], digits, "difference")
        verdicts = [
            cells.verdict_cell(c, "chosen" if point is search.best else "")
            for point, c in zip(repeats, found, strict=True)
        ]
        filled.append((Column(title="Δ from the chosen", unit="[95% interval]", block="Δ"), differences))
        filled.append((Column(title="Verdict", numeric=False, block="Δ"), verdicts))
    return filled


def _selection(search: Search, digits: int) -> Iterator[str]:
    if search.confirmed and search.top:
        yield (
            f"Report the figure on fresh seeds, {search.confirmed[0].value:.{digits}f}. The search's own, "
            f"{search.top[0].value:.{digits}f}, is open to selection bias. Both come from the {search.split} set that "
            "guided the search; only a test set is free of that bias too."
        )
    elif search.ranked:
        yield "No point has been run again on fresh seeds, so selection flatters these figures."


def settings_table(findings: Findings, search: Search) -> Table:
    keys = list(dict.fromkeys([*search.importance, *search.info.space]))
    filled: list[Filled] = [
        (Column(title="Setting", numeric=False), [Cell(text=key, data={"setting": key}) for key in keys])
    ]
    if search.importance:
        shares = [search.importance.get(key) for key in keys]
        found = [Cell(text=MISSING if s is None else f"{s:.0%}", data={"importance": s}) for s in shares]
        filled.append((Column(title="Importance"), found))
    for point in search.top:
        name, values = point.info.name, [point.info.params.get(key) for key in keys]
        found = [Cell(text=show_value(value), data={name: _datum(value)}) for value in values]
        filled.append((Column(title=name, numeric=False), found))
    columns, rows = cells.transpose(filled)
    unknown = f"Importance needs {FEWEST_FOR_IMPORTANCE} complete points that differ."
    return Table(
        name="table-settings",
        title="Settings of the top points",
        caption=f"Importance is from {EVALUATOR}." if search.importance else unknown,
        source=findings.source,
        columns=columns,
        rows=rows,
    )


def _datum(value: object) -> Datum:
    return value if value is None or isinstance(value, bool | int | float | str) else show_value(value)


def point_records(search: Search) -> list[dict[str, Datum]]:
    """Every point and confirmation, with its objective."""
    return [
        {
            "arm": p.info.name,
            "role": p.info.role,
            "number": p.number,
            "state": p.state,
            "n": len(p.values),
            "objective": p.value if p.usable else None,
            **{key: _datum(p.info.params.get(key)) for key in search.info.space},
        }
        for p in (*search.points, *search.confirmations.values())
    ]
