"""Resolve studies into trials. Whatever is wrong with a study or its data is found here, before any training."""

import itertools
import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from rich.console import Console

from harness.driver.executors.base import Demand, Executor
from harness.driver.planned_search import PlannedSearch
from harness.driver.profile_choice import ProfileChoice, choose_profile
from harness.driver.provenance import provenance
from harness.driver.retraining import Discarded
from harness.errors import InputError
from harness.files import digest
from harness.hardware import Hardware
from harness.metrics import margin_warning, usual_direction
from harness.options import STORE, Options
from harness.records import ArmInfo, Holdings, Manifest, PublishedRow, Repeat, SearchInfo
from harness.redaction import REDACTED, Secrets
from harness.spec.document import plain
from harness.spec.overrides import flatten, parse_assignments
from harness.spec.study import Arm, Study
from harness.spec.study_file import Search
from harness.store.drivers import Driver
from harness.store.ledger import Ledger
from harness.trainers.base import Trainer, Workspace
from harness.trainers.capabilities import KnownTasks, known_tasks_of
from harness.trainers.registry import trainer_class
from harness.trainers.trial import Selection, Trial

FIRST_POINT_SEED = 1000


@dataclass(frozen=True)
class PlannedArm:
    """An arm that is ready to run, with one prepared trial for each planned repeat."""

    info: ArmInfo
    trials: dict[Repeat, Trial]
    """Empty for an ensemble."""
    params: dict[str, Any]
    """The settings as they run, flattened for MLflow."""

    @property
    def first_trial(self) -> Trial:
        return next(iter(self.trials.values()))


