"""Mirror a study in MLflow: one parent run for the study, and one child run for each arm and repeat.

Each method of `StudyMirror` is told what a run should hold, and not what has changed. So any call can be repeated after
a crash without harm.
"""

import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harness.files import digest, digest_file
from harness.records import Attachments, EpochResult, Manifest, Result, score_name
from harness.store.client import Connection, import_mlflow, oldest_first
from harness.store.drivers import live_drivers
from harness.store.names import (
    KIND,
    MANIFEST,
    PARENT,
    PREDICTIONS,
    REASON,
    RECORD,
    RESULT,
    RESULT_FILE,
    STATE,
    STORE,
    TRIAL,
    UPDATED,
    trial_tag,
)
from harness.store.record import StoredTrial
from harness.store.ui import saved_view, varied_settings

STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "unfinished": "KILLED",
}
"""MLflow's status for each state of a trial or a study."""
CONFIG_FILE = "config.json"
MAX_TEXT = 5000
"""How many characters of a param's or a tag's value are logged."""
LONG_CURVE = 2000
"""A curve with more points than this may have been thinned."""


class MetricPoint(NamedTuple):
    """One value of one metric, as MLflow logs it."""

    name: str
    value: float
    milliseconds: int
    step: int


def curve_metrics(epochs: tuple[EpochResult, ...], skip: int) -> list[MetricPoint]:
    """The points of a trial's curves, without the first `skip` epochs.

    Losses are logged by optimizer step, and metrics by epoch or by a script's own step. Times come from the epochs'
    records, so MLflow takes a point that is sent twice for the same point.
    """
    points = []
    steps_before = sum(epoch.steps for epoch in epochs[:skip])
    for epoch in epochs[skip:]:
        stamp = int(1000 * epoch.finished_at)
        for point in epoch.curve:
            step = steps_before + point.step
            points += [MetricPoint(name, value, stamp, step) for name, value in point.values.items()]
        step = epoch.number
        if epoch.clock == "step" and epoch.position is not None:
            step = int(epoch.position)
        values = {**epoch.metrics, "time/epoch_seconds": epoch.seconds}
        points += [
            MetricPoint(name, value, stamp, step) for name, value in values.items() if value is not None
        ]
        steps_before += epoch.steps
    return points


def final_metrics(result: Result, trained_by: str) -> list[MetricPoint]:
    """The reported metrics and the times of a finished trial.

    The metrics get names of their own, under `final/`. Under a curve's name MLflow shows the last value, which is
    rarely the value of the selected epoch.

    Args:
        result: The scored result.
        trained_by: The run's tag. `time/paid_seconds` counts only the epochs that are credited to this run.
    """
    values = {f"final/{name}": value for name, value in result.metrics.items() if value is not None}
    values["final/epoch"] = result.selected_epoch
    values["time/full_seconds"] = sum(epoch.seconds for epoch in result.epochs)
    values["time/paid_seconds"] = sum(
        epoch.seconds for epoch in result.epochs if epoch.trained_by == trained_by
    )
    if result.seconds:
        values["time/wall_seconds"] = result.seconds
    stamp = int(1000 * result.epochs[-1].finished_at) if result.epochs else 0
    return [MetricPoint(name, value, stamp, 0) for name, value in values.items()]


@dataclass(frozen=True)
class TrialUpdate:
    """All that a trial's MLflow run should hold: the trial's entry in the record, and what only MLflow shows."""

    stored: StoredTrial
    params: dict[str, Any]
    config: dict[str, Any]
    """The trial's settings, as the worker got them but without any secrets."""
    epochs: tuple[EpochResult, ...] = ()
    """The curve so far, also for a trial that has no result."""
    traceback: str = ""
    attachments: Callable[[], Attachments] = Attachments
    is_step: bool = False
    """Whether this is a pipeline's step. `stored.arm` is then the step's label."""


