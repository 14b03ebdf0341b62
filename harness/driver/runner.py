"""Hand trials to workers so that no epoch is trained twice.

The plan is a tree, though none is ever built: two trials share an epoch exactly when they have the same state
key there. A trial waits while a running one is still to reach any state on its path, and then starts from the
last checkpoint that they have in common.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from harness.driver.executors import Executor
from harness.driver.housekeeping import Housekeeper
from harness.driver.options import Options
from harness.records import EpochResult, Result
from harness.training.job import Job, Outcome
from harness.training.ledger import Ledger
from harness.training.own_trainer import own_history
from harness.training.trial import AnyTrial, Evaluation, Trial

MAX_CRASHES = 4
"""Deaths of a trial's worker within one epoch, after which the trial itself is blamed."""


@dataclass(eq=False)
class Work:
    """One result key. Several arms, in several studies, may want it."""

    trial: AnyTrial
    label: str
    payer: str
    in_search: bool
    state: Literal["waiting", "running", "complete", "failed", "dropped"] = "waiting"
    wanted: int = 0
    result: Result | None = None
    outcome: Outcome | None = None
    job: Job | None = None
    progress: tuple[int, int] = (0, 0)
    crashes: list[int] = field(default_factory=list)

    @property
    def states(self) -> tuple[str, ...]:
        """The keys of its epochs."""
        return self.trial.states[1:] if isinstance(self.trial, Trial) else ()


