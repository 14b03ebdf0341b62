"""Say what a command would do and what that would cost, and train nothing."""

import json
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from harness.driver.estimates import Pending, Stopwatch, time_to_finish
from harness.driver.executors import open_executor
from harness.driver.executors.base import Executor
from harness.driver.plan import Plan, PlannedArm, plan_studies
from harness.driver.strategies import strategies_for
from harness.errors import TrialError
from harness.options import Options
from harness.spec.study import Study
from harness.store import checkpoints
from harness.store.checkpoints import GB
from harness.store.folder import create_store
from harness.store.ledger import Ledger
from harness.store.optuna_storage import open_storage
from harness.trainers.capabilities import CommandLine, Rehearsals, epochs_done_by
from harness.trainers.registry import trainer_class
from harness.trainers.trial import Trial
from harness.wording import duration

WORTH_A_HINT = 1.2
"""How many times as fast another setting must be, for the dry run to mention it."""


@dataclass
class Tally:
    """Optimizer steps, or whole trials where a trainer does not count steps."""

    cached: int = 0
    shared: int = 0
    left: int = 0


class Forecast:
    def __init__(self, ledger: Ledger, retrain: bool, discarded: set[str]) -> None:
        """`discarded` holds the keys that an interrupted `--retrain` has dealt with."""
        self.ledger, self.retrain, self.discarded = ledger, retrain, discarded
        self.seen: set[str] = set()
        self.queued: set[str] = set()
        self.total = Tally()
        self.disk = 0.0
        self.queue: list[Pending] = []
        """The trials whose time can be estimated."""
        self.to_come: list[tuple[Plan, float]] = []
        """The guessed seconds for the trials that strategies may add, if none is pruned and none shares an epoch."""

    def count(self, arm: PlannedArm) -> Tally:
        tally = Tally()
        for trial in arm.trials.values():
            done, left, after = self._done(trial), [], None
            for index, part in enumerate(trial.cost.parts):
                kind = "cached" if index < done else "shared" if part.key in self.seen else "left"
                for counts in (tally, self.total):
                    setattr(counts, kind, getattr(counts, kind) + part.steps)
                if kind == "left" and part.work:
                    left.append(part)
                    self.disk += part.kept_bytes
                elif kind == "shared" and part.key in self.queued:
                    after = part.key
                self.seen.add(part.key)
            if left:
                self.queue.append(Pending(trial, left, after))
                self.queued |= {part.key for part in left}
        return tally

    def _done(self, trial: Trial) -> int:
        if self.retrain and trial.key not in self.discarded:
            return 0
        return len(trial.cost.parts) if self.ledger.result(trial.key) else epochs_done_by(trial, self.ledger)


def _is_timed(plan: Plan) -> bool:
    return isinstance(plan.trainer, Rehearsals)


def dry_run(studies: list[Study], options: Options, console: Console) -> None:
    create_store(options.store)
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console)
        discarded = {key for plan in plans for key in plan.discarded.names}
        forecast = Forecast(Ledger(options.store.resolve()), options.retrain, discarded)
        for plan in plans:
            _show_study(plan, forecast, console)
        total = forecast.total
        unit = "optimizer steps" if forecast.queue or all(map(_is_timed, plans)) else "trials"
        console.print(
            f"Left to train: {total.left:,} {unit}. Shared: {total.shared:,}. Cached: {total.cached:,}."
        )
        if forecast.queue or forecast.to_come:
            console.print(_disk(forecast, plans, executor, options.disk_budget_gb))
            try:
                with console.status("Timing a few steps"):
                    lines = _time(forecast, executor, options)
            except TrialError as error:
                lines = [f"Time: unknown, because a trial failed in its first steps: {error}."]
            console.print(*lines, sep="\n")


def _show_study(plan: Plan, forecast: Forecast, console: Console) -> None:
    if plan.arms:
        console.print(_table(plan, forecast))
    show_command_lines(plan, console)
    for arm in plan.arms:
        if len(arm.info.changes) > 1:
            console.print(
                f"warning: '{arm.info.name}' changes {len(arm.info.changes)} settings from "
                f"'{arm.info.versus}', so a difference cannot be put down to any one of them."
            )
    for strategy in strategies_for(plan, partial(open_storage, forecast.ledger.root, plan.options.optuna)):
        if strategy.seconds_to_come and _is_timed(plan):
            forecast.to_come.append((plan, strategy.seconds_to_come))
        if sentence := strategy.forecast():
            console.print(f"{plan.study.name}: {sentence}")


