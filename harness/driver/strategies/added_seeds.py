"""Add seeds at planned looks, to the arms whose comparisons are still open and to the references of those arms.

A look is a planned number of seeds at which the comparisons are tested. The test waits until every trial of the look
has ended, so the outcome does not depend on the workers or on the order in which trials end. The report's own code
does the test, on the same record that the report gets.
"""

from harness.driver.plan import Plan
from harness.driver.runs import StudyRuns
from harness.driver.strategies.base import Storage
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.records import seed_order
from harness.wording import first_few


class AddedSeeds(FixedSeeds):
    """The strategy of a study with `max_seeds`: arms get more seeds until their comparisons are decided."""

    def __init__(self, plan: Plan, storage: Storage) -> None:
        from analysis.stats.decisions import planned_looks

        super().__init__(plan, storage)
        self._first_seeds = plan.study.seeds
        max_seeds = plan.study.file.max_seeds or 0
        self._looks = [look.seeds for look in planned_looks(len(self._first_seeds), max_seeds)]
        """The number of seeds at each look that has not been started."""
        self._last_look = self._looks[-1]
        self._seeds_started = len(self._first_seeds)
        """The number of seeds at the latest look that was started. Before any look, the study's own number."""
        self._open_arms = [arm.info.name for arm in plan.arms if arm.trials]
        """The names of the arms that the next look may train."""
        later = [look.seeds for look in planned_looks(len(self._first_seeds)) if look.seeds > self._last_look]
        if self._last_look < max_seeds and later:
            plan.trainer.workspace.say(
                f"The last look within max_seeds is at {self._last_look} seeds. The next would be at {later[0]}."
            )

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.arms and plan.study.file.max_seeds) and not plan.tuned and not plan.study.gate

    def start(self, study: StudyRuns) -> None:
        seeds = self._begin_next_look()
        arms = [self.plan.arm(arm, seeds) for arm in self.plan.study.arms.values()]
        self._start_runs(study, arms, seeds)
        self._take_due_looks(study)

    def advance(self, study: StudyRuns) -> None:
        if study.changed:
            self._take_due_looks(study)

    def _begin_next_look(self) -> tuple[int, ...]:
        """Move on to the next look, and return all the seeds that an open arm has at that look."""
        self._seeds_started = self._looks.pop(0)
        return seed_order(self._first_seeds, self._seeds_started)

    def _take_due_looks(self, study: StudyRuns) -> None:
        """Test the comparisons if the current look's trials have ended, and start the next look for the open arms.

        After an interruption the store holds the results of several looks, so the loop retraces all of them.
        """
        while not self.done and not _has_unfinished_arm(study):
            undecided = _undecided_arms(study)
            self._open_arms = [name for name in self.plan.study.arms if name in undecided]
            if self._open_arms:
                self._add_seeds(study, self._begin_next_look())

    def _add_seeds(self, study: StudyRuns, seeds: tuple[int, ...]) -> None:
        """Start each open arm on those of `seeds` that the arm has no runs for yet."""
        # No open arm has missed a look, because a comparison that is closed stays closed.
        arms = [
            self.plan.arm(self.plan.study.arms[name], _missing_seeds(study, name, seeds))
            for name in self._open_arms
        ]
        runs = self._start_runs(study, arms, seeds)
        if any(run.state == "unfinished" for run in runs):
            self.plan.trainer.workspace.say(
                f"Going on to {len(seeds)} seeds for {first_few(self._open_arms)}."
            )

    @property
    def done(self) -> bool:
        return not self._looks or not self._open_arms

    @property
    def seconds_to_come(self) -> float:
        repeats_left = len(self.plan.repeats(range(self._last_look - self._seeds_started)))
        arms = (arm for arm in self.plan.arms if arm.info.name in self._open_arms)
        return repeats_left * sum(arm.first_trial.cost.seconds for arm in arms)

    def forecast(self) -> str:
        looks = ", ".join(map(str, self._looks))
        trials_a_seed = len(self._open_arms) * len(self.plan.repeats([0]))
        fewest, most = trials_a_seed * self._looks[0], trials_a_seed * self._last_look
        return (
            f"looks at {looks} seeds: at least {fewest:,} trials, and at most "
            f"{most:,} if no comparison is decided before the last."
        )


def _has_unfinished_arm(study: StudyRuns) -> bool:
    """Whether a run of a named arm is unfinished. A search's points do not count."""
    # The last runs are the likeliest to be unfinished.
    return any(run.state == "unfinished" and run.arm.info.role == "arm" for run in reversed(study.runs))


def _missing_seeds(study: StudyRuns, arm: str, seeds: tuple[int, ...]) -> list[int]:
    """The given seeds that an arm has no runs for yet."""
    present = {repeat.seed for repeat in study.arms[arm].trials}
    return [seed for seed in seeds if seed not in present]


def _undecided_arms(study: StudyRuns) -> set[str]:
    """The names of the arms in the comparisons that more seeds could decide. An ensemble stands for its members."""
    from analysis.findings import Findings

    findings = Findings(study.record())
    names: set[str] = set()
    for comparison in findings.comparisons[findings.split].values():
        if comparison.wants_seeds:
            for arm in comparison.contrast.arms:
                names.update(study.arms[arm.name].members or [arm.name])
    return names
