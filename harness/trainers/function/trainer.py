"""Prepare and run the trials of a user's function."""

import os
import sys
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.errors import InputError
from harness.files import digest, digest_file
from harness.records import Result
from harness.spec.study import Arm, Study
from harness.store.ledger import read_record
from harness.trainers.base import Workspace
from harness.trainers.function.call import Returned, returned_file
from harness.trainers.function.sources import keyed_files, source_files
from harness.trainers.function.trial import FunctionTrial
from harness.trainers.job import JobEnded
from harness.trainers.user.attempt import Attempt, Launch
from harness.trainers.user.checkout import Checkout
from harness.trainers.user.trainer import UserStudy, UserTrainer
from harness.trainers.user.trial import UserTrial

NOTICE_SECONDS = 2.0
"""How long a function that should stop has to reach the next `report`, before the process gets SIGTERM."""


class FunctionStudy(UserStudy):
    """A study of a user's function."""

    trainer: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """Your own training function, as `module:function`. The module lies in `workdir`, or is installed."""


class FunctionTrainer(UserTrainer):
    """The trainer for a study with a `trainer` key, which calls the user's function once for each trial."""

    study_type = FunctionStudy

    @classmethod
    def trial_type(cls) -> type[FunctionTrial]:
        return FunctionTrial

    @classmethod
    def train(cls, attempt: Attempt) -> Result:
        trial = attempt.trial
        assert isinstance(trial, FunctionTrial)
        attempt.write_config(trial.recipe())
        attempt.trace.declare(map(attempt.project.name, trial.installed), certain=True)
        exit_code = attempt.supervise(_launcher(attempt), notice_seconds=NOTICE_SECONDS)
        returned = read_record(Returned, returned_file(attempt.job))
        if returned is None:
            raise attempt.exit_failure(exit_code)
        returned_file(attempt.job).unlink()
        if returned.result is None:
            raise JobEnded(returned.outcome)
        return returned.result

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        self._digest_file = cache(digest_file)
        self._sources: dict[Path, dict[str, Path]] = {}
        """The function's source files, by the folder of each version of the code."""

    def _sources_in(self, folder: Path, checkout: Checkout | None) -> dict[str, Path]:
        """The function's source files in one version of the code, by module."""
        if folder not in self._sources:
            search_path = sys.path
            if checkout:
                search_path = [str(checkout.inside(Path(entry).resolve())) for entry in sys.path]
            try:
                self._sources[folder] = source_files(self.code_name, folder, search_path)
            except InputError:
                if not self.study.gate:
                    raise
                self._sources[folder] = {}  # To a gate, broken code is no bad input: the trial fails.
        return self._sources[folder]

    @property
    def code_name(self) -> str:
        assert isinstance(self.file, FunctionStudy)
        assert self.file.trainer
        return self.file.trainer

    def draft(self, fields: dict[str, Any], arm: Arm) -> FunctionTrial:
        folder = Path(fields["folder"])
        sources = self._sources_in(folder, fields["checkout"])
        source_digest = digest({name: self._digest_file(path) for name, path in sources.items()})
        data_digests = [self._digest_file(path) for path in keyed_files(fields["config"], folder)]
        trial = FunctionTrial(
            **fields,
            function=self.code_name,
            inputs=digest(source_digest, data_digests),
            installed=tuple(str(path) for path in sources.values() if "-packages" in str(path)),
        )
        if trial.typed_keys and self._is_stored_only_with_text_keys(trial):
            self.workspace.say(
                "Training again, because the stored results got the recipe's number keys as text."
            )
        return trial

    def _is_stored_only_with_text_keys(self, trial: FunctionTrial) -> bool:
        """Whether the store's only result for a trial is from a release that passed number keys as text."""
        ledger = self.workspace.ledger
        with_text_keys = trial.model_copy(update={"typed_keys": ()})
        return ledger.has_result(with_text_keys.first_key) and not ledger.has_result(trial.first_key)

    def declared_inputs(self, trial: UserTrial) -> list[str]:
        sources = self._sources_in(Path(trial.folder), trial.checkout).values()
        return [*super().declared_inputs(trial), *map(self.versions_of(trial).project.name, sources)]


def _launcher(attempt: Attempt) -> Launch:
    """A function that starts the trial's process: by a fork where that is safe, or else in a new interpreter."""
    from harness.trainers.function import forkserver

    environment = attempt.environment(python_path="")
    # The function imports what the driver would, wherever that was found.
    search_path = [str(Path(entry).resolve()) for entry in sys.path]
    if environment["PYTHONPATH"]:
        search_path.insert(0, environment["PYTHONPATH"])
    environment["PYTHONPATH"] = os.pathsep.join(search_path)
    tracer_variables = attempt.trace.environment(environment["PYTHONPATH"])
    if forkserver.CAN_FORK:
        server = forkserver.ForkServer.get(environment, str(attempt.project.users_folder))
        return partial(server.launch, attempt.job, tracer_variables)
    return partial(forkserver.spawn, environment, attempt.job, tracer_variables)
