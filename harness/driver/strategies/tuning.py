"""Tune every arm alike, run each arm's best point on fresh seeds, and add points or seeds to the open comparisons.

The comparisons are tested only when every trial has ended, so the outcome does not depend on the workers or on the
order in which trials end. After an interruption, the strategy retraces all its looks from the store.
"""

import math
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from harness.driver.plan import Plan, PlannedArm
from harness.driver.runs import Run, StudyRuns
from harness.driver.strategies.arm_search import ArmSearch
from harness.driver.strategies.base import Storage
from harness.driver.strategies.fixed_seeds import FixedSeeds
from harness.records import ArmInfo, TuningInfo, seed_order
from harness.wording import first_few

if TYPE_CHECKING:
    from analysis.comparisons import Comparison


class Tuning(FixedSeeds):
    """The strategy of a study with `tune`. The arms of one data set have equal numbers of points, and grow together."""

    def __init__(self, plan: Plan, storage: Storage) -> None:
        from analysis.stats.decisions import planned_looks
        from analysis.stats.luck import point_looks

        super().__init__(plan, storage)
        file = plan.study.file
        assert file.tune
        self._point_looks = list(point_looks(file.tune.trials, file.tune.max_trials))
        """The number of points that an arm has at each look."""
        self._seed_looks = [len(plan.study.seeds)]
        if file.max_seeds:
            self._seed_looks = [look.seeds for look in planned_looks(len(plan.study.seeds), file.max_seeds)]
        self._as_written = {arm.info.name: arm for arm in plan.arms}
        self._wanted_points = {arm.info.dataset: file.tune.trials for arm in plan.arms}
        """How many points each tuned arm is to have, by data set."""
        self._searches: dict[str, ArmSearch] = {}
        """Each tuned arm's search, by arm name. Empty until Optuna's database is open."""
        self._has_ended = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.tuned)

    @property
    def done(self) -> bool:
        return self._has_ended

    def start(self, study: StudyRuns) -> None:
        self.study = study
        for name, arm in self._as_written.items():
            study.relist(arm.info.model_copy(update={"trials": {}, "tuning": self._tuning_info(name)}))
        self._add_seeds({name: self._seed_looks[0] for name in study.arms if name not in self.plan.tuned})

    def advance(self, study: StudyRuns) -> None:
        is_first_turn = not self._searches
        if is_first_turn:
            self._searches = {
                name: ArmSearch(study, search, self.storage()) for name, search in self.plan.tuned.items()
            }
        if is_first_turn or study.changed:
            self._go_on()
        if self._must_choose_now():
            self._choose_early()

    def _go_on(self) -> None:
        """Start every point and seed that can start now, and test the comparisons whenever all runs have ended.

        Results from the store are complete at once, so one call may pass through several looks.
        """
        while not self._has_ended:
            self._draw_points()
            self._choose_among_ended()
            if any(run.state == "unfinished" for run in reversed(self.study.runs)):
                return
            self._has_ended = not self._take_look()

    # Points

    def _wanted(self, name: str) -> int:
        """How many points an arm is to have."""
        wanted = self._wanted_points[self._as_written[name].info.dataset]
        return int(min(wanted, self._searches[name].size))

    def _draw_points(self) -> None:
        """Start points in turn, one for each arm, so that an unfinished study has tuned its arms alike."""
        has_drawn = True
        while has_drawn:
            has_drawn = False
            for name, search in self._searches.items():
                search.follow()
                has_drawn |= search.draw(self._wanted(name))

    def _tuning_info(self, name: str) -> TuningInfo | None:
        """The record of an arm's tuning before any point is chosen. None for an arm that is not tuned."""
        tune = self.plan.study.file.tune
        if tune is None or name not in self.plan.tuned:
            return None
        space = self.plan.tuned[name].space
        size = int(space.size) if math.isfinite(space.size) else None
        return TuningInfo(
            space=space.summary(),
            trials=tune.trials,
            max_trials=tune.max_trials,
            size=size,
            is_provisional=True,
        )

    def _tuning_of(self, name: str) -> TuningInfo:
        tuning = self.study.arms[name].tuning
        assert tuning
        return tuning

    def _choose_among_ended(self) -> None:
        """Choose the settings of each arm whose points have just ended, and start those settings on fresh seeds."""
        ready = [
            name
            for name, search in self._searches.items()
            if self._tuning_of(name).is_provisional and search.ended >= self._wanted(name)
        ]
        self._choose({name: self._wanted(name) for name in ready})

    def _choose(self, counts: dict[str, int]) -> list[Run]:
        """Set each arm to the best of its first `counts[arm]` points, and return the new runs on fresh seeds."""
        for name, count in counts.items():
            search, info = self._searches[name], self.study.arms[name]
            update = {"points": count, "is_provisional": count < self._wanted(name)}
            info = info.model_copy(update={"tuning": self._tuning_of(name).model_copy(update=update)})
            best = search.best(count)
            if best and best.number != info.number:
                params = search.search.space.settings(best.draw)
                info = info.model_copy(update={"number": best.number, "params": params, "trials": {}})
            self.study.relist(info)
        chosen = [name for name in counts if self.study.arms[name].number is not None]
        return self._add_seeds(dict.fromkeys(chosen, self._seed_looks[0]))

    def _must_choose_now(self) -> bool:
        """Whether so little budget is left that the best points so far must be run on fresh seeds now.

        Without runs on fresh seeds, the command would end with no table.
        """
        budget = self.plan.options.budget
        waiting = [name for name in self._searches if not self._tuning_of(name).points]
        if not waiting or math.isinf(budget.seconds):
            return False
        trials = len(waiting) * len(self.plan.repeats(range(self._seed_looks[0])))
        rounds = math.ceil(trials / self.study.dispatcher.slots) + 1
        return budget.left < min(1.25 * rounds * self.study.expected_seconds(), budget.seconds / 2)

    def _choose_early(self) -> None:
        """Run the best points so far on fresh seeds, ahead of further points. This changes none of the points."""
        for dataset in self._wanted_points:
            names = self._tuned_on(dataset)
            waiting = [name for name in names if not self._tuning_of(name).points]
            count = min((self._searches[name].ended for name in waiting), default=0)
            if all(self._searches[name].best(count) for name in waiting):
                runs = self._choose(dict.fromkeys(waiting, count))
                self.study.dispatcher.move_to_front(sorted(runs, key=lambda run: run.place))

    def _tuned_on(self, dataset: str) -> list[str]:
        return [name for name in self.plan.tuned if self._as_written[name].info.dataset == dataset]

    # Seeds

    def _add_seeds(self, counts: dict[str, int]) -> list[Run]:
        """Start the runs that each arm lacks to have `counts[arm]` seeds, and return those runs."""
        arms = []
        for name, count in counts.items():
            present = _seeds_of(self.study.arms[name])
            missing = [seed for seed in seed_order(self.plan.study.seeds, count) if seed not in present]
            if missing:
                arms.append(self._planned(name, missing))
        return self._start_runs(self.study, arms, seed_order(self.plan.study.seeds, self._seed_looks[-1]))

    def _planned(self, name: str, seeds: list[int]) -> PlannedArm:
        """Prepare the trials of the arm `name` on `seeds`. A tuned arm gets the settings of its chosen point."""
        arm, info = self.plan.study.arms[name], self.study.arms[name]
        if info.number is None:
            return self.plan.arm(arm, seeds)
        search = self._searches[name]
        overrides = search.search.space.overrides(search.points[info.number].draw)
        planned = self.plan.arm(search.search.point(name, overrides), seeds)
        as_run = {
            key: getattr(planned.info, key) for key in ("recipe", "typed_keys", "select", "picks", "trials")
        }
        return replace(planned, info=info.model_copy(update=as_run))

    # Looks

    def _take_look(self) -> bool:
        """Test the comparisons, and give the undecided ones more points or more seeds. Returns whether any got more."""
        from analysis.findings import Findings

        findings = Findings(self.study.record())
        growing: dict[str, int] = {}
        more_seeds: dict[str, int] = {}
        for comparison in findings.comparisons[findings.split].values():
            names = self._trained_arms(comparison)
            dataset = comparison.arm.info.dataset
            points, seeds = self._next_points(dataset), self._next_seeds(names)
            if points and comparison.wants_points(can_add_seeds=seeds is not None):
                growing[dataset] = points
            elif seeds and comparison.wants_seeds:
                more_seeds |= {name: max(seeds, more_seeds.get(name, 0)) for name in names}
        for dataset, points in growing.items():
            self._grow(dataset, points)
        # Seeds would be wasted on settings that more points may replace.
        more_seeds = {
            name: seeds for name, seeds in more_seeds.items() if self.study.arms[name].dataset not in growing
        }
        if any(run.state == "unfinished" for run in self._add_seeds(more_seeds)):
            self._say(f"Adding seeds to {first_few(more_seeds)}.")
        return bool(growing or more_seeds)

    def _trained_arms(self, comparison: "Comparison") -> list[str]:
        """The names of a comparison's arms, where an ensemble stands for its members."""
        return [name for arm in comparison.contrast.arms for name in arm.info.members or [arm.name]]

    def _next_points(self, dataset: str) -> int | None:
        """The number of points at a data set's next look. None if there is none, or if every space is exhausted."""
        wanted = self._wanted_points[dataset]
        if all(self._searches[name].size <= wanted for name in self._tuned_on(dataset)):
            return None
        return next((count for count in self._point_looks if count > wanted), None)

    def _next_seeds(self, names: list[str]) -> int | None:
        """The number of seeds at the next look of a comparison between these arms. None after the last look."""
        fewest = min(len(_seeds_of(self.study.arms[name])) for name in names)
        return next((count for count in self._seed_looks if count > fewest > 0), None)

    def _grow(self, dataset: str, points: int) -> None:
        self._wanted_points[dataset] = points
        names = self._tuned_on(dataset)
        for name in names:
            tuning = self._tuning_of(name).model_copy(update={"is_provisional": True})
            self.study.relist(self.study.arms[name].model_copy(update={"tuning": tuning}))
        self._say(f"Going on to {points} points for {first_few(names)}.")

    def _say(self, text: str) -> None:
        self.plan.trainer.workspace.say(text)

    # Forecasts

    def _trial_bounds(self, name: str) -> tuple[int, int]:
        """The fewest and the most trials that an arm can get. Each look at more points may choose other settings."""
        fewest, most = self._seed_looks[0], self._seed_looks[-1]
        if name in self.plan.tuned:
            counts = sorted(
                {int(min(count, self.plan.tuned[name].space.size)) for count in self._point_looks}
            )
            fewest, most = counts[0] + fewest, counts[-1] + len(counts) * most
        folds = len(self.plan.repeats([0]))
        return folds * fewest, folds * most

    @property
    def seconds_to_come(self) -> float:
        if self._has_ended:
            return 0.0
        seconds = 0.0
        for name, arm in self._as_written.items():
            if not arm.trials:
                continue
            samples = self.plan.tuned[name].extremes if name in self.plan.tuned else [arm.first_trial]
            left = self._trial_bounds(name)[1]
            if name in self._searches:
                points = sum(len(point.runs) for point in self._searches[name].points)
                left -= points + len(self.study.arms[name].trials)
            seconds += left * fmean(trial.cost.seconds for trial in samples)
        return seconds

    def forecast(self) -> str:
        bounds = [self._trial_bounds(name) for name, arm in self._as_written.items() if arm.trials]
        fewest, most = map(sum, zip(*bounds, strict=True))
        sizes = [search.space.size for search in self.plan.tuned.values()]
        points = _span(int(min(self._point_looks[0], *sizes)), int(min(self._point_looks[-1], max(sizes))))
        seeds = _span(self._seed_looks[0], self._seed_looks[-1])
        trials = f"at least {fewest:,} trials, and at most {most:,}"
        if fewest == most:
            trials = f"{fewest:,} trials"
        return (
            f"Each tuned arm tries {points} point(s), and runs the best on {seeds} fresh seed(s): "
            f"{trials}, counting those that are stored."
        )


def _span(fewest: int, most: int) -> str:
    return str(fewest) if fewest == most else f"{fewest} to {most}"


def _seeds_of(arm: ArmInfo) -> set[int]:
    return {repeat.seed for repeat in arm.trials}
