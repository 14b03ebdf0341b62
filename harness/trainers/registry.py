"""The list of trainers. They are named as text and imported on use, so that nothing else depends on one."""

from collections.abc import Collection, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from harness.trainers.base import Trainer, Trial


class Registration(NamedTuple):
    key: str | None
    """The study key that selects it. The trainer with none takes every other study, and comes last."""
    kind: str
    """The `kind` of its trials, as the store records it."""
    path: str

    def load(self) -> "type[Trainer]":
        return resolve_name(self.path)


TRAINERS = [
    Registration("trainer", "own", "harness.trainers.function.trainer:FunctionTrainer"),
    Registration("command", "script", "harness.trainers.script.trainer:ScriptTrainer"),
    Registration(None, "recipe", "harness.trainers.bert.trainer:BertTrainer"),
]


def trainer_for(keys: Collection[str]) -> "type[Trainer]":
    """The trainer of a study that sets these keys."""
    return next(entry for entry in TRAINERS if entry.key is None or entry.key in keys).load()


def parse_trial(settings: Mapping[str, Any]) -> "Trial":
    """A trial from its JSON form."""
    entry = next(entry for entry in TRAINERS if entry.kind == settings["kind"])
    return entry.load().trial_type().model_validate(settings)
