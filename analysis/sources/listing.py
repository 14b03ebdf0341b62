"""What `analysis.runs` prints when no metric is named: what the source holds, and a command to start from."""

import shlex
from typing import Any

from analysis.sources.imported import finished_runs, shortest_name
from analysis.sources.request import Request
from analysis.sources.run_scores import score_direction
from analysis.sources.run_table import DATASET, RunTable, bare
from harness.wording import count, first_few


def likely_request(table: RunTable, seed: str | None) -> Request:
    """A first guess at which columns are the arm, the score and the data set, for the user to correct."""
    settings = [column for column in table.roles["setting"] if table.rows[column].nunique() <= 200]
    across = next((column for column in settings if DATASET.search(column)), None)
    settings = [column for column in settings if column != across]
    words = ("arm", "model", "method", "variant", "classifier", "algo", "config")
    named = [column for column in settings if bare(column).lower().startswith(words)]
    arms = named[:1] or sorted(settings, key=lambda column: table.rows[column].nunique())[:3]
    metrics = sorted(
        table.roles["metric"], key=lambda column: ("loss" in column, "acc" not in column.lower())
    )
    return Request(arms, seed, metrics[:1], across=across)


def listing(table: RunTable, request: Request, command: str) -> list[str]:
    """The lines to print: the likely columns, and a command to start from."""
    _, seed, _ = finished_runs(table, request)
    roles, likely = table.roles, likely_request(table, seed)

    def spelt(column: str) -> str:
        return shortest_name(column, table.rows.columns)

    arms = [f"  {spelt(column)}: {first_few(table.levels(column).unique())}" for column in roles["setting"]]
    lines = [f"{table.origin}: {count(len(table.rows), 'finished run')}.", table.row_is, *table.omissions]
    lines += ["Likely arms:", *(arms or ["  none"])]
    for role in ("seed", "metric"):
        lines.append(f"Likely {role}s: {', '.join(map(spelt, roles[role])) or 'none'}")

    words = []
    if likely.arm and not request.arm:
        words += ["--arm", *map(spelt, likely.arm)]
    if likely.seed and not request.seed:
        words += ["--seed", spelt(likely.seed)]
    if likely.across and not request.across:
        words += ["--across", spelt(likely.across)]
    if likely.metric:
        words += ["--metric", *map(spelt, likely.metric)]
        direction, is_assumed = score_direction(table, likely.metric[0], request)
        if is_assumed:
            words += ["--direction", direction]
    return [*lines, "For a report, correct this and run it:", f"  {command} {shlex.join(words)}"]


def question(table: RunTable, name: str) -> dict[str, Any]:
    """What `--json` prints in the place of the listing."""
    candidates = [{"name": column, "role": role} for role, found in table.roles.items() for column in found]
    text = "Which column is the score (--metric), and which names the arm (--arm)?"
    return {"name": name, "question": text, "candidates": candidates}
