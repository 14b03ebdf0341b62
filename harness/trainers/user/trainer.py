"""The study keys, trials and trainer that functions and scripts have in common."""

import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from harness.errors import Candidate, InputError, Question, suggest
from harness.files import digest
from harness.formats.names import is_about_the_run, split_of
from harness.formats.series import WHOLE_END
from harness.metrics import Direction, usual_direction
from harness.records import ONLY_TASK, Attachments, EpochResult, Result, dev_key, metric_name, score_name
from harness.spec.document import folder_of, own_key, where, with_key_types
from harness.spec.overrides import flatten, lookup
from harness.spec.settings import ONE_OR_MANY, Count, Duration, PositiveCount, Settings, Text
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.store.ledger import Ledger
from harness.trainers.base import Cost, Description, Edits, Part, Trainer, Trial, Workspace
from harness.trainers.job import Job
from harness.trainers.registry import parse_trial
from harness.trainers.user.inputs import UNKNOWN, FileState, Lookup, Project, Versions, named
from harness.trainers.user.results import Curve, Scoring, with_test_metric, with_total
from harness.trainers.user.trace import named_files
from harness.wording import first_few

if TYPE_CHECKING:
    from harness.trainers.user.attempt import Attempt

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([\w./@\-]+)\}")
"""`{name}`, where `{{name}}` is that text itself and `${name}` is left for a shell or for Hydra."""


class MeanOfLast(Settings):
    """A result that is the mean of a curve's end, for a noisy metric such as a reward."""

    mean_of_last: Annotated[PositiveCount, Field(le=WHOLE_END)]
    """How many of its last points."""


class UserStudy(StudyFile):
    workdir: str | None = None
    """With `trainer` or `command`, the folder that it runs in. The default is the study file's."""
    objective: str | None = None
    """With `trainer` or `command`, the metric that is the score. It may be left out where that is evident."""
    direction: Literal["maximize", "minimize"] | None = None
    """Which way that metric is better. By default one that is named like a loss or an error rate is minimised."""
    result: Literal["last", "best"] | MeanOfLast = "last"
    """Which point of your code's curve is its result: the `last`, the `best`, or `{mean_of_last: N}`."""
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
    mean_of_last: int = 0
    report_on: Literal["dev", "test"] = "dev"
    watch: tuple[str, ...] = ()
    timeout: float | None = None
    env: dict[str, str] = {}
    gpus: int = 1
    wants_gpus: bool = True
    stored_as: str = ""
    """Its key. Which of the recipe's results this is depends on the state of the files that it uses."""
    runs_user_code: ClassVar[bool] = True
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
    def judging(self) -> object:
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
    def selection(self) -> tuple[str, int]:
        if self.mean_of_last:
            return f"mean of the last {self.mean_of_last}", 1
        return "best" if self.best else "last", 1

    @abstractmethod
    def train(self, attempt: "Attempt") -> Result:
        """Run the code through `attempt.supervise`, and keep what it gives."""

    @abstractmethod
    def lacks(self, ledger: Ledger) -> str:
        """For a message, the evidence that the study needs and that its stored result did not keep. Else empty."""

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

    def completed(self, result: Result) -> Result:
        task = result.tasks[ONLY_TASK]
        task = task.model_copy(update={"measured_on": split_of(task.metric).replace("dev", "")})
        return with_test_metric(result.model_copy(update={"tasks": {ONLY_TASK: task}}), self.scoring)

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

    def explain(self, result: Result) -> str:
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
    def draft(self, fields: dict[str, Any], arm: Arm) -> UserTrial:
        """A trial with these common fields, before its key is settled."""

    def prepare(self, arm: Arm, seed: int) -> UserTrial:
        device, result = self.device if self.file.gpus else "cpu", self.file.result
        trial = self.draft(
            {
                "seed": seed,
                "folder": str(self.folder),
                "config": arm.document,
                "typed_keys": arm.typed_keys,
                "profile": self.workspace.profile_name,
                "device": device,
                "best": result == "best",
                "mean_of_last": result.mean_of_last if isinstance(result, MeanOfLast) else 0,
                "wants_gpus": self.file.gpus > 0,
                "env": {name: as_text(value) for name, value in self.file.env.items()},
                "gpus": self.file.gpus if device == "cuda" else 1,
                **self.file.model_dump(include={"objective", "direction", "report_on", "watch", "timeout"}),
            },
            arm,
        )
        self.check(trial)
        wanted = Lookup(
            trial.training_key,
            self._first_key(trial),
            partial(self.declared_inputs, trial),
            lambda key: trial.model_copy(update={"stored_as": key}).lacks(self.workspace.ledger),
            partial(self._released, trial),
        )
        return trial.model_copy(update={"stored_as": self.versions.key(wanted)})

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return self.workspace.hardware.device

    def _first_key(self, trial: UserTrial) -> str:
        """The studies of one command share a trial that they only read differently."""
        first_keys = self.workspace.shared.setdefault(UserTrial, {})
        unread = trial.model_copy(update=dict.fromkeys(trial.for_reading))
        return first_keys.setdefault((unread.first_key, *trial.sought), trial.first_key)

    def _released(self, trial: UserTrial) -> dict[str, bool]:
        """Releases that kept no evidence filed a result under how it was read, too."""
        ledger, shared = self.workspace.ledger, self.workspace.shared
        if UserTrainer not in shared:
            shared[UserTrainer] = defaultdict(dict)
            for key in reversed(ledger.result_keys()):
                with suppress(OSError, ValueError):
                    if not ledger.evidence(key).exists() and "folder" in (fields := ledger.trial(key)):
                        stored = parse_trial(fields)
                        assert isinstance(stored, UserTrial)
                        shared[UserTrainer][stored.training_key][key] = stored
        reading = {name: getattr(trial, name) for name in trial.for_reading}
        found = shared[UserTrainer].get(trial.training_key, {})
        return {
            key: stored.model_copy(update=reading).first_key == trial.first_key
            for key, stored in found.items()
        }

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
