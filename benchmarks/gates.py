"""How often a gate that is asked again and again passes a change that does nothing, and what an attempt costs.

The noise is real: each simulated run is a gain plus the deviation of one of modded-nanogpt's runs from the mean of its
version. The estimator, the looks and the rules are the product's own.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.stats.decisions import planned_looks
from analysis.stats.estimators import MEAN, ArmSample, ContrastSample
from analysis.stats.gate import Bar, Stage, follow_gate
from analysis.stats.significance import Estimate
from harness.metrics import Array
from harness.spec.gate import FIRST_SEEDS, MAX_SEEDS

LOOKS = planned_looks(FIRST_SEEDS, MAX_SEEDS)
CHANGES = 50


class Outcome(NamedTuple):
    answer: str
    trials: int
    """The trials that the attempt trained, beside the ref's stored ones."""
    kept_on_one_run: bool
    """Whether the change's first run improved on the ref's first run."""


def real_noise(curves: Path) -> Array:
    """Each finished run's last loss less the mean of its version, scaled up for the fitted mean."""
    rows = pd.read_csv(curves).query("step == total_steps")
    by_version = rows.groupby(["record", "total_steps"]).val_loss
    runs = by_version.transform("size")
    deviations = (rows.val_loss - by_version.transform("mean")) * np.sqrt(runs / (runs - 1))
    return deviations[runs > 1].to_numpy()


def attempt(rng: np.random.Generator, noise: Array, stored: Array, gain: float, bar: Bar) -> Outcome:
    """Gate one change with this true gain, against a ref whose first runs scored `stored`."""
    scores = {
        "screening": (gain + rng.choice(noise, MAX_SEEDS), stored),
        "confirmation": (gain + rng.choice(noise, MAX_SEEDS), rng.choice(noise, MAX_SEEDS)),
    }

    def gain_at(stage: Stage, seeds: int) -> Estimate:
        candidate, reference = scores[stage]
        arms = [ArmSample(1, candidate[:seeds]), ArmSample(-1, reference[:seeds])]
        return MEAN.test(ContrastSample(arms, is_paired=True))

    course = follow_gate(gain_at, LOOKS, bar)
    seeds = {finding.stage: finding.look.seeds for finding in course}
    answer = course[-1].outcome if course[-1].outcome in ("pass", "fail") else "undecided"
    trials = seeds["screening"] + 2 * seeds.get("confirmation", 0)
    return Outcome(answer, trials, bool(scores["screening"][0][0] > stored[0]))


def sequence(rng: np.random.Generator, noise: Array, gain: float, bar: Bar, changes: int) -> list[Outcome]:
    """Gate several changes against the same stored runs of one ref."""
    stored = rng.choice(noise, MAX_SEEDS)
    return [attempt(rng, noise, stored, gain, bar) for _ in range(changes)]


def _row(title: str, outcomes: Iterable[Outcome]) -> str:
    outcomes = list(outcomes)
    answers = Counter(outcome.answer for outcome in outcomes)
    shares = [f"{answers[answer] / len(outcomes):.2%}" for answer in ("pass", "fail", "undecided")]
    trials = fmean(outcome.trials for outcome in outcomes)
    kept = fmean(outcome.kept_on_one_run for outcome in outcomes)
    return f"| {title} | {' | '.join(shares)} | {trials:.1f} | {kept:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path, help="nanogpt-curves.csv")
    parser.add_argument("--sequences", type=int, default=1000)
    parser.add_argument("--attempts", type=int, default=4000, help="for each of the other rows")
    arguments = parser.parse_args()
    rng, noise = np.random.default_rng(0), real_noise(arguments.curves)
    deviation = float(noise.std())
    print(f"{len(noise)} runs, with a seed sd of {deviation:.5f}. Gains and margins are in seed sds.\n")
    print(
        "| Change | Pass | Fail | Undecided | Trials | Kept if one run improves |\n|---|---|---|---|---|---|"
    )
    sequences = [sequence(rng, noise, 0, Bar("better"), CHANGES) for _ in range(arguments.sequences)]
    print(_row("`better`, no gain", (outcome for outcomes in sequences for outcome in outcomes)))
    rows = [
        *((f"`better`, a gain of {gain}", gain, Bar("better")) for gain in (1, 2, 3, -3)),
        ("`better`, a margin of 3, no gain", 0, Bar("better", 3 * deviation)),
        *(
            (
                f"`not-worse`, a margin of {margin}, a gain of {gain}",
                gain,
                Bar("not-worse", margin * deviation),
            )
            for margin, gain in ((1, -1), (3, -3), (3, 0), (3, -6))
        ),
    ]
    for title, gain, bar in rows:
        outcomes = (sequence(rng, noise, gain * deviation, bar, 1)[0] for _ in range(arguments.attempts))
        print(_row(title, outcomes))
    passed = fmean(any(outcome.answer == "pass" for outcome in outcomes) for outcomes in sequences)
    kept = fmean(any(outcome.kept_on_one_run for outcome in outcomes) for outcomes in sequences)
    print(
        f"\nOf sequences of {CHANGES} changes that do nothing, {passed:.1%} have a pass. On one run, {kept:.1%} do."
    )


if __name__ == "__main__":
    main()
