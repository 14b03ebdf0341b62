"""What the search of a tuned arm found: its points, and what they say about the search's luck and about the space."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from analysis.measures import TOTAL, Measure
from analysis.stats.luck import FEWEST_POINTS, SearchSample, point_looks, rivals
from harness.records import ArmInfo, State, TaskInfo, TrialRecord, TuningInfo
from harness.spec.study_file import Range

EDGE = 0.1
"""A value within this share of a range from either end, on the range's own scale, is at the edge."""
FEWEST_NEW_POINTS = 4
"""How many new points a search needs after its space has changed. Fewer will do if they are half of all its points."""

# Reasons why a search's luck is unknown.
FEW_POINTS = (
    f"the search's luck cannot be judged from fewer than {FEWEST_POINTS} complete points. "
    "To get a verdict, raise tune.trials"
)
NO_TOP_VALUES = "the search's luck is unknown, because some of its best points lack this metric"
RANKS_ONLY = (
    "so many runs were lost that only their ranks can be tested, which cannot allow for the search's luck"
)
UNTRIED_SPACE = (
    "the points that were kept from an earlier space leave too few to try the new one. "
    "To get a verdict, raise tune.trials by half"
)


@dataclass(frozen=True, eq=False)
class TunedPoint:
    """One point of a tuned arm. Points are scored from their stored metrics alone, and no predictions are read."""

    info: ArmInfo
    trials: Sequence[TrialRecord]

    @property
    def number(self) -> int:
        return self.info.number or 0

    @cached_property
    def score(self) -> float | None:
        """The dev score that the search went by, where higher is better. None unless the point is complete."""
        return self.value(TOTAL, "dev")

    @property
    def state(self) -> State:
        if self.score is not None:
            return "complete"
        return "unfinished" if any(trial.state == "unfinished" for trial in self.trials) else "failed"

    @property
    def reason(self) -> str:
        """Why the point has no score. Empty for a complete point."""
        if any(trial.result and trial.result.missed for trial in self.trials):
            return "it missed the target"
        return next((trial.reason for trial in self.trials if trial.reason), "")

    def value(self, measure: Measure, split: str) -> float | None:
        """The mean of a measure over the point's runs. None unless every run has the measure."""
        results = (trial.result for trial in self.trials if trial.result)
        values = (measure.value(result.metrics, split) for result in results)
        known = [value for value in values if value is not None]
        if not known or len(known) < len(self.trials):
            return None
        return fmean(known)


class Edge(NamedTuple):
    """A setting whose chosen value lies near an end of its range."""

    key: str
    wider: Range | None
    """The range to try. None if the range ends at 0, which is taken to be the setting's own limit."""


@dataclass(frozen=True, eq=False)
class TunedArm:
    """A tuned arm's search."""

    info: ArmInfo
    tuning: TuningInfo
    all_points: Sequence[TunedPoint]
    """Every point that has runs, in order of number. A point whose values did not fit together is not among them."""

    @cached_property
    def points(self) -> list[TunedPoint]:
        """The points that the arm's settings were chosen from or, before any choice, those that have ended."""
        if self.tuning.points:
            return [point for point in self.all_points if point.number < self.tuning.points]
        return [point for point in self.all_points if point.state != "unfinished"]

    @property
    def tried(self) -> int:
        """How many points were tried, counting the failed ones."""
        return self.tuning.points or len(self.points)

    @property
    def failed(self) -> int:
        return self.tried - len(self.ranked)

    @cached_property
    def ranked(self) -> list[TunedPoint]:
        """The complete points, best first."""
        complete = [point for point in self.points if point.score is not None]
        return sorted(complete, key=lambda point: -(point.score or 0))

    @property
    def tasks(self) -> dict[str, TaskInfo]:
        """The tasks that the points were scored on. Empty until a point is complete."""
        results = (trial.result for point in self.ranked for trial in point.trials)
        return next((result.tasks for result in results if result), {})

    @property
    def kept(self) -> int:
        """How many of the points come from an earlier space."""
        return sum(point.info.drawn == "kept" for point in self.points)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every point of the space was tried."""
        return self.tried == self.tuning.size

    @property
    def is_flat(self) -> bool:
        """Whether several points all have one score, as they do if the settings never reach the training."""
        if self.failed or len(self.ranked) < FEWEST_POINTS:
            return False
        return self.ranked[0].score == self.ranked[-1].score

    @property
    def ignored_keys(self) -> list[str]:
        """The tuned settings that a script's parser passed over."""
        results = [trial.result for point in self.ranked for trial in point.trials if trial.result]
        ignored = {
            key for result in results for key, arrival in result.arrivals.items() if arrival.how == "ignored"
        }
        return [
            key for key in self.tuning.space if any(f"{other}.".startswith(f"{key}.") for other in ignored)
        ]

    @property
    def obstacle(self) -> str:
        """Why the search's luck is unknown, or "" if the points show it."""
        if self.is_exhaustive:
            return ""
        if self.kept and self.tried - self.kept < min(FEWEST_NEW_POINTS, self.tried / 2):
            return UNTRIED_SPACE
        return FEW_POINTS if len(self.ranked) < FEWEST_POINTS else ""

    def sample(self, weight: float, measure: Measure, split: str) -> SearchSample | None:
        """The numbers that the search's luck is estimated from, for an arm with this weight in a contrast.

        None if there is an `obstacle`, or if one of the best points lacks the measure.
        """
        values = [point.value(measure, split) for point in self.ranked[: rivals(len(self.ranked)) + 1]]
        top = [value for value in values if value is not None]
        if self.obstacle or not top or len(top) < len(values):
            return None
        looks = point_looks(self.tuning.trials, self.tuning.max_trials)
        level_share = looks[min(count for count in looks if count >= self.tried)]
        settings = sum(_varies(self.tuning.space[key]) for key in self.info.params)
        return SearchSample(weight, top, settings, self.is_exhaustive, level_share)

    @cached_property
    def edges(self) -> list[Edge]:
        """The settings whose chosen value lies in the outer tenth of its range."""
        edges: list[Edge] = []
        if self.is_flat:
            return edges
        for key, value in self.info.params.items():
            if isinstance(self.tuning.space[key], list):
                continue
            limits = Range.model_validate(self.tuning.space[key])
            position = limits.position(value)
            if min(position, 1 - position) <= EDGE + 1e-9:
                edges.append(Edge(key, widened(limits, upward=position > 0.5)))
        return edges


