"""What a trial or a trainer may offer beyond the required interface.

Each capability is a class to inherit from. The driver asks for a capability with `isinstance`, and never asks
which trainer it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from harness.errors import Question
from harness.hardware import Hardware
from harness.records import EpochResult, Result, TaskInfo
from harness.spec.study import Study
from harness.store.ledger import Ledger
from harness.trainers.job import Job
from harness.trainers.trial import Trial

# Capabilities of a trial


class LiveCurve(ABC):
    """A trial whose epochs can be read during training. MLflow then shows the curve, and a search can prune."""

    @abstractmethod
    def history(self, ledger: Ledger) -> list[EpochResult]:
        """The epochs that the trial has finished so far."""

    def pruning_curve(
        self, history: Sequence[EpochResult], metric: str, reference_result: Result
    ) -> list[float]:
        """The values that a search compares with other points' values, step by step.

        Args:
            history: The trial's epochs so far.
            metric: The full key of the search's objective.
            reference_result: A finished point's result, which shows the metric that all points are scored on.
        """
        values = (epoch.metrics.get(metric) for epoch in history)
        return [value for value in values if value is not None]


class Resumable(ABC):
    """A trial that may go on from a checkpoint. `--budget` starts such a trial even if it cannot finish."""

    @abstractmethod
    def can_resume(self, ledger: Ledger) -> bool:
        """Whether the trial can go on from a checkpoint, so that stopping the trial would lose little work."""

    def seconds_already_run(self, ledger: Ledger) -> float:
        """How long an earlier attempt ran before being cut short. The trial takes at least that long."""
        return 0.0


class SharedEpochs(ABC):
    """A trial whose first epochs may equal another trial's. The scheduler trains each such epoch once."""

    @property
    @abstractmethod
    def epoch_keys(self) -> tuple[str, ...]:
        """The key of the weights after each epoch. Trials share an epoch exactly when the keys are equal."""

    @abstractmethod
    def epochs_done(self, ledger: Ledger) -> int:
        """How many of the trial's first epochs need no more training."""

    @abstractmethod
    def measurements(self, number: int) -> set[str]:
        """Names for what the trial measures after an epoch, counted from 1.

        The trial that trains a shared epoch gets these names in `Job.also_measure`, and measures for all.
        """

    @abstractmethod
    def resume_files(self, ledger: Ledger) -> set[Path]:
        """The checkpoint files that the trial needs in order to go on. These files are never evicted."""

    @abstractmethod
    def branch_files(self, ledger: Ledger, in_search: bool) -> Iterable[Path]:
        """The checkpoint files that are worth keeping, because a later trial could start there."""


class KnownTasks(ABC):
    """A trial whose tasks and data are known before training, so that a study's mistakes are found early."""

    @property
    @abstractmethod
    def task_infos(self) -> dict[str, TaskInfo]:
        """How each task is scored, by the task's name."""

    @abstractmethod
    def tasks_without_test_labels(self) -> list[str]:
        """The names of the scored tasks that will have no test result."""


class ChosenMetric(ABC):
    """A trial whose score is chosen, after training, among whatever metrics the trial gave."""

    @property
    @abstractmethod
    def scoring_settings(self) -> object:
        """The settings that decide the score and are in no key, as JSON values."""

    @abstractmethod
    def explain_score(self, result: Result) -> str:
        """A sentence that says which metric became the score, and where the number came from."""

    @abstractmethod
    def disagreement(self, results: Mapping[str, Result]) -> Question | None:
        """The question to ask if some results were scored on different metrics, or else None.

        Args:
            results: Scored results, by the labels of their runs.
        """


class ObservedInputs(ABC):
    """A trial that uses a user's files, which are observed during training."""

    @property
    @abstractmethod
    def recipe_key(self) -> str:
        """The trial's key without the hashes of the user's files. All versions of one trial share this key."""

    @abstractmethod
    def files_read(self, ledger: Ledger) -> list[str]:
        """The user's files that the finished trial was seen to depend on."""

    @abstractmethod
    def locks(self, ledger: Ledger) -> set[str]:
        """Names for what the trial cannot share, such as a fixed output file. Trials with a common lock take turns."""


