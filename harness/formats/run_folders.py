"""Find the runs below a folder, whichever tools wrote them.

To add a tool, write a module with `read_runs(folder)`, and list that function in `READERS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.formats import (
    huggingface,
    hydra_jobs,
    lightning,
    plain_runs,
    ray_tune,
    sacred,
    tensorboard_events,
    ultralytics,
    wandb_folder,
)
from harness.formats.documents import read_settings
from harness.formats.logged_run import Folder, LoggedRun

Reader = Callable[[Folder], list[LoggedRun]]
"""A function that reads the runs in a folder. The list is empty if the reader's tool did not write the folder."""
READERS: list[Reader] = [
    huggingface.read_runs,
    ray_tune.read_runs,
    ultralytics.read_runs,
    sacred.read_runs,
    wandb_folder.read_runs,
    lightning.read_runs,
    tensorboard_events.read_runs,
]
"""The first reader that knows a folder reads it. TensorBoard is last, since most of the others write events too."""
NO_RUNS = ("__pycache__", "__MACOSX", "node_modules", "site-packages")


@dataclass
class FoundRuns:
    """What lies below a folder."""

    runs: list[LoggedRun] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    """The files in the folders that no reader recognised as a run's."""
    problems: list[str] = field(default_factory=list)
    """A sentence for each file or folder that could not be read."""


def find_runs(root: Path, readers: list[Reader] = READERS) -> FoundRuns:
    """Read every run in and below a folder. Nothing is written, unpickled or run.

    Args:
        root: The folder.
        readers: The readers to try on each folder.

    Example:
        For the last validation loss of each of Lightning's runs::

            {run.path.name: run.results["val_loss"] for run in find_runs(Path("lightning_logs")).runs}
    """
    walk = _Walk(root.resolve(), readers)
    walk.found.runs = lightning.join_resumed(walk.runs_in(Folder(root)))
    return walk.found


@dataclass
class _Walk:
    root: Path
    readers: list[Reader]
    found: FoundRuns = field(default_factory=FoundRuns)
    seen: set[Path] = field(default_factory=set)

    def runs_in(self, folder: Folder) -> list[LoggedRun]:
        """Read the runs in and below a folder, and add to each run the settings that the folder records."""
        try:
            own = next(filter(None, (read(folder) for read in self.readers)), [])
        except (InputError, OSError) as error:
            self.found.problems.append(f"Not read: {str(error).removesuffix('.')}.")
            return []
        if not own:
            self.found.other_files += folder.files
        parts = {part for run in own for part in run.parts}
        below = self._runs_below(folder, parts)
        if any(not run.is_empty for run in below):
            own = [run for run in own if not run.is_empty]
        runs = [*own, *below]
        if hydra_jobs.is_job(folder) and all(run.is_empty for run in runs):
            runs = [plain_runs.read_job(folder, hydra_jobs.TOOL)]
        has_own_record = any(run.settings and run.tool != tensorboard_events.TOOL for run in own)
        if runs and (hydra_jobs.is_job(folder) or not has_own_record):
            self._add_settings(folder, runs)
        return runs

    def _runs_below(self, folder: Folder, parts: set[Path]) -> list[LoggedRun]:
        runs, empty = [], []
        for path in folder.subfolders:
            if path in parts or any(path in part.parents for part in parts) or not self._is_new(path):
                continue
            subfolder = Folder(path)
            problems = len(self.found.problems)
            runs += self.runs_in(subfolder)
            if len(self.found.problems) == problems and not subfolder.names:
                empty.append(path)
        beside = [run for run in runs if run.path.parent == folder.path]
        if beside:
            runs += [LoggedRun(path, beside[0].tool) for path in empty]
        return runs

    def _is_new(self, path: Path) -> bool:
        """Whether to read the folder at `path`. If so, the folder is recorded as seen.

        A folder is skipped if it was seen already, is named in `NO_RUNS`, or is only an alias such as `latest-run`.
        """
        place = path.resolve()
        is_alias = path.is_symlink() and (place.is_relative_to(self.root) or self.root.is_relative_to(place))
        if is_alias or place in self.seen or path.name in NO_RUNS:
            return False
        self.seen.add(place)
        return True

    def _add_settings(self, folder: Folder, runs: list[LoggedRun]) -> None:
        """Add to each run the settings in the folder's settings files or Hydra record. A run's own settings win."""
        settings: dict[str, Any] = {}
        try:
            if hydra_jobs.is_job(folder):
                settings = hydra_jobs.job_settings(folder)
            else:
                for path in folder.files:
                    if plain_runs.SETTINGS_FILE.fullmatch(path.name):
                        settings |= read_settings(path)
        except (InputError, OSError) as error:
            self.found.problems.append(f"Not read: {str(error).removesuffix('.')}.")
        for run in runs:
            run.settings = settings | run.settings
