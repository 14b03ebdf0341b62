"""Run studies from start to end, for the `harness.study` command and for `harness.run_study`."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from harness.driver.executors import open_executor
from harness.driver.executors.local import LocalExecutor
from harness.driver.mirrors import Mirrors
from harness.driver.plan import plan_studies
from harness.driver.profile_choice import possible_profiles
from harness.driver.progress import Display, plain_console
from harness.driver.questions import Ended
from harness.driver.recorder import Recorder
from harness.driver.runs import StudyRuns
from harness.driver.scheduler import Scheduler
from harness.driver.signals import stop_signals
from harness.driver.steps import steps_to_run
from harness.driver.strategies import strategies_for
from harness.errors import HarnessError, InputError
from harness.options import Options
from harness.spec.document import from_python
from harness.spec.study import Study, build_study, find_studies, load_study_file
from harness.store import claims
from harness.store.client import check_server
from harness.store.drivers import Driver
from harness.store.folder import create_store
from harness.store.joining import join_store
from harness.store.optuna_storage import database_errors

if TYPE_CHECKING:
    from analysis.frames import StudyFrames

LONG_BACKLOG = 50
"""With more MLflow updates than this still to send, the command says why it has not ended yet."""
MAX_REPEATS = 2
"""How often a study is run again because a user's file was edited between the study's trials."""


def run_studies(studies: list[Study], options: Options, console: Console) -> list[Ended]:
    """Train the studies' unfinished trials on one set of workers, and write each study's report.

    Args:
        studies: The checked study files.
        options: The command's flags.
        console: Where progress and tables are printed.

    Returns:
        How each study ended, in the order given.

    Raises:
        KeyboardInterrupt: A signal stopped the command. The work so far is saved.
    """
    _check_out(options)
    check_server()
    ended: dict[str, Ended] = {}
    to_run, repeats_left, shares_unfinished = studies, MAX_REPEATS, True
    while to_run:
        with join_store(options.store, [study.name for study in to_run], console.print) as driver:
            driver.shares_unfinished = shares_unfinished
            ran, recorder = _run_once(to_run, driver, options, console, may_repeat=repeats_left > 0)
        ended |= {study.name: Ended.from_study(study) for study in ran}
        to_run = recorder.to_repeat + recorder.to_plan_again
        repeats_left -= bool(recorder.to_repeat)
        shares_unfinished &= not recorder.to_plan_again
        options = replace(options, retrain=False, accept_changes=False)
    if len(studies) > 1:
        console.print(
            f"\nAll {len(studies)} reports: {options.out / 'index.html'}", style="bold", soft_wrap=True
        )
    if options.cluster_flags:
        flags = shlex.join(options.cluster_flags)
        console.print(f"To run a suggested command on Slurm too, add: {flags}", soft_wrap=True)
    return list(ended.values())


def _run_once(
    studies: list[Study], driver: Driver, options: Options, console: Console, may_repeat: bool
) -> tuple[list[StudyRuns], Recorder]:
    """Plan and run some studies. Returns the runs of every study, and the recorder, which knows what must run again."""
    root = driver.root
    claims.sweep(root, driver)
    with closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console, driver)
        scheduler = Scheduler(executor, driver, options, console.print)
        mirrors = Mirrors(driver, options, lambda text: console.print(f"warning: {text}", style="yellow"))
        added = [scheduler.add_study(plan, strategies_for(plan, mirrors.storage)) for plan in plans]
        for plan in plans:
            plan.choice.remember()
        if scheduler.trials:
            console.print(_work_line(scheduler))
        with stop_signals() as stop, database_errors():
            scheduler.launch()
            try:
                if mirrors.optuna_url:
                    mirrors.storage()  # A database that cannot be opened fails here, and not after some trials.
                display = Display(console, scheduler)
                recorder = Recorder(mirrors, display, options, console, may_repeat)
                with display.showing():
                    scheduler.run(recorder, stop)
            except BaseException:
                with suppress(KeyboardInterrupt, HarnessError):
                    mirrors.tracker.close(patient=False)
                raise
    if all(study.done for study in added):
        for plan in plans:
            plan.discarded.finish()
    if mirrors.tracker.has_started and mirrors.tracker.backlog > LONG_BACKLOG:
        console.print(f"Still logging to MLflow: {mirrors.tracker.backlog:,} updates to go.")
    with database_errors():
        mirrors.close()
    return added, recorder


def _work_line(scheduler: Scheduler) -> str:
    """A line that says how many trials and steps the command starts with."""
    left = sum(scheduled.is_pending for scheduled in scheduler.trials.values())
    cached = len(scheduler.trials) - left
    line = f"{left} trial(s) to train on {scheduler.slots} worker(s); {cached} already done."
    steps = [scheduled.step for scheduled in scheduler.steps.values() if scheduled.is_pending]
    if steps:
        line += f" {steps_to_run(steps)}"
    return line


def _check_out(options: Options) -> None:
    """Before any training, refuse an `--out` that is a file or lies under a file."""
    existing = next(path for path in (options.out, *options.out.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {options.out}: {existing} is a file. Name a folder.")


def prefetch(studies: list[Study], options: Options, console: Console) -> None:
    """Download and tokenise everything that the studies need, so that they can run on nodes with no network.

    The node that trains may have a GPU where this one has none, so the profile `auto` fetches for both cases.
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
    """Run one study for `harness.run_study`, which describes the arguments."""
    from analysis.frames import StudyFrames

    overrides = from_python(overrides)
    study = _load_study(given, name, overrides)
    flags = []
    for key, value in overrides.items():
        flags += ["--set", f"{key}={json.dumps(value)}"]
    (ended,) = run_studies([study], replace(options, flags=tuple(flags)), plain_console(quiet))
    if ended.is_bad_input:
        raise InputError(ended.question_text)
    return StudyFrames(ended.record)


def _load_study(given: str | Path | Mapping[str, Any], name: str, overrides: Mapping[str, Any]) -> Study:
    """Load a study from a path, or build a study called `name` from a study file's content."""
    if isinstance(given, Mapping):
        if not re.fullmatch(r"\w[\w\-. ]*", name):
            raise InputError(f"name: '{name}' names the report's folder. Use letters, digits, - and _.")
        source = str(Path(f"{name}.yaml").resolve())
        return build_study(from_python(given), name, source, Path.cwd(), overrides)
    path, *others = find_studies([str(given)])
    if others:
        raise InputError(f"{given}: this folder holds several studies. Name one of them.")
    return load_study_file(path, overrides)
