"""The trial of a user's script: the command line, and how the script's evidence is read."""

import glob
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Any, ClassVar, Literal

from harness.records import Attachments, Result
from harness.redaction import Secrets
from harness.spec.overrides import flatten
from harness.store.ledger import Ledger
from harness.trainers.capabilities import CommandLine
from harness.trainers.script import settings, sources
from harness.trainers.script.command import Sent, Spelling, arguments, is_named, named_options, spell_settings
from harness.trainers.script.files import Folders
from harness.trainers.script.logged import PrivateMlflow
from harness.trainers.script.reading import Reader
from harness.trainers.script.released import ReleasedScorer, is_released
from harness.trainers.script.scoring import ScriptScorer
from harness.trainers.user.trial import PLACEHOLDER, UserTrial, placeholders
from harness.trainers.user.unseen_reads import named_files


class ScriptTrial(UserTrial, CommandLine):
    """One run of a user's command."""

    kind: Literal["script"] = "script"
    command: tuple[str, ...]
    """The command's words, with the placeholders still in them."""
    args: Spelling = "flags"
    metrics: str | None = None
    """The study's `metrics`, if that is a file or the name of a source."""
    places: dict[str, sources.Place] | None = None
    """The study's `metrics`, if that is a mapping."""
    removed: tuple[str, ...] = ()
    """The keys of the components that `leave_one_out` takes out of the arm's recipe."""
    seeds_config: bool = False
    """Whether the trial's seed replaces the recipe's own `seed` in `{config}`."""
    outside_key: ClassVar[set[str]] = {
        *UserTrial.outside_key,
        "objective",
        "direction",
        "profile",
        "places",
        "removed",
    }
    reading_fields: ClassVar[tuple[str, ...]] = ("metrics",)

    @property
    def wanted(self) -> sources.Wanted:
        """The study's `metrics`, in whichever form was given: a text, a mapping, or None."""
        return self.places or self.metrics

    @property
    def named_result_files(self) -> list[str]:
        return sources.named_files(self.wanted)

    @property
    def scoring_settings(self) -> object:
        if not self.places:
            return super().scoring_settings
        return super().scoring_settings, self.model_dump(mode="json", include={"places"})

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
            for option in spell_settings(self.config, self.args, in_command - {"args"}):
                if option.words or not is_named(option.key, in_variables):
                    options.append(option)
        options += named_options(self.command, self.config)
        if "config" in in_command | in_variables:
            return [option for option in options if option.words]
        return options

    def _redacted_fields(self, secrets: Secrets) -> dict[str, Any]:
        return super()._redacted_fields(secrets) | {"command": secrets.hide_in_value(self.command)}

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
                words += arguments(self.config, self.args, placeholders(self.command) - {"args"})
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

        return Reader(self.wanted, Folders(self.own_folder(ledger), Path(self.folder)), glob_for)

    def locks(self, ledger: Ledger) -> set[str]:
        """The locks of any user's trial, and the path of each result file that `metrics` names."""
        patterns = map(self.reader(ledger).glob_for, self.named_result_files)
        return super().locks(ledger) | {os.path.normpath(Path(self.folder, pattern)) for pattern in patterns}

    def _scorer(self, ledger: Ledger) -> ScriptScorer:
        scorer_class = ReleasedScorer if is_released(ledger, self.key) else ScriptScorer
        return scorer_class(
            ledger, self.key, self.reader(ledger), self.mlflow(ledger), self.scoring, self.settings_with_seed
        )

    @property
    def settings_with_seed(self) -> dict[str, Any]:
        """The recipe's settings and the seed. A printed number that only repeats one of these is no metric."""
        return flatten(self.config) | {"seed": self.seed}

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        scorer = self._scorer(ledger)
        arrivals = settings.arrivals(self.sent_options(), self.removed, scorer.kept.parsed)
        return scorer.scored(stored).model_copy(update={"arrivals": arrivals})

    def missing_evidence(self, ledger: Ledger) -> str:
        return self._scorer(ledger).missing_evidence()

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        paths = super().model_files(ledger, result)
        mlflow_folder = self.mlflow(ledger).folder
        if mlflow_folder.exists():
            paths.append(mlflow_folder)
        return paths

    def attachments(self, ledger: Ledger) -> Attachments:
        """The params, tags and files that the script logged to MLflow. The harness's own win where names clash."""
        ours = super().attachments(ledger)
        logged = self.mlflow(ledger).attachments()
        return Attachments(logged.params, {**logged.tags, **ours.tags}, {**logged.files, **ours.files})
