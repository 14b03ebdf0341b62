"""Stop a study early, if the user must say which metric is the score, or if the study is set up wrongly."""

from harness.driver.runs import Run, StudyRuns
from harness.errors import Question
from harness.trainers.capabilities import ChosenMetric
from harness.wording import failure_pattern

FIRST_TRIALS = 3
"""How many of a study's first trials must fail in the same way for the study to stop."""
FIRST_POINTS = 8
"""Replaces `FIRST_TRIALS` for a study with only search points. It is larger, since random points often diverge."""
NOTHING_TO_SCORE = "a trial gave nothing to score"
OTHER_INPUTS = "another command trained one of its trials with other files or variables"


class Watchdog:
    """Looks at one study's changed runs, and halts the study if going on would waste the machine."""

    def __init__(self, study: StudyRuns) -> None:
        self.study = study
        self._first_scored: dict[str, Run] = {}
        """By data set, the first run whose metric was chosen from its evidence."""

    def check(self) -> None:
        """Halt the study if a changed run raises a question, or shows that every trial will fail."""
        if not self.study.halted:
            self._ask_if_in_doubt()
        if not self.study.halted:
            self._give_up_if_broken()

    def halt_for_other_inputs(self) -> None:
        """Halt the study so that it is planned again.

        Call this when another command has stored a result under one of the study's keys, but trained that result with
        other files or environment variables.
        """
        if not self.study.halted:
            self._halt(OTHER_INPUTS, finish_running=True, reason=f"{OTHER_INPUTS}. Run the command again")

    @property
    def _has_a_result(self) -> bool:
        return any(run.result for run in self.study.runs)

    def _ask_if_in_doubt(self) -> None:
        for run in self.study.changed:
            question = run.question or self._other_metric(run)
            # One trial without a metric, beside others that have it, is only that trial's failure.
            if question and not (question.gave_no_metric and self._has_a_result):
                self.study.question = question
                # An answer will make the running trials count.
                self._halt(
                    NOTHING_TO_SCORE if question.gave_no_metric else "it needs an answer", finish_running=True
                )
                return

    def _other_metric(self, run: Run) -> Question | None:
        """The question to ask if a run was scored on another metric than the first run on its data set."""
        if not (run.result and isinstance(run.trial, ChosenMetric)):
            return None
        first = self._first_scored.setdefault(run.arm.info.dataset, run)
        if first.result is None:
            return None
        return run.trial.disagreement({first.label: first.result, run.label: run.result})

    def _give_up_if_broken(self) -> None:
        study = self.study
        failures = [run.failure for run in study.changed if run.failure and not run.question]
        if not failures or self._has_a_result:
            return
        named = [run for run in study.runs if run.arm.info.role == "arm"]
        # A grid's first arms have most in common, so the last arm is tried before the study is given up.
        probe = [run for run in named if run.arm is named[-1].arm][:1]
        probe += self._first_points_of_one_arm()
        study.dispatcher.move_to_front(probe)
        enough = FIRST_TRIALS if named else FIRST_POINTS
        if any(failure.fatal for failure in failures):
            self._halt(NOTHING_TO_SCORE)
        elif len(study.first_runs) >= enough and _failed_alike([*study.first_runs[:enough], *probe]):
            self._halt("its first trials all failed in the same way")

    def _first_points_of_one_arm(self) -> list[Run]:
        """The first run of each of the last tuned arm's first `FIRST_POINTS` points.

        These runs must fail too before the study is given up, since the study's first runs may all be the same bad
        point, tried once for each arm.
        """
        last_arm = list(self.study.plan.tuned)[-1:]
        runs = [run for run in self.study.runs if run.arm.info.base in last_arm and run.place == 0]
        return runs[:FIRST_POINTS]

    def _halt(self, why: str, finish_running: bool = False, reason: str = "") -> None:
        self.study.halted = why
        for run in self.study.runs:
            if run.state == "unfinished" and not (finish_running and run.is_running):
                self.study.cancel(run, "unfinished", reason)


def _failed_alike(runs: list[Run]) -> bool:
    patterns = {failure_pattern(run.failure.reason) if run.failure else "" for run in runs}
    return len(patterns) == 1 and "" not in patterns
