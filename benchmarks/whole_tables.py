"""How often a whole table has any wrong verdict, and what adding seeds costs.

    python -m benchmarks.whole_tables

Tables are synthetic, and are decided by the code that studies and reports use. A verdict is wrong if it says that
an arm differs when it does not, has the wrong sign, or calls a difference at or past the margin equivalent.
"""

import argparse
import itertools
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.stats.decisions import Decision, Look, decide, planned_looks
from analysis.stats.significance import Estimate, estimate, example_noise
from benchmarks import table_kinds
from harness.metrics import Array
from harness.streams import stream

MARGIN = 0.01
SEED_SD, DEV_SD = 0.005, 0.002
EXAMPLES = 200
MAX_SEEDS = 40
FIXED = (3, 5, 10)
LIMIT = 0.06
"""The highest share of wrong tables that passes."""
CLOSE, CLOSER = 0.055, 5
"""A share over `CLOSE` is measured again, on `CLOSER` times as many tables."""
EFFECTS = {"none": [0.0], "mixed": [-0.1, -0.03, -0.015, 0.0], "at the margin": [-MARGIN, MARGIN]}
NOISES = {
    "seeds": "normal seed noise, with no predictions",
    "predictions": "seed noise and dev-set noise, estimated from values by example",
    "mostly seeds": "the same with four times the seed noise, where the test's tail is hardest to get right",
    "unstable": "one arm has ten times the seed noise",
    "real": "runs drawn from 100 real seeds of BERT, on a metric chosen at random",
}


@dataclass(frozen=True)
class Scenario:
    """One kind of table. `noise` and `effects` are keys of `NOISES` and `EFFECTS`, and `real` holds real runs."""

    noise: str
    effects: str
    arms: int
    real: tuple[tuple[float, ...], ...] = field(default=(), repr=False)

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array, Array | None]:
        """One table's true effects, differences by arm and seed, and any differences by arm, seed and example."""
        effects = np.resize(EFFECTS[self.effects], self.arms - 1)
        seed_sd = 4 * SEED_SD if self.noise == "mostly seeds" else SEED_SD
        runs = rng.normal(0, seed_sd, (self.arms, MAX_SEEDS))
        if self.noise == "unstable":
            runs[-1] *= 10
        elif self.noise == "real":
            runs = rng.choice(self.real[rng.integers(len(self.real))], runs.shape)
        elif self.noise == "collapses":
            # The last arm loses six times its effect in a sixth of its runs, and nothing in the others.
            runs[-1] += effects[-1] * (6 * (rng.random(MAX_SEEDS) < 1 / 6) - 1)
        by_seed = effects[:, None] + runs[1:] - runs[0]
        if self.noise in ("seeds", "unstable", "real"):
            return effects, by_seed, None
        # A fifth of the seed variance comes from the examples that a run happens to get right.
        lasting = rng.normal(0, DEV_SD * EXAMPLES**0.5, (self.arms - 1, 1, EXAMPLES))
        passing = (
            rng.standard_normal((self.arms, MAX_SEEDS, EXAMPLES), np.float32)
            * SEED_SD
            * (EXAMPLES / 5) ** 0.5
        )
        by_seed -= (1 - 0.8**0.5) * (runs[1:] - runs[0]) * (self.noise == "predictions")
        by_example = by_seed[..., None] + lasting + passing[1:] - passing[0]
        return effects, by_example.mean(-1), by_example


class Tally(NamedTuple):
    wrong: float
    """The share of tables with any wrong verdict."""
    decided: float
    """The share of comparisons that were decided."""
    trials: float
    """The mean number of trials in a table."""


def simulate(scenario: Scenario, tables: int, margin: float | None = MARGIN) -> dict[str, Tally]:
    """A tally over simulated tables for each plan: each number of fixed seeds, and "added" for added seeds."""
    plans = {str(seeds): [Look(seeds)] for seeds in FIXED} | {"added": planned_looks(3, MAX_SEEDS)}
    rng, found = stream("whole tables", repr(scenario)), defaultdict(list)
    for _ in range(tables):
        effects, by_seed, by_example = scenario.draw(rng)
        test = cache(partial(_test, by_seed, by_example))
        for plan, looks in plans.items():
            decisions = decide({arm: partial(test, arm) for arm in range(len(effects))}, looks, margin)
            wrong = any(_is_wrong(decision, effects[arm]) for arm, decision in decisions.items())
            seeds = [decision.look.seeds for decision in decisions.values()]
            found[plan].append((wrong, fmean(d.decided for d in decisions.values()), sum(seeds) + max(seeds)))
    return {plan: Tally(*np.mean(rows, axis=0)) for plan, rows in found.items()}


