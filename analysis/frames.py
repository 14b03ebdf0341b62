"""A study's results as DataFrames. Tables, CSV files, figures and the Python API are all views of these."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from analysis.across import Across
from analysis.arms import ArmResults, seeds_of
from analysis.comparisons import Comparison
from analysis.contrasts import Difference
from analysis.findings import Findings
from analysis.measures import TOTAL, Measure, parse_key
from analysis.search import SearchResults
from analysis.settings import show_value
from analysis.stats.estimators import Estimator
from harness.errors import InputError
from harness.records import EpochResult, Repeat, StudyRecord

Row = dict[str, Any]
METRIC_COLUMNS = ["split", "task", "metric", "value"]
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]
NOT_ESTIMABLE = "cannot be estimated"
VERDICT_COLUMNS = ["versus", "p_holm", "verdict", "seeds_to_decide"]


def records(frame: pd.DataFrame) -> list[Row]:
    """A frame's rows, with None for each missing value."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _runs_frame(findings: Findings, rows: list[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    """A frame from rows of (arm, seed, fold, *columns). Only a study with folds keeps the `fold` column."""
    frame = pd.DataFrame(rows, columns=["arm", "seed", "fold", *columns])
    return frame if findings.has_folds else frame.drop(columns="fold")


def trials_frame(findings: Findings) -> pd.DataFrame:
    """One row for each arm and repeat, with the trial's state and the reason for a failure."""
    rows = [(trial.arm, *trial.repeat, trial.state, trial.reason) for trial in findings.study.trials]
    return _runs_frame(findings, rows, ["state", "reason"])


def results_frame(findings: Findings) -> pd.DataFrame:
    """One row for each arm, repeat, split, task and metric. An undefined value is NaN."""
    rows = []
    for info in findings.manifest.arms:
        if info.role == "point":
            results = findings.reader.results(info.name)
            runs = {repeat: (result.tasks, result.metrics) for repeat, result in results.items()}
        else:
            arm = findings.reader.arm(info.name)
            runs = {repeat: (arm.tasks, run.metrics) for repeat, run in arm.runs.items()}
        rows += [
            (info.name, *repeat, *_split_task_metric(key, tasks), metrics[key])
            for repeat, (tasks, metrics) in runs.items()
            for key in sorted(metrics)
        ]
    return _runs_frame(findings, rows, METRIC_COLUMNS).astype({"value": float})


def curves_frame(findings: Findings, arms: Iterable[str]) -> pd.DataFrame:
    """One row for each repeat, point of a curve, split, task and metric of these arms.

    `epoch` numbers the points from 1. `position` is the epoch or step that a user's code gave, as `clock` says.
    """
    rows = []
    for arm in arms:
        for repeat, result in findings.reader.results(arm).items():
            for epoch, position in zip(result.epochs, _positions(result.epochs), strict=True):
                point = (arm, *repeat, epoch.number, epoch.stage)
                rows += [
                    (*point, *_split_task_metric(key, result.tasks), value, position, epoch.clock)
                    for key, value in epoch.metrics.items()
                ]
    columns = ["epoch", "stage", *METRIC_COLUMNS, "position", "clock"]
    return _runs_frame(findings, rows, columns).astype({"value": float, "position": float})


def _positions(epochs: Sequence[EpochResult]) -> list[float]:
    """A point with no position of its own, such as a final test, stands at the one before it."""
    given = pd.Series([epoch.position for epoch in epochs], dtype=float).ffill().bfill()
    return [epoch.number for epoch in epochs] if given.isna().all() else given.tolist()


def _split_task_metric(key: str, tasks: Iterable[str]) -> tuple[str, str, str]:
    split, measure = parse_key(key, tasks)
    return split, measure.task, measure.metric


