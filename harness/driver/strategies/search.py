"""Run a search: draw points while workers are free, prune, and run the best points again on fresh seeds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from analysis.stats.estimators import ESTIMATORS
from harness.driver.plan import Plan
from harness.driver.planned_search import PlannedSearch
from harness.driver.runs import Run, StudyRuns
from harness.driver.strategies.base import Storage, Strategy
from harness.driver.strategies.sampler import Sampler
from harness.driver.strategies.stored_search import StoredSearch
from harness.errors import InputError
from harness.records import Result, State
from harness.trainers.capabilities import ChosenMetric, LiveCurve

FIRST_FRESH_SEED = 1000
CANCELLED_AS: dict[TrialState, State] = {TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
"""The state of a point's runs, by the state in which Optuna has the point."""


@dataclass
class Point:
    """One set of values from the search space, with a run for each of the search's repeats."""

    number: int
    draw: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    value: float | None = None
    """The study's aggregate of the objective over the runs. None unless the point is complete."""
    reported_epochs: int = 0
    """How many of the first run's epochs the pruner has seen."""


class OptunaSearch(Strategy):
    """Searches the variants of one recipe.

    Args:
        plan: The study.
        storage: Opens Optuna's database.
        search: What to search. The default is the study's `search` key. Another strategy may run several searches
            side by side, each from its own arm: see `Plan.search_from`.
    """

    def __init__(self, plan: Plan, storage: Storage, search: PlannedSearch | None = None) -> None:
        super().__init__(plan, storage)
        search = search or plan.search
        assert search
        self.search, self.settings, self.space = search, search.settings, search.space
        self.points: list[Point] = []
        self._active: list[Point] = []
        """The points that have not ended."""
        self._reference_result: Result | None = None
        """The first finished point's result, which fixes the metric that all points are scored on."""
        self._confirmed: set[int] = set()
        self._has_resumed = self._is_exhausted = self._is_confirming = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.search is not None

    @cached_property
    def sampler(self) -> Sampler:
        stored = StoredSearch(self.plan, self.search, self.storage()).open()
        return Sampler(self.storage(), stored, self.space, inherit=not self.plan.options.retrain)

    def start(self, study: StudyRuns) -> None:
        self.study = study

    def advance(self, study: StudyRuns) -> None:
        if not self._has_resumed:
            self._has_resumed = True
            # A point that a dead driver left RUNNING is simply taken up again, from its checkpoint.
            for stored in self.sampler.trials:
                self._admit(stored)
        for point in list(self._active):
            self._follow(point)
        if self._undrawn and not self._confirmed and self._must_confirm_now():
            self._confirm()
        self._draw_points()
        if not (self._undrawn or self._active or self._is_confirming):
            self._is_confirming = True
            self._confirm()

    def _draw_points(self) -> None:
        dispatcher = self.study.dispatcher
        # A point may have to wait for an epoch that another is training, so a few more are drawn than fit.
        most_active = 2 * dispatcher.slots
        while self._undrawn and dispatcher.has_free_worker() and len(self._active) < most_active:
            drawn = self.sampler.ask()
            if drawn is None:
                self._is_exhausted = True
                self.study.remarks.append(
                    f"The search space held only {len(self.points)} points, and all were tried."
                )
            else:
                self._admit(drawn)

    @property
    def _confirmation_trials(self) -> int:
        """How many trials confirm one point."""
        return len(self.plan.repeats(self.plan.study.seeds))

    def _must_confirm_now(self) -> bool:
        """Whether so little budget is left that the top points must be run on fresh seeds now, before more points."""
        budget = self.plan.options.budget
        trials = self.settings.confirm * self._confirmation_trials
        rounds = math.ceil(trials / self.study.dispatcher.slots) + 1
        needed = 1.25 * rounds * self.study.expected_seconds()
        finished = sum(point.value is not None for point in self.points)
        return finished > self.settings.confirm and budget.left < needed < budget.seconds / 2

    @property
    def done(self) -> bool:
        return self._is_confirming

    @property
    def _undrawn(self) -> int:
        """How many points are still to be drawn."""
        if self._is_exhausted:
            return 0
        return max(self.settings.trials - len(self.points), 0)

    @property
    def _point_seeds(self) -> tuple[int, ...]:
        return tuple(range(self.settings.seeds))

    @property
    def _trials_to_come(self) -> int:
        if self._is_confirming:
            return 0
        confirmations = min(self.settings.confirm, self.settings.trials) * self._confirmation_trials
        return self._undrawn * len(self.plan.repeats(self._point_seeds)) + confirmations

    @property
    def seconds_to_come(self) -> float:
        return self._trials_to_come * fmean(trial.cost.seconds for trial in self.search.extremes)

    def forecast(self) -> str:
        settings = self.settings
        return (
            f"a search of {settings.trials} points over {', '.join(settings.space)}, and its top "
            f"{settings.confirm} again on fresh seeds: at most {self._trials_to_come} trials in all."
        )

    def _admit(self, stored: FrozenTrial) -> None:
        """Add one of Optuna's points to the study, in the state that Optuna has for the point."""
        point = Point(stored.number, stored.params)
        if stored.state == TrialState.COMPLETE:
            point.value = stored.value
        self.points.append(point)
        try:
            point.runs = self._add_runs(point, "point", self._point_seeds)
        except InputError as error:
            # Each value is valid alone, but not these together.
            self.study.note(f"Point {point.number} could not run: {error}")
            if stored.state == TrialState.RUNNING:
                self.sampler.tell(point.number, TrialState.FAIL)
            return
        if stored.state in CANCELLED_AS:
            for run in point.runs:
                self.study.cancel(run, CANCELLED_AS[stored.state], stored.user_attrs.get("reason", ""))
        elif stored.state == TrialState.COMPLETE:
            for run in point.runs:
                self.study.start(run)
            self._reference_result = self._reference_result or point.runs[0].result
        else:
            self.study.start(point.runs[0])
            self._active.append(point)
            self._follow(point)

    def _add_runs(self, point: Point, role: str, seeds: tuple[int, ...]) -> list[Run]:
        base = self.search.base_name
        name = f"point {point.number}"
        if base:
            name = f"{base}, {name}"
        if role == "confirmation":
            name += " again"
        arm = self.search.point(name, self.space.overrides(point.draw))
        params = self.space.settings(point.draw)
        return self.study.add(
            self.plan.arm(arm, seeds, role=role, params=params, number=point.number, base=base)
        )

    def _follow(self, point: Point) -> None:
        """Prune an active point, start its remaining runs, or end it, as the state of its runs requires.

        The other runs start only when the first run is complete, so a pruned point costs only part of one trial.
        """
        first, *others = point.runs
        self._reference_result = self._reference_result or first.result
        if self._should_prune(point) and first.state == "unfinished":
            self._cancel(point, TrialState.PRUNED)
            return
        if first.state == "complete":
            for run in others:
                if run.scheduled is None:
                    self.study.start(run)
        failed = next((run for run in point.runs if run.state == "failed"), None)
        if failed:
            self._cancel(point, TrialState.FAIL, failed.reason)
        elif all(run.state == "complete" for run in point.runs):
            self._conclude(point)

    def _conclude(self, point: Point) -> None:
        """Tell Optuna the value of a point whose runs are all complete."""
        first, objective = point.runs[0], self.search.objective
        values = [run.result.metrics.get(objective) for run in point.runs if run.result]
        own_metrics, others_metrics = _scored_metrics(first.result), _scored_metrics(self._reference_result)
        if isinstance(first.trial, ChosenMetric) and own_metrics != others_metrics:
            reason = f"it was scored on {own_metrics}, and other points on {others_metrics}. Set 'objective'"
            self._cancel(point, TrialState.FAIL, reason)
        elif None in values and any(run.result and run.result.missed for run in point.runs):
            self._cancel(point, TrialState.FAIL, "it missed the target")
        elif None in values:
            self._cancel(point, TrialState.FAIL, f"its objective, {objective}, is undefined")
        else:
            estimator = ESTIMATORS[self.plan.study.file.aggregate]
            point.value = estimator.score([value for value in values if value is not None])
            self.sampler.tell(point.number, TrialState.COMPLETE, point.value, key=first.trial.key)
            self._active.remove(point)

    def _should_prune(self, point: Point) -> bool:
        """Report the first run's new epochs to Optuna, and say whether the point should be pruned."""
        run = point.runs[0]
        assert run.scheduled
        passed_epochs = run.scheduled.progress[0]
        epochs = len(run.result.epochs) if run.result else passed_epochs
        if (
            self._reference_result is None
            or epochs <= point.reported_epochs
            or not isinstance(run.trial, LiveCurve)
        ):
            return False
        point.reported_epochs = epochs
        history = run.history()
        # Early stopping leaves fewer epochs in the history than the trial has passed.
        has_ended = len(run.scheduled.epoch_keys) in (len(history), max(epochs, passed_epochs))
        curve = run.trial.pruning_curve(history, self.search.objective, self._reference_result)
        is_behind = bool(curve) and self.sampler.should_prune(point.number, curve)
        return is_behind and self.settings.prune and not has_ended

    def _cancel(self, point: Point, state: TrialState, reason: str = "") -> None:
        self.sampler.tell(point.number, state, reason=reason, key=point.runs[0].trial.key)
        self._active.remove(point)
        for run in point.runs:
            self.study.cancel(run, CANCELLED_AS[state], reason)

    def _confirm(self) -> None:
        """Run the top points again on fresh seeds, since the best of many noisy scores is too high."""
        sign = -1 if self.search.direction == "maximize" else 1
        ranked = sorted(
            (sign * point.value, point.number) for point in self.points if point.value is not None
        )
        seeds = tuple(FIRST_FRESH_SEED + seed for seed in self.plan.study.seeds)
        for _, number in ranked[: self.settings.confirm]:
            if number in self._confirmed:
                continue
            self._confirmed.add(number)
            for run in self._add_runs(self.points[number], "confirmation", seeds):
                self.study.start(run)


def _scored_metrics(result: Result | None) -> str:
    """The names of the metrics that enter a result's score, for a message."""
    if result is None:
        return ""
    return ", ".join(task.metric for task in result.tasks.values() if task.weight)
