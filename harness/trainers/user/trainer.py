"""The study keys, trials and trainer that functions and scripts have in common."""

import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from harness.data.wording import first_few
from harness.errors import InputError, suggest
from harness.files import digest
from harness.metrics import Direction, usual_direction
from harness.records import ONLY_TASK, Attachments, EpochResult, Result, score_name
from harness.spec.document import folder_of, own_key, where, with_key_types
from harness.spec.overrides import flatten, lookup
from harness.spec.settings import ONE_OR_MANY, Count, Duration, Text
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.store.ledger import Ledger
from harness.trainers.base import Cost, Description, Edits, Part, Trainer, Trial, Workspace
from harness.trainers.job import Job
from harness.trainers.user.inputs import UNKNOWN, FileState, Project, Versions, named
from harness.trainers.user.results import Curve, metric_name, score, with_total
from harness.trainers.user.trace import named_files

if TYPE_CHECKING:
    from harness.trainers.user.attempt import Attempt

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([\w./@\-]+)\}")
"""`{name}`, where `{{name}}` is that text itself and `${name}` is left for a shell or for Hydra."""


class UserStudy(StudyFile):
    workdir: str | None = None
    """With `trainer` or `command`, the folder that it runs in. The default is the study file's."""
    objective: str | None = None
    """With `trainer` or `command`, the metric that is the score. The default is the first."""
    direction: Literal["maximize", "minimize"] | None = None
    """Which way that metric is better. By default one that is named like a loss or an error rate is minimised."""
    result: Literal["last", "best"] = "last"
    """Which point of your code's curve is its result: the `last`, or the `best`."""
    watch: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    """More files, folders or globs whose change means training your code again."""
    timeout: Duration | None = None
    """The longest that one trial of your code may run, such as `90s`, `30m` or `2h`."""
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str | int | float | bool] = {}
    """Environment variables for your code. A value may hold `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    gpus: Count = 1
    """How many GPUs one trial of your code gets, where there are any."""


def as_text(value: Any) -> str:
    """A setting as one argument."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def placeholders(texts: Iterable[str]) -> set[str]:
    return {match[2] for text in texts for match in PLACEHOLDER.finditer(text) if match[2]}


class UserTrial(Trial):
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
    watch: tuple[str, ...] = ()
    timeout: float | None = None
    env: dict[str, str] = {}
    gpus: int = 1
    stored_as: str = ""
    """Its key. Which of the recipe's results this is depends on the state of the files that it uses."""
    runs_user_code: ClassVar[bool] = True
    outside_key: ClassVar[set[str]] = {"folder", "best", "timeout", "stored_as"}
    """The fields that cannot change what the code computes."""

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
    def judging(self) -> object:
        return self.objective, self.direction, self.best

    @property
    def cost(self) -> Cost:
        return Cost((Part(self.key),), gpus=self.gpus if self.device == "cuda" else 0)

    @property
    def selection(self) -> tuple[str, int]:
        return "best" if self.best else "last", 1

    @abstractmethod
    def train(self, attempt: "Attempt") -> Result:
        """Run the code through `attempt.supervise`, and read its result."""

    def run(self, job: Job) -> None:
        from harness.trainers.user.attempt import Attempt

        Attempt(job, self).run()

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

    def takes_at_least(self, ledger: Ledger) -> float:
        with suppress(OSError, ValueError):
            return float(self.cut_short_file(ledger).read_text())
        return 0.0

    def can_resume(self, ledger: Ledger) -> bool:
        """Code that was cut short and left files in its folder is taken to resume from them."""
        return self.cut_short_file(ledger).exists() and any(self.own_folder(ledger).glob("*"))

    def history(self, ledger: Ledger) -> list[EpochResult]:
        return Curve(ledger, self.key).read()

    def judge(self, result: Result) -> Result:
        return score(result, self.objective, self.direction, self.best)

    def explain(self, result: Result) -> str:
        task = result.tasks[ONLY_TASK]
        source = f", from {task.source}" if task.source else ""
        way = "higher" if task.term[0] > 0 else "lower"
        others = [
            metric_name(key)
            for key in result.metrics
            if key not in (score_name("dev"), f"dev/{ONLY_TASK}/{task.metric}")
        ]
        choice = (
            f" 'objective' can name another: {first_few(others)}." if others and not self.objective else ""
        )
        return f"The score is {task.metric}{source}, and {way} is better.{choice}"

    def objective_metric(self, name: str) -> tuple[str, Direction]:
        stated = self.direction if name == self.objective else None
        return f"dev/{ONLY_TASK}/{name}", stated or usual_direction(name)

    def pruning_curve(self, history: Sequence[EpochResult], metric: str, like: Result) -> list[float]:
        """A running trial is scored on the metric that finished ones were, whatever it reports first."""
        scored = [
            epoch.model_copy(update={"metrics": with_total(epoch.metrics, like.tasks[ONLY_TASK])})
            for epoch in history
        ]
        return super().pruning_curve(scored, metric, like)

    def model_files(self, ledger: Ledger, result: Result) -> list[Path]:
        return list(filter(Path.exists, [self.own_folder(ledger)]))

    def attachments(self, ledger: Ledger) -> Attachments:
        folder = self.own_folder(ledger)
        return super().attachments(ledger)._replace(tags={"folder": str(folder)} if folder.exists() else {})


