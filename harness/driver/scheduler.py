"""The scheduler runs the trials that strategies ask for, keeps the workers busy, and trains no epoch twice.

Two trials share an epoch exactly when both have the same key for that epoch. A trial waits while a running trial has
yet to reach any shared epoch, and then starts from the last checkpoint that the two have in common.

A step that trials need is queued ahead of them, once. Those trials stay in the queue until the step is complete, so
they hold no worker.

The trials of the store's other drivers count in the same way. A trial that one of them is training stays in the queue,
and is complete once the result is in the store. If that driver dies first, the trial runs here.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from harness.driver.executors.base import Executor, JobQueue, SharedDevices
from harness.driver.families import Families
from harness.driver.halting import FIRST_POINTS, Watchdog
from harness.driver.interruptions import Interruptions
from harness.driver.neighbours import Neighbours
from harness.driver.plan import Plan
from harness.driver.retraining import Retrainer
from harness.driver.runs import Run, ScheduledStep, ScheduledTrial, StudyRuns
from harness.driver.strategies.base import Strategy
from harness.errors import HarnessError
from harness.options import Options
from harness.records import Result
from harness.store import checkpoints
from harness.store.claims import Claim
from harness.store.drivers import Driver
from harness.store.ledger import Ledger
from harness.trainers.capabilities import (
    ObservedInputs,
    Resumable,
    Step,
    WatchesEdits,
    epoch_keys_of,
    epochs_done_by,
    steps_of,
)
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Trial

TURN_SECONDS = 0.25
MAX_CRASHES = 4
"""How often a trial's worker may die within one epoch before the trial itself is blamed."""
LEAST_ROOM = 1_000_000
"""The free bytes that any job needs, for its claim and its result."""
LAST_SECONDS = 1.0
"""How long past the budget trials may run, since a trial that was expected to fit may be about to end."""
WORTH_STARTING_SECONDS = 5.0
"""The least budget with which a resumable trial is started. With less, the trial would do nothing but load."""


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

    def __init__(
        self, executor: Executor, driver: Driver, options: Options, say: Callable[[str], None]
    ) -> None:
        self.executor, self.options, self.say = executor, options, say
        self.driver = driver
        self.ledger = Ledger(driver.root)
        self.disk = checkpoints.DiskBudget(self.ledger, options.disk_budget_gb, self._needed_files, say)
        self.trials: dict[str, ScheduledTrial] = {}
        """Every trial that a run has asked for, by result key."""
        self.steps: dict[str, ScheduledStep] = {}
        """Every step of those trials, by result key."""
        self.waiting: dict[ScheduledTrial, None] = {}
        """The queue, as an ordered set."""
        self.running: dict[str, ScheduledTrial] = {}
        """The running trials, by job id."""
        self._studies: dict[StudyRuns, _Steering] = {}
        """The studies that have not ended."""
        self._stopping = self._has_left_jobs = False
        self._cuda_graphs = options.cuda_graphs
        self._neighbours = Neighbours(driver)
        self._families = Families(self.ledger, self._neighbours)
        self._retrainer = Retrainer(self.ledger, driver)
        self._interruptions = Interruptions(self.ledger)
        self._held_up: set[ScheduledTrial] = set()
        """The waiting trials that could have started at the last `launch`, had another command not been in the way."""
        self._finished_elsewhere: dict[ScheduledTrial, None] = {}
        """The waiting trials whose results another command has stored, until the next turn takes them in."""
        self._with_other_inputs: set[ScheduledTrial] = set()
        """The trials whose keys now hold results for other files or variables. Their studies are planned again."""
        self._adopted: set[str] = set()
        """The ids of the jobs that another driver started."""
        self._say_once = cache(say)
        self._changed: dict[ScheduledTrial, None] = {}
        self._finished_keys: list[str] = []
        """The keys under which trials have written checkpoints that the disk budget has yet to count."""

    @property
    def slots(self) -> int:
        return self.executor.slots

    @property
    def seconds_to_come(self) -> float:
        """An upper bound on the cost of the runs that strategies may still add, in the units of `Cost.seconds`."""
        strategies = (strategy for steering in self._studies.values() for strategy in steering.strategies)
        return sum(strategy.seconds_to_come for strategy in strategies)

    def add_study(self, plan: Plan, strategies: Sequence[Strategy]) -> StudyRuns:
        """Add a study to the scheduler, and queue the first trials of its `strategies`."""
        study = StudyRuns(plan, self)
        self._studies[study] = _Steering(strategies, Watchdog(study))
        for strategy in strategies:
            strategy.start(study)
        self._review(study)
        if math.isfinite(self.options.budget.seconds):
            # Every arm of every study gets its first seeds before any arm gets more.
            by_place = sorted(self.waiting, key=_earliest_place)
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
                elif self.waiting and not (self.running or self._changed or self._held_up):
                    break  # Nothing that is left fits the budget.
            self._wind_down()
            for study in list(self._studies):
                observer.runs_changed(study, study.take_changed())
                observer.study_ended(study)
                del self._studies[study]
        except BaseException:
            if stop.is_set() and self.options.is_detached:
                self._leave_jobs()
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
        # By now the strategies have asked for their next trials, so the steps of those are not evicted.
        self._enforce_disk_budget()
        observer.turn_ended(changed)

    def _enforce_disk_budget(self) -> None:
        if self._finished_keys:
            self.disk.enforce(self._finished_keys)
            self._finished_keys = []

    def _review(self, study: StudyRuns) -> None:
        """Halt a study if need be, and note whether more runs are to come."""
        strategies, watchdog = self._studies[study]
        watchdog.check()
        for scheduled in self._with_other_inputs:
            if scheduled in study.steps or any(run.study is study for run in scheduled.runs):
                watchdog.halt_for_other_inputs()
        study.has_all_runs = all(strategy.done for strategy in strategies)

    # The queue

    def enqueue(self, run: Run) -> None:
        trial = run.trial
        parts = (trial, *(step.trial for step in steps_of(trial)))
        if self.options.retrain:
            for part in parts:
                self._retrainer.discard(part, run.study.plan.discarded)
        self.driver.use(key for part in parts for key in (part.key, *epoch_keys_of(part)))
        steps = [self._step_of(run, step) for step in steps_of(trial)]
        if trial.key not in self.trials:
            self.trials[trial.key] = self._look_up(ScheduledTrial(trial), run)
        scheduled = run.scheduled = self.trials[trial.key]
        scheduled.runs.append(run)
        if scheduled.state == "idle":
            self._queue_after(steps, scheduled)
        if scheduled.state != "waiting":
            run.study.mark_changed(run)

    def _look_up(self, scheduled: ScheduledTrial, run: Run) -> ScheduledTrial:
        """Register a trial or a step that is new to this command, and return it.

        If the store holds a result that `run` can reuse, `scheduled` is marked as complete.
        """
        self._families.add(scheduled)
        scheduled.needs = [self.steps[step.trial.key] for step in steps_of(scheduled.trial)]
        result = self.ledger.result(scheduled.trial.key)
        if result and _can_reuse(scheduled, run):
            self._complete(scheduled, result)
        return scheduled

    def _step_of(self, run: Run, step: Step) -> ScheduledStep:
        """List one of a run's steps in the run's study, without queueing the step."""
        key = step.trial.key
        if key not in self.steps:
            self.steps[key] = ScheduledStep(step.trial, step=step, asked_by=run)
            self._look_up(self.steps[key], run)
        scheduled = self.steps[key]
        if scheduled not in run.study.steps:
            run.study.steps[scheduled] = run.study.changed_steps[scheduled] = None
        return scheduled

    def _queue_after(self, steps: list[ScheduledStep], scheduled: ScheduledTrial) -> None:
        """Queue the unfinished `steps`, and then the trial that needs them. A failed step fails the trial at once."""
        for step in steps:
            if step.state == "failed":
                _fail_for(step, scheduled)
                return
        self._neighbours.declare_need(scheduled)  # From here on, no other driver evicts the steps' files.
        for step in steps:
            # While no trial needed the step, its files may have been evicted.
            if step.state == "complete" and not step.wanted and not step.step.is_made(self.ledger):
                step.state, step.result = "idle", None
                self.say(f"{step.label} runs again, because its files were deleted or changed.")
                self._mark_changed(step)
            if step.state == "idle":
                self._queue(step)
            step.needed_by[scheduled] = None
        self._queue(scheduled)

    def _queue(self, scheduled: ScheduledTrial) -> None:
        self._neighbours.declare_need(scheduled)
        scheduled.state = "waiting"
        self.waiting[scheduled] = None

    def release(self, scheduled: ScheduledTrial) -> None:
        for unwanted in (part for part in (scheduled, *scheduled.needs) if not part.wanted):
            if unwanted.job:
                unwanted.job.lease.unlink(missing_ok=True)
            elif unwanted.state == "waiting":
                unwanted.state = "idle"
                del self.waiting[unwanted]
                self._neighbours.withdraw_need(unwanted)

    def move_to_front(self, runs: Iterable[Run]) -> None:
        trials = [run.scheduled for run in runs if run.scheduled]
        first = [part for trial in trials for part in (*trial.needs, trial) if part in self.waiting]
        self.waiting = dict.fromkeys(first) | self.waiting

    def has_free_worker(self) -> bool:
        self.launch()
        # A search then draws the same points as it would alone.
        return self._has_room and len(self.running) + len(self._held_up) < self.slots

    @property
    def _has_room(self) -> bool:
        return not self._stopping and len(self.running) < self.slots

    # Starting jobs

    def launch(self) -> None:
        """Give each free worker the first waiting trial that can start."""
        self._held_up = {scheduled for scheduled in self._finished_elsewhere if scheduled in self.waiting}
        self._adopt_orphans()
        while self._has_room and self.waiting:
            with self._neighbours.watching():
                job = self._claim_next()
            if job is None:
                return
            self.executor.submit(job)

    def _claim_next(self) -> Job | None:
        """Claim the first trial that can start, and return its job."""
        scheduled = self._next_ready()
        if scheduled is None:
            return None
        if isinstance(self.executor, SharedDevices) and not self.executor.reserve_worker():
            self._say_once("Other commands on this machine are using GPUs, so trials take turns with theirs.")
            self._held_up.add(scheduled)
            return None
        trial = scheduled.trial
        self.disk.make_room(max(trial.cost.disk_bytes, LEAST_ROOM), scheduled.label)
        job = self._job_for(scheduled, uuid.uuid4().hex)
        scheduled.progress = epochs_done_by(trial, self.ledger), 0
        self._neighbours.claim(job.id, scheduled, self._locks(trial), isinstance(self.executor, JobQueue))
        self._set_running(scheduled, job)
        return job

    def _next_ready(self) -> ScheduledTrial | None:
        """The first waiting trial that can start now, or None.

        A trial can start if its steps are complete, it fits the budget, no other command has claimed or finished it,
        and no running trial holds one of its epochs or locks.
        """
        claimed = self._claimed_epochs()
        held_locks = {lock for scheduled in self.running.values() for lock in self._locks(scheduled.trial)}
        others_claims = self._neighbours.claims_by_name()
        for scheduled in self.waiting:
            if scheduled in self._held_up or scheduled in self._with_other_inputs:
                continue
            if any(step.state != "complete" for step in scheduled.needs):
                continue
            if not claimed.isdisjoint(scheduled.epoch_keys):
                continue
            if held_locks and not held_locks.isdisjoint(self._locks(scheduled.trial)):
                continue
            if self._is_left_to_others(scheduled, others_claims):
                self._held_up.add(scheduled)
            elif self._fits_budget(scheduled):
                return scheduled
        return None

    def _is_left_to_others(self, scheduled: ScheduledTrial, claims: dict[str, Claim]) -> bool:
        """Whether another command has finished a trial, or holds the trial, one of its epochs or one of its locks."""
        if claims:
            names = (scheduled.trial.key, *scheduled.epoch_keys, *self._locks(scheduled.trial))
            claim = next((claims[name] for name in names if name in claims), None)
            if claim:
                self._neighbours.revoke_unless_running(claim)
                holder = self._neighbours.holder_of(claim)
                if holder:
                    self._say_once(f"Sharing work with {holder}: what it trains is not trained here.")
                return True
        if self._stored_result(scheduled):
            self._finished_elsewhere[scheduled] = None
        return scheduled in self._finished_elsewhere

    def _adopt_orphans(self) -> None:
        """Take over the jobs that a driver which has ended left in a cluster's queue, if their trials wait here."""
        if not isinstance(self.executor, JobQueue) or self._stopping or not self.waiting:
            return
        with self._neighbours.watching():
            for orphan in self._neighbours.orphans():
                scheduled = self.trials.get(orphan.key) or self.steps.get(orphan.key)
                if scheduled is None or scheduled not in self.waiting:
                    continue
                self._say_once("Adopting the jobs that an earlier command left in the queue.")
                self._neighbours.adopt(orphan)
                job = self._job_for(scheduled, orphan.files.id)
                scheduled.progress = job.files.progress() or (orphan.terms.epochs_done, 0)
                self._adopted.add(job.id)
                self._set_running(scheduled, job)
                self.executor.adopt(job)

    def _claimed_epochs(self) -> set[str]:
        return {key for scheduled in self.running.values() for key in scheduled.epochs_ahead}

    def _locks(self, trial: Trial) -> set[str]:
        return trial.locks(self.ledger) if isinstance(trial, ObservedInputs) else set()

    def _fits_budget(self, scheduled: ScheduledTrial) -> bool:
        """Whether the rest of the budget lets a trial finish, or reach a point to resume from."""
        left = self.options.budget.left
        if math.isinf(left):
            return True
        trial, needed = scheduled.trial, scheduled.expected_seconds()
        if isinstance(trial, Resumable):
            if trial.can_resume(self.ledger):
                return left > WORTH_STARTING_SECONDS
            needed = max(needed, 1.25 * trial.seconds_already_run(self.ledger))
        return left > needed

    def _job_for(self, scheduled: ScheduledTrial, job_id: str) -> Job:
        return Job(
            id=job_id,
            trained_by=scheduled.first_run.tag,
            store=self.ledger.root,
            trial=scheduled.trial,
            also_measure=self._families.measurements(scheduled),
            threads=self.executor.threads,
            checkpoint_seconds=60 * self.options.checkpoint_minutes,
            cuda_graphs=self._cuda_graphs,
        )

    def _set_running(self, scheduled: ScheduledTrial, job: Job) -> None:
        scheduled.state = "running"
        scheduled.job = job
        scheduled.since = time.time()
        del self.waiting[scheduled]
        self.running[job.id] = scheduled
        for run in scheduled.runs:
            first_runs = run.study.first_runs
            if len(first_runs) < FIRST_POINTS and run not in first_runs:
                first_runs.append(run)
        self._mark_changed(scheduled)

    # Following jobs

    def _mark_changed(self, scheduled: ScheduledTrial) -> None:
        self._changed[scheduled] = None
        for run in scheduled.runs:
            if not run.cancelled:
                run.study.mark_changed(run)
        if isinstance(scheduled, ScheduledStep):
            for study in self._studies:
                if scheduled in study.steps:
                    study.changed_steps[scheduled] = None

    def _collect(self) -> list[ScheduledTrial]:
        """Wait a moment for the workers. Returns the trials whose state or number of epochs has changed."""
        self._take_results_of_others()
        is_idle = (self.running or self._held_up) and not self._changed
        for job_id, outcome in self.executor.wait(TURN_SECONDS if is_idle else 0):
            self._job_ended(self.running.pop(job_id), outcome)
        for scheduled in self.running.values():
            assert scheduled.job
            epochs_before = scheduled.progress[0]
            scheduled.progress = scheduled.job.files.progress() or scheduled.progress
            if scheduled.progress[0] != epochs_before:
                self._mark_changed(scheduled)
                self._drop_checkpoints(scheduled, scheduled.progress[0])
        changed, self._changed = list(self._changed), {}
        return changed

    def _stored_result(self, scheduled: ScheduledTrial) -> Result | None:
        result = self.ledger.result(scheduled.trial.key)
        if result and isinstance(scheduled, ScheduledStep) and not scheduled.step.is_made(self.ledger):
            return None  # That result is from before the step's files were evicted.
        return result

    def _take_results_of_others(self) -> None:
        """Complete the waiting trials that other commands have finished, if the results hold for this command too."""
        finished, self._finished_elsewhere = self._finished_elsewhere, {}
        for scheduled in finished:
            result = self._stored_result(scheduled)
            if result is None or scheduled not in self.waiting:
                continue
            self._mark_changed(scheduled)
            if not _can_reuse(scheduled, scheduled.first_run):
                self._with_other_inputs.add(scheduled)
                continue
            del self.waiting[scheduled]
            self._complete(scheduled, result)
            self._drop_checkpoints(scheduled, len(scheduled.epoch_keys))
            self._neighbours.withdraw_need(scheduled)

    def _job_ended(self, scheduled: ScheduledTrial, outcome: Outcome) -> None:
        job = scheduled.job
        assert job
        scheduled.progress = job.files.progress() or scheduled.progress
        self._neighbours.release(job.id)
        result = self._stored_result(scheduled)
        if job.id in self._adopted and not (result and _can_reuse(scheduled, scheduled.first_run)):
            # The job had another command's variables and options, so neither its result nor its failure is this one's.
            result, outcome = None, Outcome(state="stopped")
        scheduled.job, scheduled.outcome = None, outcome
        if result:
            self._complete(scheduled, result)
        self._mark_changed(scheduled)
        if result:
            self._drop_checkpoints(scheduled, len(scheduled.epoch_keys))
            self._finished_keys += [scheduled.trial.key, *scheduled.epoch_keys]
            checkpoints.touch(self._step_files(scheduled))
        elif outcome.state in ("failed", "out_of_memory"):
            scheduled.state = "failed"
        elif not scheduled.wanted:
            scheduled.state = "idle"
            self._drop_checkpoints(scheduled, scheduled.progress[0] + 1)
        else:
            self._retry(scheduled, outcome)
        if not scheduled.is_pending:
            self._neighbours.withdraw_need(scheduled)
        if isinstance(scheduled, ScheduledStep) and scheduled.state == "failed":
            self._fail_those_who_need(scheduled)

    def _fail_those_who_need(self, step: ScheduledStep) -> None:
        """Fail the trials that wait for a failed step, and drop the other steps that only those trials needed."""
        waiting = [scheduled for scheduled in step.needed_by if scheduled.state == "waiting"]
        for scheduled in waiting:
            del self.waiting[scheduled]
            _fail_for(step, scheduled)
            self._neighbours.withdraw_need(scheduled)
            self._mark_changed(scheduled)
        for other in {other: None for scheduled in waiting for other in scheduled.needs}:
            self.release(other)

    def _complete(self, scheduled: ScheduledTrial, result: Result) -> None:
        scheduled.state, scheduled.result = "complete", result
        checkpoints.mark(scheduled.trial.model_files(self.ledger, result), "model")

    def _retry(self, scheduled: ScheduledTrial, outcome: Outcome) -> None:
        """Put a trial back at the head of the queue, unless the trial keeps killing its workers."""
        reason = self._reason_to_give_up(scheduled, outcome)
        if reason:
            scheduled.state = "failed"
            scheduled.outcome = Outcome(state="failed", reason=reason, details=outcome.details)
            return
        scheduled.state = "waiting"
        self.waiting = {scheduled: None, **self.waiting}
        if outcome.state == "disk_full":
            self.disk.recover_from_full_disk(outcome.reason)
        elif outcome.state in ("crashed", "interrupted", "out_of_time") and not self._stopping:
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

    def _reason_to_give_up(self, scheduled: ScheduledTrial, outcome: Outcome) -> str:
        """Count a job that ended without a result, and return why its trial should be given up.

        Returns an empty string if the trial should run again.
        """
        if outcome.state in ("stopped", "collided", "no_graphs", "disk_full"):
            return ""
        if outcome.state in ("interrupted", "out_of_time"):
            return self._interruptions.reason_to_give_up(scheduled, outcome)
        epoch = scheduled.progress[0]
        scheduled.crashes.append(epoch)
        if scheduled.crashes.count(epoch) < MAX_CRASHES:
            return ""
        fix = "lower batch_size or --workers"
        if self.options.slurm is not None:
            fix = "lower batch_size, or raise --mem in --slurm"
        return (
            f"{outcome.reason or 'its result could not be read'}, {MAX_CRASHES} times in one epoch. That is "
            f"usually the system ending it for want of memory: {fix}"
        )

    def _drop_checkpoints(self, scheduled: ScheduledTrial, epochs: int) -> None:
        if not scheduled.epoch_keys:
            return
        with self._neighbours.watching():
            claimed = self._claimed_epochs() | self._neighbours.claimed_epochs()
            self._families.drop_checkpoints(scheduled, epochs, claimed)

    @contextmanager
    def _needed_files(self) -> Iterator[set[Path]]:
        unfinished = [*self.waiting, *self.running.values()]
        step_files = {path for scheduled in unfinished for path in self._step_files(scheduled)}
        with self._neighbours.watching():
            own = self._families.resume_files(unfinished) | step_files
            yield own | self._neighbours.needed_files(self.ledger)

    def _step_files(self, scheduled: ScheduledTrial) -> list[Path]:
        """The folders of a trial's finished steps."""
        return [
            path
            for step in scheduled.needs
            if step.result
            for path in step.trial.model_files(self.ledger, step.result)
        ]

    def _leave_jobs(self) -> None:
        """Let a cluster's running jobs go on without this driver, so that the next driver can adopt them."""
        if isinstance(self.executor, JobQueue):
            self.executor.leave_jobs()
            self._forget_running()
            self._has_left_jobs = True

    def _forget_running(self) -> None:
        for scheduled in self.running.values():
            scheduled.state, scheduled.job = "waiting", None
            self.waiting[scheduled] = None
            self._mark_changed(scheduled)
        self.running = {}

    def _wind_down(self) -> None:
        """Tell the running jobs to save and stop, and wait until they have ended.

        Harness errors and file errors on the way are ignored, so that they do not hide the error that caused the stop.
        """
        self._stopping = True
        for scheduled in self.running.values():
            assert scheduled.job
            scheduled.job.lease.unlink(missing_ok=True)
        with suppress(KeyboardInterrupt, HarnessError, OSError):
            while self.running:
                self._collect()
        self._forget_running()
        with suppress(HarnessError, OSError):
            if not self._has_left_jobs:
                with self._neighbours.watching():
                    self._neighbours.stop_orphans_of(self.driver.studies)
            self._enforce_disk_budget()


def _can_reuse(scheduled: ScheduledTrial, run: Run) -> bool:
    """Whether the result that the store holds under a trial's key is the one that a run would get by training."""
    trainer = run.study.plan.trainer
    return not isinstance(trainer, WatchesEdits) or trainer.can_reuse(scheduled.trial)


def _earliest_place(scheduled: ScheduledTrial) -> int:
    """The lowest `Run.place` among the runs that wait for a trial or a step."""
    if isinstance(scheduled, ScheduledStep):
        return min(map(_earliest_place, scheduled.needed_by))
    return min(run.place for run in scheduled.runs)


def _fail_for(step: ScheduledStep, scheduled: ScheduledTrial) -> None:
    """Fail a trial that needs a failed step."""
    assert step.outcome
    reason = f"the step {step.step.label} failed: {step.outcome.reason}"
    scheduled.state, scheduled.outcome = "failed", Outcome(state="failed", reason=reason)
    scheduled.failed_step = step
