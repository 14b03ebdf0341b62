"""The keys of a study file."""

import json
import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from harness.spec.settings import NUMBER, Count, Positive, PositiveCount, Settings, Text

MAX_TRIALS = 100_000
MAX_ARMS = 5_000
RESERVED_KEYS = frozenset(
    {
        "title",
        "description",
        "recipe",
        "seeds",
        "profile",
        "arms",
        "baseline",
        "grid",
        "leave_one_out",
        "search",
    }
    | {"trainer", "workdir", "objective", "direction", "paper", "columns"}
)
"""The keys for which `--set KEY=...` always changes the study. Any other key of the study goes to the recipe
instead, if the recipe has a key of that name."""


class ArmKeys(Settings):
    """An arm is a set of dotted overrides of the recipe, such as `optimizer.lr: 2e-5`, and these keys."""

    model_config = ConfigDict(extra="allow")

    versus: Text | None = None
    """The arm to compare this arm with, in place of the baseline."""
    recipe: str | None = None
    """A recipe file to start from, in place of the study's."""
    ensemble: Annotated[tuple[Text, ...], Field(min_length=2)] | None = None
    """Arms whose predictions are combined, seed by seed. The ensemble is compared with its best member."""
    combine: Literal["vote", "median", "mean"] = "vote"
    """How an ensemble combines classes. Regression is always averaged."""
    note: Text = ""
    """A footnote on this arm in the table."""
    published: Text | None = None
    """The row of the study's `paper` table that this arm rebuilds."""


class Range(Settings):
    """A range to search. Only whole numbers are drawn if `low`, `high` and any `step` are written as whole numbers."""

    low: Annotated[int | float, NUMBER]
    """The smallest value."""
    high: Annotated[int | float, NUMBER]
    """The largest value."""
    log: bool = False
    """Draw on a log scale."""
    step: Annotated[int | float, Field(gt=0), NUMBER] | None = None
    """Draw only `low` plus a multiple of this step."""

    @property
    def is_whole(self) -> bool:
        """Whether the range holds only whole numbers."""
        return not any(isinstance(number, float) for number in (self.low, self.high, self.step))

    def position(self, value: float) -> float:
        """Where a value lies in the range, on the range's own scale: 0 at `low`, and 1 at `high`.

        Example:
            >>> round(Range(low=0.001, high=10, log=True).position(0.01), 2)
            0.25
        """
        if self.low == self.high:
            return 0.5
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def at(self, position: float) -> float:
        """The number at a position, which may lie outside the range. The inverse of `position`, without rounding."""
        if self.log:
            return self.low * math.pow(self.high / self.low, position)
        return self.low + position * (self.high - self.low)

    @property
    def as_yaml(self) -> str:
        """The range as a study file would give it.

        Example:
            >>> Range(low=1e-5, high=1.0, log=True).as_yaml
            '{low: 1e-05, high: 1.0, log: true}'
        """
        entries = (f"{key}: {json.dumps(value)}" for key, value in self.identity().items())
        return f"{{{', '.join(entries)}}}"

    def holds(self, value: object) -> bool:
        """Whether a search of this range can draw a value. A whole number and a fraction are different values."""
        if not isinstance(value, int | float) or type(value) is not (int if self.is_whole else float):
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return self.low <= value <= self.high and abs(steps - round(steps)) < 1e-9

    @property
    def size(self) -> float:
        """How many values the range holds. Infinite for a range of fractions without a step."""
        if self.low == self.high:
            return 1
        if self.step is None and not self.is_whole:
            return math.inf
        return math.floor(round((self.high - self.low) / (self.step or 1), 9)) + 1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("'low' is above 'high'. Swap them")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        if self.log and self.step:
            raise ValueError("a log range has no even steps. Remove 'step' or 'log'")
        return self


WrittenSpace = dict[str, Range | Annotated[list[Any], Field(min_length=1)]]


class Search(Settings):
    """An Optuna search (TPE) over dotted keys of the recipe."""

    trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)]
    """How many points to try in total, counting those of earlier invocations."""
    space: Annotated[WrittenSpace, Field(min_length=1)]
    """For each dotted key, a list of choices or a range. A choice may hold ranges of its own."""
    base: str | None = None
    """The arm whose recipe the points vary. The default is the study's recipe."""
    objective: str = "score"
    """What to optimise, measured on dev: `score`, a task's name, or `task/metric`."""
    seeds: Annotated[PositiveCount, Field(le=1000)] = 1
    """How many seeds are averaged at each point."""
    prune: bool = True
    """Stop a point that falls below the median, epoch by epoch once all scored tasks have been trained."""
    confirm: Count = 3
    """How many of the best points to run again. Each gets as many fresh seeds as the study's `seeds`."""


class Tune(Settings):
    """A search of equal size for each arm. An arm's own `tune` adds, replaces or removes entries of the space."""

    trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] = 16
    """How many points each arm tries, counting those of earlier invocations."""
    max_trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] | None = None
    """Double the points where the search's luck keeps a comparison open, up to this many for each arm."""
    space: WrittenSpace = {}
    """For each dotted key that all arms tune, a list of choices or a range."""

    @model_validator(mode="after")
    def _consistent_trials(self) -> Self:
        if self.max_trials and self.max_trials < self.trials:
            raise ValueError(
                f"max_trials is {self.max_trials}, under the {self.trials} trials that each arm starts with. Raise it"
            )
        return self


