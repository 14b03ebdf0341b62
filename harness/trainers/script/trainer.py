"""Check a study of a user's script, and prepare the study's trials."""

import itertools
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import InputError, suggest
from harness.metrics import is_standard_metric
from harness.records import Result
from harness.spec.arms import removed_keys
from harness.spec.document import own_key, where
from harness.spec.overrides import flatten, varied_keys
from harness.spec.settings import Text
from harness.spec.study import Arm, Study
from harness.trainers.base import Description, Workspace
from harness.trainers.job import Job
from harness.trainers.script import sources
from harness.trainers.script.attempts import AttemptAfterSteps, StepAttempt
from harness.trainers.script.command import Spelling, is_named
from harness.trainers.script.examples import ExampleFile, Tool, ToolLogs
from harness.trainers.script.pipeline import Pipeline
from harness.trainers.script.running import run_script, run_step
from harness.trainers.script.trial import ScriptStep, ScriptTrial
from harness.trainers.trial import Trial
from harness.trainers.user.attempt import Attempt, serial_note
from harness.trainers.user.results import find_metric, metric_key
from harness.trainers.user.trainer import UserStudy, UserTrainer
from harness.trainers.user.trial import UserTrial, as_text, placeholders

SHELL_OPERATORS = frozenset({"|", "||", "&&", ";", ">", ">>", "<", "2>&1"})
ARGS_IN_A_WORD = "{args} is several arguments, so it must be a word of its own."
Command = Annotated[str, Field(pattern=r"\S")] | Annotated[tuple[Text, ...], Field(min_length=1)]


class ScriptStudy(UserStudy):
    """A study of a user's script."""

    command: Command | None = None
    """Your script's command, as a line or a list. It may hold `{args}`, `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    steps: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Command] = {}
    """Commands to run before `command`, by name. Each runs once for the values that it names, into `{NAME.dir}`."""
    args: Spelling = "flags"
    """How `{args}` is spelt: `flags` (`--lr 0.1`), `equals` (`--lr=0.1`), `hydra` (`lr=0.1`), or by templates."""
    metrics: Annotated[str, Field(min_length=1)] | sources.Places | None = None
    """Where the script's results are: a file, `stdout`, `mlflow` or `tensorboard`; or by name, a pattern or a place."""
    examples: Tool | ExampleFile | ToolLogs | None = None
    """Where the script's score for each example is: a file, or the logs of `lm-eval` or `inspect`."""


