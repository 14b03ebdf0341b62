"""Check a study of a user's script, and prepare the study's trials."""

import itertools
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import suggest
from harness.metrics import is_standard_metric
from harness.records import Result
from harness.spec.arms import removed_keys
from harness.spec.overrides import flatten, varied_keys
from harness.spec.settings import Text
from harness.spec.study import Arm, Study
from harness.trainers.base import Description, Workspace
from harness.trainers.script import sources
from harness.trainers.script.command import Spelling, is_named
from harness.trainers.script.running import run_script
from harness.trainers.script.trial import ScriptTrial
from harness.trainers.trial import Trial
from harness.trainers.user.attempt import Attempt, serial_note
from harness.trainers.user.results import find_metric, metric_key
from harness.trainers.user.trainer import BUILT_IN_PLACEHOLDERS, UserStudy, UserTrainer
from harness.trainers.user.trial import as_text, placeholders

SHELL_OPERATORS = frozenset({"|", "||", "&&", ";", ">", ">>", "<", "2>&1"})


class ScriptStudy(UserStudy):
    """A study of a user's script."""

    command: (
        Annotated[str, Field(pattern=r"\S")] | Annotated[tuple[Text, ...], Field(min_length=1)] | None
    ) = None
    """Your script's command, as a line or a list. It may hold `{args}`, `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    args: Spelling = "flags"
    """How `{args}` is spelt: `flags` (`--lr 0.1`), `equals` (`--lr=0.1`), `hydra` (`lr=0.1`), or by templates."""
    metrics: Annotated[str, Field(min_length=1)] | sources.Places | None = None
    """Where the script's results are: a file, `stdout`, `mlflow` or `tensorboard`; or by name, a pattern or a place."""


class ScriptTrainer(UserTrainer):
    """The trainer for a study with a `command` key, which runs that command once for each trial."""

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
        assert isinstance(study.file, ScriptStudy)
        assert study.file.command
        self.script = study.file
        self.command = self._split_command(study.file.command)
        """The command's words, with the placeholders still in them."""
        variables = [as_text(value) for value in self.file.env.values()]
        self.used_placeholders = placeholders([*self.command, *variables])
        """The names of the placeholders in the command and in `env`."""
        self._check_args_stands_alone(variables)
        self._check_needs_no_shell(study.file.command)
        recipes = list(study.recipes())
        varied = varied_keys(recipes)
        self._check_varied_keys_arrive(varied)
        has_fixed_seed = "seed" not in varied and any("seed" in flatten(recipe) for recipe in recipes)
        passes_only_config = "config" in self.used_placeholders and "seed" not in self.used_placeholders
        self.seeds_config = passes_only_config and has_fixed_seed
        """Whether each trial's seed replaces the recipe's own `seed` in `{config}`."""
        if self.seeds_config:
            self.notes["In {config}, each trial's seed replaces the recipe's own 'seed'."] = None
        self._check_metrics()
        for path in sources.named_files(self.script.metrics):
            if not placeholders([path]):
                self.notes[serial_note(path)] = None

    def _split_command(self, command: str | tuple[str, ...]) -> tuple[str, ...]:
        """The words of a command. A line is split as a shell would split it."""
        if not isinstance(command, str):
            return command
        try:
            return tuple(shlex.split(command.replace("\\\n", " ")))
        except ValueError as error:
            problem = f"{error}. Close the quote, or give the command as a list."
            raise self.key_error("command", problem) from None

    def _check_args_stands_alone(self, variables: list[str]) -> None:
        """Refuse `{args}` inside a longer word, or in the value of an environment variable."""
        other_words = [word for word in self.command if word != "{args}"]
        if "args" in placeholders([*other_words, *variables]):
            raise self.key_error("command", "{args} is several arguments, so it must be a word of its own.")

    def _check_needs_no_shell(self, as_written: str | tuple[str, ...]) -> None:
        """Refuse a command with a pipe, a redirection or a variable assignment, which only a shell understands."""
        if isinstance(as_written, str):
            # An operator in quotes is an ordinary argument, and is missing from one of these two lists.
            operators = SHELL_OPERATORS.intersection(as_written.split(), self.command)
            if operators:
                raise self.key_error(
                    "command",
                    f"no shell runs it, so '{min(operators)}' would be an argument. Put the line in a script.",
                )
        assignment = re.fullmatch(r"([A-Za-z_]\w*)=.*", self.command[0])
        if assignment:
            raise self.key_error("command", f"no shell runs it. Set {assignment[1]} under 'env'.")

    def _check_varied_keys_arrive(self, varied: Iterable[str]) -> None:
        """Refuse to vary a setting that the script never gets. The arms would be one arm under several names."""
        used = self.used_placeholders
        passes_whole_recipe = "args" in used or "config" in used
        for key in varied:
            if key in used and key in BUILT_IN_PLACEHOLDERS:
                raise self.key_error(
                    "command",
                    f"{{{key}}} is the trial's own, and hides the recipe's '{key}'. Rename that key.",
                )
            if not passes_whole_recipe and not is_named(key, used):
                raise self.key_error(
                    "command",
                    f"the study varies '{key}', which the script never gets. Add {{args}} or {{{key}}}.",
                )

    def _check_metrics(self) -> None:
        """Refuse a pattern without a name, and an objective that a mapping under `metrics` does not name."""
        metrics, objective = self.script.metrics, self.script.objective
        if isinstance(metrics, str) and sources.looks_like_a_pattern(metrics):
            raise self.key_error(
                "metrics", f"a pattern needs a name, as in metrics: {{val_loss: '{metrics}'}}."
            )
        if not isinstance(metrics, dict) or not objective or is_standard_metric(objective):
            return
        if not find_metric(objective, [metric_key(name) for name in metrics]):
            raise self.key_error(
                "objective", f"'metrics' has no '{objective}'. {suggest(objective, metrics)}"
            )

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """`cuda` on any machine with GPUs. A script's own torch may be able to use GPUs that the harness's cannot."""
        return "cuda" if self.workspace.hardware.gpus else "cpu"

    @property
    def code(self) -> tuple[str, ...]:
        assert isinstance(self.file, ScriptStudy)
        return self._split_command(self.file.command or ())

    @property
    def code_name(self) -> str:
        """The name of the command's first script file, or else of the module after `-m`, or else of the program."""
        scripts = [word for word in self.command if re.search(r"\.(py|sh|r|jl)$", word, re.IGNORECASE)]
        modules = [word for flag, word in itertools.pairwise(self.command) if flag == "-m"]
        names = [*scripts, *modules, self.command[0]]
        return Path(names[0]).name

    def draft(self, fields: dict[str, Any], arm: Arm) -> ScriptTrial:
        metrics = self.script.metrics
        metrics_field = "places" if isinstance(metrics, dict) else "metrics"
        fields = fields | {metrics_field: metrics}
        left_out = removed_keys(self.study.document, arm.factors)
        return ScriptTrial(
            **fields,
            command=self.command,
            args=self.script.args,
            removed=tuple(key for key in flatten(arm.document) if key in left_out),
            seeds_config=self.seeds_config,
        )

    def describe(self, trials: Sequence[Trial]) -> Description:
        seed_passed = "seed" in self.used_placeholders or self.seeds_config
        return super().describe(trials)._replace(seed_passed=seed_passed)
