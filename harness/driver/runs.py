"""A study's runs in the driver: what strategies add, start and cancel, and what the scheduler works through."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal, Protocol

from harness.driver.plan import Plan, PlannedArm
from harness.errors import NoMetricError, Question, TrialError
from harness.records import ArmInfo, EpochResult, Manifest, Repeat, Result, State, StudyRecord
from harness.store.ledger import Ledger
from harness.store.names import trial_tag
from harness.store.record import StoredTrial, study_record
from harness.store.study_state import StepState
from harness.trainers.capabilities import LiveCurve, Step, epoch_keys_of
from harness.trainers.job import Job, Outcome
from harness.trainers.trial import Trial


@dataclass(eq=False)
class ScheduledTrial:
    """A trial with its state in the scheduler. All the runs that want one result key share one `ScheduledTrial`."""

    trial: Trial
    runs: list["Run"] = field(default_factory=list)
    """The runs that want the result. The first run names the trial in messages, and is credited with the time."""
    state: Literal["idle", "waiting", "running", "complete", "failed"] = "idle"
    job: Job | None = None
    progress: tuple[int, int] = (0, 0)
    """How many epochs are done, and how many steps of the next epoch."""
    since: float = 0.0
    """When the current job started."""
    outcome: Outcome | None = None
    """How the last job ended. None if this command has run no job for the trial."""
    result: Result | None = None
    """The result as the ledger holds it, before any study scores it."""
    crashes: list[int] = field(default_factory=list)
    """For each worker that died, the epoch in which that happened."""
    needs: list["ScheduledTrial"] = field(default_factory=list)
    """The steps that must be complete before the trial can start."""
    failed_step: "ScheduledTrial | None" = None
    """The step whose failure kept the trial from running."""

    @property
    def label(self) -> str:
        return self.runs[0].label

    @property
    def first_run(self) -> "Run":
        """The run that is credited with the trial's time."""
        return self.runs[0]

    @property
    def wanted(self) -> bool:
        """Whether some run still waits for the result."""
        return any(not run.cancelled for run in self.runs)

    @property
    def is_pending(self) -> bool:
        return self.state in ("waiting", "running")

    def expected_seconds(self) -> float:
        """How long the trial takes, going by finished trials. 0 if unknown."""
        return self.first_run.study.expected_seconds(self.first_run.arm.info.name)

    @cached_property
    def epoch_keys(self) -> tuple[str, ...]:
        return epoch_keys_of(self.trial)

    @property
    def epochs_ahead(self) -> tuple[str, ...]:
        """The keys of the shared epochs that the trial has yet to finish."""
        return self.epoch_keys[self.progress[0] :]


@dataclass(eq=False, kw_only=True)
class ScheduledStep(ScheduledTrial):
    """A pipeline step with its state in the scheduler. A step has no runs, and is run for the trials that need it."""

    step: Step
    asked_by: "Run"
    """The first run that needed the step."""
    needed_by: dict[ScheduledTrial, None] = field(default_factory=dict)
    """The trials that have been queued behind the step, as an ordered set."""

    @property
    def label(self) -> str:
        return f"{self.asked_by.study.name}: step {self.step.label}"

    @property
    def first_run(self) -> "Run":
        return self.asked_by

    @property
    def wanted(self) -> bool:
        return any(trial.is_pending and trial.wanted for trial in reversed(self.needed_by))

    def expected_seconds(self) -> float:
        alike = (other for other in self.asked_by.study.steps if other.step.name == self.step.name)
        return fmean([other.result.seconds for other in alike if other.result] or [0.0])

    def entry(self) -> StepState:
        """The step's entry in a study's record."""
        state = "unfinished" if self.state in ("idle", "waiting") else self.state
        entry = StepState(name=self.step.name, label=self.step.label, key=self.trial.key, state=state)
        if self.step.seed is not None:
            entry["seed"] = self.step.seed
        if state == "running":
            entry["since"] = self.since
        if state == "failed" and self.outcome:
            entry["reason"] = self.outcome.reason
        return entry


