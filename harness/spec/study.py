"""Load a study file into a `Study`: its settings, and its arms with recipes that the trainer has checked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel

from harness.errors import InputError, suggest
from harness.files import PACKAGED
from harness.spec.arms import Arms, expand_arms
from harness.spec.code import CODE_KEYS, CodeVersion, split_code
from harness.spec.document import (
    KeyPath,
    folder_of,
    key_at_origin,
    own_key,
    plain,
    read_document,
    typed_keys,
    where,
)
from harness.spec.overrides import differences, lookup, merge, override
from harness.spec.settings import validate
from harness.spec.space import Space
from harness.spec.study_file import MAX_TRIALS, RESERVED_KEYS, ArmKeys, StudyFile
from harness.spec.tuning import SPACE_LABEL, arm_space, split_own_space, with_dotted_spaces
from harness.trainers.registry import TRAINERS, registration_for

Requirement = Literal["better", "not-worse"]


class Gate(NamedTuple):
    """What `harness.gate` was asked."""

    against: str
    require: Requirement
    source: str
    """The user's study file."""


@dataclass(frozen=True)
class Arm:
    """A named variant of the recipe."""

    name: str
    keys: ArmKeys
    document: dict[str, Any]
    """The recipe as written, with `extends` and overrides applied. Empty for an ensemble."""
    recipe: Any
    """The checked recipe, in the form that the trainer's `RecipeRules` give. None for an ensemble."""
    typed_keys: tuple[KeyPath, ...] = ()
    """The paths of the document's keys that were written as numbers or booleans."""
    factors: dict[str, Any] = field(default_factory=dict)
    """The arm's level of each `grid` factor, and whether the arm has each `leave_one_out` component."""
    method: str = ""
    """With `across`, the arm's name without the data set."""
    dataset: str = ""
    """With `across`, the arm's level of that factor."""
    written: dict[str, Any] = field(default_factory=dict)
    """The recipe before the trainer checked it, with keys that know their origin. Variants start from this."""
    space: dict[str, Any] = field(default_factory=dict)
    """With `tune`, the space that the arm is tuned over, as written. Empty for an arm that runs as it is."""
    code: CodeVersion = field(default_factory=CodeVersion)
    """The version of the user's code that the arm runs."""


class RecipeRules:
    """How a trainer's recipes are checked and compared. These defaults suit a recipe that may hold any keys."""

    sections: ClassVar[Mapping[str, type[BaseModel]]] = {}
    """The models of a recipe's keys, by their heading in the manual."""

    def expand(self, document: dict[str, Any]) -> dict[str, Any]:
        """A recipe with its shorthands spelt out, so that dotted overrides can reach inside them."""
        return document

    def check_overrides(self, document: dict[str, Any], overrides: Mapping[str, Any]) -> None:
        """Refuse a misspelt override. With no schema, an override must name a key that the recipe has."""
        if not document:
            return
        for dotted in overrides:
            try:
                lookup(document, dotted)
            except KeyError:
                raise InputError(
                    f"{where(dotted)}'{dotted}' is not in the recipe. {suggest(dotted, document)} "
                    "To vary a new setting, give it a default in the recipe."
                ) from None

    def validate(self, document: dict[str, Any], origin: str, context: str) -> tuple[Any, dict[str, Any]]:
        """Check a recipe.

        Args:
            document: The recipe, with overrides applied.
            origin: The study file's name, with which an error starts.
            context: Names the arm. An error ends with this text.

        Returns:
            The value for `Arm.recipe`, and the plain document to record.
        """
        return plain(document), plain(document)

    def changes(self, reference: Arm, arm: Arm) -> dict[str, tuple[Any, Any]]:
        """The settings in which two arms differ: dotted key -> (the reference's value, the arm's value)."""
        return differences(reference.document, arm.document)


