"""Bring a store of format 1 to today's format. All that is known of format 1's studies is in this module.

Format 1 kept every run of a study in MLflow, and from its second release each study's latest run in `studies/` too.
Either copy can be the fuller: MLflow may have stopped answering, or the driver may have been killed before it wrote
the files. So the two copies are merged, trial by trial.

A command that trains migrates the store first. A command that only reads gets the same runs from `format_1_runs`,
and changes nothing. Only the store's own folder is read: runs on an MLflow server stay there, and are found as any
run without a record is.
"""

import json
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from harness.errors import ResourceError
from harness.files import matches, write_text
from harness.records import ONLY_TASK, Manifest, Record, Repeat, Result, State, StudyRecord
from harness.store import names
from harness.store.client import PORTABLE
from harness.store.folder import FORMAT, mark_format, store_format
from harness.store.ledger import Ledger, read_record
from harness.store.record import (
    DriverState,
    RecordWriter,
    StoredStudy,
    StoredTrial,
    study_record,
    study_state,
)
from harness.store.study_state import RECORDS, StudyState, study_folder

TRAINERS_PART = "harness.trainers.format_1"
"""The module that understands the settings of users' trials. The store may not import it."""
RELEASED_RESULTS = "released.json"
DIGEST = "[0-9a-f]" * 24
"""Matches the name of a study's folder, and none of a user's own."""

TrialReader = Callable[[str, Repeat, str], StoredTrial]
"""Reads one copy of a trial, given the arm's name, the repeat and the result's key."""


def needs_migration(root: Path) -> bool:
    """Whether there is a store of an earlier format in this folder."""
    return store_format(root) not in (None, FORMAT)


def migrate(root: Path) -> None:
    """Migrate a store of an earlier format to the current one. No other process may use the store meanwhile.

    The store stays a whole store of format 1 until one atomic write makes it a whole store of today's format. So a
    kill at any point loses nothing, and the next call starts over.
    """
    if needs_migration(root):
        try:
            _write_records(root)
            mark_format(root)
        except OSError as error:
            raise ResourceError(
                f"Could not bring the store {root} to format {FORMAT} ({error.strerror}). Nothing in it is lost. "
                "Mend that, and run the same command."
            ) from None
    _remove_format_1_files(root)


def _write_records(root: Path) -> None:
    for left_by_a_kill in matches(root / RECORDS, DIGEST):
        shutil.rmtree(left_by_a_kill)
    for run in format_1_runs(root):
        manifest = run.manifest
        folder = study_folder(root, manifest.name, manifest.source, manifest.profile) / run.run_id
        RecordWriter(folder).write(manifest, run.trials(), run.driver_state)
    ledger = Ledger(root)
    write_text(ledger.cache / RELEASED_RESULTS, json.dumps(released_results(ledger)))


def _remove_format_1_files(root: Path) -> None:
    """Delete format 1's copies of studies. Only those files go, since a user may keep a `studies` folder here too."""
    for folder in matches(root / "studies", DIGEST):
        with suppress(OSError):
            for name in (names.MANIFEST, "trials.json", "status.json"):
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()
            folder.parent.rmdir()


def released_results(ledger: Ledger) -> dict[str, list[str]]:
    """The keys of the results that an earlier release stored for a user's code without an `evidence` folder.

    Maps each training key to its result keys, the newest first.
    """
    if not needs_migration(ledger.root):
        with suppress(FileNotFoundError):
            return json.loads((ledger.cache / RELEASED_RESULTS).read_bytes())
        return {}
    found = defaultdict(list)
    for key in reversed(ledger.result_keys()):
        with suppress(OSError, ValueError):
            settings = ledger.trial(key)
            if "folder" in settings and not ledger.evidence(key).exists():
                found[resolve_name(TRAINERS_PART).training_key(settings)].append(key)
    return found