class Plan:
    """One study, ready to run.

    Args:
        study: The checked study file.
        choice: The profile to run with.
        options: The command's flags.
        hardware: What the workers have.
        shared: One dictionary for all the studies of a command, in which trainers keep what they load.
        say: Prints a line for the user.
    """

    def __init__(
        self,
        study: Study,
        choice: ProfileChoice,
        options: Options,
        hardware: Hardware,
        shared: dict[Any, Any],
        say: Callable[[str], None] = print,
    ) -> None:
        self.study, self.choice, self.options = study, choice, options
        ledger = Ledger(options.store.resolve())
        workspace = Workspace(
            ledger, hardware, choice.name, choice.profile, choice.data, options, cache(say), shared
        )
        self.trainer: Trainer = trainer_class(study.trainer_kind)(study, workspace)
        self.notes = self.trainer.notes
        self.discarded = Discarded(ledger, study.source, choice.name)
        if options.retrain and self.discarded.names:
            say("going on with the --retrain that was interrupted.")
        arms = list(study.arms.values())
        if study.gate and not options.dry_run:
            del arms[1:]  # `GateSeeds` prepares the working tree's arm, once the ref has results to share.
        self.arms = [self.arm(arm, study.seeds) for arm in arms]
        self.samples = [arm.first_trial for arm in self.arms if arm.trials]
        """One trial of each recipe that is known in advance."""
        self.search: PlannedSearch | None = None
        """The search that the study's `search` key asks for."""
        if study.file.search:
            self.search = self.search_from(study.search_base, study.file.search, study.space)
            self.samples += self.search.extremes
        self.point_seed = next(seed for seed in itertools.count(FIRST_POINT_SEED) if seed not in study.seeds)
        """The seed on which a tuned arm's points run. No arm has this seed, so the arms' own runs are fresh."""
        self.tuned = {name: self._tuning_of(arm) for name, arm in study.arms.items() if arm.space}
        """The search of each arm that `tune` tunes, by arm name."""
        self.samples += [trial for search in self.tuned.values() for trial in search.extremes]
        self.secrets = Secrets.union(trial.secrets() for trial in self.samples)
        """The values that the manifest must not hold."""
        self._note_secrets()
        self._note_equal_arms()
        self._check_ensembles()
        self._check_test_labels()
        self._check_margin()

    def repeats(self, seeds: Sequence[int]) -> list[Repeat]:
        """One repeat for each of `seeds`, or for each seed and fold if the study has folds. Ordered by seed first."""
        if not self.study.file.folds:
            return [Repeat(seed) for seed in seeds]
        return [Repeat(seed, fold) for seed in seeds for fold in range(self.study.file.folds)]

    def trial(self, arm: Arm, repeat: Repeat) -> Trial:
        """Have the trainer prepare one trial. An error names the study and the arm."""
        try:
            trial = self.trainer.prepare(arm, repeat)
            if trial.repeat != repeat:
                raise InputError(f"the trainer cannot run {repeat.label}")
        except InputError as error:
            raise InputError(f"{self.study.source}: {error} (in '{arm.name}')") from None
        return trial

    def arm(self, arm: Arm, seeds: Sequence[int], **point: Any) -> PlannedArm:
        """Prepare an arm's trials.

        Args:
            arm: One of the study's arms, or a variant.
            seeds: The seeds to prepare.
            **point: For a search's point, the fields of `ArmInfo` that describe the point. A point has no reference.
        """
        trials = {}
        selection = Selection("last")
        params = {}
        secrets = Secrets()
        if not arm.keys.ensemble:
            trials = {repeat: self.trial(arm, repeat) for repeat in self.repeats(seeds)}
            first_trial = next(iter(trials.values()))
            selection = first_trial.selection
            secrets = first_trial.secrets()
            settings = secrets.hide_in_settings(flatten(self.trainer.settings(arm)))
            params = {name: value for name, value in settings.items() if value not in (None, {}, [])}
        versus = None if point else self.study.versus(arm)
        code = None if arm.keys.ensemble else self.trainer.code_of(arm, self.study.arms.get(versus or ""))
        info = ArmInfo(
            name=arm.name,
            note=arm.keys.note,
            versus=versus,
            changes=secrets.hide_in_settings(self._changes(versus, arm)),
            factors=arm.factors,
            method=arm.method,
            dataset=arm.dataset,
            members=arm.keys.ensemble or (),
            combine=arm.keys.combine,
            published=self._published_row(arm),
            recipe=secrets.hide_in_settings(arm.document),
            typed_keys=arm.typed_keys,
            select=selection.rule,
            picks=selection.picks,
            trials={repeat: trial.key for repeat, trial in trials.items()},
            code=code and code.model_copy(update={"diff": secrets.hide_in_text(code.diff)}),
            **point,
        )
        return PlannedArm(info, trials, params)

    def search_from(self, base: Arm | None, settings: Search, written_space: dict[str, Any]) -> PlannedSearch:
        """Plan a search from any arm. `PlannedSearch` describes the arguments."""
        prepare = partial(self.trial, repeat=self.repeats([0])[0])
        search = PlannedSearch(self.study, base, settings, written_space, prepare)
        self.notes |= dict.fromkeys(
            search.whole_range_notes(self.trainer.settings(search.point("search", {})))
        )
        return search

    def _tuning_of(self, arm: Arm) -> PlannedSearch:
        assert self.study.file.tune
        settings = Search(trials=self.study.file.tune.trials, space=plain(arm.space), prune=False, confirm=0)
        prepare = partial(self.trial, repeat=self.repeats([self.point_seed])[0])
        search = PlannedSearch(self.study, arm, settings, arm.space, prepare, kind="tune")
        self.notes |= dict.fromkeys(search.whole_range_notes(self.trainer.settings(arm)))
        self.notes |= dict.fromkeys(search.idle_setting_notes())
        return search

    def _changes(self, versus: str | None, arm: Arm) -> dict[str, tuple[Any, Any]]:
        reference = self.study.arms.get(versus or "")
        if reference is None or reference.keys.ensemble:
            return {}
        return self.study.rules.changes(reference, arm)

    def _published_row(self, arm: Arm) -> PublishedRow | None:
        paper = self.study.file.paper
        if paper is None or not arm.keys.published:
            return None
        return PublishedRow(paper=paper.name, table=paper.table, row=arm.keys.published)

    def _note_secrets(self) -> None:
        if not self.secrets.variables:
            return
        self.notes[_secrets_note(self.secrets)] = None
        varied = {factor for arm in self.arms for factor in arm.info.factors}
        for search in filter(None, [self.search, *self.tuned.values()]):
            varied |= set(search.written_space)
        for key in filter(self.secrets.is_secret_setting, sorted(varied)):
            note = (
                f"'{key}' fills a secret variable, but the levels of a grid or a search are recorded as written. "
                "To hide the values, set them in named arms."
            )
            self.notes[note] = None

    def _note_equal_arms(self) -> None:
        first_with_keys: dict[tuple[str, ...], str] = {}
        for info in (arm.info for arm in self.arms if arm.trials):
            space = digest(plain(self.study.arms[info.name].space))
            twin = first_with_keys.setdefault((space, *info.trials.values()), info.name)
            if twin != info.name:
                note = f"'{info.name}' and '{twin}' resolve to the same training, so their results are equal."
                self.notes[note] = None

    def _check_ensembles(self) -> None:
        by_name = {arm.info.name: arm for arm in self.arms}
        for name, arm in by_name.items():
            if len({_scored_examples(by_name[member].first_trial) for member in arm.info.members}) > 1:
                raise InputError(
                    f"{self.study.source}: arms.{name}: its members differ in their tasks or dev examples, so "
                    "their predictions cannot be combined."
                )

    def _check_test_labels(self) -> None:
        if self.study.file.report_on != "test":
            return
        known = (trial for trial in self.samples if isinstance(trial, KnownTasks))
        unlabelled = [task for trial in known for task in trial.tasks_without_test_labels()]
        if unlabelled:
            raise InputError(
                f"{self.study.source}: report_on: the task '{unlabelled[0]}' has no labelled test split. "
                "Give it one, or report on dev."
            )

    def _check_margin(self) -> None:
        """Warn of a margin that looks like percentage points, where the score is known to lie from 0 to 1."""
        tasks = [task for trial in self.samples for task in known_tasks_of(trial).values() if task.weight]
        warning = margin_warning(self.study.file.margin)
        if warning and tasks and all(usual_direction(task.metric) == "maximize" for task in tasks):
            self.trainer.workspace.say(warning)

    def _search_info(self) -> SearchInfo | None:
        if self.search is None:
            return None
        template = {"title": f"The best point of {self.study.name}", "profile": self.choice.given}
        template |= self.study.file.model_dump(mode="json", include={"seeds"})
        method_keys = {"report_on", "folds", "deterministic", "aggregate"}
        template |= self.study.file.model_dump(mode="json", include=method_keys, exclude_defaults=True)
        template |= self.trainer.study_keys()
        if self.secrets.variables:
            template["description"] = _secrets_note(self.secrets)
            template["env"] = _without_secret_keys(template.get("env", {}), "env", self.secrets)
        for key in template.keys() & {"command", "env", "steps"}:
            template[key] = self.secrets.hide_in_value(template[key])
        return SearchInfo(
            trials=self.search.settings.trials,
            space=self.search.space.summary(),
            objective=self.search.objective,
            direction=self.search.direction,
            template=template,
        )

    def manifest(self, arms: Iterable[ArmInfo]) -> Manifest:
        """The study's manifest, given the arms and points that the strategies have added so far."""
        study, description = self.study, self.trainer.describe(self.samples)
        return Manifest(
            name=study.name,
            source=study.source,
            title=study.file.title or study.name,
            description=study.file.description,
            profile=self.choice.name,
            holds=Holdings(profile=self.choice.is_relevant),
            encoder=description.model,
            data_source=description.data,
            command=self._command(),
            arms=tuple(arms),
            baseline=study.baseline,
            seeds=study.seeds,
            max_seeds=study.file.max_seeds,
            margin=study.file.margin,
            across=study.file.across,
            report_on=study.file.report_on,
            aggregate=study.file.aggregate,
            deterministic=study.file.deterministic,
            gate=study.gate.require if study.gate else None,
            table=study.file.table.identity(),
            search=self._search_info(),
            columns=study.file.columns,
            notes=tuple(self.notes),
            seed_passed=description.seed_passed,
            provenance={**description.versions, **provenance(self.trainer.folder)},
        )

    def _command(self) -> str:
        words = ["python", "-m", "harness.study", self.study.source]
        if gate := self.study.gate:
            words[2:] = ["harness.gate", gate.source, f"--against={gate.against}", "--require", gate.require]
        if self.choice.is_relevant or self.study.file.profile != "full":
            words += ["--profile", self.choice.given]
        if self.choice.data and not self.choice.profile.synthetic:
            words += ["--data", str(self.choice.data)]
        if self.options.store != STORE:
            words += ["--store", str(self.options.store)]
        if self.options.out != Options.out:
            words += ["--out", str(self.options.out)]
        return shlex.join([*words, *_flags_without_secrets(self.options.flags, self.secrets)])


