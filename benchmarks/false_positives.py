"""How often the report's test finds a difference that is not there, and how often one that is.

    python -m benchmarks.false_positives

Two arms are simulated on synthetic examples and judged by the code that reports use. An arm's output on an
example has three parts: the example's difficulty, which both arms share; a quirk of this arm on this
example, which lasts across seeds; and noise. Each run's skill also varies with its seed. Examples are drawn
afresh in each repetition, so with no gain the two arms are equal in the population, though not on dev.
"""

import argparse
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtri, stdtr

from analysis.stats.significance import LEVEL, estimate, example_noise
from harness.metrics import ENTRIES, Array
from harness.streams import stream

SEEDS = (2, 3, 5)
SEED_NOISE = (0.0, 0.01, 0.02)
QUIRKS = (0.0, 0.15)
GAIN = 0.03
METRICS = ("accuracy", "pearson", "score")
# The total's tasks: (metric, true value, examples, weight). The second is a sample of a larger dev set.
TASKS = (("accuracy", 0.52, 1101, 1 / 3), ("accuracy", 0.85, 2000, 1 / 3), ("pearson", 0.80, 863, 1 / 6))
# The share of an example's variance that is the same on every seed. Two seeds then differ on a fifth of SST.
LASTING = 0.8
BATCH = 25
EPOCH_NOISE = 0.005

Outcome = tuple[Array, Array]
"""A metric by seed, and each example's influence on the metric."""


@dataclass(frozen=True)
class Condition:
    seed_noise: float
    """The standard deviation of a run's true metric."""
    quirks: float
    """The share of examples that the arms find differently hard."""
    gain: float = 0.0


class Draws:
    """The randomness for one batch of one task. All conditions reuse the same draws, which saves most of the time."""

    def __init__(self, rng: np.random.Generator, examples: int, runs: int = max(SEEDS)) -> None:
        def normal(*shape: int) -> Array:
            return rng.standard_normal(shape, dtype=np.float32)

        self.labels = normal(BATCH, 1, examples)
        self.difficulty = normal(2, BATCH, 1, examples)
        self.quirky = rng.random((BATCH, 1, examples))
        self.noise = normal(2, BATCH, runs, examples) * (1 - LASTING) ** 0.5

    def errors(self, arm: int, quirks: float) -> Array:
        """An arm's error on each example in each run. A share `quirks` of the examples differs between the arms."""
        difficulty = np.where(self.quirky < quirks, self.difficulty[arm], self.difficulty[0])
        return LASTING**0.5 * difficulty + self.noise[arm]


