"""Write a report's files into the report's folder, and write the index of all reports.

A receipt in each folder says which study the report is of, what it was built from and which files may be replaced.
A report that is up to date costs no computing and no heavy import.
"""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, pairwise
from pathlib import Path

from pydantic import BaseModel, ValidationError
from rich.console import Console

from analysis.page.markup import GENERATOR, render
from analysis.tables.plain import to_markdown
from analysis.tables.table import Table
from analysis.tables.terminal import literal, print_table
from harness import metrics, records
from harness.files import PACKAGED, digest, digest_file, write_bytes, write_text
from harness.records import Manifest, Result, StudyRecord

RECEIPT = ".report.json"


class Identity(BaseModel, frozen=True):
    """Which study a report is of. A report replaces another only if both have the same identity."""

    source: str
    profile: str
    data_source: str


class Receipt(BaseModel, frozen=True):
    """The record of the last build in a report's folder, with enough to print the report again."""

    identity: Identity
    files: list[str] = []
    """The files that the build wrote, and that the next build may replace."""
    stamp: str = ""
    """A digest of what the report was built from. Empty while the report is being written."""
    figures: bool = False
    """Whether all figures were drawn."""
    tables: list[Table] = []
    best_yaml: str = ""


class _Ownership(BaseModel, frozen=True):
    """The fields of a receipt that every version of the harness writes alike: whose report it is, and its files."""

    identity: Identity
    files: list[str]


def read_receipt(folder: Path) -> Receipt | None:
    """A folder's receipt, or None if it has none. Another version's receipt may give only the identity and files."""
    try:
        text = (folder / RECEIPT).read_bytes()
        owned = _Ownership.model_validate_json(text)
    except (OSError, ValidationError):
        return None
    try:
        return Receipt.model_validate_json(text)
    except ValidationError:
        return Receipt(identity=owned.identity, files=owned.files)


def move_aside(path: Path, label: str, why: str) -> str:
    """Rename a file or folder to a free name that holds `label`, and return a sentence that tells the user."""
    stem, suffix = (path.stem, path.suffix) if path.is_file() else (path.name, "")
    target, numbers = path.with_name(f"{stem}.{label}{suffix}"), count(2)
    while target.exists() or target.is_symlink():
        target = path.with_name(f"{stem}.{label}-{next(numbers)}{suffix}")
    path.rename(target)
    return f"Moved {path} to {target}: {why}."


def claim(folder: Path, identity: Identity) -> list[str]:
    """Free `folder` for the report with this identity, by renaming any other report or file that is at that path.

    Returns a sentence for the user about each move.
    """
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    receipt = read_receipt(folder)
    if receipt is None:
        return [move_aside(folder, "old", "it was not written as a report")]
    old = receipt.identity
    if old.source != identity.source:
        return [move_aside(folder, "old", f"it reports another study, {old.source}")]
    if old.profile != identity.profile:
        label = old.profile if old.profile.isalnum() else "old"
        return [move_aside(folder, label, f"it reports the {old.profile} profile")]
    if old.data_source != identity.data_source:
        return [move_aside(folder, "old", f"it reports other data, {old.data_source}")]
    return []


def replace_files(folder: Path, contents: Mapping[str, bytes], receipt: Receipt) -> list[str]:
    """Write a report's files, and delete the last build's stale ones. Returns a sentence for each file moved aside."""
    previous = read_receipt(folder)
    listed = previous.files if previous else []
    ours = {name for name in listed if Path(name).name == name}
    foreign = [folder / name for name in contents if name not in ours and (folder / name).exists()]
    moved = [move_aside(path, "old", "the report did not write it") for path in foreign]
    # Should the writing be cut short, the next build still knows which files are its own.
    pending = Receipt(identity=receipt.identity, files=sorted(ours | contents.keys()))
    write_text(folder / RECEIPT, pending.model_dump_json())
    for name, content in contents.items():
        write_bytes(folder / name, content)
    for name in ours - contents.keys():
        (folder / name).unlink(missing_ok=True)
    write_text(folder / RECEIPT, receipt.model_dump_json())
    return moved


def write_index(out: Path) -> list[str]:
    """Write `out/index.html`, which lists all reports. Returns a sentence if another file had to be moved aside."""
    receipts = {folder.name: read_receipt(folder) for folder in sorted(out.iterdir())}
    reports = {name: receipt.tables[0] for name, receipt in receipts.items() if receipt and receipt.tables}
    path, moved = out / "index.html", []
    page = render("index.html.j2", reports=reports)
    old = path.read_bytes() if path.is_file() else b""
    if path.exists() and GENERATOR.encode() not in old:
        moved.append(move_aside(path, "old", "it was not written as an index of reports"))
    if old != page.encode():
        write_text(path, page)
    return moved