def steps_frame(findings: Findings, arms: Iterable[str]) -> pd.DataFrame:
    """Training losses and diagnostics, by optimizer step counted from the start of the trial."""
    rows = []
    for arm in arms:
        for repeat, result in findings.reader.results(arm).items():
            steps_before = 0
            for epoch in result.epochs:
                for point in epoch.curve:
                    step = steps_before + point.step
                    rows += [(arm, *repeat, step, name, value) for name, value in point.values.items()]
                steps_before += epoch.steps
    return _runs_frame(findings, rows, ["step", "name", "value"])


def stage_minutes(arm: ArmResults) -> list[float]:
    """The mean length of an epoch in each stage."""
    seconds = defaultdict(list)
    for result in arm.results:
        for epoch in result.epochs:
            seconds[epoch.stage].append(epoch.seconds)
    return [fmean(found) / 60 for found in seconds.values()]


def differences_frame(comparisons: Iterable[Comparison]) -> pd.DataFrame:
    """One row for each comparison and measure. Only the measure that is judged has a `verdict`."""
    rows = [
        {
            "arm": comparison.arm.label,
            "versus": comparison.reference.label,
            "measure": measure,
            **difference_row(difference),
            "by_seed": difference.by_repeat,
            "verdict": comparison.verdict if measure == comparison.measure else "",
        }
        for comparison in comparisons
        for measure, difference in comparison.differences.items()
    ]
    return pd.DataFrame(rows, columns=["arm", "versus", "measure", *DIFFERENCE_COLUMNS, "by_seed", "verdict"])


def difference_row(difference: Difference | None, key: str = "difference") -> Row:
    low, high = (difference and difference.interval) or (None, None)
    return {key: difference.value if difference else None, f"{key}_low": low, f"{key}_high": high}


def _verdict_row(comparison: Comparison | None, otherwise: str | None) -> Row:
    if comparison is None:
        return difference_row(None) | dict.fromkeys(VERDICT_COLUMNS) | {"verdict": otherwise}
    verdict = (comparison.reference.name, comparison.p_holm, comparison.verdict, comparison.seeds_needed)
    return difference_row(comparison.main) | dict(zip(VERDICT_COLUMNS, verdict, strict=True))


def _score_row(estimator: Estimator, values: Collection[float], key: str) -> Row:
    """The columns `<key>` and `<key>_sd`: the score of an arm's runs, and the runs' standard deviation."""
    score = estimator.score(values) if values else None
    has_spread = len(values) > 1 and all(map(math.isfinite, values))
    return {key: score, f"{key}_sd": stdev(values) if has_spread else None}


def table_measures(findings: Findings, split: str) -> dict[str, tuple[str, Measure]]:
    """The columns of `arms_frame` that hold a mean, each with its split and measure."""
    with_train = split == findings.split and "train" in findings.manifest.columns
    train = [m for m in findings.measures(findings.arms, "train") if m != TOTAL] if with_train else []
    wanted = set(findings.style.columns)
    asked = [
        m
        for arm in findings.arms
        for m in arm.all_measures(split)
        if wanted & {m.column, f"{m.task}/{m.metric}"}
    ]
    columns = {f"train_{m.column}": ("train", m) for m in train}
    if split == findings.measured_on == "test":
        columns[findings.headline.column] = "dev", findings.headline
    return columns | {m.column: (split, m) for m in findings.measures(findings.arms, split) + asked}


