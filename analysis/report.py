"""Rebuild tables and figures from the store alone: python -m analysis.report [STUDY...]"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from analysis.sources.store import Listing, choose_runs, matching, with_profile
from analysis.table_file import add_table_flag, read_table_file, refuse_mistakes
from harness.cli import add_json_flag, add_out_flag, add_store_flag, only_json, print_json, run_command
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.records import StudyRecord
    from harness.store.record import StoredStudy


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m analysis.report",
        description="Rebuild reports from the store, without training or data files. "
        "It takes the latest run of each study and lists the others.",
    )
    parser.add_argument(
        "studies", nargs="*", metavar="STUDY", help="a study's name, file or folder (default: every study)"
    )
    add_table_flag(parser)
    add_store_flag(parser)
    add_out_flag(parser)
    parser.add_argument("--profile", metavar="NAME", help="take the latest run with this profile")
    parser.add_argument("--run", metavar="ID", help="take this run; the start of its id is enough")
    add_json_flag(parser)
    return parser


def choose(listing: Listing, arguments: argparse.Namespace) -> list["StoredStudy"]:
    """The runs that the command's arguments ask for: one run for each report folder, in order of name."""
    groups = {given: matching(listing.runs, given) for given in arguments.studies}
    groups = groups or {str(arguments.store): listing.runs}
    wanted = [run for given, runs in groups.items() for run in with_profile(runs, arguments.profile, given)]
    if arguments.run:
        wanted = [run for run in wanted if _has_id(run, arguments.run, listing)]
        count = len({run.run_id for run in wanted})
        if count != 1:
            raise InputError(
                f"--run {arguments.run}: {count or 'no'} runs match. Leave --run out to list the runs' ids."
            )
    latest: dict[str, StoredStudy] = {}
    for run in wanted:
        latest.setdefault(run.manifest.name, run)
    return [latest[name] for name in sorted(latest)]


def _has_id(run: "StoredStudy", prefix: str, listing: Listing) -> bool:
    """Whether a run's own id, or the id of its copy in MLflow, starts with a prefix."""
    return run.run_id.startswith(prefix) or listing.mlflow_ids.get(run.run_id, "").startswith(prefix)


def describe(run: "StoredStudy") -> str:
    when, manifest = datetime.fromtimestamp(run.updated_at), run.manifest
    return f"  {run.run_id}  {when:%Y-%m-%d %H:%M}  {manifest.profile}  {manifest.source}"


def report(arguments: argparse.Namespace) -> int:
    with only_json(arguments.json):
        studies = _rebuild(arguments)
    if arguments.json:
        from analysis.table_json import table_json

        print_json(list(map(table_json, studies)))
    return 0


def _rebuild(arguments: argparse.Namespace) -> list["StudyRecord"]:
    runs, chosen = choose_runs(
        arguments.store,
        lambda listing: (listing.runs, choose(listing, arguments)),
        wants_all=not (arguments.studies or arguments.run),
    )
    style = read_table_file(arguments.table)

    from rich.console import Console

    from analysis.tables.terminal import literal
    from analysis.writing import write_report

    console, studies = Console(), []
    for run in chosen:
        study = run.load()
        if arguments.table:
            study = replace(study, manifest=study.manifest.model_copy(update={"table": style}))
            refuse_mistakes(study)
        write_report(study, arguments.out, rebuild=True).show(console)
        studies.append(study)
        others = [other for other in runs if other.manifest.name == run.manifest.name and other is not run]
        if others:
            lines = ["From the run:", describe(run), "Other runs (choose with --profile or --run):"]
            console.print(literal(console, "\n".join([*lines, *map(describe, others)])), soft_wrap=True)
    return studies


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    return run_command(lambda: report(arguments))


if __name__ == "__main__":
    sys.exit(main())
