"""The trial of a user's function, and how the function's result is scored."""

from typing import TYPE_CHECKING, ClassVar, Literal

from harness.errors import NoMetricError, suggest
from harness.records import ONLY_TASK, Metrics, Result, metric_name, score_name
from harness.store.ledger import Ledger
from harness.trainers.user.examples import GivenExamples, is_their_mean, kept_examples, score_with_examples
from harness.trainers.user.predictions import (
    Rows,
    TrialPredictions,
    released_rows,
    returned_rows,
    score_with_predictions,
)
from harness.trainers.user.results import default_objective, find_metric, metric_key
from harness.trainers.user.trial import UserTrial

if TYPE_CHECKING:
    from harness.formats.example_scores import ExampleScores

BARE_NUMBER = "score"
"""The name of a number that a function returns outside any mapping, unless the study's `objective` renames it."""


class FunctionTrial(UserTrial):
    """One call of a user's training function."""

    kind: Literal["own"] = "own"
    function: str
    """The function, as `module:function`."""
    inputs: str
    """The digest of the function's source files and of the files that the config names, at the time of planning."""
    installed: tuple[str, ...] = ()
    """The function's source files that lie among the installed packages, where the tracer does not look."""
    outside_key: ClassVar[set[str]] = {*UserTrial.outside_key, "installed"}

    @property
    def code(self) -> str:
        return self.function

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        metrics = self._returned_metrics(stored)
        origins = dict.fromkeys(metrics, f"what {self.function} returned")
        result = stored.model_copy(update={"metrics": metrics, "origins": origins})
        examples = kept_examples(ledger, self.key)
        if examples is not None:
            name = self._name_of_mean(examples, metrics)
            if name and not self.scoring.uses_curve:
                given = GivenExamples(examples, name, f"what {self.function} returned")
                return score_with_examples(result, given, self.scoring, ledger, self.key)
            note = (
                "The returned 'examples' are not used, since 'objective' or 'result' asks for another score."
            )
            result = result.model_copy(update={"notes": (*result.notes, note)})
        rows = self._prediction_rows(stored, ledger)
        objective = self.objective or default_objective(metrics)
        predictions = TrialPredictions.read(rows, objective, f"{self.function}'s predictions")
        available = list(metrics)
        if predictions:
            available += predictions.metrics
        metric = self._choose_metric(available)
        return score_with_predictions(result, metric, self.scoring, predictions, ledger, self.key)

    def _name_of_mean(self, examples: "ExampleScores", metrics: Metrics) -> str | None:
        """The metric name under which the mean of the examples' scores is reported.

        Returns None if the study's objective names one of `metrics` whose value is not that mean.
        """
        if self.objective:
            name = find_metric(self.objective, metrics)
            if name is None:
                return self.objective
            return name if is_their_mean(metrics[metric_key(name)], examples) else None
        equal = [key for key, value in metrics.items() if is_their_mean(value, examples)]
        return default_objective(equal) or BARE_NUMBER

    def _returned_metrics(self, stored: Result) -> Metrics:
        """The metrics that the function returned, with a bare number named after the study's objective."""
        metrics = {key: value for key, value in stored.metrics.items() if key != score_name("dev")}
        is_bare_number = not stored.tasks[ONLY_TASK].metric
        if not is_bare_number:
            return metrics
        name = self.objective or BARE_NUMBER
        bare_key = metric_key(BARE_NUMBER)
        return {metric_key(name + key.removeprefix(bare_key)): value for key, value in metrics.items()}

    def _prediction_rows(self, stored: Result, ledger: Ledger) -> Rows | None:
        """The rows of the function's predictions. None if the function returned no predictions."""
        if stored.has_predictions:
            # Only a release that kept no evidence stored predictions with the result.
            return released_rows(ledger, self.key, stored)
        return returned_rows(ledger, self.key)

    def _choose_metric(self, available: list[str]) -> str:
        """The name of the metric that is the score, given the full keys of all the trial's metrics."""
        metric = find_metric(self.objective, available) if self.objective else default_objective(available)
        if metric is None:
            suggestion = suggest(str(self.objective), map(metric_name, available))
            # A reason ends without punctuation.
            raise NoMetricError(f"it gave no metric '{self.objective}'. {suggestion[:-1]}")
        return metric

    def missing_evidence(self, ledger: Ledger) -> str:
        """Describe what an old result lacks for scoring by the study's objective. Empty if nothing is missing.

        A release that kept no evidence stored a bare returned number under the objective of the time, just like a
        metric that the function had named. Such a result cannot be scored under a different objective.
        """
        if ledger.evidence(self.key).exists():
            return ""
        result = ledger.result(self.key)
        if not result:
            return ""
        stored_objective = ledger.trial(self.key)["objective"]
        may_be_bare = list(result.metrics) == [metric_key(stored_objective or BARE_NUMBER)]
        if may_be_bare and self.objective and not find_metric(self.objective, result.metrics):
            return "whether the function named its number"
        return ""
