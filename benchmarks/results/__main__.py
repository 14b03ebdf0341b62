"""Write docs/results.md from the recorded results, after recording the named studies from a store."""

import argparse
import sys
from pathlib import Path

from analysis.figures.picture import Picture
from analysis.figures.style import house_style
from analysis.findings import Findings
from analysis.sources.store import find_one
from benchmarks.results.bert_base import BERT_BASE, Scored
from benchmarks.results.claims import CLAIM_STUDIES
from benchmarks.results.exhibits import claims_figure, study_figures, study_table
from benchmarks.results.measured import Measured
from benchmarks.results.page import PAGE, PROFILES, RECORDED, TABLES, read_measured, render
from harness.cli import add_store_flag, run_command
from harness.errors import InputError, suggest
from harness.files import write_bytes, write_text


def read_finished(name: str, store: Path) -> Findings:
    """The findings of one of the page's studies. Raises `InputError` unless every trial has ended well."""
    if name not in PROFILES:
        raise InputError(f"The page has no study '{name}'. {suggest(name, PROFILES)}")
    study = find_one(name, store, PROFILES[name]).load()
    if any(trial.state in ("failed", "unfinished") for trial in study.trials):
        raise InputError(f"The study '{name}' has trials with no result. Run: {study.manifest.command}")
    return Findings(study)


def write_picture(picture: Picture) -> None:
    write_bytes(PAGE.with_suffix("") / f"{picture.name}.png", picture.png)


def record(name: str, findings: Findings) -> None:
    """Write a study's numbers and table under `recorded/`, and the study's figures beside the page."""
    if name == BERT_BASE:
        write_text(RECORDED / f"{name}.json", Scored.of(findings).model_dump_json(indent=1) + "\n")
    if name in CLAIM_STUDIES:
        write_text(RECORDED / f"{name}.json", Measured.of(findings).model_dump_json(indent=1) + "\n")
    if name in TABLES:
        write_text(RECORDED / f"{name}.md", study_table(findings))
    for picture in study_figures(name, findings):
        write_picture(picture)


def write_page(names: list[str], store: Path) -> int:
    if names == ["all"]:
        names = list(PROFILES)
    studies = {name: read_finished(name, store) for name in names}
    with house_style():
        for name, findings in studies.items():
            record(name, findings)
        write_picture(claims_figure(read_measured()))
    write_text(PAGE, render())
    print(f"Wrote {PAGE}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help="a study's name, or all")
    add_store_flag(parser)
    arguments = parser.parse_args()
    return run_command(lambda: write_page(arguments.studies, arguments.store))


if __name__ == "__main__":
    sys.exit(main())
