"""Say what a command would do and what that would cost, and do none of it."""

import json
from contextlib import closing
from dataclasses import dataclass

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from harness.driver import retention
from harness.driver.estimates import epoch_costs, weights_bytes, working_disk_bytes
from harness.driver.executors import Executor
from harness.driver.options import Options
from harness.driver.plan import Plan, PlannedArm
from harness.driver.planning import open_executor, plan_studies
from harness.driver.progress import duration
from harness.driver.retention import GB
from harness.spec.study import Study
from harness.store.folder import create_store
from harness.training.ledger import Ledger
from harness.training.schedules import count_steps
from harness.training.trial import AnyTrial, Trial

EXTRA_THREAD = 0.8
"""What each thread after the first adds to a worker's speed."""


@dataclass
class Tally:
    """Optimizer steps, or whole trials of a user's trainer."""

    cached: int = 0
    shared: int = 0
    left: int = 0


class Forecast:
    def __init__(self, ledger: Ledger, retrain: bool) -> None:
        self.ledger, self.retrain = ledger, retrain
        self.seen: set[str] = set()
        self.total = Tally()
        self.seconds = self.disk = 0.0
        self.searching = 0.0
        """Seconds, if no point is pruned and none shares an epoch."""

    def count(self, arm: PlannedArm) -> Tally:
        tally = Tally()
        for trial in arm.trials.values():
            done = self._done(trial)
            sizes = [count_steps(epoch) for epoch in trial.epochs] if isinstance(trial, Trial) else [1]
            for index, ((state, seconds), size) in enumerate(
                zip(epoch_costs(trial).items(), sizes, strict=True)
            ):
                kind = "cached" if index < done else "shared" if state in self.seen else "left"
                for counts in (tally, self.total):
                    setattr(counts, kind, getattr(counts, kind) + size)
                if kind == "left" and isinstance(trial, Trial):
                    self.seconds += seconds
                    self.disk += _kept(trial, index + 1) * weights_bytes(trial)
                self.seen.add(state)
        return tally

    def _done(self, trial: AnyTrial) -> int:
        if self.retrain:
            return 0
        if not isinstance(trial, Trial):
            return int(self.ledger.result(trial.key) is not None)
        return len(trial.epochs) if self.ledger.result(trial.key) else self.ledger.epochs_done(trial)


def _kept(trial: Trial, number: int) -> int:
    """In sizes of the weights: a checkpoint at each stage's end, and the selected model."""
    if number == len(trial.epochs):
        return 4
    return 3 if trial.epochs[number].stage != trial.epochs[number - 1].stage else 0


def dry_run(studies: list[Study], options: Options, console: Console) -> None:
    create_store(options.store)
    ledger = Ledger(options.store.resolve())
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, ledger, executor, options, console)
    forecast = Forecast(ledger, options.retrain)
    for plan in plans:
        _show_study(plan, forecast, console)
    total = forecast.total
    own = not forecast.seconds and any(study.file.trainer for study in studies)
    unit = "trials" if own else "optimizer steps"
    console.print(
        f"Left to train: {total.left:,} {unit}. Shared: {total.shared:,}. Cached: {total.cached:,}."
    )
    if forecast.seconds or forecast.searching:
        console.print(_time(forecast, executor))
        console.print(_disk(forecast, plans, executor, options.disk_budget_gb))


def _show_study(plan: Plan, forecast: Forecast, console: Console) -> None:
    if plan.arms:
        console.print(_table(plan, forecast))
    for arm in plan.arms:
        if len(arm.info.changes) > 1:
            console.print(
                f"warning: '{arm.info.name}' changes {len(arm.info.changes)} settings from "
                f"'{arm.info.versus}', so a difference cannot be put down to any one of them."
            )
    if search := plan.study.file.search:
        trials = search.trials * search.seeds + min(search.confirm, search.trials) * len(plan.study.seeds)
        forecast.searching += 0 if plan.study.file.trainer else trials * plan.point_cost
        console.print(
            f"{plan.study.name}: a search of {search.trials} points over {', '.join(search.space)}, and its top "
            f"{search.confirm} again on fresh seeds: at most {trials} trials in all."
        )


def _time(forecast: Forecast, executor: Executor) -> str:
    gpus = executor.hardware.gpus
    speed = min(gpus, executor.slots) or executor.slots * (1 + EXTRA_THREAD * (executor.threads - 1))
    more = f", and up to {duration(forecast.searching / speed)} for searching" if forecast.searching else ""
    basis = "a guess at a recent GPU" if gpus else "a rough estimate"
    return f"Time: {duration(forecast.seconds / speed)}{more}, on {executor.slots} worker(s) ({basis})."


def _disk(forecast: Forecast, plans: list[Plan], executor: Executor, budget_gb: float) -> str:
    working = executor.slots * max(working_disk_bytes(trial) for plan in plans for trial in plan.samples)
    kept = budget_gb * GB if forecast.searching else min(forecast.disk, budget_gb * GB)
    return (
        f"Disk: up to {decimal(int(kept))} kept (--disk-budget {budget_gb:g}) and {decimal(working)} "
        f"while training; {decimal(retention.free_bytes(forecast.ledger))} is free."
    )


def _table(plan: Plan, forecast: Forecast) -> Table:
    unit = "trials" if plan.study.file.trainer else "optimizer steps"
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
