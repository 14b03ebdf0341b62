"""Run every named arm on every seed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import optuna
from optuna.trial import TrialState

from harness.driver.plan import Plan, PlannedArm
from harness.driver.runs import Run, StudyRuns
from harness.driver.strategies.base import Strategy
from harness.records import score_name


class FixedSeeds(Strategy):
    """The strategy of a study with named arms and a fixed number of seeds.

    Optuna chooses nothing here. Each run is added to Optuna's study `STUDY/arms` once the run has ended.
    """

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.arms) and not plan.study.file.max_seeds and not plan.tuned

    def start(self, study: StudyRuns) -> None:
        self._start_runs(study, self.plan.arms, self.plan.study.seeds)

    def _start_runs(self, study: StudyRuns, arms: Iterable[PlannedArm], seeds: Sequence[int]) -> list[Run]:
        """Add some arms' runs to a study, start the runs in the order of `seeds`, and return them."""
        runs = [run for arm in arms for run in study.add(arm)]
        places = {seed: place for place, seed in enumerate(seeds)}
        # Seed by seed, so that an unfinished study already has a whole table.
        for run in sorted(runs, key=lambda run: places[run.repeat.seed]):
            study.start(run)
        return runs

    def advance(self, study: StudyRuns) -> None:
        for run in study.changed:
            if run.arm.info.role == "arm" and run.state != "unfinished":
                self._add_to_optuna(run)

    @property
    def done(self) -> bool:
        return True

    @cached_property
    def _optuna(self) -> optuna.Study:
        name = f"{self.plan.study.name}/arms"
        return optuna.create_study(
            storage=self.storage(), study_name=name, direction="maximize", load_if_exists=True
        )

    @cached_property
    def _in_optuna(self) -> set[tuple[str | None, float | None]]:
        """The tag and the score of each run that Optuna's study holds."""
        return {
            (trial.user_attrs.get("trial"), trial.value) for trial in self._optuna.get_trials(deepcopy=False)
        }

    def _add_to_optuna(self, run: Run) -> None:
        """Add a run that has ended to Optuna's study, unless the run is there already with the same score."""
        result = run.result
        score = result.metrics.get(score_name("dev")) if result else None
        if (run.tag, score) in self._in_optuna:
            return
        self._in_optuna.add((run.tag, score))
        state = TrialState.FAIL if score is None else TrialState.COMPLETE
        attributes = {"trial": run.tag, "arm": run.arm.info.name, "seed": run.repeat.seed}
        if run.repeat.fold is not None:
            attributes["fold"] = run.repeat.fold
        self._optuna.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=attributes))
