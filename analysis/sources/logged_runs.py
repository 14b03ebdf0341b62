"""Make a table of runs that have names, settings and curves, as those of a folder or a chart do."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import combinations
from typing import Any

from analysis.sources.run_names import columns_of_names
from analysis.sources.run_table import RunTable
from harness.formats.curves import LoggedCurve
from harness.formats.logged_run import LoggedRun
from harness.formats.names import is_quality
from harness.wording import count, first_few

NamedRuns = Mapping[str, LoggedRun]


def table_of_runs(runs: NamedRuns, origin: str, name_column: str, whole: str) -> RunTable:
    """A table with a row for each run.

    Args:
        runs: The runs, by their distinct names.
        origin: What messages call the source.
        name_column: What to call the column of names.
        whole: The arm of a run whose name is nothing but a seed.
    """
    copies = _copies(runs)
    runs = {name: run for name, run in runs.items() if name not in copies}
    tools = {run.tool for run in runs.values()}
    records = {}
    for (name, run), from_name in zip(runs.items(), _from_names(runs, whole), strict=True):
        records[name] = {
            **from_name,
            name_column: name,
            "status": "empty" if run.is_empty and run.state == "finished" else run.state,
            **{f"params.{key}": _setting(value) for key, value in run.settings.items()},
            **{f"metrics.{key}": value for key, value in run.results.items()},
        }
        if len(tools) > 1:
            records[name]["tool"] = run.tool
    table = RunTable.of_records(records, origin)
    table.run_name, table.has_final_word = name_column, True
    table.kept_steps = {name: run.kept_step for name, run in runs.items() if run.kept_step is not None}
    for run in runs.values():
        table.directions |= {f"metrics.{key}": direction for key, direction in run.directions.items()}

    def read_curves(column: str) -> dict[Hashable, LoggedCurve]:
        metric = column.removeprefix("metrics.")
        return {name: run.curves[metric] for name, run in runs.items() if metric in run.curves}

    if clocks := Counter(run.clock for run in runs.values() if run.curves):
        table.read_curves, table.clock = read_curves, clocks.most_common(1)[0][0]
    table.notes += _notes(runs)
    if copies:
        pairs = first_few(f"{copy} (as {first})" for copy, first in copies.items())
        table.notes.append(f"Counted once, since a second logger holds the same run: {pairs}.")
    return table


def _setting(value: Any) -> Any:
    """A setting's value for a cell. None becomes "null", since an empty cell would mean that nothing was recorded."""
    return "null" if value is None else value


def _from_names(runs: NamedRuns, whole: str) -> list[dict[str, str]]:
    """For each run, the columns that are parsed from its name, without any setting that a tool has recorded itself.

    `whole` is the arm of a run whose name is nothing but a seed.
    """
    recorded = defaultdict(set)
    for run in runs.values():
        for key, value in run.settings.items():
            recorded[key].add(str(value))
    # A seed that never varies is a default, or a template's.
    if len(recorded["seed"]) < 2:
        del recorded["seed"]
    return [
        {key: value or whole for key, value in columns.items() if key not in recorded}
        for columns in columns_of_names(list(runs))
    ]


def _copies(runs: NamedRuns) -> dict[str, str]:
    """Find the runs that two loggers both recorded. Returns the original's name by the name of each copy."""
    by_logger = defaultdict(list)
    for name, run in sorted(runs.items(), key=lambda item: not item[1].curves):
        by_logger[run.tool, run.logger].append((name, _scores(run)))
    copies: dict[str, str] = {}
    for firsts, seconds in combinations(by_logger.values(), 2):
        unmatched = [pair for pair in firsts if pair[0] not in copies]
        for name, scores in seconds:
            same = (pair for pair in unmatched if _agree(pair[1], scores))
            first = next((pair for pair in same if _fit(runs[pair[0]], runs[name])), None)
            if first and name not in copies:
                copies[name] = first[0]
                unmatched.remove(first)
    return copies


def _scores(run: LoggedRun) -> dict[str, float]:
    return {name: value for name, value in run.results.items() if is_quality(name)}


def _agree(first: Mapping[str, float], second: Mapping[str, float]) -> bool:
    """Whether two runs' shared scores are all equal, and too many or too precise to be equal by chance."""
    shared = first.keys() & second.keys()
    are_equal = all(math.isclose(first[name], second[name], rel_tol=1e-6) for name in shared)
    return are_equal and (len(shared) > 2 or any(round(first[name], 4) != first[name] for name in shared))


def _fit(first: LoggedRun, second: LoggedRun) -> bool:
    """Whether two runs agree on every numeric setting that both have."""
    numbers = (key for key, value in first.settings.items() if isinstance(value, int | float))
    return all(second.settings.get(key, first.settings[key]) == first.settings[key] for key in numbers)


def _notes(runs: NamedRuns) -> Iterator[str]:
    by_tool, by_remark = defaultdict(list), defaultdict(list)
    for name, run in runs.items():
        by_tool[run.tool].append(name)
        for remark in dict.fromkeys(run.remarks):
            by_remark[remark].append(name)
        if run.is_empty:
            by_remark["Empty, with no number logged"].append(name)
    if len(by_tool) > 1:
        kinds = "; ".join(f"{tool}: {first_few(names)}" for tool, names in by_tool.items())
        yield f"The folder holds {count(len(by_tool), 'kind')} of runs ({kinds}). --where tool=NAME keeps one."
    for remark, names in by_remark.items():
        is_general = len(names) == len(runs) > 3
        yield f"{remark}: {'all runs' if is_general else first_few(names)}".removesuffix(".") + "."
