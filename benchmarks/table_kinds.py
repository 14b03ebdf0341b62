"""Whole tables of evaluations, folds, coarse metrics and runs that fail: how often any verdict is wrong, and the power.

    python -m benchmarks.whole_tables --only kinds

Each kind of table is drawn twice. With equal arms, any `better` or `worse` is wrong. With a gain, which is also the
margin, `worse` and `equivalent` are wrong, and `better` counts toward the power. The report's own code judges.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from analysis.arms import Answers, ArmResults, ExampleSet, RepeatResult
from analysis.comparisons import BETTER, WORSE, Judge
from analysis.contrasts import Contrast
from analysis.measures import Measure
from analysis.stats.estimators import ESTIMATORS
from harness.metrics import Array
from harness.records import ONLY_TASK, ArmInfo, Repeat, TaskInfo
from harness.streams import stream

MEASURE = Measure(ONLY_TASK, "score")
PLAIN_TASK = TaskInfo(kind=None, metric="score", scale=(1, 0))
EXAMPLE_TASK = PLAIN_TASK.by_example()
SUSPECT, CLOSER_LOOK = 0.055, 5
"""A cell with more wrong tables than `SUSPECT` is measured on `CLOSER_LOOK` times as many."""
Draw = Callable[[Generator, Array], list[ArmResults]]
"""Draws one table's arms, given each arm's true gain over the first."""


def arm_of_values(values: dict[Repeat, float], folds: int = 0) -> ArmResults:
    """An arm whose runs gave one number each. A run with NaN was lost."""
    kept = {repeat: value for repeat, value in values.items() if not math.isnan(value)}
    runs = {repeat: RepeatResult({MEASURE.key("dev"): value}, {}, None) for repeat, value in kept.items()}
    failed = frozenset(values.keys() - kept.keys())
    tasks = {ONLY_TASK: PLAIN_TASK} if runs else {}
    return ArmResults(ArmInfo(name=""), tasks, runs, len(values), failed=failed, fold_count=folds)


def arm_of_seeds(values: Array) -> ArmResults:
    return arm_of_values({Repeat(seed): value for seed, value in enumerate(values.tolist())})


def arm_of_examples(answers: dict[Repeat, Answers], folds: int = 0) -> ArmResults:
    """An arm whose runs gave a score for each example. A single run is a deterministic evaluation."""
    runs = {
        repeat: RepeatResult(
            {MEASURE.key("dev"): float(own.predictions.mean())}, {("dev", ONLY_TASK): own}, None
        )
        for repeat, own in answers.items()
    }
    tasks = {ONLY_TASK: EXAMPLE_TASK}
    return ArmResults(
        ArmInfo(name=""), tasks, runs, len(runs), is_deterministic=len(runs) == 1, fold_count=folds
    )


def evaluations(
    rng: Generator, gains: Array, examples: int, clusters: int = 0, uneven: bool = False, seeds: int = 1
) -> list[ArmResults]:
    """Right or wrong answers, 60% right. Arms differ in which examples, and which clusters, they find hard."""
    shared, own, by_cluster, by_seed = 0.8, 0.5, 0.25 * bool(clusters), 0.05 * (seeds > 1)
    spread = math.sqrt(shared**2 + own**2 + by_cluster**2 + by_seed**2)
    skills = ndtri(0.6 + gains) * spread
    hardness = shared * rng.normal(size=examples) + own * rng.normal(size=(len(gains), examples))
    groups = None
    if clusters:
        shares = rng.lognormal(0, float(uneven), clusters)
        sizes = 1 + rng.multinomial(examples - clusters, shares / shares.sum())
        groups = np.repeat(np.arange(clusters), sizes)
        hardness += by_cluster * rng.normal(size=(len(gains), clusters))[:, groups]
    example_set = ExampleSet(pd.RangeIndex(examples), np.zeros(examples), groups)
    return [
        arm_of_examples(
            {
                Repeat(seed): Answers(example_set, (hard < skill + by_seed * rng.normal()).astype(float))
                for seed in range(seeds)
            }
        )
        for skill, hard in zip(skills, hardness, strict=True)
    ]


@cache
def _digit_halves() -> tuple[Array, Array]:
    """The left and the mirrored right half of each of scikit-learn's 1,797 digits, and the labels."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    halves = np.stack([digits.images[:, :, :4], digits.images[:, :, :3:-1]], axis=1)
    return halves.reshape(len(halves), 2, -1), digits.target


