"""The settings of a recipe: an encoder, some tasks, and the stages of training."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.data.task import Task
from harness.errors import suggest
from harness.spec.settings import ONE_OR_MANY, Count, Fraction, NonNegative, Positive, PositiveCount, Settings

Schedule = Literal["combined", "alternating", "annealed", "sequential", "round_robin"]
Pooling = Literal["cls", "mean"]
Select = Literal["best", "last", "holdout"]
BatchSize = PositiveCount | dict[str, PositiveCount]

FULL_PASS_SCHEDULES = ("sequential", "round_robin")
INHERITED = ("optimizer", "dropout", "smart", "lora")
"""The blocks of settings that a stage inherits from the recipe, key by key."""
DEFAULT_BATCH_SIZE = 8
DEFAULT_MAX_LENGTH = 128
DEFAULT_STAGES = {"train": {"epochs": 3}}
MAX_EPOCHS = 10_000


class Optimizer(Settings):
    """How gradients become updates. A stage's own keys replace the recipe's, one by one."""

    name: Literal["adamw", "sgd", "radam", "nadam"] = "adamw"
    """The optimizer. Its state carries over between stages until the name changes."""
    lr: Positive = 1e-5
    """The peak learning rate."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay (plain L2 for SGD), on matrices and embeddings but not on biases or layer norms."""
    eps: Positive = 1e-6
    """Added to the denominator of the Adam family."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """The Adam family's two decay rates."""
    momentum: Fraction = 0.0
    """SGD's momentum."""
    warmup: Fraction = 0.0
    """The share of the stage's steps over which the rate rises from zero."""
    decay: Literal["none", "linear", "cosine"] = "none"
    """How the rate falls to zero over the rest of the stage."""
    layer_decay: Annotated[Positive, Field(le=1)] = 1.0
    """Each encoder layer learns at this multiple of the rate of the layer above it."""
    clip: Positive | None = None
    """The largest gradient norm. By default gradients are not clipped."""
    accumulate: PositiveCount = 1
    """The number of batches that are averaged into one optimizer step."""


class Dropout(Settings):
    """Dropout rates. A single number sets both."""

    encoder: Fraction = 0.1
    """The dropout rate inside the encoder, attention included."""
    head: Fraction = 0.1
    """The dropout rate before each task's head."""


class Smart(Settings):
    """SMART's smoothness penalty (Jiang et al. 2020)."""

    weight: NonNegative = 0.0
    """The penalty's weight. At 0, SMART is off."""
    variant: Literal["library", "paper"] = "library"
    """`library` is the update of the smart-pytorch package, which both reproduced papers used; `paper` is the
    update that SMART's authors published.
    """
    perturb: Literal["tokens", "pooled"] = "tokens"
    """What is perturbed: the embedding layer's output for each token, or the pooled vector that a head reads."""
    reduction: Literal["mean", "sum"] = "mean"
    """How the symmetric KL is reduced over a batch. `sum` ties the weight to the batch size."""
    noise: Positive = 1e-5
    """The standard deviation of the starting noise."""
    step_size: Positive = 1e-3
    """The size of the ascent step."""
    epsilon: Positive = 1e-5
    """For `paper`, the radius of the max-norm ball."""
    bregman: NonNegative = 1.0
    """For `paper`, the weight of the Bregman proximal term."""


class Lora(Settings):
    """Low-rank adaptation (Hu et al. 2021): the encoder is frozen, and small additions to the matrices train."""

    rank: Count = 0
    """The rank of LoRA's additions. At 0, LoRA is off. LoRA usually wants ten times the learning rate."""
    alpha: Positive = 16.0
    """An addition is multiplied by `alpha` / `rank`."""
    targets: Literal["query_value", "all"] = "query_value"
    """The matrices to adapt: attention's query and value matrices, or all the matrices of each layer."""


