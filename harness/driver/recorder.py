"""Record what the scheduler does: keep each study's record, mirror the record in MLflow, and write the report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.console import Console

from harness.driver.announcer import Announcer
from harness.driver.halting import OTHER_INPUTS
from harness.driver.mirrors import Mirrors
from harness.driver.progress import Display
from harness.driver.questions import question_text
from harness.driver.record_keeper import RecordKeeper
from harness.driver.runs import Run, ScheduledStep, ScheduledTrial, StudyRuns
from harness.driver.steps import step_notes
from harness.files import digest, digest_file
from harness.options import Options
from harness.spec.study import Study
from harness.store.drivers import exclusive
from harness.store.mirror import StudyMirror, TrialUpdate
from harness.store.record import StoredTrial
from harness.trainers.capabilities import Edits, WatchesEdits, known_tasks_of

LAST_FIGURE_SECONDS = 7.0
"""No figure is begun with less of the budget left than this, which covers one figure, the page and the logging."""


class Recorder:
    """The scheduler's `Observer` for a whole study."""

    def __init__(
        self, mirrors: Mirrors, display: Display, options: Options, console: Console, may_repeat: bool
    ) -> None:
        """With `may_repeat`, a study whose files were edited between trials goes to `to_repeat`, and gets no report."""
        self.mirrors, self.tracker = mirrors, mirrors.tracker
        self.display, self.options, self.console = display, options, console
        self.may_repeat = may_repeat
        self.to_repeat: list[Study] = []
        """The studies that get no report yet, because a file was edited between their trials."""
        self.to_plan_again: list[Study] = []
        """The studies to plan again, because another command filled one of their keys using different inputs."""
        self._announcer = Announcer(console)
        self._keepers: dict[StudyRuns, RecordKeeper] = {}
        self._logged: set[Run] = set()
        self._waiting_update: dict[Run, list[TrialUpdate]] = {}

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None:
        if study not in self._keepers:
            self._keepers[study] = RecordKeeper(study)
        self._keepers[study].update(runs, self.display.seconds_left)
        self._describe(study)
        for run in runs:
            self._mirror(run)
            if run.state != "unfinished":
                self.mirrors.run_ended(run)
        for step in study.changed_steps:
            self._mirror_step(study, step)
        self._announcer.announce(study, runs)
        study.changed_steps.clear()

    def turn_ended(self, changed: list[ScheduledTrial]) -> None:
        self.display.update(changed)
        if self.display.scheduler.running:
            self.mirrors.load_more()

    def study_ended(self, study: StudyRuns) -> None:
        if study.halted == OTHER_INPUTS:
            self.console.print(f"{study.name}: {OTHER_INPUTS}, so this one trains its own.", style="yellow")
            self.to_plan_again.append(study.plan.study)
            self.study_interrupted(study)
            return
        edits = _edits(study)
        if edits.between_trials and self.may_repeat and study.done and not study.halted:
            self.console.print(
                f"{study.name}: {edits.between_trials} changed between its trials.", style="yellow"
            )
            self.to_repeat.append(study.plan.study)
            self.study_interrupted(study)
            return
        _add_last_notes(study, edits)
        self._finish_record(study, study.done)
        self._describe(study)
        if study.plan.study.gate:
            self._end_without_report(study)
        else:
            self._report(study)
        if study.done:
            study.plan.choice.forget()
        else:
            self.console.print(
                f"{study.name}: nothing more fits the budget. The same command goes on from here.",
                style="bold",
            )

    def study_interrupted(self, study: StudyRuns) -> None:
        self._finish_record(study, done=False)
        self._finish_mirror(study, "unfinished")

    def _finish_mirror(
        self,
        study: StudyRuns,
        state: str,
        table: str = "",
        folder: Path | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        """Queue the end of a study's run in MLflow. `StudyMirror.finish` describes the arguments."""
        self.tracker.submit(study.manifest, lambda mirror: mirror.finish(state, table, folder, list(files)))
        self.mirrors.contents[study.name] = digest(
            state,
            self._keepers[study].writer.run_id,
            study.manifest.model_dump(mode="json"),
            [run.stored().entry for run in study.runs],
            [step.entry() for step in study.steps],
            list(map(digest_file, files)),
        )

    def _finish_record(self, study: StudyRuns, done: bool) -> None:
        try:
            self._keepers[study].finish(done)
        except OSError as error:
            self.console.print(
                f"warning: the record of '{study.name}' could not be brought up to date ({error.strerror}). Every "
                "finished result is kept. Free some space, and run the same command, which writes the record.",
                style="yellow",
            )

    def _say_why_halted(self, study: StudyRuns) -> None:
        self.console.print(f"{study.name}: stopped, because {study.halted}.", style="bold red")
        if study.question:
            self.console.print(question_text(study), soft_wrap=True)

    def _end_without_report(self, study: StudyRuns) -> None:
        """End a gate's study. The gate prints an answer in the place of a table."""
        if study.halted:
            self._say_why_halted(study)
        self._finish_mirror(study, _final_state(study))

    def _report(self, study: StudyRuns) -> None:
        from analysis.writing import write_index, write_report

        deadline = self.options.budget.deadline(LAST_FIGURE_SECONDS)
        report = write_report(
            study.record(),
            self.options.out,
            figures=self.options.figures,
            deadline=deadline,
            console=None if study.halted else self.console,
        )
        with exclusive(study.ledger.root):
            write_index(self.options.out)  # Another driver may have finished a report at the same moment.
        if study.halted:
            self._say_why_halted(study)
        else:
            report.show_ending(self.console)
        for remark in study.remarks:
            self.console.print(remark)
        self._finish_mirror(study, _final_state(study), report.markdown, report.folder, report.files)
        if self.options.figures and not report.has_all_figures:
            self.console.print(
                "The budget left no time for some figures. python -m analysis.report draws them."
            )

    def _describe(self, study: StudyRuns) -> None:
        self.tracker.describe(study.manifest, self._keepers[study].writer.run_id)

    def _mirror(self, run: Run) -> None:
        """Queue a run's update for MLflow. An update holds the whole curve, so it replaces the run's unsent update."""
        update, manifest = _update(run), run.study.manifest
        if self.options.retrain and run not in self._logged:
            self.tracker.submit(manifest, lambda mirror: mirror.discard(update.stored))
        self._logged.add(run)
        self._waiting_update.pop(run, []).clear()
        waiting = [update]
        if run.is_running:
            self._waiting_update[run] = waiting
        self.tracker.submit(manifest, partial(_send, waiting))

    def _mirror_step(self, study: StudyRuns, step: ScheduledStep) -> None:
        """Queue a step's update for MLflow, unless the step has never started."""
        if step.since or step.result:
            update = _step_update(study, step)
            self.tracker.submit(study.manifest, lambda mirror: mirror.update(update))


def _edits(study: StudyRuns) -> Edits:
    trainer = study.plan.trainer
    if not isinstance(trainer, WatchesEdits):
        return Edits()
    return trainer.edits(run.trial for run in study.runs if run.result)


def _add_last_notes(study: StudyRuns, edits: Edits) -> None:
    """Add the notes that are known only when a study's last trial has ended."""
    if edits.between_trials:
        study.note(
            f"These results come from different versions of {edits.between_trials}, which changed between trials."
        )
    elif edits.after_trials:
        study.note(
            f"{edits.after_trials} changed after these trials had read it. The next run trains them again."
        )
    for note in step_notes(study):
        study.note(note)
    for run in study.runs:
        if run.result:
            for note in run.result.notes:
                study.note(note)


def _final_state(study: StudyRuns) -> str:
    if any(run.state == "failed" for run in study.runs):
        return "failed"
    return "complete" if study.done else "unfinished"


def _update(run: Run) -> TrialUpdate:
    trial = run.trial
    tasks = run.result.tasks if run.result else known_tasks_of(trial)
    hashes = {
        f"data.{name}.{split}": value for name, task in tasks.items() for split, value in task.hashes.items()
    }
    repeat = {name: number for name, number in run.repeat._asdict().items() if number is not None}
    return TrialUpdate(
        stored=run.stored(),
        params=run.arm.params | hashes | {"arm": run.arm.info.name} | repeat,
        config=trial.redacted().model_dump(mode="json"),
        epochs=tuple(run.history()),
        traceback=run.failure.details if run.failure else "",
        attachments=partial(trial.attachments, run.study.ledger),
    )


def _step_update(study: StudyRuns, scheduled: ScheduledStep) -> TrialUpdate:
    step, entry = scheduled.step, scheduled.entry()
    stored = StoredTrial(
        step.label,
        step.trial.repeat,
        step.trial.key,
        entry["state"],
        entry.get("reason", ""),
        result=scheduled.result,
    )
    return TrialUpdate(
        stored=stored,
        params={"step": step.name, **step.params},
        config=step.trial.redacted().model_dump(mode="json"),
        attachments=partial(step.trial.attachments, study.ledger),
        is_step=True,
    )


def _send(waiting: list[TrialUpdate], mirror: StudyMirror) -> None:
    """Send the update in `waiting` to MLflow. The list is empty if a newer update has replaced its only item."""
    for update in waiting[:]:
        mirror.update(update)
