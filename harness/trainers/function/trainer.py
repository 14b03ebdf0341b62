"""Prepare the trials of a user's function."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from harness.errors import InputError
from harness.files import digest, digest_file
from harness.metrics import Direction
from harness.records import EpochResult
from harness.spec.document import folder_of, own_key, where
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.store.ledger import Ledger
from harness.trainers.base import Description, Trainer, Trial, Workspace
from harness.trainers.function.call import call_function, reported_history
from harness.trainers.function.results import TASK, usual_direction
from harness.trainers.function.sources import named_files, source_digest
from harness.trainers.job import Job


class FunctionStudy(StudyFile):
    trainer: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """Your own training function, as `module:function`. The module lies in `workdir`, or is installed."""
    workdir: str | None = None
    """With `trainer`, the folder that it runs in. The default is the study file's."""
    objective: str | None = None
    """With `trainer`, the returned metric that is the score. The default is the first."""
    direction: Literal["maximize", "minimize"] | None = None
    """With `trainer`, which way is better. By default a metric named like a loss or error is minimised."""


class FunctionTrial(Trial):
    """One call of a user's training function."""

    kind: Literal["own"] = "own"
    function: str
    folder: str
    """The study's folder: the function's working directory, and the first place searched for its module."""
    config: dict[str, Any]
    inputs: str
    """The digest of its source files, and of the files that its config names."""
    profile: str
    device: Literal["cpu", "cuda"]
    objective: str | None
    direction: Direction | None
    runs_user_code: ClassVar[bool] = True

    @cached_property
    def key(self) -> str:
        return digest(self.model_dump(mode="json", exclude={"folder"}, exclude_defaults=True))

    def run(self, job: Job) -> None:
        call_function(job, self)

    def history(self, ledger: Ledger) -> list[EpochResult]:
        return reported_history(ledger, self)

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        stated = self.direction if name == self.objective else None
        return f"dev/{TASK}/{name}", stated or usual_direction(name)


class FunctionTrainer(Trainer):
    study_type = FunctionStudy

    @classmethod
    def trial_type(cls) -> type[FunctionTrial]:
        return FunctionTrial

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        assert isinstance(study.file, FunctionStudy) and study.file.trainer
        self.file, self.function = study.file, study.file.trainer
        if self.file.workdir:
            key = own_key(study.document, "workdir")
            self.folder = (folder_of(key) / Path(self.file.workdir).expanduser()).resolve()
            if not self.folder.is_dir():
                raise InputError(f"{where(key)}workdir: there is no folder {self.folder}. Correct the path.")
        self._sources = source_digest(self.function, self.folder)
        self._digest_file = cache(digest_file)

    def prepare(self, arm: Arm, seed: int) -> FunctionTrial:
        data = [self._digest_file(path) for path in named_files(arm.document, self.folder)]
        return FunctionTrial(
            seed=seed,
            function=self.function,
            folder=str(self.folder),
            config=arm.document,
            inputs=digest(self._sources, data),
            profile=self.workspace.profile_name,
            device=self.workspace.hardware.device,
            objective=self.file.objective,
            direction=self.file.direction,
        )

    def describe(self, trials: Sequence[Trial]) -> Description:
        return Description(f"the data of {self.function}")

    def study_keys(self) -> dict[str, Any]:
        return super().study_keys() | {"workdir": str(self.folder)}
