"""Run a search: draw points while workers are free, prune, and run the best again on fresh seeds."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from harness.driver.entries import Entries, Entry
from harness.driver.sampler import Sampler
from harness.errors import InputError
from harness.files import digest
from harness.records import State
from harness.training.trial import Trial

FIRST_FRESH_SEED = 1000
_ENDS: dict[TrialState, State] = {TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


@dataclass
class Point:
    number: int
    params: dict[str, Any]
    entries: list[Entry]
    value: float | None = None
    reported: int = 0


class SearchRun:
    def __init__(self, entries: Entries, storage: optuna.storages.RDBStorage) -> None:
        self.entries, self.plan, self.runner = entries, entries.plan, entries.runner
        study = self.plan.study
        assert study.file.search and self.plan.search
        self.settings, self.info = study.file.search, self.plan.search
        base = self.plan.trial(study.variant("search", {}), 0)
        self.sampler = Sampler(
            storage,
            family=f"{study.name}/search-{digest(base.key, self.info.objective, self.settings.seeds)[:10]}",
            version=digest(self.info.space, [trial.key for trial in self.plan.extremes])[:10],
            search=self.settings,
            direction=self.info.direction,
            fresh=self.runner.options.retrain,
        )
        self.points: list[Point] = []
        self.active: list[Point] = []
        self.exhausted = self.confirming = False
        # A point that a dead driver left RUNNING is simply taken up again, from its checkpoint.
        for trial in self.sampler.trials:
            self._admit(trial)

    @property
    def undrawn(self) -> int:
        return 0 if self.exhausted else max(self.settings.trials - len(self.points), 0)

    def advance(self) -> None:
        for point in list(self.active):
            self._follow(point)
        # A point may have to wait for an epoch that another is training, so a few more than fit are drawn.
        while self.undrawn and self.runner.has_room and len(self.active) < 2 * self.runner.executor.slots:
            trial = self.sampler.ask()
            self.exhausted = trial is None
            if trial is not None:
                self._admit(trial)
                self.runner.launch()
        if not (self.undrawn or self.active or self.confirming):
            self._confirm()

    def _admit(self, trial: FrozenTrial) -> None:
        point = Point(
            trial.number,
            self.sampler.values(trial),
            [],
            trial.value if trial.state == TrialState.COMPLETE else None,
        )
        self.points.append(point)
        try:
            point.entries = self._add(point, "point", tuple(range(self.settings.seeds)))
        except InputError as error:
            # Each value is valid alone, but not these together.
            self.entries.add_note(f"Point {point.number} could not run: {error}")
            if trial.state == TrialState.RUNNING:
                self.sampler.tell(point.number, TrialState.FAIL)
            return
        if trial.state in _ENDS:
            for entry in point.entries:
                self.entries.end(entry, _ENDS[trial.state], trial.user_attrs.get("reason", ""))
        elif trial.state == TrialState.COMPLETE:
            for entry in point.entries:
                self.entries.start(entry)
        else:
            self.entries.start(point.entries[0])
            self.active.append(point)
            self._follow(point)

    def _add(self, point: Point, role: str, seeds: tuple[int, ...]) -> list[Entry]:
        name = f"point {point.number}" + (" again" if role == "confirmation" else "")
        arm = self.plan.study.point(name, point.params)
        return self.entries.add(
            self.plan.arm(arm, seeds, role=role, params=point.params, number=point.number)
        )

    def _follow(self, point: Point) -> None:
        """The first seed runs alone, so that a pruned point costs only part of one trial."""
        first, *others = point.entries
        if self._behind(point) and first.state == "unfinished":
            self._end(point, TrialState.PRUNED)
            return
        if first.state == "complete":
            for entry in others:
                if entry.work is None:
                    self.entries.start(entry)
        if failed := next((entry for entry in point.entries if entry.state == "failed"), None):
            self._end(point, TrialState.FAIL, failed.reason)
        elif all(entry.state == "complete" for entry in point.entries):
            values = [
                entry.result.metrics.get(self.info.objective) for entry in point.entries if entry.result
            ]
            if None in values:
                self._end(point, TrialState.FAIL, f"its objective, {self.info.objective}, is undefined")
            else:
                point.value = fmean(value for value in values if value is not None)
                self.sampler.tell(point.number, TrialState.COMPLETE, point.value)
                self.active.remove(point)

    def _behind(self, point: Point) -> bool:
        """Points differ in their pre-training, so the clock starts when all scored tasks have been trained."""
        entry = point.entries[0]
        assert entry.work
        done = len(entry.work.result.epochs) if entry.work.result else entry.work.progress[0]
        if done <= point.reported:
            return False
        point.reported = done
        epochs = entry.work.result.epochs if entry.work.result else self.runner.history(entry.trial)
        trial = entry.trial
        counted = [
            epoch for epoch in epochs if not isinstance(trial, Trial) or epoch.number in trial.eligible
        ]
        curve = [value for epoch in counted if (value := epoch.metrics.get(self.info.objective)) is not None]
        at_the_end = isinstance(trial, Trial) and len(epochs) == len(trial.epochs)
        return (
            bool(curve)
            and self.sampler.should_prune(point.number, curve)
            and self.settings.prune
            and not at_the_end
        )

    def _end(self, point: Point, state: TrialState, reason: str = "") -> None:
        self.sampler.tell(point.number, state, reason=reason)
        self.active.remove(point)
        for entry in point.entries:
            self.entries.end(entry, _ENDS[state], reason)

    def _confirm(self) -> None:
        """The best of many noisy scores is too high. Fresh seeds say by how much."""
        self.confirming = True
        sign = -1 if self.info.direction == "maximize" else 1
        ranked = sorted(
            (sign * point.value, point.number) for point in self.points if point.value is not None
        )
        seeds = tuple(FIRST_FRESH_SEED + seed for seed in self.plan.study.seeds)
        for _, number in ranked[: self.settings.confirm]:
            for entry in self._add(self.points[number], "confirmation", seeds):
                self.entries.start(entry)
