"""Score a script's finished trial from the stored evidence, or ask the user which number is meant."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.errors import Candidate, Question
from harness.metrics import is_standard_metric, usual_direction
from harness.records import ONLY_TASK, EpochResult, Result, TaskInfo, metric_name
from harness.store.ledger import Ledger
from harness.trainers.script import files, sources
from harness.trainers.script.choice import is_candidate
from harness.trainers.script.evidence import STREAMS, Kept, Timing, attempt_folders
from harness.trainers.script.examples import ExampleFile, ExampleSource
from harness.trainers.script.logged import PrivateMlflow
from harness.trainers.script.merging import Doubt, Metric, metrics_of
from harness.trainers.script.missing_score import MissingScore
from harness.trainers.script.questions import candidates
from harness.trainers.script.reading import EvidenceReading, Reader, StoredAttempt
from harness.trainers.script.results import find_score, score_label, unscored
from harness.trainers.user.examples import GivenExamples, is_their_mean, score_with_examples
from harness.trainers.user.predictions import Rows, TrialPredictions, file_rows, score_with_predictions
from harness.trainers.user.results import Scoring, default_objective, find_metric, metric_key, named_metrics

NOTHING_READ = Result(
    tasks={ONLY_TASK: TaskInfo(kind=None, metric="")},
    epochs=(),
    selected_epoch=0,
    metrics={},
    has_predictions=False,
)
"""The result that is stored for every script's trial. It holds no numbers, since these are read from the evidence."""
LONG_OUTPUT = "the whole of their long output"
"""What `missing_evidence` says of trials whose output was too long to keep."""
EXAMPLES = "their scores by example"


def _ask_if_a_loss(given: GivenExamples, result: Result) -> None:
    """Raise a question if the examples would be maximised, though the script reports their mean only as a loss."""
    means = {key: value or 0.0 for key, value in result.metrics.items() if is_their_mean(value, given.scores)}
    directions = {usual_direction(metric_name(key)) for key in means}
    if usual_direction(given.metric) == "minimize" or directions != {"minimize"}:
        return
    key, value = next(iter(means.items()))
    name = metric_name(key)
    raise Question(
        f"the mean of its examples equals its {name}, so it is unclear whether a higher '{given.metric}' is better",
        [
            Candidate(name, value, result.origins.get(key, ""), f"objective: {name}"),
            Candidate(given.metric, given.scores.mean, given.origin, "direction: maximize"),
        ],
    )


def curve_so_far(
    reading: EvidenceReading, given: Mapping[str, Any], objective: str | None, timing: Timing
) -> Sequence[EpochResult]:
    """The curve of a trial that is still running. An unclear score raises no `Doubt` here.

    Args:
        reading: What the script has given so far.
        given: The script's settings. A number that only repeats a setting is no metric.
        objective: The study's `objective`.
        timing: When each point arrived.
    """
    metrics = metrics_of(reading.series, given)
    chosen = None
    with suppress(Doubt):
        chosen = find_score(metrics, objective, unread="")
    return unscored(metrics, chosen, _label(chosen, objective), timing).epochs


def _label(chosen: Metric | None, objective: str | None) -> str:
    """The name under which the chosen metric is reported. Empty if no metric was chosen."""
    if not chosen:
        return ""
    return score_label(chosen, objective)


