"""Print how each trial ended, and what the user should know about its score. Nothing is said twice."""

import os
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from harness.driver.runs import Run, ScheduledStep, StudyRuns
from harness.records import Result, score_name, shown_metric
from harness.trainers.capabilities import ChosenMetric
from harness.trainers.job import Outcome
from harness.wording import duration, failure_pattern


class Announcer:
    """Prints news of the runs of all a command's studies."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._said: set[object] = set()

    def announce(self, study: StudyRuns, changed: list[Run]) -> None:
        """Print whatever is new about a study's changed runs."""
        if study.question and not study.done and self._is_news(study, "waiting"):
            self.console.print(f"{study.name}: {study.question}. Its running trials are left to finish.")
        for step in study.changed_steps:
            self._announce_step(study, step)
        for run in changed:
            if run.result:
                self._explain(run, run.result)
            # A trial that several runs share is announced once.
            if run.scheduled and run is run.scheduled.runs[0]:
                self._announce_end(run)

    def _is_news(self, *topic: object) -> bool:
        """Whether the announcer meets this `topic` for the first time. The call records the topic as seen."""
        known = topic in self._said
        self._said.add(topic)
        return not known

    def _explain(self, run: Run, result: Result) -> None:
        metrics = [task.metric for task in result.tasks.values()]
        if isinstance(run.trial, ChosenMetric) and self._is_news(run.study, *metrics):
            self.console.print(f"{run.study.name}: {run.trial.explain_score(result)}", soft_wrap=True)
        if result.crash and self._is_news(run, "crash"):
            warning = f"warning: {run.label} printed a traceback, and still exited with 0: {result.crash}"
            self.console.print(warning, style="yellow")
        for note in result.notes:
            if note not in run.study.plan.notes and self._is_news(run.study, note):
                self.console.print(f"note: {note}", style="dim")

    def _announce_step(self, study: StudyRuns, step: ScheduledStep) -> None:
        if step.outcome is None or step.is_pending or not self._is_news(step, step.since):
            return
        if step.state == "failed":
            self._announce_failure(study, step.label, step.outcome)
            self.console.print("The trials that need it fail too.", style="red")
        elif step.result:
            line = f"{step.label}: ran for {duration(step.result.seconds)}"
            line += _folder_clause(step.trial.model_files(study.ledger, step.result))
            self.console.print(line, style="dim", soft_wrap=True)

    def _announce_end(self, run: Run) -> None:
        assert run.scheduled
        if run.scheduled.failed_step:
            return  # The step's failure is announced once, for all who need it.
        if run.question and run.study.question:
            return  # The question is asked once, when the study has stopped.
        if run.state == "failed" and self._is_news(run, "failed"):
            self._announce_failure(
                run.study, run.label, run.failure or Outcome(state="failed", reason=run.reason)
            )
        elif run.state == "pruned" and not run.study.plan.study.gate:
            self.console.print(f"{run.label}: pruned after epoch {run.scheduled.progress[0]}", style="dim")
        elif run.result and run.scheduled.outcome:
            self.console.print(_trained_line(run, run.result), style="dim", soft_wrap=True)

    def _announce_failure(self, study: StudyRuns, label: str, failure: Outcome) -> None:
        if not self._is_news(study, failure_pattern(failure.reason)):
            self.console.print(f"{label} FAILED in the same way.", style="red")
            return
        self.console.print(f"{label} FAILED: {failure.reason}.", style="red")
        # The output of a user's own process is the user's to read.
        if failure.details and failure.in_child_process:
            self.console.print(failure.details.rstrip(), style="dim", soft_wrap=True)


def _trained_line(run: Run, result: Result) -> str:
    outcome = "missed the target"
    if not result.missed:
        outcome = f"score {shown_metric(result.tasks).sign * (result.metrics[score_name('dev')] or 0):.4f}"
    line = f"{run.label}: {outcome}, trained for {duration(result.training_seconds(run.tag))}"
    return line + _folder_clause(run.trial.model_files(run.study.ledger, result))


def _folder_clause(model_files: Iterable[Path]) -> str:
    """The end of a line that says where a finished trial's folder is. Empty if the trial has no folder."""
    folders = [path for path in model_files if path.is_dir()]
    return f"; its files are in {os.path.relpath(folders[0])}" if folders else ""
