"""Sum up each arm over all the data sets of a study with `across`."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.arms import ArmResults
from analysis.comparisons import BETTER, NO_VERDICT, UNDECIDED, WORSE, Comparison, Judge
from analysis.contrasts import Contrast, Terms
from analysis.measures import Measure
from analysis.stats.estimators import Estimator
from analysis.stats.significance import LEVEL, holm

RANKED_FROM, RANKED_ALONE_FROM = 10, 6
"""From this many data sets on, they are the sample. The second holds where there are no seeds to test on."""


class Across:
    def __init__(
        self,
        arms: Sequence[ArmResults],
        baseline: str,
        measure: Measure,
        split: str,
        estimator: Estimator,
        judge: Judge,
        contrast: Callable[[Terms], Contrast],
    ) -> None:
        self.baseline, self.measure, self._judge, self._contrast = baseline, measure, judge, contrast
        self._estimator = estimator
        self.arms = {(arm.info.method, arm.info.dataset): arm for arm in arms}
        self.methods = {arm.info.method: arm.info for arm in arms}
        self.sign = next((measure.sign(arm.tasks) for arm in arms if arm.runs), 1)
        means: dict[str, dict[str, float]] = {arm.info.dataset: {} for arm in arms}
        for (method, dataset), arm in self.arms.items():
            if values := arm.values(measure, split):
                # Rounded, so that the order in which runs were added up cannot break a tie.
                means[dataset][method] = float(f"{estimator.score(values.values()):.12g}")
        self.means = pd.DataFrame(means, index=list(self.methods), dtype=float)
        """Methods by data sets."""
        self.whole = self.means.dropna(how="all").dropna(axis="columns")
        """The data sets on which every method with any result has one. Means and ranks use only these."""

    @property
    def ranks(self) -> pd.DataFrame:
        return self.whole.rank(ascending=self.sign < 0)

    @cached_property
    def by_ranks(self) -> bool:
        """Whether verdicts come from Wilcoxon's test over the data sets, and not from the mean difference."""
        has_folds = any(repeat.fold is not None for arm in self.arms.values() for repeat in arm.runs)
        if has_folds and not self._estimator.allows_for_folds:
            return False
        alone = all(len(arm.runs) < 2 for arm in self.arms.values())
        return len(self.whole.columns) >= (RANKED_ALONE_FROM if alone else RANKED_FROM)

    @cached_property
    def gains(self) -> dict[str, pd.Series]:
        """For each other method, by data set, how much better it is than the baseline."""
        others = self.means.drop(self.baseline)
        return {
            str(m): (self.sign * (row - self.means.loc[self.baseline])).dropna()
            for m, row in others.iterrows()
        }

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Each method's mean difference from the baseline. Empty if the verdicts are by ranks."""
        datasets = list(self.whole.columns)
        if self.by_ranks or not datasets or self.baseline not in self.whole.index:
            return {}
        terms = {
            method: [
                (sign / len(datasets), self.arms[name, dataset])
                for sign, name in ((1, method), (-1, self.baseline))
                for dataset in datasets
            ]
            for method in self.whole.index.drop(self.baseline)
        }
        return self._judge.compare(
            {name: self._contrast(found) for name, found in terms.items()}, self.measure
        )

    def _signed_rank_tests(self) -> dict[str, tuple[str, float | None]]:
        from scipy.stats import wilcoxon

        gains = {method: found[found != 0].round(12) for method, found in self.gains.items() if found.any()}
        adjusted = holm([float(wilcoxon(found).pvalue) for found in gains.values()])
        return {
            method: (
                UNDECIDED if p >= LEVEL else BETTER if np.sign(found) @ found.abs().rank() > 0 else WORSE,
                p,
            )
            for (method, found), p in zip(gains.items(), adjusted, strict=True)
        }

    @cached_property
    def summary(self) -> pd.DataFrame:
        """By method: its mean, its mean rank, and its record and verdict against the baseline."""
        verdicts = {method: (c.verdict, c.p_holm) for method, c in self.comparisons.items()}
        verdicts |= self._signed_rank_tests() if self.by_ranks else {}
        rows = {}
        for method, gains in self.gains.items():
            counts = {"wins": (gains > 0).sum(), "ties": (gains == 0).sum(), "losses": (gains < 0).sum()}
            verdict, p = verdicts.get(method, (NO_VERDICT, None))
            rows[method] = counts | {"verdict": verdict, "p_holm": p}
        columns = ["wins", "ties", "losses", "verdict", "p_holm"]
        frame = pd.DataFrame(list(rows.values()), list(rows), columns).reindex(self.means.index)
        frame["verdict"] = frame["verdict"].astype(object).fillna("baseline")
        frame.insert(0, "mean", self.whole.mean(axis="columns"))
        frame.insert(1, "mean_rank", self.ranks.mean(axis="columns"))
        return frame
