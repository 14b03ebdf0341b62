"""The trainers' part of the store's migration from format 1. `store/migration.py` loads this module by name."""

from collections.abc import Mapping
from typing import Any

from harness.formats.names import split_of
from harness.records import ONLY_TASK, Result
from harness.trainers.registry import parse_trial
from harness.trainers.script.settings import arrivals
from harness.trainers.script.trial import ScriptTrial
from harness.trainers.user.results import with_test_metric
from harness.trainers.user.trial import UserTrial


def training_key(settings: Mapping[str, Any]) -> str:
    """The key that all results of a user's trial share, given the trial's stored settings."""
    trial: UserTrial = parse_trial(settings)
    return trial.training_key


def upgraded_result(settings: Mapping[str, Any], result: Result) -> Result:
    """A user's scored result, with the facts added that follow from the trial's settings. No number changes."""
    trial = parse_trial(settings)
    if not isinstance(trial, UserTrial):
        return result
    task = result.tasks[ONLY_TASK]
    task = task.model_copy(update={"measured_on": split_of(task.metric).replace("dev", "")})
    result = with_test_metric(result.model_copy(update={"tasks": {ONLY_TASK: task}}), trial.scoring)
    if isinstance(trial, ScriptTrial):
        return result.model_copy(
            update={"arrivals": arrivals(trial.sent_options(), trial.removed, parsed={})}
        )
    return result
