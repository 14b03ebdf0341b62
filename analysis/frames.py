"""A study's results as DataFrames. Tables, CSV files, figures and the Python API are all views of these."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from analysis.across import Across
from analysis.arms import ArmResults, seeds_of
from analysis.comparisons import Comparison
from analysis.contrasts import Difference
from analysis.effects import Effect
from analysis.findings import Findings
from analysis.measures import TOTAL, Measure, parse_key
from analysis.search import PointResults, SearchResults
from analysis.settings import show_value
from analysis.stats.estimators import Estimator
from harness.errors import InputError
from harness.records import EpochResult, Repeat, StudyRecord

Row = dict[str, Any]
METRIC_COLUMNS = ["split", "task", "metric", "value"]
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]
NOT_ESTIMABLE = "cannot be estimated"
TUNING_COLUMNS = [
    "arm",
    "trials",
    "failed",
    "at_edge",
    "number",
    "drawn",
    "state",
    "objective",
    "chosen",
    "reason",
]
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
    # The order in which tuned arms drew their points depends on the workers.
    for info in sorted(
        findings.manifest.arms, key=lambda info: (info.base, info.number) if info.drawn else ()
    ):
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
    """Each point's place on the x axis. A point with no position, such as a final test, takes the previous one."""
    given = pd.Series([epoch.position for epoch in epochs], dtype=float).ffill().bfill()
    if given.isna().all():
        return [epoch.number for epoch in epochs]
    return given.tolist()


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
    """The mean length of an epoch in each stage, in minutes."""
    seconds = defaultdict(list)
    for result in arm.results:
        for epoch in result.epochs:
            seconds[epoch.stage].append(epoch.seconds)
    return [fmean(found) / 60 for found in seconds.values()]


def differences_frame(comparisons: Iterable[Comparison]) -> pd.DataFrame:
    """One row for each comparison and measure. Only the judged measure has a `verdict`.

    `by_seed` holds the difference in each repeat.
    """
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
    """The columns `<key>`, `<key>_low` and `<key>_high`, with None for whatever is unknown."""
    value = low = high = None
    if difference:
        value = _finite(difference.value)
        low, high = difference.interval or (None, None)
    return {key: value, f"{key}_low": low, f"{key}_high": high}


def _finite(value: float) -> float | None:
    """The value if it is finite, and otherwise None. A score is infinite if too many lost runs are ranked last."""
    return value if math.isfinite(value) else None


def _main_difference_row(comparison: Comparison | None) -> Row:
    return difference_row(comparison.main if comparison else None)


def _verdict_row(comparison: Comparison | None, otherwise: str | None) -> Row:
    """The columns of a difference and its verdict. A row with no comparison gets `otherwise` as its verdict."""
    if comparison is None:
        return difference_row(None) | dict.fromkeys(VERDICT_COLUMNS) | {"verdict": otherwise}
    verdict = (comparison.reference.name, comparison.p_holm, comparison.verdict, comparison.seeds_needed)
    return difference_row(comparison.main) | dict(zip(VERDICT_COLUMNS, verdict, strict=True))


def _score_row(estimator: Estimator, values: Collection[float], key: str) -> Row:
    """The columns `<key>` and `<key>_sd`: the score of an arm's runs, and the runs' standard deviation."""
    score = _finite(estimator.score(values)) if values else None
    has_spread = len(values) > 1 and all(map(math.isfinite, values))
    return {key: score, f"{key}_sd": stdev(values) if has_spread else None}


def table_measures(findings: Findings, split: str) -> dict[str, tuple[str, Measure]]:
    """The split and measure of each column of `arms_frame` that holds a score, by column name."""
    columns = {}
    if split == findings.split and "train" in findings.manifest.columns:
        for measure in findings.measures(findings.arms, "train"):
            if measure != TOTAL:
                columns[f"train_{measure.column}"] = "train", measure
    if split == findings.measured_on == "test":
        columns[findings.headline.column] = "dev", findings.headline
    wanted = set(findings.style.columns)
    requested = [
        measure
        for arm in findings.arms
        for measure in arm.all_measures(split)
        if wanted & {measure.column, f"{measure.task}/{measure.metric}"}
    ]
    for measure in findings.measures(findings.arms, split) + requested:
        columns[measure.column] = split, measure
    return columns


