"""The record of a study: what the driver stores, and what every source gives to the analysis.

Metrics have one naming scheme, `<split>/<task>/<metric>`, where the split is train, holdout, dev or
test, and the total is `<split>/overall/score`.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from harness.metrics import EXAMPLE_MEAN, Direction, TaskKind, score_scale, standard_metrics, total_score

if TYPE_CHECKING:
    import pandas as pd

Metrics = dict[str, float | None]
State = Literal["complete", "pruned", "failed", "unfinished"]
Aggregate = Literal["mean", "median", "iqm"]
Drawn = Literal["random", "near", "kept", "new range"]
"""How a tuned arm's point was chosen.

`random`: quasi-randomly. `near`: near the best points so far. `kept`: taken over from the arm's earlier search space.
`new range`: from the part of the space that the earlier space lacked.
"""
OVERALL = "overall"
ONLY_TASK = "main"
"""The task under which the metrics of a user's own code are kept."""


def score_name(split: str) -> str:
    """The key of the total score on a split."""
    return f"{split}/{OVERALL}/score"


def dev_key(name: str) -> str:
    """The key of a user's dev metric, such as `dev/main/val_acc` for the name `val_acc`.

    The objective gets such a key too, even if the objective is named like a test metric.
    """
    return f"dev/{ONLY_TASK}/{name}"


def metric_name(key: str) -> str:
    """The name by which a user knows the metric with this key.

    `dev/main/val_acc` gives `val_acc`, and `test/main/acc` gives `test_acc`.
    """
    split, _, name = key.split("/", 2)
    return name if split == "dev" else f"{split}_{name}"


class Repeat(NamedTuple):
    """One repetition of an arm: a seed, and in cross-validation a fold. Arms are paired repeat by repeat.

    Example:
        >>> Repeat(3).label, Repeat(3, fold=1).label
        ('seed 3', 'seed 3, fold 1')
    """

    seed: int
    fold: int | None = None
    """None in a study without folds."""

    @property
    def label(self) -> str:
        """The repeat's name in messages."""
        if self.fold is None:
            return f"seed {self.seed}"
        return f"seed {self.seed}, fold {self.fold}"


def _parse_repeat(value: object) -> object:
    """A repeat from its stored form: `3`, or with a fold `3/1`."""
    if isinstance(value, str | int):
        return Repeat(*map(int, str(value).split("/")))
    return value


def _repeat_text(repeat: Repeat) -> str:
    return "/".join(str(number) for number in repeat if number is not None)


RepeatKey = Annotated[Repeat, BeforeValidator(_parse_repeat), PlainSerializer(_repeat_text)]
"""A repeat as the key of a JSON object."""


def seed_order(first: tuple[int, ...], count: int) -> tuple[int, ...]:
    """A study's first `count` seeds: the seeds in `first`, and then the lowest unused numbers."""
    added = (seed for seed in itertools.count() if seed not in first)
    return tuple(itertools.islice(itertools.chain(first, added), count))


def _added(default: Any) -> Any:
    """A field that is left out of the JSON while at its default, so that older results keep their exact text."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """The base of every model that the store holds as JSON."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)