def _both_rates(value: object) -> object:
    """Read a single number as the dropout rate of both the encoder and the heads."""
    if isinstance(value, int | float):
        return {"encoder": value, "head": value}
    return value


DropoutSetting = Annotated[Dropout, BeforeValidator(_both_rates, json_schema_input_type=Dropout | float)]


class Stage(Settings):
    """A stretch of training. Settings that a stage leaves out come from the recipe."""

    tasks: Annotated[tuple[str, ...], Field(min_length=1), ONE_OR_MANY] | None = None
    """The tasks that the stage trains, in order. The default is all of the recipe's tasks."""
    epochs: Annotated[Count, Field(le=MAX_EPOCHS)] = 1
    """The number of epochs in the stage. At 0 the stage is skipped."""
    schedule: Schedule = "combined"
    """`combined`: one batch of each task in one summed step. `alternating`: the same batches, a step each.
    `annealed`: tasks drawn by size, ever more evenly. `sequential`: whole passes, task after task.
    `round_robin`: the same passes, interleaved."""
    steps: PositiveCount | None = None
    """Rounds per epoch, for the first three schedules. By default an epoch ends with the smallest task, and
    an annealed one draws as many batches as the tasks have."""
    passes: dict[str, PositiveCount] = {}
    """Passes per epoch by task, for `sequential` and `round_robin`. The default is one each."""
    batch_size: BatchSize | None = None
    """The stage's batch size: one size, or sizes by task."""
    optimizer: Optimizer = Optimizer()
    """Changes to the recipe's optimizer."""
    dropout: DropoutSetting = Dropout()
    """Changes to the recipe's dropout."""
    smart: Smart = Smart()
    """Changes to the recipe's SMART settings."""
    pcgrad: bool | None = None
    """Project conflicting task gradients (Yu et al. 2020). It needs the `combined` schedule."""
    freeze_encoder: bool = False
    """Train only the heads."""
    freeze_layers: Count | None = None
    """Freeze the embeddings and this many of the lowest layers. At 0 nothing is frozen."""
    lora: Lora = Lora()
    """Changes to the recipe's LoRA settings."""
    patience: PositiveCount | None = None
    """End the stage once this many epochs in a row have not beaten the stage's best score on its own tasks."""
    start_from: Literal["last", "best"] = "last"
    """The weights that the stage starts from. `best` goes back to the best so far, with a fresh optimizer."""


