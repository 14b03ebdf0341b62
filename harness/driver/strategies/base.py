"""The interface between the scheduler and a strategy. `docs/architecture.md` has a whole strategy as an example."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.driver.plan import Plan
from harness.driver.runs import StudyRuns

if TYPE_CHECKING:
    import optuna

Storage = Callable[[], "optuna.storages.RDBStorage"]
"""Opens Optuna's database. That takes seconds, so the first trials start before this is called."""


class Strategy(ABC):
    """Decides which of a study's trials run, and when the study has had enough.

    A strategy keeps no state that it could not rebuild from the store, so an interrupted study goes on where it was.
    Reuse, workers and logging are the scheduler's job.

    Args:
        plan: The study. `plan.arm` prepares the trials of any arm on any seeds.
        storage: Opens Optuna's database. The constructor must not call it, or change the store in any other way,
            since a dry run makes strategies too.
    """

    def __init__(self, plan: Plan, storage: Storage) -> None:
        self.plan, self.storage = plan, storage

    @classmethod
    @abstractmethod
    def applies(cls, plan: Plan) -> bool:
        """Whether a study asks for this strategy. A study may ask for several strategies."""

    @abstractmethod
    def start(self, study: StudyRuns) -> None:
        """Add and start the runs that are known at once, with `study.add` and `study.start`."""

    @abstractmethod
    def advance(self, study: StudyRuns) -> None:
        """React to the runs in `study.changed`, by adding, starting or cancelling runs. Called on every turn."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether the strategy will add no more runs."""

    @property
    def seconds_to_come(self) -> float:
        """An upper bound on the cost of the runs that this strategy may still add, in the units of `Cost.seconds`."""
        return 0.0

    def forecast(self) -> str:
        """For a dry run, a sentence on the runs that are yet to be chosen."""
        return ""
