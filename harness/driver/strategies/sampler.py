"""Optuna's side of a search: which point to try next, and when to give one up."""

import json
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from harness.metrics import Direction
from harness.spec.study_file import Range, Search
from harness.streams import stream_seed

DRAWS = 200
"""Tries at a point not yet seen, after which the space counts as used up."""
GUIDED_DRAWS = 5
STARTUP_TRIALS = 8
PRUNER_STARTUP_TRIALS = 4


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):
        # As JSON text, since Optuna takes no lists or mappings, and stores True as 1.
        return CategoricalDistribution([json.dumps(value) for value in values])
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


class Sampler:
    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        family: str,
        version: str,
        search: Search,
        direction: Direction,
        fresh: bool,
    ) -> None:
        """Searches of one `family` differ only in their space. A new `version` starts from the others' points."""
        self.storage, self.direction = storage, direction
        self.space = {key: _distribution(values) for key, values in search.space.items()}
        name = f"{family}/{version}"
        relatives = [other for other in optuna.get_all_study_names(storage) if other.startswith(f"{family}/")]
        if fresh and name in relatives:
            optuna.delete_study(study_name=name, storage=storage)
        pruner = optuna.pruners.MedianPruner(PRUNER_STARTUP_TRIALS, n_warmup_steps=1)
        self.study = optuna.create_study(
            storage=storage, study_name=name, direction=direction, pruner=pruner, load_if_exists=True
        )
        self.inherited = [
            trial.params
            for other in relatives
            if other != name and not fresh
            for trial in optuna.load_study(study_name=other, storage=storage).trials
            if trial.state == TrialState.COMPLETE and self._holds(trial.params)
        ]

    def _holds(self, params: dict[str, Any]) -> bool:
        try:
            optuna.trial.create_trial(state=TrialState.RUNNING, params=params, distributions=self.space)
        except (ValueError, KeyError):
            return False
        return True

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def values(self, trial: FrozenTrial) -> dict[str, Any]:
        return {
            key: json.loads(trial.params[key])
            if isinstance(kind, CategoricalDistribution)
            else trial.params[key]
            for key, kind in self.space.items()
        }

    def ask(self) -> FrozenTrial | None:
        """A point not tried before, or None if there is none."""
        trials = self.trials
        tried = {_frozen(trial.params) for trial in trials}
        params = next((item for item in self.inherited if _frozen(item) not in tried), None)
        for attempt in range(DRAWS):
            if params is not None and _frozen(params) not in tried:
                # One write, so that a kill cannot leave a trial with half its parameters.
                self.study.add_trial(
                    optuna.trial.create_trial(
                        state=TrialState.RUNNING, params=params, distributions=self.space
                    )
                )
                return self.trials[-1]
            params = self._draw(trials, attempt)
        return None

    def _draw(self, trials: list[FrozenTrial], attempt: int) -> dict[str, Any]:
        """On a copy, so that a repeated point leaves no trace. The seed moves on with the trial's number."""
        seed = stream_seed("search", len(trials), attempt) % 2**32
        if attempt >= GUIDED_DRAWS:
            return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask(self.space).params
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
        copy = optuna.create_study(direction=self.direction, sampler=sampler)
        copy.add_trials(trials)
        return copy.ask(self.space).params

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

    def tell(self, number: int, state: TrialState, value: float | None = None, reason: str = "") -> None:
        if reason:
            self._live(number).set_user_attr("reason", reason)
        self.study.tell(number, value, state)

    def _live(self, number: int) -> optuna.Trial:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return optuna.Trial(
            self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, number)
        )


def _frozen(params: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset(params.items())