def arms_frame(findings: Findings, split: str) -> pd.DataFrame:
    """One row for each named arm, with scores, standard deviations, the difference, the verdict and the levels."""
    measures = table_measures(findings, split)
    comparisons: dict[str, Comparison] = {}
    if (split, findings.headlines[split]) in measures.values():
        comparisons = findings.comparisons[split]
    baselines = {findings.manifest.baseline, *(found.reference.name for found in comparisons.values())}
    is_provisional = any(comparison.provisional for comparison in comparisons.values())
    is_by_example = any(comparison.is_by_example for comparison in comparisons.values())
    rows = []
    for arm in findings.arms:
        row: Row = {"arm": arm.name, "n": arm.counted_runs(findings.estimator)}
        for key, (where, measure) in measures.items():
            is_ever_defined = len(arm.undefined(measure, where)) < len(arm.runs)
            values = findings.counted(arm, measure, where) if is_ever_defined else ()
            row |= _score_row(findings.estimator, values, key)
        if split == findings.split and "minutes_per_epoch" in findings.manifest.columns:
            minutes = [epoch.seconds / 60 for result in arm.results for epoch in result.epochs]
            row["minutes_per_epoch"] = fmean(minutes) if minutes else None
        if comparisons:
            comparison = comparisons.get(arm.name)
            row |= _verdict_row(comparison, "baseline" if arm.name in baselines else None)
            row |= _verdict_details(findings, comparison, is_provisional)
        row |= _outcome_shares(findings, arm)
        if is_by_example:
            row["examples_to_decide"] = comparison and comparison.examples_needed
        if arm.info.code:
            row |= {"commit": arm.info.code.commit, "code": arm.info.code.label}
        levels = {factor: _scalar(arm.info.factors.get(factor)) for factor in findings.labels.levels}
        if findings.manifest.across:
            levels[findings.manifest.across] = arm.info.dataset
        rows.append(row | {_free_name(name, row): level for name, level in levels.items()})
    return pd.DataFrame(rows)


def _outcome_shares(findings: Findings, arm: ArmResults) -> Row:
    """The columns `failed` and `reached`: the shares of an arm's ended runs that failed and that reached the target.

    `failed` is there only if some arm has a failed run, and `reached` only if the study has a target.
    """
    counts = {}
    if findings.has_failures:
        counts["failed"] = len(arm.failed)
    if findings.target:
        counts["reached"] = len(arm.runs) - len(arm.missed)
    if not arm.ended:
        return dict.fromkeys(counts)
    return {name: count / len(arm.ended) for name, count in counts.items()}


def _verdict_details(findings: Findings, comparison: Comparison | None, is_provisional: bool) -> Row:
    """The columns that only some tables have: with a margin, added seeds, tuning or provisional verdicts."""
    row: Row = {}
    if findings.manifest.margin:
        row["within_margin"] = comparison and comparison.within_margin
    if findings.judge.looks:
        main = comparison and comparison.main
        row["seeds_compared"] = main and main.seeds
    if findings.tuned:
        row["open_by"] = comparison and comparison.open_by
    if is_provisional:
        row["provisional"] = comparison and comparison.provisional
    return row


def _free_name(name: str, taken: Collection[str]) -> str:
    """A user's name for a column, with an underscore added if one of our columns has that name."""
    if name in taken or name in ("complete", "profile", "data_source"):
        return f"{name}_"
    return name


def effects_frame(effects: Mapping[Effect, Comparison | None]) -> pd.DataFrame:
    """One row for each main effect and two-way interaction."""
    return pd.DataFrame(
        {
            "factor": " x ".join(effect.factors),
            "level": " x ".join(effect.levels),
            "versus": " x ".join(effect.versus),
            **_main_difference_row(comparison),
            "verdict": comparison.verdict if comparison else NOT_ESTIMABLE,
            "p_holm": comparison and comparison.p_holm,
            "settings": effect.settings,
        }
        for effect, comparison in effects.items()
    )


