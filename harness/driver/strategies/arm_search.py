"""The points of one tuned arm: drawn round by round, run on one seed, and kept in a study of Optuna's."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from harness.driver.plan import Plan, PlannedArm
from harness.driver.planned_search import PlannedSearch
from harness.driver.runs import Run, StudyRuns
from harness.driver.strategies.narrowing import Narrowing, Tried, round_start
from harness.driver.strategies.sampler import Sampler
from harness.driver.strategies.stored_search import StoredSearch
from harness.errors import InputError
from harness.files import digest
from harness.records import score_name
from harness.trainers.trial import Trial


@dataclass
class ArmPoint(Tried):
    """A point of a tuned arm, with its runs: one for each fold, or a single run if the study has no folds."""

    number: int = 0
    runs: list[Run] = field(default_factory=list)
    """Empty for a point whose values do not fit together."""
    has_ended: bool = False


def plan_point(plan: Plan, search: PlannedSearch, number: int, point: Tried) -> PlannedArm:
    """Prepare the trials of a tuned arm's point. Raises `InputError` if the point's values do not fit together."""
    assert search.base
    arm = search.point(f"{search.base_name}, point {number}", search.space.overrides(point.draw))
    return plan.arm(
        replace(arm, dataset=search.base.dataset),
        [plan.point_seed],
        role="point",
        params=search.space.settings(point.draw),
        number=number,
        base=search.base_name,
        drawn=point.drawn,
    )


def _circumstances(trial: Trial) -> str:
    """A digest of all of a trial's settings, including those that the trial's key leaves out, such as the timeout."""
    return digest(trial.redacted().model_dump(mode="json"))


class _StoredTuning(StoredSearch):
    """A tuned arm's place in Optuna's database: the study `STUDY/ARM/tune-FAMILY/VERSION`."""

    def _still_stands(self, stored: optuna.Study) -> bool:
        if not super()._still_stands(stored):
            return False
        return self._failures_stand(self._ended_points(stored))

    def _failures_stand(self, points: list[tuple[FrozenTrial, Trial]]) -> bool:
        """Whether the failures among `points` can be trusted, so that the failed points need not run again.

        They can if each failed point's settings are unchanged, and at least one point did not fail. Only the key of a
        complete point would show that the user's files have been edited since.
        """
        failed = [(point, trial) for point, trial in points if point.state == TrialState.FAIL]
        if failed and len(failed) == len(points):
            return False
        return all(point.user_attrs.get("circumstances") == _circumstances(trial) for point, trial in failed)

    def points_to_keep(self) -> list[dict[str, Any]]:
        """The points to carry over after the arm's search space has changed.

        They are the points that lie in the new space, from the arm's latest search whose results are still valid.

        Each point is given as its `draw`, and the `failure` with which it ended, if any.
        """
        space = self.search.space
        summary = space.summary()
        for name in reversed(optuna.get_all_study_names(self.storage)):
            if not name.startswith(self.prefix):
                continue
            earlier = optuna.load_study(study_name=name, storage=self.storage)
            if earlier.user_attrs.get("space", summary) == summary:
                continue
            points = self._fitting_points(earlier)
            has_current_keys = all(point.user_attrs.get("key") == trial.key for point, trial in points)
            if points and has_current_keys and self._failures_stand(points):
                described = (point.user_attrs for point, _ in points)
                return [
                    {"draw": space.draw_of(point["settings"]), "failure": point.get("reason", "")}
                    for point in described
                ]
        return []

    def _fitting_points(self, earlier: optuna.Study) -> list[tuple[FrozenTrial, Trial]]:
        """Each ended point of the `earlier` search that lies in this space, with the trial it would have today."""
        space, found = self.search.space, []
        for point in earlier.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.FAIL)):
            with suppress(KeyError, InputError):
                draw = space.draw_of(point.user_attrs["settings"])
                if space.settings(draw) == point.user_attrs["settings"] and space.holds(draw):
                    found.append((point, self.search.trial(space.overrides(draw))))
        return found


class ArmSearch:
    """Draws, runs and scores the points of one tuned arm.

    Args:
        study: The study that the points are added to.
        search: The arm and its space.
        storage: Optuna's database, which holds the points of earlier commands.
    """

    def __init__(self, study: StudyRuns, search: PlannedSearch, storage: optuna.storages.RDBStorage) -> None:
        self.study, self.search = study, search
        self.points: list[ArmPoint] = []
        self.ended = 0
        """How many points have ended, counted from point 0 up to the first point that has not."""
        self._narrowing = Narrowing(search.space)
        self.size = self._narrowing.size
        """How many points the space holds."""
        place = _StoredTuning(study.plan, search, storage)
        stored = place.open()
        if "kept" not in stored.user_attrs:
            stored.set_user_attr("space", search.space.summary())
            stored.set_user_attr("kept", [] if study.plan.options.retrain else place.points_to_keep())
        self._kept: list[dict[str, Any]] = stored.user_attrs["kept"]
        self._sampler = Sampler(storage, stored, search.space, inherit=False)
        self._stored = list(self._sampler.trials)
        """The points that earlier commands drew."""

    def best(self, count: int) -> ArmPoint | None:
        """The best of the first `count` points. The earliest point wins a tie. None if no such point has a score."""
        scored = [point for point in self.points[:count] if point.score is not None]
        return max(scored, key=lambda point: point.score or 0, default=None)

    def has(self, count: int) -> bool:
        """Whether the first `count` points have ended, or every point of a space that holds fewer."""
        return self.ended >= min(count, self.size)

    def draw(self, count: int) -> bool:
        """Draw and start the next point, unless there are `count` points already or an earlier round has yet to end.

        Returns True if a point was added, or if the space turned out to have no more points.
        """
        number = len(self.points)
        if number >= min(count, self.size) or self.ended < round_start(number, len(self._kept)):
            return False
        found = self._next_point(number)
        if found is None:
            self.size = number
            return True
        tried, failure = found
        if number >= len(self._stored):
            settings = self.search.space.settings(tried.draw)
            self._sampler.add(tried.draw, drawn=tried.drawn, settings=settings)
        point = ArmPoint(tried.draw, tried.drawn, number=number)
        self.points.append(point)
        self._start(point, failure)
        return True

    def _next_point(self, number: int) -> tuple[Tried, str] | None:
        """The point with this number, and why it failed in an earlier command, if it did."""
        kept_failure = self._kept[number]["failure"] if number < len(self._kept) else ""
        if number < len(self._stored):
            attributes = self._stored[number].user_attrs
            tried = Tried(self._stored[number].params, attributes["drawn"])
            has_failed = self._stored[number].state == TrialState.FAIL
            return tried, attributes["reason"] if has_failed else kept_failure
        if number < len(self._kept):
            return Tried(self._kept[number]["draw"], "kept"), kept_failure
        new = self._narrowing.next_point(self.points)
        return None if new is None else (new, "")

    def _start(self, point: ArmPoint, failure: str) -> None:
        """Start a point's runs. `failure` is why the point failed in an earlier command, or else empty.

        With a `failure`, the runs that have no stored result are marked as failed, and are not trained again.
        """
        try:
            point.runs = self.study.add(plan_point(self.study.plan, self.search, point.number, point))
        except InputError as error:
            self.study.note(f"Point {point.number} of '{self.search.base_name}' could not run: {error}")
        for run in point.runs:
            if failure and self.study.ledger.result(run.trial.key) is None:
                self.study.cancel(run, "failed", failure)
            else:
                self.study.start(run)

    def follow(self) -> None:
        """Score the points whose runs have all ended."""
        for point in self.points[self.ended :]:
            if not point.has_ended and all(run.state != "unfinished" for run in point.runs):
                self._conclude(point)
        while self.ended < len(self.points) and self.points[self.ended].has_ended:
            self.ended += 1

    def _conclude(self, point: ArmPoint) -> None:
        point.has_ended = True
        scores = [run.result and run.result.metrics.get(score_name("dev")) for run in point.runs]
        numbers = [score for score in scores if isinstance(score, float)]
        if point.runs and len(numbers) == len(point.runs):
            point.score = fmean(numbers)
        if point.number >= len(self._stored) or self._stored[point.number].state == TrialState.RUNNING:
            self._tell_optuna(point)

    def _tell_optuna(self, point: ArmPoint) -> None:
        if not point.runs:
            self._sampler.tell(point.number, TrialState.FAIL, reason="its values do not fit together")
            return
        trial = point.runs[0].trial
        if point.score is not None:
            self._sampler.tell(point.number, TrialState.COMPLETE, point.score, key=trial.key)
            return
        reason = next((run.reason for run in point.runs if run.reason), "it has no score")
        self._sampler.tell(
            point.number, TrialState.FAIL, key=trial.key, reason=reason, circumstances=_circumstances(trial)
        )
