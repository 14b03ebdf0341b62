"""Runs are keyed and paired by seed and fold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.findings import Findings
from analysis.frames import StudyFrames
from analysis.stats.estimators import Mean
from analysis.tables.arms import arms_table
from analysis.writing import write_report
from harness.records import Repeat
from tests.analysis.factory import loss_trial, scored, stopped, study, study_of, trial

FOLDS = range(3)


class WatchedMean(Mean):
    """Keeps the folds that it was last given."""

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


def of_gains(gains):
    """A study in which "other" has a lower loss than "base" by `gains[seed][fold]`."""
    trials = [
        replace(loss_trial(arm, seed, np.e + fold - share * gain), fold=fold)
        for arm, share in (("base", 0), ("other", 1))
        for seed, row in enumerate(gains)
        for fold, gain in enumerate(row)
    ]
    return study_of(trials)


def radius_of(record):
    low, high = Findings(record).comparisons["dev"]["other"].main.interval
    return (high - low) / 2


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_interval_is_nadeau_and_bengios(seeds):
    gains = np.random.default_rng(1).normal(0.02, 0.03, (seeds, 5))
    variance = gains.var(ddof=1) * (1 / gains.size + 1 / 4)
    assert radius_of(of_gains(gains)) == pytest.approx(stats.t.ppf(0.975, gains.size - 1) * variance**0.5)


def test_seeds_that_repeat_one_split_add_nothing():
    gains = np.random.default_rng(1).normal(0.02, 0.03, (1, 5))
    assert radius_of(of_gains(gains.repeat(4, 0))) == pytest.approx(radius_of(of_gains(gains)))


def test_luck_that_a_seed_has_on_all_folds_counts_by_seed():
    rng = np.random.default_rng(1)
    gains = rng.normal(0, 0.03, (3, 1)) + rng.normal(0, 0.001, (3, 5))
    expected = stats.t.ppf(0.975, 2) * stats.sem(gains.mean(1))
    assert radius_of(of_gains(gains)) == pytest.approx(expected)


def test_folds_that_agree_by_luck_still_have_the_noise_of_their_examples():
    # In each fold of 40 examples, "other" fixes five and breaks three.
    base, other = np.repeat([0, 1, 1], [5, 3, 32]), np.repeat([1, 0, 1], [5, 3, 32])
    trials = [
        replace(scored(arm, 0, scores, first_id=40 * fold), fold=fold)
        for arm, scores in (("base", base), ("other", other))
        for fold in range(5)
    ]
    variance = (other - base).var(ddof=1) / 40 * (1 / 5 + 1 / 4)
    assert radius_of(study_of(trials)) == pytest.approx(stats.t.ppf(0.975, 199) * variance**0.5)


def test_an_estimator_that_ignores_the_overlap_gives_no_verdict():
    estimator = Mean()
    estimator.allows_for_folds = False
    table = arms_table(Findings(study_of(fold_losses(seeds=3)), estimator), "dev")
    assert pd.isna(table.data.difference_low[1])
    assert "No verdict for other: the folds share training examples" in " ".join(table.notes)


def test_a_look_counts_seeds_and_waits_for_all_their_folds():
    def compared(trials):
        estimator = WatchedMean()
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
    assert pd.read_csv(folder / "table-tasks.csv").filter(like="_low").notna().all(axis=None)
    assert (folder / "curves.png").is_file()
