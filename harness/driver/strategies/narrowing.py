"""Choose the points of a tuned arm: quasi-random ones first, and then mostly ones near the best so far.

Points come in rounds. A point depends only on the space, on the earlier points, and on the order of the scores from
earlier rounds. So neither workers, interruptions nor the budget change a point, and arms with one space start alike.
`analysis/stats/luck.py` is calibrated on this search: after a change here, run `benchmarks.tuning.tables`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import qmc

from harness.driver.strategies.sampler import every_point
from harness.metrics import Array
from harness.records import Drawn
from harness.spec.space import Dimension, Space
from harness.spec.study_file import Range
from harness.streams import stream, stream_seed

Draw = dict[str, Any]

FIRST_ROUND = 8
RANDOM_EVERY = 4
"""After the first round, one point in this many is quasi-random."""
LEADERS = 5
"""How many of the best points so far, called the leaders, guide where the next points are drawn."""
CANDIDATES = 6
"""How many candidates a near point is chosen from. The one farthest from all earlier points is taken, since the
scores of a tight cluster would agree, and hide how much there is left to gain."""
SHRINKAGE = 0.3
"""The candidates' spread, as a share of the leaders' own spread."""
LEAST_SPREAD = 0.25
"""The candidates' spread is at least this share of a range, divided by the square root of the number of points."""
OTHER_CHOICE = 0.5
"""How often a near point takes any of a setting's choices, in place of a leader's choice. A search that stayed with its
first leader's choice would look finished, and be wrong. With several such settings, each gets half of this chance."""
SOBOL_POINTS, SOBOL_COLUMNS = 1024, 16


@dataclass
class Tried:
    """A point of a search."""

    draw: Draw
    drawn: Drawn
    score: float | None = None
    """The dev score, where higher is better. None for a point that has failed or has yet to end."""


