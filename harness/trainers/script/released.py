"""Read a script's result from a release that kept no evidence: its log, its folder and the metrics that it stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness.errors import TrialError
from harness.formats import marks
from harness.formats.names import is_loss, is_quality, split_of
from harness.formats.result_files import read_results
from harness.formats.series import Kind, Series, SeriesPoint
from harness.formats.tensorboard_events import is_event_file
from harness.records import ONLY_TASK, Result, metric_name, score_name
from harness.store.ledger import Ledger
from harness.trainers.script import files, sources
from harness.trainers.script.choice import is_candidate, named
from harness.trainers.script.evidence import STREAMS, Printed, StreamReader, Timing, attempt_folders
from harness.trainers.script.logged import PrivateMlflow, TensorBoards
from harness.trainers.script.merging import Doubt, Metric
from harness.trainers.script.reading import EvidenceReading, Reader
from harness.trainers.script.scoring import LONG_OUTPUT, NOTHING_READ, PLACES, ScriptScorer
from harness.trainers.script.sources import EVERY_NAME
from harness.trainers.user.predictions import Rows, released_rows
from harness.trainers.user.process import CUT
from harness.trainers.user.results import find_metric, score

ITS_MLFLOW = "its MLflow calls"


class Released:
    """A `reading.Given`."""

    def __init__(self, result: Result, log: Path, folders: files.Folders, mlflow: PrivateMlflow) -> None:
        self.result, self.log, self.folders, self.mlflow = result, log, folders, mlflow
        self.source = result.tasks[ONLY_TASK].source

    @cached_property
    def output(self) -> bytes:
        """Both streams together."""
        return self.log.read_bytes() if self.log.exists() else b""

    @property
    def has_whole_output(self) -> bool:
        return self.log.exists() and CUT not in self.output

    def real_score(self, metrics: Sequence[Metric]) -> Metric | None:
        """The metric that was scored then, unless it is no metric, or may be the training set's and has a rival."""
        name = self.result.tasks[ONLY_TASK].metric
        if not is_quality(name):
            return None
        for rival in metrics if split_of(name) not in ("dev", "test") else ():
            beats_a_loss = is_loss(name) and not is_loss(rival.name) and not rival.split
            if is_quality(rival.name) and (rival.split in ("dev", "test") or beats_a_loss):
                return None
        score = named(name, metrics)
        return score if score and is_candidate(score.final) and marks.EARLY not in score.final.marks else None

    def file_names(self, named_only: bool) -> list[str]:
        names = list(map(self.folders.name, self.folders.own_files()))
        if self.source not in (*STREAMS, ITS_MLFLOW, "predictions.csv", *names):
            names.append(self.source)
        return [name for name in names if named_only or files.may_hold_results(name)]

    def file(self, name: str) -> list[Series]:
        path = self.folders.path(name)
        is_there = name.startswith(files.OWN) and path.is_file()
        return read_results(path, name) if is_there else self._stored(name, "file")

    def printed(self, pattern: str) -> list[Printed]:
        if not self.has_whole_output and pattern == EVERY_NAME:
            return [Printed(series=self._stored(self.source, "printed") if self.source in STREAMS else [])]
        reader = StreamReader("its output", [pattern])
        reader.feed(self.output + b"\n")
        return [reader.printed[pattern]]

    def logged(self) -> list[Series]:
        logged = self.mlflow.series(resumed=True)
        if not logged and self.source == ITS_MLFLOW:
            logged = self._stored("MLflow", "mlflow")
        return [*logged, *TensorBoards().series(filter(is_event_file, self.folders.own_files()))]

    def _stored(self, source: str, kind: Kind) -> list[Series]:
        """The metrics as they were read then. The curve may have come from another source."""
        computed = self.result.tasks[ONLY_TASK].computed_metrics
        found = []
        for key, last in self.result.metrics.items():
            name = metric_name(key)
            if key == score_name("dev") or name in computed:
                continue
            values = [
                (epoch.number, epoch.metrics[key]) for epoch in self.result.epochs if key in epoch.metrics
            ]
            if not values or values[-1][1] != last:
                values = [(len(self.result.epochs) + 1, last)]
            points = [SeriesPoint(float("nan") if value is None else value, place) for place, value in values]
            given = frozenset({marks.PLAIN, marks.LISTED})
            found.append(Series(name, source, kind, split_of(name), marks=given, points=points, key=name))
        return found