def across_frame(across: Across) -> pd.DataFrame:
    """One row for each method, with the score on each data set and the summary over all data sets."""
    summary = across.summary
    if across.comparisons:
        rows = [_main_difference_row(across.comparisons.get(method)) for method in across.methods]
        summary = summary.join(pd.DataFrame(rows, list(across.methods)))
    scores = across.scores.rename(columns=lambda name: _free_name(name, ["arm", *summary]))
    return scores.join(summary).replace([math.inf, -math.inf], math.nan).rename_axis("arm").reset_index()


def task_differences_frame(findings: Findings) -> pd.DataFrame:
    """One row for each compared arm, with the difference and interval on each task."""
    comparisons = [found for found in findings.comparisons[findings.split].values() if found.differences]
    compared = {measure for comparison in comparisons for measure in comparison.differences} - {TOTAL}
    measures = [
        measure for measure in findings.measures(findings.arms, findings.split) if measure in compared
    ]
    rows = []
    for comparison in comparisons:
        row: Row = {"arm": comparison.arm.name, "versus": comparison.reference.name}
        for measure in measures:
            row |= difference_row(comparison.differences.get(measure), measure.column)
        rows.append(row)
    return pd.DataFrame(rows)


def points_frame(search: SearchResults) -> pd.DataFrame:
    """One row for each point and confirmation of a search, with the objective and the settings."""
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
    """One row for each of a search's best points, with the objective in the search and on any fresh seeds."""
    estimator, rows = findings.estimator, []

    def test_columns(point: PointResults) -> Row:
        if findings.split != "test":
            return {}
        values = findings.reader.arm(point.info.name).values(findings.headline, "test")
        return _score_row(estimator, values.values(), "test")

    for point in search.top:
        row = {
            "arm": point.info.name,
            "number": point.number,
            **_score_row(estimator, point.values, "search"),
        }
        if search.confirmed:
            confirmation = search.confirmations[point.number]
            row |= _score_row(estimator, confirmation.values, "fresh")
            row["n"] = len(confirmation.values)
            row |= test_columns(confirmation)
            if findings.runners_up:
                otherwise = "chosen" if confirmation is search.best else None
                row |= _verdict_row(findings.runners_up.get(confirmation.info.name), otherwise)
        elif point is search.best:
            row |= test_columns(point)
        rows.append(row)
    return pd.DataFrame(rows)


def settings_frame(search: SearchResults) -> pd.DataFrame:
    """One row for each searched setting, with the setting's importance and value at each of the best points."""
    keys = list(dict.fromkeys([*search.importance, *search.info.space]))
    frame = pd.DataFrame({"setting": keys})
    if search.importance:
        frame["importance"] = [search.importance.get(key) for key in keys]
    for point in search.top:
        frame[point.info.name] = pd.Series(
            [_scalar(point.info.params.get(key)) for key in keys], dtype=object
        )
    return frame


def tuning_columns(findings: Findings) -> dict[str, str]:
    """The name of each tuned setting's column in the frames of tuning, by the setting's dotted key."""
    keys = (key for search in findings.tuned.values() for key in search.tuning.space)
    return {key: _free_name(key, TUNING_COLUMNS) for key in keys}


def tuning_frame(findings: Findings) -> pd.DataFrame:
    """One row for each arm that is not an ensemble, with the evidence of the arm's tuning.

    A row holds how many points were tried and how many failed, the chosen settings, and which of those settings lie at
    the edge of their range.
    """
    columns, rows = tuning_columns(findings), []
    for arm in findings.arms:
        if arm.info.members:
            continue
        search = findings.tuned.get(arm.name)
        row: Row = {"arm": arm.name, "trials": 0, "failed": 0}
        row |= dict.fromkeys(columns.values()) | {"at_edge": ""}
        if search:
            row |= {"trials": search.tried, "failed": search.failed}
            row |= {columns[key]: _scalar(value) for key, value in arm.info.params.items()}
            row["at_edge"] = ", ".join(edge.key for edge in search.edges)
        rows.append(row)
    return _with_whole_numbers(rows)


def tuned_points_frame(findings: Findings) -> pd.DataFrame:
    """One row for each point of each tuned arm, with its dev score as `objective`, and its settings."""
    columns = tuning_columns(findings)
    rows = [
        {
            "arm": name,
            "number": point.number,
            "drawn": point.info.drawn,
            "state": point.state,
            "objective": point.value(findings.headlines["dev"], "dev"),
            "chosen": point.number == search.info.number,
            **{column: _scalar(point.info.params.get(key)) for key, column in columns.items()},
            "reason": point.reason,
        }
        for name, search in findings.tuned.items()
        for point in search.all_points
    ]
    return _with_whole_numbers(rows)