@dataclass
class _Logged:
    """What a trial's MLflow run is known to hold, so that only what is new is sent."""

    run: Any
    status: str
    tags: dict[str, str]
    params: set[str]
    """The names of the logged params."""
    epochs: tuple[EpochResult, ...] = ()
    """The epochs that were sent. Emptied when the trial has a result."""
    last_steps: dict[str, int] = field(default_factory=dict)
    """By metric, the highest step that was sent."""

    def unsent(self, epochs: tuple[EpochResult, ...]) -> list[MetricPoint]:
        """The points to send, so that the run's curves show these epochs.

        An epoch that has changed is sent again, as when a user's epochs gain their score at the trial's end. MLflow
        then adds only the values that are new.
        """
        unchanged = 0
        for epoch, sent in zip(epochs, self.epochs, strict=False):
            if epoch != sent:
                break
            unchanged += 1
        points = curve_metrics(epochs, skip=unchanged)
        if len(epochs) > LONG_CURVE:
            # Thinning changes every point's number and time, so MLflow would take old points for new ones.
            return [point for point in points if point.step > self.last_steps.get(point.name, -1)]
        return points

    @classmethod
    def from_run(cls, run: Any) -> "_Logged":
        return cls(run, run.info.status, dict(run.data.tags), set(run.data.params))


def close_abandoned(connection: Connection, store_id: str, driver_id: str) -> None:
    """End the runs that a dead driver left running. Other stores may share the server, and are left alone."""
    studies = {experiment.experiment_id: experiment.name for experiment in connection.experiments()}
    condition = f"tags.`{STORE}` = '{store_id}' and attributes.status = 'RUNNING'"
    # All pages are read first, since ending a run takes it out of the search.
    for run in list(connection.runs(list(studies), condition)):
        others = (driver for driver in live_drivers(connection.root) if driver.id != driver_id)
        if any(studies[run.info.experiment_id] in driver.studies for driver in others):
            continue
        connection.client.set_tag(run.info.run_id, STATE, "unfinished")
        connection.client.set_terminated(run.info.run_id, "KILLED")


