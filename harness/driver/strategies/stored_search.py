"""Find a search's earlier points in Optuna's database, if their scores are valid for the current code and data."""

import itertools
from contextlib import suppress

import optuna
from optuna.trial import FrozenTrial, TrialState

from harness.driver.plan import Plan
from harness.driver.planned_search import PlannedSearch
from harness.errors import InputError
from harness.files import digest
from harness.spec.document import plain
from harness.trainers.capabilities import ChosenMetric, LiveCurve, recipe_key_of
from harness.trainers.trial import Trial

PRUNER_STARTUP_TRIALS = 4
ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class StoredSearch:
    """One search's place in Optuna's database.

    Optuna's study is named `STUDY/search-FAMILY/VERSION`. The searches of one family differ only in their space.
    """

    def __init__(self, plan: Plan, search: PlannedSearch, storage: optuna.storages.RDBStorage) -> None:
        self.plan, self.search, self.storage = plan, search, storage
        base, extremes = search.trial({}), search.extremes
        scoring: tuple[object, ...] = (search.objective, search.settings.seeds)
        if plan.study.file.aggregate != "mean" and len(plan.repeats(range(search.settings.seeds))) > 2:
            scoring += (plan.study.file.aggregate,)
        # Two arms with one recipe must not draw into one Optuna study.
        self.prefix = "/".join(filter(None, [plan.study.name, search.base_name, f"{search.kind}-"]))
        family = digest(base.key, *scoring)[:10]
        version = digest(search.space.summary(), [trial.key for trial in extremes])[:10]
        self.name = f"{self.prefix}{family}/{version}"
        self.identity = digest(
            recipe_key_of(base),
            base.scoring_settings if isinstance(base, ChosenMetric) else None,
            scoring,
            plain(search.written_space),
            list(map(recipe_key_of, extremes)),
        )
        """A digest that identifies the search. Unlike `name`, it stays the same when the user's files are edited."""

    def open(self) -> optuna.Study:
        """Load the search's Optuna study if its points are still valid, or else create a new study.

        With `--retrain`, the stored study is deleted first.
        """
        discarded = self.plan.discarded
        # Two arms may have one identity, and each has an Optuna study to delete.
        name = digest(self.prefix, self.identity)
        if self.plan.options.retrain and name not in discarded.names:
            optuna.delete_study(study_name=self._find_or_create().study_name, storage=self.storage)
            discarded.add([name])
        return self._find_or_create()

    def _find_or_create(self) -> optuna.Study:
        names = optuna.get_all_study_names(self.storage)
        pruner = optuna.pruners.MedianPruner(PRUNER_STARTUP_TRIALS, n_warmup_steps=1)
        for name in reversed(names):
            if name.startswith(self.prefix):
                stored = optuna.load_study(study_name=name, storage=self.storage, pruner=pruner)
                if self._still_stands(stored):
                    return stored
        numbered = (f"{self.name}-{number}" for number in itertools.count(2))
        free = next(name for name in itertools.chain([self.name], numbered) if name not in names)
        created = optuna.create_study(
            storage=self.storage, study_name=free, direction=self.search.direction, pruner=pruner
        )
        created.set_user_attr("identity", self.identity)
        return created

    def _still_stands(self, stored: optuna.Study) -> bool:
        """Whether a stored search has the same `identity`, and its points were scored on the current code and data."""
        if "identity" in stored.user_attrs:
            return stored.user_attrs["identity"] == self.identity and self._has_current_keys(stored)
        # The first release stored no identity. Optuna's database may be on a server, out of a migration's reach.
        return (
            stored.study_name == self.name
            and self._has_current_keys(stored)
            and self._was_pruned_rightly(stored)
        )

    def _ended_points(self, stored: optuna.Study) -> list[tuple[FrozenTrial, Trial]]:
        """Each valid point that has ended, with the trial that the point would have today."""
        found = []
        for point in stored.get_trials(deepcopy=False, states=ENDED):
            with suppress(InputError):
                found.append((point, self.search.trial(self.search.space.overrides(point.params))))
        return found

    def _has_current_keys(self, stored: optuna.Study) -> bool:
        points = self._ended_points(stored)
        return all(point.user_attrs.get("key", trial.key) == trial.key for point, trial in points)

    def _was_pruned_rightly(self, stored: optuna.Study) -> bool:
        """Whether a stored search pruned on the objective. The first release pruned on a function's first metric."""
        workspace, points = self.plan.trainer.workspace, self._ended_points(stored)
        ledger = workspace.ledger
        results = ((trial, ledger.result(trial.key)) for _, trial in points)
        reference = next((trial.scored(result, ledger) for trial, result in results if result), None)
        if reference is None:
            return True
        for point, trial in points:
            if point.state != TrialState.PRUNED or not isinstance(trial, LiveCurve):
                continue
            curve = trial.pruning_curve(trial.history(ledger), self.search.objective, reference)
            reported = point.intermediate_values.items()
            if any(curve[step] != value for step, value in reported if step < len(curve)):
                workspace.say("Searching again, because points were pruned on the wrong metric.")
                return False
        return True
