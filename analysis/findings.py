"""Turn a study's record into arms, comparisons and a search's results, which `frames.py` then tabulates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from analysis.across import Across
from analysis.arms import ArmReader, ArmResults, counted
from analysis.comparisons import Comparison, Judge, best_on_dev
from analysis.contrasts import Contrast, Terms, paired_if_possible
from analysis.effects import Effect, Grid
from analysis.measures import TOTAL, Measure, headline
from analysis.search import read_search
from analysis.stats.estimators import ESTIMATORS, Estimator
from analysis.tuning import read_tuned_arms
from harness.records import StudyRecord

SPLITS = ("dev", "test")


class Findings:
    """All that is computed about one study. Each part is computed once, and the costly ones only on first use.

    Args:
        study: The study's record, from any source.
        estimator: Gives every arm its score, and every contrast its value and its test. None takes the study's.
    """

    def __init__(self, study: StudyRecord, estimator: Estimator | None = None) -> None:
        self.study = study
        self.estimator = estimator or ESTIMATORS[study.manifest.aggregate]
        self.manifest = study.manifest
        self.holds = study.manifest.holds
        self.has_folds = any(trial.fold is not None for trial in study.trials)
        self.reader = ArmReader(study)
        self.labels = self.reader.labels
        self.style = self.labels.style
        self.tuned = read_tuned_arms(self.reader.infos, self.reader.trials)
        """The search of each tuned arm, by arm name."""
        self.judge = replace(Judge.from_manifest(self.manifest), tuned=self.tuned)
        self.search = read_search(self.reader, self.estimator)

        arms = [self.reader.arm(info.name) for info in study.manifest.arms if info.role == "arm"]
        task_sets = [arm.tasks for arm in arms or self.finalists]
        if not any(task_sets):
            task_sets += [search.tasks for search in self.tuned.values()]
        self.tasks = next(filter(None, task_sets), {})
        """The tasks of the first arm that has any result."""
        self.headlines = {split: headline(task_sets, split) for split in SPLITS}
        """The measure that verdicts are about, by split."""
        self.measured_on = next((task.measured_on for tasks in task_sets for task in tasks.values()), "")
        """The split that a user's objective was really measured on, if that is `test` or `train`. Otherwise "".

        Such an objective is still stored under dev.
        """
        self.split = "dev" if self.measured_on == "test" else self.manifest.report_on
        """The split of the main table."""
        self.headline = self.headlines[self.split]
        """The measure that the main table's verdicts are about."""
        self.arms = self._in_order(arms)
        """The named arms, in the order of the main table's rows."""

    @cached_property
    def has_failures(self) -> bool:
        """Whether some run of a named arm has failed."""
        return any(arm.failed for arm in self.arms)

    @property
    def target(self) -> tuple[str, float] | None:
        """The (metric, value to reach) of a study that scores runs by their steps to a target. Otherwise None."""
        return next((task.target for task in self.tasks.values()), None)

    @cached_property
    def is_incomplete(self) -> bool:
        """Whether the scores leave out some run of a named arm: one that has yet to end, or one that failed."""
        if self.has_failures and not self.estimator.ranks_failures:
            return True
        return any(len(arm.ended) < arm.planned for arm in self.arms)

    def counted(self, arm: ArmResults, measure: Measure, split: str) -> list[float]:
        """The values that an arm's score is made of. If the estimator ranks failures, each lost run is an infinity."""
        return list(counted(arm, measure, split, self.estimator, arm.tasks or self.tasks).values())

    def _names_by_score(self, arms: list[ArmResults]) -> list[str]:
        """The names of the arms that have results, best first. A method is ranked by its mean over the data sets."""
        merits = defaultdict(list)
        for arm in arms:
            if values := self.counted(arm, self.headline, self.split):
                merit = self.headline.sign(arm.tasks or self.tasks) * self.estimator.score(values)
                merits[arm.info.method or arm.name].append(merit)
        return sorted(merits, key=lambda name: -fmean(merits[name]))

    def _in_order(self, arms: list[ArmResults]) -> list[ArmResults]:
        """The arms in the order that `table.order` asks for. The arms of one data set stay together."""
        order: Sequence[str] = self.style.order
        if order == "score":
            order = self._names_by_score(arms)
        places = {name: place for place, name in enumerate(order)}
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
        """What captions call a split. Results that are stored under dev may have been measured on another split."""
        if split == "dev" and self.measured_on:
            return self.measured_on
        return split

    @property
    def source(self) -> str:
        """The sentence with which a table says where the numbers come from."""
        if not self.holds.setup:
            return f"Runs: {self.manifest.data_source}."
        data = f"Data: {self.manifest.data_source.rstrip('.')}."
        return f"Profile: {self.manifest.profile}. {data}" if self.holds.profile else data

    @property
    def scale_warning(self) -> str:
        """The `source` sentence if a profile has scaled the study down, and otherwise "".

        Figures and LaTeX tables show this warning, and so name the profile and the data only for a scaled-down study.
        """
        if self.holds.setup and self.manifest.profile != "full":
            return self.source
        return ""

    @property
    def has_looks(self) -> bool:
        """Whether seeds or points were added as results came in, so that intervals are corrected and wider than 95%."""
        return bool(self.judge.looks) or any(search.tuning.max_trials for search in self.tuned.values())

    @cached_property
    def finalists(self) -> list[ArmResults]:
        """A search's confirmed points, best first. With no confirmation yet, only the search's best point."""
        if self.search is None:
            return []
        points = self.search.confirmed or self.search.ranked[:1]
        return [self.reader.arm(point.info.name) for point in points]

    @property
    def pictured(self) -> list[ArmResults]:
        """The arms that figures show: the named arms and a search's winner, or else all of a search's finalists."""
        arms = [*self.arms, *self.finalists[:1]] if self.arms else self.finalists
        return [arm for arm in arms if arm.runs]

    def measures(self, arms: list[ArmResults], split: str) -> list[Measure]:
        """The measures to show for these arms on a split. The total comes last, unless it would repeat a column."""
        measures = list(dict.fromkeys(measure for arm in arms for measure in arm.shown_measures(split)))
        if self.headlines["dev"] == TOTAL:
            measures.append(TOTAL)
        return [
            measure
            for measure in measures
            if any(arm.values(measure, split) or arm.undefined(measure, split) for arm in arms)
            or (self.target and split == "dev" and measure == self.headline)
        ]

    def reference(self, arm: ArmResults) -> ArmResults | None:
        """The arm that `arm` is compared with, or None for a baseline. An ensemble's default is its best member."""
        if arm.info.versus:
            return self.reader.arm(arm.info.versus)
        if not arm.info.members:
            return None
        members = [self.reader.arm(member) for member in arm.info.members]
        return best_on_dev(members, self.headlines["dev"], self.estimator, self.judge.first_seeds)

    def contrast(self, terms: Terms, split: str | None = None) -> Contrast:
        """A contrast with the study's estimator, by default on the split of the main table."""
        split = split or self.split
        if self.holds.shared_seeds:
            return Contrast(terms, split, self.estimator)
        return paired_if_possible(terms, split, self.estimator)

    @cached_property
    def comparisons(self) -> dict[str, dict[str, Comparison]]:
        """Each arm's comparison with the arm's reference, by split and then by arm name."""
        terms = {}
        for arm in self.arms:
            if reference := self.reference(arm):
                terms[arm.name] = [(1.0, arm), (-1.0, reference)]
        by_split = {}
        for split in SPLITS:
            contrasts = {name: self.contrast(pair, split) for name, pair in terms.items()}
            by_split[split] = self.judge.compare(contrasts, self.headlines[split])
        return by_split

    @cached_property
    def package_versions(self) -> dict[str, dict[str, list[str]]]:
        """By package and version, the labels of the arms in which some run imported that version."""
        found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        for arm in self.pictured:
            for result in arm.results:
                for package, version in result.packages.items():
                    found[package][version][arm.label] = None
        return {
            package: {version: list(arms) for version, arms in found[package].items()}
            for package in sorted(found, key=str.lower)
        }

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.arms, self.labels)

    @cached_property
    def effects(self) -> dict[Effect, Comparison | None]:
        """The main effects and then the interactions, each corrected as a family.

        An effect that the grid lacks the arms for has None. The dict is empty if no effect can be estimated.
        An on/off factor's effect is that of switching it on.
        """
        return self._judged_effects(self.grid)

    @cached_property
    def shown_effects(self) -> dict[Effect, Comparison | None]:
        """`effects` as changes from the baseline, so that they have the signs of the main table's differences."""
        grid = Grid(self.arms, self.labels, from_baseline=True)
        if grid.references == self.grid.references:
            return self.effects
        return self._judged_effects(grid)

    def _judged_effects(self, grid: Grid) -> dict[Effect, Comparison | None]:
        effects: dict[Effect, Comparison | None] = {}
        for order in (1, 2):
            family = grid.effects(order)
            contrasts = {effect: self.contrast(effect.terms) for effect in family if effect.terms}
            comparisons = self.judge.compare(contrasts, self.headline)
            effects |= {effect: comparisons.get(effect) for effect in family}
        if not any(comparison and comparison.main for comparison in effects.values()):
            return {}
        return effects

    @cached_property
    def across(self) -> Across | None:
        """The summary over data sets. None without `across`, a baseline and at least one result."""
        if not (self.manifest.across and self.manifest.baseline and any(arm.runs for arm in self.arms)):
            return None
        baseline = self.reader.infos[self.manifest.baseline].method
        return Across(
            self.arms, baseline, self.headline, self.split, self.estimator, self.judge, self.contrast
        )

    @cached_property
    def runners_up(self) -> dict[str, Comparison]:
        """Each of a search's other finalists compared with the chosen point, by arm name."""
        search = self.search
        if search is None:
            return {}
        # The margin is in the headline's units, so it says nothing about another objective.
        margin = self.judge.margin if search.measure == self.headlines["dev"] else None
        contrasts = {
            arm.name: self.contrast([(1.0, arm), (-1.0, self.finalists[0])], search.split)
            for arm in self.finalists[1:]
        }
        return Judge(margin, seed_passed=self.judge.seed_passed).compare(contrasts, search.measure)
