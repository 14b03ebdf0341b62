"""A study's `steps` as a graph: which step needs which, and which of the recipe's values each one gets."""

from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from harness.errors import InputError
from harness.redaction import is_secret_name
from harness.trainers.script.command import is_named
from harness.trainers.user.trial import (
    BUILT_IN_PLACEHOLDERS,
    FOLD_PLACEHOLDERS,
    folder_placeholder,
    placeholders,
)


class Pipeline:
    """The steps of one study, checked and in an order in which they can run.

    A step needs the steps whose `{NAME.dir}` it names. A step whose folder nothing names can only have written to
    the project, so all the steps below it need it. The study's command needs every step.

    Args:
        steps: The words of each step's command, by the step's name, in the order of the study file.
        command: The words of the study's command.
        env: The study's `env`, with the placeholders still in the values.
        has_folds: Whether the study has `folds`, so that `{fold}` and `{folds}` are no keys of the recipe.

    Raises:
        InputError: The steps form a circle, or a folder is named that no step writes to.
    """

    def __init__(
        self,
        steps: Mapping[str, tuple[str, ...]],
        command: tuple[str, ...],
        env: Mapping[str, str],
        has_folds: bool = False,
    ) -> None:
        self.commands, self.env = steps, env
        self.built_in = BUILT_IN_PLACEHOLDERS | FOLD_PLACEHOLDERS if has_folds else BUILT_IN_PLACEHOLDERS
        """The placeholders that the harness fills itself."""
        self.folders = {folder_placeholder(name): name for name in steps}
        """Each step's name, by the placeholder for the step's folder."""
        self._named_by_command = placeholders(command)
        self.needs = {name: self._steps_in(placeholders(words)) for name, words in steps.items()}
        """The names of the steps that each step needs directly."""
        self._refuse_circles()
        named = self._steps_in(placeholders([*command, *env.values()])).union(*self.needs.values())
        for name in steps:
            if name not in named:
                self._make_later_steps_need(name)
            elif "dir" not in self.used_placeholders(name):
                raise InputError(
                    f"{{{folder_placeholder(name)}}} would be empty, because '{name}' has no {{dir}} to write to."
                )
        self.order = list(TopologicalSorter(self.needs).static_order())

    def _steps_in(self, names: Collection[str]) -> set[str]:
        """The steps whose `{NAME.dir}` placeholder is among the placeholder `names`."""
        return {step for placeholder, step in self.folders.items() if placeholder in names}

    def _refuse_circles(self) -> None:
        try:
            TopologicalSorter(self.needs).prepare()
        except CycleError as error:
            circle = " needs ".join(f"'{name}'" for name in reversed(error.args[1]))
            raise InputError(f"{circle}, which is a circle. Take one {{NAME.dir}} out.") from None

    def _make_later_steps_need(self, name: str) -> None:
        names = list(self.commands)
        for later in names[names.index(name) + 1 :]:
            if later not in self.ancestors(name):
                self.needs[later].add(name)

    def ancestors(self, name: str) -> set[str]:
        """The steps that a step needs, directly or through other steps."""
        return self.needs[name].union(*map(self.ancestors, self.needs[name]))

    @property
    def named_keys(self) -> set[str]:
        """The keys of the recipe that some step's command names."""
        words = [word for command in self.commands.values() for word in command]
        return placeholders(words) - self.built_in - self.folders.keys()

    def env_of(self, name: str) -> dict[str, str]:
        """The variables of the study's `env` that the step `name` gets.

        These are the secrets, and each variable whose placeholders, other than `{dir}`, are all in the step's
        command.
        """
        known = placeholders(self.commands[name]) | {"dir"}
        return {
            variable: text
            for variable, text in self.env.items()
            if placeholders([text]) <= known or is_secret_name(variable)
        }

    def used_placeholders(self, name: str) -> set[str]:
        """The names of the placeholders in a step's command and variables."""
        return placeholders([*self.commands[name], *self.env_of(name).values()])

    def recipe_of(self, name: str, recipe: dict[str, Any]) -> dict[str, Any]:
        """The part of a recipe that a step gets, and so depends on."""
        used = self.used_placeholders(name)
        if "config" in used:
            return recipe
        named_anywhere = self.named_keys | self._named_by_command
        own_keys = used - self.built_in

        def reaches_step(key: str) -> bool:
            is_in_args = "args" in used and not is_named(key, named_anywhere - {"args"})
            return is_in_args or is_named(key, own_keys)

        return _pruned(recipe, reaches_step)


def _pruned(recipe: dict[str, Any], keeps: Callable[[str], bool], prefix: str = "") -> dict[str, Any]:
    """Copy a nested recipe with only the values whose dotted keys `keeps` accepts."""
    kept = {}
    for name, value in recipe.items():
        if isinstance(value, dict) and value:
            inner = _pruned(value, keeps, f"{prefix}{name}.")
            if inner:
                kept[name] = inner
        elif keeps(f"{prefix}{name}"):
            kept[name] = value
    return kept
