"""A study resolved into trials, and the manifest that records what it resolved to."""

import shlex
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from harness.driver.estimates import epoch_costs
from harness.driver.objective import resolve_objective
from harness.driver.options import STORE, Options
from harness.driver.preparation import Preparer
from harness.driver.provenance import provenance
from harness.driver.scale import Scale
from harness.driver.trainer_inputs import named_files, source_digest
from harness.errors import InputError
from harness.files import digest, digest_file
from harness.records import ArmInfo, Manifest, PublishedRow, SearchInfo
from harness.spec.changes import changes
from harness.spec.document import plain
from harness.spec.overrides import flatten
from harness.spec.profiles import Scaler
from harness.spec.study import Arm, Study
from harness.training.trial import AnyTrial, OwnTrial, Trial


@dataclass(frozen=True)
class PlannedArm:
    info: ArmInfo
    trials: dict[int, AnyTrial]
    params: dict[str, Any]
    """The settings as they run, flattened for MLflow."""


class Plan:
    def __init__(self, study: Study, scale: Scale, preparer: Preparer, options: Options) -> None:
        """Everything that can be wrong with the study or its data is found here, before any training."""
        self.study, self.scale, self.preparer, self.options = study, scale, preparer, options
        self.scaler = Scaler(scale.profile, study.recipes(), study.encoder_is_set)
        self.notes: dict[str, None] = {}
        self._sources = study.file.trainer and source_digest(study.file.trainer, study.folder)
        self._digest_file = cache(digest_file)
        self.arms = [self.arm(arm, study.seeds) for arm in study.arms.values()]
        self.extremes = [self.trial(point, 0) for point in study.extremes()]
        """A trial for each choice in the search."""
        self.samples = [*(arm.trials[study.seeds[0]] for arm in self.arms if arm.trials), *self.extremes]
        """One trial of each kind that the study will run."""
        self.search = self._search()
        self._check_arms()

    @cached_property
    def point_cost(self) -> float:
        """The estimate for one trial of the search."""
        return fmean(sum(epoch_costs(trial).values()) for trial in self.extremes)

    def trial(self, arm: Arm, seed: int) -> AnyTrial:
        file = self.study.file
        if arm.recipe is None:
            data = [self._digest_file(path) for path in named_files(arm.document, self.study.folder)]
            return OwnTrial(
                seed=seed,
                function=str(file.trainer),
                folder=str(self.study.folder),
                config=arm.document,
                inputs=digest(self._sources, data),
                profile=self.scale.name,
                device=self.preparer.hardware.device,
                objective=file.objective,
                direction=file.direction,
            )
        try:
            trial, notes = self.preparer.trial(self.scaler.scale(arm.recipe), self.scale, seed)
        except InputError as error:
            raise InputError(f"{self.study.source}: {error} (in '{arm.name}')") from None
        self.notes |= dict.fromkeys(notes)
        return trial

    def arm(self, arm: Arm, seeds: tuple[int, ...], **about: Any) -> PlannedArm:
        """`about` sets the fields of its ArmInfo that mark a search's points."""
        trials = {} if arm.keys.ensemble else {seed: self.trial(arm, seed) for seed in seeds}
        versus = None if about else self.study.versus(arm)
        other, paper = self.study.arms.get(versus or ""), self.study.file.paper
        first = next(iter(trials.values()), None)
        info = ArmInfo(
            name=arm.name,
            note=arm.keys.note,
            versus=versus,
            changes=changes(other, arm) if other and not other.keys.ensemble else {},
            members=arm.keys.ensemble or (),
            combine=arm.keys.combine,
            published=PublishedRow(paper=paper.name, table=paper.table, row=arm.keys.published)
            if paper and arm.keys.published
            else None,
            recipe=arm.document,
            select=arm.recipe.select if arm.recipe else "last",
            picks=max(len(first.eligible), 1) if isinstance(first, Trial) and first.select == "best" else 1,
            trials={seed: trial.key for seed, trial in trials.items()},
            **about,
        )
        settings = self.scaler.scale(arm.recipe).model_dump(mode="json") if arm.recipe else arm.document
        params = {name: value for name, value in flatten(settings).items() if value not in (None, {}, [])}
        return PlannedArm(info, trials, params)

    def _check_arms(self) -> None:
        by_name = {arm.info.name: arm for arm in self.arms}
        seen: dict[tuple[str, ...], str] = {}
        for name, arm in by_name.items():
            if arm.trials and (twin := seen.setdefault(tuple(arm.info.trials.values()), name)) != name:
                self.notes[
                    f"'{name}' and '{twin}' resolve to the same training, so their results are equal."
                ] = None
            judged = {
                digest({task: (setup.splits["dev"], setup.head.classes) for task, setup in scored.items()})
                for member in arm.info.members
                if isinstance(trial := by_name[member].trials[self.study.seeds[0]], Trial)
                if (scored := {task: setup for task, setup in trial.tasks.items() if setup.info.weight})
            }
            if len(judged) > 1:
                raise InputError(
                    f"{self.study.source}: arms.{name}: its members differ in their tasks or dev examples, so "
                    "their predictions cannot be combined."
                )

    def _search(self) -> SearchInfo | None:
        file = self.study.file
        if file.search is None:
            return None
        objective, direction = resolve_objective(file.search.objective, self.samples[-1], self.study.source)
        kept = file.model_dump(
            mode="json", include={"seeds", "trainer", "objective", "direction"}, exclude_none=True
        )
        if file.trainer:
            kept["workdir"] = str(self.study.folder)
        return SearchInfo(
            trials=file.search.trials,
            space=plain(self.study.space),
            objective=objective,
            direction=direction,
            template={"title": f"The best point of {self.study.name}", "profile": self.scale.choice, **kept},
        )

    def manifest(self, arms: list[ArmInfo]) -> Manifest:
        study, scale = self.study, self.scale
        trials = [trial for trial in self.samples if isinstance(trial, Trial)]
        catalog = {task.info.dataset is not None for trial in trials for task in trial.tasks.values()}
        sources = [
            scale.source.label if listed else "your own files" for listed in sorted(catalog, reverse=True)
        ]
        return Manifest(
            name=study.name,
            source=study.source,
            title=study.file.title or study.name,
            description=study.file.description,
            profile=scale.name,
            encoder=", ".join(dict.fromkeys(trial.encoder.name for trial in trials)),
            data_source=" and ".join(sources) or f"the data of {study.file.trainer}",
            command=self._command(),
            arms=tuple(arms),
            baseline=study.baseline,
            search=self.search,
            columns=study.file.columns,
            notes=tuple(self.notes),
            provenance=provenance(study.folder),
        )

    def _command(self) -> str:
        source = self.scale.source
        words = ["python", "-m", "harness.study", self.study.source, "--profile", self.scale.choice]
        if source.folder and not source.synthetic:
            words += ["--data", str(source.folder)]
        if self.options.store != STORE:
            words += ["--store", str(self.options.store)]
        return shlex.join([*words, *self.options.flags])
