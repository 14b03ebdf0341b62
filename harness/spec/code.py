"""The keys `git` and `apply`, which say what version of the user's code an arm runs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.spec.document import folder_of, key_at_origin, where

CODE_KEYS = ("git", "apply")


@dataclass(frozen=True)
class CodeVersion:
    """A git ref, or the working tree, with some patches applied in order."""

    ref: str | None = None
    """None stands for the working tree."""
    patches: tuple[tuple[str, Path], ...] = ()
    """Each patch's name and file."""

    @property
    def is_working_tree(self) -> bool:
        return self.ref is None and not self.patches

    @property
    def settings(self) -> dict[str, Any]:
        """The `git` and `apply` keys that select this version. Paths are absolute, so the keys work from any folder."""
        keys = {"git": self.ref, "apply": {name: str(file) for name, file in self.patches}}
        return {key: value for key, value in keys.items() if value}

    def changed_by(self, overrides: Mapping[str, Any]) -> "CodeVersion":
        """This version with overrides such as `git: main`, `apply: {rope: rope.diff}` or `apply.rope: null`."""
        ref, patches = self.ref, dict(self.patches)
        for dotted, value in overrides.items():
            head, _, patch_name = dotted.partition(".")
            if head == "git":
                ref = _checked_ref(dotted, value)
            elif patch_name:
                patches = _with_patches(patches, dotted, {key_at_origin(patch_name, dotted): value})
            else:
                patches = _with_patches(patches, dotted, value)
        return CodeVersion(ref, tuple(patches.items()))


def _checked_ref(key: str, value: Any) -> str | None:
    if key == "git" and (value is None or (isinstance(value, str) and value.strip())):
        return value
    raise InputError(
        f"{where(key)}{key}: expected a branch, a tag or a commit, not {value!r}. Put a ref that looks like a number "
        "in quotes. If 'git' is a setting of yours, give it a default in the recipe."
    )


def _with_patches(patches: dict[str, Path], key: str, changes: Any) -> dict[str, Path]:
    """Return a copy of `patches` with the `changes` of an `apply` override made.

    Args:
        patches: Each patch's file, by name.
        key: The override's key, for messages.
        changes: A patch's name -> a file to add or replace the patch, or None to remove the patch. If `changes` is
            itself None, all patches are removed.
    """
    if changes is None:
        return {}
    if not isinstance(changes, dict):
        raise InputError(
            f"{where(key)}apply: give each patch a name, as in apply: {{rope: rope.diff}}. "
            "If 'apply' is a setting of yours, give it a default in the recipe."
        )
    patches = dict(patches)
    for name, file in changes.items():
        if file is None:
            patches.pop(name, None)
            continue
        path = folder_of(name) / Path(str(file)).expanduser()
        if not path.is_file():
            raise InputError(f"{where(name)}apply.{name}: there is no file '{file}' in {folder_of(name)}.")
        patches[str(name)] = path.resolve()
    return patches


def split_code(
    overrides: Mapping[str, Any], recipe: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split an arm's overrides into the overrides of the code's version (`git`, `apply`) and those of the recipe.

    `recipe` holds the recipe's top-level keys. A `git` or `apply` that is among those keys, or is set to a boolean, is
    a setting of the recipe.
    """
    of_code, of_recipe = {}, {}
    for dotted, value in overrides.items():
        head = dotted.partition(".")[0]
        is_switch = head == dotted and isinstance(value, bool)
        if head in CODE_KEYS and head not in recipe and not is_switch:
            of_code[dotted] = value
        else:
            of_recipe[dotted] = value
    return of_code, of_recipe
