"""The scheduler: it runs the trials that strategies ask for, keeps the workers busy, and trains no epoch twice.

Two trials share an epoch exactly when they have the same key for it. A trial waits while a running one is
still to reach any of its epochs, and then starts from the last checkpoint that they have in common.
"""

import math
import signal
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Literal, Protocol

from harness.driver.executors import Executor
from harness.driver.options import Options
from harness.driver.plan import Plan, PlannedArm
from harness.driver.retraining import Retrainer
from harness.errors import HarnessError, NoMetricError, Question, TrialError
from harness.records import ArmInfo, EpochResult, Manifest, Result, State, StudyRecord, TrialRecord
from harness.store import checkpoints
from harness.store.ledger import Ledger
from harness.store.names import trial_tag
from harness.trainers.base import Trial
from harness.trainers.job import Job, Outcome
from harness.wording import failure_pattern

if TYPE_CHECKING:
    from harness.driver.strategies.base import Strategy

TURN_SECONDS = 0.25
MAX_CRASHES = 4
"""Deaths of a trial's worker within one epoch, after which the trial itself is blamed."""


LAST_SECONDS = 1.0
"""How long past the budget trials may run, since one that was expected to fit may be about to end."""
WORTH_STARTING_SECONDS = 5.0
"""With less of the budget left, a trial that can be resumed would only load."""
FIRST_TRIALS, FIRST_POINTS = 3, 8
"""How many of a study's first trials must fail alike for it to stop. A search's random points often diverge."""


@dataclass(eq=False)
class ScheduledTrial:
    """A trial in the queue. There is one for each result key, however many runs want that result."""

    trial: Trial
    runs: list["Run"] = field(default_factory=list)
    """The first names it in messages, and is credited with its training time."""
    state: Literal["idle", "waiting", "running", "complete", "failed"] = "idle"
    job: Job | None = None
    progress: tuple[int, int] = (0, 0)
    """Epochs done, and steps into the next."""
    since: float = 0.0
    """When its job started."""
    outcome: Outcome | None = None
    """How its last job ended. None if this command has run none."""
    result: Result | None = None
    crashes: list[int] = field(default_factory=list)
    """The epoch in which each of its workers died."""

    @property
    def label(self) -> str:
        return self.runs[0].label

    @property
    def wanted(self) -> bool:
        return any(not run.cancelled for run in self.runs)

    @property
    def epochs_ahead(self) -> tuple[str, ...]:
        return self.trial.epoch_keys[self.progress[0] :]


@dataclass(eq=False)
class Run:
    """One arm and seed of one study. It becomes one run in MLflow."""

    study: "StudyRuns"
    arm: PlannedArm
    seed: int
    scheduled: ScheduledTrial | None = None
    cancelled: tuple[State, str] | None = None
    """The state and reason with which a strategy ended it, whatever becomes of its trial."""

    @property
    def trial(self) -> Trial:
        return self.arm.trials[self.seed]

    @property
    def label(self) -> str:
        return f"{self.study.plan.study.name}: {self.arm.info.name}, seed {self.seed}"

    @property
    def place(self) -> int:
        """How many of its arm's seeds come before it."""
        return list(self.study.arms[self.arm.info.name].trials).index(self.seed)

    @cached_property
    def tag(self) -> str:
        return trial_tag(self.study.plan.study.name, self.arm.info.name, self.seed, self.trial.key)

    @cached_property
    def _judged(self) -> Result | TrialError:
        assert self.scheduled and self.scheduled.result
        try:
            return self.trial.judge(self.scheduled.result, self.study.scheduler.ledger)
        except TrialError as error:
            return error

    @property
    def state(self) -> State:
        if self.cancelled:
            return self.cancelled[0]
        return "failed" if self.failure else "complete" if self.result else "unfinished"

    @property
    def is_running(self) -> bool:
        return not self.cancelled and self.scheduled is not None and self.scheduled.state == "running"

    @property
    def failure(self) -> Outcome | None:
        """How its trial failed, or why the trial's result cannot be scored."""
        if self.scheduled and self.scheduled.result and isinstance(error := self._judged, TrialError):
            return Outcome(state="failed", reason=str(error), fatal=isinstance(error, NoMetricError))
        return self.outcome if self.scheduled and self.scheduled.state == "failed" else None

    @property
    def question(self) -> Question | None:
        """What must be answered before its trial's result can be scored."""
        finished = self.scheduled and self.scheduled.result and not self.cancelled
        return self._judged if finished and isinstance(self._judged, Question) else None

    @property
    def outcome(self) -> Outcome | None:
        return self.scheduled.outcome if self.scheduled else None

    @property
    def reason(self) -> str:
        if self.cancelled:
            return self.cancelled[1]
        return failure.reason if (failure := self.failure) else ""

    @property
    def result(self) -> Result | None:
        finished = self.scheduled and self.scheduled.result and not self.cancelled
        return judged if finished and isinstance(judged := self._judged, Result) else None

    def history(self) -> Sequence[EpochResult]:
        return result.epochs if (result := self.result) else self.trial.history(self.study.scheduler.ledger)


