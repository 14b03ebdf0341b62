"""Find a script's results among its files, its printed lines and its MLflow calls, while it runs and after."""

import glob
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.data.readers.formats import read_sheet
from harness.data.task import FileFormat
from harness.errors import InputError, NoMetricError, TrialError
from harness.records import EpochResult, Result
from harness.spec.overrides import flatten
from harness.trainers.script.points import Printed, Series, file_records
from harness.trainers.user.attempt import Attempt
from harness.trainers.user.results import (
    Curve,
    default_objective,
    find_metric,
    named_metrics,
    unscored_result,
)
from harness.trainers.user.tracer.sitecustomize import ABSENT, signature

if TYPE_CHECKING:
    from harness.trainers.script.trainer import ScriptTrial

PREDICTIONS_FILE = "predictions.csv"
SUFFIXES = (".json", ".jsonl", ".csv")
RESULTS_FILE = re.compile(r"metric|result|score|history|summary|trainer_state", re.IGNORECASE)
OTHER_FILE = re.compile(r"config|args|param|token|vocab|pred|submission|index|label|meta", re.IGNORECASE)
METRIC_LIKE = re.compile(
    r"acc|loss|f1|auc|err|mse|mae|r2|bleu|rouge|ppl|perplexity|recall|precision|reward|score", re.I
)
MAX_FILE_BYTES = 50_000_000
"""A larger file is only read if `metrics` names it."""
LOOK_SECONDS = 0.2


