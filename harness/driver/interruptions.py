"""Decide whether a trial that a cluster keeps interrupting is making progress, or should be given up."""

from collections import Counter

from harness.driver.runs import ScheduledTrial
from harness.store.ledger import Ledger
from harness.trainers.capabilities import Resumable
from harness.trainers.job import Outcome

MOST_TIME_LIMITS = 2
"""A trial is given up after this many time limits without a new epoch, unless it may be progressing unseen."""
MOST_INTERRUPTIONS = 10
"""How often any trial may be interrupted without being seen to get further."""


class Interruptions:
    """Counts, for each trial, the interruptions since it last got further than ever before."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._furthest: dict[ScheduledTrial, int] = {}
        self._fruitless: Counter[tuple[ScheduledTrial, int, str]] = Counter()

    def reason_to_give_up(self, scheduled: ScheduledTrial, outcome: Outcome) -> str:
        """Count a job that ended as `interrupted` or `out_of_time`, and return why its trial should be given up.

        Returns an empty string if the trial should run again.
        """
        epochs, _ = scheduled.progress
        if epochs > self._furthest.get(scheduled, 0):
            self._furthest[scheduled] = epochs
            return ""
        kind = scheduled, self._furthest.get(scheduled, 0), outcome.state
        self._fruitless[kind] += 1
        times = self._fruitless[kind]
        is_out_of_time = outcome.state == "out_of_time"
        most = (
            MOST_TIME_LIMITS
            if is_out_of_time and not self._may_advance_unseen(scheduled)
            else MOST_INTERRUPTIONS
        )
        if times < most:
            return ""
        advice = "Have it resume from a checkpoint in its own folder, or run the command again"
        if is_out_of_time:
            advice = "Raise --time in --slurm, or have it resume from a checkpoint in its own folder"
        return f"{outcome.reason}, and {times} jobs in a row got no further. {advice}"

    def _may_advance_unseen(self, scheduled: ScheduledTrial) -> bool:
        """Whether a trial may be making progress although its number of finished epochs has not grown.

        That holds for a resumable trial that either resumes in the middle of an epoch, or has never reported an epoch.
        """
        trial = scheduled.trial
        if not (isinstance(trial, Resumable) and trial.can_resume(self.ledger)):
            return False
        return bool(scheduled.epoch_keys) or scheduled not in self._furthest
