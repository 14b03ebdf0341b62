"""A search space: choices, ranges, and ranges that apply only within one choice."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.errors import InputError
from harness.files import digest
from harness.spec.document import plain, where
from harness.spec.settings import validate
from harness.spec.study_file import Range


class Dimension(NamedTuple):
    """One value that a search draws for a point."""

    name: str
    values: Range | list[str]
    """A range of numbers, or the choices, each as JSON text."""

    @property
    def size(self) -> float:
        """How many values the dimension has."""
        return self.values.size if isinstance(self.values, Range) else len(self.values)


def _is_range(value: Any) -> bool:
    return isinstance(value, dict) and {"low", "high"} <= value.keys() <= Range.model_fields.keys()


def _ranges(value: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the dotted path and the settings of each range within a value, whose own path is `path`."""
    if _is_range(value):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _ranges(item, f"{path}.{key}")


def _filled(value: Any, path: str, numbers: Mapping[str, Any]) -> Any:
    """Copy a choice, replacing each range with `numbers[path]`. An inner range with no number is left out."""
    if _is_range(value):
        return numbers.get(path, value)
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if not _is_range(item) or f"{path}.{key}" in numbers}
    return {key: _filled(item, f"{path}.{key}", numbers) for key, item in kept.items()}


@dataclass(frozen=True)
class Space:
    """The space of a search.

    A *draw* maps each dimension's name to the value that was drawn. A choice is JSON text there, since Optuna
    stores True as 1.
    """

    written: dict[str, Any]
    """The space as it was written: a list of choices or a range for each dotted key."""
    label: str = "search.space"
    """What messages call the space."""

    def _range(self, key: str, value: dict[str, Any]) -> Range:
        return validate(Range, value, where(key).removesuffix(": "), f" (in {self.label}.{key})")

    def _choices(self, key: str) -> dict[str, Any]:
        """Return the choices for a key, indexed by JSON text."""
        choices = {json.dumps(plain(value)): value for value in self.written[key]}
        if len(choices) < len(self.written[key]):
            raise InputError(f"{where(key)}{self.label}: '{key}' lists a choice twice. Keep only one.")
        return choices

    def _chosen(self, key: str, draw: Mapping[str, Any]) -> Any:
        """Return the choice that was drawn for a key, with any ranges still in the choice."""
        return self._choices(key)[draw[key]]

    def dimensions(self) -> list[Dimension]:
        """List the dimensions that every point has: one for each key of the space."""
        dimensions = []
        for key, values in self.written.items():
            if isinstance(values, list):
                dimensions.append(Dimension(str(key), list(self._choices(key))))
            else:
                dimensions.append(Dimension(str(key), self._range(key, values)))
        return dimensions

    def _inner_dimensions(self, key: str, draw: Mapping[str, Any]) -> dict[str, Dimension]:
        """Return a dimension for each range in the choice that was drawn for a key, by dotted path."""
        if not isinstance(self.written[key], list):
            return {}
        return {
            path: Dimension(f"{path} in {digest(draw[key])[:6]}", self._range(key, value))
            for path, value in _ranges(self._chosen(key, draw), key)
        }

    def _inner_numbers(self, key: str, draw: Mapping[str, Any]) -> dict[str, Any]:
        """Return the number that was drawn for each range in a key's choice, by dotted path."""
        return {path: draw[dimension.name] for path, dimension in self._inner_dimensions(key, draw).items()}

    def conditional(self, draw: Mapping[str, Any]) -> list[Dimension]:
        """List the dimensions that a draw's choices add: one for each range within those choices."""
        return [dimension for key in self.written for dimension in self._inner_dimensions(key, draw).values()]

    def overrides(self, draw: Mapping[str, Any]) -> dict[str, Any]:
        """Return the dotted overrides of the recipe that a draw stands for. Keys that were not drawn are left out."""
        overrides = {}
        for key, values in self.written.items():
            if key not in draw:
                continue
            if isinstance(values, list):
                overrides[key] = _filled(self._chosen(key, draw), key, self._inner_numbers(key, draw))
            else:
                overrides[key] = draw[key]
        return overrides

    def settings(self, draw: Mapping[str, Any]) -> dict[str, Any]:
        """Return a draw's values by dotted key, for reports. Each range within a choice gets its own dotted key."""
        settings = {}
        for key, values in self.written.items():
            if isinstance(values, list):
                settings[key] = _filled(self._chosen(key, draw), key, {})
                settings |= self._inner_numbers(key, draw)
            else:
                settings[key] = draw[key]
        return plain(settings)

    def draw_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the draw that has these `settings`, which may be from another space. Ranges are not checked.

        Raises:
            KeyError: The settings lack a key, or have a choice that this space does not offer.
        """
        draw = {}
        for key, values in self.written.items():
            if not isinstance(values, list):
                draw[str(key)] = settings[key]
                continue
            texts = {
                json.dumps(plain(_filled(choice, key, {}))): text
                for text, choice in self._choices(key).items()
            }
            draw[str(key)] = texts[json.dumps(settings[key])]
            draw |= {inner.name: settings[path] for path, inner in self._inner_dimensions(key, draw).items()}
        return draw

    def holds(self, draw: Mapping[str, Any]) -> bool:
        """Whether each of a draw's numbers is one that its range can give."""
        dimensions = [*self.dimensions(), *self.conditional(draw)]
        return all(values.holds(draw[name]) for name, values in dimensions if isinstance(values, Range))

    @property
    def size(self) -> float:
        """How many points the space holds. Infinite if any range has fractions and no step."""
        sizes = []
        for key, (name, values) in zip(self.written, self.dimensions(), strict=True):
            if isinstance(values, Range):
                sizes.append(values.size)
                continue
            by_choice = (self._inner_dimensions(key, {name: choice}).values() for choice in values)
            sizes.append(sum(math.prod(dimension.size for dimension in inner) for inner in by_choice))
        return math.prod(sizes)

    def summary(self) -> dict[str, Any]:
        """Return the choices or the range for every key that `settings` can return."""
        summary: dict[str, Any] = {}
        for key, values in self.written.items():
            if isinstance(values, list):
                for choice in values:
                    summary.update(_ranges(choice, key))
                summary[key] = [_filled(choice, key, {}) for choice in values]
            else:
                summary[key] = values
        return plain(summary)

    def extremes(self) -> Iterator[dict[str, Any]]:
        """Yield the overrides for each choice and for each end of a range, varying one key at a time.

        Validating the recipe with each of these overrides finds a bad space before the search starts.
        """
        for key, (name, values) in zip(self.written, self.dimensions(), strict=True):
            if isinstance(values, Range):
                yield self.overrides({name: values.low})
                yield self.overrides({name: values.high})
                continue
            for choice in values:
                draw = {name: choice}
                ranges = dict(self._inner_dimensions(key, draw).values())
                ends = ("low", "high") if ranges else ("low",)
                for end in ends:
                    numbers = {inner: getattr(limits, end) for inner, limits in ranges.items()}
                    yield self.overrides(draw | numbers)
