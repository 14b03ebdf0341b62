"""How often a whole table of tuned arms has a wrong verdict, and how often it finds a gain.

    python -m benchmarks.tuning.tables

The points come from the search that `tune` runs, and the verdicts from the code that reports use. Searches are the
costly part, so each surface has a pool of searched methods, from which the arms of many tables are drawn.
"""

import argparse
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from analysis.stats.decisions import Decision, Look, decide, planned_looks
from analysis.stats.luck import SearchSample, point_looks, rivals, wants_points, with_luck
from analysis.stats.significance import Estimate, estimate
from benchmarks.tuning.surfaces import BEYOND_THE_GUARANTEE, DESIGNED_ON, HELD_OUT, Method, Surface, space_of
from harness.driver.strategies.narrowing import Narrowing, Tried
from harness.metrics import Array
from harness.streams import stream

SEED_SD, GAIN = 0.003, 0.02
SEEDS = 10
POINTS, SETTINGS, ARMS = (16, 32, 64), (1, 3, 5), (2, 5)
FIRST_SEEDS, MAX_SEEDS = 3, 20
"""The seeds of a growing study, whose points go from the first of `POINTS` to the last."""
MOST_WRONG, LEAST_FOUND = 0.08, 0.9
UNTUNED, TUNED_ONCE, OURS = "the baseline's settings", "tuned once", "tune"


@dataclass(frozen=True)
class Searched:
    """A method with its search, point by point. A shorter search is the start of a longer one."""

    method: Method
    true_scores: Array
    seen_scores: Array
    """Each point's score with the noise of one run."""
    space_size: float

    def chosen(self, points: int) -> int:
        return int(self.seen_scores[:points].argmax())

    def sample(self, weight: float, points: int, level_share: float = 1.0) -> SearchSample:
        top = np.sort(self.seen_scores[:points])[::-1][: rivals(len(self.seen_scores[:points])) + 1].tolist()
        return SearchSample(weight, top, len(self.method.best), points >= self.space_size, level_share)


def search_pool(surface: Surface, settings: int, size: int, points: int = POINTS[-1]) -> list[Searched]:
    """Equally good methods of one kind, each with a search."""
    rng = stream("tuned tables", surface.__name__, settings)
    narrowing = Narrowing(space_of(surface.__name__, settings))
    pool = []
    for _ in range(size):
        method = surface(rng, settings)
        tried: list[Tried] = []
        true_scores = []
        while len(tried) < points and (point := narrowing.next_point(tried)):
            values = (point.draw[f"x{place}"] for place in range(settings))
            numbers = [json.loads(value) if isinstance(value, str) else value for value in values]
            true_scores.append(-method.loss(np.array(numbers, float)))
            point.score = true_scores[-1] + rng.normal(0, SEED_SD)
            tried.append(point)
        seen_scores = np.array([point.score for point in tried])
        pool.append(Searched(method, np.array(true_scores), seen_scores, narrowing.size))
    return pool


def fixed_table(
    arms: Sequence[Searched], plan: str, points: int, noise: Array, gain: float
) -> list[Decision]:
    """Each arm's decision against the first. The last arm is better by `gain`, and `noise` is by arm and seed."""
    if plan == UNTUNED:
        scores = [-arm.method.loss(arms[0].method.best) for arm in arms]
    else:
        scores = [arm.true_scores[arm.chosen(points)] for arm in arms]
    runs = np.array(scores)[:, None] + noise
    runs[-1] += gain

    def test(row: int, seeds: int) -> Estimate:
        fresh = estimate(runs[row] - runs[0])
        if plan != OURS:
            return fresh
        return with_luck(fresh, [arms[row].sample(1, points), arms[0].sample(-1, points)])

    tests = {row: partial(test, row) for row in range(1, len(arms))}
    return list(decide(tests, [Look(noise.shape[1])], None).values())


def growing_table(
    arms: Sequence[Searched], rng: np.random.Generator, gain: float
) -> tuple[list[Decision], int]:
    """The decisions and the number of trials of a study with `max_trials` and `max_seeds`."""
    looks = planned_looks(FIRST_SEEDS, MAX_SEEDS)
    noise = rng.normal(0, SEED_SD, (len(arms), POINTS[-1], MAX_SEEDS))
    noise[-1] += gain
    seeds_run: dict[tuple[int, int], int] = defaultdict(lambda: FIRST_SEEDS)
    for points, share in point_looks(POINTS[0], POINTS[-1]).items():
        chosen = [(row, arm.chosen(points)) for row, arm in enumerate(arms)]
        runs = [arms[row].true_scores[number] + noise[row, number] for row, number in chosen]
        tests = {}
        for row in range(1, len(arms)):
            samples = [arms[row].sample(1, points, share), arms[0].sample(-1, points, share)]
            tests[row] = partial(
                _test_so_far, runs[row] - runs[0], samples, seeds_run, (chosen[0], chosen[row])
            )
        can_grow = points < min(POINTS[-1], arms[0].space_size)
        while True:
            decisions = decide(tests, looks, None)
            next_seeds = {row: _next_seeds(looks, seeds_run, (chosen[0], chosen[row])) for row in decisions}
            grows = can_grow and any(wants_points(decisions[row], bool(next_seeds[row])) for row in decisions)
            open_rows = [row for row in decisions if next_seeds[row] and not decisions[row].is_closed]
            if grows or not open_rows:
                break
            for row, side in itertools.product(open_rows, (0, 1)):
                point = chosen[row * side]
                seeds_run[point] = max(seeds_run[point], next_seeds[row])
        if not grows:
            break
    return list(decisions.values()), int(len(arms) * min(points, arms[0].space_size)) + sum(
        seeds_run.values()
    )