def round_start(number: int, kept: int = 0) -> int:
    """The number of the first point in a point's round. The point is drawn once all points before that one have ended.

    Args:
        number: The point's number, from 0.
        kept: How many points were kept from another space. They belong to the first round.

    Example:
        >>> [round_start(number) for number in (0, 7, 8, 11, 12, 63, 71, 72)]
        [0, 0, 8, 8, 12, 60, 64, 72]
    """
    start, size = 0, max(kept, FIRST_ROUND)
    while number >= start + size:
        start += size
        size = RANDOM_EVERY * max(start // 32, 1)
    return start


class Narrowing:
    """Draws the points of one space, and never the same point twice."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.size = space.size
        self._outer = space.dimensions()
        self._choices = [dimension for dimension in self._outer if not isinstance(dimension.values, Range)]
        self._ranges_by_choices: dict[tuple[str, ...], dict[str, Range]] = {}
        self._sobol_draws: list[Draw] = []

    def next_point(self, points: Sequence[Tried]) -> Tried | None:
        """The next point to try, given all earlier `points` in order. None if the space has no untried point."""
        number = len(points)
        if number >= self.size:
            return None
        kept = [point.draw for point in points if point.drawn == "kept"]
        start = round_start(number, len(kept))
        scored = [point for point in points[:start] if point.score is not None]
        proposals: list[tuple[Iterator[Draw], Drawn]] = [
            (self._random_draws(), "random"),
            (every_point(self.space), "random"),
        ]
        if kept and number < len(kept) + RANDOM_EVERY:
            outside = (draw for draw in self._random_draws() if _is_beyond(draw, kept))
            proposals.insert(0, (outside, "new range"))
        elif scored and (number - start) % RANDOM_EVERY:
            proposals.insert(0, (self._near_draws(scored, points), "near"))
        tried = {frozenset(point.draw.items()) for point in points}
        for draws, drawn in proposals:
            for draw in draws:
                if frozenset(draw.items()) not in tried:
                    return Tried(draw, drawn)
        return None

    def _ranges(self, choices: Draw) -> dict[str, Range]:
        """The ranges that a point with these choices has, by name."""
        key = tuple(choices.values())
        if key not in self._ranges_by_choices:
            dimensions = [*self._outer, *self.space.conditional(choices)]
            self._ranges_by_choices[key] = {
                name: values for name, values in dimensions if isinstance(values, Range)
            }
        return self._ranges_by_choices[key]

    def _random_draws(self) -> Iterator[Draw]:
        """The draws of a scrambled Sobol sequence, which covers a space more evenly than independent draws do."""
        for row in range(SOBOL_POINTS * len(self._outer)):
            if row == len(self._sobol_draws):
                self._sobol_draws.append(self._sobol_draw(row))
            yield self._sobol_draws[row]

    def _sobol_draw(self, row: int) -> Draw:
        draw: Draw = {}
        for column, dimension in enumerate(self._outer):
            draw[dimension.name] = _uniform_value(dimension, _sobol(row, column))
        for column, dimension in enumerate(self.space.conditional(draw), len(self._outer)):
            draw[dimension.name] = _uniform_value(dimension, _sobol(row, column))
        return draw

    def _near_draws(self, scored: Sequence[Tried], points: Sequence[Tried]) -> Iterator[Draw]:
        """Draws near the best of the `scored` points, and then from wider spreads, in case the first are all repeats.

        Within each spread, the draws that are farthest from all earlier `points` come first.
        """
        rng = stream("narrowing", len(points))
        ranked = [point.draw for point in sorted(scored, key=lambda point: -(point.score or 0))]
        for widening in (1, 2, 4):
            choices = self._near_choices(ranked[:LEADERS], rng)
            ranges = self._ranges(choices)
            if not ranges:
                yield choices
                continue
            least_spread = LEAST_SPREAD / math.sqrt(len(scored))
            centres, spreads = np.array([_aim(name, limits, ranked) for name, limits in ranges.items()]).T
            spreads = widening * np.maximum(spreads, least_spread)
            candidates = _reflected(rng.normal(centres, spreads, (CANDIDATES, len(ranges))))
            alike = [point.draw for point in points if choices.items() <= point.draw.items()]
            for positions in _farthest_first(candidates, ranges, alike).tolist():
                values = map(_nearest_value, ranges.values(), positions)
                yield choices | dict(zip(ranges, values, strict=True))

    def _near_choices(self, leaders: Sequence[Draw], rng: np.random.Generator) -> Draw:
        choices = {}
        for dimension in self._choices:
            if rng.random() < OTHER_CHOICE / min(len(self._choices), 2):
                choices[dimension.name] = _uniform_value(dimension, rng.random())
            else:
                leader = leaders[rng.choice(len(leaders), p=_weights(len(leaders)))]
                choices[dimension.name] = leader[dimension.name]
        return choices


@cache
def _sobol_block(rows: int, columns: int) -> Array:
    """One block of the table of quasi-random numbers. `rows` and `columns` are the block's indices, not its size."""
    return qmc.Sobol(SOBOL_COLUMNS, rng=stream_seed("sobol", rows, columns)).random(SOBOL_POINTS)


def _sobol(row: int, column: int) -> float:
    """A quasi-random number from 0 to 1. A setting's column does not depend on how many settings follow it."""
    block = _sobol_block(row // SOBOL_POINTS, column // SOBOL_COLUMNS)
    return float(block[row % SOBOL_POINTS, column % SOBOL_COLUMNS])


@cache
def _weights(leaders: int) -> Array:
    """How much each of the leaders counts, best first. These are the weights of CMA-ES."""
    weights = math.log(leaders + 0.5) - np.log(np.arange(1, leaders + 1))
    return weights / weights.sum()


def _aim(name: str, limits: Range, ranked: Sequence[Draw]) -> tuple[float, float]:
    """The centre and the spread with which to draw the setting `name`, as positions from 0 to 1 within `limits`.

    `ranked` holds the earlier draws, the best first.
    """
    leaders = list(itertools.islice((draw for draw in ranked if name in draw), LEADERS))
    if not leaders:
        return 0.5, 0.3
    positions, weights = np.array([limits.position(draw[name]) for draw in leaders]), _weights(len(leaders))
    centre = float(weights @ positions)
    spread = SHRINKAGE * math.sqrt(weights @ (positions - centre) ** 2)
    # In a range of few values, the neighbours of the best value must stay within reach.
    return centre, max(spread, 0.5 / limits.size)


def _reflected(positions: Array) -> Array:
    """Positions folded back into the range from 0 to 1."""
    return 1 - abs(1 - positions % 2)


def _farthest_first(candidates: Array, ranges: dict[str, Range], earlier: Sequence[Draw]) -> Array:
    """Candidates, each a row of positions, sorted by the distance to the nearest earlier draw."""
    if not earlier:
        return candidates
    taken = np.array([[limits.position(draw[name]) for name, limits in ranges.items()] for draw in earlier])
    nearest = ((candidates[:, None] - taken) ** 2).sum(-1).min(-1)
    return candidates[np.argsort(-nearest, kind="stable")]


def _uniform_value(dimension: Dimension, share: float) -> Any:
    """Map a number from 0 to 1 to a value of a dimension. Each choice, or each linear step, gets an equal share."""
    values = dimension.values
    if not isinstance(values, Range):
        return values[int(share * len(values))]
    if values.log or not 1 < values.size < math.inf:
        return _nearest_value(values, share)
    return _step_value(values, int(share * values.size))


def _step_value(limits: Range, steps: int) -> float:
    value = limits.low + min(steps, int(limits.size) - 1) * (limits.step or 1)
    # Three steps of 0.1 are 0.3, not 0.30000000000000004.
    value = min(round(value, 12 - math.floor(math.log10(limits.step or 1))), limits.high)
    return value if limits.is_whole else float(value)


def _nearest_value(limits: Range, position: float) -> float:
    """The value of a range that is nearest to a `position` from 0 to 1.

    In a continuous range the value is rounded to a few digits, such as 0.0123 in place of 0.012345.
    """
    value = limits.at(position)
    if limits.size < math.inf:
        return _step_value(limits, round((value - limits.low) / (limits.step or 1)))
    resolution = limits.at(position + 0.002) - value
    rounded = round(value, -math.floor(math.log10(resolution)))
    return float(min(max(rounded, limits.low), limits.high))


def _is_beyond(draw: Draw, kept: Sequence[Draw]) -> bool:
    """Whether a draw has a choice that no kept point has, or a number beyond those of all kept points."""
    for name, value in draw.items():
        known = [other[name] for other in kept if name in other]
        if isinstance(value, str):
            if value not in known:
                return True
        elif not known or not min(known) <= value <= max(known):
            return True
    return False