@dataclass(frozen=True)
class Report:
    """A report on disk, with what a command prints about it."""

    folder: Path
    files: list[Path]
    changed: bool
    """False if the report on disk was up to date and was left alone."""
    tables: list[Table]
    moved: list[str]
    """A sentence for each thing that was moved out of the way."""
    best_yaml: str
    """A study file with a search's best recipe. Empty without one."""
    best_command: str
    """The command that runs `best_yaml`."""
    has_all_figures: bool

    @property
    def markdown(self) -> str:
        """The printed tables in Markdown."""
        return "\n".join(to_markdown(table) for table in self.tables if table.printed)

    def show(self, console: Console) -> None:
        """Print the tables, any best recipe, and where the report is."""
        _print_tables(console, self.tables)
        self.show_ending(console)

    def show_ending(self, console: Console) -> None:
        """Print what follows the tables: any best recipe, and where the report is."""

        def say(text: str, style: str = "") -> None:
            # Unwrapped, so that paths, commands and YAML can be copied.
            console.print(literal(console, text, style), soft_wrap=True)

        if self.best_yaml:
            say("\nBest recipe", "bold")
            say(self.best_yaml)
            say(f"Run it with: {self.best_command}")
        console.print()
        for sentence in self.moved:
            say(sentence, "yellow")
        say(f"Report: {self.folder / 'index.html'}", "bold")


def _print_tables(console: Console | None, tables: list[Table]) -> None:
    """Print the tables that are for the terminal, if there is a console. A note that tables share is printed once."""
    printed_notes: set[str] = set()
    for table in tables:
        if console and table.printed:
            new_notes = [note for note in table.notes if note not in printed_notes]
            print_table(console, table.model_copy(update={"notes": new_notes}))
            printed_notes.update(table.notes)


def write_report(
    study: StudyRecord,
    out: Path,
    *,
    figures: bool = True,
    rebuild: bool = False,
    deadline: float = math.inf,
    console: Console | None = None,
) -> Report:
    """Write a study's report to `out/<study name>/`, and the index of all reports to `out`.

    Args:
        study: The study's record. Trials may be unfinished.
        out: The folder that holds all reports.
        figures: Whether to draw the figures, which take most of the time.
        rebuild: Whether to build the report even if the one on disk is up to date.
        deadline: The `time.monotonic()` after which no figure is begun.
        console: Where to print the tables, as soon as they are known. None prints nothing.

    Returns:
        The report, whether it was built anew or left alone.
    """
    manifest = study.manifest
    folder = out / manifest.name
    identity = Identity(source=manifest.source, profile=manifest.profile, data_source=manifest.data_source)
    moved = claim(folder, identity)
    stamp, receipt = _stamp(study), read_receipt(folder)
    changed = False
    if rebuild or receipt is None or not _is_current(receipt, folder, stamp, figures):
        from analysis.contents import build_contents

        built = build_contents(study, figures, deadline, partial(_print_tables, console))
        receipt = Receipt(
            identity=identity,
            files=list(built.files),
            stamp=stamp,
            figures=built.has_all_figures,
            tables=built.tables,
            best_yaml=built.best_yaml,
        )
        moved += replace_files(folder, built.files, receipt)
        changed = True
    else:
        _print_tables(console, receipt.tables)
    moved += write_index(out)
    paths = [folder / name for name in receipt.files]
    command = _best_command(manifest, folder / "best.yaml") if receipt.best_yaml else ""
    return Report(folder, paths, changed, receipt.tables, moved, receipt.best_yaml, command, receipt.figures)


def _is_current(receipt: Receipt, folder: Path, stamp: str, figures: bool) -> bool:
    """Whether the report on disk is complete, and was built from the same results and code."""
    has_all_files = all((folder / name).is_file() for name in receipt.files)
    return receipt.stamp == stamp and has_all_files and (receipt.figures or not figures)


def _stamp(study: StudyRecord) -> str:
    """A digest of all that a report is built from: the code, the manifest and the trials."""
    trials = [
        (trial.arm, *trial.repeat, trial.state, trial.reason, trial.result and _result_stamp(trial.result))
        for trial in sorted(study.trials, key=lambda trial: (trial.arm, trial.repeat))
    ]
    return digest(_code_version(), study.manifest.model_dump(mode="json"), trials)


def _result_stamp(result: Result) -> object:
    """Enough of a result to notice that the trial was trained again under the same key."""
    return result.metrics, [epoch.seconds for epoch in result.epochs]


@cache
def _code_version() -> str:
    """A digest of the code, templates and published numbers that reports are built with."""
    sources = [path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".j2", ".css")]
    # Metrics and totals are computed in these modules.
    sources += [*Path(metrics.__file__).parent.glob("*.py"), Path(records.__file__)]
    published = digest_file(PACKAGED / "published.csv")
    return digest([digest_file(path) for path in sorted(sources)], published)


def _best_command(manifest: Manifest, path: Path) -> str:
    """The command that runs the best recipe on the search's own profile, data, store and folder of reports."""
    words = shlex.split(manifest.command)
    kept = [
        word
        for pair in pairwise(words)
        if pair[0] in ("--profile", "--data", "--store", "--out")
        for word in pair
    ]
    return shlex.join(["python", "-m", "harness.study", str(path), *kept])
