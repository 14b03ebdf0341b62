"""What one arm changes from another."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness.spec.overrides import lookup
from harness.spec.recipe import INHERITED
from harness.spec.study import Arm


def changes(reference: Arm, arm: Arm) -> dict[str, tuple[Any, Any]]:
    """Dotted key -> (the reference's value, the arm's). Spelling out a default or an inherited value is no change."""
    before, after = _settings(reference), _settings(arm)
    shown = {
        key: (_shown(reference, before, key, old), _shown(arm, after, key, new))
        for key, (old, new) in differences(before, after).items()
    }
    return {key: (old, new) for key, (old, new) in shown.items() if old != new}


def _settings(arm: Arm) -> dict[str, Any]:
    """With defaults filled in, except for what a stage inherits."""
    if arm.recipe is None:
        return arm.document
    settings = arm.recipe.model_dump(mode="json")
    for name, stage in arm.recipe.stages.items():
        for block in INHERITED:
            settings["stages"][name][block] = getattr(stage, block).model_dump(
                mode="json", exclude_unset=True
            )
    return settings


def _shown(arm: Arm, settings: dict[str, Any], key: str, value: Any) -> Any:
    if isinstance(value, dict):
        # A whole task or stage reads better as it was written than with all its defaults.
        return lookup(arm.document, key)
    block, *names = key.split(".", 2)
    if arm.recipe and value is None and block == "stages" and names[1:] and names[1] != "tasks":
        with suppress(KeyError):
            return lookup(settings, names[1])
    return value


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> dict[str, tuple[Any, Any]]:
    """Dotted key -> (old, new). A block that only one side has is one difference."""
    found: dict[str, tuple[Any, Any]] = {}
    for key in dict.fromkeys((*old, *new)):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found |= differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found[f"{prefix}{key}"] = (before, after)
    return found
