"""Read arms from a study's trials, recomputing dev and test metrics from the stored predictions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.arms import Answers, Arm, ExampleSet, Run
from analysis.ensembles import combine
from analysis.measures import TOTAL
from harness.errors import InputError, suggest
from harness.metrics import measure
from harness.records import ArmInfo, Result, StudyRecord, TaskInfo, TrialRecord, overall

# Texts and probabilities are most of a predictions file, and no metric needs them.
NUMBERS = ["split", "task", "id", "label", "prediction"]


@dataclass
class Scorer:
    """Turns frames of predictions into runs."""

    seen: list[ExampleSet] = field(default_factory=list)

    def run(self, frame: pd.DataFrame | None, tasks: Mapping[str, TaskInfo], result: Result | None) -> Run:
        metrics = dict(result.metrics) if result else {}
        answers = {}
        groups = () if frame is None else frame[frame["label"].notna()].groupby(["split", "task"])
        for (split, task), rows in groups:
            if task in tasks and (kind := tasks[task].kind):
                found = answers[split, task] = self._answers(rows.sort_values("id", kind="stable"))
                scores = measure(kind, found.examples.labels, found.predictions)
                metrics |= {f"{split}/{task}/{name}": value for name, value in scores.items()}
        for split in dict.fromkeys(key.partition("/")[0] for key in metrics):
            if (total := overall(tasks, metrics, split)) is not None:
                metrics[TOTAL.key(split)] = total
        return Run(metrics, answers, result)

    def _answers(self, rows: pd.DataFrame) -> Answers:
        ids, labels = pd.Index(rows["id"]), rows["label"].to_numpy(np.float64)
        same = (
            known for known in self.seen if np.array_equal(known.labels, labels) and known.ids.equals(ids)
        )
        examples = next(same, None)
        if examples is None:
            self.seen.append(examples := ExampleSet(ids, labels))
        return Answers(examples, rows["prediction"].to_numpy(np.float64))


class ArmReader:
    """Reads each arm once, when it is first asked for."""

    def __init__(self, study: StudyRecord) -> None:
        self.study = study
        self.infos = {info.name: info for info in study.manifest.arms}
        self._scorer = Scorer()
        self._arms: dict[str, Arm] = {}

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """By arm, in order of seed."""
        by_arm = defaultdict(list)
        for trial in sorted(self.study.trials, key=lambda trial: trial.seed):
            by_arm[trial.arm].append(trial)
        return {name: by_arm[name] for name in self.infos}

    def results(self, name: str) -> dict[int, Result]:
        return {t.seed: t.result for t in self.trials[name] if t.state == "complete" and t.result}

    def arm(self, name: str) -> Arm:
        if name not in self.infos:
            raise InputError(f"The study has no arm '{name}'. {suggest(name, self.infos)}")
        if name not in self._arms:
            info = self.infos[name]
            self._arms[name] = self._ensemble(info) if info.members else self._trained(info)
        return self._arms[name]

    def predictions(self, name: str, seed: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """A complete run's predictions. For an ensemble, `columns` must include `NUMBERS`."""
        info = self.infos[name]
        if not info.members:
            trial = next(trial for trial in self.trials[name] if trial.seed == seed)
            return trial.predictions(None if columns is None else list(columns))
        if columns is not None and info.combine == "mean":
            columns = list(dict.fromkeys([*columns, "probabilities"]))
        frames = [self.predictions(member, seed, columns) for member in info.members]
        return combine(frames, self._shared_tasks(info), info.combine)

    def _trained(self, info: ArmInfo) -> Arm:
        results = self.results(info.name)
        runs = {}
        for seed, result in results.items():
            frame = self.predictions(info.name, seed, NUMBERS) if result.has_predictions else None
            runs[seed] = self._scorer.run(frame, result.tasks, result)
        tasks = next((result.tasks for result in results.values()), {})
        return Arm(info, tasks, runs, len(self.trials[info.name]))

    def _shared_tasks(self, info: ArmInfo) -> dict[str, TaskInfo]:
        first, *others = (self.arm(member).tasks for member in info.members)
        return {name: task for name, task in first.items() if all(name in tasks for tasks in others)}

    def _ensemble(self, info: ArmInfo) -> Arm:
        members = [self.arm(member) for member in info.members]
        tasks, planned = self._shared_tasks(info), min(member.planned for member in members)
        seeds = [seed for seed in members[0].runs if all(seed in member.runs for member in members)]
        if any(not member.runs[seed].answers for member in members for seed in seeds):
            return Arm(info, {}, {}, planned, "A member has no predictions. Return them from its trainer.")
        try:
            runs = {s: self._scorer.run(self.predictions(info.name, s, NUMBERS), tasks, None) for s in seeds}
        except InputError as error:
            return Arm(info, {}, {}, planned, str(error))
        return Arm(info, tasks, runs, planned)
