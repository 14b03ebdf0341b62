"""Read dev predictions in the course's submission format, as a study with one seed for each folder."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import pandas as pd

from harness.data.catalog.datasets import SUBMISSIONS
from harness.data.loading import load_task
from harness.data.readers.text import text_file
from harness.data.source import DataSource
from harness.data.task import Task
from harness.errors import InputError
from harness.metrics import METRICS
from harness.records import ArmInfo, Manifest, Result, StudyRecord, TaskInfo, TrialRecord

FILES = {task: submission.file("dev") for task, submission in SUBMISSIONS.items()}
ENSEMBLES: tuple[Literal["vote", "median"], ...] = ("vote", "median")
# The header is separated by a tab and the rows by a comma, each with stray spaces.
SEPARATOR = re.compile(r"\s*[,\t]\s*")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Each folder needs {', '.join(FILES.values())}.")
    for number, line in enumerate(text_file(path, None)[0].lines(), 1):
        fields = [field.strip('"') for field in SEPARATOR.split(line.strip())]
        if line.strip() and fields[0].lower() != "id":
            yield number, fields


def _number(fields: list[str], classes: int, where: str) -> float:
    try:
        _, text = fields
        value = float(text)
    except ValueError:
        raise InputError(
            f"{where}: cannot read '{', '.join(fields)[:80]}'. Write an id, a comma and a number."
        ) from None
    if not math.isfinite(value):
        raise InputError(f"{where}: the prediction is {text}. Write a finite number.")
    if classes and value not in range(classes):
        raise InputError(f"{where}: {text} is not a class. Write a whole number from 0 to {classes - 1}.")
    return value


def read_submission(path: Path, ids: Sequence[str], classes: int) -> list[float]:
    """The prediction for each of `ids`. `classes` is 0 for regression."""
    found: dict[str, float] = {}
    known = set(ids)
    for number, fields in _rows(path):
        where, name = f"{path}, line {number}", fields[0]
        value = _number(fields, classes, where)
        if name in found:
            raise InputError(f"{where}: the id {name} is repeated. Keep one prediction for each example.")
        if name not in known:
            raise InputError(
                f"{where}: the id {name} is not among the labelled dev examples. "
                "Remove the row, or give --data the folder that the predictions were made from."
            )
        found[name] = value
    if missing := [name for name in ids if name not in found]:
        raise InputError(
            f"{path}: predictions are missing for {len(missing):,} of {len(ids):,} dev ids, "
            f"such as {missing[0]}. Predict every example."
        )
    return [found[name] for name in ids]


def _dev_sets(data: Path) -> Iterator[tuple[str, TaskInfo, pd.DataFrame]]:
    for name in FILES:
        loaded = load_task(Task(dataset=name), DataSource(data))
        frame = loaded.splits["dev"].table.to_pandas().reindex(columns=["id", "text_a", "text_b", "label"])
        metric, rows = next(iter(METRICS[loaded.kind])), {"dev": len(frame)}
        info = TaskInfo(
            kind=loaded.kind,
            metric=metric,
            classes=loaded.classes,
            dataset=name,
            source=loaded.source,
            rows=rows,
        )
        yield name, info, frame.assign(split="dev", task=name, probabilities=None)


def _names(folders: Sequence[Path]) -> list[str]:
    """Each folder's own name, or its path where that would be ambiguous."""
    resolved = [folder.resolve() for folder in folders]
    for folder, path in zip(folders, resolved, strict=True):
        if not path.is_dir():
            raise InputError(
                f"{folder}: no such folder. Give a folder that holds {', '.join(FILES.values())}."
            )
        if resolved.count(path) > 1:
            raise InputError(f"{folder}: this folder is given twice. Give each once.")
    taken = [*(path.name for path in resolved), *(ENSEMBLES if len(folders) > 1 else ())]
    return [
        path.name
        if taken.count(path.name) == 1
        else f"./{folder}"
        if str(folder) == path.name
        else str(folder)
        for folder, path in zip(folders, resolved, strict=True)
    ]


def _columns(frame: pd.DataFrame, columns: list[str] | None) -> pd.DataFrame:
    return frame.copy() if columns is None else frame[columns]


def _trial(
    name: str, folder: Path, tasks: dict[str, TaskInfo], dev: Mapping[str, pd.DataFrame]
) -> TrialRecord:
    frames = [
        frame.assign(
            prediction=read_submission(folder / FILES[task], frame["id"].tolist(), len(tasks[task].classes))
        )
        for task, frame in dev.items()
    ]
    result = Result(tasks=tasks, epochs=(), selected_epoch=0, metrics={})
    return TrialRecord(
        name, 0, "complete", "", result, partial(_columns, pd.concat(frames, ignore_index=True))
    )


def read_submissions(folders: Sequence[Path], data: Path) -> StudyRecord:
    """The first folder is the baseline. Several also get a vote and a median."""
    names, sets = _names(folders), list(_dev_sets(data))
    tasks, dev = {name: info for name, info, _ in sets}, {name: frame for name, _, frame in sets}
    trials = [_trial(name, folder, tasks, dev) for name, folder in zip(names, folders, strict=True)]
    arms = [ArmInfo(name=name, versus=None if name == names[0] else names[0]) for name in names]
    if len(names) > 1:
        arms += [ArmInfo(name=method, members=tuple(names), combine=method) for method in ENSEMBLES]
    manifest = Manifest(
        name="scores",
        source=shlex.join(str(folder.resolve()) for folder in folders),
        title="Scores of prediction files",
        profile="none",
        data_source=DataSource(data).label,
        command=shlex.join(["python", "-m", "analysis.score", *map(str, folders), "--data", str(data)]),
        arms=tuple(arms),
        baseline=names[0],
    )
    return StudyRecord(manifest, tuple(trials))
