"""The interface between the driver and a trainer. `docs/architecture.md` has a whole trainer as an example."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from harness.hardware import Hardware
from harness.options import Options
from harness.records import CodeInfo, Repeat
from harness.spec.profiles import Profile
from harness.spec.study import Arm, RecipeRules, Study
from harness.spec.study_file import StudyFile
from harness.store.ledger import Ledger
from harness.trainers.job import Job
from harness.trainers.trial import Trial


@dataclass(frozen=True)
class Workspace:
    """Where, and at what scale, a study's trials are prepared."""

    ledger: Ledger
    hardware: Hardware
    profile_name: str
    profile: Profile
    data: Path | None
    """The folder of the catalog's data."""
    options: Options
    say: Callable[[str], None]
    """Prints a line, unless the same line has been printed already."""
    shared: dict[Any, Any]
    """Data that trainers keep across all the studies of one command, under keys of their own choice."""


class Description(NamedTuple):
    """What a report says of a study's trials."""

    data: str
    """A few words on the data, for captions."""
    model: str = ""
    versions: dict[str, str] = {}
    """Versions to add to the study's provenance."""
    seed_passed: bool | None = None
    """Whether a script's command passes the seed. None where the harness seeds the trial itself."""


class Trainer(ABC):
    """A way to train. An instance prepares one study's trials in the driver, and the class runs trials in workers.

    A subclass implements `trial_type`, `prepare` and `run`. The rest has defaults, and `capabilities.py` has
    what a trainer may offer beyond these.
    """

    study_type: ClassVar[type[StudyFile]]
    """The keys of the trainer's study files: the common keys, and any that the trainer adds."""
    recipe_rules: ClassVar[RecipeRules] = RecipeRules()
    """How recipes are checked. By default a recipe may hold any keys."""

    def __init__(self, study: Study, workspace: Workspace) -> None:
        self.study = study
        self.workspace = workspace
        self.folder = study.folder
        self.notes: dict[str, None] = {}
        """What the user should know about the trials prepared so far, as an ordered set of sentences."""

    @classmethod
    @abstractmethod
    def trial_type(cls) -> type[Trial]:
        """The class of the trainer's trials, by which a trial's JSON is read back."""

    @abstractmethod
    def prepare(self, arm: Arm, repeat: Repeat) -> Trial:
        """Resolve an arm's recipe into a trial, without training.

        Args:
            arm: The arm or search point. `arm.recipe` is the checked recipe, with the arm's overrides applied.
            repeat: The seed and the fold that the trial must have.

        Raises:
            InputError: The recipe or the data is wrong.
        """

    @classmethod
    @abstractmethod
    def run(cls, job: Job) -> None:
        """In a worker, train `job.trial`, and store the result with `job.ledger.write_result`.

        Args:
            job: The attempt. A long trial should call `Channel(job).report`, which shows progress and raises
                `Stopped` when the driver wants the trial to stop.

        Raises:
            TrialError: The trial failed for a reason that the user can act on.
        """

    def describe(self, trials: Sequence[Trial]) -> Description:
        """Describe the study's data and model for a report's captions, given one trial of each recipe."""
        return Description("your own data")

    def settings(self, arm: Arm) -> dict[str, Any]:
        """An arm's recipe as it really runs, for MLflow's params."""
        return arm.document

    def code_of(self, arm: Arm, reference: Arm | None) -> CodeInfo | None:
        """The version of the user's code that an arm runs, with its changes. None unless the study names versions."""
        return None

    def study_keys(self) -> dict[str, Any]:
        """The study keys that this trainer adds, with values that are valid in a study file in any folder."""
        common = set(StudyFile.model_fields)
        return self.study.file.model_dump(mode="json", exclude=common, exclude_defaults=True)
