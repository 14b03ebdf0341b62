"""Each factor's main effect, and the two-way interactions, as contrasts between the arms of a grid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from analysis.arms import ArmResults
from analysis.contrasts import Terms
from analysis.labels import Naming
from harness.spec.arms import level_text

MOST_INTERACTIONS = 100


@dataclass(frozen=True)
class Effect:
    """For one factor, `levels` minus `versus`. For two, how much the first's effect changes with the second."""

    factors: tuple[str, ...]
    levels: tuple[str, ...]
    versus: tuple[str, ...]
    terms: Terms = field(compare=False)
    """Empty if the grid lacks the arms to estimate it."""
    settings: int
    """Those of the other factors and the data set that it is averaged over."""
    possible: int
    """How many a whole grid would have."""


class Grid:
    """The arms that have factors, by their levels."""

    def __init__(self, arms: Sequence[ArmResults], labels: Naming) -> None:
        self.cells = {
            arm: {factor: level_text(value) for factor, value in arm.info.factors.items()}
            for arm in arms
            if arm.info.factors
        }
        self.levels = labels.levels
        self.datasets = len({arm.info.dataset for arm in self.cells})
        baseline = next(
            (cell for arm, cell in self.cells.items() if arm.name == labels.manifest.baseline), {}
        )
        self.references = {
            factor: (labels.switch(factor) or [baseline.get(factor, next(iter(levels)))])[0]
            for factor, levels in self.levels.items()
        }
        # A grid's factors and the components of `leave_one_out` are separate designs.
        self.designs = list(dict.fromkeys(tuple(cell) for cell in self.cells.values()))

    def _choices(self, order: int) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]]:
        for design in self.designs:
            for factors in itertools.combinations(design, order):
                others = ([level for level in self.levels[f] if level != self.references[f]] for f in factors)
                yield from ((design, factors, levels) for levels in itertools.product(*others))

    @property
    def too_many_interactions(self) -> bool:
        return any(itertools.islice(self._choices(2), MOST_INTERACTIONS, None))

    def effects(self, order: int) -> list[Effect]:
        """Order 1 gives the main effects, and 2 the interactions."""
        if order > 1 and self.too_many_interactions:
            return []
        return list(itertools.starmap(self._effect, self._choices(order)))

    def _effect(self, design: tuple[str, ...], factors: tuple[str, ...], levels: tuple[str, ...]) -> Effect:
        versus = tuple(self.references[factor] for factor in factors)
        signs = {
            corner: (-1) ** sum(a == b for a, b in zip(corner, versus, strict=True))
            for corner in itertools.product(*zip(levels, versus, strict=True))
        }
        rest = [factor for factor in design if factor not in factors]
        by_setting = defaultdict(list)
        for arm, cell in self.cells.items():
            if (
                arm.runs
                and tuple(cell) == design
                and (sign := signs.get(tuple(map(cell.__getitem__, factors))))
            ):
                by_setting[arm.info.dataset, *map(cell.get, rest)].append((sign, arm))
        # Only a setting with every corner counts: any other would mix in the other factors' effects.
        whole = [corners for corners in by_setting.values() if len(corners) == len(signs)]
        terms = [(sign / len(whole), arm) for corners in whole for sign, arm in corners]
        possible = self.datasets * math.prod(len(self.levels[factor]) for factor in rest)
        return Effect(factors, levels, versus, terms, len(whole), possible)
