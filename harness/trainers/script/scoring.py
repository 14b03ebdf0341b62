"""Score a script's finished trial from its evidence, or ask which number is meant."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.errors import Candidate, Question, suggest
from harness.formats.console import Lines
from harness.formats.patterns import nearest_lines
from harness.metrics import METRICS
from harness.records import ONLY_TASK, EpochResult, Result, TaskInfo, dev_key
from harness.store.ledger import Ledger
from harness.trainers.script import files, sources
from harness.trainers.script.choice import is_candidate
from harness.trainers.script.evidence import STREAMS, Kept, Timing, attempt_folders
from harness.trainers.script.logged import PrivateMlflow
from harness.trainers.script.merging import Doubt, Metric, metrics_of
from harness.trainers.script.questions import candidates
from harness.trainers.script.reading import EvidenceReading, Reader, Stored
from harness.trainers.script.results import find_score, score_label, unscored
from harness.trainers.user.predictions import Rows, TrialPredictions, file_rows, judged
from harness.trainers.user.results import Scoring, default_objective, find_metric

NOTHING_READ = Result(
    tasks={ONLY_TASK: TaskInfo(kind=None, metric="")},
    epochs=(),
    selected_epoch=0,
    metrics={},
    has_predictions=False,
)
"""What is stored as a script's result. Its numbers are in its evidence."""
COMPUTED = {name for names in METRICS.values() for name in names}
LONG_OUTPUT = "the whole of their long output"
SEARCHED_LINES = 20_000
PLACES = {"stdout": "in its output", "mlflow": "in its MLflow calls", "tensorboard": "in TensorBoard's files"}


def curve_so_far(
    reading: EvidenceReading, given: Mapping[str, Any], objective: str | None, timing: Timing
) -> Sequence[EpochResult]:
    """The points of a trial that is still running."""
    metrics, chosen = metrics_of(reading.series, given), None
    with suppress(Doubt):
        chosen = find_score(metrics, objective, unread="")
    return unscored(metrics, chosen, score_label(chosen, objective) if chosen else "", timing).epochs


