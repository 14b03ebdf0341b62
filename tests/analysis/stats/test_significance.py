from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from analysis.stats.significance import Estimate, estimate, example_noise, holm
from benchmarks.false_positives import METRICS, SEEDS, Condition, best_epoch, simulate
from harness.metrics import ENTRIES


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.inputs == "predictions"])
def test_influence_is_the_effect_of_one_more_copy_of_an_example(name):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 3000, p=[0.5, 0.3, 0.15, 0.05]).astype(float)
    if ENTRIES[name].kind == "classification":
        predictions = np.where(rng.random(3000) < 0.6, labels, rng.integers(3, size=3000))
    else:
        predictions = (labels + rng.normal(size=3000)).round(1)
    metric = ENTRIES[name].value
    effects = [
        3001
        * (
            metric(np.append(labels, labels[i]), np.append(predictions, predictions[i]))
            - metric(labels, predictions)
        )
        for i in range(60)
    ]
    influence = ENTRIES[name].influence(labels, predictions)
    assert influence[:60] == pytest.approx(effects, rel=0.02, abs=0.002)
    assert influence.sum() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(("name", "classes"), [("f1", 2), ("auc", 2), ("auc", 3)])
def test_so_it_is_for_the_optional_metrics(name, classes):
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.choice(3, 6000, p=[0.8, 0.1, 0.1]), classes - 1)
    outputs = (np.eye(classes)[labels] + rng.normal(size=(6000, classes))).round(1)
    if name == "f1":
        labels, outputs = labels == 1, outputs.argmax(1) == 1
    metric, everyone = ENTRIES[name].value, np.arange(6000)
    copies = (np.append(everyone, i) for i in range(60))
    effects = [6001 * (metric(labels[rows], outputs[rows]) - metric(labels, outputs)) for rows in copies]
    assert ENTRIES[name].influence(labels, outputs)[:60] == pytest.approx(effects, rel=0.02, abs=0.002)


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.undefined_is_zero])
def test_an_undefined_correlation_has_no_influence(name):
    assert not ENTRIES[name].influence(np.array([0.0, 1, 1]), np.ones(3)).any()


def test_variance_follows_the_two_way_analysis_of_variance():
    rng = np.random.default_rng(1)
    d = rng.normal(size=(5, 1)) * 0.1 + rng.normal(size=800) + rng.normal(size=(5, 800))
    a = d.mean(1).var(ddof=1) / 5
    r = ((d - d.mean(0) - d.mean(1, keepdims=True) + d.mean()) ** 2).sum() / (4 * 799) / (5 * 800)
    e = d.mean(0).var(ddof=1) / 800 - r
    found = estimate(d.mean(1), [(1.0, example_noise(d))])
    variance = max(a, r) + e
    assert found.error**2 == pytest.approx(variance)
    assert found.freedom == pytest.approx(1 / (max(a, r) / variance / 4 + (e / variance) ** 2 / 799))
    assert replace(found, seeds=20).freedom == pytest.approx(variance**2 / (max(a, r) ** 2 / 19 + e**2 / 799))


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_without_examples_it_is_the_paired_t_test(seeds):
    d = np.random.default_rng(2).normal(1, 1, seeds)
    found, expected = estimate(d), stats.ttest_1samp(d, 0)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.difference + found.radius() == pytest.approx(expected.confidence_interval().high)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]
    assert holm([]) == []


@pytest.mark.parametrize("seeds", [3, 5, 8])
@pytest.mark.parametrize("level", [0.05 / 4, 0.05 / 9])
def test_the_tail_holds_the_levels_that_corrections_ask_for(seeds, level):
    """Nine tenths of the variance is the seeds', and is estimated from them."""
    rng, tries = np.random.default_rng(3), 100_000
    seed_variance = 0.9 * rng.chisquare(seeds - 1, tries) / (seeds - 1)
    found = Estimate(rng.normal(size=tries), seed_variance, np.float64(0.1), np.float64(800), seeds)
    assert 0.7 * level < np.mean(np.abs(found.difference) > found.radius(level)) < 1.2 * level


@pytest.mark.parametrize("difference", [0.5, 3, 5, 40])
def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero(difference):
    found = Estimate(*np.array([difference, 0.5, 0.5, 800]), seeds=4)
    assert found.radius(found.p_value) == pytest.approx(difference)


def test_false_positives_stay_under_seven_percent_where_simpler_tests_fail():
    hardest, quirky = Condition(0.02, 0.15), Condition(0.0, 0.15)
    rates = simulate([hardest, quirky], 2000)
    assert max(rates[c, name, s] for c in (hardest, quirky) for name in METRICS for s in SEEDS) <= 0.07
    assert rates[hardest, "examples only", 3] > 0.2
    assert rates[quirky, "seeds only", 5] > 0.1


def test_a_real_gain_is_found():
    gain = Condition(0.01, 0.15, 0.03)
    assert simulate([gain], 200)[gain, "score", 5] > 0.85


def test_more_picks_flatter_an_arm():
    assert best_epoch((1, 10), 100)["shift"] > 0.01
    assert abs(best_epoch((4, 4), 100)["shift"]) < 0.003