@dataclass(frozen=True)
class Study:
    """A study file that has been checked."""

    name: str
    source: str
    """The file: its path under `studies/` if it is packaged, else its absolute path."""
    folder: Path
    file: StudyFile
    document: dict[str, Any]
    """The file as written, with keys that know their origin."""
    trainer_kind: str
    """The name under which the study's trainer is registered."""
    rules: RecipeRules
    base: dict[str, Any]
    """The recipe's document, before any arm's overrides."""
    arms: dict[str, Arm] = field(default_factory=dict)
    assigned: frozenset[str] = frozenset()
    """The recipe's keys that `--set` names."""
    gate: Gate | None = None
    """What `harness.gate` was asked, in the study of two arms that the gate builds. None in any other study."""
    commits: dict[str, str] = field(default_factory=dict)
    """The commit of each ref that has been resolved. A study that is planned again keeps these."""

    @cached_property
    def code(self) -> CodeVersion:
        """The version of the user's code before any arm's overrides."""
        return CodeVersion().changed_by(
            {key: value for key, value in self.document.items() if key in CODE_KEYS}
        )

    @property
    def space(self) -> dict[str, Any]:
        """The search space as written, with keys that know their origin."""
        return self.document.get("search", {}).get("space", {})

    @property
    def seeds(self) -> tuple[int, ...]:
        """The seeds that every arm starts with."""
        if isinstance(self.file.seeds, int):
            return tuple(range(self.file.seeds))
        return self.file.seeds

    @cached_property
    def _baselines(self) -> dict[str, str]:
        """The baseline arm's name, by data set."""
        arms, named = self.arms.values(), self.file.baseline
        if named is None:
            first = next((arm for arm in arms if not arm.keys.ensemble), None)
        else:
            first = next((arm for arm in arms if named in (arm.name, arm.method)), None)
        if first is None:
            return {}
        same_method = [arm for arm in arms if arm.method and arm.method == first.method]
        return {arm.dataset: arm.name for arm in same_method or [first]}

    @property
    def baseline(self) -> str | None:
        return next(iter(self._baselines.values()), None)

    def versus(self, arm: Arm) -> str | None:
        """The name of the arm that an arm is compared with. None for a baseline and for an ensemble."""
        other = arm.keys.versus or self._baselines.get(arm.dataset)
        return None if arm.keys.ensemble or other == arm.name else other

    def variant(
        self,
        name: str,
        overrides: Mapping[str, Any],
        base: dict[str, Any] | None = None,
        code: CodeVersion | None = None,
    ) -> Arm:
        """An arm that is a recipe with overrides applied.

        Args:
            name: The new arm's name.
            overrides: Dotted key -> value.
            base: The recipe to start from, such as another arm's `written`. The default is the study's recipe.
            code: The version of the user's code to start from. The default is the study's.
        """
        base = self.base if base is None else base
        code = code or self.code
        if self.file.has_code:
            code_overrides, overrides = split_code(overrides, base)
            code = code.changed_by(code_overrides)
        self.rules.check_overrides(base, overrides)
        context = f" (in '{name}')" if overrides else ""
        written = override(base, overrides)
        recipe, document = self.rules.validate(written, self.source, context)
        return Arm(name, ArmKeys(), document, recipe, tuple(typed_keys(written)), written=written, code=code)

    @property
    def search_base(self) -> Arm | None:
        """The arm that the study's search starts from. None if the search starts from the study's recipe."""
        name = self.file.search.base if self.file.search else None
        if name is None:
            return None
        trained = {name: arm for name, arm in self.arms.items() if not arm.keys.ensemble}
        if name not in trained:
            place = where(own_key(self.document["search"], "base"))
            raise InputError(
                f"{place}search.base: no arm that trains is named '{name}'. {suggest(name, trained)}"
            )
        return trained[name]

    def extremes(self) -> list[Arm]:
        """A point for each choice, and for each end of a range, in the study's search."""
        base = self.search_base.written if self.search_base else None
        return [self.variant("search", overrides, base) for overrides in Space(self.space).extremes()]

    @cached_property
    def tuned_extremes(self) -> list[Arm]:
        """A point for each choice, and for each end of a range, in the space of each tuned arm."""
        return [
            self.variant(arm.name, overrides, arm.written)
            for arm in self.arms.values()
            for overrides in Space(arm.space, SPACE_LABEL).extremes()
        ]

    def recipes(self) -> list[Any]:
        """The checked recipe of every arm, and of every extreme of a space."""
        arms = (*self.arms.values(), *self.extremes(), *self.tuned_extremes)
        return [arm.recipe for arm in arms if not arm.keys.ensemble]


SUFFIXES = (".yaml", ".yml")
MAX_CHAIN = 20
"""The most recipes that may extend one another."""
USUAL_SETTINGS = frozenset({"folds", "deterministic", "aggregate", "examples", *CODE_KEYS})
"""Study keys whose names are also common as settings of a user's code.

In a recipe file with `trainer` or `command`, these keys belong to the recipe, and not to the study.
"""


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
        files = [path]
        if path.is_dir():
            files = sorted(item for item in path.iterdir() if item.suffix in SUFFIXES)
        if not files:
            raise InputError(f"{name}: this folder holds no .yaml study.")
        found += files
    return list({path.resolve(): path for path in found}.values())