def _with_whole_numbers(rows: list[Row]) -> pd.DataFrame:
    """A frame of the rows, in which a column of integers with missing values is `Int64`, and not turned into floats."""
    frame = pd.DataFrame(rows)
    for column in frame:
        if {type(row[column]) for row in rows} == {int, type(None)}:
            frame[column] = frame[column].astype("Int64")
    return frame


def _scalar(value: object) -> object:
    """A setting as one cell of a frame. A list or a mapping becomes text."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return show_value(value)


class StudyFrames:
    """A study's results as pandas DataFrames. Each frame is built on first use.

    Get one from `harness.run_study`, `analysis.load_study` or `analysis.from_runs`. In a study with folds,
    `trials`, `results` and `curves` have a `fold` column after `seed`.

    Args:
        study: The study's record.

    Attributes:
        name: The study's name.
        profile: The profile that the study ran with.
        notes: What was inferred about the data or the runs, and any warnings.
        table: The main table, with a row for each arm.
        effects: The effects of the factors.
        across: The summary over data sets.
        results: Every final metric of every run.
        curves: Every metric of every run, at each epoch or step.
        trials: The state of each trial.
        points: The points of a search, or of the tuned arms.
        tuning: Each tuned arm's budget and chosen settings.

    Example:
        >>> import analysis
        >>> runs = pd.DataFrame({"arm": ["base", "base", "new", "new"], "seed": [0, 1, 0, 1], "loss": [4, 6, 1, 2]})
        >>> study = analysis.from_runs(runs, metric="loss", arm="arm")
        >>> study.table[["arm", "n", "main_loss", "difference"]]
            arm  n  main_loss  difference
        0  base  2        5.0         NaN
        1   new  2        1.5        -3.5
        >>> study.results.query("arm == 'new' and metric == 'loss'")["value"].tolist()
        [1.0, 2.0]
    """

    def __init__(self, study: StudyRecord) -> None:
        self._study = study
        self._findings = Findings(study)

    def __repr__(self) -> str:
        return f"<study {self.name}. {self._findings.source}>"

    @property
    def name(self) -> str:
        """The study's name, which is also the name of the report's folder."""
        return self._study.manifest.name

    @property
    def profile(self) -> str:
        """The profile that the study ran with, never `auto`. Empty for runs that were made elsewhere."""
        return self._study.manifest.profile

    @property
    def notes(self) -> list[str]:
        """What was inferred about the data or the runs, and any warnings."""
        return list(self._study.manifest.notes)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each arm and seed: the `state` (complete, pruned, failed or unfinished) and any `reason`."""
        return trials_frame(self._findings)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The main table, unrounded: one row for each arm or, for a search alone, for each of the top points."""
        findings = self._findings
        if findings.search and not findings.arms:
            return top_points_frame(findings, findings.search)
        return arms_frame(findings, findings.split)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each factor's main effect, and the two-way interactions. Empty if there are no factors."""
        return effects_frame(self._findings.effects)

    @cached_property
    def across(self) -> pd.DataFrame:
        """One row for each method, with a column for each data set and a summary. Empty without `across`."""
        if self._findings.across is None:
            return pd.DataFrame()
        return across_frame(self._findings.across)

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each arm, seed, split, task and metric. An undefined value is NaN."""
        return results_frame(self._findings)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The columns of `results` at every point of a curve, with `epoch`, `stage`, `position` and `clock`."""
        return curves_frame(self._findings, self._findings.reader.infos)

    @cached_property
    def points(self) -> pd.DataFrame:
        """One row for each point of a search or of a tuned arm, with the objective and the settings. May be empty."""
        if self._findings.search is None:
            return tuned_points_frame(self._findings)
        return points_frame(self._findings.search)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """One row for each arm: its numbers of points, chosen settings and `at_edge`. Empty without `tune`."""
        if not self._findings.tuned:
            return pd.DataFrame()
        return tuning_frame(self._findings)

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

        Example:
            The examples that an arm gets wrong::

                study.predictions("baseline", seed=0).query("label != prediction")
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
