"""A report from runs that were made elsewhere: python -m analysis.runs SOURCE --arm COLUMN --metric COLUMN"""

import argparse
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.table_file import add_table_flag, read_table_file, refuse_mistakes
from harness.cli import add_json_flag, add_out_flag, only_json, print_json, run_command
from harness.errors import InputError

if TYPE_CHECKING:
    from analysis.sources.imported import Request
    from analysis.sources.run_table import RunTable
    from harness.records import StudyRecord

PROGRAM = "python -m analysis.runs"


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Report runs that were made elsewhere. It never writes to the source. "
        "With only a source, it lists the likely columns.",
    )
    add = parser.add_argument
    add(
        "source", metavar="SOURCE", help="a table, an MLflow database, folder or server, or Hugging Face runs"
    )
    several = {"nargs": "+", "action": "extend", "default": [], "metavar": "COL"}
    add("--arm", **several, help="what names the arm; several columns are factors")  # type: ignore[arg-type]
    add("--seed", metavar="COL", help="what pairs the runs (default: a column named like a seed)")
    add("--metric", **several, help="what to show; the first is the score")  # type: ignore[arg-type]
    add("--direction", choices=["maximize", "minimize"], help="the score's (default: by its name)")
    add("--across", metavar="COL", help="compare arms only within each of its values, such as data sets")
    add("--baseline", metavar="NAME", help="the arm that the others are compared with")
    add(
        "--where",
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="keep only such runs; may be repeated",
    )
    add("--experiment", metavar="NAME", help="keep only this MLflow experiment")
    add("--margin", type=float, metavar="X", help="a smaller difference in the score counts as none")
    add_table_flag(parser)
    add_out_flag(parser)
    add_json_flag(parser)
    return parser


def _request(arguments: argparse.Namespace) -> "Request":
    from analysis.sources.imported import Request

    where = defaultdict(list)
    for condition in arguments.where:
        if "=" not in condition:
            raise InputError(f"--where {condition}: write it as COLUMN=VALUE.")
        column, _, value = condition.partition("=")
        where[column].append(value)
    if arguments.experiment:
        where["experiment"].append(arguments.experiment)
    keys = ("arm", "seed", "metric", "direction", "across", "baseline", "margin")
    return Request(where=where, **{key: getattr(arguments, key) for key in keys})


def _listing(table: "RunTable", request: "Request", command: str) -> list[str]:
    """The lines to print when no metric is named: the likely columns, and a command to start from."""
    from analysis.sources.imported import finished_runs, likely_request, shortest_name
    from harness.wording import count, first_few

    _, seed = finished_runs(table, request)
    roles, likely = table.roles, likely_request(table, seed)

    def spelt(column: str) -> str:
        return shortest_name(column, table.rows.columns)

    arms = [f"  {spelt(column)}: {first_few(table.levels(column).unique())}" for column in roles["setting"]]
    lines = [f"{table.origin}: {count(len(table.rows), 'finished run')}.", *table.omissions, "Likely arms:"]
    lines += arms or ["  none"]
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
    return [*lines, "For a report, correct this and run it:", f"  {command} {shlex.join(words)}"]


def _question(table: "RunTable", name: str) -> dict[str, Any]:
    """What `--json` prints in the place of the listing."""
    candidates = [{"name": column, "role": role} for role, found in table.roles.items() for column in found]
    question = "Which column is the score (--metric), and which names the arm (--arm)?"
    return {"name": name, "question": question, "candidates": candidates}


def report(arguments: argparse.Namespace, words: Sequence[str]) -> int:
    with only_json(arguments.json):
        answer = _report(arguments, words)
    if arguments.json:
        print_json([answer])
    return 0


def _direction_sentence(study: "StudyRecord") -> str:
    """Says which way the score was taken to be better, and how to reverse that."""
    result = study.trials[0].result
    assert result
    (task,) = result.tasks.values()
    slope, _ = task.term
    better, other = ("higher", "minimize") if slope > 0 else ("lower", "maximize")
    return f"The score is {task.metric}, and {better} is better (if not: --direction {other})."


def _report(arguments: argparse.Namespace, words: Sequence[str]) -> dict[str, Any]:
    """Write and show the report or, without a metric, list the likely columns. Returns what `--json` prints."""
    from rich.console import Console

    from analysis.sources.imported import import_runs
    from analysis.sources.run_table import RunTable
    from analysis.sources.trackers import read_tracker
    from analysis.table_json import table_json
    from analysis.tables.terminal import literal
    from analysis.writing import write_report
    from harness.store.client import without_password

    request, style, console = _request(arguments), read_table_file(arguments.table), Console()
    source, command = (
        without_password(arguments.source),
        f"{PROGRAM} {shlex.join(map(without_password, words))}",
    )
    hints = [*request.arm, *request.metric, *filter(None, (request.seed, request.across))]
    table = read_tracker(arguments.source) or RunTable.of_file(Path(arguments.source), hints)

    is_local = Path(source).exists()
    place = str(Path(source).resolve()) if is_local else source
    file = stem = Path(place.rstrip("/")).name
    if is_local or "sqlite" in source:
        stem = Path(file.removesuffix(".gz")).stem
    name = re.sub(r"[^\w .+-]+", "-", stem)

    if not request.metric:
        console.print(literal(console, "\n".join(_listing(table, request, command))), soft_wrap=True)
        return _question(table, name or "runs")
    if is_local and (arguments.out / name).resolve() in (Path(place), *Path(place).parents):
        raise InputError(
            f"The report would replace {arguments.out / name}, which holds the source. Choose another --out."
        )
    study = import_runs(
        table, request, name=name or "runs", source=place, data_source=file, command=command, table=style
    )
    refuse_mistakes(study)
    console.print(literal(console, _direction_sentence(study)), soft_wrap=True)
    write_report(study, arguments.out, rebuild=True).show(console)
    return table_json(study) if arguments.json else {}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(words)
    return run_command(lambda: report(arguments, words))


if __name__ == "__main__":
    sys.exit(main())
