"""Mirror a study in MLflow: one run for the study, and under it one for each arm and seed.

Every method says what a run should now hold, and can be repeated after a crash without harm.
"""

import itertools
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.files import digest, digest_file
from harness.records import Attachments, EpochResult, Manifest, Result, score_name
from harness.store.client import Connection, import_mlflow, oldest_first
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

MetricPoint = tuple[str, float, int, int]
"""A name, a value, a time in milliseconds and a step."""


def curve_metrics(epochs: tuple[EpochResult, ...], skip: int) -> list[MetricPoint]:
    """Losses by optimizer step, and metrics by epoch or by a script's own step.

    Times come from the record, so a repeat is no duplicate.
    """
    metrics = []
    steps = sum(epoch.steps for epoch in epochs[:skip])
    for epoch in epochs[skip:]:
        stamp = int(1000 * epoch.finished_at)
        for point in epoch.curve:
            metrics += [(name, value, stamp, steps + point.step) for name, value in point.values.items()]
        values = {**epoch.metrics, "time/epoch_seconds": epoch.seconds}
        at = int(epoch.position) if epoch.clock == "step" and epoch.position is not None else epoch.number
        metrics += [(name, value, stamp, at) for name, value in values.items() if value is not None]
        steps += epoch.steps
    return metrics


def final_metrics(result: Result, trained_by: str) -> list[MetricPoint]:
    """Under keys of their own, since MLflow shows a curve's last value, and that is rarely the selected one."""
    values = {f"final/{name}": value for name, value in result.metrics.items() if value is not None}
    values["final/epoch"] = result.selected_epoch
    values["time/full_seconds"] = sum(epoch.seconds for epoch in result.epochs)
    values["time/paid_seconds"] = sum(
        epoch.seconds for epoch in result.epochs if epoch.trained_by == trained_by
    )
    if result.seconds:
        values["time/wall_seconds"] = result.seconds
    stamp = int(1000 * result.epochs[-1].finished_at) if result.epochs else 0
    return [(name, value, stamp, 0) for name, value in values.items()]


STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "unfinished": "KILLED",
}
MAX_TEXT = 5000
LONG_CURVE = 2000


@dataclass(frozen=True)
class TrialUpdate:
    """All that a trial's MLflow run should hold: the trial as the record has it, and what only MLflow shows."""

    stored: StoredTrial
    params: dict[str, Any]
    config: dict[str, Any]
    """The trial's settings, as the worker got them."""
    epochs: tuple[EpochResult, ...] = ()
    """The curve so far, also for a trial that has no result."""
    traceback: str = ""
    attachments: Callable[[], Attachments] = Attachments


@dataclass
class _Logged:
    """What a trial's run is known to hold."""

    run: Any
    status: str
    tags: dict[str, str]
    params: set[str]
    epochs: tuple[EpochResult, ...] = ()
    last_steps: dict[str, int] = field(default_factory=dict)
    """By metric, the highest step that was sent."""

    def unsent(self, epochs: tuple[EpochResult, ...]) -> list[MetricPoint]:
        """A user's points gain their score when the trial ends. Sending a point again adds only what is new in it."""
        same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(epochs, self.epochs, strict=False))
        points = curve_metrics(epochs, len(list(same)))
        if len(epochs) > LONG_CURVE:
            # It may have been thinned, which changes every point's number and time.
            return [point for point in points if point[3] > self.last_steps.get(point[0], -1)]
        return points

    @classmethod
    def of(cls, run: Any) -> "_Logged":
        return cls(run, run.info.status, dict(run.data.tags), set(run.data.params))


def close_abandoned(connection: Connection, store: str) -> None:
    """Mark the runs that a dead driver left. Only this store's: other drivers may share the server."""
    experiments = [experiment.experiment_id for experiment in connection.experiments()]
    for run in list(
        connection.runs(experiments, f"tags.`{STORE}` = '{store}' and attributes.status = 'RUNNING'")
    ):
        connection.client.set_tag(run.info.run_id, STATE, "unfinished")
        connection.client.set_terminated(run.info.run_id, "KILLED")