class Step(Protocol):
    """One run of a pipeline's step: a trial whose result is a folder, which other trials read."""

    @property
    def name(self) -> str:
        """The step's name in the study file."""

    @property
    def label(self) -> str:
        """The name with the values that the step runs for, such as `pretrain (vocab=500, seed 1)`."""

    @property
    def seed(self) -> int | None:
        """The seed that the step gets, itself or through an earlier step. None if one run serves all seeds."""

    @property
    def params(self) -> dict[str, Any]:
        """The values that the step gets, for MLflow, without any secrets."""

    @property
    def trial(self) -> Trial:
        """What a worker runs. Steps with equal keys run once."""

    def is_made(self, ledger: Ledger) -> bool:
        """Whether the step has finished, and the files that the step wrote are unchanged."""


class NeedsSteps(ABC):
    """A trial that can start only after some steps. The scheduler runs each step once, for all who need it."""

    @property
    @abstractmethod
    def needed_steps(self) -> Sequence[Step]:
        """Every step that the trial needs, directly or not. Each comes after the steps that it needs itself."""

    @abstractmethod
    def step_contents(self, ledger: Ledger) -> dict[str, str]:
        """A digest of each step's files as they were when this finished trial ran, by the step's key."""


class CommandLine(ABC):
    """A trial that runs a program. `--dry-run` and `--check` print the command."""

    @abstractmethod
    def command_line(self, ledger: Ledger) -> str:
        """The trial's command, as a user would type it in a shell."""


# Capabilities of a trainer


class Rehearsals(ABC):
    """A trainer that can time a few steps of a trial, so that `--dry-run` can say how long a study takes."""

    @classmethod
    @abstractmethod
    def rehearse(cls, job: Job) -> dict[str, float]:
        """In a worker, time each unit of work in `job.rehearse`, and return the seconds for one of each."""

    @classmethod
    def faster_variant(cls, trial: Trial, hardware: Hardware) -> tuple[str, Trial] | None:
        """Suggest a `--set` assignment that changes the results, but may train faster on this hardware.

        Returns the assignment and the trial with the assignment applied, or None if there is no suggestion.
        """
        return None


class AutoProfile(ABC):
    """A trainer that scales its recipes to the machine. Other trainers' studies run in full."""

    auto_profiles: ClassVar[tuple[str, ...]]
    """The profiles that `auto` can stand for on a machine that has the data."""

    @classmethod
    @abstractmethod
    def uses_catalog(cls, study: Study) -> bool:
        """Whether the study needs the data folder."""

    @classmethod
    @abstractmethod
    def auto_profile(cls, study: Study, data: Path | None, hardware: Hardware) -> tuple[str, str]:
        """The name of the profile that `auto` stands for, and the reason to tell the user."""


class Edits(NamedTuple):
    """The user's files that were edited while a study ran, listed for a message."""

    between_trials: str = ""
    """The files of which different trials read different versions."""
    after_trials: str = ""
    """The files that have changed since the trials read them."""


class WatchesEdits(ABC):
    """A trainer that notices when a user's files change during a study."""

    @abstractmethod
    def edits(self, finished: Iterable[Trial]) -> Edits:
        """The user's files that were edited between or after the `finished` trials. Called when a study ends."""

    @abstractmethod
    def can_reuse(self, trial: Trial) -> bool:
        """Whether the stored result under a trial's key holds for this command's files and variables.

        This is in doubt only where another command has finished the trial since this one prepared the trial.
        """


# What the driver assumes of a trial that lacks a capability


def epoch_keys_of(trial: Trial) -> tuple[str, ...]:
    """The keys of the epochs that a trial could share. Most trials have none."""
    return trial.epoch_keys if isinstance(trial, SharedEpochs) else ()


def epochs_done_by(trial: Trial, ledger: Ledger) -> int:
    """How many of a trial's shared epochs need no more training."""
    return trial.epochs_done(ledger) if isinstance(trial, SharedEpochs) else 0


def steps_of(trial: Trial) -> Sequence[Step]:
    """The steps that must be made before a trial can start. Most trials have none."""
    return trial.needed_steps if isinstance(trial, NeedsSteps) else ()


def known_tasks_of(trial: Trial) -> dict[str, TaskInfo]:
    """A trial's tasks, as far as they are known before training."""
    return trial.task_infos if isinstance(trial, KnownTasks) else {}


def recipe_key_of(trial: Trial) -> str:
    """The key that a trial keeps when the user's files change."""
    return trial.recipe_key if isinstance(trial, ObservedInputs) else trial.key
