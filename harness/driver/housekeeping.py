"""Look after the disk while trials run: drop what they have left behind, and keep what any still needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from harness.driver import retention
from harness.driver.estimates import working_disk_bytes
from harness.driver.retention import GB
from harness.errors import ResourceError
from harness.records import Result
from harness.training.ledger import MIDWAY, WEIGHTS, Ledger
from harness.training.trial import AnyTrial, Trial


@dataclass(frozen=True)
class Housekeeper:
    ledger: Ledger
    budget_gb: float
    unfinished: Callable[[], list[Trial]]
    say: Callable[[str], None]

    def keep_model(self, trial: Trial, result: Result) -> None:
        retention.mark(self.ledger.checkpoint(trial.states[result.selected_epoch], WEIGHTS), "model")

    def tidy(self, trial: Trial, passed: list[str], family: list[Trial], in_search: bool) -> None:
        """Delete the checkpoints of `passed` states, but for branch points and what its `family` needs."""
        retention.mark_branches(self.ledger, trial, every_early_epoch=in_search)
        retention.drop_passed(self.ledger, passed, self._needed_by(family))

    def keep_to_budget(self) -> None:
        """What this command still needs does not count, or it would push out models for a moment's use."""
        budget, files = self.budget_gb * GB, retention.inventory(self.ledger)
        if sum(kept.size for kept in files) <= budget:
            return
        needed = self._needed_by(self.unfinished())
        size = sum(kept.size for kept in files if kept.kind != "unfinished" and kept.path not in needed)
        gone = retention.evict(self.ledger, ["branch", "model"], size - budget, needed)
        if models := sum(kept.kind == "model" for kept in gone):
            self.say(
                f"Deleted the weights of {models} finished trial(s), whose results stay, to keep within "
                f"--disk-budget {self.budget_gb:g} (GB)."
            )

    def make_room(self, trial: AnyTrial, label: str) -> None:
        """Before a trial starts. Raises if its checkpoints would not fit."""
        size = working_disk_bytes(trial)
        if (short := size - retention.free_bytes(self.ledger)) > 0:
            self._evict_branches(short)
        if (free := retention.free_bytes(self.ledger)) < size:
            raise _no_room(
                f"{label} needs up to {decimal(size)} for its checkpoints, and the disk that holds "
                f"{self.ledger.root} has {decimal(free)} free."
            )

    def relieve(self, reason: str) -> None:
        """After a worker found the disk full. Raises if there is nothing to delete."""
        if not self._evict_branches(float("inf")):
            raise _no_room(f"Could not write to the store {self.ledger.root}: {reason}.")
        self.say("The disk was full, so the spare branch points were deleted.")

    def _evict_branches(self, size: float) -> list[retention.Kept]:
        return retention.evict(self.ledger, ["branch"], size, self._needed_by(self.unfinished()))

    def _needed_by(self, trials: Iterable[Trial]) -> set[Path]:
        needed: set[Path] = set()
        for trial in trials:
            start = self.ledger.start(trial)
            needed |= start.files
            needed.update(
                self.ledger.checkpoint(state, MIDWAY) for state in trial.states[start.done + 1 :][:1]
            )
        return needed


def _no_room(cause: str) -> ResourceError:
    return ResourceError(
        f"{cause} Finished results are kept. Free some space (see python -m harness.disk) or move the "
        "store, and run the same command to continue."
    )
