"""Add seeds to a gate's two arms until the answer is known. `analysis/gate/answer.py` says which seeds."""

from harness.driver.plan import Plan
from harness.driver.runs import StudyRuns
from harness.driver.strategies.base import Storage
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.wording import count


class GateSeeds(FixedSeeds):
    """The strategy of `harness.gate`.

    The ref's first trials end before the working tree's are prepared. Whatever the change does not touch is then in the
    store, and is not trained a second time.
    """

    def __init__(self, plan: Plan, storage: Storage) -> None:
        super().__init__(plan, storage)
        self._reference, self._candidate = plan.study.arms
        self._is_answered = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.study.gate is not None

    def start(self, study: StudyRuns) -> None:
        self._start_runs(study, self.plan.arms[:1], self.plan.study.seeds)
        self._go_on(study)

    def advance(self, study: StudyRuns) -> None:
        if study.changed:
            self._go_on(study)

    def _go_on(self, study: StudyRuns) -> None:
        """Once every run has ended, start the seeds that the gate wants next, or note that the answer is known.

        The store may already hold the results of several looks, so one call may pass through all of them.
        """
        self._stop_after_failure(study)
        while not self._is_answered and all(run.state != "unfinished" for run in study.runs):
            seeds = self.plan.study.seeds
            if self._candidate in study.arms:
                from analysis.gate.answer import GateReplay

                seeds = GateReplay(study.record()).wanted_seeds
            self._is_answered = not self._add_seeds(study, seeds)
            self._stop_after_failure(study)

    def _add_seeds(self, study: StudyRuns, seeds: tuple[int, ...]) -> bool:
        """Start each of the gate's two arms on those of `seeds` that the arm lacks. Returns whether a run was added."""
        arms = []
        for name, arm in self.plan.study.arms.items():
            present = {repeat.seed for repeat in study.arms[name].trials} if name in study.arms else set()
            missing = [seed for seed in seeds if seed not in present]
            if missing:
                arms.append(self.plan.arm(arm, missing))
        runs = self._start_runs(study, arms, seeds)
        if any(run.state == "unfinished" for run in runs) and seeds != self.plan.study.seeds:
            kind = "seed" if seeds[0] == self.plan.study.seeds[0] else "fresh seed"
            self.plan.trainer.workspace.say(f"Going on to {count(len(seeds), kind)}.")
        return bool(runs)

    def _stop_after_failure(self, study: StudyRuns) -> None:
        """If a run has failed, add no more seeds, and cancel the unfinished runs.

        If only the working tree's arm has failed, the ref's runs still finish, since the next attempt needs them.
        """
        failed = {run.arm.info.name for run in study.runs if run.state == "failed"}
        if not failed:
            return
        self._is_answered = True
        for run in study.runs:
            is_useless = self._reference in failed or run.arm.info.name == self._candidate
            if run.state == "unfinished" and is_useless:
                study.cancel(run, "pruned", "another run failed")

    @property
    def done(self) -> bool:
        return self._is_answered

    def forecast(self) -> str:
        return (
            f"the gate adds seeds until the answer is known, up to {self.plan.study.file.max_seeds} for each side. "
            "A pass of 'better' is confirmed on at most as many again."
        )
