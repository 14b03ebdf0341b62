"""Write docs/results.md and its figures from a store. `make results` runs the studies first."""

import argparse
import sys
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from analysis.figures.style import house_style
from analysis.findings import Findings
from analysis.sources.store import find_one
from benchmarks.results.claims import CLAIMS, MARGIN
from benchmarks.results.exhibits import figures, study_table
from benchmarks.results.probes import Probe
from harness.cli import add_store_flag, run_command
from harness.errors import InputError
from harness.files import write_bytes, write_text

HERE = Path(__file__).resolve().parent
TABLES = (
    *("headline", "encoding", "pretraining", "cfimdb", "smart", "hyperparameters"),
    *("optimizers", "schedules", "regularization", "datasets", "ensembles"),
)
PROFILES = dict.fromkeys((*TABLES, "bestbert", "controls"), "quick") | {"bert-base": "full"}


def read_finished(name: str, store: Path) -> Findings:
    study = find_one(name, store, PROFILES[name]).load()
    if any(trial.state in ("failed", "unfinished") for trial in study.trials):
        raise InputError(f"The study '{name}' has trials with no result. Run: {study.manifest.command}")
    return Findings(study)


def write_page(store: Path, page: Path) -> int:
    studies = {name: read_finished(name, store) for name in PROFILES}
    templates = Environment(
        loader=FileSystemLoader(HERE), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"percent": "{:.0%}".format, "commas": "{:,}".format}
    text = templates.get_template("page.md.j2").render(
        studies=studies,
        tables={name: study_table(findings).strip() for name, findings in studies.items()},
        claims=CLAIMS,
        margin=MARGIN,
        arm=partial(Probe.of, studies),
        folder=page.stem,
    )
    with house_style():
        for picture in figures(studies):
            write_bytes(page.with_suffix("") / f"{picture.name}.png", picture.png)
    write_text(page, text)
    print(f"Wrote {page}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    add_store_flag(parser)
    parser.add_argument("--page", type=Path, default=HERE.parents[1] / "docs" / "results.md", metavar="FILE")
    arguments = parser.parse_args()
    return run_command(lambda: write_page(arguments.store, arguments.page))


if __name__ == "__main__":
    sys.exit(main())