class ScriptScorer:
    """Scores one finished trial of a script. `ReleasedScorer` adapts this class to results without evidence.

    Args:
        ledger: The store's files.
        key: The key of the trial's result.
        reader: Reads evidence as the study's `metrics` asks.
        mlflow: The store that received the script's own MLflow calls.
        scoring: The study's settings that say which number is the score.
        given: The recipe's settings and the seed. A number that only repeats one of these is no metric.
    """

    def __init__(
        self,
        ledger: Ledger,
        key: str,
        reader: Reader,
        mlflow: PrivateMlflow,
        scoring: Scoring,
        given: Mapping[str, Any],
    ) -> None:
        self.ledger = ledger
        self.key = key
        self.reader = reader
        self.mlflow = mlflow
        self.scoring = scoring
        self.given = given
        self.wanted = reader.wanted
        """The study's `metrics`."""
        self.attempts = [
            StoredAttempt(folder, reader.folders) for folder in attempt_folders(ledger.evidence(key))
        ]
        """The evidence of each attempt at the trial, the oldest first."""
        self.kept = self.attempts[-1].kept if self.attempts else Kept()
        """What the last attempt left, apart from the output."""
        self._prediction_notes: list[str] = []
        """A note for each predictions file that is unused because it lacks a column."""

    def missing_evidence(self) -> str:
        """What the study's `metrics` needs and the store did not keep, for a message. Empty if nothing is missing."""
        patterns = sources.printed_patterns(self.wanted)
        if not all(attempt.folder.can_read(pattern) for attempt in self.attempts for pattern in patterns):
            return LONG_OUTPUT
        for path in sources.named_files(self.wanted):
            if self._is_file_missing(path):
                return path
        if self._are_examples_missing():
            return EXAMPLES
        return ""

    def _are_examples_missing(self) -> bool:
        """Whether the study's `examples` may be in files that were not kept, and that training again would keep."""
        source = self.reader.examples
        if source is None or source.label in self.kept.sought:
            return False
        if isinstance(source.wanted, ExampleFile):
            return self._is_file_missing(source.label)
        return bool(source.among(set(self.kept.unkept) - set(self.attempts[-1].file_names(named_only=True))))

    def _is_file_missing(self, path: str) -> bool:
        """Whether a path under `metrics` names a file that was not kept, and that training again would keep."""
        if path in self.kept.sought:
            return False
        folders = self.reader.folders
        pattern = self.reader.glob_for(path)
        if folders.matching(pattern, self.attempts[-1].file_names(named_only=True)):
            return False
        # A path that names no file at all is a mistake, and worth no training.
        return bool(folders.matching(pattern, self.kept.unkept) or folders.on_disk(pattern))

    def scored(self, stored: Result) -> Result:
        """The trial's result, with the metrics and the score read from the evidence.

        The score is either a number that the script gave, or a metric computed from the script's predictions.

        Raises:
            Question: The evidence does not settle which number is the score.
        """
        objective = self.scoring.objective
        reading = self._read(self.reader)
        metrics = self._metrics_in(reading)
        if self.reader.examples:
            return self._scored_by_examples(self.reader.examples, stored, metrics)
        rows = self._prediction_rows(stored)
        chosen = self._choose_metric(metrics, reading, has_predictions=rows is not None)
        label = _label(chosen, objective)
        origin = " and ".join(files.PREDICTIONS[split] for split in self._prediction_files or ["dev"])
        predictions = TrialPredictions.read(rows, objective or label, origin)
        if not chosen:
            computed = self._computed_score_name(predictions)
            if computed is None:
                raise self._missing_score_question(metrics, reading)
            label = computed
        has_curve = chosen is not None and len(chosen.curve.points) > 1
        from_curve = has_curve and bool(self.scoring.best or self.scoring.mean_of_last)
        result = self._with_facts(unscored(metrics, chosen, label, self._timing(stored), from_curve), stored)
        return score_with_predictions(result, label, self.scoring, predictions, self.ledger, self.key)

    def _scored_by_examples(self, source: ExampleSource, stored: Result, metrics: Sequence[Metric]) -> Result:
        """Score a trial by the mean of its scores by example, as a study with `examples` asks."""
        attempt, objective = self.attempts[-1], self.scoring.objective
        names = source.among(attempt.file_names(named_only=True))
        given, logged, notes = source.read({name: attempt.path(name) for name in names}, objective)
        result = self._with_facts(unscored(metrics, None, given.metric, self._timing(stored)), stored)
        reported = result.metrics.get(metric_key(given.metric))
        if objective and reported is not None and not is_their_mean(reported, given.scores):
            raise Question(
                f"its {objective} is {reported:.6g}, and the mean of its examples is {given.scores.mean:.6g}. With "
                "'examples' the score is that mean, which 'objective' only names. Change or remove one of the two keys",
                [],
            )
        if not (objective or self.scoring.direction or given.direction):
            _ask_if_a_loss(given, result)
        figures = named_metrics(logged)
        fields = {
            "metrics": result.metrics | figures,
            "origins": result.origins | dict.fromkeys(figures, given.origin),
            "notes": (*result.notes, *notes),
        }
        return score_with_examples(
            result.model_copy(update=fields), given, self.scoring, self.ledger, self.key
        )

    def _with_facts(self, result: Result, stored: Result) -> Result:
        """Copy the time, hardware, packages and notes of `stored` to `result`, and add any error that was printed."""
        fields = {
            "seconds": stored.seconds,
            "hardware": stored.hardware,
            "packages": stored.packages,
            "crash": self.kept.crash,
            "notes": tuple(dict.fromkeys([*stored.notes, *self._prediction_notes])),
        }
        return result.model_copy(update=fields)

    def _choose_metric(
        self, metrics: Sequence[Metric], reading: EvidenceReading, has_predictions: bool
    ) -> Metric | None:
        """Choose the score among the metrics that the script gave. None if none fits, or predictions give the score."""
        try:
            chosen = self._find_score(metrics, reading)
        except Doubt as doubt:
            if has_predictions and self._predictions_settle_doubt(metrics):
                return None
            raise self._doubt_question(doubt, metrics, reading) from None
        if chosen and has_predictions and self._prefers_predictions_to(chosen):
            return None
        return chosen

    def _predictions_settle_doubt(self, metrics: Sequence[Metric]) -> bool:
        """Whether the score is computed from the predictions, so that a doubt about the script's numbers is moot."""
        if self.scoring.objective:
            return is_standard_metric(self.scoring.objective)
        all_series = (series for metric in metrics for series in metric.series)
        return not any(is_candidate(series) and series.split != "train" for series in all_series)

    def _prefers_predictions_to(self, chosen: Metric) -> bool:
        """Whether a metric computed from the predictions is a better score than the script's own number.

        That is so if the objective names a computed metric that the script calls something else. Without an
        objective, it is so if the script's number is from the training set.
        """
        objective = self.scoring.objective
        if objective:
            return is_standard_metric(objective) and score_label(chosen, objective) != objective
        return chosen.split == "train"

    def _computed_score_name(self, predictions: TrialPredictions | None) -> str | None:
        """The name of the predictions' metric that is the score. None if the predictions give no such metric."""
        if not predictions:
            return None
        if self.scoring.objective:
            return find_metric(self.scoring.objective, predictions.metrics)
        return default_objective(predictions.metrics)

    def _metrics_in(self, reading: EvidenceReading) -> list[Metric]:
        """Merge a reading's series into metrics, leaving out the numbers that only repeat a setting."""
        settings = self.kept.parsed.get("numbers", {}) | dict(self.given)
        return metrics_of(reading.series, settings)

    @cached_property
    def _prediction_files(self) -> dict[str, Path]:
        """The script's files of predictions, by split."""
        paths = {split: self._kept_path(name) for split, name in files.PREDICTIONS.items()}
        return {split: path for split, path in paths.items() if path.is_file()}

    def _doubt_question(self, doubt: Doubt, metrics: Sequence[Metric], reading: EvidenceReading) -> Question:
        """The question for a trial in which no one number is evidently the score."""
        found = candidates(metrics, doubt.between)
        if not found and not reading.unread:
            return self._missing_score_question(metrics, reading)
        lines = []
        if reading.unread and not doubt.between:
            lines.append(reading.unread.strip())
        return Question(f"the score is not evident: {self._doubt_text(doubt)}", found, lines)

    def _missing_score_question(self, metrics: Sequence[Metric], reading: EvidenceReading) -> Question:
        """The question to ask the user when the trial's evidence lacks the score, or has no metric at all."""

        def read_as(wanted: sources.Wanted) -> EvidenceReading:
            return self._read(Reader(wanted, self.reader.folders, self.reader.glob_for))

        missing = MissingScore(
            objective=self.scoring.objective,
            wanted=self.wanted,
            reading=reading,
            metrics=metrics,
            has_stale_file=bool(self.kept.stale),
            streams=self._streams(),
            read_as=read_as,
            metrics_in=self._metrics_in,
        )
        return missing.question()

    # `ReleasedScorer` overrides the methods below.

    def _read(self, reader: Reader) -> EvidenceReading:
        """Read the evidence of all the attempts, joined into one reading."""
        reading = EvidenceReading()
        for attempt in self.attempts:
            may_have_resumed = attempt.folder.found_files.exists()
            reading = reading.followed_by(reader.read(attempt), may_have_resumed)
        return reading

    def _streams(self) -> list[Iterator[bytes]]:
        """The chunks of each output stream of the last attempt."""
        return [self.attempts[-1].folder.chunks(stream) for stream in STREAMS]

    def _kept_path(self, name: str) -> Path:
        """Where the evidence holds a file that the script wrote."""
        return self.attempts[-1].path(name)

    def _prediction_rows(self, stored: Result) -> Rows | None:
        """The rows of the script's predictions. None if the script wrote no usable predictions."""
        return file_rows(self._prediction_files, files.PREDICTIONS, self._prediction_notes)

    def _find_score(self, metrics: Sequence[Metric], reading: EvidenceReading) -> Metric | None:
        """The metric that is the score, or None if the objective names none. Raises `Doubt` if that is unclear."""
        return find_score(metrics, self.scoring.objective, reading.unread)

    def _timing(self, stored: Result) -> Timing:
        """When the points of the trial's curve arrived."""
        return self.kept.timing

    def _doubt_text(self, doubt: Doubt) -> str:
        """The words in which a question explains a doubt."""
        return str(doubt)
