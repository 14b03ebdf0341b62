"""What a search found: its points, the settings that mattered, and the best recipe."""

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
    info: ArmInfo
    state: State
    values: tuple[float, ...]
    """The objective on each finished seed."""
    estimator: Estimator

    @property
    def number(self) -> int:
        return self.info.number or 0

    @property
    def value(self) -> float:
        return self.estimator.score(self.values)

    @property
    def usable(self) -> bool:
        return self.state == "complete" and bool(self.values)


@dataclass(frozen=True)
class SearchResults:
    info: SearchInfo
    split: str
    measure: Measure
    sign: int
    """1 if higher is better."""
    points: list[PointResults]
    confirmations: dict[int, PointResults]
    """By the number of the point that each repeats."""

    @cached_property
    def ranked(self) -> list[PointResults]:
        """The complete points, best first."""
        return sorted((p for p in self.points if p.usable), key=lambda p: -self.sign * p.value)

    @cached_property
    def confirmed(self) -> list[PointResults]:
        """The complete confirmations, best first."""
        usable = (p for p in self.confirmations.values() if p.usable)
        return sorted(usable, key=lambda p: -self.sign * p.value)

    @cached_property
    def top(self) -> list[PointResults]:
        """The points that the table shows, with the chosen one first."""
        by_number = {point.number: point for point in self.ranked}
        repeated = [p.number for p in self.confirmed] + list(self.confirmations)
        numbers = [number for number in dict.fromkeys(repeated) if number in by_number]
        return [by_number[n] for n in numbers] if self.confirmed else self.ranked[:TOP_POINTS]

    @property
    def best(self) -> PointResults | None:
        return next(iter(self.confirmed or self.ranked), None)

    @property
    def label(self) -> str:
        return f"{self.split} {'score' if self.measure == TOTAL else self.measure.label}"

    @property
    def best_yaml(self) -> str:
        if self.best is None:
            return ""
        return to_yaml({**self.info.template, "recipe": recipe_of(self.best.info)})

    @cached_property
    def importance(self) -> dict[str, float]:
        """Each setting's share, largest first. Empty while there are too few points to say."""
        tried = [(point.info.params, self.sign * point.value) for point in self.ranked]
        return importance(self.info.space, tried)


def read_search(reader: ArmReader, estimator: Estimator = MEAN) -> SearchResults | None:
    """Points are read from their results alone: thousands of prediction files would take minutes."""
    manifest = reader.study.manifest
    if (info := manifest.search) is None:
        return None
    tried = [arm for arm in manifest.arms if arm.role == "point"]
    tasks = next((result.tasks for arm in tried for result in reader.results(arm.name).values()), {})
    split, measure = parse_key(info.objective, tasks)
    sign = 1 if info.direction == "maximize" else -1
    task_sets = (result.tasks for arm in tried for result in reader.results(arm.name).values())
    if measure == TOTAL and (measure := headline(task_sets)) != TOTAL:
        sign *= measure.sign(tasks)

    def point(arm: ArmInfo) -> PointResults:
        values = (measure.value(result.metrics, split) for result in reader.results(arm.name).values())
        states = {trial.state for trial in reader.trials[arm.name]} or {"unfinished"}
        worst_first: tuple[State, ...] = ("failed", "pruned", "unfinished", "complete")
        state = next(state for state in worst_first if state in states)
        return PointResults(arm, state, tuple(value for value in values if value is not None), estimator)

    points = sorted(map(point, tried), key=lambda p: p.number)
    repeats = [point(arm) for arm in manifest.arms if arm.role == "confirmation"]
    return SearchResults(info, split, measure, sign, points, {p.number: p for p in repeats})
