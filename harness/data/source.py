"""Where a task's data comes from, and the loaded data that trainers receive."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import InputError
from harness.metrics import Kind

if TYPE_CHECKING:
    from harness.data.examples import Examples

Caps = Mapping[str, Mapping[str, int]]
"""The most rows to use, by data set and then by split."""


@dataclass(frozen=True)
class DataSource:
    """Where catalog data comes from: a folder, the synthetic twins or, with neither, the Hugging Face Hub."""

    folder: Path | None
    synthetic: bool = False

    @property
    def label(self) -> str:
        """A few words that name the source in a caption."""
        if self.synthetic:
            return "synthetic data"
        if self.folder:
            return "local files"
        return "Hugging Face Hub"


@dataclass(frozen=True)
class TaskData:
    """A task's loaded splits, and what the labels mean."""

    kind: Kind
    classes: tuple[str, ...]
    """The class names that reports show. Empty for regression."""
    values: tuple[str, ...]
    """Each class's label, spelled as in the file."""
    label_range: tuple[float, float] | None
    """The two ends of a regression task's scale. None for classification."""
    splits: dict[str, "Examples"]
    """The examples by split: always `train`, and `dev` and `test` if the task has those splits."""
    max_length: int | None
    """The tokens per sequence that long texts such as reviews call for. None leaves the length to the recipe."""
    source: str
    """A few words that name the data's source in a caption."""
    notes: tuple[str, ...]
    """Notes for the user on what was inferred, skipped or replaced by other data."""


def find_data_folder(flag: Path | None) -> Path | None:
    """Return the folder that `--data` or `HARNESS_DATA` names, else `./data`, else None, which means the Hub."""
    for origin, named in (("--data", flag), ("HARNESS_DATA", os.environ.get("HARNESS_DATA"))):
        if named:
            folder = Path(named).expanduser()
            if not folder.is_dir():
                raise InputError(
                    f"{origin} names {folder}, which is not a folder. "
                    "Give the folder that holds the data files, such as ids-sst-train.csv."
                )
            return folder.resolve()
    if Path("data").is_dir():
        return Path("data").resolve()
    return None
