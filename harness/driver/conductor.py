"""Run a command's studies together: plan them all, then keep the workers busy until each has its report."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from rich.console import Console

from harness.driver import retention
from harness.driver.dry_run import dry_run
from harness.driver.estimates import Demand
from harness.driver.executors import Executor, LocalExecutor
from harness.driver.options import Options
from harness.driver.optuna_storage import database_errors, open_storage
from harness.driver.plan import Plan
from harness.driver.preparation import Preparer
from harness.driver.progress import Display
from harness.driver.runner import Runner
from harness.driver.scale import choose_scale
from harness.driver.study_run import StudyRun
from harness.errors import HarnessError, InputError
from harness.records import StudyRecord
from harness.spec.loading import Study
from harness.store.folder import create_store, sole_driver
from harness.store.tracker import Tracker
from harness.training.ledger import Ledger

TURN_SECONDS = 0.25
LONG_BACKLOG = 50


def plain_console(quiet: bool = False) -> Console:
    """Arm names and error messages are printed as they are, never read as markup."""
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


def run_studies(studies: list[Study], options: Options, console: Console) -> list[StudyRecord]:
    """Raises KeyboardInterrupt, once the work is saved, if told to stop."""
    _check_out(options)
    store, ledger = create_store(options.store), Ledger(options.store.resolve())
    with sole_driver(options.store), closing(_executor(options)) as executor:
        plans = _plan(studies, ledger, executor, options, console)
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
    return [run.entries.record() for run in runs]


def forecast_studies(studies: list[Study], options: Options, console: Console) -> None:
    create_store(options.store)
    ledger = Ledger(options.store.resolve())
    with closing(_executor(options)) as executor:
        dry_run(_plan(studies, ledger, executor, options, console), ledger, executor, options, console)


def prefetch_studies(studies: list[Study], options: Options, console: Console) -> None:
    """The node that trains may have a GPU where this one has none, so `auto` fetches for both cases."""
    create_store(options.store)
    with closing(LocalExecutor(options)) as executor:
        for study in studies:
            auto = (options.profile or study.file.profile) == "auto" and not study.file.trainer
            for profile in ("full", "quick") if auto else (options.profile,):
                _plan(
                    [study],
                    Ledger(options.store.resolve()),
                    executor,
                    replace(options, profile=profile),
                    console,
                )
    console.print("Everything is downloaded and tokenised. On offline nodes, set HF_HUB_OFFLINE=1.")


def _check_out(options: Options) -> None:
    existing = next(path for path in (options.out, *options.out.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {options.out}: {existing} is a file. Name a folder.")


def _executor(options: Options) -> Executor:
    if options.ray is None:
        return LocalExecutor(options)
    from harness.driver.cluster import RayExecutor

    return RayExecutor(options)


def _plan(
    studies: list[Study], ledger: Ledger, executor: Executor, options: Options, console: Console
) -> list[Plan]:
    preparer = Preparer(ledger, executor.hardware)
    plans, said = [], set()
    for study in studies:
        if twin := next(
            (other for other in studies if other.name == study.name and other is not study), None
        ):
            raise InputError(f"{study.source} and {twin.source} would share a report. Rename one of them.")
        scale = choose_scale(study, options, executor.hardware)
        if scale.announcement() not in said:
            said.add(scale.announcement())
            console.print(scale.announcement(), soft_wrap=True)
        plans.append(Plan(study, scale, preparer, options))
        for note in plans[-1].notes:
            if note not in said:
                said.add(note)
                console.print(f"note: {note}", style="dim")
    searched = sum(study.file.search.trials for study in studies if study.file.search)
    trials = searched + sum(len(arm.trials) for plan in plans for arm in plan.arms)
    executor.size(Demand.of(trials, [trial for plan in plans for trial in plan.samples]))
    return plans


def _drive(
    runs: list[StudyRun], runner: Runner, tracker: Tracker, stop: threading.Event, console: Console
) -> None:
    display = Display(console, runner)
    with display.showing():
        while unfinished := [run for run in runs if not run.closed]:
            if stop.is_set():
                console.print("Saving and stopping. Press Ctrl-C again to stop at once.")
                raise KeyboardInterrupt("The same command continues from here.")
            changed = runner.wait(TURN_SECONDS)
            runner.launch()
            for run in unfinished:
                run.advance(changed, tracker)
            runner.launch()
            display.update(changed, sum(run.trials_to_come for run in unfinished))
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
