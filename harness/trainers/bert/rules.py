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
    """The rules of recipes that have a schema: `Recipe`."""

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
        document = _two_rates(document)
        stages = document.get("stages", DEFAULT_STAGES)
        if isinstance(stages, dict):
            stages = {name: _two_rates(stage) for name, stage in stages.items()}
        return {**document, "stages": stages}

    def check_overrides(self, document: dict[str, Any], overrides: Mapping[str, Any]) -> None:
        """Refuse `stages.jiont.epochs`, which would otherwise add a stage without a word."""
        for dotted, value in overrides.items():
            block, *names = dotted.split(".")
            known = document.get(block)
            if block not in ("stages", "tasks") or not names or not isinstance(known, dict):
                continue
            if names[0] not in known and (len(names) > 1 or value is None):
                raise InputError(
                    f"{where(dotted)}{dotted}: the recipe has no '{names[0]}' among its {block}. "
                    f"{suggest(names[0], known)} To add one, give it whole: {block}.{names[0]}: {{...}}"
                )
            document = override(document, {dotted: value})

    def validate(self, document: dict[str, Any], origin: str, context: str) -> tuple[Recipe, dict[str, Any]]:
        document = _absolute_paths(without_nulls(document))
        return validate(Recipe, document, origin, context), plain(document)

    def changes(self, reference: Arm, arm: Arm) -> dict[str, tuple[Any, Any]]:
        """Spelling out a default or an inherited value is no change."""
        before, after = _settings(reference.recipe), _settings(arm.recipe)
        shown = {
            key: (_shown(reference, before, key, old), _shown(arm, after, key, new))
            for key, (old, new) in differences(before, after).items()
        }
        return {key: (old, new) for key, (old, new) in shown.items() if old != new}


def _two_rates(block: Any) -> Any:
    rate = block.get("dropout") if isinstance(block, dict) else None
    return {**block, "dropout": {"encoder": rate, "head": rate}} if isinstance(rate, int | float) else block


def _absolute_paths(document: dict[str, Any]) -> dict[str, Any]:
    encoder = document.get("encoder")
    if isinstance(encoder, str) and encoder:
        folder = folder_of(own_key(document, "encoder")) / Path(encoder).expanduser()
        if folder.is_dir() or encoder.startswith((".", "/", "~")):
            document = {**document, "encoder": str(folder.resolve())}
    tasks = document.get("tasks")
    for name, task in tasks.items() if isinstance(tasks, dict) else ():
        for key, value in task.items() if isinstance(task, dict) else ():
            if key in ("train", "dev", "test") and isinstance(value, str) and "://" not in value:
                path = (folder_of(key) / Path(value).expanduser()).resolve()
                if not path.is_file():
                    raise InputError(
                        f"{where(key)}tasks.{name}.{key}: there is no file {path}. "
                        "A path is relative to the file that names it."
                    )
                document = merge(document, {"tasks": {name: {key: str(path)}}})
    return document


def _settings(recipe: Recipe) -> dict[str, Any]:
    """A recipe with its defaults filled in, except for what a stage inherits."""
    settings = recipe.model_dump(mode="json")
    for name, stage in recipe.stages.items():
        for block in INHERITED:
            settings["stages"][name][block] = getattr(stage, block).model_dump(
                mode="json", exclude_unset=True
            )
    return settings


def _shown(arm: Arm, settings: dict[str, Any], key: str, value: Any) -> Any:
    if isinstance(value, dict):
        # A whole task or stage reads better as it was written than with all its defaults.
        return lookup(arm.document, key)
    block, *names = key.split(".", 2)
    if value is None and block == "stages" and names[1:] and names[1] != "tasks":
        with suppress(KeyError):
            return lookup(settings, names[1])
    return value
