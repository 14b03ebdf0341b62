"""Turn a recipe into a trial: fetch the encoder, and read and tokenise the data, each only once."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow.parquet as pq

from harness.data.examples import Examples, Fold
from harness.data.loading import load_task
from harness.data.source import Caps, DataSource, TaskData
from harness.data.task import Divergence, Task
from harness.errors import InputError
from harness.files import atomic, digest
from harness.hardware import Hardware
from harness.metrics import is_standard_metric, model_metrics, standard_metrics
from harness.records import TaskInfo
from harness.store.ledger import Ledger
from harness.streams import stream
from harness.trainers.bert.imbalance import class_weights, positive_class
from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.resolve import resolve_encoder
from harness.trainers.bert.model.shapes import COSINE_GAIN, HeadShape
from harness.trainers.bert.model.source import EncoderSource, tokenizer_path
from harness.trainers.bert.recipe import DEFAULT_MAX_LENGTH, Recipe, Stage
from harness.trainers.bert.schedules import unroll
from harness.trainers.bert.tokens import (
    Template,
    Tokenised,
    load_tokenizer,
    read_tokens,
    tokenise,
    write_tokens,
)
from harness.trainers.bert.trial import BertTrial, is_whole

_NOT_ABOUT_DATA = {
    *("encoding", "max_length", "metric", "positive_class"),
    *("weight", "loss_weight", "class_weights", "divergence"),
}
"""The keys of a task that do not affect which data is read."""
TRUNCATION_WORTH_A_NOTE = 0.01
"""The user gets a note if more than this share of the training rows is cut at `max_length`."""
LENGTH_SAMPLE_ROWS = 2000
"""The number of training rows from which the mean length of an example is estimated."""


@dataclass(frozen=True)
class PreparedTask:
    setup: TaskSetup
    notes: tuple[str, ...]
    """What the user should know about the task's data."""


