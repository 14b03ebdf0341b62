"""Run studies from start to end, for the `harness.study` command and for `harness.run_study`."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from harness.driver.executors import open_executor
from harness.driver.executors.local import LocalExecutor
from harness.driver.plan import plan_studies
from harness.driver.profile_choice import possible_profiles
from harness.driver.progress import Display, plain_console
from harness.driver.questions import Ended
from harness.driver.recorder import Recorder
from harness.driver.runs import StudyRuns
from harness.driver.scheduler import Scheduler
from harness.driver.signals import stop_signals
from harness.driver.strategies import strategies_for
from harness.errors import HarnessError, InputError
from harness.options import Options
from harness.spec.document import from_python
from harness.spec.study import Study, build_study, find_studies, load_study_file
from harness.store import checkpoints
from harness.store.client import check_server
from harness.store.folder import create_store, sole_driver, store_id
from harness.store.migration import migrate
from harness.store.optuna_storage import database_errors, open_storage
from harness.store.tracker import Tracker

if TYPE_CHECKING:
    from analysis.frames import StudyFrames

LONG_BACKLOG = 50
MAX_REPEATS = 2
"""How often a study goes round again because a file was edited between its trials."""


def run_studies(studies: list[Study], options: Options, console: Console) -> list[Ended]:
    """Train what the studies still need, and write their reports. A stop saves the work and raises."""
    _check_out(options)
    check_server()
    create_store(options.store)
    records: dict[str, Ended] = {}
    left = studies
    with sole_driver(options.store):
        migrate(options.store)
        for repeats_left in range(MAX_REPEATS, -1, -1):
            ended, left = _run_once(left, options, console, may_repeat=repeats_left > 0)
            records |= {study.plan.study.name: Ended.of(study) for study in ended}
            if not left:
                break
            options = replace(options, retrain=False, accept_changes=False)
    if len(studies) > 1:
        console.print(
            f"\nAll {len(studies)} reports: {options.out / 'index.html'}", style="bold", soft_wrap=True
        )
    return list(records.values())


def _run_once(
    studies: list[Study], options: Options, console: Console, may_repeat: bool
) -> tuple[list[StudyRuns], list[Study]]:
    """Also returns the studies to run again, because their results come from different versions of a file."""
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console)
        scheduler = Scheduler(executor, options, console.print)
        root = scheduler.ledger.root
        checkpoints.sweep(scheduler.ledger)
        storage = cache(partial(open_storage, root, options.optuna or os.environ.get("HARNESS_OPTUNA_URL")))
        added = [scheduler.add_study(plan, strategies_for(plan, storage)) for plan in plans]
        for plan in plans:
            plan.choice.remember()
        if scheduler.trials:
            left, cached = len(scheduler.waiting), len(scheduler.trials) - len(scheduler.waiting)
            console.print(f"{left} trial(s) to train on {executor.slots} worker(s); {cached} already done.")
        with stop_signals() as stop, database_errors():
            # Workers start first, and load torch while this process loads MLflow.
            scheduler.launch()
            tracker = Tracker(
                root, str(store_id(root)), lambda text: console.print(f"warning: {text}", style="yellow")
            )
            try:
                storage()
                with (display := Display(console, scheduler)).showing():
                    scheduler.run(recorder := Recorder(tracker, display, options, console, may_repeat), stop)
            except BaseException:
                with suppress(KeyboardInterrupt, HarnessError):
                    tracker.close(patient=False)
                raise
    if all(study.done for study in added):
        for plan in plans:
            plan.discarded.finish()
    if tracker.backlog > LONG_BACKLOG:
        console.print(f"Still logging to MLflow: {tracker.backlog:,} updates to go.")
    tracker.close(deadline=options.budget.overrun(4))
    return added, recorder.to_repeat


def _check_out(options: Options) -> None:
    existing = next(path for path in (options.out, *options.out.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {options.out}: {existing} is a file. Name a folder.")


def prefetch(studies: list[Study], options: Options, console: Console) -> None:
    """Download and tokenise all that studies need, for nodes with no network.

    The node that trains may have a GPU where this one has none, so `auto` fetches for both cases.
    """
    create_store(options.store)
    with closing(LocalExecutor(options)) as executor:
        for study in studies:
            for profile in possible_profiles(study, options):
                plan_studies([study], executor, replace(options, profile=profile), console)
    console.print("Everything is downloaded and tokenised. On offline nodes, set HF_HUB_OFFLINE=1.")


def run_one(
    given: str | Path | Mapping[str, Any],
    name: str,
    overrides: Mapping[str, Any],
    options: Options,
    quiet: bool,
) -> "StudyFrames":
    """Run a study that is given as a path or as a mapping."""
    from analysis.frames import StudyFrames

    overrides = from_python(overrides)
    if isinstance(given, Mapping):
        if not re.fullmatch(r"\w[\w\-. ]*", name):
            raise InputError(f"name: '{name}' names the report's folder. Use letters, digits, - and _.")
        study = build_study(
            from_python(given), name, str(Path(f"{name}.yaml").resolve()), Path.cwd(), overrides
        )
    else:
        path, *others = find_studies([str(given)])
        if others:
            raise InputError(f"{given}: this folder holds several studies. Name one of them.")
        study = load_study_file(path, overrides)
    flags = [part for key, value in overrides.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    (ended,) = run_studies([study], replace(options, flags=tuple(flags)), plain_console(quiet))
    if ended.exit_code == InputError.exit_code:
        raise InputError(ended.asked)
    return StudyFrames(ended.record)
