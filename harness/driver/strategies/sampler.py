"""Optuna's side of a search: which point to try next, and when to prune a point."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from harness.spec.space import Dimension, Space
from harness.spec.study_file import Range
from harness.streams import stream_seed

DRAWS = 200
"""How many random draws may look for an untried point. After that, the space's points are tried in grid order."""
GUIDED_DRAWS = 5
"""How many of the `DRAWS` use Optuna's TPE sampler. The rest are uniform, since TPE tends to repeat points."""
STARTUP_TRIALS = 8
"""How many points are drawn at random before TPE starts to guide the search."""


def _distribution(values: Range | list[str]) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(values)
    # Optuna warns where the last step falls short of `high`, which is nothing to warn of.
    with warnings.catch_warnings(action="ignore"):
        if values.is_whole:
            return IntDistribution(
                int(values.low), int(values.high), log=values.log, step=int(values.step or 1)
            )
        return FloatDistribution(values.low, values.high, log=values.log, step=values.step)


def _suggest(trial: optuna.trial.BaseTrial, dimension: Dimension) -> Any:
    """Have an Optuna trial draw a value for one dimension."""
    name, kind = dimension.name, _distribution(dimension.values)
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(name, kind.choices)
    if isinstance(kind, IntDistribution):
        return trial.suggest_int(name, kind.low, kind.high, step=kind.step, log=kind.log)
    assert isinstance(kind, FloatDistribution)
    value = trial.suggest_float(name, kind.low, kind.high, step=kind.step, log=kind.log)
    if not kind.step:
        return value
    # Three steps of 0.1 are 0.3, not 0.30000000000000004.
    decimals = 12 - math.floor(math.log10(kind.step))
    return min(round(value, decimals), kind.high)


def _grid_values(dimension: Dimension) -> Iterable[Any]:
    """Every value of one dimension. A range without steps gives only its low end."""
    kind = _distribution(dimension.values)
    if not isinstance(kind, IntDistribution | FloatDistribution):
        return dimension.values
    step = kind.step or 0
    steps = round((kind.high - kind.low) / step) if step else 0
    return (min(kind.low + number * step, kind.high) for number in range(steps + 1))


def _grid(dimensions: Sequence[Dimension]) -> Iterator[dict[str, Any]]:
    """Every combination of the dimensions' values."""
    if not dimensions:
        yield {}
        return
    first, *others = dimensions
    for value in _grid_values(first):
        # The value passes through `_suggest`, so that it is rounded just as a drawn value is.
        rounded = _suggest(optuna.trial.FixedTrial({first.name: value}), first)
        for rest in _grid(others):
            yield {first.name: rounded} | rest


def every_point(space: Space) -> Iterator[dict[str, Any]]:
    """Every draw of a space, in order. A range without steps gives only its low end."""
    for outer in _grid(space.dimensions()):
        for inner in _grid(space.conditional(outer)):
            yield outer | inner


class Sampler:
    """Draws the points of one search, never the same point twice, and tells Optuna how each point did.

    Args:
        storage: Optuna's database.
        study: The search's study in that database.
        space: What the search may vary.
        inherit: Whether to start with the complete points of the other searches of the same family, as far as
            they fit this space. The searches of one family differ only in their space.
    """

    def __init__(
        self, storage: optuna.storages.RDBStorage, study: optuna.Study, space: Space, inherit: bool
    ) -> None:
        self.storage, self.study, self.space = storage, study, space
        self._inherited = list(self._points_of_family()) if inherit else []

    def _points_of_family(self) -> Iterator[dict[str, Any]]:
        """The complete points of the family's other searches that lie in this search's space."""
        family, _, _ = self.study.study_name.rpartition("/")
        for name in optuna.get_all_study_names(self.storage):
            if name == self.study.study_name or not name.startswith(f"{family}/"):
                continue
            for trial in optuna.load_study(study_name=name, storage=self.storage).trials:
                if trial.state == TrialState.COMPLETE and self.is_in_space(trial.params):
                    yield trial.params

    def _running_trial(self, point: dict[str, Any], **attributes: Any) -> FrozenTrial:
        """A new Optuna trial for a point, not yet stored. Raises if the point is outside the space."""
        dimensions = [*self.space.dimensions(), *self.space.conditional(point)]
        distributions = {name: _distribution(values) for name, values in dimensions}
        return optuna.trial.create_trial(
            state=TrialState.RUNNING, params=point, distributions=distributions, user_attrs=attributes
        )

    def is_in_space(self, point: dict[str, Any]) -> bool:
        try:
            self._running_trial(point)
        except (ValueError, KeyError):
            return False
        return True

    @property
    def trials(self) -> list[FrozenTrial]:
        """Optuna's trial for each point that has been drawn, sorted by number."""
        return self.study.get_trials(deepcopy=False)

    def ask(self) -> FrozenTrial | None:
        """Add a new point to Optuna's study, as a running trial. Returns None if every point has been tried."""
        trials = self.trials
        tried = {_hashable(trial.params) for trial in trials}
        for point in self._proposals(trials):
            if _hashable(point) not in tried:
                return self.add(point)
        return None

    def add(self, point: dict[str, Any], **attributes: Any) -> FrozenTrial:
        """Add a given point to Optuna's study, as a running trial with these attributes."""
        # One write, so that a kill cannot leave a trial with half its parameters.
        self.study.add_trial(self._running_trial(point, **attributes))
        return self.trials[-1]

    def _proposals(self, trials: list[FrozenTrial]) -> Iterator[dict[str, Any]]:
        """Points to try, which may be repeats: the inherited points, then drawn points, then the whole grid."""
        yield from self._inherited
        for attempt in range(DRAWS):
            yield self._draw(trials, attempt)
        yield from every_point(self.space)

    def _draw(self, trials: list[FrozenTrial], attempt: int) -> dict[str, Any]:
        """Draw a point in a copy of Optuna's study, so that a repeated point leaves no trace in the database.

        The seed depends on the number of trials so far, so a resumed search does not start its draws over.
        """
        seed = stream_seed("search", len(trials), attempt) % 2**32
        if attempt >= GUIDED_DRAWS:
            copy = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
            copy = optuna.create_study(direction=self.study.direction, sampler=sampler)
            copy.add_trials(trials)
        trial = copy.ask()
        point = {dimension.name: _suggest(trial, dimension) for dimension in self.space.dimensions()}
        conditional = self.space.conditional(point)
        return point | {dimension.name: _suggest(trial, dimension) for dimension in conditional}

    def should_prune(self, number: int, curve: Sequence[float]) -> bool:
        """Report the `curve` so far of point `number` to Optuna, and return whether the pruner would stop the point."""
        trial = self._live_trial(number)
        known = self.trials[number].intermediate_values
        behind = False
        # Short epochs arrive several at a time, and the pruner looks only at the last one reported.
        for step in range(len(known), len(curve)):
            trial.report(curve[step], step)
            behind = behind or trial.should_prune()
        return behind

    def tell(self, number: int, state: TrialState, value: float | None = None, **attributes: str) -> None:
        """Tell Optuna how the point with this number ended, and store the attributes that are not empty."""
        for name, text in attributes.items():
            if text:
                self._live_trial(number).set_user_attr(name, text)
        self.study.tell(number, value, state)

    def _live_trial(self, number: int) -> optuna.Trial:
        """An Optuna `Trial` for a stored point. Unlike a `FrozenTrial`, it takes reports and attributes."""
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self.study, trial_id)


def _hashable(point: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset(point.items())
