"""What a search found: the points, the settings that mattered, and the best recipe."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from analysis.arms import ArmReader
from analysis.measures import TOTAL, Measure, headline, parse_key
from analysis.settings import recipe_of
from analysis.stats.estimators import MEAN, Estimator
from analysis.stats.importance import importance
from harness.records import ArmInfo, SearchInfo, State
from harness.spec.document import to_yaml

TOP_POINTS = 5


@dataclass(frozen=True)
class PointResults:
    """One point of a search, or one confirmation of a point on fresh seeds."""

    info: ArmInfo
    state: State
    values: tuple[float, ...]
    """The objective on each finished run."""
    estimator: Estimator

    @property
    def number(self) -> int:
        return self.info.number or 0

    @property
    def value(self) -> float:
        """The point's score. Only a `usable` point has one."""
        return self.estimator.score(self.values)

    @property
    def usable(self) -> bool:
        return self.state == "complete" and bool(self.values)


@dataclass(frozen=True)
class SearchResults:
    """A search's points and confirmations, scored on the objective."""

    info: SearchInfo
    split: str
    measure: Measure
    """The objective, which is measured on `split`."""
    sign: int
    """1 if higher is better, else -1."""
    points: list[PointResults]
    confirmations: dict[int, PointResults]
    """The runs on fresh seeds, by the number of the point that each confirms."""

    def _best_first(self, points: Iterable[PointResults]) -> list[PointResults]:
        usable = [point for point in points if point.usable]
        return sorted(usable, key=lambda point: -self.sign * point.value)

    @cached_property
    def ranked(self) -> list[PointResults]:
        """The complete points, best first."""
        return self._best_first(self.points)

    @cached_property
    def confirmed(self) -> list[PointResults]:
        """The complete confirmations, best first."""
        return self._best_first(self.confirmations.values())

    @cached_property
    def top(self) -> list[PointResults]:
        """The points that the table shows, with the chosen one first."""
        if not self.confirmed:
            return self.ranked[:TOP_POINTS]
        by_number = {point.number: point for point in self.ranked}
        # Complete confirmations come in order of merit, and the other confirmations follow.
        numbers = dict.fromkeys([*(point.number for point in self.confirmed), *self.confirmations])
        return [by_number[number] for number in numbers if number in by_number]

    @property
    def best(self) -> PointResults | None:
        """The best confirmation, or else the best point. None until a point is complete."""
        return next(iter(self.confirmed or self.ranked), None)

    @property
    def label(self) -> str:
        """The objective in words, such as "dev score"."""
        if self.measure == TOTAL:
            return f"{self.split} score"
        return f"{self.split} {self.measure.label}"

    @property
    def best_yaml(self) -> str:
        """A study file that runs the best recipe. Empty until a point is complete."""
        if self.best is None:
            return ""
        return to_yaml({**self.info.template, "recipe": recipe_of(self.best.info)})

    @cached_property
    def importance(self) -> dict[str, float]:
        """Each setting's share of the importance, largest first. Empty while there are too few points to say."""
        tried = [(point.info.params, self.sign * point.value) for point in self.ranked]
        return importance(self.info.space, tried)


def read_search(reader: ArmReader, estimator: Estimator = MEAN) -> SearchResults | None:
    """The results of a study's search, or None if the study has no search.

    Points are scored from their stored metrics alone, since thousands of prediction files would take minutes.

    Args:
        reader: Reads the study's arms.
        estimator: Turns a point's runs into the point's score.
    """
    manifest = reader.study.manifest
    info = manifest.search
    if info is None:
        return None
    tried = [arm for arm in manifest.arms if arm.role == "point"]
    task_sets = [result.tasks for arm in tried for result in reader.results(arm.name).values()]
    tasks = next(iter(task_sets), {})
    split, measure = parse_key(info.objective, tasks)
    sign = 1 if info.direction == "maximize" else -1
    if measure == TOTAL:
        # A total of one metric is shown as that metric, in the metric's own direction.
        measure = headline(task_sets)
        if measure != TOTAL:
            sign *= measure.sign(tasks)

    def read_point(arm: ArmInfo) -> PointResults:
        results = reader.results(arm.name).values()
        values = (measure.value(result.metrics, split) for result in results)
        states = {trial.state for trial in reader.trials[arm.name]} or {"unfinished"}
        if any(result.missed for result in results):
            states.add("failed")  # The runs that reached the target would flatter the point.
        worst_first: tuple[State, ...] = ("failed", "pruned", "unfinished", "complete")
        state = next(state for state in worst_first if state in states)
        return PointResults(arm, state, tuple(value for value in values if value is not None), estimator)

    points = sorted(map(read_point, tried), key=lambda point: point.number)
    confirmations = [read_point(arm) for arm in manifest.arms if arm.role == "confirmation"]
    return SearchResults(info, split, measure, sign, points, {point.number: point for point in confirmations})
