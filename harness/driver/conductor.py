"""Run a command's studies together, keeping the workers busy until each has its report."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rich.console import Console

from harness.driver import retention
from harness.driver.options import Options
from harness.driver.optuna_storage import database_errors, open_storage
from harness.driver.planning import open_executor, plan_studies
from harness.driver.progress import Display
from harness.driver.runner import Runner
from harness.driver.study_run import StudyRun
from harness.errors import HarnessError, InputError
from harness.records import StudyRecord
from harness.spec.study import Study
from harness.store.folder import create_store, sole_driver
from harness.store.tracker import Tracker
from harness.training.ledger import Ledger

TURN_SECONDS = 0.25
LONG_BACKLOG = 50


def run_studies(studies: list[Study], options: Options, console: Console) -> list[StudyRecord]:
    """Raises KeyboardInterrupt, once the work is saved, if told to stop."""
    _check_out(options)
    store, ledger = create_store(options.store), Ledger(options.store.resolve())
    with sole_driver(options.store), closing(open_executor(options)) as executor:
        plans = plan_studies(studies, ledger, executor, options, console)
        retention.sweep(ledger)
        runner = Runner(ledger, executor, options, console.print)
        runs = [StudyRun(plan, runner, console) for plan in plans]
        for plan in plans:
            plan.scale.remember()
        if runner.works:
            cached = len(runner.works) - len(runner.waiting)
            console.print(
                f"{len(runner.waiting)} trial(s) to train on {executor.slots} worker(s); {cached} already done."
            )
        with _stop_signals() as stop, database_errors():
            # Workers start first, and load torch while this process loads MLflow.
            runner.launch()
            tracker = Tracker(
                ledger.root, store, lambda text: console.print(f"warning: {text}", style="yellow")
            )
            try:
                storage = open_storage(ledger.root, options.optuna or os.environ.get("HARNESS_OPTUNA_URL"))
                for run in runs:
                    run.connect(storage)
                _drive(runs, runner, tracker, stop, console)
            except BaseException:
                _wind_down(runs, runner, tracker)
                raise
        executor.close()
        if tracker.backlog > LONG_BACKLOG:
            console.print(f"Still logging to MLflow: {tracker.backlog:,} updates to go.")
        tracker.close()
    if len(runs) > 1:
        console.print(
            f"\nAll {len(runs)} reports: {options.out / 'index.html'}", style="bold", soft_wrap=True
        )
    return [run.entries.record() for run in runs]


def _check_out(options: Options) -> None:
    existing = next(path for path in (options.out, *options.out.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {options.out}: {existing} is a file. Name a folder.")


def _drive(
    runs: list[StudyRun], runner: Runner, tracker: Tracker, stop: threading.Event, console: Console
) -> None:
    display = Display(console, runner)
    with display.showing():
        while unfinished := [run for run in runs if not run.closed]:
            changed = runner.wait(TURN_SECONDS)
            if stop.is_set():
                console.print("Saving and stopping. Press Ctrl-C again to stop at once.")
                for run in unfinished:
                    run.entries.mark_changed(changed)
                raise KeyboardInterrupt("The same command continues from here.")
            runner.launch()
            for run in unfinished:
                run.advance(changed, tracker)
            runner.launch()
            display.update(changed, sum(run.cost_to_come for run in unfinished))
            if finished := next((run for run in unfinished if run.done), None):
                finished.report(tracker, runner.options.out, runner.options.figures)


def _wind_down(runs: list[StudyRun], runner: Runner, tracker: Tracker) -> None:
    """Let the workers save, and close every run. The error that led here matters more than any met on the way."""
    runner.stop()
    changed = []
    with suppress(KeyboardInterrupt, HarnessError, OSError):
        while runner.running:
            changed += runner.wait(TURN_SECONDS)
    changed += runner.abandon()
    for run in runs:
        if not run.closed:
            run.abandon(changed, tracker)
    with suppress(KeyboardInterrupt, HarnessError):
        tracker.close(patient=False)


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that it never lands in the middle of a write."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt("The same command continues from the last checkpoints.")
        stop.set()

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
