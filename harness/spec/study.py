"""A loaded study: its arms, each with a validated recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.spec.document import own_key, plain
from harness.spec.overrides import override
from harness.spec.recipe import Recipe
from harness.spec.recipe_files import check_targets, check_trainer_targets, to_recipe
from harness.spec.study_file import ArmKeys, Range, StudyFile


@dataclass(frozen=True)
class Arm:
    name: str
    keys: ArmKeys
    document: dict[str, Any]
    """The recipe as written, with `extends` and overrides applied. Empty for an ensemble."""
    recipe: Recipe | None
    """None for an ensemble, and for a user's trainer."""


@dataclass(frozen=True)
class Study:
    name: str
    source: str
    """The file: its path under `studies/` if it is packaged, else its absolute path."""
    folder: Path
    file: StudyFile
    base: dict[str, Any]
    """The recipe's document, before any arm's overrides."""
    space: dict[str, Any]
    """The search space, with keys that know their origin."""
    arms: dict[str, Arm] = field(default_factory=dict)
    encoder_is_set: bool = False
    """Whether `--set` names the encoder, which no profile then replaces by another."""

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(range(self.file.seeds)) if isinstance(self.file.seeds, int) else self.file.seeds

    @property
    def baseline(self) -> str | None:
        return self.file.baseline or next(
            (arm.name for arm in self.arms.values() if not arm.keys.ensemble), None
        )

    def versus(self, arm: Arm) -> str | None:
        other = arm.keys.versus or self.baseline
        return None if arm.keys.ensemble or other == arm.name else other

    def variant(self, name: str, overrides: Mapping[str, Any], base: dict[str, Any] | None = None) -> Arm:
        """The recipe with overrides applied."""
        base = self.base if base is None else base
        if self.file.trainer:
            check_trainer_targets(base, overrides)
            return Arm(name, ArmKeys(), plain(override(base, overrides)), None)
        check_targets(base, dict(overrides))
        context = f" (in '{name}')" if overrides else ""
        recipe, document = to_recipe(override(base, overrides), self.source, context)
        return Arm(name, ArmKeys(), document, recipe)

    def point(self, name: str, params: Mapping[str, Any]) -> Arm:
        return self.variant(name, {own_key(self.space, key): value for key, value in params.items()})

    def extremes(self) -> list[Arm]:
        """A point for each choice, and each end of a range, in the search."""
        space = self.file.search.space if self.file.search else {}
        return [
            self.point("search", {key: value})
            for key, values in space.items()
            for value in ((values.low, values.high) if isinstance(values, Range) else values)
        ]

    def recipes(self) -> list[Recipe]:
        """Everything that the study varies."""
        return [arm.recipe for arm in (*self.arms.values(), *self.extremes()) if arm.recipe]
