"""What tables and figures call arms, factors, levels and measures."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from analysis.measures import TOTAL, Measure, task_label
from analysis.settings import show_value
from harness.records import ArmInfo, Manifest
from harness.spec.arms import level_text, short_names
from harness.spec.study_file import TableStyle


class SwitchLevels(NamedTuple):
    """The two levels of an on/off factor, as the user spelt them."""

    off: str
    on: str


SWITCHES = (("false", "true"), ("off", "on"), ("no", "yes"))


def switch_of(levels: Iterable[str]) -> SwitchLevels | None:
    """The levels that mean off and on, or None if these are not the levels of an on/off factor."""
    spellings = {level.lower(): level for level in levels}
    for off, on in SWITCHES:
        if spellings.keys() <= {off, on}:
            return SwitchLevels(spellings.get(off, off), spellings.get(on, on))
    return None


class Naming:
    """The labels of one study. A label from the study's `table.labels` wins over any default."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.style = TableStyle.model_validate(manifest.table)
        self.levels: dict[str, dict[str, object]] = {}
        """Each level's value, by factor and then by the level as text."""
        for arm in manifest.arms:
            for factor, value in arm.factors.items():
                self.levels.setdefault(factor, {})[level_text(value)] = value
        self.short = short_names(list(self.levels))
        """Each factor's short name, by the factor's full key."""

    def lookup(self, *names: str, default: str | None = None) -> str:
        """The user's label for the first of `names` that has a label.

        If no name has one, the result is `default` or, without a default, the last name.
        """
        for name in names:
            if name in self.style.labels:
                return self.style.labels[name]
        return names[-1] if default is None else default

    def task(self, task: str) -> str:
        return self.lookup(task, default=task_label(task))

    def switch(self, factor: str) -> SwitchLevels | None:
        """The levels for off and on of an on/off factor. None for any other factor."""
        return switch_of(self.levels[factor])

    def is_on(self, factor: str, level: str) -> bool:
        """Whether the factor is an on/off factor, and this is the level for on."""
        switch = self.switch(factor)
        return switch is not None and level == switch.on

    def factor(self, factor: str) -> str:
        return self.lookup(factor, self.short[factor])

    def level(self, factor: str, level: str) -> str:
        if self.switch(factor):
            return "on" if self.is_on(factor, level) else "off"
        rounded = {text: show_value(value) for text, value in self.levels[factor].items()}
        # Rounding must not make two levels look alike.
        are_distinct = len(set(rounded.values())) == len(rounded)
        default = rounded[level] if are_distinct else level
        return self.lookup(f"{factor}={level}", f"{self.short[factor]}={level}", level, default=default)

    def method(self, arm: ArmInfo) -> str:
        """An arm's label without the data set. An arm of a grid is spelt out, as in "augment, no mixup, lr 0.1"."""
        name = arm.method or arm.name
        return self.lookup(name, default=self._spelt_out(name, arm.factors))

    def _spelt_out(self, name: str, factors: dict[str, object]) -> str:
        left_out = [factor for factor, value in factors.items() if value is False]
        if name.startswith("without ") and left_out:
            return f"without {self.factor(left_out[0])}"
        if not factors or "=" not in name:
            return name
        levels = {factor: level_text(value) for factor, value in factors.items()}
        if len(levels) > 2 and all(map(self.switch, levels)):
            switched_on = [
                self.factor(factor) for factor, level in levels.items() if self.is_on(factor, level)
            ]
            return " + ".join(switched_on) or "all off"
        return ", ".join(self._factor_at_level(factor, level) for factor, level in levels.items())

    def _factor_at_level(self, factor: str, level: str) -> str:
        if not self.switch(factor):
            return f"{self.factor(factor)} {self.level(factor, level)}"
        if self.is_on(factor, level):
            return self.factor(factor)
        return f"no {self.factor(factor)}"

    @cached_property
    def arms(self) -> dict[str, str]:
        """Each arm's label with the data set, by arm name. No two labels are equal."""
        labels, seen = {}, Counter[str]()
        for arm in self.manifest.arms:
            label = self.method(arm)
            if arm.dataset:
                label += f" on {self.lookup(arm.dataset)}"
            seen[label] += 1
            if seen[label] > 1:
                label += f" ({seen[label]})"
            labels[arm.name] = label
        return labels

    def heading(self, measure: Measure) -> tuple[str, str]:
        """The two lines of a measure's column heading: the title, and the unit, which may be empty."""
        if title := self.lookup(measure.column, f"{measure.task}/{measure.metric}", default=""):
            return title, ""
        if not measure.unit:
            return self.lookup(measure.metric, default=measure.title), ""
        return self.lookup(measure.task, default=measure.title), self.lookup(
            measure.metric, default=measure.unit
        )

    def measure(self, measure: Measure) -> str:
        """A measure's heading on one line."""
        return " ".join(filter(None, self.heading(measure)))

    def in_sentence(self, measure: Measure) -> str:
        """A measure's name for use within a sentence."""
        return "score" if measure == TOTAL else self.measure(measure)