def arms_frame(findings: Findings, split: str) -> pd.DataFrame:
    """One row for each named arm: its means and standard deviations, its difference and its verdict."""
    measures = table_measures(findings, split)
    comparisons = (
        findings.comparisons[split] if (split, findings.headlines[split]) in measures.values() else {}
    )
    baselines = {findings.manifest.baseline, *(c.reference.name for c in comparisons.values())}
    provisional = any(comparison.provisional for comparison in comparisons.values())
    rows = []
    for arm in findings.arms:
        row: Row = {"arm": arm.name, "n": len(arm.runs)}
        for key, (where, measure) in measures.items():
            defined = len(arm.undefined(measure, where)) < len(arm.runs)
            row |= _score_row(findings.estimator, arm.values(measure, where).values() if defined else (), key)
        if split == findings.split and "minutes_per_epoch" in findings.manifest.columns:
            minutes = [epoch.seconds / 60 for result in arm.results for epoch in result.epochs]
            row["minutes_per_epoch"] = fmean(minutes) if minutes else None
        if comparisons:
            comparison = comparisons.get(arm.name)
            row |= _verdict_row(comparison, "baseline" if arm.name in baselines else None)
            if findings.manifest.margin:
                row["within_margin"] = comparison and comparison.within_margin
            if findings.judge.looks:
                row["seeds_compared"] = (
                    len(seeds_of(comparison.main.by_repeat)) if comparison and comparison.main else None
                )
            if provisional:
                row["provisional"] = comparison and comparison.provisional
        levels = {f: _scalar(arm.info.factors.get(f)) for f in findings.labels.levels}
        levels |= {findings.manifest.across: arm.info.dataset} if findings.manifest.across else {}
        rows.append(row | {_free(name, row): level for name, level in levels.items()})
    return pd.DataFrame(rows)


def _free(name: str, taken: Collection[str]) -> str:
    """A user's name for a column, kept apart from ours."""
    return f"{name}_" if name in taken or name in ("complete", "profile", "data_source") else name


def effects_frame(findings: Findings) -> pd.DataFrame:
    """One row for each main effect and two-way interaction."""
    return pd.DataFrame(
        {
            "factor": " x ".join(effect.factors),
            "level": " x ".join(effect.levels),
            "versus": " x ".join(effect.versus),
            **difference_row(comparison.main if comparison else None),
            "verdict": comparison.verdict if comparison else NOT_ESTIMABLE,
            "p_holm": comparison and comparison.p_holm,
            "settings": effect.settings,
        }
        for effect, comparison in findings.effects.items()
    )


def across_frame(across: Across) -> pd.DataFrame:
    """One row for each arm: its mean on each data set, and its standing over all of them."""
    found = (across.comparisons.get(method) for method in across.methods)
    differences = pd.DataFrame([difference_row(c.main if c else None) for c in found], list(across.methods))
    summary = across.summary.join(differences) if across.comparisons else across.summary
    means = across.means.rename(columns=lambda name: _free(name, ["arm", *summary]))
    return means.join(summary).rename_axis("arm").reset_index()


def task_differences_frame(findings: Findings) -> pd.DataFrame:
    """One row for each compared arm, with its difference and interval on each task."""
    comparisons = [c for c in findings.comparisons[findings.split].values() if c.differences]
    measures = [m for m in findings.measures(findings.arms, findings.split) if m != TOTAL]
    measures = [m for m in measures if any(m in c.differences for c in comparisons)]
    rows = [{"arm": c.arm.name, "versus": c.reference.name} for c in comparisons]
    for row, comparison in zip(rows, comparisons, strict=True):
        for measure in measures:
            row |= difference_row(comparison.differences.get(measure), measure.column)
    return pd.DataFrame(rows)


def points_frame(search: SearchResults) -> pd.DataFrame:
    """One row for each point and confirmation, with its objective and its settings."""
    return pd.DataFrame(
        {
            "arm": point.info.name,
            "role": point.info.role,
            "number": point.number,
            "state": point.state,
            "n": len(point.values),
            "objective": point.value if point.usable else None,
            **{key: _scalar(point.info.params.get(key)) for key in search.info.space},
        }
        for point in (*search.points, *search.confirmations.values())
    )


def top_points_frame(findings: Findings, search: SearchResults) -> pd.DataFrame:
    """The best points: their objective in the search and, where they were run again, on fresh seeds."""
    rows = []
    for point in search.top:
        row = {
            "arm": point.info.name,
            "number": point.number,
            **_score_row(findings.estimator, point.values, "search"),
        }
        if search.confirmed:
            repeat = search.confirmations[point.number]
            row |= _score_row(findings.estimator, repeat.values, "fresh") | {"n": len(repeat.values)}
            if findings.split == "test":
                on_test = findings.reader.arm(repeat.info.name).values(findings.headline, "test")
                row |= _score_row(findings.estimator, on_test.values(), "test")
            if findings.runners_up:
                chosen = "chosen" if repeat is search.best else None
                row |= _verdict_row(findings.runners_up.get(repeat.info.name), chosen)
        elif findings.split == "test" and point is search.best:
            row |= _score_row(
                findings.estimator, findings.finalists[0].values(findings.headline, "test").values(), "test"
            )
        rows.append(row)
    return pd.DataFrame(rows)


