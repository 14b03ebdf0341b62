"""`--check`: run a study's first trial, and show what it got and what it gave."""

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
from harness.errors import InputError
from harness.options import Options
from harness.records import ONLY_TASK, OVERALL, Arrival, Result
from harness.spec.overrides import flatten
from harness.spec.study import Study
from harness.store.folder import create_store, sole_driver
from harness.store.migration import migrate
from harness.trainers.capabilities import ChosenMetric, CommandLine, ObservedInputs

MOST_FILES = 30


@dataclass(frozen=True)
class Checked:
    """One study's check."""

    ended: Ended
    facts: dict[str, Any]

    @property
    def exit_code(self) -> int:
        return self.ended.exit_code

    def as_json(self) -> dict[str, Any]:
        return (
            self.ended.as_json()
            if self.ended.question
            else {"name": self.ended.record.manifest.name, **self.facts}
        )


class _Progress:
    """An `Observer` that writes no report, since one trial must not replace a whole study's."""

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
    if options.retrain:
        raise InputError("--check runs one trial, and --retrain discards a whole study. Leave one out.")
    create_store(options.store)
    with sole_driver(options.store), closing(open_executor(options)) as executor:
        migrate(options.store)
        plans = plan_studies(studies, executor, options, console)
        scheduler = Scheduler(executor, options, console.print)
        for plan in plans:
            show_command_lines(plan, console)
        runs = [_first_run(plan, scheduler) for plan in plans]
        with stop_signals() as stop, (display := Display(console, scheduler)).showing():
            scheduler.run(_Progress(display), stop)
    checked = [Checked(Ended.of(run.study), _facts(run)) for run in runs]
    for run, found in zip(runs, checked, strict=True):
        console.print("\n".join(["", *_lines(run, found)]), soft_wrap=True)
    return checked


def _first_run(plan: Plan, scheduler: Scheduler) -> Run:
    """The baseline on the first seed, or for a search alone, its recipe as written."""
    study = scheduler.add_study(plan, [])
    arm = plan.study.arms.get(plan.study.baseline or "") or plan.study.variant("the recipe", {})
    run, *_ = study.add(plan.arm(arm, plan.study.seeds[:1]))
    study.start(run)
    return run


def _facts(run: Run) -> dict[str, Any]:
    result, trial, ledger = run.result, run.trial, run.study.ledger
    command = trial.command_line(ledger) if isinstance(trial, CommandLine) else ""
    facts = {"arm": run.arm.info.name, "seed": run.repeat.seed, "command": command}
    if result is None:
        return facts | {"failure": run.reason or "it did not finish"}
    recipe = flatten(run.arm.info.recipe) if facts["command"] else {}
    return facts | {
        "settings": {key: _arrival(value, result.arrivals.get(key)) for key, value in recipe.items()},
        "metrics": _metrics(result),
        "files": trial.files_read(ledger) if isinstance(trial, ObservedInputs) else [],
    }


def _arrival(value: Any, arrival: Arrival | None) -> str:
    if arrival is None:
        return f"{json.dumps(value)} was given, and what the script made of it could not be seen"
    if arrival.how == "left out":
        return (
            f"{json.dumps(value)} gives no argument, so the script's default applied, which could not be seen"
        )
    if arrival.how == "ignored":
        return f"{json.dumps(value)} was given, and the script's parser passed it over"
    spelling = (
        "" if arrival.respelt is None else f", spelt as its parser asks: {arrival.respelt or 'no argument'}"
    )
    return f"the script took {json.dumps(arrival.value)}{spelling}"


def _metrics(result: Result) -> list[dict[str, Any]]:
    found = []
    for key, value in result.metrics.items():
        split, task, name = key.split("/", 2)
        if task != OVERALL:
            name = name if task == ONLY_TASK else f"{task} {name}"
            found.append(
                {"split": split, "name": name, "value": value, "origin": result.origins.get(key, "")}
            )
    return found


def _lines(run: Run, checked: Checked) -> list[str]:
    facts = checked.facts
    if checked.ended.question:
        return [checked.ended.asked]
    if (result := run.result) is None:
        return [f"{run.label} FAILED: {facts['failure']}.", run.failure.details if run.failure else ""]
    lines = [f"{run.label}."]
    if isinstance(run.trial, ChosenMetric):
        lines[0] += " " + run.trial.explain_score(result).splitlines()[0]
    lines += ["Settings:"] * bool(facts["settings"])
    lines += [f"  {key}: {text}" for key, text in facts["settings"].items()]
    lines.append("Metrics:")
    for metric in facts["metrics"]:
        value = "undefined" if metric["value"] is None else f"{metric['value']:.6g}"
        lines.append(
            f"  {metric['name']} ({metric['split']}) = {value}"
            + f", from {metric['origin']}" * bool(metric["origin"])
        )
    if files := facts["files"]:
        lines += ["Files that it read:", *(f"  {name}" for name in files[:MOST_FILES])]
        lines += [f"  and {len(files) - MOST_FILES:,} more"] * (len(files) > MOST_FILES)
    notes = [*result.notes, *([f"It printed a traceback: {result.crash}"] if result.crash else [])]
    if run.study.manifest.seed_passed is False:
        notes.append("The command has no {seed}, so the script gets no seed.")
    return [
        *lines,
        *(f"note: {note}" for note in notes),
        "This trial is stored, and counts toward the study.",
    ]
