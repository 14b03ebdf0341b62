"""The list of trainers.

Trainers are named as text and imported on use, so that no other code depends on a trainer. The spec and the store
use this list, and lie below the trainers' interface, so the classes are typed as `Any` here.
"""

from collections.abc import Collection, Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple


class Registration(NamedTuple):
    """One trainer's entry in `TRAINERS`."""

    key: str | None
    """The study key that selects the trainer. The default trainer has None, and comes last."""
    kind: str
    """The `kind` of the trainer's trials, as the store records it."""
    path: str
    """The trainer's class, as `module:Class`."""

    def load(self) -> Any:
        """Import the trainer's class."""
        return resolve_name(self.path)


TRAINERS = [
    Registration("trainer", "own", "harness.trainers.function.trainer:FunctionTrainer"),
    Registration("command", "script", "harness.trainers.script.trainer:ScriptTrainer"),
    Registration(None, "recipe", "harness.trainers.bert.trainer:BertTrainer"),
]


def registration_for(keys: Collection[str]) -> Registration:
    """The entry of the trainer that runs a study file with these keys."""
    return next(entry for entry in TRAINERS if entry.key is None or entry.key in keys)


def trainer_class(kind: str) -> Any:
    """The `Trainer` subclass whose trials are of this kind."""
    return next(entry for entry in TRAINERS if entry.kind == kind).load()


def parse_trial(settings: Mapping[str, Any]) -> Any:
    """A `Trial` of any trainer, read from its JSON form."""
    return trainer_class(settings["kind"]).trial_type().model_validate(settings)
