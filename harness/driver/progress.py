"""Progress bars with the time left, or an occasional line where the output is not a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from harness.driver.runs import ScheduledTrial
from harness.driver.scheduler import Scheduler
from harness.trainers.capabilities import epochs_done_by
from harness.wording import duration

LINE_SECONDS = 60


def plain_console(quiet: bool = False) -> Console:
    """Arm names and error messages are printed as they are, never read as markup."""
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


class Display:
    """Trials are weighed by their estimated cost, and the time left comes from the pace so far."""

    def __init__(self, console: Console, scheduler: Scheduler) -> None:
        self.console, self.scheduler = console, scheduler
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._whole = self.bars.add_task("All trials", total=1, note="")
        self._rows: dict[ScheduledTrial, TaskID] = {}
        self._counted: set[ScheduledTrial] = set()
        self._left: dict[str, float] = {}
        self._done = 0.0
        self.seconds_left: float | None = None
        self._began = self._printed = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        with self.bars:
            yield

    def update(self, changed: list[ScheduledTrial]) -> None:
        to_come = self.scheduler.seconds_to_come
        running = list(self.scheduler.running.values())
        if changed:
            self._recount(changed)
        partial = sum(self._show(scheduled) for scheduled in running)
        for scheduled in self._rows.keys() - set(running):
            self.bars.remove_task(self._rows.pop(scheduled))
        done, left = self._done + partial, sum(self._left.values()) - partial + to_come
        elapsed = time.monotonic() - self._began
        self.seconds_left = elapsed * left / done if done > 0 and left > 0 else None
        note = f"about {duration(self.seconds_left)} left" if self.seconds_left else ""
        self.bars.update(self._whole, completed=done / max(done + left, 1e-9), note=note)
        if not self.console.is_terminal and note and time.monotonic() - self._printed > LINE_SECONDS:
            self._printed = time.monotonic()
            self.console.print(
                f"{done / (done + left):.0%} after {timedelta(seconds=round(elapsed))}, {note}"
            )

    def _recount(self, changed: list[ScheduledTrial]) -> None:
        for scheduled in changed:
            trial, done = scheduled.trial, scheduled.progress[0]
            reached = (
                [part.key for part in trial.cost.parts] if scheduled.result else scheduled.epoch_keys[:done]
            )
            self._done += sum(self._left.pop(key, 0) for key in reached)
        unfinished = [*self.scheduler.waiting, *self.scheduler.running.values()]
        for scheduled in unfinished:
            if scheduled not in self._counted:
                self._counted.add(scheduled)
                done = epochs_done_by(scheduled.trial, self.scheduler.ledger)
                self._left |= {part.key: part.seconds for part in scheduled.trial.cost.parts[done:]}
        if any(scheduled.state in ("failed", "idle") for scheduled in changed):
            wanted = {part.key for scheduled in unfinished for part in scheduled.trial.cost.parts}
            self._left = {key: seconds for key, seconds in self._left.items() if key in wanted}

    def _show(self, scheduled: ScheduledTrial) -> float:
        """Update a running trial's bar, and return the cost of what it has done of its epoch."""
        if scheduled not in self._rows:
            self._rows[scheduled] = self.bars.add_task(f"  {scheduled.label}"[:60], total=None, note="")
        note, share, seconds = position(scheduled)
        self.bars.update(self._rows[scheduled], note=note, total=1 if seconds else None, completed=share)
        return share * seconds


def position(scheduled: ScheduledTrial) -> tuple[str, float, float]:
    """Where a running trial is: in words, as a share of its epoch, and that epoch's cost if it is known."""
    (epochs, step), total = scheduled.progress, len(scheduled.epoch_keys)
    if epochs >= total:
        return f"epoch {epochs}" if epochs else "", 0.0, 0.0
    part = scheduled.trial.cost.parts[epochs]
    within = f"step {step:,} of {part.steps:,}" if step < part.steps else "evaluating"
    return f"{part.stage}, epoch {epochs + 1} of {total}, {within}", step / part.steps, part.seconds