class Preparer:
    """Prepares the trials of all the studies in a command, and caches the encoders and data for all."""

    def __init__(self, ledger: Ledger, hardware: Hardware) -> None:
        self.ledger = ledger
        self.hardware = hardware
        self.encoder = cache(lambda name: resolve_encoder(name, ledger.tokenizers))
        self._tokenizer = cache(load_tokenizer)
        self._data: dict[str, TaskData] = {}
        self._tasks: dict[str, PreparedTask] = {}

    def trial(
        self, recipe: Recipe, source: DataSource, caps: Caps, seed: int, fold: Fold | None = None
    ) -> tuple[BertTrial, list[str]]:
        """Prepare the trial of one recipe and seed.

        Args:
            recipe: A recipe that `Scaler.scale` has returned.
            source: Where the catalog's data comes from.
            caps: The profile's limits on rows.
            seed: The trial's seed.
            fold: In cross-validation, the fold that each scored task holds out.

        Returns:
            The trial, and the notes on the data that the user should see.
        """
        if recipe.precision == "bf16" and self.hardware.device == "cuda" and not self.hardware.bf16:
            raise InputError("precision: this GPU has no bf16. Use 'auto' or 'fp32'.")
        encoder = self.encoder(recipe.encoder)
        tasks = {name: self._task(name, recipe, source, caps, encoder, fold) for name in recipe.tasks}
        train_rows = {name: task.setup.info.rows["train"] for name, task in tasks.items()}
        bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and self.hardware.bf16)
        trial = BertTrial(
            seed=seed,
            fold=fold.number if fold else None,
            encoder=encoder,
            pooling=recipe.pooling,
            device=self.hardware.device,
            bf16=bf16,
            select=recipe.select,
            tasks={name: task.setup for name, task in tasks.items()},
            epochs=unroll(recipe.stages, train_rows),
        )
        for name, stage in recipe.stages.items():
            _check_stage(name, stage, trial)
        return trial, [note for task in tasks.values() for note in task.notes]

    def data(self, task: Task, source: DataSource, caps: Caps, fold: Fold | None = None) -> TaskData:
        """Read a task's data. Tasks that differ only in how the data is used share one reading."""
        bare = Task(**task.model_dump(exclude=_NOT_ABOUT_DATA))
        key = digest(bare.identity(), list(task.classes or ()), repr(source), caps, fold)
        if key not in self._data:
            self._data[key] = load_task(bare, source, caps, fold)
        return self._data[key]

    def _task(
        self,
        name: str,
        recipe: Recipe,
        source: DataSource,
        caps: Caps,
        encoder: EncoderSource,
        fold: Fold | None,
    ) -> PreparedTask:
        """Prepare one of a recipe's tasks, or take the task from the cache."""
        task = recipe.tasks[name]
        fold = fold if task.weight else None
        shared = recipe.model_dump(include={"max_length", "select", "holdout", "train_sample", "pooling"})
        key = digest(
            name, task.identity(), list(task.classes or ()), shared, repr(source), caps, encoder.digest, fold
        )
        if key not in self._tasks:
            try:
                self._tasks[key] = self._prepare(name, recipe, self.data(task, source, caps, fold), encoder)
            except InputError as error:
                raise InputError(f"tasks.{name}: {error}") from None
        return self._tasks[key]

    def _prepare(self, name: str, recipe: Recipe, data: TaskData, encoder: EncoderSource) -> PreparedTask:
        """Check a task against the data and the encoder, and store the tokens and examples that workers read."""
        task = recipe.tasks[name]
        _check_task(task, data)
        train, splits = _split_data(name, recipe, data)
        head = _head_shape(task, data)
        wanted = task.max_length or recipe.max_length or data.max_length or DEFAULT_MAX_LENGTH
        max_length = min(wanted, encoder.max_length)
        tokens = self._tokens(train, encoder)
        _check_encoder_fits(encoder, tokens.template, recipe.pooling, crossed=train.pairs and not head.apart)
        positive = positive_class(task, data, splits)
        for split, examples in splits.items():
            self._tokens(examples, encoder)
            if split in ("dev", "test") and not self.ledger.examples(examples.digest).exists():
                with atomic(self.ledger.examples(examples.digest)) as temporary:
                    pq.write_table(examples.table, temporary, compression="zstd")
        notes = list(data.notes)
        # The micro-encoder reads letter by letter, so what it cuts says nothing about the real one.
        cut = tokens.truncated(max_length, head.apart) if encoder.folder else 0
        if cut > TRUNCATION_WORTH_A_NOTE * len(train):
            notes.append(
                f"{name}: {cut:,} of {len(train):,} training rows are cut at max_length, {max_length} tokens."
            )
        optional_metrics: tuple[str, ...] = ()
        if positive is not None:
            optional_metrics = ("auc", "f1")
        if task.metric and not is_standard_metric(task.metric) and task.metric not in optional_metrics:
            optional_metrics += (task.metric,)
        whole = {**splits, "train": train}  # All of the training rows, in place of the sample.
        info = TaskInfo(
            kind=data.kind,
            metric=task.metric or standard_metrics(data.kind)[0],
            weight=task.weight,
            classes=data.classes,
            values=data.values,
            optional_metrics=optional_metrics,
            positive=positive,
            dataset=task.dataset,
            source=data.source,
            rows={split: len(examples) for split, examples in whole.items()},
            hashes={split: examples.digest for split, examples in whole.items()},
        )
        sampled_rows = min(len(train), LENGTH_SAMPLE_ROWS)
        sample = tokens.sequences(np.arange(sampled_rows), max_length, head.apart)
        default_divergence: Divergence = "mse" if data.kind == "regression" else "kl"
        setup = TaskSetup(
            head=head,
            pairs=train.pairs,
            max_length=max_length,
            data=train.digest,
            splits={split: examples.digest for split, examples in splits.items()},
            has_test_labels="test" in splits and not np.isnan(splits["test"].labels).all(),
            loss_weight=task.loss_weight,
            class_weights=class_weights(task, data, train),
            divergence=task.divergence or default_divergence,
            values=data.values,
            tokens_per_example=len(sample.tokens) / sampled_rows,
            sample_rows=len(splits.get("train", ())),
            info=info,
        )
        return PreparedTask(setup, tuple(notes))

    def _tokens(self, examples: Examples, encoder: EncoderSource) -> Tokenised:
        """Tokenise examples and store the tokens, or read the tokens if the store already has them."""
        path = self.ledger.tokens(examples.digest, encoder.digest)
        if is_whole(path):
            return read_tokens(path)
        tokens = tokenise(examples, self._tokenizer(tokenizer_path(encoder, self.ledger.tokenizers)))
        write_tokens(path, tokens)
        return tokens