@dataclass(eq=False)
class Run:
    """One arm on one repeat, in one study. Each becomes one run in MLflow."""

    study: "StudyRuns"
    arm: PlannedArm
    repeat: Repeat
    scheduled: ScheduledTrial | None = None
    """None until the run is started."""
    cancelled: tuple[State, str] | None = None
    """The state and reason with which a strategy ended the run, whatever becomes of the trial."""

    @property
    def trial(self) -> Trial:
        return self.arm.trials[self.repeat]

    @property
    def label(self) -> str:
        return f"{self.study.name}: {self.arm.info.name}, {self.repeat.label}"

    @property
    def place(self) -> int:
        """How many of the arm's repeats come before this run."""
        return list(self.study.arms[self.arm.info.name].trials).index(self.repeat)

    @cached_property
    def tag(self) -> str:
        """The run's unique name in MLflow and in Optuna."""
        return trial_tag(self.study.name, self.arm.info.name, self.repeat, self.trial.key)

    @property
    def _scored(self) -> Result | TrialError | None:
        """The scored result, or the reason why it cannot be scored. None while the trial has no result."""
        if self.scheduled is None or self.scheduled.result is None:
            return None
        return self._scored_once

    @cached_property
    def _scored_once(self) -> Result | TrialError:
        assert self.scheduled and self.scheduled.result
        try:
            return self.trial.scored(self.scheduled.result, self.study.ledger)
        except TrialError as error:
            return error

    @property
    def result(self) -> Result | None:
        """The result as this study scores it. None unless the run is complete."""
        if self.cancelled:
            return None
        scored = self._scored
        return scored if isinstance(scored, Result) else None

    @property
    def question(self) -> Question | None:
        """What the user must answer before the trial's result can be scored."""
        if self.cancelled:
            return None
        scored = self._scored
        return scored if isinstance(scored, Question) else None

    @property
    def failure(self) -> Outcome | None:
        """How the trial failed, or why the trial's result cannot be scored."""
        scored = self._scored
        if isinstance(scored, TrialError):
            return Outcome(state="failed", reason=str(scored), fatal=isinstance(scored, NoMetricError))
        if self.scheduled and self.scheduled.state == "failed":
            return self.scheduled.outcome
        return None

    @property
    def state(self) -> State:
        if self.cancelled:
            return self.cancelled[0]
        if self.result:
            return "complete"
        return "failed" if self.failure else "unfinished"

    @property
    def reason(self) -> str:
        """Why the run failed or was cancelled. Empty otherwise."""
        if self.cancelled:
            return self.cancelled[1]
        failure = self.failure
        return failure.reason if failure else ""

    @property
    def is_running(self) -> bool:
        return not self.cancelled and self.scheduled is not None and self.scheduled.state == "running"

    def history(self) -> Sequence[EpochResult]:
        """The epochs that the run has finished so far."""
        if self.result:
            return self.result.epochs
        if isinstance(self.trial, LiveCurve):
            return self.trial.history(self.study.ledger)
        return ()

    def stored(self) -> StoredTrial:
        """The run as the study's record holds it."""
        result, failure = self.result, self.failure
        predictions = None
        if result and result.has_predictions:
            predictions = self.study.ledger.predictions(self.trial.key, result)
        return StoredTrial(
            self.arm.info.name,
            self.repeat,
            self.trial.key,
            "running" if self.is_running else self.state,
            self.reason,
            details=failure.details if failure and not failure.in_child_process else "",
            result=result,
            predictions=predictions,
        )


class Dispatcher(Protocol):
    """The part of the scheduler that a study and its strategies may use."""

    ledger: Ledger

    @property
    def slots(self) -> int:
        """How many trials run at once."""

    def enqueue(self, run: Run) -> None:
        """Queue a run's trial, unless the result is in the store or on its way."""

    def release(self, scheduled: ScheduledTrial) -> None:
        """Stop a trial, or take the trial out of the queue, if no run wants the result any longer."""

    def move_to_front(self, runs: Iterable[Run]) -> None:
        """Move the waiting trials of `runs`, with their steps, to the head of the queue."""

    def has_free_worker(self) -> bool:
        """Whether a worker is idle, after every trial that can start has been started."""