def show_command_lines(plan: Plan, console: Console) -> None:
    """Each arm's, on the first seed."""
    trials = {arm.info.name: arm.first_trial for arm in plan.arms if arm.trials}
    if plan.search:
        trials["a point of the search"] = plan.search.extremes[0]
    for name, trial in trials.items():
        if isinstance(trial, CommandLine):
            console.print(f"{name}: {trial.command_line(plan.trainer.workspace.ledger)}", soft_wrap=True)


def _time(forecast: Forecast, executor: Executor, options: Options) -> list[str]:
    workers = executor.slots if forecast.to_come else min(executor.slots, len(forecast.queue))
    stopwatch = Stopwatch(executor, options, workers)
    seconds: dict[str, float] = {}
    # The costliest trials go first, so that the steps which are timed are those that matter most.
    by_cost = sorted(forecast.queue, key=lambda item: -sum(part.seconds for part in item.parts))
    for trial, parts, _ in by_cost:
        seconds |= dict(zip((part.key for part in parts), stopwatch.seconds(trial, parts), strict=True))
    more = sum(
        guess * sum(map(stopwatch.whole, plan.samples)) / sum(trial.cost.seconds for trial in plan.samples)
        for plan, guess in forecast.to_come
    )
    later = (
        f", and up to {duration(more / workers)} more for the trials that are chosen as it runs"
        if more
        else ""
    )
    lines = [
        f"Time: {duration(time_to_finish(forecast.queue, seconds, workers))} of training{later}, on {workers} "
        "worker(s), going by a few steps timed just now."
    ]
    costliest = by_cost[0].trial if by_cost else forecast.to_come[0][0].samples[0]
    if variant := trainer_class(costliest.kind).faster_variant(costliest, executor.hardware):
        setting, other = variant
        if (gain := stopwatch.whole(costliest) / stopwatch.whole(other)) >= WORTH_A_HINT:
            lines.append(
                f"With --set {setting} it would be about {gain:.1f} times as fast here. That changes the numbers a "
                "little, so those trials share nothing with these."
            )
    return lines


def _disk(forecast: Forecast, plans: list[Plan], executor: Executor, budget_gb: float) -> str:
    working = executor.slots * max(trial.cost.disk_bytes for plan in plans for trial in plan.samples)
    kept = budget_gb * GB if forecast.to_come else min(forecast.disk, budget_gb * GB)
    return (
        f"Disk: up to {decimal(int(kept))} kept (--disk-budget {budget_gb:g}) and {decimal(working)} "
        f"while training; {decimal(checkpoints.free_bytes(forecast.ledger))} is free."
    )


def _table(plan: Plan, forecast: Forecast) -> Table:
    unit = "optimizer steps" if _is_timed(plan) else "trials"
    title = Text(f"{plan.study.name}: {unit} over {len(plan.study.seeds)} seed(s)")
    table = Table(title=title, title_justify="left", box=None, header_style="bold")
    for name in ("Arm", "Changes"):
        table.add_column(name, overflow="fold")
    for name in ("Cached", "Shared", "To train"):
        table.add_column(name, justify="right", no_wrap=True)
    for arm in plan.arms:
        info, tally = arm.info, forecast.count(arm)
        lines = [f"{key}: {json.dumps(old)} → {json.dumps(new)}" for key, (old, new) in info.changes.items()]
        if info.members:
            lines = [f"{info.combine} of {', '.join(info.members)}"]
        elif info.versus != plan.study.baseline:
            lines.insert(0, f"from '{info.versus}':" if info.versus else "(the baseline)")
        counts = (f"{count:,}" for count in (tally.cached, tally.shared, tally.left))
        table.add_row(Text(info.name), Text("\n".join(lines) or "nothing"), *counts)
    return table
