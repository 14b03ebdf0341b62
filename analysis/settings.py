"""Write a recipe's settings as text for people."""

import json
from typing import Any

import yaml


def show_value(value: Any) -> str:
    """A setting, much as a study file would spell it. A mapping's unset keys are left out."""
    if isinstance(value, float):
        return f"{value:.4g}".replace("e-0", "e-")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show_value, value))}]"
    if isinstance(value, dict):
        shown = {key: show_value(item) for key, item in value.items() if item is not None}
        return "{" + ", ".join(f"{key}: {text}" for key, text in shown.items() if text != "{}") + "}"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def as_yaml(settings: dict[str, Any]) -> str:
    # Through JSON, so that tuples become lists and shared values get no anchors.
    plain = json.loads(json.dumps(settings, default=str))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None, width=76)