class StudyRuns:
    """One study's runs, which the study's strategies add, start and cancel."""

    def __init__(self, plan: Plan, dispatcher: Dispatcher) -> None:
        self.plan = plan
        self.name = plan.study.name
        self.dispatcher = dispatcher
        self.ledger = dispatcher.ledger
        self.arms: dict[str, ArmInfo] = {}
        self.runs: list[Run] = []
        self.changed: dict[Run, None] = {}
        """The runs whose state or number of epochs has changed in this turn, as an ordered set."""
        self.steps: dict[ScheduledStep, None] = {}
        """The steps that the started runs need, as an ordered set."""
        self.changed_steps: dict[ScheduledStep, None] = {}
        """The steps whose state has changed since an observer last emptied this ordered set."""
        self.durations: dict[str, dict[Run, float]] = defaultdict(dict)
        """Seconds that each finished run took, by arm name."""
        self.first_runs: list[Run] = []
        """The first few runs that went to a worker."""
        self.has_all_runs = False
        """Whether the strategies will add no more runs."""
        self.halted = ""
        """Why the study was given up. Empty while the study goes on."""
        self.question: Question | None = None
        """The question for the user that halted the study, if any."""
        self.remarks: list[str] = []
        """Sentences to print under the study's table."""
        self._manifest: Manifest | None = None

    def add(self, arm: PlannedArm) -> list[Run]:
        """List an arm in the study, or more repeats of a listed arm. Returns the new runs, which are not started."""
        runs = [Run(self, arm, repeat) for repeat in arm.trials]
        known = self.arms.get(arm.info.name, arm.info)
        self.arms[arm.info.name] = arm.info.model_copy(update={"trials": known.trials | arm.info.trials})
        self._manifest = None
        self.runs += runs
        return runs

    def relist(self, info: ArmInfo) -> None:
        """Add the arm that `info` describes to the study, or replace the description of the arm with that name.

        Any run of the arm whose trial is not in `info.trials` is stopped, and removed from the study.
        """
        is_listed = info.name in self.arms
        self.arms[info.name] = info
        self._manifest = None
        if not is_listed:
            return
        own_runs = (run for run in self.runs if run.arm.info.name == info.name)
        dropped = [run for run in own_runs if info.trials.get(run.repeat) != run.trial.key]
        for run in dropped:
            if run.state == "unfinished":
                self.cancel(run, "unfinished")
            self.runs.remove(run)

    def start(self, run: Run) -> None:
        """Queue a run's trial. If the store already holds the result, the run is complete when this call returns."""
        self.dispatcher.enqueue(run)

    def cancel(self, run: Run, state: State, reason: str = "") -> None:
        """End a run in the given state. The trial stops too, unless another run wants the result."""
        run.cancelled = state, reason
        self.changed[run] = None
        if run.scheduled:
            self.dispatcher.release(run.scheduled)

    def note(self, text: str) -> None:
        """Add a note to the study's report."""
        if text not in self.plan.notes:
            self.plan.notes[text] = None
            self._manifest = None

    def mark_changed(self, run: Run) -> None:
        self.changed[run] = None
        if run.result:
            self.durations[run.arm.info.name][run] = run.result.training_seconds()

    def take_changed(self) -> list[Run]:
        """Return the runs in `changed`, and empty that set."""
        changed, self.changed = list(self.changed), {}
        return changed

    def expected_seconds(self, arm: str = "") -> float:
        """How long a trial takes, going by an arm's finished runs, or else by all finished runs. 0 if unknown."""
        # The first run on each worker also loads libraries, so it counts only while nothing else is known.
        cold = self.first_runs[: self.dispatcher.slots]
        of_arm = [seconds for run, seconds in self.durations.get(arm, {}).items() if run not in cold]
        if of_arm:
            return fmean(of_arm)
        of_study = {run: seconds for runs in self.durations.values() for run, seconds in runs.items()}
        warm = [seconds for run, seconds in of_study.items() if run not in cold]
        return fmean(warm or list(of_study.values()) or [0.0])

    @property
    def manifest(self) -> Manifest:
        """The study's manifest. The same object is returned until the study changes."""
        if self._manifest is None:
            self._manifest = self.plan.manifest(self.arms.values())
        return self._manifest

    def record(self) -> StudyRecord:
        """The study's record as of now, without a round trip to the disk."""
        return study_record(self.manifest, [run.stored() for run in self.runs])

    @property
    def done(self) -> bool:
        """Whether the study has ended: by a halt, or because every run has ended and none will be added."""
        if self.halted:
            return not any(run.is_running for run in self.runs)
        # The last runs are the likeliest to be unfinished.
        return self.has_all_runs and all(run.state != "unfinished" for run in reversed(self.runs))
