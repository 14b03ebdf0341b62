"""Ask Slurm about a command's jobs rarely: one query covers all jobs, and the pauses between queries grow."""

import re
import time
from collections.abc import Callable

from harness import slurm
from harness.errors import InputError, ResourceError
from harness.slurm import QueueEntry

SHORTEST_PAUSE = 3.0
LONGEST_PAUSE = 120.0
NEVER_STARTS = re.compile(r"PartitionTimeLimit|BadConstraints|(QOS|Assoc)Max\w+PerJob\w*|QOSMin\w+")
"""The reasons for which Slurm accepts a job, and then keeps it in the queue for ever."""


class QueueWatcher:
    """The latest that Slurm has said of this user's jobs. Each query doubles the pause before the next."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.entries: dict[str, QueueEntry] = {}
        self._say = say
        self._asked_at = time.monotonic()
        self._pause = SHORTEST_PAUSE
        self._is_failing = False

    def hurry(self) -> None:
        """Reset the pause between queries to `SHORTEST_PAUSE`. Call this when something has happened to a job."""
        self._pause = SHORTEST_PAUSE

    def ask_if_due(self) -> bool:
        """Refresh `entries`, unless the last query is too recent. Returns whether they are fresh."""
        if time.monotonic() - self._asked_at < self._pause:
            return False
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return self.ask()

    def ask(self) -> bool:
        """Refresh `entries`. Returns False if Slurm does not answer, which says nothing about the jobs."""
        try:
            self.entries = slurm.own_jobs()
            self._is_failing = False
        except ResourceError as error:
            if not self._is_failing:
                self._say(f"warning: Slurm does not answer ({error}). Running jobs go on.")
            self._is_failing = True
        self._asked_at = time.monotonic()
        return not self._is_failing


def refuse_hopeless(entry: QueueEntry) -> None:
    """Raise `InputError` for a job that its options keep from ever starting."""
    if entry.state == "PENDING" and NEVER_STARTS.fullmatch(entry.reason):
        raise InputError(
            f"--slurm: Slurm will never start job {entry.id}, for the reason {entry.reason}. Change the options."
        )
