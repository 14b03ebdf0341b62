"""Progress bars with the time left, or an occasional line where the output is not a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from harness.driver.estimates import epoch_costs
from harness.driver.runner import Runner, Work
from harness.training.schedules import count_steps
from harness.training.trial import Trial

LINE_SECONDS = 60


def plain_console(quiet: bool = False) -> Console:
    """Arm names and error messages are printed as they are, never read as markup."""
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Display:
    """Work is weighed by its estimated cost, and the time left comes from the pace so far."""

    def __init__(self, console: Console, runner: Runner) -> None:
        self.console, self.runner = console, runner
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
        self._rows: dict[Work, TaskID] = {}
        self._costs: dict[Work, dict[str, float]] = {}
        self._left: dict[str, float] = {}
        self._done = 0.0
        self._began = self._printed = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        with self.bars:
            yield

    def update(self, changed: list[Work], cost_to_come: float) -> None:
        """`cost_to_come` is that of the trials that searches have yet to draw."""
        running = list(self.runner.running.values())
        if changed:
            self._recount(changed)
        partial = sum(self._show(work) for work in running)
        for work in self._rows.keys() - set(running):
            self.bars.remove_task(self._rows.pop(work))
        done, left = self._done + partial, sum(self._left.values()) - partial + cost_to_come
        elapsed = time.monotonic() - self._began
        note = f"about {duration(elapsed * left / done)} left" if done > 0 and left > 0 else ""
        self.bars.update(self._whole, completed=done / max(done + left, 1e-9), note=note)
        if not self.console.is_terminal and note and time.monotonic() - self._printed > LINE_SECONDS:
            self._printed = time.monotonic()
            self.console.print(
                f"{done / (done + left):.0%} after {timedelta(seconds=round(elapsed))}, {note}"
            )

    def _recount(self, changed: list[Work]) -> None:
        for work in changed:
            reached = (
                work.states[: work.progress[0]] if work.state != "complete" else self._costs.get(work, ())
            )
            self._done += sum(self._left.pop(state, 0) for state in reached)
        unfinished = [*self.runner.waiting, *self.runner.running.values()]
        for work in unfinished:
            if work not in self._costs:
                self._costs[work] = epoch_costs(work.trial)
                done = self.runner.ledger.start(work.trial).done if isinstance(work.trial, Trial) else 0
                self._left |= dict(list(self._costs[work].items())[done:])
        wanted = {state for work in unfinished for state in self._costs[work]}
        self._left = {state: cost for state, cost in self._left.items() if state in wanted}

    def _show(self, work: Work) -> float:
        """Update a running trial's bar, and return the cost of what it has done of its epoch."""
        if work not in self._rows:
            self._rows[work] = self.bars.add_task(f"  {work.label}"[:60], total=None, note="")
        epochs, step = work.progress
        if not isinstance(work.trial, Trial) or epochs >= len(work.states):
            self.bars.update(self._rows[work], note=f"epoch {epochs}" if epochs else "")
            return 0.0
        epoch = work.trial.epochs[epochs]
        share = step / count_steps(epoch)
        note = f"{epoch.stage}, epoch {epochs + 1} of {len(work.states)}"
        self.bars.update(self._rows[work], total=len(work.states), completed=epochs + share, note=note)
        return share * self._left.get(work.states[epochs], 0.0)