class ScriptTrainer(UserTrainer):
    """The trainer for a study with a `command` key, which runs that command once for each trial."""

    study_type = ScriptStudy

    @classmethod
    def trial_type(cls) -> type[ScriptTrial]:
        return ScriptTrial

    @classmethod
    def attempt(cls, job: Job, trial: UserTrial) -> Attempt:
        assert isinstance(trial, ScriptTrial)
        if trial.is_step:
            return StepAttempt(job, trial)
        return AttemptAfterSteps(job, trial)

    @classmethod
    def train(cls, attempt: Attempt) -> Result:
        assert isinstance(attempt.trial, ScriptTrial)
        if attempt.trial.is_step:
            return run_step(attempt, attempt.trial)
        return run_script(attempt, attempt.trial)

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        assert isinstance(study.file, ScriptStudy)
        assert study.file.command
        self.script = study.file
        self.command = self._checked_words(study.file.command, partial(self.key_error, "command"))
        """The command's words, with the placeholders still in them."""
        variables = {name: as_text(value) for name, value in self.file.env.items()}
        if "args" in placeholders(variables.values()):
            raise self.key_error("command", ARGS_IN_A_WORD)
        self.pipeline = self._checked_pipeline(variables)
        self._steps: dict[tuple[str, str], ScriptTrial] = {}
        """The steps that have their keys, by `first_key` and folder. A step keeps one version for the whole study."""
        recipes = list(study.recipes())
        varied = self._varied = varied_keys(recipes)
        self._has_fixed_seed = "seed" not in varied and any("seed" in flatten(recipe) for recipe in recipes)
        self._own_placeholders = placeholders([*self.command, *variables.values()])
        used = [self._own_placeholders, *map(self.pipeline.used_placeholders, self.pipeline.order)]
        self._check_varied_keys_arrive(varied, set().union(*used))
        self._check_folder_names(recipes, set().union(*used))
        self._passes_seed = any("seed" in names or self._seeds_config(names) for names in used)
        if any(map(self._seeds_config, used)):
            self.notes["In {config}, each trial's seed replaces the recipe's own 'seed'."] = None
        self._check_metrics()
        if self.file.folds and "fold" not in set().union(*used):
            raise self.key_error("folds", "the script never gets the fold. Put {fold} in its command.")
        examples = self.script.examples
        self._examples = ToolLogs(tool=examples) if isinstance(examples, str) else examples
        if examples and self.file.result != "last":
            raise self.key_error(
                "result", "with 'examples' the score is their mean, and not from a curve. Remove one."
            )
        paths = sources.named_files(self.script.metrics)
        if isinstance(examples, ExampleFile):
            paths.append(examples.file)
        for path in paths:
            if not placeholders([path]):
                self.notes[serial_note(path)] = None

    def _seeds_config(self, used: set[str]) -> bool:
        """Whether the trial's seed replaces the recipe's own `seed` in `{config}`, given a command's placeholders."""
        return "config" in used and "seed" not in used and self._has_fixed_seed

    def _checked_words(self, command: Command, error: Callable[[str], InputError]) -> tuple[str, ...]:
        """The words of the study's command or of a step's. `error` makes the exception for a problem."""
        try:
            return _words_of(command)
        except InputError as problem:
            raise error(str(problem)) from None

    def _step_error(self, name: str, problem: str) -> InputError:
        return InputError(f"{where(own_key(self.study.document['steps'], name))}steps.{name}: {problem}")

    def _checked_pipeline(self, variables: dict[str, str]) -> Pipeline:
        steps = {
            name: self._checked_words(command, partial(self._step_error, name))
            for name, command in self.script.steps.items()
        }
        try:
            return Pipeline(steps, self.command, variables, has_folds=bool(self.file.folds))
        except InputError as error:
            raise self.key_error("steps", str(error)) from None

    def _check_folder_names(self, recipes: list[dict[str, Any]], used: set[str]) -> None:
        """Refuse a `{NAME.dir}` that names no step, that the recipe has too, or that `metrics` reads from."""
        folders = self.pipeline.folders
        keys = {key for recipe in recipes for key in flatten(recipe)}
        for name in sorted(used):
            step = name.removesuffix(".dir")
            if name in folders and name in keys:
                raise self._step_error(
                    step,
                    f"{{{name}}} could be this step's folder or the recipe's '{name}'. Rename one of them.",
                )
            if folders and step != name and name not in folders and name not in keys:
                suggestion = suggest(step, folders.values())
                raise self.key_error("steps", f"there is no step '{step}' for {{{name}}}. {suggestion}")
        for name in sorted(placeholders(sources.named_files(self.script.metrics)).intersection(folders)):
            raise self.key_error(
                "metrics",
                f"results are read from the command, and not from {{{name}}}. Have the command give them.",
            )

    def _check_varied_keys_arrive(self, varied: Iterable[str], used: set[str]) -> None:
        """Refuse to vary a setting that no script gets, since the arms would all run the same thing.

        `varied` holds the keys that the study varies, and `used` holds the placeholders of the command, steps and
        `env`.
        """
        passes_whole_recipe = "args" in used or "config" in used
        for key in varied:
            if key in used and key in self.pipeline.built_in:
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
        if self.script.examples:
            return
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
    def code_name(self) -> str:
        """The name of the command's first script file, or else of the module after `-m`, or else of the program."""
        scripts = [word for word in self.command if re.search(r"\.(py|sh|r|jl)$", word, re.IGNORECASE)]
        modules = [word for flag, word in itertools.pairwise(self.command) if flag == "-m"]
        names = [*scripts, *modules, self.command[0]]
        return Path(names[0]).name

    def draft(self, fields: dict[str, Any], arm: Arm) -> ScriptTrial:
        left_out = removed_keys(self.study.document, arm.factors)
        fields = fields | {
            "args": self.script.args,
            "removed": tuple(key for key in flatten(arm.document) if key in left_out),
        }
        steps: dict[str, ScriptStep] = {}
        for name in self.pipeline.order:
            earlier = [steps[other] for other in steps if other in self.pipeline.ancestors(name)]
            steps[name] = self._step(name, fields, earlier)
        metrics = self.script.metrics
        fields["places" if isinstance(metrics, dict) else "metrics"] = metrics
        if "args" in self._own_placeholders:
            fields["named_by_steps"] = sorted(self.pipeline.named_keys)
        return ScriptTrial(
            **fields,
            **_after(list(steps.values())),
            command=self.command,
            examples=self._examples,
            seeds_config=self._seeds_config(self._own_placeholders),
        )

    def _step(self, name: str, fields: dict[str, Any], earlier: list[ScriptStep]) -> ScriptStep:
        """One step of a trial, given the trial's fields and the steps that this step needs."""
        pipeline, used = self.pipeline, self.pipeline.used_placeholders(name)
        self._check_step_keys(name, fields["config"])
        takes_seed = "seed" in used or self._seeds_config(used)
        env = pipeline.env_of(name)
        own_fields = {
            "seed": fields["seed"] if takes_seed else 0,
            "fold": fields["fold"] if "fold" in used else None,
            "folds": fields["folds"] if used & {"fold", "folds"} else None,
            "config": pipeline.recipe_of(name, fields["config"]),
            "typed_keys": fields["typed_keys"] if "config" in used else (),
            "args": fields["args"] if "args" in used else "flags",
            "env": env,
            "withheld": {variable: text for variable, text in pipeline.env.items() if variable not in env},
        }
        if fields["checkout"] and "dir" not in used:
            own_fields["version_label"] = fields["checkout"].label
        trial = ScriptTrial(
            **(fields | own_fields),
            **_after(earlier),
            command=pipeline.commands[name],
            seeds_config=self._seeds_config(used),
            is_step=True,
        )
        identity = trial.first_key, trial.folder
        if identity not in self._steps:
            self._steps[identity] = self.with_key(trial)
        trial = trial.model_copy(update={"stored_as": self._steps[identity].key})
        is_seeded = takes_seed or any(step.seed is not None for step in earlier)
        seed = fields["seed"] if is_seeded else None
        return ScriptStep(name=name, label=self._step_label(name, trial, seed), seed=seed, trial=trial)

    def _check_step_keys(self, name: str, recipe: dict[str, Any]) -> None:
        """Refuse a key that a step names and the recipe lacks, with the whole recipe's keys as suggestions."""
        keys = flatten(recipe)
        for key in sorted(self.pipeline.used_placeholders(name) & self.pipeline.named_keys):
            if not any(is_named(known, [key]) for known in keys):
                raise self._step_error(name, f"'{{{key}}}' names no key of the recipe. {suggest(key, keys)}")

    def _step_label(self, name: str, trial: ScriptTrial, seed: int | None) -> str:
        """A step's name, with the seed and with the values that the step gets and the study varies."""
        values: dict[str, Any] = {}
        for part in (*(step.trial for step in trial.steps), trial):
            values |= flatten(part.redacted().config)
        words = [f"{key}={as_text(value)}" for key, value in values.items() if is_named(key, self._varied)]
        if seed is not None:
            words.append(f"seed {seed}")
        folds = {part.fold for part in (*(step.trial for step in trial.steps), trial)} - {None}
        words += [f"fold {fold}" for fold in folds]
        return f"{name} ({', '.join(words)})" if words else name

    def describe(self, trials: Sequence[Trial]) -> Description:
        return super().describe(trials)._replace(seed_passed=self._passes_seed)


