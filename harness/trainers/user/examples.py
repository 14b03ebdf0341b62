"""Take the scores by example that a user's code gave, and make their mean the trial's score."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from harness.errors import NoMetricError, TrialError
from harness.metrics import Direction
from harness.numerals import agree
from harness.records import ONLY_TASK, Metrics, Result, dev_key
from harness.store.ledger import Ledger
from harness.trainers.user.results import Scoring, metric_key, score, with_test_metric

if TYPE_CHECKING:
    from harness.formats.example_scores import ExampleScores

RETURNED_FILE = "examples.parquet"


class GivenExamples(NamedTuple):
    """A trial's scores by example, with the metric name under which their mean is reported."""

    scores: ExampleScores
    metric: str
    origin: str
    """Where the scores came from, for the report."""
    direction: Direction | None = None
    """Which way the score is better, where the source says so."""


def is_their_mean(value: float | None, examples: ExampleScores) -> bool:
    """Whether a reported value is the examples' mean, as a fraction or a percentage, but for rounding."""
    if value is None:
        return False
    means = (examples.mean, 100 * examples.mean)
    return any(math.isclose(value, mean, rel_tol=1e-5) or agree(value, mean + 1e-12) for mean in means)


def returned_examples(given: Any, metrics: Metrics) -> ExampleScores | None:
    """Read what a function returned under `examples`. None if that is something else, such as a count or samples.

    A table with the columns `id` and `score` is taken as it is. Bare scores, in a list or by id, are taken only if
    the function returned their mean too, or no metric at all.

    Args:
        given: The value under `examples`.
        metrics: The function's other metrics.

    Raises:
        TrialError: The table is malformed.
    """
    if given is None:
        return None
    columns = _as_columns(given)
    if {"id", "score"} <= columns.keys():
        return _checked(columns)
    if "score" not in columns:
        columns = _bare_scores(given)
    if not columns:
        return None
    columns = {"id": range(len(columns["score"])), **columns}
    if not metrics:
        return _checked(columns)
    try:
        examples = _checked(columns)
    except TrialError:
        return None
    return examples if any(is_their_mean(value, examples) for value in metrics.values()) else None


def _is_column(value: object) -> bool:
    return not isinstance(value, str | Mapping) and bool(getattr(value, "ndim", isinstance(value, Sequence)))


def _as_columns(given: Any) -> dict[str, Any]:
    """The columns of a DataFrame, of a mapping of lists, or of a list of rows. Empty for anything else."""
    import pandas as pd

    if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        given = pd.DataFrame(list(given), dtype=object)
    if isinstance(given, pd.DataFrame) and given.index.name == "id":
        given = given.reset_index()
    if not isinstance(given, pd.DataFrame | Mapping):
        return {}
    return {str(name): column for name, column in given.items() if _is_column(column)}


def _bare_scores(given: Any) -> dict[str, Any]:
    """The columns of a list of scores, or of scores by id. Empty for anything else."""
    import pandas as pd

    if isinstance(given, pd.Series | Mapping):
        return {"id": list(given.keys()), "score": [value for _, value in given.items()]}
    if _is_column(given) and not isinstance(given, pd.DataFrame):
        return {"score": given}
    return {}


def _checked(columns: Mapping[str, Any]) -> ExampleScores:
    from harness.formats.example_scores import ExampleScores, NotFinite

    # A tensor's or an array's own items would be written as `tensor(1)`.
    plain = {
        name: column.tolist() if hasattr(column, "tolist") else column for name, column in columns.items()
    }
    try:
        return ExampleScores.checked(plain["id"], plain["score"], plain.get("cluster"), plain.get("text"))
    except NotFinite as error:
        raise TrialError(f"it diverged: {error}") from None
    except ValueError as error:
        raise NoMetricError(f"in the 'examples' that it returned, {error}") from None


def keep_examples(ledger: Ledger, key: str, examples: ExampleScores) -> None:
    """Store the scores that a function returned, as evidence of the trial with this key."""
    _write_scores(ledger.evidence(key) / RETURNED_FILE, examples)


def _write_scores(path: Path, examples: ExampleScores) -> None:
    from harness.store.predictions import scores_table, write_predictions

    write_predictions(path, [scores_table("dev", ONLY_TASK, examples)])


def kept_examples(ledger: Ledger, key: str) -> ExampleScores | None:
    """The scores that `keep_examples` stored for a trial, or None if there are none."""
    path = ledger.evidence(key) / RETURNED_FILE
    if not path.exists():
        return None
    import pandas as pd

    from harness.formats.example_scores import ExampleScores

    rows = pd.read_parquet(path)
    clusters, texts = (
        pd.Index(rows[name]) if rows[name].notna().all() else None for name in ("cluster", "text_a")
    )
    return ExampleScores(pd.Index(rows["id"]), rows["prediction"].to_numpy(np.float64), clusters, texts)


def score_with_examples(
    result: Result, given: GivenExamples, scoring: Scoring, ledger: Ledger, key: str
) -> Result:
    """Score a result by the mean of the trial's examples, in the place of any reported metric of that name.

    Args:
        result: The metrics and the curve that the user's code gave.
        given: The trial's scores by example.
        scoring: The study's keys that say how the score is taken. A curve's points play no part.
        ledger: The store, which gets a file of the scores if it has none.
        key: The trial's key.
    """
    examples, name = given.scores, given.metric
    same_name = (metric_key(name), dev_key(name))
    others = {other: value for other, value in result.metrics.items() if other not in same_name}
    notes = list(result.notes)
    reported = (result.metrics[own] for own in same_name if own in result.metrics)
    if not all(is_their_mean(value, examples) for value in reported):
        notes.append(f"The reported {name} differs from the mean of the examples, which is the one shown.")
    origins = {other: origin for other, origin in result.origins.items() if other in others}
    result = result.model_copy(
        update={
            "metrics": {dev_key(name): examples.mean, **others},
            "origins": {
                dev_key(name): f"the mean of {len(examples.ids):,} examples in {given.origin}",
                **origins,
            },
            "notes": tuple(notes),
            "has_predictions": True,
            "predictions_file": f"examples-{examples.digest[:8]}.parquet",
        }
    )
    path = ledger.predictions(key, result)
    if not path.exists():
        _write_scores(path, examples)
    scoring = scoring._replace(direction=scoring.direction or given.direction)
    result = with_test_metric(score(result, name, scoring), scoring)
    task = result.tasks[ONLY_TASK].by_example().model_copy(update={"source": given.origin})
    return result.model_copy(update={"tasks": {ONLY_TASK: task}})