def load_study_file(
    path: Path, overrides: Mapping[str, Any] | None = None, keys: Mapping[str, Any] | None = None
) -> Study:
    """Read and check a study file.

    Args:
        path: The YAML file.
        overrides: Dotted key -> value, as `--set` gives them.
        keys: Study keys to set, even where the recipe has keys of the same names.
    """
    resolved = path.resolve()
    source = resolved.relative_to(PACKAGED) if resolved.is_relative_to(PACKAGED) else resolved
    return build_study(
        merge(read_document(path), keys or {}), path.stem, source.as_posix(), resolved.parent, overrides or {}
    )


def build_study(
    document: dict[str, Any], name: str, source: str, folder: Path, overrides: Mapping[str, Any]
) -> Study:
    """Check a study file's content, and expand the arms.

    Args:
        document: The file's content.
        name: The study's name.
        source: The file's name in messages and in the record.
        folder: The folder that holds the file.
        overrides: Dotted key -> value. A study key, such as `seeds` or `search.trials`, changes the study. Any other
            key changes the recipe.
    """
    given = [key for key, value in (document | dict(overrides)).items() if value is not None]
    registration = registration_for(given)
    trainer = registration.load()
    keys = trainer.study_type.model_fields
    document, for_recipe = _apply_study_overrides(_as_study(document, keys), overrides, keys)
    _refuse_other_trainers_keys(document, keys)
    file = validate(trainer.study_type, document, source)
    if not file.profile.isalpha():
        path = folder_of(own_key(document, "profile")) / file.profile
        file = file.model_copy(update={"profile": str(path)})
    study = Study(
        name=name,
        source=source,
        folder=folder,
        file=file,
        document=document,
        trainer_kind=registration.kind,
        rules=trainer.recipe_rules,
        base=_recipe_of(document, trainer.recipe_rules, for_recipe),
        assigned=frozenset(for_recipe),
    )
    written = expand_arms(with_dotted_spaces(document) if file.tune else document, study.base)
    _check_size(study, len(written))
    study = replace(study, arms={str(label): _arm(study, label, written, for_recipe) for label in written})
    if file.baseline is not None and study.baseline is None:
        place = where(own_key(document, "baseline"))
        raise InputError(
            f"{place}baseline: no arm is named '{file.baseline}'. {suggest(file.baseline, written)}"
        )
    study.extremes()
    if file.tune:
        _check_tune(study)
    return study


def _check_tune(study: Study) -> None:
    place = where(own_key(study.document, "tune"))
    if study.file.search:
        raise InputError(
            f"{place}tune: a study has either 'tune', which searches for each arm, or 'search'. Remove one."
        )
    if not study.tuned_extremes:
        raise InputError(
            f"{place}tune: no arm has a setting to tune. List some under 'space', as in "
            "{lr: {low: 1e-4, high: 1e-1, log: true}}."
        )


