"""Prepare and run the trials of a user's function."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.files import digest, digest_file
from harness.records import Result
from harness.spec.study import Arm, Study
from harness.store.ledger import read_record
from harness.trainers.base import Workspace
from harness.trainers.function.call import Returned, returned_file
from harness.trainers.function.sources import keyed_files, source_files
from harness.trainers.function.trial import FunctionTrial
from harness.trainers.job import Job, JobEnded
from harness.trainers.user.attempt import Attempt
from harness.trainers.user.process import Process
from harness.trainers.user.trainer import UserStudy, UserTrainer
from harness.trainers.user.trial import UserTrial

NOTICE_SECONDS = 2.0
"""How long a function that should stop is given to reach its next `report`, before it is sent SIGTERM."""


class FunctionStudy(UserStudy):
    trainer: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """Your own training function, as `module:function`. The module lies in `workdir`, or is installed."""


class FunctionTrainer(UserTrainer):
    study_type = FunctionStudy

    @classmethod
    def trial_type(cls) -> type[FunctionTrial]:
        return FunctionTrial

    @classmethod
    def train(cls, attempt: Attempt) -> Result:
        from harness.trainers.function import forkserver

        trial = attempt.trial
        assert isinstance(trial, FunctionTrial)
        attempt.write_config(trial.recipe())
        attempt.trace.declare(map(attempt.project.name, trial.installed), certain=True)
        # The function imports what the driver would, wherever that was found.
        search_path = [str(Path(entry).resolve()) for entry in sys.path]
        environment = attempt.environment("")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment["PYTHONPATH"], *search_path]))
        tracing = attempt.trace.environment(environment["PYTHONPATH"])
        launch: Callable[[Job, dict[str, str], int, int, int], Process] = partial(
            forkserver.spawn, environment
        )
        if forkserver.CAN_FORK:
            launch = forkserver.ForkServer.get(environment, trial.folder).launch
        code = attempt.supervise(partial(launch, attempt.job, tracing), notice_seconds=NOTICE_SECONDS)
        if (returned := read_record(Returned, returned_file(attempt.job))) is None:
            raise attempt.exit_failure(code)
        returned_file(attempt.job).unlink()
        if returned.result is None:
            raise JobEnded(returned.outcome)
        return returned.result

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        self._digest_file = cache(digest_file)
        self._sources = source_files(self.code_name, self.folder)
        self._source_digest = digest({name: digest_file(path) for name, path in self._sources.items()})

    @property
    def code_name(self) -> str:
        assert isinstance(self.file, FunctionStudy) and self.file.trainer
        return self.file.trainer

    def draft(self, fields: dict[str, Any], arm: Arm) -> FunctionTrial:
        data = [self._digest_file(path) for path in keyed_files(fields["config"], self.folder)]
        installed = tuple(str(path) for path in self._sources.values() if "-packages" in str(path))
        trial = FunctionTrial(
            **fields, function=self.code_name, inputs=digest(self._source_digest, data), installed=installed
        )
        with_text_keys = trial.model_copy(update={"typed_keys": ()}).first_key
        ledger = self.workspace.ledger
        if trial.typed_keys and ledger.has_result(with_text_keys) and not ledger.has_result(trial.first_key):
            self.workspace.say(
                "Training again, because the stored results got the recipe's number keys as text."
            )
        return trial

    def declared_inputs(self, trial: UserTrial) -> list[str]:
        return [*super().declared_inputs(trial), *map(self.project.name, self._sources.values())]
