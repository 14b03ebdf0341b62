"""Turn a study's record into its arms, their comparisons and its search. `frames.py` tabulates them."""

from collections import defaultdict
from functools import cached_property
from statistics import fmean

from analysis.across import Across
from analysis.arms import ArmReader, ArmResults
from analysis.comparisons import Comparison, Judge, best_on_dev
from analysis.contrasts import Contrast, Terms, paired_if_possible
from analysis.effects import Effect, Grid
from analysis.measures import TOTAL, Measure, headline
from analysis.search import read_search
from analysis.stats.estimators import MEAN, Estimator
from harness.records import StudyRecord


class Findings:
    """All that is computed about one study. Each part is computed once, when it is first needed."""

    def __init__(self, study: StudyRecord, estimator: Estimator = MEAN) -> None:
        self.study = study
        self.estimator = estimator
        self.manifest = study.manifest
        self.holds = study.manifest.holds
        self.has_folds = any(trial.fold is not None for trial in study.trials)
        self.reader = ArmReader(study)
        self.labels, self.style = self.reader.labels, self.reader.labels.style
        self.arms = [self.reader.arm(info.name) for info in study.manifest.arms if info.role == "arm"]
        self.judge = Judge.from_manifest(self.manifest)
        self.search = read_search(self.reader, estimator)
        task_sets = [arm.tasks for arm in self.arms or self.finalists]
        self.headlines = {split: headline(task_sets, split) for split in ("dev", "test")}
        """By split, what the arms are judged by."""
        self.measured_on = next((task.measured_on for tasks in task_sets for task in tasks.values()), "")
        """`test` or `train`, where a user's objective is of that split. It is stored under dev all the same."""
        self.split = "dev" if self.measured_on == "test" else self.manifest.report_on
        """That of the main table."""
        self.headline = self.headlines[self.split]
        self.arms = self._in_order(self.arms)

    def _in_order(self, arms: list[ArmResults]) -> list[ArmResults]:
        """As `table.order` asks. The arms of one data set stay together."""
        merits = defaultdict(list)
        for arm in arms if self.style.order == "score" else ():
            if values := arm.values(self.headline, self.split).values():
                merits[arm.info.method or arm.name].append(
                    self.headline.sign(arm.tasks) * self.estimator.score(values)
                )
        order = sorted(merits, key=lambda name: -fmean(merits[name])) or self.style.order
        places = {name: place for place, name in enumerate(() if order == "score" else order)}
        datasets = {name: place for place, name in enumerate(dict.fromkeys(arm.info.dataset for arm in arms))}

        def place(*names: str) -> int:
            return min(places.get(name, len(places)) for name in names)

        return sorted(
            arms,
            key=lambda arm: (
                place(arm.info.dataset),
                datasets[arm.info.dataset],
                place(arm.name, arm.info.method, self.labels.method(arm.info)),
            ),
        )

    def split_name(self, split: str) -> str:
        """What captions call a split."""
        return (self.measured_on or split) if split == "dev" else split

    @property
    def source(self) -> str:
        """What every table and figure says about where its numbers come from."""
        if not self.holds.setup:
            return f"Runs: {self.manifest.data_source}."
        return f"Profile: {self.manifest.profile}. Data: {self.manifest.data_source.rstrip('.')}."

    @cached_property
    def finalists(self) -> list[ArmResults]:
        """A search's top points on fresh seeds, best first, or else its best point."""
        if self.search is None:
            return []
        return [self.reader.arm(p.info.name) for p in self.search.confirmed or self.search.ranked[:1]]

    @property
    def pictured(self) -> list[ArmResults]:
        """The arms that figures show."""
        return [arm for arm in self.arms + self.finalists[: 1 if self.arms else None] if arm.runs]

    def measures(self, arms: list[ArmResults], split: str) -> list[Measure]:
        """Those that some arm has on this split, with the total last unless it would repeat a column."""
        found = list(dict.fromkeys(measure for arm in arms for measure in arm.shown_measures(split)))
        found += [TOTAL] if self.headlines["dev"] == TOTAL else []
        return [m for m in found if any(arm.values(m, split) or arm.undefined(m, split) for arm in arms)]

    def reference(self, arm: ArmResults) -> ArmResults | None:
        if arm.info.versus:
            return self.reader.arm(arm.info.versus)
        members = [self.reader.arm(member) for member in arm.info.members]
        return (
            best_on_dev(members, self.headlines["dev"], self.estimator, self.judge.first_seeds)
            if members
            else None
        )

    def contrast(self, terms: Terms, split: str | None = None) -> Contrast:
        """A contrast with the study's estimator, by default on the split of the main table."""
        split = split or self.split
        if self.holds.shared_seeds:
            return Contrast(terms, split, self.estimator)
        return paired_if_possible(terms, split, self.estimator)

    @cached_property
    def comparisons(self) -> dict[str, dict[str, Comparison]]:
        """By split, then by arm."""
        pairs = [(arm, reference) for arm in self.arms if (reference := self.reference(arm))]
        return {
            split: self.judge.compare(
                {a.name: self.contrast([(1.0, a), (-1.0, r)], split) for a, r in pairs}, self.headlines[split]
            )
            for split in ("dev", "test")
        }

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.arms, self.labels)

    @cached_property
    def effects(self) -> dict[Effect, Comparison | None]:
        """The main effects and then the interactions, each corrected as a family. Empty if none can be estimated."""
        found: dict[Effect, Comparison | None] = {}
        for family in map(self.grid.effects, (1, 2)):
            contrasts = {effect: self.contrast(effect.terms) for effect in family if effect.terms}
            found |= dict.fromkeys(family) | self.judge.compare(contrasts, self.headline)
        return found if any(c and c.main for c in found.values()) else {}

    @cached_property
    def across(self) -> Across | None:
        if not (self.manifest.across and self.manifest.baseline and any(arm.runs for arm in self.arms)):
            return None
        baseline = self.reader.infos[self.manifest.baseline].method
        return Across(
            self.arms, baseline, self.headline, self.split, self.estimator, self.judge, self.contrast
        )

    @cached_property
    def runners_up(self) -> dict[str, Comparison]:
        """Each other confirmed point against the chosen one."""
        if self.search is None:
            return {}
        search = self.search
        judge = Judge(
            self.judge.margin if search.measure == self.headlines["dev"] else None,
            seed_passed=self.judge.seed_passed,
        )
        return judge.compare(
            {
                arm.name: self.contrast([(1.0, arm), (-1.0, self.finalists[0])], search.split)
                for arm in self.finalists[1:]
            },
            search.measure,
        )
