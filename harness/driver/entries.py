"""A study's trials as they run: each one's state, mirrored to MLflow."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from harness.driver.plan import Plan, PlannedArm
from harness.driver.runner import Runner, Work
from harness.records import ArmInfo, Result, State, StudyRecord, TrialRecord
from harness.store.names import trial_tag
from harness.store.runs import StudyRuns, TrialUpdate
from harness.store.tracker import Tracker
from harness.training.trial import AnyTrial, Trial

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)
class Entry:
    """One arm and seed of one study."""

    arm: PlannedArm
    seed: int
    tag: str
    work: Work | None = None
    verdict: tuple[State, str] | None = None
    """An end and its reason that a search decided, whatever becomes of the work."""
    logged: bool = False

    @property
    def trial(self) -> AnyTrial:
        return self.arm.trials[self.seed]

    @property
    def state(self) -> State:
        if self.verdict:
            return self.verdict[0]
        ends: dict[str, State] = {"complete": "complete", "failed": "failed"}
        return ends.get(self.work.state, "unfinished") if self.work else "unfinished"

    @property
    def reason(self) -> str:
        if self.verdict:
            return self.verdict[1]
        return self.work.outcome.reason if self.state == "failed" and self.work and self.work.outcome else ""

    @property
    def result(self) -> Result | None:
        """Under this study's names for stages and classes, which are in no key."""
        result, trial = self.work.result if self.work and self.state == "complete" else None, self.trial
        if result is None or not isinstance(trial, Trial):
            return result
        pairs = zip(result.epochs, trial.epochs, strict=True)
        epochs = tuple(done.model_copy(update={"stage": planned.stage}) for done, planned in pairs)
        return result.model_copy(update={"tasks": trial.infos, "epochs": epochs})


class Entries:
    def __init__(self, plan: Plan, runner: Runner) -> None:
        self.plan, self.runner = plan, runner
        self.arms: list[ArmInfo] = []
        self.all: list[Entry] = []
        self.by_work: dict[Work, list[Entry]] = {}
        self.manifest = plan.manifest([])
        self._unlogged: dict[Entry, None] = {}
        self._described = False

    def add(self, arm: PlannedArm) -> list[Entry]:
        name = self.plan.study.name
        entries = [
            Entry(arm, seed, trial_tag(name, arm.info.name, seed, key))
            for seed, key in arm.info.trials.items()
        ]
        self.arms.append(arm.info)
        self.all += entries
        self._described = False
        return entries

    def add_note(self, text: str) -> None:
        self.plan.notes[text], self._described = None, False

    def start(self, entry: Entry) -> None:
        label = f"{self.plan.study.name}: {entry.arm.info.name}, seed {entry.seed}"
        entry.work = self.runner.want(entry.trial, label, entry.tag, in_search=entry.arm.info.role == "point")
        self.by_work.setdefault(entry.work, []).append(entry)
        if entry.work.state != "waiting":
            self._unlogged[entry] = None

    def end(self, entry: Entry, state: State, reason: str = "") -> None:
        entry.verdict = (state, reason)
        self._unlogged[entry] = None
        if entry.work:
            self.runner.drop(entry.work)

    def mark_changed(self, changed: list[Work]) -> None:
        self._unlogged |= {
            entry: None for work in changed for entry in self.by_work.get(work, ()) if not entry.verdict
        }

    def log(self, tracker: Tracker) -> list[Entry]:
        """Send on what has changed, and return the entries concerned."""
        if not self._described:
            self.manifest, self._described = self.plan.manifest(self.arms), True
            tracker.describe(self.manifest)
        entries, self._unlogged = list(self._unlogged), {}
        for entry in entries:
            tracker.submit(self.manifest, partial(_send, self._update(entry), self._replaces_old_run(entry)))
            entry.logged = True
        return entries

    def _replaces_old_run(self, entry: Entry) -> bool:
        return self.runner.options.retrain and not entry.logged

    def _update(self, entry: Entry) -> TrialUpdate:
        result, trial, work = entry.result, entry.trial, entry.work
        running = entry.state == "unfinished" and work is not None and work.state == "running"
        tasks = result.tasks if result else trial.infos if isinstance(trial, Trial) else {}
        hashes = {
            f"data.{name}.{split}": value
            for name, task in tasks.items()
            for split, value in task.hashes.items()
        }
        return TrialUpdate(
            arm=entry.arm.info.name,
            seed=entry.seed,
            key=trial.key,
            state="running" if running else entry.state,
            params=entry.arm.params | hashes | {"arm": entry.arm.info.name, "seed": entry.seed},
            config=trial.model_dump(mode="json"),
            epochs=result.epochs if result else tuple(self.runner.history(trial)),
            result=result,
            predictions=self.runner.ledger.predictions(trial.key)
            if result and result.has_predictions
            else None,
            reason=entry.reason,
            details=work.outcome.details if work and work.outcome and entry.state == "failed" else "",
        )

    def record(self) -> StudyRecord:
        """From the ledger, so that the report does not wait for MLflow. The store gives the same."""
        trials = tuple(
            TrialRecord(
                entry.arm.info.name,
                entry.seed,
                entry.state,
                entry.reason,
                entry.result,
                partial(self._predictions, entry.trial.key),
            )
            for entry in self.all
        )
        return StudyRecord(self.manifest, trials)

    def _predictions(self, key: str, columns: list[str] | None = None) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.runner.ledger.predictions(key), columns=columns)


def _send(update: TrialUpdate, replace: bool, runs: StudyRuns) -> None:
    if replace:
        runs.discard(update.arm, update.seed, update.key)
    runs.update(update)
