"""Verdicts and tables where runs are lost, metrics are coarse, or the examples are the sample."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import from_runs
from analysis.error_analysis import changed_examples
from analysis.findings import Findings
from analysis.stats.ranks import rank_test
from analysis.table_json import table_json
from analysis.tables.arms import arms_table
from analysis.writing import write_report
from tests.analysis.factory import loss_trial, scored, stopped, study_of, trial

NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 20))


def losses(base, other, **fields):
    """A study of two arms' losses by seed, with None for a run that diverged."""
    trials = [
        stopped(arm, seed, "failed") if loss is None else loss_trial(arm, seed, float(loss))
        for arm, values in (("base", base), ("other", other))
        for seed, loss in enumerate(values)
    ]
    return study_of(trials, **fields)


def table_of(record):
    return arms_table(Findings(record), "dev")


def with_lost(values, lost):
    return [None] * lost + list(values[lost:])


@pytest.mark.parametrize(
    ("gain", "lost", "verdict"),
    [(1, 10, "no verdict"), (1, 1, "better"), (-1, 10, "worse"), (0, 10, "no verdict")],
)
def test_the_mean_of_survivors_counts_only_if_it_holds_with_lost_runs_last(gain, lost, verdict):
    table = table_of(losses(5 + NOISE[0], with_lost(5 - gain + NOISE[1], lost), margin=0.5))
    assert table.data.verdict[1] == verdict
    assert table.data.failed.tolist() == [0, lost / 20]


def test_arms_of_unequal_spreads_get_brunner_and_munzels_error():
    risky = np.where(np.arange(20) < 6, -1e9, 1 + NOISE[1])
    test = rank_test([[(1, risky), (-1, NOISE[0])]], seeds=20)
    assert test.difference / test.error == pytest.approx(stats.brunnermunzel(NOISE[0], risky).statistic)


def test_few_clean_runs_are_said_to_rule_out_little_where_others_are_lost():
    table = table_of(losses(with_lost(5 + NOISE[0, :6], 1), 4 + NOISE[1, :6]))
    assert table.data.verdict[1] == "better"
    assert "6 runs rule out only losses that hit more than 39% of runs" in " ".join(table.notes)


def test_no_seeds_are_added_to_feed_the_survivors():
    other = [None if seed % 2 else 4 + NOISE[1, seed] for seed in range(6)]
    record = losses(5 + NOISE[0, :6], other, seeds=tuple(range(6)), max_seeds=40)
    assert not Findings(record).comparisons["dev"]["other"].wants_seeds


def test_the_iqm_has_yuens_interval():
    frame = pd.DataFrame({"arm": np.repeat(["base", "other"], 20), "acc": NOISE.ravel()})
    row = from_runs(frame, arm="arm", metric="acc", aggregate="iqm").table.iloc[1]
    expected = stats.ttest_ind(NOISE[1], NOISE[0], equal_var=False, trim=0.25).confidence_interval()
    assert row.main_acc == pytest.approx(stats.trim_mean(NOISE[1], 0.25))
    assert [row.difference_low, row.difference_high] == pytest.approx(list(expected))


@pytest.mark.parametrize("aggregate", ["median", "iqm"])
def test_an_arm_that_mostly_fails_is_worse_and_has_no_score(aggregate, tmp_path):
    record = losses(5 + NOISE[0], with_lost(4 + NOISE[1], 17), aggregate=aggregate)
    table = table_of(record)
    assert table.data.verdict[1] == "worse"
    assert table.data.n.tolist() == [20, 20]
    assert not table.incomplete
    assert [cell.text for cell in table.rows[1]][:4] == ["other", "20", "85%", "failed"]
    assert json.loads(json.dumps(table_json(record), allow_nan=False))["table"][1]["main_loss"] is None
    assert "inf" not in (write_report(record, tmp_path).folder / "table.csv").read_text()


def test_over_many_data_sets_survivors_give_no_verdict_either():
    rows = [
        (
            arm,
            f"set {dataset}",
            seed,
            np.nan if arm == "risky" and seed > 1 else dataset + gain + NOISE[0, seed],
        )
        for dataset in range(12)
        for arm, gain in (("base", 0), ("risky", 1), ("safe", 1))
        for seed in range(4)
    ]
    frame = pd.DataFrame(rows, columns=["arm", "dataset", "seed", "reward"])
    verdicts = {
        aggregate: from_runs(
            frame, arm="arm", across="dataset", metric="reward", aggregate=aggregate
        ).across.verdict
        for aggregate in ("mean", "median")
    }
    assert verdicts["mean"].tolist() == ["baseline", "no verdict", "better"]
    assert verdicts["median"].tolist() == ["baseline", "worse", "better"]


