"""Spell a recipe as command-line arguments. No shell is involved, so a value is always one argument."""

import itertools
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, model_validator

from harness.spec.document import scalar
from harness.spec.overrides import flatten
from harness.spec.settings import Settings
from harness.trainers.user.trial import as_text

Style = Literal["flags", "equals", "hydra"]
TEMPLATE_FIELD = re.compile(r"\{(\w*)\}")
LONE_PLACEHOLDER = re.compile(r"\{([\w./@\-]+)\}")


class Templates(Settings):
    """How each setting of `{args}` is spelt. A template is split into words, as a shell would split it."""

    value: str = "--{key} {value}"
    """For a number, a text or a list. A list gives a word for each item, where `{value}` is a word of its own."""
    on: str = "--{key}"
    """For `true`."""
    off: str = ""
    """For `false`."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for name in ("value", "on", "off"):
            template = getattr(self, name)
            shlex.split(template)
            if unknown := set(TEMPLATE_FIELD.findall(template)) - {"key", "value"}:
                raise ValueError(
                    f"'{name}' holds {{{min(unknown)}}}. A template may hold {{key}} and {{value}}"
                )
        if "{value}" not in self.value:
            raise ValueError("'value' must hold {value}, as in '--{key}={value}'")
        if self.on == self.off and "{value}" not in self.on:
            raise ValueError("'on' and 'off' are the same, so the script could not tell them apart")
        return self


def _with_switch_names(given: object) -> object:
    """YAML 1.1 reads the keys `on` and `off` as booleans."""
    if not isinstance(given, dict):
        return given
    names = {"true": "on", "false": "off"}
    return {names.get(str(key).lower(), key): template or "" for key, template in given.items()}


Spelling = Style | Annotated[Templates, BeforeValidator(_with_switch_names)]


class Sent(NamedTuple):
    """One setting on the command line."""

    key: str
    value: Any
    option: str
    """What the script's parser is expected to call it."""
    words: list[str]


def spelt(recipe: Mapping[str, Any], style: Style | Templates, named: Collection[str]) -> list[Sent]:
    """`{args}`: the whole recipe, less the keys that the command has `named` itself."""
    if isinstance(style, Templates):
        spell = partial(_from_template, style)
    else:
        spell = partial({"flags": _flags, "equals": _equals, "hydra": _hydra}[style])
    return [
        Sent(key, value, key, spell(key, value))
        for key, value in flatten(recipe).items()
        if not is_named(key, named)
    ]


def arguments(recipe: Mapping[str, Any], style: Style | Templates, named: Collection[str]) -> list[str]:
    return [word for sent in spelt(recipe, style, named) for word in sent.words]


def named_options(command: Sequence[str], recipe: Mapping[str, Any]) -> list[Sent]:
    """The settings that the command itself gives to an option, as `--rate {lr}` and `--rate={lr}` do."""
    settings, found = flatten(recipe), []
    for before, word in itertools.pairwise(command):
        option, joined, rest = word.partition("=") if word.startswith("--") else (before, "", word)
        key = match[1] if (match := LONE_PLACEHOLDER.fullmatch(rest)) else ""
        if (
            re.fullmatch(r"--[\w.-]+", option)
            and key not in ("seed", "dir", "config")
            and settings.get(key) is not None
        ):
            text = as_text(settings[key])
            found.append(Sent(key, settings[key], option, [f"{option}={text}"] if joined else [option, text]))
    return found


def is_named(key: str, named: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in named)


def _from_template(templates: Templates, key: str, value: Any) -> list[str]:
    if value is None or value == {}:
        return []
    template = templates.on if value is True else templates.off if value is False else templates.value
    fields = {"key": key, "value": as_text(value)}
    words: list[str] = []
    for word in shlex.split(template):
        if word == "{value}" and isinstance(value, list):
            words += map(as_text, value)
        else:
            words.append(TEMPLATE_FIELD.sub(lambda match: fields[match[1]], word))
    return words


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
