import numpy as np
import pytest

from harness.driver.strategies.narrowing import Narrowing, Tried, round_start
from harness.spec.space import Space

MIXED = {
    "lr": {"low": 1e-5, "high": 1.0, "log": True},
    "shift": {"low": -1.0, "high": 1.0},
    "layers": {"low": 1, "high": 300, "log": True},
    "dropout": {"low": 0.0, "high": 0.5, "step": 0.1},
    "opt": [{"name": "adam"}, {"name": "sgd", "momentum": {"low": 0.5, "high": 0.99}}],
}


def search(written, count, score):
    narrowing, points = Narrowing(Space(written)), []
    while len(points) < count and (point := narrowing.next_point(points)):
        point.score = score(point.draw)
        points.append(point)
    return points


def at_random(seed):
    rng = np.random.default_rng(seed)
    return lambda draw: None if rng.random() < 0.3 else rng.random()


@pytest.mark.parametrize("seed", range(3))
def test_points_lie_in_the_space_and_differ(seed):
    points = search(MIXED, 40, at_random(seed))
    assert all(Space(MIXED).holds(point.draw) for point in points)
    assert len({frozenset(point.draw.items()) for point in points}) == 40


def test_a_point_does_not_depend_on_which_points_of_its_round_have_ended():
    points = search(MIXED, 24, at_random(0))
    for number, point in enumerate(points):
        start = round_start(number)
        running = [Tried(other.draw, other.drawn) for other in points[start:number]]
        assert Narrowing(Space(MIXED)).next_point(points[:start] + running).draw == point.draw


def test_the_random_points_are_the_same_whatever_the_scores():
    first, second = (search(MIXED, 24, at_random(seed)) for seed in (1, 2))
    drawn = [[point.draw for point in points if point.drawn == "random"] for points in (first, second)]
    assert len(drawn[0]) == 12
    assert drawn[0] == drawn[1]


def test_a_finite_space_is_tried_whole():
    assert len(search({"layers": {"low": 1, "high": 7}, "norm": [True, False]}, 100, at_random(0))) == 14


def test_near_points_beat_random_ones():
    space = {name: {"low": 0.0, "high": 1.0} for name in "xyz"}
    points = search(space, 32, lambda draw: -sum((value - 0.3) ** 2 for value in draw.values()))
    best = {
        drawn: max(point.score for point in points if point.drawn == drawn) for drawn in ("near", "random")
    }
    assert best["near"] > best["random"] / 4
