"""Score, compare and ensemble prediction files made elsewhere: python -m analysis.score DIR..."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import run_command
from harness.errors import InputError

if TYPE_CHECKING:
    from analysis.findings import Findings


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m analysis.score",
        description="Score dev predictions in the course's submission format. "
        "Several folders are also compared with the first, and combined by vote and by median.",
    )
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="a folder with sst-dev-output.csv, para-dev-output.csv and sts-dev-output.csv",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the data folder (default: $HARNESS_DATA, then ./data)"
    )
    parser.add_argument("--json", action="store_true", help="print {name: {sst, qqp, sts, score}}")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also write a report with figures, in DIR/scores"
    )
    return parser


def as_json(findings: "Findings") -> str:
    """Each model's dev metrics as JSON, with a key for each task and `score` for the total."""
    from harness.records import Repeat

    measures = findings.measures(findings.arms, "dev")
    names = {
        measure: measure.metric if measure == findings.headline else measure.task for measure in measures
    }
    scores = {}
    for arm in findings.arms:
        metrics = arm.runs[Repeat(0)].metrics
        scores[arm.name] = {name: metrics[measure.key("dev")] for measure, name in names.items()}
    return json.dumps(scores, indent=2)


def score(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from analysis.findings import Findings
    from analysis.sources.submissions import read_submissions
    from analysis.tables.scores import score_tables
    from analysis.tables.terminal import literal, print_table
    from analysis.writing import write_report
    from harness.data.source import find_data_folder

    data = find_data_folder(arguments.data)
    if data is None:
        raise InputError(
            "No data folder was found, and the Hub's copies lack the course's ids. "
            "Give --data DIR or set HARNESS_DATA."
        )
    study = read_submissions(arguments.folders, data)
    findings, console = Findings(study), Console(stderr=arguments.json)
    if arguments.json:
        print(as_json(findings))
    else:
        for table in score_tables(findings):
            print_table(console, table)
    if arguments.out:
        report = write_report(study, arguments.out, rebuild=True)
        lines = ["", *report.moved, f"Report: {report.folder / 'index.html'}"]
        console.print(literal(console, "\n".join(lines)), soft_wrap=True)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    return run_command(lambda: score(arguments))


if __name__ == "__main__":
    sys.exit(main())