class TaskInfo(Record):
    """How one task is scored."""

    kind: TaskKind | None
    """None for a user's trainer that returns neither predictions nor scores by example."""
    metric: str
    """The metric that enters the total. A user's trainer may name any."""
    weight: float = 1.0
    """The task's weight in the total. At 0 the task is shown but not counted."""
    scale: tuple[float, float] | None = None
    """The metric's slope and offset in the total score. None means the metric's default slope and offset."""
    classes: tuple[str, ...] = ()
    values: tuple[str, ...] = _added(())
    """Each class's label as the data writes it."""
    optional_metrics: tuple[str, ...] = _added(())
    """The metrics, such as `auc` and `f1`, that are measured only because the task's settings ask for them."""
    positive: int | None = _added(None)
    """The class whose F1 is `f1`."""
    dataset: str | None = None
    """The catalog's name for the data; None for a user's own."""
    source: str = ""
    rows: dict[str, int] = {}
    """How many examples each split has."""
    hashes: dict[str, str] = {}
    """The hash of each split's examples."""
    measured_on: str = _added("")
    """`train` or `test` if the score is a user's metric of that split. Empty if the score is a dev metric."""
    test_metric: str = _added("")
    """The name of `metric` on the test split, if a user's code uses a different name there. Otherwise empty."""
    test_sign: int = _added(0)
    """1 if a higher `test_metric` is better, and -1 if a lower value is better."""
    computed_as: dict[str, tuple[str, float]] = _added({})
    """How to recompute a user's metrics from the predictions: the user's name -> (a computed metric, a factor).

    An `acc` that the user reports as a percentage is the computed accuracy times 100.
    """
    is_direction_assumed: bool = _added(False)
    """Whether `metric` is maximised only because nothing says which way is better."""
    target: tuple[str, float] | None = _added(None)
    """If the score is the steps needed to reach a target: the name of the metric that must reach it, and the target."""

    @property
    def term(self) -> tuple[float, float]:
        """The slope and offset with which `metric` enters the total."""
        return self.scale or score_scale(self.metric)

    @property
    def computed_metrics(self) -> tuple[str, ...]:
        """The names of the metrics that are computed from the task's predictions."""
        return (*standard_metrics(self.kind), *self.optional_metrics) if self.kind else ()

    def by_example(self) -> "TaskInfo":
        """A copy of the task whose `metric` is the mean of the per-example scores in the run's predictions."""
        return self.model_copy(update={"kind": "scores", "computed_as": {self.metric: (EXAMPLE_MEAN, 1.0)}})

    def metric_on(self, split: str) -> str:
        """The metric that is scored on a split."""
        return self.test_metric if split == "test" and self.test_metric else self.metric

    def computed(self, metric: str) -> tuple[str, float] | None:
        """The name of a computed metric, and the factor that turns that metric into `metric`.

        None if `metric` cannot be computed from the task's predictions.
        """
        if metric in self.computed_metrics:
            return metric, 1.0
        return self.computed_as.get(metric)


def overall(tasks: Mapping[str, TaskInfo], metrics: Metrics, split: str) -> float | None:
    """The total score on a split, or None unless every scored task was measured there."""
    scored = {f"{split}/{name}/{task.metric}": task for name, task in tasks.items() if task.weight > 0}
    if not scored or not scored.keys() <= metrics.keys():
        return None
    return total_score((task.weight, task.term, metrics[key]) for key, task in scored.items())


class ShownMetric(NamedTuple):
    """The form in which messages show a study's score."""

    name: str = "score"
    split: str = "dev"
    sign: int = 1
    """The shown value is the total score times this."""


def shown_metric(tasks: Mapping[str, TaskInfo]) -> ShownMetric:
    """Choose what messages show as the study's score.

    If only one task is scored and its metric is not rescaled, that metric is shown with its own sign, even where lower
    is better. Otherwise the total score is shown.
    """
    scored = [task for task in tasks.values() if task.weight]
    if len(scored) != 1 or scored[0].term not in ((1, 0), (-1, 0)):
        return ShownMetric()
    return ShownMetric(scored[0].metric, scored[0].measured_on or "dev", int(scored[0].term[0]))


class CurvePoint(Record):
    """A point of the training curve within an epoch. Its values are means since the previous point.

    The names are `loss/<task>`, `smart/perturbation`, `pcgrad/conflict_rate` and the like.
    """

    step: int
    """The optimizer step, counted from the start of the epoch."""
    values: dict[str, float]


