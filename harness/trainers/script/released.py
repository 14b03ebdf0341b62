"""Score a script's result that was stored by an earlier release, which kept no evidence.

What remains of such a trial is its log, its own folder, and the metrics as that release read them.
"""

from collections.abc import Iterator, Sequence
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
from harness.trainers.script.missing_score import IN_SOURCE
from harness.trainers.script.reading import EvidenceReading, Reader
from harness.trainers.script.scoring import LONG_OUTPUT, NOTHING_READ, ScriptScorer
from harness.trainers.script.sources import EVERY_NAME
from harness.trainers.user.predictions import Rows, released_rows
from harness.trainers.user.process import CUT
from harness.trainers.user.results import find_metric, score

MLFLOW_SOURCE = "its MLflow calls"
"""What the earlier release stored as the source of a score that the script logged to MLflow."""


class Released:
    """What an earlier release kept of a trial, in place of evidence. Implements `reading.AttemptEvidence`.

    Args:
        result: The result as the earlier release stored it.
        log: The trial's log, which holds both output streams.
        folders: The trial's own folder and working directory.
        mlflow: The store that received the script's own MLflow calls.
    """

    def __init__(self, result: Result, log: Path, folders: files.Folders, mlflow: PrivateMlflow) -> None:
        self.result = result
        self.log = log
        self.folders = folders
        self.mlflow = mlflow
        self.source = result.tasks[ONLY_TASK].source
        """Where the earlier release found the score: a stream, a file's name, or `MLFLOW_SOURCE`."""

    @cached_property
    def output(self) -> bytes:
        """The script's standard output and standard error, as the log interleaves the two."""
        if not self.log.exists():
            return b""
        return self.log.read_bytes()

    @property
    def has_whole_output(self) -> bool:
        """Whether the log exists, and was short enough to be kept without a cut."""
        return self.log.exists() and CUT not in self.output

    def trusted_score(self, metrics: Sequence[Metric]) -> Metric | None:
        """The metric that the earlier release chose as the score, or None if that choice cannot be trusted.

        The choice is not trusted if the number is no measure of quality, or if it may be the training set's and
        another metric is a likelier score.
        """
        name = self.result.tasks[ONLY_TASK].metric
        if not is_quality(name):
            return None
        may_be_training = split_of(name) not in ("dev", "test")
        if may_be_training and any(_is_likelier_score(rival, name) for rival in metrics):
            return None
        metric = named(name, metrics)
        if metric and is_candidate(metric.final) and marks.EARLY not in metric.final.marks:
            return metric
        return None

    def file_names(self, named_only: bool) -> list[str]:
        """The files in the trial's own folder, and the file that the stored score came from."""
        names = list(map(self.folders.name, self.folders.own_files()))
        if self.source not in (*STREAMS, MLFLOW_SOURCE, "predictions.csv", *names):
            names.append(self.source)
        return [name for name in names if named_only or files.may_hold_results(name)]

    def file(self, name: str) -> list[Series]:
        """The series in the file `name`, if the trial's own folder still holds the file.

        Any other file may have changed since the trial ran, so the stored metrics are returned instead.
        """
        path = self.folders.path(name)
        if name.startswith(files.OWN) and path.is_file():
            return read_results(path, name)
        return self._stored_series(name, "file")

    def printed(self, pattern: str) -> list[Printed]:
        """The log's series. Where the log is cut or gone and no pattern is given, the stored metrics stand in."""
        if self.has_whole_output or pattern != EVERY_NAME:
            reader = StreamReader("its output", [pattern])
            reader.feed(self.output + b"\n")
            return [reader.printed[pattern]]
        if self.source in STREAMS:
            return [Printed(series=self._stored_series(self.source, "printed"))]
        return [Printed()]

    def logged(self) -> list[Series]:
        """The series that the script logged to MLflow and to TensorBoard."""
        in_mlflow = self.mlflow.series(resumed=True)
        if not in_mlflow and self.source == MLFLOW_SOURCE:
            in_mlflow = self._stored_series("MLflow", "mlflow")
        event_files = filter(is_event_file, self.folders.own_files())
        return [*in_mlflow, *TensorBoards().series(event_files)]

    def _stored_series(self, source: str, kind: Kind) -> list[Series]:
        """The metrics that the earlier release stored, as if read from the given source."""
        computed = self.result.tasks[ONLY_TASK].computed_metrics
        plainly_given = frozenset({marks.PLAIN, marks.LISTED})
        found = []
        for key in self.result.metrics:
            name = metric_name(key)
            if key == score_name("dev") or name in computed:
                continue
            points = self._stored_points(key)
            found.append(
                Series(name, source, kind, split_of(name), marks=plainly_given, points=points, key=name)
            )
        return found

    def _stored_points(self, key: str) -> list[SeriesPoint]:
        """The points of the stored metric `key`.

        A stored curve that does not end on the metric's final value came from a different source. Only the final
        value is returned then.
        """
        epochs = self.result.epochs
        final = self.result.metrics[key]
        values = [(epoch.number, epoch.metrics[key]) for epoch in epochs if key in epoch.metrics]
        if not values or values[-1][1] != final:
            values = [(len(epochs) + 1, final)]
        return [SeriesPoint(float("nan") if value is None else value, place) for place, value in values]


