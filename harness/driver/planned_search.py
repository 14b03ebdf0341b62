"""A search that is ready to run: its base, its space and its objective, all checked before any training."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from harness.errors import InputError
from harness.metrics import Direction
from harness.records import score_name
from harness.spec.overrides import lookup
from harness.spec.space import Space
from harness.spec.study import Arm, Study
from harness.spec.study_file import Range, Search
from harness.trainers.trial import Trial


class PlannedSearch:
    """A search over variants of one recipe. A study may have several, each from another arm.

    Args:
        study: The study that the points belong to.
        base: The arm whose recipe the points vary. None stands for the study's own recipe.
        settings: The number of points, the objective and the other keys of `search`.
        written_space: The space as it was written, with keys that know their origin.
        prepare: Prepares an arm's trial on the search's first seed.
        kind: The study key that asks for the search, `search` or `tune`.

    Raises:
        InputError: A choice in the space gives an invalid recipe, or the objective is not measured.
    """

    def __init__(
        self,
        study: Study,
        base: Arm | None,
        settings: Search,
        written_space: dict[str, Any],
        prepare: Callable[[Arm], Trial],
        kind: str = "search",
    ) -> None:
        self.study, self.base, self.settings, self.kind = study, base, settings, kind
        self.written_space, self.space = written_space, Space(written_space, f"{kind}.space")
        self._prepare = prepare
        self.extremes = [self.trial(overrides) for overrides in self.space.extremes()]
        """A trial for each choice, and for each end of a range."""
        self.objective, self.direction = self._objective()
        """The objective is always a dev metric, so no search can see the test split."""

    @property
    def base_name(self) -> str:
        """The name of the base arm. Empty for the study's own recipe."""
        return self.base.name if self.base else ""

    def point(self, name: str, overrides: Mapping[str, Any]) -> Arm:
        """The base's recipe with a point's values, as an arm of the given name."""
        if self.base is None:
            return self.study.variant(name, overrides)
        return self.study.variant(name, overrides, self.base.written, self.base.code)

    def trial(self, overrides: Mapping[str, Any]) -> Trial:
        """A point's trial on the search's first seed."""
        name = self.base_name if self.kind == "tune" else "search"
        return self._prepare(self.point(name, overrides))

    def _objective(self) -> tuple[str, Direction]:
        if self.settings.objective == "score":
            return score_name("dev"), "maximize"
        try:
            return self.extremes[-1].objective_metric(self.settings.objective)
        except InputError as error:
            raise InputError(f"{self.study.source}: search.objective: {error}") from None

    def idle_setting_notes(self) -> Iterator[str]:
        """A note for each setting whose values all resolve to the same trial."""
        keys_by_setting = defaultdict(set)
        for overrides, trial in zip(self.space.extremes(), self.extremes, strict=True):
            keys_by_setting[next(iter(overrides))].add(trial.key)
        for key, dimension in zip(self.written_space, self.space.dimensions(), strict=True):
            if dimension.size > 1 and len(keys_by_setting[key]) == 1:
                yield f"'{key}' is tuned, but all its values give the same training in '{self.base_name}'."

    def whole_range_notes(self, base_settings: dict[str, Any]) -> Iterator[str]:
        """A note for each range such as `{low: 0, high: 1}`, which draws whole numbers, on a key with fractions."""
        for key, values in self.space.dimensions():
            if not isinstance(values, Range) or not values.is_whole or values.step:
                continue
            with suppress(KeyError):
                if isinstance(lookup(base_settings, key), float):
                    yield (
                        f"{self.space.label}: '{key}' takes fractions, but only whole numbers are drawn, since the "
                        f"range is written so. For all numbers, write {{low: {values.low}.0, high: {values.high}.0}}."
                    )
