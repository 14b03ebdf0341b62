"""A report's folder. A receipt in it says whose report it is and which files are ours to replace."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from analysis.tables.table import Table
from harness.files import write_bytes, write_text

RECEIPT = ".report.json"


class Identity(BaseModel, frozen=True):
    """A report replaces another only if these agree."""

    source: str
    profile: str
    data_source: str


class Receipt(BaseModel, frozen=True):
    identity: Identity
    files: list[str] = []
    stamp: str = ""
    """A digest of what the report was built from. Empty while it is being written."""
    figures: bool = False
    tables: list[Table] = []
    best_yaml: str = ""


class _Ownership(BaseModel, frozen=True):
    """The part of a receipt that every version writes alike."""

    identity: Identity
    files: list[str]


def read_receipt(folder: Path) -> Receipt | None:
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
    """Rename to a free name, and return a sentence that says so."""
    stem, suffix = (path.stem, path.suffix) if path.is_file() else (path.name, "")
    names = (path.with_name(f"{stem}.{label}{f'-{n}' if n > 1 else ''}{suffix}") for n in count(1))
    target = next(name for name in names if not name.exists() and not name.is_symlink())
    path.rename(target)
    return f"Moved {path} to {target}: {why}."


def claim(folder: Path, identity: Identity) -> list[str]:
    """Make the name free for this report, and say what had to move."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    if (receipt := read_receipt(folder)) is None:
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
    """Write the files, drop those of the last build that are now stale, and say what had to move."""
    previous = read_receipt(folder)
    ours = {name for name in (previous.files if previous else ()) if Path(name).name == name}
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