def settings_frame(search: SearchResults) -> pd.DataFrame:
    """One row for each searched setting: its importance, and its value at each of the best points."""
    keys = list(dict.fromkeys([*search.importance, *search.info.space]))
    frame = pd.DataFrame({"setting": keys})
    if search.importance:
        frame["importance"] = [search.importance.get(key) for key in keys]
    for point in search.top:
        frame[point.info.name] = pd.Series(
            [_scalar(point.info.params.get(key)) for key in keys], dtype=object
        )
    return frame


def _scalar(value: object) -> object:
    return value if value is None or isinstance(value, bool | int | float | str) else show_value(value)


class StudyFrames:
    """What `load_study` and `run_study` return. Each frame is built when it is first asked for."""

    def __init__(self, study: StudyRecord) -> None:
        self._study = study
        self._findings = Findings(study)

    def __repr__(self) -> str:
        return f"<study {self.name}. {self._findings.source}>"

    @property
    def name(self) -> str:
        return self._study.manifest.name

    @property
    def profile(self) -> str:
        """The profile that it ran with, never `auto`."""
        return self._study.manifest.profile

    @property
    def notes(self) -> list[str]:
        """What was inferred about the data or the runs, and warnings about them."""
        return list(self._study.manifest.notes)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each arm and seed: its state (complete, pruned, failed or unfinished) and why it failed."""
        return trials_frame(self._findings)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The main table, unrounded: one row for each arm."""
        findings = self._findings
        if findings.search and not findings.arms:
            return top_points_frame(findings, findings.search)
        return arms_frame(findings, findings.split)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each factor's main effect, and the two-way interactions. Empty if there are no factors."""
        return effects_frame(self._findings)

    @cached_property
    def across(self) -> pd.DataFrame:
        """Arms by data sets. Empty without `across`."""
        return across_frame(self._findings.across) if self._findings.across else pd.DataFrame()

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each arm, seed, split, task and metric. An undefined value is NaN."""
        return results_frame(self._findings)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Like `results`, for every epoch."""
        return curves_frame(self._findings, self._findings.reader.infos)

    @cached_property
    def points(self) -> pd.DataFrame:
        """A search's points with their settings. Empty if there is no search."""
        search = self._findings.search
        return points_frame(search) if search else pd.DataFrame()

    def predictions(self, arm: str, seed: int) -> pd.DataFrame:
        """One run's predictions, with a row for each dev and test example.

        Args:
            arm: The arm's name. The arm may be an ensemble.
            seed: A seed that the arm has finished.

        Returns:
            The columns `split`, `task`, `id`, `text_a`, `text_b`, `label`, `prediction` and `probabilities`.
            In a study with folds, the rows of all the seed's finished folds, with a `fold` column.

        Raises:
            harness.InputError: There is no such arm, or the arm has no predictions for this seed.
        """
        reader = self._findings.reader
        runs = reader.arm(arm).runs
        repeats = [repeat for repeat in runs if repeat.seed == seed]
        if not repeats:
            finished = ", ".join(map(str, sorted(seeds_of(runs)))) or "none"
            raise InputError(f"Arm '{arm}' has no result for seed {seed}. Its finished seeds: {finished}.")
        results = [runs[repeat].result for repeat in repeats]
        if any(result and not result.has_predictions for result in results):
            raise InputError(f"Arm '{arm}' has no predictions. Return them from its trainer.")
        if not self._findings.has_folds:
            return reader.predictions(arm, Repeat(seed))
        folds = [reader.predictions(arm, repeat).assign(fold=repeat.fold) for repeat in repeats]
        return pd.concat(folds, ignore_index=True)
