"""Read the `trainer_state.json` of Hugging Face's `Trainer`."""

import re
from collections.abc import Mapping
from typing import Any

CHECKPOINT = re.compile(r"checkpoint-\d+")
"""The name of a checkpoint's folder."""


def is_trainer_state(document: Mapping[str, Any]) -> bool:
    return isinstance(document.get("log_history"), list)


def log_history(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The entries that the trainer logged, the oldest first."""
    return [entry for entry in state.get("log_history", ()) if isinstance(entry, dict)]


def has_stopped(state: Mapping[str, Any]) -> bool:
    """Whether training had ended when this state was saved."""
    flags = state.get("stateful_callbacks", {}).get("TrainerControl", {}).get("args", {})
    return bool(flags.get("should_training_stop")) or state.get("global_step", 0) >= state.get("max_steps", 0)
