"""Copy a command's studies to MLflow and Optuna, without delaying any trial or the printing of the results."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from harness.driver.runs import Run
from harness.options import Options
from harness.records import score_name
from harness.store.client import quieten_mlflow, server_uri
from harness.store.drivers import Driver
from harness.store.mirrored import MirrorReceipts
from harness.store.optuna_storage import open_storage
from harness.store.tracker import Tracker

if TYPE_CHECKING:
    import optuna

FOR_THE_TABLE = ("pandas", "scipy.special", "scipy.optimize", "analysis.contents")
FOR_THE_MIRRORS = (
    "sqlalchemy",
    "alembic.config",
    "optuna",
    "mlflow",
    "mlflow.store.tracking.sqlalchemy_store",
)
"""The modules to import one at a time while trials run. Each import is short, so the scheduler never stalls long."""
EXIT_SECONDS = 4
"""The time that is kept free at the end of a budget, for the process to exit."""


class Mirrors:
    """One command's logging. Updates queue up until the libraries are loaded, or until the command ends.

    Args:
        driver: This command, on its store.
        options: The command's flags.
        warn: Prints a warning for the user.
    """

    def __init__(self, driver: Driver, options: Options, warn: Callable[[str], None]) -> None:
        self.options = options
        self.optuna_url = options.optuna or os.environ.get("HARNESS_OPTUNA_URL")
        self.storage = cache(partial(open_storage, driver.root, self.optuna_url))
        """Opens Optuna's database."""
        self.tracker = Tracker(driver, warn)
        self.contents: dict[str, str] = {}
        """A digest of all that is logged for each study that has ended, by the study's name."""
        self._receipts = None if self.optuna_url or server_uri() else MirrorReceipts(driver.root)
        self._to_load = [*FOR_THE_TABLE, *FOR_THE_MIRRORS]
        self._ended_runs: list[Run] = []
        """The runs of named arms that Optuna has yet to get."""
        self._optuna_studies: dict[str, tuple[optuna.Study, set[tuple[str | None, float | None]]]] = {}
        """By a study's name, Optuna's study of its arms, with the tag and the score of each run in it."""

    def load_more(self) -> None:
        """Import the next library, or send the queued updates once all are imported. Call this while trials run."""
        self._to_load = [module for module in self._to_load if module not in sys.modules]
        if self._to_load:
            quieten_mlflow()
            importlib.import_module(self._to_load.pop(0))
        else:
            self._begin()

    def _begin(self) -> None:
        self.storage()
        self.tracker.start()
        while self._ended_runs:
            self._add_to_optuna(self._ended_runs.pop(0))

    def run_ended(self, run: Run) -> None:
        """Queue a named arm's run for Optuna's study `STUDY/arms`. A search keeps its own points."""
        if run.arm.info.role == "arm":
            self._ended_runs.append(run)

    def _add_to_optuna(self, run: Run) -> None:
        """Add a run to Optuna's study, unless the run is there already with the same score."""
        import optuna

        if run.study.name not in self._optuna_studies:
            study = optuna.create_study(
                storage=self.storage(),
                study_name=f"{run.study.name}/arms",
                direction="maximize",
                load_if_exists=True,
            )
            held = {
                (trial.user_attrs.get("trial"), trial.value) for trial in study.get_trials(deepcopy=False)
            }
            self._optuna_studies[run.study.name] = study, held
        study, held = self._optuna_studies[run.study.name]
        score = run.result.metrics.get(score_name("dev")) if run.result else None
        if (run.tag, score) in held:
            return
        held.add((run.tag, score))
        state = optuna.trial.TrialState.FAIL if score is None else optuna.trial.TrialState.COMPLETE
        attributes = {"trial": run.tag, "arm": run.arm.info.name, "seed": run.repeat.seed}
        if run.repeat.fold is not None:
            attributes["fold"] = run.repeat.fold
        study.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=attributes))

    def close(self) -> None:
        """Send all remaining updates to MLflow and Optuna, unless an earlier command has logged the same contents."""
        if self._receipts and not self.tracker.has_started and self._receipts.hold(self.contents):
            return
        self._begin()
        is_all_logged = self.tracker.close(deadline=self.options.budget.deadline(EXIT_SECONDS))
        if self._receipts and is_all_logged:
            self._receipts.write(self.contents)
