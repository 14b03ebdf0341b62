"""The trial of a user's function, and how its result is scored."""

from typing import ClassVar, Literal

from harness.errors import NoMetricError, suggest
from harness.records import ONLY_TASK, Result, metric_name, score_name
from harness.store.ledger import Ledger
from harness.trainers.user.predictions import TrialPredictions, judged, released_rows, returned_rows
from harness.trainers.user.results import default_objective, find_metric, metric_key
from harness.trainers.user.trial import UserTrial

BARE = "score"
"""The name of a number that a function returns by itself, until an objective gives it another."""


class FunctionTrial(UserTrial):
    """One call of a user's training function."""

    kind: Literal["own"] = "own"
    function: str
    inputs: str
    """The digest of its source files and of the files that its config names, when the study was planned."""
    installed: tuple[str, ...] = ()
    """Its source files among the installed packages, where the tracer does not look."""
    outside_key: ClassVar[set[str]] = {*UserTrial.outside_key, "installed"}

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        task = stored.tasks[ONLY_TASK]
        metrics = {key: value for key, value in stored.metrics.items() if key != score_name("dev")}
        if not task.metric:
            name = self.objective or BARE
            metrics = {
                metric_key(name + key.removeprefix(metric_key(BARE))): value for key, value in metrics.items()
            }
        rows = (
            released_rows(ledger, self.key, stored)
            if stored.has_predictions
            else returned_rows(ledger, self.key)
        )
        predictions = TrialPredictions.read(
            rows, self.objective or default_objective(metrics), f"{self.function}'s predictions"
        )
        available = [*metrics, *(predictions.metrics if predictions else ())]
        metric = find_metric(self.objective, available) if self.objective else default_objective(available)
        if metric is None:
            nearest = suggest(str(self.objective), map(metric_name, available))[:-1]
            raise NoMetricError(f"it gave no metric '{self.objective}'. {nearest}")
        origins = dict.fromkeys(metrics, f"what {self.function} returned")
        result = stored.model_copy(update={"metrics": metrics, "origins": origins})
        return judged(result, metric, self.scoring, predictions, ledger, self.key)

    def lacks(self, ledger: Ledger) -> str:
        """A release that kept no evidence stored a lone number under the objective of the time."""
        if ledger.evidence(self.key).exists() or not (result := ledger.result(self.key)):
            return ""
        then = ledger.trial(self.key)["objective"]
        is_lone = list(result.metrics) == [metric_key(then or BARE)]
        is_found = not self.objective or find_metric(self.objective, result.metrics)
        return "whether the function named its number" if is_lone and not is_found else ""