def test_equal_differences_of_one_example_show_no_certainty():
    right = np.array([35, 37, 33])
    assert table_of(losses(1 - right / 38, 1 - (right + 1) / 38)).data.verdict[1] == "not distinguishable"


def test_a_coarse_metric_must_clear_the_margin_by_half_a_step():
    right, gains = np.array([35, 37, 33, 34, 36]), np.array([1, 0, -1, 1, -1])
    bound = stats.t.ppf(0.95, 4) * stats.sem(gains)
    verdicts = [
        table_of(losses(right / 38, (right + gains) / 38, margin=(bound + room) / 38)).data.verdict[1]
        for room in (0.09, 0.11)
    ]
    assert verdicts == ["not distinguishable", "equivalent"]


@pytest.mark.parametrize(("gain", "verdict"), [(0, "no verdict"), (0.1, "better")])
def test_a_longer_curve_to_pick_from_gives_no_verdict_by_itself(gain, verdict, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (arm, seed, epoch, rng.normal(0.8 + own_gain, 0.01))
        for arm, epochs, own_gain in (("base", 2, 0), ("long", 60, gain))
        for seed in range(6)
        for epoch in range(epochs)
    ]
    frame = pd.DataFrame(rows, columns=["arm", "seed", "epoch", "acc"])
    study = from_runs(frame, arm="arm", metric="acc", step="epoch", result="best")
    assert study.table.verdict[1] == verdict


def evaluation(base, other, clusters=None, **fields):
    return study_of(
        [scored("base", 0, base, clusters), scored("other", 0, other, clusters)], deterministic=True, **fields
    )


def test_an_open_row_says_how_many_examples_would_decide_it():
    base, other = np.repeat([0, 1, 1], [10, 6, 84]), np.repeat([1, 0, 1], [10, 6, 84])
    table = table_of(evaluation(base, other))
    needed = table.data.examples_to_decide[1]
    assert 300 < needed < 400
    assert f"'other' (about {needed - 100:.0f} more)" in " ".join(table.notes)
    verdicts = [
        table_of(evaluation(np.tile(base, times), np.tile(other, times))).data.verdict[1] for times in (3, 4)
    ]
    assert verdicts == ["not distinguishable", "better"]


def test_an_evaluation_made_elsewhere_says_what_its_test_leaves_out(tmp_path):
    frame = pd.DataFrame({"arm": np.repeat(["base", "other", "twin"], 20), "id": list(range(20)) * 3})
    frame["reward"] = np.concatenate([NOISE[0], NOISE[1], NOISE[0]])
    study = from_runs(frame, arm="arm", metric="reward", example="id", out=tmp_path)
    assert study.table.verdict[2] == "identical"
    assert "leaves out how much a rerun" in (tmp_path / "runs/table.tex").read_text()


def test_changed_scores_follow_the_direction_and_come_largest_first():
    ((_, _, (changes,)),) = changed_examples(Findings(evaluation([0.2, 0.5, 0.5, 0.1], [0.3, 0.5, 0.1, 0.9])))
    assert [example.id for example in changes.fixes] == ["q3", "q0"]
    assert [(example.before, example.after) for example in changes.breaks] == [("0.5", "0.1")]


def test_changed_examples_add_up_over_the_folds():
    def changes(folds):
        trials = [
            replace(trial(arm, fold, skill, size=30 + fold), seed=0, fold=fold)
            for arm, skill in (("base", 0.0), ("good", 1.0))
            for fold in folds
        ]
        return changed_examples(Findings(study_of(trials)))[0][2][0]

    assert changes([0, 1]).fixed == changes([0]).fixed + changes([1]).fixed


def test_folds_that_share_their_examples_share_those_examples_luck():
    base, other = np.repeat([0, 1, 1], [5, 3, 32]), np.repeat([1, 0, 1], [5, 3, 32])
    trials = [
        replace(scored(arm, 0, scores), fold=fold)
        for arm, scores in (("base", base), ("other", other))
        for fold in range(5)
    ]
    main = Findings(study_of(trials)).comparisons["dev"]["other"].main
    assert main.test.error >= stats.sem(other - base)


def test_an_interval_that_survivors_alone_give_is_said_to_be_no_evidence():
    record = losses(5 + NOISE[0], with_lost(4.875 + NOISE[1], 8))
    twins = [loss_trial(f"twin {twin}", seed, 5 + NOISE[1, seed]) for twin in range(9) for seed in range(20)]
    table = table_of(study_of([*record.trials, *twins]))
    assert table.data.difference_high[1] < 0
    assert table.data.verdict[1] == "not distinguishable"
    assert "The interval is no evidence for other" in " ".join(table.notes)
