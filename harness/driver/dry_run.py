"""Say what a command would do and what that would cost, and do none of it."""

import json
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from harness.driver.executors import Executor, open_executor
from harness.driver.options import Options
from harness.driver.plan import Plan, PlannedArm, plan_studies
from harness.driver.progress import duration
from harness.driver.strategies import strategies_for
from harness.spec.study import Study
from harness.store import checkpoints
from harness.store.checkpoints import GB
from harness.store.folder import create_store
from harness.store.ledger import Ledger
from harness.store.optuna_storage import open_storage
from harness.trainers.base import Trial

EXTRA_THREAD = 0.8
"""What each thread after the first adds to a worker's speed."""


@dataclass
class Tally:
    """Optimizer steps, or whole trials where a trainer does not count steps."""

    cached: int = 0
    shared: int = 0
    left: int = 0


class Forecast:
    def __init__(self, ledger: Ledger, retrain: bool) -> None:
        self.ledger, self.retrain = ledger, retrain
        self.seen: set[str] = set()
        self.total = Tally()
        self.seconds = self.disk = 0.0
        self.to_come = 0.0
        """Seconds for the trials that strategies may add, if none is pruned and none shares an epoch."""

    def count(self, arm: PlannedArm) -> Tally:
        tally = Tally()
        for trial in arm.trials.values():
            done = self._done(trial)
            for index, part in enumerate(trial.cost.parts):
                kind = "cached" if index < done else "shared" if part.key in self.seen else "left"
                for counts in (tally, self.total):
                    setattr(counts, kind, getattr(counts, kind) + part.steps)
                if kind == "left" and trial.cost.timed:
                    self.seconds += part.seconds
                    self.disk += part.kept_bytes
                self.seen.add(part.key)
        return tally

    def _done(self, trial: Trial) -> int:
        if self.retrain:
            return 0
        return len(trial.cost.parts) if self.ledger.result(trial.key) else trial.epochs_done(self.ledger)


def _is_timed(plan: Plan) -> bool:
    return all(trial.cost.timed for trial in plan.samples)


def dry_run(studies: list[Study], options: Options, console: Console) -> None:
    create_store(options.store)
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console)
    forecast = Forecast(Ledger(options.store.resolve()), options.retrain)
    for plan in plans:
        _show_study(plan, forecast, console)
    total = forecast.total
    unit = "optimizer steps" if forecast.seconds or all(map(_is_timed, plans)) else "trials"
    console.print(
        f"Left to train: {total.left:,} {unit}. Shared: {total.shared:,}. Cached: {total.cached:,}."
    )
    if forecast.seconds or forecast.to_come:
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
    for strategy in strategies_for(plan, partial(open_storage, forecast.ledger.root, plan.options.optuna)):
        forecast.to_come += strategy.seconds_to_come if _is_timed(plan) else 0
        if sentence := strategy.forecast():
            console.print(f"{plan.study.name}: {sentence}")


def _time(forecast: Forecast, executor: Executor) -> str:
    gpus = executor.hardware.gpus
    speed = min(gpus, executor.slots) or executor.slots * (1 + EXTRA_THREAD * (executor.threads - 1))
    more = (
        f", and up to {duration(forecast.to_come / speed)} more for the trials that are chosen as it runs"
        if forecast.to_come
        else ""
    )
    basis = "a guess at a recent GPU" if gpus else "a rough estimate"
    return f"Time: {duration(forecast.seconds / speed)}{more}, on {executor.slots} worker(s) ({basis})."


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
