"""What `analysis.runs` prints when no metric is named: what the source holds, and a command to start from."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from analysis.sources.imported import finished_runs, shortest_name
from analysis.sources.left_out import LOST
from analysis.sources.request import Request
from analysis.sources.run_scores import score_direction
from analysis.sources.run_table import RunTable
from analysis.sources.suggestion import arm_columns, likely_across, likely_arms, ranked_metrics
from harness.wording import SHOWN, count, first_few

MOST_LISTED = 40
LONGEST_LEVEL = 60


def listing(table: RunTable, request: Request, command: str) -> list[str]:
    """The lines to print: what a row is, what was left out, the likely columns, and a command to start from."""
    arms, seed, fold = finished_runs(table, request)
    metrics = ranked_metrics(table)
    across = table.column(request.across, "--across") if request.across else likely_across(table)
    by_column = arm_columns(table, across)
    if not request.arm and not request.arm_columns:
        repeats = [column for column in (seed, fold) if column]
        arms = likely_arms(table, across, repeats)
        if across and not request.across and not by_column and not _has_rivals(table, across, arms):
            across, arms = None, likely_arms(table, None, repeats)

    def spelt(column: str) -> str:
        return shortest_name(column, table.rows.columns)

    def shortened(level: str) -> str:
        return level if len(level) <= LONGEST_LEVEL else f"...{level[3 - LONGEST_LEVEL :]}"

    runs = count(len(table.rows), "run" if request.keep_unfinished else "finished run")
    lines = [f"{table.origin}: {runs}.", table.row_is, *table.notes]
    lines += [*table.omissions, *_losses_by_arm(table, arms or list(filter(None, [table.run_name])))]
    settings = list(dict.fromkeys([*arms, *table.roles["setting"], *filter(None, [table.run_name])]))
    lines.append("Likely arms:" if settings else "Likely arms:\n  none")
    for column in settings[:MOST_LISTED]:
        lines.append(f"  {spelt(column)}: {first_few(map(shortened, table.levels(column).unique()))}")
    for role, columns in (("seed", table.roles["seed"]), ("metric", metrics)):
        more = f" and {len(columns) - MOST_LISTED:,} more (see --json)" if len(columns) > MOST_LISTED else ""
        lines.append(f"Likely {role}s: {', '.join(map(spelt, columns[:MOST_LISTED])) or 'none'}{more}")

    run_columns = list(dict.fromkeys(filter(None, (*arms, across, fold, seed))))
    pairs_runs = seed and table.rows[seed].nunique() > 1 and not table.rows.duplicated(run_columns).any()
    flags: dict[str, Sequence[str | None]] = {
        "arm": [] if request.arm_columns else arms,
        "seed": [seed] if pairs_runs else [],
        "across": [across],
        "metric": metrics[:1],
    }
    words = {flag: [spelt(column) for column in columns if column] for flag, columns in flags.items()}
    words |= {flag: [value] for flag, value in table.likely_flags.items()}
    if metrics:
        direction, doubts = score_direction(table, metrics[0], request)
        words["direction"] = [direction] if doubts else []
        lines += [] if by_column else doubts
    if by_column:
        lines += ["If each column of numbers is a metric:", f"  {_command(command, words, request)}"]
        words |= {"arm": [], "arm-columns": by_column, "metric": ["value"], "direction": ["maximize"]}
        return [
            *lines,
            "If each is an arm, correct this and run it:",
            f"  {_command(command, words, request)}",
        ]
    return [*lines, "For a report, correct this and run it:", f"  {_command(command, words, request)}"]


def _has_rivals(table: RunTable, across: str, arms: Sequence[str]) -> bool:
    """Whether some data set, in the column `across`, has several arms to compare. `arms` are the arm's columns."""
    return bool(arms) and table.rows.groupby([across, *arms]).ngroups > table.rows[across].nunique()


def _command(command: str, values: dict[str, list[str]], request: Request) -> str:
    """The user's command with the flags in `values` added, except for flags that the user has already given."""
    words = []
    for flag, own in values.items():
        if own and not getattr(request, flag.replace("-", "_")):
            words += [f"--{flag}", *own]
    return f"{command} {shlex.join(words)}"


def _losses_by_arm(table: RunTable, arms: Sequence[str]) -> Iterator[str]:
    """Yield a line that counts the lost runs of each arm, for up to `SHOWN` arms. `arms` are the arm's columns."""
    losses: dict[str, Counter[str]] = defaultdict(Counter)
    for reason, rows in table.left_out.items():
        is_named_above = reason == "empty" and list(arms) == [table.run_name]
        if reason in LOST and arms and not is_named_above:
            for levels in rows.reindex(columns=list(arms), fill_value="").to_numpy():
                losses[", ".join(level or "unset" for level in levels)][reason] += 1
    for arm, reasons in list(losses.items())[:SHOWN]:
        yield f"  {arm}: {', '.join(f'{number} {reason}' for reason, number in reasons.items())}"
    if len(losses) > SHOWN:
        yield f"  and runs of {count(len(losses) - SHOWN, 'more arm')}"


def question(table: RunTable, name: str) -> dict[str, Any]:
    """What `--json` prints in the place of the listing."""
    candidates = [{"name": column, "role": role} for role, found in table.roles.items() for column in found]
    text = "Which column is the score (--metric), and which names the arm (--arm)?"
    return {"name": name, "question": text, "candidates": candidates}
