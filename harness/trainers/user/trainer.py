"""The study keys and the trainer that a user's functions and scripts have in common."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.errors import InputError, suggest
from harness.formats.series import WHOLE_END
from harness.records import Repeat, Result
from harness.spec.document import folder_of, own_key, where
from harness.spec.overrides import flatten, lookup
from harness.spec.settings import ONE_OR_MANY, Count, Duration, PositiveCount, Settings, Text
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.trainers.base import Description, Trainer, Workspace
from harness.trainers.capabilities import Edits, WatchesEdits
from harness.trainers.job import Job, JobEnded
from harness.trainers.trial import Trial
from harness.trainers.user.attempt import Attempt
from harness.trainers.user.inputs import UNKNOWN, FileState, Lookup, Project, Versions, named
from harness.trainers.user.released import released_keys
from harness.trainers.user.trial import UserTrial, as_text, placeholders
from harness.wording import first_few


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


class UserTrainer(Trainer, WatchesEdits):
    """Runs a user's code in a process of its own, and finds a result's key from the files that the code reads."""

    @classmethod
    def run(cls, job: Job) -> None:
        assert isinstance(job.trial, UserTrial)
        try:
            Attempt(job, job.trial).run(cls.train)
        except JobEnded as ended:
            raise JobEnded(ended.outcome.model_copy(update={"in_child_process": True})) from None

    @classmethod
    @abstractmethod
    def train(cls, attempt: Attempt) -> Result:
        """Run the user's code through `attempt.supervise`, keep the evidence, and return the result to store."""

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

    def prepare(self, arm: Arm, repeat: Repeat) -> UserTrial:
        device, result = self.device if self.file.gpus else "cpu", self.file.result
        trial = self.draft(
            {
                "seed": repeat.seed,
                "fold": repeat.fold,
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
            partial(released_keys, trial, self.workspace),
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
