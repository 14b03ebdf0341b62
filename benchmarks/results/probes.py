"""The figures that the page's prose takes from the stored runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from analysis.arms import ArmResults
from analysis.findings import Findings
from analysis.frames import difference_row, steps_frame
from analysis.measures import parse_key
from analysis.tables.cells import difference_cells, listing
from harness.metrics import ranks


@dataclass(frozen=True)
class Probe:
    """One arm of one study. Numbers are means over its seeds."""

    findings: Findings
    arm: ArmResults

    @classmethod
    def of(cls, studies: Mapping[str, Findings], study: str, arm: str) -> "Probe":
        return cls(studies[study], studies[study].reader.arm(arm))

    def _values(self, key: str) -> list[float]:
        split, measure = parse_key(key, self.arm.tasks)
        return list(self.arm.values(measure, split).values())

    def mean(self, key: str) -> str:
        return f"{fmean(self._values(key)):.3f}"

    def by_seed(self, key: str) -> str:
        return listing(f"{value:.2f}" for value in self._values(key))

    def at_epoch(self, key: str, number: int) -> str:
        return f"{fmean(result.epochs[number - 1].metrics[key] or 0 for result in self.arm.results):.3f}"

    def logged(self, name: str) -> float:
        """The mean of a training curve, such as `pcgrad/conflict_rate`."""
        steps = steps_frame(self.findings, [self.arm.name])
        return steps[steps["name"] == name].groupby("step")["value"].mean().mean()

    @property
    def difference(self) -> str:
        """In score, from its reference, with the interval."""
        row = difference_row(self.findings.comparisons["dev"][self.arm.name].main)
        (cell,) = difference_cells(pd.DataFrame([row]), "difference", 3)
        return f"{cell.text} {cell.detail}"

    @property
    def selected(self) -> str:
        return listing(str(result.selected_epoch) for result in self.arm.results)

    @property
    def qqp(self) -> dict[str, float]:
        """On dev: the share of pairs that are duplicates, the share `called` so, and how the probabilities rank."""
        found = []
        for seed in self.arm.runs:
            frame = self.findings.reader.predictions(self.arm.name, seed).query(
                "split == 'dev' and task == 'qqp'"
            )
            chance, true = np.stack(frame["probabilities"])[:, 1], frame["label"].to_numpy() == 1
            found.append(
                {
                    "duplicates": true.mean(),
                    "called": frame["prediction"].mean(),
                    "spread": chance.std(),
                    "auc": (ranks(chance)[true].mean() - (true.sum() + 1) / 2) / (~true).sum(),
                }
            )
        return {name: fmean(row[name] for row in found) for name in found[0]}
