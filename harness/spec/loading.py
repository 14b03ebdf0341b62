"""Load a study file into arms whose recipes have all been validated."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.arms import expand_arms
from harness.spec.document import folder_of, key_like, own_key, plain, read_document, where
from harness.spec.overrides import differences, lookup, override
from harness.spec.recipe import INHERITED, Recipe
from harness.spec.recipe_files import check_targets, read_recipe, to_recipe, with_defaults
from harness.spec.study import MAX_TRIALS, ArmKeys, Range, StudyFile
from harness.spec.validation import validate

SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Arm:
    name: str
    keys: ArmKeys
    document: dict[str, Any]
    """The recipe as written, with `extends` and overrides applied. Empty for an ensemble."""
    recipe: Recipe | None
    """None for an ensemble, and for a user's trainer."""

    def changes_from(self, other: "Arm") -> dict[str, tuple[Any, Any]]:
        """Dotted key -> (the other's value, ours). Spelling out a default or an inherited value is no change."""
        before, after = other._settings(), self._settings()
        shown = {
            key: (other._shown(before, key, old), self._shown(after, key, new))
            for key, (old, new) in differences(before, after).items()
        }
        return {key: (old, new) for key, (old, new) in shown.items() if old != new}

    def _settings(self) -> dict[str, Any]:
        if self.recipe is None:
            return self.document
        settings = self.recipe.model_dump(mode="json")
        for name, stage in self.recipe.stages.items():
            for block in INHERITED:
                settings["stages"][name][block] = getattr(stage, block).model_dump(
                    mode="json", exclude_unset=True
                )
        return settings

    def _shown(self, settings: dict[str, Any], key: str, value: Any) -> Any:
        if isinstance(value, dict):
            # A whole task or stage reads better as it was written than with all its defaults.
            return lookup(self.document, key)
        block, *names = key.split(".", 2)
        if self.recipe and value is None and block == "stages" and names[1:] and names[1] != "tasks":
            with suppress(KeyError):
                return lookup(settings, names[1])
        return value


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
            for dotted in overrides:
                _check_free_key(base, dotted)
            return Arm(name, ArmKeys(), plain(override(base, overrides)), None)
        check_targets(base, dict(overrides))
        context = f" (in '{name}')" if overrides else ""
        recipe, document = to_recipe(override(base, overrides), self.source, context)
        return Arm(name, ArmKeys(), document, recipe)

    def point(self, name: str, params: Mapping[str, Any]) -> Arm:
        return self.variant(name, {own_key(self.space, key): value for key, value in params.items()})

    def variants(self) -> list[Arm]:
        """Every arm that trains, and a point for each choice and each end of a range in the search."""
        found = [arm for arm in self.arms.values() if not arm.keys.ensemble]
        for key, values in (self.file.search.space if self.file.search else {}).items():
            ends = (values.low, values.high) if isinstance(values, Range) else values
            found += [self.point("search", {key: value}) for value in ends]
        return found


def find_studies(names: list[str]) -> list[Path]:
    """The files that paths, folders and packaged names stand for, each once."""
    found: list[Path] = []
    for name in names:
        path = next((item for item in (Path(name), PACKAGED / name) if item.exists()), None)
        if path is None:
            shipped = [str(item.relative_to(PACKAGED)) for item in sorted(PACKAGED.glob("*/*.yaml"))]
            raise InputError(
                f"{name}: no such study, here or among the packaged ones. {suggest(name, shipped)}"
            )
        files = (
            sorted(item for item in path.iterdir() if item.suffix in SUFFIXES) if path.is_dir() else [path]
        )
        if not files:
            raise InputError(f"{name}: this folder holds no .yaml study.")
        found += files
    return list({path.resolve(): path for path in found}.values())