def _secrets_note(secrets: Secrets) -> str:
    """The note that says which secrets are left out, and how to supply them to the report's command or to best.yaml."""
    variables = ", ".join(sorted(secrets.variables))
    note = (
        f"Secrets are not recorded. To run a recorded command or study file, export {variables} in your shell, "
        "from which trials inherit variables."
    )
    if secrets.settings:
        flags = " ".join(f"--set {key}=VALUE" for key in sorted(secrets.settings))
        note += f" Where the recipe lacks a value or has {REDACTED}, add {flags}."
    return note


def _flags_without_secrets(flags: Sequence[str], secrets: Secrets) -> list[str]:
    """The flags for the command that a report shows, without secrets. `flags` alternates a flag and its value.

    A `--set` of a secret key is dropped, and any secret within another value is removed or hidden.
    """
    words = []
    for flag, text in zip(flags[::2], flags[1::2], strict=True):
        if flag == "--set" and secrets.variables:
            ((key, value),) = parse_assignments([text]).items()
            if _is_secret_key(key, secrets):
                continue
            rest = _without_secret_keys(value, key, secrets)
            if rest != value:
                text = f"{key}={json.dumps(rest)}"
        words += [flag, secrets.hide_in_text(text)]
    return words


def _is_secret_key(key: str, secrets: Secrets) -> bool:
    """Whether a dotted key, as `--set` takes it, names a secret variable or a setting that fills one."""
    if key in {f"env.{name}" for name in secrets.variables}:
        return True
    in_recipe = re.sub(r"^(arms\.[^.]+\.)?(recipe\.)?", "", key)
    return secrets.is_secret_setting(in_recipe)


