"""The scalars that a script logs to MLflow and to TensorBoard, as series.

Each trial's tracking URI is a folder of its own, in MLflow's file format. Every version of MLflow can write
that, at once and with no database to create.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.files import files_under, matches
from harness.formats.mlflow_folder import RunFolder
from harness.formats.names import split_of
from harness.formats.records import SeriesCollector
from harness.formats.series import Series
from harness.formats.tensorboard_events import EventFile
from harness.records import Attachments
from harness.redaction import REDACTED, Secrets, is_secret_name
from harness.trainers.script.evidence import joined


@dataclass(frozen=True)
class PrivateMlflow:
    """The folder that one trial's script uses as its MLflow tracking store."""

    folder: Path

    @contextmanager
    def environment(self) -> Iterator[dict[str, str]]:
        """Yield the environment variables that make a script log to this folder.

        MLflow refuses a run below any folder named `artifacts`. Such a folder is reached by a temporary link.
        """
        if "artifacts" not in self.folder.parts:
            yield _variables(self.folder)
            return
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".harness-") as scratch:
            # The link is to the folder above, since MLflow makes its default experiment only in a new folder.
            Path(scratch, "trial").symlink_to(self.folder.parent)
            yield _variables(Path(scratch, "trial", self.folder.name))

    def _runs(self) -> list[RunFolder]:
        """The script's runs, the oldest first. Nested runs, as in a search, count only if no outer run has metrics."""
        folders = (path.parent for path in matches(self.folder, "*/*/metrics"))
        runs = [RunFolder(folder) for folder in folders if folder.parent.name != "models"]
        outer = [run for run in runs if not run.is_nested and run.files("metrics")]
        return sorted(outer or runs, key=_first_logged)

    def series(self, resumed: bool) -> list[Series]:
        """The metrics of all the script's runs.

        If the trial `resumed`, a later run continues an earlier one. Otherwise runs are told apart by number.
        """
        runs = self._runs()
        found: list[Series] = []
        for number, run in enumerate(runs, 1):
            variant = () if resumed or len(runs) == 1 else (f"run {number}",)
            found = joined(found, _series_of_run(run, variant), may_resume=True)
        return found

    def hide(self, secrets: Secrets) -> None:
        """Take the secrets out of the params, tags and text artifacts that the script logged."""
        for path in list(files_under(self.folder)):
            with suppress(OSError):
                if _is_secret_entry(path, secrets):
                    path.write_text(REDACTED)
                else:
                    secrets.hide_in_file(path)

    def attachments(self) -> Attachments:
        """The params, tags, artifacts and models that the script logged, for the trial's own MLflow run."""
        params: dict[str, str] = {}
        tags: dict[str, str] = {}
        files: dict[str, Path] = {}
        for run in self._runs():
            params |= run.texts("params")
            tags |= {name: text for name, text in run.texts("tags").items() if not name.startswith("mlflow.")}
            files |= run.files("artifacts")
        for model in matches(self.folder, "*/models/*/"):
            files |= {
                f"models/{model.name}/{name}": path
                for name, path in RunFolder(model).files("artifacts").items()
            }
        return Attachments(params, tags, files)


def _is_secret_entry(path: Path, secrets: Secrets) -> bool:
    """Whether a file is a param or a tag that has both a secret's name and a secret's value, however short."""
    if path.parent.name not in ("params", "tags"):
        return False
    has_secret_name = is_secret_name(path.name) or secrets.is_secret_setting(path.name)
    return has_secret_name and path.read_text("utf-8", errors="replace") in secrets.values


def _series_of_run(run: RunFolder, variant: tuple[str, ...]) -> list[Series]:
    """One MLflow run's metrics as series. Points are numbered across all metrics, in the order of logging."""
    paths, metrics = run.files("metrics"), run.metrics()
    logged = []
    for name in paths:
        with suppress(FileNotFoundError):
            # The time of a metric's file orders the values that were logged within one millisecond.
            written = paths[name].stat().st_mtime_ns
            logged += [
                (item.milliseconds, item.step, written, name, item.value) for item in metrics.get(name, ())
            ]
    logged.sort(key=lambda item: item[:3])
    has_steps = {name for name, history in metrics.items() if any(item.step for item in history)}
    collector, seen = SeriesCollector("MLflow", "mlflow"), set()
    for place, (_, step, _, name, value) in enumerate(logged, 1):
        # A value that was logged with no step is at step 0, however late it came.
        is_timed = name in has_steps and (step > 0 or name not in seen)
        collector.add({"step": step if is_timed else None, name: value}, place, variant=variant)
        seen.add(name)
    return collector.series


def _variables(folder: Path) -> dict[str, str]:
    return {"MLFLOW_TRACKING_URI": folder.as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}


def _first_logged(run: RunFolder) -> int:
    return min((history[0].milliseconds for history in run.metrics().values() if history), default=0)


class TensorBoards:
    """Follows a trial's event files. A folder is a run, as in TensorBoard."""

    def __init__(self) -> None:
        self._files: dict[Path, tuple[EventFile, SeriesCollector]] = {}
        self._count = 0

    def series(self, paths: Iterable[Path]) -> list[Series]:
        """The scalars in these event files so far. Each call reads only what was added since the last."""
        runs: dict[Path, list[Series]] = defaultdict(list)
        for path in sorted(paths):
            if path not in self._files:
                self._files[path] = EventFile(path), SeriesCollector("TensorBoard", "tensorboard")
            events, collector = self._files[path]
            for tag, step, value in events.new_scalars():
                self._count += 1
                collector.add({"step": step, tag: value}, self._count)
            runs[path.parent] = joined(runs[path.parent], collector.series, may_resume=True)
        runs = {folder: found for folder, found in runs.items() if found}
        if len(runs) < 2:
            return [series for found in runs.values() for series in found]
        common = os.path.commonpath(list(runs))
        return [
            _named_after_run(series, os.path.relpath(folder, common))
            for folder, found in runs.items()
            for series in found
        ]


def _named_after_run(series: Series, run: str) -> Series:
    """Add `run`, the folder of a TensorBoard run, to the name or the variant of a series.

    This tells apart the series of one tag in several runs, as Keras logs to `train` and `validation`.
    """
    if run == ".":
        return series
    series = replace(series, key=f"{run}/{series.key}")
    if split_of(run) and not series.split:
        return replace(series, name=series.key, split=split_of(run))
    return replace(series, variant=(run,))
