"""Merge settings, apply dotted overrides, and find how two sets of settings differ."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.spec.document import MAX_DEPTH, Key, key_at_origin, own_key, parse, where


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied. Mappings merge, and any other value replaces the old value.

    A None stays in the result, where it stands for "back to the default". A changed key keeps its position,
    since stages run in order, but takes on the origin of the change.
    """
    keys = {str(key): key for key in (*base, *changes)}
    # A part of a dotted key cannot say whether it is a number, so there the base's key is kept.
    for key in base:
        if getattr(key, "typed", None) and getattr(keys[key], "typed", None) is None:
            keys[key] = key
    merged: dict[str, Any] = {key: base.get(name) for name, key in keys.items()}
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(merged[name], dict):
            merged[name] = merge(merged[name], value)
        else:
            merged[name] = value
    return merged


def override(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the overrides of dotted keys applied in order.

    Example:
        >>> override({"optimizer": {"name": "adamw", "lr": 1}}, {"optimizer.lr": 2})
        {'optimizer': {'name': 'adamw', 'lr': 2}}
    """
    result = dict(base)
    for dotted, value in overrides.items():
        names = dotted.split(".")
        if not all(names) or len(names) > MAX_DEPTH:
            raise InputError(f"{where(dotted)}'{dotted[:80]}' is not a dotted key such as optimizer.lr.")
        for name in reversed(names):
            value = {key_at_origin(name, dotted): value}
        result = merge(result, value)
    return result


def without_nulls(value: Any) -> Any:
    """Copy nested mappings without the keys whose value is None."""
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(item) for key, item in value.items() if item is not None}


def lookup(document: Any, dotted: str) -> Any:
    """Return the value at a dotted key. Raise a KeyError if the document has no such key."""
    for name in dotted.split("."):
        if not isinstance(document, dict):
            raise KeyError(dotted)
        document = document[name]
    return document


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into one mapping with dotted keys. An empty mapping counts as a value.

    Example:
        >>> flatten({"optimizer": {"lr": 2}, "smart": {}})
        {'optimizer.lr': 2, 'smart': {}}
    """
    flat: dict[str, Any] = {}
    for key, value in document.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def varied_keys(recipes: Iterable[Mapping[str, Any]]) -> list[str]:
    """List the dotted keys whose value is not the same in all recipes. A missing key counts as null."""
    flat = list(map(flatten, recipes))
    keys = dict.fromkeys(key for recipe in flat for key in recipe)
    return [key for key in keys if any(recipe.get(key) != flat[0].get(key) for recipe in flat)]


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Read `--set key=value` flags as overrides. Values are YAML, with paths relative to the current folder."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not name.strip() or not text.strip():
            raise InputError(f"--set {assignment}: write key=value, as in --set optimizer.lr=2e-5.")
        place = f"--set {name}"
        key = Key.at(name.strip(), place, Path.cwd())
        # A repeated key moves to the end, so that it is applied last.
        overrides.pop(own_key(overrides, key), None)
        overrides[key] = parse(text, place, Path.cwd(), lines=False)
    return overrides


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> dict[str, tuple[Any, Any]]:
    """Map each dotted key whose value differs to the old and the new value. A missing value is None.

    A block that only one side has counts as one difference.
    """
    found: dict[str, tuple[Any, Any]] = {}
    for key in dict.fromkeys((*old, *new)):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found |= differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found[f"{prefix}{key}"] = (before, after)
    return found
