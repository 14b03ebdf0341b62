"""The record of a study on disk, from which reports, `harness.status` and the API read.

    records/STUDY/RUN/study.json             the manifest and each trial's state
    records/STUDY/RUN/results/NAME.json      a trial's result, as this study scores it
    records/STUDY/RUN/results/NAME.parquet   the trial's predictions

A result's files are named by content, and are written before the `study.json` that refers to them. So a record is
whole at every moment. Predictions are hard links to the ledger's files: they take no more space, and they stay as
they were if another study trains the trial again.
"""

import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from harness.errors import ResourceError
from harness.files import atomic, digest, matches, write_text
from harness.records import (
    ONLY_TASK,
    Manifest,
    Repeat,
    Result,
    State,
    StudyRecord,
    TrialRecord,
    dev_key,
    metric_name,
    score_name,
    shown_metric,
)
from harness.store.ledger import read_record
from harness.store.study_state import (
    StepState,
    StudyState,
    TrialState,
    read_states,
    study_folder,
    write_state,
)

if TYPE_CHECKING:
    import pandas as pd

RESULTS = "results"
MOST_ORIGINS = 12
"""`study.json` is rewritten every second, so it holds the origins of only a trial's first few metrics."""


@dataclass(frozen=True, eq=False)
class StoredTrial:
    """One arm on one repeat, as a record holds it."""

    arm: str
    repeat: Repeat
    key: str
    state: State | Literal["running"]
    reason: str = ""
    details: str = ""
    result: Result | None = None
    """The scored result of a complete trial."""
    predictions: Path | None = None
    """The Parquet file of the result's predictions."""
    since: float = 0.0
    progress: str = ""

    @cached_property
    def entry(self) -> TrialState:
        """The trial's entry in `study.json`."""
        entry = TrialState(arm=self.arm, seed=self.repeat.seed, key=self.key, state=self.state)
        if self.repeat.fold is not None:
            entry["fold"] = self.repeat.fold
        if self.reason:
            entry["reason"] = self.reason
        if self.details:
            entry["details"] = self.details
        if self.state == "running":
            entry.update({"since": self.since, "progress": self.progress})
        if self.result is None:
            return entry
        entry["result"] = digest(self.key, self.result.model_dump_json())
        score = self.result.metrics.get(score_name("dev"))
        if score is not None:
            entry["score"] = score
        if self.result.origins:
            entry["origins"] = _first_origins(self.result)
        return entry


def _first_origins(result: Result) -> dict[str, str]:
    score = dev_key(result.tasks[ONLY_TASK].metric)
    keys = sorted(result.origins, key=lambda key: key != score)[:MOST_ORIGINS]
    return {metric_name(key): result.origins[key] for key in keys}


class DriverState(NamedTuple):
    """What a record says of the command that runs the study. `StudyState` describes the fields."""

    updated_at: float
    driver: str = ""
    done: bool = False
    seconds_left: float | None = None
    cluster_flags: tuple[str, ...] = ()


def study_state(manifest: dict[str, Any], trials: Sequence[StoredTrial], driver: DriverState) -> StudyState:
    """The content of a study's `study.json`, given its manifest as JSON values."""
    shown = shown_metric(next((trial.result.tasks for trial in trials if trial.result), {}))
    entries = [trial.entry for trial in trials]
    return StudyState(
        manifest, entries, **driver._asdict(), metric=shown.name, split=shown.split, sign=shown.sign
    )


def study_record(manifest: Manifest, trials: Sequence[StoredTrial]) -> StudyRecord:
    """A study in the form that the analysis takes."""
    records = (
        TrialRecord(
            arm=trial.arm,
            seed=trial.repeat.seed,
            fold=trial.repeat.fold,
            state="unfinished" if trial.state == "running" else trial.state,
            reason=trial.reason,
            result=trial.result,
            predictions=partial(_read_predictions, trial.predictions, manifest),
        )
        for trial in trials
    )
    return StudyRecord(manifest, tuple(records))


def _read_predictions(
    path: Path | None, manifest: Manifest, columns: list[str] | None = None
) -> "pd.DataFrame":
    import pandas as pd

    if path is None or not path.exists():
        raise ResourceError(
            f"The store holds no predictions for a trial of '{manifest.name}'. If they were deleted, "
            f"run: {manifest.command}"
        )
    return pd.read_parquet(path, columns=columns)