def _without_secret_keys(value: Any, key: str, secrets: Secrets) -> Any:
    """Copy the value of a study's dotted key, leaving out each entry that is a secret."""
    if not isinstance(value, dict):
        return value
    return {
        name: _without_secret_keys(item, f"{key}.{name}", secrets)
        for name, item in value.items()
        if not _is_secret_key(f"{key}.{name}", secrets)
    }


def _scored_examples(trial: Trial) -> str:
    """A digest of a trial's scored tasks, with their dev examples and their numbers of classes."""
    tasks = known_tasks_of(trial).items()
    return digest({name: (task.hashes["dev"], len(task.classes)) for name, task in tasks if task.weight})


def _say(console: Console, study: str, text: str) -> None:
    console.print(f"{study}: {text}", style="yellow")


def plan_studies(
    studies: list[Study], executor: Executor, options: Options, console: Console, driver: Driver | None = None
) -> list[Plan]:
    """Plan all of a command's studies, print their notes, and size the executor for them.

    A command that trains gives its `driver`, so that trainers choose the same keys as the store's other drivers.
    """
    plans: list[Plan] = []
    shared: dict[Any, Any] = {Driver: driver}
    said = set()
    for study in studies:
        if twin := next(
            (other for other in studies if other.name == study.name and other is not study), None
        ):
            raise InputError(f"{study.source} and {twin.source} would share a report. Rename one of them.")
        choice = choose_profile(study, options, executor.hardware)
        if choice.is_relevant and choice.announcement() not in said:
            said.add(choice.announcement())
            console.print(choice.announcement(), soft_wrap=True)
        plans.append(
            Plan(study, choice, options, executor.hardware, shared, partial(_say, console, study.name))
        )
        for note in plans[-1].notes:
            if note not in said:
                said.add(note)
                console.print(f"note: {note}", style="dim")
    searched = sum(study.file.search.trials for study in studies if study.file.search)
    searched += sum(search.settings.trials for plan in plans for search in plan.tuned.values())
    trials = searched + sum(
        len(plan.repeats(range(plan.study.file.max_seeds or 0))) or len(arm.trials)
        for plan in plans
        for arm in plan.arms
    )
    executor.size(Demand.of(trials, [trial for plan in plans for trial in plan.samples]))
    return plans
