"""Runs are keyed and paired by seed and fold."""

from dataclasses import replace

import pandas as pd
import pytest

from analysis.findings import Findings
from analysis.frames import StudyFrames
from analysis.stats.estimators import Mean
from analysis.tables.arms import arms_table
from analysis.writing import write_report
from harness.records import Repeat
from tests.analysis.factory import loss_trial, stopped, study, study_of, trial

FOLDS = range(3)


class TrustingMean(Mean):
    """Stands in for a test that allows for the folds' overlap."""

    allows_for_folds = True

    def test(self, sample):
        self.folds = sample.arms[0].folds
        return super().test(sample)


def fold_losses(seeds):
    """The folds differ widely. In each, "other" is lower by a tenth of the fold's number, and a little noise."""
    return [
        replace(loss_trial(arm, seed, 10 * fold + 5 - gain * (fold + seed / 100)), fold=fold)
        for arm, gain in (("base", 0), ("other", 0.1))
        for seed in range(seeds)
        for fold in FOLDS
    ]


@pytest.fixture(scope="module")
def with_predictions():
    trials = [
        replace(trial(arm, 10 * seed + fold, skill, size=60 + fold), seed=seed, fold=fold)
        for arm, skill in (("base", 0.0), ("good", 1.0))
        for seed in range(2)
        for fold in FOLDS
    ]
    return study_of(trials, {"both": {"members": ("base", "good")}}, seeds=(0, 1))


def test_runs_are_paired_by_seed_and_fold():
    trials = fold_losses(seeds=1)
    trials[-1] = replace(stopped("other", 0, "failed"), fold=2)
    findings = Findings(study_of([trials[0], *reversed(trials[1:])]))
    assert findings.comparisons["dev"]["other"].main.by_repeat == pytest.approx(
        {Repeat(0, 0): 0, Repeat(0, 1): -0.1}
    )
    assert "Failed: other (seed 0, fold 2)." in arms_table(findings, "dev").notes


def test_folds_give_a_difference_but_no_interval_and_no_verdict():
    table = arms_table(Findings(study_of(fold_losses(seeds=3), seeds=(0, 1, 2))), "dev")
    other = table.data.iloc[1]
    assert other.n == 9
    assert other.difference == pytest.approx(-0.101)
    assert pd.isna(other.difference_low)
    assert pd.isna(other.p_holm)
    assert other.verdict == "no verdict"
    assert "No verdict for other: the folds share training examples" in " ".join(table.notes)
    assert not table.advice


def test_folds_give_no_verdict_across_many_data_sets():
    trials = [
        replace(found, arm=f"{found.arm} {data}") for data in range(10) for found in fold_losses(seeds=1)
    ]
    arms = {found.arm: dict(zip(("method", "dataset"), found.arm.split(), strict=True)) for found in trials}
    findings = Findings(study_of(trials, arms, across="data"))
    assert findings.across.summary.verdict["other"] == "no verdict"


def test_a_look_counts_seeds_and_waits_for_all_their_folds():
    def compared(trials):
        estimator = TrustingMean()
        findings = Findings(study_of(trials, seeds=(0, 1), max_seeds=3), estimator)
        return findings.comparisons["dev"]["other"], estimator

    trials = fold_losses(seeds=3)
    comparison, estimator = compared(trials)
    assert comparison.decision.look.seeds == 3
    assert estimator.folds == [*FOLDS] * 3

    trials[-1] = replace(stopped("other", 2, "unfinished"), fold=2)
    comparison, _ = compared(trials)
    assert comparison.decision.look.seeds == 2
    assert list(comparison.main.by_repeat) == [Repeat(seed, fold) for seed in range(2) for fold in FOLDS]


@pytest.mark.parametrize("name", ["trials", "results", "curves"])
def test_only_a_study_with_folds_has_a_fold_column(with_predictions, name):
    frame = getattr(StudyFrames(with_predictions), name)
    assert list(frame.columns[:3]) == ["arm", "seed", "fold"]
    assert set(frame.seed) == {0, 1}
    assert set(frame.fold) == set(FOLDS)
    assert "fold" not in getattr(StudyFrames(study(seeds=1)), name)


@pytest.mark.parametrize("arm", ["good", "both"])
def test_a_seeds_predictions_hold_all_its_folds(with_predictions, arm):
    frame = StudyFrames(with_predictions).predictions(arm, 1)
    assert frame.query("task == 'sst'").fold.value_counts().to_dict() == {0: 60, 1: 61, 2: 62}


def test_a_whole_report_is_written_for_folds(with_predictions, tmp_path):
    folder = write_report(with_predictions, tmp_path).folder
    assert "fold" in pd.read_csv(folder / "results.csv")
    assert pd.read_csv(folder / "table-tasks.csv").filter(like="_low").isna().all(axis=None)
    assert (folder / "curves.png").is_file()
