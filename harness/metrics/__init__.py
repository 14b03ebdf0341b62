"""The table of metrics, and the total score. An undefined metric is None, never NaN.

A metric is one `MetricEntry` in `ENTRIES`. Its value is computed in `values.py`, and each example's influence
on that value in `influence.py`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from harness.metrics import influence, values
from harness.metrics.values import Array as Array
from harness.metrics.values import by_class as by_class
from harness.metrics.values import confusion as confusion

Kind = Literal["classification", "regression"]
TaskKind = Kind | Literal["scores"]
"""With `scores`, a task has no labels or predictions: each example was given a score elsewhere."""
EXAMPLE_MEAN = "example_mean"
Direction = Literal["maximize", "minimize"]
MetricFunction = Callable[[Array, Array], float | None]


@dataclass(frozen=True)
class MetricEntry:
    """All that scoring, significance tests and tables know about one metric.

    `docs/architecture.md` has a whole metric as an example.
    """

    title: str
    """The metric's name in tables and figures."""
    kind: TaskKind
    """The kind of task that the metric applies to."""
    value: MetricFunction
    """Computes the metric from the two arrays that `inputs` describes. Returns None where it is undefined."""
    influence: Callable[[Array, Array], Array]
    """Computes each example's influence on the value, from the same arrays. `influence.py` defines the term."""
    _: KW_ONLY
    direction: Direction = "maximize"
    inputs: Literal["predictions", "probabilities", "positive class", "scores"] = "predictions"
    """What the two functions take.

    - `predictions`: the labels and the predictions.
    - `probabilities`: the labels, and probabilities by example and class.
    - `positive class`: two arrays of booleans, for whether each label and each prediction is the positive class.
    - `scores`: the labels, which are ignored, and a score that was given to each example elsewhere.
    """
    is_optional: bool = False
    """Whether a task measures the metric only if its `optional_metrics` name it."""
    undefined_is_zero: bool = False
    """Whether an undefined value counts as 0 in an arm's score. Otherwise that run is left out."""
    slope: float = 1.0
    """How much the metric's contribution to the total score rises when the metric improves by 1. Always positive."""
    offset: float = 0.0
    """What the metric contributes to the total score, before weighting, when the metric's value is 0."""
    decimals: int | None = None
    """The decimals that tables show. None chooses them by the size of the values."""

    @property
    def scale(self) -> tuple[float, float]:
        """The signed slope and the offset with which the metric enters the total, where higher is better."""
        if self.direction == "minimize":
            return -self.slope, self.offset
        return self.slope, self.offset

    def arguments(
        self, labels: Array, predictions: Array, probabilities: Array | None, positive: int | None
    ) -> tuple[Array, Array]:
        """The two arrays that `value` and `influence` take.

        Args:
            labels: Each example's true class or value.
            predictions: Each example's predicted class or value.
            probabilities: By example and class. May be None unless `inputs` is "probabilities".
            positive: The index of the positive class. May be None unless `inputs` is "positive class".
        """
        if self.inputs == "positive class":
            return labels == positive, predictions == positive
        if self.inputs == "probabilities":
            assert probabilities is not None
            return labels, probabilities
        return labels, predictions


def _correlation(
    title: str, kind: Kind, value: MetricFunction, influence: Callable[[Array, Array], Array]
) -> MetricEntry:
    """The entry of a metric from -1 to 1, which the total maps to the range from 0 to 1."""
    return MetricEntry(
        title, kind, value, influence, undefined_is_zero=True, slope=0.5, offset=0.5, decimals=3
    )


ENTRIES: dict[str, MetricEntry] = {
    "accuracy": MetricEntry("accuracy", "classification", values.accuracy, influence.accuracy, decimals=3),
    "macro_f1": MetricEntry("macro-F1", "classification", values.macro_f1, influence.macro_f1, decimals=3),
    "mcc": _correlation("MCC", "classification", values.mcc, influence.mcc),
    "auc": MetricEntry(
        "AUC", "classification", values.auc, influence.auc, inputs="probabilities", is_optional=True
    ),
    "f1": MetricEntry(
        "F1", "classification", values.f1, influence.f1, inputs="positive class", is_optional=True
    ),
    "pearson": _correlation("Pearson", "regression", values.pearson, influence.pearson),
    "spearman": _correlation("Spearman", "regression", values.spearman, influence.spearman),
    "rmse": MetricEntry("RMSE", "regression", values.rmse, influence.rmse, direction="minimize"),
    EXAMPLE_MEAN: MetricEntry(
        EXAMPLE_MEAN,
        "scores",
        values.example_mean,
        influence.example_mean,
        inputs="scores",
        is_optional=True,
    ),
}
"""Every metric that can be computed from predictions, by name. The first of each kind is that kind's default.

A user's code may report metrics of any other name. The functions below that take a name accept those too.
"""


