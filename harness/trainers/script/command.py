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
    """The template for a number, a text or a list. Where `{value}` is a whole word, each item of a list is a word."""
    on: str = "--{key}"
    """The template for a setting that is `true`."""
    off: str = ""
    """The template for a setting that is `false`."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for name in ("value", "on", "off"):
            template = getattr(self, name)
            shlex.split(template)
            unknown = set(TEMPLATE_FIELD.findall(template)) - {"key", "value"}
            if unknown:
                raise ValueError(
                    f"'{name}' holds {{{min(unknown)}}}. A template may hold {{key}} and {{value}}"
                )
        if "{value}" not in self.value:
            raise ValueError("'value' must hold {value}, as in '--{key}={value}'")
        if self.on == self.off and "{value}" not in self.on:
            raise ValueError("'on' and 'off' are the same, so the script could not tell them apart")
        return self


def _with_switch_names(given: object) -> object:
    """Restore the keys `on` and `off`, which YAML 1.1 reads as booleans."""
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
    """The name that the script's parser is expected to have for the setting."""
    words: list[str]
    """The arguments that stand for the setting. Empty if the setting is given by leaving it out."""


def spell_settings(recipe: Mapping[str, Any], style: Style | Templates, named: Collection[str]) -> list[Sent]:
    """Spell each setting that `{args}` stands for.

    Args:
        recipe: The trial's settings, which may be nested.
        style: The study's `args` key.
        named: The keys that the command names itself, as `{lr}` does. They are left out.
    """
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
    """The words that replace `{args}`. The parameters are as in `spell_settings`.

    Example:
        >>> arguments({"lr": 0.1, "augment": True, "seed": 1}, "flags", named={"seed"})
        ['--lr', '0.1', '--augment']
    """
    return [word for sent in spell_settings(recipe, style, named) for word in sent.words]


def named_options(command: Sequence[str], recipe: Mapping[str, Any]) -> list[Sent]:
    """The settings that the command itself gives to an option, as `--rate {lr}` and `--rate={lr}` do."""
    settings, found = flatten(recipe), []
    for before, word in itertools.pairwise(command):
        option, equals, value = before, "", word
        if word.startswith("--"):
            option, equals, value = word.partition("=")
        placeholder = LONE_PLACEHOLDER.fullmatch(value)
        if not placeholder or not re.fullmatch(r"--[\w.-]+", option):
            continue
        key = placeholder[1]
        if key in ("seed", "dir", "config") or settings.get(key) is None:
            continue
        text = as_text(settings[key])
        words = [f"{option}={text}"] if equals else [option, text]
        found.append(Sent(key, settings[key], option, words))
    return found


def is_named(key: str, named: Collection[str]) -> bool:
    """Whether `named` holds the dotted `key` or a parent of the key, as `optimizer` is of `optimizer.lr`."""
    return any(key == name or key.startswith(f"{name}.") for name in named)


def _from_template(templates: Templates, key: str, value: Any) -> list[str]:
    if value is None or value == {}:
        return []
    if value is True:
        template = templates.on
    elif value is False:
        template = templates.off
    else:
        template = templates.value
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
    if value is True:
        return [f"--{key}"]
    if isinstance(value, list):
        return [f"--{key}", *map(as_text, value)]
    text = as_text(value)
    if re.match(r"-(?!\d*\.?\d+$).", text):  # argparse would take -1e-05 or -x for another flag.
        return [f"--{key}={text}"]
    return [f"--{key}", text]


def _equals(key: str, value: Any) -> list[str]:
    if value is None:
        return []
    return [f"--{key}={as_text(value)}"]


def _hydra(key: str, value: Any) -> list[str]:
    return [f"{key}={_hydra_value(value)}"]


def _hydra_value(value: Any) -> str:
    """Write a value in Hydra's grammar, where a text needs quotes if it holds punctuation or looks like a number."""
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra_value(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return as_text(value)
    is_one_word = re.fullmatch(r"[A-Za-z_/.][\w/.\-]*", value, re.ASCII)
    if is_one_word and scalar(value) == value and value.lower() not in ("inf", "nan"):
        return value
    # A backslash is doubled only before a quotation mark, which may be the closing one.
    escaped = re.sub(r"(\\+)(?='|\Z)", r"\1\1", value).replace("'", "\\'")
    return f"'{escaped}'"