class EpochResult(Record):
    """One epoch of a trial, or one point of the curve that a user's code gave."""

    number: int
    """The epoch's number, counted from 1 through all stages."""
    position: float | None = _added(None)
    """The epoch or step that a user's code gave for this point, which need not be whole."""
    clock: Literal["epoch", "step"] = _added("epoch")
    """What `position` counts."""
    stage: str
    steps: int
    """Optimizer steps in this epoch."""
    seconds: float
    """Training time, without evaluation."""
    finished_at: float
    trained_by: str = Field(alias="payer")
    """The tag of the run that trained this epoch. Other runs may share it."""
    metrics: Metrics
    """Only tasks trained so far are measured, so early epochs may have no total."""
    curve: tuple[CurvePoint, ...] = ()


class Arrival(Record):
    """How one setting of the recipe reached a script."""

    how: Literal["parsed", "left out", "ignored"]
    """`parsed`: seen in the script's parser. `left out`: no argument was given, and no parser was seen. `ignored`: the
    parser passed the argument over."""
    value: Any = None
    """The value that the parser made of the argument."""
    respelt: str | None = None
    """The argument as the script's parser spells it, if that spelling replaced the harness's. Otherwise None."""


PREDICTIONS_FILE = "predictions.parquet"


class Result(Record):
    """A finished trial."""

    tasks: dict[str, TaskInfo]
    epochs: tuple[EpochResult, ...]
    selected_epoch: int
    """The epoch that is reported; 0 if nothing was trained."""
    metrics: Metrics
    """The metrics at the selected epoch. Train metrics are on a fixed sample."""
    has_predictions: bool = True
    hardware: str = ""
    seconds: float = _added(0.0)
    """The wall time of a user's code."""
    packages: dict[str, str] = _added({})
    """The version of each installed package that a user's code imported."""
    notes: tuple[str, ...] = _added(())
    """What the user should know about how the trial ran."""
    origins: dict[str, str] = _added({})
    """By metric, the line or the file in which a user's code gave the number."""
    arrivals: dict[str, Arrival] = _added({})
    """How each setting reached a script, by the recipe's key."""
    crash: str = _added("")
    """The error of a traceback that a script printed, though it went on to exit with 0."""
    missed: bool = _added(False)
    """Whether the score is the steps to a target that the run never reached. The score is then not in `metrics`."""
    predictions_file: str = _added(PREDICTIONS_FILE)
    """The name of the predictions' file, beside the stored result. One study may read a trial's predictions as classes,
    and another study as values, so there can be several files."""

    def training_seconds(self, trained_by: str | None = None) -> float:
        """How long the trial trained: its wall time where that is known, or else the sum over its epochs.

        Args:
            trained_by: A run's tag. If given, the epochs that another run trained are left out.
        """
        own_epochs = (epoch for epoch in self.epochs if trained_by in (None, epoch.trained_by))
        return self.seconds or sum(epoch.seconds for epoch in own_epochs)


class PublishedRow(Record):
    """Names the rows of `studies/published.csv` (one for each split) that an arm rebuilds."""

    paper: str
    table: int
    row: str


class TuningInfo(Record):
    """How one arm is tuned."""

    space: dict[str, Any]
    """Dotted key -> a list of choices, or {low, high, log}."""
    trials: int
    max_trials: int | None = None
    size: int | None = None
    """How many points the space holds. None if they are endless."""
    points: int = 0
    """How many of the search's first points the arm's settings were chosen from. 0 until settings are chosen."""
    is_provisional: bool = False
    """Whether more points are planned, so that other settings may yet be chosen."""


