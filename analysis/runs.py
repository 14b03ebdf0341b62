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
        where[condition.partition("=")[0]].append(condition.partition("=")[2])
    if arguments.experiment:
        where["experiment"].append(arguments.experiment)
    keys = ("arm", "seed", "metric", "direction", "across", "baseline", "margin")
    return Request(where=where, **{key: getattr(arguments, key) for key in keys})


def _listing(table: "RunTable", request: "Request", command: str) -> list[str]:
    from analysis.sources.imported import finished_runs, likely_request
    from analysis.sources.run_table import bare
    from harness.wording import count, first_few

    _, seed = finished_runs(table, request)
    roles, likely = table.roles, likely_request(table, seed)

    def spelt(column: str) -> str:
        return bare(column) if [*map(bare, table.rows)].count(bare(column)) == 1 else column

    lines = [f"{table.origin}: {count(len(table.rows), 'finished run')}.", *table.omissions, "Likely arms:"]
    lines += [f"  {spelt(c)}: {first_few(table.levels(c).unique())}" for c in roles["setting"]] or ["  none"]
    lines += [
        f"Likely {role}s: {', '.join(map(spelt, roles[role])) or 'none'}" for role in ("seed", "metric")
    ]
    flags = {
        "--arm": [] if request.arm else likely.arm,
        "--seed": [] if request.seed else [likely.seed],
        "--across": [] if request.across else [likely.across],
        "--metric": likely.metric,
    }
    words = [
        word
        for flag, found in flags.items()
        if any(found)
        for word in (flag, *map(spelt, filter(None, found)))
    ]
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


def _report(arguments: argparse.Namespace, words: Sequence[str]) -> dict[str, Any]:
    """Returns what `--json` prints, if it is given."""
    from rich.console import Console

    from analysis.sources.imported import import_runs
    from analysis.sources.run_table import RunTable
    from analysis.sources.trackers import read_tracker
    from analysis.table_json import table_json
    from analysis.tables.terminal import literal
    from analysis.writing import write_report
    from harness.store.client import shown

    request, style, console = _request(arguments), read_table_file(arguments.table), Console()
    source, command = shown(arguments.source), f"{PROGRAM} {shlex.join(map(shown, words))}"
    hints = [*request.arm, *request.metric, *filter(None, (request.seed, request.across))]
    table = read_tracker(arguments.source) or RunTable.of_file(Path(arguments.source), hints)
    local = Path(source).exists()
    place = str(Path(source).resolve()) if local else source
    file = Path(place.rstrip("/")).name
    name = re.sub(
        r"[^\w .+-]+", "-", Path(file.removesuffix(".gz")).stem if local or "sqlite" in source else file
    )
    if not request.metric:
        console.print(literal(console, "\n".join(_listing(table, request, command))), soft_wrap=True)
        return _question(table, name or "runs")
    if local and (arguments.out / name).resolve() in (Path(place), *Path(place).parents):
        raise InputError(
            f"The report would replace {arguments.out / name}, which holds the source. Choose another --out."
        )
    study = import_runs(
        table, request, name=name or "runs", source=place, data_source=file, command=command, table=style
    )
    refuse_mistakes(study)
    (task,) = study.trials[0].result.tasks.values()  # type: ignore[union-attr]
    better, other = ("higher", "minimize") if task.term[0] > 0 else ("lower", "maximize")
    sentence = f"The score is {task.metric}, and {better} is better (if not: --direction {other})."
    console.print(literal(console, sentence), soft_wrap=True)
    write_report(study, arguments.out, rebuild=True).show(console)
    return table_json(study) if arguments.json else {}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(words)
    return run_command(lambda: report(arguments, words))


if __name__ == "__main__":
    sys.exit(main())