class Outputs:
    def __init__(self, attempt: Attempt, trial: "ScriptTrial") -> None:
        self.attempt, self.trial, self.mlflow = attempt, trial, trial.mlflow(attempt.ledger)
        self.settings = flatten(trial.config) | {"seed": trial.seed}
        self.settings |= {
            re.sub(r".*\.", "", key).replace("-", "_"): value for key, value in self.settings.items()
        }
        self.printed = {name: Printed(Series(name, self.settings)) for name in ("stdout", "stderr")}
        self.curve = Curve(attempt.ledger, trial.key)
        self.pattern = trial.metrics_pattern(attempt.ledger)
        self._before = {
            path: (signature(str(path)), path.read_bytes()) for path in self._named() if self._outside(path)
        }
        """The files that `metrics` names, as an earlier run left them."""
        self._read: dict[Path, tuple[str, Series]] = {}
        self._problems: dict[Path, str] = {}
        self._earlier: list[EpochResult] | None = None
        self._published: list[EpochResult] = []
        self._times = [time.time()]
        self._look_at = 0.0

    def received(self, stream: str, data: bytes) -> None:
        if self.trial.metrics in (None, "stdout"):
            self.printed[stream].feed(data)

    def look(self) -> None:
        """Publish the curve so far, for pruning and for MLflow."""
        if (began := time.monotonic()) < self._look_at:
            return
        points = self._points(self._sources())
        if points != self._published:
            self.curve.write(points)
            self._published = points
        self.attempt.channel.report(len(points), 0, now=True)
        self._look_at = time.monotonic() + max(LOOK_SECONDS, 10 * (time.monotonic() - began))

    def result(self) -> Result:
        for printed in self.printed.values():
            printed.feed(b"\n")
        sources, predictions = self._sources(), self._predictions()
        if not sources and (predictions is None or self.trial.metrics):
            raise NoMetricError(self._nothing_found())
        final, source = (sources[0].final, sources[0].source) if sources else ({}, PREDICTIONS_FILE)
        job, objective = self.attempt.job, self.trial.objective
        return unscored_result(
            job, named_metrics(final), self._points(sources), predictions, objective, source
        )

    def _nothing_found(self) -> str:
        if self._problems:
            return f"its results cannot be read: {next(iter(self._problems.values())).rstrip('.')}"
        if self.pattern:
            left = ". The file that is there is from an earlier run" if self._before else ""
            return f"it wrote no metric to {self.trial.metrics}{left}. Check the path that 'metrics' names"
        places = {"stdout": "in its output", "mlflow": "in its MLflow calls"}
        place = places.get(self.trial.metrics or "", "in its files, its output or its MLflow calls")
        return (
            f"no metric was found {place}. "
            "Print lines such as accuracy=0.9, write metrics.json to {dir}, or set 'metrics' to its file"
        )

    def _sources(self) -> list[Series]:
        """Those that hold a metric, with the one to take the result from first."""
        wanted = self.trial.metrics
        files = {
            path: self._file(path)
            for path in (self._named() if self.pattern else [] if wanted else self._found())
        }
        likely = [series for path, series in files.items() if self.pattern or _is_likely(path, series)]
        logged = Series("its MLflow calls", self.settings, rewinds=self.attempt.resumed)
        for record in self.mlflow.records() if wanted in (None, "mlflow") else ():
            logged.add(record)
        stdout, stderr = (printed.series for printed in self.printed.values())
        others = [series for series in files.values() if not any(series is item for item in likely)]
        usable = [
            item
            for item in (*likely, stdout, logged, stderr, *others)
            if default_objective(named_metrics(item.last))
        ]
        usable.sort(key=self._rank)
        used = [*usable[:1], *self._curve_source(usable)]
        shared = [
            path
            for path, series in files.items()
            if self._outside(path) and any(series is item for item in used)
        ]
        self.attempt.require_own(list(map(str, shared)))
        return usable

    def _rank(self, series: Series) -> tuple[bool, bool]:
        """A source that lacks the objective, or has only train metrics, gives way to any other."""
        keys, objective = named_metrics(series.last), self.trial.objective
        return bool(objective and not find_metric(objective, keys)), all(
            key.startswith("train/") for key in keys
        )

    def _outside(self, path: Path) -> bool:
        return not path.is_relative_to(self.attempt.folder)

    def _named(self) -> list[Path]:
        """The files that `metrics` names, the newest first. A relative path may also be within `{dir}`."""
        if self.pattern is None:
            return []
        for folder in (self.attempt.folder, self.attempt.project.folder):
            matches = (
                Path(os.path.normpath(folder / match))
                for match in glob.glob(self.pattern, root_dir=folder, recursive=True)
            )
            if found := [path for path in matches if path.is_file()]:
                return sorted(found, key=lambda path: -path.stat().st_mtime_ns)
        return []

    def _found(self) -> list[Path]:
        """The files of this trial that could hold its results: in `{dir}` first, and final ones before logs."""
        inside = [Path(folder, name) for folder, _, names in os.walk(self.attempt.folder) for name in names]
        paths = [
            path
            for path in (*inside, *map(Path, self.attempt.trace.written))
            if path.suffix in SUFFIXES and not path.is_relative_to(self.mlflow.folder)
            if RESULTS_FILE.search(path.stem) or not OTHER_FILE.search(path.stem)
            if (seen := signature(str(path))) not in (ABSENT, "") and int(seen.split(":")[0]) < MAX_FILE_BYTES
        ]

        def order(path: Path) -> tuple[Any, ...]:
            later = [
                -int(number) for number in re.findall(r"(?:checkpoint|version|epoch)\W?_?(\d+)", str(path))
            ]
            return (
                self._outside(path),
                not RESULTS_FILE.search(path.stem),
                len(path.parts),
                SUFFIXES.index(path.suffix),
                later,
                path.name,
            )

        return sorted(paths, key=order)

    def _file(self, path: Path) -> Series:
        seen = signature(str(path))
        if path not in self._read or self._read[path][0] != seen:
            name = (
                self.attempt.project.name(path)
                if self._outside(path)
                else f"{{dir}}/{path.relative_to(self.attempt.folder)}"
            )
            series = Series(name, self.settings, rewinds=self.attempt.resumed)
            self._problems.pop(path, None)
            try:
                if self._before.get(path, ("",))[0] != seen:
                    for record in file_records(path, self._old_lines(path)):
                        series.add(record)
            except (InputError, OSError, UnicodeError) as error:
                self._problems[path] = str(error)
            self._read[path] = seen, series
        return self._read[path][1]

    def _old_lines(self, path: Path) -> int:
        """How many of a file's lines were there before the script appended to it."""
        size, old = self.attempt.trace.written.get(str(path)), self._before.get(path, ("", b""))[1]
        if size is not None:
            return path.read_bytes()[:size].count(b"\n") if size else 0
        content = path.read_bytes() if old else b""
        return old.count(b"\n") if len(content) > len(old) and content.startswith(old) else 0

    def _curve_source(self, sources: list[Series]) -> list[Series]:
        """The first source with more than one point, since a file of final results holds no curve."""
        return [series for series in sources if len(series.points) > 1 and series.source != "stderr"][
            :1
        ] or sources[:1]

    def _points(self, sources: list[Series]) -> list[EpochResult]:
        if not sources:
            return []
        (series,) = self._curve_source(sources)
        rows, now = series.points, time.time()
        if self._earlier is None:
            self._earlier = self.curve.before(rows[0].position)
        earlier = self._earlier if series.source in self.printed else []
        # Points that arrive together share the time since the last look.
        latest, new = self._times[-1], len(rows) + 1 - len(self._times)
        self._times += [latest + (now - latest) * (index + 1) / new for index in range(new)]
        return earlier + [
            EpochResult(
                number=len(earlier) + index + 1,
                position=row.position,
                stage="train",
                steps=1,
                seconds=self._times[index + 1] - self._times[index],
                finished_at=self._times[index + 1],
                trained_by=self.attempt.job.trained_by,
                metrics=named_metrics(row.values),
            )
            for index, row in enumerate(rows)
        ]

    def _predictions(self) -> dict[str, Any] | None:
        if not (path := self.attempt.folder / PREDICTIONS_FILE).is_file():
            return None
        try:
            sheet = read_sheet(path, FileFormat(header=True), ["label", "prediction"])
        except InputError as error:
            raise TrialError(str(error).rstrip(".")) from None
        columns: dict[str, Any] = {
            name.lower(): cells.to_pylist() for name, cells in zip(sheet.names, sheet.columns, strict=True)
        }
        if not {"label", "prediction"} <= columns.keys():
            self.attempt.notes.append(
                f"{PREDICTIONS_FILE} is not used: it needs the columns 'label' and 'prediction'."
            )
            return None
        with suppress(ValueError):
            both = np.array([columns["label"], columns["prediction"]], np.float64)
            whole = np.isfinite(both).all() and (both == both.round()).all()
            columns["label"], columns["prediction"] = both.astype(np.int64) if whole else both
        return columns


def _is_likely(path: Path, series: Series) -> bool:
    return bool(RESULTS_FILE.search(path.stem)) or any(map(METRIC_LIKE.search, series.last))