class CodeInfo(Record):
    """The version of the user's code that an arm ran."""

    ref: str | None
    """The ref as the study names it. None stands for the working tree."""
    commit: str
    """The ref's commit, or the working tree's HEAD. Empty in a repository without commits."""
    subject: str
    """The first line of the commit's message."""
    is_edited: bool
    """Whether the arm ran a working tree with uncommitted edits."""
    patches: tuple[str, ...]
    """The names of the patches, in the order in which they were applied."""
    changed_files: tuple[str, ...]
    """The files that differ from those of the arm's reference."""
    diff: str
    """The patch from the reference's code to the arm's. A long patch is cut short."""

    @property
    def unpatched_label(self) -> str:
        """The version before any patches, such as `1a2b3c4d5e with uncommitted edits`."""
        if self.is_edited and self.commit:
            return f"{self.commit[:10]} with uncommitted edits"
        return self.commit[:10] or "the working tree"

    @property
    def label(self) -> str:
        """The version in a few words, such as `1a2b3c4d5e + rope`."""
        return " + ".join([self.unpatched_label, *self.patches])


class ArmInfo(Record):
    """An arm of a study, or a point of a search, as the record holds that arm."""

    # A recipe may hold `.inf`, which would otherwise be stored as null.
    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    role: Literal["arm", "point", "confirmation"] = "arm"
    """A named arm, a point that a search tried, or a top point run again on fresh seeds."""
    note: str = ""
    versus: str | None = None
    """The arm that this arm is compared with. None for the baseline, for points and for ensembles."""
    changes: dict[str, tuple[Any, Any]] = {}
    """Dotted key -> (the value in `versus`, the value here)."""
    factors: dict[str, Any] = {}
    """The arm's level of each `grid` factor, and whether the arm has each `leave_one_out` component."""
    method: str = ""
    """With `across`, the arm's name without the data set."""
    dataset: str = ""
    """With `across`, the arm's level of that factor. Only arms on the same data set are compared."""
    members: tuple[str, ...] = ()
    """For an ensemble, the arms that are combined. An ensemble has no trials, and is compared with its best member."""
    combine: Literal["vote", "median", "mean"] = "vote"
    published: PublishedRow | None = None
    recipe: dict[str, Any] = {}
    """The recipe as written, with `extends` and overrides applied, before the profile scales it."""
    typed_keys: tuple[tuple[str, ...], ...] = ()
    """The paths of the recipe's keys that are numbers or booleans, which JSON has turned into text."""
    select: str = "best"
    picks: int = 1
    """How many epochs the reported epoch was chosen from, on dev."""
    trials: dict[RepeatKey, str] = {}
    """The key of each repeat's result."""
    params: dict[str, Any] = {}
    """For a point, a confirmation or a tuned arm, the values drawn from the search space."""
    number: int | None = None
    """A point's number in the search, from 0. A confirmation or a tuned arm has the number of the point it runs."""
    base: str = _added("")
    """For a point or a confirmation, the arm that the search started from. Empty for the study's recipe."""
    tuning: TuningInfo | None = _added(None)
    """How the arm is tuned. None for an arm that is not tuned.

    A tuned arm's `recipe` and `trials` are those of the best point, on seeds that the search did not use.
    """
    code: CodeInfo | None = _added(None)
    """The version of the user's code that the arm ran. None unless the study names a git ref or a patch."""
    drawn: Drawn | None = _added(None)
    """How this point of a tuned arm was chosen. None for anything but such a point."""


class SearchInfo(Record):
    """What a study's search was asked to do."""

    trials: int
    space: dict[str, Any]
    """Dotted key -> a list of choices, or {low, high, log}."""
    objective: str
    """A metric's full name, such as `dev/overall/score`."""
    direction: Direction
    template: dict[str, Any]
    """A study file that lacks only `recipe`. Adding a point's recipe gives a study that can be run."""


class Holdings(Record):
    """Which kinds of information a study's record holds.

    The analysis goes by these flags, and never by which tool or command made the runs.
    """

    shared_seeds: bool = True
    """The arms were planned together, on the same seeds. Otherwise runs are paired only where seeds happen to match."""
    named_splits: bool = True
    """The metrics are known to be of a dev or a test split. Otherwise all are filed under dev, unnamed."""
    setup: bool = True
    """The arms have recipes, and the manifest names the profile and the data that the recipes ran with."""
    profile: bool = _added(True)
    """The profile is relevant to the runs. False where a user's own code ran as written."""


