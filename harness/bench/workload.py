"""What every contender is given: the same random weights, and the same batches of real sentence lengths."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from harness.metrics import Array
from harness.records import TaskInfo
from harness.streams import stream
from harness.trainers.bert.keys import TaskSetup
from harness.trainers.bert.model.shapes import HeadShape
from harness.trainers.bert.model.source import EncoderSource, bert_config
from harness.trainers.bert.recipe import Recipe
from harness.trainers.bert.schedules import unroll
from harness.trainers.bert.tokens import Template, Tokenised
from harness.trainers.bert.trial import BertTrial

SHAPES = {"base": (768, 12, 12), "minilm": (384, 6, 12), "tiny": (128, 2, 2), "micro": (16, 2, 2)}
"""The width, layers and heads of BERT-base, MiniLM-L6, the 2-layer BERT, and an encoder for tests."""

# 32 evenly spaced quantiles of the training sets' lengths in BERT's tokens, pairs read together.
LENGTHS = {
    "sst": "6 8 10 11 13 14 15 16 17 18 19 20 21 22 22 23 24 25 26 27 28 29 31 32 33 34 36 38 40 43 46 53",
    "qqp": "15 17 18 19 20 21 21 22 22 23 24 24 25 25 26 27 28 28 29 30 31 32 33 34 36 37 39 41 44 48 52 62",
    "sts": "13 15 16 17 17 17 18 18 19 19 20 20 21 22 22 23 23 24 25 26 27 28 30 32 34 37 41 45 49 55 61 71",
}
CLASSES = {"sst": 5, "qqp": 2, "sts": 0}
WORDS_IN_USE = 23_533
"""The number of distinct tokens in the three real training sets."""
ROWS = 6040
MAX_LENGTH = 128
SMART_WEIGHT = 0.02
CLS, SEP = 101, 102
TEMPLATE = Template([(CLS, 0), (-1, 0), (SEP, 0)], [(CLS, 0), (-1, 0), (SEP, 0), (-2, 1), (SEP, 1)])


@dataclass(frozen=True)
class Workload:
    """One encoder and case of the benchmark, with all the settings that the contenders share."""

    encoder: str
    """A key of `SHAPES`."""
    case: str
    """`single`, `joint`, `pcgrad`, `smart` or `evaluation`."""
    folder: Path
    """The folder that holds the encoder's random weights."""
    device: Literal["cpu", "cuda"]
    bf16: bool
    threads: int
    steps: int
    batch_size: int = 8
    dropout: float = 0.1
    lr: float = 1e-5
    evaluation_rows: int = 96

    @property
    def tasks(self) -> list[str]:
        if self.case == "single":
            return ["sst"]
        if self.case == "evaluation":
            return ["qqp"]
        return list(LENGTHS)

    def trial(self) -> BertTrial:
        """A trial of one epoch that takes the workload's steps."""
        stage = {"steps": self.steps, "pcgrad": self.case == "pcgrad"}
        recipe = Recipe.model_validate(
            {
                "tasks": {task: {"dataset": task} for task in self.tasks},
                "stages": {"timed": stage},
                "batch_size": self.batch_size,
                "dropout": self.dropout,
                "optimizer": {"lr": self.lr},
                "smart": {"weight": SMART_WEIGHT if self.case == "smart" else 0.0},
            }
        )
        config = bert_config(*SHAPES[self.encoder])
        return BertTrial(
            seed=0,
            encoder=EncoderSource(name=self.encoder, digest="", config=config, folder=str(self.folder)),
            pooling="cls",
            device=self.device,
            bf16=self.bf16,
            select="last",
            tasks={task: _setup(task) for task in self.tasks},
            epochs=unroll(recipe.active_stages(), dict.fromkeys(self.tasks, ROWS)),
        )

    def data(self) -> dict[str, Tokenised]:
        rows = self.evaluation_rows if self.case == "evaluation" else ROWS
        return {task: _split(task, rows) for task in self.tasks}


def _setup(task: str) -> TaskSetup:
    return TaskSetup(
        head=HeadShape(classes=CLASSES[task]),
        max_length=MAX_LENGTH,
        data="",
        splits={},
        divergence="kl" if CLASSES[task] else "mse",
        info=TaskInfo(kind=None, metric=""),
    )


def _split(task: str, rows: int) -> Tokenised:
    """Random tokens and labels, with the sequence lengths of a task's real data."""
    rng = stream("benchmark", task)
    total = rng.permutation(np.resize(np.array(LENGTHS[task].split(), np.int64), rows))
    # A single text leaves room for two special tokens, and a pair for three.
    lengths: tuple[Array, ...] = (total - 2,) if task == "sst" else ((total - 3) // 2, (total - 2) // 2)
    tokens = tuple(rng.integers(1000, 1000 + WORDS_IN_USE, sizes.sum()) for sizes in lengths)
    labels = rng.integers(CLASSES[task] or 6, size=rows)  # Similarity runs from 0 to 5.
    return Tokenised(tokens, lengths, labels.astype(np.float64), TEMPLATE)
