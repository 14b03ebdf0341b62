"""Write a study's report. One that is already up to date costs no computing and no heavy import."""

import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from rich.console import Console

from analysis.folder import Identity, Receipt, claim, read_receipt, replace_files
from analysis.index import write_index
from analysis.tables.plain import to_markdown
from analysis.tables.table import Table
from analysis.tables.terminal import literal, print_table
from harness.files import PACKAGED, digest, digest_file
from harness.records import Manifest, Result, StudyRecord


@dataclass(frozen=True)
class Report:
    folder: Path
    files: list[Path]
    changed: bool
    """False if the report on disk was up to date and was left alone."""
    tables: list[Table]
    moved: list[str]
    """A sentence for each thing that was moved out of the way."""
    best_yaml: str
    best_command: str

    @property
    def markdown(self) -> str:
        return "\n".join(to_markdown(table) for table in self.tables if table.printed)

    def show(self, console: Console) -> None:
        def say(text: str, style: str = "") -> None:
            # Unwrapped, so that paths, commands and YAML can be copied.
            console.print(literal(console, text, style), soft_wrap=True)

        said: set[str] = set()
        for table in (table for table in self.tables if table.printed):
            print_table(
                console, table.model_copy(update={"notes": [n for n in table.notes if n not in said]})
            )
            said.update(table.notes)
        if self.best_yaml:
            say("\nBest recipe", "bold")
            say(self.best_yaml)
            say(f"Run it with: {self.best_command}")
        console.print()
        for sentence in self.moved:
            say(sentence, "yellow")
        say(f"Report: {self.folder / 'index.html'}", "bold")


def write_report(study: StudyRecord, out: Path, *, figures: bool = True, rebuild: bool = False) -> Report:
    """Write `out/<study name>/` and the index over all reports in `out`."""
    manifest = study.manifest
    folder = out / manifest.name
    identity = Identity(source=manifest.source, profile=manifest.profile, data_source=manifest.data_source)
    moved = claim(folder, identity)
    stamp, receipt = _stamp(study), read_receipt(folder)
    changed = False
    if rebuild or receipt is None or not _is_current(receipt, folder, stamp, figures):
        from analysis.contents import build_contents

        built = build_contents(study, figures)
        receipt = Receipt(
            identity=identity,
            files=list(built.files),
            stamp=stamp,
            figures=figures,
            tables=built.tables,
            best_yaml=built.best_yaml,
        )
        moved += replace_files(folder, built.files, receipt)
        changed = True
    moved += write_index(out)
    paths = [folder / name for name in receipt.files]
    command = _best_command(manifest, folder / "best.yaml") if receipt.best_yaml else ""
    return Report(folder, paths, changed, receipt.tables, moved, receipt.best_yaml, command)


def _is_current(receipt: Receipt, folder: Path, stamp: str, figures: bool) -> bool:
    whole = all((folder / name).is_file() for name in receipt.files)
    return receipt.stamp == stamp and whole and (receipt.figures or not figures)


def _stamp(study: StudyRecord) -> str:
    trials = [
        (trial.arm, trial.seed, trial.state, trial.reason, trial.result and _result_stamp(trial.result))
        for trial in sorted(study.trials, key=lambda trial: (trial.arm, trial.seed))
    ]
    return digest(_code_version(), study.manifest.model_dump(mode="json"), trials)


def _result_stamp(result: Result) -> object:
    """Enough to notice that a trial was trained again under the same key."""
    return result.metrics, [epoch.seconds for epoch in result.epochs]


@cache
def _code_version() -> str:
    sources = [path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".j2", ".css")]
    published = digest_file(PACKAGED / "published.csv")
    return digest([digest_file(path) for path in sorted(sources)], published)


def _best_command(manifest: Manifest, path: Path) -> str:
    """The command that runs the best recipe on the search's own profile, data and store."""
    words = shlex.split(manifest.command)
    kept = [
        word for pair in pairwise(words) if pair[0] in ("--profile", "--data", "--store") for word in pair
    ]
    return shlex.join(["python", "-m", "harness.study", str(path), *kept])