class Runner:
    def __init__(
        self, ledger: Ledger, executor: Executor, options: Options, say: Callable[[str], None]
    ) -> None:
        self.ledger, self.executor, self.options, self.say = ledger, executor, options, say
        self.housekeeper = Housekeeper(ledger, options.disk_budget_gb, self._unfinished, say)
        self.works: dict[str, Work] = {}
        self.waiting: dict[Work, None] = {}
        self.running: dict[str, Work] = {}
        self.stopping = False
        self._families: dict[str, list[Work]] = defaultdict(list)
        """Works by their first epoch. Only works of one family can share anything."""
        self._forgotten: set[str] = set()
        self._changed: dict[Work, None] = {}

    def want(self, trial: AnyTrial, label: str, payer: str, in_search: bool = False) -> Work:
        work = self.works.get(trial.key)
        if work is None:
            work = self.works[trial.key] = Work(trial, label, payer, in_search, state="dropped")
            if self.options.retrain:
                for key in {trial.key, *work.states} - self._forgotten:
                    self.ledger.forget(key)
                    self._forgotten.add(key)
            if work.states:
                self._families[work.states[0]].append(work)
            if result := self.ledger.result(trial.key):
                self._complete(work, result)
        work.wanted += 1
        if work.state == "dropped":
            work.state = "waiting"
            self.waiting[work] = None
        return work

    def drop(self, work: Work) -> None:
        """One of those who wanted it no longer does."""
        work.wanted -= 1
        if not work.wanted and work.job:
            work.job.lease.unlink(missing_ok=True)
        elif not work.wanted and work.state == "waiting":
            work.state = "dropped"
            del self.waiting[work]

    def history(self, trial: AnyTrial) -> list[EpochResult]:
        return self.ledger.history(trial) if isinstance(trial, Trial) else own_history(self.ledger, trial)

    @property
    def has_room(self) -> bool:
        return not self.stopping and len(self.running) < self.executor.slots

    def stop(self) -> None:
        """Ask every job to save and end, and start no other."""
        self.stopping = True
        for work in self.running.values():
            assert work.job
            work.job.lease.unlink(missing_ok=True)

    def abandon(self) -> list[Work]:
        """Give up on the jobs that have not ended. Returns the works that have changed."""
        works, self.running = list(self.running.values()), {}
        for work in works:
            work.state, work.job = "waiting", None
        return [*self._changed, *works]

    def _claimed(self) -> set[str]:
        """The states that running trials have yet to reach."""
        return {state for work in self.running.values() for state in work.states[work.progress[0] :]}

    def launch(self) -> None:
        if not self.has_room:
            return
        claimed = self._claimed()
        for work in list(self.waiting):
            if self.has_room and claimed.isdisjoint(work.states):
                self._start(work)
                claimed.update(work.states[work.progress[0] :])

    def wait(self, seconds: float) -> list[Work]:
        """The works whose state or epoch count has changed."""
        for job, outcome in self.executor.wait(0 if self._changed or not self.running else seconds):
            self._ended(self.running.pop(job), outcome)
        for work in self.running.values():
            before, work.progress = work.progress, (work.job and work.job.progress()) or work.progress
            if work.progress[0] != before[0]:
                self._changed[work] = None
                self._tidy(work, work.progress[0])
        changed, self._changed = list(self._changed), {}
        return changed

    def _start(self, work: Work) -> None:
        self.housekeeper.make_room(work.trial, work.label)
        job = Job(
            id=uuid.uuid4().hex,
            payer=work.payer,
            store=self.ledger.root,
            trial=work.trial,
            also_measure=self._wanted_by_family(work),
            threads=self.executor.threads,
            checkpoint_seconds=60 * self.options.checkpoint_minutes,
        )
        job.lease.parent.mkdir(exist_ok=True)
        job.lease.touch()
        done = self.ledger.epochs_done(work.trial) if isinstance(work.trial, Trial) else 0
        work.state, work.job, work.progress = "running", job, (done, 0)
        del self.waiting[work]
        self.running[job.id] = work
        self._changed[work] = None
        self.executor.submit(job)

    def _unfinished(self) -> list[Trial]:
        return [
            work.trial for work in (*self.waiting, *self.running.values()) if isinstance(work.trial, Trial)
        ]

    def _family(self, work: Work) -> list[Trial]:
        """The unfinished trials that may share epochs with this one, itself included."""
        family = self._families[work.states[0]] if work.states else []
        return [
            other.trial
            for other in family
            if other.state in ("waiting", "running") and isinstance(other.trial, Trial)
        ]

    def _wanted_by_family(self, work: Work) -> dict[str, tuple[Evaluation, ...]]:
        wanted: dict[str, set[Evaluation]] = defaultdict(set)
        for other in self._family(work):
            for number, (ours, theirs) in enumerate(zip(work.states, other.states[1:], strict=False), 1):
                if ours == theirs:
                    wanted[ours].update(other.evaluations(number).values())
        return {state: tuple(evaluations) for state, evaluations in wanted.items()}

    def _ended(self, work: Work, outcome: Outcome) -> None:
        assert work.job
        work.progress = work.job.progress() or work.progress
        for path in (work.job.lease, work.job.progress_file):
            path.unlink(missing_ok=True)
        work.job, work.outcome = None, outcome
        self._changed[work] = None
        if result := self.ledger.result(work.trial.key):
            self._complete(work, result)
            self.housekeeper.keep_to_budget()
        elif outcome.state in ("failed", "out_of_memory"):
            work.state = "failed"
        elif not work.wanted:
            work.state = "dropped"
            self._tidy(work, work.progress[0] + 1)
        else:
            self._retry(work, outcome)

    def _retry(self, work: Work, outcome: Outcome) -> None:
        if outcome.state != "stopped":
            work.crashes.append(work.progress[0])
        if outcome.state != "disk_full" and work.crashes.count(work.progress[0]) >= MAX_CRASHES:
            reason = (
                f"{outcome.reason or 'its result could not be read'}, {MAX_CRASHES} times in one epoch. That is "
                "usually the system ending it for want of memory: lower batch_size or --workers"
            )
            work.state, work.outcome = "failed", Outcome(state="failed", reason=reason)
            return
        work.state = "waiting"
        self.waiting = {work: None, **self.waiting}
        if outcome.state == "disk_full":
            self.housekeeper.relieve(outcome.reason)
        elif outcome.state == "crashed" and not self.stopping:
            self.say(f"{work.label}: {outcome.reason}. It resumes from its last checkpoint.")

    def _complete(self, work: Work, result: Result) -> None:
        work.state, work.result = "complete", result
        if isinstance(work.trial, Trial):
            self.housekeeper.keep_model(work.trial, result)
            if work.outcome:
                self._tidy(work, len(work.states))

    def _tidy(self, work: Work, epochs: int) -> None:
        if isinstance(work.trial, Trial):
            # Another trial may be training these epochs again, and be halfway through saving one.
            claimed = self._claimed()
            passed = [state for state in work.states[:epochs] if state not in claimed]
            self.housekeeper.tidy(work.trial, passed, self._family(work), work.in_search)
