"""Record what the scheduler does: print each trial's end, mirror the runs in MLflow, and write the reports."""

import os
from functools import partial

from rich.console import Console

from harness.driver.options import Options
from harness.driver.progress import Display
from harness.driver.questions import question_text
from harness.driver.scheduler import Run, ScheduledTrial, StudyRuns
from harness.driver.status_writer import StatusWriter
from harness.records import Result, score_name
from harness.spec.study import Study
from harness.store.archive import archive_study
from harness.store.mirror import StudyMirror, TrialUpdate
from harness.store.tracker import Tracker
from harness.wording import duration, failure_pattern

SCORE = score_name("dev")
LAST_FIGURE_SECONDS = 7.0
"""What a figure that is just begun, the page and the last logging may take."""


class Recorder:
    """The scheduler's `Observer`."""

    def __init__(
        self, tracker: Tracker, display: Display, options: Options, console: Console, may_repeat: bool
    ) -> None:
        self.tracker, self.display, self.options, self.console = tracker, display, options, console
        self.may_repeat = may_repeat
        self.to_repeat: list[Study] = []
        """The studies that get no report yet, because a file was edited between their trials."""
        self._logged: set[Run] = set()
        self._said: set[object] = set()
        self._latest_update: dict[Run, list[TrialUpdate]] = {}
        self._status = StatusWriter()

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None:
        self.tracker.describe(study.manifest)
        self._status.update(study, runs, self.display.seconds_left)
        if study.question and not study.done and self._is_news(study, "waiting"):
            self.console.print(
                f"{study.plan.study.name}: {study.question}. Its running trials are left to finish."
            )
        for run in runs:
            replaces_old_run = self.options.retrain and run not in self._logged
            self._mirror(run, replaces_old_run)
            self._logged.add(run)
            if result := run.result:
                self._explain(run, result)
            if run.scheduled and run is run.scheduled.runs[0]:
                self._announce(run, run.scheduled)

    def _is_news(self, *what: object) -> bool:
        known = what in self._said
        self._said.add(what)
        return not known

    def _mirror(self, run: Run, replaces_old_run: bool) -> None:
        """An update holds the whole curve, so one that is still waiting is dropped for the next."""
        update, manifest = _update(run), run.study.manifest
        if replaces_old_run:
            self.tracker.submit(manifest, lambda mirror: mirror.discard(update.arm, update.seed, update.key))
        self._latest_update.pop(run, []).clear()
        waiting = [update]
        if run.is_running:
            self._latest_update[run] = waiting
        self.tracker.submit(manifest, partial(_send, waiting))

    def _explain(self, run: Run, result: Result) -> None:
        sentence = run.trial.explain(result)
        if sentence and self._is_news(run.study, *(task.metric for task in result.tasks.values())):
            self.console.print(f"{run.study.plan.study.name}: {sentence}", soft_wrap=True)
        if result.crash and self._is_news(run, "crash"):
            warning = f"warning: {run.label} printed a traceback, and still exited with 0: {result.crash}"
            self.console.print(warning, style="yellow")
        for note in result.notes:
            if note not in run.study.plan.notes and self._is_news(run.study, note):
                self.console.print(f"note: {note}", style="dim")

    def _announce(self, run: Run, scheduled: ScheduledTrial) -> None:
        if run.question and run.study.question:
            return  # It is asked once, when the study has stopped.
        if run.state == "failed" and self._is_news(run, "failed"):
            new = self._is_news(run.study, failure_pattern(run.reason))
            self.console.print(
                f"{run.label} FAILED{f': {run.reason}' if new else ' in the same way'}.", style="red"
            )
            if new and run.failure and run.failure.details and run.trial.runs_user_code:
                self.console.print(run.failure.details.rstrip(), style="dim", soft_wrap=True)
        elif run.state == "pruned":
            self.console.print(f"{run.label}: pruned after epoch {scheduled.progress[0]}", style="dim")
        elif (result := run.result) and run.outcome:
            seconds = result.seconds or sum(
                epoch.seconds for epoch in result.epochs if epoch.trained_by == run.tag
            )
            kept = [
                path for path in run.trial.model_files(run.study.scheduler.ledger, result) if path.is_dir()
            ]
            files = f"; its files are in {os.path.relpath(kept[0])}" if kept else ""
            # A user's metric is shown as it is, even where lower is better.
            sign = next((task.scale[0] for task in result.tasks.values() if task.scale), 1)
            score = sign * (result.metrics[SCORE] or 0)
            line = f"{run.label}: score {score:.4f}, trained for {duration(seconds)}{files}"
            self.console.print(line, style="dim", soft_wrap=True)

    def turn_ended(self, changed: list[ScheduledTrial]) -> None:
        self.display.update(changed)

    def study_ended(self, study: StudyRuns) -> None:
        from analysis.writing import write_report

        name, edits = (
            study.plan.study.name,
            study.plan.trainer.edits(run.trial for run in study.runs if run.result),
        )
        if edits.between_trials and self.may_repeat and study.done and not study.halted:
            self.console.print(f"{name}: {edits.between_trials} changed between its trials.", style="yellow")
            self.to_repeat.append(study.plan.study)
            self.study_interrupted(study)
            return
        if edits.between_trials:
            study.note(
                f"These results come from different versions of {edits.between_trials}, which changed between trials."
            )
        elif edits.after_trials:
            study.note(
                f"{edits.after_trials} changed after these trials had read it. The next run trains them again."
            )
        for note in dict.fromkeys(note for run in study.runs if run.result for note in run.result.notes):
            study.note(note)
        self.tracker.describe(study.manifest)
        self._status.end(study, study.done)
        archive_study(study.scheduler.ledger, record := study.record())
        report = write_report(
            record,
            self.options.out,
            figures=self.options.figures,
            deadline=self.options.budget.overrun(LAST_FIGURE_SECONDS),
        )
        if study.halted:
            self.console.print(f"{name}: stopped, because {study.halted}.", style="bold red")
            if study.question:
                self.console.print(question_text(study), soft_wrap=True)
        else:
            report.show(self.console)
        for remark in filter(None, (strategy.remark() for strategy in study.strategies)):
            self.console.print(remark)
        state = (
            "failed"
            if any(run.state == "failed" for run in study.runs)
            else "complete"
            if study.done
            else "unfinished"
        )
        self.tracker.submit(
            study.manifest, lambda mirror: mirror.finish(state, report.markdown, report.folder, report.files)
        )
        if self.options.figures and not report.has_all_figures:
            self.console.print(
                "The budget left no time for some figures. python -m analysis.report draws them."
            )
        if study.done:
            study.plan.choice.forget()
        else:
            self.console.print(
                f"{name}: nothing more fits the budget. The same command goes on from here.", style="bold"
            )

    def study_interrupted(self, study: StudyRuns) -> None:
        self._status.end(study, done=False)
        archive_study(study.scheduler.ledger, study.record())
        self.tracker.submit(study.manifest, lambda mirror: mirror.finish("unfinished", "", None, []))


def _update(run: Run) -> TrialUpdate:
    result, trial = run.result, run.trial
    hashes = {
        f"data.{name}.{split}": value
        for name, task in (result.tasks if result else trial.infos).items()
        for split, value in task.hashes.items()
    }
    return TrialUpdate(
        arm=run.arm.info.name,
        seed=run.seed,
        key=trial.key,
        state="running" if run.is_running else run.state,
        params=run.arm.params | hashes | {"arm": run.arm.info.name, "seed": run.seed},
        config=trial.model_dump(mode="json"),
        epochs=tuple(run.history()),
        result=result,
        predictions=run.study.scheduler.ledger.predictions(trial.key, result)
        if result and result.has_predictions
        else None,
        reason=run.reason,
        details=run.failure.details if run.failure else "",
        attachments=partial(trial.attachments, run.study.scheduler.ledger),
    )


def _send(waiting: list[TrialUpdate], mirror: StudyMirror) -> None:
    """`waiting` is empty if a later update has replaced the one that it held."""
    for update in waiting[:]:
        mirror.update(update)
