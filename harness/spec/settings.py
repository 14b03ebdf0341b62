"""The base of all settings, and their validation.

Settings are strict and frozen. A failure is worded with its file, line, key, cause and fix.
"""

import re
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from harness.errors import InputError, suggest
from harness.spec.document import own_key, plain, where


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def identity(self) -> dict[str, Any]:
        """What a content key hashes. Defaults are left out, so a new option changes no old key."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def parse_duration(value: object) -> float:
    """Seconds, from a number of them or from a text such as `90s`, `30m` or `1h30m`."""
    text = str(value).lower()
    parts = re.findall(
        r"(\d+\.?\d*|\.\d+)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?|$)", text
    )
    seconds = sum(float(number) * {"d": 86400, "h": 3600, "m": 60}.get(unit[:1], 1) for number, unit in parts)
    unitless = len(parts) > 1 and not parts[-1][1]
    if "".join(map("".join, parts)) != "".join(text.split()) or unitless or not seconds:
        raise ValueError("expected a time such as 90s, 30m or 1h30m")
    return seconds


NUMBER = BeforeValidator(_not_boolean)
ONE_OR_MANY = BeforeValidator(_one_or_many)

Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Text = Annotated[str, BeforeValidator(_number_as_text)]
Count = Annotated[int, Field(ge=0), NUMBER]
PositiveCount = Annotated[int, Field(gt=0), NUMBER]
NonNegative = Annotated[float, Field(ge=0), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), NUMBER]


Model = TypeVar("Model", bound=BaseModel)
SHOWN = 5


def validate(model: type[Model], document: dict[str, Any], origin: str, context: str = "") -> Model:
    """`origin` places an error that no key can; `context` ends every message."""
    try:
        return model.model_validate(plain(document))
    except ValidationError as failure:
        by_key: dict[str, str] = {}
        # A union fails once for each of its forms: the most specific complaint is the useful one.
        for error in sorted(
            failure.errors(), key=lambda error: (-len(error["loc"]), "_type" in error["type"])
        ):
            place, names = _locate(document, error["loc"], missing=error["type"] == "missing")
            dotted = ".".join(names)
            # A check across keys has no location of its own, and starts its message with the key to blame.
            if not names and (blamed := re.match(r"Value error, ([^:]+):", error["msg"])):
                place = _locate(document, tuple(blamed[1].split(".")), missing=False)[0]
            if not any(key == dotted or key.startswith(f"{dotted}.") for key in by_key):
                cause = _cause(model, error, names)
                by_key[dotted] = f"{place or f'{origin}: '}{f'{dotted}: ' if dotted else ''}{cause}{context}"
        raise InputError("\n".join(list(by_key.values())[:SHOWN])) from None


def _locate(document: Any, location: tuple[Any, ...], missing: bool) -> tuple[str, list[str]]:
    place, names = "", []
    for part in location:
        if isinstance(document, dict) and part in document:
            place = where(own_key(document, part)) or place
            names.append(str(part))
            document = document[part]
    return place, [*names, str(location[-1])] if missing else names


def _cause(model: type[BaseModel], error: Any, names: list[str]) -> str:
    if error["type"] == "extra_forbidden":
        return f"unknown key. {suggest(names[-1], _known_keys(model, names[:-1]))}"
    if error["type"] == "missing":
        return "this key is required. Add it."
    if error["type"] in ("model_type", "dict_type"):
        return f"expected 'key: value' settings, not {error['input']!r:.60}."
    message = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if not isinstance(error["input"], dict):
        return f"{message}, not {error['input']!r:.60}."
    return message if message.endswith((".", "?")) else f"{message}."


def _known_keys(model: type[BaseModel], names: list[str]) -> list[str]:
    for name in names:
        # A name that is no field is the user's own, such as a task's.
        if name in model.model_fields:
            model = _model_in(model.model_fields[name].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
