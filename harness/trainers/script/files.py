"""Find the files in which a script may have left results, and name them."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.files import files_under
from harness.formats.names import is_quality, split_of
from harness.formats.result_files import ending_of, known_endings
from harness.formats.series import Series

RESULTS_FILE = re.compile(r"metric|result|score|history|summary|trainer_state", re.IGNORECASE)
OTHER_FILE = re.compile(r"config|args|param|token|vocab|pred|submission|index|label|meta", re.IGNORECASE)
"""Words in the names of files that hold settings or data, and not results."""
NUMBERED = re.compile(r"((?:checkpoint|version|epoch)\W?_?)(\d+)")
"""A numbered part of a path, such as `checkpoint-500` or `version_3`."""
PREDICTIONS = {"dev": "{dir}/predictions.csv", "test": "{dir}/test_predictions.csv"}
"""The name of the file of predictions, by split."""
OWN = "{dir}/"
"""Starts the name of a file in the trial's own folder."""
SPLIT_RANKS = {"test": 1, "train": 2}
"""Files that are named after these splits are read after all others."""


@dataclass(frozen=True)
class Folders:
    """The two folders that a trial writes to. Converts between a file's path and the name that users see."""

    own: Path
    """The trial's own folder, `{dir}`."""
    work: Path
    """The folder that the script runs in."""

    def name(self, path: Path) -> str:
        """A file's name: `{dir}/results.json`, or the path from the folder that the script runs in."""
        if path.is_relative_to(self.own):
            return OWN + path.relative_to(self.own).as_posix()
        return os.path.relpath(path, self.work)

    def path(self, name: str) -> Path:
        if name.startswith(OWN):
            return self.own / name.removeprefix(OWN)
        return Path(os.path.normpath(self.work / name))

    def own_files(self) -> list[Path]:
        return files_under(self.own)

    def on_disk(self, pattern: str) -> list[Path]:
        """The files on disk that match a glob. A relative glob is tried in `{dir}` first, and then in `work`."""
        for folder in (self.own, self.work):
            matches = glob.glob(pattern, root_dir=folder, recursive=True)
            paths = (Path(os.path.normpath(folder / match)) for match in matches)
            found = [path for path in paths if path.is_file()]
            if found:
                return found
        return []

    def matching(self, pattern: str, names: Iterable[str]) -> list[str]:
        """The `names` that match a glob, as in `on_disk`, whether or not the files still exist."""
        paths = {name: str(self.path(name)) for name in names}
        for folder in (self.own, self.work):
            whole = os.path.normpath(os.path.join(glob.escape(str(folder)), pattern))
            found = [
                name
                for name, path in paths.items()
                if fnmatch.fnmatchcase(path, whole.replace("**/", "*"))
                if "**" in whole or path.count("/") == whole.count("/")
            ]
            if found:
                return found
        return []


def may_hold_results(name: str) -> bool:
    """Whether a file is read without being named in `metrics`: a known format, not named like settings or data."""
    if not ending_of(name):
        return False
    return is_named_like_results(name) or not OTHER_FILE.search(Path(name).stem)


def is_named_like_results(name: str) -> bool:
    return bool(RESULTS_FILE.search(Path(name).stem))


def holds_results(name: str, found: Sequence[Series]) -> bool:
    """Whether the file `name`, from which the series `found` were read, holds results rather than examples or data."""
    if any(series.doubt for series in found):
        return False
    return is_named_like_results(name) or any(is_quality(series.name) for series in found)


def in_order(names: Iterable[str]) -> list[str]:
    """Sort file names, the likeliest source of results first: files in `{dir}`, and final results before logs.

    Of a file that is in each numbered checkpoint, only the latest is kept.
    """
    oldest_first = sorted(names, key=lambda name: [int(number) for _, number in NUMBERED.findall(name)])
    latest = {NUMBERED.sub(r"\1", name): name for name in oldest_first}
    endings = [*known_endings(), ""]

    def rank(name: str) -> tuple[object, ...]:
        path = Path(name)
        return (
            not name.startswith(OWN),
            not is_named_like_results(name),
            len(path.parts),
            endings.index(ending_of(name)),
            SPLIT_RANKS.get(split_of(path.stem), 0),
            name,
        )

    return sorted(latest.values(), key=rank)