def upgraded(result: Result | None, key: str, ledger: Ledger) -> Result | None:
    """A scored result with the fields filled in that an earlier release did not store. No number changes.

    A result whose trial's settings are not in this store is left as it is.
    """
    if result and ONLY_TASK in result.tasks and not result.origins:
        with suppress(FileNotFoundError):
            return resolve_name(TRAINERS_PART).upgraded_result(ledger.trial(key), result)
    return result


@dataclass(frozen=True)
class Format1Run(StoredStudy):
    """A run of a study in a store of format 1."""

    ledger: Ledger
    copies: tuple[TrialReader, ...]
    """The readers of the run's one or two copies, the newer first."""
    done: bool
    driver: str = ""

    @property
    def driver_state(self) -> DriverState:
        return DriverState(self.updated_at, self.driver, self.done)

    def trials(self) -> list[StoredTrial]:
        return [
            self._trial(arm.name, repeat, key)
            for arm in self.manifest.arms
            for repeat, key in arm.trials.items()
        ]

    def _trial(self, arm: str, repeat: Repeat, key: str) -> StoredTrial:
        copies = [read(arm, repeat, key) for read in self.copies]
        trial = next((copy for copy in copies if copy.state != "unfinished"), copies[0])
        # MLflow's copy of the predictions is the safer one, since `--retrain` replaces the ledger's file.
        files = [copy.predictions for copy in copies if copy.predictions and copy.result == trial.result]
        files.sort(key=lambda path: (not path.exists(), path.is_relative_to(self.ledger.cache)))
        return replace(
            trial, result=upgraded(trial.result, key, self.ledger), predictions=next(iter(files), None)
        )

    def load(self) -> StudyRecord:
        return study_record(self.manifest, self.trials())

    def state(self) -> StudyState:
        """What the run's `study.json` will hold."""
        return study_state(self.manifest.model_dump(mode="json"), self.trials(), self.driver_state)


def format_1_runs(root: Path) -> list[Format1Run]:
    """Every run of every study in a store of format 1."""
    runs = {run.run_id: run for run in _logged_runs(root)}
    for archived in _archived_runs(root):
        twins = [run for run in runs.values() if _is_same_run(run, archived)]
        merged = archived
        if twins:
            merged = _merged(max(twins, key=lambda run: run.updated_at), archived)
        runs[merged.run_id] = merged
    return list(_with_drivers(root, list(runs.values())))


def _identity(manifest: Manifest) -> tuple[str, str, str]:
    return manifest.name, manifest.source, manifest.profile


def _is_same_run(first: Format1Run, second: Format1Run) -> bool:
    older, newer = sorted((first, second), key=lambda run: run.updated_at)
    return (
        _identity(older.manifest) == _identity(newer.manifest)
        and older.manifest.contents <= newer.manifest.contents
    )


def _merged(logged: Format1Run, archived: Format1Run) -> Format1Run:
    """Join MLflow's copy of a run and the archived copy into one run, which keeps MLflow's id."""
    older, newer = sorted((logged, archived), key=lambda run: run.updated_at)
    return replace(newer, run_id=logged.run_id, copies=newer.copies + older.copies)


def _with_drivers(root: Path, runs: list[Format1Run]) -> Iterator[Format1Run]:
    """Yield the runs. Each study's latest run gets the driver and the `done` flag from the study's `status.json`."""
    statuses = {}
    for path in matches(root / "studies", "*/status.json"):
        with suppress(OSError, ValueError, KeyError):
            status = json.loads(path.read_bytes())
            statuses[status["name"], status["source"], status["profile"]] = status
    for run in sorted(runs, key=lambda run: -run.updated_at):
        status = statuses.pop(_identity(run.manifest), None)
        if status is None:
            yield run
        else:
            updated_at = max(run.updated_at, status["updated_at"])
            yield replace(run, done=status["done"], driver=status["driver"], updated_at=updated_at)


# The copy in `studies/`


class _ArchivedTrials(Record):
    by_key: dict[str, tuple[State, str, Result | None]]
    """Under `ARM/KEY`: the trial's state, the reason for a failure, and the scored result."""


