"""`--dry-run`: say what a command would train, and how much time and disk that would take. Nothing is trained."""

import json
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from analysis.settings import show_value
from harness.driver.estimates import Pending, Stopwatch, time_to_finish
from harness.driver.executors import open_executor
from harness.driver.executors.base import Executor
from harness.driver.plan import Plan, PlannedArm, plan_studies
from harness.driver.steps import steps_to_run
from harness.driver.strategies import strategies_for
from harness.errors import ResourceError, TrialError
from harness.options import Options
from harness.spec.study import Study
from harness.store import checkpoints
from harness.store.checkpoints import GB
from harness.store.folder import create_store
from harness.store.ledger import Ledger
from harness.store.optuna_storage import open_storage
from harness.trainers.capabilities import CommandLine, Rehearsals, Step, epochs_done_by, steps_of
from harness.trainers.registry import trainer_class
from harness.trainers.trial import Part, Trial
from harness.wording import duration

WORTH_A_HINT = 1.2
"""The smallest speed-up, as a factor, for which the dry run suggests a faster setting."""


@dataclass
class Tally:
    """An amount of training, in optimizer steps, or in whole trials where a trainer does not count steps."""

    cached: int = 0
    """The training that the store holds already."""
    shared: int = 0
    """The training that an earlier trial of the same command will do."""
    left: int = 0
    """The training that remains to be done."""

    def add(self, other: "Tally") -> None:
        self.cached += other.cached
        self.shared += other.shared
        self.left += other.left


class Forecast:
    """Adds up the training that a command has left to do, arm by arm. An epoch that trials share counts once.

    Args:
        ledger: The store's finished work.
        retrain: Whether the command has `--retrain`, so that stored work does not count.
        discarded: The keys that an interrupted `--retrain` has discarded already. Work under these keys counts.
    """

    def __init__(self, ledger: Ledger, retrain: bool, discarded: set[str]) -> None:
        self.ledger, self.retrain, self.discarded = ledger, retrain, discarded
        self.total = Tally()
        self.kept_bytes = 0.0
        """The size of the checkpoints that the trials in `queue` will leave on disk."""
        self.queue: list[Pending] = []
        """The trials that have training left whose time can be estimated."""
        self.to_come: list[tuple[Plan, float]] = []
        """For each strategy that may add trials, the study and the most that those trials can cost, in the units of
        `Cost.seconds`."""
        self.steps_to_run: dict[str, Step] = {}
        """The pipeline steps that must still run for the unfinished trials, by result key."""
        self._seen_steps: set[str] = set()
        self._counted_parts: set[str] = set()
        self._queued_parts: set[str] = set()

    def add_arm(self, arm: PlannedArm) -> Tally:
        """Add an arm's trials to the forecast, and return that arm's tally."""
        tally = Tally()
        for trial in arm.trials.values():
            self._add_trial(trial, tally)
        self.total.add(tally)
        return tally

    def _add_trial(self, trial: Trial, tally: Tally) -> None:
        parts_done = self._parts_done(trial)
        if parts_done < len(trial.cost.parts):
            self._add_steps(trial)
        to_train: list[Part] = []
        waits_for = None
        for index, part in enumerate(trial.cost.parts):
            if index < parts_done:
                tally.cached += part.steps
            elif part.key in self._counted_parts:
                tally.shared += part.steps
                if part.key in self._queued_parts:
                    waits_for = part.key
            else:
                tally.left += part.steps
                if part.work:
                    to_train.append(part)
                    self.kept_bytes += part.kept_bytes
            self._counted_parts.add(part.key)
        if to_train:
            self.queue.append(Pending(trial, to_train, waits_for))
            self._queued_parts |= {part.key for part in to_train}

    def _add_steps(self, trial: Trial) -> None:
        for step in steps_of(trial):
            key = step.trial.key
            if key not in self._seen_steps and not (
                self._parts_done(step.trial) and step.is_made(self.ledger)
            ):
                self.steps_to_run[key] = step
            self._seen_steps.add(key)

    def _parts_done(self, trial: Trial) -> int:
        """How many of a trial's parts the command will take from the store."""
        if self.retrain and trial.key not in self.discarded:
            return 0
        if self.ledger.result(trial.key):
            return len(trial.cost.parts)
        return epochs_done_by(trial, self.ledger)