def outcome(metric: str, true_values: Array, labels: Array, errors: Array) -> Outcome:
    """The outcome on these examples of runs whose metric in the population is `true_values`."""
    true = np.clip(true_values, 0.01, 0.99)[..., None]
    if metric == "accuracy":
        right = errors < ndtri(true).astype(np.float32)
        return right.mean(-1), ENTRIES[metric].influence(np.ones(1, dtype=bool), right)
    predictions = true.astype(np.float32) * labels + np.sqrt(1 - true**2).astype(np.float32) * errors
    x, y = (values - values.mean(-1, keepdims=True) for values in (labels, predictions))
    pearson = (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return pearson, ENTRIES[metric].influence(labels, predictions)


def differences(draws: Sequence[Draws], luck: Array, condition: Condition) -> Iterator[Outcome]:
    """For each task, the arm's outcome minus the reference's."""
    for (metric, value, _, _), drawn, task_luck in zip(TASKS, draws, luck, strict=True):
        reference, arm = (
            outcome(
                metric,
                value + side * condition.gain + condition.seed_noise * task_luck[side],
                drawn.labels,
                drawn.errors(side, condition.quirks),
            )
            for side in (0, 1)
        )
        yield arm[0] - reference[0], arm[1] - reference[1]


def verdicts(tasks: Sequence[Outcome], seeds: int) -> dict[str, Array]:
    """Each test's verdict in each repetition: 1 for better, -1 for worse and 0 for not distinguishable."""
    by_seed = [values[:, :seeds] for values, _ in tasks]
    noise = [example_noise(influence[:, :seeds]) for _, influence in tasks]
    weights = [weight for *_, weight in TASKS]
    tests = {
        "accuracy": estimate(by_seed[0], [(1.0, noise[0])]),
        "pearson": estimate(by_seed[2], [(1.0, noise[2])]),
        "score": estimate(np.tensordot(weights, by_seed, 1), zip(weights, noise, strict=True)),
        "seeds only": estimate(by_seed[0]),
    }
    found = {
        name: np.sign(test.difference) * (np.abs(test.difference) > test.radius())
        for name, test in tests.items()
    }
    means = tasks[0][1][:, :seeds].mean(1)
    ratio = by_seed[0].mean(1) / np.sqrt(means.var(-1, ddof=1) / means.shape[-1])
    return found | {"examples only": np.sign(ratio) * (2 * stdtr(means.shape[-1], -np.abs(ratio)) < LEVEL)}


def simulate(conditions: Sequence[Condition], repetitions: int) -> dict[tuple[Condition, str, int], float]:
    """By (condition, test, seeds), the share of repetitions with any verdict or, given a gain, with the right one."""
    found: dict[tuple[Condition, str, int], list[Array]] = {}
    for batch in range(repetitions // BATCH):
        rng = stream("false positives", batch)
        draws = [Draws(rng, examples) for _, _, examples, _ in TASKS]
        # Half of a run's luck is common to its tasks.
        shape = (2, BATCH, max(SEEDS))
        luck = (rng.standard_normal(shape) + rng.standard_normal((len(TASKS), *shape))) / 2**0.5
        for condition in conditions:
            tasks = list(differences(draws, luck, condition))
            for seeds in SEEDS:
                for name, signs in verdicts(tasks, seeds).items():
                    hits = signs > 0 if condition.gain else signs != 0
                    found.setdefault((condition, name, seeds), []).append(hits)
    return {key: float(np.mean(hits)) for key, hits in found.items()}


def best_epoch(picks: tuple[int, int], repetitions: int, seed_noise: float = 0.01) -> dict[str, float]:
    """Simulate two equal arms, on a plateau of accuracy, that each report the best on dev of `picks` epochs.

    Returns:
        The mean difference under "shift", and then the rate of false positives for each number of seeds.
    """
    _, value, examples, _ = TASKS[0]
    shifts = []
    hits: dict[int, list[Array]] = {seeds: [] for seeds in SEEDS}
    for batch in range(repetitions // BATCH):
        rng = stream("best epoch", batch)
        draws, arms = Draws(rng, examples), []
        for side, epochs in enumerate(picks):
            shape = (epochs, BATCH, max(SEEDS))
            true = (
                value + seed_noise * rng.standard_normal(shape[1:]) + EPOCH_NOISE * rng.standard_normal(shape)
            )
            # Half of what differs between seeds also differs between the epochs of one seed.
            fresh = rng.standard_normal((*shape, examples), dtype=np.float32) * (1 - LASTING) ** 0.5
            errors = draws.errors(side, 0.0) - draws.noise[side] + (draws.noise[side] + fresh) / 2**0.5
            values, influence = outcome("accuracy", true, draws.labels, errors)
            chosen = values.argmax(0)[None]
            arms.append((values.max(0), np.take_along_axis(influence, chosen[..., None], 0)[0]))
        by_seed, influence = arms[1][0] - arms[0][0], arms[1][1] - arms[0][1]
        shifts.append(by_seed.mean())
        for seeds in SEEDS:
            test = estimate(by_seed[:, :seeds], [(1.0, example_noise(influence[:, :seeds]))])
            hits[seeds].append(np.abs(test.difference) > test.radius())
    rates = {f"{seeds} seeds": float(np.concatenate(found).mean()) for seeds, found in hits.items()}
    return {"shift": float(np.mean(shifts)), **rates}


def percentages(rates: Iterable[float]) -> str:
    return " / ".join(f"{100 * rate:.1f}" for rate in rates)


def print_rates(title: str, conditions: Sequence[Condition], repetitions: int) -> float:
    """Print a Markdown table of rates, and return the highest rate that the report's own test has."""
    rates = simulate(conditions, repetitions)
    print(f"\n{title}, in % at {' / '.join(map(str, SEEDS))} seeds ({repetitions:,} repetitions)\n")
    names = (*METRICS, "seeds only", "examples only")
    print(f"| Seed sd | Quirks | {' | '.join(names)} |\n{'|---' * (2 + len(names))}|")
    for c in conditions:
        cells = (percentages(rates[c, name, seeds] for seeds in SEEDS) for name in names)
        print(f"| {c.seed_noise:.2f} | {c.quirks:.0%} | {' | '.join(cells)} |")
    return max(rate for (_, name, _), rate in rates.items() if name in METRICS)


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Simulate the false positives and power of the report's test."
    )
    parser.add_argument("--repetitions", type=int, default=20_000, help="with no gain; the rest use a fifth")
    repetitions = max(parser.parse_args().repetitions, 5 * BATCH)
    grid = list(product(SEED_NOISE, QUIRKS))
    worst = print_rates("False positives", [Condition(*cell) for cell in grid], repetitions)
    print(f"\nWorst case: {worst:.1%}, Monte-Carlo error: {(LEVEL * (1 - LEVEL) / repetitions) ** 0.5:.1%}.")
    print_rates(
        f"Power for a gain of {GAIN} on every task", [Condition(*c, GAIN) for c in grid], repetitions // 5
    )
    print("\nPicking the best dev epoch\n\n| Picks | Shift in accuracy | False positives, % |\n|---|---|---|")
    for picks in ((10, 10), (7, 10), (3, 10), (1, 10)):
        shift, *rates = best_epoch(picks, repetitions // 5).values()
        print(f"| {picks[1]} against {picks[0]} | {shift:+.4f} | {percentages(rates)} |")
    print(f"\n{time.process_time():.0f} s of CPU time")
    return int(worst > 0.07)


if __name__ == "__main__":
    raise SystemExit(main())
