"""`--check`: run a study's first trial, and show the settings that the trial took and the metrics that it gave."""

import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from harness.driver.dry_run import show_command_lines
from harness.driver.executors import open_executor
from harness.driver.plan import Plan, plan_studies
from harness.driver.progress import Display
from harness.driver.questions import Ended
from harness.driver.runs import Run, ScheduledTrial, StudyRuns
from harness.driver.scheduler import Scheduler
from harness.driver.signals import stop_signals
from harness.driver.strategies.arm_search import plan_point
from harness.driver.strategies.narrowing import Narrowing
from harness.errors import InputError
from harness.formats.names import split_of
from harness.options import Options
from harness.records import ONLY_TASK, OVERALL, Arrival, Result
from harness.spec.overrides import flatten
from harness.spec.study import Study
from harness.store.joining import join_store
from harness.trainers.capabilities import ChosenMetric, CommandLine, ObservedInputs

MOST_FILES = 30
"""How many of the files that a trial read are listed."""


@dataclass(frozen=True)
class Checked:
    """What `--check` found out about one study."""

    ended: Ended
    facts: dict[str, Any]
    """The trial's arm, seed and command, with either the failure or the settings, metrics and files read."""

    @property
    def exit_code(self) -> int:
        return self.ended.exit_code

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints: the study's question if there is one, or else the facts."""
        if self.ended.question:
            return self.ended.as_json()
        return {"name": self.ended.record.manifest.name, **self.facts}


class ProgressOnly:
    """An `Observer` that only shows progress. A report of one trial must not replace the whole study's report."""

    def __init__(self, display: Display) -> None:
        self.display = display

    def turn_ended(self, changed: list[ScheduledTrial]) -> None:
        self.display.update(changed)

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None:
        return

    def study_ended(self, study: StudyRuns) -> None:
        return

    study_interrupted = study_ended


def check_studies(studies: list[Study], options: Options, console: Console) -> list[Checked]:
    """Run the first trial of each study, and print what was found. The trials are stored like any other."""
    if options.retrain:
        raise InputError("--check runs one trial, and --retrain discards a whole study. Leave one out.")
    with join_store(options.store) as driver, closing(open_executor(options)) as executor:
        plans = plan_studies(studies, executor, options, console, driver)
        scheduler = Scheduler(executor, driver, options, console.print)
        for plan in plans:
            show_command_lines(plan, console)
        runs = [_start_first_run(plan, scheduler) for plan in plans]
        display = Display(console, scheduler)
        with stop_signals() as stop, display.showing():
            scheduler.run(ProgressOnly(display), stop)
    checked = [Checked(Ended.from_study(run.study), _facts(run)) for run in runs]
    for run, found in zip(runs, checked, strict=True):
        console.print("\n".join(["", *_lines(run, found)]), soft_wrap=True)
    return checked


def _start_first_run(plan: Plan, scheduler: Scheduler) -> Run:
    """Start the one run that `--check` trains: the baseline arm on the study's first seed.

    A tuned baseline runs its first search point instead. A study with only a search runs its own recipe.
    """
    study = scheduler.add_study(plan, [])
    arm = plan.study.arms.get(plan.study.baseline or "") or plan.study.variant("the recipe", {})
    planned = plan.arm(arm, plan.study.seeds[:1])
    if search := plan.tuned.get(arm.name):
        first_point = Narrowing(search.space).next_point([])
        assert first_point
        planned = plan_point(plan, search, 0, first_point)
    run, *_ = study.add(planned)
    study.start(run)
    return run


def _facts(run: Run) -> dict[str, Any]:
    """The `Checked.facts` of a run that has ended."""
    result, trial, ledger = run.result, run.trial, run.study.ledger
    command = ""
    if isinstance(trial, CommandLine):
        command = trial.command_line(ledger)
    facts = {"arm": run.arm.info.name, "seed": run.repeat.seed, "command": command}
    if result is None:
        return facts | {"failure": run.reason or "it did not finish"}
    settings = {}
    if command:
        for key, value in flatten(run.arm.info.recipe).items():
            settings[key] = _describe_arrival(value, result.arrivals.get(key))
    files = trial.files_read(ledger) if isinstance(trial, ObservedInputs) else []
    return facts | {"settings": settings, "metrics": _metrics(result), "files": files}


def _describe_arrival(value: Any, arrival: Arrival | None) -> str:
    """Say in words how one setting's value reached a script. `arrival` is None if that was not observed."""
    given = json.dumps(value)
    if arrival is None:
        return f"{given} was given, and what the script made of it could not be seen"
    if arrival.how == "left out":
        return f"{given} gives no argument, so the script's default applied, which could not be seen"
    if arrival.how == "ignored":
        return f"{given} was given, and the script's parser passed it over"
    words = f"the script took {json.dumps(arrival.value)}"
    if arrival.respelt is not None:
        words += f", spelt as its parser asks: {arrival.respelt or 'no argument'}"
    return words


def _metrics(result: Result) -> list[dict[str, Any]]:
    """The split, name, value and origin of each metric of a result, without the total scores."""
    metrics = []
    for key, value in result.metrics.items():
        split, task, name = key.split("/", 2)
        if task == OVERALL:
            continue
        if task != ONLY_TASK:
            name = f"{task} {name}"
        metrics.append({"split": split, "name": name, "value": value, "origin": result.origins.get(key, "")})
    return metrics


def _lines(run: Run, checked: Checked) -> list[str]:
    """The lines that `--check` prints for one study."""
    facts, result = checked.facts, run.result
    if checked.ended.question:
        return [checked.ended.question_text]
    if result is None:
        details = run.failure.details if run.failure else ""
        return [f"{run.label} FAILED: {facts['failure']}.", details]
    heading = f"{run.label}."
    if isinstance(run.trial, ChosenMetric):
        heading += " " + run.trial.explain_score(result).splitlines()[0]
    lines = [heading]
    if facts["settings"]:
        lines.append("Settings:")
        lines += [f"  {key}: {text}" for key, text in facts["settings"].items()]
    lines.append("Metrics:")
    lines += map(_metric_line, facts["metrics"])
    files = facts["files"]
    if files:
        lines.append("Files that it read:")
        lines += [f"  {name}" for name in files[:MOST_FILES]]
    if len(files) > MOST_FILES:
        lines.append(f"  and {len(files) - MOST_FILES:,} more")
    lines += [f"note: {note}" for note in _notes(run, result)]
    lines.append("This trial is stored, and counts toward the study.")
    return lines


def _metric_line(metric: dict[str, Any]) -> str:
    value = "undefined" if metric["value"] is None else f"{metric['value']:.6g}"
    # The objective is stored under dev, even if its name says that it is a test metric.
    split = "test" if split_of(metric["name"]) == "test" else metric["split"]
    line = f"  {metric['name']} ({split}) = {value}"
    if metric["origin"]:
        line += f", from {metric['origin']}"
    return line


def _notes(run: Run, result: Result) -> list[str]:
    notes = list(result.notes)
    if result.crash:
        notes.append(f"It printed a traceback: {result.crash}")
    if run.study.manifest.seed_passed is False:
        notes.append("The command has no {seed}, so the script gets no seed.")
    return notes
