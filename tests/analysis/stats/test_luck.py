import itertools

import numpy as np
import pytest

from analysis.stats.luck import LUCK, SearchSample, expected_best, point_looks, with_luck
from analysis.stats.significance import Estimate
from analysis.tuning import widened
from harness.spec.study_file import Range

TOP = [0.80, 0.79, 0.79, 0.78, 0.77]


def luck_of(*searches, variance=0.0):
    found = with_luck(Estimate.from_seeds(difference=0.01, variance=variance, seeds=10), searches)
    return sum(noise.variance for noise in found.other_noise if noise.name == LUCK)


def test_the_luck_is_the_manuals_formula():
    seed_sd = 0.003
    one_side = (0.13 + 0.03 * 3**2) * np.mean(np.square([0.01, 0.01, 0.02, 0.03])) + 0.3 * seed_sd**2
    found = luck_of(SearchSample(1, TOP, 3), SearchSample(-1, TOP, 3), variance=2 * seed_sd**2 / 10)
    assert found == pytest.approx(2 * one_side)


def test_the_luck_is_the_same_for_a_metric_that_is_minimized():
    assert luck_of(SearchSample(1, [-value for value in TOP], 3)) == luck_of(SearchSample(1, TOP, 3))


def test_a_methods_shortfalls_on_several_data_sets_do_not_average_out():
    assert luck_of(*[SearchSample(1 / 4, TOP, 3)] * 4) == pytest.approx(luck_of(SearchSample(1, TOP, 3)))


def test_a_space_that_was_tried_whole_has_luck_only_if_its_winner_is_in_doubt():
    whole = SearchSample(1, TOP, 3, is_exhaustive=True)
    assert whole.luck(seed_variance=0.001**2).variance == 0
    assert whole.luck(seed_variance=0.01**2).variance == 0.01**2


def test_raising_max_trials_keeps_the_earlier_looks_and_the_error_rate():
    assert point_looks(16, 64).items() <= point_looks(16, 4096).items()
    assert sum(point_looks(16, 4096).values()) < 1


def test_the_best_to_expect_is_the_mean_over_all_subsets():
    scores = np.random.default_rng(0).normal(size=7).tolist()
    by_size = [
        np.mean([max(subset) for subset in itertools.combinations(scores, size)]) for size in range(1, 8)
    ]
    assert expected_best(scores) == pytest.approx(by_size)


@pytest.mark.parametrize(
    ("limits", "upward", "ends"),
    [
        ({"low": 1e-4, "high": 1e-2, "log": True}, False, (1e-5, 1e-2)),
        ({"low": 2, "high": 10, "step": 4}, True, (2, 14)),
        ({"low": 0.1, "high": 0.5}, False, (0.0, 0.5)),
        ({"low": 0.0, "high": 0.5}, False, None),
        ({"low": 1, "high": 64, "log": True}, False, None),
    ],
)
def test_a_wider_range_keeps_its_scale_and_does_not_cross_zero(limits, upward, ends):
    wider = widened(Range(**limits), upward)
    assert (wider and (wider.low, wider.high)) == ends
