"""The trial of a user's own code: what functions and scripts have in common."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

from harness.errors import Candidate, Question
from harness.files import digest, matches
from harness.formats.names import is_about_the_run
from harness.metrics import Direction, usual_direction
from harness.records import ONLY_TASK, Attachments, EpochResult, Result, dev_key, metric_name, score_name
from harness.spec.document import with_key_types
from harness.spec.overrides import lookup
from harness.store.ledger import Ledger
from harness.trainers.capabilities import ChosenMetric, LiveCurve, ObservedInputs, Resumable
from harness.trainers.trial import Cost, Part, Selection, Trial
from harness.trainers.user.inputs import Project, named
from harness.trainers.user.results import Curve, Scoring, with_total
from harness.trainers.user.trace import named_files
from harness.wording import first_few

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([\w./@\-]+)\}")
"""`{name}`, where `{{name}}` is that text itself and `${name}` is left for a shell or for Hydra."""


def as_text(value: Any) -> str:
    """A setting as one argument."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def placeholders(texts: Iterable[str]) -> set[str]:
    return {match[2] for text in texts for match in PLACEHOLDER.finditer(text) if match[2]}


class UserTrial(Trial, ChosenMetric, ObservedInputs, LiveCurve, Resumable):
    """One run of a user's code, in a process of its own."""

    folder: str
    """Its working directory."""
    config: dict[str, Any]
    typed_keys: tuple[tuple[str, ...], ...] = ()
    """The paths of the config's keys that are numbers or booleans, which JSON has turned into text."""
    profile: str
    device: Literal["cpu", "cuda"]
    objective: str | None
    direction: Direction | None
    best: bool = False
    mean_of_last: int = 0
    report_on: Literal["dev", "test"] = "dev"
    watch: tuple[str, ...] = ()
    timeout: float | None = None
    env: dict[str, str] = {}
    gpus: int = 1
    wants_gpus: bool = True
    stored_as: str = ""
    """Its key. Which of the recipe's results this is depends on the state of the files that it uses."""
    outside_key: ClassVar[set[str]] = {
        *("folder", "timeout", "stored_as", "wants_gpus"),
        *("best", "mean_of_last", "report_on"),
    }
    """The fields that no key holds."""
    for_reading: ClassVar[tuple[str, ...]] = ("objective", "direction")
    """The fields that only say how its evidence is read, though `first_key` and `recipe_key` may hold them."""

    @property
    def key(self) -> str:
        return self.stored_as or self.first_key

    @property
    def first_key(self) -> str:
        """The key of the recipe's first result in a store."""
        return digest(self.model_dump(mode="json", exclude=self.outside_key, exclude_defaults=True))

    @property
    def recipe_key(self) -> str:
        fields = self.model_dump(mode="json", exclude={*self.outside_key, "inputs"}, exclude_defaults=True)
        return digest(self.kind, fields)

    @property
    def training_key(self) -> str:
        """What all its results have in common, whatever the user's files were and however they are read."""
        return self.model_copy(update=dict.fromkeys(self.for_reading)).recipe_key

    @property
    def scoring_settings(self) -> object:
        return self.objective, self.direction, self.best, *filter(None, [self.mean_of_last])

    @property
    def sought(self) -> list[str]:
        """What it keeps only because the study names it."""
        return []

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.objective, self.direction, self.best, self.mean_of_last, self.report_on)

    @property
    def cost(self) -> Cost:
        return Cost((Part(self.key),), gpus=self.gpus if self.device == "cuda" else 0)

    @property
    def selection(self) -> Selection:
        if self.mean_of_last:
            return Selection(f"mean of the last {self.mean_of_last}")
        return Selection("best" if self.best else "last")

    @abstractmethod
    def lacks(self, ledger: Ledger) -> str:
        """For a message, the evidence that the study needs and that its stored result did not keep. Else empty."""

    def recipe(self) -> dict[Any, Any]:
        """A fresh copy of the config, as it was written."""
        return with_key_types(self.config, self.typed_keys)

    def own_folder(self, ledger: Ledger) -> Path:
        """`{dir}` and `report.folder`."""
        return ledger.checkpoint(self.key, "own")

    def config_file(self, ledger: Ledger) -> Path:
        return ledger.checkpoint(self.key, "recipe.yaml")

    def fill(self, text: str, ledger: Ledger) -> str:
        """A text with its placeholders replaced. What they are replaced with is never looked at again."""
        ours = {
            "seed": self.seed,
            "dir": str(self.own_folder(ledger)),
            "config": str(self.config_file(ledger)),
        }

        def value(match: re.Match[str]) -> str:
            if match[2] is None:
                return f"{{{match[1]}}}"
            return as_text(ours[match[2]] if match[2] in ours else lookup(self.config, match[2]))

        return PLACEHOLDER.sub(value, text)

    def templates(self) -> list[str]:
        """All its texts that may hold placeholders."""
        return list(self.env.values())

    def named_inputs(self, ledger: Ledger) -> list[Path]:
        """The files that it names, which are taken to be its inputs unless it writes them."""
        values = [self.config, [self.fill(value, ledger) for value in self.env.values()]]
        return list(named_files(values, Path(self.folder)))

    def serial_marker(self, ledger: Ledger) -> Path:
        """While this file exists, the trials of this code run one at a time, because they write to one path."""
        return ledger.cache / "serial" / digest(self.kind, self.folder, self.templates())

    def locks(self, ledger: Ledger) -> set[str]:
        return {self.folder} if self.serial_marker(ledger).exists() else set()

    def cut_short_file(self, ledger: Ledger) -> Path:
        return ledger.checkpoint(self.key, "seconds")

    def seconds_already_run(self, ledger: Ledger) -> float:
        with suppress(OSError, ValueError):
            return float(self.cut_short_file(ledger).read_text())
        return 0.0

    def can_resume(self, ledger: Ledger) -> bool:
        """Code that was cut short and left files in its folder is taken to resume from them."""
        return self.cut_short_file(ledger).exists() and bool(matches(self.own_folder(ledger), "*"))

    def history(self, ledger: Ledger) -> list[EpochResult]:
        return Curve(ledger, self.key).read()

    def disagreement(self, results: Mapping[str, Result]) -> Question | None:
        tasks = {label: result.tasks[ONLY_TASK] for label, result in results.items()}
        reported = {task.test_metric if self.report_on == "test" else "" for task in tasks.values()}
        if len({task.metric for task in tasks.values()}) == len(reported) == 1:
            return None
        shared = set.intersection(*(set(result.metrics) for result in results.values()))
        endings = {re.split(r"[./]", task.metric)[-1] for task in tasks.values()}
        candidates = []
        for label, result in results.items():
            key = dev_key(tasks[label].metric)
            answer = tasks[label].metric if key in shared else min(endings) if len(endings) == 1 else ""
            value, origin = result.metrics[key] or 0.0, f"{label}, {result.origins.get(key, '')}"
            candidates.append(
                Candidate(tasks[label].metric, value, origin, answer and f"objective: {answer}")
            )
        return Question(
            "its trials would be scored on different metrics. Name one that they all give", candidates
        )

    def files_read(self, ledger: Ledger) -> list[str]:
        record = Project(Path(self.folder), ledger).record(self.key)
        return [named([name]) for name in sorted((record and record.files) or ())]

    def explain_score(self, result: Result) -> str:
        task = result.tasks[ONLY_TASK]
        origin = result.origins.get(dev_key(task.metric), "")
        source = f", from {task.source}" if task.source else ""
        way = "higher" if task.term[0] > 0 else "lower"
        others = [
            metric_name(key)
            for key in result.metrics
            if key not in (score_name("dev"), score_name("test"), dev_key(task.metric))
            if not is_about_the_run(metric_name(key))
        ]
        choice = (
            f" 'objective' can name another: {first_few(others)}." if others and not self.objective else ""
        )
        line = f"\n  {origin}" if ", line " in origin else ""
        return f"The score is {task.metric}{source}, and {way} is better.{choice}{line}"

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        stated = self.direction if name == self.objective else None
        return dev_key(name), stated or usual_direction(name)

    def pruning_curve(
        self, history: Sequence[EpochResult], metric: str, reference_result: Result
    ) -> list[float]:
        """A running trial is scored on the metric that finished ones were, whatever it reports first."""
        scored = [
            epoch.model_copy(update={"metrics": with_total(epoch.metrics, reference_result.tasks[ONLY_TASK])})
            for epoch in history
        ]
        return super().pruning_curve(scored, metric, reference_result)

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        return list(filter(Path.exists, [self.own_folder(ledger)]))

    def attachments(self, ledger: Ledger) -> Attachments:
        folder = self.own_folder(ledger)
        return super().attachments(ledger)._replace(tags={"folder": str(folder)} if folder.exists() else {})
