"""Synthetic methods. Each is a surface: how much score is lost at each point of a space, with 0 at the best point.

Every method draws its own best settings and its own steepness, so equal methods are not equally easy to tune.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.metrics import Array
from harness.spec.space import Space

CHOICES = (0, 1, 2, 3)
DIVERGED = 0.5
"""The score that a diverged run loses."""


@dataclass(frozen=True)
class Method:
    """One method. A point is an array with a number from 0 to 1, or a choice's number, for each setting."""

    loss: Callable[[Array], float]
    best: Array
    """A point at which the loss is 0."""


def space_of(surface: str, settings: int) -> Space:
    """The space that a surface is searched in."""
    written: dict[str, Any] = {f"x{place}": {"low": 0.0, "high": 1.0} for place in range(settings)}
    if surface == "categorical":
        written[f"x{settings - 1}"] = list(CHOICES)
    return Space(written)


def _best_and_steepness(rng: np.random.Generator, settings: int) -> tuple[Array, Array]:
    """The first setting, like a learning rate, matters most."""
    steepness = np.exp(rng.uniform(np.log(0.04), np.log(0.3), settings))
    steepness[0] = np.exp(rng.uniform(np.log(0.2), np.log(0.8)))
    return rng.uniform(0.2, 0.8, settings), steepness


def bowl(rng: np.random.Generator, settings: int) -> Method:
    best, steepness = _best_and_steepness(rng, settings)
    return Method(lambda point: float(steepness @ (point - best) ** 2), best)


def cliff(rng: np.random.Generator, settings: int) -> Method:
    """A bowl in which training diverges soon after the best value of the first setting."""
    smooth = bowl(rng, settings)
    brink = smooth.best[0] + rng.uniform(0.02, 0.15)
    return Method(lambda point: DIVERGED if point[0] > brink else smooth.loss(point), smooth.best)


def plateau(rng: np.random.Generator, settings: int) -> Method:
    """Flat near the best point, and flat again far from it."""
    best, steepness = _best_and_steepness(rng, settings)

    def loss(point: Array) -> float:
        beyond_the_top = np.maximum(abs(point - best) - 0.1, 0)
        return min(float(3 * steepness @ beyond_the_top**2), 0.1)

    return Method(loss, best)


def categorical(rng: np.random.Generator, settings: int) -> Method:
    """The last setting is a choice, like an optimizer. Each choice has its own height and best first setting."""
    best, steepness = _best_and_steepness(rng, settings)
    offsets = rng.permutation([0, 0.005, 0.015, 0.04])
    shifts = np.zeros((len(CHOICES), settings))
    shifts[:, 0] = rng.uniform(-0.15, 0.15, len(CHOICES)) * (offsets > 0)
    best[-1], steepness[-1] = offsets.argmin(), 0

    def loss(point: Array) -> float:
        choice = int(point[-1])
        return float(offsets[choice] + steepness @ (point - best - shifts[choice]) ** 2)

    return Method(loss, best)


def _test_function(
    rng: np.random.Generator, settings: int, function: Callable[[Array], Array], width: float
) -> Method:
    """A function that is lowest at 0, moved and mirrored at random, and scaled to a median loss of 0.05."""
    best, mirror = rng.uniform(0.2, 0.8, settings), rng.choice([-width, width], settings)
    median = np.median(function(mirror * (rng.random((200, settings)) - best)))
    return Method(lambda point: float(0.05 / median * function(mirror * (point - best))), best)


def rosenbrock(rng: np.random.Generator, settings: int) -> Method:
    """The root of Rosenbrock's function: a narrow, curved valley."""

    def function(offset: Array) -> Array:
        x = offset + 1
        return np.sqrt((100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2).sum(-1) + (offset**2).sum(-1))

    return _test_function(rng, settings, function, width=4)


def levy(rng: np.random.Generator, settings: int) -> Method:
    """Levy's function: a bowl with ripples, and so with many local optima."""

    def function(offset: Array) -> Array:
        w = 1 + offset / 4
        inner, last = w[..., :-1], w[..., -1]
        ripples = ((inner - 1) ** 2 * (1 + 10 * np.sin(np.pi * inner + 1) ** 2)).sum(-1)
        return (
            np.sin(np.pi * w[..., 0]) ** 2 + ripples + (last - 1) ** 2 * (1 + np.sin(2 * np.pi * last) ** 2)
        )

    return _test_function(rng, settings, function, width=20)


def ridge(rng: np.random.Generator, settings: int) -> Method:
    """A long, thin bowl that is turned at random, so that each setting's best value depends on the others."""
    turn = np.linalg.qr(rng.normal(size=(settings, settings))).Q
    steepness = np.geomspace(1, 0.02, settings)
    return _test_function(rng, settings, lambda offset: (offset @ turn) ** 2 @ steepness, width=1)


def needle(rng: np.random.Generator, settings: int) -> Method:
    """Flat but for one narrow peak, of which points that miss it show no sign."""
    best = rng.uniform(0.2, 0.8, settings)
    height = rng.uniform(0.01, 0.05)
    return Method(lambda point: height * float(1 - np.exp(-((point - best) ** 2).sum() / 0.005)), best)


def outside(rng: np.random.Generator, settings: int) -> Method:
    """A bowl whose best first setting lies beyond the range, by up to a third of the range's width."""
    best, steepness = _best_and_steepness(rng, settings)
    best[0] = 1 + rng.uniform(0, 1 / 3)
    return Method(lambda point: float(steepness @ (point - best) ** 2), best)


Surface = Callable[[np.random.Generator, int], Method]
DESIGNED_ON: list[Surface] = [bowl, cliff, plateau, categorical, rosenbrock]
HELD_OUT: list[Surface] = [levy, ridge]
"""The surfaces to which neither the search nor the formula for its luck was fitted."""
BEYOND_THE_GUARANTEE: list[Surface] = [needle, outside]