class UserTrainer(Trainer):
    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        assert isinstance(study.file, UserStudy)
        self.file = study.file
        if self.file.workdir:
            key = own_key(study.document, "workdir")
            self.folder = (folder_of(key) / Path(self.file.workdir).expanduser()).resolve()
            if not self.folder.is_dir():
                raise InputError(f"{where(key)}workdir: there is no folder {self.folder}. Correct the path.")
        self.project = Project(self.folder, workspace.ledger)
        self.versions = Versions(self.project, workspace)
        for pattern in self.file.watch:
            if not self.project.matching(pattern):
                place = where(own_key(study.document, "watch"))
                raise InputError(f"{place}watch: no file in {self.folder} matches '{pattern}'. Correct it.")
        if 0 < (gpus := workspace.hardware.gpus) < self.file.gpus:
            place = where(own_key(study.document, "gpus"))
            raise InputError(
                f"{place}gpus: a trial asks for {self.file.gpus}, and there are {gpus}. Ask for fewer."
            )

    @abstractmethod
    def draft(self, fields: dict[str, Any]) -> UserTrial:
        """A trial with these common fields, before its key is settled."""

    def prepare(self, arm: Arm, seed: int) -> UserTrial:
        device = self.workspace.hardware.device if self.file.gpus else "cpu"
        trial = self.draft(
            {
                "seed": seed,
                "folder": str(self.folder),
                "config": arm.document,
                "typed_keys": arm.typed_keys,
                "profile": self.workspace.profile_name,
                "device": device,
                "best": self.file.result == "best",
                "env": {name: as_text(value) for name, value in self.file.env.items()},
                "gpus": self.file.gpus if device == "cuda" else 1,
                **self.file.model_dump(include={"objective", "direction", "watch", "timeout"}),
            }
        )
        self.check(trial)
        key = self.versions.key(trial.recipe_key, trial.first_key, lambda: self.declared_inputs(trial))
        return trial.model_copy(update={"stored_as": key})

    def declared_inputs(self, trial: UserTrial) -> list[str]:
        """The inputs that are known without running it."""
        return list(map(self.project.name, trial.named_inputs(self.workspace.ledger)))

    def check(self, trial: UserTrial) -> None:
        settings = flatten(trial.config)
        for name in placeholders(trial.templates()) - {"seed", "dir", "config", "args"}:
            try:
                lookup(trial.config, name)
            except KeyError:
                raise InputError(
                    f"'{{{name}}}' names no key of the recipe. {suggest(name, [*settings, 'seed', 'dir', 'config'])} "
                    f"For braces that are plain text, double them: {{{{{name}}}}}."
                ) from None
        hydra = [key for key, value in settings.items() if "${" in as_text(value)]
        hydra += ["defaults"] if isinstance(trial.config.get("defaults"), list) else []
        if hydra:
            note = f"Hydra's defaults and ${{...}} are not resolved: your code gets {first_few(hydra)} as written."
            self.notes[note] = None

    def describe(self, trials: Sequence[Trial]) -> Description:
        accepted = {"accepted changes": named(self.versions.accepted)} if self.versions.accepted else {}
        return Description(f"the data of {self.code_name}", versions=accepted)

    @property
    @abstractmethod
    def code_name(self) -> str:
        """The function or the script, for captions."""

    def edits(self, finished: Iterable[Trial]) -> Edits:
        seen: dict[str, dict[str, FileState]] = defaultdict(dict)
        for trial in finished:
            for name, state in self.versions.inputs(trial.key).items():
                seen[name][state.digest] = state
        mixed = [name for name, states in seen.items() if len(states) > 1 or UNKNOWN in states]
        later = self.project.changed({name: next(iter(states.values())) for name, states in seen.items()})
        return Edits(named(mixed), named(later))

    def study_keys(self) -> dict[str, Any]:
        return super().study_keys() | {"workdir": str(self.folder)}
