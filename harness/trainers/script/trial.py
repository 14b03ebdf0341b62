"""The trial of a user's script: the command line, and how the script's evidence is read."""

import glob
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Any, ClassVar, Literal

from harness.records import Arrival, Attachments, Result
from harness.redaction import Secrets
from harness.spec.overrides import flatten
from harness.spec.settings import Settings
from harness.store.ledger import Ledger
from harness.trainers.capabilities import CommandLine, NeedsSteps
from harness.trainers.script import settings, sources, step_outputs
from harness.trainers.script.command import Sent, Spelling, arguments, is_named, named_options, spell_settings
from harness.trainers.script.examples import ExampleFile, ExampleSource, ToolLogs
from harness.trainers.script.files import Folders
from harness.trainers.script.logged import PrivateMlflow
from harness.trainers.script.reading import Reader
from harness.trainers.script.released import ReleasedScorer, is_released
from harness.trainers.script.scoring import EXAMPLES, ScriptScorer
from harness.trainers.user.inputs import STEP
from harness.trainers.user.trial import PLACEHOLDER, UserTrial, folder_placeholder, placeholders
from harness.trainers.user.unseen_reads import named_files


class ScriptStep(Settings):
    """One run of one of a study's `steps`. `capabilities.Step` describes the fields."""

    name: str
    label: str
    seed: int | None
    trial: "ScriptTrial"

    @property
    def params(self) -> dict[str, Any]:
        seed = {} if self.seed is None else {"seed": self.seed}
        return flatten(self.trial.redacted().config) | seed

    def is_made(self, ledger: Ledger) -> bool:
        trial = self.trial
        outputs = step_outputs.read_outputs(ledger, trial.key)
        if outputs is None or ledger.result(trial.key) is None:
            return False
        if "dir" in placeholders(trial.templates()):
            return not step_outputs.changed_files(trial.own_folder(ledger), ledger, outputs.own)
        return not trial.project(ledger).changed(outputs.elsewhere)

    def arrivals(self, ledger: Ledger) -> dict[str, Arrival]:
        """How each setting reached the step's script, by key."""
        outputs = step_outputs.read_outputs(ledger, self.trial.key) or step_outputs.StepOutputs()
        return settings.arrivals(self.trial.sent_options(), self.trial.removed, outputs.parsed)


