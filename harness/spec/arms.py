"""Expand `arms`, `grid` and `leave_one_out` into named sets of overrides."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from harness.errors import InputError, suggest
from harness.spec.document import key_at_origin, own_key, plain, where
from harness.spec.overrides import flatten, lookup
from harness.spec.study_file import MAX_ARMS


class WrittenArm(NamedTuple):
    """An arm as written in the study file, before the overrides are applied to a recipe."""

    settings: dict[str, Any]
    """The arm's dotted overrides, together with the arm's own keys such as `versus`."""
    factors: dict[str, Any] = {}
    """The arm's level of each factor of the grid or, with `leave_one_out`, whether the arm has each component."""
    method: str = ""
    """With `across`, the arm's name without the level of that factor."""
    dataset: str = ""
    """With `across`, the arm's level of that factor."""


class _FactorLevel(NamedTuple):
    """One level of a factor of the grid."""

    label: str
    """The level's part of an arm's name, such as `lr=0.1`."""
    value: Any
    overrides: dict[str, Any]


Arms = dict[str, WrittenArm]


def expand_arms(document: dict[str, Any], recipe: dict[str, Any]) -> Arms:
    """Return every arm of a study by name, in the table's order.

    Args:
        document: A study document that has been validated.
        recipe: The study's recipe, from which `leave_one_out` removes components.

    Example:
        >>> list(expand_arms({"grid": {"optimizer.lr": [0.1, 0.2]}}, {}))
        ['lr=0.1', 'lr=0.2']
    """
    if document.get("across"):
        return _across(document, recipe)
    arms = {name: WrittenArm(arm or {}) for name, arm in (document.get("arms") or {}).items()}
    generated = _grid(document) + _leave_one_out(document, recipe, with_whole=not arms)
    for name, arm in generated:
        if name in arms:
            raise InputError(f"{where(name)}two arms would be named '{name}'. Rename or remove one.")
        arms[name] = arm
    if len(arms) > MAX_ARMS:
        raise InputError(f"{where(own_key(document, 'arms'))}a study may have at most {MAX_ARMS:,} arms.")
    if not arms and not document.get("search"):
        return {"default": WrittenArm({})}
    return arms


def _across(document: dict[str, Any], recipe: dict[str, Any]) -> Arms:
    """Expand the study's arms without the `across` factor, and repeat those arms at each level of the factor."""
    place = where(own_key(document, "across"))
    grid = document.get("grid") or {}
    factor = _across_factor(document["across"], grid, place)
    other_factors = {name: levels for name, levels in grid.items() if name != factor}
    methods = expand_arms(document | {"across": None, "grid": other_factors, "search": None}, recipe)
    if len(methods) * len(grid[factor]) > MAX_ARMS:
        raise InputError(f"{place}across: a study may have at most {MAX_ARMS:,} arms over all data sets.")
    arms: Arms = {}
    for level in _levels(factor, _last_part(factor), grid[factor]):
        dataset = level.label.partition("=")[2]
        for method, arm in methods.items():
            name = f"{method}, {level.label}"
            settings = _settings_at_level(method, arm.settings, level)
            if name in arms and not settings.get("ensemble"):
                raise InputError(f"{place}two arms would be named '{name}'. Rename or remove one.")
            arms[key_at_origin(name, method)] = WrittenArm(settings, arm.factors, str(method), dataset)
    return arms


def _across_factor(name: str, grid: Mapping[str, Any], place: str) -> str:
    """Find the factor of the grid that `across` names, by the whole dotted key or by the end of the key."""
    exact = [factor for factor in grid if factor == name]
    found = exact or [factor for factor in grid if factor.endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"{place}across: list the values of '{name}' under 'grid'. {suggest(name, grid)}")
    return found[0]


def _settings_at_level(method: str, settings: Mapping[str, Any], level: _FactorLevel) -> dict[str, Any]:
    """Return the settings of the arm `method` at one level of the `across` factor.

    The level's overrides are added, and `versus` and `ensemble` are changed to name the arms of the same level.
    """
    for key, level_key in itertools.product(flatten(settings), flatten(level.overrides)):
        if _undoes(level_key, key):
            raise InputError(f"{where(method)}arms.{method}: '{key}' is set by 'across'. Remove it here.")
    at_level = dict(settings)
    if settings.get("versus"):
        at_level["versus"] = f"{settings['versus']}, {level.label}"
    if settings.get("ensemble"):
        # An ensemble trains nothing, so it takes no overrides.
        at_level["ensemble"] = [f"{member}, {level.label}" for member in settings["ensemble"]]
        return at_level
    return at_level | level.overrides


def _grid(document: dict[str, Any]) -> list[tuple[str, WrittenArm]]:
    """Return the name and the arm for each combination of the levels of the grid's factors."""
    grid = document.get("grid")
    if not grid:
        return []
    key = own_key(document, "grid")
    size = math.prod(len(levels) for levels in grid.values())
    if size > MAX_ARMS:
        raise InputError(f"{where(key)}grid: {size:,} arms; the limit is {MAX_ARMS:,}. Use a search.")
    short = short_names(list(grid))
    factors = {factor: _levels(factor, short[factor], levels) for factor, levels in grid.items()}
    _refuse_overlap(factors)
    arms = []
    for cell in itertools.product(*factors.values()):
        name = ", ".join(level.label for level in cell)
        settings = {dotted: value for level in cell for dotted, value in level.overrides.items()}
        values = {factor: level.value for factor, level in zip(grid, cell, strict=True)}
        arms.append((key_at_origin(name, key), WrittenArm(settings, plain(values))))
    return arms


