"""The study keys and the trainer that a user's functions and scripts have in common."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field

from harness.errors import InputError, suggest
from harness.files import digest
from harness.formats.series import WHOLE_END
from harness.records import CodeInfo, Repeat, Result
from harness.spec.code import CODE_KEYS
from harness.spec.document import folder_of, own_key, where
from harness.spec.overrides import flatten, lookup
from harness.spec.settings import NUMBER, ONE_OR_MANY, Count, Duration, PositiveCount, Settings, Text
from harness.spec.study import Arm, Study
from harness.spec.study_file import StudyFile
from harness.store.drivers import Driver
from harness.trainers.base import Description, Trainer, Workspace
from harness.trainers.capabilities import Edits, WatchesEdits, steps_of
from harness.trainers.job import Job, JobEnded, variables_without_secrets
from harness.trainers.trial import Trial
from harness.trainers.user.attempt import Attempt, project_of
from harness.trainers.user.code_versions import CodeVersions
from harness.trainers.user.inputs import UNKNOWN, FileState, Project, describe_inputs
from harness.trainers.user.released import released_keys
from harness.trainers.user.trial import (
    BUILT_IN_PLACEHOLDERS,
    FOLD_PLACEHOLDERS,
    UserTrial,
    as_text,
    placeholders,
)
from harness.trainers.user.versions import Lookup, Versions
from harness.wording import first_few

Drafted = TypeVar("Drafted", bound=UserTrial)


class MeanOfLast(Settings):
    """A result that is the mean of a curve's end, for a noisy metric such as a reward."""

    mean_of_last: Annotated[PositiveCount, Field(le=WHOLE_END)]
    """How many of the curve's last points are averaged."""


class Reach(Settings):
    """A result that is the first epoch or step at which the objective is as good as a target."""

    reach: Annotated[float, Field(allow_inf_nan=False), NUMBER]
    """The target. A run that never reaches it has missed."""


class UserStudy(StudyFile):
    """The study keys that apply to both a user's function and a user's script."""

    has_code: ClassVar[bool] = True

    workdir: str | None = None
    """With `trainer` or `command`, the folder that your code runs in. The default is the study file's."""
    git: str | None = None
    """The git ref whose code runs, in the place of the working tree's. An arm or a factor can set it too."""
    apply: dict[str, str | None] = {}
    """Patch files by name, applied to the code in order. An arm or a factor can set `apply.NAME` too."""
    objective: str | None = None
    """With `trainer` or `command`, the metric that is the score. It may be left out where that is evident."""
    direction: Literal["maximize", "minimize"] | None = None
    """Which way the objective is better. By default a metric named like a loss or an error rate is minimised."""
    result: Literal["last", "best"] | MeanOfLast | Reach = "last"
    """What is reported of your code's curve: the `last` point, the `best`, `{mean_of_last: N}` or `{reach: X}`."""
    watch: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    """More files, folders or globs whose change means training your code again."""
    ignore_env: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    """Environment variables that your code reads, and whose change must not train it again. `*` is a wildcard."""
    timeout: Duration | None = None
    """The longest that one trial of your code may run, such as `90s`, `30m` or `2h`."""
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str | int | float | bool] = {}
    """Environment variables for your code. A value may hold `{seed}`, `{dir}`, `{config}` and `{KEY}`."""
    gpus: Count = 1
    """How many GPUs one trial of your code gets. Ignored on a machine without GPUs."""