def _nearest_neighbour(points: Array, labels: Array, train: Array, held_out: Array) -> Array:
    distances = (points[train] ** 2).sum(1) - 2 * points[held_out] @ points[train].T
    return np.asarray(labels[train][distances.argmin(1)])


def _nearest_mean(points: Array, labels: Array, train: Array, held_out: Array) -> Array:
    members = labels[train] == np.unique(labels[train])[:, None]
    means = members @ points[train] / members.sum(1, keepdims=True)
    return np.asarray(
        np.unique(labels[train])[((means**2).sum(1) - 2 * points[held_out] @ means.T).argmin(1)]
    )


def cross_validation(
    rng: Generator,
    gains: Array,
    learner: Callable[[Array, Array, Array, Array], Array],
    folds: int,
    seeds: int = 1,
    same_split: bool = False,
    by_example: bool = False,
) -> list[ArmResults]:
    """Two learners on 150 real digits. Each digit is mirrored at random, and each learner sees one half of it.

    So the learners are exactly equal, though they differ on any one sample. Each run trains on a random 90% of its
    rows. A gain is made by spoiling that share of the first learner's answers, measured against its accuracy.
    """
    halves, labels = _digit_halves()
    sample = rng.choice(len(labels), 150, replace=False)
    sides, labels = rng.integers(2, size=len(sample)), labels[sample]
    views = [halves[sample, sides], halves[sample, 1 - sides]]
    answers: list[dict[Repeat, Answers]] = [{}, {}]
    is_spoilt = (
        rng.random(len(sample)) < gains[1] / _accuracy(learner, folds) if gains[1] else np.zeros(150, bool)
    )
    order = rng.permutation(len(sample))
    for seed in range(seeds):
        order = order if same_split else rng.permutation(len(sample))
        for fold in range(folds):
            held_out = np.sort(order[fold::folds])
            examples = ExampleSet(pd.Index(held_out), np.zeros(len(held_out)))
            for arm, points in enumerate(views):
                train = rng.permutation(np.setdiff1d(order, held_out, assume_unique=True))
                right = learner(points, labels, train[: len(train) * 9 // 10], held_out) == labels[held_out]
                right &= ~is_spoilt[held_out] | bool(arm)
                answers[arm][Repeat(seed, fold)] = Answers(examples, right.astype(float))
    if by_example:
        return [arm_of_examples(own, folds) for own in answers]
    means = [{repeat: float(found.predictions.mean()) for repeat, found in own.items()} for own in answers]
    return [arm_of_values(own, folds) for own in means]


@cache
def _accuracy(learner: Callable[[Array, Array, Array, Array], Array], folds: int) -> float:
    """A learner's mean accuracy over 500 samples."""
    rng = stream("accuracy")
    arms = (arm for _ in range(500) for arm in cross_validation(rng, np.zeros(2), learner, folds))
    return fmean(value for arm in arms for value in arm.values(MEASURE, "dev").values())


def coarse(rng: Generator, gains: Array, seeds: int, examples: int) -> list[ArmResults]:
    """Accuracy on few examples, 85% right, with no predictions. Each seed draws examples that all arms share."""
    hardness = 0.95 * rng.normal(size=(seeds, examples))
    hardness = hardness + math.sqrt(1 - 0.95**2) * rng.normal(size=(len(gains), seeds, examples))
    return list(map(arm_of_seeds, (ndtr(hardness) < 0.85 + gains[:, None, None]).mean(-1)))


def rounded(rng: Generator, gains: Array, seeds: int) -> list[ArmResults]:
    """A metric that is printed with two decimals, where the seeds' sd is a third of the last digit."""
    values = rng.uniform(0.7, 0.9) + gains[:, None] + rng.normal(0, 0.0033, (len(gains), seeds))
    return list(map(arm_of_seeds, values.round(2)))


def returns(rng: Generator, gains: Array, seeds: int, collapses: float = 0.0) -> list[ArmResults]:
    """Normal scores with an sd of 1. A share of the runs collapses, by 10."""
    shape = (len(gains), seeds)
    return list(
        map(arm_of_seeds, gains[:, None] + rng.normal(size=shape) - 10 * (rng.random(shape) < collapses))
    )


def misses(rng: Generator, gains: Array, seeds: int, share: float) -> list[ArmResults]:
    """Steps to a target, negated, with an sd of 4 evaluations. A limit on steps makes a share of the first arm miss."""
    steps = np.ceil(40 - gains[:, None] + 4 * rng.normal(size=(len(gains), seeds)))
    return list(map(arm_of_seeds, np.where(steps > 40 - 4 * ndtri(share), np.nan, -steps)))


def loses_worst(rng: Generator, gains: Array, seeds: int, share: float) -> list[ArmResults]:
    """Normal scores, where every arm but the first loses the runs that would have been its worst."""
    luck = rng.normal(size=(len(gains), seeds))
    luck[1:][luck[1:] < ndtri(share)] = np.nan
    return list(map(arm_of_seeds, gains[:, None] + luck))


def risky(rng: Generator, gains: Array, seeds: int) -> list[ArmResults]:
    """Arms whose survivors are far better than the first arm. They lose half their runs, or with a gain a tenth."""
    values = rng.normal(size=(len(gains), seeds))
    values[1:] += 5
    values[1:][rng.random((len(gains) - 1, seeds)) < (0.1 if gains[-1] else 0.5)] = np.nan
    return list(map(arm_of_seeds, values))


@dataclass(frozen=True)
class Kind:
    """One row of the benchmark."""

    name: str
    draw: Draw
    gain: float
    aggregate: str = "mean"
    arms: tuple[int, ...] = (2, 5)
    max_seeds: int | None = None
    has_margin: bool = True
    """False where the gain is not the true difference in the aggregate, so that `equivalent` might be right."""
    may_be_worse: bool = False
    """True where the arms without a gain lose so many runs that their true aggregate is a lost run."""


def kinds() -> Iterator[Kind]:
    for examples, gain in ((30, 0.2), (400, 0.08)):
        yield Kind(f"{examples} examples", partial(evaluations, examples=examples), gain)
    for clusters in (5, 20, 200):
        draw = partial(evaluations, examples=1000, clusters=clusters)
        yield Kind(f"{clusters} clusters", draw, 0.1)
        yield Kind(f"{clusters} clusters, uneven", partial(draw, uneven=True), 0.1)
        yield Kind(f"{clusters} clusters, 3 seeds", partial(draw, seeds=3), 0.1)
    for name, learner in (("neighbour", _nearest_neighbour), ("class mean", _nearest_mean)):
        draw = partial(cross_validation, learner=learner, folds=5)
        plans = {
            "5 folds": draw,
            "10 folds": partial(draw, folds=10),
            "5 folds, 3 splits": partial(draw, seeds=3),
            "5 folds, 3 seeds on one split": partial(draw, seeds=3, same_split=True),
            "5 folds, by example": partial(draw, by_example=True),
            "5 folds, 3 splits, by example": partial(draw, seeds=3, by_example=True),
        }
        yield from (Kind(f"{plan}: {name}", own, 0.15, arms=(2,)) for plan, own in plans.items())
    for seeds in (3, 5):
        yield Kind(f"accuracy on 38, {seeds} seeds", partial(coarse, seeds=seeds, examples=38), 0.08)
        yield Kind(f"two decimals, {seeds} seeds", partial(rounded, seeds=seeds), 0.02)
    for aggregate in ("median", "iqm"):
        for seeds in (3, 5, 10, 20):
            yield Kind(f"{aggregate}, {seeds} seeds", partial(returns, seeds=seeds), 2, aggregate)
        draw = partial(returns, seeds=10, collapses=0.2)
        yield Kind(f"{aggregate}, 10 seeds, a fifth collapse", draw, 2, aggregate)
        yield Kind(f"{aggregate}, added seeds", partial(returns, seeds=20), 2, aggregate, (2,), max_seeds=20)
    for aggregate in ESTIMATORS:
        for share in (0.15, 0.4):
            draw = partial(misses, seeds=10, share=share)
            yield Kind(f"{aggregate}, 10 seeds, {share:.0%} miss", draw, 8, aggregate, has_margin=False)
    for aggregate in ESTIMATORS:
        for seeds in (10, 30):
            draw = partial(loses_worst, seeds=seeds, share=0.2)
            yield Kind(f"{aggregate}, {seeds} seeds, worst fifth lost", draw, 2, aggregate, has_margin=False)
    for seeds in (6, 20):
        yield Kind(f"mean, {seeds} seeds, half lost", partial(risky, seeds=seeds), 1, has_margin=False)
    for aggregate in ("median", "iqm"):
        for seeds in (6, 20):
            draw = partial(risky, seeds=seeds)
            yield Kind(
                f"{aggregate}, {seeds} seeds, half lost",
                draw,
                1,
                aggregate,
                has_margin=False,
                may_be_worse=True,
            )
    draw = partial(risky, seeds=20)
    yield Kind("mean, added seeds, half lost", draw, 1, arms=(2,), max_seeds=20, has_margin=False)


def simulate(kind: Kind, arms: int, gain: float, tables: int) -> tuple[float, float]:
    """The share of tables with any wrong verdict, and the share of comparisons that are `better`."""
    rng, gains = stream("table kinds", kind.name, arms, str(gain)), np.array([0] + [gain] * (arms - 1))
    margin = gain if gain and kind.has_margin else None
    judge = Judge(margin, (0, 1, 2), kind.max_seeds, seed_passed=True)
    wrong: list[bool] = []
    better: list[bool] = []
    for table in range(CLOSER_LOOK * tables):
        if table == tables and fmean(wrong) <= SUSPECT:
            break
        first, *others = kind.draw(rng, gains)
        contrasts = {
            arm: Contrast([(1.0, arm), (-1.0, first)], "dev", ESTIMATORS[kind.aggregate]) for arm in others
        }
        found = judge.compare(contrasts, MEASURE).values()
        false_verdicts = [WORSE] if gain else [BETTER]
        if not (gain or kind.may_be_worse):
            false_verdicts.append(WORSE)
        wrong.append(
            any(one.verdict in false_verdicts or (one.decision and one.within_margin) for one in found)
        )
        better += [one.verdict == BETTER for one in found]
    return fmean(wrong), fmean(better)


def _row(kind: Kind, tables: int) -> tuple[str, float]:
    """A kind's line in the table, and its highest share of wrong tables."""
    equal = [simulate(kind, arms, 0, tables)[0] for arms in kind.arms]
    gained, power = zip(*(simulate(kind, arms, kind.gain, tables // 2) for arms in kind.arms), strict=True)
    cells = (" / ".join(f"{100 * share:.1f}" for share in shares) for shares in (equal, gained, power))
    return f"| {kind.name} | {kind.gain:g} | {' | '.join(cells)} |", max(*equal, *gained)


def report(tables: int, workers: int | None, named: str = "") -> float:
    """Print a line for each kind whose name holds `named`, and return the highest share of wrong tables."""
    print(f"In %, at 2 / 5 arms ({tables:,} tables of equal arms, and half as many with a gain)\n")
    print(f"| Kind | Gain | Wrong, equal arms | Wrong, with the gain | Power |\n{'|---' * 5}|")
    worst = 0.0
    with ProcessPoolExecutor(workers) as pool:
        for line, wrong in pool.map(
            partial(_row, tables=tables), [kind for kind in kinds() if named in kind.name]
        ):
            print(line, flush=True)
            worst = max(worst, wrong)
    print(f"\nWorst case: {worst:.1%}.")
    return worst
