"""Prepare and run the trials of a user's script."""

import glob
import itertools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from harness.errors import InputError, TrialError
from harness.records import Attachments, Result
from harness.spec.document import own_key, where
from harness.spec.overrides import flatten
from harness.spec.settings import Text
from harness.spec.study import Study
from harness.store.client import shown
from harness.store.ledger import Ledger
from harness.trainers.base import Description, Trial, Workspace
from harness.trainers.job import USERS_PYTHONPATH
from harness.trainers.script.command import Style, arguments, is_named
from harness.trainers.script.mlflow_files import PrivateMlflow
from harness.trainers.user.attempt import Attempt, serial_note
from harness.trainers.user.process import Process
from harness.trainers.user.trace import named_files
from harness.trainers.user.trainer import (
    PLACEHOLDER,
    UserStudy,
    UserTrainer,
    UserTrial,
    as_text,
    placeholders,
)


class ScriptStudy(UserStudy):
    command: (
        Annotated[str, Field(pattern=r"\S")] | Annotated[tuple[Text, ...], Field(min_length=1)] | None
    ) = None
    """Your script's command, as a line or a list. It may hold `{args}`, `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    args: Style = "flags"
    """How `{args}` is spelt: `flags` (`--lr 0.1`), `equals` (`--lr=0.1`) or `hydra` (`lr=0.1`)."""
    metrics: Annotated[str, Field(min_length=1)] | None = None
    """Where the script's results are: a JSON, JSON Lines or CSV file, `stdout` or `mlflow`. By default, the first."""


class ScriptTrial(UserTrial):
    """One run of a user's command."""

    kind: Literal["script"] = "script"
    command: tuple[str, ...]
    args: Style = "flags"
    metrics: str | None = None
    seeds_config: bool = False
    """Whether the trial's seed replaces the recipe's own `seed` in `{config}`."""
    outside_key: ClassVar[set[str]] = {*UserTrial.outside_key, "objective", "direction", "profile"}

    def templates(self) -> list[str]:
        return [*self.command, *super().templates(), *filter(None, [self.metrics])]

    def words(self, ledger: Ledger) -> list[str]:
        """The command as it runs."""
        named = placeholders(self.command)
        recipe = arguments(self.config, self.args, named - {"args"})
        return [
            part
            for word in self.command
            for part in (recipe if word == "{args}" else [self.fill(word, ledger)])
        ]

    def named_inputs(self, ledger: Ledger) -> list[Path]:
        words = self.words(ledger)
        parts = [part for word in words for part in dict.fromkeys([word, word.partition("=")[2]])]
        # In a line for a shell, the files are among its words.
        parts += [part for flag, word in itertools.pairwise(words) if flag == "-c" for part in word.split()]
        found = [*super().named_inputs(ledger), *named_files(parts, Path(self.folder))]
        return [
            path
            for path in found
            if not path.is_relative_to(ledger.checkpoints) and not re.fullmatch(r"python[\d.]*", path.name)
        ]

    def mlflow(self, ledger: Ledger) -> PrivateMlflow:
        return PrivateMlflow(ledger.checkpoint(self.key, "mlflow"))

    def metrics_pattern(self, ledger: Ledger) -> str | None:
        """The glob for the file that `metrics` names, if it names one."""
        if self.metrics is None or self.metrics in ("stdout", "mlflow"):
            return None
        return os.path.expanduser(
            PLACEHOLDER.sub(lambda match: glob.escape(self.fill(match[0], ledger)), self.metrics)
        )

    def locks(self, ledger: Ledger) -> set[str]:
        pattern = self.metrics_pattern(ledger)
        return super().locks(ledger) | ({os.path.normpath(Path(self.folder, pattern))} if pattern else set())

    def train(self, attempt: Attempt) -> Result:
        from harness.trainers.script.outputs import Outputs

        ledger, trace, mlflow = attempt.ledger, attempt.trace, self.mlflow(attempt.ledger)
        attempt.write_config(self.recipe() | ({"seed": self.seed} if self.seeds_config else {}))
        program, *words = self.words(ledger)
        trace.saw_other_program = "python" not in Path(program).name
        # The program and its script are inputs for sure, even if they change while they run.
        scripts = named_files([program, *words[:1]] if trace.saw_other_program else [], Path(self.folder))
        trace.declare(map(attempt.project.name, scripts), certain=True)
        environment = attempt.environment(os.environ.get(USERS_PYTHONPATH, os.environ.get("PYTHONPATH", "")))
        environment |= trace.environment(environment["PYTHONPATH"])
        environment |= {name: value for name, value in mlflow.environment().items() if name not in self.env}
        for name in {"MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"} - self.env.keys():
            environment.pop(name, None)

        def launch(group: int, stdout: int, stderr: int) -> Process:
            try:
                return subprocess.Popen(
                    [sys.executable if program == "python" else os.path.expanduser(program), *words],
                    cwd=self.folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    process_group=group,
                )
            except (OSError, ValueError) as error:
                hint = " Start the command with python." if program.endswith(".py") else ""
                cause = getattr(error, "strerror", error)
                raise TrialError(
                    f"the program '{program}' could not be started ({cause}).{hint} Check 'command'"
                ) from None

        outputs = Outputs(attempt, self)
        if code := attempt.supervise(launch, outputs.received, outputs.look):
            raise attempt.exit_failure(code)
        result = outputs.result()
        if not trace.saw_python and not self.watch:
            attempt.notes.append(
                "No Python process could be observed, so only the files that the command or the recipe names are "
                "watched for changes. List any others under 'watch'."
            )
        for uri in trace.mlflow_uris - {mlflow.environment()["MLFLOW_TRACKING_URI"]}:
            attempt.notes.append(
                f"The script sets its own MLflow URI, so its runs are in {shown(uri)} and not here."
            )
        return result

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        return [*super().model_files(ledger, result), *filter(Path.exists, [self.mlflow(ledger).folder])]

    def attachments(self, ledger: Ledger) -> Attachments:
        ours, its = super().attachments(ledger), self.mlflow(ledger).attachments()
        return Attachments(its.params, {**its.tags, **ours.tags}, {**its.files, **ours.files})