def _is_timed(plan: Plan) -> bool:
    """Whether a study's trainer can time a few optimizer steps, and so counts its work in steps and not in trials."""
    return isinstance(plan.trainer, Rehearsals)


def dry_run(studies: list[Study], options: Options, console: Console) -> None:
    """Print each study's arms with the training that is left, and estimate the command's disk space and time."""
    create_store(options.store)
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console)
        discarded = {key for plan in plans for key in plan.discarded.names}
        forecast = Forecast(Ledger(options.store.resolve()), options.retrain, discarded)
        for plan in plans:
            _count_and_show(plan, forecast, console)
        total = forecast.total
        unit = "optimizer steps" if forecast.queue or all(map(_is_timed, plans)) else "trials"
        line = f"Left to train: {total.left:,} {unit}. Shared: {total.shared:,}. Cached: {total.cached:,}."
        if not any(plan.tuned for plan in plans):
            console.print(line)
        elif total != Tally():
            console.print(f"{line} That is without the tuned arms.")
        if forecast.steps_to_run:
            console.print(steps_to_run(forecast.steps_to_run.values()))
        if not forecast.queue and not forecast.to_come:
            return
        console.print(_disk_line(forecast, plans, executor, options.disk_budget_gb))
        try:
            with console.status("Timing a few steps"):
                lines = _time_lines(forecast, executor, options)
        except TrialError as error:
            lines = [f"Time: unknown, because a trial failed in its first steps: {error}."]
        except ResourceError as error:
            lines = [f"Time: unknown, because {error}."]
        console.print(*lines, sep="\n")


def _count_and_show(plan: Plan, forecast: Forecast, console: Console) -> None:
    """Add a study to the forecast, and print the study's arms, command lines and warnings."""
    tallies = [forecast.add_arm(arm) for arm in plan.arms if arm.info.name not in plan.tuned]
    if plan.tuned:
        console.print(_tuned_arms_table(plan))
    elif plan.arms:
        console.print(_arms_table(plan, tallies))
    show_command_lines(plan, console)
    for arm in plan.arms:
        if len(arm.info.changes) > 1:
            console.print(
                f"warning: '{arm.info.name}' changes {len(arm.info.changes)} settings from "
                f"'{arm.info.versus}', so a difference cannot be put down to any one of them."
            )
    storage = partial(open_storage, forecast.ledger.root, plan.options.optuna)
    for strategy in strategies_for(plan, storage):
        if strategy.seconds_to_come and _is_timed(plan):
            forecast.to_come.append((plan, strategy.seconds_to_come))
        sentence = strategy.forecast()
        if sentence:
            console.print(f"{plan.study.name}: {sentence}")


def show_command_lines(plan: Plan, console: Console) -> None:
    """For a study that runs a script, print the command lines of each arm's first trial and of one search point."""
    trials = {
        arm.info.name: arm.first_trial for arm in plan.arms if arm.trials and arm.info.name not in plan.tuned
    }
    trials |= {f"a point of {name}": search.extremes[0] for name, search in plan.tuned.items()}
    if plan.search:
        trials["a point of the search"] = plan.search.extremes[0]
    steps = {f"step {step.label}": step.trial for trial in trials.values() for step in steps_of(trial)}
    for name, trial in [*steps.items(), *trials.items()]:
        if isinstance(trial, CommandLine):
            console.print(f"{name}: {trial.command_line(plan.trainer.workspace.ledger)}", soft_wrap=True)


def _time_lines(forecast: Forecast, executor: Executor, options: Options) -> list[str]:
    """Time a few steps on the workers, and say how long the command would take and what would be faster."""
    workers = executor.slots
    if not forecast.to_come:
        workers = min(workers, len(forecast.queue))
    stopwatch = Stopwatch(executor, options, workers)
    part_seconds: dict[str, float] = {}
    # The costliest trials go first, so that the steps which are timed are those that matter most.
    by_cost = sorted(forecast.queue, key=lambda pending: -sum(part.seconds for part in pending.parts))
    for trial, parts, _ in by_cost:
        keys = [part.key for part in parts]
        part_seconds.update(zip(keys, stopwatch.seconds(trial, parts), strict=True))
    sentence = f"Time: {duration(time_to_finish(forecast.queue, part_seconds, workers))} of training"
    more = sum(_seconds_on_workers(cost, plan, stopwatch) for plan, cost in forecast.to_come)
    if more:
        sentence += f", and up to {duration(more / workers)} more for the trials that are chosen as it runs"
    sentence += f", on {workers} worker(s), going by a few steps timed just now."
    if by_cost:
        costliest = by_cost[0].trial
    else:
        first_plan, _ = forecast.to_come[0]
        costliest = first_plan.samples[0]
    return [sentence, *_speed_hint(costliest, stopwatch)]


