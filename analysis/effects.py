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
    """A main effect or a two-way interaction.

    For one factor, the effect is the score at `levels` minus the score at `versus`. For two factors, it is how
    much the first factor's effect changes with the second factor.
    """

    factors: tuple[str, ...]
    levels: tuple[str, ...]
    versus: tuple[str, ...]
    terms: Terms = field(compare=False)
    """The weighted arms. Empty if the grid lacks the arms to estimate the effect."""
    settings: int
    """How many settings of the other factors and of the data set the effect is averaged over."""
    possible: int
    """How many such settings a full grid would have."""


class Grid:
    """The arms that have factors, and the effects that can be estimated from these arms.

    Args:
        arms: The study's named arms.
        labels: The study's factors and their levels.
        from_baseline: Whether an on/off factor is compared with the baseline's level, and not with off.
    """

    def __init__(self, arms: Sequence[ArmResults], labels: Naming, from_baseline: bool = False) -> None:
        self.cells = {
            arm: {factor: level_text(value) for factor, value in arm.info.factors.items()}
            for arm in arms
            if arm.info.factors
        }
        """Each arm's level of each factor."""
        self.levels = labels.levels
        self.datasets = len({arm.info.dataset for arm in self.cells})
        baseline = next(
            (cell for arm, cell in self.cells.items() if arm.name == labels.manifest.baseline), {}
        )
        self.references: dict[str, str] = {}
        """For each factor, the level that the factor's other levels are compared with."""
        for factor, levels in self.levels.items():
            switch = labels.switch(factor)
            if switch is None:
                self.references[factor] = baseline.get(factor, next(iter(levels)))
            elif from_baseline:
                self.references[factor] = baseline.get(factor, switch.off)
            else:
                self.references[factor] = switch.off
        self.designs = list(dict.fromkeys(tuple(cell) for cell in self.cells.values()))
        """The sets of factors that vary together. A grid and the components of `leave_one_out` are two designs."""

    def _other_levels(self, factor: str) -> list[str]:
        return [level for level in self.levels[factor] if level != self.references[factor]]

    def _choices(self, order: int) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]]:
        """Yield the (design, factors, levels) of each effect. `order` is 1 for main effects, and 2 for interactions."""
        for design in self.designs:
            for factors in itertools.combinations(design, order):
                for levels in itertools.product(*map(self._other_levels, factors)):
                    yield design, factors, levels

    @property
    def too_many_interactions(self) -> bool:
        return any(itertools.islice(self._choices(2), MOST_INTERACTIONS, None))

    def effects(self, order: int) -> list[Effect]:
        """The main effects for order 1, and the two-way interactions for order 2, unless there are too many."""
        if order > 1 and self.too_many_interactions:
            return []
        return list(itertools.starmap(self._effect, self._choices(order)))

    def _effect(self, design: tuple[str, ...], factors: tuple[str, ...], levels: tuple[str, ...]) -> Effect:
        versus = tuple(self.references[factor] for factor in factors)
        # A corner has each factor at its level or at its reference. Each reference flips the corner's sign.
        signs = {
            corner: (-1) ** sum(level == reference for level, reference in zip(corner, versus, strict=True))
            for corner in itertools.product(*zip(levels, versus, strict=True))
        }
        rest = [factor for factor in design if factor not in factors]
        by_setting = defaultdict(list)
        for arm, cell in self.cells.items():
            if not arm.runs or tuple(cell) != design:
                continue
            corner = tuple(cell[factor] for factor in factors)
            if corner in signs:
                by_setting[arm.info.dataset, *map(cell.get, rest)].append((signs[corner], arm))
        # Only a setting with every corner counts: any other would mix in the other factors' effects.
        complete = [corners for corners in by_setting.values() if len(corners) == len(signs)]
        terms = [(sign / len(complete), arm) for corners in complete for sign, arm in corners]
        possible = self.datasets * math.prod(len(self.levels[factor]) for factor in rest)
        return Effect(factors, levels, versus, terms, len(complete), possible)
