"""Quick versions of the benchmarks of tuning."""

import pytest

from benchmarks.tuning import replay
from benchmarks.tuning.surfaces import cliff, levy
from benchmarks.tuning.tables import (
    GAIN,
    LEAST_FOUND,
    MOST_WRONG,
    TUNED_ONCE,
    UNTUNED,
    growing_rate,
    rate,
    search_pool,
)


@pytest.fixture(scope="module", params=[cliff, levy])
def pool(request):
    return search_pool(request.param, settings=3, size=200, points=32)


@pytest.mark.parametrize("arms", [2, 5])
def test_equal_methods_seldom_get_a_verdict(pool, arms):
    assert rate(pool, 200, arms, 32) <= MOST_WRONG


def test_equal_methods_seldom_get_a_verdict_as_points_and_seeds_are_added():
    assert growing_rate(search_pool(cliff, settings=3, size=40), 60, 2)[0] <= MOST_WRONG


@pytest.mark.parametrize("plan", [UNTUNED, TUNED_ONCE])
def test_the_usual_practices_often_give_equal_methods_a_verdict(pool, plan):
    assert rate(pool, 100, 2, 32, plan) > 2 * MOST_WRONG


def test_a_real_gain_is_found(pool):
    assert rate(pool, 200, 2, 32, gain=GAIN) >= LEAST_FOUND


def test_a_replayed_search_tells_two_models_apart_and_not_two_halves_of_one(real_data):
    models = replay.read_runs(real_data.parent / "runs" / "deberta-random-search.csv")
    shares = replay.replay(models, draws=25)[next(iter(replay.STAND_INS)), "tune"]
    assert max(shares[replay.OLD], shares[replay.NEW]) <= replay.MOST_WRONG
    assert shares["gain"] >= replay.LEAST_FOUND
