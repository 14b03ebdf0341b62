"""Run every named arm on every seed."""

from collections.abc import Iterable, Sequence

from harness.driver.plan import Plan, PlannedArm
from harness.driver.runs import Run, StudyRuns
from harness.driver.strategies.base import Strategy


class FixedSeeds(Strategy):
    """The strategy of a study with named arms and a fixed number of seeds."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.arms) and not plan.study.file.max_seeds and not plan.tuned

    def start(self, study: StudyRuns) -> None:
        self._start_runs(study, self.plan.arms, self.plan.study.seeds)

    def _start_runs(self, study: StudyRuns, arms: Iterable[PlannedArm], seeds: Sequence[int]) -> list[Run]:
        """Add the runs of `arms` to a study, start the runs in the order of `seeds`, and return them."""
        runs = [run for arm in arms for run in study.add(arm)]
        places = {seed: place for place, seed in enumerate(seeds)}
        # Seed by seed, so that an unfinished study already has a whole table.
        for run in sorted(runs, key=lambda run: places[run.repeat.seed]):
            study.start(run)
        return runs

    def advance(self, study: StudyRuns) -> None:
        """Do nothing, since `start` has already started every run."""

    @property
    def done(self) -> bool:
        return True
