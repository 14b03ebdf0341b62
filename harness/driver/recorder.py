"""Record what the scheduler does: print each trial's end, mirror the runs in MLflow, and write the reports."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from harness.driver.options import Options
from harness.driver.progress import Display, duration
from harness.driver.scheduler import Run, ScheduledTrial, StudyRuns
from harness.records import StudyRecord, TrialRecord, score_name
from harness.store.mirror import StudyMirror, TrialUpdate
from harness.store.tracker import Tracker

if TYPE_CHECKING:
    import pandas as pd

SCORE = score_name("dev")


class Recorder:
    """The scheduler's `Observer`."""

    def __init__(self, tracker: Tracker, display: Display, options: Options, console: Console) -> None:
        self.tracker, self.display, self.options, self.console = tracker, display, options, console
        self._logged: set[Run] = set()

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None:
        self.tracker.describe(study.manifest)
        for run in runs:
            replaces_old_run = self.options.retrain and run not in self._logged
            self.tracker.submit(study.manifest, partial(_send, _update(run), replaces_old_run))
            self._logged.add(run)
            if run.scheduled and run is run.scheduled.runs[0]:
                self._announce(run, run.scheduled)

    def _announce(self, run: Run, scheduled: ScheduledTrial) -> None:
        if run.state == "failed":
            self.console.print(f"{run.label} FAILED: {run.reason}.", style="red")
            if run.outcome and run.outcome.details and run.trial.runs_user_code:
                self.console.print(run.outcome.details.rstrip(), style="dim")
        elif run.state == "pruned":
            self.console.print(f"{run.label}: pruned after epoch {scheduled.progress[0]}", style="dim")
        elif (result := run.result) and run.outcome:
            seconds = sum(epoch.seconds for epoch in result.epochs if epoch.trained_by == run.tag)
            self.console.print(
                f"{run.label}: score {result.metrics[SCORE]:.4f}, trained for {duration(seconds)}",
                style="dim",
            )

    def turn_ended(self, changed: list[ScheduledTrial]) -> None:
        self.display.update(changed)

    def study_ended(self, study: StudyRuns) -> None:
        from analysis.writing import write_report

        report = write_report(study_record(study), self.options.out, figures=self.options.figures)
        report.show(self.console)
        for remark in filter(None, (strategy.remark() for strategy in study.strategies)):
            self.console.print(remark)
        state = "failed" if any(run.state == "failed" for run in study.runs) else "complete"
        self.tracker.submit(
            study.manifest, lambda mirror: mirror.finish(state, report.markdown, report.folder, report.files)
        )
        study.plan.choice.forget()

    def study_interrupted(self, study: StudyRuns) -> None:
        self.tracker.submit(study.manifest, lambda mirror: mirror.finish("unfinished", "", None, []))


def study_record(study: StudyRuns) -> StudyRecord:
    """The study as the ledger has it, so that a report need not wait for MLflow, which would give the same."""
    ledger = study.scheduler.ledger
    trials = tuple(
        TrialRecord(
            run.arm.info.name,
            run.seed,
            run.state,
            run.reason,
            run.result,
            partial(_read_predictions, ledger.predictions(run.trial.key)),
        )
        for run in study.runs
    )
    return StudyRecord(study.manifest, trials)


def _read_predictions(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_parquet(path, columns=columns)


def _update(run: Run) -> TrialUpdate:
    result, trial = run.result, run.trial
    running = run.state == "unfinished" and run.scheduled is not None and run.scheduled.state == "running"
    hashes = {
        f"data.{name}.{split}": value
        for name, task in (result.tasks if result else trial.infos).items()
        for split, value in task.hashes.items()
    }
    return TrialUpdate(
        arm=run.arm.info.name,
        seed=run.seed,
        key=trial.key,
        state="running" if running else run.state,
        params=run.arm.params | hashes | {"arm": run.arm.info.name, "seed": run.seed},
        config=trial.model_dump(mode="json"),
        epochs=tuple(run.history()),
        result=result,
        predictions=run.study.scheduler.ledger.predictions(trial.key)
        if result and result.has_predictions
        else None,
        reason=run.reason,
        details=run.outcome.details if run.outcome and run.state == "failed" else "",
    )


def _send(update: TrialUpdate, replace: bool, mirror: StudyMirror) -> None:
    if replace:
        mirror.discard(update.arm, update.seed, update.key)
    mirror.update(update)