class Paper(Settings):
    """A published table to show beside the measured one."""

    name: Literal["unbertlievable", "mastering-minbert"]
    """The paper that the table is from."""
    table: PositiveCount
    """The table's number in the paper."""


class TableStyle(Settings):
    """How tables look. Changing the style trains nothing, and CSV files keep the score's own units."""

    columns: tuple[Text, ...] = ()
    """The columns to show after the arm's, in order: `n`, a task, a metric, `score`, `difference`, `verdict`."""
    labels: dict[Text, Text] = {}
    """What to call an arm, a factor, a level, a data set or a column."""
    order: tuple[Text, ...] | Literal["score"] = ()
    """The arms or data sets to put first, or `score` for the best first."""
    digits: Annotated[Count, Field(le=10)] | None = None
    """How many digits to show after the decimal point."""
    percent: bool = False
    """Show scores from 0 to 1 as percentages."""
    caption: Text = ""
    """The main table's caption."""
    label: Annotated[str, Field(pattern=r"^[A-Za-z0-9:._-]*$")] = ""
    """The main table's LaTeX label. The labels of the other tables add `-effects` and so on."""
    verdicts: Literal["words", "stars", "none"] = "words"
    """How verdicts are shown."""
    notes: bool | Text | tuple[Text, ...] = True
    """Notes to add under the main table, or `false` to keep all notes out of LaTeX and Markdown."""


class StudyFile(Settings):
    """A study: a recipe, and the arms or the search that vary the recipe."""

    has_code: ClassVar[bool] = False
    """Whether the study runs a user's code, of which an arm may name another version."""

    title: Text = ""
    """The report's title. The default is the file's name."""
    description: Text = ""
    """A paragraph for the report."""
    recipe: str | dict[str, Any] = {}
    """A recipe, or the path of a recipe file. With `trainer` or `command`, any settings at all."""
    seeds: (
        Annotated[PositiveCount, Field(le=MAX_TRIALS)] | Annotated[tuple[Count, ...], Field(min_length=1)]
    ) = 3
    """How many seeds each arm runs, counted from 0, or a list of seeds. With `deterministic`, the default is 1."""
    folds: Annotated[PositiveCount, Field(ge=2, le=1000)] | None = None
    """Cross-validate: each seed runs on each of this many folds, and the test allows for the folds' overlap."""
    deterministic: bool = False
    """A rerun would give the same scores, so each arm runs once, and the examples alone give the verdict."""
    aggregate: Literal["mean", "median", "iqm"] = "mean"
    """How an arm's runs become its score. With `median` or `iqm`, a run that fails or misses its target ranks last."""
    max_seeds: Annotated[PositiveCount, Field(ge=2, le=1000)] | None = None
    """Add seeds to the comparisons that are still open, at planned looks, up to this many seeds."""
    margin: Positive | None = None
    """The smallest difference that matters, in the score's units. Setting a margin adds the verdict `equivalent`."""
    profile: str = "full"
    """The scale to run at: `full`, `quick`, `demo`, `smoke`, `auto`, or the path of a profile file."""
    arms: dict[str, ArmKeys | None] = {}
    """The arms by name. Each arm is a set of dotted overrides of the recipe."""
    baseline: Text | None = None
    """The arm that others are compared with. The default is the first."""
    grid: dict[
        str, Annotated[list[Any], Field(min_length=1)] | Annotated[dict[str, Any], Field(min_length=1)]
    ] = {}
    """Factors to cross into arms: a dotted key with a list of values, or a name with named overrides."""
    leave_one_out: list[str] | dict[str, dict[str, Any]] = []
    """Components to drop, one per arm: dotted keys to remove, or names with the overrides that drop them."""
    across: str | None = None
    """A factor of the grid, such as the data set. The arms are compared separately at each level of this factor."""
    report_on: Literal["dev", "test"] = "dev"
    """The split of the main table and its verdicts, `dev` or `test`. Epochs and settings are always chosen on dev."""
    search: Search | None = None
    """A search for the best settings of the recipe."""
    tune: Tune | None = None
    """Tune every arm alike, and compare the arms at their best settings."""
    paper: Paper | None = None
    """A published table to show beside the measured one."""
    columns: tuple[Literal["train", "minutes_per_epoch"], ...] = ()
    """Extra columns for the table."""
    table: TableStyle = TableStyle()
    """How tables look."""

    @model_validator(mode="before")
    @classmethod
    def _one_seed_if_deterministic(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("deterministic") is True:
            return keys | {"seeds": keys.get("seeds", 1)}
        return keys

    @model_validator(mode="after")
    def _consistent_seeds(self) -> Self:
        if isinstance(self.seeds, tuple) and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice. Keep only one")
        count = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        if self.max_seeds and self.max_seeds < count:
            raise ValueError(
                f"max_seeds: {self.max_seeds} is under the {count} seeds that the study starts with. Raise it"
            )
        return self
