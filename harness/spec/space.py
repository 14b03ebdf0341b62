"""A search space: choices, ranges, and ranges that apply only within one choice."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.errors import InputError
from harness.files import digest
from harness.spec.document import plain, where
from harness.spec.settings import validate
from harness.spec.study_file import Range


class Dimension(NamedTuple):
    """One thing to draw: a choice, as JSON text, or a number from a range."""

    name: str
    values: Range | list[str]


def _is_range(value: Any) -> bool:
    return isinstance(value, dict) and {"low", "high"} <= value.keys() <= Range.model_fields.keys()


def _ranges(value: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if _is_range(value):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _ranges(item, f"{path}.{key}")


def _filled(value: Any, path: str, numbers: Mapping[str, Any]) -> Any:
    """A choice with a number in place of each range. A range that has none is left out."""
    if _is_range(value):
        return numbers.get(path, value)
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if not _is_range(item) or f"{path}.{key}" in numbers}
    return {key: _filled(item, f"{path}.{key}", numbers) for key, item in kept.items()}


@dataclass(frozen=True)
class Space:
    """A draw maps each dimension's name to its value. Choices are JSON text there, since Optuna stores True as 1."""

    written: dict[str, Any]

    def _range(self, key: str, value: dict[str, Any]) -> Range:
        return validate(Range, value, where(key).removesuffix(": "), f" (in search.space.{key})")

    def _choices(self, key: str) -> dict[str, Any]:
        choices = {json.dumps(plain(value)): value for value in self.written[key]}
        if len(choices) < len(self.written[key]):
            raise InputError(f"{where(key)}search.space: '{key}' lists a choice twice. Keep only one.")
        return choices

    def dimensions(self) -> list[Dimension]:
        """Those that every point has."""
        return [
            Dimension(
                str(key), list(self._choices(key)) if isinstance(values, list) else self._range(key, values)
            )
            for key, values in self.written.items()
        ]

    def _within(self, key: str, draw: Mapping[str, Any]) -> dict[str, Dimension]:
        """By dotted path, the ranges in the choice that was drawn for a key."""
        if not isinstance(self.written[key], list):
            return {}
        ranges = _ranges(self._choices(key)[draw[key]], key)
        return {
            path: Dimension(f"{path} in {digest(draw[key])[:6]}", self._range(key, value))
            for path, value in ranges
        }

    def conditional(self, draw: Mapping[str, Any]) -> list[Dimension]:
        """The ranges within the choices of a draw."""
        return [dimension for key in self.written for dimension in self._within(key, draw).values()]

    def overrides(self, draw: Mapping[str, Any]) -> dict[str, Any]:
        """What a draw changes in the recipe."""
        found = {}
        for key, values in self.written.items():
            if key in draw and isinstance(values, list):
                numbers = {path: draw[dimension.name] for path, dimension in self._within(key, draw).items()}
                found[key] = _filled(self._choices(key)[draw[key]], key, numbers)
            elif key in draw:
                found[key] = draw[key]
        return found

    def settings(self, draw: Mapping[str, Any]) -> dict[str, Any]:
        """A draw as reports show it: a range within a choice is a setting of its own."""
        found = {}
        for key, values in self.written.items():
            found[key] = (
                _filled(self._choices(key)[draw[key]], key, {}) if isinstance(values, list) else draw[key]
            )
            found |= {path: draw[dimension.name] for path, dimension in self._within(key, draw).items()}
        return plain(found)

    def summary(self) -> dict[str, Any]:
        """The space in the terms of `settings`."""
        found: dict[str, Any] = {}
        for key, values in self.written.items():
            choices = values if isinstance(values, list) else []
            found |= {path: value for choice in choices for path, value in _ranges(choice, key)}
            found[key] = [_filled(choice, key, {}) for choice in choices] or values
        return plain(found)

    def extremes(self) -> Iterator[dict[str, Any]]:
        """Overrides for each choice, and for each end of a range, one key at a time."""
        for key, (name, values) in zip(self.written, self.dimensions(), strict=True):
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                draw = {name: value}
                within = {item.name: item.values for item in self._within(key, draw).values()}
                for end in ("low", "high") if within else ("low",):
                    yield self.overrides(draw | {name: getattr(found, end) for name, found in within.items()})
