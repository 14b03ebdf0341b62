"""A metric is one entry: scoring, the test and the tables need nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.findings import Findings
from analysis.tables.arms import arms_table
from harness.metrics import ENTRIES, MetricEntry, measure, model_metrics, standard_metrics, usual_direction
from harness.records import TaskInfo
from tests.analysis.factory import study, study_of, trial_from


def scored_on(metric):
    return {"quiz": TaskInfo(kind="regression", metric=metric, optional_metrics=(metric,))}


def test_a_mean_of_scores_by_example_counts_the_examples_noise():
    seeds, examples, rng = 3, 50, np.random.default_rng(0)
    base = rng.normal(size=(seeds, examples))
    gains = 0.2 + rng.normal(size=examples) + 0.3 * rng.normal(size=(seeds, examples))
    rows = pd.DataFrame({"split": "dev", "task": "quiz", "id": range(examples), "label": 0.0})
    trials = [
        trial_from(arm, seed, rows.assign(prediction=scores[seed]), scored_on("example_mean"), stages=())
        for arm, scores in {"base": base, "other": base + gains}.items()
        for seed in range(seeds)
    ]
    (_, found) = arms_table(Findings(study_of(trials)), "dev").data.itertuples()

    # The two-way analysis of variance of docs/statistics.md.
    residuals = gains - gains.mean(0) - gains.mean(1, keepdims=True) + gains.mean()
    residual = (residuals**2).sum() / ((seeds - 1) * (examples - 1)) / (seeds * examples)
    of_seeds = max(gains.mean(1).var(ddof=1) / seeds, residual)
    of_examples = gains.mean(0).var(ddof=1) / examples - residual
    share = of_seeds / (of_seeds + of_examples)
    freedom = 1 / (share / (seeds - 1) + (1 - share) ** 2 / (examples - 1))
    radius = stats.t.ppf(0.975, freedom) * np.sqrt(of_seeds + of_examples)

    assert of_examples > 10 * of_seeds
    assert found.quiz_example_mean == pytest.approx((base + gains).mean())
    assert found.difference_low == pytest.approx(gains.mean() - radius)
    assert found.difference_high == pytest.approx(gains.mean() + radius)


def test_no_task_measures_the_mean_of_scores_unless_it_asks():
    assert list(measure("regression", np.arange(3.0), np.arange(3.0))) == ["pearson", "spearman", "rmse"]
    assert standard_metrics("classification") == ["accuracy", "macro_f1", "mcc"]
    assert "example_mean" not in model_metrics()


@pytest.mark.parametrize(
    ("direction", "verdict", "best_row"), [("minimize", "better", 1), ("maximize", "worse", 0)]
)
def test_a_new_entry_reaches_the_table_and_the_verdict(monkeypatch, direction, verdict, best_row):
    def miss(labels, predictions):
        return float(np.abs(labels - predictions).mean())

    def influence(labels, predictions):
        return np.abs(labels - predictions) - miss(labels, predictions)

    entry = MetricEntry(
        "Miss", "regression", miss, influence, direction=direction, is_optional=True, decimals=2
    )
    monkeypatch.setitem(ENTRIES, "miss", entry)
    record = study({"base": 0.0, "closer": 1.0}, tasks=scored_on("miss"))
    table = arms_table(Findings(record), "dev")
    frames = [trial.predictions(None) for trial in record.trials if trial.arm == "closer"]
    expected = np.mean([miss(frame.label, frame.prediction) for frame in frames])

    assert table.columns[2].label == "quiz Miss"
    assert table.rows[1][2].text == f"{expected:.2f}"
    assert table.rows[best_row][2].tone == "best"
    assert table.data.verdict[1] == verdict
    assert "counts seed and dev-set noise" in table.caption
    assert ("Lower is better for quiz Miss." in table.notes) == (direction == "minimize")
    assert usual_direction("miss") == direction
