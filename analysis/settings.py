"""Write a recipe's settings as text for people."""

import json
from typing import Any

from harness.records import ArmInfo
from harness.spec.document import with_key_types


def show_value(value: Any) -> str:
    """A setting as text, much as a study file would spell the value. A mapping's unset keys are left out."""
    if isinstance(value, float):
        return f"{value:.4g}".replace("e-0", "e-")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show_value, value))}]"
    if isinstance(value, dict):
        shown = {key: show_value(item) for key, item in value.items() if item is not None}
        return "{" + ", ".join(f"{key}: {text}" for key, text in shown.items() if text != "{}") + "}"
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str)


def recipe_of(arm: ArmInfo) -> dict[Any, Any]:
    """An arm's recipe, with any numbers and booleans among the keys restored from JSON's text."""
    return with_key_types(arm.recipe, arm.typed_keys)