class _ArchivedManifest(Record):
    manifest: Manifest
    updated_at: float


@dataclass
class _Archive:
    """The trials in one folder of `studies/`."""

    folder: Path
    ledger: Ledger

    @cached_property
    def _by_key(self) -> dict[str, tuple[State, str, Result | None]]:
        stored = read_record(_ArchivedTrials, self.folder / "trials.json")
        return stored.by_key if stored else {}

    def trial(self, arm: str, repeat: Repeat, key: str) -> StoredTrial:
        state, reason, result = self._by_key.get(f"{arm}/{key}", ("unfinished", "", None))
        predictions = self.ledger.predictions(key, result) if result and result.has_predictions else None
        return StoredTrial(arm, repeat, key, state, reason, result=result, predictions=predictions)


def _archived_runs(root: Path) -> Iterator[Format1Run]:
    ledger = Ledger(root)
    for path in sorted(matches(root / "studies", f"*/{names.MANIFEST}")):
        stored = read_record(_ArchivedManifest, path)
        if stored:
            copies = (_Archive(path.parent, ledger).trial,)
            yield Format1Run(path.parent.name, stored.updated_at, stored.manifest, ledger, copies, done=True)


# The copy in MLflow


class _MlflowRun(NamedTuple):
    id: str
    status: str
    artifacts: Path
    tags: dict[str, str]


def _mlflow_runs(root: Path) -> list[_MlflowRun]:
    """The runs in the store's database that are not deleted, the oldest first.

    Format 1's schema is fixed, so plain SQL is safe. MLflow's client would take seconds to import, and may write.
    """
    path = root / "mlflow.db"
    if not path.is_file():
        return []
    query = (
        "SELECT run_uuid, status, artifact_uri FROM runs JOIN experiments USING (experiment_id) "
        "WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active' ORDER BY start_time"
    )
    tags: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True)) as database:
            rows = database.execute(query).fetchall()
            for run, name, text in database.execute("SELECT run_uuid, key, value FROM tags"):
                tags[run][name] = text
    except sqlite3.Error as error:
        raise ResourceError(
            f"Could not read {path} ({error}). If it is beyond repair, move it away: each study's latest run "
            "is then read from the store's other files."
        ) from None
    return [
        _MlflowRun(run, status, root / "artifacts" / uri.removeprefix(PORTABLE), tags[run])
        for run, status, uri in rows
    ]


def _logged_runs(root: Path) -> Iterator[Format1Run]:
    runs = _mlflow_runs(root)
    trials = {run.tags[names.TRIAL]: run for run in runs if run.tags.get(names.KIND) == "trial"}
    for run in runs:
        if run.tags.get(names.KIND) != "study":
            continue
        manifest = read_record(Manifest, run.artifacts / names.MANIFEST)
        if manifest:
            copies = (partial(_logged_trial, trials, manifest.name),)
            done = run.tags.get(names.STATE) in ("complete", "failed")
            yield Format1Run(
                run.id, float(run.tags.get(names.UPDATED, 0)), manifest, Ledger(root), copies, done
            )


def _logged_trial(runs: dict[str, _MlflowRun], study: str, arm: str, repeat: Repeat, key: str) -> StoredTrial:
    run = runs.get(names.trial_tag(study, arm, repeat, key))
    if run is None:
        return StoredTrial(arm, repeat, key, "unfinished")
    result = read_record(Result, run.artifacts / names.RESULT_FILE) if run.status == "FINISHED" else None
    if result:
        predictions = run.artifacts / names.PREDICTIONS if result.has_predictions else None
        return StoredTrial(arm, repeat, key, "complete", result=result, predictions=predictions)
    details = ""
    with suppress(FileNotFoundError):
        details = (run.artifacts / "traceback.txt").read_text("utf-8")
    state = names.state_without_result(run.tags)
    return StoredTrial(arm, repeat, key, state, run.tags.get(names.REASON, ""), details)
