"""Read dev predictions in the course's submission format, as a study with one arm and one seed per folder."""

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
from harness.data.readers.formats import explained_failures
from harness.data.readers.text import text_file
from harness.data.source import DataSource
from harness.data.task import Task
from harness.errors import InputError
from harness.metrics import standard_metrics
from harness.numerals import plain_number
from harness.records import ArmInfo, Manifest, Result, StudyRecord, TaskInfo, TrialRecord

FILES = {task: submission.file("dev") for task, submission in SUBMISSIONS.items()}
ENSEMBLES: tuple[Literal["vote", "median"], ...] = ("vote", "median")
# The header is separated by a tab and the rows by a comma, each with stray spaces.
SEPARATOR = re.compile(r"\s*[,\t]\s*")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each row of a prediction file, apart from the header."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Each folder needs {', '.join(FILES.values())}.")
    with explained_failures(path):
        file, _ = text_file(path, None)
        for number, line in enumerate(file.lines(), 1):
            fields = [field.strip('"') for field in SEPARATOR.split(line.strip())]
            if line.strip() and fields[0].lower() != "id":
                yield number, fields


def _prediction(fields: list[str], classes: int, place: str) -> float:
    """Return the prediction in a row, which must be finite and, for classification, one of the classes."""
    text = fields[-1]
    value = plain_number(text)
    if len(fields) != 2 or value is None:
        raise InputError(
            f"{place}: cannot read '{', '.join(fields)[:80]}'. Write an id, a comma and a number."
        )
    if not math.isfinite(value):
        raise InputError(f"{place}: the prediction is {text}. Write a finite number.")
    if classes and value not in range(classes):
        raise InputError(f"{place}: {text} is not a class. Write a whole number from 0 to {classes - 1}.")
    return value


def read_submission(path: Path, ids: Sequence[str], classes: int) -> list[float]:
    """Read one file of predictions.

    Args:
        path: The file, with an id and a number in each row.
        ids: The ids of the dev examples. The file must predict each exactly once.
        classes: How many classes the task has, or 0 for regression.

    Returns:
        The predictions, in the order of `ids`.
    """
    predictions: dict[str, float] = {}
    known = set(ids)
    for line, fields in _rows(path):
        place = f"{path}, line {line}"
        example = fields[0]
        value = _prediction(fields, classes, place)
        if example in predictions:
            raise InputError(f"{place}: the id {example} is repeated. Keep one prediction for each example.")
        if example not in known:
            raise InputError(
                f"{place}: the id {example} is not among the labelled dev examples. "
                "Remove the row, or give --data the folder that the predictions were made from."
            )
        predictions[example] = value
    missing = [example for example in ids if example not in predictions]
    if missing:
        raise InputError(
            f"{path}: predictions are missing for {len(missing):,} of {len(ids):,} dev ids, "
            f"such as {missing[0]}. Predict every example."
        )
    return [predictions[example] for example in ids]


def _dev_set(dataset: str, data: Path) -> tuple[TaskInfo, pd.DataFrame]:
    """Load a data set's description, and the dev examples as a table that lacks only the predictions."""
    loaded = load_task(Task(dataset=dataset), DataSource(data))
    frame = loaded.splits["dev"].table.to_pandas().reindex(columns=["id", "text_a", "text_b", "label"])
    info = TaskInfo(
        kind=loaded.kind,
        metric=standard_metrics(loaded.kind)[0],
        classes=loaded.classes,
        dataset=dataset,
        source=loaded.source,
        rows={"dev": len(frame)},
    )
    return info, frame.assign(split="dev", task=dataset, probabilities=None)


def _arm_names(folders: Sequence[Path]) -> list[str]:
    """Name an arm after each folder. The whole path is used where the folder's name would be ambiguous."""
    resolved = [folder.resolve() for folder in folders]
    for folder, path in zip(folders, resolved, strict=True):
        if not path.is_dir():
            raise InputError(
                f"{folder}: no such folder. Give a folder that holds {', '.join(FILES.values())}."
            )
        if resolved.count(path) > 1:
            raise InputError(f"{folder}: this folder is given twice. Give each once.")
    taken = [path.name for path in resolved]
    if len(folders) > 1:
        taken += ENSEMBLES
    names = []
    for folder, path in zip(folders, resolved, strict=True):
        if taken.count(path.name) == 1:
            names.append(path.name)
        elif str(folder) == path.name:
            names.append(f"./{folder}")
        else:
            names.append(str(folder))
    return names


def _select_columns(frame: pd.DataFrame, columns: list[str] | None) -> pd.DataFrame:
    """Copy the named columns of a table, or all columns if `columns` is None."""
    if columns is None:
        return frame.copy()
    return frame[columns]


def _trial(
    arm: str, folder: Path, tasks: dict[str, TaskInfo], dev_examples: Mapping[str, pd.DataFrame]
) -> TrialRecord:
    """Read a folder's prediction files as one finished trial."""
    frames = []
    for task, frame in dev_examples.items():
        predictions = read_submission(folder / FILES[task], frame["id"].tolist(), len(tasks[task].classes))
        frames.append(frame.assign(prediction=predictions))
    result = Result(tasks=tasks, epochs=(), selected_epoch=0, metrics={})
    read_predictions = partial(_select_columns, pd.concat(frames, ignore_index=True))
    return TrialRecord(arm, 0, "complete", "", result, read_predictions)


def read_submissions(folders: Sequence[Path], data: Path) -> StudyRecord:
    """Read folders of prediction files as a study. Several folders also get two ensembles: a vote and a median.

    Args:
        folders: One folder for each arm. The first is the baseline.
        data: The folder with the course's labelled dev files.
    """
    names = _arm_names(folders)
    baseline = names[0]
    tasks, dev_examples = {}, {}
    for task in FILES:
        tasks[task], dev_examples[task] = _dev_set(task, data)
    trials = [_trial(name, folder, tasks, dev_examples) for name, folder in zip(names, folders, strict=True)]
    arms = [ArmInfo(name=name, versus=None if name == baseline else baseline) for name in names]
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
        baseline=baseline,
    )
    return StudyRecord(manifest, tuple(trials))