def _test(by_seed: Array, by_example: Array | None, arm: int, seeds: int) -> Estimate:
    if by_example is None:
        return estimate(by_seed[arm, :seeds])
    return estimate(by_seed[arm, :seeds], [(1.0, example_noise(by_example[arm, :seeds]))])


def _is_wrong(decision: Decision, effect: float) -> bool:
    wrong_sign = decision.different and np.sign(decision.estimate.difference) != np.sign(effect)
    return bool(wrong_sign or (decision.within and abs(effect) >= MARGIN))


def real_noise(path: Path) -> tuple[tuple[float, ...], ...]:
    """The 100 runs' values of each metric in McCoy, Min and Linzen's (2020) table of results."""
    runs = (
        pd.read_csv(path).head(100).iloc[:, 1:].apply(pd.to_numeric, errors="coerce").dropna(axis="columns")
    )
    return tuple(tuple(values) for _, values in runs.items() if values.nunique() > 1)


def _row(scenario: Scenario, tables: int) -> list[dict[str, Tally]]:
    """A scenario's tallies with a margin and, if the scenario has no effects, also without one."""
    row = []
    margins = (MARGIN, None) if scenario.effects == "none" else (MARGIN,)
    for margin in margins:
        tallies = simulate(scenario, tables, margin)
        if max(tally.wrong for tally in tallies.values()) > CLOSE:
            tallies = simulate(scenario, CLOSER * tables, margin)
        row.append(tallies)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description="Simulate whole tables, with fixed and with added seeds.")
    parser.add_argument("--tables", type=int, default=1500)
    parser.add_argument(
        "--real", type=Path, metavar="CSV", help="the results of McCoy et al.'s 100 BERT runs"
    )
    parser.add_argument(
        "--only", choices=["seeds", "kinds"], help="tables of seeds, or those of table_kinds.py"
    )
    parser.add_argument(
        "--kind", default="", metavar="TEXT", help="only the kinds whose names hold this text"
    )
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    has_failed = arguments.only != "kinds" and _report_seeds(arguments)
    if arguments.only != "seeds":
        has_failed |= table_kinds.report(arguments.tables, arguments.workers, arguments.kind) > LIMIT
    return int(has_failed)


def _report_seeds(arguments: argparse.Namespace) -> bool:
    """Print the results for tables of seeds, and return whether any misses its target."""
    real = real_noise(arguments.real) if arguments.real else ()
    scenarios = [
        Scenario(noise, effects, arms, real if noise == "real" else ())
        for noise in NOISES
        if real or noise != "real"
        for effects in EFFECTS
        for arms in (2, 5, 10)
    ]
    with ProcessPoolExecutor(arguments.workers) as pool:
        rows = dict(zip(scenarios, pool.map(partial(_row, tables=arguments.tables), scenarios), strict=True))
    print(f"Tables with a wrong verdict, in %, at 2 / 5 / 10 arms ({arguments.tables:,} tables each)\n")
    print(
        f"| Noise | Effects | {' | '.join(f'{seeds} seeds' for seeds in FIXED)} | Added seeds |\n{'|---' * 6}|"
    )
    for (noise, effects), group in itertools.groupby(rows, key=lambda item: (item.noise, item.effects)):
        found = [rows[scenario] for scenario in group]
        cells = (
            " / ".join(f"{100 * max(t[plan].wrong for t in row):.1f}" for row in found)
            for plan in found[0][0]
        )
        print(f"| {noise} | {effects} | {' | '.join(cells)} |")
    worst = max(tally.wrong for row in rows.values() for tallies in row for tally in tallies.values())
    print(
        f"\nWorst case: {worst:.1%}. A row with a cell over {CLOSE:.1%} was run on {CLOSER} times as many tables."
    )
    mixed = rows[Scenario("predictions", "mixed", 5)][0]
    for plan, tally in mixed.items():
        print(f"Mixed table, {plan} seeds: {tally.decided:.1%} decided, with {tally.trials:.1f} trials")
    collapses = simulate(Scenario("collapses", "at the margin", 2), arguments.tables)
    print(
        "Rare collapses:",
        ", ".join(f"{tally.wrong:.1%} wrong with {plan} seeds" for plan, tally in collapses.items()),
    )
    return bool(worst > LIMIT or mixed["added"].decided < 0.95 or mixed["added"].trials > 65)


if __name__ == "__main__":
    sys.exit(main())
