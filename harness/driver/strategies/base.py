"""The interface between the scheduler and a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import optuna

from harness.driver.plan import Plan
from harness.driver.scheduler import StudyRuns

Storage = Callable[[], optuna.storages.RDBStorage]
"""Opens Optuna's database. That takes seconds, so the first trials start before it is called."""


class Strategy(ABC):
    """Decides which of a study's trials run, and when the study has had enough.

    It keeps no state that it could not rebuild from the store, so an interrupted study goes on where it was.
    """

    def __init__(self, plan: Plan, storage: Storage) -> None:
        """This must change nothing in the store, since a dry run makes strategies too."""
        self.plan, self.storage = plan, storage

    @classmethod
    @abstractmethod
    def applies(cls, plan: Plan) -> bool:
        """Whether the study asks for this strategy. It may ask for several."""

    @abstractmethod
    def start(self, study: StudyRuns) -> None:
        """Add and start the runs that are known at once."""

    @abstractmethod
    def advance(self, study: StudyRuns) -> None:
        """React to `study.changed`, by adding, starting or cancelling runs. It is called on every turn."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether it will add no more runs."""

    @property
    def seconds_to_come(self) -> float:
        """The most that the runs it has yet to choose can cost, in the units of `Cost.seconds`."""
        return 0.0

    def forecast(self) -> str:
        """For a dry run, a sentence on the runs that it has yet to choose."""
        return ""

    def remark(self) -> str:
        """A sentence to print under the study's table."""
        return ""
