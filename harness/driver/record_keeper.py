"""Keep a running study's record in the store up to date."""

import time
from contextlib import suppress
from dataclasses import replace

from harness.driver.progress import position
from harness.driver.runs import Run, StudyRuns
from harness.store.folder import this_driver
from harness.store.record import DriverState, RecordWriter, StoredTrial
from harness.store.study_state import HEARTBEAT_SECONDS, StepState

FRESH_SECONDS = 1.0
"""How often the record of a busy study is written."""
MOST_TIME_SHARE = 0.05
"""The record of a very large study is written less often, so as to take at most this share of the driver's time."""


class RecordKeeper:
    """Writes one study's record as its runs change."""

    def __init__(self, study: StudyRuns) -> None:
        self.study = study
        self.writer = RecordWriter.continuing(study.ledger.root, study.manifest)
        self._cluster_flags = study.plan.options.cluster_flags
        self._ended: dict[Run, StoredTrial] = {}
        self._running: set[Run] = set()
        self._is_stale = True
        self._written_at = 0.0
        self._pause = 0.0

    def update(self, changed: list[Run], seconds_left: float | None) -> None:
        """Take note of the `changed` runs, and write the study's record unless the last write is too recent."""
        for run in changed:
            self._ended.pop(run, None)
        self._running = {run for run in (*self._running, *changed) if run.is_running}
        self._is_stale |= bool(changed or self._running or self.study.changed_steps)
        began = time.time()
        if began - self._written_at < (self._pause if self._is_stale else HEARTBEAT_SECONDS):
            return
        # A full disk is no reason to stop here. The next write makes up for this one.
        with suppress(OSError):
            driver = DriverState(
                began, this_driver(), seconds_left=seconds_left, cluster_flags=self._cluster_flags
            )
            self.writer.write(self.study.manifest, self._trials(), driver, self._steps())
            self._is_stale = False
        self._written_at = time.time()
        self._pause = max(FRESH_SECONDS, (self._written_at - began) / MOST_TIME_SHARE)

    def finish(self, done: bool) -> None:
        """Write the record for the last time in this command. Raises `OSError` if that fails."""
        trials = self._trials()
        driver = DriverState(time.time(), done=done, cluster_flags=self._cluster_flags)
        self.writer.write(self.study.manifest, trials, driver, self._steps())
        self.writer.remove_replaced_results(trials)

    def _steps(self) -> list[StepState]:
        return [step.entry() for step in self.study.steps]

    def _trials(self) -> list[StoredTrial]:
        return [self._ended.get(run) or self._trial(run) for run in self.study.runs]

    def _trial(self, run: Run) -> StoredTrial:
        trial = run.stored()
        if run.scheduled and trial.state == "running":
            return replace(trial, since=run.scheduled.since, progress=position(run.scheduled).words)
        if trial.state != "unfinished":
            self._ended[run] = trial
        return trial