def _refuse_overlap(factors: Mapping[str, list[_FactorLevel]]) -> None:
    """Raise an InputError if two factors set one key.

    The later factor would win, and the table would show a level that the arm never had.
    """
    factor_of_key: dict[str, str] = {}
    for factor, levels in factors.items():
        keys = {key for level in levels for key in flatten(level.overrides)}
        for key, (earlier, other) in itertools.product(sorted(keys), factor_of_key.items()):
            if _undoes(key, earlier):
                raise InputError(
                    f"{where(factor)}grid: '{other}' and '{factor}' both set '{earlier}', so one would override the "
                    "other. Set it in only one of them, or list the combinations under 'arms'."
                )
        factor_of_key |= dict.fromkeys(keys, factor)


def _undoes(later: str, earlier: str) -> bool:
    """Whether setting the dotted key `later` overwrites the value of the dotted key `earlier`.

    `optimizer` overwrites `optimizer.lr`, but `optimizer.lr` only refines `optimizer`.
    """
    return later == earlier or earlier.startswith(f"{later}.")


def _last_part(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Map each dotted key to its last part, or to the whole key if another key has the same last part.

    Example:
        >>> short_names(["optimizer.lr", "smart.weight", "tasks.sst.weight"])
        {'optimizer.lr': 'lr', 'smart.weight': 'smart.weight', 'tasks.sst.weight': 'tasks.sst.weight'}
    """
    endings = Counter(map(_last_part, keys))
    return {key: _last_part(key) if endings[_last_part(key)] == 1 else key for key in keys}


def level_text(value: Any) -> str:
    """Spell a factor's level as arms' names and CSV files do: a text as is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value)


def _levels(factor: str, short_name: str, levels: Any) -> list[_FactorLevel]:
    """Read a factor's levels, written as a list of values or as a mapping from names to overrides."""
    if isinstance(levels, list):
        return [
            _FactorLevel(f"{short_name}={level_text(plain(value))}", value, {factor: value})
            for value in levels
        ]
    named = []
    for name, overrides in levels.items():
        if not isinstance(overrides or {}, dict):
            raise InputError(f"{where(name)}grid.{factor}.{name}: expected overrides such as {{key: value}}.")
        named.append(_FactorLevel(f"{short_name}={name}", str(name), overrides or {}))
    return named


def _leave_one_out(
    document: dict[str, Any], recipe: dict[str, Any], with_whole: bool
) -> list[tuple[str, WrittenArm]]:
    """Return the name and the arm for each component that `leave_one_out` drops.

    With `with_whole`, the list starts with an arm named `all`, which has every component.
    """
    components = document.get("leave_one_out")
    if not components:
        return []
    key = own_key(document, "leave_one_out")
    if isinstance(components, list):
        components = {name: _overrides_when_off(document, recipe, name, key) for name in components}
    whole = dict.fromkeys(map(str, components), True)
    arms = []
    if with_whole:
        arms.append((key_at_origin("all", key), WrittenArm({}, whole)))
    for name, overrides in components.items():
        arms.append(
            (key_at_origin(f"without {name}", key), WrittenArm(overrides, whole | {str(name): False}))
        )
    return arms


def removed_keys(document: dict[str, Any], factors: Mapping[str, Any]) -> list[str]:
    """List the dotted keys that `leave_one_out` takes from the recipe of an arm with these factors."""
    components = document.get("leave_one_out")
    if not isinstance(components, list):
        return []
    return [key for key in components if factors.get(key) is False]


def _overrides_when_off(
    document: dict[str, Any], recipe: dict[str, Any], name: str, key: str
) -> dict[str, Any]:
    """Return the overrides that leave out a component: a key of the recipe, or one of the study's patches."""
    patches = {} if "apply" in recipe else document.get("apply") or {}
    patch = name.removeprefix("apply.")
    if patch in patches and (patch != name or name not in recipe):
        return {key_at_origin(f"apply.{patch}", key): None}
    if patches and patch != name:
        raise InputError(
            f"{where(key)}leave_one_out: 'apply' has no patch '{patch}'. {suggest(patch, patches)}"
        )
    return {key_at_origin(name, key): _value_when_off(recipe, name, key)}


def _value_when_off(recipe: dict[str, Any], dotted: str, key: str) -> bool | None:
    """Return the override that leaves out a component: False for a switch that is on, and otherwise null."""
    try:
        value = lookup(recipe, dotted)
    except KeyError:
        raise InputError(
            f"{where(key)}leave_one_out: the recipe does not set '{dotted}'. {suggest(dotted, flatten(recipe))}"
        ) from None
    if value is True:
        return False
    return None
