"""The trial of a user's script: its command line, and how its evidence is read."""

import glob
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Any, ClassVar, Literal

from harness.records import Attachments, Result
from harness.spec.overrides import flatten
from harness.store.ledger import Ledger
from harness.trainers.capabilities import CommandLine
from harness.trainers.script import settings, sources
from harness.trainers.script.command import (
    Sent,
    Spelling,
    arguments,
    is_named,
    named_options,
    spelt,
)
from harness.trainers.script.files import Folders
from harness.trainers.script.logged import PrivateMlflow
from harness.trainers.script.reading import Reader
from harness.trainers.script.released import ReleasedScorer, is_released
from harness.trainers.script.scoring import ScriptScorer
from harness.trainers.user.trace import named_files
from harness.trainers.user.trial import PLACEHOLDER, UserTrial, placeholders


class ScriptTrial(UserTrial, CommandLine):
    """One run of a user's command."""

    kind: Literal["script"] = "script"
    command: tuple[str, ...]
    args: Spelling = "flags"
    metrics: str | None = None
    places: dict[str, sources.Place] | None = None
    """The study's `metrics`, where that is a mapping."""
    removed: tuple[str, ...] = ()
    """The keys that `leave_one_out` takes from its recipe."""
    seeds_config: bool = False
    """Whether the trial's seed replaces the recipe's own `seed` in `{config}`."""
    outside_key: ClassVar[set[str]] = {
        *UserTrial.outside_key,
        *("objective", "direction", "profile", "places", "removed"),
    }
    for_reading: ClassVar[tuple[str, ...]] = ("metrics",)

    @property
    def wanted(self) -> sources.Wanted:
        return self.places or self.metrics

    @property
    def sought(self) -> list[str]:
        return sources.named_files(self.wanted)

    @property
    def scoring_settings(self) -> object:
        places = self.model_dump(mode="json", include={"places"})
        return (super().scoring_settings, places) if self.places else super().scoring_settings

    def templates(self) -> list[str]:
        return [*self.command, *super().templates(), *self.sought]

    def sent(self) -> list[Sent]:
        """The settings that reach the script only as options."""
        if "config" in placeholders([*self.command, *self.env.values()]):
            return [item for item in self._options() if item.words]
        return self._options()

    def _options(self) -> list[Sent]:
        named = placeholders(self.command)
        has_args = "args" in named and self.args != "hydra"
        listed = spelt(self.config, self.args, named - {"args"}) if has_args else []
        in_variables = placeholders(self.env.values())
        listed = [item for item in listed if item.words or not is_named(item.key, in_variables)]
        return [*listed, *named_options(self.command, self.config)]

    def command_line(self, ledger: Ledger) -> str:
        variables = [f"{name}={shlex.quote(self.fill(value, ledger))}" for name, value in self.env.items()]
        return " ".join([*variables, shlex.join(self.words(ledger))])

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

    def reader(self, ledger: Ledger) -> Reader:
        def glob_for(path: str) -> str:
            return os.path.expanduser(
                PLACEHOLDER.sub(lambda match: glob.escape(self.fill(match[0], ledger)), path)
            )

        return Reader(self.wanted, Folders(self.own_folder(ledger), Path(self.folder)), glob_for)

    def locks(self, ledger: Ledger) -> set[str]:
        globs = map(self.reader(ledger).glob_for, self.sought)
        return super().locks(ledger) | {os.path.normpath(Path(self.folder, pattern)) for pattern in globs}

    def _scorer(self, ledger: Ledger) -> ScriptScorer:
        scorer = ReleasedScorer if is_released(ledger, self.key) else ScriptScorer
        return scorer(ledger, self.key, self.reader(ledger), self.mlflow(ledger), self.scoring, self.given)

    @property
    def given(self) -> dict[str, Any]:
        """The recipe's settings and the seed. A printed number that only repeats one of these is no metric."""
        return flatten(self.config) | {"seed": self.seed}

    def scored(self, stored: Result, ledger: Ledger) -> Result:
        scorer = self._scorer(ledger)
        arrivals = settings.arrivals(self.sent(), self.removed, scorer.kept.parsed)
        return scorer.scored(stored).model_copy(update={"arrivals": arrivals})

    def lacks(self, ledger: Ledger) -> str:
        return self._scorer(ledger).lacks()

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        return [*super().model_files(ledger, result), *filter(Path.exists, [self.mlflow(ledger).folder])]

    def attachments(self, ledger: Ledger) -> Attachments:
        ours, its = super().attachments(ledger), self.mlflow(ledger).attachments()
        return Attachments(its.params, {**its.tags, **ours.tags}, {**its.files, **ours.files})