class Recipe(Settings):
    """Everything that a trial needs except the seed. `extends: FILE` starts from another recipe."""

    encoder: str = "google-bert/bert-base-uncased"
    """A Hugging Face model (`name` or `name@revision`), or a local folder."""
    tasks: Annotated[dict[str, Task], Field(min_length=1)]
    """The tasks, by name."""
    stages: dict[str, Stage]
    """The stages, in order. The default is one stage, `train`, of three epochs over all tasks."""
    max_length: Annotated[PositiveCount, Field(ge=8)] | None = None
    """The most tokens in a sequence. The default is 128, or 512 for review data."""
    batch_size: BatchSize = DEFAULT_BATCH_SIZE
    """Examples per task in a step: one size, or sizes by task."""
    pooling: Pooling = "cls"
    """`cls` is the first token, through the encoder's pooler if it has one; `mean` averages all tokens."""
    optimizer: Optimizer = Optimizer()
    """The optimizer of every stage."""
    dropout: DropoutSetting = Dropout()
    """The dropout of every stage."""
    smart: Smart = Smart()
    """The SMART settings of every stage."""
    pcgrad: bool = False
    """Use PCGrad in every stage that combines tasks."""
    freeze_layers: Count = 0
    """In every stage, freeze the embeddings and this many of the lowest layers. At 0 nothing is frozen."""
    lora: Lora = Lora()
    """The LoRA settings of every stage."""
    patience: PositiveCount | None = None
    """End any stage once this many epochs in a row have not beaten the stage's best score."""
    select: Select = "best"
    """The epoch to report: the `best` on dev, the `last`, or the best on a `holdout` slice of train."""
    holdout: Annotated[Fraction, Field(gt=0)] = 0.1
    """The share of train that `select: holdout` sets aside."""
    train_sample: Count = 500
    """Training rows per task on which train metrics are measured after each epoch."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 on a GPU that has it, and fp32 elsewhere. On a CPU that has it, `bf16` is faster for all but
    the smallest encoders: `--dry-run` says by how much."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.tasks:
            if not re.fullmatch(r"[\w\- ]{1,100}", name) or name == "overall":
                raise ValueError(f"tasks: rename '{name}' (use letters, digits, - and _, and not 'overall')")
        if not any(task.weight for task in self.tasks.values()):
            raise ValueError("tasks: every task has weight 0, so there is no score. Give one a weight")
        self._check_names("batch_size", self.batch_size, list(self.tasks))
        for name, stage in self.stages.items():
            self._check_stage(f"stages.{name}", stage)
        return self

    def _check_stage(self, place: str, stage: Stage) -> None:
        tasks = list(stage.tasks or self.tasks)
        self._check_names(f"{place}.tasks", tasks, list(self.tasks))
        self._check_names(f"{place}.passes", stage.passes, tasks)
        self._check_names(f"{place}.batch_size", stage.batch_size, tasks)
        full_passes = stage.schedule in FULL_PASS_SCHEDULES
        if len(set(tasks)) < len(tasks):
            raise ValueError(f"{place}.tasks: a task is listed twice. Use 'passes' to repeat it")
        if full_passes and stage.steps:
            raise ValueError(f"{place}.steps: '{stage.schedule}' makes whole passes. Use 'passes'")
        if not full_passes and stage.passes:
            raise ValueError(f"{place}.passes: '{stage.schedule}' counts steps. Use 'steps', or 'sequential'")
        if stage.pcgrad and stage.schedule != "combined":
            raise ValueError(f"{place}.pcgrad: PCGrad needs all tasks in one step. Use 'schedule: combined'")

    @staticmethod
    def _check_names(place: str, names: Any, known: list[str]) -> None:
        """Refuse an unknown task in a list or among a mapping's keys. Any other value names no tasks."""
        if not isinstance(names, dict | list):
            return
        for name in names:
            if name not in known:
                raise ValueError(f"{place}: there is no task '{name}' here. {suggest(name, known)}")

    def active_stages(self) -> dict[str, Stage]:
        """The stages that train, each with the recipe's settings filled in."""
        return {name: self._filled(stage) for name, stage in self.stages.items() if stage.epochs}

    def _filled(self, stage: Stage) -> Stage:
        """A copy of a stage, with the recipe's value for each setting that the stage leaves out."""
        tasks = stage.tasks or tuple(self.tasks)
        filled: dict[str, Any] = {
            "tasks": tasks,
            "batch_size": {task: self._batch_size(stage, task) for task in tasks},
        }
        for name in INHERITED:
            changes = getattr(stage, name).model_dump(exclude_unset=True)
            filled[name] = getattr(self, name).model_copy(update=changes)
        for name in ("freeze_layers", "patience"):
            if getattr(stage, name) is None:
                filled[name] = getattr(self, name)
        filled["pcgrad"] = stage.pcgrad
        if stage.pcgrad is None:
            filled["pcgrad"] = self.pcgrad and stage.schedule == "combined"
        return stage.model_copy(update=filled)

    def _batch_size(self, stage: Stage, task: str) -> int:
        for setting in (stage.batch_size, self.batch_size):
            if isinstance(setting, int):
                return setting
            if setting and task in setting:
                return setting[task]
        return DEFAULT_BATCH_SIZE

    def active_tasks(self) -> dict[str, Task]:
        """The tasks that are scored or trained. The others need no data."""
        trained = {task for stage in self.active_stages().values() for task in stage.tasks or ()}
        return {name: task for name, task in self.tasks.items() if task.weight or name in trained}
