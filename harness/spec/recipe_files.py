"""Find recipe files, follow `extends`, and turn a merged document into a recipe."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.document import folder_of, own_key, plain, read_document, where
from harness.spec.overrides import lookup, merge, override, without_nulls
from harness.spec.recipe import DEFAULT_STAGES, Recipe
from harness.spec.validation import validate

MAX_CHAIN = 20


def read_recipe(source: str | dict[str, Any], key: str, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The document of an inline recipe or of the file that `key` names, with `extends` merged in."""
    if isinstance(source, str):
        path = _find(source, key)
        if path in chain or len(chain) >= MAX_CHAIN:
            names = " -> ".join(item.name for item in (*chain, path))
            raise InputError(f"{where(key)}recipes extend each other without end ({names}).")
        document = read_document(path)
        if "recipe" in document:
            return read_recipe(document["recipe"], own_key(document, "recipe"), (*chain, path))
        return read_recipe(document, key, (*chain, path))
    if not isinstance(source, dict):
        raise InputError(f"{where(key)}{key}: expected a recipe or the path of one, not {source!r}.")
    parent = source.get("extends")
    base = {} if parent is None else read_recipe(parent, own_key(source, "extends"), chain)
    return override(base, {name: value for name, value in source.items() if name != "extends"})


def _find(name: str, key: str) -> Path:
    for folder in (folder_of(key), PACKAGED):
        if (path := folder / Path(name).expanduser()).is_file():
            return path.resolve()
    raise InputError(f"{where(key)}{key}: there is no file '{name}' in {folder_of(key)}. Correct the path.")


def with_defaults(document: dict[str, Any]) -> dict[str, Any]:
    """Spell out the shorthands, so that dotted overrides can reach inside them."""
    document = _two_rates(document)
    stages = document.get("stages", DEFAULT_STAGES)
    if isinstance(stages, dict):
        stages = {name: _two_rates(stage) for name, stage in stages.items()}
    return {**document, "stages": stages}


def _two_rates(block: Any) -> Any:
    rate = block.get("dropout") if isinstance(block, dict) else None
    return {**block, "dropout": {"encoder": rate, "head": rate}} if isinstance(rate, int | float) else block


def check_targets(document: dict[str, Any], overrides: dict[str, Any]) -> None:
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


def check_trainer_targets(config: dict[str, Any], overrides: Iterable[str]) -> None:
    """A trainer's settings have no schema, so only the recipe can tell a new key from a misspelt one."""
    for dotted in overrides if config else ():
        try:
            lookup(config, dotted)
        except KeyError:
            raise InputError(
                f"{where(dotted)}'{dotted}' is not in the recipe. {suggest(dotted, config)} "
                "To vary a new setting, give it a default in the recipe."
            ) from None


def to_recipe(document: dict[str, Any], origin: str, context: str) -> tuple[Recipe, dict[str, Any]]:
    """The validated recipe, and its document with absolute paths."""
    document = _absolute_paths(without_nulls(document))
    return validate(Recipe, document, origin, context), plain(document)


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
