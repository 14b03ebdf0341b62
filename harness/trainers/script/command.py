"""Spell a recipe as command-line arguments. No shell is involved, so a value is always one argument."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

from harness.spec.document import scalar
from harness.spec.overrides import flatten
from harness.trainers.user.trainer import as_text

Style = Literal["flags", "equals", "hydra"]


def arguments(recipe: Mapping[str, Any], style: Style, named: Collection[str]) -> list[str]:
    """`{args}`: the whole recipe, less the keys that the command has `named` itself."""
    spell = {"flags": _flags, "equals": _equals, "hydra": _hydra}[style]
    return [
        word
        for key, value in flatten(recipe).items()
        if not is_named(key, named)
        for word in spell(key, value)
    ]


def is_named(key: str, named: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in named)


def _flags(key: str, value: Any) -> list[str]:
    if value is None or value is False or value == {}:
        return []
    if value is True or isinstance(value, list):
        return [f"--{key}", *map(as_text, [] if value is True else value)]
    text = as_text(value)
    # argparse would take -1e-05 or -x for another flag.
    return [f"--{key}={text}"] if re.match(r"-(?!\d*\.?\d+$).", text) else [f"--{key}", text]


def _equals(key: str, value: Any) -> list[str]:
    return [] if value is None else [f"--{key}={as_text(value)}"]


def _hydra(key: str, value: Any) -> list[str]:
    return [f"{key}={_hydra_value(value)}"]


def _hydra_value(value: Any) -> str:
    """In Hydra's own grammar, in which a text needs quotes if it holds punctuation or looks like a number."""
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra_value(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return as_text(value)
    if (
        re.fullmatch(r"[A-Za-z_/.][\w/.\-]*", value, re.ASCII)
        and scalar(value) == value
        and value.lower() not in ("inf", "nan")
    ):
        return value
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: 2 * match[1] + ("\\'" if match[2] else ""), value) + "'"