class StudyRuns:
    """A study's runs. Its strategies add, start and cancel them."""

    def __init__(self, plan: Plan, scheduler: "Scheduler", strategies: "Sequence[Strategy]") -> None:
        self.plan, self.scheduler, self.strategies = plan, scheduler, strategies
        self.arms: dict[str, ArmInfo] = {}
        self.runs: list[Run] = []
        self.changed: dict[Run, None] = {}
        """The runs whose state or epoch count has changed since `take_changed`."""
        self.durations: dict[str | None, dict[Run, float]] = defaultdict(dict)
        """Of the finished runs, by arm, and under None for all."""
        self.first_runs: list[Run] = []
        """The first few that went to a worker."""
        self.halted = ""
        """Why it was given up, if it was."""
        self.question: Question | None = None
        """What it stopped to ask."""
        self._scored_on: dict[str, Run] = {}
        """By data set, the first run of a user's code that has a score."""
        self._manifest: Manifest | None = None

    def add(self, arm: PlannedArm) -> list[Run]:
        """List an arm in the study, or more seeds of one, with a run for each seed. None is started yet."""
        runs = [Run(self, arm, seed) for seed in arm.trials]
        known = self.arms.get(arm.info.name, arm.info)
        self.arms[arm.info.name] = arm.info.model_copy(update={"trials": known.trials | arm.info.trials})
        self._manifest = None
        self.runs += runs
        return runs

    def start(self, run: Run) -> None:
        self.scheduler.enqueue(run)

    def cancel(self, run: Run, state: State, reason: str = "") -> None:
        """End a run. Its trial stops too, unless another run wants it."""
        run.cancelled, self.changed[run] = (state, reason), None
        if run.scheduled:
            self.scheduler.release(run.scheduled)

    def note(self, text: str) -> None:
        """Add a note to the report."""
        if text not in self.plan.notes:
            self.plan.notes[text], self._manifest = None, None

    def halt_if_broken(self) -> None:
        """Stop to ask where the score is in doubt.

        Also give up a study that has no result, if a trial found no metric or its first trials all failed alike.
        """
        for run in self.changed if not self.halted else ():
            question = run.question or self._other_metric(run)
            if question and not (question.is_lack and any(other.result for other in self.runs)):
                self.question = question
                self._halt(
                    "a trial gave nothing to score" if question.is_lack else "it needs an answer",
                    patient=True,
                )
                return
        failures = [run.failure for run in self.changed if run.failure and not run.question]
        if not failures or self.halted or any(run.result for run in self.runs):
            return
        named = [run for run in self.runs if run.arm.info.role == "arm"]
        # A grid's first arms have most in common, so the last one is tried before the study is given up.
        probe = [run for run in named if run.arm is named[-1].arm][:1]
        self.scheduler.hurry(probe)
        first = [*self.first_runs[: FIRST_TRIALS if named else FIRST_POINTS], *probe]
        reasons = {run.failure and failure_pattern(run.failure.reason) for run in first}
        if any(failure.fatal for failure in failures):
            self._halt("a trial gave nothing to score")
        elif (
            len(self.first_runs) >= (FIRST_TRIALS if named else FIRST_POINTS)
            and len(reasons) == 1
            and all(reasons)
        ):
            self._halt("its first trials all failed in the same way")

    def _other_metric(self, run: Run) -> Question | None:
        """A table cannot compare runs that were each scored on whatever metric they gave."""
        if not (run.result and run.trial.runs_user_code):
            return None
        first = self._scored_on.setdefault(run.arm.info.dataset, run)
        return (
            first.trial.disagreement({first.label: first.result, run.label: run.result})
            if first.result
            else None
        )

    def _halt(self, why: str, patient: bool = False) -> None:
        """If `patient`, the trials that are running finish, since an answer will make them count."""
        self.halted = why
        for run in self.runs:
            if run.state == "unfinished" and not (patient and run.is_running):
                self.cancel(run, "unfinished")

    def take_changed(self) -> list[Run]:
        changed, self.changed = list(self.changed), {}
        return changed

    def record(self) -> StudyRecord:
        """The study as the ledger has it, so that nothing need wait for MLflow, which would give the same."""
        read = self.scheduler.ledger.read_predictions
        trials = (
            TrialRecord(
                run.arm.info.name,
                run.seed,
                run.state,
                run.reason,
                run.result,
                partial(read, run.trial.key, result=run.result),
            )
            for run in self.runs
        )
        return StudyRecord(self.manifest, tuple(trials))

    def expected_seconds(self, arm: str | None = None) -> float:
        """How long a trial of an arm takes, going by its finished trials, or else by the study's. 0 if unknown."""
        # The first on each worker also loads libraries, so it counts only while nothing else is known.
        cold = self.first_runs[: self.scheduler.executor.slots]
        for name, skipped in ((arm, cold), (None, cold), (None, [])):
            if known := [time for run, time in self.durations.get(name, {}).items() if run not in skipped]:
                return fmean(known)
        return 0.0

    def mark_changed(self, run: Run) -> None:
        self.changed[run] = None
        if result := run.result:
            for arm in (run.arm.info.name, None):
                self.durations[arm][run] = result.seconds or sum(epoch.seconds for epoch in result.epochs)

    @property
    def manifest(self) -> Manifest:
        self._manifest = self._manifest or self.plan.manifest(self.arms.values())
        return self._manifest

    @property
    def done(self) -> bool:
        # The last runs are the likeliest to be unfinished.
        ended = (run.state != "unfinished" for run in reversed(self.runs))
        if self.halted:
            return not any(run.is_running for run in self.runs)
        return all(strategy.done for strategy in self.strategies) and all(ended)


