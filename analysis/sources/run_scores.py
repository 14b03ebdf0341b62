"""Give each run that was made elsewhere its score: in one unit, with a direction, and from one point of its curve."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

import numpy as np
import pandas as pd

from analysis.sources.request import Request, TwoReadings
from analysis.sources.run_table import RunTable, bare
from harness.errors import InputError
from harness.formats.curves import LoggedCurve
from harness.formats.names import is_plainly_a_gain, split_of, words
from harness.formats.targets import with_target
from harness.metrics import ENTRIES, Direction, usual_direction
from harness.records import ONLY_TASK, ArmInfo, EpochResult, Result, TaskInfo, dev_key
from harness.wording import count, first_few

RATE = re.compile(
    r"(acc|accuracy|top|f|rouge|map|ap|bleu)\d*l?|auc|auroc|precision|recall|m?iou|dice|em|exact|score|success"
    r"|sensitivity|specificity|mcc|pearson|spearman|wer|cer|err"
)
"""A word in the name of a metric that some write as a fraction, and others as a percentage."""
MOST_POINTS = 50_000
"""How many points of curves a record holds for its figures. Scores are taken before the curves are thinned."""
POINTS_A_RUN = (20, 500)
Curves = Mapping[Hashable, LoggedCurve]


def score_direction(table: RunTable, column: str, request: Request) -> tuple[Direction, list[str]]:
    """Which way a score is better, and a note if that is only a default."""
    name = bare(column)
    if stated := request.direction or table.directions.get(column):
        return stated, []
    is_optunas = any(other.startswith("params_") for other in table.rows) and table.named("state", "number")
    if is_optunas and re.fullmatch(r"value|\d+", name):
        return "minimize", [
            f"Lower {name} is assumed to be better, as Optuna's default has it. Set --direction."
        ]
    direction = usual_direction(name)
    if direction == "minimize" or name in ENTRIES or is_plainly_a_gain(name):
        return direction, []
    if words(name)[-1:] in (("l1",), ("l2",)):
        direction = "minimize"
    better = "Higher" if direction == "maximize" else "Lower"
    return direction, [
        f"{better} {name} is assumed to be better. To confirm or reverse that, set --direction."
    ]


@dataclass
class RunScores:
    """The metrics of a table's runs, in the order of the table's rows."""

    values: pd.DataFrame
    """A column for each metric, the score first. NaN where a run has no value."""
    curves: dict[str, Curves]
    """Every point of each metric, by column and then by run. Empty if the runs have no steps."""
    chosen_steps: dict[Hashable, float]
    """The step at which a run is scored, with `--result best` or where the run's tool kept its best model."""
    clock: str
    is_best: bool
    has_target: bool = False
    """Whether the runs are scored by their steps to a target, so that a run may well stop there."""

    def results(self, tasks: dict[str, TaskInfo]) -> Iterator[Result]:
        """Each run's result. Its `epochs` are the run's curves, thinned."""
        keys = [dev_key(bare(column)) for column in self.values]
        fewest, most = POINTS_A_RUN
        points = min(max(MOST_POINTS // len(self.values), fewest), most)
        for run, row in zip(self.values.index, self.values.to_numpy().tolist(), strict=True):
            metrics = {key: value for key, value in zip(keys, row, strict=True) if not math.isnan(value)}
            epochs = self._epochs(run, points)
            chosen = self.chosen_steps.get(run, math.inf)
            yield Result(
                tasks=tasks,
                epochs=epochs,
                selected_epoch=sum((epoch.position or 0) <= chosen for epoch in epochs),
                metrics=dict(metrics),
                has_predictions=tasks[ONLY_TASK].kind == "scores",
            )

    def with_steps_to(self, target: float, results: Sequence[Result]) -> list[Result]:
        """The runs' results, each scored by the first step at which the score's curve reaches a target."""
        curves, scored = self.curves[self.values.columns[0]], []
        for run, result in zip(self.values.index, results, strict=True):
            sign = int(result.tasks[ONLY_TASK].term[0])
            step = curves[run].first_step_at(target, sign) if run in curves else None
            scored.append(with_target(result, target, step, self.clock))
        return scored

    def _epochs(self, run: Hashable, points: int) -> tuple[EpochResult, ...]:
        by_step: dict[float, dict[str, float | None]] = defaultdict(dict)
        for column, curves in self.curves.items():
            if run not in curves or len(curves[run].steps) < 2:
                continue
            steps, values, _ = curves[run]
            kept = np.zeros(len(steps), bool)
            kept[np.linspace(0, len(steps) - 1, points).round().astype(int)] = True
            kept = (kept | (steps == self.chosen_steps.get(run))) & np.isfinite(values)
            key = dev_key(bare(column))
            for step, value in zip(steps[kept].tolist(), values[kept].tolist(), strict=True):
                by_step[step][key] = value
        clock: Literal["epoch", "step"] = "epoch" if "epoch" in self.clock.lower() else "step"
        untimed = {"stage": "", "steps": 0, "seconds": 0, "finished_at": 0, "payer": "", "clock": clock}
        return tuple(
            EpochResult.model_validate(
                untimed | {"number": number, "position": step, "metrics": by_step[step]}
            )
            for number, step in enumerate(sorted(by_step), 1)
        )

    def _score_curves(self, arms: Sequence[str]) -> dict[str, Curves]:
        """The score's curves by arm and run. `arms` holds each run's arm."""
        curves = self.curves.get(self.values.columns[0], {})
        found: dict[str, dict[Hashable, LoggedCurve]] = defaultdict(dict)
        for arm, run in zip(arms, self.values.index, strict=True):
            if run in curves:
                found[arm][run] = curves[run]
        return dict(found)

    def with_selection(self, infos: Sequence[ArmInfo], arms: Sequence[str]) -> list[ArmInfo]:
        """Copy `infos`, and record for each arm whether its runs are scored at their last point or at their best.

        An arm that is scored at its best also gets its typical number of points. `arms` holds each run's arm.
        """
        by_arm = self._score_curves(arms)
        if not by_arm:
            return list(infos)
        updates: dict[str, dict[str, object]] = defaultdict(lambda: {"select": "last"})
        for arm, own in by_arm.items():
            if not self.chosen_steps.keys().isdisjoint(own):
                updates[arm] = {"picks": median_low(len(curve.steps) for curve in own.values())}
        return [info.model_copy(update=updates[info.name]) for info in infos]

    def notes(self, arms: Sequence[str]) -> Iterator[str]:
        """Notes on how the runs were scored. `arms` holds each run's arm."""
        score = bare(self.values.columns[0])
        by_arm = self._score_curves(arms)
        if self.is_best:
            yield f"Each run is scored at its best {score}."
            if split_of(score) == "test":
                yield "That choice is made on test, which flatters these results. Name a dev metric first."
        early = [f"{run} ({self.clock} {ends})" for own in by_arm.values() for run, ends in _early_ends(own)]
        # Where a tool has kept its best model, the end of the log is not what is scored.
        is_kept = bool(self.chosen_steps) and not self.is_best
        if early and not self.has_target and not is_kept:
            yield f"Counted, though they end before their arm's other runs: {first_few(early)}."
        restarted = [run for own in by_arm.values() for run, curve in own.items() if curve.has_restarted]
        if restarted:
            yield f"Their steps start anew, and only the last pass is read: {first_few(restarted)}."
        known = self.values.iloc[:, 1:].notna().groupby(list(arms), sort=False)
        sizes = known.size()
        for column, counts in known.sum().items():
            partial = [f"{n} of {sizes[arm]} for {arm}" for arm, n in counts.items() if 0 < n < sizes[arm]]
            if partial:
                yield f"{bare(column)} is from fewer runs than n: {first_few(partial)}."


def _early_ends(curves: Curves) -> Iterator[tuple[Hashable, str]]:
    """Yield each of an arm's runs that ends well before most others do, with its last step as in "300 of 1000"."""
    ends = pd.Series({run: curve.steps[-1] for run, curve in curves.items()})
    usual = ends.quantile(0.5, interpolation="higher")
    is_exact = (ends == usual).sum() >= max(2, len(ends) / 2)
    if is_exact or (ends >= 0.95 * usual).sum() >= len(ends) - 1:
        for run, end in ends[ends < usual * (1 if is_exact else 0.9)].items():
            yield run, f"{end:.10g} of {usual:.10g}"


def score_runs(table: RunTable, metrics: Sequence[str], direction: Direction, request: Request) -> RunScores:
    """Read the runs' metrics, and leave the runs that have no score out of the table.

    Args:
        table: The finished runs.
        metrics: The columns to read, the score first.
        direction: Which way the score is better.
        request: The user's flags.
    """
    score = bare(metrics[0])
    if (request.result or request.reach is not None) and not table.read_curves:
        flag = "--result" if request.result else "--reach"
        raise InputError(
            f"{table.origin}: {flag} needs runs with steps. If the rows are steps, add --step COLUMN."
        )
    values = pd.DataFrame({column: table.numbers(column).to_numpy() for column in metrics}, table.rows.index)
    curves: dict[str, Curves] = {}
    if table.read_curves:
        for column in metrics:
            found = table.read_curves(column)
            curves[column] = {run: found[run].doubles() for run in values.index if run in found}
    chosen_steps = {}
    if not request.result and request.reach is None:
        chosen_steps = {
            run: step for run, step in table.kept_steps.items() if run in curves.get(metrics[0], ())
        }
    if request.result == "best":
        chosen_steps = _best_steps(curves[metrics[0]], direction)
    if request.result or not table.has_final_word:
        for column, own in curves.items():
            at_steps = pd.Series(
                {run: _value_at(own[run], chosen_steps.get(run)) for run in own}, dtype=float
            )
            if column == metrics[0] and chosen_steps:
                at_steps = pd.Series({run: _best(own[run], direction) for run in own}, dtype=float)
            values.loc[at_steps.index, column] = at_steps.where(np.isfinite(at_steps))

    has_score = values[metrics[0]].notna()
    if request.reach is not None:
        # A run that diverges has still reached the target, or missed it.
        has_score = pd.Series(values.index.isin(list(curves[metrics[0]])), values.index)
    is_scoreless = ~has_score
    if table.read_curves and table.has_final_word:
        is_unlogged = (table.rows[metrics[0]] == "") & ~values.index.isin(list(curves[metrics[0]]))
        table.drop(is_unlogged, f"that never logged {score}")
        is_scoreless = is_scoreless[~is_unlogged]
    table.drop(is_scoreless, f"with no {score}")
    if table.rows.empty:
        raise InputError(f"{table.origin}: no finished run has a value for {score}.")
    scores = RunScores(
        values[has_score],
        curves,
        chosen_steps,
        table.clock or "step",
        request.result == "best",
        request.reach is not None,
    )
    for column in metrics:
        _to_one_unit(table, scores, column, request)
    return scores


def _best(curve: LoggedCurve, direction: Direction) -> float:
    """A curve's best finite value, or NaN if it has none."""
    finite = curve.values[np.isfinite(curve.values)]
    if not len(finite):
        return math.nan
    return float(finite.max() if direction == "maximize" else finite.min())


def _best_steps(curves: Curves, direction: Direction) -> dict[Hashable, float]:
    """The first step at which each curve is at its best."""
    return {
        run: float(curve.steps[(curve.values == _best(curve, direction)).argmax()])
        for run, curve in curves.items()
    }


def _value_at(curve: LoggedCurve, step: float | None) -> float:
    """A curve's latest value up to `step`, or the curve's last value if `step` is None.

    A curve of a single point, such as a final test, has that value at every step.
    """
    if step is None or len(curve.steps) == 1:
        return float(curve.values[-1])
    return curve.at(step)


def _to_one_unit(table: RunTable, scores: RunScores, column: str, request: Request) -> None:
    """Convert a metric's percentages to fractions, in `scores`, if the column seems to mix both units.

    That takes `--units mixed`. Without `--units`, such a column raises `TwoReadings`, so that the user chooses.
    """
    values = scores.values[column].to_numpy()
    if request.units == "same" or not any(map(RATE.fullmatch, words(bare(column)))):
        return
    groups = np.zeros(len(values))
    if request.across:
        groups = table.rows[table.column(request.across, "--across")].to_numpy()
    mixed = [
        rows for rows in pd.Series(values).groupby(groups).indices.values() if _mixes_units(values[rows])
    ]
    if not mixed:
        return
    if request.units is None:
        own = values[mixed[0]]
        low, high = mixed[0][np.nanargmax(np.where(own <= 1, own, -1))], mixed[0][np.nanargmax(own)]
        raise TwoReadings(
            f"{table.origin}: {bare(column)} may be in two units. It is {values[low]:g} in {table.unit} "
            f"{table.rows.index[low]}, and {values[high]:g} in {table.unit} {table.rows.index[high]}.",
            {
                "--units mixed": f"Values above 1 are percentages, so {values[high]:g} is {values[high] / 100:g}.",
                "--units same": "The values are as they are written.",
            },
        )
    is_percent = values > 1
    scores.values[column] = np.where(is_percent, values / 100, values)
    percent_runs = set(scores.values.index[is_percent])
    if column in scores.curves:
        scores.curves[column] = {
            run: curve._replace(values=curve.values / 100) if run in percent_runs else curve
            for run, curve in scores.curves[column].items()
        }
    table.notes.append(f"{bare(column)} was a percentage in {count(int(is_percent.sum()), 'run')}.")


def _mixes_units(values: np.ndarray) -> bool:
    """Whether the values seem to mix fractions with percentages, as 0.91 and 92.5 do.

    There must be a wide gap between the two groups, which dividing the larger values by 100 would roughly close.
    """
    fractions, percentages = values[(values > 0) & (values <= 1)], values[values > 1]
    if not len(fractions) or not len(percentages) or percentages.max() > 100:
        return False
    return bool(percentages.min() > 5 * fractions.max() and 100 * fractions.max() > percentages.min() / 3)
