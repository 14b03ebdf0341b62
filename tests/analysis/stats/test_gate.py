"""The gate's rules, on simulated runs. `benchmarks/gates.py` has the full-size version."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from analysis.stats.decisions import Look
from analysis.stats.gate import Bar, as_gain
from analysis.stats.significance import Check, Estimate
from benchmarks.gates import attempt, sequence

NOISE = np.random.default_rng(0).normal(size=5000)


def outcomes(gain, bar, attempts):
    rng = np.random.default_rng(1)
    return [sequence(rng, NOISE, gain, bar, 1)[0] for _ in range(attempts)]


def test_an_unlucky_ref_passes_few_changes_that_do_nothing():
    rng, unlucky = np.random.default_rng(1), NOISE[:20] - 3
    found = [attempt(rng, NOISE, unlucky, 0, Bar("better")) for _ in range(200)]
    assert fmean(outcome.kept_on_one_run for outcome in found) > 0.9
    assert fmean(outcome.answer == "pass" for outcome in found) < 0.05


def test_a_gain_of_three_deviations_passes():
    assert fmean(outcome.answer == "pass" for outcome in outcomes(3, Bar("better"), 100)) > 0.9


def test_a_change_that_loses_the_margin_is_seldom_not_worse():
    assert fmean(outcome.answer == "pass" for outcome in outcomes(-2, Bar("not-worse", 2), 400)) < 0.06


def test_a_change_that_does_nothing_stops_early():
    assert fmean(outcome.trials for outcome in outcomes(0, Bar("better"), 100)) < 12


@pytest.mark.parametrize(("errors", "passes"), [(3.0, False), (3.5, True)])
def test_the_examples_noise_must_clear_both_tests_level_at_once(errors, passes):
    assert Bar("better").is_cleared(Estimate.from_examples(errors, 1, 1000), Look(1)) == passes


@pytest.mark.parametrize("sign", [1, -1])
def test_a_check_that_doubts_the_candidate_holds_back_not_worse(sign):
    plain, bar = Estimate.from_seeds(0, 0.01, 10), Bar("not-worse", 1)
    doubted = replace(plain, checks=(Check(Estimate.from_seeds(-2 * sign, 0.01, 10), sign, "flattered"),))
    assert bar.is_cleared(as_gain(plain, sign), Look(10))
    assert not bar.is_cleared(as_gain(doubted, sign), Look(10))