class ScriptTrainer(UserTrainer):
    study_type = ScriptStudy

    @classmethod
    def trial_type(cls) -> type[ScriptTrial]:
        return ScriptTrial

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        assert isinstance(study.file, ScriptStudy) and study.file.command
        self.script, place = study.file, f"{where(own_key(study.document, 'command'))}command: "
        try:
            given = study.file.command
            self.command = tuple(shlex.split(given.replace("\\\n", " ")) if isinstance(given, str) else given)
        except ValueError as error:
            raise InputError(f"{place}{error}. Close the quote, or give the command as a list.") from None
        self.named = placeholders([*self.command, *map(as_text, self.file.env.values())])
        if "args" in placeholders(
            [*(word for word in self.command if word != "{args}"), *map(as_text, self.file.env.values())]
        ):
            raise InputError(f"{place}{{args}} is several arguments, so it must be a word of its own.")
        if isinstance(given, str) and (
            operators := {"|", "||", "&&", ";", ">", ">>", "<", "2>&1"} & {*given.split()} & {*self.command}
        ):
            raise InputError(
                f"{place}no shell runs it, so '{min(operators)}' would be an argument. Put the line in a script."
            )
        if re.fullmatch(r"[A-Za-z_]\w*=.*", self.command[0]):
            raise InputError(f"{place}no shell runs it. Set {self.command[0].partition('=')[0]} under 'env'.")
        self._check_recipe_arrives(place)

    def _check_recipe_arrives(self, place: str) -> None:
        """Arms that differ in a setting that the script never gets would be one arm under several names."""
        recipes = [flatten(recipe) for recipe in self.study.recipes()]
        keys = dict.fromkeys(key for recipe in recipes for key in recipe)
        varied = [key for key in keys if any(recipe.get(key) != recipes[0].get(key) for recipe in recipes)]
        ours = self.named & {"seed", "dir", "config", "args"}
        for key in varied:
            if key in ours:
                raise InputError(
                    f"{place}{{{key}}} is the trial's own, and hides the recipe's '{key}'. Rename that key."
                )
            if not self.named & {"args", "config"} and not is_named(key, self.named):
                raise InputError(
                    f"{place}the study varies '{key}', which the script never gets. Add {{args}} or {{{key}}}."
                )
        self.seeds_config = (
            "config" in self.named and "seed" not in self.named and "seed" in keys and "seed" not in varied
        )
        if self.seeds_config:
            self.notes["In {config}, each trial's seed replaces the recipe's own 'seed'."] = None
        metrics = self.script.metrics
        if metrics not in (None, "stdout", "mlflow") and not placeholders([str(metrics)]):
            self.notes[serial_note(str(metrics))] = None

    @property
    def code_name(self) -> str:
        scripts = (word for word in self.command if re.search(r"\.(py|sh|r|jl)$", word, re.IGNORECASE))
        module = (word for flag, word in itertools.pairwise(self.command) if flag == "-m")
        return Path(next(itertools.chain(scripts, module), self.command[0])).name

    def draft(self, fields: dict[str, Any]) -> ScriptTrial:
        script = self.script
        return ScriptTrial(
            **fields,
            command=self.command,
            args=script.args,
            metrics=script.metrics,
            seeds_config=self.seeds_config,
        )

    def describe(self, trials: Sequence[Trial]) -> Description:
        return super().describe(trials)._replace(seed_passed="seed" in self.named or self.seeds_config)