class UserTrainer(Trainer, WatchesEdits):
    """The base of the trainers that run a user's code, each trial in a separate process.

    A result's key is looked up from the files that the code was seen to read. A subclass implements `trial_type`,
    `draft`, `train` and `code_name`.
    """

    @classmethod
    def run(cls, job: Job) -> None:
        assert isinstance(job.trial, UserTrial)
        try:
            cls.attempt(job, job.trial).run(cls.train)
        except JobEnded as ended:
            raise JobEnded(ended.outcome.model_copy(update={"in_child_process": True})) from None

    @classmethod
    def attempt(cls, job: Job, trial: UserTrial) -> Attempt:
        """Begin an attempt at a job's trial."""
        return Attempt(job, trial)

    @classmethod
    @abstractmethod
    def train(cls, attempt: Attempt) -> Result:
        """Run the user's code through `attempt.supervise`, keep the evidence, and return the result to store."""

    def __init__(self, study: Study, workspace: Workspace) -> None:
        super().__init__(study, workspace)
        assert isinstance(study.file, UserStudy)
        self.file = study.file
        if self.file.workdir:
            self.folder = self._resolve_workdir(self.file.workdir)
        self.project = Project(self.folder, workspace.ledger)
        """Used to name and list the user's files. For the files' states, use `versions_of(trial).project`."""
        self._versions: dict[object, Versions] = {}
        self._note_patches_in_recipe()
        for pattern in self.file.watch:
            if not self.project.matching(pattern):
                raise self.key_error("watch", f"no file in {self.folder} matches '{pattern}'. Correct it.")
        if isinstance(self.file.result, Reach) and self.file.report_on == "test":
            raise self.key_error("result", "the steps to a target have no test split. Remove 'report_on'.")
        available_gpus = workspace.hardware.gpus
        if 0 < available_gpus < self.file.gpus:
            raise self.key_error(
                "gpus", f"a trial asks for {self.file.gpus}, and there are {available_gpus}. Ask for fewer."
            )

    def versions_of(self, trial: UserTrial) -> Versions:
        """The `Versions` that finds the key of `trial`.

        All trials of one function or command in one checkout share this object, so that each file is checked only
        once.
        """
        code = trial.code, trial.checkout
        if code not in self._versions:
            project = project_of(trial, self.workspace.ledger, variables_without_secrets())
            self._versions[code] = Versions(
                replace(project, looks_once=True), self.workspace, explains_edits=not self.study.gate
            )
        return self._versions[code]

    @cached_property
    def _code_versions(self) -> CodeVersions:
        return CodeVersions(self.folder, self.workspace.ledger.root, self.study.commits)

    @cached_property
    def _names_versions(self) -> bool:
        """Whether any arm or point runs another version of the code than the working tree."""
        arms = (*self.study.arms.values(), *self.study.extremes(), *self.study.tuned_extremes)
        return any(not arm.code.is_working_tree for arm in arms)

    def code_of(self, arm: Arm, reference: Arm | None) -> CodeInfo | None:
        if not self._names_versions:
            return None
        return self._code_versions.describe(arm.code, reference.code if reference else None)

    def _code_fields(self, arm: Arm) -> dict[str, Any]:
        """The values of the trial's fields `folder` and `checkout`. Creates the arm's checkout if need be."""
        if arm.code.is_working_tree:
            return {"folder": str(self.folder), "checkout": None}
        checkout = self._code_versions.checkout(arm.code)
        self.notes |= self._code_versions.notes
        return {"folder": str(checkout.inside(self.folder)), "checkout": checkout}

    def _note_patches_in_recipe(self) -> None:
        patches = self.study.base.get("apply")
        if isinstance(patches, dict) and any(
            str(file).endswith((".diff", ".patch")) for file in patches.values()
        ):
            note = (
                "'apply' is in the recipe, so it is a setting that your code gets, and no patch is applied. "
                "To apply patches, move it out of the recipe."
            )
            self.notes[note] = None

    def key_error(self, key: str, problem: str) -> InputError:
        """The error for a mistake under a study key. The message starts with the key's file, line and name."""
        return InputError(f"{where(own_key(self.study.document, key))}{key}: {problem}")

    def _resolve_workdir(self, workdir: str) -> Path:
        """The absolute path of `workdir`, which is relative to the file that sets the key."""
        base = folder_of(own_key(self.study.document, "workdir"))
        folder = (base / Path(workdir).expanduser()).resolve()
        if not folder.is_dir():
            raise self.key_error("workdir", f"there is no folder {folder}. Correct the path.")
        return folder

    @abstractmethod
    def draft(self, fields: dict[str, Any], arm: Arm) -> UserTrial:
        """Build the subclass's trial. `prepare` then checks the trial and looks up its key.

        Args:
            fields: The values for the fields of `UserTrial`, to pass on to the trial's constructor.
            arm: The arm that the trial belongs to.
        """

    def prepare(self, arm: Arm, repeat: Repeat) -> UserTrial:
        return self.with_key(self.draft(self._common_fields(arm, repeat), arm))

    def with_key(self, trial: Drafted) -> Drafted:
        """Check a drafted trial, and return a copy whose `key` is the key for the present state of the user's files."""
        self._check_placeholders(trial)
        self._note_hydra_syntax(trial)
        return trial.model_copy(update={"stored_as": self._find_key(trial)})

    def _common_fields(self, arm: Arm, repeat: Repeat) -> dict[str, Any]:
        """The values for the fields of `UserTrial`."""
        file = self.file
        device = self.device if file.gpus else "cpu"
        fields: dict[str, Any] = {
            "seed": repeat.seed,
            "fold": repeat.fold,
            "folds": file.folds,
            **self._code_fields(arm),
            "config": arm.document,
            "typed_keys": arm.typed_keys,
            "profile": self.workspace.profile_name,
            "device": device,
            "best": file.result == "best",
            "wants_gpus": file.gpus > 0,
            "env": {name: as_text(value) for name, value in file.env.items()},
        }
        fields |= file.model_dump(
            include={"objective", "direction", "report_on", "watch", "ignore_env", "timeout"}
        )
        if isinstance(file.result, MeanOfLast):
            fields["mean_of_last"] = file.result.mean_of_last
        if isinstance(file.result, Reach):
            fields["reach"] = file.result.reach
        if device == "cuda":
            fields["gpus"] = file.gpus
        return fields

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """The device that the user's code trains on, unless the study asks for no GPUs."""
        return self.workspace.hardware.device

    def _find_key(self, trial: UserTrial) -> str:
        """The key under which the trial's result is, or will be, stored for the user's files as they are."""

        def missing_evidence(key: str) -> str:
            return trial.model_copy(update={"stored_as": key}).missing_evidence(self.workspace.ledger)

        wanted = Lookup(
            trial.training_key,
            self._shared_first_key(trial),
            partial(self.declared_inputs, trial),
            missing_evidence,
            partial(released_keys, trial, self.workspace),
        )
        return self.versions_of(trial).key(wanted)

    def _shared_first_key(self, trial: UserTrial) -> str:
        """The `first_key` to use for `trial`, shared by all trials that differ only in how the result is read.

        The first such trial to be prepared sets the key. Studies that run together, in one command or in several,
        thus train such a trial once.
        """
        first_keys = self.workspace.shared.setdefault(UserTrial, {})
        training = (trial.without_reading_settings().first_key, *trial.named_result_files)
        if training not in first_keys:
            driver: Driver | None = self.workspace.shared.get(Driver)
            first_keys[training] = trial.first_key
            if driver:
                first_keys[training] = driver.agree(f"first:{digest(training)}", trial.first_key)
        return first_keys[training]

    def declared_inputs(self, trial: UserTrial) -> list[str]:
        """The names of the input files that are known without running the trial."""
        return list(map(self.versions_of(trial).project.name, trial.named_inputs(self.workspace.ledger)))

    def _check_placeholders(self, trial: UserTrial) -> None:
        """Refuse a placeholder that is neither built in nor a key of the recipe."""
        own = BUILT_IN_PLACEHOLDERS.union(trial.path_placeholders, trial.fold_values)
        for name in placeholders(trial.templates()) - own:
            try:
                lookup(trial.config, name)
            except KeyError:
                suggestion = suggest(name, [*flatten(trial.config), "seed", *trial.path_placeholders])
                if name in FOLD_PLACEHOLDERS:
                    suggestion = "For cross-validation, set 'folds'."
                raise InputError(
                    f"'{{{name}}}' names no key of the recipe. {suggestion} "
                    f"For braces that are plain text, double them: {{{{{name}}}}}."
                ) from None

    def _note_hydra_syntax(self, trial: UserTrial) -> None:
        """Add a note if the recipe uses Hydra's interpolation or defaults list, which the harness does not resolve."""
        keys = [key for key, value in flatten(trial.config).items() if "${" in as_text(value)]
        if isinstance(trial.config.get("defaults"), list):
            keys.append("defaults")
        if keys:
            note = f"Hydra's defaults and ${{...}} are not resolved: your code gets {first_few(keys)} as written."
            self.notes[note] = None

    def describe(self, trials: Sequence[Trial]) -> Description:
        versions = {}
        accepted = {name for found in self._versions.values() for name in found.accepted}
        if accepted:
            versions["accepted changes"] = describe_inputs(accepted)
        return Description(f"the data of {self.code_name}", versions=versions)

    @property
    @abstractmethod
    def code_name(self) -> str:
        """The name of the user's function or script, for captions."""

    def can_reuse(self, trial: Trial) -> bool:
        assert isinstance(trial, UserTrial)
        versions = self.versions_of(trial)
        if not versions.was_unfinished(trial.key):
            return True
        project = replace(versions.project)  # The copy remembers no state, so every input is looked at again.
        record = project.record(trial.key)
        if record is None or project.current(record) is None:
            return False
        return not trial.missing_evidence(self.workspace.ledger)

    def edits(self, finished: Iterable[Trial]) -> Edits:
        keys_by_code: dict[Versions, set[str]] = defaultdict(set)
        for trial in finished:
            for part in (trial, *(step.trial for step in steps_of(trial))):
                assert isinstance(part, UserTrial)
                keys_by_code[self.versions_of(part)].add(part.key)
        # The states in which the trials saw each input, by the code's folder and the input's name, and then by digest.
        seen: dict[tuple[Path, str], dict[str, FileState]] = defaultdict(dict)
        changed: set[str] = set()
        for versions, keys in keys_by_code.items():
            project = replace(
                versions.project
            )  # The copy remembers no state, so every input is looked at again.
            states = versions.states_seen(sorted(keys), project)
            changed.update(
                project.changed({name: next(iter(found.values())) for name, found in states.items()})
            )
            for name, found in states.items():
                if project.counts(name):
                    seen[project.folder, name] |= found
        mixed = [name for (_, name), found in seen.items() if len(found) > 1 or UNKNOWN in found]
        return Edits(between_trials=describe_inputs(mixed), after_trials=describe_inputs(changed))

    def study_keys(self) -> dict[str, Any]:
        keys = {key: value for key, value in super().study_keys().items() if key not in CODE_KEYS}
        base = self.study.search_base
        code = base.code if base else self.study.code
        if code.ref is not None:
            code = replace(code, ref=self._code_versions.describe(code, None).commit)
        return keys | code.settings | {"workdir": str(self.folder)}