def load_study(path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
    resolved = path.resolve()
    source = resolved.relative_to(PACKAGED) if resolved.is_relative_to(PACKAGED) else resolved
    return build_study(read_document(path), path.stem, source.as_posix(), resolved.parent, overrides or {})


def build_study(
    document: dict[str, Any], name: str, source: str, folder: Path, overrides: Mapping[str, Any]
) -> Study:
    """Overrides reach the study's own keys (`seeds`, `search.trials`); all others go to the recipe."""
    if "recipe" not in document and ("extends" in document or "tasks" in document):
        outer = {key: value for key, value in document.items() if key in StudyFile.model_fields}
        document = {**outer, "recipe": {key: value for key, value in document.items() if key not in outer}}
    document, recipe_overrides = _apply_study_overrides(document, overrides)
    file = validate(StudyFile, document, source)

    def start(holder: dict[str, Any]) -> dict[str, Any]:
        recipe = read_recipe(holder.get("recipe", {}), own_key(holder, "recipe"))
        if file.trainer:
            for dotted in recipe_overrides:
                _check_free_key(recipe, dotted)
        else:
            recipe = with_defaults(recipe)
            check_targets(recipe, recipe_overrides)
        return override(recipe, recipe_overrides)

    if not file.profile.isalpha():
        path = folder_of(own_key(document, "profile")) / file.profile
        file = file.model_copy(update={"profile": str(path)})
    if file.workdir:
        key = own_key(document, "workdir")
        if not (folder := (folder_of(key) / Path(file.workdir).expanduser()).resolve()).is_dir():
            raise InputError(f"{where(key)}workdir: there is no folder {folder}. Correct the path.")
    study = Study(name, source, folder, file, start(document), document.get("search", {}).get("space", {}))
    study = replace(study, encoder_is_set="encoder" in recipe_overrides)
    written = expand_arms(document, study.base)
    _check_size(study, len(written))
    for label, arm in written.items():
        keys = validate(ArmKeys, {key: arm[key] for key in arm if key in ArmKeys.model_fields}, source)
        changes = {key: value for key, value in arm.items() if key not in ArmKeys.model_fields}
        _check_arm(label, keys, changes, written, has_paper=file.paper is not None)
        if keys.ensemble:
            study.arms[str(label)] = Arm(str(label), keys, {}, None)
        else:
            variant = study.variant(str(label), changes, start(arm) if keys.recipe else None)
            study.arms[str(label)] = replace(variant, keys=keys)
    if file.baseline is not None and file.baseline not in study.arms:
        place = where(own_key(document, "baseline"))
        raise InputError(
            f"{place}baseline: no arm is named '{file.baseline}'. {suggest(file.baseline, written)}"
        )
    _check_space(study)
    return study


def _apply_study_overrides(
    document: dict[str, Any], overrides: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    for_recipe = {}
    for dotted, value in overrides.items():
        head, _, rest = dotted.partition(".")
        if head == "recipe" and rest:
            for_recipe[key_like(rest, dotted)] = value
        elif head not in StudyFile.model_fields:
            for_recipe[dotted] = value
        else:
            document = override(document, {key_like(head, dotted): _nested(head, rest, value, dotted)})
    return {key: value for key, value in document.items() if value is not None}, for_recipe


def _nested(head: str, rest: str, value: Any, origin: str) -> Any:
    """Under `arms.NAME`, `grid` and `search.space`, the keys are themselves dotted."""
    splits = 1 if head == "arms" or rest.startswith("space.") else 0 if head == "grid" else -1
    for name in reversed(rest.split(".", splits) if rest else []):
        value = {key_like(name, origin): value}
    return value


def _check_free_key(config: dict[str, Any], dotted: str) -> None:
    """A trainer's settings have no schema, so only the recipe can tell a new key from a misspelt one."""
    try:
        lookup(config, dotted)
    except KeyError:
        if config:
            raise InputError(
                f"{where(dotted)}'{dotted}' is not in the recipe. {suggest(dotted, config)} "
                "To vary a new setting, give it a default in the recipe."
            ) from None


def _check_size(study: Study, arms: int) -> None:
    search = study.file.search
    total = arms * len(study.seeds) + (search.trials * search.seeds if search else 0)
    if total > MAX_TRIALS:
        raise InputError(f"{study.source}: {total:,} trials; the limit is {MAX_TRIALS:,}. Split the study.")


def _check_arm(
    name: str, keys: ArmKeys, changes: dict[str, Any], arms: dict[str, dict[str, Any]], has_paper: bool
) -> None:
    place = f"{where(name)}arms.{name}: "
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError(f"{place}an arm's name must be 1 to 200 printable characters.")
    for other in (*(keys.ensemble or ()), *([keys.versus] if keys.versus else ())):
        if other not in arms or other == name:
            others = [item for item in arms if item != name]
            raise InputError(f"{place}there is no other arm named '{other}'. {suggest(other, others)}")
    if keys.published and not has_paper:
        raise InputError(f"{place}'published' needs the study's 'paper' key.")
    if not keys.ensemble:
        return
    if changes or keys.recipe or keys.versus:
        stray = next(iter(changes), "recipe" if keys.recipe else "versus")
        raise InputError(f"{place}an ensemble only combines its members. Remove '{stray}'.")
    if len(set(keys.ensemble)) < len(keys.ensemble) or any(
        "ensemble" in arms[item] for item in keys.ensemble
    ):
        raise InputError(f"{place}an ensemble's members must be distinct arms that train.")


def _check_space(study: Study) -> None:
    for key, values in study.space.items():
        if isinstance(values, list) and len({json.dumps(plain(value)) for value in values}) < len(values):
            raise InputError(f"{where(key)}search.space: '{key}' lists a choice twice. Keep only one.")
    study.variants()
