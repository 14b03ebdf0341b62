"""Where a task's data comes from, and the form in which it arrives."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.data.examples import Examples
from harness.errors import InputError
from harness.metrics import Kind

Caps = Mapping[str, Mapping[str, int]]


@dataclass(frozen=True)
class DataSource:
    """A folder, the synthetic twins, or (with neither) the Hugging Face Hub."""

    folder: Path | None
    synthetic: bool = False

    @property
    def label(self) -> str:
        if self.synthetic:
            return "synthetic data"
        return "local files" if self.folder else "Hugging Face Hub"


@dataclass(frozen=True)
class TaskData:
    kind: Kind
    classes: tuple[str, ...]
    """The names that reports show. Empty for regression."""
    values: tuple[str, ...]
    """Each class's label as the file writes it."""
    label_range: tuple[float, float] | None
    """The scale of a regression task."""
    splits: dict[str, Examples]
    """`train`, and `dev` and `test` where they exist."""
    max_length: int | None
    """The tokens per sequence that the data calls for, if more than usual."""
    source: str
    """A few words for a caption."""
    notes: tuple[str, ...]
    """What the user should know: what was inferred, skipped or stood in for."""


def find_data_folder(flag: Path | None) -> Path | None:
    """The folder that `--data` or `HARNESS_DATA` names, else `./data` if there is one."""
    for origin, named in (("--data", flag), ("HARNESS_DATA", os.environ.get("HARNESS_DATA"))):
        if named:
            folder = Path(named).expanduser()
            if not folder.is_dir():
                raise InputError(
                    f"{origin} names {folder}, which is not a folder. "
                    "Give the folder that holds the data files, such as ids-sst-train.csv."
                )
            return folder.resolve()
    return Path("data").resolve() if Path("data").is_dir() else None