def _after(steps: list[ScriptStep]) -> dict[str, Any]:
    """The values of the `ScriptTrial` fields `steps` and `step_keys`, for a trial that runs after `steps`."""
    return {"steps": steps, "step_keys": {step.name: step.trial.key for step in steps}}


def _words_of(command: Command) -> tuple[str, ...]:
    """The words of a command. A line is split as a shell would split it.

    Raises:
        InputError: The command cannot run without a shell, or has `{args}` within a word.
    """
    words = command
    if isinstance(words, str):
        try:
            words = tuple(shlex.split(words.replace("\\\n", " ")))
        except ValueError as error:
            raise InputError(f"{error}. Close the quote, or give the command as a list.") from None
    if "args" in placeholders(word for word in words if word != "{args}"):
        raise InputError(ARGS_IN_A_WORD)
    if isinstance(command, str):
        # An operator in quotes is an ordinary argument, and is missing from one of these two lists.
        operators = SHELL_OPERATORS.intersection(command.split(), words)
        if operators:
            raise InputError(
                f"no shell runs it, so '{min(operators)}' would be an argument. Put the line in a script."
            )
    assignment = re.fullmatch(r"([A-Za-z_]\w*)=.*", words[0])
    if assignment:
        raise InputError(f"no shell runs it. Set {assignment[1]} under 'env'.")
    return words