def standard_metrics(kind: TaskKind) -> list[str]:
    """The names of the metrics that every task of this kind measures. The first is the default."""
    return [name for name, entry in ENTRIES.items() if entry.kind == kind and not entry.is_optional]


def model_metrics(kind: TaskKind | None = None) -> list[str]:
    """The names of all metrics that follow from a model's outputs, for one kind of task or by default for any."""
    return [
        name for name, entry in ENTRIES.items() if kind in (None, entry.kind) and entry.inputs != "scores"
    ]


def is_standard_metric(metric: str | None) -> bool:
    """Whether `metric` names an entry of `ENTRIES` that is not optional, so that every task of its kind measures it."""
    return metric in ENTRIES and not ENTRIES[metric].is_optional


def measure(kind: Kind, labels: Array, predictions: Array) -> dict[str, float | None]:
    """The value of each standard metric of this kind of task, by name."""
    return {name: ENTRIES[name].value(labels, predictions) for name in standard_metrics(kind)}


def metric_title(metric: str) -> str:
    """A metric's name in tables and figures. A metric with no entry keeps its own name."""
    return ENTRIES[metric].title if metric in ENTRIES else metric


def needs_probabilities(metric: str) -> bool:
    return metric in ENTRIES and ENTRIES[metric].inputs == "probabilities"


def needs_positive_class(metric: str) -> bool:
    return metric in ENTRIES and ENTRIES[metric].inputs == "positive class"


def undefined_is_zero(metric: str) -> bool:
    """Whether a run on which the metric is undefined counts as 0, and is not left out."""
    return metric in ENTRIES and ENTRIES[metric].undefined_is_zero


def score_scale(metric: str) -> tuple[float, float]:
    """The slope and offset with which a metric enters the total. A metric with no entry enters as it is."""
    if metric in ENTRIES:
        return ENTRIES[metric].scale
    return 1.0, 0.0


def total_score(terms: Iterable[tuple[float, tuple[float, float], float | None]]) -> float:
    """The weighted mean of `offset + slope * value`, where each term is `(weight, (slope, offset), value)`.

    A value of None counts as 0.
    """
    total = weights = 0.0
    for weight, (slope, offset), value in terms:
        total += weight * (offset + slope * (value or 0.0))
        weights += weight
    return total / weights


LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|latency|regret|cross.?entropy|deviance|lpips|divergence|chamfer|hausdorff|to.target"
    r"|(?<![a-z])(n?r?msl?e|mae|mase|[sw]?mape|nll|ppl|bp[bcd]|[wcet]er|err|[fk]id|fvd|ece|brier|f[pn]r"
    r"|b?ce|xent|kld?|crps|eer|epe|rmsd|niqe|hd95|[ab]ic|merr)(?![a-z])|(?<![a-z])cost([\W_](mean|avg))?$",
    re.IGNORECASE,
)
NEGATED = re.compile(r"(?<![a-z])neg(ated|ative)?[ _-]", re.IGNORECASE)
NEGATED_LIKELIHOOD = re.compile(r"(log|ll|likelihood|elbo)(?![ _-]?loss)", re.IGNORECASE)


def usual_direction(metric: str) -> Direction:
    """Which way a metric is better: as the metric's entry says, or else as the name suggests.

    Example:
        >>> usual_direction("valMSE"), usual_direction("neg_mean_squared_error")
        ('minimize', 'maximize')
    """
    if metric in ENTRIES:
        return ENTRIES[metric].direction
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", metric)
    if negated := NEGATED.search(name):
        rest = name[negated.end() :]
        if NEGATED_LIKELIHOOD.match(rest):
            return "minimize"
        # scikit-learn negates its errors. A bare `neg_loss` is the loss on negative examples.
        if LOWER_IS_BETTER.search(rest) and not rest.lower().startswith(("loss", "sampl")):
            return "maximize"
    return "minimize" if LOWER_IS_BETTER.search(name) else "maximize"


def margin_warning(margin: float | None) -> str:
    """For a score from 0 to 1, a warning if the margin looks like percentage points, and otherwise ""."""
    if margin is None or margin < 0.1:
        return ""
    return (
        f"The margin, {margin:g}, is large for a score from 0 to 1. "
        f"For {margin:g} percentage points, write {margin / 100:g}."
    )
