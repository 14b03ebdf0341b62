"""One study from its plan to its report."""

from pathlib import Path

import optuna
from rich.console import Console

from harness.driver.arm_trials import ArmTrials
from harness.driver.entries import Entries, Entry
from harness.driver.plan import Plan
from harness.driver.progress import duration
from harness.driver.runner import Runner, Work
from harness.driver.search import SearchRun
from harness.records import score_name
from harness.store.tracker import Tracker

SCORE = score_name("dev")


class StudyRun:
    def __init__(self, plan: Plan, runner: Runner, console: Console) -> None:
        self.plan, self.console = plan, console
        self.entries = Entries(plan, runner)
        self.search: SearchRun | None = None
        self.arm_trials: ArmTrials | None = None
        self.closed = False
        entries = [entry for arm in plan.arms for entry in self.entries.add(arm)]
        # Seed by seed, so that an unfinished study already has a whole table.
        for entry in sorted(entries, key=lambda entry: plan.study.seeds.index(entry.seed)):
            self.entries.start(entry)

    def connect(self, storage: optuna.storages.RDBStorage) -> None:
        if self.plan.arms:
            self.arm_trials = ArmTrials(storage, self.plan.study.name)
        if self.plan.search:
            self.search = SearchRun(self.entries, storage)

    @property
    def done(self) -> bool:
        drawing = self.search is not None and not self.search.confirming
        return not drawing and all(entry.state != "unfinished" for entry in self.entries.all)

    @property
    def failed(self) -> bool:
        return any(entry.state == "failed" for entry in self.entries.all)

    @property
    def cost_to_come(self) -> float:
        """Of the trials that its search has yet to draw."""
        if self.search is None or self.search.confirming:
            return 0
        settings = self.search.settings
        trials = self.search.undrawn * settings.seeds + settings.confirm * len(self.plan.study.seeds)
        return trials * self.plan.point_cost

    def advance(self, changed: list[Work], tracker: Tracker) -> None:
        self.entries.mark_changed(changed)
        if self.search and not self.entries.runner.stopping:
            self.search.advance()
        for entry in self.entries.log(tracker):
            if entry.state != "unfinished":
                self._ended(entry)

    def _ended(self, entry: Entry) -> None:
        work, result = entry.work, entry.result
        if self.arm_trials and entry.arm.info.role == "arm":
            self.arm_trials.enter(
                entry.tag, entry.arm.info.name, entry.seed, result.metrics[SCORE] if result else None
            )
        if work is None or work.payer != entry.tag:
            return
        if entry.state == "failed":
            self.console.print(f"{work.label} FAILED: {entry.reason}.", style="red")
            if work.outcome and work.outcome.details and self.plan.study.file.trainer:
                self.console.print(work.outcome.details.rstrip(), style="dim")
        elif entry.state == "pruned":
            self.console.print(f"{work.label}: pruned after epoch {work.progress[0]}", style="dim")
        elif result and work.outcome:
            paid = sum(epoch.seconds for epoch in result.epochs if epoch.payer == entry.tag)
            self.console.print(
                f"{work.label}: score {result.metrics[SCORE]:.4f}, trained for {duration(paid)}", style="dim"
            )

    def report(self, tracker: Tracker, out: Path, figures: bool) -> None:
        from analysis.writing import write_report

        report = write_report(self.entries.record(), out, figures=figures)
        report.show(self.console)
        if self.search and self.search.exhausted:
            self.console.print(
                f"The search space held only {len(self.search.points)} points, and all were tried."
            )
        state = "failed" if self.failed else "complete"
        tracker.submit(
            self.entries.manifest,
            lambda runs: runs.finish(state, report.markdown, report.folder, report.files),
        )
        self.plan.scale.forget()
        self.closed = True

    def abandon(self, changed: list[Work], tracker: Tracker) -> None:
        """Leave no run looking alive."""
        self.entries.mark_changed(changed)
        self.entries.log(tracker)
        tracker.submit(self.entries.manifest, lambda runs: runs.finish("unfinished", "", None, []))