def _is_likelier_score(rival: Metric, name: str) -> bool:
    """Whether `rival` is a likelier score than the metric `name`, which may have been measured on the training set."""
    if not is_quality(rival.name):
        return False
    if rival.split in ("dev", "test"):
        return True
    return is_loss(name) and not is_loss(rival.name) and not rival.split


def is_released(ledger: Ledger, key: str) -> bool:
    """Whether a script's result was stored by a release that kept no evidence."""
    return not attempt_folders(ledger.evidence(key))


class ReleasedScorer(ScriptScorer):
    """Scores a result that an earlier release stored without evidence.

    The score depends on the study's settings, so a migration of the store cannot compute it in advance.
    """

    @cached_property
    def released(self) -> Released:
        """What remains of the trial, which is read in place of evidence."""
        stored = self.ledger.result(self.key) or NOTHING_READ
        return Released(stored, self.ledger.log(self.key), self.reader.folders, self.mlflow)

    @property
    def _has_same_metrics_key(self) -> bool:
        """Whether the study's `metrics` is the same as when the result was stored."""
        return self.wanted == self.ledger.trial(self.key)["metrics"]

    def missing_evidence(self) -> str:
        if self._has_same_metrics_key:
            return ""
        if sources.printed_patterns(self.wanted) and not self.released.has_whole_output:
            return LONG_OUTPUT
        for kind in ("mlflow", "tensorboard"):
            if not sources.needs(self.wanted, kind):
                continue
            if all(series.kind != kind for series in self.released.logged()):
                return f"what they logged {IN_SOURCE[kind]}"
        return super().missing_evidence()

    def _is_file_missing(self, path: str) -> bool:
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
        """The metric to score. Without an objective, the earlier release's choice stands if that can be trusted."""
        if not self.scoring.objective:
            earlier_choice = self.released.trusted_score(metrics)
            if earlier_choice:
                return earlier_choice
        return super()._find_score(metrics, reading)

    def _timing(self, stored: Result) -> Timing:
        if not stored.epochs:
            return super()._timing(stored)
        first = stored.epochs[0]
        stamps = [(epoch.finished_at, epoch.seconds) for epoch in stored.epochs]
        return Timing(trained_by=first.trained_by, stamps=stamps, since=first.finished_at - first.seconds)

    def _doubt_text(self, doubt: Doubt) -> str:
        earlier_choice = self.released.result.tasks[ONLY_TASK].metric
        if self.scoring.objective or not earlier_choice:
            return str(doubt)
        return f"{doubt}. An earlier release took '{earlier_choice}' for it"

    def scored(self, stored: Result) -> Result:
        """The result read anew, and compared with what the earlier release made of the same trial.

        If the two scores agree, the result keeps the earlier release's other metrics too, so that a table's
        columns stay as they were. If the scores differ, the result gets a note that says so.
        """
        if stored.has_predictions:
            # The stored notes are about the predictions as they were read then, and these are read anew.
            reread = super().scored(stored.model_copy(update={"notes": ()}))
        else:
            reread = super().scored(stored)
        earlier_name = find_metric(self.scoring.objective or stored.tasks[ONLY_TASK].metric, stored.metrics)
        if earlier_name is None or self.scoring.reach is not None or not self._has_same_metrics_key:
            return reread
        task = reread.tasks[ONLY_TASK]
        if earlier_name != task.metric:
            return _with_change_note(reread, f"scored these runs on '{earlier_name}'")
        earlier = self._earlier_result_if_equal(stored, reread)
        if earlier is None:
            return _with_change_note(reread, f"took another number for '{earlier_name}'")
        if earlier.tasks[ONLY_TASK].kind != task.kind or self.scoring.report_on == "test":
            return reread
        task = task.model_copy(update={"source": stored.tasks[ONLY_TASK].source})
        origins = {
            key: origin
            for key, origin in reread.origins.items()
            if earlier.metrics.get(key) == reread.metrics[key]
        }
        return earlier.model_copy(update={"tasks": {ONLY_TASK: task}, "origins": origins})

    def _earlier_result_if_equal(self, stored: Result, reread: Result) -> Result | None:
        """The stored metrics, scored on the same metric as `reread`. None unless that gives the same score."""
        try:
            earlier = score(stored, reread.tasks[ONLY_TASK].metric, self.scoring)
        except TrialError:
            return None
        total = score_name("dev")
        if earlier.metrics[total] != reread.metrics[total]:
            return None
        return earlier


def _with_change_note(result: Result, what_the_release_did: str) -> Result:
    """A result with a note that the score differs from the score that an earlier release gave."""
    note = (
        f"An earlier release {what_the_release_did}. Their output has been read again, "
        f"and the score is {result.tasks[ONLY_TASK].metric}."
    )
    return result.model_copy(update={"notes": (*result.notes, note)})
