"""A report from runs that were made elsewhere: python -m analysis.runs SOURCE --arm COLUMN --metric COLUMN"""

import argparse
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.table_file import add_table_flag, read_table_file, refuse_mistakes
from harness.cli import add_json_flag, add_out_flag, only_json, print_json, run_command
from harness.errors import InputError

if TYPE_CHECKING:
    from analysis.sources.request import Request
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
        "source",
        metavar="SOURCE",
        help="a table, a folder that a tool wrote, or an MLflow database or server",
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
    add(
        "--step",
        metavar="COL",
        help="the rows are points of curves, by this column; 'none' says they are runs",
    )
    add("--result", choices=["last", "best"], help="which point of its curve scores a run (default: last)")
    add(
        "--reach", type=float, metavar="X", help="score a run by the first step at which the metric reaches X"
    )
    add("--example", **several, help="the rows are examples, which this pairs")  # type: ignore[arg-type]
    add("--cluster", metavar="COL", help="with --example, the groups that examples come in, such as tasks")
    add(
        "--fold", metavar="COL", help="the fold of a cross-validation (default: a column named so), or 'none'"
    )
    add(
        "--aggregate",
        choices=["mean", "median", "iqm"],
        default="mean",
        help="how an arm's runs become its score; the median and the IQM rank lost runs last",
    )
    add("--arm-columns", **several, help="each holds one arm's values of the metric")  # type: ignore[arg-type]
    add(
        "--repeated",
        choices=["runs", "last", "mean"],
        help="steps, seeds or examples that come again are other runs, replace the first, or are averaged",
    )
    add("--units", choices=["mixed", "same"], help="whether a column mixes fractions with percentages")
    add("--keep-unfinished", action="store_true", help="count failed and unfinished runs as far as they got")
    add_table_flag(parser)
    add_out_flag(parser)
    add_json_flag(parser)
    return parser


def _request(arguments: argparse.Namespace) -> "Request":
    from analysis.sources.request import Request

    where = defaultdict(list)
    for condition in arguments.where:
        if "=" not in condition:
            raise InputError(f"--where {condition}: write it as COLUMN=VALUE.")
        column, _, value = condition.partition("=")
        where[column].append(value)
    if arguments.experiment:
        where["experiment"].append(arguments.experiment)
    keys = [field.name for field in fields(Request) if field.name != "where"]
    return Request(where=where, **{key: getattr(arguments, key) for key in keys})


def report(arguments: argparse.Namespace, words: Sequence[str]) -> int:
    from analysis.sources.request import TwoReadings

    try:
        with only_json(arguments.json):
            answer = _report(arguments, words)
    except TwoReadings as doubt:
        if arguments.json:
            candidates = [{"flags": flags, "meaning": text} for flags, text in doubt.readings.items()]
            name = _report_name(arguments.source)
            print_json([{"name": name, "question": doubt.question, "candidates": candidates}])
        raise
    if arguments.json:
        print_json([answer])
    return 0


def _direction_sentence(study: "StudyRecord") -> str:
    """Says which way the score was taken to be better, and how to reverse that."""
    result = next(trial.result for trial in study.trials if trial.result)
    (task,) = result.tasks.values()
    slope, _ = task.term
    if task.target:
        metric, target = task.target
        return f"The score is {task.metric}, until {metric} first reaches {target:g}, and lower is better."
    better, other = ("higher", "minimize") if slope > 0 else ("lower", "maximize")
    return f"The score is {task.metric}, and {better} is better (if not: --direction {other})."


def _place(source: str) -> str:
    """A local source's absolute path, or else the source's address."""
    return str(Path(source).resolve()) if Path(source).exists() else source


def _report_name(source: str) -> str:
    from harness.store.client import without_password

    stem = Path(_place(without_password(source))).name
    if Path(source).exists() or "sqlite" in source:
        stem = Path(stem.removesuffix(".gz")).stem
    return re.sub(r"[^\w .+-]+", "-", stem) or "runs"


def _report(arguments: argparse.Namespace, words: Sequence[str]) -> dict[str, Any]:
    """Write and show the report or, without a metric, list the likely columns. Returns what `--json` prints."""
    from rich.console import Console

    from analysis.sources.imported import import_runs
    from analysis.sources.listing import listing, question
    from analysis.sources.trackers import read_source
    from analysis.table_json import table_json
    from analysis.tables.terminal import literal
    from analysis.writing import write_report
    from harness.store.client import without_password

    request, style, console = _request(arguments), read_table_file(arguments.table), Console()
    source, command = (
        without_password(arguments.source),
        f"{PROGRAM} {shlex.join(map(without_password, words))}",
    )
    table = read_source(arguments.source, request)

    is_local, place, name = Path(source).exists(), _place(source), _report_name(source)
    if not request.metric:
        console.print(literal(console, "\n".join(listing(table, request, command))), soft_wrap=True)
        return question(table, name)
    if is_local and (arguments.out / name).resolve() in (Path(place), *Path(place).parents):
        raise InputError(
            f"The report would replace {arguments.out / name}, which holds the source. Choose another --out."
        )
    study = import_runs(
        table, request, name=name, source=place, data_source=Path(place).name, command=command, table=style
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
