"""The BERT trainer: check its recipes, and prepare their trials."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from harness.data.task import FileFormat, Limit, Task
from harness.errors import InputError, suggest
from harness.hardware import Hardware
from harness.spec.document import folder_of, own_key, plain, where
from harness.spec.overrides import differences, lookup, merge, override, without_nulls
from harness.spec.settings import validate
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.trainers.base import Description, Trainer, Workspace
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

if TYPE_CHECKING:
    from harness.trainers.bert.trial import BertTrial


class BertStudy(StudyFile):
    """A study of the built-in trainer, which needs a recipe."""

    @model_validator(mode="after")
    def _has_recipe(self) -> Self:
        if not self.recipe:
            raise ValueError("recipe: this key is required. Give a recipe, or the path of one")
        return self


class BertTrainer(Trainer):
    """Methods import what reads data when they need it, so that a mistake in a recipe is reported at once."""

    study_type = BertStudy
    auto_profiles = ("full", "quick")
    recipe_sections = {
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

    @classmethod
    def trial_type(cls) -> "type[BertTrial]":
        from harness.trainers.bert.trial import BertTrial

        return BertTrial

    @classmethod
    def expand(cls, document: dict[str, Any]) -> dict[str, Any]:
        document = _two_rates(document)
        stages = document.get("stages", DEFAULT_STAGES)
        if isinstance(stages, dict):
            stages = {name: _two_rates(stage) for name, stage in stages.items()}
        return {**document, "stages": stages}

    @classmethod
    def check_overrides(cls, document: dict[str, Any], overrides: Mapping[str, Any]) -> None:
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

    @classmethod
    def validate(cls, document: dict[str, Any], origin: str, context: str) -> tuple[Recipe, dict[str, Any]]:
        document = _absolute_paths(without_nulls(document))
        return validate(Recipe, document, origin, context), plain(document)

    @classmethod
    def changes(cls, reference: Arm, arm: Arm) -> dict[str, tuple[Any, Any]]:
        """Spelling out a default or an inherited value is no change."""
        before, after = _settings(reference.recipe), _settings(arm.recipe)
        shown = {
            key: (_shown(reference, before, key, old), _shown(arm, after, key, new))
            for key, (old, new) in differences(before, after).items()
        }
        return {key: (old, new) for key, (old, new) in shown.items() if old != new}

    @classmethod
    def uses_catalog(cls, study: Study) -> bool:
        tasks = (task for recipe in study.recipes() for task in recipe.active_tasks().values())
        return any(task.dataset or task.extra for task in tasks)

    @classmethod
    def auto_profile(cls, study: Study, data: Path | None, hardware: Hardware) -> tuple[str, str]:
        if data is None and cls.uses_catalog(study) and not _hub_serves_data():
            return "demo", "no data folder was given (--data DIR) and the Hub does not serve the data"
        if hardware.device == "cuda":
            return "full", f"there is a GPU ({hardware.gpu_description})"
        return "quick", "no GPU can be used" if hardware.gpu_problem else "there is no GPU"

    def __init__(self, study: Study, workspace: Workspace) -> None:
        from harness.data.source import DataSource
        from harness.trainers.bert.preparation import Preparer
        from harness.trainers.bert.scaling import Scaler

        super().__init__(study, workspace)
        self.scaler = Scaler(workspace.profile, study.recipes(), keep_encoder="encoder" in study.assigned)
        self.source = DataSource(workspace.data, workspace.profile.synthetic)
        self.preparer = workspace.shared.setdefault(Preparer, Preparer(workspace.ledger, workspace.hardware))

    def prepare(self, arm: Arm, seed: int) -> "BertTrial":
        recipe = self.scaler.scale(arm.recipe)
        if self.scaler.freezes_substitute(arm.recipe):
            self.workspace.say(
                f"warning: freeze_layers counts the layers of '{recipe.encoder}', which the profile puts in "
                f"place of your encoder. To keep yours, add --set encoder={arm.recipe.encoder}"
            )
        trial, notes = self.preparer.trial(recipe, self.source, self.workspace.profile.rows, seed)
        self.notes |= dict.fromkeys(notes)
        hardware = self.workspace.hardware
        if trial.replaces_wrong_result(self.workspace.ledger):
            self.workspace.say(
                f"note: the store's earlier results with '{trial.encoder.name}' are not used, because "
                f"{trial.encoder.correction}. They are trained again."
            )
        if hardware.gpu_problem:
            self.workspace.say(f"warning: training on the CPU, because {hardware.gpu_problem}.")
        if trial.bf16 and trial.device == "cpu" and not hardware.cpu_bf16:
            self.workspace.say(
                "warning: this CPU has no bf16 instructions, so 'precision: bf16' is slower here than fp32."
            )
        return trial

    def settings(self, arm: Arm) -> dict[str, Any]:
        return self.scaler.scale(arm.recipe).model_dump(mode="json")

    def describe(self, trials: "Sequence[BertTrial]") -> Description:  # type: ignore[override]
        from harness.trainers.bert.trial import NUMERICS

        catalog = {task.info.dataset is not None for trial in trials for task in trial.tasks.values()}
        sources = [
            self.source.label if listed else "your own files" for listed in sorted(catalog, reverse=True)
        ]
        encoders = dict.fromkeys(trial.encoder.name for trial in trials)
        return Description(" and ".join(sources), ", ".join(encoders), {"numerics": str(NUMERICS)})


@cache
def _hub_serves_data() -> bool:
    """Asked once for all the studies of a command."""
    from harness.data.catalog.loading import hub_serves_data

    return hub_serves_data()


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
