"""The trial of a user's own code: what functions and scripts have in common."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from harness.errors import Candidate, Question
from harness.files import digest, matches
from harness.formats.names import is_about_the_run
from harness.metrics import Direction, usual_direction
from harness.records import ONLY_TASK, Attachments, EpochResult, Result, dev_key, metric_name, score_name
from harness.redaction import REDACTED, Secrets, inherited_secrets, is_secret_name
from harness.spec.document import with_key_types
from harness.spec.overrides import flatten, lookup
from harness.store.ledger import Ledger
from harness.trainers.capabilities import ChosenMetric, LiveCurve, ObservedInputs, Resumable
from harness.trainers.job import JobEnded
from harness.trainers.trial import Cost, Part, Selection, Trial
from harness.trainers.user.checkout import Checkout
from harness.trainers.user.inputs import EXISTS, MODULE, STEP, Project, describe_inputs
from harness.trainers.user.results import Curve, Scoring, with_total
from harness.trainers.user.unseen_reads import named_files
from harness.wording import first_few

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([\w./@\-]+)\}")
"""Matches the escape `{{name}}` as group 1, or the placeholder `{name}` as group 2.

`${name}` does not match, and so is left for a shell or for Hydra.
"""
BUILT_IN_PLACEHOLDERS = frozenset({"seed", "dir", "config", "args"})
"""The placeholders that the harness fills itself. Any other must name a key of the recipe, or a step's folder."""
FOLD_PLACEHOLDERS = frozenset({"fold", "folds"})
"""The placeholders that the harness fills too, in a study with `folds`. Elsewhere they are keys of the recipe."""


def folder_placeholder(step: str) -> str:
    """The name of the placeholder for a step's folder."""
    return f"{step}.dir"


def as_text(value: Any) -> str:
    """A setting's value as one command-line argument: a text as it is, and anything else as compact JSON.

    Example:
        >>> [as_text(value) for value in ("adam", True, [8, 16])]
        ['adam', 'true', '[8,16]']
    """
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def placeholders(texts: Iterable[str]) -> set[str]:
    """The names of the placeholders in some texts.

    Example:
        >>> placeholders(["--lr={lr}", "{{plain}}", "${HOME}"])
        {'lr'}
    """
    return {match[2] for text in texts for match in PLACEHOLDER.finditer(text) if match[2]}


