"""Replay tuning from the recorded random searches of DeBERTa and DeBERTaV3 on MultiNLI (Lourie et al. 2024).

    python -m benchmarks.tuning.replay FILE

FILE has a row for each run, with the columns `model`, `matched_last` and those in `COLUMNS`, from
github.com/nicholaslourie/opda. In each draw, every model's runs are split into two random halves, and each half is an
arm. The search that `tune` runs asks for a point, and gets the score of the half's nearest run that it has not had.

The file has one run a point, so something must stand in for the chosen point's fresh seeds. `STAND_INS` has two ways.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from analysis.stats.decisions import Look, decide
from analysis.stats.luck import SearchSample, rivals, with_luck
from analysis.stats.significance import Estimate, estimate
from harness.driver.strategies.narrowing import Narrowing, Tried
from harness.metrics import Array
from harness.spec.space import Space
from harness.streams import stream

OLD, NEW = "deberta-base", "deberta-v3-base"
COLUMNS = (
    "learning_rate",
    "num_train_epochs",
    "train_batch_size",
    "warmup_steps",
    "cls_drop_out",
    "total_model_steps",
)
SETTINGS = ("learning_rate", "num_train_epochs", "train_batch_size", "warmup_share", "cls_drop_out")
POINTS, SEEDS = 32, 10
SEED_SD = 0.0015
MOST_WRONG, LEAST_FOUND = 0.08, 0.8


@dataclass(frozen=True)
class Recorded:
    """Some recorded runs of one model."""

    positions: Array
    """By run and setting, the setting's place in its range, from 0 to 1."""
    scores: Array

    def halves(self, rng: np.random.Generator) -> list["Recorded"]:
        parts = np.array_split(rng.permutation(len(self.scores)), 2)
        return [Recorded(self.positions[part], self.scores[part]) for part in parts]

    def nearest(self, position: Array, taken: list[int]) -> Array:
        """The numbers of the runs that are not taken, nearest first."""
        order = ((self.positions - position) ** 2).sum(-1).argsort(kind="stable")
        return order[~np.isin(order, taken)]


def read_runs(path: Path) -> dict[str, Recorded]:
    """Each model's runs. The points were drawn uniformly on each setting's scale, so a rank gives a position."""
    frame = pd.read_csv(path, usecols=["model", "matched_last", *COLUMNS])
    frame["warmup_share"] = frame["warmup_steps"] / frame["total_model_steps"]
    return {
        str(model): Recorded(
            (runs[list(SETTINGS)].rank().to_numpy() - 0.5) / len(runs), runs["matched_last"].to_numpy()
        )
        for model, runs in frame.groupby("model")
    }


def search(runs: Recorded, narrowing: Narrowing) -> list[int]:
    """The numbers of the runs that a search gets, best first."""
    tried: list[Tried] = []
    taken: list[int] = []
    while len(tried) < POINTS and (point := narrowing.next_point(tried)):
        taken.append(int(runs.nearest(np.array([point.draw[name] for name in SETTINGS]), taken)[0]))
        point.score = float(runs.scores[taken[-1]])
        tried.append(point)
    return sorted(taken, key=lambda number: -runs.scores[number])


def with_synthetic_noise(runs: Recorded, ranked: list[int], rng: np.random.Generator) -> Array:
    """The chosen run's score, with normal noise. The luck of that one run stays in every seed."""
    return runs.scores[ranked[0]] + rng.normal(0, SEED_SD, SEEDS)


def from_neighbours(runs: Recorded, ranked: list[int], rng: np.random.Generator) -> Array:
    """The real runs nearest to the chosen one that the search did not see. Their settings differ a little."""
    return runs.scores[rng.permutation(runs.nearest(runs.positions[ranked[0]], ranked)[:SEEDS])]


STAND_INS: dict[str, Callable[[Recorded, list[int], np.random.Generator], Array]] = {
    "its score, with synthetic noise": with_synthetic_noise,
    "its nearest unseen runs": from_neighbours,
}


def _verdict(test: Estimate) -> int:
    """1 for better, -1 for worse, and 0 for neither."""
    decision = decide({0: lambda _: test}, [Look(SEEDS)], None)[0]
    return int(np.sign(test.difference)) if decision.different else 0


def replay(models: dict[str, Recorded], draws: int) -> dict[tuple[str, str], dict[str, float]]:
    """By stand-in and plan: how often each model's halves get a verdict, and how often the newer model is better."""
    rng = stream("replayed tuning")
    narrowing = Narrowing(Space({name: {"low": 0.0, "high": 1.0} for name in SETTINGS}))
    pairs = {OLD: (1, 0), NEW: (3, 2), "gain": (2, 0)}
    outcomes: dict[tuple[str, str], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(draws):
        arms = [*models[OLD].halves(rng), *models[NEW].halves(rng)]
        ranked = [search(arm, narrowing) for arm in arms]
        tops = [
            arm.scores[order[: rivals(POINTS) + 1]].tolist() for arm, order in zip(arms, ranked, strict=True)
        ]
        for stand_in, rerun in STAND_INS.items():
            fresh = [rerun(arm, order, rng) for arm, order in zip(arms, ranked, strict=True)]
            for name, (arm, reference) in pairs.items():
                once = estimate(fresh[arm] - fresh[reference])
                samples = [
                    SearchSample(1, tops[arm], len(SETTINGS)),
                    SearchSample(-1, tops[reference], len(SETTINGS)),
                ]
                for plan, test in (("tune", with_luck(once, samples)), ("tuned once", once)):
                    verdict = _verdict(test)
                    outcomes[stand_in, plan][name].append(verdict > 0 if name == "gain" else verdict != 0)
    return {row: {name: fmean(found) for name, found in cells.items()} for row, cells in outcomes.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description="Replay tuning from a recorded random search.")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    rates = replay(read_runs(arguments.file), arguments.draws)
    print(
        "| For fresh seeds | Plan | DeBERTa's halves differ | DeBERTaV3's halves differ | DeBERTaV3 is better |"
    )
    print("|---|---|--:|--:|--:|")
    for row, shares in rates.items():
        print(f"| {' | '.join([*row, *(f'{share:.1%}' for share in shares.values())])} |")
    ours = [shares for (_, plan), shares in rates.items() if plan == "tune"]
    is_safe = all(max(shares[OLD], shares[NEW]) <= MOST_WRONG for shares in ours)
    return int(not is_safe or ours[0]["gain"] < LEAST_FOUND)


if __name__ == "__main__":
    sys.exit(main())
