"""Print how each trial ended, and what the user should know about its score. Nothing is said twice."""

import os

from rich.console import Console

from harness.driver.runs import Run, StudyRuns
from harness.records import Result, score_name, shown_metric
from harness.trainers.capabilities import ChosenMetric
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
        for run in changed:
            if run.result:
                self._explain(run, run.result)
            # A trial that several runs share is announced once.
            if run.scheduled and run is run.scheduled.runs[0]:
                self._announce_end(run)

    def _is_news(self, *topic: object) -> bool:
        """True the first time that a topic comes up, and False after that."""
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

    def _announce_end(self, run: Run) -> None:
        assert run.scheduled
        if run.question and run.study.question:
            return  # The question is asked once, when the study has stopped.
        if run.state == "failed" and self._is_news(run, "failed"):
            self._announce_failure(run)
        elif run.state == "pruned":
            self.console.print(f"{run.label}: pruned after epoch {run.scheduled.progress[0]}", style="dim")
        elif run.result and run.scheduled.outcome:
            self.console.print(_trained_line(run, run.result), style="dim", soft_wrap=True)

    def _announce_failure(self, run: Run) -> None:
        if not self._is_news(run.study, failure_pattern(run.reason)):
            self.console.print(f"{run.label} FAILED in the same way.", style="red")
            return
        self.console.print(f"{run.label} FAILED: {run.reason}.", style="red")
        # The output of a user's own process is the user's to read.
        if run.failure and run.failure.details and run.failure.in_child_process:
            self.console.print(run.failure.details.rstrip(), style="dim", soft_wrap=True)


def _trained_line(run: Run, result: Result) -> str:
    score = shown_metric(result.tasks).sign * (result.metrics[score_name("dev")] or 0)
    line = f"{run.label}: score {score:.4f}, trained for {duration(result.training_seconds(run.tag))}"
    folders = [path for path in run.trial.model_files(run.study.ledger, result) if path.is_dir()]
    if folders:
        line += f"; its files are in {os.path.relpath(folders[0])}"
    return line
