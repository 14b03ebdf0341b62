"""Check the built-in trainer's recipes, and find the settings in which two recipes differ."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.data.task import FileFormat, Limit, Task
from harness.errors import InputError, suggest
from harness.spec.document import folder_of, own_key, plain, where
from harness.spec.overrides import differences, lookup, merge, override, without_nulls
from harness.spec.settings import validate
from harness.spec.study import Arm, RecipeRules
from harness.trainers.bert.recipe import (
    DEFAULT_STAGES,
    INHERITED,
    Dropout,
    Lora,
    Optimizer,
    Recipe,
    Smart,
    Stage,
)


class BertRules(RecipeRules):
    """How the built-in trainer's recipes are checked and compared. The schema is `Recipe`."""

    sections = {
        "`recipe`": Recipe,
        "`tasks.NAME`": Task,
        "`tasks.NAME.limit`": Limit,
        "`tasks.NAME.format`": FileFormat,
        "`stages.NAME`": Stage,
        "`optimizer`": Optimizer,
        "`dropout`": Dropout,
        "`smart`": Smart,
        "`lora`": Lora,
    }

    def expand(self, document: dict[str, Any]) -> dict[str, Any]:
        """A recipe with the default stages filled in, and each single `dropout` rate spelt out."""
        document = _expand_dropout(document)
        stages = document.get("stages", DEFAULT_STAGES)
        if isinstance(stages, dict):
            stages = {name: _expand_dropout(stage) for name, stage in stages.items()}
        return {**document, "stages": stages}

    def check_overrides(self, document: dict[str, Any], overrides: Mapping[str, Any]) -> None:
        """Refuse an override such as `stages.jiont.epochs`, which would otherwise silently add a stage."""
        for dotted, value in overrides.items():
            block, *names = dotted.split(".")
            known = document.get(block)
            if block not in ("stages", "tasks") or not names or not isinstance(known, dict):
                continue
            is_given_whole = len(names) == 1 and value is not None
            if names[0] not in known and not is_given_whole:
                raise InputError(
                    f"{where(dotted)}{dotted}: the recipe has no '{names[0]}' among its {block}. "
                    f"{suggest(names[0], known)} To add one, give it whole: {block}.{names[0]}: {{...}}"
                )
            document = override(document, {dotted: value})

    def validate(self, document: dict[str, Any], origin: str, context: str) -> tuple[Recipe, dict[str, Any]]:
        document = without_nulls(document)
        document = _resolve_encoder_path(document)
        document = _resolve_data_paths(document)
        return validate(Recipe, document, origin, context), plain(document)

    def changes(self, reference: Arm, arm: Arm) -> dict[str, tuple[Any, Any]]:
        """The reference's value and the arm's value of each setting that differs, by dotted key.

        Spelling out a default or an inherited value is no change.
        """
        before = _with_defaults(reference.recipe)
        after = _with_defaults(arm.recipe)
        changes = {}
        for key, (old, new) in differences(before, after).items():
            old_shown = _shown_value(reference, before, key, old)
            new_shown = _shown_value(arm, after, key, new)
            if old_shown != new_shown:
                changes[key] = (old_shown, new_shown)
        return changes


def _expand_dropout(block: Any) -> Any:
    """Turn a recipe's or a stage's `dropout: RATE` into one rate for the encoder and one for the heads."""
    if not isinstance(block, dict):
        return block
    rate = block.get("dropout")
    if not isinstance(rate, int | float):
        return block
    return {**block, "dropout": {"encoder": rate, "head": rate}}


def _resolve_encoder_path(document: dict[str, Any]) -> dict[str, Any]:
    """Make a recipe's `encoder` an absolute path, if the encoder is a folder and not a model's name."""
    encoder = document.get("encoder")
    if not isinstance(encoder, str) or not encoder:
        return document
    folder = folder_of(own_key(document, "encoder")) / Path(encoder).expanduser()
    if folder.is_dir() or encoder.startswith((".", "/", "~")):
        return {**document, "encoder": str(folder.resolve())}
    return document


def _resolve_data_paths(document: dict[str, Any]) -> dict[str, Any]:
    """Make the paths of each task's local data files absolute. Raises `InputError` if a file is missing."""
    tasks = document.get("tasks")
    if not isinstance(tasks, dict):
        return document
    for name, task in tasks.items():
        if not isinstance(task, dict):
            continue
        for key, value in task.items():
            is_local_file = key in ("train", "dev", "test") and isinstance(value, str) and "://" not in value
            if not is_local_file:
                continue
            path = (folder_of(key) / Path(value).expanduser()).resolve()
            if not path.is_file():
                raise InputError(
                    f"{where(key)}tasks.{name}.{key}: there is no file {path}. "
                    "A path is relative to the file that names it."
                )
            document = merge(document, {"tasks": {name: {key: str(path)}}})
    return document


def _with_defaults(recipe: Recipe) -> dict[str, Any]:
    """A recipe's settings with the defaults filled in, except for the settings that a stage inherits."""
    settings = recipe.model_dump(mode="json")
    for name, stage in recipe.stages.items():
        for block in INHERITED:
            own_settings = getattr(stage, block).model_dump(mode="json", exclude_unset=True)
            settings["stages"][name][block] = own_settings
    return settings


def _shown_value(arm: Arm, settings: dict[str, Any], key: str, value: Any) -> Any:
    """The value to show for a changed setting. Where a stage leaves the setting unset, that is the recipe's value.

    Args:
        arm: The arm whose value is shown.
        settings: The arm's recipe, from `_with_defaults`.
        key: The setting's dotted key.
        value: What `settings` holds under the key.
    """
    if isinstance(value, dict):
        # A whole task or stage reads better as it was written than with all its defaults.
        return lookup(arm.document, key)
    parts = key.split(".", 2)
    is_stage_setting = len(parts) == 3 and parts[0] == "stages"
    if value is None and is_stage_setting and parts[2] != "tasks":
        with suppress(KeyError):
            return lookup(settings, parts[2])
    return value
