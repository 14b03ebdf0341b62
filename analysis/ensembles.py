"""Combine several models' predictions into one."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from harness.errors import InputError, suggest
from harness.metrics import Array
from harness.records import TaskInfo

METHODS = ("vote", "median", "mean")


def vote(predictions: Array) -> Array:
    """The most frequent label in each column of (models, examples). Ties go to the smallest."""
    ordered = np.sort(predictions, axis=0)
    support = np.stack([(ordered == row).sum(0) for row in ordered])
    return ordered[support.argmax(0), np.arange(ordered.shape[1])]


def lower_median(predictions: Array) -> Array:
    """The median of each column of (models, examples). With an even number of models, the lower middle value."""
    return np.sort(predictions, axis=0)[(len(predictions) - 1) // 2]


def combine(frames: Sequence[pd.DataFrame], tasks: Mapping[str, TaskInfo], method: str) -> pd.DataFrame:
    """Combine several models' predictions, aligned by split, task and id.

    Args:
        frames: Each model's predictions, with the columns of `TrialRecord.predictions`.
        tasks: The tasks to combine. A task that some frame lacks is left out.
        method: "vote", "median" or "mean" (of the probabilities). Regression always takes the mean.

    Returns:
        The ensemble's predictions, in the first frame's order. Only the method "mean" gives probabilities.
    """
    if method not in METHODS:
        raise InputError(f"'{method}' is not a way to combine predictions. {suggest(method, METHODS)}")
    if not frames:
        raise InputError("An ensemble has no members. Name at least one arm.")
    members = [dict(iter(frame.reset_index(drop=True).groupby(["split", "task"]))) for frame in frames]
    parts = []
    for split, task in members[0]:
        if task in tasks and all((split, task) in member for member in members):
            aligned = _aligned([member[split, task] for member in members], task)
            parts.append(_combine_task(aligned, task, tasks[task], method))
    if not parts:
        raise InputError("The members have predictions for no task in common. Combine arms that share one.")
    return pd.concat(parts).sort_index().reset_index(drop=True)


def _aligned(parts: list[pd.DataFrame], task: str) -> list[pd.DataFrame]:
    """Each member's rows for one task, in the order of the first member's ids."""
    ids = pd.Index(parts[0]["id"])
    aligned = []
    for part in parts:
        own = pd.Index(part["id"])
        if own.equals(ids):
            aligned.append(part)
        elif own.is_unique and ids.is_unique and len(own) == len(ids) and own.isin(ids).all():
            aligned.append(part.iloc[own.get_indexer(ids)])
        else:
            raise InputError(
                f"The members predict different examples of task '{task}'. Give them the same data and limit."
            )
    return aligned


def _combine_task(parts: list[pd.DataFrame], task: str, info: TaskInfo, method: str) -> pd.DataFrame:
    predictions = np.stack([part["prediction"].to_numpy(np.float64) for part in parts])
    combined = parts[0].copy()
    if "probabilities" in combined:
        combined["probabilities"] = None
    if info.kind != "classification":
        combined["prediction"] = predictions.mean(0)
    elif method == "mean":
        mean = _mean_probabilities(parts, task)
        combined["prediction"] = mean.argmax(1).astype(np.float64)
        combined["probabilities"] = pd.Series(list(mean.astype(np.float32)), index=combined.index)
    elif method == "vote":
        combined["prediction"] = vote(predictions)
    else:
        combined["prediction"] = lower_median(predictions)
    return combined


def _mean_probabilities(parts: list[pd.DataFrame], task: str) -> Array:
    if any("probabilities" not in part or part["probabilities"].isna().any() for part in parts):
        raise InputError(f"A member has no probabilities for task '{task}'. Combine by vote or median.")
    tables = [np.array(part["probabilities"].tolist(), dtype=np.float64) for part in parts]
    if len({table.shape for table in tables}) > 1:
        raise InputError(f"The members have different classes for task '{task}'. Give them the same data.")
    return np.mean(tables, axis=0)
