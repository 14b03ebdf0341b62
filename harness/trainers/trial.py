"""A trial: one recipe on one repeat, as plain data that travels to a worker as JSON."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harness.metrics import Direction, usual_direction
from harness.records import Attachments, Repeat, Result, dev_key
from harness.redaction import Secrets
from harness.spec.settings import Settings
from harness.store.ledger import Ledger


class Part(NamedTuple):
    """A piece of a trial that is trained whole or not at all: an epoch, or else the entire trial."""

    key: str
    seconds: float = 1.0
    """A rough guess for one core or one GPU, used only to weigh parts against each other."""
    steps: int = 1
    stage: str = ""
    kept_bytes: int = 0
    """The size of the checkpoints that stay on disk after this part."""
    work: Mapping[str, float] = {}
    """The amount of each unit of work that `Rehearsals.rehearse` can time. Empty if the part cannot be timed."""


@dataclass(frozen=True)
class Cost:
    """An estimate of what a trial takes, for dry runs, progress bars and the number of workers."""

    parts: tuple[Part, ...]
    memory_bytes: int = 2**30
    disk_bytes: int = 0
    """The free disk space that the trial needs while running."""
    threads: int | None = None
    """The most threads that the trial can put to use. None if that is unknown."""
    gpus: int = 1
    """How many GPUs the trial needs. Ignored on a machine without GPUs."""

    @property
    def seconds(self) -> float:
        return sum(part.seconds for part in self.parts)


class Selection(NamedTuple):
    """How a trial's reported epoch is chosen."""

    rule: str
    picks: int = 1
    """How many epochs the rule chooses from on dev."""


class Trial(Settings, ABC):
    """One recipe on one repeat, with everything that the result depends on.

    A subclass adds fields and implements `key`. The other methods have defaults, and `capabilities.py` has
    what a trial may offer beyond these.
    """

    kind: str
    """The name under which the trial's trainer is registered."""
    seed: int
    fold: int | None = None

    @property
    @abstractmethod
    def key(self) -> str:
        """The name of the trial's result in the store. Trials with equal keys are trained once.

        A key must change with all that changes the result, and with nothing else, such as a path or an arm's name.
        """

    @property
    def repeat(self) -> Repeat:
        return Repeat(self.seed, self.fold)

    @property
    def cost(self) -> Cost:
        """What the trial takes. By default a trial is one part, whose time is unknown."""
        return Cost((Part(self.key),))

    @property
    def selection(self) -> Selection:
        """How the reported epoch is chosen. By default the last epoch is reported."""
        return Selection("last")

    def secrets(self) -> Secrets:
        """The values that the trial gets, and that must be neither stored nor shown. By default there are none."""
        return Secrets()

    def redacted(self) -> Self:
        """A copy to store or show, and never to train: with the same `key`, but without the `secrets`."""
        return self

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        """The stored result as this study reads it, with the settings applied that no key holds.

        Args:
            stored: What the ledger holds under the trial's key. Another study may have trained it.
            ledger: The store's files, for a trial that is scored from evidence kept there.

        Raises:
            TrialError: The result cannot be scored. A `Question` stops the study and asks the user.
        """
        return stored

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        """The full key of the dev metric that `search.objective` calls `name`, and which way is better."""
        return dev_key(name), usual_direction(name)

    def model_files(self, ledger: Ledger, result: Result) -> Iterable[Path]:
        """The files or folders of the finished model, which are kept within the disk budget."""
        return ()

    def attachments(self, ledger: Ledger) -> Attachments:
        """What the trial's MLflow run gets beside metrics. By default that is the trial's log."""
        log = ledger.log(self.key)
        if log.exists() and log.stat().st_size:
            return Attachments(files={log.name: log})
        return Attachments()
