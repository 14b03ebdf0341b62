"""Read the small JSON and YAML files in which tools record a run. Nothing in them is built or run."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InputError

MOST_SETTINGS = 2000
DEEPEST_SETTING = 8
MOST_ITEMS = 200


def starts_with(path: Path, pattern: re.Pattern[str]) -> bool:
    """Whether the start of a file matches a pattern."""
    with path.open("rb") as file:
        return bool(pattern.match(file.read(4096).decode("utf-8-sig", errors="replace")))


def json_mapping(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, or raise an InputError."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not a JSON object ({error}).") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: it is not a JSON object.")
    return document


class _InertLoader(yaml.CSafeLoader):
    """Reads a dumped Python object as the plain values under its tag."""

    def plain_value(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {
                key.value: self.construct_object(value) for key, value in node.value if key.id == "scalar"
            }
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        return node.value or tag.rpartition(":")[2]


_InertLoader.add_multi_constructor("", _InertLoader.plain_value)


def yaml_document(path: Path) -> Any:
    """Read a YAML file, or raise an InputError."""
    try:
        return yaml.load(path.read_bytes(), _InertLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid YAML ({' '.join(str(error).split())[:100]}).") from None


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a JSON or YAML file, as `flat_settings` gives them."""
    document = json_mapping(path) if path.suffix == ".json" else yaml_document(path)
    return flat_settings(document) if isinstance(document, dict) else {}


def flat_settings(document: Mapping[Any, Any]) -> dict[str, Any]:
    """Nested settings by dotted name. A list stays one setting, as text.

    Example:
        >>> flat_settings({"model": {"sizes": [64, 32]}, "lr": 0.1})
        {'model.sizes': '[64, 32]', 'lr': 0.1}
    """
    found: dict[str, Any] = {}
    # YAML's aliases can make a small file endless, so the walk has a budget.
    budget = 10 * MOST_SETTINGS

    def text(value: Any, depth: int) -> str:
        nonlocal budget
        budget -= 1
        if not isinstance(value, list | tuple | dict):
            return str(value)
        if depth > DEEPEST_SETTING or budget < 0:
            return "..."
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {text(item, depth + 1)}" for key, item in value.items()) + "}"
        return "[" + ", ".join(text(item, depth + 1) for item in value[:MOST_ITEMS]) + "]"

    def walk(mapping: Mapping[Any, Any], prefix: str, depth: int) -> None:
        for key, value in mapping.items():
            if len(found) >= MOST_SETTINGS:
                return
            if isinstance(value, dict) and value and depth < DEEPEST_SETTING:
                walk(value, f"{prefix}{key}.", depth + 1)
            elif isinstance(value, list | tuple | dict):
                found[f"{prefix}{key}"] = text(value, depth)
            else:
                found[f"{prefix}{key}"] = value

    walk(document, "", 0)
    return found
