"""One class changes how arms are scored, ranked and compared."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.contents import build_tables
from analysis.findings import Findings
from analysis.sources.imported import Request, import_runs
from analysis.sources.run_table import RunTable
from analysis.stats.estimators import Estimator
from analysis.stats.significance import Estimate
from tests.analysis.factory import loss_trial, search_study, study_of

# One run of "other" diverged, so its mean is the higher and its median the lower.
LOSSES = {"base": [2.0, 2.1, 1.9, 2.2, 1.8], "other": [1.0, 50.0, 1.1, 0.9, 1.2]}


class ToyMedian(Estimator):
    """Claims a standard error of 0.1, and keeps what it was given."""

    name = "median"

    def __init__(self):
        self.samples = []

    def score(self, values):
        return float(np.median(list(values)))

    def test(self, sample):
        self.samples.append(sample)
        return Estimate.from_seeds(self.difference(sample), 0.01, len(sample.arms[0].values))


def losses_study(**fields):
    trials = [loss_trial(arm, seed, loss) for arm, row in LOSSES.items() for seed, loss in enumerate(row)]
    return study_of(trials, **fields)


def test_the_default_is_the_mean():
    table = build_tables(Findings(losses_study()))[0]
    assert table.data.main_loss.tolist() == pytest.approx([2.0, 10.84])
    assert table.data.verdict[1] == "not distinguishable"


def test_an_estimator_gives_the_scores_the_interval_and_the_verdict():
    table = build_tables(Findings(losses_study(), ToyMedian()))[0]
    other = table.data.iloc[1]
    assert table.data.main_loss.tolist() == [2.0, 1.1]
    assert other.difference == pytest.approx(-0.9)
    assert other.difference_high == pytest.approx(-0.9 + 0.1 * stats.t.ppf(0.975, 4))
    assert other.verdict == "better"
    assert "as median ± sd" in table.caption


def test_an_estimator_gets_each_arms_values_at_every_look():
    median = ToyMedian()
    build_tables(Findings(losses_study(seeds=(0, 1, 2), max_seeds=5), median))
    sample = median.samples[0]
    assert sample.is_paired
    assert [(arm.weight, arm.values.tolist()) for arm in sample.arms] == [
        (1, LOSSES["other"][:3]),
        (-1, LOSSES["base"][:3]),
    ]


def test_an_estimator_orders_the_rows():
    record = losses_study(table={"order": "score"})
    assert [arm.name for arm in Findings(record).arms] == ["base", "other"]
    assert [arm.name for arm in Findings(record, ToyMedian()).arms] == ["other", "base"]


def test_an_estimator_serves_unpaired_runs_across_data_sets():
    rows = [(arm, data, loss) for data in "ab" for arm, row in LOSSES.items() for loss in row]
    runs = RunTable.of_frame(pd.DataFrame(rows, columns=["arm", "data", "loss"]), "runs")
    about = dict.fromkeys(("name", "source", "data_source", "command"), "runs")
    record = import_runs(runs, Request(arm=["arm"], metric=["loss"], across="data"), table={}, **about)
    median = ToyMedian()
    summary = Findings(record, median).across.summary
    assert summary["mean"].tolist() == [2.0, 1.1]
    assert summary.verdict["other"] == "better"
    assert not median.samples[0].is_paired


def test_an_estimator_scores_a_searchs_points():
    best = Findings(search_study(), ToyMedian()).search.best
    assert best.value == np.median(best.values)