def _check_task(task: Task, data: TaskData) -> None:
    """Refuse settings of a task that do not suit the task's data."""
    metrics = model_metrics(data.kind)
    if task.metric and task.metric not in metrics:
        raise InputError(f"'{task.metric}' is no metric for {data.kind}. Use {', '.join(metrics)}.")
    if data.kind == "regression" and task.divergence not in (None, "mse"):
        raise InputError("a regression task has no class probabilities for a KL. Use 'divergence: mse'.")
    if task.encoding != "cross" and not data.splits["train"].pairs:
        raise InputError(
            f"'encoding: {task.encoding}' is for pairs, and this task has single texts. Remove it."
        )
    if task.encoding == "cosine" and len(data.classes) > 2:
        raise InputError(f"one cosine cannot tell {len(data.classes)} classes apart. Use 'cross' or 'bi'.")
    if task.weight and "dev" not in data.splits:
        raise InputError("it has no dev split to be scored on. Give it 'weight: 0'.")


def _check_encoder_fits(encoder: EncoderSource, template: Template, pooling: str, crossed: bool) -> None:
    """Refuse a pooling or a pair encoding that does not suit the encoder. `crossed` pairs form one sequence."""
    if pooling == "cls" and encoder.traits.causal:
        raise InputError(
            f"'{encoder.name}' reads from left to right, so its first token's vector says nothing of the rest. "
            "Set 'pooling: mean'."
        )
    if pooling == "cls" and not template.starts_with_special_token:
        raise InputError(f"'{encoder.name}' starts its texts with no [CLS] token. Set 'pooling: mean'.")
    if crossed and not template.separates(encoder.typed):
        raise InputError(
            f"'{encoder.name}' puts no separator between the texts of a pair, so it cannot tell where one ends. "
            "Set 'encoding: bi' or 'encoding: cosine'."
        )


def _check_stage(name: str, stage: Stage, trial: BertTrial) -> None:
    """Refuse freezing or LoRA that does not suit the encoder, and patience with no score to watch."""
    encoder = trial.encoder
    epoch = next(epoch for epoch in trial.epochs if epoch.stage == name)
    method, layers = epoch.method, encoder.layers
    if method.freeze_layers and encoder.traits.shares_layers:
        problem = f"freeze_layers: the layers of '{encoder.name}' share their weights. Use 'freeze_encoder'."
    elif method.freeze_layers > layers:
        problem = (
            f"freeze_layers: {method.freeze_layers} is more than the {layers} layers of '{encoder.name}'."
        )
    elif method.lora and method.freeze_layers == layers:
        problem = f"freeze_layers: with all {layers} layers frozen, LoRA has none to adapt. Freeze fewer."
    elif method.lora and method.lora.targets == "query_value" and not encoder.traits.has_query_value:
        problem = f"lora.targets: the query and value matrices of '{encoder.name}' were not found. Use 'all'."
    elif stage.patience and not trial.patience_tasks(epoch):
        problem = "patience: none of this stage's tasks has a dev split to watch. Remove it."
    else:
        return
    raise InputError(f"stages.{name}.{problem}")


def _head_shape(task: Task, data: TaskData) -> HeadShape:
    if task.encoding != "cosine":
        return HeadShape(classes=len(data.classes), encoding=task.encoding)
    if data.kind == "regression":
        return HeadShape(classes=0, encoding="cosine", label_range=data.label_range)
    return HeadShape(classes=len(data.classes), encoding="cosine", gain=COSINE_GAIN)


def _split_data(name: str, recipe: Recipe, data: TaskData) -> tuple[Examples, dict[str, Examples]]:
    """Return the examples to train on, and the splits to measure, by name.

    The `holdout` and `train` samples among the splits are the same for every arm and seed.
    """
    train = data.splits["train"]
    splits = {split: examples for split, examples in data.splits.items() if split != "train"}
    if recipe.select == "holdout" and recipe.tasks[name].weight:
        order = stream("holdout").permutation(len(train))
        size = math.ceil(recipe.holdout * len(train))
        if size >= len(train):
            raise InputError("'select: holdout' would leave nothing to train on. Lower 'holdout'.")
        splits["holdout"] = train.take(np.sort(order[:size]))
        train = train.take(np.sort(order[size:]))
    if recipe.train_sample:
        order = stream("train sample").permutation(len(train))
        splits["train"] = train.take(np.sort(order[: recipe.train_sample]))
    return train, splits
