"""The base class of all settings, the types of common values, and validation.

Settings are strict and frozen. The message for a bad setting gives the file, line, key, cause and fix.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from harness.errors import InputError, suggest
from harness.spec.document import own_key, plain, where


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def identity(self) -> dict[str, Any]:
        """Return the values that a content key hashes. Defaults are left out, so a new option changes no old key."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _number_as_text(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value


def _one_or_many(value: object) -> object:
    if isinstance(value, str | int):
        return [value]
    return value


_DURATION_PART = re.compile(
    r"(\d+\.?\d*|\.\d+)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?|$)"
)
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
"""The seconds in each unit of time, by the unit's first letter. A number with no unit counts seconds."""


def parse_duration(value: object) -> float:
    """Convert a length of time to seconds. Raise a ValueError if the value is not a time above zero.

    Example:
        >>> parse_duration(90), parse_duration("30m"), parse_duration("1h30m")
        (90.0, 1800.0, 5400.0)
    """
    text = str(value).lower()
    parts = _DURATION_PART.findall(text)
    seconds = sum(float(number) * _SECONDS_IN[unit[:1]] for number, unit in parts)
    all_read = "".join(number + unit for number, unit in parts) == "".join(text.split())
    # In `1h30`, the 30 could be minutes or seconds.
    lacks_last_unit = len(parts) > 1 and not parts[-1][1]
    if not all_read or lacks_last_unit or not seconds:
        raise ValueError("expected a time such as 90s, 30m or 1h30m")
    return seconds


NUMBER = BeforeValidator(_not_boolean)
"""Marks a numeric field, so that `true` is refused and not read as 1."""
ONE_OR_MANY = BeforeValidator(_one_or_many)
"""Marks a list field in which a single item may be written without brackets."""

Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Text = Annotated[str, BeforeValidator(_number_as_text)]
Count = Annotated[int, Field(ge=0), NUMBER]
PositiveCount = Annotated[int, Field(gt=0), NUMBER]
NonNegative = Annotated[float, Field(ge=0), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), NUMBER]


Model = TypeVar("Model", bound=BaseModel)
SHOWN_ERRORS = 5


def validate(model: type[Model], document: dict[str, Any], origin: str, context: str = "") -> Model:
    """Build settings from a document, or raise an InputError with a line for each of the first few bad keys.

    Args:
        model: The class of the settings.
        document: The values, whose keys may remember where they were written.
        origin: The place to name for an error that no key has a place for, such as the file.
        context: Words to add at the end of every line, such as the arm that the settings belong to.
    """
    try:
        return model.model_validate(plain(document))
    except ValidationError as failure:
        messages: dict[str, str] = {}
        # A union fails once for each of its forms: the most specific complaint is the useful one.
        for error in sorted(failure.errors(), key=_most_specific_first):
            place, names = _locate_error(document, error)
            dotted = ".".join(names)
            if any(key == dotted or key.startswith(f"{dotted}.") for key in messages):
                continue
            start = place or f"{origin}: "
            if dotted:
                start += f"{dotted}: "
            messages[dotted] = f"{start}{_cause(model, error, names)}{context}"
        raise InputError("\n".join(list(messages.values())[:SHOWN_ERRORS])) from None


def _most_specific_first(error: Any) -> tuple[int, bool]:
    """Sort pydantic's errors: deeper keys first, and at one depth, a wrong type last."""
    return -len(error["loc"]), "_type" in error["type"]


def _locate_error(document: dict[str, Any], error: Any) -> tuple[str, list[str]]:
    """Return the place that starts an error's message (empty if unknown), and the keys that lead to the error."""
    place, names = _follow(document, error["loc"])
    if error["type"] == "missing":
        names.append(str(error["loc"][-1]))
    # A check across keys has no location of its own, and starts its message with the key to blame.
    blamed = re.match(r"Value error, ([^:]+):", error["msg"])
    if blamed and not names:
        place, _ = _follow(document, blamed[1].split("."))
    return place, names


def _follow(document: Any, location: Iterable[Any]) -> tuple[str, list[str]]:
    """Follow a location through a document. Return the place of the deepest key found, and all keys found.

    Parts that are not keys are skipped, such as pydantic's names for the forms of a union.
    """
    place, names = "", []
    for part in location:
        if isinstance(document, dict) and part in document:
            place = where(own_key(document, part)) or place
            names.append(str(part))
            document = document[part]
    return place, names


def _cause(model: type[BaseModel], error: Any, names: list[str]) -> str:
    """Reword one of pydantic's errors for the user. `names` are the keys that lead to the error."""
    if error["type"] == "extra_forbidden":
        return f"unknown key. {suggest(names[-1], _known_keys(model, names[:-1]))}"
    if error["type"] == "missing":
        return "this key is required. Add it."
    if error["type"] in ("model_type", "dict_type"):
        return f"expected 'key: value' settings, not {error['input']!r:.60}."
    message = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if not isinstance(error["input"], dict):
        return f"{message}, not {error['input']!r:.60}."
    if message.endswith((".", "?")):
        return message
    return f"{message}."


def _known_keys(model: type[BaseModel], names: list[str]) -> list[str]:
    """List the keys that are allowed in the block that `names` lead to."""
    for name in names:
        # A name that is no field is the user's own, such as a task's.
        if name in model.model_fields:
            model = _model_in(model.model_fields[name].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Find the first settings class in a type such as `dict[str, Task] | None`. None if there is no such class."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