class ScriptTrial(UserTrial, CommandLine, NeedsSteps):
    """One run of a user's command: the study's own, or a step's."""

    kind: Literal["script"] = "script"
    command: tuple[str, ...]
    """The command's words, with the placeholders still in them."""
    args: Spelling = "flags"
    metrics: str | None = None
    """The study's `metrics`, if that is a file or the name of a source."""
    places: dict[str, sources.Place] | None = None
    """The study's `metrics`, if that is a mapping."""
    examples: ExampleFile | ToolLogs | None = None
    removed: tuple[str, ...] = ()
    """The keys of the components that `leave_one_out` takes out of the arm's recipe."""
    seeds_config: bool = False
    """Whether the trial's seed replaces the recipe's own `seed` in `{config}`."""
    is_step: bool = False
    """Whether the command is a step's, whose result is its files and not a score."""
    steps: tuple[ScriptStep, ...] = ()
    """The steps that run first."""
    step_keys: dict[str, str] = {}
    """The key of each of `steps`, by name. Another version of a step thus makes another trial."""
    named_by_steps: tuple[str, ...] = ()
    """The keys of the recipe that `{args}` leaves out, because a step names them."""
    withheld: dict[str, str] = {}
    """For a step, the part of the study's `env` that the step does not get."""
    version_label: str = ""
    """The checkout's label, for a step that has no `{dir}` and runs in a checkout. Otherwise empty.

    Such a step writes into the checkout, so each checkout needs a separate run of the step.
    """
    outside_key: ClassVar[set[str]] = {
        *UserTrial.outside_key,
        "objective",
        "direction",
        "profile",
        "places",
        "examples",
        "removed",
        "steps",
        "withheld",
    }
    reading_fields: ClassVar[tuple[str, ...]] = ("metrics",)

    @property
    def code(self) -> tuple[str, ...]:
        return self.command

    @property
    def recipe_key(self) -> str:
        recipe_keys = {step.name: step.trial.recipe_key for step in self.steps}
        return self.model_copy(update={"step_keys": recipe_keys})._key_without_files()

    @property
    def needed_steps(self) -> tuple[ScriptStep, ...]:
        return self.steps

    def step_contents(self, ledger: Ledger) -> dict[str, str]:
        if not self.steps:
            return {}
        record = self.project(ledger).record(self.key)
        inputs = (record.files if record else None) or {}
        return {
            name.removeprefix(STEP): state.signature
            for name, state in inputs.items()
            if name.startswith(STEP)
        }

    def paths(self, ledger: Ledger) -> dict[str, Path]:
        folders = {folder_placeholder(step.name): step.trial.own_folder(ledger) for step in self.steps}
        return super().paths(ledger) | folders

    @property
    def _left_out_of_args(self) -> set[str]:
        """The keys that `{args}` leaves out, because the command or a step names them."""
        return placeholders(self.command).union(self.named_by_steps) - {"args"}

    @property
    def wanted(self) -> sources.Wanted:
        """The study's `metrics`, in whichever form was given: a text, a mapping, or None."""
        return self.places or self.metrics

    @property
    def named_result_files(self) -> list[str]:
        paths = sources.named_files(self.wanted)
        if isinstance(self.examples, ExampleFile):
            paths.append(self.examples.file)
        return paths

    @property
    def scoring_settings(self) -> object:
        reading = self.model_dump(mode="json", include={"places", "examples"})
        given = {name: value for name, value in reading.items() if value}
        if not given:
            return super().scoring_settings
        return super().scoring_settings, given

    def templates(self) -> list[str]:
        return [*self.command, *super().templates(), *self.named_result_files]

    def sent_options(self) -> list[Sent]:
        """The settings that are passed as command-line options, to compare with what the script's parser read.

        A setting that is spelt as no words at all, such as a false flag, counts too. The exception is a setting
        that also reaches the script through `{config}` or through an environment variable.
        """
        in_command = placeholders(self.command)
        in_variables = placeholders(self.env.values())
        options = []
        if "args" in in_command and self.args != "hydra":
            for option in spell_settings(self.config, self.args, self._left_out_of_args):
                if option.words or not is_named(option.key, in_variables):
                    options.append(option)
        options += [
            sent for sent in named_options(self.command, self.config) if sent.key not in self.fold_values
        ]
        if "config" in in_command | in_variables:
            return [option for option in options if option.words]
        return options

    def _redacted_fields(self, secrets: Secrets) -> dict[str, Any]:
        return super()._redacted_fields(secrets) | {
            "command": secrets.hide_in_value(self.command),
            "steps": tuple(step.model_copy(update={"trial": step.trial.redacted()}) for step in self.steps),
        }

    def command_line(self, ledger: Ledger) -> str:
        """The command as a line for a shell. A secret variable is taken from that shell, and is not spelt out."""
        shown = self.redacted()
        values = {name: shlex.quote(shown.fill(text, ledger)) for name, text in shown.env.items()}
        values |= {name: f'"${name}"' for name in self.secrets().variables}
        variables = [f"{name}={value}" for name, value in values.items()]
        return " ".join([*variables, shlex.join(shown.words(ledger))])

    def words(self, ledger: Ledger) -> list[str]:
        """The program and arguments to run, with every placeholder filled."""
        words = []
        for word in self.command:
            if word == "{args}":
                words += arguments(self.config, self.args, self._left_out_of_args)
            else:
                words.append(self.fill(word, ledger))
        return words

    def named_inputs(self, ledger: Ledger) -> list[Path]:
        """The files that the recipe, `env` or the command names, other than the interpreter and trials' own files."""
        words = self.words(ledger)
        possible_paths: list[str] = []
        for word in words:
            _, _, option_value = word.partition("=")
            possible_paths += dict.fromkeys([word, option_value])
        for flag, shell_line in itertools.pairwise(words):
            if flag == "-c":
                possible_paths += shell_line.split()
        found = [*super().named_inputs(ledger), *named_files(possible_paths, Path(self.folder))]
        return [
            path
            for path in found
            if not path.is_relative_to(ledger.checkpoints) and not re.fullmatch(r"python[\d.]*", path.name)
        ]

    def mlflow(self, ledger: Ledger) -> PrivateMlflow:
        """The trial's private MLflow store, which receives the script's own MLflow calls."""
        return PrivateMlflow(ledger.checkpoint(self.key, "mlflow"))

    def reader(self, ledger: Ledger) -> Reader:
        """A reader that finds the trial's metrics where the study's `metrics` says to look."""

        def literal_value(placeholder: re.Match[str]) -> str:
            return glob.escape(self.fill(placeholder[0], ledger))

        def glob_for(path: str) -> str:
            return os.path.expanduser(PLACEHOLDER.sub(literal_value, path))

        folders = Folders(self.own_folder(ledger), Path(self.folder))
        examples = ExampleSource(self.examples, folders, glob_for) if self.examples else None
        return Reader(self.wanted, folders, glob_for, examples)

    def locks(self, ledger: Ledger) -> set[str]:
        """The locks of `UserTrial.locks`, and the path of each result file that `metrics` or `examples` names."""
        patterns = map(self.reader(ledger).glob_for, self.named_result_files)
        folder = self.project(ledger).users_folder
        return super().locks(ledger) | {os.path.normpath(folder / pattern) for pattern in patterns}

    def _scorer(self, ledger: Ledger) -> ScriptScorer:
        scorer_class = ReleasedScorer if is_released(ledger, self.key) else ScriptScorer
        return scorer_class(
            ledger, self.key, self.reader(ledger), self.mlflow(ledger), self.scoring, self.settings_with_seed
        )

    @property
    def settings_with_seed(self) -> dict[str, Any]:
        """The recipe's settings and the seed. A printed number that only repeats one of these is no metric."""
        return flatten(self.config) | {"seed": self.seed} | self.fold_values

    def files_read(self, ledger: Ledger) -> list[str]:
        of_steps = (name for step in self.steps for name in step.trial.files_read(ledger))
        return sorted({*super().files_read(ledger), *of_steps})

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        scorer = self._scorer(ledger)
        arrivals = settings.arrivals(self.sent_options(), self.removed, scorer.kept.parsed)
        for step in self.steps:
            for key, arrival in step.arrivals(ledger).items():
                # Where several scripts get a setting, the doubtful arrival is the one to report.
                if key not in arrivals or arrivals[key].how == "parsed":
                    arrivals[key] = arrival
        return scorer.scored(stored).model_copy(update={"arrivals": arrivals})

    def missing_evidence(self, ledger: Ledger) -> str:
        if self.is_step:
            return ""
        if self.examples and is_released(ledger, self.key):
            return EXAMPLES
        return self._scorer(ledger).missing_evidence()

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        paths = super().model_files(ledger, result)
        mlflow_folder = self.mlflow(ledger).folder
        if mlflow_folder.exists():
            paths.append(mlflow_folder)
        return paths

    def attachments(self, ledger: Ledger) -> Attachments:
        """The harness's attachments, with the params, tags and files that the script logged to MLflow.

        Where two names clash, the harness's value is kept.
        """
        ours = super().attachments(ledger)
        logged = self.mlflow(ledger).attachments()
        return Attachments(logged.params, {**logged.tags, **ours.tags}, {**logged.files, **ours.files})