class RecordWriter:
    """Writes the record of one run of a study. Only the driver that runs the study may have a writer."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._saved: set[str] = set()
        """The stems of the results that are known to be on disk."""
        self._manifest: Manifest | None = None
        self._manifest_json: dict[str, Any] = {}

    @classmethod
    def continuing(cls, root: Path, manifest: Manifest) -> Self:
        """The writer for a study that is about to run.

        A study that has only grown, by seeds, arms or points, goes on in its record. Any other change starts a new
        record, and the old record stays.
        """
        study = study_folder(root, manifest.name, manifest.source, manifest.profile)
        contents = manifest.contents
        earlier = {
            folder: Manifest.model_validate(state.manifest).contents
            for folder, state in read_states(study, "*")
        }
        grown = [folder for folder in sorted(earlier) if earlier[folder] <= contents]
        return cls(max(grown, key=lambda folder: len(earlier[folder]), default=study / uuid.uuid4().hex))

    @property
    def run_id(self) -> str:
        return self.folder.name

    def write(
        self,
        manifest: Manifest,
        trials: Sequence[StoredTrial],
        driver: DriverState,
        steps: Sequence[StepState] = (),
    ) -> None:
        """Bring the record up to date. If this raises, as on a full disk, the record stays as it was."""
        for trial in trials:
            self._save_result(trial)
        if manifest is not self._manifest:
            self._manifest, self._manifest_json = manifest, manifest.model_dump(mode="json")
        state = study_state(self._manifest_json, trials, driver)
        write_state(self.folder, replace(state, steps=list(steps)))

    def _save_result(self, trial: StoredTrial) -> None:
        stem = trial.entry.get("result")
        if trial.result is None or stem is None or stem in self._saved:
            return
        result_file, predictions_file = _result_files(self.folder, stem)
        if read_record(Result, result_file) is None:
            write_text(result_file, trial.result.model_dump_json())
        if trial.predictions and not predictions_file.exists():
            if not trial.predictions.exists():
                return  # The next write looks again.
            _link(trial.predictions, predictions_file)
        self._saved.add(stem)

    def remove_replaced_results(self, trials: Sequence[StoredTrial]) -> None:
        """Delete the results' files that these trials do not refer to. Call this after writing the same trials."""
        self._saved = {trial.entry["result"] for trial in trials if trial.result}
        for path in matches(self.folder / RESULTS, "*"):
            if path.stem not in self._saved:
                path.unlink(missing_ok=True)


def _result_files(record: Path, stem: str) -> tuple[Path, Path]:
    return record / RESULTS / f"{stem}.json", record / RESULTS / f"{stem}.parquet"


def _link(source: Path, target: Path) -> None:
    """Hard-link a file, or copy it on a file system that has no links."""
    try:
        os.link(source, target)
    except OSError:
        with atomic(target) as temporary:
            shutil.copyfile(source, temporary)


@dataclass(frozen=True)
class StoredStudy(ABC):
    """One run of a study, which can be listed and chosen before its trials are read."""

    run_id: str
    """What `analysis.report --run` takes."""
    updated_at: float
    manifest: Manifest

    @abstractmethod
    def load(self) -> StudyRecord:
        """Read the study's trials. Predictions are read later, when they are asked for."""


@dataclass(frozen=True)
class RecordedStudy(StoredStudy):
    """A run of a study that has a record in the store."""

    folder: Path
    entries: list[TrialState]

    @classmethod
    def of(cls, folder: Path, state: StudyState) -> Self:
        return cls(
            folder.name, state.updated_at, Manifest.model_validate(state.manifest), folder, state.trials
        )

    def load(self) -> StudyRecord:
        return study_record(self.manifest, list(map(self._trial, self.entries)))

    def _trial(self, entry: TrialState) -> StoredTrial:
        result = predictions = None
        if "result" in entry:
            result_file, predictions = _result_files(self.folder, entry["result"])
            result = read_record(Result, result_file)
            if result is None:
                raise ResourceError(
                    f"{result_file} is missing or damaged. To write it again, run: {self.manifest.command}"
                )
        return StoredTrial(
            entry["arm"],
            Repeat(entry["seed"], entry.get("fold")),
            entry["key"],
            entry["state"],  # type: ignore[arg-type]
            entry.get("reason", ""),
            result=result,
            predictions=predictions,
        )