class StudyMirror:
    """One study's experiment and runs in MLflow. The constructor finds or creates the experiment and the parent run.

    Args:
        connection: Where to log.
        store_id: The id of the store, with which every run is tagged.
        manifest: The study as it stands.
        record_id: The id of the record that the parent run mirrors.
    """

    def __init__(self, connection: Connection, store_id: str, manifest: Manifest, record_id: str) -> None:
        self.connection, self.client = connection, connection.client
        self.store_id, self.manifest, self.record_id = store_id, manifest, record_id
        self.entities = import_mlflow().entities
        self.experiment = connection.ensure_experiment(manifest.name)
        self.trials: dict[str, _Logged] = {}
        """The trials' runs, by the value of the `TRIAL` tag."""
        for run in oldest_first(connection.runs([self.experiment], f"tags.`{KIND}` != 'study'")):
            # Restoring a deleted experiment also restores the runs that had been replaced. The newest run stays.
            self._delete(run.data.tags[TRIAL])
            self.trials[run.data.tags[TRIAL]] = _Logged.from_run(run)
        self.parent = self._find_parent() or self.client.create_run(
            self.experiment,
            tags={KIND: "study", STORE: store_id, RECORD: record_id},
            run_name=f"{manifest.name} ({manifest.profile})",
        )
        self.client.update_run(self.parent.info.run_id, status="RUNNING")
        varied = [_key(name) for name in varied_settings(manifest)]
        self.client.set_experiment_tag(self.experiment, *saved_view(self.parent.info.run_id, varied))
        self.describe(manifest)

    def _find_parent(self) -> Any:
        """The existing parent run to keep logging to, or None if the study needs a new parent run.

        A run qualifies if the study has only gained seeds or arms since that run. The largest such run is chosen.
        """
        best_run, best_size = None, -1
        for run in self.connection.runs([self.experiment], f"tags.`{KIND}` = 'study'"):
            manifest_json = self.connection.read(run, MANIFEST)
            logged = Manifest.model_validate_json(manifest_json).contents if manifest_json else set()
            if logged <= self.manifest.contents and len(logged) > best_size:
                best_run, best_size = run, len(logged)
        return best_run

    def describe(self, manifest: Manifest) -> None:
        """Write the study's manifest and tags to the parent run."""
        self.manifest = manifest
        self.connection.write(self.parent, MANIFEST, manifest.model_dump_json(indent=1).encode())
        tags = {
            UPDATED: repr(time.time()),
            "title": manifest.title,
            "command": manifest.command,
            RECORD: self.record_id,
        }
        self._log(self.parent, tags=self._common_tags() | tags)

    def _common_tags(self) -> dict[str, str]:
        """The tags that the parent run and every trial's run get."""
        manifest = self.manifest
        tags = {STORE: self.store_id, "profile": manifest.profile, "data": manifest.data_source}
        tags |= {"mlflow.source.name": manifest.source, **manifest.provenance}
        commit = manifest.provenance.get("git")
        if commit:
            tags["mlflow.source.git.commit"] = commit.split()[0]
        return tags

    def _tag(self, trial: StoredTrial) -> str:
        return trial_tag(self.manifest.name, trial.arm, trial.repeat, trial.key)

    def discard(self, trial: StoredTrial) -> None:
        """Delete a trial's run before the trial is trained again, so that old and new curves do not mix."""
        self._delete(self._tag(trial))

    def _delete(self, tag: str) -> None:
        if tag in self.trials:
            self.client.delete_run(self.trials.pop(tag).run.info.run_id)

    def update(self, update: TrialUpdate) -> None:
        """Make a trial's run hold what the update says, creating the run if need be."""
        trial = update.stored
        logged = self._find_or_create(trial, update.is_step)
        status = STATUS[trial.state]
        result_json = trial.result.model_dump_json() if trial.result else ""
        tags = {
            PARENT: self.parent.info.run_id,
            STORE: self.store_id,
            STATE: trial.state,
            REASON: trial.reason,
            RESULT: digest(result_json),
        }
        changed = logged.status != status or logged.tags.get(RESULT) != tags[RESULT]
        if status == "RUNNING" or changed or self._has_lost_files(logged, trial):
            self._log_contents(logged, update, result_json)
        new_tags = {name: text for name, text in tags.items() if logged.tags.get(name, "") != text}
        self._log(logged.run, tags=new_tags)
        logged.tags |= tags
        # The status goes last: a run that says FINISHED has everything.
        self._set_status(logged, status)

    def _find_or_create(self, trial: StoredTrial, is_step: bool) -> _Logged:
        """Find or create a trial's MLflow run.

        A run that holds a different score is replaced, since MLflow cannot delete a logged value.
        """
        tag = self._tag(trial)
        if trial.result and tag in self.trials and _has_another_score(self.trials[tag], trial.result):
            self._delete(tag)
        if tag not in self.trials:
            kind, name = "trial", f"{trial.arm} · {trial.repeat.label}"
            if is_step:
                kind, name = "step", f"step {trial.arm}"
            tags = {KIND: kind, TRIAL: tag, PARENT: self.parent.info.run_id, "key": trial.key}
            run = self.client.create_run(self.experiment, tags=self._common_tags() | tags, run_name=name)
            self.trials[tag] = _Logged.from_run(run)
        return self.trials[tag]

    def _has_lost_files(self, logged: _Logged, trial: StoredTrial) -> bool:
        names = [CONFIG_FILE]
        if trial.result:
            names.append(RESULT_FILE)
        if trial.predictions:
            names.append(PREDICTIONS)
        return self.connection.has_lost(logged.run, *names)

    def _set_status(self, logged: _Logged, status: str) -> None:
        if logged.status == status:
            return
        if status == "RUNNING":
            self.client.update_run(logged.run.info.run_id, status)
        else:
            self.client.set_terminated(logged.run.info.run_id, status)
        logged.status = status

    def _log_contents(self, logged: _Logged, update: TrialUpdate, result_json: str) -> None:
        """Log a trial's params, artifacts and metrics. `result_json` is empty if the trial has no result."""
        trial = update.stored
        if not logged.params or self.connection.has_lost(logged.run, CONFIG_FILE):
            self.connection.write(logged.run, CONFIG_FILE, json.dumps(update.config, indent=1).encode())
        attachments = Attachments() if trial.state == "running" else update.attachments()
        self._log_params(logged, update, attachments)
        artifacts: dict[str, bytes | Path | None] = {
            **attachments.files,
            RESULT_FILE: result_json.encode(),
            PREDICTIONS: trial.predictions,
            "traceback.txt": update.traceback.encode(),
        }
        for name, content in artifacts.items():
            if content:
                self.connection.write(logged.run, name, content)
        self._log_metrics(logged, update, attachments)

    def _log_params(self, logged: _Logged, update: TrialUpdate, attachments: Attachments) -> None:
        params = dict(attachments.params)
        # The settings are sent once. MLflow refuses a changed param, and paths and stage names can change while the
        # trial's key stays the same.
        if not logged.params:
            params |= update.params
        new_params = {name: value for name, value in params.items() if _key(name) not in logged.params}
        self._log(logged.run, params=new_params)
        logged.params |= set(map(_key, params))

    def _log_metrics(self, logged: _Logged, update: TrialUpdate, attachments: Attachments) -> None:
        """Log the new points of a trial's curves, and in the same call the final metrics and the trial's own tags."""
        result = update.stored.result
        finals, tags = [], {}
        if result:
            finals = final_metrics(result, trained_by=self._tag(update.stored))
            tags = {"hardware": result.hardware}
        tags |= {name: text for name, text in attachments.tags.items() if name not in logged.tags}
        points = logged.unsent(update.epochs)
        self._log(logged.run, points + finals, tags=tags)
        for point in points:
            logged.last_steps[point.name] = max(point.step, logged.last_steps.get(point.name, point.step))
        logged.epochs = () if result else update.epochs

    def finish(self, state: str, table: str, folder: Path | None, files: list[Path]) -> None:
        """Upload the study's report and end the parent run. Nothing is uploaded if the run holds the same report.

        Args:
            state: How the study ended: `complete`, `failed` or `unfinished`.
            table: The main table as Markdown, which becomes the run's description.
            folder: The report's folder. None if no report was written.
            files: The report's files, all within `folder`.
        """
        report_digest = digest([table, [(path.name, digest_file(path)) for path in files]])
        lost = self.connection.has_lost(self.parent, *(f"report/{path.name}" for path in files))
        if folder and (lost or self.parent.data.tags.get(RESULT) != report_digest):
            for path in files:
                self.connection.write(self.parent, f"report/{path.relative_to(folder).as_posix()}", path)
            self._log(self.parent, tags={"mlflow.note.content": table, RESULT: report_digest})
        self._log(self.parent, tags={STATE: state})
        self.client.set_terminated(self.parent.info.run_id, STATUS[state])

    def _log(
        self,
        run: Any,
        metrics: list[MetricPoint] | None = None,
        params: dict[str, Any] | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        if metrics or params or tags:
            self.client.log_batch(
                run.info.run_id,
                [self.entities.Metric(_key(name), *rest) for name, *rest in metrics or ()],
                [self.entities.Param(*item) for item in _texts(params or {}).items()],
                [self.entities.RunTag(*item) for item in _texts(tags or {}).items()],
            )


def _has_another_score(logged: _Logged, result: Result) -> bool:
    """Whether a run was logged with another final score than a result has, as after a change of the objective."""
    score = logged.run.data.metrics.get(f"final/{score_name('dev')}")
    return score is not None and score != result.metrics.get(score_name("dev"))


def _key(name: str) -> str:
    """A name in the characters that MLflow allows."""
    return re.sub(r"[^\w/.\- ]|^[./]|[./]$|[./](?=[./])", "_", name)[:250]


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Params or tags with names and values that MLflow accepts."""
    return {_key(name): _text(value) for name, value in values.items()}


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if len(text) > MAX_TEXT:
        return f"{text[:MAX_TEXT]}… [cut from {len(text):,} characters]"
    return text