class Observer(Protocol):
    """What the scheduler tells of its progress, so that it can be shown, logged and reported."""

    def runs_changed(self, study: StudyRuns, runs: list[Run]) -> None: ...

    def turn_ended(self, changed: list[ScheduledTrial]) -> None: ...

    def study_ended(self, study: StudyRuns) -> None: ...

    def study_interrupted(self, study: StudyRuns) -> None: ...


class Scheduler:
    """Drives all the studies of one command, on one set of workers."""

    def __init__(self, executor: Executor, options: Options, say: Callable[[str], None]) -> None:
        self.executor, self.options, self.say = executor, options, say
        self.ledger = Ledger(options.store.resolve())
        self.disk = checkpoints.DiskBudget(self.ledger, options.disk_budget_gb, self._needed_files, say)
        self.studies: list[StudyRuns] = []
        """Those that have not ended."""
        self.trials: dict[str, ScheduledTrial] = {}
        self.waiting: dict[ScheduledTrial, None] = {}
        self.running: dict[str, ScheduledTrial] = {}
        """By job id."""
        self.stopping = False
        self.cuda_graphs = options.cuda_graphs
        self._families: dict[str, list[ScheduledTrial]] = defaultdict(list)
        """Trials by their first epoch's key. Only the trials of one family can share anything."""
        self.retrainer = Retrainer(self.ledger)
        self._changed: dict[ScheduledTrial, None] = {}

    def add_study(self, plan: Plan, strategies: "Sequence[Strategy]") -> StudyRuns:
        self.studies.append(study := StudyRuns(plan, self, strategies))
        for strategy in strategies:
            strategy.start(study)
        study.halt_if_broken()
        if math.isfinite(self.options.budget.seconds):
            # Every arm of every study gets its first seeds before any gets more.
            self.waiting = dict.fromkeys(
                sorted(self.waiting, key=lambda item: min(run.place for run in item.runs))
            )
        return study

    def run(self, observer: Observer, stop: threading.Event) -> None:
        """The main loop. When the budget is spent, the studies end as they are.

        If `stop` is set, it lets the workers save and raises KeyboardInterrupt.
        """
        try:
            while self.studies and self.options.budget.left > -LAST_SECONDS:
                changed = self._collect()
                if stop.is_set():
                    self.say("Saving and stopping. Press Ctrl-C again to stop at once.")
                    raise KeyboardInterrupt("The same command continues from here.")
                for study in self.studies:
                    study.halt_if_broken()
                self.launch()
                for study in self.studies:
                    for strategy in () if study.halted else study.strategies:
                        strategy.advance(study)
                    study.halt_if_broken()  # A strategy may have added runs whose trials are in the store.
                    observer.runs_changed(study, study.take_changed())
                self.launch()
                observer.turn_ended(changed)
                if ended := next((study for study in self.studies if study.done), None):
                    observer.study_ended(ended)
                    self.studies.remove(ended)
                elif self.waiting and not self.running and not self._changed:
                    break  # Nothing that is left fits the budget.
            self._wind_down()
            while self.studies:
                observer.runs_changed(self.studies[0], self.studies[0].take_changed())
                observer.study_ended(self.studies[0])
                del self.studies[0]
        except BaseException:
            self._wind_down()
            for study in self.studies:
                observer.runs_changed(study, study.take_changed())
                observer.study_interrupted(study)
            raise

    def enqueue(self, run: Run) -> None:
        """Queue a run's trial, unless its result is in the store or on its way."""
        trial = run.trial
        if self.options.retrain:
            self.retrainer.discard(trial, run.study.plan.discarded)
        if trial.key not in self.trials:
            self.trials[trial.key] = self._look_up(trial)
        scheduled = run.scheduled = self.trials[trial.key]
        scheduled.runs.append(run)
        if scheduled.state == "idle":
            scheduled.state, self.waiting[scheduled] = "waiting", None
        elif scheduled.state != "waiting":
            run.study.mark_changed(run)

    def _look_up(self, trial: Trial) -> ScheduledTrial:
        scheduled = ScheduledTrial(trial)
        if trial.epoch_keys:
            self._families[trial.epoch_keys[0]].append(scheduled)
        if result := self.ledger.result(trial.key):
            self._complete(scheduled, result)
        return scheduled

    def release(self, scheduled: ScheduledTrial) -> None:
        """Stop a trial, or take it out of the queue, if no run wants it any longer."""
        if scheduled.wanted:
            return
        if scheduled.job:
            scheduled.job.lease.unlink(missing_ok=True)
        elif scheduled.state == "waiting":
            scheduled.state = "idle"
            del self.waiting[scheduled]

    def hurry(self, runs: Iterable[Run]) -> None:
        """Move these runs' trials to the head of the queue."""
        self.waiting = {
            run.scheduled: None for run in runs if run.scheduled in self.waiting and run.scheduled
        } | self.waiting

    def has_free_worker(self) -> bool:
        """Whether a worker would be idle even with all that can start now started."""
        self.launch()
        return self._has_room

    @property
    def _has_room(self) -> bool:
        return not self.stopping and len(self.running) < self.executor.slots

    def launch(self) -> None:
        """Give each free worker the first waiting trial that needs no lock or epoch that a running one has claimed."""
        while self._has_room:
            claimed = self._claimed()
            locks = {lock for item in self.running.values() for lock in item.trial.locks(self.ledger)}
            ready = (
                item
                for item in self.waiting
                if claimed.isdisjoint(item.trial.epoch_keys)
                and (not locks or locks.isdisjoint(item.trial.locks(self.ledger)))
            )
            if (scheduled := next(filter(self._fits, ready), None)) is None:
                return
            self._submit(scheduled)

    def _fits(self, scheduled: ScheduledTrial) -> bool:
        """Whether what is left of the budget lets a trial finish, or get somewhere that it can resume from."""
        left, run = self.options.budget.left, scheduled.runs[0]
        if math.isinf(left):
            return True
        if scheduled.trial.can_resume(self.ledger):
            return left > WORTH_STARTING_SECONDS
        return left > max(
            run.study.expected_seconds(run.arm.info.name), 1.25 * scheduled.trial.takes_at_least(self.ledger)
        )

    def _claimed(self) -> set[str]:
        return {key for scheduled in self.running.values() for key in scheduled.epochs_ahead}

    def _submit(self, scheduled: ScheduledTrial) -> None:
        trial = scheduled.trial
        self.disk.make_room(trial.cost.disk_bytes, scheduled.label)
        job = Job(
            id=uuid.uuid4().hex,
            trained_by=scheduled.runs[0].tag,
            store=self.ledger.root,
            trial=trial,
            also_measure=self._family_measurements(trial),
            threads=self.executor.threads,
            checkpoint_seconds=60 * self.options.checkpoint_minutes,
            cuda_graphs=self.cuda_graphs,
        )
        job.lease.parent.mkdir(exist_ok=True)
        job.lease.touch()
        scheduled.state, scheduled.job, scheduled.progress = (
            "running",
            job,
            (trial.epochs_done(self.ledger), 0),
        )
        del self.waiting[scheduled]
        self.running[job.id], scheduled.since = scheduled, time.time()
        for run in scheduled.runs:
            if len(first := run.study.first_runs) < FIRST_POINTS and run not in first:
                first.append(run)
        self._mark_changed(scheduled)
        self.executor.submit(job)

    def _family(self, trial: Trial) -> list[Trial]:
        """The unfinished trials that may share epochs with this one, itself included."""
        family = self._families[trial.epoch_keys[0]] if trial.epoch_keys else []
        return [other.trial for other in family if other.state in ("waiting", "running")]

    def _family_measurements(self, trial: Trial) -> dict[str, tuple[str, ...]]:
        wanted: dict[str, set[str]] = defaultdict(set)
        for other in self._family(trial):
            for number, (ours, theirs) in enumerate(zip(trial.epoch_keys, other.epoch_keys, strict=False), 1):
                if ours == theirs:
                    wanted[ours] |= other.measurements(number)
        return {key: tuple(names) for key, names in wanted.items()}

    def _mark_changed(self, scheduled: ScheduledTrial) -> None:
        self._changed[scheduled] = None
        for run in scheduled.runs:
            if not run.cancelled:
                run.study.mark_changed(run)

    def _collect(self) -> list[ScheduledTrial]:
        """Wait a moment for the workers. Returns the trials whose state or epoch count has changed."""
        for job, outcome in self.executor.wait(0 if self._changed or not self.running else TURN_SECONDS):
            self._job_ended(self.running.pop(job), outcome)
        for scheduled in self.running.values():
            before = scheduled.progress
            scheduled.progress = (scheduled.job and scheduled.job.progress()) or before
            if scheduled.progress[0] != before[0]:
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
        if result := self.ledger.result(scheduled.trial.key):
            self._complete(scheduled, result)
        self._mark_changed(scheduled)
        if result:
            self._drop_checkpoints(scheduled, len(scheduled.trial.epoch_keys))
            self.disk.enforce([scheduled.trial.key, *scheduled.trial.epoch_keys])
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
        """Put a trial back at the head of the queue, unless it keeps killing its workers."""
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
        scheduled.state, self.waiting = "waiting", {scheduled: None, **self.waiting}
        if outcome.state == "disk_full":
            self.disk.relieve(outcome.reason)
        elif outcome.state == "crashed" and not self.stopping:
            self.say(f"{scheduled.label}: {outcome.reason}. It resumes from its last checkpoint.")
        elif outcome.state == "no_graphs" and self.cuda_graphs:
            self.cuda_graphs = False
            self.say(
                f"{scheduled.label}: a step could not be captured as a CUDA graph ({outcome.reason}). It resumes "
                "in a new worker, and trials now run without graphs, as with --no-cuda-graphs. That is slower."
            )
        elif outcome.state == "collided":
            self.say(
                f"{scheduled.label}: {outcome.reason}, so it will run again, and trials now run one at a time."
            )

    def _drop_checkpoints(self, scheduled: ScheduledTrial, epochs: int) -> None:
        """Delete the checkpoints of a trial's first epochs, but for branch points and what its family needs."""
        trial, in_search = scheduled.trial, scheduled.runs[0].arm.info.role == "point"
        checkpoints.mark(trial.branch_files(self.ledger, in_search), "branch")
        # Another trial may be training these epochs again, and be halfway through saving one.
        passed = set(trial.epoch_keys[:epochs]) - self._claimed()
        needed = {path for other in self._family(trial) for path in other.resume_files(self.ledger)}
        checkpoints.drop_passed(self.ledger, passed, needed)

    def _needed_files(self) -> set[Path]:
        unfinished = (*self.waiting, *self.running.values())
        return {path for scheduled in unfinished for path in scheduled.trial.resume_files(self.ledger)}

    def _wind_down(self) -> None:
        """Let the workers save and end. The error that led here matters more than any met on the way."""
        self.stopping = True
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


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """An event that the first Ctrl-C or SIGTERM sets, so that a signal never lands in the middle of a write."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt("The same command continues from the last checkpoints.")
        stop.set()

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
