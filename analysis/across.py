"""Sum up each method over all the data sets of a study with `across`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.arms import ArmResults, counted
from analysis.comparisons import BETTER, NO_VERDICT, UNDECIDED, WORSE, Comparison, Judge
from analysis.contrasts import Contrast, Terms
from analysis.measures import Measure
from analysis.stats.estimators import Estimator, Median
from analysis.stats.significance import LEVEL, holm

RANKED_FROM = 10
"""With this many data sets or more, the data sets are the sample that verdicts rest on."""
RANKED_WITHOUT_SEEDS_FROM = 6
"""The threshold that replaces `RANKED_FROM` where each arm has a single run, and so no seeds to test on."""


class Across:
    """The methods of a study, compared over all data sets. An arm is one method on one data set.

    Args:
        arms: All named arms.
        baseline: The method that the others are compared with.
        measure: The measure to compare on.
        split: The split to compare on.
        estimator: Gives each arm its score.
        judge: Gives the verdicts on mean differences.
        make_contrast: Builds a contrast on `split` from weighted arms.
    """

    def __init__(
        self,
        arms: Sequence[ArmResults],
        baseline: str,
        measure: Measure,
        split: str,
        estimator: Estimator,
        judge: Judge,
        make_contrast: Callable[[Terms], Contrast],
    ) -> None:
        self.baseline, self.measure = baseline, measure
        self._estimator, self._judge, self._make_contrast = estimator, judge, make_contrast
        self.arms = {(arm.info.method, arm.info.dataset): arm for arm in arms}
        self.methods = {arm.info.method: arm.info for arm in arms}
        self.sign = next((measure.sign(arm.tasks) for arm in arms if arm.runs), 1)
        self._split = split
        self.scores = self._scores_by(estimator)
        """Each arm's score, by method and data set. Infinite where lost runs, ranked last, make up the score."""
        self.complete = self.scores.dropna(how="all").dropna(axis="columns")
        """The part of `scores` that has no gaps, which is all that means and ranks use.

        Methods with no result at all are dropped first, and then every data set that a remaining method lacks.
        """

    def _scores_by(self, estimator: Estimator) -> pd.DataFrame:
        tasks = next((arm.tasks for arm in self.arms.values() if arm.tasks), {})
        scores: dict[str, dict[str, float]] = {dataset: {} for _, dataset in self.arms}
        for (method, dataset), arm in self.arms.items():
            if values := counted(arm, self.measure, self._split, estimator, arm.tasks or tasks):
                # Rounded, so that the order in which runs were added up cannot break a tie.
                scores[dataset][method] = float(f"{estimator.score(values.values()):.12g}")
        return pd.DataFrame(scores, index=list(self.methods), dtype=float)

    @property
    def ranks(self) -> pd.DataFrame:
        """Each method's rank on each complete data set, where 1 is the best."""
        return self.complete.rank(ascending=self.sign < 0)

    @cached_property
    def by_ranks(self) -> bool:
        """Whether verdicts come from Wilcoxon's test over the data sets, and not from the mean difference."""
        has_folds = any(repeat.fold is not None for arm in self.arms.values() for repeat in arm.runs)
        if has_folds and not self._estimator.allows_for_folds:
            return False
        datasets = len(self.complete.columns)
        if all(len(arm.runs) < 2 for arm in self.arms.values()):
            return datasets >= RANKED_WITHOUT_SEEDS_FROM
        return datasets >= RANKED_FROM

    @cached_property
    def gains(self) -> dict[str, pd.Series]:
        """How much better each other method is than the baseline, by method and then by data set."""
        return self._gains_in(self.scores)

    def _gains_in(self, scores: pd.DataFrame) -> dict[str, pd.Series]:
        baseline, others = scores.loc[self.baseline], scores.drop(self.baseline)
        return {str(method): (self.sign * (row - baseline)).dropna() for method, row in others.iterrows()}

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Each method's mean difference from the baseline. Empty if the verdicts are by ranks."""
        datasets = list(self.complete.columns)
        if self.by_ranks or not datasets or self.baseline not in self.complete.index:
            return {}

        def terms(method: str, sign: int) -> list[tuple[float, ArmResults]]:
            return [(sign / len(datasets), self.arms[method, dataset]) for dataset in datasets]

        contrasts = {
            method: self._make_contrast(terms(method, 1) + terms(self.baseline, -1))
            for method in self.complete.index.drop(self.baseline)
        }
        return self._judge.compare(contrasts, self.measure)

    def _verdicts(self) -> dict[str, tuple[str, float | None]]:
        """The verdict and the corrected p value of each method that could be tested."""
        if not self.by_ranks:
            return {method: (found.verdict, found.p_holm) for method, found in self.comparisons.items()}
        return self._rank_verdicts | dict.fromkeys(self.resting_on_survivors, (NO_VERDICT, None))

    @cached_property
    def _rank_verdicts(self) -> dict[str, tuple[str, float | None]]:
        return _signed_rank_tests(self.gains)

    @cached_property
    def resting_on_survivors(self) -> list[str]:
        """The methods whose verdict by ranks may be due to leaving out lost runs.

        Such a verdict favours a side that lost runs, and no longer holds once the lost runs are ranked last.
        """
        losing = {method for (method, _), arm in self.arms.items() if arm.lost(self.measure, self._split)}
        if not (self.by_ranks and losing) or self._estimator.ranks_failures:
            return []
        second = _signed_rank_tests(self._gains_in(self._scores_by(Median())))
        doubtful = []
        for method, (verdict, _) in self._rank_verdicts.items():
            winner = {BETTER: method, WORSE: self.baseline}.get(verdict)
            if winner in losing and second.get(method, (NO_VERDICT, None))[0] != verdict:
                doubtful.append(method)
        return doubtful

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each method: the mean score, the mean rank, and the wins and verdict against the baseline."""
        verdicts, rows = self._verdicts(), {}
        for method, gains in self.gains.items():
            counts = {"wins": (gains > 0).sum(), "ties": (gains == 0).sum(), "losses": (gains < 0).sum()}
            verdict, p_value = verdicts.get(method, (NO_VERDICT, None))
            rows[method] = counts | {"verdict": verdict, "p_holm": p_value}
        columns = ["wins", "ties", "losses", "verdict", "p_holm"]
        frame = pd.DataFrame(list(rows.values()), list(rows), columns).reindex(self.scores.index)
        frame["verdict"] = frame["verdict"].astype(object).fillna("baseline")
        frame.insert(0, "mean", self.complete.mean(axis="columns"))
        frame.insert(1, "mean_rank", self.ranks.mean(axis="columns"))
        return frame


def _signed_rank_tests(by_method: Mapping[str, pd.Series]) -> dict[str, tuple[str, float | None]]:
    """The verdict and the corrected p value of each method that has any gain or loss."""
    from scipy.stats import wilcoxon

    untied = {method: gains[gains != 0].round(12) for method, gains in by_method.items() if gains.any()}
    p_values = holm([float(wilcoxon(gains).pvalue) for gains in untied.values()])
    return {
        method: (_signed_rank_verdict(gains, p_value), p_value)
        for (method, gains), p_value in zip(untied.items(), p_values, strict=True)
    }


def _signed_rank_verdict(gains: pd.Series, p_value: float) -> str:
    if p_value >= LEVEL:
        return UNDECIDED
    signed_rank_sum = np.sign(gains) @ gains.abs().rank()
    return BETTER if signed_rank_sum > 0 else WORSE
