"""The scheduler runs the trials that strategies ask for, keeps the workers busy, and trains no epoch twice.

Two trials share an epoch exactly when both have the same key for that epoch. A trial waits while a running trial has
yet to reach any shared epoch, and then starts from the last checkpoint that the two have in common.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from harness.driver.executors.base import Executor
from harness.driver.families import Families
from harness.driver.halting import FIRST_POINTS, Watchdog
from harness.driver.plan import Plan
from harness.driver.retraining import Retrainer
from harness.driver.runs import Run, ScheduledTrial, StudyRuns
from harness.driver.strategies.base import Strategy
from harness.errors import HarnessError
from harness.options import Options
from harness.records import Result
from harness.store import checkpoints
from harness.store.ledger import Ledger
from harness.trainers.capabilities import ObservedInputs, Resumable, epochs_done_by
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Trial

TURN_SECONDS = 0.25
MAX_CRASHES = 4
"""How often a trial's worker may die within one epoch before the trial itself is blamed."""
LAST_SECONDS = 1.0
"""How long past the budget trials may run, since a trial that was expected to fit may be about to end."""
WORTH_STARTING_SECONDS = 5.0
"""With less of the budget left, a resumable trial would do nothing but load."""


class Observer(Protocol):
    """Hears of the scheduler's progress, in order to show, record and report it."""

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None:
        """Called on every turn, with the runs whose state or number of epochs has changed."""

    def turn_ended(self, changed: list[ScheduledTrial]) -> None:
        """Called after every turn, with the trials of all studies that have changed."""

    def study_ended(self, study: StudyRuns) -> None:
        """Called when a study is done or halted, or when the budget is spent."""

    def study_interrupted(self, study: StudyRuns) -> None:
        """Called for each unfinished study after a signal or an error."""


class _Steering(NamedTuple):
    """One study's strategies, and the watchdog that may halt the study."""

    strategies: Sequence[Strategy]
    watchdog: Watchdog