class UserTrial(Trial, ChosenMetric, ObservedInputs, LiveCurve, Resumable):
    """One run of a user's code, in a process of its own.

    Such a trial may have several results, one for each version of the user's files. So it has four keys:

    - `key` names the result for the files as they are. The trainer looks this key up, and sets `stored_as`.
    - `first_key` is the `key` of the first result that a store gets.
    - `recipe_key` is the same for all versions of the files.
    - `training_key` is also the same however the study reads the result. The store lists the versions under it.

    A field that is named like a study key holds that key's value.
    """

    folder: str
    """The working directory of the user's code."""
    checkout: Checkout | None = None
    """The checkout that contains `folder`. None if the trial runs the code in the working tree."""
    config: dict[str, Any]
    """The arm's recipe, in which every key is text. `recipe()` restores the keys' types."""
    typed_keys: tuple[tuple[str, ...], ...] = ()
    """The paths of the config's keys that are numbers or booleans, which JSON has turned into text."""
    profile: str
    device: Literal["cpu", "cuda"]
    objective: str | None
    direction: Direction | None
    best: bool = False
    """Whether the study has `result: best`."""
    mean_of_last: int = 0
    """The N of the study's `result: {mean_of_last: N}`, or else 0."""
    reach: float | None = None
    """The X of the study's `result: {reach: X}`."""
    folds: int | None = None
    report_on: Literal["dev", "test"] = "dev"
    watch: tuple[str, ...] = ()
    ignore_env: tuple[str, ...] = ()
    timeout: float | None = None
    env: dict[str, str] = {}
    gpus: int = 1
    """How many GPUs the trial gets. On a CPU this stays at the default, so that it changes no key."""
    wants_gpus: bool = True
    """False if the study has `gpus: 0`, which hides all GPUs from the user's code."""
    stored_as: str = ""
    """The key of the result that belongs to the user's files as they are. Empty until the trainer has found it."""
    outside_key: ClassVar[set[str]] = {
        "folder",
        "checkout",
        "ignore_env",
        "timeout",
        "stored_as",
        "wants_gpus",
        "best",
        "mean_of_last",
        "reach",
        "report_on",
    }
    """The names of the fields that are left out when the trial's keys are computed."""
    reading_fields: ClassVar[tuple[str, ...]] = ("objective", "direction")
    """The fields that only say how a result is read. `training_key` omits them, unlike the other keys."""

    @property
    def key(self) -> str:
        return self.stored_as or self.first_key

    @property
    def first_key(self) -> str:
        """The key of the recipe's first result in a store."""
        return digest(self.model_dump(mode="json", exclude=self.outside_key, exclude_defaults=True))

    @property
    def recipe_key(self) -> str:
        return self._key_without_files()

    def _key_without_files(self) -> str:
        fields = self.model_dump(mode="json", exclude={*self.outside_key, "inputs"}, exclude_defaults=True)
        return digest(self.kind, fields)

    @property
    def training_key(self) -> str:
        """The key that all the trial's results share, whatever the user's files were and however a study reads them."""
        return self.without_reading_settings()._key_without_files()

    def without_reading_settings(self) -> Self:
        """A copy of the trial in which each field of `reading_fields` is None."""
        return self.model_copy(update=dict.fromkeys(self.reading_fields))

    @property
    @abstractmethod
    def code(self) -> str | tuple[str, ...]:
        """The function's name, or the command's words."""

    @property
    def scoring_settings(self) -> object:
        settings = (self.objective, self.direction, self.best)
        if self.reach is not None:
            return (*settings, "reach", self.reach)
        if self.mean_of_last:
            return (*settings, self.mean_of_last)
        return settings

    @property
    def named_result_files(self) -> list[str]:
        """The paths of the files that are kept as evidence because the study names them."""
        return []

    @property
    def scoring(self) -> Scoring:
        """The study's settings that say which number is the score."""
        return Scoring(
            self.objective, self.direction, self.best, self.mean_of_last, self.report_on, self.reach
        )

    @property
    def cost(self) -> Cost:
        gpus = self.gpus if self.device == "cuda" else 0
        return Cost((Part(self.key),), gpus=gpus)

    @property
    def selection(self) -> Selection:
        if self.mean_of_last:
            return Selection(f"mean of the last {self.mean_of_last}")
        if self.best:
            return Selection("best")
        return Selection("last")

    @abstractmethod
    def missing_evidence(self, ledger: Ledger) -> str:
        """The evidence that the study needs and that the stored result lacks, or an empty text if nothing is missing.

        The text completes the message "Training again, because the stored trials did not keep ...".
        """

    def recipe(self) -> dict[Any, Any]:
        """A fresh copy of the config, with keys of the types that the user wrote."""
        return with_key_types(self.config, self.typed_keys)

    def project(self, ledger: Ledger) -> Project:
        """The `Project` of the trial's working directory, which names the user's files and reads their states."""
        return Project(Path(self.folder), ledger, checkout=self.checkout)

    def own_folder(self, ledger: Ledger) -> Path:
        """The folder for the trial's own files, which the user's code knows as `{dir}` or `report.folder`."""
        return ledger.checkpoint(self.key, "own")

    def config_file(self, ledger: Ledger) -> Path:
        """The YAML file of the recipe, which `{config}` stands for."""
        return ledger.checkpoint(self.key, "recipe.yaml")

    def paths(self, ledger: Ledger) -> dict[str, Path]:
        """The path in the store that each path placeholder, such as `dir` or `config`, stands for."""
        return {"dir": self.own_folder(ledger), "config": self.config_file(ledger)}

    @property
    def path_placeholders(self) -> set[str]:
        """The names of the placeholders that stand for paths in the store, such as `dir` and `config`."""
        return set(self.paths(Ledger(Path())))

    @property
    def fold_values(self) -> dict[str, int]:
        """The values of `{fold}` and `{folds}`, for each that the trial has."""
        values = {"fold": self.fold, "folds": self.folds}
        return {name: value for name, value in values.items() if value is not None}

    def fill(self, text: str, ledger: Ledger) -> str:
        """Replace the placeholders in a text. Braces within a replacement are left as they are."""
        return self._fill(text, {name: str(path) for name, path in self.paths(ledger).items()})

    def _fill(self, text: str, paths: Mapping[str, str]) -> str:
        trial_values = {"seed": self.seed, **self.fold_values, **paths}

        def replacement(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if name is None:
                return "{" + escaped + "}"
            if name in trial_values:
                return as_text(trial_values[name])
            return as_text(lookup(self.config, name))

        return PLACEHOLDER.sub(replacement, text)

    def secrets(self) -> Secrets:
        """The values to hide: the secret variables of `env` and of this process.

        A recipe's setting is secret too if it fills a placeholder in a secret variable of `env`.
        """
        templates = {name: text for name, text in self.env.items() if is_secret_name(name)}
        unfilled = {name: f"{{{name}}}" for name in self.path_placeholders}
        keys = (
            placeholders(templates.values())
            - BUILT_IN_PLACEHOLDERS
            - unfilled.keys()
            - self.fold_values.keys()
        )
        filling = flatten({key: lookup(self.config, key) for key in keys})
        values = [
            *inherited_secrets().values(),
            *(self._fill(text, unfilled) for text in templates.values()),
            *map(as_text, filling.values()),
        ]
        return Secrets(frozenset(values), frozenset(templates), frozenset(keys))

    def redacted(self) -> Self:
        secrets = self.secrets()
        if not secrets.values:
            return self
        return self.model_copy(update={"stored_as": self.key, **self._redacted_fields(secrets)})

    def _redacted_fields(self, secrets: Secrets) -> dict[str, Any]:
        """The fields that may hold a secret, by name, with the secrets hidden."""
        env = secrets.hide_in_value(self.env) | dict.fromkeys(secrets.variables, REDACTED)
        return {"env": env, "config": secrets.hide_in_settings(self.config)}

    @contextmanager
    def guarding_secrets(self, ledger: Ledger) -> Iterator[None]:
        """Wrap an attempt, so that a failure's text holds no secret, and no secret stays in the `{config}` file."""
        secrets = self.secrets()
        try:
            yield
        except JobEnded as ended:
            texts = ended.outcome.model_dump(include={"reason", "details"})
            raise JobEnded(ended.outcome.model_copy(update=secrets.hide_in_value(texts))) from None
        finally:
            if secrets.hide_in_settings(self.config) != self.config:
                self.config_file(ledger).unlink(missing_ok=True)

    def templates(self) -> list[str]:
        """All the trial's texts that may hold placeholders."""
        return list(self.env.values())

    def named_inputs(self, ledger: Ledger) -> list[Path]:
        """The files that the trial's settings name. Each counts as an input, unless the user's code writes to it."""
        variables = [self.fill(value, ledger) for value in self.env.values()]
        return list(named_files([self.config, variables], Path(self.folder)))

    def serial_marker(self, ledger: Ledger) -> Path:
        """The file whose presence makes the trials of this code take turns, because all write to one path."""
        return (
            ledger.cache
            / "serial"
            / digest(self.kind, str(self.project(ledger).users_folder), self.templates())
        )

    def locks(self, ledger: Ledger) -> set[str]:
        if self.serial_marker(ledger).exists():
            return {str(self.project(ledger).users_folder)}
        return set()

    def cut_short_file(self, ledger: Ledger) -> Path:
        """The file that says for how many seconds the longest stopped attempt had run."""
        return ledger.checkpoint(self.key, "seconds")

    def seconds_already_run(self, ledger: Ledger) -> float:
        with suppress(OSError, ValueError):
            return float(self.cut_short_file(ledger).read_text())
        return 0.0

    def can_resume(self, ledger: Ledger) -> bool:
        """Whether a stopped attempt left files in the trial's folder, from which the code is assumed to resume."""
        return self.cut_short_file(ledger).exists() and bool(matches(self.own_folder(ledger), "*"))

    def history(self, ledger: Ledger) -> list[EpochResult]:
        return Curve(ledger, self.key).read()

    def disagreement(self, results: Mapping[str, Result]) -> Question | None:
        tasks = [result.tasks[ONLY_TASK] for result in results.values()]
        dev_metrics_agree = len({task.metric for task in tasks}) == 1
        test_metrics_agree = len({task.test_metric for task in tasks}) == 1
        if dev_metrics_agree and (test_metrics_agree or self.report_on != "test"):
            return None
        return Question(
            "its trials would be scored on different metrics. Name one that they all give",
            _scores_as_candidates(results),
        )

    def files_read(self, ledger: Ledger) -> list[str]:
        project = self.project(ledger)
        record = project.record(self.key)
        if not record or not record.files:
            return []
        # Where each import could have been found instead is no news to the user.
        hidden = (EXISTS, MODULE, STEP)
        names = (name for name in project.ungrouped(record.files) if not name.startswith(hidden))
        return [describe_inputs([name]) for name in sorted(names) if not Path(name).is_absolute()]

    def explain_score(self, result: Result) -> str:
        task = result.tasks[ONLY_TASK]
        text = f"The score is {task.metric}"
        if task.target:
            text += f", until {task.target[0]} first reaches {task.target[1]:g}"
        if task.source:
            text += f", from {task.source}"
        slope, _ = task.term
        better = "higher" if slope > 0 else "lower"
        text += f", and {better} is better."
        others = [
            metric_name(key)
            for key in result.metrics
            if key not in (score_name("dev"), score_name("test"), dev_key(task.metric))
            if not is_about_the_run(metric_name(key))
        ]
        if others and not (self.objective or task.target):
            text += f" 'objective' can name another: {first_few(others)}."
        origin = result.origins.get(dev_key(task.metric), "")
        if ", line " in origin:
            text += f"\n  {origin}"
        return text

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        if name == self.objective and self.direction:
            return dev_key(name), self.direction
        return dev_key(name), usual_direction(name)

    def pruning_curve(
        self, history: Sequence[EpochResult], metric: str, reference_result: Result
    ) -> list[float]:
        """The running trial's values for pruning, scored on the same metric as `reference_result`."""
        task = reference_result.tasks[ONLY_TASK]
        if task.target:
            return []  # The steps to a target have no curve.
        scored = [epoch.model_copy(update={"metrics": with_total(epoch.metrics, task)}) for epoch in history]
        return super().pruning_curve(scored, metric, reference_result)

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        folder = self.own_folder(ledger)
        if folder.exists():
            return [folder]
        return []

    def attachments(self, ledger: Ledger) -> Attachments:
        attachments = super().attachments(ledger)
        folder = self.own_folder(ledger)
        if folder.exists():
            return attachments._replace(tags={"folder": str(folder)})
        return attachments


def _scores_as_candidates(results: Mapping[str, Result]) -> list[Candidate]:
    """Each run's score as a candidate, with an `objective` that would suit every run if there is one.

    Args:
        results: Scored results, by the labels of their runs.
    """
    metrics = {label: result.tasks[ONLY_TASK].metric for label, result in results.items()}
    shared_keys = set.intersection(*(set(result.metrics) for result in results.values()))
    # Names such as `a.accuracy` and `b/accuracy` can all be chosen by their common last part.
    last_parts = {re.split(r"[./]", metric)[-1] for metric in metrics.values()}
    candidates = []
    for label, result in results.items():
        metric = metrics[label]
        key = dev_key(metric)
        objective = ""
        if key in shared_keys:
            objective = metric
        elif len(last_parts) == 1:
            (objective,) = last_parts
        yaml = f"objective: {objective}" if objective else ""
        origin = f"{label}, {result.origins.get(key, '')}"
        candidates.append(Candidate(metric, result.metrics.get(key) or 0.0, origin, yaml))
    return candidates
