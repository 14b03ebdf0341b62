"""Add seeds at planned looks, to the comparisons that are still open and to their references.

A look is taken only when all its trials have ended, so the outcome does not depend on the workers or on the
order in which trials end. The report's own code decides, from the same record that the report gets.
"""

from harness.driver.plan import Plan
from harness.driver.runs import StudyRuns
from harness.driver.strategies.base import Storage
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.records import seed_order
from harness.wording import first_few


class AddedSeeds(FixedSeeds):
    def __init__(self, plan: Plan, storage: Storage) -> None:
        from analysis.stats.decisions import planned_looks

        super().__init__(plan, storage)
        self.first, self.most = plan.study.seeds, plan.study.file.max_seeds or 0
        self.looks = [look.seeds for look in planned_looks(len(self.first), self.most)]
        """The seeds at each look that is still to be started."""
        self.last = self.looks[-1]
        self.open = [arm.info.name for arm in plan.arms if arm.trials]
        """The arms that the next look may train."""
        self._started = 0
        later = [look.seeds for look in planned_looks(len(self.first)) if look.seeds > self.last]
        if self.last < self.most and later:
            plan.trainer.workspace.say(
                f"The last look within max_seeds is at {self.last} seeds. The next would be at {later[0]}."
            )

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.arms and plan.study.file.max_seeds)

    def start(self, study: StudyRuns) -> None:
        seeds = seed_order(self.first, self._take_look())
        arms = [self.plan.arm(arm, seeds) for arm in self.plan.study.arms.values()]
        self._start(study, arms, seeds)
        self._look(study)

    def advance(self, study: StudyRuns) -> None:
        if study.changed:
            self._look(study)
        super().advance(study)

    def _take_look(self) -> int:
        self._started = self.looks.pop(0)
        return self._started

    def _look(self, study: StudyRuns) -> None:
        """Take every look whose trials have ended. After an interruption, that retraces the way so far."""
        while not self.done and all(
            run.state != "unfinished" or run.arm.info.role != "arm" for run in reversed(study.runs)
        ):
            if not (wanting := _open_arms(study)):
                self.open = []
                return
            self.open, seeds = (
                [name for name in self.plan.study.arms if name in wanting],
                seed_order(self.first, self._take_look()),
            )
            # An arm is never behind: a comparison that is closed stays closed.
            arms = [self.plan.study.arms[name] for name in self.open]
            added = [self.plan.arm(arm, _missing_seeds(study, arm.name, seeds)) for arm in arms]
            self._start(study, added, seeds)
            if any(run.state == "unfinished" for run in study.runs[-sum(len(arm.trials) for arm in added) :]):
                self.plan.trainer.workspace.say(f"Going on to {len(seeds)} seeds for {first_few(self.open)}.")

    @property
    def done(self) -> bool:
        return not (self.looks and self.open)

    @property
    def seconds_to_come(self) -> float:
        seeds = self.last - (self._started or len(self.first))
        arms = (arm for arm in self.plan.arms if arm.info.name in self.open)
        return len(self.plan.repeats(range(seeds))) * sum(arm.first_trial.cost.seconds for arm in arms)

    def forecast(self) -> str:
        arms = len(self.open)
        return (
            f"looks at {', '.join(map(str, self.looks))} seeds: at least {arms * self.looks[0]:,} trials, and at most "
            f"{arms * self.last:,} if no comparison is decided before the last."
        )


def _missing_seeds(study: StudyRuns, arm: str, seeds: tuple[int, ...]) -> list[int]:
    """The given seeds that an arm has no runs for yet."""
    present = {repeat.seed for repeat in study.arms[arm].trials}
    return [seed for seed in seeds if seed not in present]


def _open_arms(study: StudyRuns) -> set[str]:
    """The arms that train, of the comparisons that more seeds could decide."""
    from analysis.findings import Findings

    def trained(name: str) -> tuple[str, ...]:
        return study.arms[name].members or (name,)

    findings = Findings(study.record())
    comparisons = findings.comparisons[findings.split].values()
    return {
        name for c in comparisons if c.wants_seeds for arm in c.contrast.arms for name in trained(arm.name)
    }