class Scheduler:
    """Drives all the studies of one command, on one set of workers. To a study, this is the `Dispatcher`."""

    def __init__(self, executor: Executor, options: Options, say: Callable[[str], None]) -> None:
        self.executor, self.options, self.say = executor, options, say
        self.ledger = Ledger(options.store.resolve())
        self.disk = checkpoints.DiskBudget(self.ledger, options.disk_budget_gb, self._needed_files, say)
        self.trials: dict[str, ScheduledTrial] = {}
        """Every trial that a run has asked for, by result key."""
        self.waiting: dict[ScheduledTrial, None] = {}
        """The queue, as an ordered set."""
        self.running: dict[str, ScheduledTrial] = {}
        """The running trials, by job id."""
        self._studies: dict[StudyRuns, _Steering] = {}
        """The studies that have not ended."""
        self._stopping = False
        self._cuda_graphs = options.cuda_graphs
        self._families = Families(self.ledger)
        self._retrainer = Retrainer(self.ledger)
        self._changed: dict[ScheduledTrial, None] = {}

    @property
    def slots(self) -> int:
        return self.executor.slots

    @property
    def seconds_to_come(self) -> float:
        """An upper bound on the cost of the runs that strategies may still add, in the units of `Cost.seconds`."""
        strategies = (strategy for steering in self._studies.values() for strategy in steering.strategies)
        return sum(strategy.seconds_to_come for strategy in strategies)

    def add_study(self, plan: Plan, strategies: Sequence[Strategy]) -> StudyRuns:
        """Take on a study, and queue the trials that its strategies know at once."""
        study = StudyRuns(plan, self)
        self._studies[study] = _Steering(strategies, Watchdog(study))
        for strategy in strategies:
            strategy.start(study)
        self._review(study)
        if math.isfinite(self.options.budget.seconds):
            # Every arm of every study gets its first seeds before any arm gets more.
            by_place = sorted(self.waiting, key=lambda scheduled: min(run.place for run in scheduled.runs))
            self.waiting = dict.fromkeys(by_place)
        return study

    def run(self, observer: Observer, stop: threading.Event) -> None:
        """Run until every study has ended. When the budget is spent, the studies end as they are.

        Raises:
            KeyboardInterrupt: `stop` was set. The workers have saved their work by then.
        """
        try:
            while self._studies and self.options.budget.left > -LAST_SECONDS:
                self._take_turn(observer, stop)
                ended = next((study for study in self._studies if study.done), None)
                if ended:
                    observer.study_ended(ended)
                    del self._studies[ended]
                elif self.waiting and not self.running and not self._changed:
                    break  # Nothing that is left fits the budget.
            self._wind_down()
            for study in list(self._studies):
                observer.runs_changed(study, study.take_changed())
                observer.study_ended(study)
                del self._studies[study]
        except BaseException:
            self._wind_down()
            for study in self._studies:
                observer.runs_changed(study, study.take_changed())
                observer.study_interrupted(study)
            raise

    def _take_turn(self, observer: Observer, stop: threading.Event) -> None:
        """Collect what the workers have done, let the strategies react, and fill the free workers."""
        changed = self._collect()
        if stop.is_set():
            self.say("Saving and stopping. Press Ctrl-C again to stop at once.")
            raise KeyboardInterrupt("The same command continues from here.")
        for study in self._studies:
            self._review(study)
        self.launch()
        for study, steering in self._studies.items():
            if not study.halted:
                for strategy in steering.strategies:
                    strategy.advance(study)
            # A strategy may have added runs whose results were in the store.
            self._review(study)
            observer.runs_changed(study, study.take_changed())
        self.launch()
        observer.turn_ended(changed)

    def _review(self, study: StudyRuns) -> None:
        """Halt a study if need be, and note whether more runs are to come."""
        strategies, watchdog = self._studies[study]
        watchdog.check()
        study.has_all_runs = all(strategy.done for strategy in strategies)

    # The queue

    def enqueue(self, run: Run) -> None:
        trial = run.trial
        if self.options.retrain:
            self._retrainer.discard(trial, run.study.plan.discarded)
        if trial.key not in self.trials:
            self.trials[trial.key] = self._look_up(trial)
        scheduled = run.scheduled = self.trials[trial.key]
        scheduled.runs.append(run)
        if scheduled.state == "idle":
            scheduled.state = "waiting"
            self.waiting[scheduled] = None
        elif scheduled.state != "waiting":
            run.study.mark_changed(run)

    def _look_up(self, trial: Trial) -> ScheduledTrial:
        scheduled = ScheduledTrial(trial)
        self._families.add(scheduled)
        result = self.ledger.result(trial.key)
        if result:
            self._complete(scheduled, result)
        return scheduled

    def release(self, scheduled: ScheduledTrial) -> None:
        if scheduled.wanted:
            return
        if scheduled.job:
            scheduled.job.lease.unlink(missing_ok=True)
        elif scheduled.state == "waiting":
            scheduled.state = "idle"
            del self.waiting[scheduled]

    def move_to_front(self, runs: Iterable[Run]) -> None:
        first = [run.scheduled for run in runs if run.scheduled and run.scheduled in self.waiting]
        self.waiting = dict.fromkeys(first) | self.waiting

    def has_free_worker(self) -> bool:
        self.launch()
        return self._has_room

    @property
    def _has_room(self) -> bool:
        return not self._stopping and len(self.running) < self.slots

    # Starting jobs

    def launch(self) -> None:
        """Give each free worker the first waiting trial that can start."""
        while self._has_room:
            scheduled = self._next_ready()
            if scheduled is None:
                return
            self._submit(scheduled)

    def _next_ready(self) -> ScheduledTrial | None:
        """The first waiting trial that fits the budget, and needs no epoch or lock that a running trial has."""
        claimed = self._claimed_epochs()
        held_locks = {lock for scheduled in self.running.values() for lock in self._locks(scheduled.trial)}
        for scheduled in self.waiting:
            if not claimed.isdisjoint(scheduled.epoch_keys):
                continue
            if held_locks and not held_locks.isdisjoint(self._locks(scheduled.trial)):
                continue
            if self._fits_budget(scheduled):
                return scheduled
        return None

    def _claimed_epochs(self) -> set[str]:
        return {key for scheduled in self.running.values() for key in scheduled.epochs_ahead}

    def _locks(self, trial: Trial) -> set[str]:
        return trial.locks(self.ledger) if isinstance(trial, ObservedInputs) else set()

    def _fits_budget(self, scheduled: ScheduledTrial) -> bool:
        """Whether the rest of the budget lets a trial finish, or reach a point to resume from."""
        left = self.options.budget.left
        if math.isinf(left):
            return True
        trial, run = scheduled.trial, scheduled.runs[0]
        needed = run.study.expected_seconds(run.arm.info.name)
        if isinstance(trial, Resumable):
            if trial.can_resume(self.ledger):
                return left > WORTH_STARTING_SECONDS
            needed = max(needed, 1.25 * trial.seconds_already_run(self.ledger))
        return left > needed

    def _submit(self, scheduled: ScheduledTrial) -> None:
        trial = scheduled.trial
        self.disk.make_room(trial.cost.disk_bytes, scheduled.label)
        job = Job(
            id=uuid.uuid4().hex,
            trained_by=scheduled.runs[0].tag,
            store=self.ledger.root,
            trial=trial,
            also_measure=self._families.measurements(scheduled),
            threads=self.executor.threads,
            checkpoint_seconds=60 * self.options.checkpoint_minutes,
            cuda_graphs=self._cuda_graphs,
        )
        job.lease.parent.mkdir(exist_ok=True)
        job.lease.touch()
        scheduled.state = "running"
        scheduled.job = job
        scheduled.progress = epochs_done_by(trial, self.ledger), 0
        scheduled.since = time.time()
        del self.waiting[scheduled]
        self.running[job.id] = scheduled
        for run in scheduled.runs:
            first_runs = run.study.first_runs
            if len(first_runs) < FIRST_POINTS and run not in first_runs:
                first_runs.append(run)
        self._mark_changed(scheduled)
        self.executor.submit(job)

    # Following jobs

    def _mark_changed(self, scheduled: ScheduledTrial) -> None:
        self._changed[scheduled] = None
        for run in scheduled.runs:
            if not run.cancelled:
                run.study.mark_changed(run)

    def _collect(self) -> list[ScheduledTrial]:
        """Wait a moment for the workers. Returns the trials whose state or number of epochs has changed."""
        is_idle = self.running and not self._changed
        for job_id, outcome in self.executor.wait(TURN_SECONDS if is_idle else 0):
            self._job_ended(self.running.pop(job_id), outcome)
        for scheduled in self.running.values():
            assert scheduled.job
            epochs_before = scheduled.progress[0]
            scheduled.progress = scheduled.job.progress() or scheduled.progress
            if scheduled.progress[0] != epochs_before:
                self._mark_changed(scheduled)
                self._drop_checkpoints(scheduled, scheduled.progress[0])
        changed, self._changed = list(self._changed), {}
        return changed

    def _job_ended(self, scheduled: ScheduledTrial, outcome: Outcome) -> None:
        job = scheduled.job
        assert job
        scheduled.progress = job.progress() or scheduled.progress
        for path in (job.lease, job.progress_file):
            path.unlink(missing_ok=True)
        scheduled.job, scheduled.outcome = None, outcome
        result = self.ledger.result(scheduled.trial.key)
        if result:
            self._complete(scheduled, result)
        self._mark_changed(scheduled)
        if result:
            self._drop_checkpoints(scheduled, len(scheduled.epoch_keys))
            self.disk.enforce([scheduled.trial.key, *scheduled.epoch_keys])
        elif outcome.state in ("failed", "out_of_memory"):
            scheduled.state = "failed"
        elif not scheduled.wanted:
            scheduled.state = "idle"
            self._drop_checkpoints(scheduled, scheduled.progress[0] + 1)
        else:
            self._retry(scheduled, outcome)

    def _complete(self, scheduled: ScheduledTrial, result: Result) -> None:
        scheduled.state, scheduled.result = "complete", result
        checkpoints.mark(scheduled.trial.model_files(self.ledger, result), "model")

    def _retry(self, scheduled: ScheduledTrial, outcome: Outcome) -> None:
        """Put a trial back at the head of the queue, unless the trial keeps killing its workers."""
        epoch = scheduled.progress[0]
        if outcome.state not in ("stopped", "collided", "no_graphs"):
            scheduled.crashes.append(epoch)
        if outcome.state != "disk_full" and scheduled.crashes.count(epoch) >= MAX_CRASHES:
            reason = (
                f"{outcome.reason or 'its result could not be read'}, {MAX_CRASHES} times in one epoch. That is "
                "usually the system ending it for want of memory: lower batch_size or --workers"
            )
            scheduled.state, scheduled.outcome = "failed", Outcome(state="failed", reason=reason)
            return
        scheduled.state = "waiting"
        self.waiting = {scheduled: None, **self.waiting}
        if outcome.state == "disk_full":
            self.disk.recover_from_full_disk(outcome.reason)
        elif outcome.state == "crashed" and not self._stopping:
            self.say(f"{scheduled.label}: {outcome.reason}. It resumes from its last checkpoint.")
        elif outcome.state == "no_graphs" and self._cuda_graphs:
            self._cuda_graphs = False
            self.say(
                f"{scheduled.label}: a step could not be captured as a CUDA graph ({outcome.reason}). It resumes "
                "in a new worker, and trials now run without graphs, as with --no-cuda-graphs. That is slower."
            )
        elif outcome.state == "collided":
            self.say(
                f"{scheduled.label}: {outcome.reason}, so it will run again, and trials now run one at a time."
            )

    def _drop_checkpoints(self, scheduled: ScheduledTrial, epochs: int) -> None:
        self._families.drop_checkpoints(scheduled, epochs, self._claimed_epochs())

    def _needed_files(self) -> set[Path]:
        return self._families.resume_files([*self.waiting, *self.running.values()])

    def _wind_down(self) -> None:
        """Let the workers save and end. The error that led here matters more than any error met on the way."""
        self._stopping = True
        for scheduled in self.running.values():
            assert scheduled.job
            scheduled.job.lease.unlink(missing_ok=True)
        with suppress(KeyboardInterrupt, HarnessError, OSError):
            while self.running:
                self._collect()
        for scheduled in self.running.values():
            scheduled.state, scheduled.job = "waiting", None
            self._mark_changed(scheduled)
        self.running = {}
