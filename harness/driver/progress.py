"""Progress bars with the time left, or an occasional line where the output is not a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from harness.driver.executors.base import JobQueue
from harness.driver.runs import ScheduledTrial
from harness.driver.scheduler import Scheduler
from harness.trainers.capabilities import epochs_done_by
from harness.wording import duration

LINE_SECONDS = 60
"""How often a line of progress is printed where the output is not a terminal."""


def plain_console(quiet: bool = False) -> Console:
    """A console that prints text as given, so that an arm's name or an error is never read as markup."""
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


class Display:
    """Shows one progress bar for the whole command, and one for each running trial.

    Trials are weighed by their estimated cost, in the units of `Cost.seconds`. The time left comes from the pace at
    which that cost has been worked off so far.
    """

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
        self.seconds_left: float | None = None
        """The estimated time until the command ends. None before any work is done, and when none is left."""
        self._total_bar = self.bars.add_task("All trials", total=1, note="")
        self._trial_bars: dict[ScheduledTrial, TaskID] = {}
        self._counted: set[ScheduledTrial] = set()
        self._costs_left: dict[str, float] = {}
        """The cost of each part that remains to be trained. Keyed by the part's key, so a shared epoch counts once."""
        self._cost_done = 0.0
        self._began = self._printed_at = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        """A context in which the bars are on the screen."""
        with self.bars:
            yield

    def update(self, changed: list[ScheduledTrial]) -> None:
        """Bring the bars and `seconds_left` up to date, given the trials that changed in the scheduler's last turn."""
        to_come = self.scheduler.seconds_to_come
        running = list(self.scheduler.running.values())
        if changed:
            self._recount(changed)
        under_way = sum(self._update_trial_bar(scheduled) for scheduled in running)
        for scheduled in self._trial_bars.keys() - set(running):
            self.bars.remove_task(self._trial_bars.pop(scheduled))
        done = self._cost_done + under_way
        left = sum(self._costs_left.values()) - under_way + to_come
        self._update_total(done, left)

    def _update_total(self, done: float, left: float) -> None:
        """Show the whole command's progress, given the cost that is done and the cost that is left."""
        elapsed = time.monotonic() - self._began
        share = done / max(done + left, 1e-9)
        self.seconds_left = None
        note = ""
        if done > 0 and left > 0:
            self.seconds_left = elapsed * left / done
            note = f"about {duration(self.seconds_left)} left"
        self.bars.update(self._total_bar, completed=share, note=note)
        line_is_due = time.monotonic() - self._printed_at > LINE_SECONDS
        if note and line_is_due and not self.console.is_terminal:
            self._printed_at = time.monotonic()
            self.console.print(f"{share:.0%} after {timedelta(seconds=round(elapsed))}, {note}")

    def _recount(self, changed: list[ScheduledTrial]) -> None:
        """Count finished parts as done, add the parts of new trials, and drop the parts that no trial needs."""
        for scheduled in changed:
            self._cost_done += sum(self._costs_left.pop(key, 0) for key in _finished_parts(scheduled))
        unfinished = [*self.scheduler.waiting, *self.scheduler.running.values()]
        for scheduled in unfinished:
            if scheduled not in self._counted:
                self._counted.add(scheduled)
                done = epochs_done_by(scheduled.trial, self.scheduler.ledger)
                self._costs_left |= {part.key: part.seconds for part in scheduled.trial.cost.parts[done:]}
        if any(scheduled.state in ("failed", "idle") for scheduled in changed):
            wanted = {part.key for scheduled in unfinished for part in scheduled.trial.cost.parts}
            self._costs_left = {key: cost for key, cost in self._costs_left.items() if key in wanted}

    def _update_trial_bar(self, scheduled: ScheduledTrial) -> float:
        """Update a running trial's bar, and return the cost of the finished steps of the current epoch."""
        if scheduled not in self._trial_bars:
            self._trial_bars[scheduled] = self.bars.add_task(f"  {scheduled.label}"[:60], total=None, note="")
        words, share, epoch_cost = position(scheduled)
        if isinstance(self.scheduler.executor, JobQueue) and scheduled.job:
            words = self.scheduler.executor.why_waiting(scheduled.job.id) or words
        # A bar without a total pulses.
        total = 1 if epoch_cost else None
        self.bars.update(self._trial_bars[scheduled], note=words, total=total, completed=share)
        return share * epoch_cost


def _finished_parts(scheduled: ScheduledTrial) -> tuple[str, ...]:
    """The keys of the parts that a trial has finished."""
    if scheduled.result:
        return tuple(part.key for part in scheduled.trial.cost.parts)
    epochs_done, _ = scheduled.progress
    return scheduled.epoch_keys[:epochs_done]


class Position(NamedTuple):
    """How far a running trial has come."""

    words: str
    """A phrase such as `joint, epoch 1 of 3, step 400 of 1,600`. Empty if nothing is known."""
    share: float = 0.0
    """The share of the current epoch that is done."""
    epoch_cost: float = 0.0
    """The current epoch's `Part.seconds`. 0 if the trial's epochs are not known in advance."""


def position(scheduled: ScheduledTrial) -> Position:
    epochs_done, step = scheduled.progress
    epochs = len(scheduled.epoch_keys)
    if epochs_done >= epochs:
        return Position(f"epoch {epochs_done}" if epochs_done else "")
    part = scheduled.trial.cost.parts[epochs_done]
    activity = f"step {step:,} of {part.steps:,}" if step < part.steps else "evaluating"
    words = f"{part.stage}, epoch {epochs_done + 1} of {epochs}, {activity}"
    return Position(words, step / part.steps, part.seconds)
