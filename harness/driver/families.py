"""Trials that share epochs: what each measures for the others, and which checkpoints each must leave in place."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.driver.neighbours import Neighbours
from harness.driver.runs import ScheduledTrial
from harness.store import checkpoints
from harness.store.ledger import Ledger
from harness.trainers.capabilities import SharedEpochs


class Families:
    """A command's trials, grouped by the key of their first epoch. Only the trials of one family can share anything.

    The unfinished trials of other drivers belong to the families too, so ask within `Neighbours.watching`.
    """

    def __init__(self, ledger: Ledger, neighbours: Neighbours) -> None:
        self.ledger, self.neighbours = ledger, neighbours
        self._by_first_epoch: dict[str, list[ScheduledTrial]] = defaultdict(list)

    def add(self, scheduled: ScheduledTrial) -> None:
        if scheduled.epoch_keys:
            self._by_first_epoch[scheduled.epoch_keys[0]].append(scheduled)

    def _unfinished(self, scheduled: ScheduledTrial) -> list[SharedEpochs]:
        """The waiting and running trials of a trial's family, which may include the trial itself."""
        if not scheduled.epoch_keys:
            return []
        first_epoch = scheduled.epoch_keys[0]
        own = (member.trial for member in self._by_first_epoch[first_epoch] if member.is_pending)
        return [trial for trial in own if isinstance(trial, SharedEpochs)] + self.neighbours.family(
            first_epoch
        )

    def measurements(self, scheduled: ScheduledTrial) -> dict[str, tuple[str, ...]]:
        """The measurements to take after each of a trial's epochs, by epoch key.

        Each entry holds all that any unfinished trial which shares that epoch wants measured.
        """
        wanted: dict[str, set[str]] = defaultdict(set)
        for member in self._unfinished(scheduled):
            pairs = zip(scheduled.epoch_keys, member.epoch_keys, strict=False)
            for number, (key, members_key) in enumerate(pairs, 1):
                if key == members_key:
                    wanted[key] |= member.measurements(number)
        return {key: tuple(names) for key, names in wanted.items()}

    def resume_files(self, unfinished: Iterable[ScheduledTrial]) -> set[Path]:
        """The checkpoint files from which the `unfinished` trials would resume."""
        trials = (scheduled.trial for scheduled in unfinished)
        return {
            path
            for trial in trials
            if isinstance(trial, SharedEpochs)
            for path in trial.resume_files(self.ledger)
        }

    def drop_checkpoints(self, scheduled: ScheduledTrial, epochs: int, claimed: set[str]) -> None:
        """Delete the checkpoints of a trial's first epochs, except for branch points and what the family needs.

        Args:
            scheduled: The trial.
            epochs: How many epochs the trial has passed.
            claimed: The keys of the epochs that running trials will still train. One may be half saved just now.
        """
        if not isinstance(scheduled.trial, SharedEpochs):
            return
        in_search = scheduled.runs[0].arm.info.role == "point"
        checkpoints.mark(scheduled.trial.branch_files(self.ledger, in_search), "branch")
        passed = set(scheduled.epoch_keys[:epochs]) - claimed
        needed = {path for member in self._unfinished(scheduled) for path in member.resume_files(self.ledger)}
        checkpoints.drop_unmarked(self.ledger, passed, needed)
