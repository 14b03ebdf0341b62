"""A study as pandas DataFrames, for notebooks."""

from functools import cached_property

import pandas as pd

from analysis.findings import RESULT_COLUMNS, Findings
from analysis.measures import parse_key
from analysis.tables.build import build_tables
from analysis.tables.search import point_records
from harness.errors import InputError
from harness.records import StudyRecord


class StudyFrames:
    """What `load_study` and `run_study` return. Each frame is built when it is first asked for."""

    def __init__(self, study: StudyRecord) -> None:
        self._study = study
        self._findings = Findings(study)

    def __repr__(self) -> str:
        return f"<study {self.name}. {self._findings.source}>"

    @property
    def name(self) -> str:
        return self._study.manifest.name

    @property
    def profile(self) -> str:
        """The profile that it ran with, never `auto`."""
        return self._study.manifest.profile

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each arm and seed: its state (complete, pruned, failed or unfinished) and why it failed."""
        rows = [(trial.arm, trial.seed, trial.state, trial.reason) for trial in self._study.trials]
        return pd.DataFrame(rows, columns=["arm", "seed", "state", "reason"])

    @cached_property
    def table(self) -> pd.DataFrame:
        """The main table, unrounded: one row for each arm."""
        return pd.DataFrame(build_tables(self._findings)[0].records())

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each arm, seed, split, task and metric. An undefined value is NaN."""
        return pd.DataFrame(self._findings.results(), columns=RESULT_COLUMNS).astype({"value": float})

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Like `results`, for every epoch."""
        rows = [
            (info.name, seed, epoch.number, epoch.stage, split, measure.task, measure.metric, value)
            for info in self._study.manifest.arms
            for seed, result in self._findings.reader.results(info.name).items()
            for epoch in result.epochs
            for key, value in epoch.metrics.items()
            for split, measure in [parse_key(key, result.tasks)]
        ]
        columns = ["arm", "seed", "epoch", "stage", "split", "task", "metric", "value"]
        return pd.DataFrame(rows, columns=columns).astype({"value": float})

    @cached_property
    def points(self) -> pd.DataFrame:
        """A search's points with their settings. Empty if there is no search."""
        search = self._findings.search
        return pd.DataFrame(point_records(search) if search else [])

    def predictions(self, arm: str, seed: int) -> pd.DataFrame:
        """One row for each dev and test example. The arm may be an ensemble."""
        runs = self._findings.reader.arm(arm).runs
        if seed not in runs:
            finished = ", ".join(map(str, runs)) or "none"
            raise InputError(f"Arm '{arm}' has no result for seed {seed}. Its finished seeds: {finished}.")
        if (result := runs[seed].result) and not result.has_predictions:
            raise InputError(f"Arm '{arm}' has no predictions. Return them from its trainer.")
        return self._findings.reader.predictions(arm, seed)