def _as_study(document: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return a study's document unchanged, or turn a recipe file's document into a study of one arm.

    `keys` names the study keys, which stay at the top level. The recipe file's other keys move under `recipe`.
    """
    if "recipe" in document or not ("extends" in document or "tasks" in document):
        return document
    if "trainer" in document or "command" in document:
        keys = set(keys) - USUAL_SETTINGS
    outer = {key: value for key, value in document.items() if key in keys and not _is_a_setting(key, value)}
    return {**outer, "recipe": {key: value for key, value in document.items() if key not in outer}}


def _is_a_setting(key: str, value: Any) -> bool:
    """Whether a key that is named like a study key is a setting of the recipe, going by the value.

    The study keys `steps` and `tune` take mappings, so `steps: 100` can only be a setting.
    """
    return key in ("steps", "tune") and not isinstance(value, dict)


def _refuse_other_trainers_keys(document: dict[str, Any], keys: Collection[str]) -> None:
    for key in (key for key in document if key not in keys):
        owners = [f"'{entry.key}'" for entry in TRAINERS if key in entry.load().study_type.model_fields]
        if owners:
            raise InputError(
                f"{where(key)}'{key}' goes with {' or '.join(owners)}, and with no other trainer."
            )


def _recipe_of(holder: dict[str, Any], rules: RecipeRules, overrides: dict[str, Any]) -> dict[str, Any]:
    """The recipe of `holder`, a study's or an arm's document, with the `overrides` of the command line applied."""
    recipe = rules.expand(read_recipe(holder.get("recipe", {}), own_key(holder, "recipe")))
    rules.check_overrides(recipe, overrides)
    return override(recipe, overrides)


def read_recipe(source: str | dict[str, Any], key: str, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Read a recipe, and merge in the recipes that it extends.

    Args:
        source: The recipe itself, or the path of a recipe file or a study file.
        key: The key under which `source` was written. It gives the folder for a relative path, and a message's place.
        chain: The files that led to this recipe, by which an endless chain of `extends` is detected.
    """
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
        path = folder / Path(name).expanduser()
        if path.is_file():
            return path.resolve()
    raise InputError(f"{where(key)}{key}: there is no file '{name}' in {folder_of(key)}. Correct the path.")


def _arm(study: Study, label: str, written: Arms, overrides: dict[str, Any]) -> Arm:
    arm, factors, method, dataset = written[label]
    keys = validate(ArmKeys, {key: arm[key] for key in arm if key in ArmKeys.model_fields}, study.source)
    changes = {key: value for key, value in arm.items() if key not in ArmKeys.model_fields}
    _check_arm(label, keys, changes, written, has_paper=study.file.paper is not None)
    if keys.ensemble:
        return Arm(str(label), keys, {}, None, factors=factors, method=method, dataset=dataset)
    base = _recipe_of(arm, study.rules, overrides) if keys.recipe else study.base
    space = {}
    if study.file.tune:
        changes, own_space = split_own_space(changes)
        space = arm_space(label, study.document["tune"].get("space", {}), own_space, changes, study.assigned)
    elif isinstance(changes.get("tune"), dict) and base and "tune" not in base:
        raise InputError(
            f"{where(own_key(changes, 'tune'))}arms.{label}.tune: the study has no 'tune'. "
            "Add one, such as tune: {trials: 16}."
        )
    variant = study.variant(str(label), changes, base)
    return replace(variant, keys=keys, factors=factors, method=method, dataset=dataset, space=space)


def _apply_study_overrides(
    document: dict[str, Any], overrides: Mapping[str, Any], keys: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The document with the overrides of study keys applied, and the overrides that are left for the recipe."""
    for_recipe = {}
    if overrides:
        # Where the recipe has a key of the same name as a study key, an override means the recipe's.
        keys = set(keys) - (_recipe_keys(document) - RESERVED_KEYS)
    for dotted, value in overrides.items():
        head, _, rest = dotted.partition(".")
        if head == "recipe" and rest:
            for_recipe[key_at_origin(rest, dotted)] = value
        elif head not in keys or _is_a_setting(dotted, value):
            for_recipe[dotted] = value
        else:
            document = override(document, {key_at_origin(head, dotted): _nested(head, rest, value, dotted)})
    return {key: value for key, value in document.items() if value is not None}, for_recipe


def _recipe_keys(document: dict[str, Any]) -> set[str]:
    """The top-level keys that the recipe has, or gets from a grid."""
    recipe, grid = document.get("recipe") or {}, document.get("grid")
    written = [*read_recipe(recipe, own_key(document, "recipe")), *(grid if isinstance(grid, dict) else ())]
    return {key.partition(".")[0] for key in written}


def _nested(head: str, rest: str, value: Any, origin: str) -> Any:
    """Wrap `value` in the mappings that an override of `head.rest` puts under the study key `head`.

    `search.trials=5` gives `{"trials": 5}`, and `arms.big.optimizer.lr=1` gives `{"big": {"optimizer.lr": 1}}`. The new
    keys get the place of the key `origin`.
    """
    # Under `arms.NAME`, `grid` and a `space`, the keys are themselves dotted.
    if not rest:
        names = []
    elif head == "apply" or (head == "grid" and not rest.startswith("space.")):
        names = [rest]
    elif head == "arms" or rest.startswith("space."):
        names = rest.split(".", 1)
    else:
        names = rest.split(".")
    for name in reversed(names):
        value = {key_at_origin(name, origin): value}
    return value


def _check_size(study: Study, arms: int) -> None:
    search = study.file.search
    total = arms * (study.file.max_seeds or len(study.seeds))
    if search:
        total += search.trials * search.seeds
    if tune := study.file.tune:
        total += arms * (tune.max_trials or tune.trials)
    total *= study.file.folds or 1
    if total > MAX_TRIALS:
        raise InputError(f"{study.source}: {total:,} trials; the limit is {MAX_TRIALS:,}. Split the study.")


def _check_arm(name: str, keys: ArmKeys, changes: dict[str, Any], arms: Arms, has_paper: bool) -> None:
    place = f"{where(name)}arms.{name}: "
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError(f"{place}an arm's name must be 1 to 200 printable characters.")
    named = list(keys.ensemble or ())
    if keys.versus:
        named.append(keys.versus)
    for other in named:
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
        "ensemble" in arms[item].settings for item in keys.ensemble
    ):
        raise InputError(f"{place}an ensemble's members must be distinct arms that train.")
