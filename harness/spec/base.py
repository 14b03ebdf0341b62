"""The strict, frozen base of every setting, and the number types that they use."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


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


NUMBER = BeforeValidator(_not_boolean)
ONE_OR_MANY = BeforeValidator(_one_or_many)

Text = Annotated[str, BeforeValidator(_number_as_text)]
Count = Annotated[int, Field(ge=0), NUMBER]
PositiveCount = Annotated[int, Field(gt=0), NUMBER]
NonNegative = Annotated[float, Field(ge=0), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), NUMBER]