Chosen = tuple[int, int]
"""An arm's row, and the number of its chosen point."""


def _test_so_far(
    differences: Array,
    samples: list[SearchSample],
    seeds_run: dict[Chosen, int],
    pair: Sequence[Chosen],
    seeds: int,
) -> Estimate | None:
    if seeds > min(seeds_run[point] for point in pair):
        return None
    return with_luck(estimate(differences[:seeds]), samples)


def _next_seeds(looks: list[Look], seeds_run: dict[Chosen, int], pair: Sequence[Chosen]) -> int:
    fewest = min(seeds_run[point] for point in pair)
    return next((look.seeds for look in looks if look.seeds > fewest), 0)


def _share(tables: Sequence[list[Decision]], gain: float) -> float:
    """Without a gain, the share of tables with any verdict. With one, the share that call the last arm better."""
    if not gain:
        return fmean(any(decision.different for decision in table) for table in tables)
    return fmean(table[-1].different and table[-1].estimate.difference > 0 for table in tables)


def _draw_arms(pool: Sequence[Searched], arms: int, rng: np.random.Generator) -> list[Searched]:
    return [pool[index] for index in rng.choice(len(pool), arms, replace=False)]


def rate(
    pool: Sequence[Searched],
    tables: int,
    arms: int,
    points: int,
    plan: str = OURS,
    gain: float = 0.0,
    seeds: int = SEEDS,
) -> float:
    """How often equal methods get a verdict or, with a `gain`, how often the gain is found."""
    rng = stream("tables", arms, points)
    decided = [
        fixed_table(_draw_arms(pool, arms, rng), plan, points, rng.normal(0, SEED_SD, (arms, seeds)), gain)
        for _ in range(tables)
    ]
    return _share(decided, gain)


def growing_rate(pool: Sequence[Searched], tables: int, arms: int, gain: float = 0.0) -> tuple[float, float]:
    """The same share for growing studies, and their mean number of trials for each arm."""
    rng = stream("growing tables", arms)
    grown = [growing_table(_draw_arms(pool, arms, rng), rng, gain) for _ in range(tables)]
    return _share([table for table, _ in grown], gain), fmean(trials for _, trials in grown) / arms


def _percents(shares: Sequence[float]) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    surfaces = {surface.__name__: surface for surface in (*DESIGNED_ON, *HELD_OUT, *BEYOND_THE_GUARANTEE)}
    parser = argparse.ArgumentParser(description="Simulate whole tables of tuned arms.")
    parser.add_argument("--tables", type=int, default=1000, help="tables in each cell")
    parser.add_argument("--pool", type=int, default=400, help="searched methods of each kind")
    parser.add_argument("--surfaces", nargs="+", choices=surfaces, default=list(surfaces))
    arguments = parser.parse_args()
    tables, few_tables = arguments.tables, arguments.tables // 2
    print("Tables with a wrong verdict, in %, at 2 / 5 arms. The usual practices have 32 points.\n")
    print(
        _row(
            "Surface", "Settings", *(f"{points} points" for points in POINTS), "Growing", UNTUNED, TUNED_ONCE
        )
    )
    print(_row(*["---"] * 8))
    gains, passes = [], True
    for name, settings in itertools.product(arguments.surfaces, SETTINGS):
        is_guaranteed = surfaces[name] not in BEYOND_THE_GUARANTEE
        if settings != 3 and not is_guaranteed:
            continue
        pool = search_pool(surfaces[name], settings, arguments.pool)
        ours = [[rate(pool, tables, arms, points) for arms in ARMS] for points in POINTS]
        ours.append([growing_rate(pool, few_tables, arms)[0] for arms in ARMS])
        usual = [[rate(pool, few_tables, arms, 32, plan) for arms in ARMS] for plan in (UNTUNED, TUNED_ONCE)]
        print(_row(name, settings, *map(_percents, [*ours, *usual])), flush=True)
        if not is_guaranteed:
            continue
        passes &= max(map(max, ours)) <= MOST_WRONG
        if settings == 3:
            found = [rate(pool, tables, arms, 32, gain=GAIN) for arms in ARMS]
            passes &= found[0] >= LEAST_FOUND
            by_points = [rate(pool, few_tables, 2, points, gain=GAIN) for points in (16, 64)]
            by_seeds = [rate(pool, few_tables, 2, 32, gain=GAIN, seeds=seeds) for seeds in (3, 5)]
            grown, trials = growing_rate(pool, few_tables, 2, GAIN)
            others = [rate(pool, few_tables, 2, 32, plan, GAIN) for plan in (UNTUNED, TUNED_ONCE)]
            growing = f"{_percents([grown])}, in {trials:.0f} trials an arm"
            gains.append(
                _row(name, *map(_percents, (found, by_points, by_seeds)), growing, _percents(others))
            )
    print(
        f"\nHow often a gain of {GAIN} is found, in %, with 3 settings, 32 points, {SEEDS} seeds and 2 arms.\n"
    )
    print(
        _row("Surface", "2 / 5 arms", "16 / 64 points", "3 / 5 seeds", "Growing", f"{UNTUNED} / {TUNED_ONCE}")
    )
    print(_row(*["---"] * 6), *gains, sep="\n")
    return int(not passes)


if __name__ == "__main__":
    sys.exit(main())
