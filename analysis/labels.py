"""What tables and figures call arms, factors, levels and measures."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from analysis.measures import TOTAL, Measure
from analysis.settings import show_value
from harness.records import ArmInfo, Manifest
from harness.spec.arms import level_text, short_names
from harness.spec.study_file import TableStyle

SWITCHES = (("false", "true"), ("off", "on"), ("no", "yes"))


def switch_of(levels: Iterable[str]) -> tuple[str, str] | None:
    """If these levels are those of an on/off factor, the one for off and the one for on."""
    spelt = {level.lower(): level for level in levels}
    pair = next((pair for pair in SWITCHES if spelt.keys() <= set(pair)), None)
    return pair and (spelt.get(pair[0], pair[0]), spelt.get(pair[1], pair[1]))


class Naming:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.style = TableStyle.model_validate(manifest.table)
        self.levels: dict[str, dict[str, object]] = {}
        """By factor: its levels as text, each with its value."""
        for arm in manifest.arms:
            for factor, value in arm.factors.items():
                self.levels.setdefault(factor, {})[level_text(value)] = value
        self.short = short_names(list(self.levels))

    def of(self, *names: str, default: str | None = None) -> str:
        """The user's label for the first of these names that has one; else the default, or the last name."""
        given = (self.style.labels[name] for name in names if name in self.style.labels)
        return next(given, names[-1] if default is None else default)

    def switch(self, factor: str) -> tuple[str, str] | None:
        return switch_of(self.levels[factor])

    def factor(self, factor: str) -> str:
        return self.of(factor, self.short[factor])

    def level(self, factor: str, level: str) -> str:
        if switch := self.switch(factor):
            return ("off", "on")[switch.index(level)]
        shown = {text: show_value(value) for text, value in self.levels[factor].items()}
        # Rounding must not make two levels look alike.
        default = shown[level] if len(set(shown.values())) == len(shown) else level
        return self.of(f"{factor}={level}", f"{self.short[factor]}={level}", level, default=default)

    def method(self, arm: ArmInfo) -> str:
        """An arm's name without its data set. One from a grid is spelt out, as in "augment, no mixup, lr 0.1"."""
        name = arm.method or arm.name
        if not arm.factors:
            return self.of(name)
        if name.startswith("without ") and (off := [f for f, on in arm.factors.items() if on is False]):
            return self.of(name, default=f"without {self.factor(off[0])}")
        if "=" in name and len(arm.factors) > 2 and all(map(self.switch, arm.factors)):
            on = (f for f, value in arm.factors.items() if level_text(value) == (self.switch(f) or "")[1])
            return self.of(name, default=" + ".join(map(self.factor, on)) or "all off")
        parts = (self._part(factor, level_text(value)) for factor, value in arm.factors.items())
        return self.of(name, default=", ".join(parts) if "=" in name else name)

    def _part(self, factor: str, level: str) -> str:
        if switch := self.switch(factor):
            return f"{'' if level == switch[1] else 'no '}{self.factor(factor)}"
        return f"{self.factor(factor)} {self.level(factor, level)}"

    @cached_property
    def arms(self) -> dict[str, str]:
        """By name, each arm's label with its data set. No two are equal."""
        labels, seen = {}, Counter[str]()
        for arm in self.manifest.arms:
            label = self.method(arm) + (f" on {self.of(arm.dataset)}" if arm.dataset else "")
            seen[label] += 1
            labels[arm.name] = label if seen[label] == 1 else f"{label} ({seen[label]})"
        return labels

    def heading(self, measure: Measure) -> tuple[str, str]:
        """A measure's title, and the unit under it."""
        if title := self.of(measure.column, f"{measure.task}/{measure.metric}", default=""):
            return title, ""
        if not measure.unit:
            return self.of(measure.metric, default=measure.title), ""
        return self.of(measure.task, default=measure.title), self.of(measure.metric, default=measure.unit)

    def measure(self, measure: Measure) -> str:
        return " ".join(filter(None, self.heading(measure)))

    def in_sentence(self, measure: Measure) -> str:
        return "score" if measure == TOTAL else self.measure(measure)
