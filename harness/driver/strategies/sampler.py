"""Optuna's side of a search: which point to try next, and when to give one up."""

import itertools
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
"""Random tries at a point not yet seen, after which the space is gone through in order."""
GUIDED_DRAWS = 5
STARTUP_TRIALS = 8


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
    kind = _distribution(dimension.values)
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(dimension.name, kind.choices)
    assert isinstance(kind, IntDistribution | FloatDistribution)
    if isinstance(kind, IntDistribution):
        return trial.suggest_int(dimension.name, kind.low, kind.high, step=kind.step, log=kind.log)
    value = trial.suggest_float(dimension.name, kind.low, kind.high, step=kind.step, log=kind.log)
    # Three steps of 0.1 are 0.3, not 0.30000000000000004.
    return min(round(value, 12 - math.floor(math.log10(kind.step))), kind.high) if kind.step else value


def _grid(dimensions: Sequence[Dimension]) -> Iterator[dict[str, Any]]:
    """Every combination of values. A range with no steps gives only its low end."""
    if not dimensions:
        yield {}
        return
    first, kind = dimensions[0], _distribution(dimensions[0].values)
    values: Iterable[Any]
    if isinstance(kind, IntDistribution | FloatDistribution):
        steps = round((kind.high - kind.low) / kind.step) if kind.step else 0
        values = (min(kind.low + number * (kind.step or 0), kind.high) for number in range(steps + 1))
    else:
        values = first.values
    for value in values:
        drawn = _suggest(optuna.trial.FixedTrial({first.name: value}), first)
        yield from ({first.name: drawn} | rest for rest in _grid(dimensions[1:]))


class Sampler:
    def __init__(
        self, storage: optuna.storages.RDBStorage, study: optuna.Study, space: Space, inherit: bool
    ) -> None:
        """With `inherit`, the points of the searches of the same family that fit this space are tried first."""
        self.storage, self.study, self.space = storage, study, space
        family = study.study_name.rpartition("/")[0]
        self.inherited = [
            trial.params
            for other in (optuna.get_all_study_names(storage) if inherit else ())
            if other != study.study_name and other.startswith(f"{family}/")
            for trial in optuna.load_study(study_name=other, storage=storage).trials
            if trial.state == TrialState.COMPLETE and self._holds(trial.params)
        ]

    def _running(self, draw: dict[str, Any]) -> FrozenTrial:
        dimensions = [*self.space.dimensions(), *self.space.conditional(draw)]
        distributions = {name: _distribution(values) for name, values in dimensions}
        return optuna.trial.create_trial(state=TrialState.RUNNING, params=draw, distributions=distributions)

    def _holds(self, draw: dict[str, Any]) -> bool:
        try:
            self._running(draw)
        except (ValueError, KeyError):
            return False
        return True

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def ask(self) -> FrozenTrial | None:
        """A point not tried before, or None if there is none."""
        trials = self.trials
        tried = {_frozen(trial.params) for trial in trials}
        drawn = (self._draw(trials, attempt) for attempt in range(DRAWS))
        every = (
            outer | inner
            for outer in _grid(self.space.dimensions())
            for inner in _grid(self.space.conditional(outer))
        )
        draws = itertools.chain(self.inherited, drawn, every)
        if (draw := next((item for item in draws if _frozen(item) not in tried), None)) is None:
            return None
        # One write, so that a kill cannot leave a trial with half its parameters.
        self.study.add_trial(self._running(draw))
        return self.trials[-1]

    def _draw(self, trials: list[FrozenTrial], attempt: int) -> dict[str, Any]:
        """On a copy, so that a repeated point leaves no trace. The seed moves on with the trial's number."""
        seed = stream_seed("search", len(trials), attempt) % 2**32
        if attempt >= GUIDED_DRAWS:
            copy = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
            copy = optuna.create_study(direction=self.study.direction, sampler=sampler)
            copy.add_trials(trials)
        trial = copy.ask()
        draw = {dimension.name: _suggest(trial, dimension) for dimension in self.space.dimensions()}
        return draw | {
            dimension.name: _suggest(trial, dimension) for dimension in self.space.conditional(draw)
        }

    def should_prune(self, number: int, curve: Sequence[float]) -> bool:
        """Report a point's curve so far, and say whether it has fallen behind."""
        trial = self._live(number)
        known = self.trials[number].intermediate_values
        behind = False
        # Short epochs arrive several at a time, and the pruner looks only at the latest that it was told.
        for step in range(len(known), len(curve)):
            trial.report(curve[step], step)
            behind = behind or trial.should_prune()
        return behind

    def tell(self, number: int, state: TrialState, value: float | None = None, **attributes: str) -> None:
        for name, text in attributes.items():
            if text:
                self._live(number).set_user_attr(name, text)
        self.study.tell(number, value, state)

    def _live(self, number: int) -> optuna.Trial:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return optuna.Trial(
            self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, number)
        )


def _frozen(params: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset(params.items())
