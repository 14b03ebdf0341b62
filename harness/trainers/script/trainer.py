"""Check a study of a user's script, and prepare its trials."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import InputError, suggest
from harness.metrics import METRICS
from harness.records import Result
from harness.spec.arms import removed_keys
from harness.spec.document import own_key, where
from harness.spec.overrides import flatten, varied_keys
from harness.spec.settings import Text
from harness.spec.study import Arm, Study
from harness.trainers.base import Description, Workspace
from harness.trainers.script import sources
from harness.trainers.script.command import (
    Spelling,
    is_named,
)
from harness.trainers.script.running import run_script
from harness.trainers.script.trial import ScriptTrial
from harness.trainers.trial import Trial
from harness.trainers.user.attempt import Attempt, serial_note
from harness.trainers.user.results import find_metric, metric_key
from harness.trainers.user.trainer import UserStudy, UserTrainer
from harness.trainers.user.trial import as_text, placeholders


class ScriptStudy(UserStudy):
    command: (
        Annotated[str, Field(pattern=r"\S")] | Annotated[tuple[Text, ...], Field(min_length=1)] | None
    ) = None
    """Your script's command, as a line or a list. It may hold `{args}`, `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    args: Spelling = "flags"
    """How `{args}` is spelt: `flags` (`--lr 0.1`), `equals` (`--lr=0.1`), `hydra` (`lr=0.1`), or by templates."""
    metrics: Annotated[str, Field(min_length=1)] | sources.Places | None = None
    """Where the script's results are: a file, `stdout`, `mlflow` or `tensorboard`; or by name, a pattern or a place."""


class ScriptTrainer(UserTrainer):
    study_type = ScriptStudy

    @classmethod
    def trial_type(cls) -> type[ScriptTrial]:
        return ScriptTrial

    @classmethod
    def train(cls, attempt: Attempt) -> Result:
        assert isinstance(attempt.trial, ScriptTrial)
        return run_script(attempt, attempt.trial)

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
        recipes = list(self.study.recipes())
        varied = varied_keys(recipes)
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
        has_own_seed = "seed" not in varied and any("seed" in flatten(recipe) for recipe in recipes)
        self.seeds_config = "config" in self.named and "seed" not in self.named and has_own_seed
        if self.seeds_config:
            self.notes["In {config}, each trial's seed replaces the recipe's own 'seed'."] = None
        metrics = self.script.metrics
        if isinstance(metrics, str) and sources.looks_like_a_pattern(metrics):
            raise InputError(
                f"{where(own_key(self.study.document, 'metrics'))}metrics: a pattern needs a name, as in "
                f"metrics: {{val_loss: '{metrics}'}}."
            )
        objective = self.script.objective
        is_computed = any(objective in names for names in METRICS.values())
        if isinstance(metrics, dict) and objective and not is_computed:
            self._check_objective_is_named(objective, list(metrics))
        for path in sources.named_files(metrics):
            if not placeholders([path]):
                self.notes[serial_note(path)] = None

    def _check_objective_is_named(self, objective: str, names: list[str]) -> None:
        if not find_metric(objective, list(map(metric_key, names))):
            place = where(own_key(self.study.document, "objective"))
            raise InputError(f"{place}objective: 'metrics' has no '{objective}'. {suggest(objective, names)}")

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """A script may have a torch of its own, which can use GPUs that ours cannot."""
        return "cuda" if self.workspace.hardware.gpus else "cpu"

    @property
    def code_name(self) -> str:
        scripts = (word for word in self.command if re.search(r"\.(py|sh|r|jl)$", word, re.IGNORECASE))
        module = (word for flag, word in itertools.pairwise(self.command) if flag == "-m")
        return Path(next(itertools.chain(scripts, module), self.command[0])).name

    def draft(self, fields: dict[str, Any], arm: Arm) -> ScriptTrial:
        script = self.script
        return ScriptTrial(
            **fields,
            command=self.command,
            args=script.args,
            metrics=script.metrics if isinstance(script.metrics, str) else None,
            places=script.metrics if isinstance(script.metrics, dict) else None,
            removed=tuple(
                key for key in flatten(arm.document) if key in removed_keys(self.study.document, arm.factors)
            ),
            seeds_config=self.seeds_config,
        )

    def describe(self, trials: Sequence[Trial]) -> Description:
        return super().describe(trials)._replace(seed_passed="seed" in self.named or self.seeds_config)