def is_released(ledger: Ledger, key: str) -> bool:
    """Whether a script's result was stored by a release that kept no evidence."""
    return not attempt_folders(ledger.evidence(key))


class ReleasedScorer(ScriptScorer):
    """Scores a result that has no evidence. What is found depends on the study, so a migration cannot do this."""

    @cached_property
    def released(self) -> Released:
        stored = self.ledger.result(self.key) or NOTHING_READ
        return Released(stored, self.ledger.log(self.key), self.reader.folders, self.mlflow)

    @property
    def _is_read_as_then(self) -> bool:
        """Whether the study's `metrics` is what it was when the result was stored."""
        return self.wanted == self.ledger.trial(self.key)["metrics"]

    def lacks(self) -> str:
        if self._is_read_as_then:
            return ""
        if sources.printed_patterns(self.wanted) and not self.released.has_whole_output:
            return LONG_OUTPUT
        for kind in ("mlflow", "tensorboard"):
            if sources.needs(self.wanted, kind) and all(
                series.kind != kind for series in self.released.logged()
            ):
                return f"what they logged {PLACES[kind]}"
        return super().lacks()

    def _lacks_file(self, path: str) -> bool:
        names = self.released.file_names(named_only=True)
        return not self.reader.folders.matching(self.reader.glob_for(path), names)

    def _read(self, reader: Reader) -> EvidenceReading:
        return reader.read(self.released)

    def _streams(self) -> list[Iterator[bytes]]:
        return [iter([self.released.output, b"\n"])]

    def _kept_path(self, name: str) -> Path:
        return self.reader.folders.path(name)

    def _prediction_rows(self, stored: Result) -> Rows | None:
        if stored.has_predictions and "dev" not in self._prediction_files:
            return released_rows(self.ledger, self.key, stored)
        return super()._prediction_rows(stored)

    def _find_score(self, metrics: Sequence[Metric], reading: EvidenceReading) -> Metric | None:
        kept = None if self.scoring.objective else self.released.real_score(metrics)
        return kept or super()._find_score(metrics, reading)

    def _timing(self, stored: Result) -> Timing:
        if not stored.epochs:
            return super()._timing(stored)
        first = stored.epochs[0]
        stamps = [(epoch.finished_at, epoch.seconds) for epoch in stored.epochs]
        return Timing(trained_by=first.trained_by, stamps=stamps, since=first.finished_at - first.seconds)

    def _doubt_text(self, doubt: Doubt) -> str:
        then = self.released.result.tasks[ONLY_TASK].metric
        if self.scoring.objective or not then:
            return str(doubt)
        return f"{doubt}. An earlier release took '{then}' for it"

    def scored(self, stored: Result) -> Result:
        # The stored notes are about the predictions as they were read then, and those are read anew.
        without_notes = stored.model_copy(update={"notes": ()})
        now = super().scored(without_notes if stored.has_predictions else stored)
        return self._as_released(now, stored)

    def _as_released(self, now: Result, stored: Result) -> Result:
        """A result that an earlier release scored rightly keeps its other columns too. Any other says so."""
        task, total = now.tasks[ONLY_TASK], score_name("dev")
        name = find_metric(self.scoring.objective or stored.tasks[ONLY_TASK].metric, stored.metrics)
        if name is None or not self._is_read_as_then:
            return now
        with suppress(TrialError):
            then = score(stored, name, self.scoring)
            if name == task.metric and then.metrics[total] == now.metrics[total]:
                if then.tasks[ONLY_TASK].kind != task.kind or self.scoring.report_on == "test":
                    return now
                kept = task.model_copy(update={"source": stored.tasks[ONLY_TASK].source})
                origins = {
                    key: origin
                    for key, origin in now.origins.items()
                    if then.metrics.get(key) == now.metrics[key]
                }
                return then.model_copy(update={"tasks": {ONLY_TASK: kept}, "origins": origins})
        then_read = (
            f"scored these runs on '{name}'" if name != task.metric else f"took another number for '{name}'"
        )
        note = f"An earlier release {then_read}. Their output has been read again, and the score is {task.metric}."
        return now.model_copy(update={"notes": (*now.notes, note)})
