"""Load a study file into arms whose recipes have all been validated."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.arms import Arms, expand_arms
from harness.spec.document import folder_of, key_like, own_key, plain, read_document, where
from harness.spec.overrides import override
from harness.spec.recipe_files import (
    check_targets,
    check_trainer_targets,
    read_recipe,
    with_defaults,
)
from harness.spec.study import Arm, Study
from harness.spec.study_file import MAX_TRIALS, ArmKeys, StudyFile
from harness.spec.validation import validate

SUFFIXES = (".yaml", ".yml")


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


def load_study_file(path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
    resolved = path.resolve()
    source = resolved.relative_to(PACKAGED) if resolved.is_relative_to(PACKAGED) else resolved
    return build_study(read_document(path), path.stem, source.as_posix(), resolved.parent, overrides or {})


def build_study(
    document: dict[str, Any], name: str, source: str, folder: Path, overrides: Mapping[str, Any]
) -> Study:
    """Overrides reach the study's own keys (`seeds`, `search.trials`); all others go to the recipe."""
    document, for_recipe = _apply_study_overrides(_as_study(document), overrides)
    file = validate(StudyFile, document, source)
    if not file.profile.isalpha():
        path = folder_of(own_key(document, "profile")) / file.profile
        file = file.model_copy(update={"profile": str(path)})
    study = Study(
        name=name,
        source=source,
        folder=_workdir(document, file.workdir) if file.workdir else folder,
        file=file,
        base=_recipe_of(document, file, for_recipe),
        space=document.get("search", {}).get("space", {}),
        encoder_is_set="encoder" in for_recipe,
    )
    written = expand_arms(document, study.base)
    _check_size(study, len(written))
    study = replace(study, arms={str(label): _arm(study, label, written, for_recipe) for label in written})
    if file.baseline is not None and file.baseline not in study.arms:
        place = where(own_key(document, "baseline"))
        raise InputError(
            f"{place}baseline: no arm is named '{file.baseline}'. {suggest(file.baseline, written)}"
        )
    _check_space(study)
    return study


def _as_study(document: dict[str, Any]) -> dict[str, Any]:
    """A recipe file runs as a study of one arm."""
    if "recipe" in document or not ("extends" in document or "tasks" in document):
        return document
    outer = {key: value for key, value in document.items() if key in StudyFile.model_fields}
    return {**outer, "recipe": {key: value for key, value in document.items() if key not in outer}}


def _workdir(document: dict[str, Any], written: str) -> Path:
    key = own_key(document, "workdir")
    if not (folder := (folder_of(key) / Path(written).expanduser()).resolve()).is_dir():
        raise InputError(f"{where(key)}workdir: there is no folder {folder}. Correct the path.")
    return folder


def _recipe_of(holder: dict[str, Any], file: StudyFile, overrides: dict[str, Any]) -> dict[str, Any]:
    """The recipe that a study or an arm names, with the command's overrides applied."""
    recipe = read_recipe(holder.get("recipe", {}), own_key(holder, "recipe"))
    if file.trainer:
        check_trainer_targets(recipe, overrides)
    else:
        recipe = with_defaults(recipe)
        check_targets(recipe, overrides)
    return override(recipe, overrides)


def _arm(study: Study, label: str, written: Arms, overrides: dict[str, Any]) -> Arm:
    arm = written[label]
    keys = validate(ArmKeys, {key: arm[key] for key in arm if key in ArmKeys.model_fields}, study.source)
    changes = {key: value for key, value in arm.items() if key not in ArmKeys.model_fields}
    _check_arm(label, keys, changes, written, has_paper=study.file.paper is not None)
    if keys.ensemble:
        return Arm(str(label), keys, {}, None)
    base = _recipe_of(arm, study.file, overrides) if keys.recipe else None
    return replace(study.variant(str(label), changes, base), keys=keys)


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


def _check_size(study: Study, arms: int) -> None:
    search = study.file.search
    total = arms * len(study.seeds) + (search.trials * search.seeds if search else 0)
    if total > MAX_TRIALS:
        raise InputError(f"{study.source}: {total:,} trials; the limit is {MAX_TRIALS:,}. Split the study.")


def _check_arm(name: str, keys: ArmKeys, changes: dict[str, Any], arms: Arms, has_paper: bool) -> None:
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
    study.extremes()
