"""The built-in trainer: prepare and run the trials of multi-task BERT recipes."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from harness.hardware import Hardware
from harness.records import Repeat
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.trainers.base import Description, Trainer, Workspace
from harness.trainers.bert.rules import BertRules
from harness.trainers.capabilities import AutoProfile, Rehearsals
from harness.trainers.job import Job, JobEnded, Outcome
from harness.trainers.trial import Trial

if TYPE_CHECKING:
    from harness.trainers.bert.trial import BertTrial


class BertStudy(StudyFile):
    """A study of the built-in trainer, which needs a recipe."""

    @model_validator(mode="after")
    def _has_recipe(self) -> Self:
        if not self.recipe:
            raise ValueError("recipe: this key is required. Give a recipe, or the path of one")
        return self


class BertTrainer(Trainer, AutoProfile, Rehearsals):
    """The built-in trainer. Large libraries are imported on use, so that a recipe's mistakes are reported at once."""

    study_type = BertStudy
    auto_profiles = ("full", "quick")
    recipe_rules = BertRules()

    @classmethod
    def trial_type(cls) -> "type[BertTrial]":
        from harness.trainers.bert.trial import BertTrial

        return BertTrial

    @classmethod
    def run(cls, job: Job) -> None:
        from harness.trainers.bert.training.device import tuned_process
        from harness.trainers.bert.training.graphs import CaptureFailed
        from harness.trainers.bert.training.loop import TrainingLoop

        assert isinstance(job.trial, cls.trial_type())
        with tuned_process(job.threads):
            try:
                TrainingLoop(job, job.trial).run()
            except CaptureFailed as error:
                raise JobEnded(Outcome(state="no_graphs", reason=str(error))) from None

    @classmethod
    def rehearse(cls, job: Job) -> dict[str, float]:
        from harness.trainers.bert.training.device import tuned_process
        from harness.trainers.bert.training.rehearsal import rehearse

        assert isinstance(job.trial, cls.trial_type())
        with tuned_process(job.threads):
            return rehearse(job, job.trial)

    @classmethod
    def faster_variant(cls, trial: Trial, hardware: Hardware) -> tuple[str, Trial] | None:
        assert isinstance(trial, cls.trial_type())
        if trial.bf16 or trial.device != "cpu" or not hardware.cpu_bf16:
            return None
        return "precision=bf16", trial.model_validate(trial.model_dump() | {"bf16": True})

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
        if hardware.gpu_problem:
            return "quick", "no GPU can be used"
        return "quick", "there is no GPU"

    def __init__(self, study: Study, workspace: Workspace) -> None:
        from harness.data.source import DataSource
        from harness.trainers.bert.preparation import Preparer
        from harness.trainers.bert.scaling import Scaler

        super().__init__(study, workspace)
        self.scaler = Scaler(workspace.profile, study.recipes(), keep_encoder="encoder" in study.assigned)
        self.source = DataSource(workspace.data, workspace.profile.synthetic)
        self.preparer = workspace.shared.setdefault(Preparer, Preparer(workspace.ledger, workspace.hardware))

    def prepare(self, arm: Arm, repeat: Repeat) -> "BertTrial":
        from harness.data.examples import Fold

        recipe = self.scaler.scale(arm.recipe)
        if self.scaler.freezes_substitute(arm.recipe):
            self.workspace.say(
                f"warning: freeze_layers counts the layers of '{recipe.encoder}', which the profile puts in "
                f"place of your encoder. To keep yours, add --set encoder={arm.recipe.encoder}"
            )
        fold = None if repeat.fold is None else Fold(repeat.fold, self.study.file.folds or 0)
        trial, notes = self.preparer.trial(
            recipe, self.source, self.workspace.profile.rows, repeat.seed, fold
        )
        self.notes |= dict.fromkeys(notes)
        self._warn_about(trial)
        return trial

    def _warn_about(self, trial: "BertTrial") -> None:
        """Tell the user if a trial is trained again unexpectedly, or will be slow on this machine."""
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

    def settings(self, arm: Arm) -> dict[str, Any]:
        return self.scaler.scale(arm.recipe).model_dump(mode="json")

    def describe(self, trials: "Sequence[BertTrial]") -> Description:  # type: ignore[override]
        from harness.trainers.bert.keys import NUMERICS

        datasets = {task.info.dataset for trial in trials for task in trial.tasks.values()}
        sources = []
        if datasets - {None}:
            sources.append(self.source.label)
        if None in datasets:
            sources.append("your own files")
        encoders = dict.fromkeys(trial.encoder.name for trial in trials)
        return Description(" and ".join(sources), ", ".join(encoders), {"numerics": str(NUMERICS)})


@cache
def _hub_serves_data() -> bool:
    """Whether the Hub serves the catalog's data. The Hub is asked once for all the studies of a command."""
    from harness.data.catalog.loading import hub_serves_data

    return hub_serves_data()