class StudyMirror:
    def __init__(self, connection: Connection, store: str, manifest: Manifest, record_id: str) -> None:
        self.connection, self.client, self.store = connection, connection.client, store
        self.entities = import_mlflow().entities
        self.manifest, self.record_id = manifest, record_id
        self.experiment = connection.ensure_experiment(manifest.name)
        trials = connection.runs([self.experiment], f"tags.`{KIND}` = 'trial'")
        self.trials: dict[str, _Logged] = {}
        for run in oldest_first(trials):
            # Restoring a deleted experiment also restores the runs that had been replaced.
            self._delete(run.data.tags[TRIAL])
            self.trials[run.data.tags[TRIAL]] = _Logged.of(run)
        self.parent = self._find_parent() or self.client.create_run(
            self.experiment,
            tags={KIND: "study", STORE: store, RECORD: record_id},
            run_name=f"{manifest.name} ({manifest.profile})",
        )
        self.client.update_run(self.parent.info.run_id, status="RUNNING")
        varied = [_key(name) for name in varied_settings(manifest)]
        self.client.set_experiment_tag(self.experiment, *saved_view(self.parent.info.run_id, varied))
        self.describe(manifest)

    def _find_parent(self) -> Any:
        """A study that only grew (more seeds, another arm) keeps its run. Any other change starts a new one."""
        best, most = None, -1
        for run in self.connection.runs([self.experiment], f"tags.`{KIND}` = 'study'"):
            content = self.connection.read(run, MANIFEST)
            logged = Manifest.model_validate_json(content).contents if content else set()
            if logged <= self.manifest.contents and len(logged) > most:
                best, most = run, len(logged)
        return best

    def describe(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.connection.write(self.parent, MANIFEST, manifest.model_dump_json(indent=1).encode())
        tags = {UPDATED: repr(time.time()), "title": manifest.title, "command": manifest.command}
        tags[RECORD] = self.record_id
        self._log(self.parent, tags=self._common_tags() | tags)

    def _common_tags(self) -> dict[str, str]:
        manifest = self.manifest
        tags = {STORE: self.store, "profile": manifest.profile, "data": manifest.data_source}
        tags |= {"mlflow.source.name": manifest.source, **manifest.provenance}
        if commit := manifest.provenance.get("git"):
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
        tag = self._tag(trial)
        stored = trial.result.model_dump_json() if trial.result else ""
        if trial.result and tag in self.trials and self._has_another_score(self.trials[tag], trial.result):
            self.discard(trial)
        if tag not in self.trials:
            self.trials[tag] = _Logged.of(self._create(trial, tag))
        logged, status = self.trials[tag], STATUS[trial.state]
        tags = {PARENT: self.parent.info.run_id, STORE: self.store, STATE: trial.state}
        tags |= {REASON: trial.reason, RESULT: digest(stored)}
        files = ["config.json", *[RESULT_FILE] * bool(stored), *[PREDICTIONS] * bool(trial.predictions)]
        changed = logged.status != status or logged.tags.get(RESULT) != tags[RESULT]
        if status == "RUNNING" or changed or self.connection.has_lost(logged.run, *files):
            self._fill(logged, update, tag, stored)
        self._log(
            logged.run, tags={name: text for name, text in tags.items() if logged.tags.get(name, "") != text}
        )
        logged.tags |= tags
        # The status goes last: a run that says FINISHED has everything.
        if logged.status != status:
            change = self.client.update_run if status == "RUNNING" else self.client.set_terminated
            change(logged.run.info.run_id, status)
            logged.status = status

    @staticmethod
    def _has_another_score(logged: _Logged, result: Result) -> bool:
        """Whether the result is now scored differently. MLflow cannot take a logged value back."""
        score = logged.run.data.metrics.get(f"final/{score_name('dev')}")
        return score is not None and score != result.metrics.get(score_name("dev"))

    def _create(self, trial: StoredTrial, tag: str) -> Any:
        tags = {KIND: "trial", TRIAL: tag, PARENT: self.parent.info.run_id, "key": trial.key}
        name = f"{trial.arm} · {trial.repeat.label}"
        return self.client.create_run(self.experiment, tags=self._common_tags() | tags, run_name=name)

    def _fill(self, logged: _Logged, update: TrialUpdate, tag: str, stored: str) -> None:
        trial = update.stored
        # MLflow refuses a changed param, and paths and stage names can change under one key.
        if not logged.params or self.connection.has_lost(logged.run, "config.json"):
            self.connection.write(logged.run, "config.json", json.dumps(update.config, indent=1).encode())
        extra = Attachments() if trial.state == "running" else update.attachments()
        params = {**extra.params, **({} if logged.params else update.params)}
        self._log(
            logged.run,
            params={name: value for name, value in params.items() if _key(name) not in logged.params},
        )
        logged.params |= set(map(_key, params))
        artifacts: dict[str, bytes | Path | None] = {
            **extra.files,
            RESULT_FILE: stored.encode(),
            PREDICTIONS: trial.predictions,
            "traceback.txt": update.traceback.encode(),
        }
        for name, content in artifacts.items():
            if content:
                self.connection.write(logged.run, name, content)
        finals = final_metrics(trial.result, trained_by=tag) if trial.result else []
        tags = {"hardware": trial.result.hardware} if trial.result else {}
        tags |= {name: text for name, text in extra.tags.items() if name not in logged.tags}
        points = logged.unsent(update.epochs)
        self._log(logged.run, points + finals, tags=tags)
        for name, _, _, step in points:
            logged.last_steps[name] = max(step, logged.last_steps.get(name, step))
        logged.epochs = () if trial.result else update.epochs

    def finish(self, state: str, table: str, folder: Path | None, files: list[Path]) -> None:
        stamp = digest([table, [(path.name, digest_file(path)) for path in files]])
        lost = self.connection.has_lost(self.parent, *(f"report/{path.name}" for path in files))
        if folder and (lost or self.parent.data.tags.get(RESULT) != stamp):
            for path in files:
                self.connection.write(self.parent, f"report/{path.relative_to(folder).as_posix()}", path)
            self._log(self.parent, tags={"mlflow.note.content": table, RESULT: stamp})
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


def _key(name: str) -> str:
    """A name in the characters that MLflow allows."""
    return re.sub(r"[^\w/.\- ]|^[./]|[./]$|[./](?=[./])", "_", name)[:250]


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {
        _key(name): value if isinstance(value, str) else json.dumps(value) for name, value in values.items()
    }
    return {
        name: text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}… [cut from {len(text):,} characters]"
        for name, text in texts.items()
    }