def _seconds_on_workers(cost: float, plan: Plan, stopwatch: Stopwatch) -> float:
    """Turn a rough cost, in the units of `Cost.seconds`, into real seconds by timing a study's sample trials."""
    timed = sum(map(stopwatch.trial_seconds, plan.samples))
    guessed = sum(trial.cost.seconds for trial in plan.samples)
    return cost * timed / guessed


def _speed_hint(trial: Trial, stopwatch: Stopwatch) -> list[str]:
    """A list of one line that suggests a setting to make `trial` much faster, or an empty list if none does."""
    variant = trainer_class(trial.kind).faster_variant(trial, stopwatch.executor.hardware)
    if not variant:
        return []
    setting, faster_trial = variant
    gain = stopwatch.trial_seconds(trial) / stopwatch.trial_seconds(faster_trial)
    if gain < WORTH_A_HINT:
        return []
    return [
        f"With --set {setting} it would be about {gain:.1f} times as fast here. That changes the numbers a "
        "little, so those trials share nothing with these."
    ]


def _disk_line(forecast: Forecast, plans: list[Plan], executor: Executor, budget_gb: float) -> str:
    working = executor.slots * max(trial.cost.disk_bytes for plan in plans for trial in plan.samples)
    kept = budget_gb * GB
    if not forecast.to_come:
        kept = min(forecast.kept_bytes, kept)
    return (
        f"Disk: up to {decimal(int(kept))} kept (--disk-budget {budget_gb:g}) and {decimal(working)} "
        f"while training; {decimal(checkpoints.free_bytes(forecast.ledger))} is free."
    )


def _arms_table(plan: Plan, tallies: list[Tally]) -> Table:
    """A table of a study's arms, with each arm's changes and tally."""
    unit = "optimizer steps" if _is_timed(plan) else "trials"
    title = Text(f"{plan.study.name}: {unit} over {len(plan.study.seeds)} seed(s)")
    table = Table(title=title, title_justify="left", box=None, header_style="bold")
    for name in ("Arm", "Changes"):
        table.add_column(name, overflow="fold")
    for name in ("Cached", "Shared", "To train"):
        table.add_column(name, justify="right", no_wrap=True)
    for arm, tally in zip(plan.arms, tallies, strict=True):
        counts = (f"{count:,}" for count in (tally.cached, tally.shared, tally.left))
        table.add_row(Text(arm.info.name), Text(_changes_cell(arm, plan.study.baseline)), *counts)
    return table


def _tuned_arms_table(plan: Plan) -> Table:
    """A table of a tuned study's arms, with each arm's changes and space."""
    table = Table(title=Text(plan.study.name), title_justify="left", box=None, header_style="bold")
    for name in ("Arm", "Changes", "Tuned"):
        table.add_column(name, overflow="fold")
    for arm in plan.arms:
        space = plan.study.arms[arm.info.name].space
        tuned = "\n".join(f"{key}: {show_value(values)}" for key, values in space.items())
        table.add_row(
            Text(arm.info.name), Text(_changes_cell(arm, plan.study.baseline)), Text(tuned or "nothing")
        )
    return table


def _changes_cell(arm: PlannedArm, baseline: str | None) -> str:
    """How an arm differs from its reference, with one setting on each line."""
    info = arm.info
    if info.members:
        return f"{info.combine} of {', '.join(info.members)}"
    lines = []
    if info.versus != baseline:
        lines.append(f"from '{info.versus}':" if info.versus else "(the baseline)")
    lines += [f"{key}: {json.dumps(old)} → {json.dumps(new)}" for key, (old, new) in info.changes.items()]
    return "\n".join(lines) or "nothing"