class Manifest(Record):
    """What was run in a study: the arms with the keys of the results, the profile, the data and the provenance."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    """The study file's stem."""
    source: str
    """The study file: its path under `studies/` if it is packaged, else its absolute path."""
    title: str
    description: str = ""
    profile: str
    encoder: str = ""
    """The encoders that really ran."""
    data_source: str
    """A few words for captions. For generated data they contain "synthetic"."""
    command: str
    """The shell command that reproduces the study."""
    arms: tuple[ArmInfo, ...]
    baseline: str | None = None
    seeds: tuple[int, ...] = ()
    """The seeds that each arm starts with. Empty if the harness cannot run more seeds."""
    max_seeds: int | None = None
    margin: float | None = None
    across: str | None = None
    report_on: Literal["dev", "test"] = _added("dev")
    """The split of the main table and its verdicts."""
    aggregate: Aggregate = _added("mean")
    """How an arm's runs become its score."""
    deterministic: bool = _added(False)
    """Whether the user says that a rerun would give the same scores, so that one run of an arm is enough."""
    gate: Literal["better", "not-worse"] | None = _added(None)
    """For the study of `harness.gate`, what the second arm must show against the first."""
    table: dict[str, Any] = {}
    """The study's `table` key."""
    holds: Holdings = _added(Holdings())
    search: SearchInfo | None = None
    columns: tuple[Literal["train", "minutes_per_epoch"], ...] = ()
    """Extra columns that the table is asked to show."""
    notes: tuple[str, ...] = ()
    """What was inferred about the data, and warnings such as train/dev overlap."""
    seed_passed: bool | None = None
    """Whether a script's command gives it the seed. None where the harness seeds the trial itself."""
    provenance: dict[str, str] = {}
    """Library versions, git commit and hardware."""

    @property
    def contents(self) -> set[tuple[Any, ...]]:
        """A set of the study's profile and data source, and of each trial's arm, repeat and key.

        A later manifest whose set includes this set continues the same run of the study.

        Confirmations and tuned arms are left out, since a search that goes on may choose other points.
        """
        trials = {
            (arm.name, repeat, key)
            for arm in self.arms
            if arm.role != "confirmation" and not arm.tuning
            for repeat, key in arm.trials.items()
        }
        return {(self.profile, self.data_source), *trials}


@dataclass(frozen=True)
class TrialRecord:
    """One arm on one repeat, as the analysis gets it from any source."""

    arm: str
    seed: int
    state: State
    reason: str
    """Why the trial failed. Empty otherwise."""
    result: Result | None
    """None unless the trial is complete."""
    predictions: "Callable[[list[str] | None], pd.DataFrame]"
    """Reads the given columns (None for all) from the store on each call.

    One row for each example: `split` (dev or test), `task`, `id`, `text_a`, `text_b` (null for single
    texts), `label` (a class index or a value, as float64; NaN if hidden), `prediction` (likewise) and
    `probabilities` (a float32 list by class; null for regression, or if a user's trainer gave none).
    In a task of the kind `scores`, `prediction` is the example's score, `label` is 0, and there is a further
    column, `cluster`, which is null unless the examples come in groups.
    """
    fold: int | None = None
    """In cross-validation, the fold that the run was scored on, from 0."""

    @property
    def repeat(self) -> Repeat:
        return Repeat(self.seed, self.fold)


@dataclass(frozen=True)
class StudyRecord:
    """All that the analysis needs to know of a study."""

    manifest: Manifest
    trials: tuple[TrialRecord, ...]
    """A record for every arm and repeat in the manifest, finished or not."""


class Attachments(NamedTuple):
    """What a trial adds to the MLflow run, beside metrics."""

    params: Mapping[str, str] = {}
    tags: Mapping[str, str] = {}
    files: Mapping[str, Path] = {}
