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
    """Arms and seeds are enumerated, not sampled, so each run enters Optuna whole, once it has ended."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.arms) and not plan.study.file.max_seeds

    def start(self, study: StudyRuns) -> None:
        self._start(study, self.plan.arms, self.plan.study.seeds)

    def _start(self, study: StudyRuns, arms: Iterable[PlannedArm], seeds: Sequence[int]) -> None:
        runs = [run for arm in arms for run in study.add(arm)]
        places = {seed: place for place, seed in enumerate(seeds)}
        # Seed by seed, so that an unfinished study already has a whole table.
        for run in sorted(runs, key=lambda run: places[run.repeat.seed]):
            study.start(run)

    def advance(self, study: StudyRuns) -> None:
        for run in study.changed:
            if run.arm.info.role == "arm" and run.state != "unfinished":
                self._enter(run)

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
    def _entered(self) -> set[tuple[str | None, float | None]]:
        return {
            (trial.user_attrs.get("trial"), trial.value) for trial in self._optuna.get_trials(deepcopy=False)
        }

    def _enter(self, run: Run) -> None:
        score = result.metrics[score_name("dev")] if (result := run.result) else None
        if (run.tag, score) not in self._entered:
            self._entered.add((run.tag, score))
            state = TrialState.FAIL if score is None else TrialState.COMPLETE
            attributes = {"trial": run.tag, "arm": run.arm.info.name, "seed": run.repeat.seed}
            self._optuna.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=attributes))
