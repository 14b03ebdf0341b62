"""Work out each arm's space in a study with `tune`, and refuse a space that would undo the comparison."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

from harness.errors import InputError
from harness.spec.document import key_at_origin, own_key, where
from harness.spec.overrides import flatten
from harness.spec.settings import validate
from harness.spec.space import Space
from harness.spec.study_file import Tune

PREFIX = "tune."
SPACE_LABEL = "tune.space"


def with_dotted_spaces(document: dict[str, Any]) -> dict[str, Any]:
    """Copy a study, with each `tune: {KEY: ...}` of an arm, a level or a component written as `tune.KEY: ...`.

    The levels of two factors can then each add a setting to the arm that has both levels.
    """

    def each_dotted(named: Any) -> Any:
        if not isinstance(named, dict):
            return named
        return {name: _dotted(overrides) for name, overrides in named.items()}

    changed: dict[str, Any] = {
        key: each_dotted(document[key]) for key in ("arms", "leave_one_out") if key in document
    }
    if "grid" in document:
        changed["grid"] = {factor: each_dotted(levels) for factor, levels in document["grid"].items()}
    return document | changed


def _dotted(overrides: Any) -> Any:
    if not isinstance(overrides, dict) or "tune" not in overrides:
        return overrides
    own = overrides["tune"]
    if not isinstance(own, dict):
        raise InputError(
            f"{where(own_key(overrides, 'tune'))}tune: expected settings with their ranges, as in "
            "{momentum: {low: 0.5, high: 0.99}}. To leave a setting of the study's space untuned, give it null."
        )
    entries = {key_at_origin(PREFIX + key, key): values for key, values in own.items()}
    return entries | {key: value for key, value in overrides.items() if key != "tune"}


def split_own_space(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split an arm's dotted overrides into the changes to the recipe, and the entries of the arm's own `tune`."""
    changes, own = {}, {}
    for key, value in overrides.items():
        if key.startswith(PREFIX):
            own[key_at_origin(key.removeprefix(PREFIX), key)] = value
        else:
            changes[key] = value
    return changes, own


def arm_space(
    name: str,
    shared: dict[str, Any],
    own: dict[str, Any],
    changes: Mapping[str, Any],
    assigned: Collection[str],
) -> dict[str, Any]:
    """The space that an arm is tuned over, as written. Empty for an arm that has nothing to tune.

    Args:
        name: The arm's name.
        shared: The study's `tune.space`.
        own: The arm's `tune`, whose entries add to the shared ones, replace them, or with None remove them.
        changes: The arm's overrides of the recipe.
        assigned: The recipe's keys that `--set` names.

    Raises:
        InputError: An entry is no range or list, or the arm or `--set` gives a tuned setting a value.

    Example:
        >>> arm_space("sgd", {"lr": [1, 2], "eps": [1, 2]}, {"eps": None, "momentum": [0, 1]}, {"opt": "sgd"}, ())
        {'lr': [1, 2], 'momentum': [0, 1]}
    """
    for key, values in own.items():
        _check_own_entry(name, key, values, shared)
    fixed = flatten(changes)
    # A setting within a component that the arm switches off has nothing to act on.
    blocks_off = tuple(f"{key}." for key, value in fixed.items() if value is None or value is False)
    inherited = {key: values for key, values in shared.items() if not key.startswith(blocks_off)}
    space = {key: values for key, values in (inherited | own).items() if values is not None}
    validate(Tune, {"space": space}, where(name).removesuffix(": "), f" (in '{name}')")
    for overrides in Space(space, SPACE_LABEL).extremes():
        for key, value in overrides.items():
            _refuse_overlap(name, key, flatten({key: value}), fixed, assigned)
    return space


def _check_own_entry(name: str, key: str, values: Any, shared: Collection[str]) -> None:
    start = f"{where(key)}arms.{name}.tune: "
    if key in ("trials", "max_trials") and isinstance(values, int):
        raise InputError(f"{start}all arms get the same number of points. Set '{key}' in the study's 'tune'.")
    if key == "space" and isinstance(values, dict) and "low" not in values:
        raise InputError(f"{start}an arm lists its settings directly under 'tune'. Remove the level 'space'.")
    if values is None and key not in shared:
        raise InputError(f"{start}'{key}' is not in {SPACE_LABEL}, so there is nothing to remove.")


def _refuse_overlap(
    name: str, key: str, tuned: Collection[str], fixed: Collection[str], assigned: Collection[str]
) -> None:
    """Raise an InputError if an entry of the space tunes a setting that the arm or `--set` also sets.

    Args:
        name: The arm's name.
        key: The entry's key in the space.
        tuned: The dotted keys of the recipe that the entry sets.
        fixed: The dotted keys that the arm sets.
        assigned: The dotted keys that `--set` names.
    """
    for tuned_key, other in itertools.product(tuned, [*fixed, *assigned]):
        if not (f"{tuned_key}.".startswith(f"{other}.") or other.startswith(f"{tuned_key}.")):
            continue
        if other in fixed:
            raise InputError(
                f"{where(key)}tune: '{key}' is both tuned and compared: the arm '{name}' sets '{other}', and each "
                f"point would replace that value. Remove one of the two, or give that arm tune: {{{key}: null}}."
            )
        if len(other) >= len(tuned_key):
            raise InputError(
                f"--set {other}: '{key}' is tuned, so each point would replace that value. "
                f"To fix it in every arm, use --set '{SPACE_LABEL}.{key}=[VALUE]'."
            )