def _varies(values: Any) -> bool:
    """Whether an entry of a space, which is a list or a range, holds more than one value."""
    if isinstance(values, list):
        return len(values) > 1
    return bool(values["low"] < values["high"])


def widened(limits: Range, upward: bool) -> Range | None:
    """Extend a range by half its width, on its own scale, at the high end if `upward` and otherwise at the low end.

    Returns None if that end is 0, or cannot move outward.

    The range does not cross 0, and a range of fractions that ends under 1 goes at most half of the way to 1.

    Example:
        >>> widened(Range(low=0.001, high=0.1, log=True), upward=True).high
        1.0
        >>> widened(Range(low=0.5, high=0.9), upward=True).high
        0.95
    """
    old = limits.high if upward else limits.low
    end = float(f"{limits.at(1.5 if upward else -0.5):.2g}")
    if end * old <= 0:
        end = 0.0
    if upward and not limits.log and 0 < old < 1:
        end = min(end, round((old + 1) / 2, 12))
    if limits.size < math.inf:
        step = limits.step or 1
        # Whole steps from the old end, so that every earlier value stays in the range.
        steps = max(math.floor(round(abs(end - old) / step, 9)), 1)
        end = round(old + steps * step * (1 if upward else -1), 12)
    has_moved_outward = end > old if upward else end < old
    if not old or not has_moved_outward or end * old < 0 or (limits.log and not end):
        return None
    return limits.model_copy(update={"high" if upward else "low": end})


def searches_behind(
    terms: Iterable[tuple[float, ArmInfo]], tuned: Mapping[str, TunedArm]
) -> dict[TunedArm, float]:
    """Each search's weight in a weighted sum of arms. An ensemble stands for the mean of its members."""
    weights: dict[TunedArm, float] = defaultdict(float)
    for weight, info in terms:
        names = info.members or (info.name,)
        for name in filter(tuned.__contains__, names):
            weights[tuned[name]] += weight / len(names)
    return {arm: weight for arm, weight in weights.items() if abs(weight) > 1e-9}


def read_tuned_arms(
    infos: Mapping[str, ArmInfo], trials: Mapping[str, Sequence[TrialRecord]]
) -> dict[str, TunedArm]:
    """The search of each tuned arm, by arm name, given all of a study's arms and each arm's trials."""
    points: dict[str, list[TunedPoint]] = {name: [] for name, info in infos.items() if info.tuning}
    for name, info in infos.items():
        if info.role == "point" and info.base in points:
            points[info.base].append(TunedPoint(info, trials[name]))
    return {
        name: TunedArm(info, info.tuning, sorted(points[name], key=lambda point: point.number))
        for name, info in infos.items()
        if info.tuning
    }