class ScriptScorer:
    """Reads one finished trial's evidence as a study asks. `released.py` adapts this to results without evidence."""

    def __init__(
        self,
        ledger: Ledger,
        key: str,
        reader: Reader,
        mlflow: PrivateMlflow,
        scoring: Scoring,
        given: Mapping[str, Any],
    ) -> None:
        """`given` is the recipe, with the seed."""
        self.ledger, self.key, self.reader, self.mlflow = ledger, key, reader, mlflow
        self.scoring, self.given, self.wanted = scoring, given, reader.wanted
        self.attempts = [Stored(folder, reader.folders) for folder in attempt_folders(ledger.evidence(key))]
        self.kept = self.attempts[-1].kept if self.attempts else Kept()
        self._unused_predictions: list[str] = []
        """A note for each predictions file that lacks its columns."""

    def lacks(self) -> str:
        """The evidence that the study's `metrics` needs and that was not kept, for a message. Empty if all is there."""
        patterns = sources.printed_patterns(self.wanted)
        if not all(stored.folder.can_read(pattern) for stored in self.attempts for pattern in patterns):
            return LONG_OUTPUT
        return next(filter(self._lacks_file, sources.named_files(self.wanted)), "")

    def _lacks_file(self, path: str) -> bool:
        folders, pattern = self.reader.folders, self.reader.glob_for(path)
        if path in self.kept.sought or folders.matching(
            pattern, self.attempts[-1].file_names(named_only=True)
        ):
            return False
        # A path that names no file at all is a mistake, and worth no training.
        return bool(folders.matching(pattern, self.kept.unkept) or folders.on_disk(pattern))

    def _read(self, reader: Reader) -> EvidenceReading:
        reading = EvidenceReading()
        for stored in self.attempts:
            reading = reading.then(reader.read(stored), stored.folder.found_files.exists())
        return reading

    def _metrics(self, reading: EvidenceReading) -> list[Metric]:
        return metrics_of(reading.series, self.kept.parsed.get("numbers", {}) | dict(self.given))

    def scored(self, stored: Result) -> Result:
        """Raises `Question` where the evidence does not settle the score."""
        reading, objective = self._read(self.reader), self.scoring.objective
        metrics, rows, chosen = self._metrics(reading), self._prediction_rows(stored), None
        try:
            chosen = self._find_score(metrics, reading)
        except Doubt as doubt:
            has_rival = any(
                is_candidate(s) and s.split != "train" for metric in metrics for s in metric.series
            )
            if rows is None or (objective not in COMPUTED and (objective or has_rival)):
                raise self._question(doubt, metrics, reading) from None
        label = score_label(chosen, objective) if chosen else ""
        is_computed = rows is not None and objective in COMPUTED and label != objective
        if is_computed or (chosen and rows is not None and not objective and chosen.split == "train"):
            chosen, label = None, ""
        origin = " and ".join(files.PREDICTIONS[split] for split in self._prediction_files or ["dev"])
        predictions = TrialPredictions.read(rows, objective or label, origin)
        if not chosen:
            computed = predictions.metrics if predictions else {}
            found = find_metric(objective, computed) if objective else default_objective(computed)
            if found is None:
                raise self._lack(metrics, reading)
            label = found
        from_curve = bool(
            chosen and len(chosen.curve.points) > 1 and (self.scoring.best or self.scoring.mean_of_last)
        )
        result = unscored(metrics, chosen, label, self._timing(stored), from_curve)
        fields = {"seconds": stored.seconds, "hardware": stored.hardware, "crash": self.kept.crash}
        result = result.model_copy(
            update=fields | {"notes": tuple(dict.fromkeys([*stored.notes, *self._unused_predictions]))}
        )
        return judged(result, label, self.scoring, predictions, self.ledger, self.key)

    def _find_score(self, metrics: Sequence[Metric], reading: EvidenceReading) -> Metric | None:
        return find_score(metrics, self.scoring.objective, reading.unread)

    def _timing(self, stored: Result) -> Timing:
        return self.kept.timing

    def _kept_path(self, name: str) -> Path:
        """Where the evidence holds a file that the script wrote."""
        return self.attempts[-1].path(name)

    @cached_property
    def _prediction_files(self) -> dict[str, Path]:
        """The script's files of predictions, by split."""
        paths = {split: self._kept_path(name) for split, name in files.PREDICTIONS.items()}
        return {split: path for split, path in paths.items() if path.is_file()}

    def _prediction_rows(self, stored: Result) -> Rows | None:
        return file_rows(self._prediction_files, files.PREDICTIONS, self._unused_predictions)

    def _question(self, doubt: Doubt, metrics: Sequence[Metric], reading: EvidenceReading) -> Question:
        found = candidates(metrics, doubt.between)
        if not found and not reading.unread:
            return self._lack(metrics, reading)
        unread = [reading.unread.strip()] if reading.unread and not doubt.between else []
        return Question(f"the score is not evident: {self._doubt_text(doubt)}", found, unread)

    def _doubt_text(self, doubt: Doubt) -> str:
        return str(doubt)

    def _lack(self, metrics: Sequence[Metric], reading: EvidenceReading) -> Question:
        """For a trial that gave nothing of what the study names."""
        objective, wanted = self.scoring.objective, self.wanted
        found = candidates(metrics)
        if wanted is not None and (isinstance(wanted, Mapping) or not found):
            found = self._elsewhere()
        sought = objective or ""
        if isinstance(wanted, Mapping):
            name = find_metric(objective, [dev_key(name) for name in wanted]) if objective else None
            name = name if name and name in wanted else next(iter(wanted))
            text, sought = self._not_at(name, wanted[name], reading), str(wanted[name])
        elif reading.problems and (wanted or not metrics):
            text = f"its results cannot be read: {reading.problems[0].rstrip('.')}"
        elif metrics:
            names = [metric.name for metric in metrics if any(map(is_candidate, metric.series))]
            nearest = suggest(str(objective), names) if names else ""
            text = f"it gave no metric '{objective}'. {nearest}".rstrip(".? ")
        elif sources.named_files(wanted):
            text = self._no_file(str(wanted))
        else:
            place = PLACES.get(
                wanted or "", "in its files, its output, its MLflow calls or TensorBoard's files"
            )
            text = (
                f"no metric was found {place}. "
                "Print lines such as accuracy=0.9, write metrics.json to {dir}, or set 'metrics' to its file"
            )
        lines = nearest_lines(sought, self._output()) if sought else []
        return Question(text, found, lines, is_lack=True)

    def _elsewhere(self) -> list[Candidate]:
        """The candidates that the study would have without its `metrics`."""
        everything = Reader(None, self.reader.folders, self.reader.glob_for)
        return candidates(self._metrics(self._read(everything)), can_name=False)

    def _not_at(self, name: str, place: sources.Place, reading: EvidenceReading) -> str:
        if isinstance(place, str):
            return f"no line of its output matches the pattern of '{name}', {place}"
        if not isinstance(place, sources.InFile):
            ((kind, key),) = place.model_dump().items()
            return (
                f"there is no '{key}' {PLACES[kind]}. Only those in {{dir}}, or that Python wrote, are found"
            )
        if reading.problems:
            return f"its results cannot be read: {reading.problems[0].rstrip('.')}"
        keys = [
            series.key
            for series in self._read(Reader(place.file, self.reader.folders, self.reader.glob_for)).series
        ]
        if not keys:
            return self._no_file(place.file)
        return f"{place.file} has no key '{place.key or name}'. {suggest(place.key or name, keys)}".rstrip(
            ".?"
        )

    def _no_file(self, path: str) -> str:
        left = ". The file that is there is from an earlier run" if self.kept.stale else ""
        return f"it wrote no metric to {path}{left}. Check the path that 'metrics' names"

    def _streams(self) -> list[Iterator[bytes]]:
        """The chunks of each output stream."""
        return [self.attempts[-1].folder.chunks(stream) for stream in STREAMS]

    def _output(self) -> Iterator[str]:
        """The last lines of each stream."""
        for stream in self._streams():
            lines = Lines()
            yield from deque(
                (line[-500:] for chunk in stream for _, line in lines.feed(chunk)), SEARCHED_LINES
            )
